// The instances of GPUs in MIG mode, and the jobs on them.

import { h, section } from "./dom.js";
import { gib } from "./format.js";

export function migSection({ gpus, jobs }) {
  const rows = gpus.flatMap((gpu) => gpu.instances.map((instance) => row(gpu, instance, jobs)));
  if (!rows.length) return null;
  const titles = ["Instance", "Profile", "Memory in use", "SM activity", "Jobs"];
  const head = h("tr", titles.map((title) => h("th.detail", title)));
  return section("mig", "MIG instances", "", h("div.panel.matrix", h("table", head, rows)));
}

function row(gpu, instance, jobs) {
  const { memory_used_bytes: used, memory_total_bytes: total, sm_active: active, pids } = instance;
  const name = `GPU ${gpu.index}, instance ${instance.id}`;
  const runsHere = (rank) => rank.mig_instances.some(({ gpu: index, id }) => index === gpu.index && id === instance.id);
  const own = jobs.filter((job) => job.running && job.ranks.some(runsHere));
  const others = pids?.length ? pids.map((pid) => (pid ? `PID ${pid}` : "another user's")).join(", ") : "none";
  return h(
    "tr",
    { "data-key": name, title: instance.uuids.join("\n") },
    h("th.detail", name),
    h("td.detail", instance.profile),
    h("td.detail", used === null ? "?" : `${gib(used)} of ${gib(total)} GiB`),
    h("td.detail", active === null ? "not reported" : `${Math.round(active * 100)}%`),
    h("td.detail", pids ? own.map((job) => job.name || job.job_id).join(", ") || others : "?"),
  );
}
