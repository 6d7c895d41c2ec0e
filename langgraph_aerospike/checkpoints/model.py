"""What the rooms above pass to `Threads` and `Thread`, and what they get back."""

import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self
from uuid import UUID
from zlib import crc32

from langchain_core.runnables import RunnableConfig
from msgspec import Struct

from langgraph_aerospike.checkpoints.progress.run import GraphRun
from langgraph_aerospike.compat import DELTA_COUNTERS
from langgraph_aerospike.storage import NEVER

CARRIED_FROM = "carried_from"
"""In a rebased checkpoint's metadata, the id of the original's checkpoint that began its turn."""

PER_STEP_KEYS = frozenset({"source", "step", "parents", DELTA_COUNTERS, "writes", CARRIED_FROM})
"""Metadata that describes one checkpoint, and so is not the thread's."""

STAGING = "\0importing "
"""Starts the id under which an import builds a thread, so that no run resumes from half of it."""

# Older releases of LangGraph also copied the ids of where a run began.
_NOT_SETTINGS = PER_STEP_KEYS | {"run_id", "thread_id", "checkpoint_id", "checkpoint_ns"}
_TIME = struct.Struct(">d")


class Expiry(NamedTuple):
    """How long an idle thread lives."""

    ttl: int | None = None
    """In seconds, or `None` for good."""
    refresh_on_read: bool = False
    is_each_threads_own: bool = False
    """For a tool, which does not know the application's: a write keeps the thread's last TTL."""


class Address(Struct):
    """Where a checkpoint is."""

    thread_id: str
    namespace: str
    checkpoint_id: str
    """Empty for the latest, or for none."""


class NewCheckpoint(Struct):
    """The arguments of a `put`."""

    at: Address
    """Its parent."""
    id: str
    checkpoint: Mapping[str, Any]
    metadata: Mapping[str, Any]
    new_versions: Mapping[str, object]
    is_imported: bool = False
    """Whether it is past history, which continues no run."""
    run: GraphRun | None = None


class NewWrites(Struct):
    """The arguments of a `put_writes`."""

    at: Address
    writes: Sequence[tuple[str, Any]]
    task_id: str
    task_path: str
    run_id: object = None
    is_imported: bool = False
    run: GraphRun | None = None


class CheckpointQuery(NamedTuple):
    """Which checkpoints to list. `None` and empty text mean any."""

    thread_id: str | None
    namespace: str | None
    checkpoint_id: str
    before: str
    metadata: Mapping[str, Any] | None
    limit: int | None


class Cursor(NamedTuple):
    """A point in the list of threads. Cursors sort as the list does."""

    negated_time: float
    thread_id: bytes

    def as_text(self) -> str:
        packed = _TIME.pack(self.negated_time) + self.thread_id
        return urlsafe_b64encode(packed + crc32(packed).to_bytes(4)).decode().rstrip("=")

    @classmethod
    def of_text(cls, text: str) -> Self:
        """Raise `ValueError` for text that was cut or altered, which would skip threads."""
        packed = urlsafe_b64decode(text + "==")[:-4]
        if len(packed) > _TIME.size:
            cursor = cls(_TIME.unpack_from(packed)[0], packed[_TIME.size :])
            if cursor.as_text() == text and -NEVER < cursor.negated_time <= 0:
                return cursor
        raise ValueError(text)


class ThreadQuery(NamedTuple):
    """Which threads to find. The times are those of the last write."""

    since: float = 0
    until: float = NEVER
    metadata: Mapping[str, Any] = {}
    interrupted: bool | None = None
    forks: bool = True
    after: Cursor | None = None
    only_forks: bool = False
    statuses: Collection[str] = ()
    """Empty for any."""


class Outline(NamedTuple):
    """What a checkpoint is and follows, without its state."""

    namespace: str
    id: str
    parent: str
    time: str
    metadata: dict[str, Any]


NamespacedId = tuple[str, str]
"""A checkpoint's namespace and id."""


class Saved(NamedTuple):
    """One checkpoint, on its way from one saver to another."""

    checkpoint: Any
    metadata: Any
    parent_id: str
    writes: list[tuple[str, str, str, Any]]
    """Task path, task id, channel and value, in the order of the run."""

    def delta_channels(self) -> Collection[str]:
        """Return the channels whose state is rebuilt from the writes of its ancestors."""
        return self.metadata.get(DELTA_COUNTERS) or ()


class Extras(NamedTuple):
    """What a thread has that LangGraph's contract does not carry."""

    fixed: list[str]
    """The keys of metadata that `update_thread` was given."""
    is_pinned: bool
    is_fork: bool
    is_encrypted: bool
    stubs: int


class ForkOrigin(NamedTuple):
    """Where a fork parts from its original, and how far that had got by then."""

    checkpoint_id: str
    """Of the root graph."""
    mark: int


class ThreadDates(NamedTuple):
    """When an imported thread began and was last used, as of its `latest` root checkpoint."""

    created: float
    updated: float
    latest: str


Selection = Mapping[NamespacedId, bool]
"""Some checkpoints, each with whether its pending writes go along."""


class ParentLink(dict[str, Any]):
    """A `parent_config` through which `get_tuple` also finds a stub.

    A saver that wraps this one, as the Agent Server's does, inherits LangGraph's
    `get_delta_channel_history`. That calls `get_tuple` with each checkpoint's `parent_config`, and
    takes `None` for the start of the thread, so a pruned thread would lose its state in silence.
    But no run may start from a stub, which lacks all its other channels. The two are told apart by
    the config's type: the walk passes on the very object it was given, and a run makes a new dict.
    """


def config_of(thread_id: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    return {
        "configurable": {
            "thread_id": thread_id,
            "checkpoint_ns": namespace,
            "checkpoint_id": checkpoint_id,
        }
    }


def is_langchains(key: object) -> bool:
    """Whether a key of metadata is one that LangChain adds for its tracing."""
    return str(key).startswith(("ls_", "lc_"))


def settings_in(lineage: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Take the metadata of a branch, newest first, and return the settings of its last run."""
    earlier = iter(lineage)
    head = next(earlier, {})
    of_runs = (m for m in chain([head], earlier) if m.get("source") in ("input", "loop"))
    return {
        key: value
        for key, value in next(of_runs, head).items()
        if isinstance(value, str | int | float) and not (key in _NOT_SETTINGS or is_langchains(key))
    }


def with_uuids_as_text(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """A `UUID` means its text, as in a thread id, so that either form finds the other."""
    return {key: str(v) if isinstance(v, UUID) else v for key, v in metadata.items()}


def matches(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    stored = with_uuids_as_text(metadata)
    return all(value == stored.get(key) for key, value in wanted.items())
