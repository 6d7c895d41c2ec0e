"""The command that brings history from another saver."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import aerospike
import typer
from aerospike.exception import AerospikeError
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike.cli import moving_memories, output, parsing
from langgraph_aerospike.cli.keys import encryption_keys
from langgraph_aerospike.cli.options import Graph, Json, Prefix, Url, required_url, serde_of
from langgraph_aerospike.engines.url import ServerAddress, parse_url
from langgraph_aerospike.errors import UnavailableError, UsageError
from langgraph_aerospike.importing import sources, transfer
from langgraph_aerospike.importing.memories import MemoryImportReport
from langgraph_aerospike.reports import ImportReport
from langgraph_aerospike.saver import DEFAULT_PREFIX, AerospikeSaver, repository_of

commands = typer.Typer()
_FORMS = (
    "postgresql://..., sqlite:///file.db, or aerospike://host/namespace for Aerospike's own saver"
)


@commands.command("import")
def import_threads(
    source: Annotated[str, typer.Argument(help=_FORMS)],
    thread_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[THREAD...]", help="By default, all.")
    ] = None,
    sets: Annotated[
        tuple[str, str],
        typer.Option(help="The checkpoint and write sets of Aerospike's own saver."),
    ] = ("lg_cp", "lg_cp_w"),
    store_set: Annotated[str, typer.Option(help="The set of Aerospike's own store.")] = "store",
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Bring threads and memories from another database. A second run brings what is new."""
    serde = serde_of(parsing.graph_named(graph) if graph else None)
    report, memories = ImportReport(), MemoryImportReport()
    with (
        _opened_source(source, sets, serde) as reader,
        moving_memories.opened_store(source, store_set) as found,
    ):
        if thread_ids or not found.is_alone:
            with (
                AerospikeSaver.from_conn_string(
                    required_url(url), prefix=prefix, serde=serde, encryption_keys=encryption_keys()
                ) as saver,
                output.progress("Importing") as progress,
            ):
                # This raises if stored threads need a key, so that none is imported unencrypted.
                saver.threads(limit=0)
                report = transfer.import_threads(
                    repository_of(saver), reader, thread_ids or None, progress
                )
        if not thread_ids:
            memories = moving_memories.bring(found.memories, required_url(url), prefix)
    if as_json:
        output.print_json({**vars(report), "memories": memories})
    else:
        output.say(f"{len(report.threads):,} thread(s), {report.checkpoints:,} new checkpoint(s).")
        moving_memories.tell(memories)
        for thread_id, problems in report.problems.items():
            output.say("\n  ".join([f"Problems in {thread_id!r}:", *problems]), "yellow")
    if report.problems or memories.problems:
        raise typer.Exit(1)


@contextmanager
def _opened_source(
    url: str, sets: tuple[str, str], serde: SerializerProtocol
) -> Iterator[sources.Source]:
    scheme = url.partition("://")[0].lower()
    try:
        if scheme in ("postgres", "postgresql"):
            with _postgres(url, serde) as reader:
                yield reader
        elif scheme == "sqlite":
            from langgraph.checkpoint.sqlite import SqliteSaver

            path = Path(url.partition(":///")[2]).resolve()
            with closing(sqlite3.connect(path.as_uri() + "?mode=ro", uri=True)) as connection:
                yield sources.of_saver(SqliteSaver(connection, serde=serde))
        elif scheme == "aerospike" and isinstance(address := parse_url(url), ServerAddress):
            with closing(aerospike.client(address.client_config)) as client:
                yield sources.AerospikeSource(client, address.namespace, *sets, serde)
        else:
            raise UsageError(f"The source must be {_FORMS}.")
    except ImportError as error:
        extra = "sqlite" if scheme == "sqlite" else "postgres"
        raise UsageError(f"{error}. Install this package with its [{extra}] extra.") from error
    except (sqlite3.Error, AerospikeError) as error:
        raise _unreadable(error) from error


@contextmanager
def _postgres(url: str, serde: SerializerProtocol) -> Iterator[sources.Source]:
    import psycopg
    from langgraph.checkpoint.postgres import PostgresSaver

    try:
        psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:
        # Its own message repeats the URL, password and all.
        raise UsageError(
            "The source URL is malformed. Write postgresql://user:password@host/db."
        ) from None
    try:
        with PostgresSaver.from_conn_string(url) as saver:
            saver.serde = serde
            yield sources.of_saver(saver)
    except psycopg.Error as error:
        raise _unreadable(error) from error


def _unreadable(error: Exception) -> UnavailableError:
    return UnavailableError(
        f"Cannot read the source: {error}. Check its URL, and that a LangGraph saver wrote to it."
    )
