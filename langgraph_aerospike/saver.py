"""LangGraph's checkpointer contract: configs in, tuples out.

Each operation is written once, as a sync method. Its async twin runs that on a pool.
"""

from __future__ import annotations

import builtins
import copy
import re
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import aerospike
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike import arguments, compat, transfer
from langgraph_aerospike.arguments import Id, Moment, TtlOption
from langgraph_aerospike.checkpoints import (
    CheckpointQuery,
    ParentLink,
    Thread,
    Threads,
    config_of,
    next_version,
)
from langgraph_aerospike.compat import DeltaChannelHistory, LoadedTranscript, TranscriptRef
from langgraph_aerospike.connected import Connected
from langgraph_aerospike.engines import ConnectionString, open_engine
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.lock import ThreadLock
from langgraph_aerospike.options import (
    CACHE_SIZE,
    DEFAULT_PREFIX,
    MAX_VALUE_SIZE,
    EncryptionKeys,
    Options,
    whole_number,
)
from langgraph_aerospike.reports import (
    CleanupReport,
    Progress,
    Redaction,
    ThreadInfo,
    TransferReport,
)
from langgraph_aerospike.runtime import Workers, discreet, telemetry, traced


class AerospikeSaver(Connected, BaseCheckpointSaver[Any]):
    """A LangGraph checkpointer on Aerospike, for sync and async graphs alike.

    Args:
        client: A connected client. It stays the caller's to close.
        namespace: The Aerospike namespace that holds the threads.
        prefix: Names the sets and indexes. Savers with different prefixes share nothing.
        ttl: How long an idle thread lives: a `timedelta`, or
            `{"default_ttl": minutes, "refresh_on_read": bool}`. By default, for good.
        serde: Serializes everything that belongs to the application.
        timeout: Seconds after which a call that gets no answer raises. By default, 10.
        max_value_size: Bytes above which a serialized value is refused.
        cache_size: Bytes of stored data that this process may keep in memory.
        encryption_keys: Keys of 32 bytes. The first is for new threads, and any reads. `None`
            among them stands for no encryption, and lets threads from before it be read.
    """

    _opened: Threads

    @discreet
    def __init__(
        self,
        client: aerospike.Client | ConnectionString,
        namespace: str,
        *,
        prefix: str = DEFAULT_PREFIX,
        ttl: TtlOption = None,
        serde: SerializerProtocol | None = None,
        timeout: float | None = None,
        max_value_size: int = MAX_VALUE_SIZE,
        cache_size: int = CACHE_SIZE,
        encryption_keys: EncryptionKeys = None,
    ) -> None:
        super().__init__(serde=serde)
        options = Options.checked(prefix, max_value_size, cache_size, encryption_keys)
        expiry = arguments.expiry(ttl)
        self._adopt(
            Threads.open(open_engine(client, namespace, timeout), options, expiry, self.serde)
        )

    @classmethod
    @discreet
    def from_conn_string(
        cls,
        url: str,
        *,
        prefix: str = DEFAULT_PREFIX,
        ttl: TtlOption = None,
        serde: SerializerProtocol | None = None,
        timeout: float | None = None,
        max_value_size: int = MAX_VALUE_SIZE,
        cache_size: int = CACHE_SIZE,
        encryption_keys: EncryptionKeys = None,
        client_config: Mapping[str, Any] | None = None,
    ) -> Self:
        """Open a saver that owns its connection, for use at once or in `with` or `async with`.

        Args:
            url: `aerospike://[user:password@]host[:port][,...]/namespace[?option=value]`,
                or `embedded:///file.db` for a machine with no server.
            client_config: More settings for `aerospike.client()`. They override the URL's.
        """
        return cls(
            ConnectionString(url, client_config),
            "",
            prefix=prefix,
            ttl=ttl,
            serde=serde,
            timeout=timeout,
            max_value_size=max_value_size,
            cache_size=cache_size,
            encryption_keys=encryption_keys,
        )

    @traced("get_tuple")
    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Load a checkpoint, by default the latest. `None` only ever means that there is none."""
        at = arguments.address(config)
        thread = self._threads[at.thread_id]
        if not compat.is_prepared(config):
            return thread.load(at.namespace, at.checkpoint_id, or_stub=type(config) is ParentLink)
        caller = compat.calling_run(config)
        # A caller may leave a stream at its question and answer at once, ahead of its saves.
        if not caller and (earlier := thread.last_run()):
            earlier.settle()
        found, run = thread.load_for_run(
            at.namespace, at.checkpoint_id, caller, runs_steps=compat.is_of_a_run(config)
        )
        compat.note_run(config, run)
        return found

    @discreet
    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Stream checkpoints: thread by thread, the root namespace first, each newest first."""
        batches = self._batches(arguments.query(config, filter, before, limit))
        return telemetry.stream(
            self._telemetry, "list", (one for batch in batches for one in batch)
        )

    @traced("put")
    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Save a checkpoint, whole or not at all."""
        new = arguments.new_checkpoint(config, checkpoint, metadata, new_versions)
        self._threads[new.at.thread_id].save(new).wait()
        return config_of(new.at.thread_id, new.at.namespace, new.id)

    @traced("put_writes")
    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Save a task's writes, all or none. Their checkpoint need not be stored yet."""
        new = arguments.new_writes(config, writes, task_id, task_path)
        if new.writes:
            self._threads[new.at.thread_id].save(new).wait()

    @traced("get_delta_channel_history")
    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Gather the ancestors' writes to each channel, back to its last stored value."""
        if not channels:
            return {}
        at = arguments.address(config)
        return self._threads[at.thread_id].read(
            lambda now: now.delta_history(at.namespace, at.checkpoint_id, channels)
        )

    @traced("get_transcript")
    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> LoadedTranscript:
        """Read a transcript up to `ref.head`."""
        at = arguments.address(config)
        return self._threads[at.thread_id].read(lambda now: now.transcript(at.namespace, ref))

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Count up, as LangGraph's own savers do, so that any of them can go on from here."""
        return next_version(current)

    def lock(self, thread_id: Id, *, wait: float = 30) -> ThreadLock:
        """Keep other runs that take this lock off the thread, inside `with` or `async with`.

        It holds across processes and hosts, for as long as its holder lives. The thread need not
        exist yet. Run the graph on this saver: if the lock is ever lost, its saves are refused.

        Args:
            wait: Seconds after which waiting for the lock raises `ConflictError`.
        """
        thread, wait = self._thread(thread_id), arguments.seconds("wait", wait)
        return ThreadLock(thread, wait, self._workers, self._telemetry)

    @traced("delete_thread")
    def delete_thread(self, thread_id: Id) -> None:
        """Delete a thread for good, pinned or not."""
        self._thread(thread_id).delete()

    @traced("delete_damaged")
    def delete_damaged(self, digest: str, *, dry_run: bool = False) -> CleanupReport:
        """Delete a thread that is too damaged to tell its id, by the digest that errors name."""
        if not (isinstance(digest, str) and re.fullmatch(r"[0-9a-fA-F]{40}", digest.strip())):
            raise UsageError("A digest is the 40 hexadecimal digits that the error gave.")
        self._threads.delete_damaged(bytes.fromhex(digest), report := CleanupReport(dry_run))
        return report

    @traced("delete_for_runs")
    def delete_for_runs(self, run_ids: Sequence[Id]) -> None:
        """Delete the runs' checkpoints and writes. The other checkpoints keep their whole state."""
        self._threads.delete_runs(arguments.ids("run_ids", run_ids))

    @traced("copy_thread")
    def copy_thread(self, source_thread_id: Id, target_thread_id: Id) -> None:
        """Copy a whole thread to an id that has no history. The copy appears at once."""
        source = self._thread(source_thread_id, "source_thread_id")
        source.copy_to(arguments.required_id("target_thread_id", target_thread_id))

    @traced("prune")
    def prune(  # type: ignore[override]
        self,
        thread_ids: Sequence[Id],
        *,
        strategy: str = "keep_latest",
        keep_last: int | None = None,
        dry_run: bool = False,
    ) -> CleanupReport:
        """Remove old checkpoints, keeping all that the remaining ones need.

        Args:
            strategy: `"keep_latest"`, or `"delete"` for the whole threads.
            keep_last: How many checkpoints `"keep_latest"` keeps in a namespace. By default, 1.
        """
        # The Agent Server says "delete_all".
        deletes = strategy in ("delete", "delete_all")
        if (deletes and keep_last is not None) or not (deletes or strategy == "keep_latest"):
            raise UsageError(
                f'strategy={strategy!r} does not fit. Use "keep_latest", with keep_last=n to '
                'keep more than one, or "delete" alone.'
            )
        count = 1 if keep_last is None else whole_number("keep_last", keep_last, 1)
        report, chosen = CleanupReport(dry_run), arguments.ids("thread_ids", thread_ids)
        if deletes:
            for thread_id in chosen:
                self._threads[thread_id].delete(report)
        else:
            self._threads.prune(chosen, count, report)
        return report

    @traced("update_thread")
    def update_thread(self, thread_id: Id, *, metadata: Mapping[str, Any]) -> None:
        """Set a thread's title, owner or other metadata, even before its first run.

        `None` removes a key. A run can add a key, and only this method changes one.
        It writes no checkpoint, and the thread keeps its place in the list and its expiry.
        """
        self._thread(thread_id).update_metadata(arguments.thread_metadata(metadata))

    @traced("get_thread")
    def get_thread(self, thread_id: Id) -> ThreadInfo | None:
        """Describe one thread as `threads` would, or return `None` if it does not exist."""
        return self._thread(thread_id).info()

    @traced("threads")
    def threads(
        self,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        filter: Mapping[str, Any] | None = None,
        interrupted: bool | None = None,
        limit: int | None = None,
        after: ThreadInfo | str | None = None,
        forks: bool | None = None,
        status: str | Collection[str] | None = None,
    ) -> builtins.list[ThreadInfo]:
        """List threads, the last written first, without loading any state.

        Args:
            since: Last written at or after this. A `timedelta` means that long ago.
            until: Last written before this.
            filter: Metadata that the thread must have, such as `{"user_id": "c100"}`.
            interrupted: Whether the thread must be waiting at an `interrupt()`.
            after: The last thread of the page before, or its `cursor`.
            forks: Whether to include the threads that `TimeTravel.fork` made. By default they
                are, except with `interrupted=True` or the status `waiting`.
            status: One, such as `"cut_off"`, or several.
        """
        query = arguments.search(since, until, filter, interrupted, forks, after, status)
        limit = None if limit is None else whole_number("limit", limit, 0)
        return self._threads.find(query, limit)

    @traced("delete_threads")
    def delete_threads(
        self,
        *,
        older_than: Moment | None = None,
        filter: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> CleanupReport:
        """Delete the threads that are idle since `older_than` and match `filter`, unless pinned."""
        query = arguments.search(None, older_than, filter)
        if older_than is None and not filter:
            raise UsageError("delete_threads needs older_than, filter, or both.")
        report = CleanupReport(dry_run)
        self._threads.delete(query, report, on_progress)
        return report

    @traced("redact")
    def redact(
        self,
        thread_id: Id,
        text_or_pattern: str | re.Pattern[str],
        replacement: str = "[redacted]",
        *,
        dry_run: bool = False,
    ) -> Redaction:
        """Take a text out of all of a thread's history, for good. The thread can go on.

        Return how many places changed, as an `int` that also names them and the thread's forks.
        """
        censor = arguments.censor(text_or_pattern, replacement)
        return self._thread(thread_id).redact(censor, dry_run=dry_run)

    @traced("sweep")
    def sweep(self, *, dry_run: bool = False, on_progress: Progress | None = None) -> CleanupReport:
        """Free the records that crashes and server restarts left behind. Safe at any time."""
        report = CleanupReport(dry_run)
        self._threads.sweep(report, on_progress)
        return report

    @traced("rekey")
    def rekey(self, *, on_progress: Progress | None = None) -> int:
        """Bring every thread under the first key, and to the present format. Safe at any time.

        Return how many threads had to change.
        """
        return self._threads.rekey(on_progress)

    @traced("pin")
    def pin(self, thread_id: Id) -> None:
        """Exempt a thread from expiry and from `delete_threads`."""
        self._thread(thread_id).set_pinned(pinned=True)

    @traced("unpin")
    def unpin(self, thread_id: Id) -> None:
        """Let a thread expire again, after this saver's TTL or else its last writer's."""
        self._thread(thread_id).set_pinned(pinned=False)

    @traced("import_threads")
    def import_threads(
        self,
        source_saver: BaseCheckpointSaver[Any],
        thread_ids: Sequence[Id] | None = None,
        *,
        include_deleted: bool = False,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> TransferReport:
        """Bring threads, by default all, from another saver. A second call brings what is new.

        Args:
            include_deleted: Also bring the threads that have since been deleted here. Those in
                `thread_ids` always come.
        """
        chosen = None if thread_ids is None else arguments.ids("thread_ids", thread_ids)
        own = _own_threads(source_saver)
        source = transfer.OwnSource(own) if own else transfer.source_of_saver(source_saver)
        move = transfer.ThreadMove(chosen, on_progress, include_deleted, dry_run)
        return transfer.import_threads(self._threads, source, move)

    @traced("export_threads")
    def export_threads(
        self,
        target_saver: BaseCheckpointSaver[Any],
        thread_ids: Sequence[Id] | None = None,
        *,
        on_progress: Progress | None = None,
    ) -> TransferReport:
        """Copy threads, by default all, to another saver. A second call copies what is new.

        To an `AerospikeSaver` the copy is exact. What any other cannot hold is in the report.
        """
        chosen = None if thread_ids is None else arguments.ids("thread_ids", thread_ids)
        target = _own_threads(target_saver) or target_saver
        return transfer.export_threads(self._threads, target, chosen, on_progress)

    @property
    def _threads(self) -> Threads:
        # Users and LangGraph assign `serde` after opening.
        return self._opened.using(self.serde, counts_in_text=self._counts_in_text)

    def _thread(self, thread_id: Id, name: str = "thread_id") -> Thread:
        return self._threads[arguments.required_id(name, thread_id)]

    def _batches(self, query: CheckpointQuery) -> Iterator[builtins.list[CheckpointTuple]]:
        return (self._threads[query.thread_id] if query.thread_id else self._threads).batches(query)

    @cached_property
    def _counts_in_text(self) -> bool:
        return isinstance(self.get_next_version(None, None), str)

    @traced("get_tuple")
    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if compat.is_prepared(config) and not compat.calling_run(config):
            earlier = self._threads[arguments.address(config).thread_id].last_run()
            if earlier:
                await earlier.settled()
        return await self._workers.run(self.get_tuple, config)

    @discreet
    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        async def listed() -> AsyncIterator[CheckpointTuple]:
            batches: Iterator[builtins.list[CheckpointTuple]]
            if _overridden(self.list):
                own = partial(self.list, config, filter=filter, before=before, limit=limit)
                batches = ([found] for found in await self._workers.run(own))
            else:
                batches = self._batches(arguments.query(config, filter, before, limit))
            while batch := await self._workers.run(lambda: next(batches, None)):
                for found in batch:
                    yield found

        async for found in telemetry.async_stream(self._telemetry, "list", listed()):
            yield found

    @traced("put")
    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if _overridden(self.put):
            return await self._workers.run(self.put, config, checkpoint, metadata, new_versions)
        new = arguments.new_checkpoint(config, checkpoint, metadata, new_versions)
        await self._threads[new.at.thread_id].save(new).awaited()
        return config_of(new.at.thread_id, new.at.namespace, new.id)

    @traced("put_writes")
    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if _overridden(self.put_writes):
            await self._workers.run(self.put_writes, config, tuple(writes), task_id, task_path)
        elif (new := arguments.new_writes(config, writes, task_id, task_path)).writes:
            await self._threads[new.at.thread_id].save(new).awaited()

    @traced("get_delta_channel_history")
    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._workers.run(
            self.get_delta_channel_history, config=config, channels=channels
        )

    @traced("get_transcript")
    async def aget_transcript(
        self, *, config: RunnableConfig, ref: TranscriptRef
    ) -> LoadedTranscript:
        return await self._workers.run(self.get_transcript, config=config, ref=ref)

    @traced("delete_thread")
    async def adelete_thread(self, thread_id: Id) -> None:
        await self._workers.run(self.delete_thread, thread_id)

    @traced("delete_damaged")
    async def adelete_damaged(self, digest: str, *, dry_run: bool = False) -> CleanupReport:
        return await self._workers.run(self.delete_damaged, digest, dry_run=dry_run)

    @traced("delete_for_runs")
    async def adelete_for_runs(self, run_ids: Sequence[Id]) -> None:
        await self._workers.run(self.delete_for_runs, run_ids)

    @traced("copy_thread")
    async def acopy_thread(self, source_thread_id: Id, target_thread_id: Id) -> None:
        await self._workers.run(self.copy_thread, source_thread_id, target_thread_id)

    @traced("prune")
    async def aprune(  # type: ignore[override]
        self,
        thread_ids: Sequence[Id],
        *,
        strategy: str = "keep_latest",
        keep_last: int | None = None,
        dry_run: bool = False,
    ) -> CleanupReport:
        return await self._workers.run(
            self.prune, thread_ids, strategy=strategy, keep_last=keep_last, dry_run=dry_run
        )

    @traced("update_thread")
    async def aupdate_thread(self, thread_id: Id, *, metadata: Mapping[str, Any]) -> None:
        await self._workers.run(self.update_thread, thread_id, metadata=metadata)

    @traced("get_thread")
    async def aget_thread(self, thread_id: Id) -> ThreadInfo | None:
        return await self._workers.run(self.get_thread, thread_id)

    @traced("threads")
    async def athreads(
        self,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        filter: Mapping[str, Any] | None = None,
        interrupted: bool | None = None,
        limit: int | None = None,
        after: ThreadInfo | str | None = None,
        forks: bool | None = None,
        status: str | Collection[str] | None = None,
    ) -> builtins.list[ThreadInfo]:
        return await self._workers.run(
            self.threads,
            since=since,
            until=until,
            filter=filter,
            interrupted=interrupted,
            limit=limit,
            after=after,
            forks=forks,
            status=status,
        )

    @traced("delete_threads")
    async def adelete_threads(
        self,
        *,
        older_than: Moment | None = None,
        filter: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> CleanupReport:
        return await self._workers.run(
            self.delete_threads,
            older_than=older_than,
            filter=filter,
            dry_run=dry_run,
            on_progress=on_progress,
        )

    @traced("redact")
    async def aredact(
        self,
        thread_id: Id,
        text_or_pattern: str | re.Pattern[str],
        replacement: str = "[redacted]",
        *,
        dry_run: bool = False,
    ) -> Redaction:
        return await self._workers.run(
            self.redact, thread_id, text_or_pattern, replacement, dry_run=dry_run
        )

    @traced("sweep")
    async def asweep(
        self, *, dry_run: bool = False, on_progress: Progress | None = None
    ) -> CleanupReport:
        return await self._workers.run(self.sweep, dry_run=dry_run, on_progress=on_progress)

    @traced("rekey")
    async def arekey(self, *, on_progress: Progress | None = None) -> int:
        return await self._workers.run(self.rekey, on_progress=on_progress)

    @traced("pin")
    async def apin(self, thread_id: Id) -> None:
        await self._workers.run(self.pin, thread_id)

    @traced("unpin")
    async def aunpin(self, thread_id: Id) -> None:
        await self._workers.run(self.unpin, thread_id)

    @traced("import_threads")
    async def aimport_threads(
        self,
        source_saver: BaseCheckpointSaver[Any],
        thread_ids: Sequence[Id] | None = None,
        *,
        include_deleted: bool = False,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> TransferReport:
        return await self._workers.run(
            self.import_threads,
            source_saver,
            thread_ids,
            include_deleted=include_deleted,
            dry_run=dry_run,
            on_progress=on_progress,
        )

    @traced("export_threads")
    async def aexport_threads(
        self,
        target_saver: BaseCheckpointSaver[Any],
        thread_ids: Sequence[Id] | None = None,
        *,
        on_progress: Progress | None = None,
    ) -> TransferReport:
        return await self._workers.run(
            self.export_threads, target_saver, thread_ids, on_progress=on_progress
        )


def threads_of(saver: AerospikeSaver) -> Threads:
    """Give the rooms above what they need beyond LangGraph's contract. This is not exported."""
    return saver._threads  # noqa: SLF001


def workers_of(saver: AerospikeSaver) -> Workers:
    """Return the pool on which its async methods block. This is not exported."""
    return saver._workers  # noqa: SLF001


def without_refreshing(saver: AerospikeSaver) -> AerospikeSaver:
    """Return the saver as a tool needs it, whose reads extend no TTL. This is not exported."""
    twin = copy.copy(saver)
    twin._opened = threads_of(saver).without_refreshing()  # noqa: SLF001
    return twin


def _own_threads(saver: object) -> Threads | None:
    return threads_of(saver) if isinstance(saver, AerospikeSaver) else None


_OWN_METHODS = (AerospikeSaver.put, AerospikeSaver.put_writes, AerospikeSaver.list)


def _overridden(method: Any) -> bool:
    """Some async methods take a shorter way, which must not bypass a subclass's sync method."""
    return getattr(method, "__func__", None) not in _OWN_METHODS
