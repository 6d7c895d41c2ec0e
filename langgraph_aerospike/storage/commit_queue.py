"""Group commit: saves to one thread that are under way together share a request.

Callers only queue a save and wait for its future. A worker takes what is queued for a thread and
commits it in one update. So cancelling or interrupting a caller cannot disturb a commit.

A graph saves a step's writes and, a moment later, the step's checkpoint. A worker that has only
writes therefore waits briefly for the checkpoint, and a step costs one request. Only speed
depends on that wait.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue

from langgraph_aerospike.concurrency import ForkAware, Mutex, Outage
from langgraph_aerospike.errors import RefusedError, UnavailableError
from langgraph_aerospike.storage.transaction import Transaction
from langgraph_aerospike.workers import Workers, closed_error

Stage = Callable[[Transaction], None]

_WORKERS = 64
_LARGEST_GROUP = 64
# Longer than a whole step whose node does nothing.
_LONGEST_WAIT = 0.003
_MOST_KINDS = 1000


class PendingSave(Future[None]):
    """A save, which ends exactly once: stored, failed, or cancelled before its commit began.

    Args:
        serialize: Called once, on a worker. It returns what stages the save.
        step: The checkpoint that the writes are at, or the new checkpoint's parent.
        checkpoint_id: Given if the save is a checkpoint.
        kind: Given for writes that a checkpoint may follow. Writes of one kind behave alike.
    """

    def __init__(
        self,
        serialize: Callable[[], Stage],
        step: str = "",
        *,
        checkpoint_id: str = "",
        kind: str = "",
    ) -> None:
        super().__init__()
        self.serialize = serialize
        self.step = step
        self.checkpoint_id = checkpoint_id
        self.kind = kind
        self.context = copy_context()
        """The caller's, because a serde can depend on context variables."""
        self.queued_at = time.monotonic()
        self.ended_at = math.inf
        ended = self._ended = threading.Lock()
        ended.acquire()
        self.add_done_callback(lambda _: ended.release())

    def wait(self) -> None:
        """Return once the save is stored, or raise why it is not."""
        # An interrupt inside `result()` can leave the future locked, and so block its worker.
        self._ended.acquire()
        self.result()

    def end(self, error: BaseException | None = None) -> None:
        self.ended_at = time.monotonic()
        if error is None:
            self.set_result(None)
        else:
            self.set_exception(error)


class CommitQueue(ForkAware):
    """This process's waiting saves, by thread. `write` commits one change to one thread."""

    def __init__(self, write: Callable[[str, Stage], object]) -> None:
        self._write = write
        self._workers = Workers(_WORKERS)
        self._outage = Outage()
        self._lock = Mutex()
        self._closed = False
        self._waiting: dict[str, SimpleQueue[PendingSave]] = {}
        """Has a thread for as long as a worker serves it."""
        self._unfollowed: set[str] = set()
        """The kinds of writes that waited for a checkpoint in vain. A DeltaChannel's always do,
        because their checkpoint is held back until they are stored."""
        self.watch_forks()

    def submit(self, thread_id: str, save: PendingSave) -> None:
        with self._lock:
            if self._closed:
                raise closed_error()
            if (waiting := self._waiting.get(thread_id)) is None:
                # The worker comes first, so that an interrupt cannot leave a queue without one.
                self._workers.submit(self._serve, thread_id, waiting := SimpleQueue())
                self._waiting[thread_id] = waiting
            waiting.put(save)

    def close(self) -> None:
        """Refuse new saves, and wait for the ones that were submitted."""
        with self._lock:
            self._closed = True
        self._workers.close()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._lock, self._waiting = Mutex(), {}

    def _serve(self, thread_id: str, waiting: SimpleQueue[PendingSave]) -> None:
        grouping = _Grouping(waiting, self._unfollowed)
        while self._has_more(thread_id, waiting):
            stages: dict[PendingSave, Stage] = {}
            for save in filter(Future.set_running_or_notify_cancel, grouping.next_group()):
                try:
                    stages[save] = save.context.run(save.serialize)
                except BaseException as error:
                    save.end(error)
            if stages:
                self._commit(thread_id, stages)

    def _has_more(self, thread_id: str, waiting: SimpleQueue[PendingSave]) -> bool:
        with self._lock:
            if waiting.empty() and self._waiting.get(thread_id) is waiting:
                del self._waiting[thread_id]
            return not waiting.empty()

    def _commit(self, thread_id: str, stages: dict[PendingSave, Stage]) -> None:
        def stage_all(txn: Transaction) -> None:
            for save, stage in stages.items():
                save.context.run(stage, txn)

        outcome = None
        try:
            queued_at = max(save.queued_at for save in stages)
            self._outage.run(partial(self._write, thread_id, stage_all), queued_at)
        except BaseException as error:
            outcome = error
        if len(stages) > 1 and not isinstance(outcome, UnavailableError | RefusedError | None):
            # An objection to one save must not fail the others.
            for save, stage in stages.items():
                self._commit(thread_id, {save: stage})
        else:
            for save in stages:
                save.end(outcome)


class _Grouping:
    """Takes one thread's saves in groups, and learns which writes a checkpoint follows."""

    def __init__(self, waiting: SimpleQueue[PendingSave], unfollowed: set[str]) -> None:
        self._waiting = waiting
        self._unfollowed = unfollowed
        self._previous: list[PendingSave] = []
        self._last_checkpoint: PendingSave | None = None

    def next_group(self) -> list[PendingSave]:
        deadline = time.monotonic() + _LONGEST_WAIT
        group = [self._waiting.get()]
        with suppress(Empty):
            while len(group) < _LARGEST_GROUP:
                waits = all(map(self._expects_checkpoint, group))
                group.append(self._waiting.get(waits, max(0, deadline - time.monotonic())))
        self._learn(group)
        return group

    def _expects_checkpoint(self, save: PendingSave) -> bool:
        last = self._last_checkpoint
        if not save.kind or (last and last.step == save.step):
            return False
        # A run that is ahead of its saves has not even sent the checkpoint that it wrote at.
        is_ahead = last is not None and save.step > last.checkpoint_id
        return is_ahead or save.kind not in self._unfollowed

    def _learn(self, group: list[PendingSave]) -> None:
        if len(group) < _LARGEST_GROUP and all(map(self._expects_checkpoint, group)):
            if len(self._unfollowed) > _MOST_KINDS:
                self._unfollowed.clear()
            self._unfollowed.update(save.kind for save in group)
        for checkpoint in (save for save in group if save.checkpoint_id):
            self._last_checkpoint = checkpoint
            for save in self._previous + group:
                if save.step == checkpoint.step and checkpoint.queued_at < save.ended_at:
                    self._unfollowed.discard(save.kind)
        self._previous = group
