"""How a namespace's memories lie in its map. Field order is the format.

A memory's *position* is the time of its last update and then a hash of its key. Each kind of item
has a range of keys, and so pages, of its own:

| Key | Item | Serves |
| --- | --- | --- |
| `e` position | The `Entry`, with the value | Listing, newest first |
| `k` hash of the key | The position | `get` |
| `v` position, number | One vector | Scoring, without reading any value |
| `x` expiry, position | Nothing | Finding what has expired |
"""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import chain, islice

import msgspec
from msgspec import Struct

from langgraph_aerospike.memory.model import SECOND, Labels
from langgraph_aerospike.storage import (
    NEVER,
    Count,
    Header,
    Order,
    Schema,
    Snapshot,
    Transaction,
    Value,
    decode,
    encode,
)

ENTRIES, KEYS, VECTORS, EXPIRIES = b"e", b"k", b"v", b"x"
END = b"\xff" * 32
"""After a range's letter, sorts behind all of its keys."""
NOT_AN_ENTRY = b"\0"
"""How every other kind of item begins."""

DEEPEST_TAG = 16
AFTER_A_LABEL = b"\2"
"""After a sort key, it sorts behind those of the namespaces below, and before any other."""
# The period becomes the lowest byte but zero. No label has a NUL, and UTF-8 has no 255.
_SORTABLE = bytes(1 if byte == ord(".") else (byte + 1) % 256 for byte in range(256))
_POSITION_SIZE = 16
# So that a date before 1970 sorts right too.
_TIME_OFFSET = 2**62


class Entry(Struct, array_like=True, frozen=True, gc=False):
    """A memory. Times are microseconds."""

    key: bytes
    value: Value
    created: int
    updated: int
    vectors: Count
    ttl: Count
    expires: int


class Totals(Struct, array_like=True, gc=False):
    """What a namespace's header says of its memories, the expired ones included."""

    count: Count = 0
    expiring: Count = 0
    """How many have a TTL."""
    last_expiry: int = 0
    """When the last of them all expires."""
    newest: int = -NEVER
    """No memory was updated after this."""
    vectors: Count = 0
    dims: Count = 0
    size: Count = 0
    """The bytes of their values."""
    garbage: Count = 0
    """At most how many bytes of chunks lost their memory since garbage was last collected."""
    has_below: bool = False
    """Whether a namespace was created below this one. See `descendants`."""
    large: Count = 0
    """How many have a value in chunks, or a key so long that the entry may be."""


ENTRY = msgspec.msgpack.Decoder(Entry)
_MANY_ENTRIES = msgspec.msgpack.Decoder(list[Entry])
_TOTALS = msgspec.msgpack.Decoder(Totals)


def entries(stored: Sequence[bytes]) -> list[Entry]:
    """Decode many entries in one call, by putting the start of an array before them."""
    return decode(_MANY_ENTRIES, b"".join([b"\xdd", len(stored).to_bytes(4), *stored]))


def totals_of(header: Header) -> Totals:
    return decode(_TOTALS, header.metadata.data) if header.metadata else Totals()


def set_totals(txn: Transaction, totals: Totals) -> None:
    txn.summarize(metadata=Value("", encode(totals)))


def name_of_map(namespace: Labels) -> str:
    """No label is empty or has a period, so no two namespaces share a name."""
    return ".".join(namespace)


def labels_of(name: str) -> Labels:
    return tuple(name.split(".")) if name else ()


def pointer_key(key: bytes) -> bytes:
    return KEYS + sha256(key).digest()[:16]


def position_of(entry: Entry) -> bytes:
    return _sortable(entry.updated) + sha256(entry.key).digest()[:8]


def vector_keys(position: bytes, count: int) -> list[bytes]:
    return [VECTORS + position + number.to_bytes(4) for number in range(count)]


def entry_key_of_vector(vector_key: bytes) -> bytes:
    return ENTRIES + vector_key[1 : 1 + _POSITION_SIZE]


def expiry_key(expires: int, position: bytes) -> bytes:
    return EXPIRIES + _sortable(expires) + position


def entry_key_of_expiry(key: bytes) -> bytes:
    return ENTRIES + key[-_POSITION_SIZE:]


def time_in(key: bytes) -> int:
    """Return the update time in an entry's key, or the expiry in an expiry's."""
    return int.from_bytes(key[1:9]) - _TIME_OFFSET


def find(namespace: Snapshot, key: bytes) -> Entry | None:
    """Return a memory's entry, also if it has expired."""
    pointer = namespace.get(pointer_key(key))
    return decode(ENTRY, namespace.get(ENTRIES + pointer[1:]) or b"") if pointer else None


def expiries(namespace: Snapshot, until: int) -> Iterator[bytes]:
    """Yield the keys of the expiries up to that time, the latest first."""
    spans = namespace.spans(EXPIRIES, expiry_key(until, END))
    return (key for keys, _ in spans for key in reversed(keys))


def newest(namespace: Snapshot, most: int) -> tuple[int, bytes]:
    """Return a count of the newest entries, up to `most`, and a key that only they lie above.

    It never parts entries of one date, because their keys are not in the order of the results.
    """
    spans = namespace.spans(ENTRIES, ENTRIES + END)
    keys = list(islice(chain.from_iterable(reversed(keys) for keys, _ in spans), most + 1))
    end = (keys[-1][:9] if keys else ENTRIES) + END
    while keys and keys[-1] < end:
        keys.pop()
    return len(keys), end


def _sortable(moment: int) -> bytes:
    return (moment + _TIME_OFFSET).to_bytes(8)


def _references(item: bytes) -> tuple[Iterable[Value], Iterable[bytes]]:
    is_entry = not item.startswith(NOT_AN_ENTRY)
    return [decode(ENTRY, item).value] if is_entry else [], ()


def sort_key(name: bytes) -> bytes:
    """Return bytes that sort as the labels of a namespace with that name do."""
    return name.translate(_SORTABLE)


SCHEMA = Schema(
    "namespace",
    _references,
    # Each fold rewrites a page of keys, so the log takes this much of any values.
    least_log=48 * 1024,
    shelved=VECTORS,
    order=Order(
        sort_key=lambda header: sort_key(header.name),
        newest=lambda header: totals_of(header).newest / SECOND,
        # A namespace's first tags are those of its prefixes.
        groups=lambda header: header.tags[: min(header.name.count(b".") + 1, DEEPEST_TAG)],
    ),
    watches_keys=True,
)
