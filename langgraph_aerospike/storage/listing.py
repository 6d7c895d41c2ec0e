"""A listing as a series of batches, with nothing held between them but the last key."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from langgraph.checkpoint.base import CheckpointTuple

from langgraph_aerospike.storage import catalog, loading
from langgraph_aerospike.storage.codec import Codec
from langgraph_aerospike.storage.layout import ROOT, space_of, to_bytes
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.store import Store

# Callers often stop after a few, so the first batch is small.
_FIRST_BATCH = 16
_LARGEST_BATCH = 512


class Query(NamedTuple):
    thread_id: str | None
    namespace: str | None
    checkpoint_id: str
    before: str
    metadata: Mapping[str, Any] | None
    limit: int | None


def batches(
    store: Store, codec: Codec, query: Query, on_read: Callable[[str, Snapshot], None]
) -> Iterator[list[CheckpointTuple]]:
    left = float("inf") if query.limit is None else query.limit
    size = _FIRST_BATCH if query.limit is None else _LARGEST_BATCH

    def look(thread_id: str, keys: tuple[bytes, bytes], snapshot: Snapshot) -> loading.Batch:
        if query.thread_id:
            on_read(thread_id, snapshot)
        count = int(min(size, left))
        return loading.read_batch(snapshot, codec, thread_id, keys, count, query.metadata)

    if left <= 0:
        return
    for thread_id, space in _spaces(store, query):
        low, high = loading.key_range(space, query.checkpoint_id, query.before)
        while low < high:
            batch = store.read_thread(thread_id, partial(look, thread_id, (low, high)))
            left -= len(batch.tuples)
            if batch.tuples:
                yield batch.tuples
            if left <= 0:
                return
            high = batch.resume_below or low
            size = min(4 * size, _LARGEST_BATCH)


def _spaces(store: Store, query: Query) -> Iterator[tuple[str, bytes]]:
    for thread_id in [query.thread_id] if query.thread_id else catalog.thread_ids(store):
        if query.namespace is not None:
            yield thread_id, space_of(to_bytes(query.namespace))
        else:
            yield thread_id, ROOT
            for space in store.read_thread(thread_id, loading.subgraph_spaces):
                yield thread_id, space
