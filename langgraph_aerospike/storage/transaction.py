"""Staging one change to one thread, against a snapshot. Nothing here writes to the server.

The commit succeeds only if the record is still the one that the snapshot was read from.
So a change may refer to any part that its snapshot refers to, without sending it.
"""

import time
from collections.abc import Collection, Iterable, Sequence, Set
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace

from langgraph_aerospike.concurrency import random_id
from langgraph_aerospike.engines.protocol import FOREVER, KEEP
from langgraph_aerospike.storage import chunks
from langgraph_aerospike.storage.chunks import LARGEST_INLINE
from langgraph_aerospike.storage.encryption import MasterKey
from langgraph_aerospike.storage.format import HALF_DELETED, NEVER, Header, Spilled, Value, encode
from langgraph_aerospike.storage.keys import to_bytes
from langgraph_aerospike.storage.parts import Content, Parts, new_salt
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
    borrowed: set[bytes] = field(default_factory=set)
    """Chunks to copy from another thread."""
    freed: set[bytes] = field(default_factory=set)
    """Chunks to remove after the commit."""
    master: MasterKey | None = None
    """The application's key that the thread is to move to."""
    changes_data_key: bool = False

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
            bool(self.items or self.replaces_all or self.master or self.ttl != KEEP)
            or self.header != self.base.header
            or self.tags != self.base.tags
            or (self.lock, self.deleted_at) != (self.base.lock, self.base.deleted_at)
        )

    def create(self, thread_id: str) -> None:
        """Begin a new incarnation of a thread that is absent or deleted."""
        now, was_deleted = time.time(), self.base.was_ever_used
        header = Header(to_bytes(thread_id), random_id(), 0, now, now, truncated=was_deleted)
        self.header = self.view.header = header

    def delete(self) -> None:
        """Leave a tombstone, if there is a thread. `garbage.finish_deleting` frees its parts."""
        if self.base.alive or self.base.is_damaged:
            # It rises with each deletion, which tells a run that its thread has gone.
            self.deleted_at = max(self.deleted_at + 0.001, self.header.updated or time.time())
            if (longest := self.header.longest_expiry) > self.base.expires:
                # Once the tombstone had expired, a restart could bring back that older copy.
                self.ttl = FOREVER if longest == NEVER else longest - int(time.time()) + 1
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
        parts = self._with_staged()
        value, cut = chunks.pack(
            whole, chunks.reusable(parts, earlier) if earlier else {}, loose=loose
        )
        stored = chunks.names_in(parts, [earlier, *similar] if earlier else similar)
        self.chunks.update((name, chunk) for name, chunk in cut.items() if name not in stored)
        return value

    def add_apart(self, whole: Value, replaced: Value | None) -> Value:
        """Stage a value whose chunks no other shares, so that `free` can remove them at once.

        It keeps the unchanged chunks of the value that it replaces, which is freed first.
        """
        salt = (replaced and replaced.chunks and replaced.chunks.salt) or new_salt()
        value, cut = chunks.pack_apart(whole, salt)
        self._with_staged()
        self.chunks.update((name, chunk) for name, chunk in cut.items() if name not in self.freed)
        self.freed -= cut.keys()
        return value

    def free(self, value: Value) -> None:
        """Remove the chunks of a value from `add_apart`, once the change is committed."""
        for name in chunks.names_in(self.view.parts, [value]):
            if self.chunks.pop(name, None) is None:
                self.freed.add(name)
        if self.freed:
            # Another writer's commit may be on its way with the same chunks. See `garbage`.
            self.header.epoch = self.base.header.epoch + 1

    def trim(self, source: Parts, values: Collection[Value]) -> dict[Value, Value]:
        """Return replacements for the values whose chunks hold bytes that none of them reads."""
        changed, cut = chunks.trimmed(source.including(self.chunks), values)
        self._with_staged()
        self.chunks.update(cut)
        return changed

    def borrow(
        self, source: Parts, values: Iterable[Value], stored: Set[bytes] = frozenset()
    ) -> None:
        """Have the commit copy the chunks of another thread's values, except the `stored` ones."""
        names = chunks.names_in(source.including(self.chunks), values)
        self.borrowed = names - self.chunks.keys() - stored
        self.view.tree.parts = self.view.parts.borrowing(source, self.borrowed)

    def move_to(self, master: MasterKey) -> None:
        """Put the thread under another key. With no key, an encrypted thread keeps its own."""
        self.master = master

    def change_data_key(self) -> None:
        """Seal all that stays anew, so that not even a guess at what went can be confirmed."""
        self.changes_data_key = True

    def tighten(self, value: Value) -> Value:
        """Return a loose value with its ends in chunks too."""
        whole = chunks.load(self.view.parts, [value])[value]
        return self.add_chunks(Value(value.type, whole), value, ())

    def mark_run(self, run: bytes) -> None:
        """Let an index find the thread by this name. Naming the last one again costs nothing."""
        if run and run != self.header.run:
            self.runs.add(run)
            self.header.run = run

    def _with_staged(self) -> Parts:
        """Let the view read the chunks that are staged, now or later."""
        parts = self.view.tree.parts = self.view.parts.including(self.chunks)
        return parts
