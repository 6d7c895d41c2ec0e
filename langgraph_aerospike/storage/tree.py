"""A thread's ordered map: a short log of new items over a copy-on-write tree of pages.

The root's children get lower from left to right. So the newest leaves hang straight from
the thread record however long the thread is, and adding to the end rewrites no page.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import ceil
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct

from langgraph_aerospike.storage.format import Child, Page, Root, encode
from langgraph_aerospike.storage.parts import Parts, name_of, new_salt

T = TypeVar("T")

# A little more than a full log, so that a fold mostly makes one leaf.
_LEAF_SIZE = 128 * 1024
_FULL_ENOUGH = 6 * 1024
_BRANCH_SIZE = 8 * 1024
_LEVEL_SIZE = 1024
_ROOT_SIZE = 16 * 1024
_LOOSE_LEAVES = 2
_LONGEST_READ_AHEAD = 64
_first = attrgetter("first")
_last = attrgetter("last")


class Tree(Struct):
    """One version of the map. The log hides a stored item with the same key."""

    parts: Parts
    root: Root
    log: dict[bytes, bytes]

    def get(self, key: bytes) -> bytes | None:
        children = self.root
        if key in self.log or not children or key > children[-1].last:
            return self.log.get(key)
        while holder := _within(children, key, key + b"\0"):
            page = self.parts.page(holder[0].name)
            at = bisect_left(page.keys, key)
            if page.keys[at : at + 1] == (key,):
                return page.items[at]
            children = page.children
        return None

    def scan(self, low: bytes, high: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yield the items with `low <= key < high`, greatest first, reading pages lazily."""
        log, last_stored = self.log, self.root[-1].last if self.root else b""
        recent = sorted([key for key in log if low <= key < high])
        while recent and recent[-1] > last_stored:
            yield recent[-1], log[recent.pop()]
        for leaf in self.leaves(low, high) if low <= last_stored else ():
            keys = leaf.keys
            for at in range(bisect_left(keys, high) - 1, bisect_left(keys, low) - 1, -1):
                while recent and recent[-1] >= keys[at]:
                    yield recent[-1], log[recent.pop()]
                if keys[at] not in log:
                    yield keys[at], leaf.items[at]
        for key in reversed(recent):
            yield key, log[key]

    def leaves(self, low: bytes, high: bytes) -> Iterator[Page]:
        waiting = list(_within(self.root, low, high))
        read_ahead = 2
        while waiting:
            if page := self.parts.cached_page(waiting[-1].name):
                waiting.pop()
                if page.children:
                    waiting += _within(page.children, low, high)
                else:
                    yield page
                continue
            window = waiting[-read_ahead:]
            pages = self.parts.pages([child.name for child in window])
            read_ahead = min(4 * read_ahead, _LONGEST_READ_AHEAD)
            del waiting[-len(window) :]
            while pages and not pages[-1].children:
                window.pop()
                yield pages.pop()
            # Branches are opened together, so that the next window spans their children.
            for child, page in zip(window, pages, strict=True):
                waiting += _within(page.children, low, high) if child.height else [child]


def _within(children: Sequence[Child], low: bytes, high: bytes) -> Sequence[Child]:
    return children[bisect_left(children, low, key=_last) : bisect_left(children, high, key=_first)]


class Fold:
    """The pages that put `items` into a tree, and those they replace. Empty items are dropped."""

    def __init__(self, parts: Parts, root: Root, items: Mapping[bytes, bytes]) -> None:
        self.added: dict[bytes, bytes] = {}
        self.pages: dict[bytes, Page] = {}
        self.replaced: list[bytes] = []
        self._parts = parts
        self._items = items
        children = self._insert(root, sorted(items)) if root else self._new_leaves(items)
        self.root = tuple(self._bounded(children))

    def _bounded(self, children: list[Child]) -> list[Child]:
        """Keep the root small: where it has too many children of one height, give them a parent."""
        height = 0
        while children and height <= children[0].height:
            level = [i for i, child in enumerate(children) if child.height == height]
            if sum(_sizes(children[i] for i in level)) > _LEVEL_SIZE:
                carried = level if height else level[:-_LOOSE_LEAVES]
                if len(carried) > 1:
                    span = slice(carried[0], carried[-1] + 1)
                    children[span] = self._new_branches(children[span], height + 1)
            height += 1
        # Only huge keys get here.
        while len(children) > 1 and sum(_sizes(children)) > _ROOT_SIZE:
            children = self._new_branches(children, children[0].height + 1)
        return children

    def _insert(self, children: Sequence[Child], keys: Sequence[bytes]) -> list[Child]:
        result, end = list(children), len(keys)
        while end:
            position = max(0, bisect_right(children, keys[end - 1], key=_first) - 1)
            start = bisect_left(keys, children[position].first) if position else 0
            result[position : position + 1] = self._insert_into(children[position], keys[start:end])
            end = start
        return result

    def _insert_into(self, child: Child, keys: Sequence[bytes]) -> list[Child]:
        new = {key: self._items[key] for key in keys}
        if not child.height and child.size >= _FULL_ENOUGH and keys[0] > child.last:
            return [child, *self._new_leaves(new)]
        page = self._parts.page(child.name)
        self.replaced.append(child.name)
        if not child.height:
            return self._new_leaves(dict(zip(page.keys, page.items, strict=True)) | new)
        return self._new_branches(self._insert(page.children, keys), child.height)

    def _new_leaves(self, items: Mapping[bytes, bytes]) -> list[Child]:
        leaves = []
        ordered = sorted(key for key in items if items[key])
        for keys in _groups(
            ordered, [len(key) + len(items[key]) for key in ordered], _LEAF_SIZE, 1
        ):
            page = Page(new_salt(), keys, tuple([items[key] for key in keys]))
            leaves.append(self._add(page, keys[0], keys[-1], 0))
        return leaves

    def _new_branches(self, children: Sequence[Child], height: int) -> list[Child]:
        branches = []
        for group in _groups(children, _sizes(children), _BRANCH_SIZE, 2):
            page = Page(new_salt(), children=group)
            branches.append(self._add(page, group[0].first, group[-1].last, height))
        return branches

    def _add(self, page: Page, first: bytes, last: bytes, height: int) -> Child:
        content = encode(page)
        name = name_of(content)
        self.added[name], self.pages[name] = content, page
        return Child(name, first, last, height, len(content))


def _sizes(children: Iterable[Child]) -> list[int]:
    return [len(child.name) + len(child.first) + len(child.last) for child in children]


def _groups(
    members: Sequence[T], sizes: Sequence[int], limit: int, fewest: int
) -> Iterator[tuple[T, ...]]:
    """Split evenly. A group that was filled to the limit would split again at each insert."""
    if members and sum(sizes) <= limit:
        yield tuple(members)
        return
    target = sum(sizes) / max(1, ceil(sum(sizes) / limit))
    start = filled = 0
    for end, size in enumerate(sizes, 1):
        filled += size
        if (filled >= target and end - start >= fewest) or end == len(members):
            yield tuple(members[start:end])
            start, filled = end, 0
