// Small charts on one time axis. Each is drawn in a 100 by 100 box that the page stretches.

import { h } from "./dom.js";

const SHORTEST_SPAN = 30; // seconds

export class Timeline {
  /** `pointer` is where the reader points, from 0 (oldest) to 1 (now), or null. */
  constructor(secondsAgo, pointer) {
    this.span = Math.max(secondsAgo[0] ?? 0, SHORTEST_SPAN);
    this.xs = secondsAgo.map((ago) => +(100 - (100 * ago) / this.span).toFixed(2));
    const distances = this.xs.map((x) => Math.abs(x - 100 * pointer));
    const nearest = distances.indexOf(Math.min(...distances));
    this.pointed = pointer === null || nearest < 0 ? null : nearest;
  }

  /** One or two series, from zero to `top`. An unknown value leaves a gap. */
  lines([first, second], top, limit) {
    const y = (value) => (100 - (100 * value) / top).toFixed(1);
    const point = ({ index, value }) => `${this.xs[index]},${y(value)}`;
    const trace = (run) => `M${run.map(point).join("L")}h0`;
    const floor = (run) => `V100H${this.xs[run[0].index]}Z`;
    const path = (selector, values, draw) => h(selector, { d: knownRuns(values).map(draw).join("") });
    return this.#chart(
      limit && h("line.limit", { x1: 0, x2: 100, y1: y(limit), y2: y(limit) }),
      path("path.area", first, (run) => trace(run) + floor(run)),
      second && path("path.line.second", second, trace),
      path("path.line", first, trace),
    );
  }

  /** A band for each stretch with one tone. */
  bands(tones) {
    const bands = [];
    tones.forEach((tone, index) => {
      const start = this.xs[index - 1] ?? this.xs[0] - 1;
      if (tone && tone === tones[index - 1]) bands.at(-1).end = this.xs[index];
      else if (tone) bands.push({ tone, start, end: this.xs[index] });
    });
    return this.#chart(
      bands.map(({ tone, start, end }) => {
        const height = tone === "unknown" ? 30 : 70;
        return h(`rect.band.${tone}`, { x: start, width: end - start, y: 100 - height, height });
      }),
    );
  }

  #chart(...marks) {
    const x = this.xs[this.pointed];
    const cursor = x !== undefined && h("line.cursor", { x1: x, x2: x, y1: 0, y2: 100 });
    const box = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
    return h("svg.chart", box, marks, cursor);
  }
}

function knownRuns(values) {
  const runs = [];
  values.forEach((value, index) => {
    if (value === null) return;
    if ((values[index - 1] ?? null) === null) runs.push([]);
    runs.at(-1).push({ index, value });
  });
  return runs;
}
