import json
import os
import subprocess
import urllib.request

from gpuwhy.daemon.cli import main
from tests.rig.node import executable, free_port


def test_the_demo_serves_and_tells_its_story_and_leaves_nothing(tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    config = tmp_path / "config.yaml"
    config.write_text(f"listen: {url.removeprefix('http://')}\nstate_dir: {tmp_path}/state\n")
    command = [executable(), "demo", "5", "--speed", "100", "--config", config]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            said = ""
            while "The problem continues" not in said:
                line = demo.stdout.readline()
                assert line, said
                said += line
            status = json.load(direct.open(f"{url}/api/v1/status", timeout=30))
        finally:
            demo.terminate()
    assert demo.returncode == 0
    assert "SIMULATED" in said.splitlines()[0] and f"{url}/metrics" in said
    assert "CRITICAL  thermal_throttle" in said
    assert status["simulated"] and status["findings"][0]["gpus"] == [2]
    assert os.listdir(tmp_path) == ["config.yaml"]


def test_the_stories_are_listed(capsys):
    assert main(["demo", "--list"]) == 0
    assert capsys.readouterr().out.splitlines()[4].split()[:2] == ["5", "thermal"]


def test_a_bad_speed_is_refused(capsys):
    assert main(["demo", "--speed", "0"]) == 2
    assert "--speed: expected a number from 1" in capsys.readouterr().err
