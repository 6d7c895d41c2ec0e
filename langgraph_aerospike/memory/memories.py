"""All the memories under one prefix: the way to each namespace, and what concerns several."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self

from langgraph.store.base import Result

from langgraph_aerospike.engines import Engine
from langgraph_aerospike.memory import items, model
from langgraph_aerospike.memory.directory import Directory, NamespaceHeader
from langgraph_aerospike.memory.editor import Editor, is_due_for_refresh
from langgraph_aerospike.memory.items import Entry
from langgraph_aerospike.memory.model import (
    Difference,
    Labels,
    MemoryBatch,
    MemoryGet,
    MemoryRequest,
    MemorySearch,
    MemoryWrite,
    NamespaceSearch,
)
from langgraph_aerospike.memory.namespace import Namespace
from langgraph_aerospike.memory.search import search
from langgraph_aerospike.options import Options
from langgraph_aerospike.runtime import Workers
from langgraph_aerospike.storage import CommitQueue, Database, QueuedChange, Transaction

PREFIX_SUFFIX = "$mem"
"""Follows the application's prefix. No saver's prefix can have a `$`."""

_WRITES_AT_ONCE = 1000
_SEARCHERS = 32


class _Edit(QueuedChange):
    """One queued change to a namespace. `count` is the result of its last attempt."""

    def __init__(self, name: str, edit: Callable[[Editor], int]) -> None:
        super().__init__()
        self.name, self._edit, self.count = name, edit, 0

    def stage(self, txn: Transaction) -> None:
        self.count = self._edit(Editor(txn, self.name))


class Memories:
    """The memories in one database. `memories[labels]` is one namespace of them."""

    def __init__(self, database: Database, max_value_size: int) -> None:
        self.database = database
        self.max_value_size = max_value_size
        self._queue: CommitQueue[_Edit] = CommitQueue(
            lambda name, stage: self[items.labels_of(name)].commit(stage)
        )
        self._searchers = Workers(_SEARCHERS)

    @classmethod
    def open(cls, engine: Engine, options: Options, *, needs_expiry: bool) -> Self:
        """Take over an engine, which is closed with these memories, or if opening fails."""
        prefix = options.prefix + PREFIX_SUFFIX
        database = Database(engine, prefix, options.cache_size, items.SCHEMA, options.keys)
        return cls(database.open(needs_expiry=needs_expiry), options.max_value_size)

    def close(self) -> None:
        self.stop_workers()
        self.database.close()

    def stop_workers(self) -> None:
        self._queue.close()
        self._searchers.close()

    def __getitem__(self, labels: Labels) -> Namespace:
        return Namespace(self.database, labels)

    def run(self, requests: Sequence[MemoryRequest]) -> list[Result]:
        """Answer in order. Writes that follow one another share their namespace's commit."""
        results: list[Result] = []
        writes: list[MemoryWrite] = []
        for request in requests:
            if isinstance(request, MemoryWrite):
                writes.append(request)
                results.append(None)
                continue
            if writes:
                self.write(writes)
                writes = []
            results.append(self._read(request))
        if writes:
            self.write(writes)
        return results

    def write(self, writes: Iterable[MemoryWrite]) -> int:
        """Return how many memories were put."""
        grouped, count = _by_namespace(writes), 0
        for start in range(0, max(map(len, grouped.values()), default=0), _WRITES_AT_ONCE):
            count += self._edit(
                {
                    labels: partial(Editor.write, writes=own[start : start + _WRITES_AT_ONCE])
                    for labels, own in grouped.items()
                    if start < len(own)
                }
            )
        return count

    def counts(self, prefix: Labels) -> dict[Labels, int]:
        """Return how many memories each namespace under the prefix has. That can be none."""
        return {
            found.labels: self._count(found) for found in Directory(self.database).under(prefix)
        }

    def delete(self, prefix: Labels) -> int:
        """Delete a namespace and those below it. Return how many memories they had."""
        garbage = self.database.garbage
        # The namespace itself comes first and by its name, which works even if it is damaged.
        count = self[prefix].delete()
        for found in Directory(self.database).under(prefix):
            count += self._count(found)
            garbage.delete(items.name_of_map(found.labels))
        # A tombstone has no name, so all deletions that were interrupted are finished.
        for key in garbage.half_deleted():
            garbage.finish_deleting(key)
        return count

    def remove_expired(self, *, dry_run: bool = False) -> int:
        """Return how many memories that removed, or would."""
        listed = [found for found in Directory(self.database).under(()) if found.totals.expiring]
        return sum(self[found.labels].remove_expired(dry_run=dry_run) for found in listed)

    def batches(self, prefix: Labels = ()) -> Iterator[MemoryBatch]:
        """Stream the memories under a prefix, a few at a time, as writes that would copy them."""
        for found in Directory(self.database).under(prefix):
            yield from self[found.labels].batches()

    def compare(self, offered: Iterable[MemoryWrite], *, include_deleted: bool) -> Difference:
        """Tell what these memories from another store would change."""
        whole = Difference([], [], [])
        for labels, own in _by_namespace(offered).items():
            found = self[labels].compare(own, include_deleted=include_deleted)
            for total, some in zip(whole, found, strict=True):
                total.extend(some)
        return whole

    @contextmanager
    def receivers(self, source: "Memories") -> Iterator[list["Memories"]]:
        """Give where the source's plain memories go, and where its encrypted ones go."""
        databases = self.database.receivers(source.database)
        views = [Memories(database, self.max_value_size) for database in databases]
        try:
            yield views
        finally:
            for view in views:
                view.stop_workers()

    def _count(self, found: NamespaceHeader) -> int:
        return self[found.labels].count() if found.totals.expiring else found.totals.count

    def _read(self, request: MemoryGet | MemorySearch | NamespaceSearch) -> Result:
        if isinstance(request, NamespaceSearch):
            database = self.database
            database.snapshots([], with_shelf=False, check_keys=database.require_all_keys)
            return Directory(database, request.offset + request.limit, checks_keys=False).matching(
                request
            )
        now = model.now()
        if isinstance(request, MemoryGet):
            if not (one := self[request.namespace].get(request.key, now)):
                return None
            if request.refresh and one[1].ttl:
                self._refresh([(request.namespace, one[1])], now)
            return one[0]
        found = search(self.database, self._searchers, request)
        if request.refresh:
            self._refresh([(item.namespace, entry) for item, entry in found if entry.ttl], now)
        return [item for item, _ in found]

    def _refresh(self, read: Iterable[tuple[Labels, Entry]], read_at: int) -> None:
        due: defaultdict[Labels, list[bytes]] = defaultdict(list)
        for labels, entry in read:
            if is_due_for_refresh(entry, read_at):
                due[labels].append(entry.key)
        if due:
            self._edit({labels: partial(Editor.refresh, keys=keys) for labels, keys in due.items()})

    def _edit(self, by_labels: dict[Labels, Callable[[Editor], int]]) -> int:
        """Commit to the namespaces side by side. If one fails, raise once all have ended."""
        edits = [_Edit(items.name_of_map(labels), edit) for labels, edit in by_labels.items()]
        for edit in edits:
            self._queue.submit(edit.name, edit)
        errors = []
        for edit in edits:
            try:
                edit.wait()
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return sum(edit.count for edit in edits)


def _by_namespace(writes: Iterable[MemoryWrite]) -> dict[Labels, list[MemoryWrite]]:
    grouped = defaultdict(list)
    for write in writes:
        grouped[write.namespace].append(write)
    return grouped
