import pytest
from cryptography.hazmat.primitives import serialization

from gpuwhy.daemon.outputs.web.config import load_web_config
from gpuwhy.errors import UserError
from tests.web.site import hashed, save

VERIFY = "RequireAndVerifyClientCert"


def refusal(path):
    with pytest.raises(UserError) as caught:
        load_web_config(str(path))
    message = str(caught.value)
    assert message.startswith(str(path)) and "\n" not in message
    return message


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"cert_flie": "x"}, "unknown key 'cert_flie'; the nearest is 'cert_file'"),
        ({"cert_file": "gone.pem"}, "gone.pem: cannot read it"),
        ({"cert_file": "server.key"}, "cert_file: holds no certificate"),
        ({"key_file": "server.pem"}, "key_file: holds no private key"),
        ({"key_file": None}, "exactly one of key_file and key"),
        ({"cert": "also inline"}, "exactly one of cert_file and cert"),
        ({"cert_file": "ca.pem"}, "does not belong to the certificate"),
        ({"client_ca_file": "ca.pem"}, "a client CA needs client_auth_type"),
        ({"client_auth_type": VERIFY}, "exactly one of client_ca_file"),
        ({"client_auth_type": "RequireAnyClientCert"}, "not implemented"),
        ({"client_auth_type": "RequestClientCert"}, "not implemented"),
        ({"client_auth_type": "verify"}, "unknown type 'verify'"),
        ({"client_allowed_sans": ["a"]}, "client_allowed_sans needs client_auth_type"),
        ({"curve_preferences": ["X25519"]}, "curve_preferences: not implemented"),
        ({"cipher_suites": ["TLS_RSA_WITH_RC4_128_SHA"]}, "unknown cipher suite"),
        ({"min_version": "TLS10"}, "obsolete"),
        ({"min_version": "TLS13", "max_version": "TLS12"}, "max_version is below"),
    ],
)
def test_bad_tls_settings_name_the_cause(tmp_path, certificates, change, says):
    path = save(tmp_path / "web.yml", {"tls_server_config": certificates.server | change})
    assert says in refusal(path)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("basic_auth_user: {}", "the nearest is 'basic_auth_users'"),
        ("basic_auth_users: {ann: hunter2}", "'ann': expected a bcrypt hash"),
        ("basic_auth_users: {ann: }", "'ann': expected a bcrypt hash"),
        ("basic_auth_users:\n  ann:hunter2", "a space after the colon"),
        ("basic_auth_users: {1234: x}", "put a number in quotes"),
        ("basic_auth_users: {ann: $2b$31$" + "." * 53 + "}", "cost from 4"),
        ("rate_limit: {interval: 1s, burst: 5}", "rate_limit.interval: not implemented"),
        ("http_server_config: {headers: {Server: x}}", "unknown key 'Server'"),
        ('http_server_config: {headers: {X-Frame-Options: "a\\r\\nb: c"}}', "one line of text"),
        ("tls_server_config: {min_version: TLS13}", "exactly one of cert_file"),
        ("- a list", "key: value"),
    ],
)
def test_bad_files_name_the_cause_and_no_secret(tmp_path, text, says):
    (path := tmp_path / "web.yml").write_text(text)
    assert says in refusal(path) and "hunter2" not in refusal(path)


def test_a_missing_file_is_not_an_open_door(tmp_path):
    assert "cannot read it" in refusal(tmp_path / "web.yml")


def test_an_encrypted_key_is_refused_without_a_prompt(tmp_path, certificates):
    key = serialization.load_pem_private_key((tmp_path / "server.key").read_bytes(), None)
    for form in (serialization.PrivateFormat.PKCS8, serialization.PrivateFormat.TraditionalOpenSSL):
        cipher = serialization.BestAvailableEncryption(b"phrase")
        locked = key.private_bytes(serialization.Encoding.PEM, form, cipher)
        (tmp_path / "server.key").write_bytes(locked)
        path = save(tmp_path / "web.yml", {"tls_server_config": certificates.server})
        assert "the key is encrypted" in refusal(path)


def test_blank_keys_and_defaults_spelled_out_are_accepted(tmp_path, certificates):
    (path := tmp_path / "web.yml").write_text(
        "tls_server_config:\n  cert_file: server.pem\n  key_file: server.key\n"
        "  client_auth_type: NoClientCert\n  client_allowed_sans: []\n  curve_preferences: []\n"
        "  prefer_server_cipher_suites: true\n"
        "http_server_config: {http2: true, headers: {}}\n"
        "basic_auth_users: {}\nrate_limit: {interval: , burst: }\n"
    )
    assert load_web_config(str(path)).guards == {"TLS"}
    path.write_text("")
    assert load_web_config(str(path)).guards == set()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_load_alike(tmp_path, certificates, encoding):
    sections = {"tls_server_config": certificates.mutual, "basic_auth_users": {"ann": hashed("x")}}
    path = save(tmp_path / "web.yml", sections)
    clean = load_web_config(path)
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    saved = load_web_config(path)
    assert (saved.guards, saved.users) == (clean.guards, clean.users)
    assert saved.tls.context.get_ca_certs() == clean.tls.context.get_ca_certs() != []
