"""Finding the parts that a thread uses, and freeing the rest.

An unused part may be an upload whose commit is on its way. So freeing raises the epoch
first. That fails every commit in flight, and their retries upload again under the new
epoch, which the removal's guard respects.
"""

from langgraph_aerospike.engines.protocol import Guard
from langgraph_aerospike.storage import chunks
from langgraph_aerospike.storage.format import ITEM, Value, decode, runs_in, values_in
from langgraph_aerospike.storage.layout import to_text
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.store import Store
from langgraph_aerospike.storage.transaction import Transaction

_LEAVES_AT_ONCE = 64


class Marker:
    """Gathers the names in use. A second call looks only at the pages that are new."""

    def __init__(self) -> None:
        self.names: set[bytes] = set()

    def mark(self, snapshot: Snapshot) -> Snapshot:
        state, parts = snapshot.state, snapshot.parts
        self.names |= chunks.names_in(parts, [state.metadata] if state.metadata else [])
        self.names |= {state.run} - {b""}
        self._mark_items(snapshot, list(snapshot.tree.log.values()))
        leaves: list[bytes] = []
        level = snapshot.tree.root
        # Branches first: a busy writer replaces those, and leaves mostly stay.
        while level:
            leaves += [c.name for c in level if not c.height and c.name not in self.names]
            branches = [child.name for child in level if child.height]
            level = tuple(child for page in parts.pages(branches) for child in page.children)
            self.names.update(branches)
        while some := leaves[-_LEAVES_AT_ONCE:]:
            self._mark_items(snapshot, [item for page in parts.pages(some) for item in page.items])
            self.names.update(some)
            del leaves[-_LEAVES_AT_ONCE:]
        return snapshot

    def _mark_items(self, snapshot: Snapshot, stored_items: list[bytes]) -> None:
        values: list[Value] = []
        for stored in stored_items:
            outer = decode(ITEM, stored)
            item = snapshot.unspill(outer)
            values += values_in(item)
            values += values_in(outer) if outer is not item else ()
            self.names |= runs_in(item)
        self.names |= chunks.names_in(snapshot.parts, values)


def collect(
    store: Store, key: bytes, *, dry_run: bool = False, even_without_record: bool = False
) -> int:
    """Free a thread's parts that are unused or of a dead life. Return how many."""
    engine, set_name = store.engine, store.layout.parts
    # Before the thread is read, so that a life that it does not name is over for good.
    records = engine.find(store.layout.parts_by_thread, key, ["life", "epoch"])
    if not records:
        return 0
    marker = Marker()
    snapshot = store.read(key, marker.mark)
    if snapshot.tip is None and not even_without_record:
        # Deletion leaves a marker. So the thread has expired, as its parts will, or else the
        # nodes with its record are away, and it will need them when they return.
        return 0
    life = snapshot.state.life
    dead = [record.key for record in records if record.bins.get("life") != life]
    unused = {record.key for record in records if record.bins.get("life") == life}
    unused -= set(map(snapshot.parts.key, marker.names))
    if dry_run:
        return len(dead) + len(unused)
    freed = engine.remove_many(set_name, dead)
    if unused:

        def next_epoch(txn: Transaction) -> int:
            if txn.base.state.life != life:
                return 0
            txn.state.epoch += 1
            return txn.state.epoch

        epoch = store.change(to_text(snapshot.state.thread_id), next_epoch)
        store.read(key, marker.mark)
        unused -= set(map(snapshot.parts.key, marker.names))
        freed += engine.remove_many(set_name, list(unused), Guard("epoch", epoch - 1))
    return freed
