"""Reading and changing maps while other OS threads and processes change them too."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from langgraph_aerospike.engines import FOREVER, Engine, Record
from langgraph_aerospike.errors import ConflictError, NotFoundError, UnreadableError, UsageError
from langgraph_aerospike.runtime import telemetry
from langgraph_aerospike.storage import leases
from langgraph_aerospike.storage.changes import Changes
from langgraph_aerospike.storage.commit import Commit
from langgraph_aerospike.storage.contention import Contention
from langgraph_aerospike.storage.key_watch import STAMP_BIN, KeyWatch
from langgraph_aerospike.storage.owed_writes import OwedWrites
from langgraph_aerospike.storage.records import shelf
from langgraph_aerospike.storage.records.cache import Cache
from langgraph_aerospike.storage.records.encryption import Cipher, Keyring
from langgraph_aerospike.storage.records.format import FORMAT, Header, NewerFormatError, locate
from langgraph_aerospike.storage.records.keys import Layout
from langgraph_aerospike.storage.records.parts import MissingPartError, Parts
from langgraph_aerospike.storage.records.record import RECORD_BINS
from langgraph_aerospike.storage.schema import Schema
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction, changes_of
from langgraph_aerospike.storage.usage import PartsInUse
from langgraph_aerospike.storage.watermarks import Watermarks

T = TypeVar("T")
Build = Callable[[Transaction], T]
MapRef = str | bytes
"""A map's name or, where that is not known, the key of its record."""

# Reads come in bursts. After a pause, another worker may well have served the map.
_QUIET_SECONDS = 1.0
_OBJECTIONS = (ConflictError, NotFoundError, UnreadableError, UsageError)


class NotYetError(Exception):
    """Raised by a change that needs another one first. `update` runs that, and stages it again."""

    def __init__(self, prepare: Callable[[], object], if_in_vain: str) -> None:
        self.prepare = prepare
        self.if_in_vain = if_in_vain
        """The cause and the cure, should the change never get its turn."""


class Maps:
    """The maps under one prefix, one at a time. `Database` adds what concerns them all."""

    def __init__(
        self,
        engine: Engine,
        prefix: str,
        cache_size: int,
        schema: Schema,
        keys: Sequence[bytes | None] = (None,),
    ) -> None:
        self.engine = engine
        self.layout = Layout(prefix, is_ordered=schema.order is not None)
        self.cache = Cache(cache_size)
        self.schema = schema
        self._objections: tuple[type[Exception], ...] = (*_OBJECTIONS, *schema.objections)
        self.keyring = Keyring(keys)
        self.watermarks = Watermarks(engine, self.layout.maps, schema.noun)
        self.owed_writes = OwedWrites(schema.noun)
        self.key_watch = KeyWatch(engine, self.layout)

    def key_of(self, ref: MapRef) -> bytes:
        return ref if isinstance(ref, bytes) else self.layout.map_key(ref)

    def describe(self, ref: MapRef) -> str:
        if isinstance(ref, str):
            return f"{self.schema.noun} {ref!r}"
        return f"the {self.schema.noun} with digest {ref.hex()}"

    def cached(self, ref: MapRef) -> Snapshot | None:
        """Return the map as this process last saw it, as a `guess` for `update`."""
        known: Snapshot | None = self.cache.get(self.key_of(ref))
        return known

    def snapshot(self, ref: MapRef) -> Snapshot:
        """Return the map as it is now. To read its items, `read` is safer."""
        return self.read(ref, lambda snapshot: snapshot)

    def read(
        self,
        ref: MapRef,
        look: Callable[[Snapshot], T],
        *,
        with_shelf: bool = False,
        just_read: Snapshot | None = None,
    ) -> T:
        """Call `look` on the map as it is now, and again if parts are freed under it.

        Args:
            with_shelf: Whether `look` will need the shelf, which otherwise takes a second request.
            just_read: The map from `snapshots`, which spares the request.
        """
        key = self.key_of(ref)
        missed: set[bytes] = set()
        try:
            while True:
                try:
                    return look(just_read or self._current(key, with_shelf=with_shelf))
                except MissingPartError as error:
                    error.allow_once(missed)
                    just_read = None
        except UnreadableError as error:
            locate(error, f"Cannot read {self.describe(ref)}")
            raise

    def snapshots(
        self, refs: Sequence[MapRef], *, with_shelf: bool, check_keys: Callable[[], object] | None
    ) -> list[Snapshot]:
        """Read several maps in one request. That also tells whether `check_keys` has to run."""
        keys = [self.key_of(ref) for ref in refs]
        is_whole = with_shelf and any(map(self._lacks_shelf, keys))
        others, only = [self.key_watch.key] if check_keys else [], (*RECORD_BINS, STAMP_BIN)
        telemetry.count_lookups(self.layout.maps, misses=len(keys))
        records = self.watermarks.read_many(keys + others, () if is_whole else only)
        if check_keys and not self.key_watch.is_checked(records[-1]):
            check_keys()
            self.key_watch.note_check(records[-1])
        found = []
        for ref, key, record in zip(refs, keys, records, strict=False):
            try:
                found.append(self._decoded(key, record, is_whole=is_whole))
            except UnreadableError as error:
                locate(error, f"Cannot read {self.describe(ref)}")
                raise
        return found

    def update(
        self,
        ref: MapRef,
        build: Build[T],
        *,
        guess: Snapshot | None = None,
        has_landed: Callable[[Snapshot], object] | None = None,
        even_if_damaged: bool = False,
    ) -> T:
        """Commit what `build` stages. It is called again whenever another writer got in first.

        This is the only loop that tries a change again.

        Args:
            guess: The likely snapshot, which saves a read. If `build` stages nothing on it, or
                objects to it, the map is read after all.
            has_landed: Asked of the map if the answer to a commit was lost, and another has
                followed. If it holds, the result is that of the attempt that was in doubt.
        """
        key = self.key_of(ref)
        commit = Commit(
            self.engine, self.layout.maps, self._parts_of, self.keyring, self.schema, key
        )
        contention = Contention(commit, partial(self.describe, ref), self.engine.timeout)
        fetch = partial(self._fetch, key, even_if_damaged=even_if_damaged)
        missed: set[bytes] = set()
        in_doubt: list[T] = []
        try:
            while True:
                base = guess or contention.when_free(fetch)
                if in_doubt and has_landed and has_landed(base):
                    return in_doubt[-1]
                commit.remove_uploads_if_deleted(base.header.incarnation)
                txn, disruptions = Transaction.begin(base), self.engine.disruptions
                try:
                    result, changes = build(txn), changes_of(txn)
                    if not changes.are_any:
                        if guess is None:
                            return result
                    elif after := commit.attempt(self._upgraded(txn)):
                        self._note_commit(base, after)
                        return result
                    else:
                        telemetry.count_conflict(self.layout.maps)
                        in_doubt += [result] * (self.engine.disruptions != disruptions)
                except leases.RenewalDueError as due:
                    contention.wait_if_repeated(
                        "its writers keep changing its ttl. Give them the same"
                    )
                    self._renew(key, due.ttl)
                    guess = self.cached(key)
                    continue
                except NotYetError as first:
                    if guess is None:
                        contention.wait_if_repeated(first.if_in_vain)
                        first.prepare()
                        guess = self.cached(key)
                        continue
                except MissingPartError as error:
                    error.allow_once(missed)
                except self._objections:
                    if guess is None:
                        raise
                if guess is None:
                    contention.lose()
                guess = None
        except UnreadableError as error:
            locate(error, f"Cannot change {self.describe(ref)}")
            raise

    def _upgraded(self, txn: Transaction) -> Changes:
        if txn.base.format < FORMAT and self.schema.upgrade and txn.view.alive:
            self.schema.upgrade(txn)
        return changes_of(txn)

    def _parts_of(self, key: bytes, header: Header, cipher: Cipher) -> Parts:
        return Parts(
            self.engine, self.layout, self.cache, key, header.incarnation, header.epoch, cipher
        )

    def _renew(self, key: bytes, ttl: int | None) -> None:
        """The three steps of a renewal. See `leases`."""
        if announced := self.update(key, lambda txn: leases.announce(changes_of(txn), ttl)):
            in_use = self.read(key, PartsInUse(self.schema.references).add)
            cipher = in_use.snapshot.tree.parts.cipher
            self._parts_of(key, announced, cipher).renew(announced, in_use.names)
            self.update(key, lambda txn: leases.finish(txn.header, announced))

    def _note_commit(self, before: Snapshot, after: Snapshot) -> None:
        if after.revision is None and after.was_ever_used:
            # The server was too full for a tombstone.
            self.watermarks.forget(after.key)
            self.owed_writes.add(after.key, partial(self.update, after.key, _stage_tombstone))
        self._remember(after)
        if self.schema.watches_keys and after.alive:
            master = after.tree.parts.cipher.master
            if not before.alive or master is not before.tree.parts.cipher.master:
                self.key_watch.announce(master.id)

    def _current(self, key: bytes, *, with_shelf: bool) -> Snapshot:
        if with_shelf and self._lacks_shelf(key):
            return self._fetch(key, with_shelf=True)
        return self._confirm_cached(key) or self._fetch(key)

    def _lacks_shelf(self, key: bytes) -> bool:
        return (known := self.cached(key)) is None or known.has_unread_shelf

    def _fetch(
        self, key: bytes, *, with_shelf: bool = False, even_if_damaged: bool = False
    ) -> Snapshot:
        telemetry.count_lookups(self.layout.maps, misses=1)
        only = RECORD_BINS if self.schema.shelved and not with_shelf else ()
        record = self.watermarks.read(key, only)
        try:
            return self._decoded(key, record, is_whole=with_shelf)
        except UnreadableError as error:
            if not (even_if_damaged and record) or isinstance(error, NewerFormatError):
                raise
            expires = leases.expiry_time(record.ttl)
            return Snapshot.of_damaged_record(key, record.bins, expires, self._parts_of)

    def _decoded(self, key: bytes, record: Record | None, *, is_whole: bool) -> Snapshot:
        """Decode a map record, unless it is cached."""
        known = self.cached(key)
        if record is None:
            found = Snapshot.empty(key, None, self._parts_of)
        elif known and known.revision == record.bins.get("tip"):
            known.quiet_until = time.monotonic() + _QUIET_SECONDS
            found = known
        else:
            expires = leases.expiry_time(record.ttl)
            found = Snapshot.of_record(key, record.bins, expires, self._parts_of, self.keyring)
            if self.schema.shelved:
                found.note_tickets(known)
        if is_whole and record:
            found.read_shelf(record.bins)
        if found is not known:
            self._remember(found, others_write=known is not None)
        return found

    def _confirm_cached(self, key: bytes) -> Snapshot | None:
        """Return the cached snapshot if it is likely to be current, and the server agrees.

        Asking for the revision alone spares sending the log, and wastes a request if it differs.
        """
        known: Snapshot | None = self.cache.get(key)
        if known and known.revision and (now := time.monotonic()) < known.quiet_until:
            record = self.engine.read(self.layout.maps, key, ("tip",))
            if record and record.bins.get("tip") == known.revision:
                known.quiet_until = now + _QUIET_SECONDS
                telemetry.count_lookups(self.layout.maps, hits=1)
                return known
        return None

    def _remember(self, found: Snapshot, *, others_write: bool = False) -> None:
        if not self.watermarks.note(found):
            return
        if not others_write:
            found.quiet_until = time.monotonic() + _QUIET_SECONDS
        header, end = found.header, found.log_end
        ids = len(header.name) + 8 * len(header.latest) + 40 * len(header.tags)
        log = (end.content_size + len(end.window) if end else 16 * 1024) + 150 * len(found.tree.log)
        shelved = shelf.size_of(found.tickets) if found.tickets else 0
        self.cache.put(found.key, found, ids + log + shelved + 4096)


def _stage_tombstone(txn: Transaction) -> None:
    if not txn.base.was_ever_used:
        changes = changes_of(txn)
        changes.ttl, changes.deleted_at = FOREVER, time.time()
