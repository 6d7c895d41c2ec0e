"""Moving threads from one saver to another, in either direction, a thread at a time.

Between two of our own savers a thread is cloned. Otherwise its checkpoints are saved one by one.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import RESUME

from langgraph_aerospike.checkpoints.model import Address, Extras, ThreadDates
from langgraph_aerospike.checkpoints.repository import Repository
from langgraph_aerospike.errors import (
    ConflictError,
    NotFoundError,
    RefusedError,
    UnavailableError,
    UnreadableError,
)
from langgraph_aerospike.importing import serdes
from langgraph_aerospike.importing.sources import OwnSource, Source
from langgraph_aerospike.importing.targets import OtherTarget, OwnTarget, Target
from langgraph_aerospike.reports import ImportReport, Progress

ThreadIds = Sequence[str] | None

_TRIES = 3


class _Moved(NamedTuple):
    """What became of one thread."""

    new_checkpoints: int | None
    """`None` if the thread stayed behind."""
    problems: list[str]


def import_threads(
    target: Repository, source: Source, thread_ids: ThreadIds, progress: Progress | None
) -> ImportReport:
    if isinstance(source, OwnSource) and serdes.are_interchangeable(source.serde, target.serde):
        move = _cloning(source, target, keeps_ttl=True)
    else:
        move = _saving(source, OwnTarget(target))
    return _move_all(source, move, thread_ids, progress)


def export_threads(
    repository: Repository,
    target: Repository | BaseCheckpointSaver[Any],
    thread_ids: ThreadIds,
    progress: Progress | None,
) -> ImportReport:
    source = OwnSource(repository)
    if not isinstance(target, Repository):
        move = _saving(source, OtherTarget(target))
    elif type(target.serde) is JsonPlusSerializer or serdes.are_interchangeable(
        source.serde, target.serde
    ):
        # A target that names no serde of its own is a backup, and what is encrypted stays so.
        move = _cloning(source, target, keeps_ttl=False)
    else:
        move = _saving(source, OwnTarget(target))
    return _move_all(source, move, thread_ids, progress)


def _move_all(
    source: Source, move: Callable[[str], _Moved], thread_ids: ThreadIds, progress: Progress | None
) -> ImportReport:
    report = ImportReport()
    thread_ids = source.thread_ids() if thread_ids is None else thread_ids
    if isinstance(source, OwnSource) and source.unreadable:
        report.problems[""] = source.unreadable
    for done, thread_id in enumerate(thread_ids, 1):
        try:
            moved = move(thread_id)
        except (ConflictError, NotFoundError, UnreadableError) as error:
            moved = _Moved(None, [str(error)])
        if moved.new_checkpoints is not None:
            report.threads.append(thread_id)
            report.checkpoints += moved.new_checkpoints
        if moved.problems:
            report.problems[thread_id] = moved.problems
        if progress:
            progress(done, len(thread_ids))
    return report


def _cloning(source: OwnSource, target: Repository, *, keeps_ttl: bool) -> Callable[[str], _Moved]:
    clone = source.repository.cloner(target, keeps_ttl=keeps_ttl)
    return lambda thread_id: _Moved(clone(thread_id), [])


def _saving(source: Source, target: Target) -> Callable[[str], _Moved]:
    if serdes.is_stock(source.serde) and serdes.is_stock(target.serde):
        source.serde = serdes.verbatim(source.serde)
        if isinstance(target, OtherTarget):
            target.reader.serde = serdes.verbatim(target.serde)

    def move(thread_id: str) -> _Moved:
        extras = source.extras(thread_id) if isinstance(source, OwnSource) else None
        moved = _save_thread(source, target, thread_id)
        if extras and moved.new_checkpoints is not None:
            moved.problems.extend(_losses(extras, target))
        return moved

    return move


def _losses(extras: Extras, target: Target) -> list[str]:
    encrypts = isinstance(target.serde, EncryptedSerializer) or (
        isinstance(target, OwnTarget) and target.repository.encrypts
    )
    losses = {
        f"What update_thread set did not go along: {', '.join(extras.fixed)}.": extras.fixed,
        "Its pin did not go along.": extras.is_pinned,
        "It is no longer marked as a fork.": extras.is_fork,
        "It is not encrypted in the target.": extras.is_encrypted and not encrypts,
        "The target lists pruned checkpoints that its DeltaChannels are rebuilt through. They lack "
        "the rest of the state, so start no run from them.": extras.stubs,
    }
    return [loss for loss, applies in losses.items() if applies]


def _save_thread(source: Source, target: Target, thread_id: str) -> _Moved:
    offered, held = sorted(source.checkpoint_ids(thread_id)), set(target.checkpoint_ids(thread_id))
    if not offered:
        return _Moved(None, ["The source has no such thread, or no checkpoint in it."])
    save = partial(_save_checkpoints, source, target, thread_id)
    if not held:
        return _build(save, target, thread_id, offered)
    newest_offered, newest_held = dict(offered), dict(sorted(held))
    if ("", newest_held.get("")) not in offered:
        if ("", newest_offered.get("")) in held:
            # It was moved before, and has gone on in the target.
            return _Moved(0, [])
        raise ConflictError(
            "The target has other history under this id. It was left as it is. "
            "Delete it there to bring this one."
        )
    # In each namespace the newest comes again, because it may have gained writes.
    done = save([(ns, id_) for ns, id_ in offered if id_ >= newest_held.get(ns, "")], held)
    if (new := done.brought - held) and (dates := done.dates()):
        target.redate(thread_id, dates)
    return _Moved(len(new), done.problems)


class _Batch(NamedTuple):
    """The checkpoints of a thread that were saved in one go."""

    brought: set[tuple[str, str]]
    times: list[float]
    problems: list[str]

    def dates(self) -> ThreadDates | None:
        latest = max((id_ for namespace, id_ in self.brought if not namespace), default="")
        return ThreadDates(min(self.times), max(self.times), latest) if self.times else None


def _build(
    save: Callable[..., _Batch], target: Target, thread_id: str, offered: list[tuple[str, str]]
) -> _Moved:
    for _ in range(_TRIES):
        target.discard_draft(thread_id)
        try:
            done = save(offered, set())
            if not done.brought.issuperset(dict(offered).items()):
                reason = "Left behind, because it would resume from an older state."
                return _Moved(None, [*done.problems, reason])
            target.publish(thread_id, done.brought, done.dates())
            return _Moved(len(done.brought), done.problems)
        except NotFoundError:
            continue
        finally:
            target.discard_draft(thread_id)
    return _Moved(None, ["Sweeps kept removing it while it was built. Import it again."])


def _save_checkpoints(
    source: Source,
    target: Target,
    thread_id: str,
    wanted: list[tuple[str, str]],
    held: set[tuple[str, str]],
) -> _Batch:
    done = _Batch(set(), [], [])
    for namespace, checkpoint_id in wanted:
        try:
            saved = source.load(thread_id, namespace, checkpoint_id)
            if (namespace, checkpoint_id) not in held or _progress(saved.writes) > _progress(
                target.writes_at(Address(thread_id, namespace, checkpoint_id))
            ):
                target.save(thread_id, namespace, saved, is_draft=not held)
        except (UnavailableError, RefusedError):
            raise
        except Exception as error:
            done.problems.append(f"Checkpoint {checkpoint_id}: {type(error).__name__}: {error}")
        else:
            done.brought.add((namespace, checkpoint_id))
            done.times.extend(filter(None, [_seconds(saved.checkpoint.get("ts"))]))
    return done


def _progress(writes: Sequence[tuple[Any, ...]]) -> int:
    """Measure how far a step has got, so that a second run never takes an answer back."""
    return sum(len(w[-1]) if w[-2] == RESUME and isinstance(w[-1], list) else 1 for w in writes)


def _seconds(timestamp: Any) -> float | None:
    """LangGraph's timestamps are in UTC. A checkpoint that was put by hand may have none."""
    try:
        moment = datetime.fromisoformat(timestamp)
    except (TypeError, ValueError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
