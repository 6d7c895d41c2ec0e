"""A thread's steps as a tree: a row for each step, and a lane for each branch."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from langgraph_aerospike.timetravel import LogEntry


class StepRow(NamedTuple):
    """A step, and the lanes beside it. A lane is named by the ref of its newest step."""

    step: LogEntry
    lane: str
    joining: list[str]
    """The other lanes that branched off at this step, and so end here."""
    lanes: dict[str, str | None]
    """From left to right, each with the step that it leads to. `None` if it has ended."""


def rows(
    newest_first: Iterable[LogEntry], parent_of: Callable[[LogEntry], str | None]
) -> Iterator[StepRow]:
    """Go from the newest back, so that the head's branch is the straight one."""
    lanes: dict[str, str | None] = {}
    for step in newest_first:
        own, *joining = [lane for lane, ref in lanes.items() if ref == step.ref] or [step.ref]
        lanes[own] = step.ref
        yield StepRow(step, own, joining, dict(lanes))
        for lane in joining:
            del lanes[lane]
        lanes[own] = parent_of(step)
        while lanes and lanes[next(reversed(lanes))] is None:
            lanes.popitem()


def eventful(steps: Sequence[LogEntry], has_news: Callable[[LogEntry], object]) -> list[LogEntry]:
    """Leave out the steps in which nothing happened, unless a branch starts or ends there."""
    children = Counter(step.parent for step in steps)
    return [
        step
        for step in steps
        if children[step.ref] != 1
        or step.source == "update"
        or any(
            (
                has_news(step),
                step.interrupts,
                step.answers,
                step.failures,
                step.pending,
                step.called,
            )
        )
    ]
