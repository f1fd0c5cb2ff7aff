"""`make stack`: the agent or the demo, with the hub, Prometheus and Alertmanager, on loopback."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from gpuwhy.errors import UserError
from gpuwhy.text import printable
from scripts.run import agent_command
from scripts.servers import ROOT, Alertmanager, Json, Prometheus, Webhook, free_port, stop


@contextmanager
def monitoring(
    folder: Path,
    targets: Sequence[str],
    receive: Callable[[Json], None],
    job: str = "gpuwhy",
    hubs: Sequence[str] = (),
) -> Iterator[tuple[Prometheus, Alertmanager]]:
    """The shipped rules and routing, with the intervals cut to seconds."""
    jobs = {job: targets, "gpuwhy-hub": hubs}
    with (
        Webhook(receive) as webhook,
        Alertmanager(folder, routing(webhook.url)) as alertmanager,
        Prometheus(folder, _scraping(jobs, alertmanager.address)) as prometheus,
    ):
        yield prometheus, alertmanager


def routing(webhook_url: str) -> Json:
    folder = ROOT / "deploy/alertmanager"
    config: Json = yaml.safe_load((folder / "alertmanager.yml").read_text())
    config["templates"] = [str(folder / name) for name in config["templates"]]
    for route in (config["route"], *config["route"]["routes"]):
        route.update(group_wait="3s", group_interval="2s")
    for receiver in config["receivers"]:
        for webhook in receiver.get("webhook_configs", ()):
            webhook["url"] = webhook_url
    return config


def _scraping(jobs: Mapping[str, Sequence[str]], alertmanager: str) -> Json:
    folder = ROOT / "deploy/prometheus"
    config: Json = yaml.safe_load((folder / "prometheus.yml").read_text())
    config["global"].update(scrape_interval="1s", evaluation_interval="1s")
    config["rule_files"] = [str(folder / name) for name in config["rule_files"]]
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager]}]
    config["scrape_configs"] = [
        {"job_name": job, "static_configs": [{"targets": list(targets)}]}
        for job, targets in jobs.items()
    ]
    return config


def describe(notification: Json) -> str:
    """One alert in full, and the others' summaries."""
    status = notification["status"]
    first, *others = (a["annotations"] for a in notification["alerts"] if a["status"] == status)
    lines = [f"{notification['receiver'].upper()} {status}: {first['summary']}"]
    if status == "firing":
        lines += [*first["description"].splitlines(), f"Runbook: {first['runbook_url']}"]
    elif "finding_url" in first:
        lines.append(f"What it was: {first['finding_url']}")
    lines += [f"Also: {other['summary']}" for other in others]
    return "\n  ".join(printable(line, 2000) for line in lines)


def _show(notification: Json) -> None:
    print(f"\n{time.strftime('%H:%M:%S')} {describe(notification)}", flush=True)


def _run(story: str | None, cleanup: ExitStack) -> None:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gpuwhy-stack-")))
    agent, hub = (f"127.0.0.1:{free_port()}" for _ in range(2))
    prometheus, alertmanager = cleanup.enter_context(monitoring(folder, [agent], _show, hubs=[hub]))
    parts = [(server.name, server.process, server.log) for server in (prometheus, alertmanager)]
    hub_command = [sys.executable, "-m", "gpuwhy", "hub", "--prometheus", prometheus.url]
    for name, command, address in ("agent", agent_command(story), agent), ("hub", hub_command, hub):
        with (log := folder / f"{name}.log").open("wb") as output:
            process = subprocess.Popen(
                [*command, "--listen", address],
                # Its own state, so that it can run beside the service.
                env={**os.environ, "STATE_DIRECTORY": str(folder / name)},
                stdout=output,
                stderr=output,
            )
        cleanup.callback(stop, process)
        parts.append((f"the {name}", process, log))
    print(f"Status page   http://{agent}/")
    print(f"Hub           http://{hub}/")
    print(f"Prometheus    {prometheus.url}/")
    print(f"Alertmanager  {alertmanager.url}/")
    print("Notifications appear below. Ctrl-C stops everything.", flush=True)
    while True:
        time.sleep(0.5)
        for name, process, file in parts:
            if process.poll() is not None:
                last = file.read_text(errors="replace").strip().rpartition("\n")[2]
                raise UserError(f"{name} stopped: {last}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("story", nargs="?", help="play this story of `gpuwhy demo --list`")
    story = parser.parse_args().story
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for ending in endings:
        signal.signal(ending, signal.default_int_handler)
    with ExitStack() as cleanup:
        try:
            _run(story, cleanup)
        except UserError as error:
            print(f"stack: {printable(str(error), 2000)}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            pass
        finally:
            for ending in endings:  # a second Ctrl-C must not cut the clean-up short
                signal.signal(ending, signal.SIG_IGN)
    return 0


if __name__ == "__main__":
    sys.exit(main())
