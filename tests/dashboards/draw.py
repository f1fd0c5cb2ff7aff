"""Draws the dashboards for simulated incidents, into build/dashboards: `make draw-dashboards`."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.dashboards import clusters
from tests.dashboards.boards import ROOT
from tests.dashboards.grafana import View
from tests.dashboards.history import backfill
from tests.dashboards.packages import FOLDER, request
from tests.rig.servers import prometheus

PICTURES = ROOT / "build/dashboards"
# Each trouble, and how many hubs there are.
EPISODES = {
    **{trouble: (trouble, 1) for trouble in clusters.TROUBLES},
    **{f"{trouble}-no-hub": (trouble, 0) for trouble in ("hang", "dead", "slow")},
}
_PAGE = """<!doctype html><meta charset="utf-8"><link rel="stylesheet" href="draw.css">
<body><div></div>
<script>grafanaBootData = {settings: {featureToggles: {}}, user: {}, navTree: []}
__grafana_public_path__ = "./"</script>
<script src="draw.js"></script>"""


@contextmanager
def browser(folder):
    """Gives a function from a `View` to a page of Chromium on which it is drawn."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not on PATH"
    subprocess.run(
        ["npm", "run", "-s", "bundle", "--", f"--outdir={folder}"], cwd=FOLDER, check=True
    )
    (folder / "page.html").write_text(_PAGE)
    (folder / "build").symlink_to(FOLDER / "node_modules/@grafana/ui/dist/public")  # the icons
    flags = ["--no-proxy-server", "--allow-file-access-from-files"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=flags).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error.stack))

        def draw(view, width=1440, expanded=False):
            page.set_viewport_size({"width": width, "height": 600})
            page.goto((folder / "page.html").as_uri(), timeout=120_000)
            assert not errors, errors
            page.evaluate("([view, expanded]) => draw(view, expanded)", [request(view), expanded])
            page.wait_for_timeout(500)  # a chart lays itself out in the frames that follow
            assert not errors, errors
            return page

        yield draw


def main(folder, names):
    PICTURES.mkdir(parents=True, exist_ok=True)
    span = clusters.START, clusters.END
    with browser(folder) as draw:
        for name in names:
            backfill(folder / name, *span, clusters.episode(*EPISODES[name]))
            with prometheus(folder / name, {}) as server:
                for board in ("job", "fleet", "node"):
                    view = View(server, board, *span, instance=clusters.instance(clusters.CULPRIT))
                    for suffix in ("", "-expanded") if name == "slow" else ("",):
                        file = PICTURES / f"{name}-{board}{suffix}.png"
                        draw(view, expanded=bool(suffix)).screenshot(path=file, full_page=True)
                        print(file.relative_to(ROOT))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1:] or EPISODES)
