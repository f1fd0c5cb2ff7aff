// Who waits for whom. The server has folded the graph and put it in words; this only draws it.

import { prose } from "./commands.js";
import { h } from "./dom.js";

// What fits across a wide screen: boxes behind a head, one after another, and a call's characters.
const [MOST_ACROSS, LONGEST_CALL] = [3, 20];
const unbroken = (text) => text.split(/(\d+-\d+(?:, …\))?)/).map((part, index) => (index % 2 ? h("i", part) : part));
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function waitsPart({ wait_graph: graph }) {
  if (!graph) return null;
  const fits = (one) => one.waiters.every(({ depth, edge }) => depth + isFramed(one) <= MOST_ACROSS && edge?.call.length <= LONGEST_CALL);
  return h(
    `div.waits.${graph.trees.every(fits) ? "across" : ""}`,
    { "data-key": "waits" },
    h("h4", "Who waits for whom"),
    graph.trees.map(tree),
    graph.notes.map((note) => h("p.muted.small", `${note}.`)),
  );
}

const isFramed = ({ title, heads }) => title !== "" || heads.length > 1;

function tree({ kind, title, heads, waiters }) {
  const ring = heads.some(({ edge }) => edge);
  const drawn = heads.map((head, index) => [index > 0 && kind === "mismatch" && h("span.differs", "≠"), box(head), ring && label(head.edge)]);
  const top = h(`div.heads.${isFramed({ title, heads }) ? "framed" : ""}`, title && h("p.title", unbroken(title)), h(`div.${ring ? "ring" : "alike"}`, drawn));
  return h("div.tree", { "data-kind": kind }, top, branches(waiters));
}

/** Each box is followed by those that wait for it, which are deeper. */
function branches(boxes) {
  const starts = boxes.flatMap(({ depth }, index) => (depth <= boxes[0].depth ? [index] : []));
  const branch = (start, number) => {
    const [own, ...behind] = boxes.slice(start, starts[number + 1]);
    return h(`li.${own.edge?.known === false ? "inferred" : ""}`, own.edge && label(own.edge), box(own), branches(behind));
  };
  return boxes.length > 0 && h("ul.waiters", starts.map(branch));
}

function label({ verb, call, group, whom }) {
  return h("p.edge", h("span.call", prose(call || verb, true)), " ", group && [h("span", unbroken(group)), " "], h("span", unbroken(whom)));
}

function box({ ranks, place, doing, line, mark }) {
  return h(
    `div.box.${mark ? "root" : ""}`,
    h("p", mark && [h("span.badge", mark), " "], h("b", unbroken(capitalized(ranks))), " ", place && h("span.place", place)),
    doing && h("p", prose(doing, true)),
    line && h("p.line", { title: line.file }, `${line.file.split("/").at(-1)}:${line.line}`),
  );
}
