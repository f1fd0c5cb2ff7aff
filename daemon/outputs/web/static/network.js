// The InfiniBand, RoCE and EFA ports.

import { h, section } from "./dom.js";
import { ratePair } from "./format.js";

export function portsSection({ ports }) {
  if (!ports.length) return null;
  const titles = ["Port", "Kind", "State", "Speed", "Received / sent", "Errors since boot"];
  const head = h("tr", titles.map((title) => h("th.detail", title)));
  return section("ports", "Network", "", h("div.panel.matrix", h("table", head, ports.map(row))));
}

function row(port) {
  const name = `${port.device}/${port.number}`;
  const slowed = port.gigabits !== null && port.gigabits < port.best_gigabits;
  const speed = port.gigabits && `${port.gigabits}${slowed ? ` of ${port.best_gigabits}` : ""} Gb/s`;
  const [received, sent, unit] = ratePair(port.receive_rate, port.transmit_rate);
  const errors = Object.entries(port.errors).filter(([, times]) => times > 0);
  const none = Object.keys(port.errors).length ? "none" : "?";
  return h(
    "tr",
    { "data-key": name },
    h("th.detail", name),
    h("td.detail", port.kind),
    state(port),
    h(slowed ? "td.detail.warning" : "td.detail", speed),
    h("td.detail", port.up && `${received} / ${sent} ${unit}`),
    h("td.detail", errors.map(([counter, times]) => `${counter} ${times}`).join(", ") || none),
  );
}

function state({ up, was_up: wasUp, state: word, physical_state: physical }) {
  if (up) return h("td.detail.fine", "up");
  if (up === null) return h("td.detail.unknown", "cannot be read");
  const [tone, text] = wasUp ? ["critical", word] : ["unknown", "unused"];
  return h(`td.detail.${tone}`, physical ? `${text} (${physical})` : text);
}
