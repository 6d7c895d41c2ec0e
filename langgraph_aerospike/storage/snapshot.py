"""A thread as one read of its record found it."""

from collections.abc import Callable, Iterator, Sequence
from zlib import crc32

from msgspec import Struct

from langgraph_aerospike.engines.protocol import Bins
from langgraph_aerospike.storage import chunks
from langgraph_aerospike.storage.format import (
    NEVER,
    ROOT,
    SPILLED,
    SPILLED_START,
    Header,
    Value,
    damaged,
    decode,
    decode_header,
    decode_log,
)
from langgraph_aerospike.storage.parts import Parts
from langgraph_aerospike.storage.tree import Tree

PartsOf = Callable[[bytes, int], Parts]
"""Takes a thread's key and an incarnation."""


class Snapshot(Struct):
    """One version of a thread's map. Later commits do not show in it."""

    key: bytes
    revision: int | None
    """Random, and new with each change of the record. `None` if there is no record."""
    header: Header
    tree: Tree
    log_size: int = 0
    tags: Sequence[int] = ()
    expires: int = NEVER
    priority_ms: int = 0
    """For how long a writer that keeps losing has asked the others to wait."""
    is_damaged: bool = False
    """Whether the record could not be decoded. The thread then looks empty."""
    quiet_until: float = 0
    """Until then, on the monotonic clock, others have probably not changed the thread."""

    @classmethod
    def empty(cls, key: bytes, revision: int | None, parts_of: PartsOf) -> "Snapshot":
        return cls(key, revision, Header(), Tree(parts_of(key, 0), (), {}))

    @classmethod
    def of_record(cls, key: bytes, bins: Bins, expires: int, parts_of: PartsOf) -> "Snapshot":
        header = decode_header(bins)
        root, log, revision = bins.get("root", b""), bins.get("log", b""), bins.get("tip")
        tags, priority_ms = bins.get("tags", []), bins.get("hold", 0)
        if not (
            isinstance(root, bytes)
            and isinstance(log, bytes)
            and isinstance(revision, int)
            and isinstance(tags, list)
            and isinstance(priority_ms, int)
            and crc32(log, crc32(root)) == header.checksum
        ):
            raise damaged("its record fails its checksum")
        children = decode(ROOT, root) if root else ()
        tree = Tree(
            parts_of(key, header.incarnation), children, decode_log(log, header.log_entries)
        )
        return cls(key, revision, header, tree, len(log), tags, expires, priority_ms)

    @property
    def alive(self) -> bool:
        return self.header.incarnation != 0

    @property
    def parts(self) -> Parts:
        return self.tree.parts

    def get(self, key: bytes) -> bytes | None:
        stored = self.tree.get(key)
        return stored and self.item_of(stored)

    def scan(self, low: bytes, high: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yield the items with `low <= key < high`, greatest first, reading pages lazily."""
        return ((key, self.item_of(stored)) for key, stored in self.tree.scan(low, high))

    def item_of(self, stored: bytes) -> bytes:
        """Return the item that a log or page holds, fetching it if it was spilled."""
        if (value := spilled_value(stored)) is None:
            return stored
        return chunks.load(self.parts, [value]).get(value, b"")


def spilled_value(stored: bytes) -> Value | None:
    return decode(SPILLED, stored).value if stored.startswith(SPILLED_START) else None
