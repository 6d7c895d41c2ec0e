"""What storage has to know of the room above."""

from typing import NamedTuple

from langgraph_aerospike.storage.usage import References


class Schema(NamedTuple):
    """One kind of map: threads, or namespaces of memories."""

    noun: str
    """What errors call one of the maps."""
    references: References
    log_size: int
    """The most bytes of log, as stored, and below 64 KiB. The server rewrites them all at each
    commit, so a longer log costs more bytes, and a shorter one more folds."""
