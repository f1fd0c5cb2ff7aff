"""Who sees what: a real agent, and real users with jobs of their own."""

import grp
import gzip
import json
import os
import pwd
import re
import socket
import subprocess
from types import SimpleNamespace

import pytest

from gpuwhy.daemon.demo.stories import STORIES
from gpuwhy.daemon.outputs.report import report
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.socket_owner import socket_owner
from gpuwhy.daemon.outputs.web.visibility import visible_to
from tests.jobs.scene import needs_root
from tests.notifications.receivers import webhook
from tests.rig.node import H100, TRAINING, Node, append, executable, until
from tests.web.site import basic, hashed, played, save

ADA, BOB, STRANGER = 61001, 61002, 61003
ROUTES = [f"/api/v1/{name}" for name in ["status", "findings", "incidents", "report", "history"]]
TRACEBACK = """Traceback (most recent call last):
  File "/home/folder-of-{0}/train.py", line 12, in function_of_{0}
ValueError: message of {0}
"""


def private(user):
    return {f"folder-of-{user}", f"function_of_{user}", f"message of {user}", f"log-of-{user}"}


def told(text):
    """The private words in it, by whose they are."""
    found = {user: {word for word in private(user) if word in text} for user in (ADA, BOB)}
    return {user: words for user, words in found.items() if words}


def get(port, user, path, **headers):
    """The status and the body, through a socket that this user opens."""
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    script = 'exec 3<>/dev/tcp/127.0.0.1/$0; printf %s "$1" >&3; cat <&3'
    command = ["/bin/bash", "-c", script, str(port), f"GET {path} HTTP/1.0\r\n{lines}\r\n"]
    answer = subprocess.check_output(command, user=user, group=user, extra_groups=[], cwd="/")
    head, _, body = answer.partition(b"\r\n\r\n")
    return int(head.split()[1]), (gzip.decompress(body) if b"/gzip" in head else body).decode()


def everything(port, user, **headers):
    answers = [get(port, user, path, **headers) for path in ROUTES]
    assert {status for status, _ in answers} == {200}
    return "".join(body for _, body in answers)


def gpuwhy(node, user, *words):
    """The capability only lets it reach this checkout and its Python."""
    become = [f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    become += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    command = ["setpriv", *become, executable(), *words, "--config", node.dir / "config.yaml"]
    env = node.env | {"COLUMNS": "200", "HOME": "/nonexistent"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    return " ".join((done.stdout + done.stderr).split())


def start_job(node, gpu, user, **env):
    (log := node.dir / f"log-of-{user}").touch(0o600)
    os.chown(log, user, user)
    with log.open("ab") as out:
        as_user = {"user": user, "group": user, "extra_groups": [], "cwd": "/"}
        env = {"PATH": os.defpath, **env}
        job = node.spawn(["sleep", "900"], env=env, stdout=out, stderr=out, **as_user)
    node.set(gpu, pid0=job.pid)
    return job, log


def fail_job(node, agent, gpu, user, **env):
    job, log = start_job(node, gpu, user, **env)
    node.load([gpu], TRAINING)
    until("its log is read", lambda: log.name in agent.get("/api/v1/status"))
    append(log, TRACEBACK.format(user))
    until("its line is read", lambda: f"function_of_{user}" in get(agent.port, 0, RECORDING)[1])
    job.kill()
    job.wait()
    node.set(gpu, pid0=None)
    return agent.expect("job_failed", user=str(user))


RECORDING = "/api/v1/recording"


@pytest.fixture(scope="module")
def shared():
    """Two users' jobs have died, and an operator's group is set."""
    operator = pwd.getpwnam("daemon")
    with Node(H100, 2) as node:
        node.dir.chmod(0o755)
        web = save(node.dir / "web.yml", {})
        group = grp.getgrgid(operator.pw_gid).gr_name
        config = {"operators": {"group": group}, "web_config_file": web}
        config["external_url"] = "http://gpus.example.org"
        agent = node.agent(window="4s", **config)
        deaths = {user: fail_job(node, agent, gpu, user) for gpu, user in enumerate((ADA, BOB))}
        yield SimpleNamespace(
            node=node, agent=agent, port=agent.port, deaths=deaths, operator=operator.pw_uid
        )


@needs_root
class TestTwoUsers:
    def test_each_sees_all_of_their_own_job_and_nothing_of_the_other(self, shared):
        for user in (ADA, BOB):
            assert told(everything(shared.port, user)) == {user: private(user)}
        assert told(everything(shared.port, STRANGER) + shared.agent.get("/metrics")) == {}

    def test_root_and_the_operators_see_everything(self, shared):
        for user in (0, shared.operator):
            assert told(everything(shared.port, user)) == {ADA: private(ADA), BOB: private(BOB)}
            assert json.loads(get(shared.port, user, ROUTES[0])[1])["hidden"] is None

    @pytest.mark.parametrize(
        "headers",
        [
            {"Host": "elsewhere.example"},
            {"Host": "localhost.elsewhere.example:80"},
            {"Host": f"{socket.gethostname()}.elsewhere.example"},
            {"Host": ""},
            {"Host": "[bad"},
            {"X-Forwarded-For": "192.0.2.1"},
        ],
    )
    def test_another_site_or_a_proxy_gets_nobodys_job(self, shared, headers):
        for user in (0, ADA):
            text = everything(shared.port, user, **headers)
            assert told(text) == {} and "ssh -L" in text
            assert get(shared.port, user, f"{RECORDING}?hardware=true", **headers)[0] == 403

    @pytest.mark.parametrize(
        "host", ["localhost:8000", "[::1]:1", "10.1.2.3", "GPUs.example.org", socket.gethostname()]
    )
    def test_the_agents_own_names_will_do_on_any_port(self, shared, host):
        assert told(everything(shared.port, ADA, Host=host)) == {ADA: private(ADA)}

    def test_a_link_opens_to_what_the_metrics_hold(self, shared):
        death = shared.deaths[ADA]
        answer = json.loads(get(shared.port, STRANGER, f"/api/v1/incidents?id={death['id']}")[1])
        (shown,) = answer["incidents"]
        assert shown["summary"] == "A job has died: GPU 0, train.py:12"
        assert shown["location"] == {"file": "train.py", "line": 12, "function": ""}
        assert (shown["cause"], shown["user"], shown["hidden"]) == (death["cause"], str(ADA), True)
        assert death.keys() - {"began"} <= shown.keys() and "operators.group" in answer["hidden"]

    def test_a_recording_holds_only_the_callers_job(self, shared):
        def saved():
            incidents = json.loads(shared.agent.get("/api/v1/incidents"))["incidents"]
            return all(one["recording"] for one in incidents if one["code"] == "job_failed")

        until("both have a saved recording", saved, 60)
        of = {user: f"{RECORDING}?id={death['id']}" for user, death in shared.deaths.items()}
        for path in (RECORDING, of[BOB]):
            assert told(get(shared.port, 0, path)[1]).keys() == {ADA, BOB}
            status, text = get(shared.port, BOB, path)
            assert (status, told(text)) == (200, {BOB: {f"function_of_{BOB}"}})
            assert shared.deaths[ADA]["job_id"] not in text
            assert get(shared.port, STRANGER, path)[0] == 403
        assert get(shared.port, BOB, of[ADA])[0] == 403
        (shared.node.dir / "bob.jsonl").write_text(text)
        replayed = subprocess.run(
            [executable(), "replay", shared.node.dir / "bob.jsonl"],
            capture_output=True,
            check=False,
        )
        assert b"job_failed" in replayed.stdout

    def test_the_agents_log_has_no_message_and_its_files_are_its_own(self, shared):
        log = (shared.node.dir / "agent.err").read_text()
        assert "ValueError" in log and "message of" not in log
        files = [path for path in (shared.node.dir / "state").rglob("*") if path.is_file()]
        assert files and [path for path in files if path.stat().st_mode & 0o077] == []

    def test_last_is_ones_own(self, shared):
        assert f"message of {ADA}" in gpuwhy(shared.node, ADA, "report", "last")
        assert f"no job of {STRANGER}'s" in gpuwhy(shared.node, STRANGER, "report", "last")
        text = gpuwhy(shared.node, STRANGER, "report", shared.deaths[ADA]["job_id"])
        assert told(text) == {} and "FAILED" in text and "Hidden." in text
        adas = shared.deaths[ADA]["job_id"]
        text = gpuwhy(shared.node, BOB, "report", "last", "--against", adas)
        assert told(text) == {} and f"job {adas} is not yours, so it can't be compared" in text

    def test_beside_a_guarded_agent_the_commands_show_ones_own_jobs_alone(self, shared):
        node, port = shared.node, shared.port
        save(node.dir / "web.yml", {"basic_auth_users": {"ann": hashed("word")}})
        until("it is guarded", lambda: get(port, 0, "/metrics")[0] == 401)
        for words in (["doctor"], ["top", "--once"], ["report", "last"], ["report", "--json"]):
            text = gpuwhy(node, ADA, *words)
            assert f"message of {ADA}" in text, text
            assert str(BOB) not in text and shared.deaths[BOB]["job_id"] not in text
        sums = json.loads(gpuwhy(node, ADA, "report", "--json"))
        assert (sums["job_count"], sums["incident_count"]) == (1, len(sums["incidents"]))
        assert "is not yours" in gpuwhy(node, ADA, "report", shared.deaths[BOB]["job_id"])
        local = {"Authorization": "Local-User"}
        assert "job_failed" not in get(port, STRANGER, ROUTES[0], **local)[1]
        assert get(port, STRANGER, "/metrics", **local)[0] == 401
        assert get(port, 0, ROUTES[0], Host="elsewhere.example", **local)[0] == 401
        password, name = basic("ann", "word"), f"{socket.gethostname()}.cluster.example"
        assert told(everything(port, STRANGER, Host=name, **password)).keys() == {ADA, BOB}
        assert told(everything(port, STRANGER, Host="elsewhere.example", **password)) == {}


@needs_root
def test_taking_a_dead_jobs_id_shows_nothing_of_it_even_after_a_restart():
    slurm = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}
    with Node(H100, 1) as node:
        node.dir.chmod(0o755)
        agent = node.agent(window="10s")
        taken = fail_job(node, agent, 0, ADA, **slurm)["job_id"]
        _, log = start_job(node, 0, BOB, **slurm)
        until("the second job", lambda: log.name in agent.get("/api/v1/status"))
        assert [one["job_id"] for one, _ in agent.series("job_info", user=BOB)] != [taken]
        for restart in (True, False):
            until("the second job", lambda a=agent: log.name in a.get("/api/v1/status"))
            text = everything(agent.port, BOB) + get(agent.port, BOB, RECORDING)[1]
            text += get(agent.port, BOB, "/api/v1/report?job=7")[1]
            assert told(text).keys() == {BOB}
            assert f"message of {ADA}" in everything(agent.port, ADA)
            if restart:
                agent.process.terminate()
                agent.process.wait()
                agent = node.agent(window="10s")


def test_an_unknown_group_is_named(tmp_path):
    (path := tmp_path / "config.yaml").write_text("operators: {group: no-such-group}")
    done = subprocess.run([executable(), "check-config", path], capture_output=True, check=False)
    assert done.returncode == 2 and b"no group 'no-such-group'" in done.stderr


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def test_only_an_open_socket_of_this_machine_has_an_owner(host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server = socket.create_server((host, 0), family=family, dualstack_ipv6=":" in host)
    except (OSError, ValueError):
        pytest.skip("no IPv6 here")
    with server, socket.create_connection(server.getsockname()[:2]) as client:
        ends = client.getsockname(), server.getsockname()
        assert socket_owner(*ends) == os.geteuid()
        # A caller elsewhere may choose as its own port one on which root listens here.
        assert socket_owner(server.getsockname(), (host, 9)) is None
        client.close()
        assert socket_owner(*ends) is None


@pytest.mark.parametrize("story", [story.name for story in STORIES])
def test_no_story_shows_a_stranger_a_folder_a_function_or_a_pid(story):
    state = played(story)
    whole = report(state)
    shown = json.dumps(visible_to(Caller("stranger"), state, whole))
    frames = [f for one in whole["findings"] for group in one["stacks"] for f in group["frames"]]
    secrets = {frame["function"] for frame in frames if "_" in frame["function"]} | {"/home/"}
    secrets |= {f"{w['pid']}" for job in whole["jobs"] for w in job["ranks"]}
    assert whole["jobs"] and {s for s in secrets if re.search(rf"(?<![\w.]){s}\b", shown)} == set()
    owned = visible_to(Caller("demo"), state, whole)
    assert owned["jobs"] == whole["jobs"] and owned["checks"] == whole["checks"]
    assert all(one in owned["findings"] for one in whole["findings"] if one["job_id"])


@needs_root
def test_a_fault_of_a_shared_gpu_is_told_to_each_user_on_it():
    with Node(H100, 1) as node, webhook() as of_ada, webhook() as of_bob:
        node.dir.chmod(0o755)
        hooks = {ADA: of_ada, BOB: of_bob}
        agent = node.agent(notify=[{"url": h.url, "users": [user]} for user, h in hooks.items()])
        first, _ = start_job(node, 0, ADA)
        start_job(node, 0, BOB)
        node.set(0, pid1=first.pid)
        until("both are seen", lambda: len(agent.series("job_info")) == 2)
        append(node.kernel_log, f"NVRM: Xid (PCI:{node.pci_bus_id(0)[:-2]}): 48, An error\n")
        fault = agent.expect("xid_error")
        for user, hook in hooks.items():
            path = "/api/v1/report?job=last"
            until("its report", lambda u=user, p=path: fault["id"] in get(agent.port, u, p)[1])
            until("its message", lambda h=hook: fault["summary"][:20] in str(h.took), 30)
