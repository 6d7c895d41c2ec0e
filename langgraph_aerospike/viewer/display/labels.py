"""Short names for threads and steps. None reads the whole of a large value."""

from collections.abc import Sequence
from typing import Any

from langgraph_aerospike.credentials import masked
from langgraph_aerospike.presentation import PAGE, preview, visible
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.timetravel import Change, LogEntry, is_langchains

_SOURCES = {"input": "start", "update": "edit", "fork": "fork"}


def title(thread: ThreadInfo) -> str | None:
    given = masked(thread.metadata.get("title"))
    return preview(given, 200) if given else None


def own_metadata(thread: ThreadInfo) -> dict[str, Any]:
    pairs = masked(thread.metadata).items()
    return {key: value for key, value in pairs if key != "title" and not is_langchains(key)}


def subgraph(namespace: str) -> str:
    parts = (part.partition(":")[0] for part in namespace.split("|") if not part.isdigit())
    return visible(" / ".join(parts))


def step_name(step: LogEntry) -> str:
    return PAGE.nodes(step.ran) or _SOURCES.get(step.source or "", "step")


def step_summary(step: LogEntry) -> str:
    # Errors and questions are of the step that comes next, so they only fill a gap.
    changes = map(PAGE.change, told_changes(step)[:3])
    told = [*changes, *step.results] or [*step.errors, *step.interrupts]
    return PAGE.cut(" · ".join(preview(item) for item in told[:3]), 160)


def outcome(steps: Sequence[LogEntry]) -> str:
    """Say where a thread stands, from its last steps, the newest first."""
    if steps[0].errors:
        return f"{PAGE.nodes(steps[0].next)} failed: {preview(steps[0].errors[0])}"
    return next(filter(None, map(step_summary, steps)), "")


def told_changes(step: LogEntry) -> list[Change]:
    """Leave out the empty channels that a run's start or a middleware's hook creates.

    What an ordinary node writes is always told: that it found nothing can be the news.
    """
    is_ordinary = any("." not in node for node in step.ran)
    return [change for change in step.changes if is_ordinary or not _is_blank(change)]


def _is_blank(change: Change) -> bool:
    is_empty = isinstance(change.after, list | dict) and not change.after
    return change.kind == "added" and is_empty and change.path.isidentifier()
