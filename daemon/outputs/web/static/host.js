// Checks of the host and of each job's set-up, and what could not be looked at.

import { h, section } from "./dom.js";

const MARKS = { fine: "✓", problem: "!", unknown: "?" };

/** `[subject, reason]` pairs. */
export function blindSpots(status) {
  const dropped = status.collectors.flatMap((collector) =>
    Object.entries(collector.dropped)
      .filter(([, times]) => times > 0)
      .map(([limit, times]) => [`${collector.name} collector`, `${times} dropped at the ${limit} limit`]),
  );
  return [
    ...status.unchecked.map(({ subject, reason }) => [subject, reason]),
    ...status.checks.filter((c) => c.status === "unknown").map((c) => [c.name, c.detail]),
    ...dropped,
  ];
}

export function checksSection({ checks }) {
  const rows = ["problem", "fine"]
    .flatMap((status) => checks.filter((check) => check.status === status))
    .map((check) => row(check.status, check.name, check.detail));
  return rows.length ? section("checks", "Checks", "", h("div.panel.rows", rows)) : null;
}

export function uncheckedSection(status) {
  const subjects = new Map();
  for (const [subject, reason] of blindSpots(status)) {
    subjects.set(reason, [...(subjects.get(reason) ?? []), subject]);
  }
  const rows = [...subjects].map(([reason, names]) => row("unknown", names.join(", "), reason));
  const content = rows.length ? rows : h("p.empty", "Nothing: every check could run.");
  return section("unchecked", "Could not be checked", "", h("div.panel.rows", content));
}

function row(status, name, detail) {
  const mark = h("span.mark", { role: "img", "aria-label": status }, MARKS[status]);
  return h(`div.check.${status}`, { "data-key": name }, mark, h("b", name), h("span.muted", detail));
}
