"""A thread a page at a time, so that looking at a long one costs about what a short one does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from langgraph_aerospike.checkpoints.model import Outline
from langgraph_aerospike.timetravel.conversation import Utterance, said_in
from langgraph_aerospike.timetravel.frames import Frame, Frames
from langgraph_aerospike.timetravel.history import common_ancestor
from langgraph_aerospike.timetravel.references import Place, ThreadTree
from langgraph_aerospike.timetravel.steps import LogEntry, entry_of

STEPS_ON_A_PAGE = 48


@dataclass(frozen=True)
class Story:
    """A stretch of one branch, oldest first."""

    thread_id: str
    steps: list[LogEntry]
    said: list[Utterance]
    left_out: int = 0
    """How many more steps there were to tell."""


@dataclass(frozen=True)
class Excerpt:
    """The page of a namespace's checkpoints that one of them is on."""

    chosen: LogEntry
    frame: Frame
    steps: list[LogEntry]
    """Of every branch, oldest first."""
    story: Story
    """The branch that ends at `tip`, as far as this page reaches."""
    tip: Outline
    tips: list[Outline]
    """The head first."""
    earlier: Outline | None
    later: Outline | None


def excerpt(thread: ThreadTree, graph: Any, chosen: Outline, tip: Outline | None) -> Excerpt:
    """`tip` says which branch to follow from `chosen`. By default it is the newest."""
    newest_first = [c for c in thread.checkpoints if c.namespace == chosen.namespace]
    position = next(n for n, c in enumerate(newest_first) if c.id == chosen.id)
    start = position - position % STEPS_ON_A_PAGE
    page = newest_first[start : start + STEPS_ON_A_PAGE]
    descendants = _descendants(chosen, newest_first[:position])
    tip = tip if tip and tip.id in descendants else descendants[max(descendants)]
    reached = (c for c in thread.lineage(tip) if c.id <= page[0].id)
    branch = [*islice(reached, STEPS_ON_A_PAGE)][::-1]

    frames = Frames(thread, graph)
    wanted = {c.id: c for c in (*page, *branch)}
    loaded = {s[1].outline.id: s for s in frames.steps([wanted[name] for name in sorted(wanted)])}
    entries = {name: entry_of(thread, *step) for name, step in loaded.items()}
    said = said_in(thread, frames, [loaded[c.id] for c in branch])
    parents = {c.parent for c in newest_first}
    return Excerpt(
        chosen=entries[chosen.id],
        frame=loaded[chosen.id][1],
        steps=[entries[c.id] for c in reversed(page)],
        story=Story(thread.id, [entries[c.id] for c in branch], said),
        tip=tip,
        tips=[c for c in newest_first if c is newest_first[0] or c.id not in parents],
        earlier=next(iter(newest_first[start + STEPS_ON_A_PAGE :]), None),
        later=newest_first[start - 1] if start else None,
    )


def story_until(thread: ThreadTree, graph: Any, tip: Outline) -> Story:
    """Tell the last steps that led to a checkpoint."""
    lineage = [*thread.lineage(tip)][::-1]
    return _story(thread, graph, lineage[-STEPS_ON_A_PAGE:], len(lineage))


def stories_since_parting(left: Place, right: Place, graph: Any) -> tuple[Story, Story]:
    """Tell the first steps that each side took after the last checkpoint that they share."""
    common = common_ancestor(left[0].lineage(left[1]), right[0].lineage(right[1]))

    def story(thread: ThreadTree, tip: Outline) -> Story:
        own = [*takewhile(lambda c: not common or c.id != common.id, thread.lineage(tip))][::-1]
        return _story(thread, graph, own[:STEPS_ON_A_PAGE], len(own))

    return story(*left), story(*right)


def _story(thread: ThreadTree, graph: Any, stretch: Sequence[Outline], total: int) -> Story:
    frames = Frames(thread, graph)
    steps = list(frames.steps(stretch))
    said = said_in(thread, frames, steps) if steps else []
    return Story(thread.id, [entry_of(thread, *step) for step in steps], said, total - len(steps))


def _descendants(checkpoint: Outline, newer: Iterable[Outline]) -> dict[str, Outline]:
    found = {checkpoint.id: checkpoint}
    for other in sorted(newer, key=lambda c: c.id):
        if other.parent in found:
            found[other.id] = other
    return found
