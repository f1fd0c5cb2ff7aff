// A dashboard, opened on a Prometheus: its variables, and the data frames that its panels get.
const { firstValueFrom } = require("rxjs");
const { data, prometheus, scenes } = require("./grafana");
const backend = require("./backend");

const theme = data.createTheme();
const source = new prometheus.PrometheusDatasource({ uid: "any", jsonData: {}, meta: {} }, {});

/** Grafana's own filling in of variables, with those of this view. */
function interpolator({ board, chosen, start, end }) {
  const variables = board.templating.list.map(({ name, multi, includeAll, allValue }) => {
    const value = chosen[name] ?? "any";
    return new scenes.CustomVariable({ name, value, text: value, isMulti: multi, includeAll, allValue });
  });
  const [from, to] = [start, end].map((seconds) => new Date(seconds * 1000).toISOString());
  const scene = new scenes.SceneCanvasText({
    $variables: new scenes.SceneVariableSet({ variables }),
    $timeRange: new scenes.SceneTimeRange({ from, to }),
  });
  return (template, scoped, format) => scenes.sceneGraph.interpolate(scene, template, scoped, format);
}

/** What a variable of the kind `query_result` offers: each text, by its value. */
async function choices(view, fill, { query, regex, sort }) {
  const ask = async (_, { query: expr }) => ({ data: await backend.answer(view.url, { expr, instant: true }, view) });
  const expr = fill(query.query, {}, source.interpolateQueryExpr);
  const finder = new prometheus.PrometheusMetricFindQuery({ metadataRequest: ask }, expr);
  const dataSource = new scenes.RuntimeDataSource("prometheus", crypto.randomUUID());
  dataSource.metricFindQuery = () => finder.process({ to: data.dateTime(view.end * 1000) });
  scenes.registerRuntimeDataSource({ dataSource });
  const variable = new scenes.QueryVariable({ name: "any", datasource: { uid: dataSource.uid }, query: expr, regex, sort });
  const options = await firstValueFrom(variable.getValueOptions({}));
  return Object.fromEntries(options.map(({ value, label }) => [value, label]));
}

async function answers(view, fill, targets) {
  const asked = targets.map((target) => {
    const expr = fill(target.expr, {}, source.interpolateQueryExpr);
    return backend.frames(view.url, { ...target, expr }, view);
  });
  return prometheus.transformV2({ data: (await Promise.all(asked)).flat() }, { targets }, {}).data;
}

async function framesOf(view, fill, { targets, transformations = [], fieldConfig }) {
  const answered = await answers(view, fill, targets);
  const transformed = await firstValueFrom(data.transformDataFrame(transformations, answered));
  return data.applyFieldOverrides({ data: transformed, fieldConfig, replaceVariables: fill, theme });
}

function statValues({ fieldConfig, options: { reduceOptions } }, frames, replaceVariables) {
  return data.getFieldDisplayValues({ data: frames, reduceOptions, fieldConfig, replaceVariables, theme });
}

module.exports = { answers, choices, framesOf, interpolator, source, statValues, theme };
