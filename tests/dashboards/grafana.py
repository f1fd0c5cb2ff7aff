"""What Grafana does between a dashboard's JSON and the screen, as far as these ones need it."""

import math
import re
import urllib.parse

from tests.dashboards.boards import BOARDS, overrides, panels, words

STEP = 15
_VARIABLE = re.compile(r"\$(\w+)|\$\{([\w.]+)(?::(\w+))?\}")


class View:
    """A dashboard, opened on a time range with some of its variables set."""

    def __init__(self, server, name, start, end, step=STEP, **chosen):
        self.server, self.board = server, BOARDS[name]
        self.start, self.end, self.step = start, end, step
        self.panels = {panel["title"]: panel for panel in panels(self.board)}
        self.options, self.texts, self.chosen = {}, {}, {}
        self.values = {
            "__range": f"{end - start}s",
            "__interval": f"{step}s",
            "__rate_interval": f"{max(4 * STEP, step + STEP)}s",
        }
        for variable in self.board["templating"]["list"][1:]:
            self._choose(variable, chosen.get(variable["name"]))

    def _choose(self, variable, choice):
        name, text = variable["name"], self._expand(variable["query"]["query"])
        if asked := re.fullmatch(r"query_result\((.+)\)", text):
            found = (one["metric"] for one in self.server.query(asked[1], time=self.end))
            self.texts[name] = {labels[name]: labels["choice"] for labels in found}
            options = sorted(self.texts[name])
        else:
            metric, label = re.fullmatch(r"label_values\((.+),\s*(\w+)\)", text).groups()
            span = {"start": self.start, "end": self.end, "match[]": metric}
            options = self.server.api(f"label/{label}/values", **span)
        self.options[name] = options
        if "allValue" in variable and not choice:
            self.chosen[name], self.values[name] = ["$__all"], variable["allValue"]
        elif variable.get("multi"):
            self.chosen[name] = [choice] if choice else options
            escaped = (re.sub(r"[.\[\]]", r"\\\\\g<0>", v) for v in self.chosen[name])
            self.values[name] = f"({'|'.join(escaped)})"
        else:
            self.values[name] = self.chosen[name] = choice or next(iter(options), "")

    def _expand(self, expr):
        return _VARIABLE.sub(lambda m: m[0] if m[1].isdecimal() else self.values[m[1]], expr)

    def run(self, target):
        """Each series, as its labels and its values."""
        expr = self._expand(target["expr"])
        if target["instant"]:
            found = self.server.query(expr, time=self.end)
            return [(series["metric"], [float(series["value"][1])]) for series in found]
        found = self.server.api(
            "query_range", query=expr, start=self.start, end=self.end, step=self.step
        )["result"]
        return [(series["metric"], [float(v) for _, v in series["values"]]) for series in found]

    def lines(self, title):
        """A chart's or timeline's values, by legend; in a repeated panel, by copy and legend."""
        panel, lines = self.panels[title], {}
        for target in panel["targets"]:
            for labels, values in self.run(target):
                legend = fill(target["legendFormat"], labels)
                if copy := panel.get("repeat"):
                    legend = f"{labels[copy]}: {legend}"
                assert legend not in lines, f"{title}: two lines are called {legend}"
                lines[legend] = [_shown(v, panel["fieldConfig"]["defaults"]) for v in values]
        return lines

    def number(self, title):
        panel = self.panels[title]
        defaults, found = panel["fieldConfig"]["defaults"], self.run(panel["targets"][0])
        assert len(found) <= 1, f"{title} has several values"
        return _shown(found[0][1][0], defaults) if found else defaults["noValue"]

    def raw_rows(self, title):
        """After the transformations, in the table's order."""
        panel, rows = self.panels[title], []
        for target in panel["targets"]:
            field = f"Value #{target['refId']}" if len(panel["targets"]) > 1 else "Value"
            for labels, (value,) in self.run(target):
                row = next((row for known, row in rows if known == labels), None)
                if row is None:
                    rows.append((labels, row := dict(labels)))
                row[field] = value
        steps = {step["id"]: step["options"] for step in panel["transformations"]}
        merged, names = [row for _, row in rows], steps["organize"]["renameByName"]
        if "groupBy" in steps:
            merged = _grouped(merged, steps["groupBy"]["fields"])
        named = [{names[field]: value for field, value in row.items()} for row in merged]
        first = [step["id"] for step in panel["transformations"]].index("organize") + 1
        later = (step["options"].get("sort", ()) for step in panel["transformations"][first:])
        order = [(by["field"], False) for sort in later for by in sort]
        order += [(by["displayName"], by["desc"]) for by in panel["options"].get("sortBy", ())]
        for column, descending in order:
            assert column in names.values()
            # Grafana sorts empty text last.
            absent = -math.inf if any(isinstance(r.get(column), float) for r in named) else "\uffff"
            named.sort(key=lambda row: row.get(column, absent), reverse=descending)
        return named[: steps.get("limit", {}).get("limitField")]

    def rows(self, title):
        columns = overrides(self.panels[title])
        return [
            {name: _shown(value, columns[name]) for name, value in row.items()}
            for row in self.raw_rows(title)
        ]

    def card(self, *titles):
        """What those cards show, by name."""
        return {
            name: value
            for title in titles
            for row in self.rows(title)
            for name, value in row.items()
            if re.search(self.panels[title]["options"]["reduceOptions"]["fields"][1:-1], name)
        }

    def links(self, title, row, column):
        """Where a click on a cell leads. `row` is one of `raw_rows`."""
        columns = overrides(self.panels[title])
        known = {
            **{f"__data.fields.{name}": _shown(v, columns[name]) for name, v in row.items()},
            "__value.raw": row[column],
            "__url_time_range": f"from={self.start}000&to={self.end}000",
            "datasource": "var-datasource=any",
        }

        def value(match):
            text = known.get(match[2], "")
            return urllib.parse.quote(text, safe="") if match[3] == "percentencode" else text

        return [_VARIABLE.sub(value, link["url"]) for link in columns[column]["links"]]

    def annotations(self):
        """Titles and tags, by the annotation's name."""
        found = {}
        for annotation in self.board["annotations"]["list"]:
            assert annotation["expr"] == annotation["target"]["expr"]
            found[annotation["name"]] = events = []
            for labels, values in self.run(annotation["target"]):
                assert min(values) > 0, "Grafana drops events whose value is 0"
                fill(annotation["textFormat"], labels)
                tags = {
                    key: labels[key] for key in annotation["tagKeys"].split(",") if key in labels
                }
                events.append((fill(annotation["titleFormat"], labels), tags))
        return found


def _grouped(rows, fields):
    same = [field for field, how in fields.items() if how["operation"] == "groupby"]
    groups = {}
    for row in rows:
        groups.setdefault(tuple((f, row[f]) for f in same if f in row), []).append(row)
    return [
        dict(key)
        | {
            f"{field} (uniqueValues)": ", ".join(values)
            for field in fields.keys() - same
            if (values := sorted({row[field] for row in group if field in row}))
        }
        for key, group in groups.items()
    ]


def fill(template, labels):
    """A legend. It is an error for it to use a label that the series lacks."""
    labels = {"cluster": "", **labels}
    return re.sub(r"\{\{(\w+)\}\}", lambda match: labels[match[1]], template)


def _shown(value, config):
    """It is an error for a value to be missing from the mappings, if there are any."""
    if not config.get("mappings"):
        return value
    key = value if isinstance(value, str) else f"{value:g}"
    return words(config)[key]
