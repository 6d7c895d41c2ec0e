"""Values of any size, as trees of chunks that are cut by content.

An edit changes only the chunks around it, so the versions of a value share the rest.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from msgspec import Struct
from pyfastcdc import FastCDC

from langgraph_aerospike.storage.cache import Cache
from langgraph_aerospike.storage.format import Chunks, Value, damaged
from langgraph_aerospike.storage.parts import LARGEST_CACHED_CHUNK, Content, Parts, name_of

# A list or dict starts with its length. Kept apart, it does not change the first chunk.
_HEAD_SIZE = 16
_NAME_SIZE = 32
_INLINE_NAMES = 8
_WORTH_REMEMBERING = 32 * 1024
_HUGE_VALUE = 8 * 1024 * 1024


class Packed(Struct):
    value: Value
    chunks: dict[bytes, Content]


def pack(kind: str, data: bytes, cache: Cache | None = None) -> Packed:
    pieces, names = _cut(data, cache)
    chunks = dict(zip(names, pieces, strict=True))
    depth = 1
    while len(names) > _INLINE_NAMES:
        lists = list(_lists_of(names))
        names = [name_of(listing) for listing in lists]
        chunks.update(zip(names, lists, strict=True))
        depth += 1
    return Packed(Value(kind, data[:_HEAD_SIZE], Chunks(len(data), depth, b"".join(names))), chunks)


def _cut(data: bytes, cache: Cache | None) -> tuple[list[Content], list[bytes]]:
    """Return the chunks and their names. A value that only grew is cut from its old end."""
    if len(data) < _HUGE_VALUE:
        # Even sizes, because each version stores its last chunk anew, and long ones cost most.
        cutter = FastCDC(4096, min_size=2048, max_size=LARGEST_CACHED_CHUNK, normalized_chunking=3)
    else:
        cutter = FastCDC(32768, min_size=LARGEST_CACHED_CHUNK + 1, max_size=98304)
    if not _WORTH_REMEMBERING < len(data) < _HUGE_VALUE:
        cache = None
    body = memoryview(data)[_HEAD_SIZE:]
    key = b"cuts" + name_of(body[:1024])
    old, ends, names = (cache and cache.get(key)) or (b"", [0], [])
    if not data.startswith(old, _HEAD_SIZE):
        ends, names = [0], []
    start = ends[-1]
    ends = [*ends, *(start + cut.offset + cut.length for cut in cutter.cut_buf(body[start:]))]
    pieces: list[Content] = [body[begin:end] for begin, end in pairwise(ends)]
    names = [*names, *map(name_of, pieces[len(names) :])]
    if cache:
        # Without the last chunk, which the end of the value cut short.
        cache.put(key, (body[: ends[-2]], ends[:-1], names[:-1]), len(data) + 120 * len(names))
    return pieces, names


def _lists_of(names: list[bytes]) -> Iterator[bytes]:
    """Cut names into lists of about 12, by content too, or growth would turn quadratic."""
    start = 0
    for end, name in enumerate(names, 1):
        if (name[0] < 40 and end - start >= 6) or end - start == 64 or end == len(names):
            yield b"".join(names[start:end])
            start = end


def load(parts: Parts, values: Iterable[Value]) -> dict[Value, bytes]:
    """Return the bytes of each chunked value, with one round of reads a level."""
    pending = {v: (v.chunks, v.chunks.depth, _split(v.chunks.names)) for v in values if v.chunks}
    loaded = {}
    while pending:
        found = parts.chunks(name for _, _, names in pending.values() for name in names)
        for value, (tree, depth, names) in list(pending.items()):
            pieces = [found[name] for name in names]
            size = sum(map(len, pieces))
            if depth == 1 and len(value.data) + size == tree.size:
                loaded[value] = b"".join([value.data, *pieces])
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


def _split(names: bytes) -> list[bytes]:
    return [names[start : start + _NAME_SIZE] for start in range(0, len(names), _NAME_SIZE)]
