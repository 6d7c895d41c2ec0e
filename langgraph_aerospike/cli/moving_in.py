"""The command that brings history from a backup, or from another saver."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated
from urllib.parse import quote

import aerospike
import typer
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike import arguments
from langgraph_aerospike.cli import moving_memories, other_savers, output, own_places, parsing
from langgraph_aerospike.cli.options import (
    OTHER_URLS,
    Graph,
    Json,
    OtherUrl,
    Prefix,
    ThreadIds,
    Url,
    receiving_saver,
    required_url,
    saver_at,
    serde_of,
)
from langgraph_aerospike.cli.own_places import Location
from langgraph_aerospike.diagnosis import prefixes_in_use
from langgraph_aerospike.engines.embedded import read_only
from langgraph_aerospike.engines.url import ServerAddress, parse_url
from langgraph_aerospike.errors import NotFoundError, UnavailableError, UsageError
from langgraph_aerospike.moving import sources, transfer
from langgraph_aerospike.moving.aerospike_source import AerospikeSource
from langgraph_aerospike.moving.memories import MemoryImportReport
from langgraph_aerospike.moving.memory_sources import has_table
from langgraph_aerospike.moving.sqlite_source import SqliteSource
from langgraph_aerospike.reports import ImportReport
from langgraph_aerospike.saver import DEFAULT_PREFIX, repository_of

commands = typer.Typer()
_ACTION = "read the source"
_NO_TABLES = f"Cannot {_ACTION}: it has no tables of a LangGraph saver or store. Check its URL."


@commands.command("import")
def import_threads(
    source: OtherUrl,
    thread_ids: ThreadIds = None,
    from_prefix: Annotated[
        str | None, typer.Option(help="The prefix in a source that this package wrote.")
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
    """Bring threads and memories from a backup or another saver. Run again, it adds the new."""
    serde = serde_of(parsing.graph_named(graph) if graph else None)
    source, here = other_savers.tidied(source), Location(required_url(url), prefix)
    thread_ids = arguments.ids("THREAD", thread_ids or [])
    with other_savers.explained(_ACTION):
        source = _by_its_contents(source)
        if ours := _own_location(source, from_prefix, here, {sets[0], store_set}):
            reports = _from_ours(ours, thread_ids, here, serde)
        else:
            reports = _from_another(source, sets, store_set, thread_ids, here, serde)
    own_places.conclude(*reports, as_json=as_json)


def _from_ours(
    source: Location, thread_ids: list[str], here: Location, serde: SerializerProtocol
) -> tuple[ImportReport, MemoryImportReport]:
    report, memories = ImportReport(), MemoryImportReport()
    if thread_ids or source.prefix in prefixes_in_use(source.url):
        with saver_at(*source, serde) as saver:
            reader = sources.OwnSource(repository_of(saver))
            report = _bring_threads(reader, thread_ids, here, serde)
    if not thread_ids and source.has_memories():
        memories = own_places.copy_memories(source, here, ())
    return report, memories


def _from_another(
    url: str,
    sets: tuple[str, str],
    store_set: str,
    thread_ids: list[str],
    here: Location,
    serde: SerializerProtocol,
) -> tuple[ImportReport, MemoryImportReport]:
    report, memories = ImportReport(), MemoryImportReport()
    with (
        _opened_source(url, sets, serde) as reader,
        moving_memories.opened_store(url, store_set) as store,
    ):
        if thread_ids or not store.is_alone:
            report = _bring_threads(reader, thread_ids, here, serde)
        if not thread_ids:
            memories = moving_memories.bring(store.memories, *here)
    return report, memories


def _bring_threads(
    reader: sources.Source, thread_ids: list[str], here: Location, serde: SerializerProtocol
) -> ImportReport:
    with receiving_saver(*here, serde) as saver, output.progress("Importing") as progress:
        return transfer.import_threads(repository_of(saver), reader, thread_ids or None, progress)


def _by_its_contents(url: str) -> str:
    """Return a file's URL with the scheme that fits it, so that either serves for either."""
    if other_savers.scheme_of(url) not in ("sqlite", "embedded"):
        return url
    if not os.path.isfile(path := other_savers.file_of(url)):
        raise UnavailableError(
            f"Cannot read the source: there is no file {path!r}. "
            "Check its URL. An absolute path follows four slashes."
        )
    if not (scheme := other_savers.scheme_by_contents(path)):
        raise UnavailableError(_NO_TABLES)
    return f"sqlite:///{path}" if scheme == "sqlite" else f"embedded:///{quote(path)}"


def _own_location(
    url: str, given: str | None, here: Location, their_sets: set[str]
) -> Location | None:
    """Return where the source has this package's data, unless another saver's is meant."""
    if other_savers.scheme_of(url) not in other_savers.OURS:
        if given:
            raise UsageError("--from-prefix is for a source that this package wrote.")
        return None
    stored = {*prefixes_in_use(url), *prefixes_in_use(url, of_stores=True)}
    known = sorted(name for name in stored if not here.is_same(Location(url, name)))
    if not given and any(_has_records(url, name) for name in their_sets):
        if known:
            note = f"Reading Aerospike's own sets. --from-prefix reads one of: {', '.join(known)}."
            output.say(note, "yellow", errors=True)
        return None
    # On a server, the only other prefix may well be another application's.
    is_obvious = len(known) == 1 and other_savers.scheme_of(url) == "embedded"
    chosen = given or (known[0] if is_obvious else here.prefix)
    if chosen in known:
        return Location(url, chosen)
    if known:
        raise UsageError(f"Pass --from-prefix with one of: {', '.join(known)}.")
    raise NotFoundError(
        "The source has nothing to import: no prefix of this package's but the target's own, and "
        "no record in the sets of Aerospike's own saver or store. Check the URL, or --sets."
    )


def _has_records(url: str, set_name: str) -> bool:
    if not isinstance(address := parse_url(url), ServerAddress):
        return False
    with closing(aerospike.client(address.client_config)) as client:
        query = client.query(address.namespace, set_name)
        # The limit is shared out among the nodes, and each must get some.
        query.max_records = len(client.get_nodes())
        return bool(query.results(options={"nobins": True}))


@contextmanager
def _opened_source(
    url: str, sets: tuple[str, str], serde: SerializerProtocol
) -> Iterator[sources.Source]:
    scheme = other_savers.scheme_of(url)
    if scheme in other_savers.POSTGRES:
        with other_savers.postgres(url, serde, _ACTION) as saver:
            if not (has_table(saver.conn, "checkpoints") or has_table(saver.conn, "store")):
                raise UnavailableError(_NO_TABLES)
            yield sources.of_saver(saver)
    elif scheme == "sqlite":
        with closing(read_only(other_savers.file_of(url))) as connection:
            yield SqliteSource(connection, serde)
    elif scheme == "aerospike" and isinstance(address := parse_url(url), ServerAddress):
        with closing(aerospike.client(address.client_config)) as client:
            yield AerospikeSource(client, address.namespace, *sets, serde)
    else:
        raise UsageError(f"The source must be {OTHER_URLS}.")
