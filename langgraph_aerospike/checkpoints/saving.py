"""Turning a checkpoint, or a task's writes, into items.

Each is serialized once, because the run goes on changing its values. It is then staged once for
each attempt to commit it.
"""

from collections.abc import Mapping

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import INTERRUPT
from msgspec.structs import replace

from langgraph_aerospike.checkpoints import catalog, items, transcripts, versions
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.items import (
    CheckpointItem,
    StoredWrite,
    TaskItem,
    checkpoint_key,
    run_name,
    space_of,
    task_key,
)
from langgraph_aerospike.checkpoints.model import NewCheckpoint, NewWrites
from langgraph_aerospike.checkpoints.steps import has_open_interrupt, step_at
from langgraph_aerospike.compat import DELTA_COUNTERS, check_checkpoint, check_writes
from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.storage.chunks import (
    LARGEST_CHUNK,
    LARGEST_INLINE,
    LARGEST_REPEATED_INLINE,
    loose_size,
)
from langgraph_aerospike.storage.format import Value
from langgraph_aerospike.storage.keys import to_bytes, to_text
from langgraph_aerospike.storage.transaction import Transaction

_INTERRUPT_INDEX = WRITES_IDX_MAP[INTERRUPT]


class SerializedCheckpoint:
    """A checkpoint whose changed values are bytes. The others mostly come from its parent."""

    def __init__(self, codec: Codec, new: NewCheckpoint) -> None:
        self._codec = codec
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
        for channel, version in self._versions.items():
            _check_channel(channel, version)
        for channel, value in self._values.items():
            _check_channel(channel)
            if isinstance(value, transcripts.KINDS):
                self._appends[channel] = transcripts.append_of(codec, channel, value)
            elif channel in self._changed:
                self._dumped[channel] = codec.dump(value, channel)

    def is_question_at_stored_checkpoint(self, txn: Transaction) -> bool:
        return False

    def stage(self, txn: Transaction) -> None:
        space, metadata = space_of(self._namespace), self._metadata
        key, parent_key = checkpoint_key(space, self._id), checkpoint_key(space, self._parent)
        parent = items.get(txn.view, parent_key, CheckpointItem) if self._parent else None
        new = self._item(parent)
        new.details = (txn.add(self._details[0]), txn.add(self._details[1]))
        _add_large_values(txn, new, parent_key)
        if counters := metadata.get(DELTA_COUNTERS):
            new.deltas = [c for c in counters if c in new.versions and not new.holds(c)]
            _check_chain(new, parent)

        old = items.get(txn.view, key, CheckpointItem)
        if old and old.details:
            transcripts.check_replay(txn.view, space, old, self._appends)
        else:
            txn.header.count += 1
            if self._appends:
                transcripts.stage(txn, space, parent, self._appends, self._changed)

        txn.mark_run(new.run)
        if not self._namespace:
            catalog.note_root_checkpoint(txn, self._codec, self._id, metadata)
        elif isinstance(callers := metadata.get("parents"), Mapping):
            new.anchor = to_bytes(str(callers.get("") or ""))
        items.put(txn, key, new)

    def _item(self, parent: CheckpointItem | None) -> CheckpointItem:
        """Return the checkpoint with the parent's unchanged values, and the others still whole."""
        new = CheckpointItem(
            self._namespace, self._id, self._parent, self._details, self._versions, {}, {}, []
        )
        new.run = run_name(self._metadata.get("run_id"))
        # In the versions' order, which is how LangGraph's own savers return the values.
        for channel in self._versions | self._values:
            if channel in self._appends:
                new.pointers[channel] = self._appends[channel].pointer
            elif parent and parent.holds(channel) and self._is_unchanged(channel, parent):
                if channel in parent.values:
                    new.values[channel] = parent.values[channel]
                else:
                    new.pointers[channel] = parent.pointers[channel]
            elif channel in self._values:
                if channel not in self._dumped:
                    self._dumped[channel] = self._codec.dump(self._values[channel], channel)
                new.values[channel] = self._dumped[channel]
        return new

    def _is_unchanged(self, channel: str, parent: CheckpointItem) -> bool:
        # `new_versions` is not enough: a copy of a checkpoint passes none, under another parent.
        return (
            channel not in self._changed
            and channel in self._versions
            and versions.are_same(parent.versions.get(channel), self._versions[channel])
        )


class SerializedWrites:
    """A task's writes, with their values as bytes."""

    def __init__(self, codec: Codec, new: NewWrites) -> None:
        self._is_root = not new.at.namespace
        self._checkpoint_id = to_bytes(new.at.checkpoint_id)
        self._owner = checkpoint_key(space_of(to_bytes(new.at.namespace)), self._checkpoint_id)
        self._task_id = to_bytes(new.task_id)
        self._run = run_name(new.run_id)
        self._writes: list[StoredWrite] = []
        path = to_bytes(new.task_path)
        for position, (channel, value) in enumerate(new.writes):
            _check_channel(channel)
            index, dumped = WRITES_IDX_MAP.get(channel, position), codec.dump(value, channel)
            self._writes.append(StoredWrite(index, path, channel, dumped, self._run))
        check_writes([write.channel for write in self._writes])

    def is_question_at_stored_checkpoint(self, txn: Transaction) -> bool:
        is_question = self._is_root and all(w.index == _INTERRUPT_INDEX for w in self._writes)
        return is_question and txn.view.tree.get(self._owner) is not None

    def stage(self, txn: Transaction) -> None:
        owner, key = self._owner, task_key(self._owner, self._task_id)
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
            txn.mark_run(self._run)
        if _INTERRUPT_INDEX in slots and self._is_root and self._checkpoint_id >= txn.header.latest:
            is_open = has_open_interrupt(step_at(txn.view, owner).tasks)
            catalog.note_interrupts(txn, self._checkpoint_id, is_open=is_open)


def _check_channel(name: object, version: object = 0) -> None:
    """Encoding checks nothing, and one item that does not decode would spoil the thread."""
    if not isinstance(name, str):
        raise UsageError(f"A channel's name must be str, not {name!r}. Nothing was saved.")
    if not isinstance(version, (str, int, float)) or isinstance(version, bool):
        raise UsageError(
            f"A channel's version must be float or int or str, not {version!r}. Nothing was saved."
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


def _add_large_values(txn: Transaction, new: CheckpointItem, parent_key: bytes) -> None:
    """Stage chunks for a checkpoint's large values, sharing them with its parent and its writes."""
    room, parent_is_folded = LARGEST_CHUNK, parent_key not in txn.view.tree.log
    for channel, value in new.values.items():
        if not value.chunks and len(value.data) > LARGEST_REPEATED_INLINE:
            earlier = _stored_value(txn, parent_key, channel)
            # A value that is born large, such as a document, mostly stays as it is.
            loose = earlier is not None or len(value.data) <= LARGEST_CHUNK
            tasks = step_at(txn.base, parent_key).tasks if len(value.data) > LARGEST_INLINE else []
            written = [w.value for task in tasks for w in task.writes if w.channel == channel]
            value = txn.add_chunks(value, earlier, written, loose=loose)
        elif parent_is_folded and loose_size(value):
            # Unchanged, its ends would otherwise be repeated in every page from here on.
            value = txn.tighten(value)
        if loose_size(value) > room:
            value = txn.tighten(value)
        room -= loose_size(value)
        new.values[channel] = value


def _stored_value(txn: Transaction, key: bytes, channel: str) -> Value | None:
    checkpoint = items.get(txn.base, key, CheckpointItem)
    return checkpoint.values.get(channel) if checkpoint else None
