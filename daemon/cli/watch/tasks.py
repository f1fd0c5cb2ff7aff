"""Where each task of a job runs under its own `watch`, one of them speaks: the one that knows most.

A task that knows a cause speaks at once. One that may only wait for another, or echo it, first
gives the others time, and speaks if none has. Whatever goes wrong here, a message is sent twice
rather than never.
"""

from collections.abc import Iterator
from dataclasses import replace

from gpuwhy.daemon.cli.watch.claims import Claims, wait_for
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.catalogue import findings_with
from gpuwhy.diagnosis.deaths import is_hardware_fault
from gpuwhy.diagnosis.fleet.kinds import DEATHS, distance, is_slowness
from gpuwhy.hostname import own_hostname
from gpuwhy.model.findings import SEVERITIES, Finding, JobStatus
from gpuwhy.model.settings import AFTERMATH

_ECHO = 3  # the greatest distance from a cause
# By distance, for how long a task leaves the word to others: in windows while its command runs, as
# a rank that sleeps is judged later than those that wait for it; and in seconds once it has ended.
_HOLD_WINDOWS = (0, 1, 1, 10)
_HOLD_SECONDS = (0, 3, 4, 8)
_CRITICAL_HOLD = 2  # windows, at most
_FRESH = 2  # windows for which a claim outlasts its trouble, as the others' findings linger
_SENDING_SECONDS = 12  # that the others wait for the one that speaks of the end
_TOLD, _TOLD_SO_FAR = "told", "told so far"  # of a death: by a task that has ended, or has not


def explains_an_end(finding: Finding) -> bool:
    broke = bool(finding.signs) and finding.severity == "critical"
    return finding.code in DEATHS or finding.fatal or broke


class Speaker:
    """Cuts each state down to what this task is to send."""

    def __init__(self, claims: Claims, window: float) -> None:
        self._claims, self._window = claims, window
        self._first_seen: dict[str, float] = {}  # by finding's id
        self._spoken: set[str] = set()  # findings' ids
        self._sent: tuple[Finding, ...] = ()
        self._latest: JobStatus | None = None
        self._tells_the_end = False

    def while_running(self, state: State, job_id: str) -> State:
        """`job_id` is the command's latest job, whose end is told when the command's is."""
        now, findings = state.snapshot.time, state.diagnosis.findings
        self._first_seen = {f.id: self._first_seen.get(f.id, now) for f in findings}
        self._spoken &= self._first_seen.keys()
        self._claims.keep_alive()
        for finding in findings:
            hold = _HOLD_WINDOWS[_distance(finding)]
            hold = min(hold, _CRITICAL_HOLD) if finding.severity == "critical" else hold
            waited = now - self._first_seen[finding.id] >= hold * self._window
            # An error that the job may survive is no reason to keep quiet about its death.
            is_end = explains_an_end(finding) and finding.code != "job_error"
            if (waited or finding.id in self._spoken) and self._claim(finding, is_end):
                self._spoken.add(finding.id)
        return self._as_sent(state, job_id)

    def at_the_end(self, state: State, job_id: str, told_to_stop: bool) -> State:
        """It may wait for the other tasks, for some seconds."""
        ends, claims = list(filter(explains_an_end, state.diagnosis.findings)), self._claims
        end = min(ends, key=lambda one: (one.id not in self._spoken, _distance(one)), default=None)
        claims.leave(failed=end is not None)
        if end is None:
            wait_for(claims.all_came, _HOLD_SECONDS[_ECHO] - claims.age)
            self._tells_the_end = claims.all_finished() and claims.take("finished")
            return self._as_sent(state, job_id)
        # The task that has told of a hang tells how it ended. And SIGKILL soon follows SIGTERM.
        has_the_word = any(one.code in findings_with("job_wide") for one in self._sent)
        hold = 0 if has_the_word else _HOLD_SECONDS[_distance(end)] / (1 + told_to_stop)
        wait_for(self._was_told, hold)
        if self._claim(end, is_end=True) or end.id in self._spoken or self._steps_in(end):
            self._tells_the_end = True
            self._spoken.add(end.id)
        return self._as_sent(state, job_id)

    def sent_so_far(self) -> None:
        if any(explains_an_end(one) and one.code != "job_error" for one in self._sent):
            self._claims.take(_TOLD_SO_FAR, _FRESH * self._window)

    def sent_all(self) -> None:
        """The tasks that have ended may now leave, and so make the scheduler end this one."""
        if self._tells_the_end:
            self._claims.take(_TOLD)

    def _was_told(self) -> bool:
        return self._claims.has(_TOLD) or self._claims.has(_TOLD_SO_FAR, _FRESH * self._window)

    def _steps_in(self, end: Finding) -> bool:
        """The task that took the word may have been killed, or be cut off from the receiver."""
        if not self._may_speak(end) or wait_for(self._was_told, _SENDING_SECONDS):
            return False
        return self._claims.take("second try")

    def _may_speak(self, finding: Finding) -> bool:
        """Where the tasks share no folder, what all of them see is left to two."""
        return _distance(finding) < 2 or self._claims.has_first_or_last()

    def _claim(self, finding: Finding, is_end: bool) -> bool:
        # An echo of a death may come as late as a collective's timeout.
        is_late = is_end and _distance(finding) == _ECHO and self._claims.has(_TOLD)
        if is_late or not self._may_speak(finding):
            return False
        own, *needless = _names(finding, is_end)
        lasts = (AFTERMATH if is_end else _FRESH) * self._window
        if (won := self._claims.take(own, lasts)) or finding.id in self._spoken:
            for name in needless:
                self._claims.take(name, lasts)
        return won

    def _as_sent(self, state: State, job_id: str) -> State:
        """Until its end is this task's to tell, the job runs. Earlier ones are the first task's."""
        diagnosis = state.diagnosis
        own = (one for one in diagnosis.jobs if one.job.job_id == job_id)
        self._latest = latest = next(own, self._latest)
        jobs = [one for one in diagnosis.jobs if one.job.job_id != job_id and self._claims.is_first]
        findings = tuple(one for one in diagnosis.findings if one.id in self._spoken)
        if latest:
            jobs.append(latest if self._tells_the_end else replace(latest, running=True))
            # Or a hang would be told as over, when its job has only been killed.
            if not (latest.running or self._tells_the_end or any(map(explains_an_end, findings))):
                findings = self._sent
        self._sent = findings
        sent = replace(diagnosis, findings=findings, raised=findings, jobs=tuple(jobs))
        return replace(state, diagnosis=sent)


def _distance(finding: Finding) -> int:
    of_the_job = finding.code in findings_with("job_wide") and not is_hardware_fault(finding)
    return distance(finding) if of_the_job else 0


def _names(finding: Finding, is_end: bool) -> Iterator[str]:
    """Of its claim, and then of those that it makes needless: the vaguer, and the milder."""
    own, milder = _distance(finding), SEVERITIES[SEVERITIES.index(finding.severity) :]
    of_the_node = is_hardware_fault(finding) or not finding.job_id
    what = (own_hostname(), finding.code, finding.variant) if of_the_node else (finding.code,)
    place = finding.location and finding.location.place
    if own == 0:  # two tasks can have two faults
        yield from (f"{what} {finding.cause} {finding.ended_by} {place} {one}" for one in milder)
    if is_end:
        yield from (f"end {far}" for far in range(max(own, 1), _ECHO + 1))
        return
    is_a_stop = finding.code in (*findings_with("stops_steps"), "straggler", "job_error")
    topic = "stopped" if is_a_stop else "slow" if is_slowness(finding) else finding.code
    yield from (f"{topic} {far} {one}" for far in range(max(own, 1), _ECHO + 1) for one in milder)
