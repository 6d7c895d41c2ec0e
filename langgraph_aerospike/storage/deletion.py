"""Deleting whole threads, and sweeping up after crashes.

Community Edition brings removed records back at a restart, but never undoes an overwrite.
So a thread's record is overwritten with a marker that holds no user data. Parts that come
back then belong to no life, and are only garbage.
"""

import time
from typing import Any

from langgraph_aerospike.engines.protocol import KEEP, Guard
from langgraph_aerospike.errors import UnavailableError, UnreadableError
from langgraph_aerospike.reports import CleanupReport, Progress
from langgraph_aerospike.storage import catalog, garbage
from langgraph_aerospike.storage.codec import Codec
from langgraph_aerospike.storage.format import FORMAT, check_format
from langgraph_aerospike.storage.loading import matches
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.store import Store
from langgraph_aerospike.storage.summary import HALF_DELETED
from langgraph_aerospike.storage.transaction import random_id


def delete(store: Store, thread_id: str) -> int:
    """Delete a thread, even a damaged one. Return how many records that freed."""
    key = store.layout.thread_key(thread_id)
    with store.turn(thread_id):
        deadline = time.monotonic() + store.engine.timeout
        while record := store.engine.read(store.layout.threads, key):
            if isinstance(record.bins.get("format"), int):
                check_format({"format": max(FORMAT, record.bins["format"])})
            # Unguarded, so that no writer can starve it.
            if store.engine.overwrite(store.layout.threads, key, _marker()):
                return _finish(store, key)
            _check_deadline(deadline, thread_id)
        return garbage.collect(store, key, even_without_record=True)


def _check_deadline(deadline: float, thread_id: str) -> None:
    if time.monotonic() > deadline:
        raise UnavailableError(f"Could not delete thread {thread_id!r} in time. Repeat the call.")


def delete_reporting(store: Store, thread_id: str, report: CleanupReport) -> None:
    state = store.read_thread(thread_id, lambda snapshot: snapshot.state)
    if not report.dry_run:
        report.records += delete(store, thread_id)
    if state.life:
        report.threads.append(thread_id)
        report.checkpoints += state.count


def delete_matching(
    store: Store,
    codec: Codec,
    search: catalog.Search,
    report: CleanupReport,
    progress: Progress | None,
) -> None:
    if not report.dry_run:
        report.records += sum(_finish(store, key) for key in _half_deleted(store))
    matching = catalog.find(store, codec, search, None, empty_too=True)
    for done, thread in enumerate(matching, 1):
        if thread.pinned:
            report.pinned.append(thread.thread_id)
        elif report.dry_run or _delete_if_still_due(store, codec, thread.thread_id, search, report):
            report.threads.append(thread.thread_id)
            report.checkpoints += thread.checkpoints
        if progress:
            progress(done, len(matching))


def _delete_if_still_due(
    store: Store, codec: Codec, thread_id: str, search: catalog.Search, report: CleanupReport
) -> bool:
    """The thread may have been pinned, written to or replaced since the search found it."""

    def due(snapshot: Snapshot) -> Guard | None:
        if snapshot.tip is None or snapshot.state.pinned or not search.admits(snapshot.state):
            return None
        matching = matches(catalog.metadata_of(snapshot, codec), search.metadata)
        return Guard("tip", snapshot.tip) if matching else None

    key, tried = store.layout.thread_key(thread_id), False
    deadline = time.monotonic() + store.engine.timeout
    with store.turn(thread_id):
        while guard := store.read_thread(thread_id, due):
            tried = True
            if store.engine.swap(store.layout.threads, key, guard, _marker(), {}, KEEP):
                break
            _check_deadline(deadline, thread_id)
        else:
            # A swap whose answer was lost may have landed.
            if not tried or store.fetch(key).alive:
                return False
    report.records += _finish(store, key)
    return True


def sweep(store: Store, report: CleanupReport, progress: Progress | None) -> None:
    keys = {record.bins["thread"] for record in store.engine.scan(store.layout.parts, ["thread"])}
    keys.update(_half_deleted(store))
    problems = []
    for done, key in enumerate(keys, 1):
        try:
            report.records += (
                garbage.collect(store, key, dry_run=True) if report.dry_run else _finish(store, key)
            )
        except UnreadableError as error:
            problems.append(f"{key.hex()}: {error}")
        if progress:
            progress(done, len(keys))
    if problems:
        raise UnreadableError(
            f"The sweep found {report.records} records to free, and left {len(problems)} "
            f"unreadable threads alone. The first has the digest {problems[0]}"
        )


def _marker() -> dict[str, Any]:
    emptied = dict.fromkeys(("state", "root", "log", "minute", "hold"))
    return {**emptied, "format": FORMAT, "tip": random_id(), "tags": [HALF_DELETED]}


def _half_deleted(store: Store) -> list[bytes]:
    return [r.key for r in store.engine.find(store.layout.threads_by_tag, HALF_DELETED, ["tip"])]


def _finish(store: Store, key: bytes) -> int:
    """Free a thread's garbage, and then take the flag off its marker, if it has one."""
    before = store.fetch(key)
    freed = garbage.collect(store, key)
    if before.tip is not None and HALF_DELETED in before.tags:
        rest = {
            "tip": random_id(),
            "tags": [tag for tag in before.tags if tag != HALF_DELETED] or None,
        }
        store.engine.swap(store.layout.threads, key, Guard("tip", before.tip), rest, {}, KEEP)
        store.forget(key)
    return freed
