"""The systemd unit and the default configuration, as shipped."""

import dataclasses
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from gpuwhy.daemon.cli.install.files import unit_text
from gpuwhy.daemon.cli.install.services import AGENT, HUB
from gpuwhy.daemon.config.schema import Config, load_config, parse_config

REPOSITORY = Path(__file__).resolve().parents[2]
UNIT = REPOSITORY / "deploy/systemd/gpuwhy.service"
CONFIG = REPOSITORY / "deploy/config.yaml"
SETTINGS = dict(re.findall(r"^(\w+)=(.*)", UNIT.read_text(), re.MULTILINE))


def analyze(*words):
    version = "systemd 0"
    if shutil.which("systemd-analyze"):
        version = subprocess.check_output(["systemd-analyze", "--version"], text=True)
    if int(version.split()[1]) < 250:
        assert not os.environ.get("CI"), "CI needs systemd-analyze 250 or later"
        pytest.skip("needs systemd-analyze 250 or later")
    return subprocess.run(["systemd-analyze", *words], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("service", "most"), [(AGENT, 4.0), (HUB, 1.5)])
def test_exposure_is_low(service, most):
    rating = analyze("security", "--offline=true", UNIT.with_name(service.unit)).stdout
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", rating)[1]) <= most


@pytest.mark.parametrize(("service", "folder"), [(AGENT, "bin"), (HUB, "100% odd")])
def test_systemd_accepts_every_line(tmp_path, service, folder):
    program, unit = tmp_path / folder / "gpuwhy", tmp_path / service.unit
    program.parent.mkdir()
    program.touch(0o755)
    unit.write_text(unit_text(service, [str(program)]))
    verdict = analyze("verify", "--recursive-errors=no", unit)
    assert verdict.returncode == 0, verdict.stderr
    assert service.unit not in verdict.stderr

    unit.write_text(unit.read_text().replace("WatchdogSec", "WatchdogSecs"))
    assert analyze("verify", "--recursive-errors=no", unit).returncode != 0


def test_nothing_hides_gpus_jobs_or_logs():
    hiding = {
        "PrivateDevices", "DeviceAllow", "DevicePolicy", "ProtectClock", "ProtectKernelLogs",
        "ProtectProc", "ProcSubset", "PrivateUsers", "PrivateTmp", "PrivatePIDs", "DynamicUser",
    }  # fmt: skip
    assert not hiding & SETTINGS.keys()
    assert SETTINGS["ProtectHome"] == "read-only"


def test_capabilities_are_effective_and_the_same_in_both_sets():
    assert SETTINGS["User"] == "gpuwhy"
    assert SETTINGS["AmbientCapabilities"] == SETTINGS["CapabilityBoundingSet"]
    assert len(SETTINGS["AmbientCapabilities"].split()) == 4
    assert SETTINGS["SystemCallFilter"] == "capset", "last, or CAP_NET_ADMIN can't be dropped"


def test_a_device_that_only_a_group_may_open_adds_that_group(tmp_path):
    device = tmp_path / "nvidiactl"
    device.touch()
    if os.geteuid() == 0:
        os.chown(device, 0, 44)
    device.chmod(0o660)
    assert f"\nSupplementaryGroups={device.stat().st_gid}\n" in unit_text(
        AGENT, ["/x"], str(device)
    )
    device.chmod(0o666)
    assert "SupplementaryGroups" not in unit_text(AGENT, ["/x"], str(device))


def test_the_configuration_shows_every_key_with_its_default(monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", f"/var/lib/{SETTINGS['StateDirectory']}")
    uncommented = re.sub(r"^( *)#(?=\w)", r"\1", CONFIG.read_text(), flags=re.MULTILINE)
    assert load_config(CONFIG) == parse_config(uncommented.encode(), "test") == Config()

    def keys(tree):
        return {key: keys(value) for key, value in tree.items()} if isinstance(tree, dict) else None

    assert keys(yaml.safe_load(uncommented)) == keys(dataclasses.asdict(Config()))


def test_the_hub_s_configuration_shows_defaults_too():
    text = CONFIG.with_name("hub.yaml").read_text()
    uncommented = re.sub(r"^( *)#(?=\w)", r"\1", text, flags=re.MULTILINE)
    shipped = dataclasses.replace(parse_config(text.encode(), "test"), listen=HUB.listen)
    assert parse_config(uncommented.encode(), "test") == shipped
