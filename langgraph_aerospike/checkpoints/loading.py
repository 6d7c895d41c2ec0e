"""Reading checkpoints and DeltaChannel histories from a snapshot."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple, PendingWrite
from msgspec import Struct

from langgraph_aerospike.checkpoints import transcripts, versions
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.items import (
    END,
    ROOT,
    SUBGRAPHS,
    CheckpointItem,
    StoredWrite,
    TaskItem,
    after_tasks,
    checkpoint_key,
    space_in,
    space_of,
)
from langgraph_aerospike.checkpoints.model import Address, config_of, matches
from langgraph_aerospike.checkpoints.steps import Step, steps_in
from langgraph_aerospike.compat import DeltaChannelHistory
from langgraph_aerospike.errors import NotFoundError, UnreadableError
from langgraph_aerospike.storage.format import Value, locate
from langgraph_aerospike.storage.keys import to_bytes, to_text
from langgraph_aerospike.storage.snapshot import Snapshot

_BATCH_BYTES = 4 * 1024 * 1024


class Batch(Struct):
    """Some checkpoints of a listing."""

    tuples: list[CheckpointTuple]
    resume_below: bytes | None
    """The key to go on from, or `None` at the end of the range."""


def key_range(space: bytes, checkpoint_id: str, before: str = "") -> tuple[bytes, bytes]:
    low, high = space, space + END
    if checkpoint_id:
        low = checkpoint_key(space, to_bytes(checkpoint_id))
        high = after_tasks(low)
    return low, min(high, checkpoint_key(space, to_bytes(before))) if before else high


def subgraph_spaces(snapshot: Snapshot) -> list[bytes]:
    """Return the spaces of a thread's subgraphs, in the order in which they began."""
    oldest = {space_in(s.key): s.live.id for s in steps_in(snapshot, SUBGRAPHS, ROOT) if s.live}
    return sorted(oldest, key=oldest.__getitem__)


def read_one(snapshot: Snapshot, codec: Codec, at: Address) -> CheckpointTuple | None:
    keys = key_range(space_of(to_bytes(at.namespace)), at.checkpoint_id)
    found = read_batch(snapshot, codec, at.thread_id, keys, 1).tuples
    return found[0] if found else None


def read_batch(
    snapshot: Snapshot,
    codec: Codec,
    thread_id: str,
    keys: tuple[bytes, bytes],
    count: int,
    wanted: Mapping[str, Any] | None = None,
) -> Batch:
    """Load up to `count` checkpoints whose metadata matches, or fewer if they are large."""
    found: list[tuple[CheckpointItem, tuple[Value, Value], list[TaskItem]]] = []
    chunked: list[Value] = []
    size = 0
    resume_below = None
    for key, checkpoint, tasks in steps_in(snapshot, *keys):
        if checkpoint is None or (details := checkpoint.details) is None:
            continue
        if wanted and not matches(codec.load(snapshot.parts, details[1]), wanted):
            continue
        found.append((checkpoint, details, tasks))
        values = [*details, *checkpoint.values.values()]
        for task in tasks:
            values += [write.value for write in task.writes]
        for value in values:
            if value.chunks:
                chunked.append(value)
                size += value.chunks.size
        if len(found) == count or size > _BATCH_BYTES:
            resume_below = key
            break
    try:
        load = codec.loader(snapshot.parts, chunked)
        return Batch([_tuple_of(thread_id, *step, load, codec) for step in found], resume_below)
    except UnreadableError as error:
        ids = dict.fromkeys(to_text(step[0].id) for step in (found[-1], found[0]))
        locate(error, "checkpoint " + " to ".join(ids))
        raise


def _tuple_of(
    thread_id: str,
    stored: CheckpointItem,
    details: tuple[Value, Value],
    tasks: list[TaskItem],
    load: Callable[[Value], Any],
    codec: Codec,
) -> CheckpointTuple:
    namespace, checkpoint_id = to_text(stored.namespace), to_text(stored.id)
    values = {channel: load(value) for channel, value in stored.values.items()}
    for channel, pointer in stored.pointers.items():
        values[channel] = transcripts.ref_of(pointer)
    checkpoint = load(details[0])
    checkpoint.update(id=checkpoint_id, channel_values=values, channel_versions=stored.versions)
    versions.widen(checkpoint, foreign_too=codec.counts_in_text)
    return CheckpointTuple(
        config_of(thread_id, namespace, checkpoint_id),
        checkpoint,
        load(details[1]),
        config_of(thread_id, namespace, to_text(stored.parent)) if stored.parent else None,
        pending_writes(tasks, load),
    )


def pending_writes(tasks: list[TaskItem], load: Callable[[Value], Any]) -> list[PendingWrite]:
    return _pending(_in_order(tasks), load) if tasks else []


def _in_order(tasks: list[TaskItem]) -> list[tuple[Any, bytes, StoredWrite]]:
    """Sort as `writes_sort_key` does, which is the order of a live run."""
    writes = [((w.task_path, task.id, w.index), task.id, w) for task in tasks for w in task.writes]
    writes.sort(key=itemgetter(0))
    return writes


def _pending(
    writes: Iterable[tuple[Any, bytes, StoredWrite]], load: Callable[[Value], Any]
) -> list[PendingWrite]:
    return [(to_text(task_id), write.channel, load(write.value)) for _, task_id, write in writes]


def delta_history(
    snapshot: Snapshot, codec: Codec, at: Address, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory]:
    space = space_of(to_bytes(at.namespace))
    steps = steps_in(snapshot, *key_range(space, at.checkpoint_id))
    target = next((step.live for step in steps if step.live), None)
    if target is None and at.checkpoint_id and (snapshot.header.truncated or not snapshot.alive):
        # It was most likely loaded a moment ago, and an empty history would pass for its state.
        raise NotFoundError(
            f"Checkpoint {at.checkpoint_id} of thread {at.thread_id!r} is not stored. It may have "
            "been pruned, deleted or expired; load the thread's latest state."
        )
    remaining = set(channels)
    newest_first: list[tuple[Any, bytes, StoredWrite]] = []
    seeds: dict[str, CheckpointItem] = {}
    for ancestor, tasks in ancestors(snapshot, space, target.parent if target else b""):
        newest_first += [w for w in reversed(_in_order(tasks)) if w[2].channel in remaining]
        for channel in [channel for channel in remaining if ancestor.holds(channel)]:
            seeds[channel] = ancestor
            remaining.remove(channel)
        if not remaining:
            break
    seed_values = [seed.values[c] for c, seed in seeds.items() if c in seed.values]
    load = codec.loader(snapshot.parts, [*seed_values, *(w.value for _, _, w in newest_first)])
    histories = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
    for write in _pending(reversed(newest_first), load):
        histories[write[1]]["writes"].append(write)
    for channel, seed in seeds.items():
        if channel in seed.values:
            histories[channel]["seed"] = load(seed.values[channel])
        else:
            histories[channel]["seed"] = transcripts.ref_of(seed.pointers[channel])
    return histories


def ancestors(
    snapshot: Snapshot, space: bytes, checkpoint_id: bytes
) -> Iterator[tuple[CheckpointItem, list[TaskItem]]]:
    """Follow parents from a checkpoint. The parent is mostly the next step in the scan."""
    steps: Iterator[Step] = iter(())
    seen = {b""}
    while checkpoint_id not in seen:
        seen.add(checkpoint_id)
        _, checkpoint, tasks = next(steps, (None, None, []))
        if checkpoint is None or checkpoint.id != checkpoint_id:
            steps = steps_in(snapshot, space, after_tasks(checkpoint_key(space, checkpoint_id)))
            _, checkpoint, tasks = next(steps, (None, None, []))
            if checkpoint is None or checkpoint.id != checkpoint_id:
                return
        yield checkpoint, tasks
        checkpoint_id = checkpoint.parent
