"""Finding namespaces through the indexes, without reading their memories.

A namespace has a tag for each of its prefixes, and for each label at its distance from either
end. So a search reads the namespaces that match one of its conditions, not all of them. Where those
are many, a page comes from one of storage's orders instead: by name, or by the newest memory.

The index of tags also sorts by a header's `updated`, which a namespace therefore never changes:
while the server moves a record within an index, a query can miss it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import chain, islice
from typing import NamedTuple

from langgraph_aerospike.memory import items, model
from langgraph_aerospike.memory.items import AFTER_A_LABEL, DEEPEST_TAG, Totals
from langgraph_aerospike.memory.model import SECOND, Labels, NamespaceSearch
from langgraph_aerospike.storage import Database, KeyRange, Listed, distinct, to_bytes, to_text

_NAMESPACES_AT_ONCE = 5000


class NamespaceHeader(NamedTuple):
    """A namespace as the index lists it."""

    labels: Labels
    totals: Totals


def tags_of(namespace: Labels) -> list[int]:
    depths = range(1, min(len(namespace), DEEPEST_TAG) + 1)
    prefixes = [_tag("prefix", *namespace[:depth]) for depth in depths]
    return prefixes + _depth_tags(namespace, 1) + _depth_tags(namespace, -1)


class Directory:
    """The searches of one call, which will take about `wanted` namespaces.

    Args:
        checks_keys: False if the caller has `Database.snapshots` do that.
    """

    def __init__(
        self, database: Database, wanted: int | None = None, *, checks_keys: bool = True
    ) -> None:
        self._problems = database.problems()
        self._index = database.ordered_index(self._problems, wanted, checks_keys=checks_keys)

    def under(self, prefix: Labels) -> Iterator[NamespaceHeader]:
        """Yield the namespaces that begin with the prefix."""
        yield from _within(prefix, self._having(_prefix_tags(prefix)))
        self._report()

    def pieces_under(
        self, prefix: Labels, oldest_wanted: Callable[[], int] | None
    ) -> Iterator[list[NamespaceHeader]]:
        """Yield them some at a time. With `oldest_wanted`, those with older memories may not come.

        The newest then come first, more or less, and some come twice.
        """
        index, tags = self._index, _prefix_tags(prefix)
        if (few := index.if_few(tags)) is not None:
            yield list(_within(prefix, few))
        elif oldest_wanted and index.has_horizons():
            pieces = index.by_horizon(next(iter(tags), None), lambda: oldest_wanted() / SECOND)
            yield from (list(_within(prefix, piece)) for piece in pieces)
        else:
            found = _within(prefix, self._having(tags))
            yield list(islice(found, _NAMESPACES_AT_ONCE))
            yield from iter(lambda: list(islice(found, _NAMESPACES_AT_ONCE)), [])
        self._report()

    def matching(self, search: NamespaceSearch) -> list[Labels]:
        tags = [tag for suffix in search.suffixes for tag in _depth_tags(suffix, -1)]
        stem: Labels = ()
        for prefix in search.prefixes:
            stem = max(stem, literal := prefix[: (*prefix, "*").index("*")], key=len)
            tags += _prefix_tags(literal)
            tags += _depth_tags(prefix, 1, after=min(len(literal), DEEPEST_TAG))
        end, few = search.offset + search.limit, self._index.if_few(tags)
        # With other conditions, the order might have to be read to its end for a few that match.
        if few is None and tags == _prefix_tags(stem) and self._index.has_sort_keys():
            found = list(islice(self._in_order(search, stem), end))
        else:
            candidates = self._having(tags) if few is None else few
            found = sorted({*_matches(search, candidates)})
        self._report()
        return found[search.offset : end]

    def _in_order(self, search: NamespaceSearch, stem: Labels) -> Iterator[Labels]:
        wanted = KeyRange(_sort_key(stem), _sort_key(stem) + AFTER_A_LABEL if stem else b"\xff")
        for labels in _matches(search, self._index.by_sort_key(wanted)):
            yield labels
            if len(labels) == search.max_depth:
                # All that lies below it would give the same.
                wanted.low = _sort_key(labels) + AFTER_A_LABEL if labels else wanted.high

    def _having(self, tags: Sequence[int]) -> Iterator[Listed]:
        """Yield at least the namespaces that have all the tags."""
        index = self._index
        return distinct(chain.from_iterable(index.newest_first(tags) for _ in index.rounds))

    def _report(self) -> None:
        self._problems.raise_any("The call went through the namespaces")


def _within(prefix: Labels, found: Iterable[Listed]) -> Iterator[NamespaceHeader]:
    for one in found:
        if (labels := items.labels_of(to_text(one.header.name)))[: len(prefix)] == prefix:
            yield NamespaceHeader(labels, items.totals_of(one.header))


def _matches(search: NamespaceSearch, found: Iterable[Listed]) -> Iterator[Labels]:
    now = model.now()
    return (
        labels[: search.max_depth]
        for labels, totals in _within((), found)
        if totals.last_expiry > now
        and all(_begins(labels, prefix) for prefix in search.prefixes)
        and all(_begins(labels[::-1], suffix[::-1]) for suffix in search.suffixes)
    )


def _begins(labels: Labels, pattern: Labels) -> bool:
    pairs = zip(pattern, labels, strict=False)
    return len(labels) >= len(pattern) and all(wanted in ("*", label) for wanted, label in pairs)


def _sort_key(labels: Labels) -> bytes:
    return items.sort_key(to_bytes(items.name_of_map(labels)))


def _prefix_tags(prefix: Labels) -> list[int]:
    return [_tag("prefix", *prefix[:DEEPEST_TAG])] if prefix else []


def _depth_tags(labels: Labels, direction: int, after: int = 1) -> list[int]:
    """Tag the labels by their depth from the start or, in direction -1, from the end."""
    depths = enumerate(labels[::direction][:DEEPEST_TAG], 1)
    return [
        _tag(str(direction * depth), label)
        for depth, label in depths
        # The first labels have the tag of a prefix.
        if label != "*" and (direction < 0 or depth > after)
    ]


def _tag(*words: str) -> int:
    return int.from_bytes(sha256(to_bytes(".".join(words))).digest()[:8]) >> 1
