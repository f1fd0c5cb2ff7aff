// Draws a dashboard in a browser, with Grafana's own components for panels, stats, tables and charts.
// The page around them, and the timelines, are in no npm package: here they are plain imitations.
import "uplot/dist/uPlot.min.css";

const React = require("react");
const { createRoot } = require("react-dom/client");
const { flushSync } = require("react-dom");
const ui = require("@grafana/ui");
const { data } = require("./grafana");
const { choices, framesOf, interpolator, statValues, theme } = require("./view");

const [CELL, GAP] = [38, 8]; // pixels: a unit of a panel's height, and the space between panels

function Stat({ panel, frames, fill, ...size }) {
  const { orientation, colorMode, textMode, text, wideLayout } = panel.options;
  const one = ({ value, ...box }) => (
    <div data-value={value.display.title ?? panel.title} style={{ height: box.height }}>
      <ui.BigValue
        {...{ ...box, theme, colorMode, textMode, text }}
        value={value.display}
        graphMode="none"
        justifyMode="auto"
        disableWideLayout={!wideLayout}
      />
    </div>
  );
  const values = statValues(panel, frames, fill);
  return (
    <ui.VizRepeater
      {...{ ...size, orientation }}
      source={frames}
      getValues={() => values}
      getAlignmentFactors={data.getDisplayValueAlignmentFactors}
      renderValue={one}
      itemSpacing={3}
      autoGrid
    />
  );
}

function Table({ panel: { options, fieldConfig }, frames: [frame], width, height }) {
  const { sortBy: initialSortBy, cellHeight } = options;
  return <ui.Table data={frame} {...{ width, height, initialSortBy, cellHeight, fieldConfig }} />;
}

function Chart({ panel, frames, view, width, height }) {
  const [from, to] = [view.start, view.end].map((seconds) => data.dateTime(seconds * 1000));
  const [timeRange, legend] = [{ from, to, raw: { from, to } }, { calcs: [], ...panel.options.legend }];
  return <ui.TimeSeries {...{ frames, width, height, timeRange, legend }} timeZone="utc" />;
}

function Timeline({ frames, view: { start, end, step }, height }) {
  const share = (seconds) => `${(100 * seconds) / (end - start + step)}%`;
  const line = Math.min(28, height / frames.length);
  return frames.map(({ fields: [times, field] }, row) => (
    <div key={row} style={{ display: "flex", height: line, fontSize: 11, paddingBottom: 1 }}>
      <span style={{ width: 220 }}>{data.getFieldDisplayName(field, frames[row], frames)}</span>
      <div style={{ flex: 1, position: "relative" }}>
        {times.values.map((at, n) => {
          const place = { position: "absolute", left: share(at / 1000 - start), width: share(step), height: "100%" };
          const background = field.values[n] === null ? "none" : field.display(field.values[n]).color;
          return <div key={at} style={{ ...place, background }} />;
        })}
      </div>
    </div>
  ));
}

function Panel({ panel, frames, pageWidth, ...rest }) {
  const { w, h } = panel.gridPos;
  const Body = { stat: Stat, table: Table, timeseries: Chart, "state-timeline": Timeline }[panel.type];
  const filled = frames.filter((frame) => frame.length);
  const absent = { display: "grid", placeItems: "center", height: "100%", color: theme.colors.text.secondary };
  return (
    <ui.PanelChrome
      title={rest.fill(panel.title)}
      width={Math.floor((w * (pageWidth - GAP)) / 24) - GAP}
      height={h * CELL - GAP}
      padding={["stat", "table"].includes(panel.type) ? "none" : "md"}
    >
      {(width, height) =>
        filled.length || Body === Stat ? (
          <Body {...{ panel, frames: filled, width, height, ...rest }} />
        ) : (
          <div style={absent}>{panel.fieldConfig.defaults.noValue}</div>
        )
      }
    </ui.PanelChrome>
  );
}

async function variables(view, fill) {
  const shown = view.board.templating.list.filter(({ type, hide }) => type === "query" && !hide);
  const texts = shown.map(async (saved) => {
    const value = view.chosen[saved.name];
    const text = saved.regex ? (await choices(view, fill, saved))[value] : String(value).replace("$__all", "All");
    return `${saved.label}: ${text}`;
  });
  return Promise.all(texts);
}

/** With `expanded`, the collapsed rows are drawn too. */
window.draw = async (view, expanded) => {
  const fill = interpolator(view);
  const placed = view.board.panels.flatMap((one) => [one, ...(expanded && one.panels ? one.panels : [])]);
  const drawn = placed.map(async (panel) =>
    panel.type === "row" ? (
      <div style={{ width: "100%", padding: 4, fontSize: 16 }}>
        {expanded ? "▾" : "▸"} {panel.title}
      </div>
    ) : (
      <Panel {...{ panel, view, fill }} frames={await framesOf(view, fill, panel)} pageWidth={innerWidth} />
    ),
  );
  const heading = [view.board.title, ...(await variables(view, fill))].join("\u2003|\u2003");
  const page = React.Children.toArray(await Promise.all(drawn));
  flushSync(() =>
    createRoot(document.body.firstElementChild).render(
      <data.ThemeContext.Provider value={{ ...theme, flags: {} }}>
        <ui.GlobalStyles />
        <div style={{ display: "flex", flexWrap: "wrap", gap: GAP, padding: GAP }}>
          <div style={{ width: "100%", padding: 4 }}>{heading}</div>
          {page}
        </div>
      </data.ThemeContext.Provider>,
    ),
  );
};
