"""Deleting whole threads: by id, by a search, or as what an import left."""

from collections.abc import Iterator
from itertools import islice

from langgraph_aerospike.checkpoints import catalog, finding
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.model import DRAFT, ThreadSearch
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.reports import CleanupReport, Progress
from langgraph_aerospike.storage import directory, garbage
from langgraph_aerospike.storage.database import Database, ThreadRef
from langgraph_aerospike.storage.directory import Directory
from langgraph_aerospike.storage.format import DamagedError, Header
from langgraph_aerospike.storage.keys import to_bytes, to_text
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.snapshot import Snapshot

_THREADS_AT_ONCE = 5000


def delete(database: Database, thread: ThreadRef, report: CleanupReport | None) -> None:
    """Delete a thread, with what an interrupted import of it has left."""
    if report is not None:
        _add_to_report(database, thread, report)
    if report is None or not report.dry_run:
        freed = garbage.delete(database, thread) or 0
        if isinstance(thread, str):
            freed += garbage.delete(database, DRAFT + thread, lambda _: True) or 0
        if report is not None:
            report.records += freed


def _add_to_report(database: Database, thread: ThreadRef, report: CleanupReport) -> None:
    name = thread if isinstance(thread, str) else thread.hex()
    try:
        header = database.read(thread, lambda snapshot: snapshot.header)
    except DamagedError:
        report.threads.append(name)
    else:
        report.threads += [name] if header.incarnation else []
        report.checkpoints += header.count


def sweep(database: Database, report: CleanupReport, progress: Progress | None) -> None:
    # `garbage.sweep` reports the threads that cannot be read.
    threads = directory.everything(database, Problems(UnreadableError))
    for draft in [t for t in threads if t.header.thread_id.startswith(to_bytes(DRAFT))]:
        # Its thread record counts too: that may be all it has.
        report.records += 1 + (0 if report.dry_run else garbage.delete(database, draft.key) or 0)
    report.records += garbage.sweep(database, progress, dry_run=report.dry_run)


def delete_matching(
    database: Database,
    codec: Codec,
    search: ThreadSearch,
    report: CleanupReport,
    progress: Progress | None,
) -> None:
    def is_still_due(thread: Snapshot) -> bool:
        """The thread may have been pinned, written to or replaced since the search found it."""
        return (
            not thread.header.pinned
            and finding.admits(search, thread.header)
            and finding.has(catalog.metadata_of(thread, codec), search.metadata)
        )

    def remove(header: Header) -> None:
        thread_id = to_text(header.thread_id)
        freed = 0 if report.dry_run else garbage.delete(database, thread_id, is_still_due)
        report.records += freed or 0
        if freed is not None and not thread_id.startswith(DRAFT):
            report.threads.append(thread_id)
            report.checkpoints += header.count

    def batches() -> Iterator[list[Header]]:
        for threads in finding.looks(Directory(database, problems), search):
            seen = {*map(to_bytes, report.threads + report.pinned)}
            unseen = (thread for thread in threads if thread.header.thread_id not in seen)
            found = finding.matching(database, codec, unseen, search, problems)
            while batch := [each.thread.header for each in islice(found, _THREADS_AT_ONCE)]:
                yield batch

    problems = Problems()
    for key in () if report.dry_run else garbage.half_deleted(database):
        with problems.noted():
            report.records += garbage.finish_deleting(database, key)
    done = 0
    for batch in batches():
        found_so_far = done + len(batch)
        for header in batch:
            if header.pinned:
                report.pinned.append(to_text(header.thread_id))
            else:
                with problems.noted():
                    remove(header)
            done += 1
            if progress:
                progress(done, found_so_far)
    if report.dry_run:
        problems.log_any("The dry run looked at all other threads")
    else:
        problems.raise_any(f"The call deleted {len(report.threads)} thread(s)")
