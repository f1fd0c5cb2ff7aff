import fcntl
import os
import shutil
from functools import partial

import pytest

from tests.dashboards import clusters, fleet, packages
from tests.dashboards.grafana import View
from tests.dashboards.history import backfill
from tests.rig.servers import prometheus


def _blocks(past, folders):
    """Made once, by whichever of pytest-xdist's workers comes first."""
    base = folders.getbasetemp()
    made = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / past.__name__
    with open(f"{made}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not made.exists():
            backfill(folders.mktemp("backfill"), past.START, past.END, past.scrapes()).rename(made)
    return made


def _viewer(past, folders, **chosen):
    server = prometheus(folders.mktemp("dashboards"), {})
    shutil.copytree(_blocks(past, folders), server.data)
    with server:
        yield partial(View, server, start=past.START, end=past.END, **chosen)


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    """Opens a dashboard on the whole of the fleet's history."""
    yield from _viewer(fleet, tmp_path_factory)


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """The same for the clusters, and their job."""
    yield from _viewer(clusters, tmp_path_factory, job_id=clusters.JOB_ID)


@pytest.fixture(scope="session")
def see():
    """Runs a view through Grafana's npm packages."""
    with packages.grafana() as function:
        yield function
