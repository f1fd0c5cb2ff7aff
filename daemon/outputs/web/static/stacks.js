// A finding's line of code, and its stacks.

import { copyButton } from "./commands.js";
import { h } from "./dom.js";
import { count, named } from "./format.js";

const GROUPS_SHOWN = 3;
const LIBRARY = /^.*\/(?:site|dist)-packages\/|^.*\/lib(?:64)?\/python\d[^/]*\/|^(?=<frozen)/;

export function locationLine({ location }) {
  if (!location) return null;
  const place = `${location.file}:${location.line}`;
  const breakable = place.split(/(?<=\/)/).map((part) => [part, h("wbr")]);
  if (!location.function) return h("p.location", h("b", breakable)); // of another user's job
  return h("p.location", h("b", breakable), h("span.muted", " in "), location.function, copyButton(place, "Copy path"));
}

export function stacksPart({ stacks, location, ranks: culprits }) {
  if (!stacks.length) return null;
  const groups = stacks.map((group) => {
    const blamed = !group.waiting && group.ranks.some((rank) => culprits.includes(rank));
    return stack(group, location, blamed && stacks.some(({ waiting }) => waiting));
  });
  const rest = groups.splice(GROUPS_SHOWN);
  return h(
    "div.stacks",
    h("h4", "Stacks, innermost call first. The last line of your own code is in bold."),
    h("div.groups", groups),
    rest.length > 0 && h("details", h("summary", count(rest.length, "more stack")), h("div.groups", rest)),
  );
}

function stack({ ranks, pids, waiting, child, frames }, location, awaited) {
  const processes = named("PID", [...pids].sort((a, b) => a - b));
  const who = named(child ? "Child of rank" : "Rank", ranks);
  const note = waiting ? "waiting for other ranks" : who && processes;
  const header = h(
    "header",
    { title: processes },
    h("b", who || processes),
    h("span.muted.small", note),
    awaited && h("span.awaited.small", "holds up the others"),
  );
  const own = frames.find((frame) => !LIBRARY.test(frame.file));
  // A library's frames, one after another, are folded behind the innermost.
  const runs = [];
  for (const frame of frames) {
    const marked = location !== null && ["file", "line", "function"].every((key) => frame[key] === location[key]);
    const library = !marked && LIBRARY.test(frame.file);
    const row = frameRow(frame, marked ? "marked" : library ? "library" : frame === own ? "own" : "");
    if (library && runs.at(-1)?.library) runs.at(-1).rows.push(row);
    else runs.push({ library, rows: [row] });
  }
  const fold = (rows) => h("details", h("summary", count(rows.length, "more library call")), rows);
  return h("div.stack", header, runs.map(({ rows: [first, ...rest] }) => [first, rest.length > 1 ? fold(rest) : rest]));
}

function frameRow(frame, kind) {
  const file = kind === "library" ? frame.file.replace(LIBRARY, "") : frame.file.split("/").at(-1);
  return h(
    `p.frame.${kind}`,
    { title: frame.file },
    h("span", kind === "marked" ? h("mark", frame.function) : frame.function),
    h("span", `${file}:${frame.line}`),
  );
}
