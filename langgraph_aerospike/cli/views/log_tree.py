"""A thread's steps, a line each, with its branches drawn beside them."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

from rich.text import Text

from langgraph_aerospike.cli.output import console, safe, say
from langgraph_aerospike.cli.views.steps import step_summary
from langgraph_aerospike.presentation import eventful, rows
from langgraph_aerospike.timetravel import LogEntry


def log(entries: Sequence[LogEntry], *, everything: bool, as_tree: bool = True) -> None:
    out, day, hidden = console(), None, 0
    children = Counter(entry.parent for entry in entries)
    shown = {entry.ref for entry in eventful(entries, attrgetter("changes"))}
    told = {ref for entry in entries for ref in entry.called}
    for entry, joins, lanes in _drawn(entries) if as_tree else ((e, [], "") for e in entries):
        # A subgraph whose step is not over is shown where that step began.
        called = [*entry.called, *(r for r in entry.subgraphs if as_tree and r not in told)]
        if not (everything or called or entry.ref in shown):
            hidden += 1
            continue
        for join in joins:
            out.print(Text(join, "dim"))
        if entry.time.astimezone().date() != day:
            day = entry.time.astimezone().date()
            above = lanes.replace("*", "|" if children[entry.ref] else " ")
            out.print(Text(f"{above}{day}", "dim"))
        out.print(_line(entry, lanes), no_wrap=True, overflow="ellipsis")
        for ref in called:
            way_in = safe(f"subgraph: log {shlex.quote(ref)}", "dim")
            out.print(Text.assemble((lanes.replace("*", "|"), "magenta"), way_in), soft_wrap=True)
    _note_what_is_missing(entries, hidden)


def _line(entry: LogEntry, lanes: str) -> Text:
    return Text.assemble(
        (lanes, "magenta"),
        safe(entry.ref.rpartition("@")[2], "cyan"),
        (f" {entry.time.astimezone():%H:%M} {entry.step!s:>2} ", "dim"),
        step_summary(entry),
    )


def _note_what_is_missing(entries: Sequence[LogEntry], hidden: int) -> None:
    if not entries:
        say("No step matches.")
    if hidden:
        say(f"Hidden: {hidden} that changed nothing. --all shows them.", "dim")
    if unknown := ", ".join(sorted({channel for entry in entries for channel in entry.unknown})):
        say(f"Only the writes to {unknown} are shown. Its state needs the right --graph.", "yellow")


def _drawn(entries: Sequence[LogEntry]) -> Iterator[tuple[LogEntry, list[str], str]]:
    """Yield each entry with the lines that join branches above it, and its own graph column."""
    for row in rows(entries, attrgetter("parent")):
        columns, joins = list(row.lanes), []
        own = columns.index(row.lane)
        for lane in row.joining:
            other = columns.index(lane)
            crossed = "|_" * (other - own - 1)
            joins.append("| " * own + crossed + "|/" + " /" * (len(columns) - other - 1))
            del columns[other]
        signs = ("* " if c == row.lane else "| " if row.lanes[c] else "  " for c in columns)
        yield row.step, joins, "".join(signs)
