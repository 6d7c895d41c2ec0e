"""Fairness between writers to one map.

A slow change, such as a rewrite, would never win the swap against a busy writer. So a writer that
keeps losing puts a *priority request* in the map record, and the others wait until it has
committed or the request has run out. That is only a courtesy: the swap alone decides who wins.
"""

import time
from collections.abc import Callable

from langgraph_aerospike.runtime import Backoff, ContentionError
from langgraph_aerospike.storage.commit import Commit
from langgraph_aerospike.storage.snapshot import Snapshot

_LOSSES_BEFORE_PRIORITY = 3
_COSTLY_ATTEMPT = 0.05
# If many waiters polled more often, their reads would slow the writer that they wait for.
_LONGEST_POLL = 0.1


class Contention:
    """Paces the attempts at one change, and ends them at the deadline."""

    def __init__(self, commit: Commit, what: Callable[[], str], timeout: float) -> None:
        self._commit = commit
        self._what = what
        self._timeout = timeout
        self._losses = 0
        self._prepared: tuple[str, ...] = ()
        self._attempt_started = 0.0
        self._backoff: Backoff | None = None
        self._wanted_priority_ms = 0
        self._own_request: int | None = None
        """The revision that carries this writer's last priority request."""

    def when_free(self, fetch: Callable[[], Snapshot]) -> Snapshot:
        """Return the map once no other writer has priority, or after half the timeout."""
        patience = time.monotonic() + self._timeout / 2
        found = self._after_others(fetch, patience)
        # A request changes the revision. Made sooner, it would fail the swap of the writer ahead.
        if self._wanted_priority_ms:
            self._own_request = self._commit.request_priority(self._wanted_priority_ms)
            found = self._after_others(fetch, patience)
        self._attempt_started = time.monotonic()
        return found

    def lose(self) -> None:
        """Pause after an attempt that began from a fresh read and still failed."""
        seconds = time.monotonic() - self._attempt_started
        self._losses += 1
        self.pause(
            "other writers kept changing it, or writes kept failing. Repeat the call, "
            "or raise `timeout`"
        )
        if self._losses >= _LOSSES_BEFORE_PRIORITY or seconds > _COSTLY_ATTEMPT:
            self._wanted_priority_ms = int(1000 * (0.2 + 3 * seconds))

    def wait_if_repeated(self, cause_and_cure: str) -> None:
        """Pause before a change prepares in the same way again, since another writer undid that."""
        if cause_and_cure in self._prepared:
            self.pause(cause_and_cure)
        self._prepared += (cause_and_cure,)

    def pause(self, cause_and_cure: str) -> None:
        self._backoff = self._backoff or Backoff(
            time.monotonic() + self._timeout, first=0.0005, longest=0.01
        )
        if not self._backoff.pause():
            raise ContentionError(
                f"Could not commit to {self._what()} within {self._timeout:g} s: {cause_and_cure}."
            )

    def _after_others(self, fetch: Callable[[], Snapshot], patience: float) -> Snapshot:
        """Wait until the map has no other's priority request, or one that has run out."""
        found, polling = fetch(), Backoff(patience, first=0.001, longest=_LONGEST_POLL)
        while found.priority_ms and (request := found.revision) != self._own_request:
            polling.deadline = min(time.monotonic() + found.priority_ms / 1000, patience)
            while found.revision == request and polling.pause():
                found = fetch()
            if found.revision == request:
                break
        return found
