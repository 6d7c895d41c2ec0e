"""Format 1: the shape of everything that is stored, as MessagePack arrays.

Field order and tags are the format. Whatever belongs to the user is inside a `Value`,
as the serde wrote it. Ids are bytes, because text may hold lone surrogates.
"""

from collections.abc import Iterator
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from langgraph_aerospike.engines.protocol import Bins
from langgraph_aerospike.errors import UnreadableError

T = TypeVar("T")

FORMAT = 1
LARGEST_VALUE = 2**31
NEVER = 2**62
"""As a time: the expiry of what does not expire."""

Count = Annotated[int, Meta(ge=0)]


class Chunks(Struct, array_like=True, frozen=True, gc=False):
    size: Annotated[int, Meta(ge=0, le=LARGEST_VALUE)]
    depth: Annotated[int, Meta(ge=1, le=32)]
    """1 if `names` are the value's own chunks, 2 if they are lists of those, and so on."""
    names: bytes


class Value(Struct, array_like=True, frozen=True, gc=False):
    type: str
    data: bytes
    """All of the value, or what comes before its chunks."""
    chunks: Chunks | None = None


class Pointer(Struct, array_like=True, frozen=True, gc=False):
    transcript_id: bytes
    head: Count


class Checkpoint(Struct, array_like=True, gc=False, tag=1):
    namespace: bytes
    id: bytes
    parent: bytes
    header: tuple[Value, Value] | None
    """The checkpoint's other fields and its metadata. `None` in a *stub*: a removed
    checkpoint that stays, unseen, because DeltaChannels are rebuilt through it."""
    versions: dict[str, int | float | str]
    values: dict[str, Value]
    pointers: dict[str, Pointer]
    deltas: list[str]
    """The channels that are rebuilt from ancestors or, in a stub, through it."""
    run: bytes = b""
    anchor: bytes = b""
    """In a subgraph, the root checkpoint that called it."""

    def holds(self, channel: str) -> bool:
        return channel in self.values or channel in self.pointers


class Write(Struct, array_like=True, frozen=True, gc=False):
    index: int
    task_path: bytes
    channel: str
    value: Value
    run: bytes


class Task(Struct, array_like=True, gc=False, tag=2):
    id: bytes
    writes: list[Write]


class Transcript(Struct, array_like=True, gc=False, tag=3):
    parent: bytes | None
    fork_seq: Count
    last_seq: Count


class Entry(Struct, array_like=True, gc=False, tag=4):
    message_id: bytes
    value: Value


class Spilled(Struct, array_like=True, gc=False, tag=5):
    """An item that is too large for a page, stored as a value."""

    value: Value


Item = Checkpoint | Task | Transcript | Entry


class Child(Struct, array_like=True, frozen=True, gc=False):
    name: bytes
    first: bytes
    last: bytes
    height: Count
    """Zero for a leaf."""
    size: Count


class Page(Struct, array_like=True, frozen=True, gc=False):
    salt: bytes
    """Makes the page its writer's alone, so it can be removed as soon as it is replaced."""
    keys: tuple[bytes, ...] = ()
    items: tuple[bytes, ...] = ()
    children: tuple[Child, ...] = ()

    def __post_init__(self) -> None:
        if len(self.keys) != len(self.items):
            raise ValueError("a page has a key for each item")


Root = tuple[Child, ...]


class State(Struct, array_like=True, gc=False):
    thread_id: bytes = b""
    life: Count = 0
    """Random, and new each time the thread is created. Parts of other lives are garbage."""
    epoch: Count = 0
    """Rises before parts are freed or renewed. Each part is stamped with its writer's."""
    created: float = 0
    updated: float = 0
    count: Count = 0
    latest: bytes = b""
    asked: bytes = b""
    """The newest root checkpoint with an interrupt that is still open."""
    run: bytes = b""
    metadata: Value | None = None
    cut: bool = False
    """Whether checkpoints were ever removed."""
    pinned: bool = False
    ttl: int | None = None
    lease: int = NEVER
    """No part in use expires before this time."""
    grant: int = NEVER
    """When new parts expire. Beyond `lease` while a renewal runs."""
    log_entries: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    checksum: int = 0
    """CRC-32 of the root and the log."""

    @property
    def waiting(self) -> bool:
        return bool(self.asked) and self.asked == self.latest


encode = msgspec.msgpack.Encoder().encode
ITEM: msgspec.msgpack.Decoder[Item | Spilled] = msgspec.msgpack.Decoder(Item | Spilled)
PAGE = msgspec.msgpack.Decoder(Page)
ROOT: msgspec.msgpack.Decoder[Root] = msgspec.msgpack.Decoder(Root)
STATE = msgspec.msgpack.Decoder(State)
LOG = msgspec.msgpack.Decoder(dict[bytes, bytes])


def decode(decoder: msgspec.msgpack.Decoder[T], data: bytes) -> T:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(f"a record does not decode ({error})") from error


def damaged(what: str) -> UnreadableError:
    return UnreadableError(f"{what}. Restore the thread from a backup, or delete it.")


def locate(error: UnreadableError, place: str) -> None:
    """Say in the error's message where it happened, keeping its type."""
    error.args = (f"{place}: {error}",)


def check_format(bins: Bins) -> None:
    version = bins.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise UnreadableError(
            f"a record has format {version}, and this release reads up to {FORMAT}. "
            "Upgrade langgraph-aerospike."
        )
    if version != FORMAT:
        raise damaged("a record has no format version")


def values_in(item: Item | Spilled) -> Iterator[Value]:
    if isinstance(item, Checkpoint):
        yield from item.header or ()
        yield from item.values.values()
    elif isinstance(item, Task):
        yield from (write.value for write in item.writes)
    elif not isinstance(item, Transcript):
        yield item.value


def runs_in(item: Item) -> set[bytes]:
    if isinstance(item, Task):
        return {write.run for write in item.writes if write.run}
    return {item.run} if isinstance(item, Checkpoint) and item.run else set()
