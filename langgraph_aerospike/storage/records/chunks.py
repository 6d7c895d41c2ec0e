"""Values of any size, as trees of chunks that are cut by content.

An edit changes only the chunks around it, so the versions of a value share the rest.

Most values change at their ends: a conversation grows, and a window also drops its start. A
*loose* value keeps its unfinished end in its item, where the log's compression absorbs what
repeats, and can begin in the middle of a chunk. It needs an upload only when it has filled a chunk.
"""

import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

from pyfastcdc import FastCDC

from langgraph_aerospike.storage.records.format import Chunks, Value, damaged
from langgraph_aerospike.storage.records.parts import Content, Parts, name_of

LARGEST_INLINE = 8192
LARGEST_REPEATED_INLINE = 1024
"""For a value that every later checkpoint may repeat."""

# A list or dict starts with its length. Kept apart, it does not change the first chunk.
_HEAD_SIZE = 16
_NAME_SIZE = 32
_INLINE_NAMES = 48
_SMALLEST_CHUNK = 2048
_MOST_SEARCHES = 8
# Longer than the fields that all messages have in common.
_PROBE_SIZE = 256
LARGEST_CHUNK = 16 * 1024
_CUTTER = FastCDC(8192, min_size=4096, max_size=LARGEST_CHUNK, normalized_chunking=3)


def pack(
    whole: Value, earlier: Mapping[bytes, bytes], *, loose: bool = False
) -> tuple[Value, dict[bytes, Content]]:
    """Return a value in chunks, and the chunks by name. `earlier` is from `reusable`."""
    data = whole.data
    head, skip, tail = data[:_HEAD_SIZE], 0, b""
    if loose and (start := _kept_start(data, earlier)):
        head, name, skip = start
        later = dict(islice(earlier.items(), [*earlier].index(name) + 1, None))
        end = len(head) + len(earlier[name]) - skip
        pieces = [(name, earlier[name]), *_cut(data, end, later)]
    else:
        pieces = _cut(data, _HEAD_SIZE, earlier)
    if loose and pieces and pieces[-1][0] not in earlier:
        tail = bytes(pieces.pop()[1])
    chunks = dict(pieces)
    depth, names = _listed([name for name, _ in pieces], chunks)
    return Value(whole.type, head, Chunks(len(data), depth, names, tail, skip)), chunks


def uncut(whole: Value) -> Value:
    """Return a loose value that is too small to be worth a chunk."""
    data = whole.data
    return Value(whole.type, data[:_HEAD_SIZE], Chunks(len(data), 1, b"", data[_HEAD_SIZE:]))


def pack_apart(whole: Value, salt: bytes) -> tuple[Value, dict[bytes, Content]]:
    """Like `pack`, with chunks that only the values with this salt can share."""
    data = memoryview(whole.data)[_HEAD_SIZE:]
    pieces = [salt + data[cut.offset : cut.offset + cut.length] for cut in _CUTTER.cut_buf(data)]
    own = [name_of(piece) for piece in pieces]
    chunks: dict[bytes, Content] = dict(zip(own, pieces, strict=True))
    tree = Chunks(len(whole.data), *_listed(own, chunks), salt=salt)
    return Value(whole.type, whole.data[:_HEAD_SIZE], tree), chunks


def _listed(names: list[bytes], chunks: dict[bytes, Content]) -> tuple[int, bytes]:
    """Return the depth and the top of a tree over the names, and add its lists to `chunks`."""
    depth = 1
    while len(names) > _INLINE_NAMES:
        lists = list(_lists_of(names))
        names = [name_of(listing) for listing in lists]
        chunks.update(zip(names, lists, strict=True))
        depth += 1
    return depth, b"".join(names)


def _leaves(parts: Parts, tree: Chunks) -> list[bytes]:
    """Return the names of a value's own chunks, in order."""
    names = _split(tree.names)
    for _ in range(1, tree.depth):
        lists = parts.chunks(names)
        names = _split(b"".join([lists[name] for name in names]))
    return list(names)


def trimmed(
    parts: Parts, values: Collection[Value]
) -> tuple[dict[Value, Value], dict[bytes, Content]]:
    """Cut off the starts of chunks that all the values skip, since they hold what was dropped.

    Return what takes the place of each value that changes, and the new chunks by name.
    """
    skipping = {
        v: (v.chunks, _leaves(parts, v.chunks)) for v in values if v.chunks and v.chunks.skip
    }
    if not skipping:
        return {}, {}
    whole = names_in(parts, [value for value in values if value not in skipping])
    whole.update(name for _, leaves in skipping.values() for name in leaves[1:])
    unread: dict[bytes, int] = {}
    for tree, (first, *_) in skipping.values():
        if first not in whole:
            unread[first] = min(tree.skip, unread.get(first, tree.skip))
    rests = {name: chunk[unread[name] :] for name, chunk in parts.chunks(unread).items()}
    changed: dict[Value, Value] = {}
    chunks: dict[bytes, Content] = {name_of(rest): rest for rest in rests.values()}
    for value, (tree, (first, *others)) in skipping.items():
        if first in rests:
            depth, names = _listed([name_of(rests[first]), *others], chunks)
            shorter = Chunks(tree.size, depth, names, tree.tail, tree.skip - unread[first])
            changed[value] = Value(value.type, value.data, shorter)
    return changed, chunks


def loose_size(value: Value) -> int:
    """Return how many bytes of a chunked value are in its item only because it is loose."""
    return len(value.data) - _HEAD_SIZE + len(value.chunks.tail) if value.chunks else 0


def reusable(parts: Parts, value: Value) -> dict[bytes, bytes]:
    """Return, in order, the cached chunks of a value that its next version may keep."""
    if value.chunks is None:
        return {}
    names = _leaves(parts, value.chunks)
    # A chunk that ends the value, and any short ones, must be able to merge with what is added.
    found = parts.cached_chunks(names if value.chunks.tail else names[:-1])
    return {name: chunk for name, chunk in found.items() if len(chunk) >= _SMALLEST_CHUNK}


def _kept_start(data: bytes, earlier: Mapping[bytes, bytes]) -> tuple[bytes, bytes, int] | None:
    """Find the first earlier chunk whose end is near the start of a value whose start changed.

    Return what comes before the part of it that is left, its name, and how much of it is gone.
    """
    for name, chunk in islice(earlier.items(), _MOST_SEARCHES):
        if data.startswith(chunk, _HEAD_SIZE):
            break
        if (found := data.find(chunk[-_PROBE_SIZE:], _HEAD_SIZE, 2 * LARGEST_CHUNK)) >= 0:
            end = found + _PROBE_SIZE
            skip = _bytes_gone(chunk, data[_HEAD_SIZE:end])
            return data[: end - len(chunk) + skip], name, skip
    return None


def _bytes_gone(chunk: bytes, left: bytes) -> int:
    return bisect_left(range(len(chunk)), True, key=lambda gone: left.endswith(chunk[gone:]))


def _cut(data: bytes, start: int, earlier: Mapping[bytes, bytes]) -> list[tuple[bytes, Content]]:
    """Keep the earlier chunks that are still there, and cut the gaps between them by content.

    Content alone would find most of them too, but only by hashing the whole value, and it
    takes a chunk or two to fall back into step after each edit.
    """
    pieces: list[tuple[bytes, Content]] = []
    searches = 0
    for name, chunk in earlier.items():
        if not data.startswith(chunk, start):
            searches += 1
            if searches > _MOST_SEARCHES:
                break
            if (found := data.find(chunk, start)) < 0:
                continue
            pieces += _by_content(memoryview(data)[start:found])
            start = found
        pieces.append((name, chunk))
        start += len(chunk)
    return pieces + _by_content(memoryview(data)[start:])


def _by_content(data: memoryview) -> list[tuple[bytes, Content]]:
    pieces = [data[cut.offset : cut.offset + cut.length] for cut in _CUTTER.cut_buf(data)]
    return [(name_of(piece), piece) for piece in pieces]


def _lists_of(names: list[bytes]) -> Iterator[bytes]:
    """Group names into lists of about 12. Cutting by content lets versions share most lists."""
    start = 0
    for end, name in enumerate(names, 1):
        if (name[0] < 40 and end - start >= 6) or end - start == 64 or end == len(names):
            yield b"".join(names[start:end])
            start = end


def load(parts: Parts, values: Iterable[Value]) -> dict[Value, bytes]:
    """Return the bytes of each chunked value, with one round of reads a level."""
    pending = {v: (v.chunks, v.chunks.depth, _split(v.chunks.names)) for v in values if v.chunks}
    loaded, total_size = {}, sum(tree.size for tree, _, _ in pending.values())
    while pending:
        wanted = (name for _, _, names in pending.values() for name in names)
        are_lists = all(depth > 1 for _, depth, _ in pending.values())
        found = parts.chunks(wanted, 0 if are_lists else total_size)
        for value, (tree, depth, names) in list(pending.items()):
            pieces = [found[name] for name in names]
            if depth == 1 and tree.salt:
                pieces = [piece[len(tree.salt) :] for piece in pieces]
            elif depth == 1 and pieces:
                pieces[0] = pieces[0][tree.skip :]
            size = sum(map(len, pieces))
            if depth == 1 and len(value.data) + size + len(tree.tail) == tree.size:
                loaded[value] = b"".join([value.data, *pieces, tree.tail])
                del pending[value]
            elif depth > 1 and size < tree.size:
                pending[value] = (tree, depth - 1, _split(b"".join(pieces)))
            else:
                raise damaged("a value's chunks do not add up to its size")
    return loaded


def names_in(parts: Parts, values: Iterable[Value]) -> set[bytes]:
    """Return the name of every chunk of the values, reading only the lists."""
    by_depth: defaultdict[int, set[bytes]] = defaultdict(set)
    for value in values:
        if value.chunks:
            by_depth[value.chunks.depth].update(_split(value.chunks.names))
    for depth in range(max(by_depth, default=0), 1, -1):
        for listing in parts.chunks(by_depth[depth]).values():
            by_depth[depth - 1].update(_split(listing))
    return set().union(*by_depth.values())


def _split(names: bytes) -> tuple[bytes, ...]:
    return struct.unpack_from(f"{_NAME_SIZE}s" * (len(names) // _NAME_SIZE), names)
