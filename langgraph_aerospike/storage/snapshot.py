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
    commits: int = 0
    """Rises with each commit, also across incarnations. See `watermarks`."""
    lock: Sequence[int] = ()
    """The holder's token and when it runs out, or empty. See `locks`."""
    deleted_at: float = 0
    """If the id was ever deleted: the time of the last write that went with it."""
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
        root, log = bins.get("root", b""), bins.get("log", b"")
        thread = cls.of_damaged_record(key, bins, expires, parts_of)
        tags, priority_ms = bins.get("tags", []), bins.get("hold", 0)
        if not (
            isinstance(root, bytes)
            and isinstance(log, bytes)
            and isinstance(tags, list)
            and isinstance(priority_ms, int)
            and thread.revision
            and crc32(log, crc32(root)) == header.checksum
        ):
            raise damaged("its record fails its checksum")
        children, items = decode(ROOT, root) if root else (), decode_log(log, header.log_entries)
        thread.header, thread.tree = (
            header,
            Tree(parts_of(key, header.incarnation), children, items),
        )
        thread.log_size, thread.tags, thread.priority_ms = len(log), tags, priority_ms
        thread.is_damaged = False
        return thread

    @classmethod
    def of_damaged_record(
        cls, key: bytes, bins: Bins, expires: int, parts_of: PartsOf
    ) -> "Snapshot":
        """Keep only what outlasts an incarnation, which is enough to delete the thread."""

        def number(name: str) -> int:
            return found if isinstance(found := bins.get(name), int) else 0

        # With no revision every swap fails, until a priority request has written one.
        thread = cls.empty(key, number("tip"), parts_of)
        thread.expires, thread.commits, thread.is_damaged = expires, number("commits"), True
        thread.deleted_at = number("deleted") / 1e6
        lock = bins.get("lock")
        thread.lock = tuple(lock) if isinstance(lock, list) and len(lock) == 2 else ()
        return thread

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
