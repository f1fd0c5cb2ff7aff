"""Which ranks a failure is about. Launchers number processes in several ways."""

from collections.abc import Sequence

from gpuwhy.diagnosis.history.failure_messages import MAX_RANKS, FailureMessage, FailureMessages
from gpuwhy.diagnosis.history.job import JobTrack

_MOST_RANKS_ON_A_NODE = 8  # in a log alone, a higher rank shows that there are several nodes
_CUT_OFF = ("peer_closed", "timeout", "waiting", "network_error")


class FailedRanks:
    """Turns PIDs, local ranks and srun's tasks into ranks, where that is safe."""

    def __init__(
        self, messages: FailureMessages, own: Sequence[FailureMessage], job: JobTrack | None
    ) -> None:
        self._messages, self._own, self._job = messages, own, job
        workers = (*job.job.workers, *job.departed.values()) if job else ()
        self._by_pid = {worker.pid: worker.rank for worker in workers if worker.rank is not None}
        # Where srun starts a launcher on each node, its tasks are nodes.
        nested = any(c.event.library in ("pytorch", "launcher") and c.is_final for c in own)
        self._tasks_are_ranks = not nested and (not job or job.job.launcher == "slurm")
        if job:
            self._one_node = job.all_ranks_local
        else:
            self._one_node = not any(
                max(c.ranks, default=0) >= _MOST_RANKS_ON_A_NODE or c.tasks - {0} for c in own
            )
        self.victims = self._ranks_with(*_CUT_OFF)
        self.timed_out = self._ranks_with("timeout")

    def named_by(self, message: FailureMessage) -> set[int]:
        if message.ranks:
            return message.ranks
        if by_pid := {self._by_pid[pid] for pid in message.pids if pid in self._by_pid}:
            return by_pid
        if message.local_ranks:
            known = self._messages.rank_by_local_rank
            if self._one_node and not known:
                return message.local_ranks
            offset = next((rank - local for local, rank in known.items()), None)
            return set() if offset is None else {local + offset for local in message.local_ranks}
        return message.tasks if self._tasks_are_ranks else set()

    def only_victims(self, message: FailureMessage) -> bool:
        """Whether this exit may be that of ranks which had reported being cut off."""
        unnamed = any(c.reason in _CUT_OFF and not self.named_by(c) for c in self._own)
        named = self.named_by(message)
        return unnamed or (named <= self.victims if named else bool(self.victims))

    def of_failure(
        self, message: FailureMessage, alike: Sequence[FailureMessage]
    ) -> tuple[tuple[int, ...], bool]:
        """The ranks that failed first, and whether that is an inference."""
        if message.reason in _CUT_OFF or (
            message.reason == "exited" and self.only_victims(message)
        ):
            silent = self._silent() if message.reason != "network_error" else set()
            return tuple(silent) if len(silent) == 1 else (), True
        # Global ranks first: two nodes' local ranks look alike.
        ranks = {rank for other in alike for rank in other.ranks}
        ranks = ranks or next(filter(None, map(self.named_by, (message, *alike))), set())
        if message.reason in ("exited", "aborted"):
            ranks = ranks - self.victims
        return tuple(sorted(ranks or self._by_exit(message))), False

    def _ranks_with(self, *reasons: str) -> set[int]:
        return {
            r for message in self._own if message.reason in reasons for r in self.named_by(message)
        }

    def _by_exit(self, message: FailureMessage) -> set[int]:
        """Old PyTorch prints no rank before a traceback, but the launcher says who failed."""
        if message.event.code != "exception" and message.event.kind != "error":
            return set()
        if any(c.event.code == "exception" and c.reason != message.reason for c in self._own):
            return set()
        exited = self._ranks_with("exited", "aborted") - self.victims
        return exited if len(exited) <= message.count else set()

    def _silent(self) -> set[int]:
        """The ranks that did not report losing a peer, in a job whose every rank is in view."""
        job, listed = self._job, self._ranks_with("exited", "aborted", "torn_down")
        if job:
            if not job.all_ranks_local or job.job.size > MAX_RANKS:
                return set()
            silent = set(range(job.job.size)) - self.victims
            stopped = {self._by_pid.get(pid) for pid in self._messages.stopped}
            return silent if len(silent) == 1 else silent - listed - stopped
        # A rank that torchrun neither lists nor stopped had already ended well.
        exits = [message for message in self._own if message.event.code == "rank_exit"]
        if not exits or self._messages.stopped.keys() - {pid for c in exits for pid in c.pids}:
            return set()
        return set(range(min(max(listed, default=0), MAX_RANKS))) - listed - self.victims
