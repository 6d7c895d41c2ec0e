"""The databases of other savers and stores. Those in `KINDS` serve `import` and `export`."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any, NamedTuple, Protocol

import aerospike
from aerospike.exception import AerospikeError
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike import transfer
from langgraph_aerospike.engines import ServerAddress, read_only
from langgraph_aerospike.errors import UnavailableError, UsageError
from langgraph_aerospike.locations.urls import file_of
from langgraph_aerospike.transfer import has_table

READING = "read the source"
WRITING = "write to the target"
NO_TABLES = f"Cannot {READING}: it has no tables of a LangGraph saver or store. Check its URL."


class Offer(NamedTuple):
    """What another database has to import."""

    threads: transfer.Source
    memories: transfer.MemorySource
    has_saver: bool = True


class Readable(Protocol):
    """A database that `import` can read."""

    def offer(self, serde: SerializerProtocol) -> AbstractContextManager[Offer]: ...


class Postgres(NamedTuple):
    """The tables of LangGraph's Postgres saver and store."""

    url: str

    @contextmanager
    def offer(self, serde: SerializerProtocol) -> Iterator[Offer]:
        with self._opened(serde, READING) as saver:
            has_saver = has_table(saver.conn, "checkpoints")
            if not (has_saver or has_table(saver.conn, "store")):
                raise UnavailableError(NO_TABLES)
            memories = transfer.memories_in_tables(saver.conn)
            yield Offer(transfer.source_of_saver(saver), memories, has_saver)

    @contextmanager
    def saver(self, serde: SerializerProtocol) -> Iterator[Any]:
        with self._opened(serde, WRITING) as saver:
            saver.setup()
            yield saver

    @contextmanager
    def _opened(self, serde: SerializerProtocol, action: str) -> Iterator[Any]:
        with _extra("postgres"):
            import psycopg
            from langgraph.checkpoint.postgres import PostgresSaver
        try:
            psycopg.conninfo.conninfo_to_dict(self.url)
        except psycopg.Error:
            # Its own message repeats the URL, password and all.
            raise UsageError(
                "The Postgres URL is malformed. Write postgresql://user:password@host/db."
            ) from None
        with explained(action, psycopg.Error), PostgresSaver.from_conn_string(self.url) as saver:
            saver.serde = serde
            yield saver


class SqliteFile(NamedTuple):
    """The file of LangGraph's SQLite saver and store."""

    url: str

    @contextmanager
    def offer(self, serde: SerializerProtocol) -> Iterator[Offer]:
        with closing(read_only(file_of(self.url))) as connection:
            threads = transfer.SqliteSource(connection, serde)
            memories = transfer.memories_in_tables(connection)
            yield Offer(threads, memories, has_table(connection, "checkpoints"))

    @contextmanager
    def saver(self, serde: SerializerProtocol) -> Iterator[Any]:
        with _extra("sqlite"):
            from langgraph.checkpoint.sqlite import SqliteSaver
        with explained(WRITING), SqliteSaver.from_conn_string(file_of(self.url)) as saver:
            saver.serde = serde
            saver.setup()
            yield saver


KINDS: dict[str, type[Postgres | SqliteFile]] = {
    "postgres": Postgres,
    "postgresql": Postgres,
    "sqlite": SqliteFile,
}
"""By a URL's scheme. An `aerospike://` URL can also be ours, so its contents decide."""


class SetNames(NamedTuple):
    """Where Aerospike's own saver and store keep their records."""

    checkpoints: str
    writes: str
    memories: str


class AerospikeSets(NamedTuple):
    """The sets of Aerospike's own saver and store."""

    address: ServerAddress
    sets: SetNames

    @contextmanager
    def offer(self, serde: SerializerProtocol) -> Iterator[Offer]:
        namespace, sets = self.address.namespace, self.sets
        with closing(aerospike.client(self.address.client_config)) as client:
            yield Offer(
                transfer.AerospikeSource(client, namespace, sets.checkpoints, sets.writes, serde),
                transfer.memories_in_set(client, namespace, sets.memories),
            )

    def has_records(self) -> bool:
        with closing(aerospike.client(self.address.client_config)) as client:
            for set_name in (self.sets.checkpoints, self.sets.memories):
                query = client.query(self.address.namespace, set_name)
                # The limit is shared out among the nodes, and each must get some.
                query.max_records = len(client.get_nodes())
                if query.results(options={"nobins": True}):
                    return True
        return False


@contextmanager
def explained(action: str, *more: type[Exception]) -> Iterator[None]:
    """Turn the errors of SQLite, of a bare Aerospike client and of `more` into ours."""
    kinds: tuple[type[Exception], ...] = (sqlite3.Error, AerospikeError, *more)
    try:
        yield
    except kinds as error:
        raise UnavailableError(f"Cannot {action}: {error}. Check its URL.") from error


@contextmanager
def _extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UsageError(f"{error}. Install this package with its [{name}] extra.") from error
