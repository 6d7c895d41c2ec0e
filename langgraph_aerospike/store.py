"""LangGraph's store contract: operations in, items out.

Each call is written once, as a sync method. Its async twin runs that on a pool.
"""

import asyncio
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, Self

import aerospike
from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchOp,
    TTLConfig,
)

from langgraph_aerospike import transfer
from langgraph_aerospike.connected import Connected
from langgraph_aerospike.engines import ConnectionString, open_engine
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.memory import Embedder, Memories, MemoryRequest, requests
from langgraph_aerospike.options import (
    CACHE_SIZE,
    DEFAULT_PREFIX,
    MAX_VALUE_SIZE,
    EncryptionKeys,
    Options,
)
from langgraph_aerospike.overlay import diverted
from langgraph_aerospike.reports import MemoryTransferReport, Progress
from langgraph_aerospike.runtime import discreet, telemetry, traced

_OPERATIONS = {GetOp: "get", PutOp: "put", SearchOp: "search", ListNamespacesOp: "list_namespaces"}


class _Awaiter:
    """An `abatch` that waits while a worker runs a subclass's `batch`."""

    def __init__(self) -> None:
        self.gone: Future[None] = Future()
        self._loop = asyncio.get_running_loop()

    def embed(self, embedder: Embedder, checked: Sequence[MemoryRequest]) -> None:
        """Call the model on the caller's event loop, since it may be async only."""
        embedding = asyncio.run_coroutine_threadsafe(embedder.aembed(checked), self._loop)
        # Once the caller is cancelled, its loop may stop and never finish the call.
        wait([embedding, self.gone], return_when=FIRST_COMPLETED)
        embedding.cancel()
        embedding.result()


_awaiter: ContextVar[_Awaiter | None] = ContextVar("awaiter", default=None)


class _NoSweeper(Future[None]):
    """A finished future. Awaiting it gives a finished task, as an async store's sweeper is."""

    def __init__(self) -> None:
        super().__init__()
        self.set_result(None)

    def __await__(self) -> Generator[Any, None, asyncio.Task[None]]:
        task = asyncio.create_task(asyncio.sleep(0))
        yield from task.__await__()
        return task


class _Stopped(int):
    """Equal to `True`, and can be awaited. `bool` itself allows no subclass."""

    def __await__(self) -> Generator[Any, None, bool]:
        return asyncio.sleep(0, True).__await__()


class AerospikeStore(Connected, BaseStore):
    """A LangGraph store of long-term memories on Aerospike, for sync and async graphs alike.

    Args:
        client: A connected client. It stays the caller's to close, and a saver may share it.
        namespace: The Aerospike namespace that holds the memories.
        prefix: Names the sets and indexes. A saver with the same prefix has others.
        index: Turns on search by meaning: `{"dims": 384, "embed": model, "fields": ["text"]}`.
        ttl: How long an unused memory lives, unless its `put` says otherwise: a `timedelta`, or
            `{"default_ttl": minutes, "refresh_on_read": bool}`. By default, for good.
        timeout: Seconds after which a call that gets no answer raises. By default, 10.
        max_value_size: Bytes above which a value's JSON is refused.
        cache_size: Bytes of stored data that this process may keep in memory.
        encryption_keys: Keys of 32 bytes. The first is for new namespaces, and any reads.
            `None` among them stands for no encryption, and lets memories from before it be read.
    """

    supports_ttl = True
    _opened: Memories

    @discreet
    def __init__(
        self,
        client: aerospike.Client | ConnectionString,
        namespace: str,
        *,
        prefix: str = DEFAULT_PREFIX,
        index: IndexConfig | None = None,
        ttl: TTLConfig | timedelta | None = None,
        timeout: float | None = None,
        max_value_size: int = MAX_VALUE_SIZE,
        cache_size: int = CACHE_SIZE,
        encryption_keys: EncryptionKeys = None,
    ) -> None:
        self.ttl_config = requests.ttl_config(ttl)
        options = Options.checked(prefix, max_value_size, cache_size, encryption_keys)
        self._embedder = None if index is None else Embedder(index)
        self.index_config = None if index is None else index.copy()
        self.embeddings = self._embedder.model if self._embedder else None
        needs_expiry = bool(self.ttl_config and self.ttl_config.get("default_ttl"))
        engine = open_engine(client, namespace, timeout)
        self._adopt(Memories.open(engine, options, needs_expiry=needs_expiry))

    @classmethod
    @discreet
    def from_conn_string(
        cls,
        url: str,
        *,
        prefix: str = DEFAULT_PREFIX,
        index: IndexConfig | None = None,
        ttl: TTLConfig | timedelta | None = None,
        timeout: float | None = None,
        max_value_size: int = MAX_VALUE_SIZE,
        cache_size: int = CACHE_SIZE,
        encryption_keys: EncryptionKeys = None,
        client_config: Mapping[str, Any] | None = None,
    ) -> Self:
        """Open a store that owns its connection, for use at once or in `with` or `async with`.

        Args:
            url: `aerospike://[user:password@]host[:port][,...]/namespace[?option=value]`,
                or `embedded:///file.db` for a machine with no server.
            client_config: More settings for `aerospike.client()`. They override the URL's.
        """
        return cls(
            ConnectionString(url, client_config),
            "",
            prefix=prefix,
            index=index,
            ttl=ttl,
            timeout=timeout,
            max_value_size=max_value_size,
            cache_size=cache_size,
            encryption_keys=encryption_keys,
        )

    @discreet
    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run the operations in order. All are checked, and embedded, before the first runs."""
        if overlay := diverted.get():
            return overlay.over(self).batch(ops)
        with telemetry.batch_span(self._telemetry, map(_operation, ops := list(ops))):
            checked = self._checked(ops)
            if self._embedder and (awaiter := _awaiter.get()):
                awaiter.embed(self._embedder, checked)
            elif self._embedder:
                self._embedder.embed(checked)
            return self._opened.run(checked)

    @traced("count_memories")
    def count_memories(self, prefix: Sequence[str] = ()) -> dict[tuple[str, ...], int]:
        """Return how many memories each namespace under the prefix has, if it has any."""
        counts = self._opened.counts(requests.labels(prefix))
        return {labels: count for labels, count in sorted(counts.items()) if count}

    @traced("delete_namespace")
    def delete_namespace(self, prefix: Sequence[str]) -> int:
        """Delete every memory in a namespace and in those below it. Return how many there were."""
        if not (labels := requests.labels(prefix)):
            raise UsageError(
                "An empty prefix would delete every memory. To do that, call delete_namespace "
                "for each of list_namespaces(max_depth=1)."
            )
        if diverted.get():
            raise UsageError(
                "delete_namespace cannot be held back in a replay or a rebase, so it was not "
                "run. Leave this step out of `live`, or have it delete each memory."
            )
        return self._opened.delete(labels)

    @traced("sweep_ttl")
    def sweep_ttl(self, *, dry_run: bool = False) -> int:
        """Free the expired memories that no later write has freed. Return how many."""
        return self._opened.remove_expired(dry_run=dry_run)

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> _NoSweeper:
        """Do nothing, for code written for the Postgres or SQLite stores. It may be awaited.

        An expired memory is never returned, and later writes or the server free it.
        """
        return _NoSweeper()

    def stop_ttl_sweeper(self, timeout: float | None = None) -> _Stopped:
        """Say that no sweeper is running, with a true value. It may be awaited."""
        return _Stopped(True)

    @traced("sweep")
    def sweep(self, *, dry_run: bool = False, on_progress: Progress | None = None) -> int:
        """Free the records that crashes and server restarts left behind. Return how many."""
        return self._opened.database.garbage.sweep(on_progress, dry_run=dry_run)

    @traced("rekey")
    def rekey(self, *, on_progress: Progress | None = None) -> int:
        """Bring every namespace under the first key. Safe at any time.

        Return how many had to change.
        """
        return self._opened.database.rekey(on_progress)

    @traced("import_memories")
    def import_memories(
        self,
        source_store: BaseStore,
        prefix: Sequence[str] = (),
        *,
        embed_again: bool = False,
        include_deleted: bool = False,
        dry_run: bool = False,
    ) -> MemoryTransferReport:
        """Bring another store's memories, with their dates. A second call brings what is new.

        Args:
            prefix: Only the memories in this namespace, and in those below it.
            embed_again: Make new vectors with this store's model, also where the source's own
                have the right `dims`. Pass it if another model made those.
            include_deleted: Also bring those whose namespace has since been deleted here.
        """
        labels = requests.labels(prefix)
        move = transfer.MemoryMove(labels, include_deleted, dry_run, self._embedder, embed_again)
        if isinstance(source_store, AerospikeStore):
            own, has_index = memories_of(source_store), source_store.index_config is not None
            return transfer.copy_memories(own, self._opened, move, has_index=has_index)
        source = transfer.memories_in_store(source_store, self.ttl_config)
        return transfer.import_memories(self._opened, source, move)

    @traced("export_memories")
    def export_memories(
        self, target_store: BaseStore, prefix: Sequence[str] = ()
    ) -> MemoryTransferReport:
        """Copy the memories under a prefix to another store. A second call copies what is new.

        To an `AerospikeStore` the copy is exact. Any other dates and embeds them anew.
        """
        labels, has_index = requests.labels(prefix), self.index_config is not None
        if isinstance(target_store, AerospikeStore):
            ours: AerospikeStore = target_store
            own, move = memories_of(ours), transfer.MemoryMove(labels, embedder=ours._embedder)
            return transfer.back_up(self._opened, own, move, has_index=has_index)
        transfer.kinds_of(target_store, "target_store")
        return transfer.move_out(self._opened, target_store, labels, has_index=has_index)

    def _checked(self, ops: Iterable[Op]) -> list[MemoryRequest]:
        return [requests.checked(op, self._embedder, self._opened.max_value_size) for op in ops]

    @discreet
    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        if overlay := diverted.get():
            return await overlay.over(self).abatch(ops)
        own = type(self)
        with telemetry.batch_span(self._telemetry, map(_operation, ops := list(ops))):
            # A subclass with its own `abatch` has done its work by now, and must not do it twice.
            if own.batch is not AerospikeStore.batch and own.abatch is AerospikeStore.abatch:
                return await self._batch_on_worker(ops)
            # Otherwise no worker has to wait for the embedding model.
            checked = self._checked(ops)
            if self._embedder:
                await self._embedder.aembed(checked)
            return await self._workers.run(self._opened.run, checked)

    async def _batch_on_worker(self, ops: list[Op]) -> list[Result]:
        token = _awaiter.set(awaiter := _Awaiter())
        try:
            return await self._workers.run(self.batch, ops)
        finally:
            awaiter.gone.set_result(None)
            _awaiter.reset(token)

    @traced("count_memories")
    async def acount_memories(self, prefix: Sequence[str] = ()) -> dict[tuple[str, ...], int]:
        return await self._workers.run(self.count_memories, prefix)

    @traced("delete_namespace")
    async def adelete_namespace(self, prefix: Sequence[str]) -> int:
        return await self._workers.run(self.delete_namespace, prefix)

    @traced("sweep_ttl")
    async def asweep_ttl(self, *, dry_run: bool = False) -> int:
        return await self._workers.run(self.sweep_ttl, dry_run=dry_run)

    @traced("sweep")
    async def asweep(self, *, dry_run: bool = False, on_progress: Progress | None = None) -> int:
        return await self._workers.run(self.sweep, dry_run=dry_run, on_progress=on_progress)

    @traced("rekey")
    async def arekey(self, *, on_progress: Progress | None = None) -> int:
        return await self._workers.run(self.rekey, on_progress=on_progress)

    @traced("import_memories")
    async def aimport_memories(
        self,
        source_store: BaseStore,
        prefix: Sequence[str] = (),
        *,
        embed_again: bool = False,
        include_deleted: bool = False,
        dry_run: bool = False,
    ) -> MemoryTransferReport:
        return await self._workers.run(
            self.import_memories,
            source_store,
            prefix,
            embed_again=embed_again,
            include_deleted=include_deleted,
            dry_run=dry_run,
        )

    @traced("export_memories")
    async def aexport_memories(
        self, target_store: BaseStore, prefix: Sequence[str] = ()
    ) -> MemoryTransferReport:
        return await self._workers.run(self.export_memories, target_store, prefix)


def _operation(op: Op) -> str:
    return "delete" if type(op) is PutOp and op.value is None else _OPERATIONS.get(type(op), "")


def memories_of(store: AerospikeStore) -> Memories:
    """Give the rooms above what they need beyond LangGraph's contract. This is not exported."""
    return store._opened  # noqa: SLF001
