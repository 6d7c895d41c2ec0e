"""Reading many of a map's items with few requests, and little work for each. Removed ones are
left out."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter

from langgraph_aerospike.storage import chunks
from langgraph_aerospike.storage.format import SPILLED_START, Child, Page
from langgraph_aerospike.storage.snapshot import Snapshot, spilled_value

Span = tuple[Sequence[bytes], Sequence[bytes]]
"""Neighbouring keys in ascending order, and their items as stored. See `unspilled`."""

_first, _last = attrgetter("first"), attrgetter("last")
_BYTES_AT_ONCE = 4 * 1024 * 1024


def spans(thread: Snapshot, low: bytes, high: bytes, *, to_the_end: bool = False) -> Iterator[Span]:
    """Yield the items with `low <= key < high`, about a leaf at a time, the last leaf first.

    `to_the_end` says that the caller will take them all, which allows fewer and larger reads.
    """
    log, root = thread.tree.log, thread.tree.root
    recent = sorted([key for key in log if low <= key < high])
    leaves = _all_leaves(thread, root, low, high) if to_the_end else thread.tree.leaves(low, high)
    for leaf in leaves:
        keys, items = leaf.keys, leaf.items
        if keys[0] < low or keys[-1] >= high:
            inside = slice(bisect_left(keys, low), bisect_left(keys, high))
            keys, items = keys[inside], items[inside]
        # Mostly the log only adds to the end, and then the leaf needs no merging.
        above = bisect_right(recent, keys[-1]) if keys else len(recent)
        yield from _logged(log, recent[above:])
        del recent[above:]
        if recent and recent[-1] >= leaf.keys[0]:
            merged = dict(zip(keys, items, strict=True))
            while recent and recent[-1] >= leaf.keys[0]:
                key = recent.pop()
                merged[key] = log[key]
            keys = tuple(sorted([key for key in merged if merged[key]]))
            items = tuple([merged[key] for key in keys])
        if keys:
            yield keys, items
    yield from _logged(log, recent)


def _logged(log: Mapping[bytes, bytes], keys: Sequence[bytes]) -> Iterator[Span]:
    if present := [key for key in keys if log[key]]:
        yield present, [log[key] for key in present]


def _all_leaves(thread: Snapshot, tops: Sequence[Child], low: bytes, high: bytes) -> Iterator[Page]:
    level = _within(tops, low, high)
    while branches := [child.name for child in level if child.height]:
        opened = dict(zip(branches, thread.parts.pages(branches), strict=True))
        level = [
            inner
            for child in level
            for inner in (
                _within(opened[child.name].children, low, high) if child.height else [child]
            )
        ]
    names, size = [], 0
    for leaf in reversed(level):
        names.append(leaf.name)
        if (size := size + leaf.size) > _BYTES_AT_ONCE or leaf is level[0]:
            yield from thread.parts.pages(names)
            names, size = [], 0


def _within(children: Sequence[Child], low: bytes, high: bytes) -> Sequence[Child]:
    return children[bisect_left(children, low, key=_last) : bisect_left(children, high, key=_first)]


def get_many(thread: Snapshot, keys: Iterable[bytes]) -> dict[bytes, bytes]:
    """Return the items that exist, with one round of reads for each level of the tree."""
    tree = thread.tree
    found: dict[bytes, bytes] = {}
    pending: list[tuple[bytes, Sequence[Child]]] = []
    for key in keys:
        if key not in tree.log:
            pending.append((key, tree.root))
        elif tree.log[key]:
            found[key] = tree.log[key]
    while pending:
        by_page: dict[bytes, list[bytes]] = {}
        for key, children in pending:
            at = bisect_left(children, key, key=_last)
            if at < len(children) and children[at].first <= key:
                by_page.setdefault(children[at].name, []).append(key)
        pending = []
        for page, wanted in zip(tree.parts.pages(list(by_page)), by_page.values(), strict=True):
            for key in wanted:
                if page.children:
                    pending.append((key, page.children))
                elif page.keys[at := bisect_left(page.keys, key)] == key:
                    found[key] = page.items[at]
    return dict(zip(found, unspilled(thread, list(found.values())), strict=True))


def unspilled(thread: Snapshot, stored: Sequence[bytes]) -> Sequence[bytes]:
    """Return the items that a log or page holds, fetching the spilled ones together."""
    values = {item: spilled_value(item) for item in stored if item.startswith(SPILLED_START)}
    if not values:
        return stored
    loaded = chunks.load(thread.parts, filter(None, values.values()))
    return [loaded[value] if (value := values.get(item)) else item for item in stored]
