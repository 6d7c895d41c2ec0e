"""A thread a page at a time, so that looking at a long one costs about what a short one does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile

from langgraph_aerospike.checkpoints import Outline
from langgraph_aerospike.timetravel.chat.conversation import Utterance, said_in
from langgraph_aerospike.timetravel.frames import Frame, Frames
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
    branch: list[str]
    """The refs of that branch, from its tip back to this page."""
    tip: Outline
    tips: dict[str, Outline]
    """Of the branches that were read, by ref. The head is first."""
    earlier: str | None
    later: str | None
    """The nearest refs on the pages beside this one."""

    @property
    def head(self) -> str:
        return next(iter(self.tips))

    @cached_property
    def after_chosen(self) -> set[str]:
        return set(self.branch[: self.branch.index(self.chosen.ref)])

    @property
    def after_page(self) -> str | None:
        """The branch's first step beyond this page."""
        end = self.branch.index(self.story.steps[-1].ref)
        return self.branch[end - 1] if end else None


def excerpt(
    frames: Frames, chosen: Outline, tip: Outline | None, *, all_branches: bool, is_centred: bool
) -> Excerpt:
    """`tip` says which branch to follow from `chosen`. By default it is the newest.

    What is older than the page is not read, unless `all_branches` asks for the tips there.
    Pages are counted from the head, unless `is_centred` asks for the steps around `chosen`.
    """
    tree = frames.tree
    older = tree.within(chosen.namespace)
    newest_first = [*takewhile(lambda c: c.id != chosen.id, older), chosen]
    position = len(newest_first) - 1
    above = min(position, STEPS_ON_A_PAGE // 2) if is_centred else position % STEPS_ON_A_PAGE
    newest_first += islice(older, None if all_branches else STEPS_ON_A_PAGE - above)
    start = position - above
    page = newest_first[start : start + STEPS_ON_A_PAGE]
    later = descendants(chosen, newest_first[:position])
    tip = tip if tip and tip.id in later else later[max(later)]
    reached = (c for c in tree.lineage(tip) if c.id <= page[0].id)
    branch = [*islice(reached, STEPS_ON_A_PAGE)][::-1]

    wanted = {c.id: c for c in (*page, *branch)}
    loaded = {s[1].outline.id: s for s in frames.steps([wanted[name] for name in sorted(wanted)])}
    entries = {name: entry_of(tree, *step) for name, step in loaded.items()}
    said = said_in(frames, [loaded[c.id] for c in branch])
    parents = {c.parent for c in newest_first}
    return Excerpt(
        chosen=entries[chosen.id],
        frame=loaded[chosen.id][1],
        steps=[entries[c.id] for c in reversed(page)],
        story=Story(tree.id, [entries[c.id] for c in branch], said),
        branch=[*map(tree.ref, takewhile(lambda c: c.id >= branch[0].id, tree.lineage(tip)))],
        tip=tip,
        tips={tree.ref(c): c for c in newest_first if c is newest_first[0] or c.id not in parents},
        earlier=next(map(tree.ref, newest_first[start + STEPS_ON_A_PAGE :]), None),
        later=tree.ref(newest_first[start - 1]) if start else None,
    )


def story(frames: Frames, branch: Sequence[Outline], *, from_the_end: bool) -> Story:
    """Tell the first or the last page of a branch, which comes oldest first."""
    told = branch[-STEPS_ON_A_PAGE:] if from_the_end else branch[:STEPS_ON_A_PAGE]
    steps = list(frames.steps(told))
    entries = [entry_of(frames.tree, *step) for step in steps]
    said = said_in(frames, steps) if steps else []
    return Story(frames.tree.id, entries, said, len(branch) - len(told))


def descendants(checkpoint: Outline, newer: Iterable[Outline]) -> dict[str, Outline]:
    found = {checkpoint.id: checkpoint}
    for other in sorted(newer, key=lambda c: c.id):
        if other.parent in found:
            found[other.id] = other
    return found
