"""Deleting maps, and freeing the parts that no map uses.

Community Edition brings removed records back at a restart, but never undoes an overwrite. So
deleting overwrites the map record with a *tombstone*, which holds no user data and no data key.
Parts that come back then belong to no incarnation, and nobody can open them. Those of older formats
may be plain, so they are not removed but overwritten with a *blank*, which stays.

An unused part of a living map may be an upload whose commit is on its way. So freeing raises
the epoch first. That fails every commit in flight, and their retries upload again under the new
epoch, which the removal leaves alone.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain

from langgraph_aerospike.engines import FOREVER, KEEP, FullError, Guard
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.reports import Progress
from langgraph_aerospike.storage.index import Problems
from langgraph_aerospike.storage.maps import MapRef, Maps
from langgraph_aerospike.storage.records.format import HALF_DELETED
from langgraph_aerospike.storage.records.parts import BLANK
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction, changes_of
from langgraph_aerospike.storage.usage import PartsInUse

_KEYS_A_SCAN = 100_000
_ABOVE_ALL_KEYS = b"\xff" * 21


class Collector:
    """Deletes and frees. Each method returns how many records that freed."""

    def __init__(self, maps: Maps) -> None:
        self._maps = maps
        self._engine, self._layout = maps.engine, maps.layout

    def delete(self, ref: MapRef, is_due: Callable[[Snapshot], bool] | None = None) -> int | None:
        """Delete a map, even a damaged one.

        With `is_due`, delete it only if that holds at the commit, and otherwise return `None`.
        """

        def build(txn: Transaction) -> bool:
            if is_due and not (txn.base.alive and is_due(txn.base)):
                return False
            txn.delete()
            return True

        is_deleted = self._maps.update(
            ref,
            build,
            has_landed=lambda now: not now.alive and not now.is_damaged,
            even_if_damaged=is_due is None,
        )
        return self.finish_deleting(ref, even_without_record=True) if is_deleted else None

    def finish_deleting(self, ref: MapRef, *, even_without_record: bool = False) -> int:
        """Free a map's garbage, and then take off the tag that says it is half deleted."""
        before = self._maps.snapshot(ref)

        def untag(txn: Transaction) -> None:
            # Otherwise the map may have been created and deleted again, and have new garbage.
            if txn.base.revision == before.revision:
                changes_of(txn).is_half_deleted = False

        freed = self.collect(ref, even_without_record=even_without_record)
        if before.is_half_deleted:
            # The tag does no harm, and must not stop a deletion that makes room.
            with suppress(FullError):
                self._maps.update(ref, untag, guess=before)
        return freed

    def half_deleted(self) -> list[bytes]:
        """Return the keys of the maps whose deletion was interrupted."""
        found = self._engine.find(self._layout.maps_by_tag, HALF_DELETED, ["tip"])
        return [record.key for record in found]

    def sweep(self, progress: Progress | None, *, dry_run: bool) -> int:
        """Free the garbage of every map."""
        freed, done, problems = 0, 0, Problems(self._maps.schema.noun, UnreadableError)
        for keys in self._owners_of_parts():
            total = done + len(keys)
            for key in keys:
                with problems.noted():
                    freed += (
                        self.collect(key, dry_run=True) if dry_run else self.finish_deleting(key)
                    )
                done += 1
                if progress:
                    progress(done, total)
        problems.raise_any(f"The sweep found {freed} records to free")
        return freed

    def collect(
        self, ref: MapRef, *, dry_run: bool = False, even_without_record: bool = False
    ) -> int:
        """Free a map's parts that are unused or of another incarnation."""
        maps, key = self._maps, self._maps.key_of(ref)
        # Listed before the map is read, so that an incarnation that it does not name is over.
        records = self._engine.find(self._layout.parts_by_map, key, ["life", "format"])
        if not records:
            return 0
        in_use = maps.read(ref, PartsInUse(maps.schema.references).add)
        if not (in_use.snapshot.was_ever_used or even_without_record):
            # Deletion leaves a tombstone. So the map has expired, as its parts will, or else the
            # nodes with its record are away, and it will need the parts when they return.
            return 0
        incarnation = in_use.snapshot.header.incarnation
        dead = [record.key for record in records if record.bins.get("life") != incarnation]
        unused = {record.key for record in records if record.bins.get("life") == incarnation}
        unused -= _keys_of(in_use)
        if dry_run:
            return len(dead) + len(unused)

        def raise_epoch(txn: Transaction) -> int:
            if txn.header.incarnation != incarnation:
                return 0
            txn.header.epoch += 1
            return txn.header.epoch

        def free(keys: Collection[bytes], at_most: Guard | None = None) -> int:
            self._blank(key, old := {k: older[k] for k in keys if k in older})
            rest = list({*keys} - {*old})
            return len(old) + self._engine.remove_many(self._layout.parts, rest, at_most)

        older = {r.key: r.ttl for r in records if r.bins.get("format") in (1, 2)}
        freed = free(dead)
        if unused:
            epoch = maps.update(ref, raise_epoch)
            # Read again, also because the map may have a new data key, which moves its parts.
            unused -= _keys_of(maps.read(ref, in_use.add))
            freed += free(unused, Guard("epoch", epoch - 1))
        return freed

    def _blank(self, map_key: bytes, ttls: Mapping[bytes, int]) -> None:
        """Overwrite parts of older formats. No commit needs one again: it would write it anew."""
        if not ttls:
            return
        write = partial(self._engine.write_many, self._layout.parts, dict.fromkeys(ttls, BLANK))
        try:
            write(KEEP, create=False)
        except FullError:
            self._engine.remove_many(self._layout.parts, list(ttls))
            longest = FOREVER if FOREVER in ttls.values() else max(1, *ttls.values())
            self._maps.owed_writes.add(map_key, partial(write, longest))

    def _owners_of_parts(self) -> Iterator[list[bytes]]:
        """Yield the keys of the maps to sweep. If they are very many, each scan takes some."""
        floor, owner = b"", self._layout.parts_by_map.bin
        while floor != _ABOVE_ALL_KEYS:
            parts = self._engine.scan(self._layout.parts, [owner])
            keys: set[bytes] = set()
            ceiling = _ABOVE_ALL_KEYS
            for key in chain(self.half_deleted(), (part.bins[owner] for part in parts)):
                if floor <= key < ceiling:
                    keys.add(key)
                    if len(keys) > 2 * _KEYS_A_SCAN:
                        *lowest, ceiling = sorted(keys)[: _KEYS_A_SCAN + 1]
                        keys = set(lowest)
            yield sorted(keys)
            floor = ceiling


def _keys_of(in_use: PartsInUse) -> set[bytes]:
    return set(map(in_use.snapshot.tree.parts.key, in_use.names))
