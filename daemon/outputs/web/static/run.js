// The page of one run on record, or of two side by side.

import { account, whenInShort } from "./account.js";
import { SERVER } from "./api.js";
import { command, copyButton, isCommand, prose } from "./commands.js";
import { comparison } from "./comparison.js";
import { h, section } from "./dom.js";
import { clock, count, gpuHours, percent, withLocalTime } from "./format.js";
import { compareButton, historyGap, lastFigures, nameOf, outcomeChip, placeOf, ranFor, spans } from "./past-jobs.js";
import { profileContent } from "./profile.js";
import { curveOfRun } from "./progress.js";
import { addressOf } from "./runs.js";

const MOST_INCIDENTS = 20;

export function runContent(view) {
  const { link, linked } = view.runs;
  const { report, problem } = linked;
  const gap = report && historyGap(report);
  const aside = (text) => text && h("p.muted.small.withheld", prose(text));
  return h(
    "main",
    { id: "run" },
    h("p.back", { "data-key": "back" }, h("a", { href: "#past-jobs" }, "‹ All jobs"), troubleNow(view.status)),
    aside(problem && `The ${SERVER} ${problem}, so this ${report ? "may be out of date" : "can't be looked up"}.`),
    aside(gap),
    aside(report?.hidden),
    report ? found(report, link, view) : !problem && h("p.panel.empty", "Looking for the job…"),
  );
}

export function runTitle({ linked: { report } }) {
  return report?.jobs.map(nameOf).join(" against ");
}

/** This page shows nothing else of the present, so it must not pass for an all-clear. */
function troubleNow({ findings }) {
  const serious = findings.filter(({ severity }) => severity !== "info");
  return serious.length > 0 && h(`a.toned.${serious[0].severity}`, { href: "#findings" }, `${count(serious.length, "finding")} now`);
}

function found(report, { job, against }, view) {
  const notice = (title, ...why) => h("div.panel.notice", { id: "lost-link", role: "status" }, h("h3", title), h("p.muted", why));
  if (report.jobs.length < (against ? 2 : 1)) {
    const why = "It has expired from the history, is hidden from you, or the link is mistyped or for another node. To list what is kept: ";
    return notice(`${report.hostname} has no record of ${against ? "one of these jobs" : `job ${job}`}`, why, command("gpuwhy report --jobs"));
  }
  if (!against) return report.jobs.map((one) => run(one, report, view));
  if (report.jobs[0].run_name === report.jobs[1].run_name) return notice("These can't be compared", "They are the same run.");
  if (!report.comparison) return notice("These can't be compared", "Only a job's owner and operators see all that a comparison needs.");
  return comparison(report);
}

function run(job, report, view) {
  const { run_name, since, until } = job;
  const when = until ? `${clock(since)} to ${clock(until)}${job.interrupted ? " or later" : ""} (${ranFor(job)})` : `since ${clock(since)}, as recorded at ${clock(job.last_seen)}`;
  const asText = `gpuwhy report ${run_name}`;
  const charts = curveOfRun(job, view.cursor);
  const head = h(
    "div.panel.run",
    h("h2", h("bdi", nameOf(job)), " ", outcomeChip(job)),
    !job.hidden && until && h("p.ending", prose(`${job.ending}.`, true)),
    h("p.facts", spans([job.name && `job ${job.job_id}`, `user ${job.user}`, job.account, job.namespace, placeOf(job), job.gpu_models.join(", "), when])),
    h("p.facts.progress", spans([...lastFigures(job), ...use(job)])),
    charts || h("p.muted", "No step time or loss was read from its output."),
    h(
      "p.actions",
      compareButton(job, view.runs.chosen, "Compare with another run"),
      copyButton(`${location.origin}${location.pathname}${addressOf(run_name)}`, "Copy link"),
      isCommand(asText) && command(asText),
    ),
  );
  const incidents = report.incidents.filter(({ id }) => job.incident_ids.includes(id));
  return h("div", { "data-key": job.job_id }, head, advice(job), incidentsSection(incidents, view), profiles(job));
}

function use({ gpu_hours, lost_gpu_hours, utilization }) {
  const lost = lost_gpu_hours > 0 ? `, of which ${gpuHours(lost_gpu_hours)} lost` : "";
  return [`${gpuHours(gpu_hours)} GPU-hours${lost}`, utilization !== null && `mean utilisation ${percent(utilization)}`];
}

/** Unless it is in sight already: with its profile, or in the only incident. */
function advice({ advice, hidden, profile, latest_profile, incident_ids, last_seen }) {
  if (hidden || !advice || [profile, latest_profile].some((one) => one?.advice === advice.change)) return null;
  if (advice.incident_id && incident_ids.length === 1) return null;
  const lines = [withLocalTime(advice.problem, last_seen), advice.change].map((text) => h("p", prose(text, true)));
  return section("advice", "Most worth changing", "", h("div.panel.run", lines));
}

function incidentsSection(incidents, view) {
  const row = (one) =>
    h(
      `details.incident.${one.severity}`,
      { "data-key": one.id, ...(incidents.length === 1 && { open: "" }) },
      h("summary", h("span.chip", one.severity), h("span.what", prose(one.summary, true)), h("span.when.muted.small", whenInShort(one, view.status))),
      account(one, view),
    );
  const earlier = incidents.length - MOST_INCIDENTS;
  const rows = [incidents.slice(0, MOST_INCIDENTS).map(row), earlier > 0 && h("p.empty", `And ${count(earlier, "earlier one")}.`)];
  return section("incidents", "Incidents", "", h("div.panel.rows", incidents.length ? rows : h("p.empty", "None.")));
}

function profiles(job) {
  const one = (id, title, profile) => profile && section(id, title, "", h("div.panel.run.profile", profileContent({ ...job, profile }, false)));
  const why = job.unprofiled ? `Not profiled: ${job.unprofiled}.` : "It has no profile.";
  if (!job.profile) return section("profile", "Where a step went", "", h("p.panel.empty", prose(why)));
  return [one("profile", "Where a step went", job.profile), one("latest-profile", "Where it went of late", job.latest_profile)];
}
