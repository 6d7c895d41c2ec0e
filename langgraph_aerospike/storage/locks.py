"""One holder at a time for a map, across processes and hosts.

The lock is a bin of the map record: the holder's random token, the time at which the lock runs
out, in milliseconds by the server's clock, and the tokens of those who wait, in order. Freeing it
hands it to the first of those, who has a moment to notice. So a busy holder cannot take it again
and again, and a waiter that has died delays the others only by that moment.

One background OS thread renews all of a process's locks on a server. Each of the holder's changes
checks the token in the snapshot that its commit is guarded by, so a holder that froze and lost the
lock cannot overwrite its successor. Changes that hold no lock are not stopped.
"""

import logging
import time
from collections.abc import Callable, Sequence

from langgraph_aerospike.engines import FOREVER
from langgraph_aerospike.errors import SaverError, UnavailableError
from langgraph_aerospike.runtime import Mutex, ProcessAware, random_id, timer_for
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.maps import Build
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction, changes_of

logger = logging.getLogger("langgraph_aerospike")

_LASTS_SECONDS = 20
_RENEWAL_SECONDS = 5.0
# Processes know the server's clock to within a second.
_HANDOVER_SECONDS = 2
_LONGEST_LINE = 64


class Locks(ProcessAware):
    """The locks that this process holds. `ttl` is the one that its changes give a map."""

    def __init__(self, database: Database, ttl: int | None) -> None:
        self.database = database
        self.ttl = ttl
        self.held: dict[str, Claim] = {}
        self.timer = timer_for(tuple(database.engine.location.values()))
        self.watch_os_forks()

    def claim(self, name: str) -> "Claim":
        """Return a claim on a map's lock, which has not tried to take it yet."""
        return Claim(self, name)

    def holder(self, name: str) -> "Claim | None":
        """Return the claim by which this process holds a map's lock, if it does."""
        claim = self.held.get(name)
        return claim if claim and claim.is_held else None

    def release_all(self) -> None:
        for claim in self.held.copy().values():
            claim.release()

    def after_os_fork(self, *, in_child: bool) -> None:
        if in_child:
            self.held = {}


class Claim:
    """One caller's use of one map's lock, from its first try to its release."""

    def __init__(self, locks: Locks, name: str) -> None:
        self._locks = locks
        self.name = name
        self.token = random_id()
        self._one_call = Mutex()
        self._interval = _RENEWAL_SECONDS
        self._is_released = False
        self._may_be_stored = False
        self._was_lost = False
        self.is_held = False
        self.before_renewal: Callable[[], object] | None = None
        """Called on the timer's OS thread. It may release the lock."""
        self.others_ahead = 0
        """How many waited before this claim at its last try."""

    def try_to_take(self, *, joins_line: bool, also: Build[None] | None = None) -> bool:
        """`also` stages more in the commit that takes the lock, or raises to leave it alone."""
        held = self._locks.held
        with self._one_call:
            if self._is_released:
                return False
            # A holder in this process stays the holder even if its lock ran out. Otherwise work
            # that begins later could not tell whose it is.
            may_take = held.setdefault(self.name, self) is self
            try:
                self.is_held = self._take(also, may_take=may_take, joins_line=joins_line)
            except UnavailableError:
                # Freeing would wait as long again. Whatever did land runs out by itself.
                self._may_be_stored = False
                raise
            finally:
                if may_take and not self.is_held:
                    del held[self.name]
            if self.is_held:
                self._locks.timer.call_later(self._interval, self._renew)
            return self.is_held

    def holds(self, stored: Snapshot) -> bool:
        return self.token in stored.lock[:1]

    def holds_after(self, txn: Transaction) -> bool:
        return self.token in changes_of(txn).lock[:1]

    def stage_release(self, txn: Transaction) -> bool:
        """Free the lock, or leave the line, with a commit. Return false if it names no such claim.

        Call `note_released` once that has landed.
        """
        holder, until, *line = changes_of(txn).lock or (0, 0)
        if self.token in line:
            changes_of(txn).lock = (holder, until, *(one for one in line if one != self.token))
        elif holder != self.token:
            return False
        elif line:
            changes_of(txn).lock = (line[0], self._now() + 1000 * _HANDOVER_SECONDS, *line[1:])
        else:
            changes_of(txn).lock = ()
        return True

    def note_released(self) -> None:
        self._may_be_stored = False
        self.release()

    @property
    def was_left(self) -> bool:
        """Whether the holder gave the lock up, as opposed to losing it."""
        return self._is_released and not self._was_lost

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
                    self._locks.held.pop(self.name, None)

    def _take(self, also: Build[None] | None, *, may_take: bool, joins_line: bool) -> bool:
        def build(txn: Transaction) -> bool:
            holder, until, *line = txn.base.lock or (0, 0)
            if may_take and (holder == self.token or until <= self._now()):
                # If it ran out, those in line may have died too. The living join again.
                self._hold(txn, line if holder == self.token else [])
                if also:
                    also(txn)
                self._may_be_stored = True
                return True
            is_listed = self.token in (holder, *line)
            self.others_ahead = [*line, self.token].index(self.token)
            if holder and joins_line and not is_listed and len(line) < _LONGEST_LINE:
                changes_of(txn).lock = (holder, until, *line, self.token)
                self._may_be_stored = True
            return False

        if also:
            # A stale guess would cost a request more than this read, and a run has to load anyway.
            database = self._locks.database
            return database.update(self.name, build, guess=database.snapshot(self.name))
        return self._update(build)

    def _renew(self) -> None:
        def build(txn: Transaction) -> bool:
            if is_own := self.holds(txn.base):
                self._hold(txn, txn.base.lock[2:])
            return is_own

        try:
            if self.before_renewal:
                self.before_renewal()
            if self._is_released or not self._update(build):
                return
        except SaverError as error:
            logger.warning("Could not renew a lock, and will try again: %s", type(error).__name__)
        if not self._is_released:
            self._locks.timer.call_later(self._interval, self._renew)

    def _free(self) -> bool:
        return self._update(self.stage_release, has_landed=lambda now: self.token not in now.lock)

    def _update(
        self, build: Build[bool], has_landed: Callable[[Snapshot], bool] | None = None
    ) -> bool:
        database = self._locks.database
        guess = database.cached(self.name)
        return database.update(self.name, build, guess=guess, has_landed=has_landed)

    def _now(self) -> int:
        return int(1000 * self._locks.database.engine.now())

    def _hold(self, txn: Transaction, line: Sequence[int]) -> None:
        changes_of(txn).lock = (self.token, self._now() + 1000 * _LASTS_SECONDS, *line)
        base, ttl = txn.base, self._locks.ttl
        shortest = min(filter(None, [ttl, base.header.ttl]), default=_LASTS_SECONDS)
        self._interval = min(_RENEWAL_SECONDS, shortest / 4)
        # The lock is in the map record, so that must not expire under the holder.
        if not base.was_ever_used:
            changes_of(txn).ttl = (
                2 * _LASTS_SECONDS if self._locks.database.expires_records else FOREVER
            )
        elif base.expires < time.time() + _LASTS_SECONDS:
            if base.alive:
                txn.live_for(base.header.ttl or _LASTS_SECONDS)
            else:
                changes_of(txn).ttl = 2 * _LASTS_SECONDS
