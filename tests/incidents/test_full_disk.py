"""A state folder that can't be written hides no incident, and gives no all-clear."""

import json
import os
import resource
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.unsaved import agents_notice, files_notice
from tests.incidents.support import HOT, Kept
from tests.rig.node import RTX4090, TRAINING, Node, executable, until


@pytest.fixture
def small_disk(tmp_path):
    """None where nothing can be mounted."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=512k", "small", tmp_path]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        yield None
    else:
        yield tmp_path
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(disk):
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(1 << 20))


def test_the_agent_reports_what_it_could_not_save_and_the_file_owns_up(small_disk):
    with Node(RTX4090, 2) as node:
        if small_disk:  # so the store is never made
            fill(small_disk)
        folder = small_disk or node.dir / "state"
        agent = node.agent(interval="100ms", window="1s", state_dir=str(folder))
        if not small_disk:
            resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (0, 0))
        node.job([0, 1], launcher="srun", SLURM_JOB_ID="77")
        node.load([0], TRAINING)
        node.load([1], HOT)
        name = agent.expect("thermal_throttle")["id"]

        def told(*words):
            command = [executable(), "report", *words, "--config", node.dir / "config.yaml"]
            return " ".join(subprocess.check_output(command, text=True).split())

        whole, job = told(), told("77")
        assert "Jobs: 1" in whole and "Incidents: 1" in whole and name in job
        assert all(text.startswith("History is not being saved") for text in (whole, job))
        served = json.loads(agent.get("/api/v1/incidents"))
        assert [one["id"] for one in served["incidents"]] == [name]
        assert not served["history_saved"] and str(folder) in served["history_problem"]
        agent.process.kill()
        agent.process.wait()
        (folder / "filler").unlink(missing_ok=True)
        assert "incidents and jobs may be missing" in told()
        agent = node.agent(interval="100ms", window="1s", state_dir=str(folder))
        until("it saves", lambda: json.loads(agent.get("/api/v1/report"))["history_saved"])
        assert told().startswith("Some incidents or jobs up to")


def test_what_waits_is_counted_once_with_what_is_stored_until_it_is_saved(tmp_path):
    scene = Kept(tmp_path).train().heat().load([1], HOT).run(2)
    blocker = Path(f"{scene.path}-journal")
    blocker.symlink_to(tmp_path / "nowhere/journal")
    unsaved = scene.heat().heat().output.unsaved
    waiting = queries.node_report(scene.path, 0, unsaved)
    assert (waiting["incident_count"], waiting["job_count"]) == (3, 1)
    assert len(queries.job_report(scene.path, "train", "", unsaved)["incidents"]) == 3
    assert not files_notice(scene.path)["history_saved"]
    blocker.unlink()
    assert scene.run(1).output.unsaved is None
    assert queries.node_report(scene.path, 0)["incidents"] == waiting["incidents"]
    whole = {"history_saved": True, "history_problem": "", "history_lost_until": None}
    assert files_notice(scene.path) == agents_notice(scene.path, None) == whole


def test_a_folder_that_cannot_be_made_hides_nothing():
    scene = Kept(Path(os.devnull, "state")).train().heat()
    assert queries.node_report(scene.path, 0, scene.output.unsaved)["incident_count"] == 1


def test_a_full_disk_is_said_even_if_no_agent_left_word(small_disk):
    if not small_disk:
        pytest.skip("needs to mount a tmpfs")
    Kept(small_disk).train()
    fill(small_disk)
    assert "is full" in files_notice(small_disk / store.FILE)["history_problem"]
