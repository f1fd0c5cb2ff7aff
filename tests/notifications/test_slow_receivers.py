"""Receivers that are slow, silent or dead. `rto` and `cto` shorten the wait for a silent one."""

import asyncio
import socket
from contextlib import contextmanager

import pytest
from aiosmtpd.controller import Controller

from gpuwhy.daemon.config.destinations import Destination
from gpuwhy.daemon.outputs.notifications.delivery import Delivery
from gpuwhy.daemon.outputs.notifications.outbox import Message
from gpuwhy.daemon.outputs.notifications.output import MOST_IN_DOUBT, NotificationOutput
from scripts.servers import free_port
from tests.notifications.receivers import HANG, hot, publish_until, state_of, webhook
from tests.rig.agent import until

pytestmark = pytest.mark.slow

PAGE = Message("opened", "critical", "Critical: Hot", "The collective timed out.", "aa", id="1")
MAIL = "mailto://127.0.0.1:{}?from=gpuwhy@example.org&to=ada@example.org"


@contextmanager
def mail_server(seconds):
    class Mailbox:
        async def handle_DATA(self, _server, _session, envelope):
            mails.append(envelope.content)
            await asyncio.sleep(seconds)
            return "250 OK"

    mails = []
    server = Controller(Mailbox(), hostname="127.0.0.1", port=free_port(), ready_timeout=30)
    server.start()
    try:
        yield MAIL.format(server.port), mails
    finally:
        server.stop()


def test_an_answer_after_apprises_own_limit_counts():
    with webhook() as hook:
        hook.delay = 4.5
        outcome = Delivery(Destination(hook.url), "node7", [PAGE]).outcome()
    assert (outcome.sent, outcome.problem, hook.tries) == (1, "", 1)


def test_what_is_taken_and_never_answered_is_sent_once_and_its_end_follows(tmp_path):
    with webhook() as hook, mail_server(60) as (mail, mails):
        hook.open.clear()
        notify, output = [f"{hook.url}?rto=0.5", f"{mail}&cto=2"], NotificationOutput()
        state = state_of(tmp_path, notify, HANG)
        problem = publish_until(output, state, lambda _: output.counts["unconfirmed"] == 2)
        assert "did not say that it arrived" in problem
        state = state_of(tmp_path, notify, cleared=(HANG,))
        publish_until(output, state, lambda _: output.counts["unconfirmed"] == 4)
        output.flush(60)
        assert (hook.tries, [b"Subject: Over" in one for one in mails]) == (2, [False, True])


def test_what_never_reached_its_receiver_is_kept():
    with socket.create_server(("127.0.0.1", 0)) as deaf:  # it neither greets nor shakes hands
        port = deaf.getsockname()[1]
        urls = [
            f"jsons://127.0.0.1:{port}?cto=0.5&rto=0.5",
            f"{MAIL.format(port)}&cto=0.5",
            f"json://127.0.0.1:{free_port()}",
        ]
        deliveries = [Delivery(Destination(url), "node7", [PAGE]) for url in urls]
        outcomes = [delivery.outcome() for delivery in deliveries]
    assert [(one.done, one.in_doubt) for one in outcomes] == [([], [])] * 3
    assert [one.problem.split()[-1] for one in outcomes] == ["time", "time", "refused"]


@pytest.mark.parametrize("status", [None, 504])
def test_what_may_have_arrived_is_tried_a_few_times(tmp_path, status):
    with webhook() as hook:
        hook.status, output = status, NotificationOutput()
        state = state_of(tmp_path, [hook.url], HANG)
        publish_until(output, state, lambda _: output.counts["unconfirmed"])
        output.flush(60)
        assert hook.tries == MOST_IN_DOUBT


def test_watch_hands_over_what_waits_behind_a_slow_answer(tmp_path):
    with webhook() as hook:
        hook.open.clear()
        output = NotificationOutput(own_job=True)
        publish_until(output, state_of(tmp_path, [hook.url], HANG), lambda _: hook.tries)
        output.publish(state_of(tmp_path, [hook.url], HANG, hot(0)))
        output.flush(0)
        until("the second message", lambda: hook.tries == 2, 60)
