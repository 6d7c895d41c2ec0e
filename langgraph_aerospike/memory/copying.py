"""Reading memories with everything that a copy needs, and telling which of them a target lacks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from langgraph_aerospike.errors import UnreadableError, UsageError
from langgraph_aerospike.memory import items, model
from langgraph_aerospike.memory.items import END, ENTRIES, ENTRY, Entry
from langgraph_aerospike.memory.model import Dates, Labels, MemoryWrite
from langgraph_aerospike.memory.searching import value_bytes
from langgraph_aerospike.storage import bulk
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.directory import Directory
from langgraph_aerospike.storage.format import NEVER, decode
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.snapshot import Snapshot

_BYTES_AT_ONCE = 16 * 1024 * 1024
_MOST_AT_ONCE = 1000
_TOP = ENTRIES + END


class MemoryBatch(NamedTuple):
    """Some memories of one namespace, as the writes that would copy them."""

    writes: list[MemoryWrite]
    is_encrypted: bool


class Difference(NamedTuple):
    """What another store's memories would change here."""

    new: list[MemoryWrite]
    """Those that are missing here, older, or without vectors."""
    extended: list[MemoryWrite]
    """Memories as they are stored here, with the later expiry that reads gave them there."""
    deleted: list[MemoryWrite]
    """Those whose namespace has been deleted here since."""


class _CopiedPage(NamedTuple):
    """Neighbouring memories, from one snapshot."""

    least: bytes
    greatest: bytes
    batch: MemoryBatch
    is_last: bool


def writes_of(database: Database, labels: Labels) -> Iterator[MemoryBatch]:
    """Yield a few memories at a time, expired ones too, each time from a new snapshot.

    A memory that is updated meanwhile moves above where the pass began. So passes over what is
    new follow, until one needs only one snapshot.
    """
    name, low, high, unseen = items.name_of_map(labels), ENTRIES, _TOP, ENTRIES
    while True:
        page = database.read(name, partial(_page, labels, low, high))
        if page:
            yield page.batch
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
    batch, size = MemoryBatch(writes, namespace.parts.cipher.is_encrypted), 0
    for key, item in namespace.scan(low, high):
        if item and (size > _BYTES_AT_ONCE or len(keys) == _MOST_AT_ONCE):
            return _CopiedPage(keys[-1], keys[0], batch, is_last=False)
        if item:
            keys.append(key)
            writes.append(write := _write(namespace, labels, decode(ENTRY, item)))
            size += len(write.value or b"") + sum(map(len, write.vectors))
    return _CopiedPage(keys[-1], keys[0], batch, is_last=True) if keys else None


def check_keys(target: Database) -> None:
    """Refuse to put encrypted memories among others that their keys could not list with them."""
    try:
        Directory(target, Problems())
    except UnreadableError as error:
        raise UsageError(
            "The source has encrypted memories, and the target has memories without its keys. "
            "Nothing was moved. Give the target encryption_keys, or choose an empty one."
        ) from error


def compare(
    database: Database, writes: Iterable[MemoryWrite], *, include_deleted: bool
) -> Difference:
    by_name: defaultdict[str, list[MemoryWrite]] = defaultdict(list)
    for write in writes:
        by_name[items.name_of_map(write.namespace)].append(write)
    whole = Difference([], [], [])
    for name, offered in by_name.items():
        found = database.read(name, partial(_compare, offered, include_deleted=include_deleted))
        for total, some in zip(whole, found, strict=True):
            total.extend(some)
    return whole


def _compare(
    offered: list[MemoryWrite], namespace: Snapshot, *, include_deleted: bool
) -> Difference:
    pointers = bulk.get_many(namespace, [items.pointer_key(write.key) for write in offered])
    stored = bulk.get_many(namespace, [ENTRIES + pointer[1:] for pointer in pointers.values()])
    held = {entry.key: entry for entry in items.entries(list(stored.values()))}
    found, now = Difference([], [], []), model.now()
    for write in offered:
        assert write.dates is not None
        entry, (_, updated, expires) = held.get(write.key), write.dates
        if entry is None and not include_deleted and _was_deleted_after(namespace, updated):
            found.deleted.append(write)
        elif (
            entry is None or entry.expires <= now or _brings_more(write, updated, namespace, entry)
        ):
            found.new.append(write)
        elif entry.updated == updated and entry.expires < expires:
            # Not the offered write, which may lack the vectors that were made here.
            own = _write(namespace, write.namespace, entry)
            own.dates = Dates(entry.created, updated, expires)
            found.extended.append(own)
    return found


def _was_deleted_after(namespace: Snapshot, moment: int) -> bool:
    """A tombstone does not say when it was written. That was before the namespace began again."""
    is_empty = not items.summary_of(namespace.header).count
    began_later = moment < namespace.header.created * model.SECOND
    return bool(namespace.deleted_at) and (is_empty or began_later)


def _brings_more(write: MemoryWrite, updated: int, namespace: Snapshot, entry: Entry) -> bool:
    if updated != entry.updated:
        return updated > entry.updated
    has_first_vectors = bool(write.texts or write.vectors) and not entry.vectors
    # SQLite dates a memory to the second, so two values can have one date.
    return has_first_vectors or write.value != value_bytes(namespace.parts, entry.value)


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
