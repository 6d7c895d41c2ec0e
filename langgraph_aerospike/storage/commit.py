"""Writing a transaction: upload its parts, then swap the thread record.

Only this module writes a thread record. The swap is guarded by the revision that the
transaction began from, so of two writers with the same snapshot exactly one wins.

A commit always leaves the thread in the present format, and encrypts it if the first key is one.
Either gives it a new data key, so all its parts are written anew. An encrypted thread stays under
its key until it is told to move: workers that list their keys in different orders would otherwise
pass it back and forth, and no search could be sure to find it.
"""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct, field

from langgraph_aerospike.concurrency import random_id
from langgraph_aerospike.engines.protocol import KEEP, Engine, Guard, is_full
from langgraph_aerospike.errors import RefusedError
from langgraph_aerospike.storage import index_values, leases
from langgraph_aerospike.storage.encryption import PLAIN, Cipher, Keyring
from langgraph_aerospike.storage.format import FORMAT, HALF_DELETED, Header, encode
from langgraph_aerospike.storage.log import LogEnd
from langgraph_aerospike.storage.parts import Content, Parts, batches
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


class _Uploads(NamedTuple):
    """The parts that must be stored before the swap."""

    new: Mapping[bytes, Content | None]
    copied: set[bytes]
    """These are read first: from another thread, or from under the thread's old data key."""
    source: Parts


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
        cipher, source = self._cipher_for(txn), after.parts
        kept, retired = self._parts_to_move(txn, cipher)
        placement = _place(txn, cipher, self._schema.least_log)
        fold = placement.fold
        after.tags, after.lock, after.deleted_at = txn.tags, txn.lock, txn.deleted_at
        after.tree.parts = self._parts_of(self._key, txn.header.incarnation, cipher)
        uploads = None

        if fold or kept or txn.chunks or txn.runs or txn.borrowed:
            new = {**txn.chunks, **(fold.added if fold else {}), **dict.fromkeys(txn.runs)}
            copied = (kept | txn.borrowed).difference(new, fold.replaced if fold else ())
            uploads = _Uploads(new, copied, source)
            if not txn.base.alive:
                before = self._name_incarnation(txn)
            if before:
                self._upload(txn, uploads)
        if before is None or self._engine.disruptions != disruptions:
            return None

        if not self._swap(txn, before, after, placement):
            # After a lost answer the pages may be in use, so only a sweep can judge them.
            if fold and self._engine.disruptions == disruptions:
                after.parts.remove(fold.added)
                self._sent -= fold.added.keys()
            return None

        if uploads:
            self._repeat_lost_uploads(txn, uploads)
            after.parts.remember_chunks(txn.chunks)
        if retired:
            txn.base.parts.remove(retired)
        elif txn.freed:
            txn.base.parts.remove(txn.freed, Guard("epoch", txn.base.header.epoch))
        if fold:
            for name, content in fold.added.items():
                after.parts.remember_page(name, fold.pages[name], len(content))
            after.parts.remove(() if retired else fold.replaced)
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
        if not txn.header.incarnation:
            return PLAIN
        present = txn.base.parts.cipher
        master = txn.master if txn.master and txn.master.box else present.master
        if not master.box:
            master = self._keyring.keys[0]
        # A data key that has lain open is no secret.
        is_fit = txn.base.format == FORMAT and present.is_encrypted == bool(master.box)
        if txn.base.alive and is_fit and not txn.changes_data_key:
            is_same = master is present.master
            return present if is_same else master.cipher_for(self._key, present.data_key)
        # Kept between attempts, because a new data key would mean uploading everything again.
        if not (self._new_cipher and self._new_cipher.master is master):
            self._new_cipher = master.cipher_for(self._key)
        return self._new_cipher

    def _parts_to_move(self, txn: Transaction, cipher: Cipher) -> tuple[set[bytes], set[bytes]]:
        """Return the parts to seal with a new data key, and those that are under the old one.

        Run markers are staged anew here, also if only the application's key changes.
        """
        present = txn.base.parts.cipher
        if cipher is present or not (txn.base.alive and txn.header.incarnation):
            return set(), set()
        if txn.replaces_all:
            txn.view.tree.root, txn.view.tree.log = (), txn.items
        old, new = PartsInUse(self._schema.references), PartsInUse(self._schema.references)
        new.add(txn.view)
        txn.runs |= new.runs
        if cipher.data_key == present.data_key:
            return set(), set()
        old.add(txn.base)
        return new.names, old.names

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

    def _upload(self, txn: Transaction, uploads: _Uploads) -> None:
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
        for some in batches(list(uploads.copied - self._sent)):
            parts.write(header, uploads.source.fetch(some))
            self._sent.update(some)
        parts.write(header, {n: c for n, c in uploads.new.items() if n not in self._sent})
        self._sent.update(uploads.new)

    def _swap(
        self, txn: Transaction, before: Snapshot, after: Snapshot, placement: _Placement
    ) -> bool:
        after.revision, after.commits = random_id(), next_count(before.commits)
        after.expires = before.expires if txn.ttl == KEEP else leases.expiry_time(txn.ttl)
        after.header.commits = after.commits
        if after.expires < before.expires and before.was_ever_used:
            after.header.longest_expiry = max(after.header.longest_expiry, before.expires)
        bins = {**placement.bins, **_summary_bins(before, after)}
        if int(time.time()) > txn.valid_until:
            return False
        guard = None if before.revision is None else Guard("tip", before.revision)
        disruptions = self._engine.disruptions
        if guard and not (after.was_ever_used or after.lock):
            # It held only a lock, so it is no loss if a restart brings it back.
            after.revision = None
            return self._engine.remove(self._set_name, self._key, guard)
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

    def _repeat_lost_uploads(self, txn: Transaction, uploads: _Uploads) -> None:
        """A server that was killed and restarted between upload and swap failed neither request."""
        if time.monotonic() - self._sending_since <= _QUICKER_THAN_A_RESTART:
            return
        if lost := txn.view.parts.absent(self._sent):
            self._sent -= lost
            self._upload(txn, uploads)
            # The parts may also be missing because the thread was deleted just now.
            record = self._engine.read(self._set_name, self._key)
            header = read_header(self._key, record.bins, self._keyring)[0] if record else Header()
            self.remove_uploads_if_deleted(header.incarnation)


def _place(txn: Transaction, cipher: Cipher, least_log: int) -> _Placement:
    """Put the new items in the log or, if they do not fit, fold the log into pages."""
    base, after, tree, header = txn.base, txn.view, txn.view.tree, txn.header
    needs_fold = txn.folds
    if txn.replaces_all:
        tree.root, tree.log, needs_fold = (), txn.items, False
    elif not needs_fold and base.log_end and base.parts.cipher.data_key == cipher.data_key:
        if appended := base.log_end.append(txn.items, cipher, least_log):
            segment, after.log_end = appended
            header.log_entries += len(txn.items)
            header.checksum = after.log_end.checksum
            return _Placement({}, {"log": segment} if segment else {})
        needs_fold = True
    fold = Fold(tree.parts, tree.root, tree.log) if needs_fold else None
    return _written_anew(txn, cipher, least_log, fold)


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
    if not (before.alive and after.alive and cipher is before.parts.cipher):
        bins.update(format=FORMAT, key=cipher.stored_key or None, hold=None)
    # A query can miss a record while an indexed bin is written, even with the same values.
    moves = not (before.alive and after.alive and before.format > 1)
    moves |= cipher.master is not before.parts.cipher.master
    if moves or header.created != before.header.created:
        bins["minute"] = index_values.origin_of(header, cipher.master) if after.alive else None
    if moves or after.tags != before.tags or index_values.differ(before.header, header):
        indexed = index_values.values_of(header, cipher.master) if after.alive else []
        bins["tags"] = indexed + [tag for tag in after.tags if tag == HALF_DELETED] or None
    if after.lock != before.lock:
        bins["lock"] = list(after.lock) or None
    if after.deleted_at != before.deleted_at or (after.deleted_at and before.format < FORMAT):
        bins["deleted"] = math.ceil(after.deleted_at * 1e6)
    if before.priority_ms:
        bins["hold"] = None
    return bins
