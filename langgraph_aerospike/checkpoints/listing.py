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
from langgraph_aerospike.storage.problems import Problems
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

    def of_thread(thread_id: str) -> Iterator[list[CheckpointTuple]]:
        nonlocal left, size
        for space in _spaces(database, thread_id, query.namespace):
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

    if left <= 0:
        return
    if query.thread_id:
        yield from of_thread(query.thread_id)
        return
    problems = Problems()
    for thread_id in catalog.thread_ids(database, problems, query.limit):
        with problems.noted():
            yield from of_thread(thread_id)
        if left <= 0:
            break
    problems.raise_any("The listing has given all that it could read")


def _spaces(database: Database, thread_id: str, namespace: str | None) -> Iterator[bytes]:
    yield ROOT if namespace is None else space_of(to_bytes(namespace))
    if namespace is None:
        yield from database.read(thread_id, loading.subgraph_spaces)
