import threading

import bcrypt
import pytest

from gpuwhy.errors import UserError
from tests.rig.agent import until
from tests.web.site import PATIENCE, SCRAPE, basic, hashed, save

USERS = {"ann": hashed("sésame:1"), "bob": hashed("b" * 100).replace("$2b$", "$2y$")}
ANN = basic("ann", "sésame:1")
GUARDED = ["/", "/metrics", "/static/main.js", "/runbooks/agent_down", "/nothing", "/healthz/"]
GUARDED += [f"/api/v1/{name}" for name in ("findings", "status", "history", "recording")]


class Hashing:
    """Notes each bcrypt run, and can hold them up."""

    def __init__(self, monkeypatch):
        self.runs, self.allowed, self._real = [], threading.Event(), bcrypt.checkpw
        self.allowed.set()
        monkeypatch.setattr(bcrypt, "checkpw", self._check)

    def _check(self, password, stored):
        self.runs.append((password.decode(), stored.decode()))
        self.allowed.wait(PATIENCE)
        return self._real(password, stored)


@pytest.fixture
def hashing(monkeypatch):
    hashing = Hashing(monkeypatch)
    yield hashing
    hashing.allowed.set()


@pytest.fixture
def site(serve):
    return serve(basic_auth_users=USERS)


def attempt(site, headers):
    line = f"\r\nAuthorization: {headers['Authorization']}\r\n\r\n".encode()
    sock = site.socket(SCRAPE.replace(b"\r\n\r\n", line))
    site.get("/healthz")  # connections are read in order, so by now it waits its turn
    return sock


def test_every_route_but_health_needs_a_password(site):
    for path in GUARDED:
        reply = site.get(path)
        assert reply.status == 401 and reply.getheader("WWW-Authenticate").startswith("Basic ")
    assert site.refused["password"] == len(GUARDED)
    assert site.get("/healthz").status == 200
    assert site.get(headers=ANN).status == site.get(headers=basic("bob", "b" * 100)).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        basic("ann", "wrong"),
        basic("ann", ""),
        basic("ann", "sésame:1\0"),
        basic("bob", "sésame:1"),
        basic("eve", "sésame:1"),
        {"Authorization": "Basic !!!"},
        {"Authorization": "Basic"},
        {"Authorization": ANN["Authorization"].replace("Basic", "Bearer")},
    ],
)
def test_wrong_credentials_fail_even_after_right_ones(site, headers):
    assert site.get(headers=ANN).status == 200
    assert [site.get(headers=headers).status for _ in range(2)] == [401, 401]


def test_each_password_is_hashed_once_and_an_unknown_user_costs_the_same(site, hashing):
    for _ in range(3):
        for headers in (ANN, basic("ann", "wrong"), basic("eve", "guess")):
            site.get(headers=headers)
    assert hashing.runs == [(word, USERS["ann"]) for word in ("sésame:1", "wrong", "guess")]


def test_a_known_scraper_is_served_while_guesses_wait(site, hashing):
    site.get(headers=ANN)
    hashing.allowed.clear()
    for number in range(50):
        attempt(site, basic("ann", number))
    assert site.get(headers=ANN).status == 200
    assert len(hashing.runs) <= 2


def test_changed_users_apply_without_a_reload(site, tmp_path):
    assert site.get(headers=ANN).status == 200
    save(tmp_path / "web.yml", {"basic_auth_users": {"ann": hashed("new")}})
    until("the old password fails", lambda: site.get(headers=ANN).status == 401)
    assert site.get(headers=basic("ann", "new")).status == 200


@pytest.mark.parametrize("damage", ["", "basic_auth_users: [", None])
def test_a_damaged_file_keeps_the_door_shut(site, tmp_path, logs, damage):
    path = tmp_path / "web.yml"
    path.unlink() if damage is None else path.write_text(damage)
    until("a complaint", lambda: logs)
    assert logs[0]["event"] == "web configuration refused; keeping the old one"
    assert (site.get().status, site.get(headers=ANN).status) == (401, 200)


def test_a_reload_keeps_the_old_on_error_and_may_open_the_door(site, tmp_path):
    with pytest.raises(UserError):
        site.server.reload(str(tmp_path / "missing.yml"))
    assert site.get().status == 401
    site.server.reload(None)
    assert site.get().status == 200


def test_configured_headers_replace_ours(serve):
    headers = {"X-Frame-Options": "sameorigin", "Strict-Transport-Security": "max-age=60"}
    reply = serve(http_server_config={"headers": headers}).get("/")
    assert {name: reply.getheader(name) for name in headers} == headers
