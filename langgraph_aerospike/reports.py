"""What the saver and the store say about threads, and about what they removed or moved."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self, get_args

Progress = Callable[[int, int], object]
"""Takes how many threads are done, and how many have been found so far."""


Status = Literal[
    "running", "cut_off", "stopped", "waiting", "paused", "failed", "done", "unfinished"
]
STATUSES: tuple[Status, ...] = get_args(Status)
IN_DOUBT = "in_doubt"
"""Is searched for as a status is. Such a thread's own is `cut_off`, `failed` or `stopped`."""


@dataclass(frozen=True)
class Doubt:
    """A step that is not repeatable, and may have started without storing a result."""

    id: str
    """For `settle`. It is also the step's `idempotency_key()`."""
    kind: Literal["node", "task", "tool"]
    name: str
    arguments: Any
    """A tool's or a `@task`'s arguments, a `Send`'s, or else the state that the node was given."""
    since: datetime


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
    """What `update_thread` set, and each other key's first value over the root checkpoints."""
    interrupts: tuple[Any, ...] = ()
    """Each `Interrupt` that waits. `Command(resume={question.id: answer})` answers one."""
    forked_from: str | None = None
    """If `TimeTravel.fork` made this thread, the id of the one that it came from."""
    cursor: str = ""
    """Its position in the list, for `threads(after=)`. It is safe in a URL, and is no secret."""
    status: Status = "done"
    error: str | None = None
    """What the last run raised, if the status is `failed`."""
    in_doubt: tuple[Doubt, ...] = ()
    """No guarded run goes on until each of these is settled."""
    graph: str | None = None
    """The name of the guarded graph that the thread belongs to."""
    fork_state: Literal["held", "ready", "promoted"] | None = None
    """Of a fork that `rebase` has stopped in or finished, or that `promote` has made live."""


@dataclass
class RecoveryReport:
    """The threads that `recover` dealt with."""

    resumed: list[str] = field(default_factory=list)
    """Their runs went on until they ended, asked or paused."""
    in_doubt: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    """Their runs raised, or could not be resumed."""
    doubts: dict[str, tuple[Doubt, ...]] = field(default_factory=dict)
    """The steps to settle in each of `in_doubt`."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each of `failed` did."""


@dataclass(frozen=True)
class Misfit:
    """Something in a stored thread that the present graph cannot go on with."""

    thread_id: str
    reason: str


@dataclass(frozen=True)
class ReplayReport:
    """Whether today's graph goes the same way as a stored branch."""

    thread_id: str
    same: bool
    diverged_at: str | None = None
    """The checkpoint at which the step began that went differently."""
    step: int | None = None
    """That step's number, as `log` shows it."""
    node: str | None = None
    """The node, `@task` or tool whose result, route or call differs."""
    what: str | None = None
    """What differs: `route`, `result`, `call`, `question`, `error`, or the name of a channel."""
    recorded: Any = None
    got: Any = None
    problem: str | None = None
    """Why the branch cannot be replayed, if it cannot."""


@dataclass(frozen=True)
class Effect:
    """A step that may act outside the graph, or a question that waits for a person."""

    id: str
    """For `allow` and `answers`. A held step keeps it until it has run."""
    kind: Literal["node", "task", "tool", "question"]
    name: str
    arguments: Any
    """A tool's or a `@task`'s arguments, a node's input, or the question itself."""
    result: Any = None
    ref: str | None = None
    """The checkpoint at which it ran. If it is held, one at which the original may have run it."""


@dataclass(frozen=True)
class RebaseReport:
    """How far a correction was carried, and what became of the original's steps."""

    thread_id: str
    """The fork's."""
    held: list[Effect]
    """What the fork has stopped before. If there is nothing, it can be promoted."""
    orphaned: list[Effect]
    """What really happened, and is no longer on the fork's path, as far as that has got."""
    reused: list[Effect]
    ran: list[Effect]
    """What the fork has really done, because it was allowed."""
    turns_carried: int
    turns_left: int
    """The original's later inputs that the fork does not have yet."""


@dataclass(frozen=True)
class PromotionReport:
    """What `promote` made live. A memory is named by its namespace and its key."""

    thread_id: str
    """The original's."""
    old_head: str
    """It stays as a branch."""
    memories_written: list[tuple[tuple[str, ...], str]]
    memories_skipped: list[tuple[tuple[str, ...], str]]
    """The real ones have changed since the fork wrote its own, and were left as they are."""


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


class Redaction(int):
    """How many places `redact` changed or, in a dry run, would change."""

    places: list[str]
    """Each of them in words, such as "messages in checkpoint 1f0b…"."""
    forks: list[str]
    """The thread's forks, and theirs. They have their own copies, and were not changed."""
    dry_run: bool

    def __new__(cls, places: list[str], forks: list[str], dry_run: bool) -> Self:
        report = super().__new__(cls, len(places))
        report.places, report.forks, report.dry_run = places, forks, dry_run
        return report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.places, self.forks, self.dry_run)


@dataclass
class TransferReport:
    """What an import or an export moved, and what it could not."""

    threads: list[str] = field(default_factory=list)
    """The threads that the target now has, also from an earlier call."""
    checkpoints: int = 0
    """How many are new."""
    problems: dict[str, list[str]] = field(default_factory=dict)
    """By thread id, what was left behind and why. Threads whose id is unreadable are under `""`."""
    deleted: list[str] = field(default_factory=list)
    """The threads that an import left out, because they have since been deleted here."""
    dry_run: bool = False
    waiting: list[str] = field(default_factory=list)
    """The threads that a restore brought with an open question, which may since be answered."""


@dataclass
class MemoryTransferReport:
    """What an import or an export of memories moved, and what it could not."""

    memories: int = 0
    """How many the source has, without the expired ones."""
    new: int = 0
    """How many were missing in the target, older, or without vectors."""
    problems: list[str] = field(default_factory=list)
    """What was left behind, and why."""
    deleted: int = 0
    """How many an import left out, because their namespace has since been deleted here."""
    dry_run: bool = False
