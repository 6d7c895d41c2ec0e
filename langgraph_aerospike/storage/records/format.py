"""Format 3: the shape of what `storage` itself stores, as MessagePack arrays.

Field order and tags are the format. Ids are bytes, because text may hold lone surrogates.
Older formats lack the fields that come last and have a default, so the same decoders read them.
"""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from langgraph_aerospike.engines import Bins
from langgraph_aerospike.errors import UnreadableError

T = TypeVar("T")

FORMAT = 3
LARGEST_VALUE = 2**31
NEVER = 2**62
"""As a time: the expiry of what does not expire."""

HALF_DELETED = -3
"""The tag of a map that was deleted, until its parts are freed too."""

Count = Annotated[int, Meta(ge=0)]


class Chunks(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """The top of the tree of chunks that holds a large value."""

    size: Annotated[int, Meta(ge=0, le=LARGEST_VALUE)]
    depth: Annotated[int, Meta(ge=1, le=32)]
    """1 if `names` are the value's own chunks, 2 if they are lists of those, and so on."""
    names: bytes
    tail: bytes = b""
    """What comes after the chunks: the end of a value that is still growing."""
    skip: Count = 0
    """How many bytes at the start of the first chunk the value has dropped."""
    salt: bytes = b""
    """If given, each chunk begins with it, so that no other value shares one."""


class Value(Struct, array_like=True, frozen=True, gc=False):
    """Bytes of any length, with a label that says how to decode them."""

    type: str
    data: bytes
    """All of the value, or what comes before its chunks."""
    chunks: Chunks | None = None

    @property
    def size(self) -> int:
        return self.chunks.size if self.chunks else len(self.data)


class Spilled(Struct, array_like=True, gc=False, tag=5):
    """Stands in for an item that is too large for a page, and is stored as a value."""

    value: Value


SPILLED_START = b"\x92\x05"
"""How an encoded `Spilled` begins. No other item may begin so."""


class Child(Struct, array_like=True, frozen=True, gc=False):
    """A reference to a page, with the range of keys below it."""

    name: bytes
    first: bytes
    last: bytes
    height: Count
    """Zero for a leaf."""
    size: Count


class Page(Struct, array_like=True, frozen=True, gc=False):
    """A node of a map's tree: a leaf has keys and items, and a branch has children."""

    salt: bytes
    """Makes each page unique, so that nothing else can refer to one that is replaced."""
    keys: tuple[bytes, ...] = ()
    items: tuple[bytes, ...] = ()
    children: tuple[Child, ...] = ()

    def __post_init__(self) -> None:
        if len(self.keys) != len(self.items):
            raise ValueError("a page has a key for each item")


Root = tuple[Child, ...]


class Header(Struct, array_like=True, gc=False):
    """A map record's summary of its map. That of a deleted or absent map is empty.

    Storage only keeps some of the fields, and the room above explains them. In `checkpoints/`,
    `summary.py` has `count`, `latest`, `asked`, `metadata`, `questions`, `edited` and `failed_at`;
    `replica.py` has `copied`; `merge.py` has `fork_state`, `forked_at` and `origin_mark`; and
    `progress/` has `saves`, `writer`, `redactions`, `status`, `owner`, `run_note`, `open_steps` and
    `open_at`.
    """

    name: bytes = b""
    incarnation: Count = 0
    """Random, and new each time the name is created. Parts of other incarnations are garbage."""
    epoch: Count = 0
    """Rises before parts are freed or renewed. Each part carries its writer's epoch."""
    created: float = 0
    updated: float = 0
    count: Count = 0
    latest: bytes = b""
    asked: bytes = b""
    marker: bytes = b""
    """The marker that was written last."""
    metadata: Value | None = None
    truncated: bool = False
    """Whether items were ever removed, also with an earlier incarnation."""
    pinned: bool = False
    ttl: int | None = None
    lease: int = NEVER
    """No part in use expires before this time."""
    next_lease: int = NEVER
    """When new parts will expire. It differs from `lease` while a renewal runs."""
    log_entries: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    checksum: int = 0
    """Of the root and the log."""
    tags: list[int] = []
    """The numbers that the map can be found by."""
    parent: bytes = b""
    """The name of the map that this one derives from. Those that have one are indexed apart."""
    questions: tuple[Value, ...] = ()
    """These are never in chunks."""
    copied: int = 0
    commits: int = 0
    """Repeats the record's count here, where an encrypted map's cannot be altered."""
    longest_expiry: int = 0
    """If the record's life was ever shortened, when an older copy of it would expire."""
    saves: Count = 0
    writer: int = 0
    redactions: Count = 0
    edited: float = 0
    horizon: float = 0
    """If its schema has an order: a time that none of the map's items is newer than."""
    status: str = ""
    failed_at: bytes = b""
    owner: bytes = b""
    run_note: bytes = b""
    open_steps: Count = 0
    open_at: bytes = b""
    fork_state: str = ""
    forked_at: bytes = b""
    origin_mark: int = 0


encode = msgspec.msgpack.Encoder().encode
SPILLED = msgspec.msgpack.Decoder(Spilled)
PAGE = msgspec.msgpack.Decoder(Page)
ROOT: msgspec.msgpack.Decoder[Root] = msgspec.msgpack.Decoder(Root)
HEADER = msgspec.msgpack.Decoder(Header)
LOG = msgspec.msgpack.Decoder(dict[bytes, bytes])


class DamagedError(UnreadableError):
    """One map's records are broken. Other maps are not affected."""


class NewerFormatError(UnreadableError):
    """A later release wrote the record. Unlike a damaged one, it must not even be deleted."""


def decode(decoder: msgspec.msgpack.Decoder[T], data: bytes) -> T:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(f"a record does not decode ({error})") from error


def spilled_value(stored: bytes) -> Value | None:
    return decode(SPILLED, stored).value if stored.startswith(SPILLED_START) else None


def damaged(what: str) -> DamagedError:
    return DamagedError(f"{what}. Delete it. If you have a backup, then import it from there.")


def locate(error: UnreadableError, where: str) -> None:
    """Say in the error's message where it happened, keeping its type."""
    error.args = (f"{where}: {error}",)


def check_format(bins: Bins) -> None:
    version = bins.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise NewerFormatError(
            f"a record has format {version}, and this release reads up to {FORMAT}. "
            "Upgrade langgraph-aerospike."
        )
    if version not in range(1, FORMAT + 1):
        raise damaged("a record has no format version")
