"""Values of any size, as trees of chunks that are cut by content.

An edit changes only the chunks around it, so the versions of a value share the rest.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct
from pyfastcdc import FastCDC

from langgraph_aerospike.storage.format import Chunks, Value, damaged
from langgraph_aerospike.storage.parts import LARGEST_CACHED_CHUNK, Content, Parts, name_of

# A list or dict starts with its length. Kept apart, it does not change the first chunk.
_HEAD_SIZE = 16
_NAME_SIZE = 32
_INLINE_NAMES = 8
_HUGE_VALUE = 8 * 1024 * 1024


class Packed(Struct):
    value: Value
    chunks: dict[bytes, Content]


def pack(kind: str, data: bytes) -> Packed:
    if len(data) < _HUGE_VALUE:
        cutter = FastCDC(4096, min_size=1024, max_size=LARGEST_CACHED_CHUNK)
    else:
        cutter = FastCDC(32768, min_size=LARGEST_CACHED_CHUNK + 1, max_size=98304)
    pieces: list[Content] = [cut.data for cut in cutter.cut_buf(memoryview(data)[_HEAD_SIZE:])]
    chunks: dict[bytes, Content] = {}
    depth = 1
    while True:
        names = [name_of(piece) for piece in pieces]
        chunks.update(zip(names, pieces, strict=True))
        if len(names) <= _INLINE_NAMES:
            tree = Chunks(len(data), depth, b"".join(names))
            return Packed(Value(kind, data[:_HEAD_SIZE], tree), chunks)
        pieces = list(_lists_of(names))
        depth += 1


def _lists_of(names: list[bytes]) -> Iterator[bytes]:
    """Cut names into lists of about 16, by content too, or growth would turn quadratic."""
    start = 0
    for end, name in enumerate(names, 1):
        if (name[0] < 16 and end - start > 1) or end - start == 64 or end == len(names):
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
