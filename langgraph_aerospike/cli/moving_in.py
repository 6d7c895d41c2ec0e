"""The command that brings history from a backup, or from another saver."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import chain
from typing import Annotated, NamedTuple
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
from langgraph_aerospike.memory.model import Labels
from langgraph_aerospike.moving import sources, transfer
from langgraph_aerospike.moving.aerospike_source import AerospikeSource
from langgraph_aerospike.moving.memories import MemoryImportReport, MemoryMove, import_memories
from langgraph_aerospike.moving.memory_sources import MemorySource, has_table
from langgraph_aerospike.moving.sqlite_source import SqliteSource
from langgraph_aerospike.reports import ImportReport
from langgraph_aerospike.saver import DEFAULT_PREFIX, repository_of
from langgraph_aerospike.store import memories_of

commands = typer.Typer()
_ACTION = "read the source"
_MINUTES_IN_FIVE_YEARS = 5 * 365 * 24 * 60
_NO_TABLES = f"Cannot {_ACTION}: it has no tables of a LangGraph saver or store. Check its URL."


class _Order(NamedTuple):
    """What to import, where to, and how."""

    here: Location
    serde: SerializerProtocol
    thread_ids: list[str]
    memories_under: Labels
    include_deleted: bool
    dry_run: bool
    ttl: timedelta | None

    @property
    def is_for_all(self) -> bool:
        return not (self.thread_ids or self.memories_under)

    def target(self, *, of_stores: bool) -> Location:
        return self.here.for_a_dry_run(of_stores=of_stores) if self.dry_run else self.here

    def empty_reports(self) -> tuple[ImportReport, MemoryImportReport]:
        return ImportReport(dry_run=self.dry_run), MemoryImportReport(dry_run=self.dry_run)


@commands.command("import")
def import_threads(
    source: OtherUrl,
    thread_ids: ThreadIds = None,
    memories_under: Annotated[
        str | None, typer.Option(metavar="NAMESPACE", help="Only these memories: users.c100")
    ] = None,
    include_deleted: Annotated[
        bool, typer.Option("--include-deleted", help="Also bring what was deleted here since.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would come, and change nothing.")
    ] = False,
    ttl_minutes: Annotated[
        int | None,
        typer.Option(min=1, max=_MINUTES_IN_FIVE_YEARS, help="Let the threads expire after this."),
    ] = None,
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
    labels = moving_memories.labels_of(memories_under)
    ttl = timedelta(minutes=ttl_minutes) if ttl_minutes else None
    order = _Order(here, serde, thread_ids, labels, include_deleted, dry_run, ttl)
    with other_savers.explained(_ACTION):
        source = _by_its_contents(source)
        if ours := _own_location(source, from_prefix, here, {sets[0], store_set}):
            report, memories = _from_ours(ours, order)
        else:
            report, memories = _from_another(source, sets, store_set, order)
    if labels and not memories.memories:
        output.say("No memory matches.", "yellow", errors=True)
    own_places.conclude(report, memories, as_json=as_json)


def _from_ours(source: Location, order: _Order) -> tuple[ImportReport, MemoryImportReport]:
    report, memories = order.empty_reports()
    if order.thread_ids or (order.is_for_all and source.prefix in prefixes_in_use(source.url)):
        with saver_at(*source, order.serde) as saver:
            report = _bring_threads(sources.OwnSource(repository_of(saver)), order)
    if (order.memories_under or order.is_for_all) and source.has_memories():
        with source.store() as old, order.target(of_stores=True).store() as store:
            memories = store.import_memories(
                old,
                order.memories_under,
                include_deleted=order.include_deleted,
                dry_run=order.dry_run,
            )
    return report, memories


def _from_another(
    url: str, sets: tuple[str, str], store_set: str, order: _Order
) -> tuple[ImportReport, MemoryImportReport]:
    report, memories = order.empty_reports()
    with (
        _opened_source(url, sets, order.serde) as reader,
        moving_memories.opened_store(url, store_set) as store,
    ):
        if order.thread_ids or (order.is_for_all and not store.is_alone):
            report = _bring_threads(reader, order)
        if order.memories_under or order.is_for_all:
            memories = _bring_memories(store.memories, order)
    return report, memories


def _bring_threads(reader: sources.Source, order: _Order) -> ImportReport:
    with (
        receiving_saver(*order.target(of_stores=False), order.serde, order.ttl) as saver,
        output.progress("Importing") as progress,
    ):
        chosen = order.thread_ids or None
        move = transfer.ThreadMove(chosen, progress, order.include_deleted, order.dry_run)
        return transfer.import_threads(repository_of(saver), reader, move)


def _bring_memories(source: MemorySource, order: _Order) -> MemoryImportReport:
    # Opening a store makes indexes, so that waits until there is something to put in it.
    if not (first := next(filter(None, source), None)):
        return MemoryImportReport(dry_run=order.dry_run)
    move = MemoryMove(order.memories_under, order.include_deleted, order.dry_run)
    with order.target(of_stores=True).store() as store:
        return import_memories(memories_of(store), chain([first], source), move)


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
