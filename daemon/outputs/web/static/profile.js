// Where a job's step goes, from its latest profile. It is advice, so it takes no alarm's colour.

import { command, isCommand, prose } from "./commands.js";
import { h } from "./dom.js";
import { byteSize, duration, named, percent, stepTime } from "./format.js";

const PARTS = {
  gpu: ["GPU computes", "GPU"],
  input: ["Waits for data", "Data"],
  exchange: ["Exchanges data", "Exchange"],
  waiting: ["Waits for ranks", "Ranks"],
  checkpoint: ["Saves checkpoints", "Checkpoint"],
  host: ["Other CPU work", "CPU"],
};
const PATHS = { nvlink: "over NVLink", pcie: "over PCIe", host: "through the host", network: "over the network" };
// Shares of a step. On a phone, a narrower part of the bar has no room for its figure or its name.
const [LEAST_SHOWN, LEAST_WITH_FIGURE, LEAST_WITH_NAME] = [0.005, 0.11, 0.33];

const NO_GAIN = { already_fast: "is already fast", not_stepping: "was not training" };
const LEAST_TIMES = 1.1; // up to here the gain lies within the GPU's own work, which has no figure

const canGain = ({ cause }) => !(cause in NO_GAIN);

/** It runs, and has no graver trouble, from which advice on its pace would distract. */
function isStepping(job, { findings }) {
  const stands = job.waits_for || job.stalled_at || job.ranks.some(({ waiting }) => waiting);
  const grave = (one) => one.job_id === job.job_id && (one.severity === "critical" || one.missing_ranks.length > 0);
  return job.running && !stands && !findings.some(grave);
}

function gain(profile) {
  const times = (profile.best_speedup ?? 1).toFixed(1);
  return NO_GAIN[profile.cause] ?? (times > LEAST_TIMES ? `could be up to ${times} times faster` : "could be faster");
}

/** For beside an all-clear, which must not read as "nothing to improve". */
export function bestGain(status) {
  const slow = status.jobs.filter((job) => job.profile && canGain(job.profile) && isStepping(job, status));
  const [first, ...others] = slow.sort((a, b) => b.profile.best_speedup - a.profile.best_speedup);
  return first && `Job ${first.name || first.job_id} ${gain(first.profile)}${others.length ? `, and ${others.length} more could gain` : ""}.`;
}

export function profileOf(job, status) {
  const { profile, unprofiled } = job;
  const stepping = isStepping(job, status);
  if (!profile) return stepping && unprofiled && h("p.profile.muted.small", prose(`Not profiled: ${unprofiled}.`));
  const taken = `${duration(status.time - profile.time)} ago`;
  const content = profileContent(job, stepping);
  if (!stepping) return h("details.profile", h("summary", `Where its step went ${taken}`), content);
  return h("div.profile", h("header", h("h4", "Where a step goes"), h("span.muted.small", `profiled ${taken}`)), content);
}

export function profileContent(job, stepping) {
  const { profile } = job;
  return [
    h(`p.gist.${canGain(profile) ? "slow" : ""}`, profile.verdict ? prose(profile.verdict) : `It ${gain(profile)}.`),
    bar(profile),
    h("div.aspects", [advice(job, stepping), lostLines(profile), together(profile)].map((one) => one && h("div", one))),
  ];
}

/** The legend is in the bar's order, and the bar repeats its figures, so neither needs colour. */
function bar({ shares, step_seconds }) {
  const parts = Object.keys(PARTS).filter((part) => shares[part] >= LEAST_SHOWN || part === "gpu");
  let start = 0;
  const segments = parts.map((part) => {
    const [share, [name, short], x] = [shares[part], PARTS[part], start];
    start += share;
    const label = share >= LEAST_WITH_NAME ? `${short} ${percent(share)}` : share >= LEAST_WITH_FIGURE && percent(share);
    return [
      h(`rect.part-${part}`, { x: `${100 * x}%`, width: `${100 * share}%`, y: -2, height: 28 }, h("title", `${name}: ${percent(share)}`)),
      label && h("text", { x: `${100 * (x + share / 2)}%`, y: 16, "text-anchor": "middle" }, label),
    ];
  });
  const entry = (part) => h(`li.part-${part}`, `${PARTS[part][0]} `, h("b", percent(shares[part])), step_seconds && `, ${stepTime(shares[part] * step_seconds)}`);
  return [h("svg.step", { "aria-hidden": "true" }, segments), h("ul.legend.parts", parts.map(entry))];
}

function advice({ job_id, profile }, stepping) {
  if (!profile.advice) return h("p.muted", "Its lines, and what to try, are shown only to its owner and to operators.");
  const again = `gpuwhy profile ${job_id}`;
  return [
    h("h4", "What to try"),
    h("p", prose(profile.advice)),
    profile.remarks.map(({ problem, change }) => h("p", prose(`Also: ${problem} ${change}`))),
    profile.limits.map((limit) => h("p.muted", prose(`Not seen: ${limit}`))),
    stepping && isCommand(again) && h("p.muted", "To look again: ", command(again)),
  ];
}

function lostLines({ lines }) {
  const item = ({ file, line, function: name, share, ranks }) =>
    h(
      "li",
      h("b", percent(share)),
      h("span", h("b", { title: `${file}:${line}` }, `${file.split("/").at(-1)}:${line}`), ` ${name}`, ranks.length > 0 && h("span.muted", `, on ${named("rank", ranks)}`)),
    );
  return lines.length > 0 && [h("h4", "Time is lost in"), h("ul.lost", lines.map(item))];
}

/** What the ranks pass to one another, and which of them the others wait for. */
function together({ exchange, exchanged_bytes, ranks, verdict }) {
  const known = ranks.filter(({ late_seconds }) => late_seconds !== null);
  const late = known.map(({ rank, late_seconds }) => h("li", `rank ${rank} `, h("b", stepTime(late_seconds))));
  const bytes = exchanged_bytes ? `${byteSize(exchanged_bytes)} a step` : "Data goes";
  const told = exchange?.summary && !verdict.includes(exchange.summary);
  const parts = [
    exchange && [h("h4", "Exchange"), h("p", told ? prose(exchange.summary) : `${bytes} ${PATHS[exchange.path]}.`)],
    late.length > 0 && [h("h4", "Late at collectives"), h("ul.facts.late", late)],
  ];
  return parts.some(Boolean) && parts;
}
