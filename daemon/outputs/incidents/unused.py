"""The GPU-hours that were somebody's and were not used, beyond those that an incident lost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuwhy.collectors.digest import digest
from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents.dates import in_this_boot, stamp
from gpuwhy.daemon.outputs.incidents.lost_time import LostTime
from gpuwhy.daemon.outputs.incidents.recall import Recall
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.fleet import Fleet, NodeReport
from gpuwhy.model.jobs import Holder, UnusedGpu

_SAME_RECORD_SECONDS = 3600  # between two spells, so that a server's many pauses take few rows

_Key = tuple[Holder, str]  # and the kind


@dataclass
class _Spell:
    """Of one GPU."""

    counted_until: float  # uptime
    balance: float  # its seconds less those lost, which an incident may claim early or late
    lost: float  # all the seconds that incidents had been charged for the GPU by then


@dataclass
class _Account:
    """One holder's unused GPUs of one kind, on one node."""

    record: Json
    spells: dict[int, _Spell]


class UnusedRecords:
    """An agent says for how long a GPU has been unused, so a rare look at it loses nothing."""

    def __init__(self, lost: LostTime) -> None:
        self._lost = lost
        self._accounts: dict[str, dict[_Key, _Account]] = {}  # by node
        self._fleet: Fleet | None = None
        self._reports: dict[str, NodeReport] = {}

    @property
    def current(self) -> list[Json]:
        return [one.record for accounts in self._accounts.values() for one in accounts.values()]

    def follow(self, state: State, clock: Clock, recall: Recall) -> list[Json]:
        """Returns the records that have begun or ended."""
        news = []
        for node, time, unused in self._news(state):
            before, accounts = self._accounts.pop(node, {}), dict[_Key, _Account]()
            by_holder: dict[_Key, list[UnusedGpu]] = {}
            for one in unused:
                by_holder.setdefault((one.holder, one.kind), []).append(one)
            end = clock.uptime + time - state.snapshot.time
            for key, gpus in by_holder.items():
                known = before.pop(key, None)
                accounts[key] = known or _Account(_record(node, gpus, end, clock, recall), {})
                self._count(accounts[key], node, gpus, end, clock)
                news += [] if known else [accounts[key].record]
            news += (one.record for one in before.values())
            if accounts:
                self._accounts[node] = accounts
        return news

    def _news(self, state: State) -> Iterator[tuple[str, float, Sequence[UnusedGpu]]]:
        if not (fleet := state.snapshot.fleet):
            yield "", state.snapshot.time, state.snapshot.unused
        elif fleet is not self._fleet:
            self._fleet, before = fleet, self._reports
            self._reports = {node.name: node.report for node in fleet.nodes if node.report}
            for node, report in self._reports.items():
                if report is not before.get(node) and (report.unused or node in self._accounts):
                    yield node, report.time, report.unused
            yield from ((node, 0, ()) for node in self._accounts.keys() - self._reports.keys())

    def _count(
        self, account: _Account, node: str, gpus: Sequence[UnusedGpu], end: float, clock: Clock
    ) -> None:
        record, before = in_this_boot(account.record, clock), account.spells
        account.spells, seconds = {}, record["gpu_hours"] * 3600
        booked_until, each = record["last_seen"] - record["booted"], seconds / len(record["gpus"])
        for one in gpus:
            start, lost = end - one.seconds, self._lost.seconds[node, one.gpu]
            spell = before.get(one.gpu)
            if not spell or start > spell.counted_until:
                # A record that was recalled has the spell's beginning already.
                booked = not before and booked_until > start
                charged_until = self._lost.charged_until.get((node, one.gpu), -math.inf)
                begin = max(booked_until if booked else start, charged_until)
                spell = _Spell(begin, min(booked_until - start, each) if booked else 0, lost)
            balance = spell.balance + max(end - spell.counted_until, 0) - (lost - spell.lost)
            seconds += max(balance, 0) - max(spell.balance, 0)
            account.spells[one.gpu] = _Spell(max(end, spell.counted_until), balance, lost)
        last_seen = max(record["booted"] + end, record["last_seen"])
        account.record = record | {
            "gpus": sorted({*record["gpus"], *account.spells}),
            "gpu_hours": max(seconds, 0) / 3600,
            "last_seen": last_seen,
            "until": last_seen,
        }


def _record(node: str, gpus: Sequence[UnusedGpu], end: float, clock: Clock, recall: Recall) -> Json:
    holder, kind = gpus[0].holder, gpus[0].kind
    start = clock.booted + end - max(one.seconds for one in gpus)
    key = {"job_id": holder.job_id, "user": holder.user, "node": node, "kind": kind}
    earlier = recall.latest("unused", **{name: [value] for name, value in key.items()})
    if earlier and start - in_this_boot(earlier, clock)["last_seen"] < _SAME_RECORD_SECONDS:
        return earlier
    return {
        "id": digest(*key.values(), start),
        **key,
        **stamp(clock),
        "node": node or None,
        "nodes": [node] if node else [],
        "name": holder.name,
        "account": holder.labels.account,
        "namespace": holder.labels.namespace,
        "gpus": [one.gpu for one in gpus],
        "gpu_hours": 0.0,
        "since": start,
        "last_seen": start,
    }
