"""Removing some of a thread's checkpoints: the old ones, or those of given runs."""

import time
from collections.abc import Collection, Mapping
from itertools import groupby

from langgraph_aerospike.checkpoints import catalog
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.items import ROOT, CheckpointItem, TaskItem, run_name, space_in
from langgraph_aerospike.checkpoints.rewriting import has_unread_bytes, rewrite
from langgraph_aerospike.checkpoints.steps import Step, all_steps, has_open_interrupt
from langgraph_aerospike.reports import CleanupReport
from langgraph_aerospike.storage import directory, garbage
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.transaction import Transaction


def prune(
    database: Database, thread_ids: Collection[str], keep_last: int, report: CleanupReport
) -> None:
    problems = Problems()
    for thread_id in thread_ids:
        with problems.noted():
            _prune(database, thread_id, keep_last, report)
    problems.raise_any(f"The call pruned {len(report.threads)} thread(s)")


def _prune(database: Database, thread_id: str, keep_last: int, report: CleanupReport) -> None:
    def build(txn: Transaction) -> int:
        steps = all_steps(txn.base)
        kept = _worth_keeping(steps, keep_last)
        removed = txn.base.header.count - sum(step.live is not None for step in kept)
        # What an earlier prune kept can still begin in the middle of a chunk.
        if (removed or has_unread_bytes(txn.base, kept)) and not report.dry_run:
            rewrite(txn, txn.base, steps, kept)
            txn.header.truncated, txn.header.edited = True, time.time()
        return removed

    if removed := database.update(thread_id, build):
        report.threads.append(thread_id)
        report.checkpoints += removed
    if not report.dry_run:
        report.records += garbage.collect(database, thread_id)


def _worth_keeping(steps: Mapping[bytes, Step], keep_last: int) -> list[Step]:
    spaces = {space: list(group) for space, group in groupby(steps.values(), _space)}
    root = spaces.pop(ROOT, [])
    kept = _recent(root, keep_last)
    callers = [step.live for step in kept if step.live]
    caller_ids = {caller.id for caller in callers}
    removed_ids = {step.checkpoint.id for step in root if step.checkpoint} - caller_ids
    for subgraph in spaces.values():
        newest = next((step.live for step in subgraph if step.live), None)
        if newest is None or not newest.anchor:
            kept += _recent(subgraph, keep_last)
        elif b":" not in newest.namespace:
            # A subgraph with its own memory: a replay loads what it was before its caller.
            chosen = _recent(subgraph, keep_last) + _as_of(subgraph, callers)
            kept += {step.key: step for step in chosen}.values()
        elif newest.anchor not in removed_ids and newest.anchor >= min(caller_ids, default=b""):
            # One call of a subgraph goes with its caller, whose own put may still be on its way.
            kept += _recent(subgraph, keep_last)
    return kept


def _space(step: Step) -> bytes:
    return space_in(step.key)


def _recent(steps: list[Step], keep_last: int) -> list[Step]:
    """Choose, in one namespace: the newest, branches that wait, and writes that came early."""
    live = [(step, step.live) for step in steps if step.live]
    parents = {step.checkpoint.parent for step in steps if step.checkpoint}
    kept = [step for step, _ in live[:keep_last]]
    kept += [
        step
        for step, checkpoint in live[keep_last:]
        if checkpoint.id not in parents and has_open_interrupt(step.tasks)
    ]
    oldest = kept[-1].key if kept else b""
    return kept + [step for step in steps if step.checkpoint is None and step.key > oldest]


def _as_of(steps: list[Step], callers: list[CheckpointItem]) -> list[Step]:
    moments = {moment for caller in callers for moment in (caller.id, caller.parent)}
    found = (next((s for s in steps if s.live and s.live.id < moment), None) for moment in moments)
    return [step for step in found if step]


def delete_runs(database: Database, codec: Codec, run_ids: Collection[str]) -> None:
    runs = {run_name(run_id) for run_id in run_ids}
    problems = Problems()
    for key in directory.marked_by(database, runs, problems):
        with problems.noted():
            database.update(key, lambda txn: _remove_runs(txn, codec, runs))
            # This frees the markers last of all, so a second call finishes an interrupted one.
            garbage.collect(database, key)
    problems.raise_any("The call deleted the runs from all other threads")


def _remove_runs(txn: Transaction, codec: Codec, runs: set[bytes]) -> None:
    steps = all_steps(txn.base)
    survivors = [
        s for s in steps.values() if not s.checkpoint or (s.live and s.live.run not in runs)
    ]
    # A run also writes on the checkpoint that it starts from: its input, or its answers.
    kept = [step._replace(tasks=_without_runs(step.tasks, runs)) for step in survivors]
    if kept == survivors and sum(s.live is not None for s in kept) == txn.header.count:
        return
    rewrite(txn, txn.base, steps, kept)
    txn.header.truncated, txn.header.edited = True, time.time()
    roots = {
        s.key: s.live.details[1]
        for s in steps.values()
        if _space(s) == ROOT and s.live and s.live.details
    }
    load, kept_keys = codec.loader(txn.base.parts, roots.values()), {step.key for step in kept}
    gone = [load(metadata) for key, metadata in roots.items() if key not in kept_keys]
    still_given = {name for key in kept_keys & roots.keys() for name in load(roots[key])}
    catalog.forget_run_metadata(txn, codec, gone, still_given)


def _without_runs(tasks: list[TaskItem], runs: set[bytes]) -> list[TaskItem]:
    rest = [TaskItem(task.id, [w for w in task.writes if w.run not in runs]) for task in tasks]
    return [task for task in rest if task.writes]
