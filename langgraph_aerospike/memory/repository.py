"""The one interface to stored memories."""

import copy
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import Self

from langgraph.store.base import Item, Result, SearchItem

from langgraph_aerospike.concurrency import ContentionError
from langgraph_aerospike.engines.protocol import Engine
from langgraph_aerospike.memory import copying, items, model, namespaces, nesting, searching, values
from langgraph_aerospike.memory.editing import Editor, is_due_for_refresh
from langgraph_aerospike.memory.items import Entry
from langgraph_aerospike.memory.model import (
    Labels,
    MemoryGet,
    MemoryOptions,
    MemoryRequest,
    MemorySearch,
    MemoryWrite,
    to_datetime,
)
from langgraph_aerospike.reports import Progress
from langgraph_aerospike.storage import garbage, rekeying
from langgraph_aerospike.storage.commit_queue import CommitQueue, PendingSave, Stage
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.format import HALF_DELETED, DamagedError
from langgraph_aerospike.storage.keys import to_text
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction
from langgraph_aerospike.workers import Workers

PREFIX_SUFFIX = "$mem"
"""Follows the application's prefix. No saver's prefix can have a `$`."""

_WRITES_AT_ONCE = 1000
_SEARCHERS = 32
_TOLERATED_GARBAGE = 256 * 1024


class _NothingStagedError(Exception):
    """Ends an update. If that began from a guess, `Database.update` first reads and tries again."""


class _UnannouncedError(Exception):
    """Ends an update that would give a namespace its first memory too early. See `nesting`."""


class MemoryRepository:
    """The memories under one prefix. It takes over the engine, and closes it if opening fails."""

    def __init__(self, engine: Engine, options: MemoryOptions) -> None:
        self.max_value_size, self._options = options.max_value_size, options
        prefix = options.prefix + PREFIX_SUFFIX
        self._database = Database(engine, prefix, options.cache_size, items.SCHEMA, options.keys)
        try:
            self._database.prepare(needs_expiry=options.needs_expiry)
        except BaseException:
            engine.close()
            raise
        self._queue = CommitQueue(self._commit)
        self._searchers = Workers(_SEARCHERS)

    def build_indexes(self) -> None:
        self._database.prepare(needs_expiry=False)
        self._database.wait_for_indexes()

    def ping(self) -> None:
        self._database.engine.read(self._database.layout.threads, self._database.key_of("."), "tip")

    def close(self) -> None:
        self._queue.close()
        self._searchers.close()
        self._database.close()

    def run(self, requests: Sequence[MemoryRequest]) -> list[Result]:
        """Answer in order. Writes that follow one another share their namespace's commit."""
        results: list[Result] = []
        for kind, alike in groupby(requests, type):
            if kind is MemoryWrite:
                self.write(writes := [r for r in alike if isinstance(r, MemoryWrite)])
                results += [None] * len(writes)
            else:
                results += [self._read(r) for r in alike if not isinstance(r, MemoryWrite)]
        return results

    def write(self, writes: Iterable[MemoryWrite]) -> int:
        """Return how many memories were put."""
        by_name: defaultdict[str, list[MemoryWrite]] = defaultdict(list)
        for write in writes:
            by_name[items.name_of_map(write.namespace)].append(write)
        counts: dict[tuple[str, int], int] = {}

        def stage(name: str, start: int, txn: Transaction) -> None:
            some = by_name[name][start : start + _WRITES_AT_ONCE]
            counts[name, start] = Editor(txn, name).write(some)

        for start in range(0, max(map(len, by_name.values()), default=0), _WRITES_AT_ONCE):
            names = (name for name in by_name if start < len(by_name[name]))
            self._commit_all({name: partial(stage, name, start) for name in names})
        return sum(counts.values())

    def compare(
        self, writes: Iterable[MemoryWrite], *, include_deleted: bool
    ) -> copying.Difference:
        """Tell what these memories from another store would change."""
        return copying.compare(self._database, writes, include_deleted=include_deleted)

    @property
    def is_changing_keys(self) -> bool:
        return self._options.keys[0] is not None and len(self._options.keys) > 1

    @contextmanager
    def receiving_from(self, source: Self) -> Iterator[tuple[Self, Self]]:
        """Give where plain memories go, and where encrypted ones go so that they stay so.

        A repository that has no key takes the source's.
        """
        keys = self._options.keys if any(self._options.keys) else source._options.keys
        if self._options.keys[0] or not any(keys):
            yield self, self
            return
        with ExitStack() as views:
            as_given: Self = self._with_keys(keys, views)
            copying.check_keys(as_given._database)
            yield as_given, self._with_keys(sorted(keys, key=lambda key: key is None), views)

    def _with_keys(self, keys: Sequence[bytes | None], views: ExitStack) -> Self:
        """Return a view of the same records. It shares the engine, and ends with `views`."""
        view: Self = copy.copy(self)
        options = self._options._replace(keys=keys)
        engine, prefix = self._database.engine, options.prefix + PREFIX_SUFFIX
        view._database = Database(engine, prefix, options.cache_size, items.SCHEMA, keys)
        view._options, view._queue = options, CommitQueue(view._commit)
        views.callback(view._queue.close)
        return view

    def counts(self, prefix: Labels) -> dict[Labels, int]:
        """Return how many memories each namespace under the prefix has. That can be none."""
        return {n.labels: self._count(n) for n in namespaces.under(self._database, prefix)}

    def delete_namespaces(self, prefix: Labels) -> int:
        """Return how many memories they had."""
        database = self._database
        # The namespace itself comes first and by its name, which works even if it is damaged.
        count = 0
        with suppress(DamagedError):
            count = database.read(items.name_of_map(prefix), _live_count)
        garbage.delete(database, items.name_of_map(prefix))
        for found in namespaces.under(database, prefix):
            count += self._count(found)
            garbage.delete(database, items.name_of_map(found.labels))
        # A tombstone has no name, so all deletions that were interrupted are finished.
        for key in garbage.half_deleted(self._database):
            garbage.finish_deleting(self._database, key)
        return count

    def remove_expired(self, *, dry_run: bool = False) -> int:
        """Return how many memories that removed, or would."""
        listed = namespaces.under(self._database, ())
        names = [items.name_of_map(found.labels) for found in listed if found.summary.expiring]
        if dry_run:
            return sum(self._database.read(name, _expired_count) for name in names)
        return sum(sum(iter(partial(self._commit, name, _as_deletion), 0)) for name in names)

    def free_garbage(self, progress: Progress | None, *, dry_run: bool) -> int:
        return garbage.sweep(self._database, progress, dry_run=dry_run)

    def rekey(self, progress: Progress | None) -> int:
        return rekeying.rekey(self._database, progress)

    def everything(self, prefix: Labels = ()) -> Iterator[copying.MemoryBatch]:
        """Stream the memories under a prefix, a few at a time, as writes that would copy them."""
        for found in namespaces.under(self._database, prefix):
            yield from copying.writes_of(self._database, found.labels)

    def _count(self, found: namespaces.NamespaceHeader) -> int:
        if not found.summary.expiring:
            return found.summary.count
        return self._database.read(items.name_of_map(found.labels), _live_count)

    def _read(self, request: MemoryGet | MemorySearch | model.NamespaceSearch) -> Result:
        if isinstance(request, MemoryGet):
            return self._get(request)
        if isinstance(request, MemorySearch):
            return self._search(request)
        return namespaces.matching(self._database, request)

    def _get(self, request: MemoryGet) -> Item | None:
        now = model.now()

        def look(namespace: Snapshot) -> tuple[Entry, bytes] | None:
            entry = items.find(namespace, request.key)
            if entry and entry.expires > now:
                return entry, searching.value_bytes(namespace.parts, entry.value)
            return None

        if not (found := self._database.read(items.name_of_map(request.namespace), look)):
            return None
        entry, data = found
        if request.refresh and entry.ttl:
            self._refresh([(request.namespace, entry)], now)
        return Item(
            namespace=request.namespace,
            key=to_text(entry.key),
            value=values.decode(data),
            created_at=to_datetime(entry.created),
            updated_at=to_datetime(entry.updated),
        )

    def _search(self, request: MemorySearch) -> list[SearchItem]:
        now = model.now()
        found = searching.search(self._database, self._searchers, request)
        if request.refresh:
            self._refresh([(item.namespace, entry) for item, entry in found if entry.ttl], now)
        return [item for item, _ in found]

    def _refresh(self, read: Iterable[tuple[Labels, Entry]], read_at: int) -> None:
        due: defaultdict[str, list[bytes]] = defaultdict(list)
        for labels, entry in read:
            if is_due_for_refresh(entry, read_at):
                due[items.name_of_map(labels)].append(entry.key)

        def stage(name: str, txn: Transaction) -> None:
            Editor(txn, name).refresh(due[name])

        self._commit_all({name: partial(stage, name) for name in due})

    def _commit_all(self, stages: dict[str, Stage]) -> None:
        """Commit to the namespaces side by side. If one fails, raise once all have ended."""
        saves = {name: PendingSave(partial(stages.__getitem__, name)) for name in stages}
        for name, save in saves.items():
            self._queue.submit(name, save)
        errors = []
        for save in saves.values():
            try:
                save.wait()
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _commit(self, name: str, stage: Stage) -> int:
        """Commit a change, with the removal of what has expired. Return how much had."""
        database = self._database
        last: Transaction
        deletes, expired, announced = False, 0, None

        def build(txn: Transaction) -> None:
            nonlocal last, deletes, expired
            stage(last := txn)
            deletes = txn.folds
            editor = Editor(txn, name)
            expired = editor.remove_expired()
            if not (txn.items and (txn.base.alive or items.summary_of(txn.header).count)):
                raise _NothingStagedError
            editor.finish()
            is_first = txn.view.alive and not items.summary_of(txn.base.header).count
            if is_first and txn.header.incarnation != announced:
                raise _UnannouncedError

        deadline = time.monotonic() + database.engine.timeout
        while True:
            try:
                database.update(name, build, guess=database.cached(name))
                after = last.view
            except _NothingStagedError:
                # The call may repeat a deletion that was interrupted before it had freed all.
                after = last.base
            except _UnannouncedError:
                if announced is not None and time.monotonic() > deadline:
                    raise ContentionError(
                        f"Could not write to {database.describe(name)}: it kept being deleted, or "
                        "expiring. Repeat the call, or give the memory a longer ttl."
                    ) from None
                announced = nesting.announce(database, name, last)
                continue
            self._tidy(name, after, at_once=deletes)
            return expired

    def _tidy(self, name: str, namespace: Snapshot, *, at_once: bool) -> None:
        """Free chunks that no memory uses. That reads all pages, so only a deletion hastens it."""
        summary = items.summary_of(namespace.header)
        if HALF_DELETED in namespace.tags:
            garbage.finish_deleting(self._database, name)
        elif summary.garbage > (0 if at_once else _TOLERATED_GARBAGE + summary.size // 2):
            garbage.collect(self._database, name)
            self._database.update(name, partial(_forget_garbage, summary.garbage))


def _as_deletion(txn: Transaction) -> None:
    """Have the commit free at once the chunks of what it removes."""
    txn.folds = True


def _expired_count(namespace: Snapshot) -> int:
    return sum(1 for _ in items.expiries(namespace, model.now()))


def _live_count(namespace: Snapshot) -> int:
    return items.summary_of(namespace.header).count - _expired_count(namespace)


def _forget_garbage(freed: int, txn: Transaction) -> None:
    if (summary := items.summary_of(txn.header)).garbage >= freed:
        summary.garbage -= freed
        items.set_summary(txn.header, summary)
