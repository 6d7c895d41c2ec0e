"""Reading all of a namespace's memories, with everything that a copy needs."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from langgraph_aerospike.memory import items
from langgraph_aerospike.memory.items import END, ENTRIES, ENTRY, Entry
from langgraph_aerospike.memory.model import Dates, Labels, MemoryWrite
from langgraph_aerospike.memory.searching import value_bytes
from langgraph_aerospike.storage import bulk
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.format import NEVER, decode
from langgraph_aerospike.storage.snapshot import Snapshot

_BYTES_AT_ONCE = 16 * 1024 * 1024
_MOST_AT_ONCE = 1000
_TOP = ENTRIES + END


class _CopiedPage(NamedTuple):
    """Neighbouring memories, from one snapshot."""

    least: bytes
    greatest: bytes
    writes: list[MemoryWrite]
    is_last: bool


def writes_of(database: Database, labels: Labels) -> Iterator[list[MemoryWrite]]:
    """Yield a few memories at a time, expired ones too, each time from a new snapshot.

    A memory that is updated meanwhile moves above where the pass began. So passes over what is
    new follow, until one needs only one snapshot.
    """
    name, low, high, unseen = items.name_of_map(labels), ENTRIES, _TOP, ENTRIES
    while True:
        page = database.read(name, partial(_page, labels, low, high))
        if page:
            yield page.writes
            unseen = max(unseen, page.greatest + b"\0")
        if page and not page.is_last:
            high = page.least
        elif high == _TOP:
            return
        else:
            low, high = unseen, _TOP


def _page(labels: Labels, low: bytes, high: bytes, namespace: Snapshot) -> _CopiedPage | None:
    keys: list[bytes] = []
    writes: list[MemoryWrite] = []
    size = 0
    for key, item in namespace.scan(low, high):
        if item and (size > _BYTES_AT_ONCE or len(keys) == _MOST_AT_ONCE):
            return _CopiedPage(keys[-1], keys[0], writes, is_last=False)
        if item:
            keys.append(key)
            writes.append(write := _write(namespace, labels, decode(ENTRY, item)))
            size += len(write.value or b"") + sum(map(len, write.vectors))
    return _CopiedPage(keys[-1], keys[0], writes, is_last=True) if keys else None


def _write(namespace: Snapshot, labels: Labels, entry: Entry) -> MemoryWrite:
    vectors = bulk.get_many(namespace, items.vector_keys(items.place_of(entry), entry.vectors))
    return MemoryWrite(
        labels,
        entry.key,
        value_bytes(namespace.parts, entry.value),
        entry.ttl,
        vectors=list(vectors.values()),
        dates=Dates(entry.created, entry.updated, 0 if entry.expires == NEVER else entry.expires),
    )
