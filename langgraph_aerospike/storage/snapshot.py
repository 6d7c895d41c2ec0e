"""A thread as one read of its record found it."""

from collections.abc import Callable, Iterator, Sequence
from zlib import crc32

from msgspec import Struct, field

from langgraph_aerospike.engines.protocol import Bins
from langgraph_aerospike.storage import chunks
from langgraph_aerospike.storage.encryption import PLAIN, Cipher, Keyring
from langgraph_aerospike.storage.format import (
    FORMAT,
    HALF_DELETED,
    HEADER,
    NEVER,
    ROOT,
    SPILLED,
    SPILLED_START,
    Header,
    Value,
    check_format,
    damaged,
    decode,
    encode,
)
from langgraph_aerospike.storage.log import LogEnd, items_in, read_log
from langgraph_aerospike.storage.parts import Parts
from langgraph_aerospike.storage.tree import Tree

PartsOf = Callable[[bytes, int, Cipher], Parts]
"""Takes a thread's key, an incarnation and its cipher."""

_LONG_AGO = 1.0


class Snapshot(Struct):
    """One version of a thread's map. Later commits do not show in it."""

    key: bytes
    revision: int | None
    """Random, and new with each change of the record. `None` if there is no record."""
    header: Header
    tree: Tree
    log_end: LogEnd | None = field(default_factory=LogEnd)
    """`None` in format 1, whose log the next commit writes anew."""
    tags: Sequence[int] = ()
    expires: int = NEVER
    priority_ms: int = 0
    """For how long a writer that keeps losing has asked the others to wait."""
    commits: int = 0
    """Rises with each commit, also across incarnations. See `watermarks`."""
    lock: Sequence[int] = ()
    """The holder's token, when it runs out, and the tokens of those who wait. See `locks`."""
    deleted_at: float = 0
    """If the id was ever deleted: the time of the last write that went with it."""
    format: int = FORMAT
    is_damaged: bool = False
    """Whether the record could not be decoded. The thread then looks empty."""
    quiet_until: float = 0
    """Until then, on the monotonic clock, others have probably not changed the thread."""

    @classmethod
    def empty(cls, key: bytes, revision: int | None, parts_of: PartsOf) -> "Snapshot":
        return cls(key, revision, Header(), Tree(parts_of(key, 0, PLAIN), (), {}))

    @classmethod
    def of_record(
        cls, key: bytes, bins: Bins, expires: int, parts_of: PartsOf, keyring: Keyring
    ) -> "Snapshot":
        header, cipher = read_header(key, bins, keyring)
        thread = cls.of_damaged_record(key, bins, expires, parts_of)
        root, log = bins.get("root", b""), bins.get("log", b"")
        indexed, priority_ms = bins.get("tags", []), bins.get("hold", 0)
        if not (
            isinstance(root, bytes)
            and isinstance(log, bytes)
            and isinstance(indexed, list)
            and isinstance(priority_ms, int)
            and thread.revision
        ):
            raise damaged("its record has a bin of the wrong type")
        thread.format = bins["format"]
        if thread.format == FORMAT and header.incarnation and header.commits != thread.commits:
            raise damaged("its record was put together from two of its versions")
        if thread.format < FORMAT and not header.incarnation:
            # Older formats did not always note the time, and this may be such a tombstone.
            thread.deleted_at = thread.deleted_at or _LONG_AGO
        if thread.format > 1:
            content, thread.log_end = read_log(root, log, cipher, header.checksum)
            thread.tags = [*header.tags, *([HALF_DELETED] if HALF_DELETED in indexed else [])]
        elif crc32(log, crc32(root)) == header.checksum:
            content, thread.log_end, thread.tags = log, None, indexed
        else:
            raise damaged("its record fails its checksum")
        thread.tree = Tree(
            parts_of(key, header.incarnation, cipher),
            decode(ROOT, cipher.open(root, b"root")) if root else (),
            items_in(content, header.log_entries),
        )
        thread.header, thread.priority_ms, thread.is_damaged = header, priority_ms, False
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
        thread.lock = tuple(lock) if isinstance(lock, list) and len(lock) >= 2 else ()
        return thread

    @property
    def alive(self) -> bool:
        return self.header.incarnation != 0

    @property
    def was_ever_used(self) -> bool:
        """False if there is no record, or one that only holds the lock of an id with no thread."""
        return bool(self.alive or self.deleted_at or self.is_damaged)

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


def stored_header(header: Header, cipher: Cipher) -> bytes:
    body = encode(header)
    return cipher.seal(crc32(body).to_bytes(4) + body, b"header")


def read_header(
    key: bytes, bins: Bins, keyring: Keyring, *, must_exist: bool = False
) -> tuple[Header, Cipher]:
    """Return a thread record's header, which is empty in a tombstone, and its cipher."""
    check_format(bins)
    stored = bins.get("state")
    if stored is None and not must_exist and bins.keys().isdisjoint(("root", "log", "key")):
        return Header(), PLAIN
    if not isinstance(stored, bytes):
        raise damaged("its record has lost its header")
    cipher = keyring.cipher_of(key, bins)
    checked = cipher.open(stored, b"header")
    if crc32(checked[4:]).to_bytes(4) != checked[:4]:
        raise damaged("its record fails its checksum")
    return decode(HEADER, checked[4:]), cipher
