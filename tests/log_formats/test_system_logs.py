"""`scan` finds the node's faults in the system's logs, and no job where there is none."""

import json

import pytest

from gpuwhy.daemon.cli import main

MANAGER = "[Mar 03 2026 10:00:00] [{}] [tid 77] {}\n"
SXID = "detected NVSwitch {} error {} on fid 0 on NVSwitch pci bus id 00000000:C5:00.0 port 3"
MILD = MANAGER.format("ERROR", SXID.format("non-fatal", 12028))
FATAL = MANAGER.format("ERROR", SXID.format("fatal", 20034))
SET_UP = MANAGER.format("INFO", "Successfully configured all the available NVSwitches")


@pytest.fixture
def scan(tmp_path, capsys):
    def scan(text):
        (tmp_path / "log").write_text(text)
        main(["scan", "--json", str(tmp_path / "log")])
        report = json.loads(capsys.readouterr().out)
        return [(f["code"], f["severity"]) for f in report["findings"]], report["endings"][0]

    return scan


@pytest.mark.parametrize(
    "prefix",
    [
        "6,41,9000000,-;",
        "[ 9000.000000] ",
        "<3>[ 9000.000000] ",
        "[  +0.000123] ",
        "[Tue Mar  3 10:00:00 2026] mlx5_core 0000:1a:00.0: ",
        "Mar 03 10:00:00 node7 nv-fabricmanager[77]: ",
        "Mar 03 10:00:00 node7 nvidia-fabricmanager-start.sh[77]: ",
        "2026-03-03T10:00:00.000000+00:00 node7 sshd[77]: ",
        "kern  :err   : 2026-03-03T10:00:00,000000+00:00 ",
        "2026-03-03T10:00:00,000000+00:00 ",
        "Mar 03 10:00:00 node7 kernel: ",
        "2026-03-03T10:00:00.000000+00:00 node7 kernel: [ 9000.000000] ",
        "[Mar 03 2026 10:00:00] [ERROR] [tid 77] ",
    ],
)
def test_an_error_at_the_end_of_a_system_log_is_no_jobs(scan, prefix):
    findings, ending = scan(f"{prefix}link is up\n{prefix}ERROR the widget is stale\n")
    assert (findings, ending["ending"]) == ([], "system_log")
    assert ending["last_lines"][-1].endswith("ERROR the widget is stale")


@pytest.mark.parametrize("prefix", ["", "[Tue Mar  3 10:00:00 2026] ", "Mar 03 10:00:00 n py[7]: "])
def test_without_a_telling_prefix_the_writer_decides(scan, prefix):
    def ending_in(words):
        return scan(f"{prefix}one\n{prefix}two\n{prefix}{words} ERROR the context is stale\n")[0]

    assert ending_in("nvidia-peermem free_callback:127") == []
    assert ending_in("train.py:127") == [("job_failed", "warning")]


@pytest.mark.parametrize("prefix", ["", "[Tue Mar  3 10:00:00 2026] "])
def test_a_drivers_error_is_no_jobs(scan, prefix):
    for driver in ("nvidia-modeset:", "[drm:nv_drm_load [nvidia_drm]]", "ACPI BIOS Error (bug):"):
        assert scan(f"{prefix}one\n{prefix}two\n{prefix}{driver} ERROR it is stale\n")[0] == []


def test_a_jobs_log_may_name_its_threads_as_fabric_manager_does(scan):
    line = "[2026-03-03 10:00:00] [{}] [tid 9] {}\n"
    log = line.format("INFO", "step 1 loss 2.0") + line.format("ERROR", "no store, giving up")
    assert scan(log)[0] == [("job_failed", "warning")]


@pytest.mark.parametrize(
    ("log", "severities"),
    [
        (SET_UP + MILD, ["warning"]),
        (MILD + MILD + SET_UP, []),
        (MILD + SET_UP + MILD, ["warning"]),
        (FATAL + SET_UP, ["critical"]),
    ],
)
def test_fabric_manager_reports_sxids_and_a_new_start_ends_the_mild_ones(scan, log, severities):
    assert scan(log)[0] == [("xid_error", severity) for severity in severities]
