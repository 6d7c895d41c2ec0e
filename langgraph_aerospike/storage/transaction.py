"""Staging one change to one thread, against a snapshot. Nothing here writes to the server.

The commit succeeds only if the record is still the one that the snapshot was read from.
So a change may refer to any part that its snapshot refers to, without sending it.
"""

import time
from collections.abc import Iterable, Sequence
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace

from langgraph_aerospike.concurrency import random_id
from langgraph_aerospike.engines.protocol import KEEP
from langgraph_aerospike.storage import chunks
from langgraph_aerospike.storage.chunks import LARGEST_INLINE
from langgraph_aerospike.storage.format import HALF_DELETED, NEVER, Header, Spilled, Value, encode
from langgraph_aerospike.storage.keys import to_bytes
from langgraph_aerospike.storage.parts import Content, Parts
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.tree import Tree

_LARGEST_ITEM = 32 * 1024


class Transaction(Struct):
    """What one attempt at a change would write. A caller may set any field but the first two."""

    base: Snapshot
    view: Snapshot
    """The thread with the items that are staged so far."""
    header: Header
    tags: Sequence[int]
    lock: Sequence[int]
    deleted_at: float
    ttl: int = KEEP
    valid_until: int = NEVER
    """The last second in which the commit may be sent."""
    items: dict[bytes, bytes] = field(default_factory=dict)
    replaces_all: bool = False
    """Whether `items` become the whole map."""
    folds: bool = False
    """Whether to fold the log even if it has room, so that no record keeps what was removed."""
    chunks: dict[bytes, Content] = field(default_factory=dict)
    runs: set[bytes] = field(default_factory=set)
    """The run markers to write."""
    borrowed: tuple[Parts, set[bytes]] | None = None
    """Chunks to copy from another thread."""

    @classmethod
    def begin(cls, base: Snapshot) -> Self:
        header = replace(base.header)
        tree = Tree(base.tree.parts, base.tree.root, base.tree.log.copy())
        return cls(
            base,
            Snapshot(base.key, None, header, tree),
            header,
            base.tags,
            base.lock,
            base.deleted_at,
        )

    @property
    def changes_anything(self) -> bool:
        return (
            bool(self.items or self.replaces_all or self.ttl != KEEP)
            or self.header != self.base.header
            or self.tags != self.base.tags
            or (self.lock, self.deleted_at) != (self.base.lock, self.base.deleted_at)
        )

    def create(self, thread_id: str) -> None:
        """Begin a new incarnation of a thread that is absent or deleted."""
        now, was_deleted = time.time(), self.base.revision is not None
        header = Header(to_bytes(thread_id), random_id(), 0, now, now, truncated=was_deleted)
        self.header = self.view.header = header

    def delete(self) -> None:
        """Leave a tombstone, if there is a thread. `garbage.finish_deleting` frees its parts."""
        if self.base.alive or self.base.is_damaged:
            self.deleted_at = max(self.deleted_at, self.header.updated or time.time())
            self.header = self.view.header = Header()
            self.items, self.replaces_all, self.tags = {}, True, [HALF_DELETED]

    def put(self, key: bytes, item: bytes) -> None:
        if len(item) > _LARGEST_ITEM:
            item = encode(Spilled(self.add(Value("", item))))
        self.items[key] = self.view.tree.log[key] = item

    def remove(self, key: bytes) -> None:
        """Hide an item behind an empty one. The next fold drops both."""
        self.put(key, b"")

    def add(self, whole: Value, inline_limit: int = LARGEST_INLINE) -> Value:
        """Return a value as an item holds it: itself, or else the names of its staged chunks."""
        return whole if len(whole.data) <= inline_limit else self.add_chunks(whole, None, ())

    def add_chunks(
        self, whole: Value, earlier: Value | None, similar: Iterable[Value], *, loose: bool = False
    ) -> Value:
        """Stage a value's chunks, except those that it shares with stored or staged values."""
        parts = self.base.parts.including(self.chunks)
        value, cut = chunks.pack(
            whole, chunks.reusable(parts, earlier) if earlier else {}, loose=loose
        )
        stored = chunks.names_in(parts, [earlier, *similar] if earlier else similar)
        self.chunks.update((name, chunk) for name, chunk in cut.items() if name not in stored)
        self.view.tree.parts = parts
        return value

    def tighten(self, value: Value) -> Value:
        """Return a loose value with its ends in chunks too."""
        whole = chunks.load(self.view.parts, [value])[value]
        return self.add_chunks(Value(value.type, whole), value, ())

    def mark_run(self, run: bytes) -> None:
        """Let an index find the thread by this name. Naming the last one again costs nothing."""
        if run and run != self.header.run:
            self.runs.add(run)
            self.header.run = run
