// Small charts on one time axis. Each is drawn in a 100 by 100 box that the page stretches.

import { h } from "./dom.js";
import { clock, duration, tick } from "./format.js";

const SHORTEST_SPAN = 30; // seconds
const GAP = 5; // times the usual wait between two points, for nothing to be drawn across it

/** Points in time up to `end`, which is the last poll, and the one of them that is pointed at. */
export class Timeline {
  pointed = null;

  constructor(end, secondsAgo, stale, span = Math.max(secondsAgo[0] ?? 0, SHORTEST_SPAN)) {
    Object.assign(this, { end, stale, span });
    this.times = secondsAgo.map((ago) => end - ago);
    this.xs = secondsAgo.map((ago) => +(100 - (100 * ago) / this.span).toFixed(2));
    this.waits = secondsAgo.map((ago, index) => (secondsAgo[index - 1] ?? ago) - ago);
    this.longWait = GAP * (this.waits.slice(1).sort((a, b) => a - b)[(this.waits.length - 1) >> 1] ?? SHORTEST_SPAN);
  }

  #nearest(time) {
    const distances = this.times.map((own) => Math.abs(own - time));
    return distances.length ? distances.indexOf(Math.min(...distances)) : null;
  }

  pointAt(time) {
    this.pointed = this.#nearest(time);
  }

  /** Of the point nearest to a place, from 0 (oldest) to 1 (latest). */
  timeAt(place) {
    return this.times[this.#nearest(this.end - (1 - place) * this.span)];
  }

  get pointedTime() {
    return this.times[this.pointed];
  }

  /** What stands beside a past reading. */
  pastLabel() {
    const label = () => `at ${clock(this.pointedTime)}${this.stale ? "" : `, ${duration(this.end - this.pointedTime)} ago`}`;
    return this.pointed !== null && h("p.past-label", label());
  }

  axis(ticks = 2) {
    const label = (_, index) => {
      const ago = this.span * (1 - index / (ticks - 1));
      return h("span", ago || this.stale ? tick(this.end - ago, this.span) : "now");
    };
    return h("p.axis", Array.from({ length: ticks }, label));
  }

  /** One or two series, from `bottom` to `top`. An unknown value leaves a gap. */
  lines([first, second], { top, bottom = 0, limit, tones = [] }) {
    const y = (value) => (100 - (100 * (value - bottom)) / (top - bottom)).toFixed(1);
    const point = ({ index, value }) => `${this.xs[index]},${y(value)}`;
    const trace = (run) => `M${run.map(point).join("L")}h0`;
    const floor = (run) => `V100H${this.xs[run[0].index]}Z`;
    const path = (selector, runs, draw) => h(selector, { d: runs.map(draw).join("") });
    const runs = this.#knownRuns(first);
    return this.#chart(
      this.#bands(tones, () => 100),
      limit && h("line.limit", { x1: 0, x2: 100, y1: y(limit), y2: y(limit) }),
      bottom === 0 && path("path.area", runs, (run) => trace(run) + floor(run)),
      second && path("path.line.second", this.#knownRuns(second), trace),
      path("path.line", runs, trace),
      path("path.line.dots", runs.filter((run) => run.length === 1), trace),
    );
  }

  /** A band for each stretch with one tone. */
  bands(tones) {
    return this.#chart(this.#bands(tones, (tone) => (tone === "unknown" ? 30 : 70)));
  }

  #bands(tones, heightOf) {
    const bands = [];
    tones.forEach((tone, index) => {
      const joined = index > 0 && this.waits[index] <= this.longWait;
      const end = Math.max(this.xs[index], 1);
      if (tone && joined && tone === tones[index - 1]) bands.at(-1).end = end;
      else if (tone) bands.push({ tone, start: Math.min(joined ? this.xs[index - 1] : end, end - 1), end });
    });
    return bands.map(({ tone, start, end }) =>
      h(`rect.band.${tone}`, { x: start, width: end - start, y: 100 - heightOf(tone), height: heightOf(tone) }),
    );
  }

  #knownRuns(values) {
    const runs = [];
    values.forEach((value, index) => {
      if (value === null) return;
      if ((values[index - 1] ?? null) === null || this.waits[index] > this.longWait) runs.push([]);
      runs.at(-1).push({ index, value });
    });
    return runs;
  }

  #chart(...marks) {
    const x = this.xs[this.pointed];
    const cursor = x !== undefined && h("line.cursor", { x1: x, x2: x, y1: 0, y2: 100, "data-key": "cursor" });
    const box = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
    return h("svg.chart", box, marks, cursor);
  }
}
