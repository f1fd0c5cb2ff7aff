"""Asks the hub. It connects to the URL given and nowhere else, and never shows its password."""

import argparse
import base64
import http.client
import json
import ssl
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlencode, urlsplit

from gpuwhy.collectors.jobs.procfs import running_pid
from gpuwhy.daemon.cli.cluster.doubts import UnknownJob, require_job
from gpuwhy.daemon.cli.options import flag
from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.web.client import AS_LOCAL_USER, JOBS_ROUTE, MOST_BYTES, UNANSWERED
from gpuwhy.errors import UserError
from gpuwhy.runner import call_within
from gpuwhy.text import byte_size, printable

_PATIENCE_SECONDS = 20.0
_NO_HUB = "it is no gpuwhy hub, or an older one; a hub's usual port is 19474"
_STATUSES = {
    401: "it needs a user and password that it knows, as in https://USER:PASSWORD@HOST:PORT",
    403: "it needs a client certificate, which the commands can't give",
    404: _NO_HUB,
}


class Hub:
    """Each method raises UserError with why there is no answer."""

    def __init__(self, url: values.LoginUrl, configured: bool = False) -> None:
        self._url, self.configured = url, configured

    def __str__(self) -> str:
        return f"the hub at {self._url.page}"

    def jobs(self, job: str | None, **options: bool) -> Json:
        """As `whole_jobs`, whose options are `ranks` and `stacks`. The job must be known."""
        query = {"job": job or ""} | {name: "true" for name, on in options.items() if on}
        answer = self.get(JOBS_ROUTE, query)
        if "coverage" not in answer:
            raise self.error(_NO_HUB)
        with self.reading():
            require_job(answer, job, self)
        return answer | {"source": "hub"}

    def jobs_unless_a_process(self, job: str | None, procfs: str, **options: bool) -> Json | None:
        """None for a PID of this machine, which a hub in the configuration does not take over."""
        try:
            return self.jobs(job, **options)
        except UserError as error:
            if not (self.configured and job and running_pid(job, procfs)):
                raise
            why = "knows no such job" if isinstance(error, UnknownJob) else "can't tell"
            print(f"gpuwhy: {self} {why}, so {job} is taken for a PID here", file=sys.stderr)
            return None

    def get(self, route: str, query: dict[str, str]) -> Json:
        path = f"{route}?{urlencode(query, errors='replace')}"
        try:
            # A name lookup, or a server that drips, is out of reach of any socket timeout.
            status, body = call_within(_PATIENCE_SECONDS, lambda: self._request(path))
        except TimeoutError:
            raise self.error(f"it did not answer within {_PATIENCE_SECONDS:.0f} s") from None
        except ssl.SSLCertVerificationError as error:
            hint = "SSL_CERT_FILE names the authority to trust"
            raise self.error(f"its certificate: {error.verify_message}; {hint}") from None
        except ConnectionRefusedError:
            raise self.error("nothing listens there, so nothing is known of any job") from None
        except (ssl.SSLError, ConnectionResetError, http.client.HTTPException):
            raise self.error("it hung up; check whether it speaks http or https") from None
        except (*UNANSWERED, UnicodeError) as error:
            raise self.error(getattr(error, "strerror", "") or str(error)) from None
        if status != 200:
            said = printable(body.decode(errors="replace").strip()) if status == 503 else status
            raise self.error(_STATUSES.get(status, f"it answers {said}"))
        if len(body) > MOST_BYTES:
            raise self.error(f"its answer is larger than {byte_size(MOST_BYTES)}")
        with self.reading():
            return dict(json.loads(body))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around the use of an answer, which another program or version may have given."""
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self.error("its answer is not that of a hub of this version") from None

    def error(self, why: str) -> UserError:
        return UserError(f"{self}: {why}" + "; --no-hub does without it" * self.configured)

    def _request(self, path: str) -> tuple[int, bytes]:
        """It knows no proxies and follows no redirects."""
        url, login = urlsplit(self._url.page), self._url.login
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        given = f"Basic {base64.b64encode(login).decode()}" if login else AS_LOCAL_USER
        with closing(kind(url.netloc, timeout=2 * _PATIENCE_SECONDS)) as connection:
            connection.request("GET", url.path + path, headers={"Authorization": given})
            response = connection.getresponse()
            return response.status, response.read(MOST_BYTES + 1)


def add_hub(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--hub", metavar="URL", help="ask this hub, which knows whole jobs")
    which.add_argument("--no-hub", action="store_true", help="ignore the configuration's `hub`")


def chosen_hub(arguments: argparse.Namespace, config: Config, **local: object) -> Hub | None:
    """`local` are the command's flags that ask for this machine, each with whether it is given."""
    given = [f"--{name.strip('_').replace('_', '-')}" for name, value in local.items() if value]
    if arguments.hub is None:
        return Hub(config.hub, True) if config.hub and not (given or arguments.no_hub) else None
    if given:
        raise UserError(f"{given[0]} is for this machine alone, and does not go with --hub")
    return Hub(flag("--hub", values.login_url, arguments.hub))
