// Jobs, and what each of their ranks on this node is doing.

import { h, section } from "./dom.js";
import { count, duration, named, stepTime } from "./format.js";

const STATES = {
  computing: "works on its GPU",
  spinning: "looks busy, but waits for other ranks",
  host_busy: "works on the CPU or disk",
  idle: "does nothing",
};

const blames = (finding) => finding.severity !== "info" && finding.ranks.length > 0;
const spoken = (state) => state.replace("_", " ");

export function jobsSection(status) {
  if (!status.jobs.length) {
    const seen = status.gpus.some((gpu) => gpu.reading) && status.collectors.every((c) => c.up);
    const text = seen ? "No job is using the GPUs." : "No job is in view.";
    return section("jobs", "Jobs", "", h("p.panel.empty", text));
  }
  const legend = Object.entries(STATES).map(([state, meaning]) =>
    h(`span.${state}`, h("b", spoken(state)), ` ${meaning}`),
  );
  if (status.findings.some(blames)) legend.push(h("span", "An outlined rank is named by a finding."));
  const jobs = [...status.jobs].sort((a, b) => b.running - a.running);
  const rows = jobs.map((job) => jobRow(job, status.findings));
  return section("jobs", "Jobs", "", h("div.panel.rows", rows), h("p.legend", legend));
}

function jobRow(job, findings) {
  const blamed = findings
    .filter((finding) => finding.job_id === job.job_id && blames(finding))
    .flatMap((finding) => finding.ranks);
  const here = job.ranks.length;
  const facts = [
    job.name && `job ${job.job_id}`,
    job.user && `user ${job.user}`,
    job.launcher,
    job.size > here ? `${here} of ${job.size} ranks here` : count(here, "rank"),
  ];
  const [log, ...others] = job.log_files;
  const more = others.length ? ` and ${others.length} more` : "";
  const ranks = [...job.ranks].sort((a, b) => a.rank - b.rank);
  return h(
    "div.job",
    { "data-key": job.job_id },
    h(
      "div",
      h("h3", h("bdi", job.name || job.job_id), " ", !job.running && h("span.chip.unknown", "ended")),
      h("p.facts", facts.filter(Boolean).map((fact) => h("span", fact))),
      job.progress && h("p.facts.progress", progressFacts(job).map((fact) => h("span", fact))),
      job.running && h("p.muted.small", log ? `Log: ${log}${more}` : "Its log is not in view."),
    ),
    h("ul.ranks", ranks.map((rank) => tile(rank, job.running, blamed.includes(rank.rank)))),
  );
}

function progressFacts({ progress, running }) {
  const { step, total, step_seconds, loss, diverged, seconds_left } = progress;
  return [
    step !== null && `step ${step}${total ? ` of ${total}` : ""}`,
    step_seconds && `${stepTime(step_seconds)} a step`,
    diverged ? "loss NaN" : loss !== null && `loss ${Number(loss.toPrecision(4))}`,
    running && seconds_left && `${duration(seconds_left)} left`,
  ].filter(Boolean);
}

function tile(worker, running, blamed) {
  const state = running ? worker.state : null;
  return h(
    `li.rank.${state ?? "unknown"}.${blamed ? "blamed" : ""}`,
    h("b", worker.rank === null ? "Process" : `Rank ${worker.rank}`),
    h("p.toned", running ? spoken(state ?? "unknown") : "ended"),
    h("p.muted", named("GPU", worker.gpus)),
    h("p.muted", `PID ${worker.pid}`),
  );
}
