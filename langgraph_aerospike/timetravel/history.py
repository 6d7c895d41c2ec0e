"""The one read model of a thread's past. `TimeTravel` and the command are both thin over it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby, islice, takewhile, zip_longest
from operator import attrgetter
from typing import Any

from langchain_core.runnables import RunnableConfig

from langgraph_aerospike import arguments, compat
from langgraph_aerospike.checkpoints.model import Outline
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.reports import Progress, ThreadInfo
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.timetravel.changes import Change
from langgraph_aerospike.timetravel.checkout import checkout
from langgraph_aerospike.timetravel.conversation import Utterance, conversation
from langgraph_aerospike.timetravel.forking import Fork
from langgraph_aerospike.timetravel.frames import Frame, Frames
from langgraph_aerospike.timetravel.phrases import Phrase
from langgraph_aerospike.timetravel.references import Ref, ThreadTree, resolve
from langgraph_aerospike.timetravel.steps import LogEntry, compare, entry_of

# A run's input takes one checkpoint that changes nothing, and a fork can add another.
_STEPS_TO_FIRST_CHANGE = 4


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
    first_steps: tuple[LogEntry, ...] = ()
    """If both went on from there, the first step of each that changed something."""


class History:
    """Reads and forks threads, through their graph if there is one."""

    def __init__(self, saver: AerospikeSaver, graph: Any = None) -> None:
        self.saver = saver
        self.graph = graph

    def log(
        self,
        ref: Ref,
        *,
        all_branches: bool | None = False,
        limit: int | None = None,
        before: Ref | None = None,
        grep: str | None = None,
    ) -> list[LogEntry]:
        """With `all_branches=None`, a bare thread id means all of them, and any other ref one."""
        limit = None if limit is None else arguments.whole_number("limit", limit, 0)
        phrase = None if grep is None else Phrase(grep)
        thread, tip = self._resolve(ref)
        last = self._last_of_page(thread, tip, before) if before is not None else None
        if all_branches or (all_branches is None and ref == thread.id):
            chosen = thread.within(tip.namespace, last.id if last else "")
        else:
            chosen = thread.lineage(thread.parent(last) if last else tip)
        frames, size = Frames(thread, self.graph), limit
        found: list[LogEntry] = []
        while (limit is None or len(found) < limit) and (page := list(islice(chosen, size))):
            entries = [
                entry_of(thread, old, new)
                for old, new in frames.steps(page[::-1])
                if phrase is None or phrase.is_in_step(frames, old, new)
            ]
            found += reversed(entries)
            size = size and 4 * size
        return found[:limit]

    def show(self, ref: Ref) -> tuple[LogEntry, Frame]:
        thread, checkpoint = self._resolve(ref)
        old, new = next(Frames(thread, self.graph).steps([checkpoint]))
        return entry_of(thread, old, new), new

    def branches(self, ref: Ref) -> list[Branch]:
        thread, _ = self._resolve(ref)
        root = list(thread.within(""))
        children = Counter(checkpoint.parent for checkpoint in root)
        return [
            Branch(
                thread.ref(tip),
                thread.config(tip),
                tip.metadata.get("step"),
                datetime.fromisoformat(tip.time),
                next((thread.ref(c) for c in thread.lineage(tip) if children[c.id] > 1), None),
                is_head=tip is root[0],
            )
            for tip in root
            if tip is root[0] or not children[tip.id]
        ]

    def find(self, ref: Ref, predicate: Callable[[Any], object]) -> RunnableConfig | None:
        thread, tip = self._resolve(ref)
        for _, frame in Frames(thread, self.graph).steps([*thread.lineage(tip)][::-1]):
            try:
                if frame.values is not None and predicate(frame.own_values()):
                    return thread.config(frame.outline)
            except LookupError:
                # Early states lack keys and items. What even the last one lacks is a mistake.
                if frame.outline.id == tip.id:
                    raise
        return None

    def diff(self, a: Ref, b: Ref | None = None) -> Diff:
        thread, after = self._resolve(a if b is None else b)
        frames = Frames(thread, self.graph)
        if b is None:
            old, new = next(frames.steps([after]))
            parent = thread.ref(old.outline) if old else None
            return Diff(parent, thread.ref(after), parent, *compare(old, new))
        old_thread, before = self._resolve(a)
        old_frames = frames if old_thread.id == thread.id else Frames(old_thread, self.graph)
        common = common_ancestor(old_thread.lineage(before), thread.lineage(after))
        first_steps = []
        if common and common.id not in (before.id, after.id):
            sides = (old_thread, old_frames, before), (thread, frames, after)
            first_steps = [_first_step(*side, common) for side in sides]
        return Diff(
            old_thread.ref(before),
            thread.ref(after),
            old_thread.ref(common) if common else None,
            *compare(old_frames.at(before), frames.at(after)),
            tuple(first_steps),
        )

    def messages(self, ref: Ref) -> list[Utterance]:
        thread, tip = self._resolve(ref)
        return conversation(thread, Frames(thread, self.graph), tip)

    def mentioning(
        self, threads: Sequence[ThreadInfo], phrase: Phrase, progress: Progress
    ) -> Iterator[ThreadInfo]:
        """Yield the threads in which any step has the phrase, on any branch or in any subgraph."""
        for done, thread in enumerate(threads):
            progress(done, len(threads))
            if self._mentions(thread.thread_id, phrase):
                yield thread

    def _mentions(self, thread_id: str, phrase: Phrase) -> bool:
        thread = ThreadTree(self._reading_saver(), thread_id)
        frames = Frames(thread, self.graph)
        return any(
            phrase.is_in_step(frames, old, new)
            for _, checkpoints in groupby(thread.checkpoints, attrgetter("namespace"))
            for old, new in frames.steps([*checkpoints][::-1])
        )

    def ttl(self, ref: Ref) -> timedelta | None:
        """Return the ttl of the saver that last wrote a thread."""
        seconds = self._resolve(ref)[0].reader.ttl
        return timedelta(seconds=seconds) if seconds else None

    def fork(
        self, ref: Ref, values: Any, as_node: str | None, thread_id: arguments.Id | None
    ) -> Fork:
        """Check and plan a fork. Nothing is stored until it is made."""
        saver = self._reading_saver()
        return Fork(saver, self.graph, resolve(saver, ref), values, as_node, thread_id)

    def checkout(self, ref: Ref) -> RunnableConfig:
        if self.graph is None:
            raise UsageError("A checkout goes through the graph. Pass --graph module:name.")
        saver = self._reading_saver()
        return checkout(saver, self.graph, resolve(saver, ref))

    def _resolve(self, ref: Ref) -> tuple[ThreadTree, Outline]:
        return resolve(self._reading_saver(), ref)

    def _reading_saver(self) -> AerospikeSaver:
        saver: AerospikeSaver = compat.with_allowlists(self.saver, self.graph)
        return saver

    def _last_of_page(self, thread: ThreadTree, tip: Outline, before: Ref) -> Outline:
        other, last = self._resolve(before)
        if (other.id, last.namespace) != (thread.id, tip.namespace):
            raise UsageError(
                f"{other.ref(last)} is not in the log of {thread.ref(tip)}. "
                "As `before`, pass the last entry of the page before."
            )
        return last


def common_ancestor(left: Iterator[Outline], right: Iterator[Outline]) -> Outline | None:
    """Walk back on both sides in turn. A fork into another thread keeps its ancestors' ids."""
    seen: set[str] = set()
    for pair in zip_longest(left, right):
        for checkpoint in filter(None, pair):
            if checkpoint.id in seen:
                return checkpoint
            seen.add(checkpoint.id)
    return None


def _first_step(thread: ThreadTree, frames: Frames, tip: Outline, common: Outline) -> LogEntry:
    since = [*takewhile(lambda c: c.id != common.id, thread.lineage(tip))][::-1]
    entries = [entry_of(thread, *step) for step in frames.steps(since[:_STEPS_TO_FIRST_CHANGE])]
    return next((entry for entry in entries if entry.changes), entries[0])
