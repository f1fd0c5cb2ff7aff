// One row for each GPU. A column has one scale, so the GPU that differs stands out.

import { Timeline } from "./charts.js";
import { h, section } from "./dom.js";
import { clock, duration, gib, named, ratePair } from "./format.js";

const QUIET_LINK = 1e9; // bytes a second: the least full scale, so that a trickle looks like one

// Worst first. Idling and the other reasons cost a job nothing.
const THROTTLES = [
  ["hw_power_brake", "power brake", "critical"],
  ["hw_thermal", "heat", "critical"],
  ["sw_thermal", "heat", "critical"],
  ["hw_slowdown", "hw slowdown", "critical"],
  ["applications_clocks", "clock setting", "warning"],
  ["sync_boost", "sync boost", "warning"],
  ["sw_power_cap", "power cap", "unknown"],
  ["board_limit", "board limit", "unknown"],
  ["reliability", "reliability", "unknown"],
  ["display_clocks", "display clocks", "unknown"],
];

const COLUMNS = [
  level("Utilisation", "utilization", 0.01, "%", () => null, 1),
  level("Power", "power_watts", 1, "W", (gpu) => gpu.reading?.power_limit_watts),
  level("SM clock", "sm_clock_hertz", 1e6, "MHz", (gpu) => gpu.max_sm_clock_hertz),
  { title: "Throttled by", series: ["throttle_reasons"], cell: throttleCell },
  level("Temperature", "core_celsius", 1, "°C", ({ thresholds_celsius: t }) => t.core_max ?? t.slowdown, 100),
  traffic("NVLink", "nvlink"),
  traffic("PCIe", "pcie"),
];

export function gpusSection({ status, history, cursor, stale }) {
  if (!status.gpus.length) {
    return section("gpus", "GPUs", "", h("p.panel.empty", "No GPU can be read."));
  }
  const timeline = new Timeline(history.time, history.seconds_ago, stale);
  const group = cursor.attach("gpus", timeline, "GPU charts");
  const pastOf = (gpu, name) => history.gpus[gpu.uuid]?.[name] ?? [];
  const tops = COLUMNS.map(({ series, limit, least }) => {
    const peak = (gpu) => Math.max(limit?.(gpu) ?? 0, ...series.flatMap((s) => pastOf(gpu, s)));
    return limit && Math.max(least, ...status.gpus.map(peak));
  });
  const cell = (gpu, column, index) => {
    const past = column.series.map((name) => pastOf(gpu, name));
    const values = column.series.map(
      (name, i) => (timeline.pointed === null ? gpu.reading?.[name] : past[i][timeline.pointed]) ?? null,
    );
    const [text, chart] = column.cell({ gpu, values, past, timeline, top: tops[index] });
    const known = values.some((value) => value !== null);
    const read = timeline.pointed === null ? gpu.reading : past.flat().every((value) => value === null);
    const absent = h("p.muted", read ? "not reported" : "no reading");
    const recorded = past.flat().some((value) => value !== null);
    return h(`div.cell.${column.series[0]}`, h("h4", column.title), known ? text : absent, recorded && chart);
  };
  const rows = status.gpus.map((gpu) => {
    const findings = status.findings.filter((finding) => finding.gpus.includes(gpu.index));
    return h(
      findings.length ? `div.gpu.flagged.${findings[0].severity}` : "div.gpu",
      { "data-key": gpu.uuid },
      identity(gpu, findings, status, timeline),
      COLUMNS.map((column, index) => cell(gpu, column, index)),
      h("div.axes", COLUMNS.map(() => timeline.axis())),
    );
  });
  const latest = stale ? `At ${clock(status.time)}, and the ${duration(timeline.span)} before` : `Now, and the last ${duration(timeline.span)}`;
  const heads = h("div.gpu-heads", h("span"), COLUMNS.map(({ title }) => h("div", title, timeline.axis())));
  const panel = h(`div.panel.rows.${timeline.pointed === null ? "" : "past"}`, group, heads, rows);
  const note = timeline.pointed === null ? latest : `As they were at ${clock(timeline.pointedTime)}`;
  return section("gpus", "GPUs", `${note}. A dashed line is the card's limit.`, panel);
}

function identity(gpu, findings, status, timeline) {
  const workers = status.jobs
    .flatMap((job) => (job.running ? job.ranks : []))
    .filter((worker) => worker.gpus.includes(gpu.index));
  const ranks = [...new Set(workers.map((worker) => worker.rank))].filter((rank) => rank !== null);
  const used = gpu.reading?.memory_used_bytes ?? null;
  const total = gpu.memory_total_bytes;
  const mixed = status.gpus.some((other) => other.model !== gpu.model);
  const labels = [named("rank", ranks.sort((a, b) => a - b)), gpu.mig && "MIG", gpu.lost && "lost"];
  return h(
    "div.identity",
    { title: `${gpu.model}\n${gpu.pci_bus_id}\n${gpu.uuid}` },
    h("h3", `GPU ${gpu.index}`),
    h("span.muted", labels.filter(Boolean).join(", ")),
    mixed && h("p.muted", gpu.model),
    timeline.pastLabel() || (used !== null && total && h("p.muted", `${gib(used)} of ${gib(total)} GiB in use`)),
    findings.slice(0, 2).map((f) => h(`a.${f.severity}`, { href: `#${f.id}` }, f.code)),
  );
}

function level(title, name, size, unit, limit, least = 1) {
  const cell = ({ gpu, values: [value], past, timeline, top }) => {
    const rest = limit(gpu) ? ` / ${Math.round(limit(gpu) / size)} ${unit}` : ` ${unit}`;
    const text = h("p", String(Math.round(value / size)), h("span.muted", rest));
    return [text, timeline.lines(past, { top, limit: limit(gpu) })];
  };
  return { title, series: [name], limit, least, cell };
}

function traffic(title, link) {
  const cell = ({ values, past, timeline, top }) => {
    const [received, sent, unit] = ratePair(...values);
    const arrows = [h("span.key", { title: "received" }, "↓"), h("span.key.second", { title: "sent" }, " ↑")];
    const text = h("p", arrows[0], received, arrows[1], sent, h("span.muted", ` ${unit}`));
    return [text, timeline.lines(past, { top })];
  };
  const series = [`${link}_receive_rate`, `${link}_transmit_rate`];
  return { title, series, limit: () => null, least: QUIET_LINK, cell };
}

function throttleCell({ values: [now], past: [past], timeline }) {
  const worst = (reasons) => THROTTLES.find(([reason]) => reasons?.includes(reason));
  const [, name, tone] = worst(now) ?? [];
  const text = (name ? h(`p.toned.${tone}`, { title: now.join(", ") }, name) : h("p.muted", "nothing"));
  return [text, timeline.bands(past.map((reasons) => worst(reasons)?.[2]))];
}
