"""The part of the `import` command that brings memories."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import aerospike

from langgraph_aerospike.cli import output
from langgraph_aerospike.cli.memories import counted
from langgraph_aerospike.engines.url import ServerAddress, parse_url
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.memory.model import Labels
from langgraph_aerospike.moving import memory_sources
from langgraph_aerospike.moving.memories import MemoryImportReport
from langgraph_aerospike.moving.memory_sources import MemorySource, has_table
from langgraph_aerospike.moving.sqlite_source import read_only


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


def labels_of(namespace: str | None) -> Labels:
    if namespace is None:
        return ()
    if not all(labels := tuple(namespace.split("."))):
        raise UsageError(f"{namespace!r} has an empty label. Write it as users.c100.")
    return labels


def tell(report: MemoryImportReport) -> None:
    if report.memories:
        output.say(f"{counted(report.memories)}, {report.new:,} of them new.")
    if report.deleted:
        output.say(
            f"Left out {counted(report.deleted)} of namespaces that were deleted here. "
            "--include-deleted brings them, and --memories-under chooses among them.",
            "yellow",
        )
    if report.problems:
        output.say("\n  ".join(["Problems with memories:", *report.problems]), "yellow")


def _connect(scheme: str, url: str) -> Any:
    if scheme == "sqlite":
        return read_only(url.partition(":///")[2])
    import psycopg

    return psycopg.connect(url, autocommit=True)
