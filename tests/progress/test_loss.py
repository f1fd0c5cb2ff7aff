import argparse
import json

import pytest

from gpuwhy.collectors.log_formats.progress_scan import DivergenceScan
from gpuwhy.daemon.cli.commands import scan
from gpuwhy.daemon.cli.doctor.tables import job_lines
from gpuwhy.daemon.outputs.report import report
from gpuwhy.model.progress import Point
from tests.daemon.test_metrics import rendered, state_after
from tests.diagnosis.scene import Scene, words
from tests.progress.support import CASES, Job, bar, printed
from tests.rig.cards import H100, TRAINING

WITH_LOSS = [n for n, case in CASES.items() if case["training"] and "@LOSS@" in case["text"]]


def training():
    return Scene(H100, 2).job().load([0, 1], TRAINING).steps(1).run(2)


def logged(loss, norm, epoch):
    return f"{{'loss': {loss}, 'grad_norm': {norm}, 'learning_rate': 4.8e-05, 'epoch': {epoch}}}\n"


@pytest.fixture
def scanned(tmp_path, capsys):
    def scanned(text, as_json=True):
        (tmp_path / "log").write_text(text)
        code = scan.main(
            argparse.Namespace(files=[str(tmp_path / "log")], json=as_json, config=None)
        )
        out = capsys.readouterr().out
        return code, json.loads(out)["findings"] if as_json else out

    return scanned


@pytest.mark.parametrize("loss", ["nan", "inf", "-inf", "NaN"])
def test_it_names_the_step_and_clears_with_a_finite_loss(loss):
    scene = training()
    finding = scene.steps(1, loss=loss).raises_only("loss_diverged", 2)
    assert finding.summary.endswith("since step 61")
    assert "A checkpoint from step 60 or before" in words(finding)
    scene.steps(1).clears()


def test_skipped_steps_are_quiet():
    scene = training()
    for _ in range(5):
        scene.steps(1, loss="nan").run(0.3).steps(1).run(1)
    scene.stays_quiet()


def test_one_nan_that_every_rank_prints_is_quiet():
    training().steps(None).prints("step 61/1000000 | loss nan\n" * 8).stays_quiet(3)


def test_it_outlasts_a_restart_with_a_sparse_log():
    scene = training()
    scene.steps(1, loss="nan").raises_only("loss_diverged")
    scene.printers.clear()
    scene.logs["train"] = type(scene.logs["train"])(("train.log",))
    assert scene.restart().run(8).alarms() == ["loss_diverged"]


@pytest.mark.parametrize(("loss", "shown", "value"), [(2.5, "2.5", "2.5"), ("nan", "NaN", "NaN")])
def test_the_figures_wherever_jobs_are_listed(loss, shown, value):
    state = state_after(Scene(H100, 2).job().load([0, 1], TRAINING).steps(0.5, loss=loss), 40)
    jobs = json.loads(json.dumps(report(state)["jobs"], allow_nan=False))
    assert job_lines(jobs)[0].endswith(f"/1000000, 0.50 s a step, loss {shown}, 138.9 h left")
    hung = job_lines(jobs, [{"job_id": "train", "code": "collective_hang"}])
    assert hung[0].endswith(f"was 0.50 s a step, loss {shown}")
    assert 'gpuwhy_job_step_seconds{job_id="train"} 0.5\n' in rendered(state)
    assert f'gpuwhy_job_loss{{job_id="train"}} {value}\n' in rendered(state)


@pytest.mark.parametrize("case", WITH_LOSS)
def test_scan_finds_the_step_in_each_format(case):
    losses = DivergenceScan()
    for step in range(1, 60):
        losses.feed(printed(case, step, "0.5" if step < 40 else "nan").encode())
    divergence = losses.finish()
    points = divergence.first, divergence.last_good
    assert [point.step or point.epoch for point in points] == [40, 39]


def test_scan_finds_the_step_in_the_middle_of_a_long_log(scanned):
    def loss(step):
        return "nan" if step >= 31_234 or 900 < step < 910 else "0.5"

    text = "".join(printed("plain", step, loss(step)) for step in range(120_000))
    code, report = scanned(text, as_json=False)
    assert code == 1
    assert "since step 31234" in report and "step 31233" in report


def test_scan_is_quiet_on_a_run_that_recovered(scanned):
    losses = ["0.5"] * 5 + ["nan"] * 20 + ["0.5"]
    assert scanned("".join(printed("plain", *one) for one in enumerate(losses))) == (0, [])


def test_a_trainer_that_prints_nan_as_zero(scanned):
    rows = [(1.2, 0.9, 0.44), (0.6, "nan", 0.45), *((0.0, "nan", n / 100) for n in (46, 47, 48))]
    _, (finding,) = scanned("".join(logged(*row) for row in rows))
    assert finding["summary"].endswith("since epoch 0.46")
    assert "from epoch 0.44 or before" in finding["remedy"]


@pytest.mark.parametrize(("loss", "norm"), [(2.4, "nan"), (0.0, 0.7)])
def test_loss_scaling_and_a_true_zero_are_quiet(scanned, loss, norm):
    assert scanned("".join(logged(loss, norm, n / 10) for n in range(9))) == (0, [])


def test_megatron_counts_nan_and_omits_the_loss(scanned):
    line = " iteration {}/ 5000 | loss scale: 1.0 | number of nan iterations:  10 |\n"
    _, (finding,) = scanned(printed("megatron", 10) + "".join(map(line.format, (20, 30, 40))))
    assert finding["summary"].endswith("since step 20")


def test_a_bar_that_turns_to_nan_among_many_frames_gives_that_step():
    frames = (bar(n, 1000, postfix=f", loss={'nan' if n >= 120 else 0.5}") for n in range(100, 145))
    job = Job().prints("".join(frames))
    divergence = job.latest.divergence
    assert (divergence.last_good.step, divergence.first.step, job.latest.step) == (119, 120, 144)


def test_losses_from_a_buffer_are_not_given_the_bars_later_step():
    job = Job().prints(bar(900, 1000))
    job.prints(logged(1.2, 0.9, 0.1) + logged(0.0, "nan", 0.2) + logged(0.0, "nan", 0.3), 1, "out")
    divergence = job.latest.divergence
    assert (divergence.last_good, divergence.first) == (Point(None, 0.1), Point(None, 0.2))


@pytest.mark.parametrize("case", ["keras", "keras_2"])
def test_a_running_mean_shows_divergence_only_once_the_next_epoch_is_nan_too(case):
    scene = Scene(H100, 1).job().load([0], TRAINING).prints(printed(case, 7)).run(0)
    for step in range(8, 30):
        scene.prints(printed(case, step, "nan")).run(0)
    finding = scene.finding("loss_diverged")
    assert finding.cause == "nan_mean" and "or one bad batch" in finding.summary
    for step in range(1, 40):
        scene.prints(printed(case, step, "nan")).run(0)
    assert scene.finding("loss_diverged").cause == "nan_loss"
