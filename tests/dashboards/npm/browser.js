// The little of a browser that Grafana's packages need under Node.js.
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
