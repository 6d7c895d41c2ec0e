"""Moving threads from one saver to another, in either direction, a thread at a time.

Between two of our own savers a thread is *cloned*: a `Replica` takes its bytes.
Otherwise it is *converted*: `conversion.py` saves its checkpoints one by one.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike.checkpoints import Threads
from langgraph_aerospike.errors import ConflictError, NotFoundError, UnreadableError
from langgraph_aerospike.reports import Progress, TransferReport
from langgraph_aerospike.transfer import serdes
from langgraph_aerospike.transfer.conversion import DELETED, Moved, convert
from langgraph_aerospike.transfer.sources.savers import OwnSource, Source
from langgraph_aerospike.transfer.targets import DryTarget, OtherTarget, OwnTarget, Target

Mover = Callable[[str], Moved]
"""Moves the thread with that id."""


class ThreadMove(NamedTuple):
    """Which threads to move, and how."""

    thread_ids: Sequence[str] | None
    """`None` for all."""
    progress: Progress | None
    include_deleted: bool
    dry_run: bool


def import_threads(target: Threads, source: Source, move: ThreadMove) -> TransferReport:
    if move.thread_ids is not None:
        move = move._replace(include_deleted=True)
    if isinstance(source, OwnSource) and serdes.are_interchangeable(source.serde, target.serde):
        mover = _cloning(source, target, move, keeps_ttl=True)
    else:
        mover = _converting(source, target, move)
    waiting = []

    def noting_questions(thread_id: str) -> Moved:
        moved = mover(thread_id)
        is_restored = isinstance(source, OwnSource) and moved.new_checkpoints and not move.dry_run
        if is_restored and target[thread_id].standing(lambda now: now.status) == "waiting":
            waiting.append(thread_id)
        return moved

    return replace(_move_all(source, noting_questions, move), waiting=waiting)


def export_threads(
    threads: Threads,
    target: Threads | BaseCheckpointSaver[Any],
    thread_ids: Sequence[str] | None,
    progress: Progress | None,
) -> TransferReport:
    source = OwnSource(threads)
    # A backup must have all that is live, whatever was once deleted from it.
    move = ThreadMove(thread_ids, progress, include_deleted=True, dry_run=False)
    if not isinstance(target, Threads):
        return _move_all(source, _converting(source, target, move), move)
    if _is_backup(target) or serdes.are_interchangeable(source.serde, target.serde):
        mover, keyholder = _cloning(source, target, move, keeps_ttl=False), threads
    else:
        mover, keyholder = _converting(source, target, move), target
    report = _move_all(source, mover, move)
    if problems := target.database.rekey_as_receiver(keyholder.database):
        report.problems[""] = report.problems.get("", []) + problems
    return report


def _is_backup(target: Threads) -> bool:
    """A target that names no serde takes bytes as they are, so what a serde encrypted stays so."""
    return type(target.serde) is JsonPlusSerializer


def _building_nothing(target: Threads) -> Threads:
    """A move also reads from its target, and must import no class that is named there."""
    if not serdes.is_stock(target.serde):
        return target
    return target.using(serdes.verbatim(target.serde))


def _cloning(source: OwnSource, target: Threads, move: ThreadMove, *, keeps_ttl: bool) -> Mover:
    clone = source.threads.replicator(
        _building_nothing(target),
        keeps_ttl=keeps_ttl,
        include_deleted=move.include_deleted,
        dry_run=move.dry_run,
    )
    return lambda thread_id: DELETED if (new := clone(thread_id)) is None else Moved(new, [])


def _converting(
    source: Source, saver: Threads | BaseCheckpointSaver[Any], move: ThreadMove
) -> Mover:
    target: Target
    if isinstance(saver, Threads):
        kind = DryTarget if move.dry_run else OwnTarget
        # Another serde gives real objects, and what is read back must be comparable with them.
        target = kind(_building_nothing(saver) if serdes.is_stock(source.serde) else saver)
    else:
        target = OtherTarget(saver)
    if serdes.is_stock(source.serde) and serdes.is_stock(target.serde):
        source.serde = serdes.verbatim(source.serde)
        if isinstance(target, OtherTarget):
            target.reader.serde = serdes.verbatim(target.serde)
    return partial(convert, source, target, include_deleted=move.include_deleted)


def _move_all(source: Source, mover: Mover, move: ThreadMove) -> TransferReport:
    report = TransferReport(dry_run=move.dry_run)
    thread_ids = source.thread_ids() if move.thread_ids is None else move.thread_ids
    if isinstance(source, OwnSource) and source.unreadable:
        report.problems[""] = source.unreadable
    for done, thread_id in enumerate(thread_ids, 1):
        try:
            moved = mover(thread_id)
        except NotFoundError as error:
            # One that the source itself listed has been deleted since, or has expired.
            moved = Moved(None, [] if move.thread_ids is None else [str(error)])
        except (ConflictError, UnreadableError) as error:
            moved = Moved(None, [str(error)])
        if moved.is_deleted:
            report.deleted.append(thread_id)
        if moved.new_checkpoints is not None:
            report.threads.append(thread_id)
            report.checkpoints += moved.new_checkpoints
        if moved.problems:
            report.problems[thread_id] = moved.problems
        if move.progress:
            move.progress(done, len(thread_ids))
    return report
