"""Each cause, on real processes, through the real agent and the real py-spy."""

import json
import shutil
import subprocess
import sys
import urllib.request

import pytest

from tests.rig.node import H100, TRAINING, WAITING, Node, executable, until
from tests.stacks.support import SCRIPT, agent_on, marked, ranks, stop_computing

pytestmark = pytest.mark.slow


def found(agent, code, says="", **fields):
    def matching():
        told = (f for f in agent.findings(code) if says in f["summary"])
        return [f for f in told if all(f[key] == value for key, value in fields.items())]

    try:
        return until(code, matching, 30)[0]
    except AssertionError:
        raise AssertionError(agent.findings()) from None


@pytest.mark.parametrize(
    ("case", "cause", "blame", "says"),
    [
        ("lock", "blocked_on_lock", "job", "a lock"),
        ("empty_queue", "blocked_on_lock", "job", "a queue"),
        ("file_lock", "blocked_on_lock", "job", "cache.lock"),
        ("file", "blocked_on_file", "storage", "shard.tar on /"),
        ("silent_socket", "blocked_on_socket", "job", "a socket"),
        ("program", "blocked_on_process", "job", "cat (PID"),
        ("python_child", "blocked_on_lock", "job", "subprocess"),
        ("loader_beside_a_monitor", "blocked_on_lock", "job", "data-loader worker"),
        ("joins", "blocked_on_socket", "job", "a thread"),
        ("python_command", "blocked_on_process", "job", "python (PID"),
        ("shared_queue", "blocked_on_lock", "job", "queue"),
        ("sleeps", "rank_sleeping", "job", "sleeps"),
        ("stopped", "rank_stopped", "unknown", "stopped"),
        ("leaves", "rank_left", "job", "exiting"),
        ("branch", "mismatched_calls", "job", f"rank.py:{marked('waits')}"),
    ],
)
def test_a_hang_of_sleeping_ranks(case, cause, blame, says):
    with ranks("waits", case) as (node, _):
        agent = agent_on(node)
        stop_computing(node)
        assert found(agent, "collective_hang")["ranks"] == [1]
        # On a busy machine the page can come before its children have been sampled.
        finding = found(agent, "collective_hang", says, cause_code=cause)
        assert (finding["ranks"], finding["blame"], len(agent.findings())) == ([1], blame, 1)
        assert (finding["location"] or {}).get("line") == marked(case)
        assert [group["waiting"] for group in finding["stacks"]][-1] and not finding["stacks"][0][
            "waiting"
        ]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("loops", "endless_loop"),
        ("downloads", "rank_working"),
        ("uploads_by_script", "rank_working"),
        ("downloads_in_a_thread", "rank_working"),
        ("downloads_in_an_event_loop", "rank_working"),
    ],
)
def test_a_rank_that_works_is_only_a_straggler(case, cause):
    with ranks("waits", case) as (node, _):
        agent = agent_on(node)
        stop_computing(node, spinning=[0])
        finding = found(agent, "straggler", cause_code=cause)
        assert (finding["ranks"], finding["location"]["line"]) == ([1], marked(case))
        assert not agent.findings("collective_hang")


def test_an_async_wait_in_gloo_is_told_from_a_lock():
    with ranks("waits_async", "lock") as (node, _):
        agent = agent_on(node)
        stop_computing(node)
        finding = found(agent, "collective_hang")
        assert (finding["ranks"], finding["location"]["line"]) == ([1], marked("lock"))


def test_a_single_process():
    with ranks("empty_queue") as (node, _):
        agent = agent_on(node)
        stop_computing(node)
        assert found(agent, "job_stuck")["location"]["line"] == marked("empty_queue")


def test_a_single_process_that_hung_before_the_agent_started():
    with ranks("after_backward") as (node, _):
        stop_computing(node)
        assert found(agent_on(node), "job_stuck")["location"]["line"] == marked("lock")


def test_with_no_trace_of_training_it_is_listed_as_not_checked():
    with ranks("lock") as (node, _):
        stop_computing(node)
        agent = agent_on(node)
        doubt = f"it has stood at rank.py:{marked('lock')}"
        until("the doubt", lambda: doubt in agent.get("/api/v1/status"), 30)
        assert not agent.findings("job_stuck")


def test_stacks_puts_a_job_that_has_stopped_before_one_that_computes(tmp_path):
    (config := tmp_path / "config.yaml").write_text("{}")
    with Node(H100, 2) as node:
        for gpu in (0, 1):
            command = (sys.executable, "-c", "import time; time.sleep(900)")
            node.job([gpu], name=f"job{gpu}", command=command)

        def order(computing):
            node.load([0, 1], WAITING)
            node.load([computing], TRAINING)
            command = [executable(), "stacks", "--json", "--config", config]
            answer = json.loads(subprocess.check_output(command, env=node.env))
            return [job["job_id"] for job in answer["jobs"]]

        first = order(computing=0)
        assert len(first) == 2 and order(computing=1) == first[::-1]


def test_a_deep_stack_under_a_long_path_is_cut_recorded_and_replayed(tmp_path):
    folder = tmp_path.joinpath("ada-private", *["x" * 200] * 15)
    folder.mkdir(parents=True)
    with ranks("waits", "deep", script=shutil.copy(SCRIPT, folder)) as (node, _):
        agent = agent_on(node)
        stop_computing(node, spinning=[0])
        live = found(agent, "collective_hang")
        assert len(json.dumps(live)) < 20_000
        with urllib.request.urlopen(f"http://127.0.0.1:{agent.port}/api/v1/recording") as reply:
            (tmp_path / "hang.gz").write_bytes(reply.read())
    done = subprocess.run(
        [executable(), "replay", "--json", tmp_path / "hang.gz"], capture_output=True, check=False
    )
    (replayed,) = json.loads(done.stdout)["findings"]
    assert replayed["location"] == {"file": "rank.py", "line": marked("lock"), "function": "lock"}
    assert [replayed[key] for key in ("ranks", "cause_code")] == [live["ranks"], live["cause_code"]]
    assert replayed["summary"].partition(":")[2] == live["summary"].partition(":")[2]
    assert b"xxxx" not in done.stdout


def test_with_stacks_off_the_hang_comes_without_a_line():
    with ranks("waits", "lock") as (node, _):
        agent = agent_on(node, stacks={"enabled": False})
        stop_computing(node, spinning=[0])
        finding = found(agent, "collective_hang")
        assert (finding["ranks"], finding["location"], finding["stacks"]) == ([1], None, [])
        assert "stacks.enabled" in finding["evidence"][-1]


def test_the_stacks_command(tmp_path):
    (config := tmp_path / "config.yaml").write_text("{}")

    def stacks(*words):
        command = [executable(), "stacks", "--config", config, *map(str, words)]
        return subprocess.run(command, env=node.env, capture_output=True, text=True, check=False)

    def groups(*words):
        """Only this test's: ranks that have no GPU are found anywhere on the machine."""
        done = stacks("--json", *words)
        return [
            (g["ranks"], g["waiting"], g["location"]["line"])
            for job in json.loads(done.stdout or '{"jobs": []}')["jobs"]
            if any(processes[0].pid in g["pids"] for g in job["stacks"])
            for g in job["stacks"]
            if g["location"]
        ]

    with ranks("waits", "loader", "waits") as (node, processes):
        stop_computing(node)
        until(
            "the ranks stand",
            lambda: (
                groups()[::2] == [([1], False, marked("loader")), ([0, 2], True, marked("waits"))]
            ),
            30,
        )
        assert groups(processes[2].pid) == groups("rank.py") == groups()
        text = stacks().stdout
        assert "A child of rank 1" in text and f"> {SCRIPT}:{marked('loader')} in_worker" in text
        refused = stacks("nothing")
        assert refused.returncode == 2 and "the jobs on the GPUs: " in refused.stderr


@pytest.mark.parametrize(("spinning", "waits"), [([0], True), ([], False)])
def test_stacks_takes_native_code_for_a_wait_only_over_a_gpu_that_spins(tmp_path, spinning, waits):
    (config := tmp_path / "config.yaml").write_text("{}")
    command = [executable(), "stacks", "--json", "--config", config]

    def waiting_by_line():
        done = subprocess.run(command, env=node.env, capture_output=True, check=False)
        jobs = json.loads(done.stdout or '{"jobs": []}')["jobs"]
        groups = [group for job in jobs for group in job["stacks"] if group["location"]]
        found = {group["location"]["line"]: group["waiting"] for group in groups}
        return found.keys() == {marked("in_cuda"), marked("lock")} and found

    with ranks("in_cuda", "lock") as (node, _):
        stop_computing(node, spinning)
        found = until("the ranks stand", waiting_by_line, 30)
    assert found == {marked("in_cuda"): waits, marked("lock"): False}
