"""What the saver says about threads, and about what it removed."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


@dataclass(frozen=True)
class ThreadInfo:
    """A thread as `AerospikeSaver.threads` lists it. Times are in UTC."""

    thread_id: str
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None
    checkpoints: int
    """In all namespaces."""
    interrupted: bool
    """Whether an `interrupt()` at the latest checkpoint waits for its answer."""
    pinned: bool
    metadata: dict[str, Any]
    """Each key's newest value over the root checkpoints, without LangGraph's step counters."""


@dataclass
class CleanupReport:
    """What a call removed or, in a dry run, would remove."""

    dry_run: bool = False
    threads: list[str] = field(default_factory=list)
    """The threads that were deleted or that lost checkpoints."""
    checkpoints: int = 0
    records: int = 0
    """Records freed. Of the dry runs, only that of `sweep` counts them."""
    pinned: list[str] = field(default_factory=list)
    """The threads that matched, and were spared because they are pinned."""
