"""The short-lived child process that sends messages, so that the agent never loads Apprise.

It reads its order from standard input, so that no command line holds a URL, and prints the outcome.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace

from gpuwhy.daemon.outputs.notifications.attempt import Attempt
from gpuwhy.daemon.outputs.notifications.order import (
    ANSWER_SECONDS,
    MESSAGE_SECONDS,
    Order,
    Outcome,
)
from gpuwhy.daemon.outputs.notifications.outbox import Message
from gpuwhy.daemon.outputs.notifications.services import Service
from gpuwhy.decoding import decode, encode
from gpuwhy.encoding import decode_text

_MOST_BYTES = 8192  # of a url_file
_AFTER_SILENCE_SECONDS = 3  # for each further answer of a receiver that has left one out
_SETTLE_SECONDS = 1  # between an incident's messages: trackers accept first, and act later


class Failure(Exception):
    """Why a message was not sent, fit to be shown to anyone."""


class _OutOfTime(BaseException):
    """Not an Exception, which Apprise would catch."""


def _url_in(path: str) -> str:
    try:
        with open(path, "rb") as file:
            lines = [line.strip() for line in decode_text(file.read(_MOST_BYTES)).splitlines()]
        (url,) = (line for line in lines if line and not line.startswith("#"))
    except OSError as error:
        raise Failure(f"its url_file can't be read: {error.strerror}") from None
    except ValueError:
        raise Failure("its url_file must hold one URL, on one line") from None
    return url


def _run(order: Order, outcome: Outcome) -> None:
    outcome.hopeless = True  # until its URL is understood
    signal.alarm(MESSAGE_SECONDS)  # it may outlive the agent, and a url_file's mount may hang
    url = order.url or _url_in(order.url_file)
    try:
        service = Service(url)
    except ValueError:
        raise Failure("Apprise does not understand its URL") from None
    outcome.tracker, outcome.hopeless = service.tracks_incidents, False
    attempt = Attempt()
    due: dict[str, float] = {}  # by key
    for message, ids in _plan(order, service):
        if service.takes(message):
            key = f"{order.node}-{message.subject or message.incident or message.id}"
            time.sleep(max(due.get(key, 0) - time.monotonic(), 0))
            seconds = _AFTER_SILENCE_SECONDS if outcome.unconfirmed else ANSWER_SECONDS
            if _send(Service(url), message, key, seconds, attempt):
                outcome.sent += 1
            elif attempt.arrival() == "yes":
                outcome.unconfirmed += 1
            else:
                outcome.in_doubt = ids if attempt.arrival() == "maybe" else []
                outcome.hopeless = attempt.is_hopeless()
                raise Failure(attempt.reason())
            due[key] = time.monotonic() + _SETTLE_SECONDS
        outcome.done += ids
        if order.receipt is not None:
            with suppress(OSError):
                os.pwrite(order.receipt, " ".join(outcome.done).encode() + b"\n", 0)


def _plan(order: Order, service: Service) -> list[tuple[Message, list[str]]]:
    """What to send, each with the ids that it settles."""
    if order.digest and not service.tracks_incidents:
        return [(order.digest, [message.id for message in order.messages])]
    plan = []
    for message in order.messages:
        plan.append((message, [message.id]))
        if message.kind == "test":
            plan.append((replace(message, kind="ended", trackers_only=True), []))
    return plan


def _send(service: Service, message: Message, key: str, seconds: float, attempt: Attempt) -> bool:
    def interrupt(*_: object) -> None:
        if not signal.getitimer(signal.ITIMER_REAL)[0]:  # or it is not our own alarm
            raise _OutOfTime

    attempt.begin(message.title.replace(":", " ").split()[0], message.incident or key)
    signal.signal(signal.SIGALRM, interrupt)
    signal.alarm(MESSAGE_SECONDS)
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])  # `watch` blocks it
    try:
        return service.send(message, key, seconds)
    except _OutOfTime:
        attempt.ran_out_of_time()
        return False
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.alarm(0)


def main() -> None:
    outcome = Outcome()
    try:
        _run(decode(Order, json.load(sys.stdin), limited=False), outcome)
    except Failure as failure:
        outcome.problem = str(failure)
    print(json.dumps(encode(outcome)))


if __name__ == "__main__":
    main()
