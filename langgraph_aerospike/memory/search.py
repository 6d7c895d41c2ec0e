"""Searching every namespace under a prefix: the result is that of filtering, ranking and paging.

It keeps only the best `offset + limit` memories.

While it reads the prefix's own namespace, a worker asks the index for those below, unless
`descendants.py` knows that there are none.
"""

from functools import partial
from itertools import chain, islice

from langgraph.store.base import SearchItem

from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.memory import descendants, items, model, values
from langgraph_aerospike.memory.directory import Directory, NamespaceHeader
from langgraph_aerospike.memory.items import Entry
from langgraph_aerospike.memory.model import Labels, MemorySearch, to_datetime
from langgraph_aerospike.memory.ranking import UNSCORED, Hit, Ranking
from langgraph_aerospike.memory.scan import NamespaceScan
from langgraph_aerospike.runtime import Workers
from langgraph_aerospike.storage import Database, MissingPartError, Snapshot, locate, to_text

_NAMESPACES_AT_ONCE = 32


def search(
    database: Database, workers: Workers, request: MemorySearch
) -> list[tuple[SearchItem, Entry]]:
    missed: set[bytes] = set()
    while request.limit:
        page = _Search(database, request).page(workers)
        try:
            return [_result(database, hit) for hit in page]
        except MissingPartError as error:
            # A large value was replaced and freed since it was ranked or, the second time, lost.
            error.allow_once(missed)
    return []


class _Search:
    """One attempt at a search's page."""

    def __init__(self, database: Database, request: MemorySearch) -> None:
        self._database, self._request = database, request
        self._ranking, self._now = Ranking(request.offset + request.limit), model.now()
        self._own = NamespaceScan(request, self._ranking, request.prefix, self._now)
        self._name, self._with_shelf = items.name_of_map(request.prefix), bool(request.vector)
        self._is_alone = False

    def page(self, workers: Workers) -> list[Hit]:
        seen = self._database.cached(self._name)
        if seen and descendants.is_known_alone(self._database, seen.header):
            self._database.read(self._name, self._scan_if_alone, with_shelf=self._with_shelf)
        if not self._is_alone and not self._scan_with_those_below(workers) and seen:
            descendants.note_alone(self._database, seen.header)
        return self._ranking.hits[self._request.offset - self._own.skipped :]

    def _scan_if_alone(self, namespace: Snapshot) -> None:
        # A scan that has begun as the only one must end so, because it may have skipped some.
        if self._is_alone or descendants.is_known_alone(self._database, namespace.header):
            self._is_alone = True
            self._own.go_on(namespace, may_skip=True)

    def _scan_with_those_below(self, workers: Workers) -> bool:
        """Return whether there are any."""
        database, prefix, with_shelf = self._database, self._request.prefix, self._with_shelf
        directory = Directory(database, self._ranking.size, checks_keys=False)
        pieces = directory.pieces_under(prefix, None if with_shelf else self._ranking.oldest)
        first = workers.start(partial(next, pieces))
        likely = descendants.likely_below(database, prefix)
        names = [self._name, *map(items.name_of_map, likely)]
        own, *others = database.snapshots(
            names, with_shelf=with_shelf, check_keys=database.require_all_keys
        )
        database.read(self._name, self._own.go_on, with_shelf=with_shelf, just_read=own)
        for labels, snapshot in zip(likely, others, strict=True):
            self._scan(labels, snapshot)
        below: set[Labels] = set()
        for piece in chain([first.wait()], pieces):
            new = [found for found in piece if found.labels != prefix and found.labels not in below]
            below.update(found.labels for found in new)
            self._scan_all([found for found in new if found.labels not in likely])
        descendants.note_below(database, prefix, below)
        return bool(below)

    def _scan_all(self, namespaces: list[NamespaceHeader]) -> None:
        """Read them a few at a time. The newest go first, so that with no query few are needed."""
        ranking, with_shelf = self._ranking, self._with_shelf
        wanted = (
            labels
            for labels, totals in sorted(namespaces, key=lambda found: -found.totals.newest)
            if totals.last_expiry > self._now
            and ((with_shelf and totals.vectors) or not ranking.excludes(UNSCORED, totals.newest))
        )
        while some := list(islice(wanted, min(ranking.size, _NAMESPACES_AT_ONCE))):
            names = [items.name_of_map(labels) for labels in some]
            fresh = self._database.snapshots(names, with_shelf=with_shelf, check_keys=None)
            for labels, snapshot in zip(some, fresh, strict=True):
                self._scan(labels, snapshot)

    def _scan(self, labels: Labels, fresh: Snapshot) -> None:
        scan = NamespaceScan(self._request, self._ranking, labels, self._now)
        name = items.name_of_map(labels)
        self._database.read(name, scan.go_on, with_shelf=self._with_shelf, just_read=fresh)


def _result(database: Database, hit: Hit) -> tuple[SearchItem, Entry]:
    rank, _, labels, key, entry, namespace = hit
    try:
        data = namespace.bytes_of(entry.value)
    except UnreadableError as error:
        locate(error, f"Cannot read {database.describe(items.name_of_map(labels))}")
        raise
    updated = to_datetime(entry.updated)
    return SearchItem(
        labels,
        to_text(key),
        values.decode_value(data),
        updated if entry.created == entry.updated else to_datetime(entry.created),
        updated,
        None if rank == UNSCORED else -rank,
    ), entry
