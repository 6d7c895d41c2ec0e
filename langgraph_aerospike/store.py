"""LangGraph's store contract: operations in, items out.

Each call is written once, as a sync method. Its async twin runs that on a pool.
"""

import asyncio
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, Self

import aerospike
from langgraph.store.base import BaseStore, IndexConfig, Op, Result, TTLConfig

from langgraph_aerospike import telemetry
from langgraph_aerospike.arguments import EncryptionKeys
from langgraph_aerospike.discretion import discreet
from langgraph_aerospike.engines.opening import is_engine, open_client, open_url
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.memory import requests
from langgraph_aerospike.memory.embedding import Embedder
from langgraph_aerospike.memory.model import MemoryRequest
from langgraph_aerospike.memory.repository import PREFIX_SUFFIX, MemoryRepository
from langgraph_aerospike.moving import memories, memory_sources
from langgraph_aerospike.moving.memories import MemoryImportReport, MemoryMove
from langgraph_aerospike.reports import Progress
from langgraph_aerospike.saver import DEFAULT_PREFIX
from langgraph_aerospike.workers import Workers

_MAX_VALUE_SIZE = 256 * 1024 * 1024
_CACHE_SIZE = 64 * 1024 * 1024
_ASYNC_WORKERS = 32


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


@telemetry.traced_class(but=("close", "start_ttl_sweeper", "stop_ttl_sweeper"))
class AerospikeStore(BaseStore):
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
        encryption_keys: Keys of 32 bytes. The first writes, and any reads. `None` among them
            stands for no encryption, and lets memories from before it be read.
    """

    supports_ttl = True

    @discreet
    def __init__(
        self,
        client: aerospike.Client,
        namespace: str,
        *,
        prefix: str = DEFAULT_PREFIX,
        index: IndexConfig | None = None,
        ttl: TTLConfig | timedelta | None = None,
        timeout: float | None = None,
        max_value_size: int = _MAX_VALUE_SIZE,
        cache_size: int = _CACHE_SIZE,
        encryption_keys: EncryptionKeys = None,
    ) -> None:
        self.ttl_config = requests.ttl_config(ttl)
        options = requests.options(
            prefix, self.ttl_config, max_value_size, cache_size, encryption_keys
        )
        self._embedder = None if index is None else Embedder(index)
        self.index_config = None if index is None else index.copy()
        self.embeddings = self._embedder.model if self._embedder else None
        engine = client if is_engine(client) else open_client(client, namespace, timeout)
        self._repository = MemoryRepository(engine, options)
        self._workers = Workers(_ASYNC_WORKERS)
        self._telemetry = telemetry.target(engine.location, options.prefix + PREFIX_SUFFIX)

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
        max_value_size: int = _MAX_VALUE_SIZE,
        cache_size: int = _CACHE_SIZE,
        encryption_keys: EncryptionKeys = None,
        client_config: Mapping[str, Any] | None = None,
    ) -> Self:
        """Open a store that owns its connection, for use at once or in `with` or `async with`.

        Args:
            url: `aerospike://[user:password@]host[:port][,...]/namespace[?option=value]`,
                or `embedded:///file.db` for a machine with no server.
            client_config: More settings for `aerospike.client()`. They override the URL's.
        """
        # A bad option is reported before anything connects, or creates a file.
        requests.options(
            prefix, requests.ttl_config(ttl), max_value_size, cache_size, encryption_keys
        )
        if index is not None:
            # A model that is given by its name is loaded only once.
            model = Embedder(index).model
            index = {**index, "embed": model}
        engine: Any = open_url(url, timeout, client_config)
        return cls(
            engine,
            "",
            prefix=prefix,
            index=index,
            ttl=ttl,
            max_value_size=max_value_size,
            cache_size=cache_size,
            encryption_keys=encryption_keys,
        )

    def setup(self) -> None:
        """Create the missing indexes, as opening does, and wait until they are built."""
        self._repository.build_indexes()

    def ping(self) -> float:
        """Make one small read, and return the seconds that it took. Raise as any read would."""
        started = time.perf_counter()
        self._repository.ping()
        return time.perf_counter() - started

    def close(self) -> None:
        """Finish the calls under way, and close the connection if it is the store's."""
        self._workers.close()
        self._repository.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run the operations in order. All are checked, and embedded, before the first runs."""
        checked = self._checked(ops)
        if self._embedder and (awaiter := _awaiter.get()):
            awaiter.embed(self._embedder, checked)
        elif self._embedder:
            self._embedder.embed(checked)
        return self._repository.run(checked)

    def delete_namespace(self, prefix: Sequence[str]) -> int:
        """Delete every memory in a namespace and in those below it. Return how many there were."""
        if not (labels := requests.labels(prefix)):
            raise UsageError(
                "An empty prefix would delete every memory. To do that, call delete_namespace "
                "for each of list_namespaces(max_depth=1)."
            )
        return self._repository.delete_namespaces(labels)

    def sweep_ttl(self) -> int:
        """Free the expired memories that no later write has freed. Return how many."""
        return self._repository.remove_expired()

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> _NoSweeper:
        """Do nothing, for code written for the Postgres or SQLite stores. It may be awaited.

        An expired memory is never returned, and later writes or the server free it.
        """
        return _NoSweeper()

    def stop_ttl_sweeper(self, timeout: float | None = None) -> _Stopped:
        """Say that no sweeper is running, with a true value. It may be awaited."""
        return _Stopped(True)

    def sweep(self, *, dry_run: bool = False, on_progress: Progress | None = None) -> int:
        """Free the records that crashes and server restarts left behind. Return how many."""
        return self._repository.free_garbage(on_progress, dry_run=dry_run)

    def rekey(self, *, on_progress: Progress | None = None) -> int:
        """Bring every namespace under the first key. Safe at any time.

        Return how many had to change.
        """
        return self._repository.rekey(on_progress)

    def import_memories(
        self,
        source_store: BaseStore,
        prefix: Sequence[str] = (),
        *,
        embed_again: bool = False,
        include_deleted: bool = False,
        dry_run: bool = False,
    ) -> MemoryImportReport:
        """Bring another store's memories, with their dates. A second call brings what is new.

        Args:
            prefix: Only the memories in this namespace, and in those below it.
            embed_again: Make new vectors with this store's model, also where the source's own
                have the right `dims`. Pass it if another model made those.
            include_deleted: Also bring those whose namespace has since been deleted here.
        """
        labels = requests.labels(prefix)
        move = MemoryMove(labels, include_deleted, dry_run, self._embedder, embed_again)
        if isinstance(source_store, AerospikeStore):
            own, has_index = memories_of(source_store), source_store.index_config is not None
            return memories.copy_memories(own, self._repository, move, has_index=has_index)
        source = memory_sources.of_store(source_store, self.ttl_config)
        return memories.import_memories(self._repository, source, move)

    def export_memories(
        self, target_store: BaseStore, prefix: Sequence[str] = ()
    ) -> MemoryImportReport:
        """Copy the memories under a prefix to another store. A second call copies what is new.

        To an `AerospikeStore` the copy is exact. Any other dates and embeds them anew.
        """
        labels, has_index = requests.labels(prefix), self.index_config is not None
        if isinstance(target_store, AerospikeStore):
            ours: AerospikeStore = target_store
            own, move = memories_of(ours), MemoryMove(labels, embedder=ours._embedder)
            return memories.back_up(self._repository, own, move, has_index=has_index)
        memory_sources.kinds_of(target_store, "target_store")
        return memories.move_out(self._repository, target_store, labels, has_index=has_index)

    def _checked(self, ops: Iterable[Op]) -> list[MemoryRequest]:
        return [requests.checked(op, self._embedder, self._repository.max_value_size) for op in ops]

    async def asetup(self) -> None:
        await self._workers.run(self.setup)

    async def aping(self) -> float:
        return await self._workers.run(self.ping)

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        # A subclass with an `abatch` of its own has done its work by now, and must not do it twice.
        own = type(self)
        if own.batch is not AerospikeStore.batch and own.abatch is AerospikeStore.abatch:
            return await self._batch_on_worker(list(ops))
        # Otherwise no worker has to wait for the embedding model.
        checked = self._checked(ops)
        if self._embedder:
            await self._embedder.aembed(checked)
        return await self._workers.run(self._repository.run, checked)

    async def _batch_on_worker(self, ops: list[Op]) -> list[Result]:
        token = _awaiter.set(awaiter := _Awaiter())
        try:
            return await self._workers.run(self.batch, ops)
        finally:
            awaiter.gone.set_result(None)
            _awaiter.reset(token)

    async def adelete_namespace(self, prefix: Sequence[str]) -> int:
        return await self._workers.run(self.delete_namespace, prefix)

    async def asweep_ttl(self) -> int:
        return await self._workers.run(self.sweep_ttl)

    async def asweep(self, *, dry_run: bool = False, on_progress: Progress | None = None) -> int:
        return await self._workers.run(self.sweep, dry_run=dry_run, on_progress=on_progress)

    async def arekey(self, *, on_progress: Progress | None = None) -> int:
        return await self._workers.run(self.rekey, on_progress=on_progress)

    async def aimport_memories(
        self,
        source_store: BaseStore,
        prefix: Sequence[str] = (),
        *,
        embed_again: bool = False,
        include_deleted: bool = False,
        dry_run: bool = False,
    ) -> MemoryImportReport:
        return await self._workers.run(
            self.import_memories,
            source_store,
            prefix,
            embed_again=embed_again,
            include_deleted=include_deleted,
            dry_run=dry_run,
        )

    async def aexport_memories(
        self, target_store: BaseStore, prefix: Sequence[str] = ()
    ) -> MemoryImportReport:
        return await self._workers.run(self.export_memories, target_store, prefix)


def memories_of(store: AerospikeStore) -> MemoryRepository:
    """Give the rooms above what they need beyond LangGraph's contract. This is not exported."""
    return store._repository  # noqa: SLF001
