// What is wrong now, and what was.

import { h, section } from "./dom.js";
import { clock, count, duration, named } from "./format.js";
import { blindSpots } from "./host.js";
import { locationLine, stacksPart } from "./stacks.js";

export function findingsSection(status) {
  const cards = status.findings.map((finding) => card(finding, status));
  const calm = status.findings.every((finding) => finding.severity === "info");
  const attributes = { id: "findings", "data-key": "findings", "aria-label": "Findings" };
  return h("section", attributes, lostLink(status), calm && verdict(status), cards);
}

export function recentSection(status) {
  const recent = status.recent_findings;
  if (!recent.length) return null;
  const rows = recent.map((finding) => row(finding, status));
  const older = rows.splice(3);
  const more = h("summary.muted", count(older.length, "earlier finding"));
  const folded = older.length > 0 && h("details.rows", more, older);
  return section("recent", "Recently cleared", "", h("div.panel.rows", rows, folded));
}

/** With nothing found, say how much was looked at: unknown is not healthy. */
function verdict(status) {
  const read = status.gpus.filter((gpu) => gpu.reading).length;
  const running = status.jobs.filter((job) => job.running).length;
  const unseen = blindSpots(status).length;
  const whole = read > 0 && read === status.gpus.length && status.collectors.every((c) => c.up);
  const fine = whole && !status.warming_up;
  const judged = whole ? "Nothing needs attention" : "No findings, but the agent can't see everything";
  const title = status.warming_up ? "The agent has just started, and has not had time to judge" : judged;
  const { state, problem } = status.driver;
  const detail =
    state === "ok"
      ? `Watching ${count(read, "GPU")} and ${count(running, "job")}. `
      : `The driver is ${state}${problem && `: ${problem}`}. `;
  const link = unseen > 0 && h("a", { href: "#unchecked" }, `${count(unseen, "thing")} could not be checked.`);
  return h(
    `div.panel.verdict.${fine ? "fine" : "unknown"}`,
    h("span.mark", fine ? "✓" : "?"),
    h("div", h("h3", title), h("p.muted", detail, link)),
  );
}

const keyOf = (finding) => ({
  "data-key": `${finding.code} ${finding.job_id} ${finding.since}`,
  "data-id": finding.id,
  ...(location.hash === `#${finding.id}` && { "aria-current": "true" }),
});

/** Opens the finding that the address names, as a message's link does. False if it is not there. */
export function revealLinked() {
  const linked = document.querySelector("[data-id][aria-current]");
  for (let part = linked; part; part = part.parentElement) if (part.tagName === "DETAILS") part.open = true;
  linked?.scrollIntoView({ block: "start" });
  return Boolean(linked);
}

/** A link can outlive the page's memory of its finding. */
function lostLink(status) {
  const id = location.hash.match(/^#([0-9a-f]{10})$/)?.[1];
  if (!id || [...status.findings, ...status.recent_findings].some((finding) => finding.id === id)) return null;
  return h("p.banner.muted", { id: "lost-link" }, `Finding ${id} is not active. `, h("code", "gpuwhy report"), " lists past ones.");
}

function card(finding, status) {
  const lasting = `since ${clock(finding.since)} (${duration(status.time - finding.since)})`;
  return h(
    `article.panel.finding.${finding.severity}`,
    keyOf(finding),
    h("header", h("span.chip", finding.severity), finding.muted_until && h("span.chip", "muted"), h("h3", prose(finding.summary))),
    account(finding, status, lasting),
  );
}

function row(finding, status) {
  const ago = `${duration(status.time - finding.until)} ago`;
  return h(
    `details.${finding.severity}`,
    keyOf(finding),
    h(
      "summary",
      h("span.chip", finding.severity),
      h("span.what", prose(finding.summary)),
      h("span.when.muted.small", `lasted ${duration(finding.until - finding.since)}, ${ago}`),
    ),
    account(finding, status, `${clock(finding.since)} to ${clock(finding.until)}`),
  );
}

function account(finding, status, when) {
  const job = status.jobs.find(({ job_id }) => job_id === finding.job_id);
  const facts = [
    finding.code,
    finding.blame !== "unknown" && h("b", `blame: ${finding.blame}`),
    finding.job_id && `job ${finding.job_id}`,
    job?.user && `user ${job.user}`,
    named("rank", finding.ranks),
    named("GPU", finding.gpus),
    when,
    !finding.until && finding.muted_until && `muted for another ${duration(finding.muted_until - status.time)}`,
  ];
  return h(
    "div.account",
    h(
      "p.facts",
      facts.filter(Boolean).map((fact) => h("span", fact)),
      h("a", { href: `runbooks/${encodeURIComponent(finding.code)}` }, "Runbook →"),
    ),
    locationLine(finding),
    h(
      "div.reasoning",
      h("div", h("h4", "Evidence"), h("ul", finding.evidence.map((line) => h("li", prose(line))))),
      h("div", h("h4", "Likely cause"), h("p", prose(finding.cause))),
      h("div", h("h4", "What to do"), h("p", prose(finding.remedy))),
    ),
    stacksPart(finding, job),
  );
}

/** Commands and functions are written between backticks. Their box stands in for brackets. */
function prose(text) {
  const parts = text.replace(/\((`[^`]+`)\)/g, "$1").split(/`([^`]+)`/);
  return parts.map((part, index) => (index % 2 ? h("code", part) : part));
}
