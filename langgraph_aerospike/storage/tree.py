"""A thread's ordered map: a short log of new items over a copy-on-write B-tree of pages."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import ceil
from operator import attrgetter
from typing import TypeVar

from langgraph_aerospike.storage.format import Child, Page, Root, encode
from langgraph_aerospike.storage.parts import Parts, name_of

T = TypeVar("T")

_LEAF_SIZE = 32 * 1024
_FULL_ENOUGH = 6 * 1024
_BRANCH_SIZE = 8 * 1024
_ROOT_SIZE = 1024
_LONGEST_READ_AHEAD = 64
_first = attrgetter("first")
_last = attrgetter("last")


class Tree:
    """One version of the map. The log hides a stored item with the same key."""

    def __init__(self, parts: Parts, root: Root, log: Mapping[bytes, bytes]) -> None:
        self.parts = parts
        self.root = root
        self.log = log
        self._last_stored = root.children[-1].last if root.children else b""

    def get(self, key: bytes) -> bytes | None:
        item = self.log.get(key)
        if item is None and key <= self._last_stored:
            return next((found for _, found in self._stored(key, key + b"\0")), None)
        return item

    def scan(self, low: bytes, high: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yield the items with `low <= key < high`, greatest first, reading pages lazily."""
        log = self.log
        recent = sorted([key for key in log if low <= key < high])
        while recent and recent[-1] > self._last_stored:
            yield recent[-1], log[recent.pop()]
        for key, item in self._stored(low, high):
            while recent and recent[-1] >= key:
                yield recent[-1], log[recent.pop()]
            if key not in log:
                yield key, item
        for key in reversed(recent):
            yield key, log[key]

    def _stored(self, low: bytes, high: bytes) -> Iterator[tuple[bytes, bytes]]:
        for leaf in self._leaves(low, high):
            start, end = bisect_left(leaf.keys, low), bisect_left(leaf.keys, high)
            yield from zip(leaf.keys[start:end][::-1], leaf.items[start:end][::-1], strict=True)

    def _leaves(self, low: bytes, high: bytes) -> Iterator[Page]:
        if newest := self.root.newest:
            if high > newest[0].first:
                yield from self.parts.pages([child.name for child in _within(newest, low, high)])[
                    ::-1
                ]
            high = min(high, newest[0].first)
        if low >= high:
            return
        waiting = list(_within(self.root.children, low, high))
        read_ahead = 1
        while waiting:
            names = [waiting.pop().name]
            while waiting and waiting[-1].leaf_size and len(names) < read_ahead:
                names.append(waiting.pop().name)
            for page in self.parts.pages(names):
                waiting += _within(page.children, low, high)
                if page.keys:
                    read_ahead = min(4 * read_ahead, _LONGEST_READ_AHEAD)
                    yield page


def _within(children: Sequence[Child], low: bytes, high: bytes) -> Sequence[Child]:
    return children[bisect_left(children, low, key=_last) : bisect_left(children, high, key=_first)]


class Fold:
    """The pages that put `items` into a tree, and the pages that those replace."""

    def __init__(self, parts: Parts, root: Root, items: Mapping[bytes, bytes]) -> None:
        self.added: dict[bytes, bytes] = {}
        self.replaced: list[bytes] = []
        self._parts = parts
        self._items = items
        self._pages: dict[bytes, Page] = {}
        if root.children:
            children = self._insert(root.children, sorted(items))
        else:
            children = self._new_leaves(items)
        while len(children) > 1 and sum(map(_child_size, children)) > _ROOT_SIZE:
            children = self._new_branches(children)
        self.root = Root(tuple(children), self._newest(children))

    def _insert(self, children: Sequence[Child], keys: Sequence[bytes]) -> list[Child]:
        shares: dict[int, list[bytes]] = {}
        for key in keys:
            shares.setdefault(max(0, bisect_right(children, key, key=_first) - 1), []).append(key)
        result = list(children)
        for position, share in reversed(shares.items()):
            result[position : position + 1] = self._insert_into(children[position], share)
        return result

    def _insert_into(self, child: Child, keys: Sequence[bytes]) -> list[Child]:
        new = {key: self._items[key] for key in keys}
        if child.leaf_size >= _FULL_ENOUGH and keys[0] > child.last:
            return [child, *self._new_leaves(new)]
        page = self._page(child)
        self.replaced.append(child.name)
        if child.leaf_size:
            return self._new_leaves(dict(zip(page.keys, page.items, strict=True)) | new)
        return self._new_branches(self._insert(page.children, keys))

    def _new_leaves(self, items: Mapping[bytes, bytes]) -> list[Child]:
        groups = _groups(sorted(items), lambda key: len(key) + len(items[key]), _LEAF_SIZE, 1)
        return [
            self._add(
                Page(os.urandom(16), keys, tuple(items[key] for key in keys)), keys[0], keys[-1]
            )
            for keys in groups
        ]

    def _new_branches(self, children: Sequence[Child]) -> list[Child]:
        return [
            self._add(Page(os.urandom(16), children=group), group[0].first, group[-1].last)
            for group in _groups(children, _child_size, _BRANCH_SIZE, 2)
        ]

    def _add(self, page: Page, first: bytes, last: bytes) -> Child:
        content = encode(page)
        name = name_of(content)
        self.added[name] = content
        self._pages[name] = page
        return Child(name, first, last, len(content) if page.keys else 0)

    def _page(self, child: Child) -> Page:
        return self._pages.get(child.name) or self._parts.pages([child.name])[0]

    def _newest(self, children: Sequence[Child]) -> tuple[Child, ...]:
        if children[-1].leaf_size and sum(map(_child_size, children[-2:])) <= _ROOT_SIZE:
            return tuple(children[-2:])
        if children[-1].leaf_size:
            return ()
        last = self._page(children[-1]).children
        if len(last) == 1 and len(children) > 1:
            last = self._page(children[-2]).children + last
        return self._newest(last)


def _child_size(child: Child) -> int:
    return len(child.name) + len(child.first) + len(child.last)


def _groups(
    members: Sequence[T], size_of: Callable[[T], int], limit: int, fewest: int
) -> Iterator[tuple[T, ...]]:
    """Split evenly. Filling each to the limit would shed a sliver at every later insert."""
    sizes = list(map(size_of, members))
    target = sum(sizes) / ceil(sum(sizes) / limit)
    start = filled = 0
    for end, size in enumerate(sizes, 1):
        filled += size
        if (filled >= target and end - start >= fewest) or end == len(members):
            yield tuple(members[start:end])
            start, filled = end, 0
