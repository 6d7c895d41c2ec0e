"""Serializing a conversation without serializing its old messages again.

The stock serializer spends most of a chat turn on them. Its bytes for a conversation serve
any later list that begins with the same content. That is told by a hash of the messages'
whole content, never by their identity, so an edit in place is seen.
"""

from hashlib import sha256
from typing import TYPE_CHECKING, Any

import ormsgpack
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike.storage.cache import Cache

if TYPE_CHECKING:
    from _hashlib import HASH

# Exact classes: a subclass can serialize from more than its fields.
_STOCK_MESSAGES = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})
_WORTHWHILE_LENGTH = 8
_SLICE = 32
# With these, anything but plain data fails to pack, so no two contents pack alike.
_PLAIN_DATA_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


def dumps(serde: SerializerProtocol, cache: Cache, value: list[Any]) -> tuple[str, bytes]:
    """Return exactly what `serde.dumps_typed(value)` would."""
    messages = value.copy()
    if not (
        len(messages) >= _WORTHWHILE_LENGTH
        and type(serde) is JsonPlusSerializer
        and "dumps_typed" not in vars(serde)
        and _STOCK_MESSAGES.issuperset(map(type, messages))
        and cache.size
    ):
        return serde.dumps_typed(value)
    key = b"messages" + _hash(serde, messages[:_WORTHWHILE_LENGTH], sha256()).digest()
    count, digest, old_items = cache.get(key) or (0, b"", b"")
    old = _hash(serde, messages[:count], sha256())
    if old.digest() != digest:
        count, old = 0, sha256()
    added = messages[count:]
    digest = _hash(serde, added, old.copy()).digest()
    kind, data = serde.dumps_typed(added)
    if kind != "msgpack":
        return serde.dumps_typed(value)
    if count:
        data = b"".join([_header_of(messages), old_items, _items(data, added)])
    # The next step may have edited a message just now.
    if _hash(serde, added, old).digest() == digest:
        cache.put(key, (len(messages), digest, _items(data, messages)), len(data))
    return kind, data


def _hash(serde: SerializerProtocol, messages: list[Any], state: "HASH") -> "HASH":
    """Feed in each message's fields or, if they are not plain data, the serializer's bytes."""
    for start in range(0, len(messages), _SLICE):
        some = messages[start : start + _SLICE]
        fields = [[type(m).__name__, m.__dict__, m.__pydantic_extra__] for m in some]
        try:
            state.update(_items(ormsgpack.packb(fields, option=_PLAIN_DATA_ONLY), some))
        except ormsgpack.MsgpackEncodeError:
            if len(some) == 1:
                state.update(ormsgpack.packb(serde.dumps_typed(some[0])))
            else:
                for message in some:
                    _hash(serde, [message], state)
    return state


def _header_of(items: list[Any]) -> bytes:
    """Return the bytes with which MessagePack begins a list of this length."""
    return ormsgpack.packb([None] * len(items)).removesuffix(b"\xc0" * len(items))


def _items(packed: bytes, items: list[Any]) -> memoryview:
    return memoryview(packed)[len(_header_of(items)) :]
