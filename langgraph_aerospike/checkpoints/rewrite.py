"""Writing a thread anew from some of its checkpoints, with all that those depend on.

Pruning, deleting runs and copying differ only in what they choose and where it goes.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from itertools import groupby

from langgraph_aerospike.checkpoints import items, transcripts
from langgraph_aerospike.checkpoints.items import (
    ROOT,
    AnyItem,
    CheckpointItem,
    Step,
    StoredWrite,
    TaskItem,
    all_steps,
    checkpoint_key,
    has_open_interrupt,
    space_in,
    task_key,
)
from langgraph_aerospike.checkpoints.model import Selection
from langgraph_aerospike.checkpoints.progress.status import status_of
from langgraph_aerospike.checkpoints.summary import Summary
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.storage import Snapshot, Transaction, to_text


class Rewrite:
    """Chooses among the steps of one snapshot, and stages those as the whole of a thread."""

    def __init__(self, source: Snapshot, codec: Codec) -> None:
        self._source = source
        self._codec = codec
        self._steps = all_steps(source)

    def prune(self, txn: Transaction, keep_last: int, *, dry_run: bool) -> int:
        """Return how many checkpoints go."""
        kept = _worth_keeping(self._steps, keep_last)
        removed = self._source.header.count - sum(step.live is not None for step in kept)
        # What an earlier prune kept can still begin in the middle of a chunk.
        if not dry_run and (removed or self._has_unread_bytes(kept)):
            self._truncate(txn, kept)
        return removed

    def remove_runs(self, txn: Transaction, runs: set[bytes]) -> None:
        steps = self._steps.values()
        survivors = [s for s in steps if not s.checkpoint or (s.live and s.live.run not in runs)]
        # A run also writes on the checkpoint that it starts from: its input, or its answers.
        kept = [step._replace(tasks=_without_runs(step.tasks, runs)) for step in survivors]
        if kept == survivors and sum(s.live is not None for s in kept) == txn.header.count:
            return
        self._truncate(txn, kept)
        roots = {
            s.key: s.live.details[1]
            for s in steps
            if _space(s) == ROOT and s.live and s.live.details
        }
        load, kept_keys = self._codec.loader(self._source, roots.values()), {s.key for s in kept}
        gone = [load(metadata) for key, metadata in roots.items() if key not in kept_keys]
        still_given = {name for key in kept_keys & roots.keys() for name in load(roots[key])}
        Summary(txn, self._codec).forget_run_metadata(gone, still_given)

    def chosen(self, only: Selection | None) -> list[Step]:
        """Return the steps to copy, without stubs. If a selected one is missing, return none."""
        if only is None:
            return [step for step in self._steps.values() if step.live or not step.checkpoint]
        live = [(step.live, step) for step in self._steps.values() if step.live]
        by_id = {(to_text(item.namespace), to_text(item.id)): step for item, step in live}
        kept = [s if only[at] else s._replace(tasks=[]) for at, s in by_id.items() if at in only]
        return kept if len(kept) == len(only) else []

    def copy_into(self, txn: Transaction, kept: list[Step]) -> None:
        """Give a new thread the steps, the source's metadata, and its own copy of their chunks."""
        source = self._source
        txn.summarize(
            tags=source.header.tags, owner=source.header.owner, run_note=source.header.run_note
        )
        copied = self._stage(txn, kept)
        txn.mark(run for item in copied for run in items.runs_in(item))
        values = [value for item in copied for value in items.values_in(item)]
        if not Summary(txn, self._codec).take_over_metadata(source) and source.header.metadata:
            txn.summarize(metadata=source.header.metadata)
            values.append(source.header.metadata)
        txn.borrow(source, values)
        txn.encrypt_like(source)

    def _truncate(self, txn: Transaction, kept: Collection[Step]) -> None:
        self._stage(txn, kept)
        txn.summarize(truncated=True, edited=time.time())

    def _has_unread_bytes(self, kept: Iterable[Step]) -> bool:
        values = {v for step in kept if step.checkpoint for v in items.values_in(step.checkpoint)}
        return self._source.header.truncated and self._source.has_unread_bytes(values)

    def _stage(self, txn: Transaction, kept: Collection[Step]) -> list[AnyItem]:
        """Make `kept` the whole of the thread. Return the items that it then holds.

        A kept step may have lost writes. It gets back those that a DeltaChannel needs.
        """
        chosen = {step.key: step for step in kept}
        for key, channels in _delta_chains(self._steps, kept).items():
            stub = _stub(self._steps[key], channels)
            is_live = key in chosen and chosen[key].live
            chosen[key] = _with_writes(chosen[key], stub) if is_live else stub
        new: dict[bytes, AnyItem] = {}
        for key, checkpoint, tasks in chosen.values():
            new.update({key: checkpoint} if checkpoint else {})
            new.update({task_key(key, task.id): task for task in tasks})
        checkpoints = [step.checkpoint for step in chosen.values() if step.checkpoint]
        new.update(transcripts.needed_by(self._source, checkpoints))
        written = items.replace_all(txn, self._source, new)
        self._summarize(txn, chosen.values())
        return written

    def _summarize(self, txn: Transaction, steps: Collection[Step]) -> None:
        was_latest, head = txn.base.header.latest, Summary(txn, self._codec).recount(steps)
        is_as_before = head.live and head.live.id == was_latest and head == self._steps[head.key]
        kept = txn.header.status if is_as_before else ""
        Summary.set_status(txn, kept or status_of(head, self._source, self._codec))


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


def _without_runs(tasks: list[TaskItem], runs: set[bytes]) -> list[TaskItem]:
    rest = [TaskItem(task.id, [w for w in task.writes if w.run not in runs]) for task in tasks]
    return [task for task in rest if task.writes]


def _delta_chains(steps: Mapping[bytes, Step], kept: Iterable[Step]) -> dict[bytes, set[str]]:
    """Map each ancestor to the channels that a kept checkpoint rebuilds through it."""
    # From the whole thread, because LangGraph also rebuilds a channel that once was a DeltaChannel.
    deltas = {c for step in steps.values() if step.checkpoint for c in step.checkpoint.deltas}
    chains: dict[bytes, set[str]] = {}
    for step in kept:
        checkpoint = step.live
        channels = deltas & checkpoint.versions.keys() if checkpoint else set()
        while checkpoint and (channels := {c for c in channels if not checkpoint.holds(c)}):
            key = checkpoint_key(space_in(step.key), checkpoint.parent)
            checkpoint = steps[key].checkpoint if key in steps else None
            if checkpoint:
                channels -= chains.setdefault(key, set())
                chains[key] |= channels
    return chains


def _stub(step: Step, channels: set[str]) -> Step:
    old = step.checkpoint
    assert old is not None
    values = {c: value for c, value in old.values.items() if c in channels}
    pointers = {c: pointer for c, pointer in old.pointers.items() if c in channels}
    stub = CheckpointItem(
        old.namespace, old.id, old.parent, None, {}, values, pointers, sorted(channels)
    )
    tasks = [
        TaskItem(task.id, [w for w in task.writes if w.channel in channels]) for task in step.tasks
    ]
    return Step(step.key, stub, [task for task in tasks if task.writes])


def _with_writes(step: Step, needed: Step) -> Step:
    writes: dict[bytes, dict[int, StoredWrite]] = {}
    for task in [*step.tasks, *needed.tasks]:
        writes.setdefault(task.id, {}).update((write.index, write) for write in task.writes)
    return step._replace(
        tasks=[TaskItem(name, list(slots.values())) for name, slots in writes.items()]
    )
