// Reads a dashboard on standard input, and prints as JSON what Grafana's types do not allow in it.
// @grafana/schema holds TypeScript types and no validator, so each part is compiled as a literal.
const fs = require("node:fs");
const path = require("node:path");
const ts = require("typescript");

const PANELS = { stat: "Stat", table: "Table", timeseries: "TimeSeries", "state-timeline": "StateTimeline" };
const TRANSFORMATIONS = {
  convertFieldType: "ConvertFieldTypeTransformerOptions",
  groupBy: "GroupByTransformerOptions",
  limit: "LimitTransformerOptions",
  merge: "MergeTransformerOptions",
  organize: "OrganizeFieldsTransformerOptions",
  sortBy: "SortByTransformerOptions",
};
// JSON holds an enum's value, and Grafana fills in the options that are left out.
const PRELUDE = `type Json<T> = T extends string ? \`\${T}\` : T extends (infer Item)[] ? Json<Item>[] \
: T extends object ? { [Key in keyof T]?: Json<T[Key]> } : T;`;

const typeIn = (file, name) => `import("./node_modules/@grafana/${file}").${name}`;
const schema = (name) => typeIn("schema/dist/types", name);
const FIELD = `Omit<${schema("FieldConfig")}, "links" | "custom"> & { links: ${typeIn("data/dist/types", "DataLink")}[] }`;
const QUERY = typeIn("prometheus/dist/types/types", "PromQuery");

function* panelParts({ options, targets, fieldConfig, transformations = [], ...panel }) {
  const name = PANELS[panel.type] ?? panel.type;
  const own = (type) =>
    typeIn(`schema/dist/types/raw/composable/${name.toLowerCase()}/panelcfg/x/${name}PanelCfg_types.gen`, type);
  // This version's schema lacks the timeline's spanNulls, which the generator's later one has.
  const custom = { stat: "never", "state-timeline": `${own("FieldConfig")} & { spanNulls: boolean }` };
  const field = `${FIELD} & { custom: ${custom[panel.type] ?? own("FieldConfig")} }`;
  yield [schema("Panel"), { ...panel, transformations, fieldConfig: { overrides: fieldConfig.overrides } }];
  yield [own("Options"), options];
  yield [`${QUERY}[]`, targets];
  yield [field, fieldConfig.defaults];
  for (const { id, value } of fieldConfig.overrides.flatMap((override) => override.properties)) {
    yield [field, id.split(".").reduceRight((inner, key) => ({ [key]: inner }), value)];
  }
  for (const { id, options } of transformations) {
    yield [typeIn(`data/dist/types/transformations/transformers/${id}`, TRANSFORMATIONS[id] ?? "Options"), options];
  }
}

function* parts({ panels, annotations, templating, ...dashboard }) {
  yield ["dashboard", schema("Dashboard"), dashboard];
  // The schema leaves to each data source the keys that only it reads.
  for (const { definition, ...variable } of templating.list) {
    yield [variable.name, schema("VariableModel"), variable];
  }
  for (const { expr, step, titleFormat, textFormat, tagKeys, target, ...rest } of annotations.list) {
    yield [rest.name, schema("AnnotationQuery"), rest];
    yield [rest.name, QUERY, target];
  }
  for (const panel of panels.flatMap((one) => (one.panels ? [{ ...one, panels: [] }, ...one.panels] : one))) {
    if (panel.type === "row") yield [panel.title, schema("RowPanel"), panel];
    else for (const part of panelParts(panel)) yield [panel.title, ...part];
  }
}

const all = [...parts(JSON.parse(fs.readFileSync(0, "utf8")))];
const lines = all.map(([, type, value], n) => `const part${n}: Json<${type}> = ${JSON.stringify(value)};`);
const name = path.join(__dirname, "dashboard.ts");
const source = ts.createSourceFile(name, [...lines, PRELUDE, "export {};"].join("\n"), ts.ScriptTarget.ES2022);
const settings = {
  strict: true,
  types: [],
  target: ts.ScriptTarget.ES2022,
  moduleResolution: ts.ModuleResolutionKind.Bundler,
};
const host = ts.createCompilerHost(settings);
const read = host.getSourceFile;
host.getSourceFile = (file, ...rest) => (file === name ? source : read(file, ...rest));
const program = ts.createProgram([name], settings, host);
const problems = [...program.getSyntacticDiagnostics(source), ...program.getSemanticDiagnostics(source)];
const where = ({ start }) => all[source.getLineAndCharacterOfPosition(start).line][0];
console.log(JSON.stringify(problems.map((p) => `${where(p)}: ${ts.flattenDiagnosticMessageText(p.messageText, " ")}`)));
