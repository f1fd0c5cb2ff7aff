// The body of a finding, active or ended: its facts, line, advice, evidence, stacks, its job's profile, and recording.

import { ON_HUB, SERVER } from "./api.js";
import { command, copyButton, prose } from "./commands.js";
import { h } from "./dom.js";
import { clock, duration, minute, named } from "./format.js";
import { profileOf } from "./profile.js";
import { addressOf, runName } from "./runs.js";
import { locationLine, stacksPart } from "./stacks.js";
import { waitsPart } from "./waits.js";

/** A dead job's finding stays in view for a while, though it is over. */
const endOf = ({ until, job_ended, last_seen }) => until ?? (job_ended ? last_seen : null);
const began = ({ since, found_at_start }, time) => `${found_at_start ? "before " : ""}${time(since)}`;

/** Empty for what happened in an instant, such as a crash. */
function lengthOf(finding) {
  const seconds = endOf(finding) - finding.since;
  return seconds < 1 ? "" : `${finding.interrupted || finding.found_at_start ? "at least " : ""}${duration(seconds, true)}`;
}

/** The demo's time runs fast, so a time of day would not stay put there. */
function inDemo(finding, { simulated, time }) {
  if (!simulated) return "";
  return endOf(finding) ? `${duration(time - finding.since)} ago, for ${lengthOf(finding) || "a moment"}` : `for ${duration(time - finding.since)}`;
}

function when(finding, now) {
  const { since, found_at_start, interrupted } = finding;
  const [start, end] = [began(finding, clock), endOf(finding)];
  if (!end) return `since ${start} (${found_at_start ? "at least " : ""}${duration(now - since)})`;
  const span = lengthOf(finding) ? `${start} to ${clock(end)} (${lengthOf(finding)})` : `${found_at_start ? "" : "at "}${start}`;
  return interrupted ? `${span}; the ${SERVER} was restarted, and did not see it end` : span;
}

/** For a row in a list. */
export function whenInShort(finding, status) {
  const start = began(finding, minute);
  return inDemo(finding, status) || (endOf(finding) ? [start, lengthOf(finding)].filter(Boolean).join(", for ") : `since ${start}`);
}

/** Where to look, which on the hub comes before all else. */
export function culprit({ node, ranks, gpus, location }, tag = "p") {
  const facts = [node && `node ${node}`, named("rank", ranks), node && named("GPU", gpus)].filter(Boolean);
  const line = location && h("span.line", `${location.file.split("/").at(-1)}:${location.line}`);
  return ON_HUB && (facts.length > 0 || line) && h(`${tag}.culprit`, facts.map((fact) => h("bdi", fact)), line);
}

/** Until the store has said which run had it, the last that had begun by then. */
function itsRun({ id, job_id, last_seen, node }, incidents) {
  return addressOf(incidents.jobs.get(id)?.run_name ?? runName(job_id, last_seen, ON_HUB && node));
}

export function account(finding, { status, incidents }) {
  const ended = Boolean(finding.until);
  const job = status.jobs.find(({ job_id }) => job_id === finding.job_id && !ON_HUB);
  const [user, name] = [finding.user || job?.user, finding.job_name || job?.name];
  const facts = [
    finding.blame !== "unknown" && h("b", `blame: ${finding.blame}`),
    finding.job_id && ["job ", h("a", { href: itsRun(finding, incidents) }, name && name !== finding.job_id ? `${name} (${finding.job_id})` : finding.job_id)],
    user && `user ${user}`,
    !ON_HUB && named("rank", finding.ranks),
    !ON_HUB && named("GPU", finding.gpus),
    h("span.times", inDemo(finding, status) || when(finding, status.time)),
    !ended && finding.muted_until && `muted for another ${duration(finding.muted_until - status.time)}`,
  ];
  const part = (title, content) => h("div", h("h4", title), content);
  return h(
    "div.account",
    { "data-key": "account" },
    h("p.facts", facts.filter(Boolean).map((fact) => h("span", fact))),
    (!ON_HUB || finding.location?.function) && locationLine(finding),
    waitsPart(finding),
    h(
      "div.reasoning",
      part("Likely cause", h("p", prose(finding.cause, ended))),
      part(ended ? "What it advised" : "What to do", h("p", prose(finding.remedy, ended))),
      part("Evidence", h("ul", finding.evidence.map((line) => h("li", prose(line, ended))))),
    ),
    stacksPart(finding),
    jobsTime(incidents.jobs.get(finding.id), status),
    actions(finding, status),
  );
}

/** From the store, which still has it when the job has left the page. */
function jobsTime(job, status) {
  if (!job?.profile) return null;
  return h("div.of-job", { "data-key": "of-job" }, h("h4", "Its job"), profileOf({ ...job, running: false, ranks: [] }, status));
}

function actions({ id, code, until, severity, recording_name: file, recording_removed: removed, hidden }, status) {
  const missing = () => {
    if (status.simulated) return "The demo keeps no recordings";
    if (removed) return "Its recording was removed to keep within recordings.max_bytes";
    return severity === "info" ? "Only warnings and critical findings keep a recording" : "No recording of it was saved";
  };
  return h(
    "p.actions",
    { "data-key": "actions" },
    h("a.runbook", { href: `runbooks/${encodeURIComponent(code)}` }, `Runbook: ${code}`),
    copyButton(`${location.origin}${location.pathname}#${id}`, "Copy link"),
    file && h("a", { href: `api/v1/recording?id=${encodeURIComponent(id)}`, download: file }, "Save its recording"),
    file && until && command(`gpuwhy replay ${file}`),
    !file && until && !hidden && !ON_HUB && h("span.muted", missing()),
  );
}
