"""A thread's status. The header holds it, with a tag by which the index finds it.

A guarded run stores its own: `running` with its first save, and how it ended with its last. Any
other save stores the best that the head shows. `running` is read as `cut_off` once the run's lock
has run out, so nobody has to be alive to say so.
"""

from collections.abc import Callable, Sequence

from langgraph.checkpoint.serde.types import ERROR

from langgraph_aerospike import compat, schedules
from langgraph_aerospike.checkpoints.items import (
    ROOT,
    CheckpointItem,
    Step,
    TaskItem,
    checkpoint_key,
    has_open_interrupt,
    step_at,
)
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.reports import IN_DOUBT
from langgraph_aerospike.storage import Header, Snapshot, Value

WAITING = -1
"""The tag of a thread that has a question to answer, also if its last run has failed."""
STATUS_TAGS = {
    "waiting": WAITING,
    "running": -16,
    "cut_off": -16,
    "stopped": -17,
    "paused": -18,
    "failed": -19,
    "done": -20,
    "unfinished": -21,
    IN_DOUBT: -22,
}
UNDER_WAY = ("running", "cut_off")

_NO_ITEMS = Value("msgpack", b"\x90")


def is_waiting(header: Header) -> bool:
    """A question stays stored while its answer is acted on, but nobody is to answer it again."""
    is_asked = bool(header.asked) and header.asked == header.latest
    return is_asked and not (header.status in UNDER_WAY or header.open_steps)


def present_status(header: Header, lock: Sequence[int], now: Callable[[], float]) -> str:
    """Return the stored status, unless its run has died. It is empty in older formats."""
    if header.status != "running":
        return header.status
    holder, until, *_ = lock or (0, 0)
    return "running" if holder == header.writer and until > 1000 * now() else "cut_off"


def head_of(snapshot: Snapshot) -> Step:
    return step_at(snapshot, checkpoint_key(ROOT, snapshot.header.latest))


def status_at_head(snapshot: Snapshot, codec: Codec) -> str:
    return status_of(head_of(snapshot), snapshot, codec)


def status_of(head: Step, snapshot: Snapshot, codec: Codec) -> str:
    """Return what the latest checkpoint shows. It cannot tell a pause from a crash."""
    if has_open_interrupt(head.tasks):
        return "waiting"
    if errors_in(head.tasks):
        return "failed"
    return "unfinished" if head.live and has_work_due(head.live, snapshot, codec) else "done"


def errors_in(tasks: Sequence[TaskItem]) -> list[Value]:
    """Return what tasks raised, other than those that were cancelled or have an error handler."""
    return [
        write.value
        for task in tasks
        if compat.ERROR_SOURCE not in (write.channel for write in task.writes)
        for write in task.writes
        if write.channel == ERROR and b"CancelledError" not in write.value.data[:80]
    ]


def has_work_due(checkpoint: CheckpointItem, snapshot: Snapshot, codec: Codec) -> bool:
    def decoded(channel: str, value: Value) -> object:
        # A `Send` can hold the application's objects, which nothing here should build.
        if value.type == "msgpack" and not channel.startswith(compat.JOIN):
            return value != _NO_ITEMS
        return codec.load(snapshot, value)

    stored = checkpoint.values.items()
    try:
        return schedules.is_anything_due(
            {channel: decoded(channel, v) for channel, v in stored if schedules.may_start(channel)}
        )
    except UnreadableError:
        # The caller lacks the serde. To call the thread done might hide it.
        return True
