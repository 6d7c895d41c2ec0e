"""A listing as a series of batches, with nothing held between them but the last key."""

from collections.abc import Callable, Iterator
from functools import partial

from langgraph.checkpoint.base import CheckpointTuple

from langgraph_aerospike.checkpoints import catalog, loading
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.items import ROOT, space_of
from langgraph_aerospike.checkpoints.model import CheckpointQuery
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.keys import to_bytes
from langgraph_aerospike.storage.snapshot import Snapshot

# Callers often stop after a few, so the first batch is small.
_FIRST_BATCH = 16
_LARGEST_BATCH = 512


def batches(
    database: Database,
    codec: Codec,
    query: CheckpointQuery,
    on_read: Callable[[str, Snapshot], None],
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
    for thread_id, space in _spaces(database, query):
        low, high = loading.key_range(space, query.checkpoint_id, query.before)
        while low < high:
            batch = database.read(thread_id, partial(look, thread_id, (low, high)))
            left -= len(batch.tuples)
            if batch.tuples:
                yield batch.tuples
            if left <= 0:
                return
            high = batch.resume_below or low
            size = min(4 * size, _LARGEST_BATCH)


def _spaces(database: Database, query: CheckpointQuery) -> Iterator[tuple[str, bytes]]:
    for thread_id in [query.thread_id] if query.thread_id else catalog.thread_ids(database):
        if query.namespace is not None:
            yield thread_id, space_of(to_bytes(query.namespace))
        else:
            yield thread_id, ROOT
            for space in database.read(thread_id, loading.subgraph_spaces):
                yield thread_id, space
