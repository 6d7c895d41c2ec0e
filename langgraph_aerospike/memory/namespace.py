"""One namespace of memories, and all that can be done to it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from langgraph.store.base import Item

from langgraph_aerospike.memory import descendants, items, model, values
from langgraph_aerospike.memory.editor import Editor
from langgraph_aerospike.memory.items import END, ENTRIES, ENTRY, Entry
from langgraph_aerospike.memory.model import (
    Dates,
    Difference,
    Labels,
    MemoryBatch,
    MemoryWrite,
    to_datetime,
)
from langgraph_aerospike.storage import (
    NEVER,
    DamagedError,
    Database,
    NotYetError,
    Snapshot,
    Transaction,
    decode,
    to_text,
)

_TOLERATED_GARBAGE = 256 * 1024
_BYTES_AT_ONCE = 16 * 1024 * 1024
_MOST_AT_ONCE = 1000
_TOP = ENTRIES + END


class _CopiedPage(NamedTuple):
    """Neighbouring memories, from one snapshot."""

    least: bytes
    greatest: bytes
    batch: MemoryBatch
    is_last: bool


class Namespace:
    """A namespace's labels, with what it takes to read and change it. It need not exist."""

    def __init__(self, database: Database, labels: Labels) -> None:
        self.labels = labels
        self.name = items.name_of_map(labels)
        self._database = database

    def get(self, key: bytes, now: int) -> tuple[Item, Entry] | None:
        def look(snapshot: Snapshot) -> tuple[Entry, bytes] | None:
            entry = items.find(snapshot, key)
            return (
                (entry, snapshot.bytes_of(entry.value)) if entry and entry.expires > now else None
            )

        if not (found := self._database.read(self.name, look)):
            return None
        entry, data = found
        updated = to_datetime(entry.updated)
        return Item(
            namespace=self.labels,
            key=to_text(entry.key),
            value=values.decode_value(data),
            created_at=updated if entry.created == entry.updated else to_datetime(entry.created),
            updated_at=updated,
        ), entry

    def count(self) -> int:
        """Return how many memories it has that have not expired."""
        return self._database.read(
            self.name, lambda now: items.totals_of(now.header).count - _expired_count(now)
        )

    def commit(self, stage: Callable[[Transaction], None]) -> int:
        """Commit a change, with the removal of what has expired. Return how much had."""
        announced = None

        def announce(first_write: Transaction) -> None:
            nonlocal announced
            announced = descendants.announce(self._database, self.name, first_write)

        def build(txn: Transaction) -> tuple[int, bool, Snapshot]:
            """Also return whether the change deletes, and the namespace after it."""
            stage(txn)
            deletes, editor = txn.is_purging, Editor(txn, self.name)
            expired = editor.remove_expired()
            if not (txn.has_new_items and (txn.base.alive or items.totals_of(txn.header).count)):
                txn.discard()
                # The call may repeat a deletion that was interrupted before it had freed all.
                return expired, deletes, txn.base
            editor.finish()
            is_first = txn.view.alive and not items.totals_of(txn.base.header).count
            if is_first and txn.header.incarnation != announced:
                raise NotYetError(
                    partial(announce, txn),
                    "it kept being deleted, or expiring. Repeat the call, or give the memory a "
                    "longer ttl",
                )
            return expired, deletes, txn.view

        guess = self._database.cached(self.name)
        expired, deletes, after = self._database.update(self.name, build, guess=guess)
        self._tidy(after, at_once=deletes)
        return expired

    def remove_expired(self, *, dry_run: bool) -> int:
        """Return how many memories that removed, or would."""
        if dry_run:
            return self._database.read(self.name, _expired_count)
        return sum(iter(partial(self.commit, Transaction.purge), 0))

    def delete(self) -> int:
        """Delete it, even if it is damaged. Return how many memories it had."""
        count = 0
        with suppress(DamagedError):
            count = self.count()
        self._database.garbage.delete(self.name)
        return count

    def batches(self) -> Iterator[MemoryBatch]:
        """Yield a few memories at a time, expired ones too, each time from a new snapshot.

        A memory that is updated meanwhile moves above where the pass began. So passes over what is
        new follow, until one needs only one snapshot.
        """
        low, high, unseen = ENTRIES, _TOP, ENTRIES
        while True:
            page = self._database.read(self.name, partial(self._page, low, high))
            if page:
                yield page.batch
                unseen = max(unseen, page.greatest + b"\0")
            if page and not page.is_last:
                high = page.least
            elif high == _TOP:
                return
            else:
                low, high = unseen, _TOP

    def compare(self, offered: Sequence[MemoryWrite], *, include_deleted: bool) -> Difference:
        """Tell what these memories from another store would change."""

        def look(snapshot: Snapshot) -> Difference:
            pointers = snapshot.get_many([items.pointer_key(write.key) for write in offered])
            stored = snapshot.get_many([ENTRIES + pointer[1:] for pointer in pointers.values()])
            held = {entry.key: entry for entry in items.entries(list(stored.values()))}
            found, now = Difference([], [], []), model.now()
            for write in offered:
                assert write.dates is not None
                entry, (_, updated, expires) = held.get(write.key), write.dates
                if entry is None and not include_deleted and _was_deleted_after(snapshot, updated):
                    found.deleted.append(write)
                elif not entry or entry.expires <= now or _adds(write, updated, snapshot, entry):
                    found.new.append(write)
                elif entry.updated == updated and entry.expires < expires:
                    # Not the offered write, which may lack the vectors that were made here.
                    own = self._as_write(snapshot, entry)
                    own.dates = Dates(entry.created, updated, expires)
                    found.extended.append(own)
            return found

        return self._database.read(self.name, look)

    def _tidy(self, after: Snapshot, *, at_once: bool) -> None:
        """Free chunks that no memory uses. That reads all pages, so only a deletion hastens it."""
        totals = items.totals_of(after.header)
        if after.is_half_deleted:
            self._database.garbage.finish_deleting(self.name)
        elif totals.garbage > (0 if at_once else _TOLERATED_GARBAGE + totals.size // 2):
            self._database.garbage.collect(self.name)
            self._database.update(self.name, partial(_forget_garbage, totals.garbage))

    def _page(self, low: bytes, high: bytes, snapshot: Snapshot) -> _CopiedPage | None:
        keys: list[bytes] = []
        batch, size = MemoryBatch([], snapshot.is_encrypted), 0
        for key, item in snapshot.scan(low, high):
            if size > _BYTES_AT_ONCE or len(keys) == _MOST_AT_ONCE:
                return _CopiedPage(keys[-1], keys[0], batch, is_last=False)
            keys.append(key)
            batch.writes.append(write := self._as_write(snapshot, decode(ENTRY, item)))
            size += len(write.value or b"") + sum(map(len, write.vectors))
        return _CopiedPage(keys[-1], keys[0], batch, is_last=True) if keys else None

    def _as_write(self, snapshot: Snapshot, entry: Entry) -> MemoryWrite:
        keys = items.vector_keys(items.position_of(entry), entry.vectors)
        vectors, expires = snapshot.get_many(keys), 0 if entry.expires == NEVER else entry.expires
        return MemoryWrite(
            self.labels,
            entry.key,
            snapshot.bytes_of(entry.value),
            entry.ttl,
            vectors=[vectors[key] for key in keys],
            dates=Dates(entry.created, entry.updated, expires),
        )


def _expired_count(snapshot: Snapshot) -> int:
    return sum(1 for _ in items.expiries(snapshot, model.now()))


def _forget_garbage(freed: int, txn: Transaction) -> None:
    if (totals := items.totals_of(txn.header)).garbage >= freed:
        totals.garbage -= freed
        items.set_totals(txn, totals)


def _was_deleted_after(snapshot: Snapshot, moment: int) -> bool:
    """A tombstone does not say when it was written. That was before the namespace began again."""
    is_empty = not items.totals_of(snapshot.header).count
    began_later = moment < snapshot.header.created * model.SECOND
    return bool(snapshot.deleted_at) and (is_empty or began_later)


def _adds(write: MemoryWrite, updated: int, snapshot: Snapshot, entry: Entry) -> bool:
    """Whether a memory from another store is later than the one here, or has its first vectors."""
    if updated != entry.updated:
        return updated > entry.updated
    has_first_vectors = bool(write.texts or write.vectors) and not entry.vectors
    # SQLite dates a memory to the second, so two values can have one date.
    return has_first_vectors or write.value != snapshot.bytes_of(entry.value)
