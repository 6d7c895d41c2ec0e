"""An ordered map: a short log of new items over a copy-on-write tree of pages.

The root's children get lower from left to right. So the newest leaves hang straight from
the map record however long the map is, and adding to the end rewrites no page.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, takewhile
from math import ceil
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct

from langgraph_aerospike.storage.records.format import Child, Page, Root, encode
from langgraph_aerospike.storage.records.parts import Parts, name_of, new_salt

T = TypeVar("T")
Span = tuple[Sequence[bytes], Sequence[bytes]]
"""Neighbouring keys in ascending order, and their items as stored."""
_Choice = Callable[[Sequence[Child]], Sequence[Child]]

# A little more than a full log, so that a fold mostly makes one leaf.
_LEAF_SIZE = 128 * 1024
_FULL_ENOUGH = 6 * 1024
_BRANCH_SIZE = 8 * 1024
_LEVEL_SIZE = 1024
_ROOT_SIZE = 16 * 1024
_LOOSE_LEAVES = 2
_LONGEST_READ_AHEAD = 64
_BYTES_AT_ONCE = 4 * 1024 * 1024
_first = attrgetter("first")
_last = attrgetter("last")


class Tree(Struct):
    """One version of the map. The log hides a stored item with the same key.

    An empty item in the log stands for a removed one, and no method here returns it.
    """

    parts: Parts
    root: Root
    log: dict[bytes, bytes]

    def get(self, key: bytes) -> bytes | None:
        children = self.root
        if key in self.log or not children or key > children[-1].last:
            return self.log.get(key) or None
        # One key has one path. A `get` of a memory is a third quicker for not using `pages`.
        while holder := _within(children, key, key + b"\0"):
            page = self.parts.page(holder[0].name)
            at = bisect_left(page.keys, key)
            if page.keys[at : at + 1] == (key,):
                return page.items[at]
            children = page.children
        return None

    def get_many(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        log, keys = self.log, list(keys)
        found = {key: log[key] for key in keys if log.get(key)}
        wanted = sorted([key for key in keys if key not in log])

        def between(first: bytes, last: bytes) -> list[bytes]:
            return wanted[bisect_left(wanted, first) : bisect_right(wanted, last)]

        def holders(children: Sequence[Child]) -> list[Child]:
            near = _within(children, wanted[0], wanted[-1] + b"\0")
            return [child for child in near if between(child.first, child.last)]

        for pages in self.pages(holders, to_the_end=True) if wanted else ():
            for leaf in (page for page in pages.values() if page.keys):
                for key in between(leaf.keys[0], leaf.keys[-1]):
                    if leaf.keys[at := bisect_left(leaf.keys, key)] == key:
                        found[key] = leaf.items[at]
        return found

    def spans(self, low: bytes, high: bytes, *, to_the_end: bool = False) -> Iterator[Span]:
        """Yield the items with `low <= key < high`, about a leaf at a time, the last leaf first."""
        log, last_stored = self.log, self.root[-1].last if self.root else b""
        recent = sorted([key for key in log if low <= key < high])
        # Mostly the log only adds to the end, and then no page is needed, or none needs merging.
        if span := self._take_above(last_stored, recent):
            yield span
        choose = partial(_within, low=low, high=high)
        for pages in self.pages(choose, to_the_end=to_the_end) if low <= last_stored else ():
            for leaf in (page for page in pages.values() if page.keys):
                keys, items = leaf.keys, leaf.items
                if keys[0] < low or keys[-1] >= high:
                    inside = slice(bisect_left(keys, low), bisect_left(keys, high))
                    keys, items = keys[inside], items[inside]
                if keys and (span := self._take_above(keys[-1], recent)):
                    yield span
                if recent and recent[-1] >= leaf.keys[0]:
                    merged = dict(zip(keys, items, strict=True))
                    while recent and recent[-1] >= leaf.keys[0]:
                        key = recent.pop()
                        merged[key] = log[key]
                    keys = tuple(sorted([key for key in merged if merged[key]]))
                    items = tuple([merged[key] for key in keys])
                if keys:
                    yield keys, items
        if recent and (span := self._take_above(b"", recent)):
            yield span

    def pages(self, choose: _Choice, *, to_the_end: bool) -> Iterator[dict[bytes, Page]]:
        """Walk down to the children that `choose` picks, and yield their pages by name.

        Leaves come greatest first. A walk that may stop early reads ever further ahead. One that
        goes to the end reads all branches first, before a busy writer can replace them.
        """
        waiting, read_ahead = list(choose(self.root)), 2
        while waiting:
            if to_the_end:
                wanted = [child for child in waiting if child.height] or _last_bytes(waiting)
            elif self.parts.has_cached(waiting[-1].name):
                wanted = waiting[-1:]
            else:
                wanted, read_ahead = waiting[-read_ahead:], min(4 * read_ahead, _LONGEST_READ_AHEAD)
            read = self.parts.pages([child.name for child in wanted])
            pages = {child.name: read[child.name] for child in wanted if child.height}
            if pages:
                start = 0 if to_the_end else -len(wanted)
                waiting[start:] = [
                    child
                    for c in waiting[start:]
                    for child in (choose(pages[c.name].children) if c.name in pages else [c])
                ]
            # A leaf that still has a branch after it waits for its turn.
            while waiting and waiting[-1].name in read:
                name = waiting.pop().name
                pages[name] = read[name]
            yield pages

    def _take_above(self, key: bytes, recent: list[bytes]) -> Span | None:
        above = bisect_right(recent, key)
        present = [name for name in recent[above:] if self.log[name]]
        del recent[above:]
        return (present, [self.log[name] for name in present]) if present else None


def _last_bytes(leaves: list[Child]) -> list[Child]:
    sizes = accumulate(leaf.size for leaf in reversed(leaves))
    return leaves[-1 - sum(1 for _ in takewhile(_BYTES_AT_ONCE.__ge__, sizes)) :]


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
        page = self._parts.pages([child.name])[child.name]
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
