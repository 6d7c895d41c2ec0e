"""Going through one namespace for a search.

A scan streams the namespace's pages and offers its memories to the search's `Ranking`, so its
memory does not grow with the namespace. Without a query it stops as soon as no more can rank.
"""

from collections.abc import Iterator, Sequence

from langgraph_aerospike.memory import items, values, vectors
from langgraph_aerospike.memory.items import END, ENTRIES, ENTRY, VECTORS, Entry
from langgraph_aerospike.memory.model import Labels, MemorySearch
from langgraph_aerospike.memory.ranking import UNSCORED, Ranking
from langgraph_aerospike.storage import Snapshot, Span, decode

_BLOCK_SIZE = 4 * 1024 * 1024
_MOST_AT_ONCE = 64


class _Cursor:
    """How far a scan has got in one range of keys, going down.

    A writer can replace a page before a long scan reaches it. Starting again might never end,
    so the scan goes on in the new snapshot, and then takes what was added above its start.
    """

    def __init__(self, low: bytes, end: bytes) -> None:
        self._low = self._unseen = low
        self._high = self._end = end

    def ranges(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield what is left to scan. A range counts as done once the next is asked for."""
        if self._high != self._end:
            yield self._low, self._high
            self._low, self._high = self._unseen, self._end
        yield self._low, self._high

    def advance(self, least: bytes, greatest: bytes) -> None:
        self._high, self._unseen = least, max(self._unseen, greatest + b"\0")


class NamespaceScan:
    """Offers one namespace's memories to the ranking."""

    def __init__(self, request: MemorySearch, ranking: Ranking, labels: Labels, now: int) -> None:
        self._request = request
        self._ranking = ranking
        self._labels = labels
        self._now = now
        self._vectors = _Cursor(VECTORS, VECTORS + END)
        self._entries = _Cursor(ENTRIES, ENTRIES + END)
        self._attempts = 0
        self.skipped = 0
        """How many memories before the page were counted, and not offered."""

    def go_on(self, namespace: Snapshot, *, may_skip: bool = False) -> None:
        totals, query = items.totals_of(namespace.header), self._request.vector
        self._attempts += 1
        if totals.last_expiry <= self._now:
            return
        if may_skip and self._attempts == 1:
            self._skip(namespace)
        if query and totals.vectors:
            if totals.dims != vectors.dims_of(query):
                raise vectors.changed_dims(items.name_of_map(self._labels), totals.dims, query)
            for low, high in self._vectors.ranges():
                # Once a writer has got in the way, small reads make sure of some progress.
                spans = namespace.spans(low, high, to_the_end=self._attempts == 1)
                for keys, stored in _blocks(spans, _BLOCK_SIZE // len(query)):
                    self._score(namespace, keys, stored)
                    self._vectors.advance(keys[-1], keys[0])
        if not self._ranking.excludes(UNSCORED, totals.newest):
            for low, high in self._entries.ranges():
                self._list(namespace, low, high)

    def _skip(self, namespace: Snapshot) -> None:
        """Pass over earlier pages by their keys alone, if each key is a result, in order."""
        request = self._request
        if not request.offset or request.vector or request.filter:
            return
        if not any(items.expiries(namespace, self._now)):
            self.skipped, end = items.newest(namespace, request.offset)
        if self.skipped:
            self._entries = _Cursor(ENTRIES, end)
            self._ranking.size -= self.skipped

    def _score(self, namespace: Snapshot, keys: Sequence[bytes], stored: Sequence[bytes]) -> None:
        ranking, query = self._ranking, self._request.vector
        if len(stored[0]) != len(query):
            stored = namespace.whole(stored)
        rows, cosines = vectors.ranked(stored, query, ranking.least_score)
        # Only the best are looked up, and then ever more while they fail the filter.
        start, count = 0, min(ranking.size, _MOST_AT_ONCE)
        while start < len(rows) and cosines[start] >= ranking.least_score:
            scores: dict[bytes, float] = {}
            for at in range(start, min(start + count, len(rows))):
                scores.setdefault(items.entry_key_of_vector(keys[rows[at]]), cosines[at])
            for key, item in namespace.get_many(scores).items():
                for entry in self._wanted(namespace, [decode(ENTRY, item)]):
                    rank = -scores[key]
                    ranking.add((rank, -entry.updated, self._labels, entry.key, entry, namespace))
            start, count = start + count, min(4 * count, _MOST_AT_ONCE)

    def _list(self, namespace: Snapshot, low: bytes, high: bytes) -> None:
        ranking, request = self._ranking, self._request
        labels, step = self._labels, min(ranking.size, _MOST_AT_ONCE)
        clue = (
            request.filter and not items.totals_of(namespace.header).large and request.filter.clue
        )
        for keys, stored in namespace.spans(low, high):
            if ranking.excludes(UNSCORED, items.time_in(keys[-1])):
                return
            # Where every value lies in its entry, most entries need no decoding.
            # On bytes, `find` is quicker than `in`.
            likely = [item for item in stored if item.find(clue) >= 0] if clue else stored
            for end in range(len(likely), 0, -step):
                some = items.entries(namespace.whole(likely[max(0, end - step) : end]))
                unscored = [e for e in some if not e.vectors] if request.vector else some
                wanted = self._wanted(namespace, unscored)
                ranking.extend(
                    sorted([(UNSCORED, -e.updated, labels, e.key, e, namespace) for e in wanted])
                )
                if ranking.excludes(UNSCORED, some[0].updated):
                    return
            self._entries.advance(keys[0], keys[-1])

    def _wanted(self, namespace: Snapshot, entries: list[Entry]) -> list[Entry]:
        now, test = self._now, self._request.filter
        live = [entry for entry in entries if entry.expires > now]
        if not test:
            return live
        return [
            entry
            for entry in live
            if test.clue in (data := namespace.bytes_of(entry.value))
            and test.matches(values.decode_value(data))
        ]


def _blocks(spans: Iterator[Span], size: int) -> Iterator[Span]:
    """Yield about `size` items at a time, the greatest key first."""
    block_keys: list[bytes] = []
    block: list[bytes] = []
    for keys, stored in spans:
        block_keys += keys[::-1]
        block += stored[::-1]
        if len(block) >= size:
            yield block_keys, block
            block_keys, block = [], []
    if block:
        yield block_keys, block
