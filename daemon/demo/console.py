"""What `gpuwhy demo` says on the terminal."""

import sys

from gpuwhy.colour import wants_colour
from gpuwhy.daemon.demo.simulation import Simulation
from gpuwhy.daemon.demo.stories import STORIES, Story
from gpuwhy.daemon.demo.tour import Tour
from gpuwhy.daemon.outputs.breakdown import breakdown_json
from gpuwhy.daemon.outputs.breakdown_text import breakdown_text
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.terminal import format_finding, heading, paragraph
from gpuwhy.model.findings import Finding

_SLOWER = "steps take"
_ADVICE = "No finding, as nothing has changed, so nobody is paged. But its profile says:"


class DemoConsole:
    """The output that tells each story as it plays."""

    def __init__(self, tour: Tour) -> None:
        self._tour = tour
        self._address = ""  # for another command to find it by
        self._playing: Simulation | None = None
        self._said: set[str] = set()  # in this story

    def welcome(self, url: str, speed: float, only: Story | None) -> None:
        self._address = url.partition("//")[2].rstrip("/")
        pace = f" Its clock runs up to {speed:g} times faster than yours." if speed > 1 else ""
        pick = "" if only else " It plays each story in turn; `gpuwhy demo --list` names them."
        _say(
            heading("gpuwhy demo: this node is SIMULATED"),
            paragraph(f"No real GPU is read; the diagnosis is the real one.{pace}{pick}"),
            "",
            f"  Status page  {url.rstrip('/')}/",
            f"  Metrics      {url.rstrip('/')}/metrics",
            "  Stop         Ctrl-C",
        )

    def publish(self, state: State) -> None:
        playing = self._tour.playing
        story = playing.story
        if playing is not self._playing:
            self._playing, self._said = playing, set()
            title = f"Story {STORIES.index(story) + 1} of {len(STORIES)}: {story.title}"
            _say("", heading(title), paragraph(story.seen), "", "Watching...")
        if playing.over and story.ending:
            self._once(story.ending)
        for finding in state.diagnosis.raised:
            _say("", self._describe(finding))
        if playing.age >= story.told and _SLOWER not in self._said:
            self._tell_step_time(state)
        for finding in state.diagnosis.cleared:
            _say(f"  {finding.code} has cleared.")
        if playing.age >= story.told and not (story.finding or state.diagnosis.findings):
            self._tell_no_finding(state)
        if (one := story.on_one_gpu) and playing.age >= story.told:
            self._once(
                "The same script was tried on one GPU. To see the two simulated runs side by side, "
                f"run this in another terminal: `gpuwhy report {story.job_id} --against "
                f"{one.job_id} --agent {self._address}`"
            )
        if self._tour.holding and story.finding:
            self._once("The problem continues, now at normal speed, so that Prometheus can see it.")

    def _tell_no_finding(self, state: State) -> None:
        """A job that never was fast gets advice, and pages nobody either."""
        profiles = [status.breakdown for status in state.diagnosis.jobs if status.breakdown]
        if not (slow := next((one for one in profiles if one.lines), None)):
            if not self._tour.playing.over:
                self._once("No finding. On a healthy node gpuwhy says nothing, and pages nobody.")
        elif _ADVICE not in self._said:
            self._once(_ADVICE)
            _say("", breakdown_text(breakdown_json(slow), indent="  "))

    def _tell_step_time(self, state: State) -> None:
        """A finding of heat comes before the steps have shown what it costs."""
        for finding in state.diagnosis.findings:
            if finding.evidence and finding.evidence[0].startswith(_SLOWER):
                self._said.add(_SLOWER)
                _say("", paragraph(f"{finding.code} adds: {finding.evidence[0]}.", "", "  "))

    def _describe(self, finding: Finding) -> str:
        """In full the first time; after that, only what is new."""
        if finding.code in self._said:
            again = f"{finding.code} again: {finding.summary}; {finding.evidence[-1]}."
            return paragraph(again, "", "  ")
        self._said.add(finding.code)
        return format_finding(finding, wants_colour(sys.stdout))

    def _once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            _say("", paragraph(text))


def _say(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)
