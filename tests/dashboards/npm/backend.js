// What the Grafana server does with a query. That part is in Go, and in no npm package.
const { data } = require("./grafana");

const SCRAPE_SECONDS = 15; // as the provisioned data source has it

/** Prometheus's own, and what was asked. */
async function answer(url, target, { start, end, step }) {
  if (target.interval) step = Math.max(step, data.rangeUtil.intervalToSeconds(target.interval));
  const spans = {
    range: end - start,
    interval: step,
    rate_interval: Math.max(step + SCRAPE_SECONDS, 4 * SCRAPE_SECONDS),
  };
  const query = target.expr.replace(/\$__(\w+)/g, (_, name) => `${spans[name]}s`);
  const [route, times] = target.instant ? ["query", { time: end }] : ["query_range", { start, end, step }];
  const body = new URLSearchParams({ query, ...times });
  const got = await (await fetch(`${url}/api/v1/${route}`, { method: "POST", body })).json();
  if (got.error) throw new Error(got.error);
  return { ...got, query, step };
}

/** One frame for each series; with no series, one frame with no fields. */
async function frames(url, target, view) {
  const { data: { resultType, result }, query, step } = await answer(url, target, view);
  const common = {
    refId: target.refId,
    meta: { custom: { resultType }, executedQueryString: `Expr: ${query}\nStep: ${step}s` },
  };
  const made = result.map(({ metric, value, values = [value] }) => {
    const legend = target.legendFormat?.replace(/\{\{(\w+)\}\}/g, (_, label) => metric[label] ?? "");
    const time = { name: "Time", type: "time", config: { interval: step * 1000 } };
    const config = { displayNameFromDS: legend || data.formatLabels(metric) };
    const number = { name: metric.__name__ ?? "Value", type: "number", labels: metric, config };
    const fields = [
      { ...time, values: values.map(([at]) => at * 1000) },
      { ...number, values: values.map(([, text]) => Number(text.replace("Inf", "Infinity"))) },
    ];
    return { ...common, fields, length: values.length };
  });
  return made.length ? made : [{ ...common, fields: [], length: 0 }];
}

module.exports = { answer, frames };
