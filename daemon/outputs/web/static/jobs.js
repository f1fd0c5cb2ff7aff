// Jobs, and what each of their ranks on this node is doing.

import { h, section } from "./dom.js";
import { byteSize, count, named } from "./format.js";
import { outcomeChip } from "./past-jobs.js";
import { profileOf } from "./profile.js";
import { progressOf } from "./progress.js";
import { addressOf } from "./runs.js";

export const STATES = {
  computing: ["computing", "works on its GPU"],
  spinning: ["waiting", "for other ranks, even if its GPU looks busy"],
  host_busy: ["CPU or disk", "works, but not on its GPU"],
  idle: ["idle", "does nothing"],
};

/** A rank that waits on Gloo leaves its GPU idle. */
const stateOf = (worker) => (worker.waiting ? "spinning" : worker.state);
const blames = (finding) => finding.severity !== "info" && finding.ranks.length > 0;

export function jobsSection(view) {
  const { status } = view;
  if (!status.jobs.length) {
    const seen = status.gpus.some((gpu) => gpu.reading) && status.collectors.every((c) => c.up);
    const text = seen ? "No job is using the GPUs." : "Jobs can't be listed until the GPUs and their processes can be read.";
    return section("jobs", "Jobs", "", h("p.panel.empty", text));
  }
  const states = new Set(status.jobs.flatMap((job) => (job.running ? job.ranks.map(stateOf) : [])));
  const legend = Object.entries(STATES)
    .filter(([state]) => states.has(state))
    .map(([state, [name, meaning]]) => h(`span.${state}`, h("b", name), `: ${meaning}`));
  if (status.findings.some(blames)) legend.push(h("span", "An outlined rank is named by a finding."));
  const troubled = ({ job_id }) => status.findings.some((one) => one.job_id === job_id && one.severity !== "info");
  const jobs = [...status.jobs].sort((a, b) => troubled(b) - troubled(a) || b.running - a.running);
  const rows = jobs.map((job) => jobRow(job, view));
  return section("jobs", "Jobs", "", h("div.panel.rows", rows), h("p.legend", legend));
}

function jobRow(job, view) {
  const blamed = view.status.findings
    .filter((finding) => finding.job_id === job.job_id && blames(finding))
    .flatMap((finding) => finding.ranks);
  const here = job.ranks.length;
  const facts = [
    job.name && `job ${job.job_id}`,
    job.user && `user ${job.user}`,
    job.launcher,
    job.size > here ? `${here} of ${job.size} ranks here` : count(here, "rank"),
    job.host_memory_bytes && `${byteSize(job.host_memory_bytes)} of host memory`,
  ];
  const [log, ...others] = job.log_files;
  const more = others.length ? ` and ${others.length} more` : "";
  const ranks = [...job.ranks].sort((a, b) => a.rank - b.rank);
  const progress = progressOf(job, view);
  const spans = (texts) => texts.filter(Boolean).map((text) => h("span", text));
  const unread = job.hidden ? "Its log and PIDs are shown only to its owner and to operators." : "Its output can't be read, so its steps and loss are not known.";
  return h(
    "div.job",
    { "data-key": job.job_id },
    h(
      "div",
      h("h3", h("a", { href: addressOf(job.job_id) }, h("bdi", job.name || job.job_id)), " ", !job.running && outcomeChip(job)),
      progress.facts && h("p.facts.progress", spans(progress.facts)),
      h("p.facts", spans(facts)),
      job.running && h("p.muted.small", log ? `Log: ${log}${more}` : unread),
    ),
    h(
      "div",
      progress.charts,
      h("ul.ranks", ranks.map((rank) => tile(rank, job.running, blamed.includes(rank.rank)))),
    ),
    profileOf(job, view.status),
  );
}

export function tile(worker, running, blamed) {
  const state = running ? stateOf(worker) : null;
  return h(
    `li.rank.${state ?? "unknown"}.${blamed ? "blamed" : ""}`,
    h("b", worker.rank === null ? "Process" : `Rank ${worker.rank}`),
    h("p.toned", running ? (STATES[state]?.[0] ?? "not known") : "ended"),
    h("p.muted", [worker.node, named("GPU", worker.gpus)].filter(Boolean).join(", ")),
    worker.pid && h("p.muted", `PID ${worker.pid}`),
  );
}
