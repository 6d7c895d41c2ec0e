"""Group commit: changes to one map that are under way together share a request.

Callers only queue a change and wait for its future. A worker takes what is queued for a map and
commits it in one update. So cancelling or interrupting a caller cannot disturb a commit.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from langgraph_aerospike.errors import RefusedError, UnavailableError
from langgraph_aerospike.runtime import Mutex, Outage, ProcessAware, Workers, closed_error
from langgraph_aerospike.storage.transaction import Transaction

LARGEST_GROUP = 64
_WORKERS = 64


class QueuedChange(Future[None]):
    """A change that ends exactly once: stored, failed, or cancelled before its commit began."""

    def __init__(self) -> None:
        super().__init__()
        self.context = copy_context()
        """The caller's, because a serializer can depend on context variables."""
        self.queued_at = time.monotonic()
        self.ended_at = math.inf
        ended = self._ended = threading.Lock()
        ended.acquire()
        self.add_done_callback(lambda _: ended.release())

    def serialize(self) -> None:
        """Do what does not depend on the map. This is called once, on a worker."""

    def stage(self, txn: Transaction) -> None:
        """Add the change to a transaction. This is called for each attempt to commit it."""
        raise NotImplementedError

    def wait(self) -> None:
        """Return once the change is stored, or raise why it is not."""
        # An interrupt inside `result()` can leave the future locked, and so block its worker.
        self._ended.acquire()
        self.result()

    def end(self, error: BaseException | None = None) -> None:
        self.ended_at = time.monotonic()
        if error is None:
            self.set_result(None)
        else:
            self.set_exception(error)


Queued = TypeVar("Queued", bound=QueuedChange)


class Groups(Generic[Queued]):
    """Takes one map's changes a group at a time. A subclass may hold one back for more to come."""

    def __init__(self) -> None:
        self.waiting: SimpleQueue[Queued] = SimpleQueue()

    def take(self) -> list[Queued]:
        group = [self.waiting.get()]
        with suppress(Empty):
            while len(group) < LARGEST_GROUP:
                seconds = self.patience(group)
                group.append(self.waiting.get(seconds > 0, max(0, seconds)))
        return group

    def patience(self, group: Sequence[Queued]) -> float:
        """Return how many more seconds to wait for the next change."""
        return 0


class CommitQueue(ProcessAware, Generic[Queued]):
    """This process's waiting changes, by map.

    Args:
        commit: Commits to the map with that name whatever the function stages.
    """

    def __init__(
        self,
        commit: Callable[[str, Callable[[Transaction], None]], object],
        new_groups: Callable[[], Groups[Queued]] = Groups,
    ) -> None:
        self._commit = commit
        self._new_groups = new_groups
        self._workers = Workers(_WORKERS)
        self._outage = Outage()
        self._lock = Mutex()
        self._closed = False
        self._served: dict[str, Groups[Queued]] = {}
        """Has a map for as long as a worker serves it."""
        self.watch_os_forks()

    def submit(self, name: str, change: Queued) -> None:
        with self._lock:
            if self._closed:
                raise closed_error()
            if (groups := self._served.get(name)) is None:
                # The worker comes first, so that an interrupt cannot leave a queue without one.
                self._workers.submit(self._serve, name, groups := self._new_groups())
                self._served[name] = groups
            groups.waiting.put(change)

    def close(self) -> None:
        """Refuse new changes, and wait for the ones that were submitted."""
        with self._lock:
            self._closed = True
        self._workers.close()

    def after_os_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._lock, self._served = Mutex(), {}

    def _serve(self, name: str, groups: Groups[Queued]) -> None:
        while self._has_more(name, groups):
            ready = []
            for change in filter(Future.set_running_or_notify_cancel, groups.take()):
                try:
                    change.context.run(change.serialize)
                except BaseException as error:
                    change.end(error)
                else:
                    ready.append(change)
            if ready:
                self._commit_group(name, ready)

    def _has_more(self, name: str, groups: Groups[Queued]) -> bool:
        with self._lock:
            if groups.waiting.empty() and self._served.get(name) is groups:
                del self._served[name]
            return not groups.waiting.empty()

    def _commit_group(self, name: str, group: list[Queued]) -> None:
        def stage_all(txn: Transaction) -> None:
            for change in group:
                change.context.run(change.stage, txn)

        outcome = None
        try:
            queued_at = max(change.queued_at for change in group)
            self._outage.run(partial(self._commit, name, stage_all), queued_at)
        except BaseException as error:
            outcome = error
        if len(group) > 1 and not isinstance(outcome, UnavailableError | RefusedError | None):
            # An objection to one change must not fail the others.
            for change in group:
                self._commit_group(name, [change])
        else:
            for change in group:
                change.end(outcome)
