"""The one interface to stored checkpoints."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self
from weakref import WeakValueDictionary

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from langgraph_aerospike.checkpoints import (
    catalog,
    cloning,
    continuity,
    deletion,
    finding,
    items,
    listing,
    loading,
    outlines,
    owners,
    redaction,
    retention,
    rewriting,
    stubs,
    transcripts,
    unpacking,
)
from langgraph_aerospike.checkpoints.censor import Censor, pattern_of
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.model import (
    Address,
    CheckpointQuery,
    Extras,
    NamespacedId,
    NewCheckpoint,
    NewWrites,
    Options,
    Outline,
    Saved,
    Selection,
    ThreadDates,
    ThreadSearch,
)
from langgraph_aerospike.checkpoints.run import GraphRun, count_save
from langgraph_aerospike.checkpoints.saving import SerializedCheckpoint, SerializedWrites
from langgraph_aerospike.checkpoints.versions import next_version
from langgraph_aerospike.compat import (
    DeltaChannelHistory,
    LoadedTranscript,
    TranscriptRef,
    has_something_due,
)
from langgraph_aerospike.engines.protocol import Engine
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.reports import CleanupReport, Progress, Redaction, ThreadInfo
from langgraph_aerospike.storage import rekeying
from langgraph_aerospike.storage.commit_queue import CommitQueue, PendingSave, Stage
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.locks import Claim, Locks
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction

__all__ = ["Censor", "Claim", "GraphRun", "Repository", "next_version", "pattern_of"]


@dataclass(frozen=True, repr=False)
class Repository:
    """The threads under one prefix, as one serde reads and writes them."""

    _database: Database
    _queue: CommitQueue
    _locks: Locks
    _options: Options
    _codec: Codec
    _last_runs: WeakValueDictionary[str, GraphRun]

    @classmethod
    def open(cls, engine: Engine, options: Options, serde: SerializerProtocol) -> Self:
        """Take over an engine, which is closed with the repository, or if opening fails."""
        try:
            database = Database(
                engine, options.prefix, options.cache_size, items.SCHEMA, options.keys
            )
            database.prepare(needs_expiry=options.ttl is not None)
        except BaseException:
            engine.close()
            raise
        queue = CommitQueue(partial(database.write, ttl=options.ttl))
        codec = Codec(serde, options.max_value_size, database.cache)
        return cls(
            database, queue, Locks(database, options.ttl), options, codec, WeakValueDictionary()
        )

    @property
    def serde(self) -> SerializerProtocol:
        return self._codec.serde

    @property
    def encrypts(self) -> bool:
        return self._options.keys[0] is not None

    def using(self, serde: SerializerProtocol, *, counts_in_text: bool) -> Self:
        """Return a repository with another serde, that shares all else with this one."""
        if serde is self.serde and counts_in_text == self._codec.counts_in_text:
            return self
        return replace(
            self, _codec=replace(self._codec, serde=serde, counts_in_text=counts_in_text)
        )

    def without_refreshing(self) -> Self:
        """Return a repository whose reads extend no TTL, that shares all else with this one."""
        return replace(self, _options=self._options._replace(refresh_on_read=False))

    def build_indexes(self) -> None:
        self._database.prepare(needs_expiry=False)
        self._database.wait_for_indexes()

    def ping(self) -> None:
        # No thread has the empty id, and no cache answers this.
        self._database.engine.read(self._database.layout.threads, self._database.key_of(""))

    def close(self) -> None:
        self._queue.close()
        self._locks.release_all()
        self._database.close()

    def submit(self, new: NewCheckpoint | NewWrites) -> PendingSave:
        """Queue a save, and return its future. This does no I/O, and serializes nothing."""
        at, serialize = new.at, self._serializer(new)
        if isinstance(new, NewCheckpoint):
            save = PendingSave(serialize, at.checkpoint_id, checkpoint_id=new.id)
        else:
            channel = str(new.writes[0][0])
            # No checkpoint follows an interrupt, an error or an answer.
            kind = "" if channel in WRITES_IDX_MAP else f"{new.task_path} {channel}"
            save = PendingSave(serialize, at.checkpoint_id, kind=kind)
        self._queue.submit(at.thread_id, save)
        if run := new.run:
            run.last_save, self._last_runs[at.thread_id] = save, run
            if isinstance(new, NewCheckpoint) and not at.namespace:
                is_last = not has_something_due(new.checkpoint["channel_values"])
                run.note_checkpoint(new.id, is_last=is_last)
            elif isinstance(new, NewWrites) and not at.namespace and channel in (INTERRUPT, ERROR):
                run.note_stop(at.checkpoint_id)
        return save

    def last_run(self, thread_id: str) -> GraphRun | None:
        """Return the run in this process that last saved to the thread, unless it is long over."""
        return self._last_runs.get(thread_id)

    def save_together(self, news: Sequence[NewCheckpoint | NewWrites]) -> None:
        """Make some saves to one thread in one commit, in order, and wait for it."""
        serializers = [self._serializer(new) for new in news]

        def stage_all(stages: list[Stage], txn: Transaction) -> None:
            for stage in stages:
                stage(txn)

        save = PendingSave(lambda: partial(stage_all, [serialize() for serialize in serializers]))
        self._queue.submit(news[0].at.thread_id, save)
        save.wait()

    def new_claim(self, thread_id: str) -> Claim:
        """Return a claim on a thread's lock, which has not tried to take it yet."""
        return Claim(self._locks, thread_id)

    def load(self, at: Address, *, or_stub: bool = False) -> CheckpointTuple | None:
        return self._load(at, or_stub=or_stub)[0]

    def load_for_run(
        self, at: Address, caller: GraphRun | None
    ) -> tuple[CheckpointTuple | None, GraphRun]:
        """Also return the run that its saves must name: a new one, or that of its calling graph."""
        claim = self._locks.holder(at.thread_id)
        found, thread = self._load(at)
        if caller and caller.is_on(thread.key):
            return found, caller
        is_at_head = not (at.checkpoint_id or at.namespace)
        return found, GraphRun(at.thread_id, thread, claim, is_at_head=is_at_head)

    def batches(self, query: CheckpointQuery) -> Iterator[list[CheckpointTuple]]:
        """Stream the checkpoints that match, a few at a time."""
        return listing.batches(self._database, self._codec, query, self._on_read)

    def outline(self, thread_id: str) -> list[Outline]:
        return self._database.read(thread_id, partial(outlines.outline, codec=self._codec))

    def reader(self, thread_id: str) -> outlines.ThreadReader:
        snapshot = self._database.read(thread_id, lambda thread: thread)
        self._on_read(thread_id, snapshot)
        return outlines.ThreadReader(self._database, self._codec, thread_id, snapshot)

    def delta_history(
        self, at: Address, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._database.read(
            at.thread_id, lambda thread: loading.delta_history(thread, self._codec, at, channels)
        )

    def transcript(self, at: Address, ref: TranscriptRef) -> LoadedTranscript:
        return self._database.read(
            at.thread_id, lambda thread: transcripts.read(thread, self._codec, at.namespace, ref)
        )

    def threads(
        self, search: ThreadSearch, limit: int | None, warn: Callable[[str], object] | None = None
    ) -> list[ThreadInfo]:
        """Damaged threads are left out, and reported to `warn` or else to the log."""
        problems = Problems()
        found = finding.page(self._database, self._codec, search, limit, problems)
        problems.log_any("The search gave the threads that it could read", warn)
        return found

    def changed(self, search: ThreadSearch) -> list[str]:
        """Return the threads that match, taking a rename, a pin or a prune for a write."""
        return finding.changed(self._database, self._codec, search)

    def thread(self, thread_id: str) -> ThreadInfo | None:
        return finding.one(self._database, self._codec, thread_id)

    def update_thread(self, thread_id: str, metadata: Mapping[str, Any]) -> None:
        catalog.update_thread(self._database, self._codec, thread_id, metadata, self._options.ttl)

    def copy(
        self,
        source_id: str,
        target_id: str,
        only: Selection | None = None,
        *,
        is_fork: bool = False,
        dates: ThreadDates | None = None,
    ) -> None:
        """Copy a thread, or some of it. A fork's `forked_from` is set in the same commit."""
        database, codec, ttl = self._database, self._codec, self._options.ttl
        rewriting.copy(
            database, codec, source_id, target_id, ttl, only, is_fork=is_fork, dates=dates
        )

    def check_storable(self, channel: str, value: Any) -> None:
        """Raise what a save of this value would raise."""
        self._codec.dump(value, channel)

    def redate(self, thread_id: str, dates: ThreadDates) -> None:
        self._database.update(
            thread_id, lambda txn: catalog.set_dates(txn.header, dates) if txn.base.alive else None
        )

    def thread_ids(self) -> tuple[list[str], list[str]]:
        """Return every thread's id, and an error for those that are too damaged to have one."""
        problems = Problems()
        found = list(catalog.thread_ids(self._database, problems, None))
        try:
            problems.raise_any("The call found the other threads")
        except UnreadableError as error:
            return found, [str(error)]
        return found, []

    def checkpoint_ids(self, thread_id: str) -> list[NamespacedId]:
        return self._database.read(thread_id, unpacking.checkpoint_ids)

    def unpacked(self, at: Address) -> Saved:
        return self._database.read(
            at.thread_id, partial(unpacking.unpacked, codec=self._codec, at=at)
        )

    def extras(self, thread_id: str) -> Extras:
        return self._database.read(thread_id, partial(unpacking.extras, codec=self._codec))

    def deleted_at(self, thread_id: str) -> float:
        """If the id's history was deleted, return the time of its last write, and else zero."""
        return self._database.read(thread_id, cloning.deleted_at)

    def check_owner(self, thread_id: str, arriving: Mapping[str, Any]) -> None:
        self._database.read(thread_id, partial(owners.check, codec=self._codec, arriving=arriving))

    def cloner(
        self, target: Self, *, keeps_ttl: bool, include_deleted: bool, dry_run: bool
    ) -> Callable[[str], int | None]:
        """Return what copies a thread there exactly. See `cloning.Cloner` for its result.

        Args:
            keeps_ttl: Whether, if the target has no TTL, a thread expires after its last writer's.
        """
        for_plain, for_encrypted = self._databases_in(target)
        cloner = cloning.Cloner(target._codec, include_deleted, dry_run)

        def clone(thread_id: str, source: Snapshot) -> int | None:
            into = for_encrypted if source.parts.cipher.is_encrypted else for_plain
            ttl = target._options.ttl or (source.header.ttl if keeps_ttl else None)
            return cloner.clone(source, into, thread_id, ttl)

        return lambda thread_id: self._database.read(thread_id, partial(clone, thread_id))

    def rekey_copies(self, target: Self) -> None:
        """Bring a target to its first key or, if it has none, to this repository's."""
        database, _ = self._databases_in(target)
        first, *older = database.keyring.keys
        if first.box and older:
            rekeying.rekey(database, None)

    def set_pinned(self, thread_id: str, *, pinned: bool) -> None:
        self._database.set_pinned(thread_id, self._options.ttl, pinned=pinned)

    def prune(self, thread_ids: Sequence[str], keep_last: int, report: CleanupReport) -> None:
        retention.prune(self._database, thread_ids, keep_last, report)

    def redact(self, thread_id: str, censor: Censor, *, dry_run: bool) -> Redaction:
        return redaction.redact(self._database, self._codec, thread_id, censor, dry_run=dry_run)

    def delete_runs(self, run_ids: Sequence[str]) -> None:
        retention.delete_runs(self._database, self._codec, run_ids)

    def delete(self, thread: str | bytes, report: CleanupReport | None = None) -> None:
        """Delete a thread by its id or, if damage hides that, by the digest that errors name."""
        deletion.delete(self._database, thread, report)

    def delete_matching(
        self, search: ThreadSearch, report: CleanupReport, progress: Progress | None
    ) -> None:
        deletion.delete_matching(self._database, self._codec, search, report, progress)

    def sweep(self, report: CleanupReport, progress: Progress | None) -> None:
        deletion.sweep(self._database, report, progress)

    def rekey(self, progress: Progress | None) -> int:
        tag_uuids = partial(catalog.tag_uuids, self._database, self._codec)
        return rekeying.rekey(self._database, progress, tag_uuids)

    def _load(
        self, at: Address, *, or_stub: bool = False
    ) -> tuple[CheckpointTuple | None, Snapshot]:
        def look(thread: Snapshot) -> tuple[CheckpointTuple | None, Snapshot]:
            self._on_read(at.thread_id, thread)
            if whole := loading.read_one(thread, self._codec, at):
                return stubs.linked(whole), thread
            return stubs.read(thread, self._codec, at) if or_stub else None, thread

        found, thread = self._database.read(at.thread_id, look)
        if found:
            continuity.wait_out_small_skew(found.checkpoint["id"])
        return found, thread

    def _claim_of(self, new: NewCheckpoint | NewWrites) -> Claim | None:
        return new.run.claim if new.run else self._locks.holder(new.at.thread_id)

    def _serializer(self, new: NewCheckpoint | NewWrites) -> Callable[[], Stage]:
        database, claim, submitted_at = self._database, self._claim_of(new), time.time()

        def stage(serialized: SerializedCheckpoint | SerializedWrites, txn: Transaction) -> None:
            if not new.is_imported:
                continuity.check(txn, new, submitted_at, database.watermarks.lost_at(txn.base.key))
            # A stream hands out its question before it saves it, so the answer can come first.
            is_question = serialized.is_question_at_stored_checkpoint(txn)
            if new.run and is_question and new.run.is_overtaken(txn.header):
                return
            if new.run:
                new.run.check(txn)
            elif claim:
                claim.check(txn)
            if not is_question:
                count_save(txn.header, new.run)
            serialized.stage(txn)

        def serialize() -> Stage:
            if isinstance(new, NewCheckpoint):
                return partial(stage, SerializedCheckpoint(self._codec, new))
            return partial(stage, SerializedWrites(self._codec, new))

        return serialize

    def _databases_in(self, target: Self) -> tuple[Database, Database]:
        """Return where plain threads go, and where encrypted ones go so that they stay so.

        A target that has no key takes the source's.
        """
        keys = target._options.keys if any(target._options.keys) else self._options.keys
        if target.encrypts or not any(keys):
            return target._database, target._database
        as_given = target._with_keys(keys)
        cloning.check_keys(as_given)
        return as_given, target._with_keys(sorted(keys, key=lambda key: key is None))

    def _with_keys(self, keys: Sequence[bytes | None]) -> Database:
        """Return a view of the same records. It shares the engine, and needs no closing."""
        database = self._database
        return Database(database.engine, self._options.prefix, 0, database.schema, keys)

    def _on_read(self, thread_id: str, thread: Snapshot) -> None:
        if self._options.refresh_on_read and self._options.ttl:
            self._database.extend(thread_id, thread, self._options.ttl)
