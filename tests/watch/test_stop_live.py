"""`gpuwhy watch --stop-on-hang`, on real processes."""

import json
import os
import signal
import time

import psutil
import pytest

from tests.commands.support import gpuwhy
from tests.rig.node import TRAINING, append
from tests.watch.hung import LINE, imitation, watched
from tests.watch.support import all_end, running, send

pytestmark = pytest.mark.slow


def helpers_of(node):
    """Such as the shells around py-spy, by the folder in which they were started."""
    return [one for one in psutil.process_iter(["cwd"]) if one.info["cwd"] == str(node.dir)]


@pytest.mark.parametrize("env", [{}, {"DEAF": "1"}], ids=["plain", "ignoring SIGTERM"])
def test_a_hung_job_is_saved_stopped_and_told_of(node, phone, env):
    with watched(node, imitation(node.dir), **env) as job:
        assert job.train().hang().process.wait(120) == 75, job.text
        assert not running(job.ranks)
        all_end(job.seen + helpers_of(node))
    page, end = map(str, phone.took)
    assert "hung in a collective" in page and "will stop the job in 2 s" in page
    assert "Stopped by --stop-on-hang" in end and LINE in end
    (folder,) = (node.dir / "state/watch/hangs").iterdir()
    assert str(folder) in end and LINE in (folder / "hang.txt").read_text()
    assert "collective_hang" in gpuwhy("replay", folder / "recording.jsonl.gz").text
    report = json.loads(gpuwhy("report", "last", "--json", "--config", node.config).stdout)
    (told,) = report["jobs"]
    assert (told["outcome"], told["exit_status"]) == ("failed", 75)
    assert told["ending"].startswith("Stopped by --stop-on-hang") and LINE in told["ending"]


def test_without_the_option_a_hung_job_is_left_alone(node):
    with watched(node, imitation(node.dir), after=None) as job:
        job.train().hang().says("CRITICAL collective_hang")
        time.sleep(8)
        assert running(job.ranks) == job.ranks and "stop the job" not in job.text


def test_a_job_that_goes_on_after_its_page_finishes(node):
    with watched(node, imitation(node.dir), after="3s") as job:
        job.train().hang().says("will stop the job")
        (node.dir / "hang").unlink()
        send(job.ranks, signal.SIGUSR1)
        node.load([0, 1], TRAINING)
        time.sleep(8)
        (node.dir / "finish").touch()
        assert job.process.wait(60) == 0, job.text
    assert not (node.dir / "state/watch/hangs").exists()


def test_an_interrupt_during_the_stop_leaves_no_rank_and_ends_a_retry_loop(node):
    command = ["sh", "-c", 'trap "" INT TERM; "$@"', "sh", *imitation(node.dir)]
    with watched(node, command) as job:
        job.train().hang().says("stopping the job")
        os.killpg(job.process.pid, signal.SIGINT)
        assert job.process.wait(60) == -signal.SIGINT, job.text
        assert not running(job.ranks)


def test_a_command_that_no_signal_ends_is_named_and_not_waited_for(node):
    (node.dir / "sitecustomize.py").write_text(
        "import os, signal\n"
        "def kill(pid, number, real=os.kill):\n"
        "    if number in (signal.SIGTERM, signal.SIGSTOP, signal.SIGKILL):\n"
        "        raise PermissionError\n"
        "    real(pid, number)\n"
        "os.kill = kill\n"
    )
    with watched(node, imitation(node.dir), PYTHONPATH=str(node.dir)) as job:
        assert job.train().hang().process.wait(120) == 75, job.text
        assert running(job.ranks) and job.text.count("outlived SIGKILL") == 2


def test_a_job_of_which_it_sees_only_the_output_is_not_stopped(node):
    log = node.job([0, 1])
    ranks = node.children[-2:]
    with watched(node, ["sh", "-c", f"echo up; exec tail --pid={ranks[0].pid} -f {log}"]) as job:
        job.says("up")
        append(
            log,
            "[2024-05-01 10:00:00.1: W horovod/common/stall_inspector.cc:107] One or more tensors "
            "were submitted to be reduced, gathered or broadcasted by subset of ranks and are "
            "waiting for remainder of ranks for more than 60 seconds.\nMissing ranks:\n1: [grad]\n",
        )
        job.says("can't stop this job")
        time.sleep(5)
        assert [one.poll() for one in (job.process, *ranks)] == [None] * 3
        ranks[0].kill()
        ranks[0].wait()
        assert job.process.wait(60) == 0


@pytest.mark.parametrize("time_given", ["0", "soon", ""])
def test_a_wrong_time_starts_no_job(tmp_path, time_given):
    done = gpuwhy("watch", "--stop-on-hang", time_given, "--", "touch", tmp_path / "ran")
    assert done.returncode == 2 and "--stop-on-hang: expected a duration" in done.text
    assert not (tmp_path / "ran").exists()
