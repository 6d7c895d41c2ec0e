"""Writing another saver's checkpoints into a thread, as ordinary saves."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from hashlib import sha256
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from msgspec.structs import replace

from langgraph_aerospike import arguments
from langgraph_aerospike.checkpoints import (
    STAGING,
    Address,
    Contents,
    NamespacedId,
    NewCheckpoint,
    NewWrites,
    Saved,
    ThreadDates,
    Threads,
    config_of,
)
from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.transfer import serdes
from langgraph_aerospike.transfer.sources import savers

_NOT_ENCRYPTED = "It is not encrypted in the target."
_KEPT_FROM_THE_SERDE = {
    "BasePostgresSaver": "Its metadata, and each channel that holds just a text or a number, are "
    "plain in the target: the Postgres saver does not give them to the serde to be encrypted.",
    "SqliteSaver": "Its metadata is plain in the target: the SQLite saver does not give it to the "
    "serde to be encrypted.",
}


class Target(Protocol):
    """A saver that takes threads. One that it lacks is built, then *published*, or else goes."""

    serde: SerializerProtocol

    def exposure(self, *, has_keys: bool, has_serde: bool) -> str | None:
        """Say what is plain here of a thread that was encrypted with keys, or by its serde."""

    def deleted_at(self, thread_id: str) -> float:
        """If the id's history is known to be deleted, return the time of its last write."""

    def checkpoint_ids(self, thread_id: str) -> Collection[NamespacedId]:
        """Begin a thread, and return what the target holds of it."""

    def writes(self, at: Address) -> list[tuple[str, str, str, Any]]:
        """Return a checkpoint's pending writes, as `Saved` has them."""

    def save(self, at: Address, saved: Saved, *, is_new: bool) -> None: ...

    def publish(
        self, thread_id: str, brought: set[NamespacedId], dates: ThreadDates | None
    ) -> None:
        """Make what was built the thread. `NotFoundError` means that it has to be built again."""

    def redate(self, thread_id: str, dates: ThreadDates) -> None: ...

    def discard_unpublished(self, thread_id: str) -> None:
        """Remove what was built, unless it was published."""


class OwnTarget:
    """Our own saver. A new thread is built under another id, so it appears whole."""

    def __init__(self, threads: Threads) -> None:
        self.serde = threads.serde
        self._threads = threads

    def exposure(self, *, has_keys: bool, has_serde: bool) -> str | None:
        encrypts = self._threads.database.encrypts or isinstance(self.serde, EncryptedSerializer)
        return _NOT_ENCRYPTED if has_keys and not encrypts else None

    def deleted_at(self, thread_id: str) -> float:
        return self._threads[thread_id].deleted_at()

    def checkpoint_ids(self, thread_id: str) -> Collection[NamespacedId]:
        return self._threads[thread_id].read(Contents.checkpoint_ids)

    def writes(self, at: Address) -> list[tuple[str, str, str, Any]]:
        thread = self._threads[at.thread_id]
        return thread.read(lambda now: now.portable(at.namespace, at.checkpoint_id)).writes

    def save(self, at: Address, saved: Saved, *, is_new: bool) -> None:
        thread_id = STAGING + at.thread_id if is_new else at.thread_id
        parent = config_of(thread_id, at.namespace, saved.parent_id)
        own = config_of(thread_id, at.namespace, at.checkpoint_id)
        # Every channel counts as changed, or one that has lost its value would get its parent's.
        changed = saved.checkpoint["channel_versions"]
        saves: list[NewCheckpoint | NewWrites] = [
            arguments.new_checkpoint(parent, saved.checkpoint, saved.metadata, changed),
            *(arguments.new_writes(own, *task) for task in _tasks(saved)),
        ]
        self._threads[thread_id].save_together([replace(save, is_imported=True) for save in saves])

    def publish(
        self, thread_id: str, brought: set[NamespacedId], dates: ThreadDates | None
    ) -> None:
        # Naming each checkpoint makes the copy fail if a sweep has taken some.
        with_writes = dict.fromkeys(brought, True)
        self._threads[STAGING + thread_id].copy_to(thread_id, with_writes, dates=dates)

    def redate(self, thread_id: str, dates: ThreadDates) -> None:
        self._threads[thread_id].set_dates(dates)

    def discard_unpublished(self, thread_id: str) -> None:
        self._threads[STAGING + thread_id].delete()


class DryTarget(OwnTarget):
    """Our own saver in a dry run: it is read, and nothing is written."""

    def checkpoint_ids(self, thread_id: str) -> Collection[NamespacedId]:
        self._metadata: dict[str, Any] = {}
        return super().checkpoint_ids(thread_id)

    def save(self, at: Address, saved: Saved, *, is_new: bool) -> None:
        if not at.namespace:
            self._metadata.update(saved.metadata)

    def publish(
        self, thread_id: str, brought: set[NamespacedId], dates: ThreadDates | None
    ) -> None:
        self._threads[thread_id].read(Contents.metadata).check_owner(thread_id, self._metadata)

    def redate(self, thread_id: str, dates: ThreadDates) -> None:
        """Nothing is written."""

    def discard_unpublished(self, thread_id: str) -> None:
        """Nothing was built."""


class OtherTarget:
    """Any sync saver. It shows half-built threads. What it stores is read back and compared."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self.reader = savers.source_of_saver(saver, "target_saver")
        self.serde = saver.serde
        self._saver = saver
        self._unpublished: str | None = None
        self._deltas: set[str] = set()
        """The thread's DeltaChannels, whose state depends on the order of writes."""

    def exposure(self, *, has_keys: bool, has_serde: bool) -> str | None:
        if not (has_keys or has_serde):
            return None
        if not isinstance(self.serde, EncryptedSerializer):
            return _NOT_ENCRYPTED
        kinds = (kind.__name__ for kind in type(self._saver).__mro__)
        return next((_KEPT_FROM_THE_SERDE[k] for k in kinds if k in _KEPT_FROM_THE_SERDE), None)

    def deleted_at(self, thread_id: str) -> float:
        """It keeps no trace of a deleted thread."""
        return 0

    def checkpoint_ids(self, thread_id: str) -> Collection[NamespacedId]:
        self._deltas = set()
        with _blaming_an_odd_id(thread_id):
            return self.reader.checkpoint_ids(thread_id)

    def writes(self, at: Address) -> list[tuple[str, str, str, Any]]:
        return self._read_back(at).writes

    def save(self, at: Address, saved: Saved, *, is_new: bool) -> None:
        self._unpublished = at.thread_id if is_new else None
        self._deltas.update(saved.delta_channels())
        self._put_writes(at, saved)
        self._put_exactly(at, saved)

    def publish(
        self, thread_id: str, brought: set[NamespacedId], dates: ThreadDates | None
    ) -> None:
        self._unpublished = None

    def redate(self, thread_id: str, dates: ThreadDates) -> None:
        """It dates only checkpoints."""

    def discard_unpublished(self, thread_id: str) -> None:
        if self._unpublished == thread_id:
            self._unpublished = None
            with _blaming_an_odd_id(thread_id):
                self._saver.delete_thread(thread_id)

    def _put_writes(self, at: Address, saved: Saved) -> None:
        config = config_of(at.thread_id, at.namespace, at.checkpoint_id)
        for writes, task_id, path in _tasks(saved):
            # The stock savers replace a special write only if it comes without ordinary ones.
            for _, alike in groupby(writes, _is_special):
                self._saver.put_writes(config, list(alike), task_id, path)

    def _put_exactly(self, at: Address, saved: Saved) -> None:
        self._put(at, saved)
        if not self._altered_channels(at, saved):
            return
        self._put(at, _with_unique_versions(saved))
        if altered := ", ".join(map(repr, sorted(self._altered_channels(at, saved)))):
            raise UsageError(f"the target cannot hold {altered}, and has altered it")

    def _put(self, at: Address, saved: Saved) -> None:
        parent = config_of(at.thread_id, at.namespace, saved.parent_id)
        if not saved.parent_id:
            del parent["configurable"]["checkpoint_id"]
        values, versions = saved.checkpoint["channel_values"], saved.checkpoint["channel_versions"]
        changed = {channel: versions[channel] for channel in values if channel in versions}
        self._saver.put(parent, saved.checkpoint, saved.metadata, changed)

    def _altered_channels(self, at: Address, saved: Saved) -> set[str]:
        back = self._read_back(at)
        given, held = saved.checkpoint["channel_values"], back.checkpoint["channel_values"]
        lost_or_gained: set[str] = given.keys() ^ held.keys()
        changed = {c for c in given.keys() & held if not serdes.are_equal(given[c], held[c])}
        reordered = {c for c in self._deltas if _writers(saved, c) != _writers(back, c)}
        return lost_or_gained | changed | reordered

    def _read_back(self, at: Address) -> Saved:
        return self.reader.load(at.thread_id, at.namespace, at.checkpoint_id)


@contextmanager
def _blaming_an_odd_id(thread_id: str) -> Iterator[None]:
    """Postgres refuses a NUL character, for one. That must not stop the other threads."""
    try:
        yield
    except Exception as error:
        if thread_id.isprintable():
            raise
        raise ConflictError(
            f"The target refuses this id ({error}). Copy the thread to another id first."
        ) from error


def _writers(saved: Saved, channel: str) -> list[str]:
    return [task_id for _, task_id, written, _ in saved.writes if written == channel]


def _tasks(saved: Saved) -> Iterator[tuple[list[tuple[str, Any]], str, str]]:
    """Yield each task's writes, id and path."""
    for (path, task_id), task in groupby(saved.writes, itemgetter(0, 1)):
        # A write's index in the list is its identity, and special writes have their own.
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
