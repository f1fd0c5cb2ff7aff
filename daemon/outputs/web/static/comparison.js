// Two runs side by side: the verdict and figures of `gpuwhy report A --against B`, and their curves in one chart.

import { command, copyButton, isCommand, prose } from "./commands.js";
import { h, section } from "./dom.js";
import { duration, lossText, minute, stepTime, withLocalTime } from "./format.js";
import { nameOf } from "./past-jobs.js";
import { addressOf } from "./runs.js";

const PACES = { step: ["step_seconds", "Step time"], "backward pass": ["backward_pass_seconds", "Time a backward pass"] };
const known = (values) => values.filter((value) => value !== null);

export function comparison({ jobs, comparison: { verdict, unit, figures, changes, runs } }) {
  const [a, b] = jobs.map(({ run_name }) => run_name);
  const asText = `gpuwhy report ${a} --against ${b}`;
  const key = (at) => h(`b.key.${at ? "second" : ""}`, `${at ? "╌" : "━"} ${runs[at].label}`);
  const heading = (job, at) => h("th", { scope: "col" }, key(at), " ", h("a", { href: addressOf(job.run_name) }, h("bdi", nameOf(job))));
  const rows = [["Began", ...jobs.map(({ since }) => minute(since))], ...figures];
  const [series, title] = PACES[unit ?? "step"];
  const curves = jobs.map(({ curve }) => curve);
  const charts = [overlay(curves, series, title, stepTime, 0), overlay(curves, "loss", "Loss", lossText)].filter(Boolean);
  const change = ({ text }) => h("li", prose(withLocalTime(text, jobs[0].last_seen), true));
  return [
    h(
      "div.panel.run",
      { id: "comparison" },
      h("h2", prose(verdict)),
      h("p.facts", jobs.map((job, at) => h("span", key(at), " ", h("bdi", `${nameOf(job)}, ${minute(job.since)}`)))),
      charts.length > 0 && h("div.curves", charts),
      h(
        "table.side-by-side",
        h("thead", h("tr", h("td"), jobs.map(heading))),
        h("tbody", rows.map(([name, ...cells]) => h("tr", h("th", { scope: "row" }, name), cells.map((cell) => h("td", cell))))),
      ),
      h(
        "p.actions",
        h("a.button", { href: addressOf(b, a) }, "Swap A and B"),
        copyButton(`${location.origin}${location.pathname}${addressOf(a, b)}`, "Copy link"),
        isCommand(asText) && command(asText),
      ),
    ),
    section("changes", "What changed: A against B", "", h("div.panel.run", changes.length ? h("ul", changes.map(change)) : "Nothing that is recorded of both.")),
  ];
}

/** By step; or by the time since each began, where one counts no steps or begins again in each epoch. */
function overlay(curves, series, title, text, floor) {
  const values = curves.flatMap((curve) => known(curve[series]));
  if (!values.length) return null;
  const rises = (steps) => known(steps).length > 0 && known(steps).every((step, at, all) => !at || step >= all[at - 1]);
  const axis = curves.every((curve) => !curve.seconds.length || rises(curve.step)) ? "step" : "seconds";
  const end = Math.max(1, ...curves.flatMap((curve) => known(curve[axis])));
  const [low, high] = [floor ?? Math.min(...values), Math.max(...values) * (floor === 0 ? 1.25 : 1)];
  const margin = low === high ? Math.abs(high) / 10 || 1 : 0;
  const [bottom, top] = [low - margin, high + margin];
  const line = (curve, at) => {
    const has = (index) => (curve[series][index] ?? null) !== null && curve[axis][index] !== null;
    const place = (index) => `${((100 * curve[axis][index]) / end).toFixed(1)},${((100 * (top - curve[series][index])) / (top - bottom)).toFixed(1)}`;
    const d = curve[series].map((_, index) => (has(index) ? `${has(index - 1) ? "L" : "M"}${place(index)}h0` : "")).join("");
    return h(`path.line.${at ? "second" : ""}`, { d });
  };
  const ticks = [0, end / 2, end].map((x) => h("span", axis === "step" ? `step ${Math.round(x)}` : duration(x)));
  const chart = h("svg.chart", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, curves.map(line));
  const diverged = curves.flatMap((curve, at) => (series === "loss" && curve.diverged.includes(true) ? "AB"[at] : []));
  return h(
    "div.overlay",
    h("h4", title),
    h("div.plot", h("p.scale", h("span", text(top)), h("span", bottom ? text(bottom) : "0")), chart, h("p.axis", ticks)),
    diverged.length > 0 && h("p.muted.small", `It became NaN or infinite in ${diverged.join(" and ")}.`),
  );
}
