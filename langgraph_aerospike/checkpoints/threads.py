"""All the threads under one prefix: the way to each one, and what concerns many at once."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Self
from weakref import WeakValueDictionary

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike.checkpoints import items
from langgraph_aerospike.checkpoints.model import STAGING, CheckpointQuery, Expiry, ThreadQuery
from langgraph_aerospike.checkpoints.replica import Replica
from langgraph_aerospike.checkpoints.rewrite import Rewrite
from langgraph_aerospike.checkpoints.save_groups import SaveGroups
from langgraph_aerospike.checkpoints.search import ThreadSearch, admits, has
from langgraph_aerospike.checkpoints.summary import Summary, ThreadMetadata
from langgraph_aerospike.checkpoints.thread import Thread, Writers, create_or_touch, delete_map
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.engines import Engine
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.options import Options
from langgraph_aerospike.reports import CleanupReport, Progress, ThreadInfo
from langgraph_aerospike.storage import (
    CommitQueue,
    Database,
    Header,
    Listed,
    Locks,
    Snapshot,
    Transaction,
    to_bytes,
    to_text,
)

_THREADS_AT_ONCE = 5000


@dataclass(frozen=True, repr=False)
class Threads:
    """The threads as one serde reads and writes them. `threads[thread_id]` is one of them."""

    database: Database
    codec: Codec
    _writers: Writers
    _expiry: Expiry

    @classmethod
    def open(
        cls, engine: Engine, options: Options, expiry: Expiry, serde: SerializerProtocol
    ) -> Self:
        """Take over an engine, which is closed with these threads, or if opening fails."""

        def add_status(txn: Transaction) -> None:
            if not txn.header.status:
                Summary(txn, codec).derive_status()

        schema = items.SCHEMA._replace(upgrade=add_status)
        database = Database(engine, options.prefix, options.cache_size, schema, options.keys)
        codec = Codec(serde, options.max_value_size, database.cache)
        database.open(needs_expiry=expiry.ttl is not None)

        def commit(thread_id: str, stage: Callable[[Transaction], None]) -> None:
            def build(txn: Transaction) -> None:
                create_or_touch(
                    txn, thread_id, txn.header.ttl if expiry.is_each_threads_own else expiry.ttl
                )
                stage(txn)

            database.update(thread_id, build, guess=database.cached(thread_id))

        queue = CommitQueue(commit, partial(SaveGroups, set()))
        writers = Writers(queue, Locks(database, expiry.ttl), WeakValueDictionary())
        return cls(database, codec, writers, expiry)

    def close(self) -> None:
        self._writers.queue.close()
        self._writers.locks.release_all()
        self.database.close()

    def __getitem__(self, thread_id: str) -> Thread:
        return Thread(thread_id, self.database, self.codec, self._writers, self._expiry)

    @property
    def serde(self) -> SerializerProtocol:
        return self.codec.serde

    def using(self, serde: SerializerProtocol, *, counts_in_text: bool = True) -> Self:
        """Return the same threads, with another serde."""
        if serde is self.codec.serde and counts_in_text == self.codec.counts_in_text:
            return self
        return replace(self, codec=replace(self.codec, serde=serde, counts_in_text=counts_in_text))

    def without_refreshing(self) -> Self:
        """Return the same threads, for a tool whose reads must extend no TTL."""
        return replace(self, _expiry=self._expiry._replace(refresh_on_read=False))

    # Finding

    def find(
        self, query: ThreadQuery, limit: int | None, warn: Callable[[str], object] | None = None
    ) -> list[ThreadInfo]:
        """Damaged threads are left out, and reported to `warn` or else to the log."""
        search = ThreadSearch(self.database, self.codec, limit)
        found = search.page(query, limit)
        search.problems.log_any("The search gave the threads that it could read", warn)
        return found

    def changed(self, query: ThreadQuery) -> list[str]:
        """Return the ids that match, where a rename, a pin or a prune counts for `since`."""
        search = ThreadSearch(self.database, self.codec)
        found = search.changed(query)
        search.problems.log_any("The search gave the threads that it could read")
        return found

    def ids(self) -> tuple[list[str], list[str]]:
        """Return every thread's id, and an error for those that are too damaged to have one."""
        search = ThreadSearch(self.database, self.codec)
        found = list(search.ids())
        try:
            search.problems.raise_any("The call found the other threads")
        except UnreadableError as error:
            return found, [str(error)]
        return found, []

    def batches(self, query: CheckpointQuery) -> Iterator[list[CheckpointTuple]]:
        """Stream the checkpoints that match, thread by thread."""
        search, left = ThreadSearch(self.database, self.codec, query.limit), query.limit
        if left is not None and left <= 0:
            return
        for thread_id in search.ids():
            with search.problems.noted():
                for batch in self[thread_id].batches(query._replace(limit=left)):
                    left = left and left - len(batch)
                    yield batch
            if left == 0:
                break
        search.problems.raise_any("The listing has given all that it could read")

    # Removing

    def prune(self, thread_ids: Collection[str], keep_last: int, report: CleanupReport) -> None:
        problems = self.database.problems()
        for thread_id in thread_ids:
            with problems.noted():
                self[thread_id].prune(keep_last, report)
        problems.raise_any(f"The call pruned {len(report.threads)} thread(s)")

    def delete_runs(self, run_ids: Collection[str]) -> None:
        database, problems = self.database, self.database.problems()
        runs = {items.run_name(run_id) for run_id in run_ids}
        for key in database.index(problems).marked_with(runs):
            with problems.noted():
                database.update(key, lambda t: Rewrite(t.base, self.codec).remove_runs(t, runs))
                # This frees the markers last of all, so a second call finishes an interrupted one.
                database.garbage.collect(key)
        problems.raise_any("The call deleted the runs from all other threads")

    def delete_damaged(self, digest: bytes, report: CleanupReport) -> None:
        delete_map(self.database, digest, report)

    def delete(self, query: ThreadQuery, report: CleanupReport, progress: Progress | None) -> None:
        """Delete the threads that match, unless they are pinned."""
        garbage, search = self.database.garbage, ThreadSearch(self.database, self.codec)

        def is_still_due(now: Snapshot) -> bool:
            """The thread may have been pinned, written to or replaced since it was found."""
            return (
                not now.header.pinned
                and admits(query, now.header)
                and has(ThreadMetadata.of(now.header, self.codec, now).visible, query.metadata)
            )

        def remove(header: Header) -> None:
            thread_id = to_text(header.name)
            freed = 0 if report.dry_run else garbage.delete(thread_id, is_still_due)
            report.records += freed or 0
            if freed is not None and not thread_id.startswith(STAGING):
                report.threads.append(thread_id)
                report.checkpoints += header.count

        def batches() -> Iterator[list[Header]]:
            for candidates in search.looks(query):
                seen = {*map(to_bytes, report.threads + report.pinned)}
                found = search.matching((c for c in candidates if c.header.name not in seen), query)
                while batch := [each.header for each in islice(found, _THREADS_AT_ONCE)]:
                    yield batch

        for key in () if report.dry_run else garbage.half_deleted():
            with search.problems.noted():
                report.records += garbage.finish_deleting(key)
        done = 0
        for batch in batches():
            found_so_far = done + len(batch)
            for header in batch:
                if header.pinned:
                    report.pinned.append(to_text(header.name))
                else:
                    with search.problems.noted():
                        remove(header)
                done += 1
                if progress:
                    progress(done, found_so_far)
        if report.dry_run:
            search.problems.log_any("The dry run looked at all other threads")
        else:
            search.problems.raise_any(f"The call deleted {len(report.threads)} thread(s)")

    def sweep(self, report: CleanupReport, progress: Progress | None) -> None:
        garbage = self.database.garbage
        # `garbage.sweep` reports the threads that cannot be read.
        records = self.database.everything(self.database.problems(UnreadableError))
        for key in [one.key for one in records if one.header.name.startswith(to_bytes(STAGING))]:
            # Its own record counts too: that may be all that the import has left.
            report.records += 1 + (0 if report.dry_run else garbage.delete(key) or 0)
        report.records += garbage.sweep(progress, dry_run=report.dry_run)

    # Keys and copies

    def rekey(self, progress: Progress | None) -> int:
        def retag(txn: Transaction) -> bool:
            if txn.header.metadata:
                Summary(txn, self.codec).replace_metadata(txn.header.metadata)
            return txn.changes_anything

        def tag_uuids(one: Listed) -> bool:
            """Format 2 stored a `UUID` as an object, which the index cannot find."""
            stored = one.header.metadata
            may_have = (
                stored and stored.type == "msgpack" and (stored.chunks or b"UUID" in stored.data)
            )
            return bool(may_have) and self.database.update(one.key, retag)

        return self.database.rekey(progress, tag_uuids)

    def replicator(
        self, target: Self, *, keeps_ttl: bool, include_deleted: bool, dry_run: bool
    ) -> Callable[[str], int | None]:
        """Return what copies a thread there exactly. See `Replica.follow` for its result.

        Args:
            keeps_ttl: Whether, if the target has no TTL, a thread expires after its last writer's.
        """
        for_plain, for_encrypted = target.database.receivers(self.database)

        def copy(thread_id: str, source: Snapshot) -> int | None:
            database = for_encrypted if source.is_encrypted else for_plain
            ttl = target._expiry.ttl or (source.header.ttl if keeps_ttl else None)
            replica = Replica(database, target.codec, thread_id, ttl)
            return replica.follow(source, include_deleted=include_deleted, dry_run=dry_run)

        return lambda thread_id: self.database.read(thread_id, partial(copy, thread_id))
