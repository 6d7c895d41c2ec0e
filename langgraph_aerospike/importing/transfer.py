"""Copying threads from a source as ordinary saves."""

from collections.abc import Sequence
from concurrent import futures
from itertools import groupby
from operator import itemgetter
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import RESUME
from msgspec.structs import replace

from langgraph_aerospike import arguments
from langgraph_aerospike.checkpoints.model import (
    DRAFT,
    Address,
    NewCheckpoint,
    NewWrites,
    config_of,
)
from langgraph_aerospike.checkpoints.repository import Repository
from langgraph_aerospike.errors import ConflictError, NotFoundError, RefusedError, UnavailableError
from langgraph_aerospike.importing import sources
from langgraph_aerospike.reports import ImportReport, Progress

_TRIES = 3


def import_threads(
    target: Repository,
    source: sources.Source,
    thread_ids: Sequence[str] | None,
    progress: Progress | None,
) -> ImportReport:
    if sources.is_stock(source.serde) and sources.is_stock(target.serde):
        source.serde = sources.verbatim(source.serde)
    report = ImportReport()
    thread_ids = source.thread_ids() if thread_ids is None else thread_ids
    for done, thread_id in enumerate(thread_ids, 1):
        if problems := _import_thread(target, source, thread_id, report):
            report.problems[thread_id] = problems
        if progress:
            progress(done, len(thread_ids))
    return report


def _import_thread(
    target: Repository,
    source: sources.Source,
    thread_id: str,
    report: ImportReport,
    tries: int = _TRIES,
) -> list[str]:
    there = sorted(source.checkpoint_ids(thread_id))
    if not there:
        return ["The source has no such thread."]
    here = {(found.namespace, found.id) for found in target.outline(thread_id)}
    newest_there, newest_here = dict(there), dict(sorted(here))
    # In each namespace the newest comes again, because it may have gained writes.
    wanted = [(ns, id_) for ns, id_ in there if id_ >= newest_here.get(ns, "")]
    if here and ("", newest_here.get("")) not in there:
        if ("", newest_there.get("")) not in here:
            return [
                "It has other history here, and was left as it is. Delete it here to import it."
            ]
        # It was imported before, and has gone on here.
        wanted = []
    into = thread_id if here else DRAFT + thread_id
    if not here:
        target.delete(into)
    problems, brought = [], set()
    for namespace, checkpoint_id in wanted:
        try:
            saved = source.load(thread_id, namespace, checkpoint_id)
            mine = (namespace, checkpoint_id) in here and target.load(
                Address(into, namespace, checkpoint_id)
            )
            if not mine or _progress(saved.writes) > _progress(mine.pending_writes or []):
                _save(target, into, namespace, saved, writes_first=bool(here))
            brought.add((namespace, checkpoint_id))
        except (UnavailableError, RefusedError):
            raise
        except Exception as error:
            problems.append(f"Checkpoint {checkpoint_id}: {type(error).__name__}: {error}")
    if not here:
        try:
            if not brought.issuperset(newest_there.items()):
                return [*problems, "Left behind, because it would resume from an older state."]
            target.copy(into, thread_id, dict.fromkeys(brought, True))
        except NotFoundError:
            if tries == 1:
                return ["Sweeps kept removing it while it was built. Import it again."]
            return _import_thread(target, source, thread_id, report, tries - 1)
        except ConflictError as error:
            return [str(error)]
        finally:
            target.delete(into)
    report.threads.append(thread_id)
    report.checkpoints += len(brought - here)
    return problems


def _progress(writes: Sequence[tuple[Any, ...]]) -> int:
    """Measure how far a step has got, so that an import never takes an answer back."""
    return sum(len(w[-1]) if w[-2] == RESUME and isinstance(w[-1], list) else 1 for w in writes)


def _save(
    target: Repository, thread_id: str, namespace: str, saved: sources.Saved, *, writes_first: bool
) -> None:
    """Save a checkpoint and its writes.

    In a thread that others can see, the writes go first, so that the checkpoint has them all. In a
    draft they go last, so that a sweep which removes any of them also takes a checkpoint along.
    """
    checkpoint = saved.checkpoint
    at, tasks = config_of(thread_id, namespace, checkpoint["id"]), []
    for (path, task_id), task in groupby(saved.writes, itemgetter(0, 1)):
        # A write's place in the list is its identity, and special writes have places of their own.
        writes = sorted((write[2:] for write in task), key=lambda write: write[0] in WRITES_IDX_MAP)
        tasks.append(arguments.new_writes(at, writes, task_id, path))
    versions = checkpoint["channel_versions"]
    stored = {c: versions[c] for c in checkpoint["channel_values"] if c in versions}
    parent = config_of(thread_id, namespace, saved.parent_id)
    own = [arguments.new_checkpoint(parent, checkpoint, saved.metadata, stored)]
    for group in (tasks, own) if writes_first else (own, tasks):
        _save_together(target, group)


def _save_together(target: Repository, group: Sequence[NewCheckpoint | NewWrites]) -> None:
    saves = [target.submit(replace(new, is_imported=True)) for new in group]
    futures.wait(saves)
    for save in saves:
        save.result()
