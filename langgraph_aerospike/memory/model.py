"""What the rooms above give to `Memories`. Times and spans are whole microseconds."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from msgspec import Struct

Labels = tuple[str, ...]
"""A namespace, or a pattern of one."""

SECOND = 1_000_000
_EPOCH = datetime.fromtimestamp(0, UTC)


def now() -> int:
    return time.time_ns() // 1000


def to_datetime(moment: int) -> datetime:
    return _EPOCH + timedelta(0, 0, moment)


def to_moment(aware: datetime) -> int:
    return (aware - _EPOCH) // timedelta(microseconds=1)


class Dates(NamedTuple):
    """The times of a memory that comes from another store. Zero is an expiry of never."""

    created: int
    updated: int
    expires: int

    def has_expired(self) -> bool:
        return 0 < self.expires <= now()


class MemoryWrite(Struct):
    """A put or, with no value, a deletion."""

    namespace: Labels
    key: bytes
    value: bytes | None
    ttl: int = 0
    """Zero for never."""
    texts: Sequence[str] = ()
    """What is to be embedded, to give `vectors`."""
    vectors: Sequence[bytes] = ()
    dates: Dates | None = None
    """If given, the write is skipped where it brings nothing new."""


class MemoryGet(Struct):
    """A request for one memory."""

    namespace: Labels
    key: bytes
    refresh: bool


class ValueFilter(NamedTuple):
    """A test of values."""

    matches: Callable[[dict[str, Any]], bool]
    clue: bytes
    """Bytes that every matching value's encoding holds. Most values need no decoding then."""


class MemorySearch(Struct):
    """A request for a page of the memories under a prefix."""

    prefix: Labels
    filter: ValueFilter | None
    limit: int
    offset: int
    refresh: bool
    text: str = ""
    """What is to be embedded, to give `vector`."""
    vector: bytes = b""


class NamespaceSearch(Struct):
    """A request for a page of namespaces. In its patterns, `*` is any one label."""

    prefixes: Sequence[Labels]
    suffixes: Sequence[Labels]
    max_depth: int | None
    limit: int
    offset: int


class MemoryBatch(NamedTuple):
    """Some memories of one namespace, as the writes that would copy them."""

    writes: list[MemoryWrite]
    is_encrypted: bool


class Difference(NamedTuple):
    """What another store's memories would change here."""

    new: list[MemoryWrite]
    """Those that are missing here, older, or without vectors."""
    extended: list[MemoryWrite]
    """Memories as they are stored here, with the later expiry that reads gave them there."""
    deleted: list[MemoryWrite]
    """Those whose namespace has been deleted here since."""


MemoryRequest = MemoryWrite | MemoryGet | MemorySearch | NamespaceSearch
