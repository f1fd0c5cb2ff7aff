import itertools
import threading
from dataclasses import replace
from types import SimpleNamespace

from gpuwhy.collectors.protocol import Poll
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.live import CollectorRow, LiveFeed
from gpuwhy.daemon.outputs.log import LogOutput
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.daemon.publisher import MAX_WAITING, OutputRow, Publisher
from gpuwhy.model.findings import MAX_ACTIVE
from gpuwhy.model.fleet import Fleet
from gpuwhy.model.gpus import Driver
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import CollectorStatus, Snapshot
from tests.diagnosis.scene import horovod
from tests.rig.agent import until

HASTY, PATIENT = Config(interval=0.005), Config(interval=1)


def row(name, poll, arguments=lambda _: ()):
    return CollectorRow(name, lambda *_: SimpleNamespace(poll=poll), arguments)


def test_a_blocked_call_is_not_repeated_and_its_events_are_not_lost():
    gate, calls, snapshots = threading.Event(), [], []

    def blocking(_):
        calls.append(threading.current_thread())
        gate.wait()
        return Poll({}, (horovod(1),) if len(calls) == 1 else (), position={"line": len(calls)})

    feed = LiveFeed([row("logs", blocking)], {"logs": {"line": 0}}, itertools.count().__next__)
    snapshots += [feed.snapshot(HASTY) for _ in range(50)]
    assert "blocked for 49 s" in snapshots[-1].collectors[0].problem
    assert len(calls) == 1 and feed.positions == {"logs": {"line": 0}}
    gate.set()
    until("it goes on", lambda: snapshots.append(feed.snapshot(PATIENT)) or len(calls) > 2)
    assert len(set(calls)) == 1 and sum(len(snapshot.events) for snapshot in snapshots) == 1
    assert snapshots[-1].collectors[0].up
    feed.close()


def test_a_collector_that_raises_is_down_and_unread_until_it_works_again():
    divisor = [0]
    feed = LiveFeed([row("jobs", lambda _: Poll({"simulated": bool(1 // divisor[0])}))])
    (status,) = feed.snapshot(PATIENT).collectors
    assert "ZeroDivisionError" in status.problem and status.last_success is None
    divisor[0] = 1
    until("it is read", lambda: (now := feed.snapshot(PATIENT)).simulated and now.collectors[0].up)
    divisor[0] = 0
    until("its readings are dropped", lambda: not feed.snapshot(PATIENT).simulated)
    feed.close()


def test_a_collector_built_anew_by_a_reload_goes_on_from_the_last_position():
    built = []

    def build(interval):
        built.append(given := [])

        def poll(context):
            given.append(context.position)
            return Poll(position={"interval": interval})

        return SimpleNamespace(poll=poll)

    feed = LiveFeed([CollectorRow("logs", build, lambda config: (config.interval,))])
    feed.snapshot(Config(interval=1))
    until("it is rebuilt", lambda: feed.snapshot(Config(interval=2)) and built[1:] and built[1])
    assert [given[0] for given in built] == [None, {"interval": 1}]
    feed.close()


def test_a_blocked_output_holds_one_thread_stops_no_other_and_misses_nothing():
    gate, slow, quick = threading.Event(), [], []
    publisher = Publisher(
        [
            OutputRow(
                "disk", lambda: SimpleNamespace(publish=lambda s: gate.wait() and slow.append(s))
            ),
            OutputRow("other", lambda: SimpleNamespace(publish=quick.append)),
        ]
    )
    pipeline, brief = Pipeline(Settings()), Config(interval=0.05, diagnosis=Settings(0.1))
    states = [replace(pipeline.step(Snapshot(n, n)), config=brief) for n in range(20)]
    for state in states:
        publisher.publish(state)
    (failure,) = until("it is named", publisher.failures)
    assert failure.name == "disk" and "blocked" in failure.problem
    assert [thread.name for thread in threading.enumerate()].count("disk") == 1
    assert quick and not slow
    gate.set()
    publisher.close()
    until("both have all", lambda: slow == quick == states)


def test_an_output_blocked_for_long_is_still_given_every_finding():
    gate, given = threading.Event(), []
    output = SimpleNamespace(publish=lambda state: gate.wait() and given.append(state))
    publisher, pipeline = Publisher([OutputRow("disk", lambda: output)]), Pipeline(Settings())
    for second in range(5 * MAX_WAITING):
        events = (horovod(1),) if second == 5 else ()
        publisher.publish(pipeline.step(Snapshot(second, second, events=events)))
    gate.set()
    until("it has the last", lambda: given and given[-1].snapshot.time == second)
    assert len(given) <= MAX_WAITING + 1
    assert sum(len(state.diagnosis.raised) for state in given) == 1
    assert sum(len(state.diagnosis.cleared) for state in given) == 1
    publisher.close()


def test_an_output_that_fails_on_one_state_stays_down_and_stops_nothing():
    given = []

    def publish(state):
        if state.snapshot.time == 1:
            raise BrokenPipeError
        given.append(state.snapshot.time)

    publisher = Publisher([OutputRow("chat", lambda: SimpleNamespace(publish=publish))])
    pipeline = Pipeline(Settings())
    for second in range(5):
        publisher.publish(pipeline.step(Snapshot(second, second)))
    publisher.close()
    until("it has the others", lambda: given == [0, 2, 3, 4])
    (failure,) = publisher.failures()
    assert failure.name == "chat" and "BrokenPipeError" in failure.problem


def test_warming_up_begins_again_when_a_blocked_driver_first_answers():
    pipeline = Pipeline(Settings())

    def warming_up(second, state):
        return pipeline.step(Snapshot(second, second, driver=Driver(state))).diagnosis.warming_up

    assert warming_up(0, "starting") and not warming_up(200, "unresponsive")
    assert warming_up(201, "ok") and not warming_up(400, "ok")


def test_more_stalled_logs_than_can_be_shown_leave_the_worst():
    starting = [replace(horovod(1), file=f"/{n}", startup=True) for n in range(2 * MAX_ACTIVE)]
    events = (*starting, replace(horovod(1), file="/last"))
    findings = Pipeline(Settings()).step(Snapshot(0, 0, events=events)).diagnosis.findings
    assert len(findings) == MAX_ACTIVE
    assert [f.variant for f in findings if f.severity == "critical"] == ["/last"]


def test_a_collector_that_flaps_does_not_flood_the_log(capsys):
    pipeline, output = Pipeline(Settings()), LogOutput()
    for second in range(600):
        status = CollectorStatus("logs", second % 2 == 1, f"trouble {second}")
        output.publish(pipeline.step(Snapshot(second, second, collectors=(status,))))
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


def test_a_hubs_blocked_output_is_kept_no_old_rounds_of_reports():
    gate, given = threading.Event(), []
    output = SimpleNamespace(publish=lambda state: gate.wait() and given.append(state))
    publisher, pipeline = Publisher([OutputRow("disk", lambda: output)]), Pipeline(Settings())
    for second in range(20):
        state = pipeline.step(Snapshot(second, second, fleet=Fleet(current=True)))
        if second == 5:
            state = replace(state, diagnosis=replace(state.diagnosis, raised=("news",)))
        publisher.publish(replace(state, config=HASTY))
    gate.set()
    until("it has the last", lambda: given and given[-1].snapshot.time == 19)
    assert [state.snapshot.time for state in given[-2:]] == [5, 19] and len(given) <= 3
    publisher.close()
