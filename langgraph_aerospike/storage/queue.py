"""Group commit: changes to one map that are under way together share a request.

Callers only queue a change and wait for it. A worker takes what is queued for a map and
commits it in one update. So cancelling or interrupting a caller cannot disturb a commit.
"""

import time
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from langgraph_aerospike.errors import RefusedError, UnavailableError
from langgraph_aerospike.runtime import Job, Mutex, Outage, ProcessAware, Workers, closed_error
from langgraph_aerospike.storage.transaction import Transaction

LARGEST_GROUP = 64
_WORKERS = 64


class QueuedChange(Job[None]):
    """A change that ends exactly once: stored, failed, or cancelled before its commit began."""

    def __init__(self) -> None:
        super().__init__()
        self.context = copy_context()
        """The caller's, because a serializer can depend on context variables."""
        self.queued_at = time.monotonic()

    def serialize(self) -> None:
        """Do what does not depend on the map. This is called once, on a worker."""

    def stage(self, txn: Transaction) -> None:
        """Add the change to a transaction. This is called for each attempt to commit it."""
        raise NotImplementedError


Queued = TypeVar("Queued", bound=QueuedChange)


class Groups(Generic[Queued]):
    """Takes one map's changes a group at a time. A subclass may hold one back for more to come."""

    def __init__(self) -> None:
        self.waiting: SimpleQueue[Queued] = SimpleQueue()

    def take(self) -> list[Queued]:
        group = [self.waiting.get()]
        while len(group) < LARGEST_GROUP:
            if self.waiting.empty():
                if (seconds := self.patience(group)) <= 0:
                    break
                try:
                    group.append(self.waiting.get(timeout=seconds))
                except Empty:
                    break
            else:
                group.append(self.waiting.get())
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
            for change in filter(Job.begin, groups.take()):
                try:
                    change.context.run(change.serialize)
                except BaseException as error:
                    change.end(None, error)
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
            self._outage.run(partial(self._commit, name, stage_all), group[-1].queued_at)
        except BaseException as error:
            outcome = error
        if len(group) > 1 and not isinstance(outcome, UnavailableError | RefusedError | None):
            # An objection to one change must not fail the others.
            for change in group:
                self._commit_group(name, [change])
        else:
            for change in group:
                change.end(None, outcome)
