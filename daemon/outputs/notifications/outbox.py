"""`notifications.json` in the state folder: who has been told of what, and what is still to send.

Both are written in one step, so after `kill -9` a message is either pending or made again.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpuwhy.atomic import replace_file, set_aside
from gpuwhy.daemon.outputs.notifications.migration import from_version_1, from_version_2
from gpuwhy.decoding import Invalid, decode, encode
from gpuwhy.hostname import own_hostname
from gpuwhy.model.findings import Severity

VERSION = 3
FILE = "notifications.json"

# "ended" is an incident's end, and "finished" a job's, good or bad.
Kind = Literal["opened", "worse", "ended", "finished", "test"]


@dataclass(frozen=True)
class Message:
    """One notification. A job's text in it is `quoted`, for the sender to render."""

    kind: Kind
    severity: Severity
    title: str
    body: str
    incident: str = ""  # the same in each message about it
    destination: str = ""  # its key, never its URL
    id: str = ""
    owner: str = ""  # of its job; empty if unknown
    private_body: str = ""  # with the job's exception messages, if there are any
    trackers_only: bool = False  # an end that is no news to a person
    particulars: str = ""  # follow its title in a digest, to tell jobs of one name apart
    subject: str = ""  # at a hub: as `incident`, but the same at every hub
    code: str = ""  # of its finding
    nodes: tuple[str, ...] = ()  # at a hub: those that it is about, for a digest's title


@dataclass
class Incident:
    """An open finding that somebody has been told of."""

    id: str  # of the finding with which it began
    finding_id: str
    code: str
    job_id: str
    gpus: tuple[int, ...]
    headline: str
    summary: str
    since: float
    muted: bool = False
    told: dict[str, Severity] = field(default_factory=dict)  # the worst, by destination
    owner: str = ""
    private_summary: str = ""
    boot_id: str = ""  # with `booted`, the clock by which `since` is dated
    booted: float = 0.0
    node: str = ""  # at a hub: the culprit's
    subject: str = ""  # as in `Message`


@dataclass
class SeenJob:
    """A job whose end somebody wants to hear of."""

    label: str
    user: str
    end: Message | None = None  # what is known of it so far
    died: bool = False
    told: list[str] = field(default_factory=list)  # destinations that got its death as an incident
    pids: tuple[int, ...] = ()
    nodes: tuple[str, ...] = ()  # at a hub: where it runs


@dataclass
class Outbox:
    """The file's content."""

    incidents: dict[str, Incident] = field(default_factory=dict)  # by the finding's key
    ended: list[str] = field(default_factory=list)  # ids of the latest findings that did
    jobs: dict[str, SeenJob] = field(default_factory=dict)  # by job_id
    pending: list[Message] = field(default_factory=list)  # oldest first
    # Begins each incident's key in a tracker. It is kept, as a new container has a new name.
    node: str = field(default_factory=own_hostname)
    version: int = VERSION


def load_outbox(state_dir: Path) -> tuple[Outbox, str]:
    """With the problem, if the file can't be used. Then it is set aside."""
    path = state_dir / FILE
    try:
        document = json.loads(path.read_bytes())
        if document["version"] == 1:
            document = from_version_1(document)
        if document["version"] == 2:
            document = from_version_2(document)
        if document["version"] == VERSION:
            return decode(Outbox, document, limited=False), ""
    except (FileNotFoundError, NotADirectoryError):
        return Outbox(), ""
    except (OSError, Invalid, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        pass
    problem = f"{path} is unreadable, corrupt or from a newer gpuwhy"
    try:
        aside = set_aside(path)
    except OSError:
        return Outbox(), f"{problem}, and is ignored"
    return Outbox(), f"{problem}, and was set aside as {aside.name}"


def outbox_bytes(outbox: Outbox) -> bytes:
    return json.dumps(encode(outbox)).encode()


def save_outbox(state_dir: Path, content: bytes) -> None:
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Syncing can take seconds while a job saves its weights.
    replace_file(state_dir / FILE, content, mode=0o600, sync=False)
