"""One change to one thread: staged against a snapshot, then committed by a swap.

The swap succeeds only if the record is still the one that the snapshot was read from.
So a change may refer to any part that its snapshot refers to, without sending it.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from zlib import crc32

from msgspec.structs import replace

from langgraph_aerospike.concurrency import randomness
from langgraph_aerospike.engines.protocol import FOREVER, KEEP, Engine, Guard
from langgraph_aerospike.storage import chunks
from langgraph_aerospike.storage.format import (
    FORMAT,
    NEVER,
    Item,
    Spilled,
    State,
    Value,
    encode,
)
from langgraph_aerospike.storage.layout import to_bytes
from langgraph_aerospike.storage.parts import Content, Parts, batches
from langgraph_aerospike.storage.snapshot import Snapshot, read_state, seal
from langgraph_aerospike.storage.tree import Fold, Tree

# The server rewrites the whole thread record at each commit, so the log stays short.
_LOG_SIZE = 8 * 1024
_LARGEST_ITEM = 16 * 1024
_QUICKER_THAN_A_RESTART = 0.25


def random_id() -> int:
    return randomness.getrandbits(63) | 1


def expiry_time(ttl: int) -> int:
    return NEVER if ttl == FOREVER else int(time.time()) + ttl


class Transaction:
    def __init__(self, base: Snapshot, thread_id: str) -> None:
        self.base = base
        if base.alive:
            self.state = replace(base.state)
        else:
            now = time.time()
            deleted = base.tip is not None
            self.state = State(to_bytes(thread_id), random_id(), 0, now, now, cut=deleted)
        self.tags: Sequence[int] = base.tags
        self.ttl = KEEP
        self.valid_until = NEVER
        """The last second in which the swap may be sent."""
        self.items: dict[bytes, bytes] = {}
        self._log = dict(base.tree.log)
        self.view = Snapshot(
            base.key, None, self.state, Tree(base.parts, base.tree.root, self._log)
        )
        """The thread with the items staged so far."""
        self.replaces_all = False
        self.chunks: dict[bytes, Content] = {}
        self.runs: set[bytes] = set()
        self.borrowed: tuple[Parts, set[bytes]] | None = None
        """Chunks to copy from another thread."""

    @property
    def changes_anything(self) -> bool:
        return bool(self.items or self.replaces_all or self.ttl != KEEP) or (
            self.base.alive and (self.state != self.base.state or self.tags != self.base.tags)
        )

    def put(self, key: bytes, item: Item) -> None:
        stored = encode(item)
        if len(stored) > _LARGEST_ITEM:
            stored = encode(Spilled(self.add(Value("", stored))))
        self.items[key] = self._log[key] = stored

    def add(self, whole: Value, inline_limit: int = chunks.LARGEST_INLINE) -> Value:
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


class Committer:
    """Commits the attempts at one change, and remembers what they have uploaded."""

    def __init__(
        self, engine: Engine, set_name: str, parts_of: Callable[[bytes, int], Parts]
    ) -> None:
        self._engine = engine
        self._set_name = set_name
        self._parts_of = parts_of
        self._sent: set[bytes] = set()
        self._sent_under = (0, 0, 0)
        self._sending_since = 0.0

    def commit(self, txn: Transaction) -> Snapshot | None:
        """Return the thread after the change, or `None` if the change must be built again."""
        base, state = txn.base, txn.state
        parts = base.parts if base.alive else self._parts_of(base.key, state.life)
        disruptions = self._engine.disruptions
        tree, log_size, fold, bins, append = _lay_out(txn, parts)
        tip = base.tip
        if fold or txn.chunks or txn.runs or txn.borrowed:
            if not base.alive:
                # A sweep frees the parts of any life that the record does not name.
                bare = State(state.thread_id, state.life, 0, state.created, state.updated)
                bare.cut, bare.lease, bare.grant = state.cut, state.lease, state.grant
                if (tip := self._swap(txn, tip, bare, {}, {})) is None:
                    return None
            self._upload(txn, parts, fold.added if fold else {})
            if self._engine.disruptions != disruptions:
                return None
        if txn.tags != base.tags:
            bins["tags"] = list(txn.tags) or None
        tip = self._swap(txn, tip, state, bins, append)
        if tip is None:
            if fold and self._engine.disruptions == disruptions:
                parts.remove(fold.added)
            return None
        # A server that was killed and restarted between two requests fails neither.
        slow = self._sent and time.monotonic() - self._sending_since > _QUICKER_THAN_A_RESTART
        if slow and (lost := parts.absent(self._sent)):
            self._sent -= lost
            self._upload(txn, parts, fold.added if fold else {})
            # Or else the thread was deleted just now.
            record = self._engine.read(self._set_name, base.key)
            self.forget_dead_life(base.key, read_state(record.bins).life if record else 0)
        if txn.chunks:
            parts.remember_chunks(txn.chunks)
        if fold:
            for name, content in fold.added.items():
                parts.remember_page(name, fold.pages[name], len(content))
            parts.remove(fold.replaced)
        expires = base.expires if txn.ttl == KEEP else expiry_time(txn.ttl)
        return Snapshot(base.key, tip, state, tree, log_size, txn.tags, expires)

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
        base, tip = txn.base, random_id()
        bins.update(tip=tip, state=seal(state))
        if not base.alive:
            bins["format"] = FORMAT
        if not base.alive or state.updated // 60 != base.state.updated // 60:
            bins["minute"] = int(state.updated // 60)
        if base.hold:
            bins["hold"] = None
        if int(time.time()) > txn.valid_until:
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


def _lay_out(
    txn: Transaction, parts: Parts
) -> tuple[Tree, int, Fold | None, dict[str, Any], dict[str, bytes]]:
    """Place the new items in the log or, if they do not fit, fold the log into pages."""
    state = txn.state
    tail = b"".join([encode(key) + encode(item) for key, item in txn.items.items()])
    if not txn.replaces_all and txn.base.log_size + len(tail) <= _LOG_SIZE:
        state.log_entries += len(txn.items)
        state.checksum = crc32(tail, state.checksum)
        tree = Tree(parts, txn.view.tree.root, txn.view.tree.log)
        return tree, txn.base.log_size + len(tail), None, {}, {"log": tail} if tail else {}
    if txn.replaces_all and len(tail) <= _LOG_SIZE:
        state.log_entries, state.checksum = len(txn.items), crc32(tail)
        bins = {"root": None, "log": tail or None}
        return Tree(parts, (), txn.items), len(tail), None, bins, {}
    if txn.replaces_all:
        fold = Fold(parts, (), txn.items)
    else:
        fold = Fold(parts, txn.view.tree.root, txn.view.tree.log)
    root = encode(fold.root)
    state.log_entries, state.checksum = 0, crc32(root)
    return Tree(parts, fold.root, {}), 0, fold, {"root": root, "log": None}, {}
