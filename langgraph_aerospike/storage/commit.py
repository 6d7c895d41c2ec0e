"""Writing a transaction: upload its parts, then swap the thread record.

Only this module writes a thread record. The swap is guarded by the revision that the
transaction began from, so of two writers with the same snapshot exactly one wins.

A commit always leaves the thread in the present format and under the first key.
"""

import math
import time
from typing import Any

from msgspec import Struct, field

from langgraph_aerospike.concurrency import random_id
from langgraph_aerospike.engines.protocol import KEEP, Engine, Guard, is_full
from langgraph_aerospike.errors import RefusedError
from langgraph_aerospike.storage import index_values, leases
from langgraph_aerospike.storage.encryption import PLAIN, Cipher, Keyring
from langgraph_aerospike.storage.format import FORMAT, HALF_DELETED, Header, encode
from langgraph_aerospike.storage.log import LogEnd
from langgraph_aerospike.storage.parts import Parts, batches
from langgraph_aerospike.storage.schema import Schema
from langgraph_aerospike.storage.snapshot import PartsOf, Snapshot, read_header, stored_header
from langgraph_aerospike.storage.transaction import Transaction
from langgraph_aerospike.storage.tree import Fold
from langgraph_aerospike.storage.usage import PartsInUse
from langgraph_aerospike.storage.watermarks import next_count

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
    _keyring: Keyring
    _schema: Schema
    _key: bytes
    _new_cipher: Cipher | None = None
    _sent: set[bytes] = field(default_factory=set)
    _sent_to: Parts | None = None
    _sent_under: tuple[int, int, int, bytes] = (0, 0, 0, b"")
    """The incarnation, the epoch, the engine's count of disruptions and the data key."""
    _sending_since: float = 0

    def attempt(self, txn: Transaction) -> Snapshot | None:
        """Return the thread after the change, or `None` if the change must be staged again."""
        before: Snapshot | None = txn.base
        after, disruptions = txn.view, self._engine.disruptions
        cipher = self._cipher_for(txn)
        moved = self._stage_new_cipher(txn, cipher)
        placement = _place(txn, cipher, self._schema.least_log)
        fold = placement.fold
        after.tags, after.lock, after.deleted_at = txn.tags, txn.lock, txn.deleted_at
        after.tree.parts = self._parts_of(self._key, txn.header.incarnation, cipher)
        uploads = bool(fold or moved or txn.chunks or txn.runs or txn.borrowed)

        if uploads:
            if not txn.base.alive:
                before = self._name_incarnation(txn)
            if before:
                self._upload(txn, fold, moved)
        if before is None or self._engine.disruptions != disruptions:
            return None

        if not self._swap(txn, before, after, placement):
            # After a lost answer the pages may be in use, so only a sweep can judge them.
            if fold and self._engine.disruptions == disruptions:
                after.parts.remove(fold.added)
                self._sent -= fold.added.keys()
            return None

        if uploads:
            self._repeat_lost_uploads(txn, fold, moved)
            txn.base.parts.remove(moved)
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
        if self._sent_to and self._sent and self._sent_under[0] != current_incarnation:
            self._sent_to.remove(self._sent)
            self._sent = set()

    def _cipher_for(self, txn: Transaction) -> Cipher:
        present = txn.base.parts.cipher
        if not txn.header.incarnation:
            return PLAIN
        if present.data_key:
            return self._keyring.for_writing(self._key, present)
        # Kept between attempts, because a new data key would mean uploading everything again.
        self._new_cipher = self._new_cipher or self._keyring.for_writing(self._key, present)
        return self._new_cipher

    def _stage_new_cipher(self, txn: Transaction, cipher: Cipher) -> set[bytes]:
        """If the key changes, stage the run markers anew. Return the plain parts to encrypt."""
        present = txn.base.parts.cipher
        if cipher is present or not (txn.base.alive and txn.header.incarnation):
            return set()
        in_use = PartsInUse(self._schema.references)
        in_use.add(txn.base)
        txn.runs |= in_use.runs
        return set() if present.data_key else in_use.names

    def _name_incarnation(self, txn: Transaction) -> Snapshot | None:
        """Store a new thread without its items, or a sweep would take its uploads for garbage."""
        new = txn.header
        bare = Snapshot.empty(self._key, None, self._parts_of)
        bare.tags, bare.lock, bare.deleted_at = txn.base.tags, txn.base.lock, txn.base.deleted_at
        bare.header = Header(new.thread_id, new.incarnation, 0, new.created, new.updated)
        bare.tree.parts = txn.view.parts
        bare.header.truncated = new.truncated
        bare.header.lease, bare.header.next_lease = new.lease, new.next_lease
        return bare if self._swap(txn, txn.base, bare, _Placement({})) else None

    def _upload(self, txn: Transaction, fold: Fold | None, moved: set[bytes]) -> None:
        parts, header = txn.view.parts, txn.header
        # A new epoch may have freed earlier uploads, and a restart may have lost them.
        conditions = (
            header.incarnation,
            header.epoch,
            self._engine.disruptions,
            parts.cipher.data_key,
        )
        if conditions != self._sent_under:
            self._sent, self._sent_to, self._sent_under = set(), parts, conditions
            self._sending_since = time.monotonic()
        for some in batches(list(moved - txn.runs - self._sent)):
            parts.write(header, txn.base.parts.fetch(some))
            self._sent.update(some)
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

    def _repeat_lost_uploads(self, txn: Transaction, fold: Fold | None, moved: set[bytes]) -> None:
        """A server that was killed and restarted between upload and swap failed neither request."""
        if time.monotonic() - self._sending_since <= _QUICKER_THAN_A_RESTART:
            return
        if lost := txn.view.parts.absent(self._sent):
            self._sent -= lost
            self._upload(txn, fold, moved)
            # The parts may also be missing because the thread was deleted just now.
            record = self._engine.read(self._set_name, self._key)
            header = read_header(self._key, record.bins, self._keyring)[0] if record else Header()
            self.remove_uploads_if_deleted(header.incarnation)


def _place(txn: Transaction, cipher: Cipher, least_log: int) -> _Placement:
    """Put the new items in the log or, if they do not fit, fold the log into pages."""
    base, after, tree, header = txn.base, txn.view, txn.view.tree, txn.header
    if txn.replaces_all:
        tree.root, tree.log = (), txn.items
    elif base.log_end and base.parts.cipher.data_key == cipher.data_key:
        if not txn.folds and (appended := base.log_end.append(txn.items, cipher, least_log)):
            segment, after.log_end = appended
            header.log_entries += len(txn.items)
            header.checksum = after.log_end.checksum
            return _Placement({}, {"log": segment} if segment else {})
        return _written_anew(txn, cipher, least_log, Fold(tree.parts, tree.root, tree.log))
    return _written_anew(txn, cipher, least_log, None)


def _written_anew(
    txn: Transaction, cipher: Cipher, least_log: int, fold: Fold | None
) -> _Placement:
    after, tree = txn.view, txn.view.tree
    if fold:
        tree.root, tree.log = fold.root, {}
    root = cipher.seal(encode(tree.root), b"root") if tree.root else b""
    if (written := LogEnd.after_root(root).append(tree.log, cipher, least_log)) is None:
        return _written_anew(txn, cipher, least_log, Fold(tree.parts, tree.root, tree.log))
    log, after.log_end = written
    txn.header.log_entries, txn.header.checksum = len(tree.log), after.log_end.checksum
    return _Placement({"root": root or None, "log": log or None}, fold=fold)


def _summary_bins(before: Snapshot, after: Snapshot) -> dict[str, Any]:
    """Return the bins, other than the root and the log, that differ. `None` drops a bin."""
    header, cipher = after.header, after.parts.cipher
    header.tags = [tag for tag in after.tags if tag != HALF_DELETED] if after.alive else []
    bins: dict[str, Any] = {"tip": after.revision, "commits": after.commits}
    bins["state"] = stored_header(header, cipher) if after.alive else None
    if not (before.alive and after.alive and before.log_end and cipher is before.parts.cipher):
        bins.update(format=FORMAT, key=cipher.sealed_key or None, hold=None)
    if "format" in bins or header.created != before.header.created:
        bins["minute"] = index_values.origin_of(header, cipher.master) if after.alive else None
    if "format" in bins or after.tags != before.tags or index_values.differ(before.header, header):
        indexed = index_values.values_of(header, cipher.master) if after.alive else []
        bins["tags"] = indexed + [tag for tag in after.tags if tag == HALF_DELETED] or None
    if after.lock != before.lock:
        bins["lock"] = list(after.lock) or None
    if after.deleted_at != before.deleted_at:
        bins["deleted"] = math.ceil(after.deleted_at * 1e6)
    if before.priority_ms:
        bins["hold"] = None
    return bins
