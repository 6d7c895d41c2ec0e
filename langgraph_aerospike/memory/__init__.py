"""Long-term memories: what the items of a map mean to LangGraph's store.

Each namespace is one map of `storage/`, so a memory and its vectors change in one commit.
`items.py` has the layout. Start reading at `memories.py`.
"""

from langgraph_aerospike.memory import requests
from langgraph_aerospike.memory.embedder import Embedder
from langgraph_aerospike.memory.filters import compile_filter
from langgraph_aerospike.memory.memories import PREFIX_SUFFIX, Memories
from langgraph_aerospike.memory.model import (
    SECOND,
    Dates,
    Labels,
    MemoryRequest,
    MemoryWrite,
    to_moment,
)
from langgraph_aerospike.memory.requests import checked_write
from langgraph_aerospike.memory.values import decode_value
from langgraph_aerospike.memory.vectors import dims_of, pack_vector

__all__ = [
    "PREFIX_SUFFIX",
    "SECOND",
    "Dates",
    "Embedder",
    "Labels",
    "Memories",
    "MemoryRequest",
    "MemoryWrite",
    "checked_write",
    "compile_filter",
    "decode_value",
    "dims_of",
    "pack_vector",
    "requests",
    "to_moment",
]
