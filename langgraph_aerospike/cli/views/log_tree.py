"""A thread's steps, a line each, with its branches drawn beside them."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from langgraph_aerospike.cli.output import console, safe, say
from langgraph_aerospike.cli.views.wording import step_summary
from langgraph_aerospike.timetravel.steps import LogEntry


def log(entries: Sequence[LogEntry], *, everything: bool, as_tree: bool = True) -> None:
    out, day, hidden = console(), None, 0
    children = Counter(entry.parent for entry in entries)
    told = {ref for entry in entries for ref in entry.called}
    for entry, joins, lanes in _lanes(entries) if as_tree else ((e, [], "") for e in entries):
        # A subgraph whose step is not over is shown where that step began.
        called = [*entry.called, *(r for r in entry.subgraphs if as_tree and r not in told)]
        is_tip_or_fork = children[entry.ref] != 1
        if not (everything or called or is_tip_or_fork or _is_eventful(entry)):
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


def _is_eventful(entry: LogEntry) -> bool:
    events = entry.changes, entry.interrupts, entry.answers, entry.errors
    return any(events) or entry.source == "update"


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


def _lanes(entries: Sequence[LogEntry]) -> Iterator[tuple[LogEntry, list[str], str]]:
    """Yield each entry with the lines that join branches above it, and its own graph column."""
    # For each lane, the step that its line leads down to.
    awaited: list[str | None] = []
    for entry in entries:
        if entry.ref not in awaited:
            awaited.append(entry.ref)
        own, joins = awaited.index(entry.ref), []
        while awaited.count(entry.ref) > 1:
            other = awaited.index(entry.ref, own + 1)
            crossed = "|_" * (other - own - 1)
            joins.append("| " * own + crossed + "|/" + " /" * (len(awaited) - other - 1))
            del awaited[other]
        yield (
            entry,
            joins,
            "".join("* " if i == own else "| " if ref else "  " for i, ref in enumerate(awaited)),
        )
        awaited[own] = entry.parent
        while awaited and awaited[-1] is None:
            awaited.pop()
