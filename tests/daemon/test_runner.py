import threading

from gpuwhy.collectors.protocol import Poll
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.daemon.runner import Poller, Turn
from gpuwhy.log import Narrator, configure_logging
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import CollectorStatus, Snapshot
from tests.diagnosis.scene import horovod


def test_a_blocked_call_is_not_repeated_and_its_events_are_not_lost():
    poller, gate, calls = Poller("logs", object, 0), threading.Event(), []

    def blocking(_):
        calls.append(threading.current_thread())
        gate.wait()
        return Poll(len(calls), (horovod(1),) if len(calls) == 1 else ())

    for now in range(50):
        poller.poll(Turn(now, 0.001, 5), (), blocking)
    assert "blocked for 49 s" in poller.status(Turn(49, 0, 5)).problem
    gate.set()
    while poller.latest.value < 2:
        poller.poll(Turn(50, 5, 5), (), blocking)
    assert len(set(calls)) == 1 and len(poller.take_events()) == 1
    assert poller.status(Turn(50, 0, 5)).up
    poller.stop()


def test_a_collector_that_raises_is_down_until_it_works_again():
    poller, turn = Poller("jobs", object, 0), Turn(0, 30, 60)
    poller.poll(turn, (), lambda _: Poll(1 // 0))
    assert "ZeroDivisionError" in poller.status(turn).problem
    assert poller.status(turn).last_success is None
    poller.poll(turn, (), lambda _: Poll(7))
    assert poller.status(turn).up and poller.latest.value == 7
    poller.stop()


def test_a_collector_that_flaps_does_not_flood_the_log(capsys):
    configure_logging()
    pipeline, narrator = Pipeline(Settings()), Narrator()
    for second in range(600):
        status = CollectorStatus("logs", second % 2 == 1, f"trouble {second}")
        narrator.tell(pipeline.step(Snapshot(second, second, collectors=(status,))))
    assert len(capsys.readouterr().err.splitlines()) == 4


def test_a_step_of_the_wall_clock_changes_no_finding():
    def codes(wall_clock):
        pipeline, events = Pipeline(Settings()), {5: (horovod(1),)}
        snapshots = (Snapshot(t, wall_clock(t), events=events.get(t, ())) for t in range(200))
        return [len(pipeline.step(snapshot).diagnosis.findings) for snapshot in snapshots]

    steady = codes(lambda t: 1e9 + t)
    assert 0 < sum(steady) < 190
    for step in (-1e6, 1e6):
        assert codes(lambda t, step=step: 1e9 + t + step * (t > 20)) == steady
