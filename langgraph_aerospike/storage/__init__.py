"""Named, ordered maps of bytes, on any engine. docs/architecture.md has the picture.

A map's newest items sit in a log inside its *map record*, the only record that ever changes. Older
items and large values sit in immutable *parts*. A change uploads its parts and then swaps the map
record, so it is seen whole or not at all. This room does not know what the items mean.

`Database.read` gives a `Snapshot`, and `Database.update` a `Transaction`. Start at `maps.py`.
"""

from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.index import Index, Listed, distinct
from langgraph_aerospike.storage.locks import Claim, Locks
from langgraph_aerospike.storage.maps import NotYetError
from langgraph_aerospike.storage.orders import KeyRange, OrderedIndex
from langgraph_aerospike.storage.queue import LARGEST_GROUP, CommitQueue, Groups, QueuedChange
from langgraph_aerospike.storage.records.cache import Cache
from langgraph_aerospike.storage.records.chunks import (
    LARGEST_CHUNK,
    LARGEST_INLINE,
    LARGEST_REPEATED_INLINE,
    loose_size,
)
from langgraph_aerospike.storage.records.encryption import KEY_SIZE
from langgraph_aerospike.storage.records.format import (
    LARGEST_VALUE,
    NEVER,
    Count,
    DamagedError,
    Header,
    Value,
    damaged,
    decode,
    encode,
    locate,
)
from langgraph_aerospike.storage.records.keys import Layout, to_bytes, to_text
from langgraph_aerospike.storage.records.parts import MissingPartError
from langgraph_aerospike.storage.records.tree import Span
from langgraph_aerospike.storage.schema import Order, Schema
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction

__all__ = [
    "KEY_SIZE",
    "LARGEST_CHUNK",
    "LARGEST_GROUP",
    "LARGEST_INLINE",
    "LARGEST_REPEATED_INLINE",
    "LARGEST_VALUE",
    "NEVER",
    "Cache",
    "Claim",
    "CommitQueue",
    "Count",
    "DamagedError",
    "Database",
    "Groups",
    "Header",
    "Index",
    "KeyRange",
    "Layout",
    "Listed",
    "Locks",
    "MissingPartError",
    "NotYetError",
    "Order",
    "OrderedIndex",
    "QueuedChange",
    "Schema",
    "Snapshot",
    "Span",
    "Transaction",
    "Value",
    "damaged",
    "decode",
    "distinct",
    "encode",
    "locate",
    "loose_size",
    "to_bytes",
    "to_text",
]
