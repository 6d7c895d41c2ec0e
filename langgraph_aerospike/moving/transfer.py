"""Moving threads from one saver to another, in either direction, a thread at a time.

Between two of our own savers a thread is *cloned*: `checkpoints/cloning.py` copies its bytes.
Otherwise it is *converted*: `converting.py` saves its checkpoints one by one.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike.checkpoints.repository import Repository
from langgraph_aerospike.errors import ConflictError, NotFoundError, UnreadableError
from langgraph_aerospike.moving import serdes
from langgraph_aerospike.moving.converting import Moved, convert
from langgraph_aerospike.moving.sources import OwnSource, Source
from langgraph_aerospike.moving.targets import OtherTarget, OwnTarget, Target
from langgraph_aerospike.reports import ImportReport, Progress

Move = Callable[[str], Moved]
"""Moves the thread with that id."""


def import_threads(
    target: Repository, source: Source, thread_ids: Sequence[str] | None, progress: Progress | None
) -> ImportReport:
    if isinstance(source, OwnSource) and serdes.are_interchangeable(source.serde, target.serde):
        move = _cloning(source, target, keeps_ttl=True)
    else:
        move = _converting(source, OwnTarget(target))
    return _move_all(source, move, thread_ids, progress)


def export_threads(
    repository: Repository,
    target: Repository | BaseCheckpointSaver[Any],
    thread_ids: Sequence[str] | None,
    progress: Progress | None,
) -> ImportReport:
    source = OwnSource(repository)
    if not isinstance(target, Repository):
        move = _converting(source, OtherTarget(target))
    elif _is_backup(target) or serdes.are_interchangeable(source.serde, target.serde):
        move = _cloning(source, target, keeps_ttl=False)
    else:
        move = _converting(source, OwnTarget(target))
    return _move_all(source, move, thread_ids, progress)


def _is_backup(target: Repository) -> bool:
    """A target that names no serde takes bytes as they are, so what a serde encrypted stays so."""
    return type(target.serde) is JsonPlusSerializer


def _cloning(source: OwnSource, target: Repository, *, keeps_ttl: bool) -> Move:
    clone = source.repository.cloner(target, keeps_ttl=keeps_ttl)
    return lambda thread_id: Moved(clone(thread_id), [])


def _converting(source: Source, target: Target) -> Move:
    if serdes.is_stock(source.serde) and serdes.is_stock(target.serde):
        source.serde = serdes.verbatim(source.serde)
        if isinstance(target, OtherTarget):
            target.reader.serde = serdes.verbatim(target.serde)
    return partial(convert, source, target)


def _move_all(
    source: Source, move: Move, thread_ids: Sequence[str] | None, progress: Progress | None
) -> ImportReport:
    report = ImportReport()
    if thread_ids is None:
        thread_ids = source.thread_ids()
    if isinstance(source, OwnSource) and source.unreadable:
        report.problems[""] = source.unreadable
    for done, thread_id in enumerate(thread_ids, 1):
        try:
            moved = move(thread_id)
        except (ConflictError, NotFoundError, UnreadableError) as error:
            moved = Moved(None, [str(error)])
        if moved.new_checkpoints is not None:
            report.threads.append(thread_id)
            report.checkpoints += moved.new_checkpoints
        if moved.problems:
            report.problems[thread_id] = moved.problems
        if progress:
            progress(done, len(thread_ids))
    return report
