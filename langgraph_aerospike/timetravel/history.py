"""One thread, as seen from one of its checkpoints: all that a tool may ask of it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import groupby, islice, takewhile, zip_longest
from operator import attrgetter
from typing import Any, Self

from langchain_core.runnables import RunnableConfig

from langgraph_aerospike import arguments, schedules
from langgraph_aerospike.checkpoints import Outline, Threads
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.options import whole_number
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.timetravel import excerpts
from langgraph_aerospike.timetravel.chat.conversation import Utterance, said_in
from langgraph_aerospike.timetravel.chat.phrases import Phrase
from langgraph_aerospike.timetravel.differences import Change
from langgraph_aerospike.timetravel.excerpts import Excerpt, Story
from langgraph_aerospike.timetravel.fork.checkout import checkout
from langgraph_aerospike.timetravel.fork.finished import require_stored_steps
from langgraph_aerospike.timetravel.fork.fork import Fork
from langgraph_aerospike.timetravel.frames import Frame, Frames
from langgraph_aerospike.timetravel.replay.likeness import with_alike_messages
from langgraph_aerospike.timetravel.replay.recording import Recording
from langgraph_aerospike.timetravel.settings import settings_to_hand_on
from langgraph_aerospike.timetravel.steps import LogEntry, compare, entry_of
from langgraph_aerospike.timetravel.subgraph_calls import SubgraphCall, described
from langgraph_aerospike.timetravel.tree import ThreadTree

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


@dataclass(frozen=True, repr=False, eq=False)
class History:
    """A thread, its graph if there is one, and the checkpoint that was named: the `tip`.

    `Histories` opens one. It reads from one snapshot of the thread, and no more than is asked for.
    """

    tip: Outline
    _frames: Frames
    _saver: AerospikeSaver
    _threads: Threads

    # What it is

    @property
    def thread_id(self) -> str:
        return self._tree.id

    @property
    def ref(self) -> str:
        return self._tree.ref(self.tip)

    @property
    def config(self) -> RunnableConfig:
        return self._tree.config(self.tip)

    @property
    def is_head(self) -> bool:
        return self.tip == self._tree.head()

    @property
    def has_graph(self) -> bool:
        return self._frames.graph is not None

    @property
    def graph(self) -> Any:
        """The graph or the subgraph that the tip is in, if it is known."""
        return self._frames.graph_of(self.tip)

    def has_foreign_graph(self) -> bool:
        graph, reader = self._frames.graph, self._tree.reader
        if graph is None or not (head := self._tree.head()):
            return False
        # A page about an early step should not have to load the head's long conversation.
        is_known = not reader.nodes_seen(head).isdisjoint(graph.nodes)
        return not is_known and schedules.is_foreign(graph, reader.load(head))

    # The same thread, seen otherwise

    def without_graph(self) -> Self:
        return replace(self, _frames=Frames(self._tree, None))

    def matching(self, selector: str) -> list[Self]:
        """Find checkpoints by their step in the tip's graph, by their id's end, or as `head`."""
        found = self._tree.matching(selector, self.tip.namespace)
        return [replace(self, tip=checkpoint) for checkpoint in found]

    def caller(self) -> Self | None:
        """Return the checkpoint whose step called the subgraph that the tip is in."""
        if not (callers := self.tip.metadata.get("parents")):
            return None
        innermost = max(callers, key=len)
        found = self._tree.get(innermost, callers[innermost])
        return replace(self, tip=found) if found else None

    def in_root(self) -> Self:
        """Return the root graph's checkpoint: the tip, or the one whose step it is inside of."""
        caller = self.caller() if self.tip.namespace else None
        return caller.in_root() if caller else self

    def newest_descendant(self) -> Self:
        later = excerpts.descendants(self.tip, self._tree.reader.newer(self.tip, 0))
        return replace(self, tip=later[max(later)])

    def end_of_run(self) -> Self:
        """Return the last checkpoint of the run that went on from the tip."""
        later = History._since(self.newest_descendant(), self)
        run = takewhile(lambda checkpoint: checkpoint.metadata.get("source") == "loop", later)
        return replace(self, tip=[self.tip, *run][-1])

    def count_later_inputs(self) -> int:
        later = History._since(self.newest_descendant(), self)
        return sum(checkpoint.metadata.get("source") == "input" for checkpoint in later)

    def parting_from(self, other: Self) -> Self | None:
        """Return the newest checkpoint that both tips descend from, in this thread."""
        # A fork into another thread keeps its ancestors' ids.
        seen: set[str] = set()
        for pair in zip_longest(self._tree.lineage(self.tip), other._tree.lineage(other.tip)):
            for checkpoint in filter(None, pair):
                if checkpoint.id in seen:
                    return replace(self, tip=checkpoint)
                seen.add(checkpoint.id)
        return None

    def beside(self, other: Self) -> Self:
        """Read through `other` if it is the same thread, so that what they share is read once."""
        return replace(other, tip=self.tip) if other.thread_id == self.thread_id else self

    # Reading

    def frame(self) -> Frame:
        """Return the state at the tip."""
        return self._frames.at(self.tip)

    def step(self) -> tuple[LogEntry, Frame]:
        """Return the step that led to the tip, and the state there."""
        old, new = next(self._frames.steps([self.tip]))
        return entry_of(self._tree, old, new), new

    def log(
        self,
        *,
        all_branches: bool = False,
        limit: int | None = None,
        before: Self | None = None,
        grep: str | None = None,
    ) -> list[LogEntry]:
        limit = None if limit is None else whole_number("limit", limit, 0)
        phrase = None if grep is None else Phrase(grep)
        tree, frames, namespace = self._tree, self._frames, self.tip.namespace
        if before and (before.thread_id, before.tip.namespace) != (tree.id, namespace):
            raise UsageError(
                f"{before.ref} is not in the log of {self.ref}. "
                "As `before`, pass the last entry of the page before."
            )
        if all_branches:
            chosen = tree.within(namespace, before.tip.id if before else "")
        else:
            chosen = tree.lineage(tree.parent(before.tip) if before else self.tip)
        found: list[LogEntry] = []
        size = limit
        while (limit is None or len(found) < limit) and (page := list(islice(chosen, size))):
            entries = [
                entry_of(tree, old, new)
                for old, new in frames.steps(page[::-1])
                if phrase is None or phrase.is_in_step(frames, old, new)
            ]
            found += reversed(entries)
            size = size and 4 * size
        return found[:limit]

    def branches(self) -> list[Branch]:
        tree = self._tree
        root = list(tree.within(""))
        children = Counter(checkpoint.parent for checkpoint in root)
        return [
            Branch(
                tree.ref(tip),
                tree.config(tip),
                tip.metadata.get("step"),
                datetime.fromisoformat(tip.time),
                next((tree.ref(c) for c in tree.lineage(tip) if children[c.id] > 1), None),
                is_head=tip is root[0],
            )
            for tip in root
            if tip is root[0] or not children[tip.id]
        ]

    def find(self, predicate: Callable[[Any], object]) -> RunnableConfig | None:
        for _, frame in self._frames.steps(self._since(None)):
            try:
                if frame.values is not None and predicate(frame.own_values()):
                    return self._tree.config(frame.outline)
            except LookupError:
                # Early states lack keys and items. What even the last one lacks is a mistake.
                if frame.outline.id == self.tip.id:
                    raise
        return None

    def diff(self, earlier: Self | None = None) -> Diff:
        """Compare another checkpoint with the tip. By default that is the tip's parent."""
        if earlier is None:
            old, new = next(self._frames.steps([self.tip]))
            parent = self._tree.ref(old.outline) if old else None
            return Diff(parent, self.ref, parent, *compare(old, new))
        earlier = earlier.beside(self)
        common = earlier.parting_from(self)
        first_steps: tuple[LogEntry, ...] = ()
        if common and common.tip.id not in (earlier.tip.id, self.tip.id):
            first_steps = earlier.first_change_since(common), self.first_change_since(common)
        old, new = earlier.frame(), self.frame()
        channels = with_alike_messages(old.channels, new.channels)
        values = channels if old.values is old.channels else old.values
        differences = compare(replace(old, channels=channels, values=values), new)
        return Diff(
            earlier.ref, self.ref, common.ref if common else None, *differences, first_steps
        )

    def first_change_since(self, start: Self) -> LogEntry:
        steps = self._frames.steps(self._since(start)[:_STEPS_TO_FIRST_CHANGE])
        entries = [entry_of(self._tree, *step) for step in steps]
        return next((entry for entry in entries if entry.changes), entries[0])

    def messages(self) -> list[Utterance]:
        return said_in(self._frames, self._frames.steps(self._since(None)))

    def said_at_tip(self) -> list[Utterance]:
        return said_in(self._frames, self._frames.steps([self.tip]))

    def mentions(self, phrase: Phrase) -> Iterator[LogEntry]:
        """Yield the steps that have the phrase, on any branch and then in any subgraph."""
        for _, checkpoints in groupby(self._tree.checkpoints, attrgetter("namespace")):
            for old, new in self._frames.steps([*checkpoints][::-1]):
                if phrase.is_in_step(self._frames, old, new):
                    yield entry_of(self._tree, old, new)

    def subgraph_call(self, ref: str) -> SubgraphCall:
        """Describe the call whose last checkpoint a log entry names."""
        calls = self._tree.in_subgraphs
        return described(self._frames, next(c for c in calls if self._tree.ref(c) == ref))

    # Reading a page at a time

    def excerpt(
        self, following: Self | None, *, all_branches: bool = False, is_centred: bool = False
    ) -> Excerpt:
        """Return the page that the tip is on. By default the newest branch from there is told."""
        tip = following.tip if following else None
        return excerpts.excerpt(
            self._frames, self.tip, tip, all_branches=all_branches, is_centred=is_centred
        )

    def last_steps(self) -> Story:
        return excerpts.story(self._frames, self._since(None), from_the_end=True)

    def first_steps_since(self, parting: Self | None) -> Story:
        return excerpts.story(self._frames, self._since(parting), from_the_end=False)

    # Going on

    def config_to_go_on(self) -> RunnableConfig:
        """Return the thread's config, with the settings that are stored for its last run."""
        settings = settings_to_hand_on(self._tree, self.tip)
        return {"configurable": {**settings, "thread_id": self.thread_id}}

    def recording(self, since: str = "") -> Recording:
        return Recording(self._frames, self.tip, since)

    def require_stored_steps(self, values: Any) -> None:
        require_stored_steps(self._frames, self.tip, values)

    def fork(
        self,
        values: Any,
        as_node: str | None,
        thread_id: arguments.Id | None,
        *,
        keeps_results: bool = True,
    ) -> Fork:
        """Check and plan a fork. Nothing is stored until it is made."""
        place = (self._saver, self._threads, self._frames, self.tip)
        return Fork(*place, values, as_node, thread_id, keeps_results=keeps_results)

    def checkout(self, *, always: bool = False) -> RunnableConfig:
        return checkout(self._saver, self._frames, self.tip, always=always)

    @property
    def _tree(self) -> ThreadTree:
        return self._frames.tree

    def _since(self, start: Self | None) -> list[Outline]:
        """Return the checkpoints after `start` that led to the tip, oldest first."""
        end = start.tip.id if start else None
        return [*takewhile(lambda c: c.id != end, self._tree.lineage(self.tip))][::-1]
