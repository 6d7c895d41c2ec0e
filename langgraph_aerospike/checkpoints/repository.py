"""The one interface to stored checkpoints."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike.checkpoints import (
    catalog,
    items,
    listing,
    loading,
    outlines,
    retention,
    rewriting,
    transcripts,
)
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.model import (
    Address,
    CheckpointQuery,
    NewCheckpoint,
    NewWrites,
    Options,
    Outline,
    Selection,
    ThreadSearch,
)
from langgraph_aerospike.checkpoints.saving import SerializedCheckpoint, SerializedWrites
from langgraph_aerospike.compat import DeltaChannelHistory, LoadedTranscript, TranscriptRef
from langgraph_aerospike.engines.protocol import Engine
from langgraph_aerospike.reports import CleanupReport, Progress, ThreadInfo
from langgraph_aerospike.storage import garbage
from langgraph_aerospike.storage.commit_queue import CommitQueue, PendingSave, Stage
from langgraph_aerospike.storage.database import Database, Schema
from langgraph_aerospike.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Repository:
    """The threads under one prefix, as one serde reads and writes them."""

    _database: Database
    _queue: CommitQueue
    _options: Options
    _codec: Codec

    @classmethod
    def open(cls, engine: Engine, options: Options, serde: SerializerProtocol) -> Self:
        """Take over an engine, which is closed with the repository, or if opening fails."""
        database = Database(
            engine, options.prefix, options.cache_size, Schema("thread", items.references)
        )
        try:
            database.prepare(needs_expiry=options.ttl is not None)
        except BaseException:
            engine.close()
            raise
        queue = CommitQueue(partial(database.write, ttl=options.ttl))
        return cls(database, queue, options, Codec(serde, options.max_value_size, database.cache))

    @property
    def serde(self) -> SerializerProtocol:
        return self._codec.serde

    def with_serde(self, serde: SerializerProtocol) -> Self:
        """Return a repository with another serde, that shares all else with this one."""
        if serde is self.serde:
            return self
        return replace(self, _codec=replace(self._codec, serde=serde))

    def build_indexes(self) -> None:
        self._database.prepare(needs_expiry=False)
        self._database.wait_for_indexes()

    def close(self) -> None:
        self._queue.close()
        self._database.engine.close()

    def submit(self, new: NewCheckpoint | NewWrites) -> PendingSave:
        """Queue a save, and return its future. This does no I/O, and serializes nothing."""

        def serialize() -> Stage:
            if isinstance(new, NewCheckpoint):
                return SerializedCheckpoint(self._codec, new).stage
            return SerializedWrites(self._codec, new).stage

        if isinstance(new, NewCheckpoint):
            at = new.parent
            save = PendingSave(serialize, at.checkpoint_id, checkpoint_id=new.id)
        else:
            at, channel = new.at, str(new.writes[0][0])
            # No checkpoint follows an interrupt, an error or an answer.
            kind = "" if channel in WRITES_IDX_MAP else f"{new.task_path} {channel}"
            save = PendingSave(serialize, at.checkpoint_id, kind=kind)
        self._queue.submit(at.thread_id, save)
        return save

    def load(self, at: Address) -> CheckpointTuple | None:
        def look(thread: Snapshot) -> CheckpointTuple | None:
            self._on_read(at.thread_id, thread)
            return loading.read_one(thread, self._codec, at)

        return self._database.read(at.thread_id, look)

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

    def threads(self, search: ThreadSearch, limit: int | None) -> list[ThreadInfo]:
        return catalog.find(self._database, self._codec, search, limit)

    def copy(self, source_id: str, target_id: str, only: Selection | None = None) -> None:
        rewriting.copy(self._database, source_id, target_id, self._options.ttl, only)

    def set_pinned(self, thread_id: str, *, pinned: bool) -> None:
        self._database.set_pinned(thread_id, self._options.ttl, pinned=pinned)

    def prune(self, thread_id: str, keep_last: int, report: CleanupReport) -> None:
        retention.prune(self._database, thread_id, keep_last, report)

    def delete_runs(self, run_ids: Sequence[str]) -> None:
        retention.delete_runs(self._database, self._codec, run_ids)

    def delete(self, thread_id: str, report: CleanupReport | None = None) -> None:
        retention.delete(self._database, thread_id, report)

    def delete_matching(
        self, search: ThreadSearch, report: CleanupReport, progress: Progress | None
    ) -> None:
        retention.delete_matching(self._database, self._codec, search, report, progress)

    def sweep(self, report: CleanupReport, progress: Progress | None) -> None:
        report.records += garbage.sweep(self._database, progress, dry_run=report.dry_run)

    def _on_read(self, thread_id: str, thread: Snapshot) -> None:
        if self._options.refresh_on_read and self._options.ttl:
            self._database.extend(thread_id, thread, self._options.ttl)
