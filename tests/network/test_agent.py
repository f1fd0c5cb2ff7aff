import json
import subprocess
import urllib.request

from tests.rig.node import H100, Node, executable, free_port
from tests.rig.ports import port


def test_a_port_is_served_shown_recorded_and_remembered_through_a_restart():
    with Node(H100, 1) as node:

        def gpuwhy(*arguments):
            command = [executable(), *arguments]
            return subprocess.run(
                command, env=node.env, capture_output=True, text=True, check=False
            )

        sysfs = node.dir / "sys"
        port(sysfs, "mlx5_0", port_xmit_data=1000, symbol_error=65535, port_rcv_errors=2)
        port(sysfs, "mlx5_1", up=False)
        agent = node.agent()
        assert agent.value("network_port_transmit_bytes_total", device="mlx5_0", port=1) == 4000
        assert agent.value("network_port_speed_bytes_per_second") == 5e10
        assert agent.value("network_port_errors_total", device="mlx5_0") == 2
        assert [value for _, value in agent.series("network_port_up")] == [1, 0]
        assert not agent.findings()
        agent.process.terminate()
        agent.process.wait()

        port(sysfs, "mlx5_0", up=False)  # with nothing in its counters to show that it was up
        agent = node.agent()
        agent.expect("network_down", says=["mlx5_0"], blame="network")
        ports = json.loads(agent.get("/api/v1/status"))["ports"]
        assert [(p["up"], p["was_up"]) for p in ports] == [(False, True), (False, False)]
        doctor = gpuwhy("doctor", "--config", node.dir / "config.yaml")
        assert doctor.returncode == 1
        assert "mlx5_0 port 1: down (Polling)" in doctor.stdout
        assert "mlx5_1 port 1: not seen up since boot" in doctor.stdout
        saved = node.dir / "saved.jsonl.gz"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{agent.port}/api/v1/recording") as reply:
            saved.write_bytes(reply.read())
        replayed = json.loads(gpuwhy("replay", "--json", saved).stdout)
        assert [f["code"] for f in replayed["findings"]] == ["network_down"]


def test_the_gate_fails_a_port_that_went_down_and_passes_an_uncabled_one():
    with Node(H100, 1) as node:
        sysfs, config = node.dir / "sys", node.dir / "gate.yaml"
        settings = {
            "listen": f"127.0.0.1:{free_port()}",
            "state_dir": str(node.dir / "state"),
            "logs": {"kernel": str(node.kernel_log)},
            "host": {"procfs": str(node.dir / "proc"), "sysfs": str(sysfs)},
        }
        config.write_text(json.dumps(settings))

        def gate():
            command = [executable(), "doctor", "--node", "--json", "--config", config]
            done = subprocess.run(command, env=node.env, capture_output=True, check=False)
            return done.returncode, [f["code"] for f in json.loads(done.stdout)["findings"]]

        port(sysfs, "mlx5_0", port_xmit_data=1000), port(sysfs, "mlx5_1", up=False)
        assert gate() == (0, [])
        port(sysfs, "mlx5_0", up=False, port_xmit_data=1000, link_downed=1)
        assert gate() == (1, ["network_down"])
