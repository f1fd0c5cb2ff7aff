// The hub's page: how much of the fleet is in sight, its jobs, and the nodes that are not.

import { h, section } from "./dom.js";
import { calmPanel, waitOf } from "./findings.js";
import { clock, count, duration, figure, named } from "./format.js";
import { STATES, tile } from "./jobs.js";
import { profileOf } from "./profile.js";
import { progressOf } from "./progress.js";
import { addressOf, runName } from "./runs.js";

const NODES_NAMED = 4;
const NODE_STATES = { silent: ["critical", "silent"], unread: ["warning", "not read"], warming_up: ["unknown", "starting"] };

const sum = (counts) => Object.values(counts).reduce((a, b) => a + b, 0);
const unseenNodes = ({ nodes }) => nodes.silent + nodes.unread;

export function fleetFacts({ fleet, counts }) {
  if (!sum(fleet.nodes)) return ["hub"];
  return ["hub", count(sum(fleet.nodes), "node"), count(fleet.gpus, "GPU"), count(counts.jobs, "job"), fleet.standby && "on standby: another hub sends the messages"];
}

/** Why the absence of a finding says little, for the banner and the tab's title. */
export function fleetTrouble({ fleet, warming_up }) {
  if (fleet.current) return sum(fleet.nodes) ? null : ["No agents.", " Prometheus lists no gpuwhy agent, so nothing is being watched."];
  if (warming_up) return ["Not ready.", " The hub has not yet had an answer from Prometheus, so it knows no node."];
  return ["Cut off from Prometheus.", " The hub may miss new nodes, silent nodes and jobs that stall."];
}

export function fleetVerdict({ status, stale }, last) {
  const { fleet, counts } = status;
  const standing = !stale && status.jobs.find((job) => job.running && job.waits_for);
  const [, title] =
    [
      [stale, `Not known now. There were no findings at ${clock(status.time)}`],
      [status.warming_up, "The hub has just started, and has not had time to judge"],
      [!fleet.current, "Not known: the hub is cut off from Prometheus"],
      [!sum(fleet.nodes), "Not known: there is no agent to ask"],
      [unseenNodes(fleet), `No findings, but the hub can't see ${count(unseenNodes(fleet), "node")}`],
      [status.findings.some(({ unexplained }) => unexplained), "A job is in trouble, and its cause is being looked for"],
      [counts.standing_jobs, `No finding so far, but ${count(counts.standing_jobs, "job")} ${counts.standing_jobs > 1 ? "stand" : "stands"} still`],
      [fleet.nodes.warming_up, `No findings, but ${count(fleet.nodes.warming_up, "agent")} only just started`],
      [counts.own_only, "Nothing of yours needs attention. Other users' jobs are hidden"],
      [status.collectors.some((one) => !one.up), "No findings, but the hub can't do all its work"],
    ].find(([applies]) => applies) ?? [];
  const read = fleet.nodes.ok + fleet.nodes.warming_up;
  return calmPanel(title, [
    standing ? waitOf(standing) : `${stale ? "It was reading" : "Reading"} ${count(read, "node")}, with ${count(counts.jobs, "job")} and ${count(counts.ranks, "rank")}. `,
    last && h("a", { href: "#past" }, `The last incident ended ${duration(status.time - last.until)} ago.`),
  ]);
}

export function moreFindings({ counts, findings }) {
  const more = sum(counts.findings) - findings.length;
  const all = h("a", { href: "api/v1/findings" }, `${count(more, "more finding")}, no more severe than these`);
  return more > 0 && h("p.muted.small", { id: "more-findings" }, all);
}

export function nodesSection({ fleet, nodes }) {
  if (!nodes.length) return null;
  const totals = Object.entries(NODE_STATES).filter(([state]) => fleet.nodes[state]);
  const note = totals.map(([state, [, words]]) => `${figure(fleet.nodes[state])} ${words}`).join(", ");
  const alike = Map.groupBy(nodes, (node) => `${node.state} ${why(node)}`);
  const rows = [...alike].map(([key, [first, ...others]]) => {
    const [tone, words] = NODE_STATES[first.state];
    const names = [first, ...others].map(({ name }) => name).join(", ");
    return h(`div.node.${tone}`, { "data-key": key }, h("span.chip", words), h("b", h("bdi", names)), h("span.muted", why(first)));
  });
  const more = sum(fleet.nodes) - fleet.nodes.ok - nodes.length;
  return section("nodes", "Nodes out of sight", note, h("div.panel.rows", rows, more > 0 && h("p.empty", `And ${figure(more)} more.`)));
}

function why({ state, listed, problem, silent_seconds }) {
  if (state === "warming_up") return "Its agent has not had time to judge.";
  if (state === "unread") return problem === "" ? "The hub has not asked it yet." : `The hub can't read it${problem ? `: ${problem}` : ""}.`;
  const silence = duration(silent_seconds < 120 ? silent_seconds : 60 * Math.floor(silent_seconds / 60));
  return `For ${silence}, Prometheus has ${listed ? "had no answer from" : "not listed"} it.`;
}

export function fleetJobsSection(view) {
  const { status, search } = view;
  const matching = status.counts.matching_jobs;
  const note = matching > status.jobs.length && `${status.jobs.length} of ${figure(matching)}: those in trouble, then the largest`;
  const label = "Find a job, user, account, namespace or node";
  const box = h("input.search", { id: "search", "data-key": "search", type: "search", placeholder: label, "aria-label": label });
  const unsure = fleetTrouble(status) || unseenNodes(status.fleet);
  const none = search ? "No job matches." : unsure ? "No job is known." : "No job is using the GPUs.";
  const keys = status.jobs.map((job) => `${job.job_id} ${job.user} ${job.size > job.heard_ranks || job.nodes.length > 1 ? "" : job.nodes[0]}`);
  const rows = status.jobs.map((job, at) => jobRow(job, keys[at], view));
  return section("jobs", "Jobs", note, box, h("div.panel.rows", rows.length ? rows : h("p.empty", none)));
}

function nodeList(nodes, first) {
  const shown = [...new Set([...first, ...nodes])].slice(0, NODES_NAMED);
  return shown.join(", ") + (nodes.length > shown.length ? ` and ${figure(nodes.length - shown.length)} more` : "");
}

function jobRow(job, key, view) {
  const blamed = job.ranks.filter(({ rank }) => job.blamed_ranks.includes(rank));
  const unheard = job.size - job.heard_ranks;
  const spans = (texts) => texts.filter(Boolean).map((text) => h("span", text));
  const owner = [job.name && job.job_id, job.user, job.labels.account, job.labels.namespace];
  const states = Object.entries(STATES).filter(([state]) => job.running && job.states[state]);
  const chip = job.severity ? h(`span.chip.${job.severity}`, job.severity) : !job.running && h("span.chip.unknown", job.outcome);
  const summary = h(
    "summary",
    h("div", h("h3", h("bdi", job.name || job.job_id), " ", chip), h("p.facts", spans(owner))),
    h("div", h("p", `${count(job.gpu_count, "GPU")} on ${count(job.nodes.length, "node")}`), h("p.facts", h("bdi", nodeList(job.nodes, blamed.map(({ node }) => node))))),
    h(
      "div",
      h(
        "p.facts",
        states.map(([state, [name, meaning]]) => h(`b.toned.${state}`, { title: meaning }, `${figure(job.states[state])} ${name}`)),
        job.running && unheard > 0 && h("b", `${figure(unheard)} not heard from`),
      ),
      h("p.facts.progress", spans(progressOf(job, view).facts ?? [])),
    ),
  );
  const ranks = [...blamed, ...job.ranks.filter((one) => !blamed.includes(one))];
  const others = job.heard_ranks - ranks.length;
  return h(
    "details.fleet-job",
    { "data-key": key },
    summary,
    h(
      "div.inside",
      job.finding_id && h("p", h("a", { href: `#${job.finding_id}` }, ["Its finding", named("rank", job.blamed_ranks)].filter(Boolean).join(", which names "))),
      h("p", h("a", { href: addressOf(runName(job.job_id, view.status.time, job.nodes[0])) }, "Its whole run")),
      h("ul.ranks", ranks.map((rank) => tile(rank, job.running, blamed.includes(rank)))),
      others > 0 && h("p.muted.small", `And ${count(others, "more rank")}.`),
      job.nodes.length > NODES_NAMED && h("details", h("summary.muted.small", "All its nodes"), h("p.muted.small", job.nodes.join(", "))),
      profileOf(job, view.status),
    ),
  );
}
