// For each line of input, a dashboard opened on a Prometheus, prints a line with what its panels hold.
const readline = require("node:readline");
const { firstValueFrom } = require("rxjs");
const { data, prometheus, scenes } = require("./grafana");
const backend = require("./backend");

const UNITS = data.getValueFormats().flatMap(({ submenu }) => submenu.map(({ value }) => value));
const theme = data.createTheme();
const source = new prometheus.PrometheusDatasource({ uid: "any", jsonData: {}, meta: {} }, {});
const text = (field, value) => data.formattedValueToString(field.display(value));

/** Grafana's own filling in of variables, with those of this view. */
function interpolator({ board, chosen, start, end }) {
  const variables = board.templating.list.map(({ name, multi, includeAll }) => {
    const value = chosen[name] ?? "any";
    return new scenes.CustomVariable({ name, value, text: value, isMulti: multi, includeAll });
  });
  const [from, to] = [start, end].map((seconds) => new Date(seconds * 1000).toISOString());
  const scene = new scenes.SceneCanvasText({
    $variables: new scenes.SceneVariableSet({ variables }),
    $timeRange: new scenes.SceneTimeRange({ from, to }),
  });
  return (template, scoped, format) => scenes.sceneGraph.interpolate(scene, template, scoped, format);
}

async function answers(view, fill, targets) {
  const asked = targets.map((target) => {
    const expr = fill(target.expr, {}, source.interpolateQueryExpr);
    return backend.frames(view.url, { ...target, expr }, view);
  });
  return prometheus.transformV2({ data: (await Promise.all(asked)).flat() }, { targets }, {}).data;
}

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

function stat(panel, frames, replaceVariables) {
  const { fieldConfig, options } = panel;
  const settings = { data: frames, reduceOptions: options.reduceOptions, fieldConfig, replaceVariables, theme };
  return data.getFieldDisplayValues(settings).map(({ display }) => data.formattedValueToString(display));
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
  const answered = await answers(view, fill, panel.targets);
  const transformed = await firstValueFrom(data.transformDataFrame(panel.transformations ?? [], answered));
  const { fieldConfig } = panel;
  const frames = data.applyFieldOverrides({ data: transformed, fieldConfig, replaceVariables: fill, theme });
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
  const seen = { panels: {}, annotations: {}, errors: [] };
  for (const panel of view.board.panels.filter(({ type }) => type !== "row")) {
    try {
      seen.panels[panel.title] = await shown(view, fill, panel);
    } catch (error) {
      seen.errors.push(`${panel.title}: ${error.message}`);
    }
  }
  for (const saved of view.board.annotations.list) seen.annotations[saved.name] = await events(view, fill, saved);
  return seen;
}

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    process.stdout.write(`${JSON.stringify(await open(JSON.parse(line)))}\n`);
  }
  process.exit(); // the packages leave timers running
})();
