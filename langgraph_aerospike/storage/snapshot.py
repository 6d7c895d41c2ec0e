"""A thread as one read of its record found it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar
from zlib import crc32

from msgspec import Struct

from langgraph_aerospike.engines.protocol import Bins
from langgraph_aerospike.storage import chunks
from langgraph_aerospike.storage.format import (
    ITEM,
    LOG,
    NEVER,
    ROOT,
    STATE,
    Checkpoint,
    Item,
    Spilled,
    State,
    Task,
    check_format,
    damaged,
    decode,
    encode,
)
from langgraph_aerospike.storage.layout import after_tasks, task_key
from langgraph_aerospike.storage.parts import Parts
from langgraph_aerospike.storage.tree import Tree

I = TypeVar("I", bound=Item)  # noqa: E741

_MSGPACK_MAP = b"\xdf"


class Step(NamedTuple):
    """A checkpoint with its pending writes. Writes can arrive first, or be all there is."""

    key: bytes
    checkpoint: Checkpoint | None
    tasks: list[Task]

    @property
    def live(self) -> Checkpoint | None:
        """The checkpoint, unless it is a stub."""
        return self.checkpoint if self.checkpoint and self.checkpoint.header else None


class Snapshot(Struct):
    key: bytes
    tip: int | None
    """Random, and new with each change of the record. `None` if there is no record."""
    state: State
    tree: Tree
    log_size: int = 0
    tags: Sequence[int] = ()
    expires: int = NEVER
    hold: int = 0
    """Milliseconds for which a writer that keeps losing asks the others to wait."""
    newest: tuple[bytes, Item | None] = (b"", None)
    """The checkpoint that was put last, encoded and decoded. The next one mostly builds on it."""
    quiet_until: float = 0
    """Until then, on the monotonic clock, others have probably not changed the thread."""

    @property
    def alive(self) -> bool:
        return self.state.life != 0

    @property
    def parts(self) -> Parts:
        return self.tree.parts

    def get(self, key: bytes, kind: type[I]) -> I | None:
        if (stored := self.tree.get(key)) is None:
            return None
        known, item = self.newest
        return item if stored is known and type(item) is kind else self.open(stored, kind)

    def open(self, stored: bytes, kind: type[I]) -> I:
        if isinstance(item := decode(ITEM, stored), kind):
            return item
        item = self.unspill(item)
        if not isinstance(item, kind):
            raise damaged(f"a {kind.__name__} was expected, and a {type(item).__name__} found")
        return item

    def unspill(self, item: Item | Spilled) -> Item:
        if isinstance(item, Spilled):
            item = decode(ITEM, chunks.load(self.tree.parts, [item.value]).get(item.value, b""))
        if isinstance(item, Spilled):
            raise damaged("an item is spilled twice")
        return item

    def step(self, key: bytes) -> Step:
        return next(self.steps(key, after_tasks(key)), None) or Step(key, None, [])

    def steps(self, low: bytes, high: bytes) -> Iterator[Step]:
        """Yield the steps in a range of keys, newest first."""
        owner = b""
        tasks: list[Task] = []
        for key, stored in self.tree.scan(low, high):
            item = decode(ITEM, stored)
            if isinstance(item, Spilled):
                item = self.unspill(item)
            if isinstance(item, Task):
                if not key.endswith(suffix := task_key(b"", item.id)):
                    raise damaged("a task's writes are under another task's key")
                key = key[: -len(suffix)]
            if key != owner and tasks:
                yield Step(owner, None, tasks)
                tasks = []
            owner = key
            if isinstance(item, Task):
                tasks.append(item)
            elif isinstance(item, Checkpoint):
                yield Step(key, item, tasks)
                tasks = []
        if tasks:
            yield Step(owner, None, tasks)


def seal(state: State) -> bytes:
    body = encode(state)
    return crc32(body).to_bytes(4) + body


def encode_log(items: dict[bytes, bytes]) -> bytes:
    """The log is a map without its header, so that the server can append to it."""
    return encode(items)[1 if len(items) < 2**4 else 3 if len(items) < 2**16 else 5 :]


def read_state(bins: Bins) -> State:
    """Decode a thread record's state. That of a deleted thread is empty."""
    check_format(bins)
    sealed = bins.get("state")
    if sealed is None and "root" not in bins and "log" not in bins:
        return State()
    if not (isinstance(sealed, bytes) and crc32(sealed[4:]).to_bytes(4) == sealed[:4]):
        raise damaged("its record fails its checksum")
    return decode(STATE, sealed[4:])


def read_snapshot(
    key: bytes, bins: Bins, expires: int, parts_of: Callable[[bytes, int], Parts]
) -> Snapshot:
    state = read_state(bins)
    root, log, tip = bins.get("root", b""), bins.get("log", b""), bins.get("tip")
    tags, hold = bins.get("tags", []), bins.get("hold", 0)
    if not (
        isinstance(root, bytes)
        and isinstance(log, bytes)
        and isinstance(tip, int)
        and isinstance(tags, list)
        and isinstance(hold, int)
        and crc32(log, crc32(root)) == state.checksum
    ):
        raise damaged("its record fails its checksum")
    items = decode(LOG, _MSGPACK_MAP + state.log_entries.to_bytes(4) + log)
    tree = Tree(parts_of(key, state.life), decode(ROOT, root) if root else (), items)
    return Snapshot(key, tip, state, tree, len(log), tags, expires, hold)
