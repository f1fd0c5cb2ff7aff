"""Who is sent an exception's message. A real sender delivers to a webhook on loopback."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwhy.daemon.config.destinations import Destination
from gpuwhy.daemon.outputs.notifications.messages import _about, quoted
from gpuwhy.daemon.outputs.notifications.outbox import FILE, load_outbox
from gpuwhy.daemon.outputs.notifications.output import NotificationOutput
from gpuwhy.model.findings import PrivateText
from gpuwhy.model.stacks import Frame
from tests.notifications.receivers import DEATH, ENDED, HANG, JOB, hot, settle, state_of, webhook

TEXT = "no record of Example Person"
FAILED = replace(
    DEATH,
    summary="Rank 3 raised ValueError",
    private=PrivateText(f"Rank 3 raised ValueError: {TEXT}", (f"ValueError: {TEXT}",)),
)
STORED = Path(__file__).parents[1] / "data/notifications-1"


def told(folder, hook, before, after, *steps, own_job=False):
    """What is queued under the entries `before` is sent under the entries `after`."""
    output = NotificationOutput(own_job)
    for entries, (findings, more) in zip([before, *[after] * len(steps)], steps, strict=False):
        notify = [{"url": hook.url, **entry} for entry in entries]
        output.publish(state := state_of(folder, notify, *findings, **more))
    output.close()
    output.flush(60) if own_job else settle(output, state)
    return [TEXT in json.dumps(message) for message in hook.took]


def test_a_remedy_comes_with_the_line_that_was_found_after_the_headline(tmp_path):
    state = state_of(tmp_path, [], HANG)
    located = replace(HANG, location=Frame("/home/ada/train.py", 3, "log"))
    body = _about(state, "opened", "A hang", located, "ada").body
    assert f"Line: {quoted('train.py:3')}\nNext: " in body


ADA, BOB, ALL = {"users": ["ada"]}, {"users": ["bob"]}, {}


@pytest.mark.parametrize(
    ("before", "after", "gets"),
    [
        ([ADA], [ADA], True),
        ([ALL], [ALL], False),
        ([ADA], [BOB], False),
        ([ADA], [ALL], False),
        ([ALL, ADA], [ALL, ADA], False),
        ([ADA, BOB], [ADA, BOB], False),
    ],
)
def test_only_while_every_entry_of_a_url_names_the_owner(tmp_path, before, after, gets):
    with webhook() as hook:
        assert told(tmp_path, hook, before, after, *[([FAILED], {})] * 2) == [gets]
        assert "Rank 3 raised ValueError" in hook.took[0]["message"]


@pytest.mark.parametrize("own_job", [True, False])
def test_of_an_unknown_job_only_from_watch(tmp_path, own_job):
    with webhook() as hook:
        step = [replace(FAILED, user="")], {"jobs": ()}
        assert told(tmp_path, hook, [ALL], [ALL], step, own_job=own_job) == [own_job]


def test_not_to_a_user_whose_job_has_taken_the_id(tmp_path):
    with webhook() as hook:
        step = [FAILED], {"jobs": (replace(JOB, job=replace(JOB.job, user="bob")),)}
        assert told(tmp_path, hook, [BOB], [BOB], step) == []


@pytest.mark.parametrize(("after", "gets"), [(ADA, True), (BOB, False)])
def test_an_inherited_incident_and_its_end_follow_the_same_rule(tmp_path, after, gets):
    with webhook() as hook:
        told(tmp_path, hook, [ADA], [], ([HANG], {}))
        told(tmp_path, hook, [after], [], ([FAILED], {"raised": (FAILED,), "jobs": (ENDED,)}))
        gone = [], {"cleared": (FAILED,), "jobs": ()}
        assert told(tmp_path, hook, [after], [], gone) == [False, gets, gets]
        assert [message["title"][:4] for message in hook.took] == ["Crit", "Crit", "Clos"]


def test_a_digest_and_a_jobs_end_hold_none_of_it(tmp_path):
    everyone = [{"finished": True}]
    death = [replace(FAILED, severity="warning")], {"jobs": (ENDED,)}
    with webhook() as hook:
        assert told(tmp_path, hook, everyone, everyone, ([], {"jobs": (JOB,)}), death) == [False]
        assert told(tmp_path, hook, everyone, [], ([FAILED, hot(0)], {})) == [False, False]
        assert [message["title"][:5] for message in hook.took] == ["Died:", "Diges"]


@pytest.mark.parametrize(("entry", "gets"), [(ADA, True), (ALL, False)])
def test_a_message_from_version_1_is_whole_only_for_its_owner(tmp_path, entry, gets):
    stored = (STORED / "exceptions.json").read_text()
    with webhook() as hook:
        (tmp_path / FILE).write_text(stored.replace("f83123a45b", Destination(hook.url).key))
        outbox, problem = load_outbox(tmp_path)
        assert not problem and [TEXT in one.private_body for one in outbox.pending] == [True] * 3
        assert not [one for one in outbox.pending if TEXT in one.body]
        assert [TEXT in one.summary for one in outbox.incidents.values()] == [False, False]
        document = json.loads((tmp_path / FILE).read_text())
        (tmp_path / FILE).write_text(json.dumps(document | {"pending": document["pending"][:1]}))
        assert told(tmp_path, hook, [entry], [], ([], {"warming_up": True})) == [gets]
        assert "job_failed, blame: job" in hook.took[0]["message"]
        assert json.loads((tmp_path / FILE).read_text())["version"] == 3
