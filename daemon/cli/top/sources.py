"""Where `top` gets the node's status. Each source has a thread, so the keys always answer."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from threading import Event, Thread

from gpuwhy.collectors.requests import RequestCollector
from gpuwhy.daemon.cli.cluster.doubts import hidden
from gpuwhy.daemon.cli.cluster.hub import Hub
from gpuwhy.daemon.cli.doctor.ask import ask_any_status
from gpuwhy.daemon.cli.doctor.saved import SavedState
from gpuwhy.daemon.cli.doctor.watch import has_answered
from gpuwhy.daemon.cli.local_agent import Unusable
from gpuwhy.daemon.cli.top.view import REFRESH_SECONDS, View, count
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.live import LiveFeed
from gpuwhy.daemon.outputs.report import Json, hostname, report
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.parts import COLLECTORS
from gpuwhy.errors import UserError, internal_error
from gpuwhy.hostname import own_hostname
from gpuwhy.text import duration

_PATIENCE_SECONDS = 3.0
_FIRST_INTERVAL = 0.25  # until every collector has answered
_FIRST_POLLS = 3  # the jobs are found a poll after the GPUs, and their logs a poll after that
_LONGEST_START = 5.0
_LONGEST_LOOK = 1.5  # windows for which one frame waits for the stacks of a job that stands
_LISTS = ("findings", "recent_findings", "gpus", "jobs", "checks", "unchecked", "collectors")
_NO_MACHINE: Json = {
    **{key: [] for key in ("gpus", "checks", "collectors")},
    "driver": {"state": "", "version": "", "problem": ""},
    "interval_seconds": 60,  # a round of a large fleet
}


class Source:
    """Keeps the latest status, and knows its age."""

    def __init__(self) -> None:
        self.ready = Event()  # it has had its first say
        self.trouble = ""
        self._stopping = Event()
        self._thread = Thread(target=self._work, name="source", daemon=True)
        self._latest: tuple[View, float] | None = None  # and when it came
        self._steps: dict[str, tuple[object, float]] = {}  # by job: its step, and since when

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def view(self) -> View | None:
        if self._latest is None:
            return None
        view, came = self._latest
        # Either clock alone can hide an age: one may be set back, and the other began late.
        age = max(time.time() - view.status["time"], time.monotonic() - came)
        return replace(view, age=age, trouble=self.trouble)

    def _take(self, view: View) -> None:
        now = time.monotonic()
        if self._latest is None or view.status["time"] != self._latest[0].status["time"]:
            known, self._steps = self._steps, {}
            for job in view.status["jobs"]:
                step = count(job)
                last, since = known.get(job["job_id"], (None, now))
                self._steps[job["job_id"]] = step, since if step == last else now
            standing = {job: now - since for job, (_, since) in self._steps.items()}
            self._latest = replace(view, standing=standing), now
        self.trouble = ""

    def _work(self) -> None:
        try:
            self._follow()
        except Exception as error:  # a traceback would be drawn over
            self.trouble = internal_error(error)
        self.ready.set()

    def _follow(self) -> None:
        raise NotImplementedError


class AgentSource(Source):
    """Asks the running agent, and goes on asking when it does not answer."""

    def __init__(self, addresses: Sequence[Address], any_host: bool = False) -> None:
        super().__init__()
        self._addresses, self._any_host = addresses, any_host
        self.obstacles: dict[str, str] = {}  # what listens, and why it is of no use

    def _follow(self) -> None:
        while not self._stopping.is_set():
            self._ask()
            self.ready.set()
            self._stopping.wait(REFRESH_SECONDS)

    def _ask(self) -> None:
        obstacles = {}
        for address in self._addresses:
            subject = f"the agent on port {address.port}"
            try:
                status = ask_any_status(address, self._checked, _PATIENCE_SECONDS)
            except Unusable as error:
                obstacles[subject] = str(error)
                continue
            if status:
                self._take(View(status, from_agent=True))
                self._addresses = [address]
                if (view := self.view()) and not view.live:
                    obstacles[subject] = f"it has read nothing for {duration(view.age)}"
                self.obstacles = obstacles
                return
        self.obstacles = obstacles
        self.trouble = next(iter(obstacles.values()), "it is not running")

    def _checked(self, status: Json) -> Json:
        if not all(isinstance(entry, dict) for key in _LISTS for entry in status[key]):
            raise ValueError
        status |= {key: float(status[key]) for key in ("time", "interval_seconds")}
        here = status["hostname"] == own_hostname()
        if not (here or status["simulated"] or self._any_host):  # such as an SSH tunnel's end
            raise Unusable("it has another host name than this machine")
        return status


class HubSource(Source):
    """Asks the hub about one job or all, and goes on asking when it does not answer."""

    def __init__(self, hub: Hub, job: str | None) -> None:
        """Raises UserError unless the hub answers now."""
        super().__init__()
        self._hub, self._job = hub, job
        self._ask()
        self.start()

    def _follow(self) -> None:
        while not self._stopping.wait(REFRESH_SECONDS):
            try:
                self._ask()
            except UserError as error:
                self.trouble = str(error)

    def _ask(self) -> None:
        answer = self._hub.jobs(self._job)
        with self._hub.reading():
            # The age of its judgement counts, and no two machines' clocks need agree.
            made = {"time": time.time() - answer["age_seconds"]}
            status = answer | _NO_MACHINE | {"hidden": hidden(answer, "doctor")} | made
            self._take(View(status, from_agent=True, hub=str(self._hub)))


class OwnSource(Source):
    """Watches the node as the agent would, but has no outputs, and so writes nothing."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config = config

    def _follow(self) -> None:
        config, saved = self._config, SavedState.read(self._config)
        # It lets go of the GPUs on request, but only the agent may confirm that.
        reader = partial(RequestCollector, confirms=False)
        rows = [replace(r, build=reader) if r.name == "requests" else r for r in COLLECTORS]
        feed = LiveFeed(rows, saved.positions)
        pipeline = saved.pipeline(config.settings)
        unchecked = {one.subject: one.reason for one in saved.unchecked}
        if not config.logs.kernel:
            unchecked["the kernel log"] = "`logs.kernel` is turned off"
        began, due, answered = time.monotonic(), 0.0, 0
        try:
            while not self._stopping.is_set():
                state = pipeline.step(feed.snapshot(config, pipeline.diagnosis))
                now = state.snapshot.time
                answered += has_answered(state.snapshot)
                starting = answered < _FIRST_POLLS and now - began < _LONGEST_START
                looking = now - began < _LONGEST_LOOK * config.window and _awaits_stacks(state)
                if now >= due or not self.ready.is_set():
                    about = {"hostname": hostname(state), "interval_seconds": config.interval}
                    status = report(state) | about
                    self._take(View(status, False, watched=now - began, unchecked=unchecked))
                if starting:
                    self._stopping.wait(min(config.interval, _FIRST_INTERVAL))
                    continue
                if not looking:
                    self.ready.set()
                if now >= due:
                    due = now + REFRESH_SECONDS - config.interval / 2
                self._stopping.wait(max(now + config.interval - time.monotonic(), 0))
        finally:
            feed.close()


def _awaits_stacks(state: State) -> bool:
    """A job's ranks stand still, and a few more seconds may show for which of them."""
    if (looks := state.snapshot.stacks) is None:
        return False
    unreadable = {job for job, look in looks.items() if not any(p.frames for p in look.processes)}
    return any(
        status.running
        and status.job.size > 1
        and not (status.job.on_demand or status.waiting or status.job.job_id in unreadable)
        and not (status.pace and status.pace.step_seconds and not status.idle_since_start)
        and "computing" not in status.states.values()
        for status in state.diagnosis.jobs
    )


class EitherSource:
    """The agent from its first live answer on. Until then, `top` watches by itself."""

    def __init__(self, agent: AgentSource | None, own: OwnSource | None) -> None:
        self._agent, self._own = agent, own
        self._watching = False
        if agent:
            agent.start()

    @property
    def ready(self) -> bool:
        source = self._own if self._watching else self._agent
        return bool(source and source.ready.is_set())

    def view(self) -> View | None:
        agent, own = self._agent, self._own
        if agent and not agent.ready.is_set():
            return None
        view = agent.view() if agent else None
        # A demo that starts later does not take the place of real readings.
        if own and view and view.live and not (self._watching and view.status["simulated"]):
            own.stop()
            own, self._own, self._watching = None, None, False
        if own is None:
            return view
        if not self._watching:
            self._watching = True
            own.start()
        if own.ready.is_set() and own.view() is None:
            raise UserError(own.trouble)
        if (view := own.view()) and agent:
            return replace(view, unchecked={**agent.obstacles, **view.unchecked})
        return view
