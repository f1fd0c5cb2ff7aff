"""The committed dashboards."""

import json
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RULES = ROOT / "deploy/prometheus/recording.rules.yml"
BOARDS = {
    name: json.loads((ROOT / f"dashboards/{name}.json").read_text())
    for name in ("fleet", "node", "job")
}


def panels(board):
    """With those of its collapsed rows."""
    return [panel for one in board["panels"] for panel in one.get("panels", [one])]


def is_card(panel):
    return panel["type"] == "stat" and "transformations" in panel


def expressions(board):
    """Of panels, annotations and variables."""
    return [
        *(target["expr"] for panel in panels(board) for target in panel["targets"]),
        *(annotation["expr"] for annotation in board["annotations"]["list"]),
        *(v["definition"] for v in board["templating"]["list"] if v["type"] == "query"),
    ]


def words(config):
    """The text that its mappings give each value."""
    found = {}
    for one in config["mappings"]:
        options = one["options"]
        if one["type"] == "regex":
            options = dict.fromkeys(options["pattern"][2:-2].split("|"), options["result"])
        found |= {value: look["text"] for value, look in options.items()}
    return found


def overrides(panel):
    """Properties by id, by the column or refId that they apply to."""
    return {
        override["matcher"]["options"]: {p["id"]: p["value"] for p in override["properties"]}
        for override in panel["fieldConfig"]["overrides"]
    }
