import pytest
from structlog.testing import capture_logs

from gpuwhy.daemon.outputs.web import access, watcher
from tests.web.site import Certificates, Site, played, save


@pytest.fixture(scope="session")
def hang():
    return played("hang")


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path)


@pytest.fixture
def logs():
    with capture_logs() as entries:
        yield entries


@pytest.fixture
def serve(hang, tmp_path, monkeypatch, logs, caplog):
    """Starts a server with these sections in its web.yml. No request may make it fail."""
    monkeypatch.setattr(access, "WRONG_PASSWORD_SECONDS", 0)
    monkeypatch.setattr(watcher, "LOOK_SECONDS", 0.05)
    sites = []

    def start(state=hang, **sections):
        sites.append(Site(state, save(tmp_path / "web.yml", sections) if sections else None))
        return sites[-1]

    yield start
    for site in sites:
        site.close()
    assert [entry for entry in logs if entry["event"] == "a request failed"] == []
    assert caplog.get_records("call") == []  # nor aiohttp or asyncio log a traceback


@pytest.fixture
def site(serve):
    return serve()
