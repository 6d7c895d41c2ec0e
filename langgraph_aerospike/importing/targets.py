"""Writing another saver's checkpoints into a thread, as ordinary saves."""

from collections.abc import Collection, Iterator, Sequence
from concurrent import futures
from hashlib import sha256
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec.structs import replace

from langgraph_aerospike import arguments, compat
from langgraph_aerospike.checkpoints.model import (
    DRAFT,
    Address,
    NewCheckpoint,
    NewWrites,
    Saved,
    ThreadDates,
    config_of,
)
from langgraph_aerospike.checkpoints.repository import Repository
from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.importing import serdes, sources

Places = Collection[tuple[str, str]]
"""Checkpoints, by namespace and id."""


class Target(Protocol):
    """A saver that takes threads. One that it lacks is first a *draft*, and goes if it fails."""

    serde: SerializerProtocol

    def checkpoint_ids(self, thread_id: str) -> Places: ...

    def writes_at(self, at: Address) -> Sequence[tuple[Any, ...]]:
        """Return a checkpoint's pending writes. Each ends with its channel and its value."""

    def save(self, thread_id: str, namespace: str, saved: Saved, *, is_draft: bool) -> None: ...

    def publish(self, thread_id: str, brought: Places, dates: ThreadDates | None) -> None:
        """Make the draft the thread. `NotFoundError` means that it has to be built again."""

    def redate(self, thread_id: str, dates: ThreadDates) -> None: ...

    def discard_draft(self, thread_id: str) -> None:
        """Remove the draft, if there is one. What was published stays."""


class OwnTarget:
    """Our own saver. A draft has an id of its own, so a new thread appears whole."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self.serde = repository.serde

    def checkpoint_ids(self, thread_id: str) -> Places:
        return self.repository.checkpoint_ids(thread_id)

    def writes_at(self, at: Address) -> Sequence[tuple[Any, ...]]:
        return self.repository.unpacked(at).writes

    def save(self, thread_id: str, namespace: str, saved: Saved, *, is_draft: bool) -> None:
        """In a thread that others can see, the writes go first, so that the checkpoint has them.

        In a draft they go last, so that a sweep which removes any also takes a checkpoint along.
        """
        checkpoint, into = saved.checkpoint, DRAFT + thread_id if is_draft else thread_id
        at = config_of(into, namespace, checkpoint["id"])
        tasks = [arguments.new_writes(at, *task) for task in _tasks(saved)]
        # Every channel counts as changed, or one that has lost its value would get its parent's.
        versions, parent = (
            checkpoint["channel_versions"],
            config_of(into, namespace, saved.parent_id),
        )
        own = [arguments.new_checkpoint(parent, checkpoint, saved.metadata, versions)]
        for group in (own, tasks) if is_draft else (tasks, own):
            self._save_all(group)

    def publish(self, thread_id: str, brought: Places, dates: ThreadDates | None) -> None:
        self.repository.copy(
            DRAFT + thread_id, thread_id, dict.fromkeys(brought, True), dates=dates
        )

    def redate(self, thread_id: str, dates: ThreadDates) -> None:
        self.repository.redate(thread_id, dates)

    def discard_draft(self, thread_id: str) -> None:
        self.repository.delete(DRAFT + thread_id)

    def _save_all(self, group: Sequence[NewCheckpoint | NewWrites]) -> None:
        saves = [self.repository.submit(replace(new, is_imported=True)) for new in group]
        futures.wait(saves)
        for save in saves:
            save.result()


class OtherTarget:
    """Any sync saver. It cannot hide a draft. What it stores is read back, and compared."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self.reader = sources.of_saver(saver, "target_saver")
        self.serde = saver.serde
        self._saver = saver
        self._draft: str | None = None
        self._failed: set[tuple[str, str]] = set()
        self._deltas: set[str] = set()
        """The thread's DeltaChannels, whose state depends on the order of writes."""

    def checkpoint_ids(self, thread_id: str) -> Places:
        self._failed, self._deltas = set(), set()
        return self.reader.checkpoint_ids(thread_id)

    def writes_at(self, at: Address) -> Sequence[tuple[Any, ...]]:
        return self.reader.load(at.thread_id, at.namespace, at.checkpoint_id).writes

    def save(self, thread_id: str, namespace: str, saved: Saved, *, is_draft: bool) -> None:
        checkpoint_id = saved.checkpoint["id"]
        self._draft = thread_id if is_draft else None
        deltas = saved.metadata.get(compat.DELTA_COUNTERS) or ()
        self._deltas.update(deltas)
        self._failed.add((namespace, checkpoint_id))
        if (namespace, saved.parent_id) in self._failed and deltas:
            raise ConflictError("its DeltaChannels are rebuilt from one that was left behind")
        at = config_of(thread_id, namespace, checkpoint_id)
        for writes, task_id, path in _tasks(saved):
            # The stock savers replace a special write only if it comes without ordinary ones.
            for _, alike in groupby(writes, _is_special):
                self._saver.put_writes(at, list(alike), task_id, path)
        if self._put(thread_id, namespace, saved) and (
            altered := self._put(thread_id, namespace, _with_unique_versions(saved))
        ):
            raise UsageError(f"the target cannot hold {', '.join(altered)}, and has altered it")
        self._failed.remove((namespace, checkpoint_id))

    def publish(self, thread_id: str, brought: Places, dates: ThreadDates | None) -> None:
        self._draft = None

    def redate(self, thread_id: str, dates: ThreadDates) -> None:
        """It dates only checkpoints."""

    def discard_draft(self, thread_id: str) -> None:
        if self._draft == thread_id:
            self._draft = None
            self._saver.delete_thread(thread_id)

    def _put(self, thread_id: str, namespace: str, saved: Saved) -> list[str]:
        """Return the channels whose values, or whose order of writes, come back otherwise."""
        checkpoint, parent = saved.checkpoint, config_of(thread_id, namespace, saved.parent_id)
        if not saved.parent_id:
            del parent["configurable"]["checkpoint_id"]
        values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
        stored = {channel: versions[channel] for channel in values if channel in versions}
        self._saver.put(parent, checkpoint, saved.metadata, stored)
        back = self.reader.load(thread_id, namespace, checkpoint["id"])
        held = back.checkpoint["channel_values"]
        altered = {c for c in values.keys() & held if not serdes.are_equal(values[c], held[c])}
        altered |= {c for c in self._deltas if _writers(saved, c) != _writers(back, c)}
        return sorted(map(repr, altered | (values.keys() ^ held)))


def _writers(saved: Saved, channel: str) -> list[str]:
    return [task_id for _, task_id, written, _ in saved.writes if written == channel]


def _tasks(saved: Saved) -> Iterator[tuple[list[tuple[str, Any]], str, str]]:
    """Yield each task's writes, id and path."""
    for (path, task_id), task in groupby(saved.writes, itemgetter(0, 1)):
        # A write's place in the list is its identity, and special writes have places of their own.
        yield sorted((write[2:] for write in task), key=_is_special), task_id, path


def _is_special(write: tuple[str, Any]) -> bool:
    return write[0] in WRITES_IDX_MAP


def _with_unique_versions(saved: Saved) -> Saved:
    """Postgres stores a value under its version, which two branches can share if it is a count."""
    checkpoint = saved.checkpoint
    values, old, new = checkpoint["channel_values"], checkpoint["channel_versions"], {}
    for channel, version in old.items():
        digest = sha256(serdes.as_bytes(values[channel]) if channel in values else b"").digest()
        new[channel] = f"{str(version).partition('.')[0]}.{int.from_bytes(digest[:8])}"
    seen = {
        node: {c: new[c] if version == old.get(c) else version for c, version in read.items()}
        for node, read in checkpoint["versions_seen"].items()
    }
    return saved._replace(checkpoint={**checkpoint, "channel_versions": new, "versions_seen": seen})
