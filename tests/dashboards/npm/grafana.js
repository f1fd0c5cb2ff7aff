// Grafana's packages, with the little of Grafana's own start-up that they need.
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
};
const CUSTOM = `hidden width minWidth align cellOptions fillOpacity spanNulls stacking lineStyle
  lineInterpolation transform axisSoftMin axisSoftMax`;
for (const name of CUSTOM.split(/\s+/)) processors[`custom.${name}`] = data.identityOverrideProcessor;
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
