"""Who is told what, and in which words."""

import json
import re
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwhy.collectors.requests import read_mutes
from gpuwhy.daemon.cli import main
from gpuwhy.daemon.config.schema import parse_config
from gpuwhy.daemon.outputs.notifications.messages import digest
from gpuwhy.daemon.outputs.notifications.outbox import FILE, Outbox, load_outbox
from gpuwhy.daemon.outputs.notifications.plain_text import quoted, rendered
from gpuwhy.daemon.outputs.notifications.planner import NotificationPlanner
from gpuwhy.decoding import encode
from gpuwhy.diagnosis.catalogue import CAUSES, remedy
from gpuwhy.errors import UserError
from gpuwhy.model.findings import PrivateText
from gpuwhy.model.jobs import Exit
from gpuwhy.model.mutes import Mute, muted_until
from gpuwhy.model.outcome import Outcome
from gpuwhy.model.progress import Pace
from tests.notifications.receivers import DEATH, ENDED, HANG, JOB, SECRET, hot, state_of
from tests.rig.agent import executable

MILD_DEATH = replace(DEATH, severity="warning")


def teller(**route):
    """Gives the first word of each new message."""
    outbox = Outbox()
    planner = NotificationPlanner(outbox)

    def tell(*findings, closing=False, **diagnosis):
        outbox.pending.clear()
        notify = [{"url": "json://127.0.0.1/", **route}]
        planner.update(state_of("/unused", notify, *findings, **diagnosis), closing)
        return [
            message.title.partition(":")[0]
            for message in outbox.pending
            if not message.trackers_only
        ]

    tell.outbox = outbox
    return tell


def test_once_when_it_opens_once_when_worse_and_once_when_it_ends():
    tell, mild = teller(severity="warning"), replace(HANG, severity="warning")
    assert [tell(f) for f in (mild, mild, HANG, mild, HANG)] == [
        ["Warning"], [], ["Now critical"], [], [],
    ]  # fmt: skip
    assert (tell(cleared=(HANG,)), tell()) == (["Over"], [])
    assert tell(HANG) == [], "as from a checkpoint that is older than the end"


def test_a_slowdown_that_a_restart_has_lost_sight_of_is_not_called_over():
    slow = replace(HANG, code="job_slowdown", age_seconds=90, last_seen_at=time.monotonic() - 60)
    tell = teller()
    assert (tell(slow), tell(cleared=(slow,))) == (["Critical"], ["Unknown"])
    assert "may still be slow" in tell.outbox.pending[0].body
    tell = teller()
    assert tell(slow) == ["Critical"]
    assert tell(cleared=(replace(slow, last_seen_at=time.monotonic()),)) == ["Over"]


def test_the_title_is_for_a_lock_screen_and_the_body_says_what_to_do():
    (tell := teller())(HANG)
    (message,) = tell.outbox.pending
    news, names = rendered(message.title, markup=False).split(" (")
    assert news == "Critical: A job is hung in a collective: rank 3, data.py:88, GPU 3"
    assert names.startswith("job llama on ")
    for words in ("7 ranks wait", "`sudo gpuwhy stacks slurm-7-abc`", ":19473/#00000000aa\n"):
        assert words in message.body


@pytest.mark.parametrize(
    ("route", "count"),
    [
        ({}, 2),
        ({"severity": "warning"}, 3),
        ({"users": "ada"}, 1),
        ({"users": ["bob"]}, 0),
        ({"blame": ["node", "network"]}, 1),
    ],
)
def test_filters(route, count):
    assert len(teller(**route)(HANG, hot(0), hot(1, severity="warning"))) == count


def test_a_mute_under_sudo_says_why_it_finds_no_agent(tmp_path):
    (config := tmp_path / "agent.yaml").touch()
    command = [executable(), "mute", "job_idle", "--for", "1h", "--config", config]
    env = {"HOME": str(tmp_path), "SUDO_USER": "ada"}
    assert (
        b"leave out sudo"
        in subprocess.run(command, env=env, capture_output=True, check=False).stderr
    )


def test_a_restart_that_raises_it_afresh_says_nothing():
    (tell := teller())(HANG)
    assert tell(warming_up=True) == tell(replace(HANG, id="another")) == []


def test_a_hang_that_ends_in_death_is_one_incident_and_is_never_called_over():
    (tell := teller())(HANG)
    assert tell(DEATH, raised=(DEATH,), cleared=(HANG,), jobs=(ENDED,)) == ["Critical"]
    assert tell.outbox.pending[0].incident == HANG.id
    assert tell(cleared=(DEATH,), jobs=(ENDED,), closing=True) == ["Closed"]


@pytest.mark.parametrize(
    ("status", "finish", "word", "how"),
    [
        (0, "exit_status", "Finished", "status 0"),
        (None, "last_step", "Finished", "reached its last step"),
        (None, "own_word", "Finished", "says that it finished"),
        (None, None, "Ended", "Nothing shows whether it finished"),
        (0, None, "Ended", "Nothing shows whether it finished"),
        (-9, None, "Ended", "SIGKILL"),
    ],
)
def test_finished_needs_evidence_and_says_which(status, finish, word, how):
    job = replace(JOB.job, exits=(Exit(1, 0, 0, status),))
    end = replace(
        ENDED,
        job=job,
        outcome=Outcome("finished" if finish else "ended", finish),
        pace=Pace(990, 1000),
    )
    for asked in (False, True):
        (tell := teller(finished=asked))()
        assert tell(jobs=(end,), closing=True) == [word] * asked
    assert how in tell.outbox.pending[0].body and "990 of 1000" in tell.outbox.pending[0].body


@pytest.mark.parametrize(
    ("route", "death", "word"),
    [
        ({}, MILD_DEATH, "Died"),
        ({}, DEATH, "Critical"),
        ({"severity": "warning"}, MILD_DEATH, "Warning"),
        ({"blame": ["node"]}, DEATH, "Died"),
        ({}, replace(DEATH, muted_until=2e9), "Died"),
        ({"severity": "warning"}, replace(DEATH, severity="info", cause="cancelled"), "Cancelled"),
        (
            {},
            replace(HANG, code="gpu_lost", cause="off_the_bus", evidence=("then: x",)),
            "Critical",
        ),
    ],
)
@pytest.mark.parametrize("last_words_first", [True, False])
def test_a_death_is_heard_of_once_whatever_the_filter(route, death, word, last_words_first):
    tell, end = (
        teller(finished=True, **route),
        replace(ENDED, outcome=Outcome("finished", "last_step")),
    )
    said = tell() + (tell(death) if last_words_first else tell(jobs=(ENDED,)))
    said += tell(death, jobs=(end,)) + tell(death, jobs=(end,), closing=True)
    if death.code == "job_failed":
        said += tell(cleared=(death,), jobs=(end,), closing=True)
    assert said == [word]


def test_finished_gives_the_duration_the_last_figures_and_a_link_to_that_run():
    began = time.time() - 3 * 3600
    running = replace(JOB, job=replace(JOB.job, started=began))
    (tell := teller(finished=True))(jobs=(running,))
    outcome, pace = Outcome("finished", "exit_status"), Pace(990, 1000, 0.123456)
    tell(jobs=(replace(running, running=False, outcome=outcome, pace=pace),), closing=True)
    body = tell.outbox.pending[0].body
    assert "ran for 3.0 h.\nIts last step was 990 of 1000.\nIts last loss was 0.1235.\n" in body
    linked = re.search(r":19473/#job=slurm-7-abc%40(\d+)\n", body)
    assert int(linked[1]) == pytest.approx(began + 5400, abs=60)


def test_each_run_of_a_loop_is_told_though_the_next_takes_its_id_at_once():
    first, second = (replace(JOB, job=replace(JOB.job, started=at)) for at in (1.0, 2.0))
    done = {"running": False, "outcome": Outcome("finished", "exit_status")}
    tell = teller(finished=True)
    assert tell(jobs=(first,)) + tell(jobs=(replace(first, **done),)) == []
    assert tell(jobs=(second,)) == ["Finished"] and tell(jobs=(second,)) == []
    assert tell(jobs=(replace(second, **done),), closing=True) == ["Finished"]


def test_a_digest_keeps_each_ends_loss_and_link():
    (tell := teller(finished=True))()
    tell(hot(0), jobs=(replace(ENDED, pace=Pace(9, 9, float("nan"))),), closing=True)
    body = digest(state_of("/unused", []), tell.outbox.pending).body
    assert re.search(r"step 9 of 9, loss NaN or infinite\n  http://\S+/#job=slurm-7-abc%40", body)


def test_an_end_that_was_not_seen_has_a_link_but_no_duration():
    (tell := teller(finished=True))()
    after_restart = NotificationPlanner(tell.outbox)
    notify = [{"url": "json://127.0.0.1/", "finished": True}]
    after_restart.update(state_of("/unused", notify, jobs=()), closing=True)
    (message,) = tell.outbox.pending
    assert "#job=slurm-7-abc%40" in message.body and "ran for" not in message.body


def test_an_outbox_of_version_2_opens_whole(tmp_path):
    text = (Path(__file__).parents[1] / "data/notifications-version-2.json").read_text()
    (tmp_path / FILE).write_text(text)
    (outbox, problem), stored = load_outbox(tmp_path), json.loads(text)
    assert not problem and encode(outbox.incidents) == stored["incidents"]
    (message,), (before,) = outbox.pending, stored["pending"]
    assert {name: getattr(message, name) for name in before} == before and message.nodes == ()
    assert [job.nodes for job in outbox.jobs.values()] == [(), ("gpu1", "gpu2")]


def test_a_job_that_its_launcher_restarted_can_still_finish():
    tell = teller(finished=True, severity="warning")
    assert tell() + tell(MILD_DEATH) + tell(cleared=(MILD_DEATH,)) + tell() == ["Warning"]
    assert tell(
        jobs=(replace(ENDED, outcome=Outcome("finished", "exit_status")),), closing=True
    ) == ["Finished"]


def test_a_job_that_ends_with_a_finding_open_is_still_heard_of():
    tell, diverged = teller(finished=True), replace(MILD_DEATH, code="loss_diverged", summary="NaN")
    assert tell(diverged) + tell(diverged, jobs=(ENDED,), closing=True) == ["Ended"]
    assert "NaN" in tell.outbox.pending[0].body


def test_a_digest_calls_no_dead_job_finished():
    (tell := teller(finished=True))()
    tell(MILD_DEATH, hot(0), jobs=(ENDED,), closing=True)
    title = digest(state_of("/unused", []), tell.outbox.pending).title
    assert title.startswith("Digest: 1 critical, 1 died (")


def test_what_is_muted_is_told_once_the_mute_is_over():
    tell = teller()
    assert (tell(hot(1, muted_until=2e9)), tell(hot(1))) == ([], ["Critical"])


def test_a_mute_covers_only_its_code_job_and_gpus():
    both = replace(HANG, culprits=(*HANG.culprits, *hot(1).culprits))
    one, other = Mute(HANG.code, 5, gpu=3), Mute(HANG.code, 9, gpu=1)
    assert [muted_until(both, m) for m in ([one], [one, other])] == [None, 5]
    jobs = ("", "slurm-7", "slurm-7-abc", "slurm-70")
    assert [muted_until(HANG, [Mute(HANG.code, 5, job)]) for job in jobs] == [5, 5, 5, None]
    assert muted_until(hot(3), [one]) is None


def test_slurms_number_mutes_each_step_and_a_name_is_refused(tmp_path, capsys):
    (config := tmp_path / "config.yaml").write_text(f"state_dir: {tmp_path}")
    mute = ["mute", HANG.code, "--for", "1h", "--config", str(config), "--job"]
    assert [main([*mute, job]) for job in ("7", "8.1", "llama")] == [0, 0, 2]
    assert "Slurm's number" in capsys.readouterr().err
    steps = ("7.0", "7.12", "8.1", "8.10", "8.0", "70.0")
    findings = {step: replace(HANG, job_id=f"slurm-{step}") for step in steps}
    muted = [step for step in steps if muted_until(findings[step], read_mutes(tmp_path))]
    assert muted == ["7.0", "7.12", "8.1"]


def test_mute_says_when_the_code_or_the_agent_is_missing(tmp_path, capsys):
    (config := tmp_path / "config.yaml").write_text(f"state_dir: {tmp_path}/unused")
    assert main(["mute", "--end", "--config", str(config)]) == 2
    assert "CODE: name the finding" in capsys.readouterr().err
    assert main(["mute", "--config", str(config)]) == 2
    assert "no agent has used" in capsys.readouterr().err


def test_text_from_a_job_mentions_nobody_and_adds_no_link_or_markup():
    text = "@here <!channel> [x](https://evil.io/a) www.evil.club *b* _i_ ~s~ `c` &lt;\nNext: x"
    job = replace(JOB, job=replace(JOB.job, name=text, user=text))
    place = replace(HANG.location, file=text)
    finding = replace(HANG, summary=text, evidence=(text,), advice=text, location=place)
    (tell := teller())(finding, jobs=(job,))
    said = rendered(tell.outbox.pending[0].title + tell.outbox.pending[0].body, markup=True)
    for active in ("@", "<", "](", "https:", "evil.io", "www.", "*", "_i_", "~", "`c`", "&lt;"):
        assert active not in said
    assert said.count("\nNext: ") == 1
    ordinary = "torch.OutOfMemoryError in load_batch at /home/ada/data.py:88, 0.5 s"
    assert rendered(quoted(ordinary), markup=True) == ordinary


@pytest.mark.parametrize(
    "entry",
    [
        f"- url: {SECRET}",
        f"- url:slack://{SECRET}",
        f"- url_file: slack://{SECRET}",
        f"- slack://{SECRET}: x",
        f"- {{url: slack://a,{SECRET}}}",
        f"- {{url: 'slack://{SECRET}', url_file: /a}}",
        f"- {{url: 'slack://{SECRET}', severity: bad}}",
        "- severity: warning",
    ],
)
def test_a_bad_destination_is_refused_without_its_url(entry):
    with pytest.raises(UserError, match="notify") as refusal:
        parse_config(f"notify:\n{entry}".encode(), "test")
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("pids", [(), (41, 42)])
def test_no_command_in_a_remedy_has_a_placeholder(pids):
    for cause in CAUSES:
        text = remedy(replace(HANG, cause=cause, pids=pids, watts=700))
        for command in text.split("`")[1::2]:
            words = set(re.findall(r"(?<= )[A-Z]{2,}\b(?![=_])", command))
            assert words <= {"NVRM", "AER", "POWER", "PERFORMANCE"}, (cause, command)


def test_the_link_uses_the_external_url():
    state = state_of("/unused", [{"url": "json://127.0.0.1/"}], HANG)
    config = replace(state.config, external_url="https://proxy/gpu7")
    NotificationPlanner(outbox := Outbox()).update(replace(state, config=config), False)
    assert "https://proxy/gpu7/#00000000aa\n" in outbox.pending[0].body


@pytest.mark.parametrize(
    ("cause", "ended_by", "how"),
    [
        ("killed", "SIGKILL", "SIGKILL"),
        ("unexplained_exit", "exit code 3", "exit code 3"),
        ("exception", "ValueError", "ValueError"),
        ("host_memory", "SIGKILL", "host memory, SIGKILL"),
        ("time_limit", "", "time limit"),
    ],
)
def test_a_deaths_title_says_how_even_after_another_warning(cause, ended_by, how):
    private = PrivateText("The job failed: secret", ())
    death = replace(MILD_DEATH, cause=cause, ended_by=ended_by, private=private)
    (tell := teller(severity="warning"))(hang := replace(HANG, severity="warning"))
    tell(death, raised=(death,), cleared=(hang,))
    title = rendered(tell.outbox.pending[0].title, markup=False)
    assert title.startswith(f"Warning: A job has died: {how}, rank 3, ") and "secret" not in title


def test_a_digest_tells_the_trials_of_a_sweep_apart():
    trials = [replace(JOB, job=replace(JOB.job, job_id=f"trial-{n}")) for n in range(3)]
    (tell := teller(finished=True, severity="warning"))(jobs=trials)
    ends = [replace(one, running=False, pace=Pace(n, 2)) for n, one in enumerate(trials)]
    killed = replace(MILD_DEATH, cause="killed", ended_by="SIGKILL")
    tell(*(replace(killed, job_id=f"trial-{n}") for n in (0, 1)), jobs=ends, closing=True)
    told = digest(state_of("/unused", []), tell.outbox.pending)
    assert told.title.startswith("Digest: 2 warnings, 1 ended (")
    lines = rendered(told.body, markup=False).splitlines()[:3]
    assert [line.rpartition(": ")[2] for line in lines] == [
        f"trial-{n}, step {n} of 2" for n in range(3)
    ]
    assert "SIGKILL" in lines[0]
