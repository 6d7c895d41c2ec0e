"""Reading and changing threads while other threads and processes change them too."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from langgraph_aerospike import telemetry
from langgraph_aerospike.engines.fitness import require_fit
from langgraph_aerospike.engines.protocol import FOREVER, Engine
from langgraph_aerospike.errors import (
    NotFoundError,
    RefusedError,
    UnavailableError,
    UnreadableError,
)
from langgraph_aerospike.storage import leases
from langgraph_aerospike.storage.cache import Cache
from langgraph_aerospike.storage.commit import Commit
from langgraph_aerospike.storage.contention import Contention
from langgraph_aerospike.storage.encryption import Cipher, Keyring
from langgraph_aerospike.storage.format import NewerFormatError, locate
from langgraph_aerospike.storage.full_server import OwedWrites
from langgraph_aerospike.storage.keys import Layout
from langgraph_aerospike.storage.parts import MissingPartError, Parts
from langgraph_aerospike.storage.schema import Schema
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction
from langgraph_aerospike.storage.usage import PartsInUse
from langgraph_aerospike.storage.watermarks import Watermarks

T = TypeVar("T")
Build = Callable[[Transaction], T]
ThreadRef = str | bytes
"""A thread's id or, where that is not known, the key of its record."""

# Reads come in bursts. After a pause, another worker may well have served the thread.
_QUIET_SECONDS = 1.0


class Database:
    """Everything under one prefix."""

    def __init__(
        self,
        engine: Engine,
        prefix: str,
        cache_size: int,
        schema: Schema,
        keys: Sequence[bytes | None] = (None,),
    ) -> None:
        self.engine = engine
        self.layout = Layout(prefix)
        self.cache = Cache(cache_size)
        self.schema = schema
        self.keyring = Keyring(keys)
        self.watermarks = Watermarks(engine, self.layout.threads)
        self.owed_writes = OwedWrites()
        self.expires_records = False
        """Whether the server takes a TTL. `prepare` finds out."""

    def prepare(self, *, needs_expiry: bool) -> None:
        """Create the missing indexes. No read or commit uses one, so this does not wait."""
        facts = self.engine.describe()
        require_fit(facts, needs_expiry=needs_expiry)
        self.expires_records = facts.expires_records
        for index in self.layout.indexes:
            if index.name not in facts.indexes:
                self.engine.create_index(index)

    def wait_for_indexes(self) -> None:
        for index in self.layout.indexes:
            self.engine.find(index, b"-" if index.kind == "bytes" else 0, ["format"])

    def close(self) -> None:
        self.owed_writes.close()
        self.engine.close()

    def key_of(self, thread: ThreadRef) -> bytes:
        return thread if isinstance(thread, bytes) else self.layout.thread_key(thread)

    def describe(self, thread: ThreadRef) -> str:
        if isinstance(thread, str):
            return f"{self.schema.noun} {thread!r}"
        return f"the {self.schema.noun} with digest {thread.hex()}"

    def parts_of(self, key: bytes, incarnation: int, cipher: Cipher) -> Parts:
        return Parts(self.engine, self.layout.parts, self.cache, key, incarnation, cipher)

    def cached(self, thread: ThreadRef) -> Snapshot | None:
        """Return the thread as this process last saw it, as a `guess` for `update`."""
        known: Snapshot | None = self.cache.get(self.key_of(thread))
        return known

    def read(self, thread: ThreadRef, look: Callable[[Snapshot], T]) -> T:
        """Call `look` on the thread as it is now, and again if parts are freed under it."""
        key = self.key_of(thread)
        missed: set[bytes] = set()
        try:
            while True:
                try:
                    return look(self._confirm_cached(key) or self._fetch(key))
                except MissingPartError as error:
                    _allow_once(error, missed)
        except UnreadableError as error:
            locate(error, f"Cannot read {self.describe(thread)}")
            raise

    def update(
        self,
        thread: ThreadRef,
        build: Build[T],
        *,
        guess: Snapshot | None = None,
        even_if_damaged: bool = False,
    ) -> T:
        """Commit what `build` stages. It is called again whenever another writer got in first.

        A `guess` at the present snapshot saves a read. Only the swap checks it, so it suits
        only a `build` that always stages something.
        """
        key = self.key_of(thread)
        commit = Commit(
            self.engine,
            self.layout.threads,
            self.parts_of,
            self.keyring,
            self.schema,
            key,
        )
        contention = Contention(commit, self.describe(thread), self.engine.timeout)
        fetch = partial(self._fetch, key, even_if_damaged=even_if_damaged)
        missed: set[bytes] = set()
        has_renewed = False
        try:
            while True:
                base = guess or contention.when_free(fetch)
                commit.remove_uploads_if_deleted(base.header.incarnation)
                txn = Transaction.begin(base)
                try:
                    result = build(txn)
                    if not txn.changes_anything:
                        return result
                    if after := commit.attempt(txn):
                        if after.revision is None and after.was_ever_used:
                            self.watermarks.forget(key)
                            self.owed_writes.add(key, partial(self._write_tombstone, key))
                        self._remember(after)
                        return result
                    telemetry.count_conflict(self.layout.threads)
                except leases.RenewalDueError as due:
                    if has_renewed:
                        contention.pause("its writers keep changing its ttl. Give them the same")
                    self._renew(key, due.ttl)
                    has_renewed, guess = True, self.cached(key)
                    continue
                except MissingPartError as error:
                    _allow_once(error, missed)
                except (UnavailableError, RefusedError):
                    raise
                except Exception:
                    # `build` may object only because the guess is out of date.
                    if guess is None:
                        raise
                if guess is None:
                    contention.lose()
                guess = None
        except UnreadableError as error:
            locate(error, f"Cannot change {self.describe(thread)}")
            raise

    def write(self, thread_id: str, build: Build[T], ttl: int | None) -> T:
        """Update a thread, or create it, as activity: it then lives for `ttl`, or for good."""

        def build_as_activity(txn: Transaction) -> T:
            if not txn.base.alive:
                txn.create(thread_id)
            txn.header.ttl, txn.header.updated = ttl, time.time()
            leases.claim(txn, ttl)
            return build(txn)

        return self.update(thread_id, build_as_activity, guess=self.cached(thread_id))

    def extend(self, thread_id: str, seen: Snapshot, ttl: int) -> None:
        """Let a thread that was just read live for at least `ttl` more."""

        def is_due(thread: Snapshot) -> bool:
            return thread.alive and thread.expires < int(time.time()) + ttl

        if is_due(seen):
            self.update(thread_id, lambda txn: leases.claim(txn, ttl) if is_due(txn.base) else None)

    def set_pinned(self, thread_id: str, ttl: int | None, *, pinned: bool) -> None:
        def set_flag(txn: Transaction) -> None:
            if not txn.base.alive:
                raise NotFoundError(f"There is no thread {thread_id!r}. threads() lists them.")
            if txn.header.pinned != pinned:
                txn.header.pinned, txn.header.edited = pinned, time.time()

        def set_expiry(txn: Transaction) -> None:
            set_flag(txn)
            leases.claim(txn, ttl or txn.header.ttl)

        # The flag is committed first, so that other writers do not renew the other way meanwhile.
        self.update(thread_id, set_flag)
        self.update(thread_id, set_expiry)

    def _renew(self, key: bytes, ttl: int | None) -> None:
        if announced := self.update(key, partial(leases.announce, wanted=ttl)):
            in_use = PartsInUse(self.schema.references)
            cipher = self.read(key, in_use.add).parts.cipher
            self.parts_of(key, announced.incarnation, cipher).renew(announced, in_use.names)
            self.update(key, partial(leases.finish, announced=announced))

    def _write_tombstone(self, key: bytes) -> None:
        def build(txn: Transaction) -> None:
            if not txn.base.was_ever_used:
                txn.ttl, txn.deleted_at = FOREVER, time.time()

        self.update(key, build)

    def _fetch(self, key: bytes, *, even_if_damaged: bool = False) -> Snapshot:
        """Ask the server for the whole thread record, and decode it unless it is cached."""
        telemetry.count_lookups(self.layout.threads, misses=1)
        record = self.watermarks.read(key)
        known = self.cached(key)
        if record is None:
            thread = Snapshot.empty(key, None, self.parts_of)
        elif known and known.revision == record.bins.get("tip"):
            known.quiet_until = time.monotonic() + _QUIET_SECONDS
            return known
        else:
            expires = leases.expiry_time(record.ttl)
            try:
                thread = Snapshot.of_record(key, record.bins, expires, self.parts_of, self.keyring)
            except UnreadableError as error:
                if not even_if_damaged or isinstance(error, NewerFormatError):
                    raise
                return Snapshot.of_damaged_record(key, record.bins, expires, self.parts_of)
        self._remember(thread, others_write=known is not None)
        return thread

    def _confirm_cached(self, key: bytes) -> Snapshot | None:
        """Return the cached snapshot if it is likely to be current, and the server agrees.

        Asking for the revision alone spares sending the log, and wastes a request if it differs.
        """
        known = self.cached(key)
        if known and known.revision and (now := time.monotonic()) < known.quiet_until:
            record = self.engine.read(self.layout.threads, key, "tip")
            if record and record.bins.get("tip") == known.revision:
                known.quiet_until = now + _QUIET_SECONDS
                telemetry.count_lookups(self.layout.threads, hits=1)
                return known
        return None

    def _remember(self, thread: Snapshot, *, others_write: bool = False) -> None:
        if not self.watermarks.note(thread):
            return
        if not others_write:
            thread.quiet_until = time.monotonic() + _QUIET_SECONDS
        ids = len(thread.header.thread_id) + 8 * len(thread.header.latest) + 40 * len(thread.tags)
        end = thread.log_end
        log = (end.content_size + len(end.window) if end else 16 * 1024) + 150 * len(
            thread.tree.log
        )
        self.cache.put(thread.key, thread, ids + log + 4096)


def _allow_once(error: MissingPartError, missed: set[bytes]) -> None:
    """If a fresh snapshot still refers to the missing part, it was not freed but lost."""
    if error.key in missed:
        raise error
    missed.add(error.key)
