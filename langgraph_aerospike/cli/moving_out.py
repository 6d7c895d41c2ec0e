"""The command that makes a backup, or moves threads to another saver."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike.cli import other_savers, output, own_places, parsing
from langgraph_aerospike.cli.keys import encryption_keys
from langgraph_aerospike.cli.options import Graph, Json, Prefix, Url, Where, opened, serde_of
from langgraph_aerospike.cli.own_places import Location
from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.importing.memories import MemoryImportReport
from langgraph_aerospike.saver import DEFAULT_PREFIX, AerospikeSaver, onlooker

commands = typer.Typer()
_FORMS = "embedded:///backup.db, aerospike://host/namespace, postgresql://... or sqlite:///file.db"


@commands.command("export")
def export_threads(
    target: Annotated[str, typer.Argument(help=_FORMS)],
    thread_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[THREAD...]", help="By default, all.")
    ] = None,
    where: Where = None,
    since: Annotated[
        str | None, typer.Option(help='Last written since: yesterday, "3 days ago".')
    ] = None,
    memories: Annotated[bool, typer.Option("--memories", help="All memories too.")] = False,
    memories_under: Annotated[
        str | None, typer.Option(metavar="NAMESPACE", help="Only these memories: users.c100")
    ] = None,
    to_prefix: Annotated[
        str | None, typer.Option(help="The prefix in the target. By default, --prefix.")
    ] = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Copy threads to a backup or another saver. A second run copies what is new."""
    there, here = (
        Location(other_savers.tidied(target), to_prefix or prefix),
        Location(url or "", prefix),
    )
    start, filters = parsing.moment(since), parsing.filters(where)
    under = _labels(memories_under) if memories_under is not None else () if memories else None
    if thread_ids and (where or since):
        raise UsageError("Name threads, or choose them with --where and --since, not both.")
    with opened(url, prefix, graph) as history:
        _check_target(here, there, with_memories=under is not None)
        if where or since:
            found = [
                t for wanted in filters for t in history.saver.threads(since=start, filter=wanted)
            ]
            if not (thread_ids := [t.thread_id for t in found]) and under is None:
                output.say("No thread matches.", "yellow", errors=True)
        serde = serde_of(parsing.graph_named(graph) if graph else None)
        with _opened_target(there, serde) as saver, output.progress("Exporting") as progress:
            chosen = thread_ids if where or since else thread_ids or None
            report = onlooker(history.saver, serde).export_threads(
                saver, chosen, on_progress=progress
            )
    copied = MemoryImportReport() if under is None else own_places.copy_memories(here, there, under)
    if under is None and chosen is None and here.has_memories():
        output.say("The memories were not exported. --memories adds them.", "yellow", errors=True)
    own_places.conclude(report, copied, as_json=as_json)


def _labels(namespace: str) -> tuple[str, ...]:
    if not all(labels := tuple(namespace.split("."))):
        raise UsageError(f"{namespace!r} has an empty label. Write it as users.c100.")
    return labels


def _check_target(here: Location, there: Location, *, with_memories: bool) -> None:
    scheme = other_savers.scheme_of(there.url)
    if scheme not in (*other_savers.OURS, *other_savers.POSTGRES, "sqlite"):
        raise UsageError(f"The target must be {_FORMS}.")
    if scheme in ("embedded", "sqlite"):
        other_savers.file_of(there.url)
    if scheme in other_savers.OURS and here.is_same(there):
        raise UsageError("The target is the source itself. Name another, or pass --to-prefix.")
    if with_memories and scheme not in other_savers.OURS:
        raise UsageError(
            "Memories can be exported only to an embedded:// or aerospike:// URL. For another "
            "store, `memories search --limit 0 --json` prints them all."
        )
    if with_memories and not here.has_memories():
        raise NotFoundError(f"No memories are stored under the prefix {here.prefix!r}.")


@contextmanager
def _opened_target(target: Location, serde: SerializerProtocol) -> Iterator[Any]:
    scheme, action = other_savers.scheme_of(target.url), "write to the target"
    if scheme in other_savers.OURS:
        with AerospikeSaver.from_conn_string(
            target.url, prefix=target.prefix, serde=serde, encryption_keys=encryption_keys()
        ) as saver:
            # This raises if stored threads need a key, so that none joins them unencrypted.
            saver.threads(limit=0)
            yield saver
    elif scheme == "sqlite":
        with other_savers.explained(action), other_savers.sqlite(target.url, serde) as saver:
            saver.setup()
            yield saver
    else:
        with other_savers.postgres(target.url, serde, action) as saver:
            saver.setup()
            yield saver
