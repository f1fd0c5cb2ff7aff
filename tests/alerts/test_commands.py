"""`gpuwhy assets`, `make run`, `make stack` and `make tools`."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from gpuwhy.daemon.cli import main
from scripts import run
from scripts.servers import ROOT, stop
from tests.alerts.paging import DEADLINE_S
from tests.rig.agent import until
from tests.rig.node import H100, Node
from tests.rig.servers import binary, run_tool

RULES = "prometheus/findings.rules.yml"


def test_assets_are_usable_where_they_are_written(tmp_path, capsys):
    assert main(["assets", str(tmp_path / "new")]) == 0
    folder = tmp_path / "new"
    assert (folder / "prometheus/runbooks/agent_down.md").exists()
    assert json.loads((folder / "dashboards/node.json").read_text())["panels"]
    assert list(folder.glob("grafana/**/*.yaml")) and not list(folder.rglob("*.pyc"))
    assert {path.parent.name for path in folder.rglob("*.py")} == {"examples"}
    for name in ("slurm-health-check.py", "slurm-report-epilog.py", "slurm-requeue.py"):
        assert (folder / "examples" / name).stat().st_mode & 0o777 == 0o755
    assert main(["assets", str(folder)]) == 0
    assert ": 0 files written" in capsys.readouterr().out
    assert RULES in run_tool("promtool", "check", "config", folder / "prometheus/prometheus.yml")
    run_tool("amtool", "check-config", folder / "alertmanager/alertmanager.yml")


@pytest.mark.parametrize("manifest", [None, "", "[]", '{"version": 1, "sha256": 3}'])
def test_an_edited_file_is_kept_until_forced(tmp_path, capsys, manifest):
    main(["assets", str(tmp_path)])
    shipped = (tmp_path / RULES).read_text()
    (tmp_path / RULES).write_text("mine")
    if manifest is not None:
        (tmp_path / ".gpuwhy-assets").write_text(manifest)
    for _ in range(2):
        assert main(["assets", str(tmp_path)]) == 1
        assert f"Kept your {tmp_path / RULES}" in capsys.readouterr().out
        assert (tmp_path / RULES).read_text() == "mine"
    assert (tmp_path / f"{RULES}.new").read_text() == shipped
    assert main(["assets", str(tmp_path), "--force"]) == 0
    assert (tmp_path / RULES).read_text() == shipped


def test_an_older_versions_files_are_updated_removed_or_pointed_out(tmp_path, capsys):
    (tmp_path / "prometheus").mkdir()
    names = (RULES, "prometheus/retired.rules.yml", "prometheus/edited.rules.yml")
    for name in names:
        (tmp_path / name).write_text("old")
    (tmp_path / names[2]).write_text("mine")
    digests = dict.fromkeys(names, hashlib.sha256(b"old").hexdigest())
    (tmp_path / ".gpuwhy-assets").write_text(json.dumps({"version": 1, "sha256": digests}))
    assert main(["assets", str(tmp_path)]) == 0
    assert "groups:" in (tmp_path / RULES).read_text()
    assert [(tmp_path / name).exists() for name in names[1:]] == [False, True]
    assert "edited.rules.yml is no longer part of gpuwhy" in capsys.readouterr().out


def test_a_folder_that_cannot_be_made_is_one_line(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["assets", str(tmp_path / "file/out")]) == 2
    assert capsys.readouterr().err == f"gpuwhy: {tmp_path}/file/out: Not a directory\n"


def test_make_run_starts_the_agent_wherever_nvml_loads():
    command = [sys.executable, "-c", "from scripts.run import *; print(agent_command()[-1])"]
    with Node(H100, 1) as node:
        assert subprocess.check_output(command, cwd=ROOT, env=node.env, text=True) == "run\n"


def test_without_a_driver_make_run_says_that_it_simulates(monkeypatch, capsys):
    monkeypatch.setattr(run, "has_driver", lambda: False)
    assert run.agent_command()[-1] == "demo" and "SIMULATED" in capsys.readouterr().out


def test_the_stack_prints_a_notification_and_cleans_up_on_ctrl_c(tmp_path):
    binary("prometheus"), binary("alertmanager")
    output, temporary = tmp_path / "output", tmp_path / "tmp"
    temporary.mkdir()
    with output.open("w") as file:
        stack = subprocess.Popen(
            [sys.executable, "-m", "scripts.stack", "thermal"],
            cwd=ROOT,
            env={**os.environ, "TMPDIR": str(temporary)},
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        until("a page", lambda: "PAGE firing: [SIMULATED] Heat" in output.read_text(), DEADLINE_S)
        hub = re.search(r"Hub +(\S+)", output.read_text())[1]
        ask = partial(build_opener(ProxyHandler({})).open, f"{hub}api/v1/findings", timeout=10)
        until("the hub has it", lambda: b'"[SIMULATED] GPU 2' in ask().read(), DEADLINE_S)
        children = psutil.Process(stack.pid).children()
        os.killpg(stack.pid, signal.SIGINT)
        assert stack.wait(DEADLINE_S) == 0
    finally:
        stop(stack)
    assert len(children) == 4 and not any(child.is_running() for child in children)
    assert not list(temporary.iterdir()) and "Traceback" not in output.read_text()


@pytest.mark.parametrize(("ci", "status"), [("", 0), ("true", 1)])
def test_tools_that_cannot_be_had_fail_only_in_ci(tmp_path, ci, status):
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/fetch_tools.sh", tmp_path / "scripts")
    for name in ("bash", "dirname"):
        (tmp_path / name).symlink_to(shutil.which(name))
    environment = {"PATH": str(tmp_path), "CI": ci}
    done = subprocess.run([script], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == status and "not Debian or Ubuntu" in done.stderr
