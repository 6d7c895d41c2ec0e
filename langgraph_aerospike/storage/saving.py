"""Saving a checkpoint or a task's writes. Values are serialized once, before any retry."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import INTERRUPT
from msgspec import Struct
from msgspec.structs import replace

from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.storage import summary, transcripts
from langgraph_aerospike.storage.chunks import LARGEST_INLINE, LARGEST_REPEATED_INLINE
from langgraph_aerospike.storage.codec import Codec
from langgraph_aerospike.storage.format import Checkpoint, State, Task, Value, Write
from langgraph_aerospike.storage.layout import (
    checkpoint_key,
    run_name,
    space_of,
    task_key,
    to_bytes,
    to_text,
)
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction

_INTERRUPT_INDEX = WRITES_IDX_MAP[INTERRUPT]
_DELTA_COUNTERS = "counters_since_delta_snapshot"


class Address(Struct):
    thread_id: str
    namespace: str
    checkpoint_id: str
    """Empty for the latest, or for none."""


class NewCheckpoint:
    def __init__(
        self,
        codec: Codec,
        parent: Address,
        checkpoint_id: str,
        checkpoint: Mapping[str, Any],
        metadata: Mapping[str, Any],
        new_versions: Mapping[str, object],
    ) -> None:
        self._codec = codec
        self._namespace = to_bytes(parent.namespace)
        self._parent = to_bytes(parent.checkpoint_id)
        self._id = to_bytes(checkpoint_id)
        self._space = space = space_of(self._namespace)
        self._key = checkpoint_key(space, self._id)
        self._parent_key = checkpoint_key(space, self._parent)
        self._metadata = metadata
        self._changed = {*new_versions}
        rest = {**checkpoint}
        del rest["id"]
        self._values = values = {**rest.pop("channel_values")}
        self._versions = versions = {**rest.pop("channel_versions")}
        self._header = (codec.dump(rest, "checkpoint"), codec.dump(metadata, "metadata"))
        self._appends: dict[str, transcripts.Append] = {}
        self._dumped: dict[str, Value] = {}
        for channel, version in versions.items():
            if type(channel) is not str or type(version) is not str:
                _check_channel(channel, version)
        for channel, value in values.items():
            if type(channel) is not str:
                _check_channel(channel)
            if isinstance(value, transcripts.KINDS):
                self._appends[channel] = transcripts.append_of(codec, channel, value)
            elif channel in new_versions:
                self._dumped[channel] = codec.dump(value, channel)

    def plain_item(self, base: Snapshot, state: State) -> tuple[bytes, Checkpoint] | None:
        """Return what `stage` would put, unless it would do more. See `appending`."""
        if self._namespace or self._appends or _DELTA_COUNTERS in self._metadata:
            return None
        new = self._item(base.get(self._parent_key, Checkpoint) if self._parent else None)
        for value in (*self._header, *self._dumped.values()):
            if len(value.data) > LARGEST_REPEATED_INLINE:
                return None
        state.count += 1
        state.latest = max(state.latest, self._id)
        if (
            (new.run and new.run != state.run)
            or state.waiting
            or summary.WAITING in base.tags
            or summary.changes_metadata(base, self._codec, self._metadata)
        ):
            return None
        return self._key, new

    def stage(self, txn: Transaction) -> None:
        view, state, metadata = txn.view, txn.state, self._metadata
        space, key, parent_key = self._space, self._key, self._parent_key
        parent = view.get(parent_key, Checkpoint) if self._parent else None
        new = self._item(parent)
        new.header = (txn.add(self._header[0]), txn.add(self._header[1]))
        for channel, value in new.values.items():
            if len(value.data) > LARGEST_REPEATED_INLINE:
                new.values[channel] = _add_chunks(txn, value, parent_key, channel, with_writes=True)
        if counters := metadata.get(_DELTA_COUNTERS):
            new.deltas = [c for c in counters if c in new.versions and not new.holds(c)]
            _check_chain(new, parent)
        old = view.get(key, Checkpoint)
        if old and old.header:
            transcripts.check_replay(view, space, old, self._appends)
        else:
            state.count += 1
            if self._appends:
                transcripts.stage(txn, space, parent, self._appends, self._changed)
        txn.mark_run(new.run)
        if not self._namespace:
            state.latest = max(state.latest, self._id)
            summary.merge_metadata(txn, self._codec, metadata, newest=state.latest == self._id)
            summary.flag_waiting(txn)
        elif isinstance(callers := metadata.get("parents"), Mapping):
            new.anchor = to_bytes(str(callers.get("") or ""))
        txn.put(key, new)

    def _item(self, parent: Checkpoint | None) -> Checkpoint:
        """Return the checkpoint with the parent's unchanged values, and the others still whole."""
        versions, dumped = self._versions, self._dumped
        values, pointers = {}, {}
        # In the versions' order, which is how LangGraph's own savers return the values.
        for channel in versions | self._values:
            if channel in self._appends:
                pointers[channel] = self._appends[channel].pointer
                continue
            if (
                parent
                and channel not in self._changed
                and channel in versions
                and parent.versions.get(channel) == versions[channel]
            ):
                if channel in parent.values:
                    values[channel] = parent.values[channel]
                    continue
                if channel in parent.pointers:
                    pointers[channel] = parent.pointers[channel]
                    continue
            if channel in self._values:
                if channel not in dumped:
                    dumped[channel] = self._codec.dump(self._values[channel], channel)
                values[channel] = dumped[channel]
        run = run_name(self._metadata.get("run_id"))
        return Checkpoint(
            self._namespace,
            self._id,
            self._parent,
            self._header,
            versions,
            values,
            pointers,
            [],
            run,
        )


def _check_channel(name: object, version: object = 0) -> None:
    """Encoding checks nothing, and one item that does not decode would spoil the thread."""
    if not isinstance(name, str):
        raise UsageError(f"A channel's name must be str, not {name!r}. Nothing was saved.")
    if not isinstance(version, (str, int, float)) or isinstance(version, bool):
        raise UsageError(
            f"A channel's version must be float or int or str, not {version!r}. Nothing was saved."
        )


def _check_chain(new: Checkpoint, parent: Checkpoint | None) -> None:
    """LangGraph would rebuild a DeltaChannel from a broken chain without a word."""
    if not (new.deltas and new.parent):
        return
    if parent is None or not (parent.header or set(new.deltas) <= set(parent.deltas)):
        raise ConflictError(
            f"Checkpoint {to_text(new.id)} rebuilds {', '.join(new.deltas)} from its parent "
            f"{to_text(new.parent)}, which was pruned, deleted, expired or never saved. "
            "Nothing was saved. Start again from the thread's latest state."
        )


class NewWrites:
    def __init__(
        self,
        codec: Codec,
        at: Address,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str,
        run_id: object,
    ) -> None:
        self._at = at
        self._task_id = to_bytes(task_id)
        self._owner = checkpoint_key(space_of(to_bytes(at.namespace)), to_bytes(at.checkpoint_id))
        self._key = task_key(self._owner, self._task_id)
        self._run = run_name(run_id)
        self._writes: list[Write] = []
        path = to_bytes(task_path)
        for position, (channel, value) in enumerate(writes):
            if type(channel) is not str:
                _check_channel(channel)
            index = WRITES_IDX_MAP.get(channel, position)
            self._writes.append(Write(index, path, channel, codec.dump(value, channel), self._run))

    def plain_item(self, base: Snapshot, state: State) -> tuple[bytes, Task] | None:
        if self._run and self._run != state.run:
            return None
        for write in self._writes:
            if write.index < 0 or len(write.value.data) > LARGEST_INLINE:
                return None
        return self._key, Task(self._task_id, self._writes)

    def stage(self, txn: Transaction) -> None:
        owner, key = self._owner, self._key
        old = txn.view.get(key, Task)
        slots = {write.index: write for write in old.writes} if old else {}
        for write in self._writes:
            # An ordinary write keeps its first value, and a special one its last.
            if write.index < 0 or write.index not in slots:
                slots[write.index] = write
                if len(write.value.data) > LARGEST_INLINE:
                    value = _add_chunks(txn, write.value, owner, write.channel, with_writes=False)
                    slots[write.index] = replace(write, value=value)
        task = Task(self._task_id, [*slots.values()])
        if not old or task != old:
            txn.put(key, task)
            txn.mark_run(self._run)
        if _INTERRUPT_INDEX in slots and not self._at.namespace:
            _note_interrupts(txn, owner, to_bytes(self._at.checkpoint_id), task)


def _note_interrupts(txn: Transaction, owner: bytes, checkpoint_id: bytes, task: Task) -> None:
    state = txn.state
    if checkpoint_id >= state.latest:
        others = [other for other in txn.view.step(owner).tasks if other.id != task.id]
        if summary.has_open_interrupt([task, *others]):
            state.asked = checkpoint_id
        elif state.asked == checkpoint_id:
            state.asked = b""
        summary.flag_waiting(txn)


def _add_chunks(
    txn: Transaction, new: Value, key: bytes, channel: str, *, with_writes: bool
) -> Value:
    """Stage a value without the chunks that it shares with that channel at a stored step."""
    checkpoint = txn.base.get(key, Checkpoint)
    tasks = txn.base.step(key).tasks if with_writes else []
    written = [w.value for task in tasks for w in task.writes if w.channel == channel]
    return txn.add_chunks(new, checkpoint.values.get(channel) if checkpoint else None, written)
