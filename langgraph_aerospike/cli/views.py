"""Threads, logs, states and diffs, laid out for a person."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from langgraph_aerospike.cli.output import console, plain, safe, safe_lines, say
from langgraph_aerospike.diagnosis import Finding
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.timetravel.changes import Change
from langgraph_aerospike.timetravel.history import Diff
from langgraph_aerospike.timetravel.steps import LogEntry

_SIGNS = {"added": "+", "removed": "-", "changed": "~", "reordered": "~", "written": "+"}
_COLOURS = {
    "+": "green",
    "-": "red",
    "~": "yellow",
    "ok": "green",
    "warning": "yellow",
    "failed": "red",
}
_LONGEST_VALUE = 2000
_SHOWN_OF_A_RUN = 3


def threads(found: Sequence[ThreadInfo]) -> None:
    if not found:
        say("No thread matches.")
        return
    out = console()
    rows = [("thread", "updated", "saved", "state", "metadata"), *map(_thread_row, found)]
    widths = [max(safe(row[column]).cell_len for row in rows) for column in range(4)]
    for row, notes in zip(rows, [[], *map(_thread_notes, found)], strict=True):
        # Nothing is cut to fit: an id is what the next command takes, and so is a value.
        line = Text(style="bold" if row is rows[0] else "")
        for column, width in enumerate(widths):
            cell = safe(row[column], "cyan" if column == 0 and row is not rows[0] else "")
            cell.align("right" if column == 2 else "left", width)
            line.append_text(cell).append("  ")
        metadata = safe(row[-1])
        fits = line.cell_len + metadata.cell_len <= out.width
        line.append_text(metadata if fits else Text())
        line.rstrip()
        out.print(line, soft_wrap=True)
        if metadata and not fits and row is not rows[0]:
            out.print(Padding(metadata, (0, 0, 0, 4), expand=False), overflow="fold")
        for note in notes:
            out.print(Padding(safe(note, "dim"), (0, 0, 0, 4), expand=False), overflow="fold")


def _thread_notes(thread: ThreadInfo) -> list[str]:
    asked = [q.get("value", q) if isinstance(q, dict) else q for q in plain(thread.interrupts)]
    origin = [f"forked from {thread.forked_from}"] if thread.forked_from else []
    return [*origin, *(f"asks {_cut(_one_line(question), 200)}" for question in asked)]


def _thread_row(thread: ThreadInfo) -> tuple[str, str, str, str, str]:
    own = {k: v for k, v in thread.metadata.items() if not str(k).startswith(("ls_", "lc_"))}
    return (
        thread.thread_id,
        f"{thread.updated_at.astimezone():%Y-%m-%d %H:%M}",
        str(thread.checkpoints),
        " ".join(["waiting"] * thread.interrupted + ["pinned"] * thread.pinned),
        " ".join(f"{key}={_cut(_one_line(value), 60)}" for key, value in own.items()),
    )


def log(entries: Sequence[LogEntry], *, everything: bool, as_tree: bool = True) -> None:
    out, day = console(), None
    children = Counter(entry.parent for entry in entries)
    told = {ref for entry in entries for ref in entry.called}
    hidden = 0
    for entry, joins, lanes in _lanes(entries) if as_tree else ((e, [], "") for e in entries):
        # A subgraph whose step is not over is shown where that step began.
        called = [*entry.called, *(r for r in entry.subgraphs if as_tree and r not in told)]
        eventful = (
            entry.changes
            or entry.interrupts
            or entry.answers
            or entry.errors
            or entry.source == "update"
            or called
        )
        if not (everything or eventful or children[entry.ref] != 1):
            hidden += 1
            continue
        for join in joins:
            out.print(Text(join, "dim"))
        when = entry.time.astimezone()
        line = Text.assemble((lanes, "magenta"), safe(entry.ref.rpartition("@")[2], "cyan"))
        line.append(f" {when:%H:%M} {entry.step!s:>2} ", "dim")
        line.append_text(_step_summary(entry))
        if when.date() != day:
            day = when.date()
            out.print(
                Text(f"{lanes.replace('*', '|' if children[entry.ref] else ' ')}{day}", "dim")
            )
        out.print(line, no_wrap=True, overflow="ellipsis")
        for ref in called:
            way_in = safe(f"subgraph: log {shlex.quote(ref)}", "dim")
            out.print(Text.assemble((lanes.replace("*", "|"), "magenta"), way_in), soft_wrap=True)
    if not entries:
        say("No step matches.")
    if hidden:
        say(f"Hidden: {hidden} that changed nothing. --all shows them.", "dim")
    if unknown := ", ".join(sorted({channel for entry in entries for channel in entry.unknown})):
        say(f"Only the writes to {unknown} are shown. Its state needs the right --graph.", "yellow")


def _lanes(entries: Sequence[LogEntry]) -> Iterator[tuple[LogEntry, list[str], str]]:
    """Yield each entry with the lines that join branches above it, and its own graph column."""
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


def _step_summary(entry: LogEntry) -> Text:
    nodes = ["input" if node == "__start__" else node.partition(".")[0] for node in entry.ran]
    counted = [f"{n} x{nodes.count(n)}" if nodes.count(n) > 1 else n for n in dict.fromkeys(nodes)]
    line = safe(",".join(counted) or f"({entry.source})", "bold")
    # First, because a narrow terminal cuts off the end of the line.
    if entry.interrupts:
        line.append(" [waiting]", "bold yellow")
    if entry.errors:
        line.append(" [failed]", "bold red")
    for answer in entry.answers:
        line.append_text(safe(f" [answered {_innermost(answer)}]", "yellow"))
    told = [
        *(f"task returned {_one_line(result)}" for result in entry.results),
        *map(_brief, entry.changes),
        *entry.errors,
        *(f"asks {_one_line(q)}" for q in entry.interrupts),
    ]
    return Text.assemble(line, safe(" " + _cut("; ".join(told), 500)) if told else "")


def _innermost(answer: Any) -> str:
    """Shorten `{"decisions": [{"type": "approve"}]}` to `approve`."""
    answer = plain(answer)
    while isinstance(answer, dict | list) and len(answer) == 1:
        (answer,) = answer.values() if isinstance(answer, dict) else answer
    return _cut(_one_line(answer), 30)


def _brief(change: Change) -> str:
    if change.kind == "reordered" or change == Change(change.path, "changed"):
        return f"{change.path} {change.kind}"
    value = plain(change.before if change.kind == "removed" else change.after)
    sign = "-" if change.kind == "removed" else ""
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return sign + "; ".join(["..."] * (len(value) > 3) + [*map(_message, value[-3:])])
    if _is_message(value):
        return sign + _message(value)
    return (
        f"-{change.path}" if sign else f"{_short_path(change.path) or 'state'}={_one_line(value)}"
    )


def _short_path(path: str) -> str:
    head, bracket, rest = path.partition("[")
    name, _, tail = rest.partition("]")
    return f"{head}[{name[-6:]}]{tail}" if bracket and len(name) > 30 and "'" not in name else path


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "content" in value and isinstance(value.get("type"), str)


def _message(message: dict[str, Any]) -> str:
    content = message["content"]
    if isinstance(content, list):
        blocks = (
            b.get("text", f"<{b.get('type')}>") if isinstance(b, dict) else b for b in content
        )
        content = " ".join(map(str, blocks))
    calls = map(tool_call, message.get("tool_calls") or [])
    return f"{message['type']}: " + " ".join(filter(None, [str(content), *calls]))


def tool_call(call: dict[str, Any]) -> str:
    given = call.get("args") or {}
    if not isinstance(given, dict):
        return f"{call.get('name')}({given})"
    arguments = (f"{name}={_one_line(value)}" for name, value in given.items())
    return f"{call.get('name')}({', '.join(arguments)})"


def _one_line(value: Any) -> str:
    value = plain(value)
    if _is_message(value):
        return _message(value)
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def _block(value: Any, indent: int, style: str = "") -> Padding:
    text = _one_line(value)
    if len(text) > _LONGEST_VALUE:
        text = f"{text[:_LONGEST_VALUE]}... ({len(text):,} characters; --json has them all)"
    return Padding(safe_lines(text, style), (0, 0, 0, indent), expand=False)


def state(entry: LogEntry, values: Any) -> None:
    out = console()
    heading = f"{entry.ref}  step {entry.step}  {local_time(entry.time)}  ({entry.source})"
    out.print(safe(heading, "bold"))
    facts = {
        "parent": [entry.parent] if entry.parent else [],
        "ran": entry.ran,
        "task": entry.results,
        "next": entry.next,
        "waiting": entry.interrupts,
        "answered": entry.answers,
        "failed": entry.errors,
        "pending": [_brief(change) for change in entry.pending],
        "called": entry.called,
        "subgraph": entry.subgraphs,
    }
    for label, items in facts.items():
        for item in items:
            out.print(
                Text.assemble((f"{label:9}", "dim"), safe(_cut(_one_line(item), _LONGEST_VALUE)))
            )
    values = plain(values)
    for key, value in values.items() if isinstance(values, dict) else [("state", values)]:
        out.print(safe(f"{key}:", "cyan"))
        for item in value if isinstance(value, list) and value else [value]:
            out.print(_block(item, 2))
    _note_unknown(entry.unknown, "shown")


def diff(found: Diff, *, everything: bool) -> None:
    out = console()
    out.print(safe(f"{found.before or '(nothing)'} -> {found.after}", "bold"))
    if found.diverged_at not in (None, found.before, found.after):
        out.print(safe(f"diverged at {found.diverged_at}", "dim"))
    for entry in found.first_steps:
        line = Text.assemble("  ", safe(entry.ref, "cyan"), (f" {entry.step} ", "dim"))
        out.print(line.append_text(_step_summary(entry)), no_wrap=True, overflow="ellipsis")
    for (kind, path), group in groupby(found.changes, lambda c: (c.kind, c.path.split("[")[0])):
        # The rest of a long conversation would bury the place where the two part.
        run = list(group)
        is_folded = found.first_steps and kind in ("added", "removed") and not everything
        shown = run[:_SHOWN_OF_A_RUN] if is_folded and len(run) > 2 * _SHOWN_OF_A_RUN else run
        for change in shown:
            _print_change(change)
        if rest := len(run) - len(shown):
            say(f"  ... and {rest} more {kind} in {safe(path).plain}. --all shows them.", "dim")
    if not (found.changes or found.unknown):
        say("The states are the same.")
    _note_unknown(found.unknown, "compared")


def _print_change(change: Change) -> None:
    out, sign = console(), _SIGNS[change.kind]
    out.print(safe(f"{sign} {change.path or 'state'}", _COLOURS[sign]))
    if change.kind != "added":
        out.print(_block(change.before, 4, "red"))
    if change.kind != "removed":
        after = change.after if sign == "+" else f"-> {_one_line(change.after)}"
        out.print(_block(after, 4, "green"))


def _note_unknown(channels: Sequence[str], verb: str) -> None:
    if channels:
        say(
            f"Not {verb}: {', '.join(channels)}. That needs the --graph that wrote it.",
            "yellow",
        )


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def findings(found: Sequence[Finding]) -> None:
    table = Table(box=None, pad_edge=False, show_header=False)
    for finding in found:
        detail = safe_lines("\n".join(filter(None, [finding.detail, finding.cure])))
        table.add_row(Text(finding.status, _COLOURS[finding.status]), finding.check, detail)
    console().print(table)
