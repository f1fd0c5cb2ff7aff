"""What the agent asks of a sender, and what the sender answers. Both travel as JSON."""

from dataclasses import dataclass, field

from gpuwhy.daemon.outputs.notifications.outbox import Message

ANSWER_SECONDS = 30  # for each answer of a receiver
MESSAGE_SECONDS = 90  # for all that one message takes: a login, say, and several recipients
UNCONFIRMED = "it was given a message, and did not say that it arrived"


@dataclass(frozen=True)
class Order:
    """Messages for one destination. With none, the sender only checks the URL."""

    url: str
    url_file: str
    node: str  # begins each incident's key
    messages: tuple[Message, ...]
    digest: Message | None  # to send in their place, unless the service tracks incidents
    receipt: int | None  # the descriptor of the file in which to note what is done


@dataclass
class Outcome:
    """How an order went. It ends at the first message that must be tried again."""

    done: list[str] = field(default_factory=list)  # ids of the messages not to send again
    sent: int = 0
    unconfirmed: int = 0  # taken by the receiver, which then never answered
    in_doubt: list[str] = field(default_factory=list)  # ids that failed, but may have arrived
    problem: str = ""  # empty if all are done
    hopeless: bool = False  # the problem will stay until somebody mends it
    tracker: bool = False  # the service tracks incidents
