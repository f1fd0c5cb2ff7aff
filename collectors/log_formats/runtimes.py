"""What vLLM, SGLang, Hydra and XLA say that bears on a later line."""

from collections.abc import Iterator

from gpuwhy.collectors.log_formats.prefixes import Who
from gpuwhy.collectors.log_formats.rules import Message, Rules
from gpuwhy.model.events import Event

rules = Rules()


@rules.on(
    "hit an exception",
    "a fatal error",
    "failed to start",
    "executing job",
    "in worker Vllm",
    regex=r"(?:WorkerProc|EngineCore|Scheduler|TpModelWorkerClient|DetokenizerManager"
    r"|DataParallelController) (?:hit an exception|encountered a fatal error|failed to start)"
    r"|Error executing job with overrides|Exception in worker VllmWorkerProcess",
)
def _announced(message: Message) -> tuple[()]:
    """vLLM, SGLang and Hydra catch the exception that ends them, so that it looks survivable."""
    message.context.tracebacks.next_is_fatal = True
    return ()


@rules.on(
    "may be stuck",
    "Termination timeout",
    regex=r"This thread has been waiting for .{1,600}? may be stuck|(Termination timeout) for `",
)
def _xla_rendezvous(message: Message) -> Iterator[Event]:
    """Its ranks are devices of one clique, not the job's."""
    fatal = bool(message.match[1])
    incident = message.context.incidents.new() if fatal else message.context.outage("xla")
    yield message.failure(
        "xla", "complaint", "xla_stuck", who=Who(), fatal=fatal, incident=incident
    )


@rules.on("is unstuck", regex=r"Thread is unstuck!")
def _xla_unstuck(message: Message) -> Iterator[Event]:
    return message.recovered("xla", "xla")
