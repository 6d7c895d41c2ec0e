"""Staging changes to one namespace's memories. Nothing here writes to the server."""

import math
import time
from collections.abc import Iterable, Sequence
from itertools import islice

from msgspec.structs import replace

from langgraph_aerospike.memory import items, model, vectors
from langgraph_aerospike.memory.items import ENTRIES, ENTRY, NOT_AN_ENTRY, Entry
from langgraph_aerospike.memory.model import SECOND, Dates, MemoryWrite
from langgraph_aerospike.storage import NEVER, Transaction, Value, decode, encode

_LARGEST_INLINE_VALUE = 8 * 1024
_MOST_EXPIRED_AT_ONCE = 1000
# Parts get up to twice the TTL, and the server's limit is ten years.
_LONGEST_RECORD_TTL = 5 * 365 * 86_400


class Editor:
    """Changes memories in a transaction, and keeps the header's totals true."""

    def __init__(self, txn: Transaction, name: str) -> None:
        self._txn = txn
        self._name = name
        self._totals = items.totals_of(txn.header)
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
                self._txn.purge()
            else:
                self._add(write, write.value, live)
                count += 1
        self._save_summary()
        return count

    def refresh(self, keys: Sequence[bytes]) -> int:
        """Let memories live for their TTL from now, if they are still stored. None is put."""
        self._read_ahead(keys)
        for key in keys:
            old = items.find(self._txn.view, key)
            if old and is_due_for_refresh(old, self._now):
                position, expires = items.position_of(old), _expiry(self._now, old.ttl)
                self._txn.remove(items.expiry_key(old.expires, position))
                self._txn.put(items.expiry_key(expires, position), NOT_AN_ENTRY)
                self._txn.put(ENTRIES + position, encode(replace(old, expires=expires)))
        return 0

    def remove_expired(self) -> int:
        """Remove expired memories, but not so many that the write is held up. Return how many."""
        if not self._totals.expiring:
            return 0
        due = items.expiries(self._txn.view, self._now)
        keys = map(items.entry_key_of_expiry, islice(due, _MOST_EXPIRED_AT_ONCE))
        entries = [decode(ENTRY, item) for item in self._txn.view.get_many([*keys]).values()]
        for entry in entries:
            self._remove(entry)
            self._txn.purge()
        self._save_summary()
        return len(entries)

    def finish(self) -> None:
        """Set what the header and the record's expiry must be after the staged changes."""
        txn, totals = self._txn, self._totals
        if not totals.count:
            txn.delete()
            return
        totals.last_expiry = NEVER
        if totals.expiring == totals.count:
            totals.last_expiry = items.time_in(next(items.expiries(txn.view, NEVER)))
        self._save_summary()
        txn.summarize(ttl=self._record_ttl())
        txn.live_for(txn.header.ttl)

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
        ttl = max(earlier, math.ceil((self._totals.last_expiry - self._now) / SECOND) + 1, 1)
        return ttl if ttl <= _LONGEST_RECORD_TTL else None

    def _add(self, write: MemoryWrite, data: bytes, old: Entry | None) -> None:
        txn, totals = self._txn, self._totals
        if not txn.view.alive:
            # Never committed: it shows what TTL the namespace needs. See `descendants.announce`.
            txn.create(self._name)
        if write.vectors:
            self._check_dims(write.vectors[0])
        # Later than every other, even if this host's clock is behind another writer's.
        updated = max(self._now, totals.newest + 1)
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
        position = items.position_of(entry)
        txn.put(ENTRIES + position, encode(entry))
        txn.put(items.pointer_key(entry.key), NOT_AN_ENTRY + position)
        for key, vector in zip(
            items.vector_keys(position, entry.vectors), write.vectors, strict=True
        ):
            txn.put(key, vector)
        if entry.expires != NEVER:
            txn.put(items.expiry_key(entry.expires, position), NOT_AN_ENTRY)
        totals.newest = max(totals.newest, entry.updated)
        self._count(entry, 1)

    def _remove(self, entry: Entry) -> None:
        position = items.position_of(entry)
        keys = [ENTRIES + position, items.pointer_key(entry.key)]
        keys += items.vector_keys(position, entry.vectors)
        if entry.expires != NEVER:
            keys.append(items.expiry_key(entry.expires, position))
        for key in keys:
            self._txn.remove(key)
        self._count(entry, -1)
        # Other memories may share the chunks of a huge key or vector, or of a format 2 value.
        sizes = [len(entry.key), *[4 * self._totals.dims] * entry.vectors]
        if entry.value.chunks and entry.value.chunks.salt:
            self._txn.free(entry.value)
        else:
            sizes[0] += entry.value.size
        self._totals.garbage += sum(size for size in sizes if size > _LARGEST_INLINE_VALUE)

    def _count(self, entry: Entry, sign: int) -> None:
        totals = self._totals
        totals.count += sign
        totals.expiring += sign * (entry.expires != NEVER)
        totals.vectors += sign * entry.vectors
        totals.size += sign * entry.value.size
        totals.large += sign * (max(entry.value.size, len(entry.key)) > _LARGEST_INLINE_VALUE)

    def _check_dims(self, vector: bytes) -> None:
        totals, dims = self._totals, vectors.dims_of(vector)
        while totals.vectors and totals.dims != dims:
            if not self.remove_expired():
                raise vectors.changed_dims(self._name, totals.dims, vector)
        totals.dims = dims

    def _read_ahead(self, keys: Iterable[bytes]) -> None:
        """Bring the pages of several memories into the cache together."""
        if len(pointer_keys := list(map(items.pointer_key, keys))) > 1:
            pointers = self._txn.view.get_many(pointer_keys).values()
            self._txn.view.get_many([ENTRIES + pointer[1:] for pointer in pointers])

    def _save_summary(self) -> None:
        if self._txn.view.alive:
            items.set_totals(self._txn, self._totals)


def is_already_stored(write: MemoryWrite, entry: Entry) -> bool:
    """Whether a memory from another store was overtaken here, after `copying.compare` chose it."""
    return write.dates is not None and entry.updated > write.dates.updated


def is_due_for_refresh(entry: Entry, now: int) -> bool:
    return now < entry.expires < now + entry.ttl


def _expiry(now: int, ttl: int) -> int:
    # With a little to spare, so that a burst of reads costs one refresh.
    return now + ttl + min(SECOND, ttl // 10)
