// For each line of input, a dashboard opened on a Prometheus, prints a line with what its panels hold.
const readline = require("node:readline");
const { firstValueFrom } = require("rxjs");
require("./browser");
const { data } = require("./grafana");
const { answers, choices, framesOf, interpolator, source, statValues, theme } = require("./view");

const UNITS = data.getValueFormats().flatMap(({ submenu }) => submenu.map(({ value }) => value));
const text = (field, value) => data.formattedValueToString(field.display(value));

/** Grafana falls back to a suffix for an unknown unit, and to black for an unknown color. */
function checkNames(field) {
  const { unit, color, mappings = [], thresholds } = field.config;
  if (unit && !UNITS.includes(unit)) throw new Error(`${unit} is not a unit`);
  const looks = [...mappings.flatMap((mapping) => Object.values(mapping.options)), ...(thresholds?.steps ?? [])];
  for (const name of [color?.fixedColor, ...looks.map((look) => look.color)].filter(Boolean)) {
    if (!/^(#|rgb)/.test(theme.visualization.getColorByName(name))) throw new Error(`${name} is not a color`);
  }
}

function table(panel, frames) {
  if (frames.length > 1) throw new Error("its queries do not merge into one table");
  let [frame = { fields: [], length: 0 }] = frames;
  const name = (field) => data.getFieldDisplayName(field, frame);
  const fields = frame.fields.filter((field) => !field.config.custom?.hidden);
  const [{ displayName, desc }] = panel.options.sortBy;
  const by = frame.fields.find((field) => name(field) === displayName);
  if (frame.length && !by) throw new Error(`it is sorted by ${displayName}, which is no column`);
  // The table itself is a React component, so its sorting is imitated.
  const order = [...Array(frame.length).keys()].sort((a, b) => {
    const [x, y] = (desc ? [b, a] : [a, b]).map((row) => by.values[row]);
    return by.type === "number" ? (x ?? -Infinity) - (y ?? -Infinity) : String(x).localeCompare(y);
  });
  const each = (read) => order.map((row) => Object.fromEntries(fields.map((f) => [name(f), read(f, row)])));
  return {
    columns: fields.map(name),
    rows: each((field, row) => text(field, field.values[row])),
    links: each((field, row) => field.getLinks({ valueRowIndex: row }).map((link) => link.href)),
  };
}

/** Its values; or, if it shows the first row of a table, that row. */
function stat(panel, frames, fill) {
  const values = statValues(panel, frames, fill);
  const each = (read) => Object.fromEntries(values.map((value) => [value.display.title, read(value)]));
  const said = ({ display }) => data.formattedValueToString(display);
  if (!values[0].view || !panel.options.reduceOptions.values) return values.map(said);
  return { row: each(said), links: each((value) => value.getLinks().map((link) => link.href)) };
}

/** The legend and the last value of each line. */
function lines(_, frames) {
  return frames.flatMap((frame) =>
    frame.fields
      .filter((field) => field.type === "number")
      .map((field) => [data.getFieldDisplayName(field, frame, frames), text(field, field.values.at(-1))]),
  );
}

async function shown(view, fill, panel) {
  const frames = await framesOf(view, fill, panel);
  frames.flatMap((frame) => frame.fields).forEach(checkNames);
  return ({ table, stat }[panel.type] ?? lines)(panel, frames, fill);
}

async function events(view, fill, saved) {
  const annotation = source.annotations.prepareAnnotation(saved);
  const frames = await answers(view, fill, [annotation.target]);
  const found = await firstValueFrom(source.annotations.processEvents(annotation, frames));
  return found.map(({ title, text, tags }) => ({ title, text, tags }));
}

async function open(view) {
  const fill = interpolator(view);
  const seen = { panels: {}, annotations: {}, choices: {}, errors: [] };
  for (const panel of view.board.panels.flatMap((panel) => panel.panels ?? panel)) {
    try {
      seen.panels[panel.title] = await shown(view, fill, panel);
    } catch (error) {
      seen.errors.push(`${panel.title}: ${error.message}`);
    }
  }
  for (const saved of view.board.annotations.list) seen.annotations[saved.name] = await events(view, fill, saved);
  for (const saved of view.board.templating.list.filter(({ regex }) => regex)) {
    seen.choices[saved.name] = await choices(view, fill, saved);
  }
  return seen;
}

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    process.stdout.write(`${JSON.stringify(await open(JSON.parse(line)))}\n`);
  }
  process.exit(); // the packages leave timers running
})();
