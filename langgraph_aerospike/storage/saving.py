"""Saving a checkpoint or a task's writes. Values are serialized once, before any retry."""

from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import INTERRUPT
from msgspec import Struct

from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.storage import summary, transcripts
from langgraph_aerospike.storage.chunks import LARGEST_INLINE, LARGEST_REPEATED_INLINE
from langgraph_aerospike.storage.codec import Codec
from langgraph_aerospike.storage.format import Checkpoint, Task, Value, Write
from langgraph_aerospike.storage.layout import (
    checkpoint_key,
    run_name,
    space_of,
    task_key,
    to_bytes,
    to_text,
)
from langgraph_aerospike.storage.transaction import Transaction

_INTERRUPT_INDEX = WRITES_IDX_MAP[INTERRUPT]
_NAME_TYPES = {str}
_VERSION_TYPES = {str, int, float}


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
        self._space = space_of(self._namespace)
        self._parent = to_bytes(parent.checkpoint_id)
        self._id = to_bytes(checkpoint_id)
        self._metadata = metadata
        self._changed = set(new_versions)
        rest = dict(checkpoint)
        rest.pop("id")
        self._values = dict(rest.pop("channel_values"))
        self._versions = dict(rest.pop("channel_versions"))
        _check_types(self._versions.values(), _VERSION_TYPES, "A channel's version")
        _check_types(self._versions | self._values, _NAME_TYPES, "A channel's name")
        self._header = (codec.dump(rest, "checkpoint"), codec.dump(metadata, "metadata"))
        self._appends = transcripts.appends_in(codec, self._values)
        self._dumped = {
            channel: codec.dump(value, channel)
            for channel, value in self._values.items()
            if channel in self._changed and channel not in self._appends
        }

    def stage(self, txn: Transaction) -> None:
        view, state, metadata = txn.view, txn.state, self._metadata
        key = checkpoint_key(self._space, self._id)
        parent_key = checkpoint_key(self._space, self._parent)
        parent = view.get(parent_key, Checkpoint) if self._parent else None
        header = (txn.add(self._header[0]), txn.add(self._header[1]))
        new = Checkpoint(
            self._namespace, self._id, self._parent, header, self._versions, {}, {}, []
        )
        self._fill_channels(txn, new, parent, parent_key)
        if counters := metadata.get("counters_since_delta_snapshot"):
            new.deltas = [c for c in counters if c in new.versions and not new.holds(c)]
            _check_chain(new, parent)
        old = view.get(key, Checkpoint)
        if old and old.header:
            transcripts.check_replay(view, self._space, old, self._appends)
        else:
            state.count += 1
            if self._appends:
                transcripts.stage(txn, self._space, parent, self._appends, self._changed)
        new.run = run_name(metadata.get("run_id"))
        txn.mark_run(new.run)
        if not self._namespace:
            state.latest = max(state.latest, self._id)
            summary.merge_metadata(txn, self._codec, metadata, newest=state.latest == self._id)
            summary.flag_waiting(txn)
        elif isinstance(callers := metadata.get("parents"), Mapping):
            new.anchor = to_bytes(str(callers.get("") or ""))
        txn.put(key, new)

    def _fill_channels(
        self, txn: Transaction, new: Checkpoint, parent: Checkpoint | None, parent_key: bytes
    ) -> None:
        new.pointers = {channel: append.pointer for channel, append in self._appends.items()}
        # In the versions' order, which is how LangGraph's own savers return the values.
        for channel in {**self._versions, **self._values}:
            if channel in new.pointers:
                continue
            if parent and self._is_inherited(channel, parent):
                if channel in parent.values:
                    new.values[channel] = parent.values[channel]
                else:
                    new.pointers[channel] = parent.pointers[channel]
            elif channel in self._values:
                if channel not in self._dumped:
                    self._dumped[channel] = self._codec.dump(self._values[channel], channel)
                value = self._dumped[channel]
                if len(value.data) > LARGEST_REPEATED_INLINE:
                    value = _add_chunks(txn, value, parent_key, channel, with_writes=True)
                new.values[channel] = value

    def _is_inherited(self, channel: str, parent: Checkpoint) -> bool:
        return (
            channel not in self._changed
            and channel in self._versions
            and parent.holds(channel)
            and parent.versions.get(channel) == self._versions[channel]
        )


def _check_types(values: Collection[object], kinds: Set[type], what: str) -> None:
    """Encoding checks nothing, and one item that does not decode would spoil the thread."""
    if set(map(type, values)) <= kinds:
        return
    for value in values:
        if not isinstance(value, tuple(kinds)) or isinstance(value, bool):
            allowed = " or ".join(sorted(kind.__name__ for kind in kinds))
            raise UsageError(f"{what} must be {allowed}, not {value!r}. Nothing was saved.")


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
        self._task_path = to_bytes(task_path)
        self._run = run_name(run_id)
        self._dumped = [(channel, codec.dump(value, channel)) for channel, value in writes]
        _check_types([channel for channel, _ in writes], _NAME_TYPES, "A channel's name")

    def stage(self, txn: Transaction) -> None:
        checkpoint_id = to_bytes(self._at.checkpoint_id)
        owner = checkpoint_key(space_of(to_bytes(self._at.namespace)), checkpoint_id)
        key = task_key(owner, self._task_id)
        old = txn.view.get(key, Task)
        slots = {write.index: write for write in old.writes} if old else {}
        for position, (channel, value) in enumerate(self._dumped):
            index = WRITES_IDX_MAP.get(channel, position)
            # An ordinary write keeps its first value, and a special one its last.
            if index < 0 or index not in slots:
                if len(value.data) > LARGEST_INLINE:
                    value = _add_chunks(txn, value, owner, channel, with_writes=False)
                slots[index] = Write(index, self._task_path, channel, value, self._run)
        task = Task(self._task_id, list(slots.values()))
        if not old or task != old:
            txn.put(key, task)
            txn.mark_run(self._run)
        if _INTERRUPT_INDEX in slots and not self._at.namespace:
            _note_interrupts(txn, owner, checkpoint_id, task)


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
