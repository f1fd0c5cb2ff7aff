import ssl
from contextlib import closing
from datetime import datetime

import pytest
import trustme

from tests.rig.agent import until
from tests.rig.servers import prometheus
from tests.web.site import ask, hashed


def status(site, tls, path="/metrics"):
    """The HTTP status, or None if the connection failed."""
    try:
        return site.get(path, tls=tls).status
    except OSError:
        return None


def test_plain_http_to_the_tls_port_gets_nothing(serve, certificates):
    site = serve(tls_server_config=certificates.server)
    assert site.server.url.startswith("https://") and status(site, certificates.client()) == 200
    assert status(site, None) is None


def test_inline_certificates(serve, certificates, tmp_path):
    files = {"cert": "server.pem", "key": "server.key", "client_ca": "ca.pem"}
    inline = {key: (tmp_path / name).read_text() for key, name in files.items()}
    site = serve(tls_server_config=inline | {"client_auth_type": "RequireAndVerifyClientCert"})
    assert status(site, certificates.client("prometheus.test")) == 200


def test_client_certificates_guard_all_but_health(serve, certificates):
    site = serve(tls_server_config=certificates.mutual)
    assert status(site, certificates.client("prometheus.test")) == 200
    assert status(site, certificates.client(), "/healthz") == 200
    for path in ("/", "/metrics", "/api/v1/findings", "/runbooks/agent_down"):
        assert status(site, certificates.client(), path) == 403
    assert status(site, certificates.client("prometheus.test", ca=trustme.CA())) is None
    assert status(site, certificates.client("old.test", not_after=datetime(2020, 1, 1))) is None
    assert site.refused["client_certificate"] == 4


def test_verify_if_given(serve, certificates):
    policy = {"client_auth_type": "VerifyClientCertIfGiven"}
    site = serve(tls_server_config=certificates.mutual | policy)
    assert status(site, certificates.client()) == 200
    assert status(site, certificates.client("a.test", ca=trustme.CA())) is None


def test_allowed_names(serve, certificates):
    names = ["prometheus.test", "ops@example.test", "2001:db8::1"]
    site = serve(tls_server_config=certificates.mutual | {"client_allowed_sans": names})
    assert [status(site, certificates.client(name)) for name in names] == [200] * 3
    assert status(site, certificates.client("other.test", common_name=names[0])) == 403


def test_versions_and_cipher_suites_are_enforced(serve, certificates):
    old = certificates.client()
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    site = serve(tls_server_config=certificates.server | {"min_version": "TLS13"})
    assert (status(site, old), status(site, certificates.client())) == (None, 200)
    suites = {"max_version": "TLS12", "cipher_suites": ["TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"]}
    site = serve(tls_server_config=certificates.server | suites)
    with closing(site.connection(certificates.client())) as connection:
        ask(connection)
        assert connection.sock.cipher()[:2] == ("ECDHE-ECDSA-AES128-GCM-SHA256", "TLSv1.2")


def test_a_renewed_certificate_is_served_without_a_reload(serve, certificates):
    site, renewed = serve(tls_server_config=certificates.server), trustme.CA()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    renewed.configure_trust(client)
    assert status(site, client) is None
    certificates.write("server", "127.0.0.1", renewed)
    until("the new certificate", lambda: status(site, client) == 200)


def test_a_replaced_ca_also_ends_open_connections(serve, certificates, tmp_path):
    site, client = serve(tls_server_config=certificates.mutual), certificates.client("a.test")
    with closing(site.connection(client)) as connection:
        assert ask(connection).status == 200
        trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
        until("the old CA is out", lambda: status(site, client) is None)
        with pytest.raises(OSError):
            ask(connection)


def test_prometheus_scrapes_only_with_both_credentials(serve, certificates, tmp_path):
    site = serve(tls_server_config=certificates.mutual, basic_auth_users={"prom": hashed("right")})
    own = certificates.write("own", "prometheus.test")
    jobs = {
        "both": (own, "right"),
        "wrong_password": (own, "wrong"),
        "no_certificate": ({}, "right"),
        "foreign_certificate": (certificates.write("foreign", "a.test", trustme.CA()), "right"),
    }
    scrapes = [
        {
            "job_name": name,
            "scheme": "https",
            "tls_config": {"ca_file": str(tmp_path / "ca.pem"), **certificate},
            "basic_auth": {"username": "prom", "password": password},
            "static_configs": [{"targets": [f"127.0.0.1:{site.port}"]}],
        }
        for name, (certificate, password) in jobs.items()
    ]
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": scrapes}
    with prometheus(tmp_path / "prometheus", config) as server:
        for _ in range(300):
            site.socket(b"\x16\x03\x01")  # handshakes that never finish

        def errors():
            targets = server.api("targets")["activeTargets"]
            return {target["labels"]["job"]: target["lastError"] for target in targets}

        until("a scrape", lambda: len(server.query("gpuwhy_gpu_up")) == 8, 60)
        until("a wrong password", lambda: "401" in errors()["wrong_password"], 60)
        until("a missing certificate", lambda: "403" in errors()["no_certificate"], 60)
        until("a foreign certificate", lambda: errors()["foreign_certificate"], 60)
        assert {row["metric"]["job"] for row in server.query("gpuwhy_gpu_up")} == {"both"}
