"""One change to one thread: staged against a snapshot, then committed by a swap.

The swap succeeds only if the record is still the one that the snapshot was read from.
So a change may refer to any part that its snapshot refers to, without sending it.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self
from zlib import crc32

from msgspec import Struct, field
from msgspec.structs import replace

from langgraph_aerospike.concurrency import randomness
from langgraph_aerospike.engines.protocol import FOREVER, KEEP, Engine, Guard
from langgraph_aerospike.storage import chunks
from langgraph_aerospike.storage.chunks import LARGEST_INLINE
from langgraph_aerospike.storage.format import (
    FORMAT,
    NEVER,
    Checkpoint,
    Item,
    Spilled,
    State,
    Value,
    encode,
)
from langgraph_aerospike.storage.layout import to_bytes
from langgraph_aerospike.storage.parts import Content, Parts, batches
from langgraph_aerospike.storage.snapshot import Snapshot, encode_log, read_state, seal
from langgraph_aerospike.storage.tree import Fold, Tree

# The server rewrites the whole thread record at each commit, and a full log costs a request.
LOG_SIZE = 16 * 1024
_LARGEST_ITEM = 16 * 1024
_QUICKER_THAN_A_RESTART = 0.25


def random_id() -> int:
    return randomness.getrandbits(63) | 1


def expiry_time(ttl: int) -> int:
    return NEVER if ttl == FOREVER else int(time.time()) + ttl


class Transaction(Struct):
    base: Snapshot
    view: Snapshot
    """The thread with the items staged so far and, once they are committed, as it then is."""
    state: State
    tags: Sequence[int]
    ttl: int = KEEP
    valid_until: int = NEVER
    """The last second in which the swap may be sent."""
    items: dict[bytes, bytes] = field(default_factory=dict)
    replaces_all: bool = False
    chunks: dict[bytes, Content] = field(default_factory=dict)
    runs: set[bytes] = field(default_factory=set)
    borrowed: tuple[Parts, set[bytes]] | None = None
    """Chunks to copy from another thread."""

    @classmethod
    def begin(cls, base: Snapshot, thread_id: str) -> Self:
        if base.alive:
            state = replace(base.state)
        else:
            now = time.time()
            state = State(to_bytes(thread_id), random_id(), 0, now, now, cut=base.tip is not None)
        tree = Tree(base.tree.parts, base.tree.root, base.tree.log.copy())
        view = Snapshot(base.key, None, state, tree)
        view.newest = base.newest
        return cls(base, view, state, base.tags)

    @property
    def changes_anything(self) -> bool:
        return bool(self.items or self.replaces_all or self.ttl != KEEP) or (
            self.base.alive and (self.state != self.base.state or self.tags != self.base.tags)
        )

    def put(self, key: bytes, item: Item) -> None:
        stored = encode(item)
        if len(stored) > _LARGEST_ITEM:
            stored = encode(Spilled(self.add(Value("", stored))))
        elif type(item) is Checkpoint:
            self.view.newest = (stored, item)
        self.items[key] = self.view.tree.log[key] = stored

    def add(self, whole: Value, inline_limit: int = LARGEST_INLINE) -> Value:
        """Return a value as an item holds it: itself, or else the names of its staged chunks."""
        return whole if len(whole.data) <= inline_limit else self.add_chunks(whole, None, ())

    def add_chunks(self, whole: Value, earlier: Value | None, similar: Iterable[Value]) -> Value:
        """Stage a value's chunks, except those that it shares with values in the snapshot."""
        parts = self.base.parts
        value, cut = chunks.pack(whole, chunks.at_hand(parts, earlier) if earlier else {})
        stored = chunks.names_in(parts, [earlier, *similar] if earlier else similar)
        self.chunks.update((name, chunk) for name, chunk in cut.items() if name not in stored)
        self.view.tree.parts = parts.including(self.chunks)
        return value

    def mark_run(self, run: bytes) -> None:
        if run and run != self.state.run:
            self.runs.add(run)
            self.state.run = run


class Committer(Struct):
    """Commits the attempts at one change, and remembers what they have uploaded."""

    _engine: Engine
    _set_name: str
    _parts_of: Callable[[bytes, int], Parts]
    _sent: set[bytes] = field(default_factory=set)
    _sent_under: tuple[int, int, int] = (0, 0, 0)
    _sending_since: float = 0

    def commit(self, txn: Transaction) -> Snapshot | None:
        """Return the thread after the change, or `None` if the change must be built again."""
        base, after = txn.base, txn.view
        after.tree.parts = (
            base.tree.parts if base.alive else self._parts_of(base.key, txn.state.life)
        )
        fold, bins, append = _lay_out(txn)
        if txn.tags != base.tags:
            bins["tags"] = list(txn.tags) or None
        if fold or txn.chunks or txn.runs or txn.borrowed:
            after.tip = self._upload_and_swap(txn, fold, bins, append)
        else:
            after.tip = self._swap(txn, base.tip, txn.state, bins, append)
        after.tags = txn.tags
        after.expires = base.expires if txn.ttl == KEEP else expiry_time(txn.ttl)
        return None if after.tip is None else after

    def _upload_and_swap(
        self, txn: Transaction, fold: Fold | None, bins: dict[str, Any], append: dict[str, bytes]
    ) -> int | None:
        base, state, parts, tip = txn.base, txn.state, txn.view.parts, txn.base.tip
        disruptions = self._engine.disruptions
        if not base.alive:
            # A sweep frees the parts of any life that the record does not name.
            bare = State(state.thread_id, state.life, 0, state.created, state.updated)
            bare.cut, bare.lease, bare.grant = state.cut, state.lease, state.grant
            if (tip := self._swap(txn, tip, bare, {}, {})) is None:
                return None
        self._upload(txn, parts, fold.added if fold else {})
        if self._engine.disruptions != disruptions:
            return None
        tip = self._swap(txn, tip, state, bins, append)
        if tip is None:
            if fold and self._engine.disruptions == disruptions:
                parts.remove(fold.added)
            return None
        # A server that was killed and restarted between two requests fails neither.
        slow = time.monotonic() - self._sending_since > _QUICKER_THAN_A_RESTART
        if slow and (lost := parts.absent(self._sent)):
            self._sent -= lost
            self._upload(txn, parts, fold.added if fold else {})
            # Or else the thread was deleted just now.
            record = self._engine.read(self._set_name, base.key)
            self.forget_dead_life(base.key, read_state(record.bins).life if record else 0)
        parts.remember_chunks(txn.chunks)
        if fold:
            for name, content in fold.added.items():
                parts.remember_page(name, fold.pages[name], len(content))
            parts.remove(fold.replaced)
        return tip

    def forget_dead_life(self, key: bytes, current_life: int) -> None:
        """Take back what was uploaded to a thread that has been deleted meanwhile."""
        life = self._sent_under[0]
        if self._sent and life != current_life:
            self._parts_of(key, life).remove(self._sent)
            self._sent = set()

    def _upload(self, txn: Transaction, parts: Parts, pages: Mapping[bytes, bytes]) -> None:
        # A new epoch may have freed earlier uploads, and a restart may have lost them.
        conditions = (txn.state.life, txn.state.epoch, self._engine.disruptions)
        if conditions != self._sent_under:
            self._sent, self._sent_under = set(), conditions
            self._sending_since = time.monotonic()
        if txn.borrowed:
            source, names = txn.borrowed
            for some in batches(list(names - self._sent)):
                parts.write(txn.state, source.chunks(some))
                self._sent.update(some)
        contents = {**txn.chunks, **pages, **dict.fromkeys(txn.runs)}
        parts.write(txn.state, {n: c for n, c in contents.items() if n not in self._sent})
        self._sent.update(contents)

    def _swap(
        self,
        txn: Transaction,
        old_tip: int | None,
        state: State,
        bins: dict[str, Any],
        append: dict[str, bytes],
    ) -> int | None:
        base, tip, minute = txn.base, random_id(), state.updated // 60
        bins["tip"], bins["state"] = tip, seal(state)
        if not base.alive:
            bins["format"], bins["minute"] = FORMAT, int(minute)
        elif minute != base.state.updated // 60:
            bins["minute"] = int(minute)
        if base.hold:
            bins["hold"] = None
        if txn.valid_until != NEVER and int(time.time()) > txn.valid_until:
            return None
        guard = None if old_tip is None else Guard("tip", old_tip)
        disruptions = self._engine.disruptions
        if self._engine.swap(self._set_name, base.key, guard, bins, append, txn.ttl):
            return tip
        if self._engine.disruptions != disruptions:
            record = self._engine.read(self._set_name, base.key)
            if record and record.bins.get("tip") == tip:
                return tip
        return None


def _lay_out(txn: Transaction) -> tuple[Fold | None, dict[str, Any], dict[str, bytes]]:
    """Place the new items in the log or, if they do not fit, fold the log into pages.

    Return the fold, the bins to set and the bins to append to.
    """
    state, tree = txn.state, txn.view.tree
    tail = encode_log(txn.items)
    if txn.replaces_all:
        tree.root, tree.log = (), txn.items
        if len(tail) <= LOG_SIZE:
            state.log_entries, state.checksum = len(txn.items), crc32(tail)
            txn.view.log_size = len(tail)
            return None, {"root": None, "log": tail or None}, {}
    elif (size := txn.base.log_size + len(tail)) <= LOG_SIZE:
        state.log_entries += len(txn.items)
        state.checksum = crc32(tail, state.checksum)
        txn.view.log_size = size
        return None, {}, {"log": tail} if tail else {}
    fold = Fold(tree.parts, tree.root, tree.log)
    tree.root, tree.log, root = fold.root, {}, encode(fold.root)
    state.log_entries, state.checksum = 0, crc32(root)
    return fold, {"root": root, "log": None}, {}
