"""Writing a transaction: upload its parts, then swap the thread record.

Only this module writes a thread record. The swap is guarded by the revision that the
transaction began from, so of two writers with the same snapshot exactly one wins.
"""

import math
import time
from typing import Any
from zlib import crc32

from msgspec import Struct, field

from langgraph_aerospike.concurrency import random_id
from langgraph_aerospike.engines.protocol import KEEP, Engine, Guard, is_full
from langgraph_aerospike.errors import RefusedError
from langgraph_aerospike.storage import leases
from langgraph_aerospike.storage.format import (
    FORMAT,
    Header,
    decode_header,
    encode,
    encode_header,
    encode_log,
)
from langgraph_aerospike.storage.parts import batches
from langgraph_aerospike.storage.snapshot import PartsOf, Snapshot
from langgraph_aerospike.storage.transaction import Transaction
from langgraph_aerospike.storage.tree import Fold
from langgraph_aerospike.storage.watermarks import next_count

# The server rewrites the whole thread record at each commit, and a full log costs a request.
LOG_SIZE = 16 * 1024
_QUICKER_THAN_A_RESTART = 0.25


class _Placement(Struct):
    """Where a transaction's items go: the bins that change, and any new pages."""

    bins: dict[str, Any]
    append: dict[str, bytes] = {}
    fold: Fold | None = None


class Commit(Struct):
    """The attempts at one change. A retry does not repeat the uploads that are still good."""

    _engine: Engine
    _set_name: str
    _parts_of: PartsOf
    _key: bytes
    _sent: set[bytes] = field(default_factory=set)
    _sent_under: tuple[int, int, int] = (0, 0, 0)
    """The incarnation, the epoch and the engine's count of disruptions at those uploads."""
    _sending_since: float = 0

    def attempt(self, txn: Transaction) -> Snapshot | None:
        """Return the thread after the change, or `None` if the change must be staged again."""
        before: Snapshot | None = txn.base
        after, disruptions = txn.view, self._engine.disruptions
        after.tags, after.lock, after.deleted_at = txn.tags, txn.lock, txn.deleted_at
        after.tree.parts = self._parts_of(self._key, txn.header.incarnation)
        placement = _place(txn)
        fold = placement.fold
        uploads = bool(fold or txn.chunks or txn.runs or txn.borrowed)

        if uploads:
            if not txn.base.alive:
                before = self._name_incarnation(txn)
            if before:
                self._upload(txn, fold)
        if before is None or self._engine.disruptions != disruptions:
            return None

        if not self._swap(txn, before, after, placement):
            # After a lost answer the pages may be in use, so only a sweep can judge them.
            if fold and self._engine.disruptions == disruptions:
                after.parts.remove(fold.added)
                self._sent -= fold.added.keys()
            return None

        if uploads:
            self._repeat_lost_uploads(txn, fold)
            after.parts.remember_chunks(txn.chunks)
        if fold:
            for name, content in fold.added.items():
                after.parts.remember_page(name, fold.pages[name], len(content))
            after.parts.remove(fold.replaced)
        return after

    def request_priority(self, milliseconds: int) -> int:
        """Ask other writers to wait that long. Return the revision that carries the request."""
        revision = random_id()
        self._engine.overwrite(self._set_name, self._key, {"tip": revision, "hold": milliseconds})
        return revision

    def remove_uploads_if_deleted(self, current_incarnation: int) -> None:
        incarnation = self._sent_under[0]
        if self._sent and incarnation != current_incarnation:
            self._parts_of(self._key, incarnation).remove(self._sent)
            self._sent = set()

    def _name_incarnation(self, txn: Transaction) -> Snapshot | None:
        """Store a new thread without its items, or a sweep would take its uploads for garbage."""
        new = txn.header
        bare = Snapshot.empty(self._key, None, self._parts_of)
        bare.tags, bare.lock, bare.deleted_at = txn.base.tags, txn.base.lock, txn.base.deleted_at
        bare.header = Header(new.thread_id, new.incarnation, 0, new.created, new.updated)
        bare.header.truncated = new.truncated
        bare.header.lease, bare.header.next_lease = new.lease, new.next_lease
        return bare if self._swap(txn, txn.base, bare, _Placement({})) else None

    def _upload(self, txn: Transaction, fold: Fold | None) -> None:
        parts, header = txn.view.parts, txn.header
        # A new epoch may have freed earlier uploads, and a restart may have lost them.
        conditions = (header.incarnation, header.epoch, self._engine.disruptions)
        if conditions != self._sent_under:
            self._sent, self._sent_under = set(), conditions
            self._sending_since = time.monotonic()
        if txn.borrowed:
            source, names = txn.borrowed
            for some in batches(list(names - self._sent)):
                parts.write(header, source.chunks(some))
                self._sent.update(some)
        contents = {**txn.chunks, **(fold.added if fold else {}), **dict.fromkeys(txn.runs)}
        parts.write(header, {n: c for n, c in contents.items() if n not in self._sent})
        self._sent.update(contents)

    def _swap(
        self, txn: Transaction, before: Snapshot, after: Snapshot, placement: _Placement
    ) -> bool:
        after.revision, after.commits = random_id(), next_count(before.commits)
        after.expires = before.expires if txn.ttl == KEEP else leases.expiry_time(txn.ttl)
        bins = {**placement.bins, **_summary_bins(before, after)}
        if int(time.time()) > txn.valid_until:
            return False
        guard = None if before.revision is None else Guard("tip", before.revision)
        disruptions = self._engine.disruptions
        try:
            if self._engine.swap(self._set_name, self._key, guard, bins, placement.append, txn.ttl):
                return True
        except RefusedError as error:
            if not (is_full(error) and guard and txn.replaces_all and not after.alive):
                raise
            # A full server still takes a removal. See `full_server`.
            after.revision = None
            removed = self._engine.remove(self._set_name, self._key, guard)
            return removed or self._engine.read(self._set_name, self._key) is None
        if self._engine.disruptions == disruptions:
            return False
        # The answer was lost. If the record has our revision, the write did land.
        record = self._engine.read(self._set_name, self._key)
        return record is not None and record.bins.get("tip") == after.revision

    def _repeat_lost_uploads(self, txn: Transaction, fold: Fold | None) -> None:
        """A server that was killed and restarted between upload and swap failed neither request."""
        if time.monotonic() - self._sending_since <= _QUICKER_THAN_A_RESTART:
            return
        if lost := txn.view.parts.absent(self._sent):
            self._sent -= lost
            self._upload(txn, fold)
            # The parts may also be missing because the thread was deleted just now.
            record = self._engine.read(self._set_name, self._key)
            self.remove_uploads_if_deleted(decode_header(record.bins).incarnation if record else 0)


def _place(txn: Transaction) -> _Placement:
    """Put the new items in the log or, if they do not fit, fold the log into pages."""
    header, after, tree = txn.header, txn.view, txn.view.tree
    added = encode_log(txn.items)
    after.log_size = len(added) + (0 if txn.replaces_all else txn.base.log_size)
    if txn.replaces_all:
        tree.root, tree.log = (), txn.items
        header.log_entries = header.checksum = 0
    if after.log_size > LOG_SIZE:
        fold = Fold(tree.parts, tree.root, tree.log)
        tree.root, tree.log, after.log_size, root = fold.root, {}, 0, encode(fold.root)
        header.log_entries, header.checksum = 0, crc32(root)
        return _Placement({"root": root, "log": None}, fold=fold)
    header.log_entries += len(txn.items)
    header.checksum = crc32(added, header.checksum)
    if txn.replaces_all:
        return _Placement({"root": None, "log": added or None})
    return _Placement({}, {"log": added} if added else {})


def _summary_bins(before: Snapshot, after: Snapshot) -> dict[str, Any]:
    """Return the bins, other than the root and the log, that differ. `None` drops a bin."""
    bins: dict[str, Any] = {"tip": after.revision, "commits": after.commits}
    bins["state"] = encode_header(after.header) if after.alive else None
    if not before.alive:
        bins["format"] = FORMAT
    if before.is_damaged or _minute(after) != _minute(before):
        bins["minute"] = _minute(after)
    if after.tags != before.tags:
        bins["tags"] = list(after.tags) or None
    if after.lock != before.lock:
        bins["lock"] = list(after.lock) or None
    if after.deleted_at != before.deleted_at:
        bins["deleted"] = math.ceil(after.deleted_at * 1e6)
    if before.is_damaged or before.priority_ms:
        bins["hold"] = None
    return bins


def _minute(thread: Snapshot) -> int | None:
    return int(thread.header.updated // 60) if thread.alive else None
