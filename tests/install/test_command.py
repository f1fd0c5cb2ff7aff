"""`gpuwhy install` on a scratch image, with the real useradd and systemctl.

Nothing here works on the running system: tests/slow/test_systemd.py does that, in a container.
"""

import os
import shutil

import pytest
import yaml

from gpuwhy.daemon.cli import main
from gpuwhy.daemon.cli.install import files, package, program
from gpuwhy.daemon.cli.install.services import AGENT
from gpuwhy.daemon.config.schema import load_config

CONFIG, UNIT = "etc/gpuwhy/config.yaml", "etc/systemd/system/gpuwhy.service"
ENABLED = "etc/systemd/system/multi-user.target.wants/gpuwhy.service"
HUB_CONFIG, HUB_UNIT = "etc/gpuwhy/hub.yaml", "etc/systemd/system/gpuwhy-hub.service"


@pytest.fixture
def image(tmp_path):
    if not (shutil.which("systemctl") and shutil.which("useradd", path="/usr/sbin:/usr/bin")):
        pytest.skip("needs systemctl and useradd")
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (tmp_path / "etc/group").write_text("root:x:0:\n")
    (tmp_path / "etc/login.defs").write_text("USERGROUPS_ENAB yes\n")
    return tmp_path


@pytest.fixture
def install(image, capsys):
    def run(*options, status=0):
        returned = main(["install", "--root", str(image), *options])
        said = capsys.readouterr()
        assert returned == status, said.err
        assert said.err.count("\n") == bool(status)
        return said.err if status else said.out

    return run


def contents(image):
    return {p: p.read_bytes() for p in image.rglob("*") if p.is_file() and not p.is_symlink()}


def test_it_installs_and_prints_a_scrape_configuration(image, install):
    mask = os.umask(0o077)
    try:
        said = install("--listen", "[::1]:9400")
    finally:
        os.umask(mask)
    assert load_config(image / CONFIG).listen == ("::1", 9400)
    assert f"\nExecStart={program.command()[0]} run " in (image / UNIT).read_text()
    assert (image / ENABLED).is_symlink()
    assert "\ngpuwhy:" in (image / "etc/passwd").read_text()
    assert [(image / p).stat().st_mode & 0o777 for p in ("etc/gpuwhy", CONFIG)] == [0o755, 0o644]
    (job,) = yaml.safe_load(said.split("\n\n")[2])["scrape_configs"]
    assert (job["job_name"], job["static_configs"]) == ("gpuwhy", [{"targets": ["[::1]:9400"]}])


def test_a_dry_run_names_the_same_steps_and_changes_nothing(image, install):
    for options in (["--listen", ":9400"], ["--uninstall"]):
        before = contents(image)
        foretold = install("--dry-run", *options)
        assert contents(image) == before
        assert foretold.replace("would ", "") == install(*options)
        assert contents(image) != before


def test_repeating_it_keeps_the_address_until_another_is_given(image, install):
    install("--listen", ":9400")
    before = contents(image)
    install()
    assert contents(image) == before
    install("--listen", "9500")
    assert load_config(image / CONFIG).listen == ("127.0.0.1", 9500)


def test_an_earlier_release_s_files_are_upgraded(image, install):
    files.write(image / CONFIG, files.stamped('# older comments\nlisten: ":9400"\n'))
    files.write(image / UNIT, files.stamped("[Service]\nExecStart=/old/gpuwhy run\n"))
    install()
    assert "Type=notify" in (image / UNIT).read_text()
    assert "#interval: 1s" in (image / CONFIG).read_text()
    assert load_config(image / CONFIG).listen == ("", 9400)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + b"interval: 2s\n",
        lambda text: text.replace(b"#interval: 1s", b"interval: 2s"),
        lambda text: text.replace(b"Where to serve", b"Caf\xe9"),
        lambda text: text.decode().encode("utf-16"),
        lambda _: b"",
    ],
)
def test_an_edited_configuration_is_never_touched(image, install, edit):
    install()
    edited = edit((image / CONFIG).read_bytes())
    (image / CONFIG).write_bytes(edited)
    assert "config.yaml, which was edited" in install()
    assert 'put listen: ":9400" in it' in install("--listen", ":9400", status=2)
    install("--listen", "127.0.0.1:19473")
    install("--uninstall")
    assert (image / CONFIG).read_bytes() == edited


def test_an_edited_unit_and_a_linked_configuration_are_kept(image, install):
    install()
    (image / CONFIG).rename(image / "elsewhere.yaml")
    (image / CONFIG).symlink_to(image / "elsewhere.yaml")
    (image / UNIT).write_text((image / UNIT).read_text().replace("512M", "1G"))
    assert install().count("which was edited") == 2
    assert (image / CONFIG).is_symlink()
    assert "MemoryMax=1G" in (image / UNIT).read_text()


def test_removal_leaves_nothing_and_can_be_repeated(image, install):
    install()
    (image / "var/lib/gpuwhy/recordings").mkdir(parents=True)
    install("--uninstall")
    assert not list(image.rglob("*gpuwhy*"))
    assert "gpuwhy" not in (image / "etc/passwd").read_text() + (image / "etc/group").read_text()
    assert install("--uninstall") == "Nothing to do.\n"


def test_removal_spares_what_others_made(image, install):
    with open(image / "etc/passwd", "a") as users:
        users.write("gpuwhy:x:700:700:monitoring:/:/bin/false\n")
    install()
    (image / "etc/gpuwhy/node.key").write_text("secret")
    install("--uninstall")
    assert (image / "etc/gpuwhy/node.key").exists()
    assert "gpuwhy:x:700" in (image / "etc/passwd").read_text()


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        ("intervall: 1s", [], "the nearest is 'interval'"),
        ("web_config_file: /etc/gpuwhy/web.yml", [], "web.yml: cannot read it"),
        (None, ["--listen", "localhost"], "--listen: expected a host and port"),
        (None, ["--listen", ":0"], "needs a fixed port"),
        (None, ["--prometheus", "http://monitor:9090"], "with --hub"),
        (None, ["--hub", "--prometheus", "monitor"], "--prometheus: expected"),
    ],
)
def test_bad_input_is_refused_before_anything_changes(image, install, config, options, cause):
    if config:
        files.write(image / CONFIG, config.encode())
    before = contents(image)
    assert cause in install(*options, status=2)
    assert contents(image) == before


def test_a_folder_that_is_no_system_is_refused(image, install):
    (image / "etc/passwd").unlink()
    assert "no etc/passwd" in install(status=2)
    assert "would be refused" in install("--dry-run")


def test_removal_keeps_recordings_and_follows_no_link(image, install):
    install()
    state, outside = image / "var/lib/gpuwhy", image / "srv/data"
    recording = state / "recordings/20270115T081400Z-collective_hang.jsonl.gz"
    for path in (recording, state / "positions.json", state / "folder/file", outside):
        files.write(path, b"content")
    (state / "link").symlink_to(outside.parent)
    if os.geteuid() == 0:
        os.chown(state, 700, 700)
    for _ in range(2):
        assert f"keep {recording.parent}," in install("--uninstall")
        assert set(state.rglob("*")) == {recording.parent, recording} and outside.exists()
    assert (state.stat().st_uid, state.stat().st_mode & 0o777) == (os.geteuid(), 0o700)


def test_where_the_package_is_installed_the_unit_and_the_removal_are_left_to_it(image, install):
    install()
    for name in (f"{package.PREFIX}/pyvenv.cfg", f"{package.UNITS}/{AGENT.unit}"):
        path = image / name.lstrip("/")
        path.parent.mkdir(parents=True)
        path.write_text(files.unit_text(AGENT, [package.PROGRAM]))
    assert "hides the package's unit" in install("--listen", "9400")
    assert not (image / UNIT).exists() and load_config(image / CONFIG).listen.port == 9400
    assert str((image / ENABLED).readlink()).endswith("/lib/systemd/system/gpuwhy.service")
    assert "sudo apt remove gpuwhy" in install("--uninstall", status=2)
    assert "systemctl disable --now gpuwhy-hub" in install("--hub", "--uninstall", status=2)


def test_the_hub_is_installed_alone_and_keeps_its_settings(image, install):
    said = install("--hub", "--prometheus", "http://monitor:9090")
    (job,) = yaml.safe_load(said.split("\n\n")[2])["scrape_configs"]
    assert job["job_name"] == "gpuwhy-hub"
    assert job["static_configs"] == [{"targets": ["127.0.0.1:19474"]}]
    install("--hub", "--listen", ":9400")
    config = load_config(image / HUB_CONFIG)
    assert (config.listen, config.prometheus.url) == (("", 9400), "http://monitor:9090")
    assert (image / HUB_CONFIG).stat().st_mode & 0o777 == 0o640
    assert f"\nExecStart={program.command()[0]} hub " in (image / HUB_UNIT).read_text()
    assert [link.name for link in (image / ENABLED).parent.iterdir()] == ["gpuwhy-hub.service"]
    assert not (image / CONFIG).exists() and "\ngpuwhy:" not in (image / "etc/passwd").read_text()


def test_the_hub_s_edited_configuration_is_never_touched(image, install):
    files.write(image / HUB_CONFIG, b"interval: 2s\n")
    assert "needs prometheus.url" in install("--hub", status=2)
    assert "under prometheus" in install("--hub", "--prometheus", "http://monitor", status=2)
    assert (image / HUB_CONFIG).read_text() == "interval: 2s\n"


def test_an_upgrade_renews_the_hub_only_if_it_is_enabled(image, install):
    assert "hub" not in install().partition("\n\n")[0].replace(str(image), "")
    install("--hub")
    older = files.stamped("[Service]\nExecStart=/old/gpuwhy hub\n")
    files.write(image / HUB_UNIT, older)
    install()
    assert "Type=notify" in (image / HUB_UNIT).read_text()
    (image / ENABLED).with_name("gpuwhy-hub.service").unlink()
    assert "gpuwhy-hub" not in install()


def test_the_hub_is_removed_alone_or_with_the_agent(image, install):
    install()
    alone = contents(image)
    install("--hub")
    install("--hub", "--uninstall")
    assert not list(image.rglob("*hub*"))
    assert all(
        path.read_bytes() == content for path, content in alone.items() if path.name[-1] != "-"
    )
    install("--hub")
    install("--uninstall")
    assert not list(image.rglob("*gpuwhy*")) and "gpuwhy" not in (image / "etc/passwd").read_text()
