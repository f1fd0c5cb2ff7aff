// A job's pace and loss: the latest, and their charts.

import { Timeline } from "./charts.js";
import { h } from "./dom.js";
import { duration, lossText, stepTime } from "./format.js";

const SHORTEST_SILENCE = 20; // seconds
const NOT_FINITE = "NaN or infinite";
const STEPS = { series: "step_seconds", title: "Step time", shown: "printed" };
const PASSES = { series: "backward_pass_seconds", title: "Time a backward pass", shown: "advanced" };

const known = (values) => values.filter((value) => value !== null);

/** `{facts, charts}`; neither for a job that prints no steps and no loss, and makes no backward passes. */
export function progressOf(job, { history, cursor, stale }) {
  if (!job.progress) return {};
  const curve = new Map(Object.entries(history.jobs)).get(job.job_id);
  if (!curve) return { facts: facts(job, 0) };
  const timeline = new Timeline(history.time, curve.seconds_ago, stale);
  const wait = curve.seconds_ago.at(-1);
  const silence = wait > Math.max(3 * curve.usual_wait_seconds, SHORTEST_SILENCE) ? wait : 0;
  const old = (shown) => (silence || !job.running) && `last ${shown} ${duration(wait)} ago`;
  return { facts: facts(job, silence), charts: charts(`job ${job.job_id}`, curve, job.progress, timeline, cursor, old) };
}

/** The charts of a job on record, from its start to its end. */
export function curveOfRun({ job_id, since, last_seen, curve, progress }, cursor) {
  if (!curve?.seconds.length) return null;
  const ran = last_seen - since;
  const timeline = new Timeline(last_seen, curve.seconds.map((at) => Math.max(ran - at, 0)), true, Math.max(ran, 1));
  const last = Object.fromEntries(Object.entries(curve).map(([name, values]) => [name, values.at(-1)]));
  return charts(`run ${job_id}`, curve, { ...last, ...progress }, timeline, cursor, () => "its last");
}

/** `latest` has the figures to show while no point is pointed at, and `note` says what to put beside them. */
function charts(name, curve, latest, timeline, cursor, note) {
  const byPasses = !known(curve.step_seconds).length && known(curve.backward_pass_seconds).length > 0;
  const pace = byPasses ? PASSES : STEPS;
  const group = cursor.attach(name, timeline, `${pace.title} and loss`);
  const shown = (series) => (timeline.pointed === null ? latest[series] : curve[series][timeline.pointed]);
  const step = timeline.pointed !== null && shown("step") !== null && h("span.muted", ` at step ${shown("step")}`);
  const old = () => note(pace.shown) && h("p.muted", note(pace.shown));
  const cell = (name, title, value, scale, chart) =>
    h(
      `div.cell.${name}`,
      h("header", h("h4", title), value, timeline.pastLabel() || old()),
      h("div.plot", h("p.scale", scale.map((text) => h("span", text))), chart, timeline.axis(3)),
    );
  const cells = [paceCell(pace, curve, shown, timeline, cell), lossCell(curve, shown, timeline, cell, step)].filter(Boolean);
  return cells.length > 0 && h(`div.curves.${timeline.pointed === null ? "" : "past"}`, group, cells);
}

function timeLeft({ total, seconds_left, run_seconds_left }) {
  if (run_seconds_left) return `${duration(run_seconds_left)} left`;
  return seconds_left && `${duration(seconds_left)} to step ${total}`;
}

function facts({ progress, running, memory_seconds_left, waits_for, stalled_at }, silence) {
  const { step, total, backward_passes } = progress;
  const shortOfMemory = typeof memory_seconds_left === "number";
  const byPasses = step === null && backward_passes !== null;
  return [
    byPasses && `backward pass ${backward_passes}`,
    step !== null && `step ${step}${total ? ` of ${total}` : ""}`,
    running && silence && h("b", `no new ${byPasses ? "backward pass" : "step"} for ${duration(silence)}`),
    running && !(silence || waits_for || stalled_at) && timeLeft(progress),
    shortOfMemory && h("b", `memory runs out in ${duration(memory_seconds_left)}`),
  ];
}

function paceCell({ series, title }, curve, shown, timeline, cell) {
  const top = 1.25 * Math.max(...known(curve[series]));
  if (!(top > 0)) return null;
  const value = h("p.value", shown(series) ? stepTime(shown(series)) : "not known");
  return cell("step-time", title, value, [stepTime(top), "0"], timeline.lines([curve[series]], { top }));
}

function lossCell(curve, shown, timeline, cell, step) {
  const losses = known(curve.loss);
  if (!losses.length && !curve.diverged.includes(true)) return null;
  const [low, high] = losses.length ? [Math.min(...losses), Math.max(...losses)] : [0, 0];
  const margin = low === high ? Math.abs(high) / 10 || 1 : 0;
  const scale = { bottom: low - margin, top: high + margin, tones: curve.diverged.map((one) => one && "critical") };
  const value = shown("diverged")
    ? h("p.value.toned.critical", NOT_FINITE, step)
    : h("p.value", shown("loss") === null ? "not printed" : lossText(shown("loss")), step);
  const labels = losses.length ? [scale.top, scale.bottom].map(lossText) : [];
  const chart = cell("loss", "Loss", value, labels, timeline.lines([curve.loss], scale));
  if (curve.diverged.includes(true)) chart.append(h("p.muted", `Shaded where it was ${NOT_FINITE}.`));
  return chart;
}
