"""Taking a text out of a whole thread, in one commit. `censor.py` rewrites each value."""

import time
from collections import defaultdict
from collections.abc import Collection

from msgspec.structs import replace

from langgraph_aerospike import compat
from langgraph_aerospike.checkpoints import catalog, finding
from langgraph_aerospike.checkpoints.censor import Censor, UnsafeRedactionError
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.items import (
    END,
    ITEM,
    AnyItem,
    CheckpointItem,
    EntryItem,
    TaskItem,
)
from langgraph_aerospike.checkpoints.model import PER_STEP_KEYS, ThreadSearch
from langgraph_aerospike.checkpoints.rewriting import replace_items
from langgraph_aerospike.errors import NotFoundError
from langgraph_aerospike.reports import Redaction
from langgraph_aerospike.storage import chunks, garbage
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.directory import Directory
from langgraph_aerospike.storage.format import Value, decode
from langgraph_aerospike.storage.keys import to_text
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.transaction import Transaction

_CHECKPOINT_FIELDS = frozenset({"v", "ts", "versions_seen", "updated_channels"})
_METADATA_IDS = {"run_id", "thread_id", "checkpoint_id", "checkpoint_ns", catalog.FIXED}
_KEPT_METADATA = (PER_STEP_KEYS - {"writes"}) | _METADATA_IDS


def redact(
    database: Database, codec: Codec, thread_id: str, censor: Censor, *, dry_run: bool
) -> Redaction:
    places: list[str] = []

    def build(txn: Transaction) -> None:
        nonlocal places
        if not txn.base.alive:
            raise NotFoundError(f"There is no thread {thread_id!r}. threads() lists them.")
        found = _Redacting(txn, codec, censor).stage()
        # An attempt whose answer was lost may have landed, and left nothing to find.
        places = found or places

    try:
        censor.refuse_in_id(thread_id, "the thread's id")
        # First, so that a failure here changes nothing.
        forks = _forks_of(database, thread_id)
        if dry_run:
            database.read(thread_id, lambda thread: build(Transaction.begin(thread)))
        else:
            database.update(thread_id, build)
            garbage.collect(database, thread_id)
    except UnsafeRedactionError as error:
        error.args = (f"Cannot redact: {error}. Nothing was changed. Deleting the thread works.",)
        raise
    return Redaction(places, forks, dry_run=dry_run)


def _forks_of(database: Database, thread_id: str) -> list[str]:
    """Return the forks of a thread, and theirs."""
    children = defaultdict(list)
    search = ThreadSearch(only_forks=True)
    for fork in finding.all_candidates(Directory(database, problems := Problems()), search):
        children[to_text(fork.header.forked_from)].append(to_text(fork.header.thread_id))
    problems.log_any("The call named the forks that it could read")
    family = [thread_id]
    for member in family:
        family += children.pop(member, ())
    return sorted({*family} - {thread_id})


class _Redacting:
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
                catalog.replace_metadata(txn, self._codec, metadata)
        if self._places:
            replace_items(txn, txn.base, new)
            if header.questions:
                asked = tuple(self._rewritten[value, False] for value in header.questions)
                catalog.note_questions(txn, header.asked, asked)
            header.redactions, header.edited = header.redactions + 1, time.time()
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
            data = chunks.load(self._txn.base.parts, [value]).get(value, value.data)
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
        if not old.chunks or len(whole.data) <= chunks.LARGEST_REPEATED_INLINE:
            return txn.add(whole)
        new = txn.add_chunks(whole, earlier, (), loose=bool(chunks.loose_size(old)))
        # A view would keep each version of a long conversation in memory.
        txn.chunks.update({n: bytes(c) for n, c in txn.chunks.items() if type(c) is memoryview})
        return new
