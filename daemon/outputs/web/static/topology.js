// How each GPU reaches the others.

import { h, section } from "./dom.js";

const ROUTES = {
  nvlink: ["NV", "NVLink or NVSwitch"],
  pcie: ["P2P", "peer to peer over PCIe"],
  idle: ["host", "no P2P: through host memory"],
  unknown: ["?", "the driver does not say"],
};

function routeOf(peer) {
  if (peer?.nvlink) return "nvlink";
  return { true: "pcie", false: "idle" }[peer?.p2p] ?? "unknown";
}

export function topologySection({ gpus }) {
  if (!gpus.length) return null;
  const used = new Set();
  const between = (gpu, other) => {
    if (gpu === other) return h("td");
    const peer = gpu.peers.find((candidate) => candidate.gpu === other.index);
    const route = routeOf(peer);
    used.add(route);
    return h(`td.${route}`, { title: `PCIe path: ${peer?.path ?? "unknown"}` }, ROUTES[route][0]);
  };
  const columns = gpus.length > 1 ? gpus : [];
  const head = [
    h("th"),
    columns.map((gpu) => h("th", String(gpu.index))),
    h("th.detail", "NVLinks up"),
    h("th.detail", "PCIe now"),
  ];
  const rows = gpus.map((gpu) =>
    h("tr", h("th", `GPU ${gpu.index}`), columns.map((other) => between(gpu, other)), links(gpu), pcie(gpu)),
  );
  const legend = [...used].map((route) => h(`span.${route}`, h("b", ROUTES[route][0]), ` ${ROUTES[route][1]}`));
  const matrix = h("div.panel.matrix", h("table", h("tr", head), rows));
  return section("topology", "Topology", "", matrix, h("p.legend", legend));
}

function links({ health }) {
  const up = health?.links.filter((link) => link.state === "up").length;
  const text = health?.links.length ? `${up} of ${health.links.length}` : "none";
  return h("td.detail", health ? text : "?");
}

function pcie({ health, pcie_max_generation: generation, pcie_max_width: width }) {
  const text = health?.pcie_width ? `Gen${health.pcie_generation ?? "?"} x${health.pcie_width}` : "?";
  return h("td.detail", { title: `At most Gen${generation ?? "?"} x${width ?? "?"}` }, text);
}
