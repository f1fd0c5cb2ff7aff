"""What launchers, shells, servers and runtimes print when one of a job's processes has ended."""

import re
from collections.abc import Iterator

from gpuwhy.collectors.log_formats.masking import masked
from gpuwhy.collectors.log_formats.prefixes import SIGNAL_WORDS, Who, signal_number
from gpuwhy.collectors.log_formats.rules import RANK, Message, Rules, optional_int
from gpuwhy.model.events import SIGNALS, STOP_SIGNALS, Event, Library

rules = Rules()

_PID = r"\d{1,9}"
_CODE = r"-?\d{1,3}"


def _exit(
    message: Message,
    code: int | None,
    who: Who | None = None,
    pid: str | None = None,
    library: Library = "launcher",
) -> Iterator[Event]:
    """The rank in the line's prefix is that of whoever noticed, so it is not taken."""
    if code != 0:
        yield message.failure(
            library, "exit", who=who or Who(), exit_code=code, pid=optional_int(pid), fatal=True
        )


@rules.on(
    "(exitcode: ", regex=rf"failed \(exitcode: ({_CODE})\) local_rank: ({RANK}) \(pid: ({_PID})"
)
def _torchrun(message: Message) -> Iterator[Event]:
    code, local_rank, pid = message.match.groups()
    return _exit(message, int(code), Who(local_rank=int(local_rank)), pid, "pytorch")


@rules.on(
    "death signal", regex=r"Received (?:(\d{1,2})|(?:Signals\.)?(SIG[A-Z]{2,6})) death signal"
)
def _torchrun_signalled(message: Message) -> Iterator[Event]:
    number, name = message.match.groups()
    signal = int(number) if number else SIGNALS.get(name, 0)
    yield message.failure("pytorch", "stop", STOP_SIGNALS.get(signal, "terminated"))


@rules.on(
    "closing signal",
    "forcefully exit",
    regex=rf"Sending process ({_PID}) closing signal|Unable to shutdown process ({_PID}) via",
)
def _torchrun_stops_a_rank(message: Message) -> Iterator[Event]:
    asked, forced = message.match.groups()
    detail = "forced" if forced else ""
    yield message.event(
        "notice", "pytorch", "rank_stopped", pid=int(asked or forced), detail=detail
    )


@rules.on("return code = ", regex=rf"exits with return code = ({_CODE})")
def _deepspeed(message: Message) -> Iterator[Event]:
    """The `--local_rank` before it is merely that of the last command that it started."""
    return _exit(message, int(message.match[1]))


@rules.on(
    "terminated with ",
    regex=rf"(?:\[rank: ({RANK})\] )?Child process with PID ({_PID}) "
    rf"terminated with code ({_CODE})",
)
def _lightning(message: Message) -> Iterator[Event]:
    rank, pid, code = message.match.groups()
    return _exit(message, int(code), Who(optional_int(rank)), pid)


@rules.on("terminated with ", regex=rf"-- Process ({RANK}) terminated with the following error")
def _spawn(message: Message) -> tuple[()]:
    message.context.tracebacks.next_rank = Who(local_rank=int(message.match[1]))
    return ()


@rules.on(
    "on signal",
    regex=rf"noticed that process rank ({RANK}) with PID ({_PID}) on node \S{{1,100}} exited on"
    r" signal (\d{1,2})",
)
def _mpirun_signal(message: Message) -> Iterator[Event]:
    rank, pid, signal = message.match.groups()
    return _exit(message, -int(signal), Who(int(rank)), pid if pid != "0" else None)


@rules.on(
    "Process name: ",
    "scheduler is dead",
    regex=rf"Process name: (?:\[(?:\[[\d,]{{1,24}}\]|[\w.@-]{{1,100}}),)?({RANK})\]?\s{{0,8}}$"
    rf"|Rank ({RANK}) scheduler is dead",
)
def _first_to_exit(message: Message) -> tuple[()]:
    """mpirun, horovodrun and SGLang give the exit code on the next line."""
    message.context.exiting_rank = int(message.match[1] or message.match[2])
    return ()


@rules.after("Exit code: ", regex=rf"Exit code: {{1,8}}({_CODE})\s{{0,8}}$")
def _its_exit_code(message: Message) -> Iterator[Event]:
    rank, message.context.exiting_rank = message.context.exiting_rank, None
    if rank is not None:
        yield from _exit(message, int(message.match[1]), Who(rank))


@rules.on(
    "Killed",
    "Segmentation fault",
    "Bus error",
    "core dumped",
    regex=rf"(?:^|line \d{{1,6}}: {{1,8}}({_PID}) )({SIGNAL_WORDS})"
    rf"(?: {{1,24}}\(core dumped\)|  |\s*$)",
)
def _shell(message: Message) -> Iterator[Event]:
    pid, words = message.match.groups()
    # Only the words that have an anchor, or the result would depend on the lines before.
    if words.startswith(("Killed", "Segm", "Bus")) or "core dumped" in message.match[0]:
        yield from _exit(message, -(signal_number(words) or 0), pid=pid, library="shell")


@rules.on(
    "Segmentation fault",
    "Bus error",
    " received at ",
    regex=r"(?:Caught signal \d{1,2} \(|\] Signal: )(Segmentation fault|Bus error)"
    r"|\*\*\* (SIGSEGV|SIGBUS|SIGILL|SIGFPE) received at ",
)
def _signal_handler(message: Message) -> Iterator[Event]:
    """Of UCX, Open MPI and Ray."""
    words, name = message.match.groups()
    signal = SIGNALS[name] if name else signal_number(words) or 0
    yield message.failure("launcher", "crash", exit_code=-signal, fatal=True)


@rules.on("Unexpected bus", regex=r"Unexpected bus error encountered in worker")
def _loader_bus_error(message: Message) -> Iterator[Event]:
    yield message.failure("pytorch", "complaint", "small_shm")


@rules.on(
    "No space left",
    "quota exceeded",
    regex=r"No space left on device|Disk quota exceeded",
    trouble=False,
)
def _cannot_write(message: Message) -> Iterator[Event]:
    """Outside a traceback, as `tee` or a logger says it."""
    if not re.search(r"shm|</torch_|\wError: |inotify|watch", message.prefix):
        reason = "disk_full" if message.match[0].startswith("No") else "quota"
        yield message.failure("shell", "complaint", reason)


@rules.on(
    " died",
    regex=rf"Worker proc \w{{1,40}}-({RANK}) died unexpectedly(?: \(exit code: ({_CODE})\))?"
    rf"|Worker \w{{1,40}} pid ({_PID}) died, exit code: ({_CODE})"
    r"|Engine core proc \w{1,40} died unexpectedly",
)
def _vllm_worker(message: Message) -> Iterator[Event]:
    rank, code, pid, old_code = message.match.groups()
    if code or old_code:
        yield from _exit(message, int(code or old_code), Who(optional_int(rank)), pid)
    else:
        yield message.failure("launcher", "exit", "died", who=Who(optional_int(rank)), fatal=True)


@rules.on(
    "hit an exception",
    "a fatal error",
    "failed to start",
    "executing job",
    regex=r"(?:WorkerProc|EngineCore|Scheduler|TpModelWorkerClient|DetokenizerManager"
    r"|DataParallelController) (?:hit an exception|encountered a fatal error|failed to start)"
    r"|Error executing job with overrides",
)
def _announced(message: Message) -> tuple[()]:
    """vLLM, SGLang and Hydra catch the exception that ends them, so that it looks survivable."""
    message.context.tracebacks.next_is_fatal = True
    return ()


@rules.on("Received sigquit", regex=r"Received sigquit from a child")
def _sglang_child(message: Message) -> Iterator[Event]:
    return _exit(message, None)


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
