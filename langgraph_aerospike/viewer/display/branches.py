"""The dots and lines that stand beside a page of steps."""

from collections.abc import Sequence
from dataclasses import dataclass

from langgraph_aerospike.presentation import rows
from langgraph_aerospike.timetravel import LogEntry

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


def draw(every: Sequence[LogEntry], shown: list[LogEntry]) -> Drawing:
    positions = {step.ref: row for row, step in enumerate(shown)}
    # A step whose parent is not shown hangs from its nearest ancestor that is.
    parents: dict[str | None, str | None] = {}
    for step in every:
        is_shown = step.parent in positions
        parents[step.ref] = step.parent if is_shown else parents.get(step.parent, step.parent)
    columns = _columns(shown, parents)
    count = max(columns.values()) + 1
    spacing = min(_LANE, _WIDEST / count)
    dots = {
        ref: (_LANE + spacing * columns[ref], _ROW * (row + 0.5)) for ref, row in positions.items()
    }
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


def _columns(steps: Sequence[LogEntry], parents: dict[str | None, str | None]) -> dict[str, int]:
    """Return each step's column. A lane takes the first that is free, and keeps it."""
    of_lanes: dict[str, int] = {}
    of_steps: dict[str, int] = {}
    for row in rows(reversed(steps), lambda step: parents[step.ref]):
        if row.lane not in of_lanes:
            taken = {of_lanes.get(lane) for lane, leads_to in row.lanes.items() if leads_to}
            of_lanes[row.lane] = min({*range(len(taken))} - taken)
        of_steps[row.step.ref] = of_lanes[row.lane]
    return of_steps
