"""What one attempt at a change would write. A `Transaction` fills it in for a `Commit`."""

from collections.abc import Sequence
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace

from langgraph_aerospike.engines import KEEP
from langgraph_aerospike.storage.records.encryption import MasterKey
from langgraph_aerospike.storage.records.format import NEVER, Header
from langgraph_aerospike.storage.records.parts import Content
from langgraph_aerospike.storage.records.tree import Tree
from langgraph_aerospike.storage.snapshot import Snapshot


class Changes(Struct):
    """The difference between a snapshot and the next one."""

    base: Snapshot
    view: Snapshot
    """The map with the items that are staged so far."""
    header: Header
    lock: Sequence[int]
    deleted_at: float
    is_half_deleted: bool
    ttl: int = KEEP
    valid_until: int = NEVER
    """The last second in which the commit may be sent."""
    items: dict[bytes, bytes] = field(default_factory=dict)
    replaces_all: bool = False
    """Whether `items` become the whole map."""
    folds: bool = False
    """Whether to fold the log even if it has room."""
    chunks: dict[bytes, Content] = field(default_factory=dict)
    markers: set[bytes] = field(default_factory=set)
    borrowed: set[bytes] = field(default_factory=set)
    """Chunks to copy from another map."""
    freed: set[bytes] = field(default_factory=set)
    """Chunks to remove after the commit."""
    master: MasterKey | None = None
    """The application's key that the map is to move to."""
    changes_data_key: bool = False
    is_discarded: bool = False

    @classmethod
    def none_yet(cls, base: Snapshot) -> Self:
        header = replace(base.header)
        # Before the log is copied, because another OS thread may be reading the shelf.
        is_unread = base.has_unread_shelf
        tree = Tree(base.tree.parts, base.tree.root, base.tree.log.copy())
        view = Snapshot(
            base.key, None, header, tree, tickets=base.tickets, has_unread_shelf=is_unread
        )
        return cls(base, view, header, base.lock, base.deleted_at, base.is_half_deleted)

    @property
    def are_any(self) -> bool:
        base = self.base
        return not self.is_discarded and (
            bool(self.items or self.replaces_all or self.master or self.ttl != KEEP)
            or self.header != base.header
            or (self.lock, self.deleted_at) != (base.lock, base.deleted_at)
            or self.is_half_deleted != base.is_half_deleted
        )
