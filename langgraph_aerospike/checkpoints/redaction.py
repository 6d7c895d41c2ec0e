"""Taking a text out of a whole thread, in one commit. `Censor` rewrites each value."""

import time
from collections.abc import Collection

from msgspec.structs import replace

from langgraph_aerospike import compat
from langgraph_aerospike.checkpoints.items import (
    END,
    ITEM,
    AnyItem,
    CheckpointItem,
    EntryItem,
    TaskItem,
    replace_all,
)
from langgraph_aerospike.checkpoints.model import PER_STEP_KEYS
from langgraph_aerospike.checkpoints.summary import FIXED, Summary
from langgraph_aerospike.checkpoints.values.censor import Censor, UnsafeRedactionError
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.storage import (
    LARGEST_REPEATED_INLINE,
    Transaction,
    Value,
    decode,
    loose_size,
    to_text,
)

_CHECKPOINT_FIELDS = frozenset({"v", "ts", "versions_seen", "updated_channels"})
_METADATA_IDS = {"run_id", "thread_id", "checkpoint_id", "checkpoint_ns", FIXED}
_KEPT_METADATA = (PER_STEP_KEYS - {"writes"}) | _METADATA_IDS


class Redactor:
    """One attempt at staging a redaction."""

    def __init__(self, txn: Transaction, codec: Codec, censor: Censor) -> None:
        self._txn = txn
        self._codec = codec
        self._censor = censor
        self._places: list[str] = []
        self._rewritten: dict[tuple[Value, bool], Value] = {}
        self._last: dict[str, Value] = {}
        """By channel, the newest rewritten value, with which the next can share its chunks."""
        self._checkpoint = ""

    def stage(self) -> list[str]:
        """Return the places that change."""
        txn, header = self._txn, self._txn.header
        oldest_first = reversed(list(txn.base.scan(b"", END)))
        new = {key: self._item(decode(ITEM, stored)) for key, stored in oldest_first}
        if header.metadata:
            metadata = self._value(header.metadata, "the thread's metadata", _KEPT_METADATA)
            if metadata != header.metadata:
                Summary(txn, self._codec).replace_metadata(metadata)
        if self._places:
            replace_all(txn, txn.base, new)
            if header.questions:
                asked = tuple(self._rewritten[value, False] for value in header.questions)
                Summary(txn, self._codec).note_questions(header.asked, asked)
            txn.summarize(redactions=header.redactions + 1, edited=time.time())
            txn.change_data_key()
        return self._places

    def _item(self, item: AnyItem) -> AnyItem:
        if isinstance(item, CheckpointItem):
            at = self._checkpoint = f"checkpoint {to_text(item.id)}"
            details = item.details and (
                self._value(item.details[0], at, _CHECKPOINT_FIELDS),
                self._value(item.details[1], f"the metadata of {at}", _KEPT_METADATA),
            )
            values = {
                c: self._channel(c, value, f"{c} in {at}") for c, value in item.values.items()
            }
            return replace(item, details=details, values=values)
        if isinstance(item, TaskItem):
            # A checkpoint's tasks come just after it.
            at = f"after {self._checkpoint or 'the start'}"
            writes = [
                replace(w, value=self._channel(w.channel, w.value, f"a write to {w.channel} {at}"))
                for w in item.writes
            ]
            return TaskItem(item.id, writes)
        if isinstance(item, EntryItem):
            return replace(item, value=self._value(item.value, "an entry of a transcript"))
        return item

    def _channel(self, channel: str, value: Value, place: str) -> Value:
        if compat.holds_node_names(channel):
            return value
        new = self._value(value, place, earlier=self._last.get(channel))
        if new.chunks and new != value:
            self._last[channel] = new
        return new

    def _value(
        self, value: Value, place: str, kept: Collection[str] = (), earlier: Value | None = None
    ) -> Value:
        if (known := (value, bool(kept))) not in self._rewritten:
            data = self._txn.base.bytes_of(value)
            try:
                new = self._censor.rewrite(self._codec.serde, (value.type, data), kept)
            except UnsafeRedactionError as error:
                error.args = (f"in {place}, {error}",)
                raise
            self._rewritten[known] = self._staged(Value(*new), value, earlier) if new else value
        if self._rewritten[known] != value:
            self._places.append(place)
        return self._rewritten[known]

    def _staged(self, whole: Value, old: Value, earlier: Value | None) -> Value:
        txn = self._txn
        if not old.chunks or len(whole.data) <= LARGEST_REPEATED_INLINE:
            return txn.add(whole)
        new = txn.add_chunks(whole, earlier, (), loose=bool(loose_size(old)))
        # Otherwise each version of a long conversation would stay in memory.
        txn.copy_chunks()
        return new
