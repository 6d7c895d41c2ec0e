"""Finding threads through the indexes and by scanning. Only their headers are read."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from langgraph_aerospike.engines.protocol import Record
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.storage import leases
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.format import NEVER, Header, decode_header, locate

_BINS = ("format", "state")
_WIDENING = 16


class Listed(NamedTuple):
    """A thread, or a tombstone, as a search found it."""

    key: bytes
    header: Header
    expires: int


def everything(database: Database) -> Iterator[Listed]:
    return map(_listed, database.engine.scan(database.layout.threads, _BINS))


def tagged(database: Database, tags: Iterable[int]) -> list[Listed]:
    """Return the threads that have any of the tags."""
    index = database.layout.threads_by_tag
    return [_listed(record) for tag in tags for record in database.engine.find(index, tag, _BINS)]


def written(
    database: Database, since: float, until: float, *, widening: bool
) -> Iterator[Iterable[Listed]]:
    """Yield ever larger sets of threads. Each holds the newest of that time, and the last all."""
    engine, index = database.engine, database.layout.threads_by_minute
    now, first, end = int(time.time() // 60), int(since // 60), int(until // 60) + 1
    span = 1 if widening else NEVER
    while (start := max(first, min(now, end) - span)) > 0:
        records = engine.find(index, range(start, max(start + 1, end)), _BINS)
        # A thread that is written meanwhile moves in the index, and the query can miss it.
        if start < now < end:
            records += engine.find(index, range(now, end), _BINS)
        yield map(_listed, records)
        if start == first:
            return
        span *= _WIDENING
    yield everything(database)


def marked_by(database: Database, runs: Iterable[bytes]) -> set[bytes]:
    """Return the keys of the threads that have a marker of any of the runs."""
    index = database.layout.parts_by_run
    return {r.bins["thread"] for run in runs for r in database.engine.find(index, run, ["thread"])}


def _listed(record: Record) -> Listed:
    try:
        return Listed(record.key, decode_header(record.bins), leases.expiry_time(record.ttl))
    except UnreadableError as error:
        locate(error, f"Cannot read the thread with digest {record.key.hex()}")
        raise
