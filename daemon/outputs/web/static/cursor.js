// The past moment that the reader points at in a group of charts, by mouse, finger or keys.

const KEYS = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity };

export class Cursor {
  #place = null; // {group, time, hovering}
  #timelines = new Map(); // by group, as last drawn

  constructor(draw) {
    const move = (place) => {
      const same = place?.group === this.#place?.group && place?.time === this.#place?.time;
      this.#place = place;
      if (!same) draw();
    };
    const on = (type, choose) => document.addEventListener(type, (event) => move(choose.call(this, event)));
    on("pointerdown", (event) => (event.target.closest?.("#to-now") ? this.#place : this.#pointedAt(event)));
    on("pointermove", (event) => this.#pointedAt(event) ?? this.#unlessHovering());
    on("pointerout", (event) => (event.relatedTarget ? this.#place : this.#unlessHovering()));
    on("pointercancel", () => null); // the finger only scrolls the page
    on("keydown", this.#keyed);
    on("focusout", ({ target }) => (target.dataset?.charts === this.#place?.group ? null : this.#place));
    on("click", ({ target }) => (target.closest("#to-now") ? null : this.#place));
  }

  /** Lets a group's timeline be pointed at, and gives the attributes of the element around it. */
  attach(group, timeline, label) {
    this.#timelines.set(group, timeline);
    if (this.#place?.group === group) timeline.pointAt(this.#place.time);
    return { "data-charts": group, tabindex: 0, role: "group", "aria-label": `${label}. The arrow keys go back in time.` };
  }

  /** Before each drawing, so that a group that has gone is forgotten. */
  detach() {
    this.#timelines.clear();
  }

  /** The Unix time of the reading that is shown in place of the latest, if any. */
  get time() {
    return this.#timelines.get(this.#place?.group)?.pointedTime ?? null;
  }

  #unlessHovering() {
    return this.#place?.hovering ? null : this.#place;
  }

  #pointedAt({ target, clientX, pointerType }) {
    const box = target.closest?.(".cell")?.querySelector(".chart")?.getBoundingClientRect();
    if (!box) return null;
    const group = target.closest("[data-charts]").dataset.charts;
    const time = this.#timelines.get(group).timeAt((clientX - box.left) / box.width);
    return { group, time, hovering: pointerType === "mouse" };
  }

  #keyed(event) {
    const group = event.target.dataset?.charts;
    if (event.key === "Escape") return null;
    if (!group || event.altKey || event.metaKey || !(event.key in KEYS || event.key === "End")) return this.#place;
    event.preventDefault();
    const { times, pointed } = this.#timelines.get(group);
    const time = times[Math.max((pointed ?? times.length) + KEYS[event.key], 0)];
    return time === undefined ? null : { group, time };
  }
}
