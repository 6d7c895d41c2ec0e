"""A map as one read of its record found it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from zlib import crc32

from msgspec import Struct, field

from langgraph_aerospike.engines import Bins
from langgraph_aerospike.storage.records import chunks, shelf
from langgraph_aerospike.storage.records.encryption import PLAIN, Cipher, Keyring
from langgraph_aerospike.storage.records.format import (
    FORMAT,
    HALF_DELETED,
    NEVER,
    ROOT,
    SPILLED_START,
    Header,
    Value,
    damaged,
    decode,
    spilled_value,
)
from langgraph_aerospike.storage.records.log import LogEnd, items_in, read_log
from langgraph_aerospike.storage.records.parts import Parts
from langgraph_aerospike.storage.records.record import read_header
from langgraph_aerospike.storage.records.tree import Span, Tree

PartsOf = Callable[[bytes, Header, Cipher], Parts]
"""Takes a map's key, its header and its cipher."""

_LONG_AGO = 1.0


class Snapshot(Struct):
    """One version of a map. Later commits do not show in it, and pages are fetched as needed."""

    key: bytes
    revision: int | None
    """Random, and new with each change of the record. `None` if there is no record."""
    header: Header
    tree: Tree
    log_end: LogEnd | None = field(default_factory=LogEnd)
    """`None` in format 1, whose log the next commit writes anew."""
    expires: int = NEVER
    priority_ms: int = 0
    """For how long a writer that keeps losing has asked the others to wait."""
    commits: int = 0
    """Rises with each commit, also across incarnations. See `watermarks`."""
    lock: Sequence[int] = ()
    """The holder's token, when it runs out, and the tokens of those who wait. See `locks`."""
    deleted_at: float = 0
    """If the name was ever deleted: the time of the last write that went with it."""
    is_half_deleted: bool = False
    """Whether the parts of a deleted incarnation may still have to be freed."""
    format: int = FORMAT
    is_damaged: bool = False
    """Whether the record could not be decoded. The map then looks empty."""
    quiet_until: float = 0
    """Until then, on the monotonic clock, others have probably not changed the map."""
    tickets: shelf.Tickets = {}
    has_unread_shelf: bool = False
    """Whether the log may still hold tickets in place of items. They are fetched when needed."""

    @classmethod
    def empty(cls, key: bytes, revision: int | None, parts_of: PartsOf) -> "Snapshot":
        header = Header()
        return cls(key, revision, header, Tree(parts_of(key, header, PLAIN), (), {}))

    @classmethod
    def of_record(
        cls, key: bytes, bins: Bins, expires: int, parts_of: PartsOf, keyring: Keyring
    ) -> "Snapshot":
        header, cipher = read_header(key, bins, keyring)
        found = cls.of_damaged_record(key, bins, expires, parts_of)
        root, log = bins.get("root", b""), bins.get("log", b"")
        indexed, priority_ms = bins.get("tags", []), bins.get("hold", 0)
        if not (
            isinstance(root, bytes)
            and isinstance(log, bytes)
            and isinstance(indexed, list)
            and isinstance(priority_ms, int)
            and found.revision
        ):
            raise damaged("its record has a bin of the wrong type")
        found.format, found.is_half_deleted = bins["format"], HALF_DELETED in indexed
        if found.format == FORMAT and header.incarnation and header.commits != found.commits:
            raise damaged("its record was put together from two of its versions")
        if found.format < FORMAT and not header.incarnation:
            # Older formats did not always note the time, and this may be such a tombstone.
            found.deleted_at = found.deleted_at or _LONG_AGO
        if found.format > 1:
            content, found.log_end = read_log(root, log, cipher, header.checksum)
        elif crc32(log, crc32(root)) == header.checksum:
            content, found.log_end = log, None
            header.tags = [tag for tag in indexed if tag != HALF_DELETED]
        else:
            raise damaged("its record fails its checksum")
        found.tree = Tree(
            parts_of(key, header, cipher),
            decode(ROOT, cipher.open(root, b"root")) if root else (),
            items_in(content, header.log_entries),
        )
        found.header, found.priority_ms, found.is_damaged = header, priority_ms, False
        return found

    @classmethod
    def of_damaged_record(
        cls, key: bytes, bins: Bins, expires: int, parts_of: PartsOf
    ) -> "Snapshot":
        """Keep only what outlasts an incarnation, which is enough to delete the map."""

        def number(name: str) -> int:
            return value if isinstance(value := bins.get(name), int) else 0

        # With no revision every swap fails, until a priority request has written one.
        found = cls.empty(key, number("tip"), parts_of)
        found.expires, found.commits, found.is_damaged = expires, number("commits"), True
        found.deleted_at = number("deleted") / 1e6
        lock = bins.get("lock")
        found.lock = tuple(lock) if isinstance(lock, list) and len(lock) >= 2 else ()
        return found

    def note_tickets(self, earlier: "Snapshot | None") -> None:
        """Look for a shelf in a record just decoded, and take what an earlier version has of it."""
        self.tickets = shelf.tickets_in(self.tree.log)
        self.has_unread_shelf = bool(self.tickets)
        if earlier:
            same = self.tickets.items() & earlier.tickets.items()
            self.tree.log.update({key: earlier.tree.log[key] for key, _ in same})
            self.has_unread_shelf = bool(shelf.tickets_in(self.tree.log))

    def read_shelf(self, bins: Bins | None = None) -> None:
        """Put the shelved items in the log: from `bins` if they were read, or from the server."""
        if self.has_unread_shelf and (unread := shelf.tickets_in(self.tree.log)):
            bins = bins or self.tree.parts.of_map_record(shelf.bins_of(unread.values()))
            self.tree.log.update(shelf.taken(unread, bins, self.tree.parts.cipher))
        self.has_unread_shelf = False

    @property
    def alive(self) -> bool:
        return self.header.incarnation != 0

    @property
    def was_ever_used(self) -> bool:
        """False if there is no record, or one that only holds the lock of a name with no map."""
        return bool(self.header.incarnation or self.deleted_at or self.is_damaged)

    @property
    def has_items(self) -> bool:
        return bool(self.tree.log or self.tree.root)

    @property
    def is_encrypted(self) -> bool:
        return self.tree.parts.cipher.is_encrypted

    def has(self, key: bytes) -> bool:
        return bool(self.tree.get(key))

    def is_recent(self, key: bytes) -> bool:
        """Whether an item is still in the log, where what the next ones repeat of it is cheap."""
        return key in self.tree.log

    def get(self, key: bytes) -> bytes | None:
        if self.has_unread_shelf and key in self.tickets:
            self.read_shelf()
        stored = self.tree.get(key)
        return self.whole([stored])[0] if stored and stored.startswith(SPILLED_START) else stored

    def get_many(self, keys: Collection[bytes]) -> dict[bytes, bytes]:
        """Return the items that exist, with one round of reads for each level of the tree."""
        if self.has_unread_shelf and not self.tickets.keys().isdisjoint(keys):
            self.read_shelf()
        found = self.tree.get_many(keys)
        return dict(zip(found, self.whole(list(found.values())), strict=True))

    def scan(self, low: bytes, high: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yield the items with `low <= key < high`, greatest first."""
        for keys, items in self.spans(low, high):
            for key, item in zip(reversed(keys), reversed(items), strict=True):
                yield key, self.whole([item])[0] if item.startswith(SPILLED_START) else item

    def spans(self, low: bytes, high: bytes, *, to_the_end: bool = False) -> Iterator[Span]:
        """Like `scan`, with less work for each item. Pass those that may be large to `whole`.

        `to_the_end` says that the caller will take them all, which allows fewer and larger reads.
        """
        if self.has_unread_shelf and any(low <= key < high for key in self.tickets):
            self.read_shelf()
        return self.tree.spans(low, high, to_the_end=to_the_end)

    def whole(self, stored: Sequence[bytes]) -> Sequence[bytes]:
        """Return the items that a span holds, fetching together those too large for a page."""
        values = {item: spilled_value(item) for item in stored if item.startswith(SPILLED_START)}
        if not values:
            return stored
        loaded = self.load(filter(None, values.values()))
        return [loaded[value] if (value := values.get(item)) else item for item in stored]

    def load(self, values: Iterable[Value]) -> dict[Value, bytes]:
        """Return the bytes of those values that are in chunks, with one round of reads a level."""
        return chunks.load(self.tree.parts, values)

    def bytes_of(self, value: Value) -> bytes:
        return self.load([value])[value] if value.chunks else value.data

    def has_unread_bytes(self, values: Collection[Value]) -> bool:
        """Whether the values' chunks hold bytes that none of them reads. See `Transaction.trim`."""
        return bool(chunks.trimmed(self.tree.parts, values)[0])
