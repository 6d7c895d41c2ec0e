"""Short names for threads and steps. None reads the whole of a large value."""

from collections.abc import Sequence
from hashlib import sha256
from statistics import median
from typing import Any

from langgraph_aerospike.credentials import masked
from langgraph_aerospike.presentation import PAGE, failure_text, preview, visible
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.timetravel import HOOKS, Change, LogEntry, is_langchains, node_path
from langgraph_aerospike.viewer.display import approvals

_BADGES = {
    "waiting": "waiting",
    "paused": "waiting",
    "running": "accent",
    "failed": "bad",
    "cut_off": "bad",
}
_SOURCES = {"input": "start", "update": "edit", "fork": "fork"}


def title(thread: ThreadInfo) -> str | None:
    given = masked(thread.metadata.get("title"))
    return preview(given, 200) if given else None


def own_metadata(thread: ThreadInfo) -> dict[str, Any]:
    pairs = masked(thread.metadata).items()
    return {key: value for key, value in pairs if key != "title" and not is_langchains(key)}


def subgraph(namespace: str) -> str:
    return visible(node_path(namespace).replace("|", " / "))


def status(thread: ThreadInfo) -> tuple[str, str]:
    """Return a thread's status in words, and its badge's class."""
    if thread.in_doubt:
        return "in doubt", "bad"
    return thread.status.replace("_", " "), _BADGES.get(thread.status, "")


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def outlier(amounts: Sequence[float | None], least: float) -> float:
    """Return the amount from which a step stands out among those on its page."""
    given = [amount for amount in amounts if amount] or [0]
    return max(least, max(given) / 2, min(2 * median(given), max(given)))


def step_name(step: LogEntry) -> str:
    return PAGE.nodes(step.ran) or _SOURCES.get(step.source or "", "step")


def step_summary(step: LogEntry) -> str:
    # Questions are of the step that comes next, so they only fill a gap.
    changes = map(PAGE.change, told_changes(step)[:3])
    told = [*changes, *step.results] or [*step.interrupts]
    return PAGE.cut(" · ".join(preview(item) for item in told[:3]), 160)


def failure(step: LogEntry) -> str:
    """Say which of the nodes after a step failed, and with what."""
    first, *others = (one for one in step.failures if not one.handler)
    lead = f"{len(others) + 1} nodes failed. " if others else ""
    return f"{lead}{failure_text(first)}: {preview(first.error)}"


def outcome(steps: Sequence[LogEntry]) -> str:
    """Say where a thread stands, from its last steps, the newest first."""
    if steps[0].errors:
        return failure(steps[0])
    return next(filter(None, map(step_summary, steps)), "")


def told_changes(step: LogEntry) -> list[Change]:
    """Leave out the empty channels that a run's start or a middleware's hook creates.

    What an ordinary node writes is always told: that it found nothing can be the news.
    """
    is_ordinary = any(not node.endswith(HOOKS) for node in step.ran)
    return [change for change in step.changes if is_ordinary or not _is_blank(change)]


def _is_blank(change: Change) -> bool:
    is_empty = isinstance(change.after, list | dict) and not change.after
    return change.kind == "added" and is_empty and change.path.isidentifier()


def version_of(info: ThreadInfo) -> str:
    """Changes whenever a thread goes on, so that nobody answers what they have not seen."""
    asked = [question_id for question_id, _ in approvals.open_questions(info)]
    return sha256(
        ascii((info.updated_at, info.checkpoints, info.status, asked)).encode()
    ).hexdigest()[:16]
