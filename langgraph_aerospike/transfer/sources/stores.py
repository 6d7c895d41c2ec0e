"""Reading another store's memories a few at a time, without changing it.

`search()` will not do for the stores that we know: it gives no vector and no expiry, and can
extend TTLs.
"""

import json
import sqlite3
import struct
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from datetime import UTC, datetime
from typing import Any, NamedTuple

import aerospike
from langgraph.store.base import BaseStore, TTLConfig

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.memory import SECOND, Dates, to_moment

_PAGE = 200
_NO_EXPIRY = (-1, 0xFFFFFFFF)
# An application may have a table of its own under one of LangGraph's names. The columns tell.
_COLUMNS = {
    "checkpoints": [{"thread_id", "checkpoint_id"}, {"thread_id", "thread_ts"}],
    "store": [{"prefix", "key", "value", "created_at", "updated_at"}],
    "store_vectors": [{"prefix", "key", "embedding", "updated_at"}],
}


class SourceMemory(NamedTuple):
    """One memory, as a source has it."""

    namespace: Any
    key: str
    value: Any
    dates: Dates
    ttl_minutes: float | None
    vectors: Sequence[Sequence[float]] | None
    """Empty if it was left out of the index, and `None` if the source gives no vectors."""


MemorySource = Iterator[list[SourceMemory]]


def kinds_of(store: Any, argument: str) -> set[str]:
    """Check a store, and name its classes. Their packages need not be installed."""
    kinds = {kind.__name__ for kind in type(store).__mro__}
    if not isinstance(store, BaseStore) or "AsyncBatchedBaseStore" in kinds:
        raise UsageError(
            f"{argument} must be an open sync store, such as PostgresStore or SqliteStore."
        )
    return kinds


def memories_in_store(store: Any, ttl: TTLConfig | None) -> MemorySource:
    """`ttl` is for the memories of a store that does not tell theirs."""
    kinds = kinds_of(store, "source_store")
    known: Any = store
    if {"PostgresStore", "SqliteStore"} & kinds:
        return memories_in_tables(known.conn)
    if "AerospikeStore" in kinds:
        return memories_in_set(known.client, known.ns, known.set)
    return _of_any(store, ttl.get("default_ttl") if ttl else None)


def has_table(connection: Any, name: str) -> bool:
    """Whether a SQLite or Postgres database has LangGraph's table of that name."""
    if isinstance(connection, sqlite3.Connection):
        query = "SELECT name FROM pragma_table_info(?)"
    else:
        query = "SELECT attname AS name FROM pg_attribute WHERE attrelid = to_regclass(?)"
    columns = {row["name"] for row in _rows(connection, query, name)}
    return any(layout <= columns for layout in _COLUMNS[name])


def memories_in_tables(connection: Any) -> MemorySource:
    """Read the tables of the Postgres or the SQLite store. Without them there are no memories."""
    if not has_table(connection, "store"):
        return
    is_indexed = has_table(connection, "store_vectors")
    query = f"SELECT * FROM store {{}} ORDER BY prefix, key LIMIT {_PAGE}"
    rows = _rows(connection, query.format(""))
    while rows:
        first, last = ((row["prefix"], row["key"]) for row in (rows[0], rows[-1]))
        found = _vectors(connection, first, last) if is_indexed else None
        yield [_of_row(row, found) for row in rows]
        rows = _rows(connection, query.format("WHERE (prefix, key) > (?, ?)"), *last)


def _vectors(connection: Any, first: tuple[str, str], last: tuple[str, str]) -> dict[Any, Any]:
    is_sqlite = isinstance(connection, sqlite3.Connection)
    # Both stores keep the vectors of a value that was overwritten. Those are older than its row.
    query = f"""
        SELECT v.prefix, v.key, v.embedding{"" if is_sqlite else "::text"} AS embedding
        FROM store_vectors v JOIN store s ON (s.prefix, s.key) = (v.prefix, v.key)
        WHERE (v.prefix, v.key) >= (?, ?) AND (v.prefix, v.key) <= (?, ?)
          AND v.updated_at >= s.updated_at AND v.embedding IS NOT NULL"""
    found = defaultdict(list)
    for row in _rows(connection, query, *first, *last):
        data = row["embedding"]
        numbers = struct.unpack(f"{len(data) // 4}f", data) if is_sqlite else json.loads(data)
        found[row["prefix"], row["key"]].append(numbers)
    return found


def _of_row(row: dict[str, Any], found: dict[Any, Any] | None) -> SourceMemory:
    value, expires = row["value"], row.get("expires_at")
    dates = Dates(
        moment_of(row["created_at"]),
        moment_of(row["updated_at"]),
        moment_of(expires) if expires else 0,
    )
    return SourceMemory(
        row["prefix"].split("."),
        row["key"],
        json.loads(value) if isinstance(value, str | bytes) else value,
        dates,
        # Postgres rounds a TTL of under half a minute to 0.
        (row["ttl_minutes"] or 0.5) if expires else None,
        None if found is None else found.get((row["prefix"], row["key"]), []),
    )


def _rows(source: Any, query: str, *parameters: str) -> list[dict[str, Any]]:
    """Run a query on a connection of either kind, or on a pool."""
    if not isinstance(source, sqlite3.Connection):
        query = query.replace("?", "%s")
    with (
        source.connection() if hasattr(source, "getconn") else nullcontext(source) as connection,
        closing(connection.execute(query, parameters)) as cursor,
    ):
        names = [column[0] for column in cursor.description]
        return [r if isinstance(r, dict) else dict(zip(names, r, strict=True)) for r in cursor]


def memories_in_set(client: aerospike.Client, namespace: str, set_name: str) -> MemorySource:
    """Read the records of `langgraph-store-aerospike`. They tell only the time they have left."""
    query = client.query(namespace, set_name)
    query.max_records = _PAGE
    query.paginate()
    while not query.is_done():
        yield [_of_record(meta["ttl"], bins) for _, meta, bins in query.results()]


def _of_record(seconds_left: int, bins: dict[str, Any]) -> SourceMemory:
    dated = bins.get("meta", {})
    created, updated = (moment_of(dated.get(name)) for name in ("created_at", "updated_at"))
    minutes = None if seconds_left in _NO_EXPIRY else max(1, seconds_left) / 60
    dates = Dates(created, updated, _expiry(minutes))
    return SourceMemory(
        bins.get("namespace"), bins.get("key", ""), bins.get("value"), dates, minutes, None
    )


def _of_any(store: BaseStore, minutes: float | None) -> MemorySource:
    offset = 0
    while page := store.search((), limit=_PAGE, offset=offset, refresh_ttl=False):
        offset += len(page)
        yield [
            SourceMemory(
                item.namespace,
                item.key,
                item.value,
                Dates(moment_of(item.created_at), moment_of(item.updated_at), _expiry(minutes)),
                minutes,
                None,
            )
            for item in page
        ]


def _expiry(minutes: float | None) -> int:
    return int((time.time() + 60 * minutes) * SECOND) if minutes else 0


def moment_of(given: datetime | str | None) -> int:
    """A time with no zone is in UTC, as SQLite's are. One that is missing is the start of 1970."""
    if given is None:
        return 0
    moment = datetime.fromisoformat(given) if isinstance(given, str) else given
    return to_moment(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
