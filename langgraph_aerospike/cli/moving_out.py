"""The command that makes a backup, or moves threads to another saver."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Annotated, Any

import typer
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike import arguments
from langgraph_aerospike.cli import moving_memories, other_savers, output, own_places, parsing
from langgraph_aerospike.cli.keys import encryption_keys
from langgraph_aerospike.cli.options import (
    OTHER_URLS,
    Graph,
    Json,
    OtherUrl,
    Prefix,
    Since,
    ThreadIds,
    Url,
    Where,
    existing_url,
    opened,
    receiving_saver,
    serde_of,
)
from langgraph_aerospike.cli.own_places import Location
from langgraph_aerospike.diagnosis import prefixes_in_use
from langgraph_aerospike.errors import NotFoundError, UnreadableError, UsageError
from langgraph_aerospike.moving.memories import MemoryImportReport, rekey
from langgraph_aerospike.reports import ImportReport
from langgraph_aerospike.saver import DEFAULT_PREFIX, AerospikeSaver, onlooker, repository_of
from langgraph_aerospike.store import memories_of

commands = typer.Typer()
_ACTION = "write to the target"


@commands.command("export")
def export_threads(
    target: OtherUrl,
    thread_ids: ThreadIds = None,
    where: Where = None,
    since: Since = None,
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
    here = Location(existing_url(url), prefix)
    there = Location(other_savers.tidied(target), to_prefix or prefix)
    start, filters = parsing.moment(since), parsing.filters(where)
    labels = moving_memories.labels_of(memories_under)
    with_memories = memories or bool(labels)
    if thread_ids and (where or since):
        raise UsageError("Name threads, or choose them with --where and --since, not both.")
    if to_prefix and not _is_ours(there):
        raise UsageError("--to-prefix is for an embedded:// or aerospike:// target.")
    _check_target(here, there)
    if with_memories:
        _check_memories(here, there)

    report, copied = ImportReport(), MemoryImportReport()
    # An application may use the store alone.
    if thread_ids or not with_memories or prefix in prefixes_in_use(here.url):
        with opened(url, prefix, graph) as history:
            chosen = _found(history.saver, start, filters) if where or since else thread_ids or None
            report = _send_threads(history.saver, chosen, there, serde_of(history.graph))
            if where or since:
                _forget_what_went(report, history.saver)
    if with_memories:
        with here.store() as store, there.store() as copy:
            copied = store.export_memories(copy, labels)
        if not copied.memories:
            output.say("No memory matches.", "yellow", errors=True)
    else:
        copied.problems += _rekey_memories(there)
        if not (thread_ids or where or since) and here.has_memories():
            _note_memories_left(there)
    own_places.conclude(report, copied, as_json=as_json)


def _forget_what_went(report: ImportReport, saver: AerospikeSaver) -> None:
    """A thread that a search found, and that was deleted or expired since, is no problem."""
    for thread_id in report.problems.keys() - {"", *report.threads}:
        # A thread that cannot be read is still there, and the report says what is wrong with it.
        with suppress(UnreadableError):
            if saver.get_thread(thread_id) is None:
                del report.problems[thread_id]


def _rekey_memories(there: Location) -> list[str]:
    """Those of an earlier export must follow the threads, or a restore would need the old key."""
    if not (_is_ours(there) and encryption_keys() and there.has_memories()):
        return []
    with there.store() as store:
        return rekey(memories_of(store), memories_of(store))


def _is_ours(place: Location) -> bool:
    return other_savers.scheme_of(place.url) in other_savers.OURS


def _check_target(here: Location, there: Location) -> None:
    scheme = other_savers.scheme_of(there.url)
    if scheme in ("embedded", "sqlite"):
        _check_file(other_savers.file_of(there.url), scheme)
    elif scheme not in (*other_savers.OURS, *other_savers.POSTGRES):
        raise UsageError(f"The target must be {OTHER_URLS}.")
    if _is_ours(there) and here.is_same(there):
        raise UsageError("The target is the source itself. Name another, or pass --to-prefix.")


def _check_file(path: str, scheme: str) -> None:
    """`import` would read only one half of a file that held both kinds of tables."""
    with other_savers.explained(_ACTION):
        fitting = other_savers.scheme_by_contents(path) if os.path.isfile(path) else None
    if fitting not in (None, scheme):
        kind = "a backup" if fitting == "embedded" else "the SQLite saver's or store's"
        raise UsageError(
            f"The file {path!r} is {kind}. Start the target with {fitting}://, or name another."
        )


def _check_memories(here: Location, there: Location) -> None:
    if not _is_ours(there):
        raise UsageError(
            "Memories can be exported only to an embedded:// or aerospike:// URL. For another "
            "store, call export_memories(target_store) in Python, so that its index embeds them."
        )
    if not here.has_memories():
        raise NotFoundError(f"No memories are stored under the prefix {here.prefix!r}.")


def _note_memories_left(there: Location) -> None:
    cure = "--memories adds" if _is_ours(there) else "In Python, export_memories() copies"
    output.say(f"The memories were not exported. {cure} them.", "yellow", errors=True)


def _found(
    saver: AerospikeSaver, since: datetime | None, filters: list[dict[str, Any]]
) -> list[str]:
    searches = (arguments.search(since, None, wanted) for wanted in filters)
    found = [thread_id for search in searches for thread_id in repository_of(saver).changed(search)]
    if not found:
        output.say("No thread matches.", "yellow", errors=True)
    return found


def _send_threads(
    saver: AerospikeSaver, thread_ids: list[str] | None, there: Location, serde: SerializerProtocol
) -> ImportReport:
    # This raises if a key is missing, before an empty file could pass for a backup.
    saver.threads(limit=0)
    with _opened_target(there, serde) as target, output.progress("Exporting") as progress:
        return onlooker(saver, serde).export_threads(target, thread_ids, on_progress=progress)


@contextmanager
def _opened_target(target: Location, serde: SerializerProtocol) -> Iterator[Any]:
    if _is_ours(target):
        with receiving_saver(*target, serde) as saver:
            yield saver
    elif other_savers.scheme_of(target.url) == "sqlite":
        with other_savers.explained(_ACTION), other_savers.sqlite(target.url, serde) as saver:
            saver.setup()
            yield saver
    else:
        with other_savers.postgres(target.url, serde, _ACTION) as saver:
            saver.setup()
            yield saver
