// The jobs that have ended: a list to search, and to choose two from.

import { ON_HUB, SERVER } from "./api.js";
import { h, section } from "./dom.js";
import { count, duration, figure, lossText, minute, named } from "./format.js";
import { addressOf } from "./runs.js";

const TONES = { finished: "fine", failed: "critical", running: "info" };

export const outcomeChip = ({ outcome }) => h(`span.chip.${TONES[outcome] ?? "unknown"}`, outcome);
/** Setting the clock moves a run's dates and so its name, as in the demo all the time, but not its length. */
const identity = (job) => [job.job_id, job.user, job.nodes[0], (job.last_seen - job.since).toFixed(2)].join(" ");
export const nameOf = (job) => job.name || job.job_id;
export const ranFor = (job) => `${job.interrupted ? "at least " : ""}${duration(job.last_seen - job.since)}`;

export function placeOf({ gpus, gpu_count, nodes }) {
  const where = nodes.length > 2 ? `${nodes[0]} and ${figure(nodes.length - 1)} more` : nodes.join(", ");
  return [nodes.length ? count(gpu_count, "GPU") : named("GPU", gpus) || "no GPU", where].filter(Boolean).join(" on ");
}

export function lastFigures({ progress }) {
  const { step = null, total, loss = null, diverged } = progress ?? {};
  return [step !== null && `step ${step}${total ? ` of ${total}` : ""}`, diverged ? "loss NaN" : loss !== null && `loss ${lossText(loss)}`];
}

export const spans = (texts) => texts.filter(Boolean).map((text) => h("span", h("bdi", text)));

/** Why what the store answers may not be whole. */
export function historyGap({ history_saved, history_lost_until }) {
  return history_saved ? history_lost_until && `Some history up to ${minute(history_lost_until)} could not be saved.` : "History is not being saved.";
}

export function pastJobsSection({ runs, stale }) {
  const { report, problem, pending, full } = runs.list;
  const hasNone = !report || !(report.jobs.length || pending);
  if (hasNone && !runs.search && !problem) return null;
  const label = `Name, user, ${ON_HUB ? "node" : "id"} or outcome`;
  const box = h("input.search", { id: "find-past", "data-key": "search", type: "search", placeholder: label, "aria-label": `Find a past job: ${label}`, value: runs.search });
  const notice = problem ? !stale && `Past jobs can't be read. The ${SERVER} ${problem}.` : report && historyGap(report);
  const jobs = report?.jobs ?? [];
  const more = full ? h("p.empty", "Search to find earlier ones.") : h("button.more", { type: "button", id: "more-jobs" }, "Show earlier jobs");
  const rows = [
    notice && h("p.empty", notice),
    jobs.map((job) => row(job, runs.chosen)),
    report && !jobs.length && h("p.empty", pending ? "Looking…" : "No past job matches."),
    report?.more && more,
  ];
  return section("past-jobs", "Past jobs", "", box, h("div.panel.rows", { "aria-busy": pending }, rows));
}

/** One that may not be read in full can't be compared. */
export function compareButton(job, chosen, label = "Compare") {
  if (job.hidden) return null;
  const isChosen = chosen?.id === identity(job);
  if (chosen && !isChosen) return h("a.button", { href: addressOf(chosen.run, job.run_name) }, "With this");
  return h("button.button", { type: "button", "data-compare": job.run_name, "data-name": nameOf(job), "data-identity": identity(job), "aria-pressed": isChosen }, isChosen ? "Chosen" : label);
}

function row(job, chosen) {
  const why = job.outcome !== "finished" && !job.hidden && job.ending;
  return h(
    "div.past-job",
    { "data-key": identity(job) },
    h(
      "a.about",
      { href: addressOf(job.run_name) },
      h("div", h("h3", h("bdi", nameOf(job)), " ", outcomeChip(job)), h("p.facts", spans([job.user, placeOf(job), nameOf(job) !== job.job_id && job.job_id]))),
      h("div", h("p", `Ended ${job.interrupted ? "after " : ""}${minute(job.until)}`), h("p.facts", `ran for ${ranFor(job)}`)),
      h("div", h("p.facts.progress", spans(lastFigures(job))), why && h("p.why.muted", why.replaceAll("`", ""))),
    ),
    compareButton(job, chosen),
  );
}
