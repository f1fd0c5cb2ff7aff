"""`--stop-on-hang`: when it acts, and which processes it ends."""

import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from gpuwhy.daemon.cli.watch import blocking, claims, process_tree, stop
from gpuwhy.daemon.cli.watch.evidence import MOST_KEPT, save_evidence
from gpuwhy.daemon.cli.watch.hang_timer import HangTimer
from gpuwhy.daemon.cli.watch.own_job import Command
from gpuwhy.daemon.cli.watch.process_tree import ProcessTree
from gpuwhy.daemon.cli.watch.stop import Stopper
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.findings import Diagnosis
from gpuwhy.model.mutes import Mute
from gpuwhy.model.snapshot import Snapshot
from tests.diagnosis.scene import SAMPLES_A_WINDOW, WINDOW, Scene, horovod, xid
from tests.diagnosis.stacks import ITEM, StackScene, calling
from tests.diagnosis.test_hang import waiting_for_rank_1
from tests.fleet.scene import Cluster
from tests.fleet.test_verdict import blocked
from tests.rig.cards import H100, SPINNING, TRAINING, WAITING
from tests.rig.node import until
from tests.watch.support import running, send
from tests.watch.test_tasks import claims_of


def state_of(scene, mutes=()):
    snapshot = Snapshot(scene.time, 1.7e9, mutes=mutes)
    return State(snapshot, scene.diagnosis, scene.settings, (snapshot,))


def counted(timer, scene, windows, **more):
    """At each poll, for how many seconds the hang has paged; None if there is none."""
    found = []
    for _ in range(round(windows * SAMPLES_A_WINDOW)):
        hangs = timer.follow(state_of(scene.run(0), **more))
        found.append(scene.time - hangs[0].since if hangs else None)
    return found


def test_the_count_begins_with_the_page():
    scene, timer = waiting_for_rank_1(), HangTimer()
    seconds = counted(timer, scene, 6)
    assert seconds[0] is None
    assert seconds[-1] == pytest.approx(scene.finding("collective_hang").age_seconds)


def test_a_warning_is_never_counted():
    scene = waiting_for_rank_1()
    scene.rank(1, cpu_cores=1.0)
    assert set(counted(HangTimer(), scene, 15)) == {None}
    assert scene.alarms() == ["straggler"]


def test_a_hang_that_has_ended_is_not_counted_while_its_finding_lingers():
    scene, timer = waiting_for_rank_1().steps(None), HangTimer()
    assert counted(timer, scene, 6)[-1]
    scene.load(scene.all, TRAINING).steps(1)
    assert counted(timer, scene, 0.5)[-1] is None and scene.alarms() == ["collective_hang"]
    scene.load(scene.all, SPINNING, pcie=7.5e7).load([1], WAITING).steps(None)
    assert next(one for one in counted(timer, scene, 14) if one is not None) == 0


def test_a_logs_word_alone_stops_no_job_that_trains():
    scene = Scene(H100, 4).job().steps(1)
    scene.load(scene.all, TRAINING).run(3).say(horovod(1))
    assert set(counted(HangTimer(), scene, 3)) == {None}
    assert "collective_stall" in [finding.code for finding in scene.raised]


def test_a_hang_counts_under_the_fault_that_has_paged_for_it():
    scene, timer = waiting_for_rank_1(), HangTimer()
    scene.events.append(xid(119, 1))
    assert counted(timer, scene, 6)[-1] and "collective_hang" not in scene.alarms()
    (paged,) = timer.follow(state_of(scene))
    assert paged.page.signs


def test_a_muted_hang_is_not_counted():
    mutes = (Mute("collective_hang", 2e9),)
    assert set(counted(HangTimer(), waiting_for_rank_1(), 6, mutes=mutes)) == {None}


def test_the_time_for_which_watch_was_suspended_is_not_counted():
    scene, timer = waiting_for_rank_1(), HangTimer()
    assert counted(timer, scene, 6)[-1]
    assert counted(timer, scene.run(10), 1)[0] == 0


class Ranks(set):
    """In place of a `ProcessTree`."""

    ended, survivors = False, ()

    def remember(self, _):
        pass

    def end(self, _):
        self.ended = True
        return list(self.survivors)


class Task:
    def __init__(self, scene, folder, claims=None):
        self.scene, self.said, self.answers, self.death = scene, [], [], None
        self.job_id = next(iter(scene.jobs))
        self.ranks = Ranks(worker.pid for job in scene.jobs.values() for worker in job.workers)
        self.stopper = Stopper(
            WINDOW, self.ranks, claims, folder, self.said.append, self.answers.append
        )

    def poll(self):
        if not self.death:
            self.sent = self.stopper.follow(state_of(self.scene))
            self.death = self.stopper.stop_if_due(self.job_id)

    def run(self, windows):
        for _ in range(windows * SAMPLES_A_WINDOW):
            self.scene.run(0)
            self.poll()
        return self


def test_the_page_announces_the_stop_and_the_death_has_its_cause(tmp_path):
    task = Task(waiting_for_rank_1(), tmp_path).run(6)
    (page,) = task.sent.diagnosis.findings
    assert "will stop the job in 30 s" in page.advice
    assert (task.death.cause, task.death.ranks) == (page.cause, [1])
    assert task.answers == ["stopping", "stopped"] and task.ranks.ended
    (folder,) = tmp_path.iterdir()
    assert str(folder) in task.death.evidence[1] and folder.stat().st_mode & 0o777 == 0o700
    assert "collective_hang" in (folder / "hang.txt").read_text()
    assert "ROOT Rank 1" in (folder / "hang.txt").read_text()


def test_a_job_is_stopped_though_nothing_can_be_saved_and_a_survivor_is_named(tmp_path):
    (tmp_path / "file").touch()
    task = Task(waiting_for_rank_1(), tmp_path / "file/hangs")
    task.ranks.survivors = [1001]
    evidence = " ".join(task.run(6).death.evidence)
    assert "Not a directory" in evidence and "PID 1001 outlived SIGKILL" in evidence


def test_a_job_with_no_process_below_watch_is_left_alone(tmp_path):
    task = Task(waiting_for_rank_1(), tmp_path)
    task.ranks.clear()
    assert not (task.run(8).death or task.answers or task.said)


def test_only_the_latest_evidence_is_kept(tmp_path):
    for number in range(MOST_KEPT):
        (tmp_path / f"20200101T0000{number:02}Z-node-1").mkdir()
    scene = waiting_for_rank_1().run(4)
    (paged,) = HangTimer().follow(state_of(scene))
    new = save_evidence(tmp_path, paged, state_of(scene))
    kept = sorted(tmp_path.iterdir())
    assert (len(kept), kept[0].name[13:15], kept[-1]) == (MOST_KEPT, "01", new)


def test_tasks_that_wait_follow_the_one_that_stops_and_one_that_trains_does_not(tmp_path):
    cluster, (*held, last) = blocked(Cluster(), 3), claims_of(tmp_path / "tasks", 4)
    scenes = zip(cluster.scenes.values(), held, strict=True)
    tasks = [Task(scene, tmp_path / "hangs", own) for scene, own in scenes]
    apart = Scene(H100, 2).job(world_size=4)
    apart = Task(apart.load(apart.all, TRAINING), tmp_path / "hangs", last)
    for _ in range(8 * SAMPLES_A_WINDOW):
        cluster.run(0)
        for task in tasks:
            task.poll()
    causes = [task.death.cause for task in tasks]
    assert causes == ["remote_rank", "blocked_on_lock", "remote_rank"]
    assert len(list((tmp_path / "hangs").iterdir())) == 1 and not apart.run(4).death
    assert apart.stopper.stop_if_due("train", failed=True)  # it has lost its peers after all


def test_a_task_whose_job_is_all_its_own_keeps_its_own_failure(tmp_path):
    first, second = claims_of(tmp_path, 2)
    assert Task(waiting_for_rank_1(), tmp_path / "hangs", first).run(6).death
    scene = Scene(H100, 2).job()
    task = Task(scene.load(scene.all, TRAINING), tmp_path / "hangs", second).run(1)
    assert task.stopper.stop_if_due("train", failed=True) is None


def test_a_task_that_was_never_seen_on_a_gpu_follows_when_it_fails(tmp_path):
    first, second = claims_of(tmp_path, 2)
    assert Task(waiting_for_rank_1(), tmp_path / "hangs", first).run(6).death
    task, command = Task(Scene(H100, 1).job(), tmp_path / "hangs", second), Command(1000, "python")
    task.scene.diagnosis = command.narrowed(Diagnosis(), Snapshot(0, 0))
    task.poll()
    assert not task.death and task.stopper.stop_if_due(command.job_id, failed=True)


def tasks_of(cluster, folder):
    shared = zip(cluster.scenes.values(), claims_of(folder, len(cluster.scenes)), strict=True)
    return [Task(scene, folder / "hangs", own) for scene, own in shared]


def stopped_within(windows, tasks):
    for _ in range(windows):
        for task in tasks:
            task.run(1)
    return any(task.death for task in tasks)


@pytest.mark.parametrize("nodes, each", [(1, 2), (2, 1), (2, 2)])
def test_a_rank_that_evaluates_is_left_alone_until_the_jobs_own_timeout(tmp_path, nodes, each):
    cluster = Cluster(nodes, each)
    cluster.wait(cluster.others(0), timeout=26 * WINDOW).stand([0], TRAINING, ITEM, cpu_seconds=1)
    tasks = tasks_of(cluster, tmp_path)
    assert not stopped_within(25, tasks)
    (page,) = tasks[-1].sent.diagnosis.findings
    assert page.severity == "critical" and "will not stop the job while" in page.advice
    assert stopped_within(4, tasks)


@pytest.mark.parametrize("has_folder", [True, False], ids=["own folder", "no launcher"])
def test_a_task_that_cannot_hear_of_other_nodes_waits_for_the_timeout(tmp_path, has_folder):
    cluster = Cluster(2, 2).wait([2, 3], timeout=27 * WINDOW).run(1)
    own = claims_of(tmp_path, 2)[1]
    (tmp_path / "came/0").unlink()
    task = Task(cluster.scenes["node2"], tmp_path / "hangs", own if has_folder else None)
    assert not task.run(25).death
    (page,) = task.sent.diagnosis.findings
    assert "will not stop the job while a rank on another node may be working" in page.advice
    assert task.run(4).death


def test_spawned_ranks_may_have_others_on_nodes_that_nothing_tells_of(tmp_path):
    scene = StackScene(H100, 2).job(launcher="spawn").load([0, 1], TRAINING).run(3)
    task = Task(scene.load([0, 1], WAITING).stand([0, 1], calling("barrier", 7)), tmp_path).run(6)
    assert not task.death and "another node may be working" in task.said[-1]


def test_a_deadlock_on_its_own_node_needs_no_word_from_the_others(tmp_path):
    assert Task(blocked(Cluster(), 3).scenes["node2"], tmp_path).run(6).death


def test_tasks_that_all_wait_are_stopped_before_their_timeout(tmp_path):
    cluster = Cluster(2, 1)
    tasks = tasks_of(cluster, tmp_path)
    assert not stopped_within(1, tasks)
    cluster.wait([0, 1], timeout=7200)
    assert not stopped_within(1, tasks)
    for claim in tmp_path.iterdir():  # which lapse by the real clock
        os.utime(claim, (0, 0))
    assert stopped_within(23, tasks)


def test_a_sweep_is_stopped_only_once_its_other_jobs_are_done(tmp_path):
    scene = Scene(H100, 4).job([0, 1]).job([2, 3], "other")
    scene.load(scene.all, TRAINING).run(3).load([0], SPINNING, pcie=7.5e7).load([1], WAITING)
    task = Task(scene, tmp_path).run(8)
    assert not task.death and len(task.said) == 1 and "another job" in task.said[0]
    del scene.jobs["other"]
    assert task.run(3).death


@pytest.fixture
def dead_mount():
    """A call that does not return."""
    mended = threading.Event()
    yield lambda *_, **__: mended.wait()
    mended.set()


def test_a_job_is_stopped_though_the_state_folder_never_answers(tmp_path, monkeypatch, dead_mount):
    monkeypatch.setattr(stop, "_SAVING_SECONDS", 0.01)
    monkeypatch.setattr(claims, "_ANSWER_SECONDS", 0.01)
    own, _ = claims_of(tmp_path, 2)
    with monkeypatch.context() as dead:
        for name in ("touch", "mkdir", "open"):
            dead.setattr(type(tmp_path), name, dead_mount)
        dead.setattr(os, "listdir", dead_mount)
        task = Task(waiting_for_rank_1(), tmp_path / "hangs", own).run(6)
    assert task.ranks.ended and "does not answer" in task.death.evidence[1]


def test_an_answer_that_came_too_late_is_not_taken_for_the_next():
    disk, late = blocking.Disk(0.2), threading.Event()
    for call in (late.wait, int):
        with pytest.raises(TimeoutError):
            disk.call(call)
    late.set()
    until("it is free", disk._runner.is_free)
    assert disk.call(lambda: "own") == "own"


def test_output_that_is_held_up_blocks_nothing_and_arrives_in_order(monkeypatch):
    mended, written, printer = threading.Event(), [], blocking.Printer()
    monkeypatch.setattr(blocking, "_PRINT_SECONDS", 0.01)
    monkeypatch.setattr(blocking, "_write", lambda text: mended.wait() and written.append(text))
    printer("first")
    printer("second")
    mended.set()
    until("both arrive", lambda: written == ["first", "second"])


STUBBORN = """
import os, signal, sys, time
for kind in ("plain", "deaf", "stopped", "forks"):
    if not os.fork():
        os.setsid()
        if kind == "deaf":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        elif kind == "stopped":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit("saved"))
        elif kind == "forks":
            signal.signal(signal.SIGTERM, lambda *_: os.fork())
        os.write(1, b"%d\\n" % os.getpid())
        if kind == "stopped":
            signal.raise_signal(signal.SIGSTOP)
        time.sleep(60)
        os._exit(0)
time.sleep(60)
"""


@pytest.mark.parametrize("launcher_is_gone", [False, True])
def test_every_process_of_the_command_ends_and_no_other(launcher_is_gone):
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with (
        subprocess.Popen(["sleep", "60"]) as neighbour,  # in the same group and session
        subprocess.Popen([sys.executable, "-c", STUBBORN], **pipes) as job,
    ):
        ranks = [psutil.Process(int(job.stdout.readline())) for _ in range(4)]
        try:
            until("one stops", lambda: psutil.STATUS_STOPPED in [one.status() for one in ranks])
            tree = ProcessTree(job.pid)
            tree.remember([neighbour.pid, *(rank.pid for rank in ranks if launcher_is_gone)])
            if launcher_is_gone:
                job.kill()
                job.wait()
            assert tree.end(0.5) == [] == running(ranks)
            assert job.communicate(timeout=10)[1] == b"saved\n"  # and no fork holds the pipe
            assert neighbour.poll() is None
        finally:
            send(ranks, signal.SIGKILL)
            job.kill()
            neighbour.kill()


def test_a_pid_that_has_been_given_out_again_is_not_signalled(monkeypatch):
    with subprocess.Popen(["sleep", "60"]) as heir:
        now = process_tree.read_stat("/proc", heir.pid)
        with monkeypatch.context() as earlier:
            earlier.setattr(process_tree, "read_stat", lambda *_: now._replace(started=1))
            tree = ProcessTree(heir.pid)
        tree.end(0)
        survived = heir.poll() is None
        heir.kill()
    assert survived
