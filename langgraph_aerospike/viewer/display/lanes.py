"""Laying out a page of steps as a tree: a row for each step, and a lane for each branch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from langgraph_aerospike.timetravel.steps import LogEntry
from langgraph_aerospike.viewer.display.labels import told_changes

_ROW = 48
"""The height of a row in pixels, which thread.css has too."""
_LANE = 16
_WIDEST = 112


@dataclass(frozen=True)
class Drawing:
    """Steps, oldest first, with the dots and lines that stand beside them."""

    steps: list[LogEntry]
    dots: dict[str, tuple[float, float]]
    lines: list[tuple[str, str]]
    """Each as the ref of the step that it leads to, and an SVG path."""
    width: float
    height: int


def eventful(steps: Sequence[LogEntry], chosen: str) -> list[LogEntry]:
    """Leave out the steps in which nothing happened, unless a branch starts or ends there."""
    children = Counter(step.parent for step in steps)
    return [
        step
        for step in steps
        if step.ref == chosen
        or children[step.ref] != 1
        or step.source == "update"
        or any((told_changes(step), step.interrupts, step.answers, step.errors, step.called))
    ]


def draw(every: Sequence[LogEntry], shown: list[LogEntry]) -> Drawing:
    rows = {step.ref: row for row, step in enumerate(shown)}
    # A step whose parent is not shown hangs from its nearest ancestor that is.
    parents: dict[str | None, str | None] = {}
    for step in every:
        is_shown = step.parent in rows
        parents[step.ref] = step.parent if is_shown else parents.get(step.parent, step.parent)
    lanes = _lanes(shown, parents)
    count = max(lanes.values()) + 1
    spacing = min(_LANE, _WIDEST / count)
    dots = {ref: (_LANE + spacing * lanes[ref], _ROW * (row + 0.5)) for ref, row in rows.items()}
    lines = [
        # A parent on an earlier page is above the top.
        (ref, _line(*dots.get(parent, (x, -_ROW)), x, y))
        for ref, (x, y) in dots.items()
        if (parent := parents[ref])
    ]
    return Drawing(shown, dots, lines, 2 * _LANE + spacing * (count - 1), _ROW * len(shown))


def _line(from_x: float, from_y: float, x: float, y: float) -> str:
    """Curve over to the child's lane within one row, and then go straight down."""
    third, two_thirds, joint = (from_y + _ROW * share for share in (0.3, 0.6, 0.9))
    return f"M{from_x:g} {from_y:g}C{from_x:g} {two_thirds:g} {x:g} {third:g} {x:g} {joint:g}V{y:g}"


def _lanes(steps: Sequence[LogEntry], parents: dict[str | None, str | None]) -> dict[str, int]:
    """Go from the newest back, so that the head's branch is the straight one."""
    lanes: dict[str, int] = {}
    # For each lane in use, the step that it leads up to.
    awaited: dict[int, str | None] = {}
    for step in reversed(steps):
        joining = [lane for lane, ref in awaited.items() if ref == step.ref]
        free = (lane for lane in range(len(awaited) + 1) if lane not in awaited)
        lanes[step.ref] = min(joining or free)
        for lane in joining:
            del awaited[lane]
        if parents[step.ref]:
            awaited[lanes[step.ref]] = parents[step.ref]
    return lanes
