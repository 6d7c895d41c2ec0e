"""The commands that bring threads and memories from elsewhere, and copy them there."""

from datetime import timedelta
from typing import Annotated

import typer

from langgraph_aerospike import arguments
from langgraph_aerospike.cli import output, views
from langgraph_aerospike.cli.application import graph_named, serde_of
from langgraph_aerospike.cli.options import (
    Graph,
    Json,
    Prefix,
    Since,
    Url,
    Where,
    location,
    needing_graph,
)
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.locations import URL_FORMS, Export, Import, SetNames
from langgraph_aerospike.options import DEFAULT_PREFIX
from langgraph_aerospike.presentation import typed
from langgraph_aerospike.reports import MemoryTransferReport, TransferReport

commands = typer.Typer()

OtherUrl = Annotated[str, typer.Argument(help=URL_FORMS)]
SomeThreads = Annotated[list[str] | None, typer.Argument(metavar="THREAD", help="By default, all.")]
MemoriesUnder = Annotated[
    str | None, typer.Option(metavar="NAMESPACE", help="Only these memories: users.c100")
]
_MINUTES_IN_FIVE_YEARS = 5 * 365 * 24 * 60


@commands.command("import")
def import_threads(
    source: OtherUrl,
    thread_ids: SomeThreads = None,
    memories_under: MemoriesUnder = None,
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
    with output.progress("Importing") as progress:
        reports = Import(
            target=location(url, prefix),
            serde=serde_of(graph_named(graph) if graph else None),
            thread_ids=arguments.ids("THREAD", thread_ids or []),
            memories_under=_chosen(memories_under),
            include_deleted=include_deleted,
            dry_run=dry_run,
            ttl=timedelta(minutes=ttl_minutes) if ttl_minutes else None,
            progress=progress,
            warn=output.warn,
        ).run(source, from_prefix, SetNames(*sets, store_set))
    _conclude(*reports, as_json=as_json)


@commands.command("export")
def export_threads(
    target: OtherUrl,
    thread_ids: SomeThreads = None,
    where: Where = None,
    since: Since = None,
    memories: Annotated[bool, typer.Option("--memories", help="All memories too.")] = False,
    memories_under: MemoriesUnder = None,
    to_prefix: Annotated[
        str | None, typer.Option(help="The prefix in the target. By default, --prefix.")
    ] = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Copy threads to a backup or another saver. A second run copies what is new."""
    with output.progress("Exporting") as progress, needing_graph():
        reports = Export(
            source=location(url, prefix).existing(),
            graph_serde=serde_of(graph_named(graph)) if graph else None,
            thread_ids=thread_ids or [],
            since=typed.moment(since),
            filters=typed.filters(where),
            memories_under=_chosen(memories_under) or (() if memories else None),
            progress=progress,
            warn=output.warn,
        ).run(target, to_prefix)
    _conclude(*reports, as_json=as_json)


def _chosen(memories_under: str | None) -> tuple[str, ...]:
    if memories_under == "":
        # It may be a shell's variable that is not set, and must not come to mean everything.
        raise UsageError("--memories-under has an empty label. Write it as users.c100.")
    return typed.namespace(memories_under)


def _conclude(threads: TransferReport, memories: MemoryTransferReport, *, as_json: bool) -> None:
    if as_json:
        output.print_json({**vars(threads), "memories": memories})
    else:
        views.transfer(threads, memories)
    if threads.problems or memories.problems:
        raise typer.Exit(1)
