"""How vLLM, SGLang, Ray, Hydra, JAX and TensorFlow say that a worker has failed."""

from collections.abc import Iterator

from gpuwhy.collectors.log_formats.exits import CODE, PID, exited
from gpuwhy.collectors.log_formats.masking import masked
from gpuwhy.collectors.log_formats.prefixes import Who
from gpuwhy.collectors.log_formats.rules import RANK, Message, Rules, optional_int
from gpuwhy.model.events import Event

rules = Rules()


@rules.on(
    " died",
    regex=rf"Worker proc \w{{1,40}}-({RANK}) died unexpectedly(?: \(exit code: ({CODE})\))?"
    rf"|Worker \w{{1,40}} pid ({PID}) died, exit code: ({CODE})"
    r"|Engine core proc \w{1,40} died unexpectedly",
)
def _vllm_worker(message: Message) -> Iterator[Event]:
    rank, code, pid, old_code = message.match.groups()
    if code or old_code:
        yield from exited(message, int(code or old_code), Who(optional_int(rank)), pid)
    else:
        yield message.failure("launcher", "exit", "died", who=Who(optional_int(rank)), fatal=True)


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


@rules.on("Received sigquit", regex=r"Received sigquit from a child")
def _sglang_child(message: Message) -> Iterator[Event]:
    return exited(message, None)


@rules.on(
    "atchdog timeout (", regex=r"atchdog timeout \(self\.watchdog_timeout=(\d{1,9})(?!.*soft=True)"
)
def _sglang_watchdog(message: Message) -> Iterator[Event]:
    waited = float(message.match[1])
    yield message.failure(
        "launcher", "complaint", "engine_stuck", who=Who(), fatal=True, waited_seconds=waited
    )


@rules.on(" died", regex=r"A worker died or was killed while executing a task")
def _ray_worker(message: Message) -> Iterator[Event]:
    yield message.failure("launcher", "complaint", "died", who=Who())


@rules.on(
    "marked dead",
    regex=r"address: ([\w.:-]{1,100}) .{0,160}marked dead because the detector has missed",
)
def _ray_node(message: Message) -> Iterator[Event]:
    yield message.failure(
        "launcher", "complaint", "node_failure", who=Who(), subject=message.match[1]
    )


@rules.on(
    "memory pressure", regex=r"\b[1-9]\d{0,5} Workers \(tasks / actors\) killed due to memory p"
)
def _ray_memory(message: Message) -> Iterator[Event]:
    yield message.failure("launcher", "complaint", "host_memory", who=Who())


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


@rules.on("JAX distributed", regex=r"JAX distributed service detected fatal errors")
def _jax_peer(message: Message) -> Iterator[Event]:
    yield message.failure("xla", "complaint", "peer_closed", fatal=True)


@rules.after("/task:", regex=rf"/job:jax_worker/replica:0/task:({RANK})\s{{0,8}}$")
def _jax_silent_task(message: Message) -> Iterator[Event]:
    """Listed under "The following tasks are unhealthy (stopped sending heartbeats)"."""
    yield message.failure("xla", "complaint", "died", who=Who(int(message.match[1])), fatal=True)


@rules.on(
    "Check failed",
    "Non-OK-status",
    regex=r"(?:\bF\d{4} [\d:. ]{8,40}|: F )[\w./+-]{1,200}:\d{1,6}\] "
    r"((?:Check failed|Non-OK-status).*)",
)
def _failed_check(message: Message) -> Iterator[Event]:
    """TensorFlow and XLA abort on it."""
    words = masked(message.match[1])
    yield message.failure("xla", "exception", fatal=True, exception="a fatal check", message=words)
