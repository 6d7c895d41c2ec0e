"""Deleting threads, and freeing the parts that no thread uses.

Community Edition brings removed records back at a restart, but never undoes an overwrite. So
deleting overwrites the thread record with a *tombstone*, which holds no user data and no data key.
Parts that come back then belong to no incarnation, and nobody can open them. Those of older formats
may be plain, so they are not removed but overwritten with a *blank*, which stays.

An unused part of a living thread may be an upload whose commit is on its way. So freeing raises
the epoch first. That fails every commit in flight, and their retries upload again under the new
epoch, which the removal leaves alone.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import chain

from langgraph_aerospike.engines.protocol import FOREVER, KEEP, Guard, is_full
from langgraph_aerospike.errors import RefusedError, UnreadableError
from langgraph_aerospike.reports import Progress
from langgraph_aerospike.storage.database import Database, ThreadRef
from langgraph_aerospike.storage.format import HALF_DELETED
from langgraph_aerospike.storage.parts import BLANK
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction
from langgraph_aerospike.storage.usage import PartsInUse

_KEYS_A_SCAN = 100_000
_ABOVE_ALL_KEYS = b"\xff" * 21


def delete(
    database: Database, thread: ThreadRef, is_due: Callable[[Snapshot], bool] | None = None
) -> int | None:
    """Delete a thread, even a damaged one. Return how many records that freed.

    With `is_due`, delete it only if that holds at the moment of the commit, or else return `None`.
    """
    has_tried = False

    def build(txn: Transaction) -> bool:
        nonlocal has_tried
        if is_due and not txn.base.alive:
            # An attempt whose answer was lost may have landed.
            return has_tried
        if is_due and not is_due(txn.base):
            return False
        has_tried = True
        txn.delete()
        return True

    if not database.update(thread, build, even_if_damaged=is_due is None):
        return None
    return finish_deleting(database, thread, even_without_record=True)


def finish_deleting(
    database: Database, thread: ThreadRef, *, even_without_record: bool = False
) -> int:
    """Free a thread's garbage, and then take off the tag that says it is half deleted."""
    before = database.read(thread, lambda snapshot: snapshot)

    def untag(txn: Transaction) -> None:
        # Otherwise the thread may have been created and deleted again, and have new garbage.
        if txn.base.revision == before.revision:
            txn.tags = [tag for tag in txn.tags if tag != HALF_DELETED]

    freed = collect(database, thread, even_without_record=even_without_record)
    if HALF_DELETED in before.tags:
        try:
            database.update(thread, untag, guess=before)
        except RefusedError as error:
            # The tag does no harm, and must not stop a deletion that makes room.
            if not is_full(error):
                raise
    return freed


def half_deleted(database: Database) -> list[bytes]:
    """Return the keys of the threads whose deletion was interrupted."""
    found = database.engine.find(database.layout.threads_by_tag, HALF_DELETED, ["tip"])
    return [record.key for record in found]


def sweep(database: Database, progress: Progress | None, *, dry_run: bool) -> int:
    """Free the garbage of every thread. Return how many records that is."""
    freed, done, problems = 0, 0, Problems(UnreadableError)
    for keys in _owners_of_parts(database):
        total = done + len(keys)
        for key in keys:
            with problems.noted():
                freed += (
                    collect(database, key, dry_run=True)
                    if dry_run
                    else finish_deleting(database, key)
                )
            done += 1
            if progress:
                progress(done, total)
    problems.raise_any(f"The sweep found {freed} records to free")
    return freed


def _owners_of_parts(database: Database) -> Iterator[list[bytes]]:
    """Yield the keys of the threads to sweep. If they are very many, each scan takes some."""
    floor = b""
    while floor != _ABOVE_ALL_KEYS:
        parts = database.engine.scan(database.layout.parts, ["thread"])
        keys: set[bytes] = set()
        ceiling = _ABOVE_ALL_KEYS
        for key in chain(half_deleted(database), (part.bins["thread"] for part in parts)):
            if floor <= key < ceiling:
                keys.add(key)
                if len(keys) > 2 * _KEYS_A_SCAN:
                    *lowest, ceiling = sorted(keys)[: _KEYS_A_SCAN + 1]
                    keys = set(lowest)
        yield sorted(keys)
        floor = ceiling


def collect(
    database: Database,
    thread: ThreadRef,
    *,
    dry_run: bool = False,
    even_without_record: bool = False,
) -> int:
    """Free a thread's parts that are unused or of another incarnation. Return how many."""
    engine, layout = database.engine, database.layout
    # Listed before the thread is read, so that an incarnation that it does not name is over.
    records = engine.find(layout.parts_by_thread, database.key_of(thread), ["life", "format"])
    if not records:
        return 0
    in_use = PartsInUse(database.schema.references)
    snapshot = database.read(thread, in_use.add)
    if not (snapshot.was_ever_used or even_without_record):
        # Deletion leaves a tombstone. So the thread has expired, as its parts will, or else the
        # nodes with its record are away, and it will need the parts when they return.
        return 0
    incarnation = snapshot.header.incarnation
    dead = [record.key for record in records if record.bins.get("life") != incarnation]
    unused = {record.key for record in records if record.bins.get("life") == incarnation}
    unused -= set(map(snapshot.parts.key, in_use.names))
    if dry_run:
        return len(dead) + len(unused)

    def raise_epoch(txn: Transaction) -> int:
        if txn.header.incarnation != incarnation:
            return 0
        txn.header.epoch += 1
        return txn.header.epoch

    def free(keys: Collection[bytes], at_most: Guard | None = None) -> int:
        old = {key: older[key] for key in keys if key in older}
        _blank(database, snapshot.key, old)
        return len(old) + engine.remove_many(layout.parts, list({*keys} - {*old}), at_most)

    older = {record.key: record.ttl for record in records if record.bins.get("format") in (1, 2)}
    freed = free(dead)
    if unused:
        epoch = database.update(thread, raise_epoch)
        # Read again, also because the thread may have a new data key, which moves its parts.
        snapshot = database.read(thread, in_use.add)
        unused -= set(map(snapshot.parts.key, in_use.names))
        freed += free(unused, Guard("epoch", epoch - 1))
    return freed


def _blank(database: Database, thread_key: bytes, ttls: Mapping[bytes, int]) -> None:
    """Overwrite parts of older formats. No commit needs one again: it would write it anew."""
    if not ttls:
        return
    engine, parts, blanks = database.engine, database.layout.parts, dict.fromkeys(ttls, BLANK)
    try:
        engine.write_many(parts, blanks, KEEP, create=False)
    except RefusedError as error:
        if not is_full(error):
            raise
        engine.remove_many(parts, list(ttls))
        longest = FOREVER if FOREVER in ttls.values() else max(1, *ttls.values())
        database.owed_writes.add(thread_key, partial(engine.write_many, parts, blanks, longest))
