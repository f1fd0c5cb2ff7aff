import fcntl
import os
import shutil
from functools import partial

import pytest

from tests.dashboards import fleet, packages
from tests.dashboards.grafana import View
from tests.rig.servers import prometheus


@pytest.fixture(scope="session")
def blocks(tmp_path_factory):
    """Made once, by whichever of pytest-xdist's workers comes first."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    made = shared / "dashboard-blocks"
    with (shared / "dashboard-blocks.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not made.exists():
            fleet.backfill(tmp_path_factory.mktemp("backfill")).rename(made)
    return made


@pytest.fixture(scope="module")
def view(blocks, tmp_path_factory):
    """Opens a dashboard on the whole of the fleet's history."""
    server = prometheus(tmp_path_factory.mktemp("dashboards"), {}, fleet.FLAGS)
    shutil.copytree(blocks, server.data)
    with server:
        yield partial(View, server, start=fleet.START, end=fleet.END)


@pytest.fixture(scope="session")
def see():
    """Runs a view through Grafana's npm packages."""
    with packages.grafana() as function:
        yield function
