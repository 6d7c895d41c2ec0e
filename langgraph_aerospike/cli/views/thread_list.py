"""The list of threads. No id is cut to fit, because the next command takes it."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from langgraph_aerospike.cli.output import console, safe, say
from langgraph_aerospike.cli.views.runs import doubt_line
from langgraph_aerospike.presentation import TERMINAL, in_full, plain
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.timetravel import is_langchains

_HEADINGS = ("thread", "updated", "saved", "state")


def threads(found: Sequence[ThreadInfo]) -> None:
    if not found:
        say("No thread matches.")
        return
    out, rows = console(), [_cells(thread) for thread in found]
    columns = zip(_HEADINGS, *rows, strict=True)
    widths = [max(safe(cell).cell_len for cell in column) for column in columns]
    room = out.width - _aligned(_HEADINGS, widths).cell_len

    heading = _aligned(_HEADINGS, widths).append("metadata" if room >= len("metadata") else "")
    _print_row(out, heading, "bold")
    for thread, row in zip(found, rows, strict=True):
        line, metadata = _aligned(row, widths), safe(_metadata(thread))
        line.stylize("cyan", 0, len(safe(thread.thread_id)))
        below = [safe(note, "dim") for note in _notes(thread)]
        if metadata.cell_len <= room:
            line.append_text(metadata)
        elif metadata:
            below.insert(0, metadata)
        _print_row(out, line)
        for text in below:
            out.print(Padding(text, (0, 0, 0, 4), expand=False), overflow="fold")


def _cells(thread: ThreadInfo) -> tuple[str, ...]:
    return (
        thread.thread_id,
        f"{thread.updated_at.astimezone():%Y-%m-%d %H:%M}",
        f"{thread.checkpoints:>5}",
        " ".join([thread.status] * (thread.status != "done") + ["pinned"] * thread.pinned),
    )


def _metadata(thread: ThreadInfo) -> str:
    own = {key: value for key, value in thread.metadata.items() if not is_langchains(key)}
    return " ".join(f"{key}={TERMINAL.cut(in_full(value), 60)}" for key, value in own.items())


def _notes(thread: ThreadInfo) -> list[str]:
    asked = [q.get("value", q) if isinstance(q, dict) else q for q in plain(thread.interrupts)]
    origin = [f"forked from {thread.forked_from}"] if thread.forked_from else []
    origin += [f"raised {TERMINAL.cut(thread.error, 200)}"] if thread.error else []
    origin += [f"in doubt: {doubt_line(doubt)}" for doubt in thread.in_doubt]
    return [*origin, *(f"asks {TERMINAL.cut(in_full(question), 200)}" for question in asked)]


def _aligned(cells: Sequence[str], widths: Sequence[int]) -> Text:
    line = Text()
    for cell, width in zip(map(safe, cells), widths, strict=True):
        cell.align("left", width + 2)
        line.append_text(cell)
    return line


def _print_row(out: Console, line: Text, style: str = "") -> None:
    line.rstrip()
    out.print(line, style=style, soft_wrap=True)
