// Where the fleet's GPU-hours went: what incidents lost, what keeps failing, and what was not used.

import { get } from "./api.js";
import { h, section } from "./dom.js";
import { count, figure, gpuHours, minute } from "./format.js";
import { historyGap } from "./past-jobs.js";

const PERIODS = [1, 7, 30]; // days
const REFRESH_MS = 60000;
const ROWS = 10;

export class Costs {
  days = 7;
  report = null;
  problem = "";
  #asked = { about: null, at: 0 };

  /** Returns whether it asked. The sums move slowly, and take a large store a moment. */
  async refresh(status) {
    const about = `${this.days} ${status.recent_findings[0]?.id}`;
    const due = this.days !== this.#asked.days || Date.now() - this.#asked.at > REFRESH_MS / (about === this.#asked.about ? 1 : 6);
    if (!due) return false;
    const asked = (this.#asked = { about, days: this.days, at: Date.now() });
    const answer = await get("api/v1/report", { since: status.time - asked.days * 86400, lists: false }, 30000).then(
      (report) => ({ report: { ...report, days: asked.days }, problem: "" }),
      ({ message }) => ({ problem: message }),
    );
    if (asked === this.#asked) Object.assign(this, answer);
    return true;
  }
}

const codes = (one) => Object.entries(one.codes).map(([code, times]) => `${times} ${code}`).join(", ");
const inHours = (title, name) => [title, (row) => gpuHours(row[name]), "number"];
const LOST = inHours("Lost", "lost_gpu_hours");
const UNUSED = [inHours("Held", "held_gpu_hours"), inHours("Allocated", "allocated_gpu_hours")];
const INCIDENTS = ["Incidents", (row) => figure(row.incidents), "number"];
const LAST = ["Last", (row) => minute(row.last_seen)];

function table(id, title, rows, ...columns) {
  if (!rows.length) return null;
  const cells = (row) => columns.map(([, text, kind = ""]) => h(`td.${kind}`, h("bdi", text(row))));
  return h(
    "div.panel.sums",
    { id, "data-key": id },
    h(
      "table",
      h("caption", title),
      h("thead", h("tr", columns.map(([heading, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, heading)))),
      h("tbody", rows.slice(0, ROWS).map((row) => h("tr", cells(row)))),
    ),
    rows.length > ROWS && h("p.muted.small", `And ${figure(rows.length - ROWS)} more.`),
  );
}

/** Where Slurm or Kubernetes is not in use, no job has an account or a namespace. */
function byOwner(report, name) {
  const rows = report[`by_${name}`];
  const column = [name[0].toUpperCase() + name.slice(1), (row) => row[name] || "none"];
  return rows.some((row) => row[name]) && table(`by-${name}`, `By ${name}`, rows, column, LOST, ...UNUSED);
}

export function costsSection({ costs, status }) {
  const { report, problem } = costs;
  const choice = (days) => h("button.period", { type: "button", "data-days": days, "aria-pressed": days === costs.days }, count(days, "day"));
  const notice = problem && h("p.panel.empty", `The sums can't be read. The hub ${problem}.`);
  return section("costs", "GPU-hours lost and unused", h("span", PERIODS.map(choice)), notice, report && sums(report, status));
}

function sums(report, { fleet }) {
  const total = (value, words) => h("div.panel", h("b", gpuHours(value)), h("p.muted.small", words));
  const now = (kind) => (fleet.unused_gpus[kind] ? `; ${count(fleet.unused_gpus[kind], "GPU")} now` : "");
  const nodes = ({ node, node_count }) => node + (node_count > 1 ? ` and ${figure(node_count - 1)} more` : "");
  const gap = historyGap(report);
  return [
    gap && h("p.panel.empty", gap),
    h(
      "div.totals",
      { "data-key": "totals" },
      total(report.gpu_hours, `in ${count(report.job_count, "job")}, over ${count(report.days, "day")}`),
      total(report.lost_gpu_hours, `lost in ${count(report.incident_count, "incident")}`),
      total(report.held_gpu_hours, `held by a process that did no work${now("held")}`),
      total(report.allocated_gpu_hours, `allocated, with no process on the GPU${now("allocated")}`),
    ),
    h(
      "div.tables",
      { "data-key": "tables" },
      table("by-cause", "By cause", report.by_cause, ["Cause", (row) => `${row.code}: ${row.cause_code}`], ["Blame", (row) => row.blame], INCIDENTS, LOST),
      ["user", "account", "namespace"].map((name) => byOwner(report, name)),
      table("failing-nodes", "Nodes that keep failing", report.failing_nodes, ["Node", (row) => row.node], ["Findings", codes], LAST, LOST),
      table("failing-gpus", "GPUs that keep failing", report.failing_gpus, ["GPU", (row) => [`${row.node}, GPU ${row.gpu}`, h("p.muted.small", row.uuid)]], ["Findings", codes], LAST),
      table("unused", "Unused, by job", report.unused, ["Job", (row) => [row.job_id, h("p.muted.small", `${row.user}, on ${nodes(row)}`)]], LAST, ...UNUSED),
    ),
  ];
}
