"""Tells the workers of a process pool from other children of `multiprocessing`.

They have the same command line and variables, so only their stacks differ.
"""

from gpuwhy.collectors.stacks.pyspy import PythonThread, Unreadable, dump

_POOLS = ("/multiprocessing/pool.py", "/concurrent/futures/process.py")
_WORKER_LOOPS = ("worker", "_process_worker")
_MANAGER_LOOPS = ("_handle_workers", "run")


def is_pool_worker(pid: int, parent: int) -> bool:
    """While it still imports the main module, or can't be read, its parent's threads tell."""
    roots = [frame for thread in _threads(pid) for frame in thread.outermost]
    if any(frame.file.endswith(_POOLS) and frame.function in _WORKER_LOOPS for frame in roots):
        return True
    if roots and not any(frame.function == "spawn_main" for frame in roots):
        return False
    frames = (frame for thread in _threads(parent) for frame in thread.frames)
    return any(frame.file.endswith(_POOLS) and frame.function in _MANAGER_LOOPS for frame in frames)


def _threads(pid: int) -> list[PythonThread]:
    try:
        return dump(pid)
    except Unreadable:
        return []
