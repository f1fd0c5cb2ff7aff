"""Write the dashboards' JSON files: `python -m dashboards.generate`."""

import json
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from gpuwhy.dashboards import fleet, job, node


def files() -> dict[str, str]:
    boards = {"fleet.json": fleet.build(), "node.json": node.build(), "job.json": job.build()}
    return {
        name: json.dumps(_plain(board), indent=2, sort_keys=True) + "\n"
        for name, board in boards.items()
    }


def _plain(board: object) -> Any:
    plain = json.loads(JSONEncoder().encode(board))
    # The SDK always sets this, and new versions of Grafana then tuck the item away in a menu.
    for item in (*plain["links"], *plain["annotations"]["list"]):
        item.pop("placement", None)
    # It also gives every variable the keys that only an interval has.
    for variable in plain["templating"]["list"]:
        for key in ("auto", "auto_count", "auto_min"):
            variable.pop(key, None)
    return plain


if __name__ == "__main__":
    for name, text in files().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
