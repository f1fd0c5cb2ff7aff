"""The configuration file: its keys, defaults and checks."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast, get_args

from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.clients import Agents, Prometheus, read_agents, read_prometheus
from gpuwhy.daemon.config.destinations import Destination, read_destinations
from gpuwhy.daemon.config.thresholds import in_windows, read_thresholds
from gpuwhy.daemon.config.values import Address, Reader
from gpuwhy.daemon.config.yaml_file import parse_yaml, read_limited
from gpuwhy.diagnosis.catalogue import FINDINGS
from gpuwhy.errors import UserError
from gpuwhy.model.events import PatternKind, UserPattern
from gpuwhy.model.settings import Settings
from gpuwhy.text import printable

MAX_PATTERNS = 64
HUB_ADDRESS = Address("127.0.0.1", 19474)


def _default_state_dir() -> Path:
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given.split(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "gpuwhy")


@dataclass(frozen=True)
class Logs:
    """The `logs` section: which logs to follow, and what else to look for in them."""

    paths: tuple[str, ...] = ()
    discover: bool = True
    kernel: str | None = "/dev/kmsg"
    patterns: tuple[UserPattern, ...] = ()


@dataclass(frozen=True)
class HostRoots:
    """The `host` section: where /proc and /sys are mounted."""

    procfs: str = "/proc"
    sysfs: str = "/sys"


@dataclass(frozen=True)
class Network:
    """The `network` section."""

    exclude: tuple[str, ...] = ()  # devices, as globs


@dataclass(frozen=True)
class Dcgm:
    """The `dcgm` section: whether to serve dcgm-exporter's metric names too."""

    enabled: bool = False
    host_label: str = "Hostname"


@dataclass(frozen=True)
class Stacks:
    """The `stacks` section."""

    enabled: bool = True


@dataclass(frozen=True)
class Recordings:
    """The `recordings` section: how much room they may take."""

    max_bytes: int = 64 * 2**20  # of all of them together; 0 saves none


@dataclass(frozen=True)
class History:
    """The `history` section: the caps on the store of incidents and jobs."""

    keep: float = 90 * 86400.0  # seconds
    max_bytes: int = 256 * 2**20


@dataclass(frozen=True)
class Operators:
    """The `operators` section: who sees every user's jobs, beside root."""

    group: str | None = None  # its name or number


@dataclass(frozen=True)
class Config:
    """The whole configuration, checked."""

    listen: Address = field(default_factory=lambda: Address("127.0.0.1", 19473))
    web_config_file: str | None = None
    external_url: str | None = None
    hub: values.LoginUrl | None = None  # that the commands ask
    operators: Operators = field(default_factory=Operators)
    interval: float = 1.0
    state_dir: Path = field(default_factory=_default_state_dir)
    logs: Logs = field(default_factory=Logs)
    host: HostRoots = field(default_factory=HostRoots)
    network: Network = field(default_factory=Network)
    diagnosis: Settings = field(default_factory=Settings)
    stacks: Stacks = field(default_factory=Stacks)
    recordings: Recordings = field(default_factory=Recordings)
    history: History = field(default_factory=History)
    dcgm: Dcgm = field(default_factory=Dcgm)
    notify: tuple[Destination, ...] = ()
    prometheus: Prometheus = field(default_factory=Prometheus)
    agents: Agents = field(default_factory=Agents)

    @property
    def window(self) -> float:
        """Rules judge shares of samples, so a window is stretched to hold at least two."""
        return max(self.diagnosis.window, 2 * self.interval)

    @property
    def slow_interval(self) -> float:
        """For what is costly to read, or changes slowly."""
        return self.window / 2

    @property
    def longest_wait(self) -> float:
        """For one collector or output. All the waits fit in the two seconds that SIGTERM gets."""
        return min(self.interval / 5, 0.1)

    @property
    def stale_after(self) -> float:
        """How long a call may block before it counts as failing."""
        return max(4 * self.interval, self.window / 4)

    @property
    def settings(self) -> Settings:
        return replace(self.diagnosis, window=self.window)


def load_config(path: str | Path | None) -> Config:
    """The configuration in the file at `path`, or the defaults without one."""
    return Config() if path is None else parse_config(read_limited(path), printable(str(path)))


def parse_config(data: bytes, source: str) -> Config:
    try:
        config = cast(Config, _CONFIG(parse_yaml(data, source)))
        thresholds = in_windows(config.diagnosis.thresholds, config.window)
        return replace(config, diagnosis=replace(config.diagnosis, thresholds=thresholds))
    except ValueError as error:
        raise UserError(f"{source}: {error}") from None


def _section(build: Callable[..., object], readers: Mapping[str, Reader]) -> Reader:
    read = values.section(readers, nullable=("kernel",), hint=_belongs_elsewhere)
    return lambda value: build(**read(value))


def _belongs_elsewhere(key: object) -> str:
    homes = [name for name, (_, readers) in _SECTIONS.items() if key in readers]
    return f", and '{key}' belongs under '{homes[0]}'" if homes else ""


def _pattern(
    name: str = "", kind: str = "", contains: str = "", regex: str | None = None
) -> object:
    from gpuwhy.collectors.log_formats.custom import check_pattern  # slow, and seldom needed

    if not (name and kind and contains):
        raise ValueError("each pattern needs a name, a kind and contains")
    pattern = UserPattern(name, cast(PatternKind, kind), contains, regex)
    try:
        check_pattern(pattern)
    except ValueError as error:
        raise ValueError(f"{printable(name, 60)}: {printable(str(error))}") from None
    return pattern


_PATTERN = _section(
    _pattern,
    {
        "name": values.text,
        "kind": values.one_of("kind", get_args(PatternKind)),
        "contains": values.text,
        "regex": values.text,
    },
)
_SECTIONS: dict[str, tuple[Callable[..., object], dict[str, Reader]]] = {
    "operators": (Operators, {"group": values.name_or_id}),
    "logs": (
        Logs,
        {
            "paths": values.several(values.path),
            "discover": values.switch,
            "kernel": lambda value: None if value in (None, False) else values.path(value),
            "patterns": values.several(_PATTERN, MAX_PATTERNS),
        },
    ),
    "host": (HostRoots, {"procfs": values.path, "sysfs": values.path}),
    "network": (Network, {"exclude": values.several(values.text)}),
    "diagnosis": (
        Settings,
        {
            "window": values.duration(0.1, 3600),
            "disable": values.several(values.one_of("finding", FINDINGS)),
            "thresholds": read_thresholds,
        },
    ),
    "stacks": (Stacks, {"enabled": values.switch}),
    "recordings": (Recordings, {"max_bytes": values.size}),
    "history": (History, {"keep": values.duration(1, 36500 * 86400), "max_bytes": values.size}),
    "dcgm": (
        Dcgm,
        {"enabled": values.switch, "host_label": values.one_of("label", ("Hostname", "hostname"))},
    ),
}
_CONFIG = _section(
    Config,
    {
        "listen": values.address,
        "web_config_file": values.path,
        "external_url": values.page_url,
        "hub": values.login_url,
        "interval": values.duration(0.05, 600),
        "state_dir": lambda value: Path(values.path(value)),
        "notify": read_destinations,
        "prometheus": read_prometheus,
        "agents": read_agents,
        **{name: _section(*section) for name, section in _SECTIONS.items()},
    },
)
