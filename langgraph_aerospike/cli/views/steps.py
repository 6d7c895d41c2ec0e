"""A step, in one line."""

from datetime import datetime
from typing import Any

from rich.text import Text

from langgraph_aerospike.cli.output import safe
from langgraph_aerospike.presentation import TERMINAL, failure_text, in_full, plain
from langgraph_aerospike.timetravel import LogEntry


def step_summary(entry: LogEntry) -> Text:
    line = safe(TERMINAL.nodes(entry.ran) or f"({entry.source})", "bold")
    # First, because a narrow terminal cuts off the end of the line.
    if entry.interrupts:
        line.append(" [waiting]", "bold yellow")
    for failure in dict.fromkeys(map(failure_text, entry.failures)):
        line.append(f" [{failure}]", "bold red" if entry.errors else "yellow")
    for answer in entry.answers:
        line.append_text(safe(f" [answered {_innermost(answer)}]", "yellow"))
    pending = [*map(TERMINAL.change, entry.pending)]
    told = [
        *(f"task returned {in_full(result)}" for result in entry.results),
        *map(TERMINAL.change, entry.changes),
        *(failure.error for failure in entry.failures),
        *([f"done, and not in the state: {', '.join(pending)}"] if pending else []),
        *(f"asks {in_full(q)}" for q in entry.interrupts),
    ]
    return Text.assemble(line, safe(" " + TERMINAL.cut("; ".join(told), 500)) if told else "")


def _innermost(answer: Any) -> str:
    """Shorten `{"decisions": [{"type": "approve"}]}` to `approve`."""
    answer = plain(answer)
    while isinstance(answer, dict | list) and len(answer) == 1:
        (answer,) = answer.values() if isinstance(answer, dict) else answer
    return TERMINAL.cut(in_full(answer), 30)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"
