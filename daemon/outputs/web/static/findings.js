// What is wrong now, and what was.

import { account, culprit, whenInShort } from "./account.js";
import { ON_HUB, SERVER } from "./api.js";
import { command, prose } from "./commands.js";
import { h, section } from "./dom.js";
import { clock, count, duration, minute, named } from "./format.js";
import { blindSpots } from "./host.js";
import { bestGain } from "./profile.js";

const MOST_CARDS = ON_HUB ? 3 : Infinity; // the others are rows, or a fleet's would fill many screens

/** Two spells of one trouble. Telling the first as over, beside the second, would mislead. */
function isSame(a, b) {
  const samePlace = a.job_id ? !ON_HUB || a.user === b.user : String(a.gpus) === String(b.gpus) && (!ON_HUB || a.node === b.node);
  return a.code === b.code && a.job_id === b.job_id && samePlace;
}

/** `calmVerdict` says how things stand while no finding is serious. */
export function findingsSection(view, calmVerdict = verdict, more = null) {
  const { status, incidents } = view;
  const linkedId = incidents.link?.id;
  const past = incidents.past(status);
  const linked = past.find(({ id }) => id === linkedId);
  const active = status.findings.map((one) => {
    const { since = one.began, recording_name } = incidents.known.get(one.id) ?? {};
    return { ...one, since, recording_name };
  });
  const notes = active.filter(({ id, severity }, at) => (severity === "info" || at >= MOST_CARDS) && id !== linkedId);
  const earlier = (one) => past.filter((old) => active.find((other) => isSame(other, old)) === one);
  const calm = active.every(({ severity }) => severity === "info");
  return h(
    "section",
    { id: "findings", "data-key": "findings", "aria-label": "Findings" },
    hiddenNotice(view),
    linkNotice(view),
    linked && card(linked, [], view),
    calm && calmVerdict(view, past[0]),
    active.filter((one) => !notes.includes(one)).map((one) => card(one, earlier(one), view)),
    notes.length > 0 && h("div.panel.rows", { "data-key": "notes" }, notes.map((one) => row(one, view, earlier(one)))),
    more,
  );
}

export function pastSection(view) {
  const { status, incidents, stale } = view;
  const past = incidents.past(status).filter((old) => !status.findings.some((one) => isSame(one, old)));
  const problem = incidents.problem && !stale && `Past incidents can't be read. The ${SERVER} ${incidents.problem}.`;
  if (!past.length && !problem && !incidents.more) return null;
  const more = incidents.more && h("button.more", { type: "button", id: "more" }, "Show earlier incidents");
  const rows = [problem && h("p.empty", problem), past.map((one) => row(one, view)), more];
  return section("past", "Past incidents", "", h("div.panel.rows", rows));
}

/** With nothing found, say how much was looked at: unknown is not healthy. */
function verdict({ status, stale }, last) {
  const read = status.gpus.filter((gpu) => gpu.reading).length;
  const running = status.jobs.filter((job) => job.running).length;
  const unseen = blindSpots(status).length;
  const whole = read > 0 && read === status.gpus.length && status.collectors.every((c) => c.up);
  const { state, problem } = status.driver;
  const standing = !stale && status.jobs.find((job) => job.waits_for);
  const gain = !stale && bestGain(status);
  const [, title] =
    [
      [stale, `Not known now. There were no findings at ${clock(status.time)}`],
      [state === "unavailable", "The GPUs can't be read"],
      [status.findings.some((one) => one.cause_code === "job_suspended"), "A job is suspended"],
      [standing, "No finding so far, but a job's ranks are waiting"],
      [status.jobs.some((job) => job.stalled_at), "No finding so far, but a job stands on one line"],
      [status.warming_up, "The agent has just started, and has not had time to judge"],
      [status.jobs.some((job) => job.idle_since_start), "No finding, but a job has been idle since the agent started"],
      [!whole, "No findings, but the agent can't see everything"],
    ].find(([applies]) => applies) ?? [];
  const detail =
    state === "ok"
      ? `${stale ? "It was watching" : "Watching"} ${count(read, "GPU")} and ${count(running, "job")}. `
      : `The driver is ${state}${problem && `: ${problem}`}. `;
  return calmPanel(title, [
    standing ? waitOf(standing) : detail,
    state === "unavailable" && ["For what to do, run ", command("gpuwhy doctor"), " "],
    gain && [h("a", { href: "#jobs" }, gain), " "],
    unseen > 0 && [h("a", { href: "#unchecked" }, `${count(unseen, "thing")} could not be checked.`), " "],
    last && h("a", { href: "#past" }, `The last incident ended ${duration(status.time - last.until)} ago.`),
  ]);
}

/** With no `title`, all is well. */
export function calmPanel(title, details) {
  return h(
    `div.panel.verdict.${title ? "unknown" : "fine"}`,
    { "data-key": "verdict" },
    h("span.mark", title ? "?" : "✓"),
    h("div", h("h3", title ?? "Nothing needs attention"), h("p.muted", details)),
  );
}

/** Stacks name the rank and the line well before a rule may call it a hang. */
export function waitOf({ name, job_id, waits_for: { ranks, working, location, seconds } }) {
  const line = location && [" in ", h("b", `${location.file.split("/").at(-1)}:${location.line}`)];
  const wait = `Job ${name || job_id} has stood for at least ${duration(seconds)}: its other ranks probably wait for ${named("rank", ranks)}`;
  return [wait, working && ", still at work", line, ". It may only be a pause. "];
}

/** What this reader is not shown, and how to see it. */
function hiddenNotice({ status, incidents }) {
  const text = status.hidden ?? incidents.hidden;
  return text && h("p.muted.small.withheld", { id: "hidden", "data-key": "hidden" }, prose(text));
}

/** A link can outlive its finding's place in the store. */
function linkNotice({ status, incidents: { link, known, problem } }) {
  if (!link || known.has(link.id) || status.findings.some(({ id }) => id === link.id)) return null;
  const { code, job, gpu, at } = link.query;
  const about = [`${code} finding`, job && `of job ${job}`, gpu && `on GPU ${gpu}`, at > 0 && at < 1e11 && `around ${minute(at)}`];
  const name = link.id ? `finding ${link.id}` : about.filter(Boolean).join(" ");
  const notice = (id, ...content) => h("div.panel.notice", { id, "data-key": "link", role: "status" }, content);
  if (!link.missing) return notice("pending-link", problem ? `The ${name} can't be looked up: the ${SERVER} ${problem}.` : `Looking for the ${name}…`);
  const why = "It has expired from the history, or the link is mistyped or for another node. To list what is kept: ";
  return notice("lost-link", h("h3", `${status.hostname} has no ${name}`), h("p.muted", why, command("gpuwhy report")));
}

function card(finding, earlier, view) {
  const linked = finding.id === view.incidents.link?.id;
  const again = finding.until && view.status.findings.find((one) => isSame(one, finding));
  const chips = [finding.until ? "ended" : finding.severity, !finding.until && finding.muted_until && "muted"];
  return h(
    `article.panel.finding.${finding.until ? "unknown" : finding.severity}`,
    { "data-key": finding.id, "data-id": finding.id, ...(linked && { "aria-current": "true" }) },
    finding.until &&
      h(
        "p.ended",
        { "data-key": "ended" },
        `This ${finding.interrupted ? "was last seen" : "ended"} ${duration(view.status.time - finding.until)} ago. `,
        again && h("a", { href: `#${again.id}` }, "It is happening again."),
        h("a.close", { href: "#" }, "Close"),
      ),
    h("header", chips.map((chip) => chip && h("span.chip", chip)), h("h3", prose(finding.summary, true))),
    culprit(finding),
    account(finding, view),
    spells(earlier, view),
  );
}

function spells(earlier, view) {
  if (!earlier.length) return null;
  const open = earlier.some(({ id }) => view.incidents.opened.has(id)) ? { open: "" } : {};
  const summary = h("summary.muted", "It has happened before");
  return h("details.rows.spells", open, summary, earlier.map((old) => row(old, view)));
}

function row(finding, view, earlier = []) {
  const { id, severity } = finding;
  return h(
    `details.incident.${severity}`,
    { "data-key": id, "data-id": id, ...(view.incidents.opened.has(id) && { open: "" }) },
    h("summary", h("span.chip", severity), h("span.what", culprit(finding, "span"), prose(finding.summary, true)), h("span.when.muted.small", whenInShort(finding, view.status))),
    account(finding, view),
    spells(earlier, view),
  );
}
