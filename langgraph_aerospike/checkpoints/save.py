"""Saves: a checkpoint, or a task's writes, on its way from LangGraph into a thread's items.

A save is serialized once, because the run goes on changing its values. It is then staged once for
each attempt to commit it.
"""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Generic, TypeVar

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT
from msgspec.structs import replace

from langgraph_aerospike import schedules
from langgraph_aerospike.checkpoints import items, transcripts
from langgraph_aerospike.checkpoints.items import (
    CheckpointItem,
    StoredWrite,
    TaskItem,
    checkpoint_key,
    has_open_interrupt,
    run_name,
    space_of,
    step_at,
    task_key,
)
from langgraph_aerospike.checkpoints.model import NewCheckpoint, NewWrites
from langgraph_aerospike.checkpoints.progress.run import check_lock, count_save, made_at
from langgraph_aerospike.checkpoints.summary import Summary
from langgraph_aerospike.checkpoints.values import versions
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.compat import (
    DELTA_COUNTERS,
    check_checkpoint,
    check_writes,
)
from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.storage import (
    LARGEST_CHUNK,
    LARGEST_INLINE,
    LARGEST_REPEATED_INLINE,
    Claim,
    Database,
    QueuedChange,
    Transaction,
    Value,
    loose_size,
    to_bytes,
    to_text,
)

New = TypeVar("New", NewCheckpoint, NewWrites)

_INTERRUPT_INDEX, _ERROR_INDEX = WRITES_IDX_MAP[INTERRUPT], WRITES_IDX_MAP[ERROR]


class Save(QueuedChange):
    """A queued change to a thread. The attributes say how it fits into a run, for `SaveGroups`."""

    base_id = ""
    """The checkpoint that the writes are at, or the new checkpoint's parent."""
    checkpoint_id = ""
    """Set if the save is a checkpoint."""
    kind = ""
    """Set for writes that a checkpoint may follow. Writes of one kind behave alike."""
    ended_at = math.inf

    def end(self, result: None, error: BaseException | None = None) -> None:
        self.ended_at = time.monotonic()
        super().end(result, error)


class SaveOfMany(Save):
    """Several saves that are stored together or not at all."""

    def __init__(self, saves: Sequence[Save]) -> None:
        super().__init__()
        self._saves = saves

    def serialize(self) -> None:
        for save in self._saves:
            save.serialize()

    def stage(self, txn: Transaction) -> None:
        for save in self._saves:
            save.stage(txn)


class _CheckedSave(Save, Generic[New]):
    """A save that is refused unless it continues the thread that its caller loaded.

    Args:
        claim: The lock that it is made under, if it belongs to no run.
    """

    def __init__(self, new: New, database: Database, codec: Codec, claim: Claim | None) -> None:
        super().__init__()
        self._new: New = new
        self._database, self._codec, self._claim = database, codec, claim
        self._submitted_at = time.time()
        self.base_id = new.at.checkpoint_id

    def _admit(self, txn: Transaction) -> None:
        new = self._new
        if (lost_at := self._database.lost_at(txn.base.key)) and self._builds_on_loss(txn, lost_at):
            raise ConflictError(
                f"The server lost the last writes to thread {new.at.thread_id!r}, which this run "
                "builds on. Nothing was saved. Resume the thread: it goes on from what is left."
            )
        if new.run:
            new.run.check(txn)
        elif self._claim:
            check_lock(self._claim, new.at.thread_id, txn, is_overtaken=False)

    def _builds_on_loss(self, txn: Transaction, lost_at: float) -> bool:
        """`lost_at` is when this process found the thread older than it had been."""
        at = self._new.at
        if self._new.is_imported or not at.checkpoint_id:
            return False
        key = checkpoint_key(space_of(to_bytes(at.namespace)), to_bytes(at.checkpoint_id))
        # Writes can overtake their checkpoint. A run stores its checkpoints in order.
        was_stored = self.checkpoint_id or 0 < made_at(at.checkpoint_id) <= lost_at
        return self._submitted_at <= lost_at or bool(was_stored and not txn.view.has(key))


class CheckpointSave(_CheckedSave[NewCheckpoint]):
    """A `put`. Only its changed values become bytes. The others mostly come from its parent."""

    def __init__(
        self, new: NewCheckpoint, database: Database, codec: Codec, claim: Claim | None
    ) -> None:
        super().__init__(new, database, codec, claim)
        self.checkpoint_id = new.id
        if not new.at.namespace:
            self._is_due = schedules.is_anything_due(new.checkpoint["channel_values"])
            if new.run:
                new.run.note_checkpoint(new.id, is_last=not self._is_due)

    def serialize(self) -> None:
        new, codec = self._new, self._codec
        self._namespace = to_bytes(new.at.namespace)
        self._parent = to_bytes(new.at.checkpoint_id)
        self._id = to_bytes(new.id)
        self._metadata = new.metadata
        self._changed = {*new.new_versions}
        rest = {**new.checkpoint}
        del rest["id"]
        self._values = {**rest.pop("channel_values")}
        self._versions = versions.shortened(rest.pop("channel_versions"))
        check_checkpoint(self._values, self._versions, new.metadata)
        if seen := rest.get("versions_seen"):
            rest["versions_seen"] = {node: versions.shortened(read) for node, read in seen.items()}
        self._details = (codec.dump(rest, "checkpoint"), codec.dump(new.metadata, "metadata"))
        self._appends: dict[str, transcripts.Append] = {}
        self._dumped: dict[str, Value] = {}
        _check_channels([*self._versions, *self._values], self._versions.values())
        for channel, value in self._values.items():
            if isinstance(value, transcripts.KINDS):
                self._appends[channel] = transcripts.append_of(codec, channel, value)
            elif channel in self._changed:
                self._dumped[channel] = codec.dump(value, channel)

    def stage(self, txn: Transaction) -> None:
        self._admit(txn)
        if not self._new.is_imported:
            self._check_clock(txn)
        count_save(txn, self._new.run)
        space, metadata = space_of(self._namespace), self._metadata
        key, parent_key = checkpoint_key(space, self._id), checkpoint_key(space, self._parent)
        parent = items.get(txn.view, parent_key, CheckpointItem) if self._parent else None
        new = self._item(parent)
        new.details = (txn.add(self._details[0]), txn.add(self._details[1]))
        _add_large_values(txn, new, parent, parent_key)
        if counters := metadata.get(DELTA_COUNTERS):
            new.deltas = [c for c in counters if c in new.versions and not new.holds(c)]
            _check_chain(new, parent)

        old = items.get(txn.view, key, CheckpointItem)
        if old and old.details:
            transcripts.check_replay(txn.view, space, old, self._appends)
        else:
            txn.summarize(count=txn.header.count + 1)
            if self._appends:
                transcripts.stage(txn, space, parent, self._appends, self._changed)

        txn.mark_next(new.run)
        if not self._namespace:
            Summary(txn, self._codec).note_root_checkpoint(self._id, metadata)
        elif isinstance(callers := metadata.get("parents"), Mapping):
            new.anchor = to_bytes(str(callers.get("") or ""))
        items.put(txn, key, new)
        if not self._namespace and self._id == txn.header.latest:
            self._note_status(txn, has_writes=bool(old))

    def end(self, result: None, error: BaseException | None = None) -> None:
        # Its run keeps its last save, which must not keep the bytes.
        self._dumped = {}
        super().end(result, error)

    def _note_status(self, txn: Transaction, *, has_writes: bool) -> None:
        header, run = txn.header, self._new.run
        if run and run.speaks_for(txn):
            return
        if has_writes or self._id in (header.asked, header.failed_at):
            Summary(txn, self._codec).derive_status()
        else:
            Summary.set_status(txn, "unfinished" if self._is_due else "done")
        if header.failed_at and header.failed_at <= self._id:
            txn.summarize(failed_at=b"")

    def _check_clock(self, txn: Transaction) -> None:
        """The latest checkpoint is the greatest id, so one from a slower clock would be hidden."""
        at, own_id = self._new.at, self._new.id
        rival = self.base_id if at.namespace else max(self.base_id, to_text(txn.header.latest))
        if own_id >= rival or not (own := made_at(own_id)) or not (other := made_at(rival)):
            return
        # An id below its parent's, or a latest id in the future, means that clocks differ. Any
        # other smaller id has only lost a race against another run.
        if own_id < self.base_id or other > time.time():
            raise ConflictError(
                f"Thread {at.thread_id!r} has a checkpoint from a clock that is "
                f"{other - own:.1f} s ahead of this host's, so a new one would not become the "
                "latest. Nothing was saved. Synchronize the clocks, and repeat the call after "
                "that time."
            )

    def _item(self, parent: CheckpointItem | None) -> CheckpointItem:
        """Return the checkpoint with the parent's unchanged values, and the others still whole."""
        new = CheckpointItem(
            self._namespace, self._id, self._parent, self._details, self._versions, {}, {}, []
        )
        new.run = run_name(self._metadata.get("run_id"))
        # In the versions' order, which is how LangGraph's own savers return the values.
        kept = (parent.values.keys() | parent.pointers.keys()) - self._changed if parent else ()
        for channel in self._versions | self._values:
            if channel in self._appends:
                new.pointers[channel] = self._appends[channel].pointer
            elif parent and channel in kept and self._has_same_version(channel, parent):
                if channel in parent.values:
                    new.values[channel] = parent.values[channel]
                else:
                    new.pointers[channel] = parent.pointers[channel]
            elif channel in self._values:
                if channel not in self._dumped:
                    self._dumped[channel] = self._codec.dump(self._values[channel], channel)
                new.values[channel] = self._dumped[channel]
        return new

    def _has_same_version(self, channel: str, parent: CheckpointItem) -> bool:
        # `new_versions` is not enough: a copy of a checkpoint passes none, under another parent.
        own = self._versions.get(channel)
        return own is not None and versions.are_same(parent.versions.get(channel), own)


class WritesSave(_CheckedSave[NewWrites]):
    """A `put_writes`."""

    def __init__(
        self, new: NewWrites, database: Database, codec: Codec, claim: Claim | None
    ) -> None:
        super().__init__(new, database, codec, claim)
        channel = str(new.writes[0][0]) if new.writes else ""
        # No checkpoint follows an interrupt, an error or an answer.
        self.kind = "" if channel in WRITES_IDX_MAP else f"{new.task_path} {channel}"
        if new.run and not new.at.namespace and channel in (INTERRUPT, ERROR):
            new.run.note_stop(new.at.checkpoint_id)

    def serialize(self) -> None:
        new, codec = self._new, self._codec
        self._is_root = not new.at.namespace
        self._checkpoint_id = to_bytes(new.at.checkpoint_id)
        self._owner = checkpoint_key(space_of(to_bytes(new.at.namespace)), self._checkpoint_id)
        self._task_id = to_bytes(new.task_id)
        self._run = run_name(new.run_id)
        self._writes: list[StoredWrite] = []
        path = to_bytes(new.task_path)
        _check_channels(channels := [channel for channel, _ in new.writes], ())
        check_writes(channels)
        self._is_question = self._is_root and {*channels} <= {INTERRUPT}
        for position, (channel, value) in enumerate(new.writes):
            index, dumped = WRITES_IDX_MAP.get(channel, position), codec.dump(value, channel)
            self._writes.append(StoredWrite(index, path, channel, dumped, self._run))

    def stage(self, txn: Transaction) -> None:
        owner, key, run = self._owner, task_key(self._owner, self._task_id), self._new.run
        # A stream hands out its question before it saves it, so the answer can come first.
        may_be_late = self._is_question and txn.view.has(owner)
        if may_be_late and run and run.is_overtaken(txn.header):
            return
        self._admit(txn)
        if not may_be_late:
            count_save(txn, run)
        old = items.get(txn.view, key, TaskItem)
        slots = {write.index: write for write in old.writes} if old else {}
        for write in self._writes:
            # An ordinary write keeps its first value, and a special one its last.
            if write.index < 0 or write.index not in slots:
                slots[write.index] = write
                if len(write.value.data) > LARGEST_INLINE:
                    value = txn.add_chunks(
                        write.value, _stored_value(txn, owner, write.channel), ()
                    )
                    slots[write.index] = replace(write, value=value)
        task = TaskItem(self._task_id, [*slots.values()])
        if task != old:
            items.put(txn, key, task)
            txn.mark_next(self._run)
        if self._is_root and self._checkpoint_id >= txn.header.latest:
            self._summarize(txn, slots.keys())

    def _summarize(self, txn: Transaction, indexes: Collection[int]) -> None:
        header, run, summary = txn.header, self._new.run, Summary(txn, self._codec)
        if _INTERRUPT_INDEX in indexes:
            is_open = has_open_interrupt(step_at(txn.view, self._owner).tasks)
            summary.note_interrupts(self._checkpoint_id, is_open=is_open)
        if run and run.speaks_for(txn):
            return
        if self._checkpoint_id > header.latest:
            if _ERROR_INDEX in indexes:
                txn.summarize(failed_at=self._checkpoint_id)
        elif min(indexes, default=0) < 0 or header.status not in ("unfinished", "done"):
            summary.derive_status()

    def end(self, result: None, error: BaseException | None = None) -> None:
        self._writes = []
        super().end(result, error)


def _check_channels(names: Collection[object], versions: Collection[object]) -> None:
    """Encoding checks nothing, and one item that does not decode would spoil the thread."""
    if {*map(type, names), *map(type, versions)} <= {str}:
        return
    for name in names:
        if not isinstance(name, str):
            raise UsageError(f"A channel's name must be str, not {name!r}. Nothing was saved.")
    for version in versions:
        if not isinstance(version, (str, int, float)) or isinstance(version, bool):
            raise UsageError(
                f"A channel's version must be float or int or str, not {version!r}. "
                "Nothing was saved."
            )


def _check_chain(new: CheckpointItem, parent: CheckpointItem | None) -> None:
    """LangGraph would rebuild a DeltaChannel from a broken chain, and report nothing."""
    if not (new.deltas and new.parent):
        return
    if parent is None or not (parent.details or set(new.deltas) <= set(parent.deltas)):
        raise ConflictError(
            f"Checkpoint {to_text(new.id)} rebuilds {', '.join(new.deltas)} from its parent "
            f"{to_text(new.parent)}, which was pruned, deleted, expired or never saved. "
            "Nothing was saved. Start again from the thread's latest state."
        )


def _add_large_values(
    txn: Transaction, new: CheckpointItem, parent: CheckpointItem | None, parent_key: bytes
) -> None:
    """Stage chunks for a checkpoint's large values, sharing them with its parent and its writes."""
    room = LARGEST_CHUNK
    for channel, value in new.values.items():
        if not value.chunks:
            if len(value.data) <= LARGEST_REPEATED_INLINE:
                continue
            earlier = parent.values.get(channel) if parent else None
            # A value that is born large, such as a document, mostly stays as it is.
            loose = earlier is not None or len(value.data) <= LARGEST_CHUNK
            tasks = step_at(txn.base, parent_key).tasks if len(value.data) > LARGEST_INLINE else []
            written = [w.value for task in tasks for w in task.writes if w.channel == channel]
            value = txn.add_chunks(value, earlier, written, loose=loose)
        elif loose_size(value) and not txn.view.is_recent(parent_key):
            # A loose value has its first and last bytes in its item. They move into chunks now,
            # or every page from here on would repeat them.
            value = txn.tighten(value)
        if (size := loose_size(value)) > room:
            value, size = txn.tighten(value), 0
        room -= size
        new.values[channel] = value


def _stored_value(txn: Transaction, key: bytes, channel: str) -> Value | None:
    checkpoint = items.get(txn.base, key, CheckpointItem)
    return checkpoint.values.get(channel) if checkpoint else None
