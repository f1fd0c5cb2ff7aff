"""The configuration may hold secret URLs, and yet every user's `doctor` needs the rest of it."""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path
from shlex import quote

from gpuwhy.atomic import replace_file
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.config.values import login_url, mapping
from gpuwhy.daemon.config.yaml_file import parse_yaml, read_limited
from gpuwhy.text import printable

PUBLIC_CONFIG = "/run/gpuwhy/config.yaml"  # the service's, without `notify` or a password


def write_public_config(path: str) -> None:
    settings = mapping(parse_yaml(read_limited(path), path))
    settings.pop("notify", None)
    if settings.get("hub"):
        settings["hub"] = login_url(settings["hub"]).page
    with suppress(OSError):  # a unit without RuntimeDirectory
        content = json.dumps(settings, default=str, ensure_ascii=False).encode()
        replace_file(Path(PUBLIC_CONFIG), content, mode=0o644, sync=False)


def exposed_files(path: str | Path | None, config: Config) -> list[str]:
    """Those that hold a URL, and whose mode lets everyone read them."""
    names = [one.url_file or str(path) for one in config.notify]
    names += [str(path)] * bool(config.hub and config.hub.login)
    return list(filter(_is_exposed, dict.fromkeys(names)))


def _is_exposed(name: str) -> bool:
    with suppress(OSError):
        return bool(os.stat(name).st_mode & stat.S_IROTH)
    return False


def exposure_warnings(path: str | None, config: Config) -> list[str]:
    secrets = filter(_is_exposed, (*config.prometheus.secret_files, *config.agents.secret_files))
    exposed = dict.fromkeys(secrets, "secret") | dict.fromkeys(exposed_files(path, config), "URL")
    return [
        printable(f"every user can read the {what} in {name}; run chmod o-r {quote(name)}", 999)
        for name, what in exposed.items()
    ]
