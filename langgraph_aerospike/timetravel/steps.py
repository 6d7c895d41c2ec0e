"""What one step did, told from the frames before and after it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, TASKS
from langgraph.constants import START

from langgraph_aerospike.compat import NO_TASK, field_of
from langgraph_aerospike.timetravel.chat.messages import as_message
from langgraph_aerospike.timetravel.differences import Change, changes
from langgraph_aerospike.timetravel.failures import Failure, failures_at
from langgraph_aerospike.timetravel.frames import Frame
from langgraph_aerospike.timetravel.tree import ThreadTree


@dataclass(frozen=True)
class LogEntry:
    """One checkpoint, and the step that led to it."""

    ref: str
    config: RunnableConfig = field(repr=False)
    parent: str | None
    step: int | None
    time: datetime
    source: str | None
    """`input`, `loop`, `update` or `fork`."""
    ran: tuple[str, ...]
    changes: tuple[Change, ...]
    next: tuple[str, ...]
    interrupts: tuple[Any, ...]
    """The questions that are open."""
    answers: tuple[Any, ...]
    errors: tuple[str, ...]
    """What the nodes in `next` raised, unless a handler dealt with it."""
    pending: tuple[Change, ...]
    """What finished nodes and tasks wrote, while the step that they are part of is not over."""
    subgraphs: tuple[str, ...]
    """The last checkpoint of each subgraph that was called from here."""
    unknown: tuple[str, ...]
    """Channels that cannot be read without the graph that wrote them."""
    called: tuple[str, ...] = ()
    """The last checkpoint of each subgraph that the nodes in `ran` called."""
    results: tuple[Any, ...] = ()
    """What each `@task` that they called returned."""
    failures: tuple[Failure, ...] = ()
    """Which of the nodes in `next` raised what, and who handled it."""
    seconds: float | None = None
    """How long the step took, unless it waited for an answer or failed on the way."""
    tokens: int = 0
    """Those of the models' messages that it added."""


def entry_of(tree: ThreadTree, old: Frame | None, new: Frame) -> LogEntry:
    checkpoint = new.outline
    changed, unknown = compare(old, new)
    if new.is_entrypoint:
        # Each call stands alone. That its input is gone when it returns is no news.
        changed = tuple(changes({}, new.shown))
    questions = new.questions(only_open=True)
    outputs = [Change(channel, "written", after=value) for channel, value in new.outputs()]
    outputs += [Change("task", "returned", after=result) for result in new.results()]
    is_open = bool(questions) and not tree.is_continued(checkpoint)
    is_unapplied = bool(outputs and new.next) and not tree.has_ended(checkpoint)
    failures = failures_at(new)
    began = old if checkpoint.metadata.get("source") == "loop" else None
    return LogEntry(
        ref=tree.ref(checkpoint),
        config=tree.config(checkpoint),
        parent=tree.ref(old.outline) if old else None,
        step=checkpoint.metadata.get("step"),
        time=datetime.fromisoformat(checkpoint.time),
        source=checkpoint.metadata.get("source"),
        ran=nodes_that_ran(old, new),
        changes=(changed := (*changed, *_raw_writes(old, new, unknown))),
        next=new.next,
        interrupts=questions if is_open else (),
        errors=tuple(failure.error for failure in failures if not failure.handler),
        pending=tuple(outputs) if is_unapplied else (),
        answers=new.answers(),
        subgraphs=tree.called_from(checkpoint),
        unknown=new.unknown,
        called=tree.called_from(began.outline) if began else (),
        results=began.results() if began else (),
        failures=failures,
        seconds=_seconds(began, new) if began else None,
        tokens=_tokens_in(changed),
    )


def nodes_that_ran(old: Frame | None, new: Frame) -> tuple[str, ...]:
    if new.saved.metadata.get("source") != "loop":
        return ()
    before = old.saved.checkpoint["versions_seen"] if old else {}
    seen = new.saved.checkpoint["versions_seen"].items()
    triggered = [n for n, read in seen if read and read != before.get(n) and not n.startswith("__")]
    if not (old and new.follows(old)):
        # With durability="exit", or after a prune, one checkpoint stands for many steps.
        return tuple(triggered)
    due = [name for name in old.next if not (name == START and new.is_entrypoint)]
    # The `Command` that resumed the run can add nodes. Its `Send`s replace those that were due.
    if sent := [field_of(v, "node") for task, c, v in old.writes if (task, c) == (NO_TASK, TASKS)]:
        due[: len(old.stored.get(TASKS, ()))] = sent
    ran = [*due, *(name for name in triggered if name not in due)]
    # A handler stands for the one run of its node that raised, and not for its other `Send`s.
    for failure in failures_at(old):
        if failure.handler and failure.node in ran:
            ran[ran.index(failure.node)] = failure.handler
    return tuple(ran)


def _seconds(began: Frame, ended: Frame) -> float | None:
    if not ended.follows(began) or any(c in (INTERRUPT, ERROR) for _, c, _ in began.writes):
        return None
    start, end = (datetime.fromisoformat(frame.outline.time) for frame in (began, ended))
    return (end - start).total_seconds()


def _tokens_in(changed: tuple[Change, ...]) -> int:
    added = (change.after for change in changed if change.kind in ("added", "written"))
    items = (item for value in added for item in (value if type(value) is list else [value]))
    return sum(sum(message.tokens.values()) for message in map(as_message, items) if message)


def compare(old: Frame | None, new: Frame) -> tuple[tuple[Change, ...], tuple[str, ...]]:
    """Return what differs between two states, and the channels that could not be compared."""
    unknown = tuple(sorted({*new.unknown, *(old.unknown if old else ())}))
    before, after = old.shown if old else {}, new.shown
    if unknown:
        sides = (old.channels if old else {}, new.channels)
        before, after = ({c: s[c] for c in s if c not in unknown} for s in sides)
    return tuple(changes(before, after)), unknown


def _raw_writes(old: Frame | None, new: Frame, channels: tuple[str, ...]) -> Iterator[Change]:
    for channel in channels:
        if old is None or not was_written(old, new, channel):
            continue
        if channel in new.unknown:
            yield from (Change(channel, "written", after=v) for v in old.written_to(channel))
        else:
            # A snapshot. The parent's writes may be those of another branch.
            yield Change(channel, "changed")


def was_written(old: Frame, new: Frame, channel: str) -> bool:
    before, after = (frame.saved.checkpoint["channel_versions"] for frame in (old, new))
    return before.get(channel) != after.get(channel)
