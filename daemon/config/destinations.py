"""The `notify` section. A URL is a secret, so no error here quotes one."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

from gpuwhy.collectors.digest import digest
from gpuwhy.daemon.config import values
from gpuwhy.model.findings import SEVERITIES, Blame, Severity

MAX_DESTINATIONS = 64
_URL = re.compile(r"([A-Za-z][A-Za-z0-9]{1,31})://.{0,4000}")


@dataclass(frozen=True)
class Destination:
    """Where to send messages, and about what."""

    url: str = field(default="", repr=False)
    url_file: str = ""
    severity: Severity = "critical"  # and worse
    users: tuple[str, ...] = ()  # empty for all, and the node
    blame: tuple[Blame, ...] = ()  # empty for all
    finished: bool = False

    @cached_property
    def key(self) -> str:
        """Names it in the state folder."""
        return digest(self.url or self.url_file)

    def is_for(self, user: str | None) -> bool:
        """It hears of this user's jobs. None stands for the node alone."""
        return not self.users or user in self.users

    def name(self, index: int) -> str:
        """For a person, given its place in the list."""
        return f"destination {index + 1} ({self.url.partition(':')[0] or 'url_file'})"


def fingerprint(destinations: Iterable[Destination]) -> str:
    """The same for hubs that send the same messages; too short to help anyone guess a URL."""
    routes = sorted((d.key, d.severity, d.users, d.blame, d.finished) for d in destinations)
    return digest(routes)[:4] if routes else ""


def read_url(value: object) -> str:
    url = value.strip() if isinstance(value, str) else ""
    if not (_URL.fullmatch(url) and url.isprintable()):
        raise ValueError("expected one URL on one line, such as ntfys://ntfy.sh/TOPIC")
    return url


def _url_file(value: object) -> str:
    if "://" in str(value):
        raise ValueError("expected the path of a file; a URL goes under 'url'")
    return os.path.abspath(values.path(value))


_FIELDS = values.section(
    {
        "url": read_url,
        "url_file": _url_file,
        "severity": values.one_of("severity", SEVERITIES),
        "users": values.several(values.name_or_id),
        "blame": values.several(values.one_of("blame", get_args(Blame))),
        "finished": values.switch,
    }
)


def _destination(value: object) -> Destination:
    entry = {"url": value} if isinstance(value, str) else values.mapping(value)
    if not all(re.fullmatch(r"[A-Za-z_-]{1,12}", str(key)) for key in entry):
        raise ValueError("expected lines such as 'url: \"...\"', with the URL in quotes")
    destination = Destination(**_FIELDS(entry))
    if bool(destination.url) == bool(destination.url_file):
        raise ValueError("each destination needs either url or url_file")
    return destination


read_destinations = values.several(_destination, MAX_DESTINATIONS)
