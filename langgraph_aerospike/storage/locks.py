"""One holder at a time for a thread, across processes and hosts.

The lock is a bin of the thread record: the holder's random token, and the time at which the lock
runs out, in milliseconds by the server's clock.
A background thread renews it while its holder lives. Each of the holder's saves checks the token in
the snapshot that its commit is guarded by, so a holder that froze and lost the lock cannot
overwrite its successor. Saves that hold no lock are not stopped.
"""

import logging
import threading
import time

from langgraph_aerospike.concurrency import ForkAware, Mutex, random_id
from langgraph_aerospike.engines.protocol import FOREVER
from langgraph_aerospike.errors import ConflictError, SaverError
from langgraph_aerospike.storage import leases
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.transaction import Transaction

logger = logging.getLogger("langgraph_aerospike")

_LASTS_SECONDS = 20
_RENEWAL_SECONDS = 5.0


class _TakenError(Exception):
    """The lock is another's. Raising makes `Database.update` check that against a fresh read."""


class Locks(ForkAware):
    """The locks that this process holds. `ttl` is the one that its saves give a thread."""

    def __init__(self, database: Database, ttl: int | None) -> None:
        self.database = database
        self.ttl = ttl
        self.held: dict[str, Claim] = {}
        self.watch_forks()

    def holder(self, thread_id: str) -> "Claim | None":
        """Return the claim that a save to the thread belongs to, if this process has one."""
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
        self._released = threading.Event()
        self._interval = _RENEWAL_SECONDS
        self.is_held = False

    def try_to_take(self) -> bool:
        held = self._locks.held
        with self._one_call:
            # A holder in this process keeps its place even if its lock ran out. Otherwise its
            # saves could not be told from its successor's.
            if self._released.is_set() or held.setdefault(self._thread_id, self) is not self:
                return False
            try:
                self.is_held = self._update(taking=True)
            finally:
                if not self.is_held:
                    del held[self._thread_id]
            if self.is_held:
                threading.Thread(target=self._keep_renewing, daemon=True).start()
            return self.is_held

    def check(self, txn: Transaction) -> None:
        if self._token not in txn.base.lock[:1]:
            raise ConflictError(
                f"This run has lost its lock on thread {self._thread_id!r}: it stalled, or could "
                f"not reach the server, for {_LASTS_SECONDS} s. Nothing was saved. Take the lock "
                "again, and start from the thread's latest state."
            )

    def release(self) -> None:
        """Free the lock. If that fails it runs out by itself, so the caller's work stands."""
        self._released.set()
        if self._locks.held.get(self._thread_id) is not self:
            return
        with self._one_call:
            if not self.is_held:
                return
            try:
                if not self._update(freeing=True):
                    logger.warning("A lock was lost before its holder was done")
            except SaverError as error:
                logger.warning(
                    "Could not free a lock, which will run out: %s", type(error).__name__
                )
            finally:
                self.is_held = False
                del self._locks.held[self._thread_id]

    def _keep_renewing(self) -> None:
        while not self._released.wait(self._interval):
            try:
                if not self._update():
                    return
            except SaverError as error:
                logger.warning(
                    "Could not renew a lock, and will try again: %s", type(error).__name__
                )

    def _update(self, *, taking: bool = False, freeing: bool = False) -> bool:
        """Take, renew or free the lock. Return false if it is not this claim's to change."""
        database = self._locks.database

        def build(txn: Transaction) -> None:
            now = int(1000 * database.engine.now())
            token, until = txn.base.lock or (0, 0)
            if token != self._token and not (taking and until <= now):
                raise _TakenError
            if freeing:
                txn.lock = ()
            else:
                txn.lock = (self._token, now + 1000 * _LASTS_SECONDS)
                self._keep_record(txn)

        disruptions = database.engine.disruptions
        try:
            database.update(self._thread_id, build, guess=database.cached(self._thread_id))
        except _TakenError:
            # An attempt to free it, whose answer was lost, may have landed.
            return freeing and database.engine.disruptions != disruptions
        return True

    def _keep_record(self, txn: Transaction) -> None:
        """The lock is in the thread record, so that must not expire under the holder."""
        base, ttl = txn.base, self._locks.ttl
        shortest = min(filter(None, [ttl, base.header.ttl]), default=_LASTS_SECONDS)
        self._interval = min(_RENEWAL_SECONDS, shortest / 4)
        if base.revision is None:
            txn.ttl = 2 * _LASTS_SECONDS if ttl else FOREVER
        elif base.expires < time.time() + _LASTS_SECONDS:
            if base.alive:
                leases.claim(txn, base.header.ttl or _LASTS_SECONDS)
            else:
                txn.ttl = 2 * _LASTS_SECONDS
