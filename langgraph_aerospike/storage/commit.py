"""Writing a transaction: upload its parts, then swap the map record.

Only this module writes a map record. The swap is guarded by the revision that the
transaction began from, so of two writers with the same snapshot exactly one wins.

A commit always leaves the map in the present format, and encrypts it if the first key is one.
Either gives it a new data key, so all its parts are written anew. An encrypted map stays under
its key until it is told to move: workers that list their keys in different orders would otherwise
pass it back and forth, and no search could be sure to find it.
"""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct, field

from langgraph_aerospike.engines import KEEP, Engine, FullError, Guard
from langgraph_aerospike.runtime import random_id
from langgraph_aerospike.storage import leases
from langgraph_aerospike.storage.arrangement import Arrangement, arrange
from langgraph_aerospike.storage.changes import Changes
from langgraph_aerospike.storage.records import index_values
from langgraph_aerospike.storage.records.encryption import PLAIN, Cipher, Keyring
from langgraph_aerospike.storage.records.format import FORMAT, HALF_DELETED, Header
from langgraph_aerospike.storage.records.parts import Content, Parts, batches
from langgraph_aerospike.storage.records.record import read_header, stored_header
from langgraph_aerospike.storage.schema import Order, Schema
from langgraph_aerospike.storage.snapshot import PartsOf, Snapshot
from langgraph_aerospike.storage.usage import PartsInUse
from langgraph_aerospike.storage.watermarks import next_count

_QUICKER_THAN_A_RESTART = 0.25


class _Uploads(NamedTuple):
    """The parts that must be stored before the swap."""

    new: Mapping[bytes, Content | None]
    copied: set[bytes]
    """These are read first: from another map, or from under the map's old data key."""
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

    def attempt(self, changes: Changes) -> Snapshot | None:
        """Return the map after the change, or `None` if the change must be staged again."""
        before: Snapshot | None = changes.base
        after, disruptions = changes.view, self._engine.disruptions
        cipher, source = self._cipher_for(changes), after.tree.parts
        kept, retired = self._parts_to_move(changes, cipher)
        arrangement = arrange(changes, cipher, self._schema)
        fold = arrangement.fold
        after.lock, after.deleted_at = changes.lock, changes.deleted_at
        after.is_half_deleted = changes.is_half_deleted
        after.tree.parts = self._parts_of(self._key, changes.header, cipher)
        uploads = None

        if fold or kept or changes.chunks or changes.markers or changes.borrowed:
            new = {
                **changes.chunks,
                **(fold.added if fold else {}),
                **dict.fromkeys(changes.markers),
            }
            copied = (kept | changes.borrowed).difference(new, fold.replaced if fold else ())
            uploads = _Uploads(new, copied, source)
            if not changes.base.alive:
                before = self._name_incarnation(changes)
            if before:
                self._upload(changes, uploads)
        if before is None or self._engine.disruptions != disruptions:
            return None

        if not self._swap(changes, before, after, arrangement):
            # After a lost answer the pages may be in use, so only a sweep can judge them.
            if fold and self._engine.disruptions == disruptions:
                after.tree.parts.remove(fold.added)
                self._sent -= fold.added.keys()
            return None

        if uploads:
            self._repeat_lost_uploads(changes, uploads)
            after.tree.parts.remember_chunks(changes.chunks)
        if retired:
            changes.base.tree.parts.remove(retired)
        elif changes.freed:
            changes.base.tree.parts.remove(changes.freed, Guard("epoch", changes.base.header.epoch))
        if fold:
            for name, content in fold.added.items():
                after.tree.parts.remember_page(name, fold.pages[name], len(content))
            after.tree.parts.remove(() if retired else fold.replaced)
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

    def _cipher_for(self, changes: Changes) -> Cipher:
        if not changes.header.incarnation:
            return PLAIN
        present = changes.base.tree.parts.cipher
        master = changes.master if changes.master and changes.master.box else present.master
        if not master.box:
            master = self._keyring.keys[0]
        # A data key that has lain open is no secret.
        is_fit = changes.base.format == FORMAT and present.is_encrypted == bool(master.box)
        if changes.base.alive and is_fit and not changes.changes_data_key:
            is_same = master is present.master
            return present if is_same else master.cipher_for(self._key, present.data_key)
        # Kept between attempts, because a new data key would mean uploading everything again.
        if not (self._new_cipher and self._new_cipher.master is master):
            self._new_cipher = master.cipher_for(self._key)
        return self._new_cipher

    def _parts_to_move(self, changes: Changes, cipher: Cipher) -> tuple[set[bytes], set[bytes]]:
        """Return the parts to seal with a new data key, and those that are under the old one.

        Markers are staged anew here, also if only the application's key changes.
        """
        present = changes.base.tree.parts.cipher
        if cipher is present or not (changes.base.alive and changes.header.incarnation):
            return set(), set()
        if changes.replaces_all:
            changes.view.tree.root, changes.view.tree.log = (), changes.items
        old, new = PartsInUse(self._schema.references), PartsInUse(self._schema.references)
        new.add(changes.view)
        changes.markers |= new.markers
        if cipher.data_key == present.data_key:
            return set(), set()
        old.add(changes.base)
        return new.names, old.names

    def _name_incarnation(self, changes: Changes) -> Snapshot | None:
        """Store a new map without its items, or a sweep would take its uploads for garbage."""
        new = changes.header
        bare = Snapshot.empty(self._key, None, self._parts_of)
        bare.lock, bare.deleted_at = changes.base.lock, changes.base.deleted_at
        bare.is_half_deleted = changes.base.is_half_deleted
        bare.header = Header(new.name, new.incarnation, 0, new.created, new.updated)
        bare.tree.parts = changes.view.tree.parts
        bare.header.truncated = new.truncated
        bare.header.lease, bare.header.next_lease = new.lease, new.next_lease
        return bare if self._swap(changes, changes.base, bare, Arrangement({})) else None

    def _upload(self, changes: Changes, uploads: _Uploads) -> None:
        parts, header = changes.view.tree.parts, changes.header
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
        self, changes: Changes, before: Snapshot, after: Snapshot, arrangement: Arrangement
    ) -> bool:
        after.revision, after.commits = random_id(), next_count(before.commits)
        after.expires = before.expires if changes.ttl == KEEP else leases.expiry_time(changes.ttl)
        after.header.commits = after.commits
        if after.expires < before.expires and before.was_ever_used:
            after.header.longest_expiry = max(after.header.longest_expiry, before.expires)
        bins = {**arrangement.bins, **_summary_bins(before, after, self._schema.order)}
        if int(time.time()) > changes.valid_until:
            return False
        guard = None if before.revision is None else Guard("tip", before.revision)
        disruptions = self._engine.disruptions
        if guard and not (after.was_ever_used or after.lock):
            # It held only a lock, so it is no loss if a restart brings it back.
            after.revision = None
            return self._engine.remove(self._set_name, self._key, guard)
        try:
            if self._engine.swap(
                self._set_name, self._key, guard, bins, arrangement.append, changes.ttl
            ):
                return True
        except FullError:
            if not (guard and changes.replaces_all and not after.alive):
                raise
            # A full server still takes a removal. See `owed_writes`.
            after.revision = None
            removed = self._engine.remove(self._set_name, self._key, guard)
            return removed or self._engine.read(self._set_name, self._key) is None
        if self._engine.disruptions == disruptions:
            return False
        # The answer was lost. If the record has our revision, the write did land.
        record = self._engine.read(self._set_name, self._key)
        return record is not None and record.bins.get("tip") == after.revision

    def _repeat_lost_uploads(self, changes: Changes, uploads: _Uploads) -> None:
        """A server that was killed and restarted between upload and swap failed neither request."""
        if time.monotonic() - self._sending_since <= _QUICKER_THAN_A_RESTART:
            return
        if lost := changes.view.tree.parts.absent(self._sent):
            self._sent -= lost
            self._upload(changes, uploads)
            # The parts may also be missing because the map was deleted just now.
            record = self._engine.read(self._set_name, self._key)
            header = read_header(self._key, record.bins, self._keyring)[0] if record else Header()
            self.remove_uploads_if_deleted(header.incarnation)


def _summary_bins(before: Snapshot, after: Snapshot, order: Order | None) -> dict[str, Any]:
    """Return the bins, other than the root and the log, that differ. `None` drops a bin."""
    header, cipher = after.header, after.tree.parts.cipher
    bins: dict[str, Any] = {"tip": after.revision, "commits": after.commits}
    is_alive = after.alive
    goes_on = is_alive and before.alive
    if order and is_alive:
        header.horizon = index_values.horizon_over(order.newest(header), header.horizon)
    bins["state"] = stored_header(header, cipher) if is_alive else None
    if not (goes_on and cipher is before.tree.parts.cipher):
        bins.update(format=FORMAT, key=cipher.stored_key or None, hold=None)
    # A query can miss a record while an indexed bin is written, even with the same values.
    moves = not (goes_on and before.format == FORMAT)
    moves |= cipher.master is not before.tree.parts.cipher.master
    if moves or header.created != before.header.created:
        bins["minute"] = index_values.origin_of(header, cipher.master) if is_alive else None
    if order and (moves or header.horizon != before.header.horizon):
        horizons = index_values.horizons_of(header, cipher.master, order.groups(header))
        bins["horizon"] = horizons or None
    retagged = (header.tags, after.is_half_deleted) != (before.header.tags, before.is_half_deleted)
    if moves or retagged or index_values.differ(before.header, header):
        indexed = index_values.values_of(header, cipher.master) if is_alive else []
        if order and is_alive and not cipher.is_encrypted:
            indexed += index_values.digits_of(order.sort_key(header))
        bins["tags"] = indexed + [HALF_DELETED] * after.is_half_deleted or None
    if after.lock != before.lock:
        bins["lock"] = list(after.lock) or None
    if after.deleted_at != before.deleted_at or (after.deleted_at and before.format < FORMAT):
        bins["deleted"] = math.ceil(after.deleted_at * 1e6)
    if before.priority_ms:
        bins["hold"] = None
    return bins
