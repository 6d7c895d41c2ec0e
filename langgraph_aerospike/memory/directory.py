"""Finding namespaces through the index of tags, without reading their memories.

A namespace has a tag for each of its prefixes, and for each label at its distance from either
end. So a search reads the namespaces that match one of its conditions, not all of them.

The index also sorts by a header's `updated`, which a namespace therefore never changes: while the
server moves a record within an index, a query can miss it.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import chain
from typing import NamedTuple

from langgraph_aerospike.memory import items, model
from langgraph_aerospike.memory.items import Totals
from langgraph_aerospike.memory.model import Labels, NamespaceSearch
from langgraph_aerospike.storage import Database, distinct, to_bytes, to_text

_DEEPEST_TAG = 16


class NamespaceHeader(NamedTuple):
    """A namespace as the index lists it."""

    labels: Labels
    totals: Totals


def tags_of(namespace: Labels) -> list[int]:
    depths = range(1, min(len(namespace), _DEEPEST_TAG) + 1)
    prefixes = [_tag("prefix", *namespace[:depth]) for depth in depths]
    return prefixes + _depth_tags(namespace, 1) + _depth_tags(namespace, -1)


def under(database: Database, prefix: Labels) -> Iterator[NamespaceHeader]:
    """Yield the namespaces that begin with the prefix."""
    tags = [_tag("prefix", *prefix[:_DEEPEST_TAG])] if prefix else []
    return (found for found in _having(database, tags) if found.labels[: len(prefix)] == prefix)


def matching(database: Database, search: NamespaceSearch) -> list[Labels]:
    tags = [tag for suffix in search.suffixes for tag in _depth_tags(suffix, -1)]
    for prefix in search.prefixes:
        literal = min((*prefix, "*").index("*"), _DEEPEST_TAG)
        tags += [_tag("prefix", *prefix[:literal])] if literal else []
        tags += _depth_tags(prefix, 1, after=literal)
    now = model.now()
    found = {
        labels[: search.max_depth]
        for labels, totals in _having(database, tags)
        if totals.last_expiry > now
        and all(_begins(labels, prefix) for prefix in search.prefixes)
        and all(_begins(labels[::-1], suffix[::-1]) for suffix in search.suffixes)
    }
    return sorted(found)[search.offset : search.offset + search.limit]


def _begins(labels: Labels, pattern: Labels) -> bool:
    pairs = zip(pattern, labels, strict=False)
    return len(labels) >= len(pattern) and all(wanted in ("*", label) for wanted, label in pairs)


def _depth_tags(labels: Labels, direction: int, after: int = 1) -> list[int]:
    """Tag the labels by their depth from the start or, in direction -1, from the end."""
    depths = enumerate(labels[::direction][:_DEEPEST_TAG], 1)
    return [
        _tag(str(direction * depth), label)
        for depth, label in depths
        # The first labels have the tag of a prefix.
        if label != "*" and (direction < 0 or depth > after)
    ]


def _tag(*words: str) -> int:
    return int.from_bytes(sha256(to_bytes(".".join(words))).digest()[:8]) >> 1


def _having(database: Database, tags: Sequence[int]) -> Iterator[NamespaceHeader]:
    """Yield at least the namespaces that have all the tags."""
    index = database.index(problems := database.problems())
    for found in distinct(chain.from_iterable(index.newest_first(tags) for _ in index.rounds)):
        labels = items.labels_of(to_text(found.header.name))
        yield NamespaceHeader(labels, items.totals_of(found.header))
    problems.raise_any("The call went through the namespaces")
