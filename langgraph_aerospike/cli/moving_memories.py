"""The part of the `import` command that brings memories."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any, NamedTuple

import aerospike

from langgraph_aerospike.cli import output
from langgraph_aerospike.cli.keys import encryption_keys
from langgraph_aerospike.cli.memories import counted
from langgraph_aerospike.engines.url import ServerAddress, parse_url
from langgraph_aerospike.moving import memory_sources
from langgraph_aerospike.moving.memories import MemoryImportReport, import_memories
from langgraph_aerospike.moving.memory_sources import MemorySource, has_table
from langgraph_aerospike.moving.sqlite_source import read_only
from langgraph_aerospike.store import AerospikeStore, memories_of


class FoundStore(NamedTuple):
    """The memories in a source, which may have none."""

    memories: MemorySource
    is_alone: bool = False
    """Whether the source has a store's table, and no saver's."""


@contextmanager
def opened_store(url: str, set_name: str) -> Iterator[FoundStore]:
    """Open a source whose URL is checked already."""
    scheme = url.partition("://")[0].lower()
    if scheme == "aerospike" and isinstance(address := parse_url(url), ServerAddress):
        with closing(aerospike.client(address.client_config)) as client:
            yield FoundStore(memory_sources.of_set(client, address.namespace, set_name))
        return
    with closing(_connect(scheme, url)) as connection:
        is_alone = has_table(connection, "store") and not has_table(connection, "checkpoints")
        yield FoundStore(memory_sources.of_tables(connection), is_alone)


def bring(source: MemorySource, url: str, prefix: str) -> MemoryImportReport:
    # Opening a store makes indexes, so that waits until there is something to put in it.
    if not (first := next(filter(None, source), None)):
        return MemoryImportReport()
    with AerospikeStore.from_conn_string(
        url, prefix=prefix, encryption_keys=encryption_keys()
    ) as store:
        return import_memories(memories_of(store), chain([first], source))


def tell(report: MemoryImportReport) -> None:
    if report.memories:
        output.say(f"{counted(report.memories)}, {report.new:,} of them new.")
    if report.problems:
        output.say("\n  ".join(["Memories left behind:", *report.problems]), "yellow")


def _connect(scheme: str, url: str) -> Any:
    if scheme == "sqlite":
        return read_only(url.partition(":///")[2])
    import psycopg

    return psycopg.connect(url, autocommit=True)
