"""What a process that stands still is blocked on."""

from gpuwhy.diagnosis.history import signs
from gpuwhy.diagnosis.rules.rule import Cause
from gpuwhy.model.stacks import ProcessStack, own_frame

_RESTART = "Then restart the job from its last checkpoint."


def thread_evidence(stack: ProcessStack | None) -> list[str]:
    if not (thread := stack and signs.awaited_thread(stack)):
        return []
    where = f" in {line}" if (line := own_frame(thread.frames)) else ""
    return [f"the thread that it probably waits for {blockage(thread)[1]}{where}"]


def through_child(stack: ProcessStack) -> str:
    return f"has a {'data-loader worker' if signs.in_loader(stack) else 'subprocess'} that"


def blockage(stack: ProcessStack, child: ProcessStack | None = None) -> tuple[str, str]:
    """The cause, and words that follow the rank's name. `child` is the process that it awaits."""
    if child and (signs.line_in_child(stack, child) or child.state in ("T", "t", "D")):
        cause, phrase = blockage(child)
        if cause == "rank_stuck" and child.sleep == "lock":
            cause, phrase = "blocked_on_lock", "is blocked on a lock"
        if cause == "rank_stuck":
            cause = "blocked_in_loader" if signs.in_loader(stack) else "blocked_on_process"
        return cause, f"{through_child(stack)} {phrase}"
    if stack.state == "T":
        return "rank_stopped", "is stopped by a signal"
    if stack.state == "t":
        return "rank_stopped", "is stopped by a debugger"
    if signs.at_prompt(stack):
        return "rank_at_prompt", "is stopped in a debugger or at a prompt"
    if thread := signs.awaited_thread(stack):
        cause, _ = blockage(thread)
        return "blocked_on_lock" if cause == "rank_stuck" else cause, "waits for a thread"
    if stack.sleep == "file":
        mount = stack.mount and f" on {stack.mount}"
        return "blocked_on_file", f"is blocked on {stack.file or 'a file'}{mount}"
    if signs.in_loader(stack):
        return "blocked_in_loader", "waits for its data loader"
    if signs.awaits_python_lock(stack) and not signs.awaits_child(stack):
        queue = signs.in_queue(stack)
        what = f"the lock of {stack.file}" if stack.file else "a queue" if queue else "a lock"
        return "blocked_on_lock", f"is blocked on {what}"
    if signs.awaits_child(stack) or stack.sleep == "pipe":
        if stack.file:
            return "blocked_on_process", f"is blocked on the pipe {stack.file}"
        if child:
            return (
                "blocked_on_process",
                f"waits for a subprocess, {child.program or 'python'} (PID {child.pid}),",
            )
        if stack.sleep == "lock" or signs.in_queue(stack):
            return (
                "blocked_on_lock",
                "is blocked on a lock or queue that it shares with a subprocess",
            )
        return "blocked_on_process", "waits for a subprocess or a pipe"
    if signs.awaits_socket(stack):
        return "blocked_on_socket", "is blocked on a socket"
    if stack.sleep == "timer":
        return "rank_sleeping", "sleeps"
    return "rank_stuck", "makes no progress"


CAUSES = {
    "blocked_on_lock": Cause(
        "job",
        "It is waiting for a lock, queue or event that nothing releases: a deadlock, a thread that "
        "died, or a lock that was held when a worker was forked.",
        f"Read the code at that line, and find what should release it. {_RESTART}",
    ),
    "blocked_in_loader": Cause(
        "job",
        "Its data loader returns no batch, and the loader's workers are idle.",
        "Run with `num_workers=0` to see where loading stops, and give the DataLoader a `timeout`. "
        "If it stops only with workers, start them with `multiprocessing_context='spawn'`.",
    ),
    "blocked_on_file": Cause(
        "storage",
        "A file operation does not return, so the disk or the file server has probably stopped "
        "answering.",
        "Look for `not responding` and I/O errors in `sudo dmesg -T`, and check the server of that "
        "mount. The job goes on by itself if the storage comes back.",
    ),
    "blocked_on_socket": Cause(
        "job",
        "It waits, with no timeout, for a service that sends nothing: a logger, a data store or a "
        "download.",
        f"Check the service that the line calls, and give the call a timeout. {_RESTART}",
    ),
    "blocked_on_process": Cause(
        "job",
        "It waits for another process, which is idle itself, or for a pipe that nobody reads or "
        "writes.",
        "See what that process waits for: input, a password, or a reader for its output. Ending it "
        "may let the job go on.",
    ),
    "rank_sleeping": Cause(
        "job",
        "It is sleeping, or polling for something that has not happened.",
        "Read the code at that line to see what it waits for. If that will never happen, restart "
        "the job.",
    ),
    "rank_stopped": Cause(
        "unknown",
        "Someone has stopped the process, with a signal such as SIGSTOP or Ctrl-Z, or a debugger.",
        "Detach the debugger, or after a signal run `kill -CONT PID`, and the job goes on.",
    ),
    "rank_at_prompt": Cause(
        "job",
        "It waits for a person to type: a `breakpoint()` or `input()` in the code, or a library "
        "that asks for a login.",
        "Answer in the job's terminal (`c` leaves a debugger). If it has none, take the line out "
        "and restart the job; `PYTHONBREAKPOINT=0` skips every `breakpoint()`.",
    ),
    "rank_left": Cause(
        "job",
        "The rank has left its training loop before the others: it had fewer batches, stopped "
        "early by itself, or raised an exception.",
        "Read the last lines that it wrote. Give every rank the same number of batches "
        "(`drop_last`, or DDP's `join()`), and make them all decide together when to stop.",
    ),
    "endless_loop": Cause(
        "job",
        "The rank keeps running Python in one function, without using the GPU or the disk: "
        "probably an endless loop, or else a very long computation.",
        "Read the loop at that line. If it cannot end, restart the job.",
    ),
}
# What can block a process; a rule lists these among its causes.
BLOCKAGES = tuple(code for code in CAUSES if code not in ("rank_left", "endless_loop"))
