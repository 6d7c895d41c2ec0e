"""Staging one change to one map, against a snapshot. Nothing here writes to the server.

The commit succeeds only if the record is still the one that the snapshot was read from.
So a change may refer to any part that its snapshot refers to, without sending it.
"""

import time
from collections.abc import Collection, Iterable
from typing import Self, TypedDict, Unpack

from msgspec import Struct

from langgraph_aerospike.engines import FOREVER
from langgraph_aerospike.runtime import random_id
from langgraph_aerospike.storage import leases
from langgraph_aerospike.storage.changes import Changes
from langgraph_aerospike.storage.records import chunks
from langgraph_aerospike.storage.records.chunks import LARGEST_INLINE
from langgraph_aerospike.storage.records.format import NEVER, Header, Spilled, Value, encode
from langgraph_aerospike.storage.records.keys import to_bytes
from langgraph_aerospike.storage.records.parts import Parts, new_salt
from langgraph_aerospike.storage.schema import References
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.usage import PartsInUse

_LARGEST_ITEM = 32 * 1024


class HeaderFields(TypedDict, total=False):
    """What a room above may say of its map. The other fields of a `Header` are storage's own."""

    created: float
    updated: float
    edited: float
    count: int
    latest: bytes
    asked: bytes
    questions: tuple[Value, ...]
    marker: bytes
    metadata: Value | None
    tags: list[int]
    parent: bytes
    truncated: bool
    pinned: bool
    ttl: int | None
    copied: int
    saves: int
    writer: int
    redactions: int
    status: str
    failed_at: bytes
    owner: bytes
    run_note: bytes
    open_steps: int
    open_at: bytes
    fork_state: str
    forked_at: bytes
    origin_mark: int


class Transaction(Struct, frozen=True):
    """One attempt at a change. `Database.update` begins it, and commits what it has staged."""

    base: Snapshot
    """The map as it is stored."""
    view: Snapshot
    """The map with the items that are staged so far."""
    header: Header
    """The header that the commit will store. `summarize` changes it."""
    _changes: Changes

    @classmethod
    def begin(cls, base: Snapshot) -> Self:
        changes = Changes.none_yet(base)
        return cls(base, changes.view, changes.header, changes)

    # The map as a whole

    @property
    def changes_anything(self) -> bool:
        return self._changes.are_any

    def create(self, name: str) -> None:
        """Begin a new incarnation of a map that is absent or deleted."""
        now, was_deleted = time.time(), self.base.was_ever_used
        self._become(Header(to_bytes(name), random_id(), 0, now, now, truncated=was_deleted))

    def delete(self) -> None:
        """Leave a tombstone, if there is a map. `Collector.finish_deleting` frees its parts."""
        if not (self.base.alive or self.base.is_damaged):
            return
        changes = self._changes
        # It rises with each deletion, so that whoever read the map before can tell.
        changes.deleted_at = max(changes.deleted_at + 0.001, self.header.updated or time.time())
        if (longest := self.header.longest_expiry) > self.base.expires:
            # Once the tombstone had expired, a restart could bring back that older copy.
            changes.ttl = FOREVER if longest == NEVER else longest - int(time.time()) + 1
        self._become(Header())
        changes.items, changes.replaces_all, changes.is_half_deleted = {}, True, True
        changes.chunks.clear()

    def summarize(self, **fields: Unpack[HeaderFields]) -> None:
        for name, value in fields.items():
            setattr(self.header, name, value)

    def live_for(self, ttl: int | None) -> None:
        """Let the map live for that many seconds from this commit or, with `None`, for good."""
        leases.cover(self._changes, ttl)

    def discard(self) -> None:
        """Commit nothing, whatever was staged."""
        self._changes.is_discarded = True

    def change_data_key(self) -> None:
        """Seal all that stays anew, so that not even a guess at what went can be confirmed."""
        self._changes.changes_data_key = True

    def encrypt_like(self, source: Snapshot) -> None:
        """Keep a copy of an encrypted map encrypted, also where new maps are not."""
        if source.is_encrypted and not self.base.is_encrypted:
            self._changes.master = source.tree.parts.cipher.master

    # Items

    @property
    def has_new_items(self) -> bool:
        return bool(self._changes.items)

    def put(self, key: bytes, item: bytes) -> None:
        if len(item) > _LARGEST_ITEM:
            item = encode(Spilled(self.add(Value("", item))))
        self._changes.items[key] = self.view.tree.log[key] = item

    def remove(self, key: bytes) -> None:
        """Hide an item behind an empty one. The next fold drops both."""
        self.put(key, b"")

    def purge(self) -> None:
        """Fold the log with this commit, so that no record keeps an item that was removed."""
        self._changes.folds = True

    @property
    def is_purging(self) -> bool:
        return self._changes.folds

    def replace_all(self) -> None:
        """Keep only the items that this transaction puts."""
        self._changes.replaces_all = True

    def mark(self, markers: Iterable[bytes]) -> None:
        """Let `Index.marked_with` find the map by these names."""
        self._changes.markers.update(markers)

    def mark_next(self, marker: bytes) -> None:
        """Like `mark`, and naming the last one again costs nothing."""
        if marker and marker != self.header.marker:
            self._changes.markers.add(marker)
            self.header.marker = marker

    # Large values

    def add(self, whole: Value, inline_limit: int = LARGEST_INLINE) -> Value:
        """Return a value as an item holds it: itself, or else the names of its staged chunks."""
        return whole if len(whole.data) <= inline_limit else self.add_chunks(whole, None, ())

    def add_chunks(
        self, whole: Value, earlier: Value | None, similar: Iterable[Value], *, loose: bool = False
    ) -> Value:
        """Stage a value's chunks, except those that it shares with stored or staged values."""
        if loose and len(whole.data) <= LARGEST_INLINE:
            return chunks.uncut(whole)
        parts = self._with_staged()
        value, cut = chunks.pack(
            whole, chunks.reusable(parts, earlier) if earlier else {}, loose=loose
        )
        stored = chunks.names_in(parts, [earlier, *similar] if earlier else similar)
        self._changes.chunks.update((n, chunk) for n, chunk in cut.items() if n not in stored)
        return value

    def tighten(self, value: Value) -> Value:
        """Return a loose value with its ends in chunks too."""
        return self.add_chunks(Value(value.type, self.view.bytes_of(value)), value, ())

    def copy_chunks(self) -> None:
        """Staged chunks are views of their values. Copy them, so that those can be dropped."""
        staged = self._changes.chunks
        staged.update({name: bytes(c) for name, c in staged.items() if type(c) is memoryview})

    def add_apart(self, whole: Value, replaced: Value | None) -> Value:
        """Stage a value whose chunks no other shares, so that `free` can remove them at once.

        It keeps the unchanged chunks of the value that it replaces, which is freed first.
        """
        changes = self._changes
        salt = (replaced and replaced.chunks and replaced.chunks.salt) or new_salt()
        value, cut = chunks.pack_apart(whole, salt)
        self._with_staged()
        changes.chunks.update((n, chunk) for n, chunk in cut.items() if n not in changes.freed)
        changes.freed -= cut.keys()
        return value

    def free(self, value: Value) -> None:
        """Remove the chunks of a value from `add_apart`, once the change is committed."""
        changes = self._changes
        for name in chunks.names_in(self.view.tree.parts, [value]):
            if changes.chunks.pop(name, None) is None:
                changes.freed.add(name)
        if changes.freed:
            # Another writer's commit may be on its way with the same chunks. See `garbage`.
            self.header.epoch = self.base.header.epoch + 1

    def trim(self, source: Snapshot, values: Collection[Value]) -> dict[Value, Value]:
        """Return replacements for the values whose chunks hold bytes that none of them reads."""
        changed, cut = chunks.trimmed(source.tree.parts.including(self._changes.chunks), values)
        self._with_staged()
        self._changes.chunks.update(cut)
        return changed

    def borrow(
        self, source: Snapshot, values: Iterable[Value], references: References | None = None
    ) -> None:
        """Have the commit copy the chunks of another map's values.

        With `references`, this map's own items are looked through, to send no chunk that it has.
        """
        changes, lender = self._changes, source.tree.parts
        stored = PartsInUse(references).add(self.base).names if references else set()
        names = chunks.names_in(lender.including(changes.chunks), values)
        changes.borrowed = names - changes.chunks.keys() - stored
        self.view.tree.parts = self.view.tree.parts.borrowing(lender, changes.borrowed)

    def _become(self, header: Header) -> None:
        for name in Header.__struct_fields__:
            setattr(self.header, name, getattr(header, name))

    def _with_staged(self) -> Parts:
        """Let the view read the chunks that are staged, now or later."""
        tree = self.view.tree
        tree.parts = tree.parts.including(self._changes.chunks)
        return tree.parts


def changes_of(txn: Transaction) -> Changes:
    """For storage's own modules, which also change the lock, the lease and the key."""
    return txn._changes  # noqa: SLF001
