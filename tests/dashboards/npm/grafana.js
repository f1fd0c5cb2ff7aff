// Grafana's packages, with the little of a browser and of Grafana's own start-up that they need.
const Module = require("node:module");
const { JSDOM } = require("jsdom");

console.log = console.info = console.error; // standard output is for the answers

const { window } = new JSDOM("", { url: "http://127.0.0.1/", pretendToBeVisual: true });
window.grafanaBootData = { settings: {}, user: {}, navTree: [] };
window.IntersectionObserver = class {};
window.matchMedia = () => ({ matches: false, addListener() {}, addEventListener() {} });
window.HTMLCanvasElement.prototype.getContext = () => null;
for (const name of Object.getOwnPropertyNames(window)) {
  if (!(name in globalThis) || name.endsWith("Event")) globalThis[name] = window[name];
}

// Style sheets, the query editor and panel builders load only through a bundler, and are not used.
const load = Module._load;
Module._load = (name, ...rest) =>
  /\.css$|^monaco-promql$|PanelCfg_types/.test(name) ? { promLanguageDefinition: {} } : load(name, ...rest);

const data = require("@grafana/data");
const prometheus = require("@grafana/prometheus");
const scenes = require("@grafana/scenes");

data.standardTransformersRegistry.setInit(() => {
  const byId = new Map(Object.values(data.standardTransformers).map((t) => [t.id, t]));
  return [...byId].map(([id, transformation]) => ({ id, name: id, transformation }));
});

// Which field options exist is registered by the server's own pages. schema.js checks their names.
const processors = {
  unit: data.stringOverrideProcessor,
  noValue: data.stringOverrideProcessor,
  displayName: data.displayNameOverrideProcessor,
  decimals: data.numberOverrideProcessor,
  min: data.numberOverrideProcessor,
  mappings: data.valueMappingsOverrideProcessor,
  thresholds: data.thresholdsOverrideProcessor,
  links: data.dataLinksOverrideProcessor,
  color: data.identityOverrideProcessor,
  "custom.hidden": data.booleanOverrideProcessor,
};
data.standardFieldConfigEditorRegistry.setInit(() =>
  Object.entries(processors).map(([id, process]) => ({
    id,
    name: id,
    path: id.replace("custom.", ""),
    isCustom: id.startsWith("custom."),
    process,
    shouldApply: (field) => field.type !== data.FieldType.time,
  })),
);

module.exports = { data, prometheus, scenes };
