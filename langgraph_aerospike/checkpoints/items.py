"""The items in a thread's map, and their keys. Field order and tags are part of the format.

Whatever belongs to the application is inside a `Value`, as its serde wrote it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple, TypeVar

import msgspec
from langgraph.checkpoint.serde.types import INTERRUPT
from msgspec import Struct
from msgspec.structs import replace

from langgraph_aerospike.compat import CONTROL_CHANNELS, TranscriptConflictError
from langgraph_aerospike.storage import (
    Count,
    Schema,
    Snapshot,
    Transaction,
    Value,
    damaged,
    decode,
    encode,
    to_bytes,
)


class Pointer(Struct, array_like=True, frozen=True, gc=False):
    """A checkpoint's view of a transcript: its entries up to `head`."""

    transcript_id: bytes
    head: Count


class CheckpointItem(Struct, array_like=True, gc=False, tag=1):
    """A checkpoint, without its pending writes."""

    namespace: bytes
    id: bytes
    parent: bytes
    details: tuple[Value, Value] | None
    """The checkpoint's other fields, and its metadata. `None` in a *stub*: a removed
    checkpoint that stays, unlisted, because DeltaChannels are rebuilt through it."""
    versions: dict[str, int | float | str]
    values: dict[str, Value]
    pointers: dict[str, Pointer]
    deltas: list[str]
    """The channels that are rebuilt from ancestors or, in a stub, through it."""
    run: bytes = b""
    anchor: bytes = b""
    """In a subgraph, the root checkpoint that called it."""

    def holds(self, channel: str) -> bool:
        return channel in self.values or channel in self.pointers


class StoredWrite(Struct, array_like=True, frozen=True, gc=False):
    """One value that a task wrote to one channel."""

    index: int
    task_path: bytes
    channel: str
    value: Value
    run: bytes


class TaskItem(Struct, array_like=True, gc=False, tag=2):
    """One task's pending writes at one checkpoint."""

    id: bytes
    writes: list[StoredWrite]


class TranscriptItem(Struct, array_like=True, gc=False, tag=3):
    """A transcript: where it forked from its parent, and how far it goes."""

    parent: bytes | None
    fork_seq: Count
    last_seq: Count


class EntryItem(Struct, array_like=True, gc=False, tag=4):
    """One message of a transcript."""

    message_id: bytes
    value: Value


AnyItem = CheckpointItem | TaskItem | TranscriptItem | EntryItem
Kind = TypeVar("Kind", bound=AnyItem)

ITEM: msgspec.msgpack.Decoder[AnyItem] = msgspec.msgpack.Decoder(AnyItem)


JOURNAL = "__guard_"
"""Starts the channels of the writes that are a journal's entries, and not LangGraph's."""


def get(snapshot: Snapshot, key: bytes, kind: type[Kind]) -> Kind | None:
    stored = snapshot.get(key)
    return None if stored is None else decode_as(stored, kind)


def put(txn: Transaction, key: bytes, item: AnyItem) -> None:
    txn.put(key, encode(item))


def replace_all(txn: Transaction, source: Snapshot, new: Mapping[bytes, AnyItem]) -> list[AnyItem]:
    """Make these the thread's items, with no chunk that holds more than they read."""
    shorter = txn.trim(source, {value for item in new.values() for value in values_in(item)})
    written = [with_values(item, lambda value: shorter.get(value, value)) for item in new.values()]
    txn.replace_all()
    for key, item in zip(new, written, strict=True):
        put(txn, key, item)
    return written


def decode_as(stored: bytes, kind: type[Kind]) -> Kind:
    item = decode(ITEM, stored)
    if not isinstance(item, kind):
        raise damaged(f"a {kind.__name__} was expected, and a {type(item).__name__} found")
    return item


def references(stored: bytes) -> tuple[Iterator[Value], set[bytes]]:
    item = decode(ITEM, stored)
    return values_in(item), runs_in(item)


def values_in(item: AnyItem) -> Iterator[Value]:
    if isinstance(item, CheckpointItem):
        yield from item.details or ()
        yield from item.values.values()
    elif isinstance(item, TaskItem):
        yield from (write.value for write in item.writes)
    elif isinstance(item, EntryItem):
        yield item.value


def with_values(item: AnyItem, new: Callable[[Value], Value]) -> AnyItem:
    """Return the item with each of its values put through `new`."""
    if isinstance(item, CheckpointItem):
        details = item.details and (new(item.details[0]), new(item.details[1]))
        return replace(item, details=details, values={c: new(v) for c, v in item.values.items()})
    if isinstance(item, TaskItem):
        return TaskItem(item.id, [replace(write, value=new(write.value)) for write in item.writes])
    return replace(item, value=new(item.value)) if isinstance(item, EntryItem) else item


def runs_in(item: AnyItem) -> set[bytes]:
    if isinstance(item, TaskItem):
        return {write.run for write in item.writes if write.run}
    return {item.run} if isinstance(item, CheckpointItem) and item.run else set()


def run_name(run_id: object) -> bytes:
    """Return the marker of the threads that a run wrote to. Empty if there is no run."""
    return b"" if run_id is None else sha256(to_bytes(str(run_id))).digest()[:16]


# A key starts with its *space*: one for the transcripts, and one for each checkpoint namespace.
# The root namespace sorts last, so that an ordinary step only ever adds to the end of the map.
TRANSCRIPTS = b"\x01"
SUBGRAPHS = b"\x02"
ROOT = b"\x03"
END = b"\xff"
"""Sorts after any text, because UTF-8 never holds this byte."""

_SUBGRAPH_SPACE_SIZE = 17
_LONGEST_PLAIN_TASK_ID = 36


def space_of(namespace: bytes) -> bytes:
    return SUBGRAPHS + sha256(namespace).digest()[:16] if namespace else ROOT


def space_in(key: bytes) -> bytes:
    return ROOT if key.startswith(ROOT) else key[:_SUBGRAPH_SPACE_SIZE]


def checkpoint_key(space: bytes, checkpoint_id: bytes) -> bytes:
    return space + checkpoint_id.replace(b"\0", b"\0" + END) + b"\0"


def task_key(checkpoint: bytes, task_id: bytes) -> bytes:
    # LangGraph's own ids are UUIDs, which are short enough as they are.
    if len(task_id) > _LONGEST_PLAIN_TASK_ID:
        task_id = END + sha256(task_id).digest()
    return checkpoint + b"\x01" + task_id


def after_tasks(checkpoint: bytes) -> bytes:
    """Return the first key past a checkpoint and its tasks."""
    return checkpoint + b"\x02"


def transcript_key(space: bytes, transcript_id: bytes) -> bytes:
    return TRANSCRIPTS + sha256(space + transcript_id).digest()[:16]


def entry_key(transcript: bytes, seq: int) -> bytes:
    return transcript + seq.to_bytes(8)


def key_range(space: bytes, checkpoint_id: str, before: str = "") -> tuple[bytes, bytes]:
    low, high = space, space + END
    if checkpoint_id:
        low = checkpoint_key(space, to_bytes(checkpoint_id))
        high = after_tasks(low)
    return low, min(high, checkpoint_key(space, to_bytes(before))) if before else high


class Step(NamedTuple):
    """A checkpoint with its pending writes. Writes can arrive first, or be all there is."""

    key: bytes
    checkpoint: CheckpointItem | None
    tasks: list[TaskItem]

    @property
    def live(self) -> CheckpointItem | None:
        """The checkpoint, unless it is a stub."""
        return self.checkpoint if self.checkpoint and self.checkpoint.details else None


def step_at(snapshot: Snapshot, key: bytes) -> Step:
    return next(steps_in(snapshot, key, after_tasks(key)), None) or Step(key, None, [])


def all_steps(snapshot: Snapshot) -> dict[bytes, Step]:
    """Return the steps of every namespace by key, each namespace's newest first."""
    return {step.key: step for step in steps_in(snapshot, SUBGRAPHS, END)}


def steps_in(snapshot: Snapshot, low: bytes, high: bytes) -> Iterator[Step]:
    """Yield the steps in a range of keys, newest first."""
    owner = b""
    tasks: list[TaskItem] = []
    # Going backwards, a checkpoint's tasks come just before it.
    for key, stored in snapshot.scan(low, high):
        item = decode(ITEM, stored)
        if isinstance(item, TaskItem):
            if not key.endswith(suffix := task_key(b"", item.id)):
                raise damaged("a task's writes are under another task's key")
            key = key[: -len(suffix)]
        if key != owner and tasks:
            yield Step(owner, None, tasks)
            tasks = []
        owner = key
        if isinstance(item, TaskItem):
            tasks.append(item)
        elif isinstance(item, CheckpointItem):
            yield Step(key, item, tasks)
            tasks = []
    if tasks:
        yield Step(owner, None, tasks)


def has_open_interrupt(tasks: Iterable[TaskItem]) -> bool:
    """LangGraph's rule: a task that asked is waiting until it has written some output."""
    channels = ({write.channel for write in task.writes} for task in tasks)
    return any(INTERRUPT in written and written <= CONTROL_CHANNELS for written in channels)


def open_questions(tasks: Iterable[TaskItem]) -> tuple[Value, ...]:
    """Return them in the order of their tasks' paths, as LangGraph does."""
    waiting = (task for task in tasks if has_open_interrupt([task]))
    asked = (write for task in waiting for write in task.writes if write.channel == INTERRUPT)
    return tuple(write.value for write in sorted(asked, key=lambda write: write.task_path))


SCHEMA = Schema("thread", references, objections=(TranscriptConflictError,))
