"""Saves to one thread that are under way together, committed together.

A step's writes and its checkpoint, or the tasks of a wide fan-out, then cost one request.
Each save joins a queue, and whichever caller gets the thread's turn commits all of it.
"""

from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Protocol

from msgspec import Struct

from langgraph_aerospike.errors import RefusedError, UnavailableError
from langgraph_aerospike.storage import appending, expiry
from langgraph_aerospike.storage.saving import Address
from langgraph_aerospike.storage.store import Store, Turn
from langgraph_aerospike.storage.transaction import Transaction

_LARGEST_GROUP = 64


class Change(appending.Change, Protocol):
    def stage(self, txn: Transaction) -> None: ...


def join(store: Store, at: Address, ttl: int | None, serialize: Callable[[], Change]) -> "Save":
    turn = store.turn(at.thread_id)
    save = Save(at, turn, not turn.waiting, store, ttl, serialize, copy_context())
    turn.waiting.append(save)
    return save


class Save(Struct, eq=False):
    at: Address
    turn: Turn
    is_first: bool
    _store: Store
    _ttl: int | None
    _serialize: Callable[[], Change]
    _context: Context
    """Another thread may do the work, and a serde can depend on context variables."""
    done: bool = False
    _withdrawn: bool = False
    _error: BaseException | None = None

    def withdraw(self) -> None:
        """Give up a save, unless it is being committed already."""
        self._withdrawn = True

    def finish(self) -> None:
        """Return once the save is committed."""
        try:
            if not self.done:
                with self.turn:
                    while not self.done:
                        self._commit_waiting()
        finally:
            self.withdraw()
        if self._error:
            raise self._error

    def _commit_waiting(self) -> None:
        waiting = self.turn.waiting
        group: list[Save] = []
        changes: dict[Save, Change] = {}
        try:
            while waiting and len(group) < _LARGEST_GROUP:
                group.append(save := waiting.popleft())
                try:
                    if not save._withdrawn:
                        changes[save] = save._context.run(save._serialize)
                except Exception as error:
                    save._error = error
            if changes:
                self._write_together(changes)
        except BaseException as error:
            for save in group:
                save._error = save._error or error
            raise
        finally:
            for save in group:
                save.done = True

    def _write_together(self, changes: dict["Save", Change]) -> None:
        def stage_all(txn: Transaction) -> None:
            for save, change in changes.items():
                save._context.run(change.stage, txn)

        plain = [(save._context, change) for save, change in changes.items()]
        try:
            if not appending.try_plain(self._store, self.turn.key, self._ttl, plain):
                expiry.write(self._store, self.at.thread_id, self._ttl, stage_all)
        except (UnavailableError, RefusedError):
            raise
        except Exception:
            # An objection to one save must not fail the others.
            for save, change in changes.items():
                save._write_alone(change)

    def _write_alone(self, change: Change) -> None:
        try:
            self._context.run(expiry.write, self._store, self.at.thread_id, self._ttl, change.stage)
        except (UnavailableError, RefusedError):
            raise
        except Exception as error:
            self._error = error
