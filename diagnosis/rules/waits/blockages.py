"""What a process that stands still is blocked on."""

from gpuwhy.diagnosis.history import signs
from gpuwhy.model.stacks import ProcessStack, own_frame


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
