"""What gpuwhy must know of Apprise's services, beyond what Apprise does by itself.

On-call services get each incident under a key of its own, never in a digest, and its end closes it,
even while it is muted. A `dedup` or `alias` in the URL goes in front of that key. A job's end opens
no incident.
"""

import re
from html import escape
from typing import Any
from urllib.parse import quote

import apprise

from gpuwhy.daemon.outputs.notifications.order import ANSWER_SECONDS
from gpuwhy.daemon.outputs.notifications.outbox import Message
from gpuwhy.daemon.outputs.notifications.plain_text import rendered

_TYPES = {"critical": "failure", "warning": "warning", "info": "info"}
_OPSGENIE_PRIORITIES = {"critical": 1, "warning": 3, "info": 5}  # P1 is the highest
_CONNECT_SECONDS = 10
# Where a plugin keeps an incident's key, if it does not take it as `dedup`.
_KEYS = {"Opsgenie": "alias", "Jira": "alias", "Amonit": "alias", "Splunk": "entity_id"}
_NEVER_CLOSING = ("Spike", "XMatters")  # each message opens an incident, and Apprise closes none
# Known to show text as it is. Apprise calls it text for Mattermost and Zulip too, which do not.
_LITERAL = (
    *("Ntfy", "Gotify", "Pushover", "PushBullet", "Bark"),
    *("JSON", "XML", "Form", "MQTT", "Syslog", "RSyslog"),
    *("PagerDuty", "Splunk", "SNS", "Vonage"),
)


class Service:
    """One of Apprise's plugins, set up for one message."""

    def __init__(self, url: str) -> None:
        """Raises ValueError if Apprise does not understand the URL."""
        asset = apprise.AppriseAsset(
            app_id="gpuwhy",
            app_desc="gpuwhy",
            image_url_mask="",
            image_url_logo="",
            async_mode=False,
            service_timeout=0,  # the sender has its own
        )
        self._url = url
        self._plugin: Any = apprise.Apprise.instantiate(url, asset=asset)
        if self._plugin is None:
            raise ValueError
        self._name = type(self._plugin).__name__.removeprefix("Notify")
        dedup: Any = self._plugin.template_args.get("dedup")
        self._key: str = dedup.get("alias_of", "dedup") if dedup else _KEYS.get(self._name, "")

    @property
    def never_closes(self) -> bool:
        better_stack = self._name == "BetterStack" and self._plugin.mode == "incident"
        return better_stack or self._name in _NEVER_CLOSING

    @property
    def tracks_incidents(self) -> bool:
        return bool(self._key) or self.never_closes

    def takes(self, message: Message) -> bool:
        """A tracker gets nothing that would open an incident for which no end will come."""
        if not self.tracks_incidents:
            return not message.trackers_only
        if message.kind == "finished":
            return self._name == "Splunk"  # which has a timeline for what is no incident
        return not self.never_closes or message.kind == "opened"

    def send(self, message: Message, key: str, seconds: float = ANSWER_SECONDS) -> bool:
        """`key` names the message's incident, and `seconds` is the wait for each answer."""
        by_mail = hasattr(self._plugin, "smtp_host")  # smtplib has one limit for every step
        self._default("cto", "socket_connect_timeout", seconds if by_mail else _CONNECT_SECONDS)
        self._default("rto", "socket_read_timeout", seconds)
        # Otherwise a long message is refused for ever.
        self._default("overflow", "overflow_mode", apprise.OverflowMode.TRUNCATE)
        markup = self._renders_markup()
        title, body = rendered(message.title, markup), rendered(message.body, markup)
        kind = "success" if message.kind == "ended" else _TYPES[message.severity]
        if self._key:
            self._track(self._key, key, message)
            kind = "info" if message.kind == "finished" else kind
        elif self._name == "Ntfy":
            self._default("priority", "priority", _ntfy_priority(message))
        elif self._name == "Slack":
            _add_preview(self._plugin, title)
        return bool(apprise.Apprise(self._plugin).notify(body, title, kind, "text"))

    def _default(self, parameter: str, attribute: str, value: object) -> None:
        """What the URL says wins."""
        if not re.search(rf"[?&]{parameter}=", self._url, re.I):
            setattr(self._plugin, attribute, value)

    def _renders_markup(self) -> bool:
        if self._plugin.resolve_format("text") == "markdown":
            return True
        escaped = self._plugin.resolve_format() == "html"  # by Apprise, for mail and Telegram
        return not (escaped or self._name in (*_LITERAL, "Email"))

    def _track(self, attribute: str, key: str, message: Message) -> None:
        # A key in the URL is only a prefix: shared, it would let one incident's end close another.
        own = getattr(self._plugin, attribute)
        key = f"{own}-{key}" if own else key
        setattr(self._plugin, attribute, key)
        self._plugin.action = "map"  # a success ends the incident, and the other types open it
        if self._name in ("Opsgenie", "Jira"):
            self._plugin.action = "new"
            # A second request with the same alias would be dropped, and its responders with it.
            self._plugin.batch_size = self._plugin.default_batch_size
            self._default("priority", "priority", _OPSGENIE_PRIORITIES[message.severity])
            if message.kind == "ended":
                _close_by_alias(self._plugin, key)


def _ntfy_priority(message: Message) -> str:
    if message.kind in ("opened", "worse") and message.severity == "critical":
        return "max"
    return "low" if message.kind == "ended" else "default"


def _add_preview(slack: Any, title: str) -> None:
    """Apprise sends only an attachment, of which a phone's notification shows nothing."""
    send, preview = slack._send, escape(title, quote=False)

    def with_preview(url: str, payload: dict[str, Any], **options: object) -> object:
        for attachment in payload.get("attachments", ()):
            attachment.setdefault("fallback", preview)
            if attachment.pop("title", None):
                payload["text"] = preview
        return send(url, payload, **options)

    slack._send = with_preview


def _close_by_alias(opsgenie: Any, alias: str) -> None:
    """Turns the request that would create the alert into the one that closes it.

    Apprise closes only what the same process created, or what it finds in a store of its own.
    """
    fetch = opsgenie._fetch

    def close(method: object, url: str, alert: dict[str, Any]) -> object:
        payload = {"source": alert["source"], "note": alert["description"]}
        url = f"{url}/{quote(alias, safe='')}/close"
        return fetch(method, url, payload, {"identifierType": "alias"})

    opsgenie._fetch = close
