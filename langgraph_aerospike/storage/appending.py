"""The ordinary step, committed without a transaction. That saves it 2 percent.

A save is *plain* if all it does is add one small, new item. Plain saves to a thread that this
process saw last become one guarded append to the log. This must leave exactly what a transaction
would, so it gives way to one at anything else.
"""

import time
from collections.abc import Iterable
from contextvars import Context
from typing import Protocol
from zlib import crc32

from msgspec.structs import replace

from langgraph_aerospike.engines.protocol import FOREVER, Guard
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.storage import expiry, transaction
from langgraph_aerospike.storage.format import Checkpoint, Item, State, encode
from langgraph_aerospike.storage.snapshot import Snapshot, encode_log, seal
from langgraph_aerospike.storage.store import Store
from langgraph_aerospike.storage.tree import Tree


class Change(Protocol):
    def plain_item(self, base: Snapshot, state: State) -> tuple[bytes, Item] | None:
        """Return the key and item of a plain save, and note it in `state`. Otherwise `None`."""


def try_plain(
    store: Store, key: bytes, ttl: int | None, saves: Iterable[tuple[Context, Change]]
) -> bool:
    """Return whether the saves were committed. If not, a transaction has to do it."""
    base: Snapshot | None = store.cache.get(key)
    if not (base and base.tip and base.state.life) or base.hold:
        return False
    tree, newest, items = base.tree, base.newest, {}
    state = replace(base.state, ttl=ttl, updated=time.time())
    try:
        for context, change in saves:
            found = context.run(change.plain_item, base, state)
            if not found or found[0] in items or tree.get(found[0]):
                return False
            items[found[0]] = stored = encode(found[1])
            if type(found[1]) is Checkpoint:
                newest = (stored, found[1])
    except UnreadableError:
        # The snapshot may be stale. The transaction reads afresh, and raises if this was real.
        return False
    tail = encode_log(items)
    size, ttl = base.log_size + len(tail), None if state.pinned else ttl
    is_same_minute = state.updated // 60 == base.state.updated // 60
    if not (size <= transaction.LOG_SIZE and is_same_minute and expiry.suits(state.lease, ttl)):
        return False
    state.log_entries += len(items)
    state.checksum = crc32(tail, state.checksum)
    tip, ttl = transaction.random_id(), ttl or FOREVER
    bins, guard = {"tip": tip, "state": seal(state)}, Guard("tip", base.tip)
    if not store.engine.swap(store.layout.threads, key, guard, bins, {"log": tail}, ttl):
        store.forget(key)
        return False
    tree, expires = Tree(tree.parts, tree.root, tree.log | items), transaction.expiry_time(ttl)
    store.remember(Snapshot(key, tip, state, tree, size, base.tags, expires, 0, newest))
    return True
