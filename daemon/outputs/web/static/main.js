// Asks the agent for its state every few seconds, and draws it.

import { h, update } from "./dom.js";
import { findingsSection, recentSection, revealLinked } from "./findings.js";
import { clock, count, duration } from "./format.js";
import { gpusSection } from "./gpus.js";
import { checksSection, uncheckedSection } from "./host.js";
import { jobsSection } from "./jobs.js";
import { migSection } from "./mig.js";
import { portsSection } from "./network.js";
import { topologySection } from "./topology.js";

const REFRESH_MS = 2000;
const HIDDEN_REFRESH_MS = 30000; // only to keep the tab's title true
const TIMEOUT_MS = 5000;
const STALE_SECONDS = 5; // beyond two of the agent's intervals

let status = null;
let history = { seconds_ago: [], gpus: {} };
let failure = ""; // why the last request failed
let advancedAt = 0; // by this browser's steady clock, since the two wall clocks may differ
let stalled = false; // it answers, but with the same poll for too long
let pointer = null;
let revealed = false; // once, so that the page does not scroll back at each refresh
let wake = () => {};

async function get(path) {
  // Not relative to the page's own URL: fetch refuses one that holds a password.
  const url = new URL(path, location.origin + location.pathname);
  const reply = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
  if (!reply?.ok) throw new Error(reply ? `answers with status ${reply.status}` : "does not answer");
  return reply.json().catch(() => Promise.reject(new Error("does not answer")));
}

const stillSeconds = () => (performance.now() - advancedAt) / 1000;

async function refresh() {
  try {
    const fresh = await get("api/v1/status");
    if (fresh.time !== status?.time) advancedAt = performance.now();
    status = fresh;
    stalled = stillSeconds() > 2 * status.interval_seconds + STALE_SECONDS;
    if (!document.hidden) history = await get("api/v1/history");
    failure = "";
  } catch (error) {
    failure = error.message;
  }
}

function banners(stale) {
  const age = status && ` This is the node as it was at ${clock(status.time)}, at least ${duration(stillSeconds())} ago.`;
  const why = ` The agent ${failure || "has stopped polling"}.`;
  return h(
    "div.banners",
    { "data-key": "banners" },
    status?.simulated &&
      h("p.banner.simulated", { id: "simulated" }, h("b", "Simulated node."), " No reading here is real."),
    stale && h("p.banner.critical", { id: "stale" }, h("b", { role: "alert" }, "Stale data."), why, age),
  );
}

function header(stale) {
  const models = status.gpus.map((gpu) => gpu.model);
  const { version, cuda_version } = status.driver;
  const hardware = [
    ...[...new Set(models)].map((model) => `${models.filter((m) => m === model).length} × ${model}`),
    version && `driver ${version}`,
    cuda_version && `CUDA ${cuda_version}`,
  ];
  return h(
    "header.top",
    h(
      "div",
      h("span.brand", h("img", { src: "static/icon.svg", alt: "" }), "gpuwhy"),
      h("h1", status.hostname),
      h("p.facts.hardware", hardware.filter(Boolean).map((fact) => h("span", fact))),
      h(`span.pulse.${stale ? "critical" : "fine"}`, { title: "The last poll" }, clock(status.time)),
    ),
  );
}

function content(stale) {
  return h(
    stale ? "main.stale" : "main",
    findingsSection(status),
    recentSection(status),
    gpusSection(status, history, pointer),
    migSection(status),
    jobsSection(status),
    portsSection(status),
    h("div.columns", h("div", topologySection(status), uncheckedSection(status)), checksSection(status)),
  );
}

function footer() {
  return h(
    "footer",
    h("span", `gpuwhy ${status.version}`),
    h("a", { href: "metrics" }, "Metrics"),
    h("a", { href: "api/v1/status" }, "This page as JSON"),
    h("a", { href: "runbooks/" }, "Runbooks"),
    h("a", { href: "api/v1/recording" }, "Save the last minutes for gpuwhy replay"),
  );
}

function title(stale) {
  const serious = status.findings.filter((finding) => finding.severity !== "info").length;
  const state = stale ? "Stale" : serious && count(serious, "finding");
  return [state, status.hostname, "gpuwhy"].filter(Boolean).join(" · ");
}

function draw() {
  const stale = Boolean(failure) || stalled;
  const parts = status ? [header(stale), banners(stale), content(stale), footer()] : banners(stale);
  update(document.getElementById("page"), h("div", { id: "page" }, parts));
  if (status) document.title = title(stale);
  revealed ||= revealLinked();
}

function point(event) {
  const box = event.target.closest?.(".chart")?.getBoundingClientRect();
  const at = box && event.type === "pointermove" ? (event.clientX - box.left) / box.width : null;
  if (at === pointer) return;
  pointer = at;
  update(document.getElementById("gpus"), gpusSection(status, history, pointer));
}

document.addEventListener("pointermove", point);
document.documentElement.addEventListener("pointerleave", point);
window.addEventListener("hashchange", () => {
  revealed = false;
  draw();
});
document.addEventListener("visibilitychange", () => wake());

for (;;) {
  await refresh();
  try {
    draw();
  } catch (error) {
    // As after an upgrade of the agent. A page that just stopped would still look current.
    reportError(error);
    failure = "sent something that this page can't show; reload it";
    update(document.getElementById("page"), h("div", { id: "page" }, banners(true)));
  }
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS);
  });
}
