"""One holder at a time for a thread, across processes and hosts.

The lock is a bin of the thread record: the holder's random token, the time at which the lock runs
out, in milliseconds by the server's clock, and the tokens of those who wait, in order. Freeing it
hands it to the first of those, who has a moment to notice. So a busy holder cannot take it again
and again, and a waiter that has died delays the others only by that moment.

One background thread renews all of a process's locks on a server. Each of the holder's saves checks
the token in the snapshot that its commit is guarded by, so a holder that froze and lost the lock
cannot overwrite its successor. Saves that hold no lock are not stopped.
"""

import logging
import time
from collections.abc import Sequence

from langgraph_aerospike.concurrency import ForkAware, Mutex, random_id
from langgraph_aerospike.engines.protocol import FOREVER
from langgraph_aerospike.errors import ConflictError, SaverError, UnavailableError
from langgraph_aerospike.storage import leases
from langgraph_aerospike.storage.database import Build, Database
from langgraph_aerospike.storage.transaction import Transaction
from langgraph_aerospike.timer import timer_for

logger = logging.getLogger("langgraph_aerospike")

_LASTS_SECONDS = 20
_RENEWAL_SECONDS = 5.0
# Processes know the server's clock to within a second.
_HANDOVER_SECONDS = 2
_LONGEST_LINE = 64


class _UnchangedError(Exception):
    """There is nothing to write. Raising makes `Database.update` check that with a fresh read."""


class Locks(ForkAware):
    """The locks that this process holds. `ttl` is the one that its saves give a thread."""

    def __init__(self, database: Database, ttl: int | None) -> None:
        self.database = database
        self.ttl = ttl
        self.held: dict[str, Claim] = {}
        self.timer = timer_for(tuple(database.engine.location.values()))
        self.watch_forks()

    def holder(self, thread_id: str) -> "Claim | None":
        """Return the claim that a run on the thread belongs to, if this process has one."""
        claim = self.held.get(thread_id)
        return claim if claim and claim.is_held else None

    def release_all(self) -> None:
        for claim in self.held.copy().values():
            claim.release()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self.held = {}


class Claim:
    """One caller's use of one thread's lock, from its first try to its release."""

    def __init__(self, locks: Locks, thread_id: str) -> None:
        self._locks = locks
        self._thread_id = thread_id
        self._token = random_id()
        self._one_call = Mutex()
        self._interval = _RENEWAL_SECONDS
        self._is_released = False
        self._may_be_stored = False
        self._was_lost = False
        self.is_held = False
        self.others_ahead = 0
        """How many waited before this claim at its last try."""

    def try_to_take(self, *, joins_line: bool) -> bool:
        held = self._locks.held
        with self._one_call:
            if self._is_released:
                return False
            # A holder in this process keeps its place even if its lock ran out. Otherwise runs
            # that begin later could not tell whose they are.
            may_take = held.setdefault(self._thread_id, self) is self
            try:
                self.is_held = self._take(may_take=may_take, joins_line=joins_line)
            except UnavailableError:
                # Freeing would wait as long again. Whatever did land runs out by itself.
                self._may_be_stored = False
                raise
            finally:
                if may_take and not self.is_held:
                    del held[self._thread_id]
            if self.is_held:
                self._locks.timer.call_later(self._interval, self._renew)
            return self.is_held

    def check(self, txn: Transaction, *, is_overtaken: bool = False) -> None:
        """Refuse a save, unless the lock is held, or was left and nobody has come since."""
        if self._token in txn.base.lock[:1]:
            return
        if self._was_lost or not self._is_released:
            raise ConflictError(
                f"This run has lost its lock on thread {self._thread_id!r}: it stalled, or could "
                f"not reach the server, for {_LASTS_SECONDS} s. Nothing was saved. Take the lock "
                "again, and start from the thread's latest state."
            )
        if txn.base.lock or is_overtaken:
            raise ConflictError(
                f"This run went on after its lock on thread {self._thread_id!r} was left, and "
                "another has taken its place. Nothing was saved. Let a run end inside the lock."
            )

    def release(self) -> None:
        """Free the lock, or leave the line. If that fails it runs out, so the work stands."""
        with self._one_call:
            if self._is_released:
                return
            self._is_released = True
            self._locks.timer.cancel(self._renew)
            try:
                if self._may_be_stored and not self._free() and self.is_held:
                    self._was_lost = True
                    logger.warning("A lock was lost before its holder was done")
            except SaverError as error:
                logger.warning(
                    "Could not free a lock, which will run out: %s", type(error).__name__
                )
            finally:
                if self.is_held:
                    self.is_held = False
                    self._locks.held.pop(self._thread_id, None)

    def _take(self, *, may_take: bool, joins_line: bool) -> bool:
        def build(txn: Transaction) -> bool:
            holder, until, *line = txn.base.lock or (0, 0)
            if may_take and (holder == self._token or until <= self._now()):
                # If it ran out, those in line may have died too. The living join again.
                self._hold(txn, line if holder == self._token else [])
                self._may_be_stored = True
                return True
            is_listed = self._token in (holder, *line)
            self.others_ahead = [*line, self._token].index(self._token)
            if is_listed or not (holder and joins_line) or len(line) >= _LONGEST_LINE:
                raise _UnchangedError
            txn.lock, self._may_be_stored = (holder, until, *line, self._token), True
            return False

        return self._update(build)

    def _renew(self) -> None:
        def build(txn: Transaction) -> bool:
            if self._token not in txn.base.lock[:1]:
                raise _UnchangedError
            self._hold(txn, txn.base.lock[2:])
            return True

        try:
            if self._is_released or not self._update(build):
                return
        except SaverError as error:
            logger.warning("Could not renew a lock, and will try again: %s", type(error).__name__)
        if not self._is_released:
            self._locks.timer.call_later(self._interval, self._renew)

    def _free(self) -> bool:
        """Return false if the record did not name this claim."""

        def build(txn: Transaction) -> bool:
            holder, until, *line = txn.base.lock or (0, 0)
            if self._token in line:
                txn.lock = (holder, until, *(token for token in line if token != self._token))
            elif holder != self._token:
                raise _UnchangedError
            elif line:
                txn.lock = (line[0], self._now() + 1000 * _HANDOVER_SECONDS, *line[1:])
            else:
                txn.lock = ()
            return True

        engine = self._locks.database.engine
        disruptions = engine.disruptions
        # An attempt whose answer was lost may have landed.
        return self._update(build) or engine.disruptions != disruptions

    def _update(self, build: Build[bool]) -> bool:
        database = self._locks.database
        try:
            return database.update(self._thread_id, build, guess=database.cached(self._thread_id))
        except _UnchangedError:
            return False

    def _now(self) -> int:
        return int(1000 * self._locks.database.engine.now())

    def _hold(self, txn: Transaction, line: Sequence[int]) -> None:
        txn.lock = (self._token, self._now() + 1000 * _LASTS_SECONDS, *line)
        base, ttl = txn.base, self._locks.ttl
        shortest = min(filter(None, [ttl, base.header.ttl]), default=_LASTS_SECONDS)
        self._interval = min(_RENEWAL_SECONDS, shortest / 4)
        # The lock is in the thread record, so that must not expire under the holder.
        if not base.was_ever_used:
            txn.ttl = 2 * _LASTS_SECONDS if self._locks.database.expires_records else FOREVER
        elif base.expires < time.time() + _LASTS_SECONDS:
            if base.alive:
                leases.claim(txn, base.header.ttl or _LASTS_SECONDS)
            else:
                txn.ttl = 2 * _LASTS_SECONDS
