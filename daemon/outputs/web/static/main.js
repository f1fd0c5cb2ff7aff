// Asks the agent or the hub for its state every few seconds, and draws it.

import { download, ON_HUB, SERVER } from "./api.js";
import { Costs, costsSection } from "./costs.js";
import { Cursor } from "./cursor.js";
import { h, update } from "./dom.js";
import { findingsSection, pastSection } from "./findings.js";
import { fleetFacts, fleetJobsSection, fleetTrouble, fleetVerdict, moreFindings, nodesSection } from "./fleet.js";
import { clock, count, duration, minute } from "./format.js";
import { gpusSection } from "./gpus.js";
import { blindSpots, checksSection, uncheckedSection } from "./host.js";
import { Incidents } from "./incidents.js";
import { jobsSection } from "./jobs.js";
import { Live } from "./live.js";
import { migSection } from "./mig.js";
import { portsSection } from "./network.js";
import { pastJobsSection } from "./past-jobs.js";
import { runContent, runTitle } from "./run.js";
import { Runs } from "./runs.js";
import { topologySection } from "./topology.js";

const REFRESH_MS = 2000;
const HIDDEN_REFRESH_MS = 30000; // only to keep the tab's title true
const NOTICE_MS = 8000;

const live = new Live();
const incidents = new Incidents();
const costs = new Costs();
const runs = new Runs();
const cursor = new Cursor(() => queueMicrotask(draw)); // drawing can itself take the focus from a chart
let notice = { text: "", until: 0 }; // what came of the reader's last click
let search = ""; // for jobs, on the hub
let revealed = false; // once, so that the page does not scroll back at each refresh
let scrolled = 0; // where the reader was before opening a run
let wake = () => {};

function banners({ status, stale }, trouble = live.trouble) {
  const why = trouble ? ` The ${SERVER} ${trouble}.` : ` Waiting for the ${SERVER}'s answer.`;
  const age = status && ` This is the ${ON_HUB ? "fleet" : "node"} as it was at ${clock(status.time)}, ${duration(live.age)} ago.`;
  const [blind, how] = (ON_HUB && status && fleetTrouble(status)) || [];
  return h(
    "div.banners",
    { "data-key": "banners" },
    status?.simulated &&
      h("p.banner.simulated", { id: "simulated" }, h("b", "Simulated node."), " No reading here is real."),
    stale && h(`p.banner.${trouble ? "critical" : "unknown"}`, { id: "stale" }, h("b", { role: "alert" }, "Not live."), why, age),
    blind && h("p.banner.warning", { id: "blind" }, h("b", { role: "alert" }, blind), how),
  );
}

function hardware(status) {
  const models = status.gpus.map((gpu) => gpu.model);
  const { version, cuda_version } = status.driver;
  return [
    ...[...new Set(models)].map((model) => `${models.filter((m) => m === model).length} × ${model}`),
    version && `driver ${version}`,
    cuda_version && `CUDA ${cuda_version}`,
  ];
}

function header({ status, stale }) {
  const facts = ON_HUB ? fleetFacts(status) : hardware(status);
  const tone = stale ? "critical" : ON_HUB && fleetTrouble(status) ? "warning" : "fine";
  return h(
    "header.top",
    h(
      "div",
      h("span.brand", h("img", { src: "static/icon.svg", alt: "" }), "gpuwhy"),
      h("h1", status.hostname),
      h("p.facts.hardware", facts.filter(Boolean).map((fact) => h("span", fact))),
      h(`span.pulse.${tone}`, { title: "The last poll" }, clock(status.time)),
    ),
  );
}

function fleetContent(view) {
  const { status } = view;
  return h(
    view.stale ? "main.stale" : "main",
    findingsSection(view, fleetVerdict, moreFindings(status)),
    nodesSection(status),
    fleetJobsSection(view),
    pastJobsSection(view),
    costsSection(view),
    pastSection(view),
    blindSpots(status).length > 0 && uncheckedSection(status),
  );
}

function content(view) {
  const { status } = view;
  return h(
    view.stale ? "main.stale" : "main",
    findingsSection(view),
    jobsSection(view),
    pastJobsSection(view),
    gpusSection(view),
    migSection(status),
    portsSection(status),
    pastSection(view),
    h("div.columns", h("div", topologySection(status), uncheckedSection(status)), checksSection(status)),
  );
}

function footer({ status }) {
  return h(
    "footer",
    h("span", `gpuwhy ${status.version}`),
    h("a", { href: "metrics" }, "Metrics"),
    h("a", { href: ON_HUB ? "api/v1/fleet" : "api/v1/status" }, "This page as JSON"),
    h("a", { href: "runbooks/" }, "Runbooks"),
    h("a", { href: "api/v1/recording", download: "" }, "Save the last minutes for gpuwhy replay"),
  );
}

/** They float, so that they are in sight wherever the reader is, and move nothing. */
function toasts() {
  const back = h("button", { type: "button", id: "to-now" }, runs.link ? "Back to the last" : "Back to now");
  const cancel = h("button", { type: "button", "data-compare": "" }, "Cancel");
  return h(
    "div.toasts",
    { "data-key": "toasts", role: "status" },
    notice.text !== "" && Date.now() < notice.until && h("p.toast", { id: "notice", "data-key": "notice" }, notice.text),
    runs.chosen && h("p.toast", { id: "choosing", "data-key": "choosing" }, h("span", "Choose the run to compare ", h("bdi", runs.chosen.name), " with"), cancel),
    cursor.time !== null && h("p.toast.past", { id: "past-reading" }, `Past reading, from ${clock(cursor.time)}`, back),
  );
}

/** A browser may freeze a hidden tab, so its title says how old it is. */
function title({ status }) {
  const { critical = 0, warning = 0 } = status.counts?.findings ?? {};
  const serious = ON_HUB ? critical + warning : status.findings.filter((finding) => finding.severity !== "info").length;
  const stale = document.hidden ? live.trouble : live.stale;
  const state = stale ? "Not live" : serious ? count(serious, "finding") : ON_HUB && fleetTrouble(status)?.[0].slice(0, -1);
  return [state, runTitle(runs), status.hostname, document.hidden && `at ${minute(status.time)}`, "gpuwhy"].filter(Boolean).join(" · ");
}

function draw() {
  const view = { status: live.status, history: live.history, stale: live.stale, incidents, cursor, costs, runs, search };
  const show = (...parts) => update(document.getElementById("page"), h("div", { id: "page" }, parts));
  cursor.detach();
  try {
    if (!view.status) return show(banners(view));
    show(header(view), banners(view), (runs.link ? runContent : ON_HUB ? fleetContent : content)(view), footer(view), toasts());
    document.title = title(view);
  } catch (error) {
    // As after an upgrade of the agent. A page that just stopped would still look current.
    reportError(error);
    document.title = "Not live · gpuwhy";
    return show(banners({ stale: true }, "sent something that this page can't show; reload it"));
  }
  const linked = document.querySelector("[data-id][aria-current], #lost-link");
  if (!revealed) linked?.scrollIntoView({ block: "start" });
  revealed ||= Boolean(linked);
}

function tell(text, milliseconds = NOTICE_MS) {
  notice = { text, until: Date.now() + milliseconds };
  draw();
}

async function readStore() {
  if (!live.status || live.failure || document.hidden) return;
  for (const part of runs.link ? [runs] : [incidents, runs, ...(ON_HUB ? [costs] : [])]) {
    if (await part.refresh(live.status)) draw();
  }
}

/** A second click, or Cancel, takes it back. From a run's own page it leads to the list. */
function choose({ compare: run, name, identity: id }) {
  runs.chosen = run && id !== runs.chosen?.id ? { run, name, id } : null;
  if (runs.chosen && runs.link) location.hash = "past-jobs";
  draw();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([href^='#'])");
  if (event.target.closest("#more")) {
    incidents.showMore();
    readStore();
  } else if (event.target.closest("#more-jobs")) {
    runs.showMore();
    draw();
    readStore();
  } else if ("compare" in event.target.dataset) {
    choose(event.target.dataset);
  } else if (event.target.dataset.days) {
    costs.days = Number(event.target.dataset.days);
    draw();
    readStore();
  } else if (link?.hasAttribute("download")) {
    event.preventDefault();
    tell("Fetching the recording…", Infinity);
    download(link.getAttribute("href")).then(
      () => tell(""),
      (error) => tell(`Nothing was saved. The ${SERVER} ${error.message}.`),
    );
  } else if (link && live.failure) {
    event.preventDefault(); // what the page shows may be all that is left of the node
    tell(`That can't be opened now. The ${SERVER} ${live.failure}.`);
  }
});
document.addEventListener("input", ({ target }) => {
  if (target.id === "find-past") {
    runs.find(target.value);
    draw();
    readStore();
  } else {
    search = target.value;
    wake();
  }
});
document.addEventListener(
  "toggle",
  ({ target: { dataset, open } }) => dataset.id && incidents.opened[open ? "add" : "delete"](dataset.id),
  true,
);
window.addEventListener("hashchange", () => {
  const hadRun = Boolean(runs.link);
  if (!hadRun) scrolled = scrollY;
  incidents.followAddress();
  runs.followAddress();
  revealed = false;
  draw();
  // The browser could not scroll to what was not yet drawn.
  if (runs.link) scrollTo(0, 0);
  else if (hadRun && !location.hash) scrollTo(0, scrolled);
  else if (hadRun) document.getElementById(location.hash.slice(1))?.scrollIntoView();
  readStore();
});
document.addEventListener("visibilitychange", () => {
  draw();
  wake();
});
// Old data is marked even while a request hangs.
setInterval(() => live.stale && draw(), 1000);

incidents.followAddress();
runs.followAddress();
for (;;) {
  const [wasHidden, q] = [document.hidden, search];
  await live.refresh({ q, id: incidents.link?.id ?? "" });
  draw();
  readStore();
  if ((wasHidden && !document.hidden) || q !== search) continue;
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS);
  });
}
