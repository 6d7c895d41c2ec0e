"""Reading all of a namespace's memories, with everything that a copy needs."""

from collections.abc import Iterator

from langgraph_aerospike.memory import items
from langgraph_aerospike.memory.items import END, ENTRIES, ENTRY, Entry
from langgraph_aerospike.memory.model import Dates, Labels, MemoryWrite
from langgraph_aerospike.memory.searching import value_bytes
from langgraph_aerospike.storage import bulk
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.format import NEVER, decode
from langgraph_aerospike.storage.snapshot import Snapshot


def writes_of(database: Database, labels: Labels) -> Iterator[list[MemoryWrite]]:
    """Yield a page's memories at a time, expired ones too, each page from a new snapshot."""
    below = ENTRIES + END

    def next_page(namespace: Snapshot) -> tuple[bytes, list[MemoryWrite]] | None:
        for keys, stored in bulk.spans(namespace, ENTRIES, below):
            entries = [decode(ENTRY, item) for item in bulk.unspilled(namespace, stored)]
            return keys[0], [_write(namespace, labels, entry) for entry in entries]
        return None

    while page := database.read(items.name_of_map(labels), next_page):
        below, writes = page
        yield writes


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
