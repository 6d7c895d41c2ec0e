"""Finding threads through the indexes and by scanning. Only their headers are read."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from langgraph_aerospike.engines.protocol import Record
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.storage import leases
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.format import NEVER, Header, decode_header, locate
from langgraph_aerospike.storage.problems import Problems

_BINS = ("format", "state", "minute")
_WIDENING = 16


class Listed(NamedTuple):
    """A thread, or a tombstone, as a search found it."""

    key: bytes
    header: Header
    expires: int


def everything(database: Database, problems: Problems) -> Iterator[Listed]:
    return _listed(database.engine.scan(database.layout.threads, _BINS), problems)


def tagged(database: Database, tags: Iterable[int], problems: Problems) -> Iterator[Listed]:
    """Return the threads that have any of the tags."""
    index = database.layout.threads_by_tag
    return _listed([r for tag in tags for r in database.engine.find(index, tag, _BINS)], problems)


def written(
    database: Database, since: float, until: float, problems: Problems, *, widening: bool
) -> Iterator[Iterable[Listed]]:
    """Yield ever larger sets of threads. Each holds the newest of that time, and the last all."""
    engine, index = database.engine, database.layout.threads_by_minute
    now, first, end = int(time.time() // 60), int((since - 1) // 60), int(until // 60) + 1
    span = 1 if widening else NEVER
    while (start := max(first, min(now, end) - span)) > 0:
        records = engine.find(index, range(start, max(start + 1, end)), _BINS)
        # A thread that is written meanwhile moves in the index, and the query can miss it.
        if start < now < end:
            records += engine.find(index, range(now, end), _BINS)
        yield _listed(records, problems)
        if start == first:
            return
        span *= _WIDENING
    yield everything(database, problems)


def marked_by(database: Database, runs: Iterable[bytes]) -> list[bytes]:
    """Return the keys of the threads that have a marker of any of the runs."""
    index = database.layout.parts_by_run
    markers = [found for run in runs for found in database.engine.find(index, run, ["thread"])]
    return sorted({marker.bins["thread"] for marker in markers})


def _listed(records: Iterable[Record], problems: Problems) -> Iterator[Listed]:
    for record in records:
        with problems.noted():
            try:
                header = decode_header(record.bins)
            except UnreadableError as error:
                locate(error, f"Cannot read the thread with digest {record.key.hex()}")
                raise
            yield Listed(record.key, header, leases.expiry_time(record.ttl))
