"""A checkpoint's state, and the difference between two."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from rich.padding import Padding
from rich.text import Text

from langgraph_aerospike.cli.output import console, safe, safe_lines, say
from langgraph_aerospike.cli.views.steps import local_time, step_summary
from langgraph_aerospike.presentation import (
    TERMINAL,
    Runs,
    counted,
    failure_text,
    in_full,
    marked,
    picture_bytes,
    picture_type,
    plain,
)
from langgraph_aerospike.timetravel import Change, Diff, LogEntry

_SIGNS = {"added": "+", "removed": "-", "changed": "~", "reordered": "~", "written": "+"}
_COLOURS = {"+": "green", "-": "red", "~": "yellow"}
_LONGEST_VALUE = 2000
_SHOWN_OF_A_RUN = 3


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
        "failed": [f"{failure_text(failure)}: {failure.error}" for failure in entry.failures],
        "pending": [TERMINAL.change(change) for change in entry.pending],
        "called": entry.called,
        "subgraph": entry.subgraphs,
    }
    for label, items in facts.items():
        for item in items:
            out.print(Text.assemble((f"{label:9}", "dim"), safe(_cut(in_full(item)))))
    values = plain(values)
    for key, value in values.items() if isinstance(values, dict) else [("state", values)]:
        out.print(safe(f"{key}:", "cyan"))
        for item in value if isinstance(value, list) and value else [value]:
            out.print(_block(_cut(_as_text(item)), 2))
    _note_unknown(entry.unknown, "shown")


def diff(found: Diff, *, everything: bool) -> None:
    out = console()
    out.print(safe(f"{found.before or '(nothing)'} -> {found.after}", "bold"))
    if found.diverged_at not in (None, found.before, found.after):
        out.print(safe(f"diverged at {found.diverged_at}", "dim"))
    for entry in found.first_steps:
        line = Text.assemble("  ", safe(entry.ref, "cyan"), (f" {entry.step} ", "dim"))
        out.print(line.append_text(step_summary(entry)), no_wrap=True, overflow="ellipsis")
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
    before, after = map(_as_text, (change.before, change.after))
    if change.kind == "changed" and max(len(before), len(after)) > _LONGEST_VALUE:
        # The start of a long text seldom holds the difference.
        old, new = marked(before, after)
        before, after = _bracketed(old, "[-{}-]"), _bracketed(new, "[+{}+]")
    else:
        before, after = _cut(before), _cut(after)
    if change.kind != "added":
        out.print(_block(before, 4, "red"))
    if change.kind != "removed":
        out.print(_block(after if sign == "+" else f"-> {after}", 4, "green"))


def _as_text(value: Any) -> str:
    if kind := picture_type(value):
        return f"<{kind}, {counted(len(picture_bytes(value)), 'byte')}>"
    return in_full(value)


def _bracketed(runs: Runs, form: str) -> str:
    return "".join(form.format(text) if is_changed else text for text, is_changed in runs)


def _cut(text: str) -> str:
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[:_LONGEST_VALUE]}... ({len(text):,} characters; --json has them all)"


def _block(text: str, indent: int, style: str = "") -> Padding:
    return Padding(safe_lines(text, style), (0, 0, 0, indent), expand=False)


def _note_unknown(channels: Sequence[str], verb: str) -> None:
    if channels:
        say(
            f"Not {verb}: {', '.join(channels)}. That needs the --graph that wrote it.",
            "yellow",
        )
