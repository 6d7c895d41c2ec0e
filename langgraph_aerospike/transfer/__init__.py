"""Moving threads and memories in and out. Start reading at `threads.py` or `memories.py`."""

from langgraph_aerospike.transfer.memories import (
    MemoryMove,
    back_up,
    copy_memories,
    import_memories,
    move_out,
)
from langgraph_aerospike.transfer.serdes import verbatim
from langgraph_aerospike.transfer.sources.aerospike import AerospikeSource
from langgraph_aerospike.transfer.sources.savers import OwnSource, Source, source_of_saver
from langgraph_aerospike.transfer.sources.sqlite import SqliteSource
from langgraph_aerospike.transfer.sources.stores import (
    MemorySource,
    has_table,
    kinds_of,
    memories_in_set,
    memories_in_store,
    memories_in_tables,
)
from langgraph_aerospike.transfer.threads import ThreadMove, export_threads, import_threads

__all__ = [
    "AerospikeSource",
    "MemoryMove",
    "MemorySource",
    "OwnSource",
    "Source",
    "SqliteSource",
    "ThreadMove",
    "back_up",
    "copy_memories",
    "export_threads",
    "has_table",
    "import_memories",
    "import_threads",
    "kinds_of",
    "memories_in_set",
    "memories_in_store",
    "memories_in_tables",
    "move_out",
    "source_of_saver",
    "verbatim",
]
