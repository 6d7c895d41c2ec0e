"""Which parts a map uses. Renewing, freeing and sealing them anew all start from that."""

from collections.abc import Sequence
from typing import Self

from langgraph_aerospike.storage.records import chunks
from langgraph_aerospike.storage.records.format import Child, Value, spilled_value
from langgraph_aerospike.storage.records.shelf import TICKET_START
from langgraph_aerospike.storage.schema import References
from langgraph_aerospike.storage.snapshot import Snapshot


class PartsInUse:
    """Gathers the names of parts. A second call looks only at the leaves that are new."""

    def __init__(self, references: References) -> None:
        self.names: set[bytes] = set()
        self.markers: set[bytes] = set()
        """Those of the names that are markers."""
        self.snapshot: Snapshot
        """The last one that was added."""
        self._references = references

    def add(self, snapshot: Snapshot) -> Self:
        header, tree = snapshot.header, snapshot.tree
        self.snapshot = snapshot
        self.names |= chunks.names_in(tree.parts, [header.metadata] if header.metadata else [])
        self.markers |= {header.marker} - {b""}
        # A removed item refers to nothing, and nor does one on the shelf.
        self._add_items([i for i in tree.log.values() if i and not i.startswith(TICKET_START)])

        def unseen(children: Sequence[Child]) -> list[Child]:
            return [child for child in children if child.height or child.name not in self.names]

        for pages in tree.pages(unseen, to_the_end=True):
            pairs = (
                pair for page in pages.values() for pair in zip(page.keys, page.items, strict=True)
            )
            # What the log hides is never read again, and its chunks may be gone.
            self._add_items([item for key, item in pairs if key not in tree.log])
            self.names.update(pages)
        self.names |= self.markers
        return self

    def _add_items(self, stored: Sequence[bytes]) -> None:
        values: list[Value] = []
        for item in stored:
            # Those too large for a page are fetched one by one, which bounds the memory.
            spilled = spilled_value(item)
            values += [spilled] if spilled else []
            own_values, markers = self._references(
                self.snapshot.bytes_of(spilled) if spilled else item
            )
            values += own_values
            self.markers.update(markers)
        self.names |= chunks.names_in(self.snapshot.tree.parts, values)
