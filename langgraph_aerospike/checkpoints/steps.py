"""A thread's items, read as checkpoints with their pending writes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from langgraph.checkpoint.serde.types import INTERRUPT

from langgraph_aerospike.checkpoints.items import (
    END,
    ITEM,
    SUBGRAPHS,
    CheckpointItem,
    TaskItem,
    after_tasks,
    task_key,
)
from langgraph_aerospike.compat import CONTROL_CHANNELS
from langgraph_aerospike.storage.format import damaged, decode
from langgraph_aerospike.storage.snapshot import Snapshot


class Step(NamedTuple):
    """A checkpoint with its pending writes. Writes can arrive first, or be all there is."""

    key: bytes
    checkpoint: CheckpointItem | None
    tasks: list[TaskItem]

    @property
    def live(self) -> CheckpointItem | None:
        """The checkpoint, unless it is a stub."""
        return self.checkpoint if self.checkpoint and self.checkpoint.details else None


def step_at(thread: Snapshot, key: bytes) -> Step:
    return next(steps_in(thread, key, after_tasks(key)), None) or Step(key, None, [])


def all_steps(thread: Snapshot) -> dict[bytes, Step]:
    """Return the steps of every namespace by key, each namespace's newest first."""
    return {step.key: step for step in steps_in(thread, SUBGRAPHS, END)}


def steps_in(thread: Snapshot, low: bytes, high: bytes) -> Iterator[Step]:
    """Yield the steps in a range of keys, newest first."""
    owner = b""
    tasks: list[TaskItem] = []
    # Going backwards, a checkpoint's tasks come just before it.
    for key, stored in thread.scan(low, high):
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
