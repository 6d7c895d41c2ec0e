"""Staging changes to one namespace's memories. Nothing here writes to the server."""

import math
import time
from collections.abc import Iterable, Sequence
from itertools import islice

from msgspec.structs import replace

from langgraph_aerospike.memory import items, model, vectors
from langgraph_aerospike.memory.items import ENTRIES, ENTRY, NOT_AN_ENTRY, Entry
from langgraph_aerospike.memory.model import SECOND, Dates, MemoryWrite
from langgraph_aerospike.storage import bulk, leases
from langgraph_aerospike.storage.format import NEVER, Value, decode, encode
from langgraph_aerospike.storage.transaction import Transaction

_LARGEST_INLINE_VALUE = 8 * 1024
_MOST_EXPIRED_AT_ONCE = 1000
# Parts get up to twice the TTL, and the server's limit is ten years.
_LONGEST_RECORD_TTL = 5 * 365 * 86_400


class Editor:
    """Changes memories in a transaction, and keeps the header's summary true."""

    def __init__(self, txn: Transaction, name: str) -> None:
        self._txn = txn
        self._name = name
        self._summary = items.summary_of(txn.header)
        self._now = model.now()

    def write(self, writes: Sequence[MemoryWrite]) -> int:
        """Stage puts and deletions, in order. Return how many memories were put."""
        self._read_ahead(write.key for write in writes)
        count = 0
        for write in writes:
            old = items.find(self._txn.view, write.key)
            live = old if old and old.expires > self._now else None
            if live and is_already_stored(write, live):
                continue
            if old:
                self._remove(old)
            if write.value is None:
                self._txn.folds = True
            else:
                self._add(write, write.value, live)
                count += 1
        self._save_summary()
        return count

    def refresh(self, keys: Sequence[bytes]) -> None:
        """Let memories live for their TTL from now, if they are still stored."""
        self._read_ahead(keys)
        for key in keys:
            old = items.find(self._txn.view, key)
            if old and is_due_for_refresh(old, self._now):
                place, expires = items.place_of(old), _expiry(self._now, old.ttl)
                self._txn.remove(items.expiry_key(old.expires, place))
                self._txn.put(items.expiry_key(expires, place), NOT_AN_ENTRY)
                self._txn.put(ENTRIES + place, encode(replace(old, expires=expires)))

    def remove_expired(self) -> int:
        """Remove expired memories, but not so many that the write is held up. Return how many."""
        if not self._summary.expiring:
            return 0
        due = items.expiries(self._txn.view, self._now)
        keys = map(items.entry_key_of_expiry, islice(due, _MOST_EXPIRED_AT_ONCE))
        entries = [decode(ENTRY, item) for item in bulk.get_many(self._txn.view, keys).values()]
        for entry in entries:
            self._remove(entry)
            self._txn.folds = True
        self._save_summary()
        return len(entries)

    def finish(self) -> None:
        """Set what the header and the record's expiry must be after the staged changes."""
        txn, summary = self._txn, self._summary
        if not summary.count:
            txn.chunks.clear()
            txn.folds = False
            txn.delete()
            return
        summary.last_expiry = NEVER
        if summary.expiring == summary.count:
            summary.last_expiry = items.time_in(next(items.expiries(txn.view, NEVER)))
        self._save_summary()
        txn.header.ttl = self._record_ttl()
        leases.claim(txn, txn.header.ttl)

    def _record_ttl(self) -> int | None:
        """Let a namespace expire after its last memory, but never sooner than it would have.

        A restart revives an older copy of a record if that copy expires later than the newest,
        and would bring deleted memories back with it.
        """
        base = self._txn.base
        if base.revision is not None and base.expires == NEVER:
            return None
        # The TTL only rises, so that a short-lived memory does not cost a renewal of every part.
        earlier = base.header.ttl or (base.expires - int(time.time()) if base.revision else 0)
        ttl = max(earlier, math.ceil((self._summary.last_expiry - self._now) / SECOND) + 1, 1)
        return ttl if ttl <= _LONGEST_RECORD_TTL else None

    def _add(self, write: MemoryWrite, data: bytes, old: Entry | None) -> None:
        txn, summary = self._txn, self._summary
        if not txn.view.alive:
            # Never committed: it shows what TTL the namespace needs. See `nesting.announce`.
            txn.create(self._name)
        if write.vectors:
            self._check_dims(write.vectors[0])
        # Later than every other, even if this host's clock is behind another writer's.
        updated = max(self._now, summary.newest + 1)
        expires = _expiry(self._now, write.ttl) if write.ttl else 0
        dates = write.dates or Dates(old.created if old else updated, updated, expires)
        value = Value("", data)
        if len(data) > _LARGEST_INLINE_VALUE:
            value = txn.add_apart(value, old.value if old else None)
        entry = Entry(
            write.key,
            value,
            dates.created,
            dates.updated,
            len(write.vectors),
            write.ttl,
            dates.expires or NEVER,
        )
        place = items.place_of(entry)
        txn.put(ENTRIES + place, encode(entry))
        txn.put(items.pointer_key(entry.key), NOT_AN_ENTRY + place)
        for key, vector in zip(items.vector_keys(place, entry.vectors), write.vectors, strict=True):
            txn.put(key, vector)
        if entry.expires != NEVER:
            txn.put(items.expiry_key(entry.expires, place), NOT_AN_ENTRY)
        summary.newest = max(summary.newest, entry.updated)
        self._count(entry, 1)

    def _remove(self, entry: Entry) -> None:
        place = items.place_of(entry)
        keys = [ENTRIES + place, items.pointer_key(entry.key)]
        keys += items.vector_keys(place, entry.vectors)
        if entry.expires != NEVER:
            keys.append(items.expiry_key(entry.expires, place))
        for key in keys:
            self._txn.remove(key)
        self._count(entry, -1)
        # Other memories may share the chunks of a huge key or vector, or of a format 2 value.
        sizes = [len(entry.key), *[4 * self._summary.dims] * entry.vectors]
        if entry.value.chunks and entry.value.chunks.salt:
            self._txn.free(entry.value)
        else:
            sizes[0] += _size(entry)
        self._summary.garbage += sum(size for size in sizes if size > _LARGEST_INLINE_VALUE)

    def _count(self, entry: Entry, sign: int) -> None:
        summary = self._summary
        summary.count += sign
        summary.expiring += sign * (entry.expires != NEVER)
        summary.vectors += sign * entry.vectors
        summary.size += sign * _size(entry)
        summary.large += sign * (max(_size(entry), len(entry.key)) > _LARGEST_INLINE_VALUE)

    def _check_dims(self, vector: bytes) -> None:
        summary, dims = self._summary, vectors.dims_of(vector)
        while summary.vectors and summary.dims != dims:
            if not self.remove_expired():
                raise vectors.changed_dims(self._name, summary.dims, vector)
        summary.dims = dims

    def _read_ahead(self, keys: Iterable[bytes]) -> None:
        """Bring the pages of several memories into the cache together."""
        if len(pointer_keys := list(map(items.pointer_key, keys))) > 1:
            pointers = bulk.get_many(self._txn.view, pointer_keys).values()
            bulk.get_many(self._txn.view, [ENTRIES + pointer[1:] for pointer in pointers])

    def _save_summary(self) -> None:
        if self._txn.view.alive:
            items.set_summary(self._txn.header, self._summary)


def is_already_stored(write: MemoryWrite, entry: Entry) -> bool:
    """Whether a memory from another store was overtaken here, after `copying.compare` chose it."""
    return write.dates is not None and entry.updated > write.dates.updated


def is_due_for_refresh(entry: Entry, now: int) -> bool:
    return now < entry.expires < now + entry.ttl


def _expiry(now: int, ttl: int) -> int:
    # With a little to spare, so that a burst of reads costs one refresh.
    return now + ttl + min(SECOND, ttl // 10)


def _size(entry: Entry) -> int:
    return entry.value.chunks.size if entry.value.chunks else len(entry.value.data)
