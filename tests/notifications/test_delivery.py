"""Real Apprise, against HTTP and SMTP servers on loopback."""

import email.policy
import json
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGUSR1

import psutil
import pytest
from aiosmtpd.controller import Controller

from gpuwhy.daemon.cli import main
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.notifications.outbox import FILE, load_outbox
from gpuwhy.daemon.outputs.notifications.output import NotificationOutput
from gpuwhy.model.settings import Settings
from scripts.servers import free_port
from tests.daemon.test_endings import TO_THE_END, Case, start
from tests.notifications.receivers import HANG, SECRET, hot, publish_until, state_of, webhook
from tests.rig.agent import until
from tests.rig.node import H100, TRAINING, Node, append

STORED = Path(__file__).parents[1] / "data/notifications-1"


def test_a_failure_is_shown_without_the_url_and_the_next_agent_tries_again(tmp_path):
    with webhook() as hook:
        hook.status, state, first = 503, state_of(tmp_path, [hook.url], HANG), NotificationOutput()
        problem = publish_until(first, state, bool)
        assert problem == (
            "destination 1 (json): it answered with status 503 "
            "(failed tries: 1, messages waiting: 1)"
        )
        assert first.counts["failed"] == 1 and SECRET not in (tmp_path / FILE).read_text()
        hook.status, second = 200, NotificationOutput()
        assert not publish_until(second, state, lambda _: second.counts["sent"])
        assert [message["type"] for message in hook.took] == ["failure"]
        assert not load_outbox(tmp_path)[0].pending


def test_a_sender_that_outlives_its_agent_is_not_repeated_and_a_slow_one_holds_up_nobody(tmp_path):
    with webhook() as slow, webhook() as quick:
        slow.open.clear()
        state = state_of(tmp_path, [slow.url, quick.url], HANG)
        first, second = NotificationOutput(), NotificationOutput()
        publish_until(first, state, lambda _: slow.tries and first.counts["sent"])
        senders = [child.cmdline() for child in psutil.Process().children()]
        assert "notifications.sender" in str(senders) and SECRET not in str(senders)
        second.publish(state)
        assert second.flush(0) == []
        slow.open.set()
        publish_until(second, state, lambda _: not load_outbox(tmp_path)[0].pending)
        assert (slow.tries, quick.tries) == (1, 1)


def test_a_storm_is_one_digest_even_if_the_state_folder_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with webhook() as hook:
        state = state_of(tmp_path / "file/state", [hook.url], *map(hot, range(40)))
        output = NotificationOutput()
        assert "can't write" in publish_until(output, state, lambda _: output.counts["sent"])
        output.flush(30)
        (digest,) = hook.took
        assert (
            digest["title"].startswith("Digest: 40 critical (")
            and "and 10 more" in digest["message"]
        )


def test_the_test_command_sends_mail_and_says_which_destination_failed(tmp_path, capsys):
    mails = []

    class Mailbox:
        async def handle_DATA(self, _server, _session, envelope):
            mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    server = Controller(Mailbox(), hostname="127.0.0.1", port=free_port(), ready_timeout=30)
    url = f"mailto://127.0.0.1:{server.port}?from=gpuwhy@example.org&to=ada@example.org"
    (tmp_path / "url").write_text(f"{url}\r\n", "utf-16")
    notify = [{"url_file": str(tmp_path / "url")}, f"nothing://{SECRET}"]
    (config := tmp_path / "config.yaml").write_text(json.dumps({"notify": notify}))
    config.chmod(0o644)
    server.start()
    try:
        assert main(["notify", "--test", "--config", str(config)]) == 1
    finally:
        server.stop()
    out, err = capsys.readouterr()
    assert out == (
        "destination 1 (url_file): sent\n"
        "destination 2 (nothing): FAILED: Apprise does not understand its URL\n"
    )
    assert f"chmod o-r {config}" in err
    assert [(m["To"], m["Subject"][:5]) for m in mails] == [("ada@example.org", "Test:")]


def test_version_1_files_open_and_a_corrupt_one_is_set_aside(tmp_path, capsys):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    outbox, problem = load_outbox(tmp_path)
    assert not problem and "data.py:88" in outbox.pending[0].title and outbox.jobs
    assert outbox.pending[0].body.startswith("Rank 3 is stuck.\n") and outbox.version == 3
    assert [list(one.told.values()) for one in outbox.incidents.values()] == [["critical"]]
    (config := tmp_path / "config.yaml").write_text(f"state_dir: {tmp_path}")
    assert main(["mute", "--config", str(config)]) == 0
    assert capsys.readouterr().out.startswith("thermal_throttle on GPU 1 until ")
    (tmp_path / FILE).write_text("{")
    assert "set aside" in load_outbox(tmp_path)[1]
    (tmp_path / FILE).write_text("[")
    assert "set aside" in load_outbox(tmp_path)[1]
    kept = sorted(tmp_path.glob("notifications.set-aside*"))
    assert [file.read_text() for file in kept] == ["{", "["]


def test_the_agent_shows_a_muted_finding_and_tells_of_it_when_the_mute_ends():
    with Node(H100, 1) as node, webhook() as hook:
        node.job([0], launcher="srun", SLURM_JOB_ACCOUNT="vision", SLURM_JOB_PARTITION="gpu")
        node.load([0], replace(TRAINING, power=0.4, clock=0.25, reasons=0x20, temp=88))
        (node.dir / "state").mkdir()
        (config := node.dir / "mute.yaml").write_text(f"state_dir: {node.dir}/state")
        mute = ["mute", "thermal_throttle", "--gpu", "0", "--config", str(config)]
        assert main([*mute, "--for", "2d"]) == 0
        agent = node.agent(notify=[hook.url], window="1s")
        finding = agent.expect("thermal_throttle")
        assert finding["muted_until"] and agent.value("finding_muted", gpu=0) == 1
        assert agent.value("job_owner_info", account="vision", partition="gpu") == 1
        assert not hook.tries and not load_outbox(node.dir / "state")[0].pending
        assert (main([*mute, "--end"]), main([*mute, "--end"])) == (0, 2)
        until("a message", lambda: agent.value("notifications_total", outcome="sent"), 60)
        assert f"127.0.0.1:{agent.port}/#{finding['id']}" in hook.took[0]["message"]
        assert "-i 0 -pl 560`" in hook.took[0]["message"]
        assert agent.value("finding_muted") is None
        shown = agent.get("/api/v1/status") + (node.dir / "agent.err").read_text()
        assert SECRET not in shown


def test_the_default_severity_with_finished_hears_how_each_real_process_ended():
    with Node(H100, 3) as node, webhook() as hook:
        jobs = [start(node, gpu, Case(0, "", prints=""), gpu)[0] for gpu in range(3)]
        node.load(range(3), TRAINING)
        state = node.dir / "state"
        node.agent(notify=[{"url": hook.url, "finished": True}], window="1s")
        until("all are seen", lambda: len(load_outbox(state)[0].jobs) == 3)
        time.sleep(2)  # so that none is a short-lived helper
        append(node.dir / "2.log", TO_THE_END)
        for gpu, (job, how) in enumerate(zip(jobs, (SIGKILL, SIGINT, SIGUSR1), strict=True)):
            job.send_signal(how)
            until("it is a zombie", lambda job=job: psutil.Process(job.pid).status() == "zombie")
            node.set(gpu, pid0=None)
        until("every end is told", lambda: not load_outbox(state)[0].jobs, 60)
        until("all is sent", lambda: not load_outbox(state)[0].pending, 60)
    words = sorted(message["title"].partition(":")[0] for message in hook.took)
    assert words == ["Cancelled", "Died", "Finished"]


@pytest.mark.parametrize(("status", "arrives"), [(503, True), (429, True), (403, False)])
def test_a_last_message_is_tried_again_unless_that_is_hopeless(tmp_path, status, arrives):
    def recover():
        until("a try", lambda: output.counts["failed"])
        hook.status = 200

    with webhook() as hook:
        hook.status, output = status, NotificationOutput(own_job=True)
        output.publish(replace(state_of(tmp_path, [hook.url], HANG), settings=Settings(300)))
        (helper := threading.Thread(target=recover)).start()
        problems = output.flush(60)
        helper.join()
        assert (len(hook.took), hook.tries, not problems) == (arrives, 1 + arrives, arrives)


def test_a_message_after_a_burst_waits_a_third_of_the_span(tmp_path, monkeypatch):
    clock, real = [0], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + clock[0])
    with webhook() as hook:
        output = NotificationOutput()
        for count, wait in enumerate((260, 260, 260, 1400), 1):
            state = state_of(tmp_path, [hook.url], *map(hot, range(count)))
            output.publish(state := replace(state, settings=Settings(1000)))
            clock[0] += wait
            publish_until(output, state, lambda _, count=count: output.counts["sent"] == count)


def test_a_job_that_ends_while_the_agent_is_down_needs_no_warm_up():
    def outcomes():
        stored = queries.node_report(node.dir / "state" / store.FILE, 0)["jobs"]
        return {job["gpus"][0]: job["outcome"] for job in stored}

    with Node(H100, 2) as node, webhook() as hook:
        jobs = [start(node, gpu, Case(0, "", prints=""), gpu)[0] for gpu in range(2)]
        node.load(range(2), TRAINING)
        notify = [{"url": hook.url, "finished": True}]
        agent = node.agent(notify=notify, window="5s")
        until("both are seen", lambda: len(load_outbox(node.dir / "state")[0].jobs) == 2)
        agent.process.terminate()
        agent.process.wait()
        jobs[0].kill()
        jobs[0].wait()
        for gpu in range(2):  # the other lives, and is not listed yet
            node.set(gpu, pid0=None)
        agent = node.agent(notify=notify, window="5s")
        until("a message", lambda: hook.took, 60)
        assert agent.value("diagnosis_warming_up") == 1
        assert outcomes() == {0: "unknown", 1: "running"}
        assert [message["title"].partition(":")[0] for message in hook.took] == ["Ended"]
