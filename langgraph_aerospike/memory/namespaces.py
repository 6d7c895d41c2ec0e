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
from langgraph_aerospike.memory.items import Summary
from langgraph_aerospike.memory.model import Labels, NamespaceSearch
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.directory import Directory, distinct
from langgraph_aerospike.storage.keys import to_bytes, to_text
from langgraph_aerospike.storage.problems import Problems

_DEEPEST_TAG = 16


class NamespaceHeader(NamedTuple):
    """A namespace as the index lists it."""

    labels: Labels
    summary: Summary


def tags_of(namespace: Labels) -> list[int]:
    depths = range(1, min(len(namespace), _DEEPEST_TAG) + 1)
    prefixes = [_tag("prefix", *namespace[:depth]) for depth in depths]
    return prefixes + _place_tags(namespace, 1) + _place_tags(namespace, -1)


def under(database: Database, prefix: Labels) -> Iterator[NamespaceHeader]:
    """Yield the namespaces that begin with the prefix."""
    tags = [_tag("prefix", *prefix[:_DEEPEST_TAG])] if prefix else []
    return (found for found in _having(database, tags) if found.labels[: len(prefix)] == prefix)


def matching(database: Database, search: NamespaceSearch) -> list[Labels]:
    tags = [tag for suffix in search.suffixes for tag in _place_tags(suffix, -1)]
    for prefix in search.prefixes:
        literal = min((*prefix, "*").index("*"), _DEEPEST_TAG)
        tags += [_tag("prefix", *prefix[:literal])] if literal else []
        tags += _place_tags(prefix, 1, after=literal)
    now = model.now()
    found = {
        labels[: search.max_depth]
        for labels, summary in _having(database, tags)
        if summary.last_expiry > now
        and all(_begins(labels, prefix) for prefix in search.prefixes)
        and all(_begins(labels[::-1], suffix[::-1]) for suffix in search.suffixes)
    }
    return sorted(found)[search.offset : search.offset + search.limit]


def _begins(labels: Labels, pattern: Labels) -> bool:
    pairs = zip(pattern, labels, strict=False)
    return len(labels) >= len(pattern) and all(wanted in ("*", label) for wanted, label in pairs)


def _place_tags(labels: Labels, direction: int, after: int = 1) -> list[int]:
    """Tag the labels by their place from the start or, in direction -1, from the end."""
    places = enumerate(labels[::direction][:_DEEPEST_TAG], 1)
    return [
        _tag(str(direction * place), label)
        for place, label in places
        # The first labels have the tag of a prefix.
        if label != "*" and (direction < 0 or place > after)
    ]


def _tag(*words: str) -> int:
    return int.from_bytes(sha256(to_bytes(".".join(words))).digest()[:8]) >> 1


def _having(database: Database, tags: Sequence[int]) -> Iterator[NamespaceHeader]:
    """Yield at least the namespaces that have all the tags."""
    problems = Problems()
    index = Directory(database, problems)
    for found in distinct(chain.from_iterable(index.newest_first(tags) for _ in index.rounds)):
        labels = items.labels_of(to_text(found.header.thread_id))
        yield NamespaceHeader(labels, items.summary_of(found.header))
    problems.raise_any("The call went through the namespaces")
