"""Saves to one thread that are under way together, committed together.

A step's writes and its checkpoint, or the tasks of a wide fan-out, then cost one request.
Each save joins a queue, and whichever caller gets the thread's turn commits all of it.
"""

import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from typing import Protocol

from langgraph_aerospike.errors import RefusedError, UnavailableError
from langgraph_aerospike.storage import expiry
from langgraph_aerospike.storage.store import Store
from langgraph_aerospike.storage.transaction import Transaction

_LARGEST_GROUP = 64
_LINGER = 0.0003


class Change(Protocol):
    def stage(self, txn: Transaction) -> None: ...


class Save:
    done = False
    _withdrawn = False
    _gate: "threading.Lock | None" = None
    _error: BaseException | None = None

    def __init__(
        self, store: Store, thread_id: str, ttl: int | None, serialize: Callable[[], Change]
    ) -> None:
        self._store = store
        self.thread_id = thread_id
        self._ttl = ttl
        self._serialize = serialize
        # Another thread may do the work, and a serde can depend on context variables.
        self._context = copy_context()
        self._turn = store.turn(thread_id)
        self.is_first = not self._turn.waiting
        self._turn.waiting.append(self)

    def withdraw(self) -> None:
        """Give up a save, unless it is being committed already."""
        self._withdrawn = True

    def finish(self, *, linger: bool = False) -> None:
        """Return once the save is committed. `linger` first lets other threads join."""
        waiting = self._turn.waiting
        if linger and self.is_first:
            self._linger()
        try:
            if not self.done:
                with self._turn:
                    while not self.done:
                        self._commit(
                            [waiting.popleft() for _ in range(min(len(waiting), _LARGEST_GROUP))]
                        )
        finally:
            self.withdraw()
        if self._error:
            raise self._error

    def _linger(self) -> None:
        """Wait to be taken along. Where that did not happen last time, only give way."""
        turn, self._gate = self._turn, threading.Lock()
        self._gate.acquire()
        # Twice, because the first wait can run out while the graph's thread holds the GIL.
        for _ in range(2):
            if not turn.has_company:
                time.sleep(0)
            elif not self.done:
                self._gate.acquire(timeout=_LINGER)
            if self.done or self not in turn.waiting.copy():
                turn.has_company = True
                return
        turn.has_company = False

    def _commit(self, group: list["Save"]) -> None:
        changes: dict[Save, Change] = {}
        try:
            for save in group:
                try:
                    if not save._withdrawn:
                        changes[save] = save._context.run(save._serialize)
                except Exception as error:
                    save._error = error
            self._write(changes)
        except BaseException as error:
            for save in group:
                save._error = save._error or error
            raise
        finally:
            for save in group:
                save.done = True
                if save._gate:
                    save._gate.release()

    def _write(self, changes: dict["Save", Change]) -> None:
        def build(txn: Transaction) -> None:
            for save, change in changes.items():
                save._context.run(change.stage, txn)

        try:
            if changes:
                expiry.write(self._store, self.thread_id, self._ttl, build)
        except (UnavailableError, RefusedError):
            raise
        except Exception as error:
            # An objection to one save must not fail the others.
            for save, change in changes.items():
                if len(changes) == 1:
                    save._error = error
                else:
                    self._write({save: change})
