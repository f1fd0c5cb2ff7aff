import json
from dataclasses import replace
from itertools import count
from random import Random

import pytest
from pytest import approx

from gpuwhy.daemon.cli import main
from gpuwhy.daemon.cli.options import user_name
from gpuwhy.daemon.outputs.incidents import store
from gpuwhy.daemon.outputs.incidents.profiles import with_profile
from gpuwhy.model.breakdown import Advice, Exchange
from gpuwhy.model.findings import JobStatus
from gpuwhy.model.jobs import Job
from gpuwhy.model.progress import Pace
from tests.incidents.support import Kept, breakdown
from tests.rig.node import free_port

_starts = count(1_700_000_000, 1_000_000)


def record(name, gpus=1, step=1.0, total=1000, at=None, passes=None, found=None, **fields):
    """Of a run that finished, or that has come to step `at`. A step has that many `passes`."""
    since, made = next(_starts), total if at is None else at
    seconds = made * step
    period = {"since": since, "seconds": seconds, "step": made, "step_seconds": step}
    progress = {"step": made, "total": total}
    if passes:
        period |= {"backward_passes": passes * made, "backward_pass_seconds": step / passes}
    if fields.pop("silent", False):
        period, progress = (
            one | {"step": None, "step_seconds": None, "total": None} for one in (period, progress)
        )
    if not fields.pop("prints_total", True):
        progress["total"] = None
    if epochs := fields.pop("epochs", 1):  # it is in the first; 0 where its output does not say
        progress |= {"run_step": made, "run_total": progress["total"] and total * epochs}
    status = JobStatus(Job(name, "", "", ()), True, {}, breakdown=found)
    return {
        "job_id": name,
        "name": "train.py",
        "user": user_name(),
        "launcher": "torchrun",
        "since": since,
        "last_seen": since + seconds,
        "interrupted": False,
        "exits": [],
        "until": since + seconds if at is None else None,
        "finish": "exit_status" if at is None else None,
        "size": gpus,
        "gpus": list(range(gpus)),
        "pids": list(range(gpus)),
        "gpu_hours": gpus * seconds / 3600,
        "peak_memory_ratio": None,
        "rank_seconds": {},
        "periods": [period | {"utilization": 1}],
        "progress": progress,
        "step_restarts": 0,
        "gpu_models": ["V100"],
        "nccl_settings": {},
        "torch_version": "2.11",
        "profiles": with_profile([], status, (), seconds),
        "unprofiled": "",
        "backward_passes": passes and passes * made,
        **fields,
    }


class Command:
    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.config = folder, capsys, folder / "config.yaml"
        self.config.write_text(f"state_dir: {folder}\nlisten: 127.0.0.1:{free_port()}\n")

    def keep(self, *jobs, watched=False):
        path = self.folder / (store.WATCH_FOLDER if watched else "") / store.FILE
        store.create(path)
        with store.opened(path) as database:
            store.save(database, [], jobs)

    def text(self, *words, status=0):
        assert main(["report", "--config", str(self.config), *words]) == status
        return " ".join("".join(self.capsys.readouterr()).split())

    def json(self, *words):
        return json.loads(self.text(*words, "--json"))

    def compare(self, first, second):
        self.keep(record("a", **first), record("b", **second))
        self.shown = self.text("a", "--against", "b")
        found = self.json("a", "--against", "b")
        assert self.shown.startswith(found["verdict"])
        return found


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    return Command(tmp_path, capsys)


def test_eight_gpus_that_run_as_many_steps_as_one(command):
    exchange = Exchange("host", 0.18, True, Advice("no_p2p", "Slow.", "Mend it."), 2**30)
    found = replace(breakdown(4.752, exchange=0.18), exchange=exchange)
    eight = {"gpus": 8, "step": 4.752, "at": 500, "nccl_settings": {"NCCL_P2P_DISABLE": "1"}}
    one = {"step": 3.888, "found": breakdown(3.888), "launcher": "process"}
    result = command.compare(eight | {"found": found, "total": 100_000}, one | {"total": 100_000})
    assert result["verdict"].startswith(
        "A (8 GPUs) is 1.2 times slower than B (1 GPU): 5.5 days against 4.5 days to finish, as "
        "projected, for 9.8 times the GPU-hours."
    )
    assert "likely cause is that there is no distributed sampler" in result["verdict"]
    assert [run["projected"] for run in result["runs"]] == [True, False]
    assert result["runs"][0]["finish_gpu_hours"] == approx(8 * 5.5 * 24)
    kinds = [change["what"] for change in result["changes"]]
    assert kinds == ["size", "launcher", "nccl_settings", "part", "line"]
    for words in (
        "GPUs 8 V100 1 V100",
        "Time to finish 5.5 days, projected 4.5 days",
        "Exchanges data 18%, 0.86 s -",
        "1.0 GiB a step, through the host",
        "Costliest line 18%, train.py:117 log_norms",
        "NCCL_P2P_DISABLE: 1 against not set",
    ):
        assert words in command.shown


@pytest.mark.parametrize(
    ("many", "few", "said"),
    [
        ({"at": 10}, {"at": 70}, True),
        ({"prints_total": False}, {"prints_total": False}, True),
        ({"silent": True, "passes": 1, "total": 990}, {"silent": True, "passes": 1}, True),
        ({"step_restarts": 3, "at": 10}, {"step_restarts": 9}, True),
        ({"total": 250}, {}, False),
        ({"silent": True, "passes": 1, "total": 250}, {"silent": True, "passes": 1}, False),
        # Two that were stopped at the same step.
        ({"prints_total": False, "finish": None}, {"prints_total": False, "finish": None}, False),
        ({"prints_total": False}, {"silent": True, "passes": 1}, False),  # steps, and passes
        ({"step": 0.3}, {}, False),  # one batch, split four ways
        ({"passes": 1}, {"passes": 4}, False),  # in place of accumulation
        ({"size": 1, "pids": [1]}, {}, False),  # nn.DataParallel needs no sampler
        ({"gpus": 1}, {}, False),
    ],
)
def test_when_more_gpus_are_said_to_run_the_same_steps(command, many, few, said):
    result = command.compare({"gpus": 4} | many, few)
    assert result["same_steps_on_more_gpus"] == said == ("sampler" in command.shown)
    assert command.json("b", "--against", "a")["same_steps_on_more_gpus"] == said


def test_a_longer_step_on_more_gpus_is_not_slower(command):
    verdict = command.compare({"gpus": 4, "step": 2, "total": 250}, {})["verdict"]
    assert verdict.startswith("A (4 GPUs) is 2.0 times faster than B (1 GPU)")
    unknown = {"prints_total": False, "at": 50}
    verdict = command.compare({"gpus": 4, "step": 2} | unknown, unknown)["verdict"]
    assert "slower" not in verdict and "2 times as much in an hour" in verdict


def test_a_step_is_never_set_against_a_backward_pass(command):
    silent = {"silent": True, "passes": 4, "at": 50}
    found = {"found": breakdown(0.25, "backward pass", host=0.5)}
    result = command.compare(silent | found, {"at": 50, "found": breakdown(host=0.1)})
    assert result["unit"] is None and "can't be compared" in result["verdict"]
    assert "50% of its time against 10%" in command.shown
    result = command.compare(silent, {"at": 50, "passes": 4})
    assert result["verdict"] == "A is as fast as B: a backward pass takes 0.25 s against 0.25 s."


def test_an_epochs_total_is_not_taken_for_the_runs(command):
    whole = {"epochs": 0, "step_restarts": 9, "last_seen": 1.9e9, "until": 1.9e9}
    result = command.compare({"gpus": 2, "step": 2, "total": 500, "at": 20, "epochs": 0}, whole)
    assert result["verdict"].startswith(
        "A (2 GPUs) is no faster than B (1 GPU): 17 min against 17 min for an epoch"
    )


@pytest.mark.parametrize(
    ("printed", "restarts"),
    [
        ([(5, 90), (80, 90), (3, 90), (85, 90), (1, 90)], 2),
        ([(90, 90), (2, 90), (50, 90)], 0),  # the run before had come to its end
        ([(1, 4), (4, 4), (2, 90), (50, 90)], 0),  # it loaded four shards first
    ],
)
def test_epochs_are_told_by_steps_that_begin_again(tmp_path, printed, restarts):
    scene = Kept(tmp_path).job()
    for step, total in printed:
        scene.told["pace"] = Pace(step, total)
        scene.run(0.2).output.close()
    assert scene.job_report()["jobs"][0]["step_restarts"] == restarts


def test_a_run_that_failed_is_not_just_called_faster(command):
    died = {"at": 5, "step": 0.5, "until": 1.9e9, "exits": [{"rank": 0, "status": 1}]}
    assert command.compare(died, {})["verdict"] == "A failed. A step takes 0.50 s against 1.0 s."


def test_a_run_in_its_first_epoch_ends_with_its_last(command):
    whole = {"total": 30_000, "at": 472}
    result = command.compare({"total": 600, "at": 433, "epochs": 50}, whole)
    assert result["verdict"].startswith("A is as fast as B: 8.3 h against 8.3 h to finish")
    assert "433 of 600 an epoch, 30000 in all" in command.shown and not result["changes"]
    result = command.compare({"total": 600, "at": 433, "epochs": 0}, whole)
    assert result["verdict"] == "A is as fast as B: a step takes 1.0 s against 1.0 s."
    assert result["runs"][0]["finish_seconds"] is None and not result["changes"]


@pytest.mark.parametrize(
    ("step", "lead"),
    [(1, "A is as fast as B: a step takes 1.0 s"), (2, "A step takes 2.0 s")],
)
def test_a_shorter_run_is_not_a_faster_one(command, step, lead):
    verdict = command.compare({"total": 300, "step": step}, {"total": 30_000})["verdict"]
    assert verdict.startswith(f"{lead} against 1.0 s. The runs differ in length: 300 steps against")
    assert "times" not in verdict


def test_a_projection_is_at_the_step_time_that_is_shown(command):
    run = record("a", step=4, total=20_000, at=100)
    run["periods"].append(run["periods"][0] | {"seconds": 30, "step": 110, "step_seconds": 3})
    command.keep(run, record("b"))
    a, _ = command.json("a", "--against", "b")["runs"]
    assert a["finish_seconds"] == approx(20_000 * a["step_seconds"])


def test_noise_is_no_change_and_few_bytes_are_not_none(command):
    exchange = Exchange("host", 0, True, Advice("no_p2p", "Slow.", "Mend it."), 288)
    found = replace(breakdown(0.1), exchange=exchange)
    result = command.compare({"step": 0.1, "found": found}, {"step": 0.11, "found": breakdown()})
    assert result["changes"] == [] and "288 bytes a step" in command.shown


def test_gpus_on_other_nodes_count(command):
    a, _ = command.compare({"gpus": 8, "size": 32}, {"gpus": 8})["runs"]
    assert (a["gpu_count"], a["gpu_hours"]) == (32, approx(32 * 1000 / 3600))


def test_what_grew_is_told_by_its_time_and_a_line_that_only_moved_is_not(command):
    after = breakdown(2, line=130, host=0.25, input=0.5)
    after = replace(after, lines=(replace(after.lines[0], share=0.25),))
    newer = {"step": 2, "found": after, "torch_version": "2.12", "gpu_models": ["A100"]}
    changes = command.compare(newer, {"found": breakdown(1, host=0.5)})["changes"]
    assert [change["text"] for change in changes] == [
        "GPU model: A100 against V100.",
        "PyTorch: 2.12 against 2.11.",
        '"Waits for data" is only in A: 1.0 s a step.',
    ]


def test_two_runs_with_one_id_and_the_incident_that_only_one_had(command, tmp_path):
    scene = Kept(tmp_path).train().steps(None)
    scene.jobs.clear()
    scene.run(30).job(nccl={"NCCL_ALGO": "Tree"}).steps(2.0).passes(1.0).run(4).heat()
    scene.output.close()
    for words in (["train", "--against", "train"], ["train", "--against", "train~1"]):
        result = command.json(*words)
        a, b = result["runs"]
        assert (a["step_seconds"], b["step_seconds"]) == approx((2, 1), rel=0.1)
        assert (a["gpu_models"], a["torch_version"]) == ([scene.card.name], "2.11")
        changes = [change["text"] for change in result["changes"]]
        assert changes[0] == "NCCL_ALGO: Tree against not set."
        assert changes[-1].startswith("Only A had thermal_throttle: GPU 1")
    assert command.json("train~1")["incidents"] == []


def test_runs_are_counted_back_through_both_stores_and_each_only_once(command):
    first, second, third = record("one"), record("two"), record("three")
    command.keep(first, third)
    command.keep(second, third | {"since": third["since"] + 1}, watched=True)
    for against, name in (("last", "two"), ("last~1", "two"), ("last~2", "one")):
        runs = command.json("last", "--against", against)["runs"]
        assert [run["job_id"] for run in runs] == ["three", name]


def test_a_slurm_job_is_its_main_step(command):
    command.keep(record("slurm-7.0", total=900), record("slurm-7.1", total=5), record("slurm-8.0"))
    for name, step in (("7", "slurm-7.0"), ("7.1", "slurm-7.1")):
        runs = command.json("8", "--against", name)["runs"]
        assert [run["job_id"] for run in runs] == ["slurm-8.0", step]


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["a", "--against", "b"], "no job b is on record"),
        (["b", "--against", "a"], "no job b is on record"),
        (["a", "--against", "a"], "only 1 run is on record as a, and a run can't be set against"),
        (["a~3"], "only 1 run is on record as a"),
        (["--against", "a"], "give two jobs"),
        (["a", "--against", ""], "give two jobs"),
        (["a", "--agent", "nowhere"], "--agent: "),
        (["a", "--agent", f"127.0.0.1:{free_port()}"], "nothing listens at 127.0.0.1:"),
    ],
)
def test_what_cannot_be_compared_gets_its_cause(command, words, error):
    command.keep(record("a"))
    assert error in command.text(*words, status=2)


def test_any_two_records_compare_and_the_order_changes_no_fact(command):
    chance = Random(22)

    def any_run():
        lost = chance.choice([{}, {"host": 0.4}, {"input": 0.2, "exchange": 0.3}])
        found = breakdown(chance.choice([None, 1.0]), function="\x1b[2J", **lost)
        return {
            "gpus": chance.choice([0, 1, 2, 8]),
            "step": chance.choice([0.001, 1, 50]),
            "at": chance.choice([None, 0, 5, 2000]),
            "passes": chance.choice([None, 1, 4]),
            "found": chance.choice([None, found]),
            "nccl_settings": chance.choice([None, {}, {"NCCL_ALGO": "Ring"}]),
            **{name: chance.random() < 0.4 for name in ("silent", "prints_total", "step_restarts")},
        }

    for _ in range(40):
        one = command.compare(any_run(), any_run())
        other = command.json("b", "--against", "a")
        assert "\x1b" not in command.shown and "None" not in command.shown
        assert len(one["changes"]) == len(other["changes"])
        assert ("slower" in one["verdict"]) == ("times faster" in other["verdict"])


def test_a_resumed_run_is_not_faster_for_the_steps_that_it_did_not_make(command):
    resumed = record("a")
    resumed["since"] += 800
    resumed["periods"][0] |= {"since": resumed["since"], "seconds": 200}
    command.keep(resumed | {"gpu_hours": 200 / 3600}, record("b"))
    result = command.json("a", "--against", "b")
    assert result["verdict"].startswith("A is as fast as B") and "projected" in result["verdict"]
    assert result["runs"][0]["finish_gpu_hours"] == approx(1000 / 3600)
