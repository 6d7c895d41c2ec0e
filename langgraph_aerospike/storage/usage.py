"""Which parts a thread uses. Renewing and freeing both start from that."""

from collections.abc import Callable, Iterable
from itertools import chain

from langgraph_aerospike.storage import chunks
from langgraph_aerospike.storage.format import Value
from langgraph_aerospike.storage.snapshot import Snapshot, spilled_value

References = Callable[[bytes], tuple[Iterable[Value], Iterable[bytes]]]
"""Takes an item, and returns the values and the run markers that it refers to.

The room above supplies it, because only that room can decode an item.
"""

_LEAVES_AT_ONCE = 64


class PartsInUse:
    """Gathers the names of parts. A second call looks only at the pages that are new."""

    def __init__(self, references: References) -> None:
        self.names: set[bytes] = set()
        self.runs: set[bytes] = set()
        """Those of the names that are run markers."""
        self._references = references

    def add(self, thread: Snapshot) -> Snapshot:
        header, parts = thread.header, thread.parts
        self.names |= chunks.names_in(parts, [header.metadata] if header.metadata else [])
        self.runs |= {header.run} - {b""}
        self._add_items(thread, thread.tree.log.values())
        leaves: list[bytes] = []
        level = thread.tree.root
        # Branches are read first, before a busy writer can replace them. Leaves mostly stay.
        while level:
            leaves += [c.name for c in level if not c.height and c.name not in self.names]
            branches = [child.name for child in level if child.height]
            level = tuple(child for page in parts.pages(branches) for child in page.children)
            self.names.update(branches)
        while some := leaves[-_LEAVES_AT_ONCE:]:
            pairs = (zip(page.keys, page.items, strict=True) for page in parts.pages(some))
            # What the log hides is never read again, and its chunks may be gone.
            self._add_items(thread, [i for key, i in chain(*pairs) if key not in thread.tree.log])
            self.names.update(some)
            del leaves[-_LEAVES_AT_ONCE:]
        self.names |= self.runs
        return thread

    def _add_items(self, thread: Snapshot, stored_items: Iterable[bytes]) -> None:
        values: list[Value] = []
        for stored in stored_items:
            own_values, runs = self._references(thread.item_of(stored))
            values += own_values
            values += filter(None, [spilled_value(stored)])
            self.runs.update(runs)
        self.names |= chunks.names_in(thread.parts, values)
