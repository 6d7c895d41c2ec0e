"""What storage has to know of the room above."""

from typing import NamedTuple

from langgraph_aerospike.storage.usage import References


class Schema(NamedTuple):
    """One kind of map: threads, or namespaces of memories."""

    noun: str
    """What errors call one of the maps."""
    references: References
    least_log: int = 0
    """Bytes of items that the log takes however badly they compress. Below 64 KiB."""
