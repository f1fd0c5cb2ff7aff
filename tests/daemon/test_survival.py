"""A bug of our own, or a log that cannot be written, must not end the agent."""

import signal
from dataclasses import replace
from types import SimpleNamespace

from gpuwhy.daemon.agent import Agent
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.log import LogOutput
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.daemon.publisher import OutputRow
from gpuwhy.diagnosis.history.node import NodeHistory
from gpuwhy.diagnosis.rules.registry import rules
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from tests.diagnosis.scene import horovod
from tests.rig.node import RTX4090, TRAINING, Node


def bug(*_):
    raise ZeroDivisionError


def test_a_rule_that_raises_is_reported_and_the_others_go_on(monkeypatch):
    pipeline = Pipeline(Settings())
    with monkeypatch.context() as patch:
        patch.setitem(rules(), "thermal_throttle", bug)
        state = pipeline.step(Snapshot(0, 0, events=(horovod(1),)))
    assert [finding.code for finding in state.diagnosis.findings] == ["collective_stall"]
    (status,) = state.snapshot.collectors
    assert (status.name, status.up) == ("diagnosis", False)
    assert "ZeroDivisionError" in status.problem and __name__ in status.problem
    assert pipeline.step(Snapshot(301, 301)).snapshot.collectors[0].up


def test_the_rules_go_on_if_the_analysis_of_jobs_raises(monkeypatch):
    monkeypatch.setattr("gpuwhy.diagnosis.engine.analyse_jobs", bug)
    state = Pipeline(Settings()).step(Snapshot(0, 0, events=(horovod(1),)))
    assert [finding.code for finding in state.diagnosis.findings] == ["collective_stall"]
    assert "ZeroDivisionError" in state.snapshot.collectors[0].problem


def test_readings_and_findings_outlast_a_diagnosis_that_raises(monkeypatch):
    pipeline = Pipeline(Settings())
    before = pipeline.step(Snapshot(0, 0, events=(horovod(1),))).diagnosis
    monkeypatch.setattr(NodeHistory, "take", bug)
    state = pipeline.step(Snapshot(1, 1))
    assert (state.diagnosis.findings, state.diagnosis.raised) == (before.findings, ())
    assert state.snapshot.time == 1 and state.snapshot.unchecked


def test_an_output_that_raises_is_logged_once_and_the_others_go_on(monkeypatch, capsys):
    handlers, seen = {}, []
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)

    def stop_at_the_third(state):
        seen.append(state)
        if len(seen) == 3:
            handlers[signal.SIGTERM](signal.SIGTERM, None)

    feed = SimpleNamespace(
        snapshot=lambda *_: Snapshot(len(seen), 0), close=lambda: None, positions={}
    )
    config = Config(listen=Address("127.0.0.1", 0), interval=0.5)
    outputs = [
        OutputRow("faulty", lambda: SimpleNamespace(publish=bug)),
        OutputRow("log", LogOutput),
        OutputRow("sound", lambda: SimpleNamespace(publish=stop_at_the_third)),
    ]
    assert Agent(lambda: config).run(feed, outputs) == 0
    assert [(s.name, s.up) for s in seen[-1].snapshot.collectors] == [("faulty", False)]
    assert set(seen[-1].output_seconds) >= {"faulty", "log", "sound"}
    assert capsys.readouterr().err.count("ZeroDivisionError") == 1


def test_its_own_log_may_be_on_a_full_disk():
    with Node(RTX4090, 1) as node:
        (node.dir / "agent.err").symlink_to("/dev/full")
        node.load([0], replace(TRAINING, clock=0.12, reasons=0x20))
        node.agent(window="1s").expect("thermal_throttle")
