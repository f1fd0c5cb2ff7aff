"""What `gpuwhy install` checks: the program before, and the service's answer after."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import bcrypt
import pytest
import yaml

from gpuwhy.daemon.cli.install import program, scrape
from gpuwhy.daemon.cli.install.services import AGENT
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.web.config import WebConfig, load_web_config
from gpuwhy.errors import UserError
from tests.rig.node import H100, Node, executable, free_port


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/home/someone/venv/bin/gpuwhy", "under a home folder"),
        ("/var/tmp/venv/bin/gpuwhy", "under a temporary folder"),
        ("/opt/$HOME/gpuwhy", "a character that systemd does not take"),
    ],
)
def test_unfit_places_are_refused_with_a_remedy(path, cause):
    with pytest.raises(UserError, match=f"its code, .*{cause}.*-m venv /opt/gpuwhy"):
        program.check_places({"the program": Path("/bin/sh"), "its code": Path(path)})


def test_the_system_s_own_programs_are_fit():
    assert program.check_places({"the program": Path("/bin/sh")}) is None


@pytest.mark.parametrize(
    ("mode", "user", "group", "unsafe"),
    [(0o755, 0, 50, False), (0o775, 0, 0, False), (0o775, 0, 50, True), (0o757, 0, 0, True),
     (0o555, 1000, 0, True)],
)  # fmt: skip
def test_only_root_may_be_able_to_change_the_program(mode, user, group, unsafe):
    status = os.stat_result((mode, 0, 0, 1, user, group, 0, 0, 0, 0))
    assert program.others_may_write(status) is unsafe


def test_a_program_that_does_not_load_is_refused_with_its_last_words():
    with pytest.raises(UserError, match=r"ordinary user \(No module named yaml\)"):
        program.check_starts(
            ["/bin/sh", "-c", "printf 'Traceback\nNo module named yaml' >&2; false"]
        )


def test_silence_is_reported():
    with pytest.raises(UserError, match=r"healthz does not answer: .*refused"):
        scrape.await_answer(Address("127.0.0.1", free_port()), WebConfig(), seconds=0)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_an_agent_behind_mutual_tls_and_a_password_is_seen_to_answer(tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=node"
    command = ["openssl", *request.split(), "-keyout", "key", "-out", "cert"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    tls = {"cert_file": "cert", "key_file": "key", "client_ca_file": "cert"}
    web_file = tmp_path / "web.yml"
    settings = {
        "tls_server_config": tls | {"client_auth_type": "RequireAndVerifyClientCert"},
        "basic_auth_users": {"prometheus": bcrypt.hashpw(b"x", bcrypt.gensalt(4)).decode()},
    }
    web_file.write_text(json.dumps(settings))
    web, address = load_web_config(str(web_file)), Address("127.0.0.1", free_port())
    with Node(H100, 1) as node:
        options = ["--listen", str(address), "--web.config.file", web_file]
        node.spawn([executable(), "run", *options], env=node.env | {"STATE_DIRECTORY": tmp_path})
        assert scrape.await_answer(address, web, seconds=60) == f"https://{address}"

    (job,) = yaml.safe_load(scrape.advice(AGENT, address, web).split("\n\n")[1])["scrape_configs"]
    assert job["scheme"] == "https"
    assert job["tls_config"].keys() == {"ca_file", "cert_file", "key_file"}
    assert job["basic_auth"].keys() == {"username", "password_file"}


def test_advice_says_who_can_connect():
    assert "Only this machine" in scrape.advice(AGENT, Address("127.0.0.1", 1), WebConfig())
    assert "Anyone who can reach" in scrape.advice(AGENT, Address("", 1), WebConfig())
    assert "Anyone" not in scrape.advice(AGENT, Address("", 1), WebConfig(users={b"a": b"b"}))
