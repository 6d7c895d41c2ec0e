"""Reading a thread's history: its steps, its branches, and what differs between them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig

from langgraph_aerospike.checkpoints.model import Outline
from langgraph_aerospike.compat import DELTA_COUNTERS
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.timetravel.changes import Change, changes
from langgraph_aerospike.timetravel.frames import Frame, load_frame
from langgraph_aerospike.timetravel.references import Ref, ThreadTree, resolve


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
    """What the nodes in `next` raised."""
    pending: tuple[Change, ...]
    """What finished nodes wrote, while the step that they are part of is not over."""
    subgraphs: tuple[str, ...]
    """The last checkpoint of each subgraph that was called from here."""
    unknown: tuple[str, ...]
    """Channels that cannot be read without the graph that wrote them."""


@dataclass(frozen=True)
class Branch:
    """One line of a thread's history, named by its newest checkpoint."""

    ref: str
    """Its tip."""
    config: RunnableConfig = field(repr=False)
    step: int | None
    time: datetime
    fork_point: str | None
    """The nearest ancestor with more than one child."""
    is_head: bool


@dataclass(frozen=True)
class Diff:
    """What differs between the states at two checkpoints."""

    before: str | None
    after: str
    diverged_at: str | None
    """The newest checkpoint that both descend from."""
    changes: tuple[Change, ...]
    unknown: tuple[str, ...]
    """Channels that were not compared, for want of the graph that wrote them."""


class History:
    """Reads threads, through their graph if there is one."""

    def __init__(self, saver: AerospikeSaver, graph: Any = None) -> None:
        self.saver = saver
        self.graph = graph

    def log(self, ref: Ref, *, all_branches: bool = False) -> list[LogEntry]:
        thread, start = resolve(self.saver, ref)
        chosen = thread.within(start.namespace) if all_branches else list(thread.lineage(start))
        return [entry for entry, _ in self._entries(thread, chosen)]

    def show(self, ref: Ref) -> tuple[LogEntry, Frame]:
        thread, checkpoint = resolve(self.saver, ref)
        return next(self._entries(thread, [checkpoint]))

    def branches(self, ref: Ref) -> list[Branch]:
        thread, _ = resolve(self.saver, ref)
        root = thread.within("")
        return [
            Branch(
                thread.ref(tip),
                thread.config(tip),
                tip.metadata.get("step"),
                datetime.fromisoformat(tip.time),
                next((thread.ref(c) for c in thread.lineage(tip) if thread.children(c) > 1), None),
                is_head=tip is root[0],
            )
            for tip in root
            if tip is root[0] or not thread.children(tip)
        ]

    def find(self, ref: Ref, predicate: Callable[[Any], object]) -> RunnableConfig | None:
        thread, tip = resolve(self.saver, ref)
        frame_of = self.frames(thread)
        for checkpoint in reversed(list(thread.lineage(tip))):
            values = frame_of(checkpoint).values
            try:
                if values is not None and predicate(values):
                    return thread.config(checkpoint)
            except LookupError:
                # Early states lack keys and items. What even the last one lacks is a mistake.
                if checkpoint is tip:
                    raise
        return None

    def diff(self, a: Ref, b: Ref | None = None) -> Diff:
        thread, after = resolve(self.saver, a if b is None else b)
        old_thread, before = (thread, thread.parent(after)) if b is None else resolve(self.saver, a)
        new = self.frames(thread)(after)
        old = self.frames(old_thread)(before) if before else None
        # A fork into another thread keeps its ids, so this finds its origin too.
        ancestors = {checkpoint.id for checkpoint in thread.lineage(after)}
        common = next((c for c in old_thread.lineage(before) if c.id in ancestors), None)
        return Diff(
            old_thread.ref(before) if before else None,
            thread.ref(after),
            old_thread.ref(common) if common else None,
            *_compare(old, new),
        )

    def frames(self, thread: ThreadTree) -> Callable[[Outline], Frame]:
        counters = (c.metadata.get(DELTA_COUNTERS, ()) for c in thread.checkpoints)
        deltas = {channel for counter in counters for channel in counter}
        return lambda checkpoint: load_frame(
            self.saver, self.graph, thread.config(checkpoint), deltas
        )

    def _entries(
        self, thread: ThreadTree, chosen: list[Outline]
    ) -> Iterator[tuple[LogEntry, Frame]]:
        frame_of = self.frames(thread)
        called = _subgraph_tips(thread)
        moved_on = {
            c.parent for c in thread.checkpoints if c.metadata.get("source") in ("loop", "input")
        }
        # Only two states are held at a time: a checkpoint's parent is mostly the next one.
        parent, old = None, None
        for checkpoint in chosen:
            new = old if old and parent is checkpoint else frame_of(checkpoint)
            parent = thread.parent(checkpoint)
            old = frame_of(parent) if parent else None
            changed, unknown = _compare(old, new)
            is_open = checkpoint.id not in moved_on
            yield (
                LogEntry(
                    ref=thread.ref(checkpoint),
                    config=thread.config(checkpoint),
                    parent=thread.ref(parent) if parent else None,
                    step=checkpoint.metadata.get("step"),
                    time=datetime.fromisoformat(checkpoint.time),
                    source=checkpoint.metadata.get("source"),
                    ran=nodes_that_ran(old, new),
                    changes=(*changed, *_raw_writes(old, new, unknown)),
                    next=new.next,
                    interrupts=new.interrupts() if is_open else (),
                    errors=new.errors(),
                    pending=tuple(
                        Change(c, "written", after=v) for c, v in new.outputs() if is_open
                    ),
                    answers=new.answers(),
                    subgraphs=tuple(called.get(checkpoint.id, ())),
                    unknown=new.unknown,
                ),
                new,
            )


def nodes_that_ran(old: Frame | None, new: Frame) -> tuple[str, ...]:
    metadata = new.saved.metadata
    if metadata.get("source") != "loop":
        return ()
    if old and old.saved.metadata.get("step") == metadata.get("step", 0) - 1:
        return old.next
    # With durability="exit", or after a prune, one checkpoint stands for many steps.
    before = old.saved.checkpoint["versions_seen"] if old else {}
    seen = new.saved.checkpoint["versions_seen"].items()
    return tuple(n for n, read in seen if read and read != before.get(n) and not n.startswith("__"))


def _compare(old: Frame | None, new: Frame) -> tuple[tuple[Change, ...], tuple[str, ...]]:
    unknown = tuple(sorted({*new.unknown, *(old.unknown if old else ())}))
    before, after = old.values if old else {}, new.values
    if unknown:
        before, after = ({c: s[c] for c in s if c not in unknown} for s in (before, after))
    return tuple(changes(before, after)), unknown


def _raw_writes(old: Frame | None, new: Frame, channels: tuple[str, ...]) -> Iterator[Change]:
    before = old.saved.checkpoint["channel_versions"] if old else {}
    after = new.saved.checkpoint["channel_versions"]
    for channel in channels:
        if old is None or before.get(channel) == after.get(channel):
            continue
        if channel in new.unknown:
            yield from (Change(c, "written", after=v) for c, v in old.outputs() if c == channel)
        else:
            # A snapshot. The parent's writes may be those of another branch.
            yield Change(channel, "changed")


def _subgraph_tips(thread: ThreadTree) -> dict[str, list[str]]:
    """Map each checkpoint id to the last checkpoints of the subgraphs that it called."""
    tips: dict[tuple[str, str], str] = {}
    for checkpoint in thread.checkpoints:
        if callers := checkpoint.metadata.get("parents"):
            tips.setdefault(
                (callers[max(callers, key=len)], checkpoint.namespace), thread.ref(checkpoint)
            )
    called: dict[str, list[str]] = {}
    for (caller, _), ref in tips.items():
        called.setdefault(caller, []).append(ref)
    return called
