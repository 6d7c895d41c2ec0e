"""Opening the databases that `import` reads and `export` writes."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from aerospike.exception import AerospikeError
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike.engines.embedded import read_only
from langgraph_aerospike.engines.url import EmbeddedAddress, parse_url
from langgraph_aerospike.errors import UnavailableError, UsageError
from langgraph_aerospike.moving.memory_sources import has_table

POSTGRES = ("postgres", "postgresql")
OURS = ("aerospike", "embedded")


def scheme_of(url: str) -> str:
    """Return the scheme, without the driver that SQLAlchemy's URLs add to it."""
    return url.partition("://")[0].lower().partition("+")[0] if "://" in url else ""


def file_of(url: str) -> str:
    if scheme_of(url) == "embedded" and isinstance(address := parse_url(url), EmbeddedAddress):
        path = address.path
    else:
        path = url.partition(":///")[2]
    if not path or path == ":memory:":
        scheme = scheme_of(url)
        raise UsageError(f"Name a file: {scheme}:///relative.db or {scheme}:////absolute/path.db.")
    return path


def scheme_by_contents(path: str) -> str | None:
    """A backup and the file of LangGraph's own saver are both SQLite, and are easily mixed up."""
    with closing(read_only(path)) as connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        if has_table(connection, "checkpoints") or has_table(connection, "store"):
            return "sqlite"
    return "embedded" if {"records", "entries"} <= tables else None


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn the errors of SQLite and of a bare Aerospike client into the command's."""
    try:
        yield
    except (sqlite3.Error, AerospikeError) as error:
        raise _unavailable(action, error) from error


@contextmanager
def postgres(url: str, serde: SerializerProtocol, action: str) -> Iterator[Any]:
    with _extra("postgres"):
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver
    try:
        psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:
        # Its own message repeats the URL, password and all.
        raise UsageError(
            "The Postgres URL is malformed. Write postgresql://user:password@host/db."
        ) from None
    try:
        with PostgresSaver.from_conn_string(url) as saver:
            saver.serde = serde
            yield saver
    except psycopg.Error as error:
        raise _unavailable(action, error) from error


@contextmanager
def sqlite(url: str, serde: SerializerProtocol) -> Iterator[Any]:
    with _extra("sqlite"):
        from langgraph.checkpoint.sqlite import SqliteSaver
    with SqliteSaver.from_conn_string(file_of(url)) as saver:
        saver.serde = serde
        yield saver


def tidied(url: str) -> str:
    """Drop the spaces around a URL, and the driver that an application's settings name in it."""
    url = url.strip()
    return f"{scheme_of(url)}://{url.partition('://')[2]}"


@contextmanager
def _extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UsageError(f"{error}. Install this package with its [{name}] extra.") from error


def _unavailable(action: str, error: Exception) -> UnavailableError:
    return UnavailableError(f"Cannot {action}: {error}. Check its URL.")
