// A finding's line of code, and its stacks.

import { h } from "./dom.js";
import { count, named } from "./format.js";

const GROUPS_SHOWN = 3;
const LIBRARY = /^.*\/(?:site|dist)-packages\/|^.*\/lib(?:64)?\/python\d[^/]*\/|^(?=<frozen)/;

export function locationLine({ location }) {
  if (!location) return null;
  return h("p.location", h("b", `${location.file}:${location.line}`), h("span.muted", " in "), location.function);
}

export function stacksPart({ stacks, location }, job) {
  if (!stacks.length) return null;
  const groups = stacks.map((group) => stack(group, location, job));
  const rest = groups.splice(GROUPS_SHOWN);
  return h(
    "div.stacks",
    h("h4", "Stacks, innermost call first"),
    h("div.groups", groups),
    rest.length > 0 && h("details", h("summary", count(rest.length, "more stack")), h("div.groups", rest)),
  );
}

function stack({ ranks, pids, waiting, frames }, location, job) {
  const processes = named("PID", [...pids].sort((a, b) => a - b));
  const child = job?.ranks.some((own) => ranks.includes(own.rank)) && !job.ranks.some(({ pid }) => pids.includes(pid));
  const who = named(child ? "Child of rank" : "Rank", ranks);
  const note = waiting ? "waiting for other ranks" : who && processes;
  const header = h("header", { title: processes }, h("b", who || processes), h("span.muted.small", note));
  // A library's frames, one after another, are folded behind the innermost.
  const runs = [];
  for (const frame of frames) {
    const marked = location !== null && ["file", "line", "function"].every((key) => frame[key] === location[key]);
    const library = !marked && LIBRARY.test(frame.file);
    const row = frameRow(frame, marked, library);
    if (library && runs.at(-1)?.library) runs.at(-1).rows.push(row);
    else runs.push({ library, rows: [row] });
  }
  const fold = (rows) => h("details", h("summary", count(rows.length, "more library call")), rows);
  return h("div.stack", header, runs.map(({ rows: [first, ...rest] }) => [first, rest.length > 1 ? fold(rest) : rest]));
}

function frameRow(frame, marked, library) {
  const file = library ? frame.file.replace(LIBRARY, "") : frame.file.split("/").at(-1);
  return h(
    `p.frame.${marked ? "marked" : library ? "library" : ""}`,
    { title: frame.file },
    h("span", frame.function),
    h("span", `${file}:${frame.line}`),
  );
}
