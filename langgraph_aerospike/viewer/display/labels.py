"""Short names for threads, steps and values. None reads the whole of a large value."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from langgraph.constants import START

from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.timetravel.changes import Change, fields_of
from langgraph_aerospike.timetravel.conversation import as_message
from langgraph_aerospike.timetravel.credentials import masked
from langgraph_aerospike.timetravel.settings import is_langchains
from langgraph_aerospike.timetravel.steps import LogEntry
from langgraph_aerospike.viewer.display import contents

# Control characters, and the marks that reverse text.
_INVISIBLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LONG_ID = re.compile(r"(?<=\[)[\w-]{24,}([\w-]{6})(?=\])")
_SOURCES = {"input": "start", "update": "edit", "fork": "fork"}
_PREVIEWED_ITEMS = 6
_LEAST_ROOM = 20


def visible(name: object) -> str:
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], str(name))


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def preview(value: Any, length: int = 120) -> str:
    if message := as_message(value):
        calls = (
            f"{c['name']}({preview(c['args'], length).strip('{}')})" for c in message.tool_calls
        )
        value = contents.text_of(value, message) or ", ".join(calls) or message.text
    if isinstance(value, str):
        return cut(visible(" ".join(value[: 4 * length].split())), length) or '""'
    if isinstance(value, bytes | bytearray):
        return counted(len(value), "byte")
    if (fields := fields_of(value)) is not None:
        named = ((f"{key}: ", item) for key, item in fields.items())
        return cut("{" + _first_items(named, len(fields), length) + "}", length)
    if isinstance(value, list | tuple | set | frozenset):
        unnamed = (("", item) for item in value)
        return cut("[" + _first_items(unnamed, len(value), length) + "]", length)
    return cut(scalar(value), length)


def scalar(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool | None) else str(value)


def title(thread: ThreadInfo) -> str | None:
    given = masked(thread.metadata.get("title"))
    return preview(given, 200) if given else None


def own_metadata(thread: ThreadInfo) -> dict[str, Any]:
    pairs = masked(thread.metadata).items()
    return {key: value for key, value in pairs if key != "title" and not is_langchains(key)}


def nodes(names: tuple[str, ...]) -> str:
    short = Counter("input" if name == START else name.partition(".")[0] for name in names)
    return visible(", ".join(f"{name} ({n})" if n > 1 else name for name, n in short.items()))


def subgraph(namespace: str) -> str:
    parts = (part.partition(":")[0] for part in namespace.split("|") if not part.isdigit())
    return visible(" / ".join(parts))


def step_name(step: LogEntry) -> str:
    return nodes(step.ran) or _SOURCES.get(step.source or "", "step")


def step_summary(step: LogEntry) -> str:
    # Errors and questions are of the step that comes next, so they only fill a gap.
    changes = map(_brief, told_changes(step)[:3])
    told = [*changes, *step.results] or [*step.errors, *step.interrupts]
    return cut(" · ".join(preview(item) for item in told[:3]), 160)


def outcome(steps: Sequence[LogEntry]) -> str:
    """Say where a thread stands, from its last steps, the newest first."""
    if steps[0].errors:
        return f"{nodes(steps[0].next)} failed: {preview(steps[0].errors[0])}"
    return next(filter(None, map(step_summary, steps)), "")


def told_changes(step: LogEntry) -> list[Change]:
    """Leave out the empty channels that a run's start or a middleware's hook creates.

    What an ordinary node writes is always told: that it found nothing can be the news.
    """
    is_ordinary = any("." not in node for node in step.ran)
    return [change for change in step.changes if is_ordinary or not _is_blank(change)]


def path(change: Change) -> str:
    return cut(visible(_LONG_ID.sub(r"…\1", change.path)), 200) or "state"


def _first_items(items: Iterable[tuple[str, Any]], total: int, length: int) -> str:
    # Each level gets less room, which also bounds the depth.
    count = _PREVIEWED_ITEMS if length > _LEAST_ROOM else 0
    parts = [name + preview(item, length * 2 // 3) for name, item in islice(items, count)]
    return ", ".join([*parts, "…"] if total > len(parts) else parts)


def _is_blank(change: Change) -> bool:
    is_empty = isinstance(change.after, list | dict) and not change.after
    return change.kind == "added" and is_empty and change.path.isidentifier()


def _brief(change: Change) -> str:
    # Without the graph, a DeltaChannel's snapshot is known only to have changed.
    is_unknown = change.kind == "changed" and change.before is None and change.after is None
    if change.kind in ("removed", "reordered") or is_unknown:
        return f"{path(change)} {change.kind}"
    value = change.after
    last = value[-1] if isinstance(value, list) and value else value
    return preview(last) if as_message(last) else f"{path(change)} = {preview(value)}"
