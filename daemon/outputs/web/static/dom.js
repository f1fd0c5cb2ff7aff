// Building and updating the page. A string only ever becomes a text node, never markup.

const SVG_TAGS = new Set(["svg", "path", "line", "rect", "text", "title"]);
const READERS_OWN = new Set(["open", "data-result"]); // attributes that a click sets

/** `h("p.muted", {title}, ...children)`. Attributes are optional; falsy children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export function section(id, title, note, ...content) {
  const heading = h("header", h("h2", title), note && h("span.muted.small", note));
  return h("section", { id, "data-key": id }, heading, content);
}

/** Make `shown` like `wanted` in place, so that selection, focus, scroll and open rows stay. */
export function update(shown, wanted) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) rewrite(shown, wanted.data);
    return;
  }
  for (const { name } of [...shown.attributes]) {
    if (!READERS_OWN.has(name) && !wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (!READERS_OWN.has(name) && shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const old = byIdentity(shown);
  const fresh = byIdentity(wanted);
  for (const [identity, child] of old) if (!fresh.has(identity)) child.remove();
  let place = shown.firstChild;
  for (const [identity, child] of fresh) {
    const kept = old.get(identity);
    if (kept) update(kept, child);
    if (kept === place) place = place.nextSibling;
    else shown.insertBefore(kept ?? child, place);
  }
}

function byIdentity(parent) {
  const counts = new Map();
  const children = new Map();
  for (const child of parent.childNodes) {
    const kind = `${child.nodeName} ${child.dataset?.key ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    children.set(`${kind} ${counts.get(kind)}`, child);
  }
  return children;
}

/** Changes only the words that differ. Selected text so stays selected, and is never old. */
function rewrite(node, text) {
  const old = node.data;
  const most = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < most && old[head] === text[head]) head++;
  while (head + tail < most && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.insertData(head, text.slice(head, text.length - tail));
  node.deleteData(text.length - tail, old.length - head - tail);
}
