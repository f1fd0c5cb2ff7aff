"""The stories that set a job beside its run on one GPU."""

import re
import shlex
import subprocess

import pytest
from pytest import approx

from gpuwhy.daemon.demo.history import DemoHistory
from gpuwhy.daemon.demo.stories import find_story
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.comparison import compare
from gpuwhy.daemon.outputs.incidents.comparison_text import comparison_text
from gpuwhy.daemon.outputs.incidents.run import run_json
from gpuwhy.model.settings import Settings
from tests.demo.support import play, states
from tests.incidents.test_comparison import Command, record
from tests.rig.node import executable, free_port, until

DAY = 86400


def compared(name, step):
    story = find_story(name)
    history = DemoHistory([story], Settings())
    for state in states(play(story, story.told, step)):
        history.publish(state)
    reports = (
        queries.job_report(store.NOWHERE, one.job_id, unsaved=history.unsaved)
        for one in (story, story.on_one_gpu)
    )
    return compare(*(run_json(report["jobs"][0], report["incidents"]) for report in reports))


@pytest.mark.parametrize("step", [1, 5])
def test_eight_v100s_take_a_day_longer_than_one(step):
    found = compared("nvlink", step)
    eight, one = found["runs"]
    days = [run["finish_seconds"] / DAY for run in (eight, one)]
    assert days == approx([5.5, 4.5], rel=0.015) and found["same_steps_on_more_gpus"]
    assert eight["shares"]["exchange"] == approx(1 / 5.5, abs=0.04) and one["shares"]["gpu"] > 0.95
    assert "NCCL_P2P_DISABLE: 1 against not set" in comparison_text(found)


@pytest.mark.parametrize("step", [1, 5])
def test_a_second_3080_gains_nothing_as_half_a_step_is_exchange(step):
    found = compared("communication", step)
    two, one = found["runs"]
    assert (two["step_seconds"], one["step_seconds"]) == approx((4, 2), rel=0.05)
    assert (two["exchanged_bytes"], two["exchange_path"]) == (3.2e9, "host")
    assert two["shares"]["exchange"] == approx(0.5, abs=0.05)
    assert "is no faster than" in found["verdict"] and not found["same_steps_on_more_gpus"]


def test_the_command_that_the_demo_gives_works_and_real_runs_stay_apart(tmp_path, capsys):
    real, address = Command(tmp_path, capsys), f"127.0.0.1:{free_port()}"
    words = ["demo", "3", "--speed", "100", "--config", real.config, "--listen", address]
    with subprocess.Popen([executable(), *words], stdout=subprocess.PIPE, text=True) as demo:
        try:
            told = next(line for line in demo.stdout if "`gpuwhy report" in line)
            _, _, *given = shlex.split(re.search("`(gpuwhy report.*)`", told)[1])
            until("its profile", lambda: "Exchanges data" in real.text(*given))
            assert real.text(*given).startswith("SIMULATED") and real.json(*given)["simulated"]
            assert real.text("last", "--agent", address).startswith("SIMULATED")
            real.keep(record("mine"))
            for words in (["last"], []):
                assert not real.json(*words, "--agent", address)["simulated"]
            mixed = real.text("mine", "--against", given[0], "--agent", address, status=2)
            assert "is the demo's" in mixed
        finally:
            demo.terminate()
