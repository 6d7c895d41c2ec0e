"""Serializing a conversation without serializing its old messages again.

The stock serializer spends most of a chat turn on them. So the bytes that it last wrote or read
for a conversation are kept, and serve as far as they spell out the messages' present content.
That is checked each time, field by field and never by identity, so an edit in place is seen.
"""

from hashlib import sha256
from typing import Any

import ormsgpack
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import EXT_PYDANTIC_V2, JsonPlusSerializer

from langgraph_aerospike.storage.cache import Cache

# Exact classes: a subclass can serialize from more than its fields.
_STOCK_MESSAGES = {
    kind: (kind.__module__, kind.__name__)
    for kind in (AIMessage, HumanMessage, SystemMessage, ToolMessage)
}
_SLICE = 8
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
    if not (key := _key(serde, cache, messages)):
        return serde.dumps_typed(value)
    length, known = cache.get(key) or (0, b"")
    start = end = len(_header(length))
    count = 0
    while count + _SLICE <= min(length, len(messages)):
        if not (size := _size_if_at(serde, messages[count : count + _SLICE], known, end)):
            break
        count, end = count + _SLICE, end + size
    kind, data = serde.dumps_typed(messages[count:])
    if kind != "msgpack":
        return serde.dumps_typed(value)
    if count:
        added = memoryview(data)[len(_header(len(messages) - count)) :]
        data = b"".join([_header(len(messages)), memoryview(known)[start:end], added])
    cache.put(key, (len(messages), data), len(data))
    return kind, data


def remember(serde: SerializerProtocol, cache: Cache, loaded: list[Any], data: bytes) -> None:
    """Keep the bytes that a list was just loaded from, for its next version."""
    if key := _key(serde, cache, loaded):
        cache.put(key, (len(loaded), data), len(data))


def _key(serde: SerializerProtocol, cache: Cache, messages: list[Any]) -> bytes | None:
    """Say where to look for a conversation's bytes, if any may be used. It proves nothing."""
    if (
        len(messages) >= _SLICE
        and type(serde) is JsonPlusSerializer
        and "dumps_typed" not in vars(serde)
        and _STOCK_MESSAGES.keys() >= set(map(type, messages))
        and cache.size
    ):
        ids = ascii([message.id for message in messages[:_SLICE]])
        return b"messages" + sha256(ids.encode()).digest()
    return None


def _size_if_at(serde: SerializerProtocol, some: list[Any], known: bytes, offset: int) -> int:
    """Return how many bytes the messages take, if `known` has them at the offset, or else 0."""
    packed = _spelled(some)
    # From 1, because a slice's header is one byte.
    if not (packed and known.startswith(memoryview(packed)[1:], offset)):
        kind, packed = serde.dumps_typed(some)
        if not (kind == "msgpack" and known.startswith(packed[1:], offset)):
            return 0
    return len(packed) - 1


def _spelled(some: list[Any]) -> bytes | None:
    """Pack messages of plain data as the serializer is expected to. This is only compared."""
    packed = []
    try:
        for message in some:
            fields, extra = message.__dict__, message.__pydantic_extra__
            module, name = _STOCK_MESSAGES[type(message)]
            whole = [module, name, fields | extra if extra else fields, "model_validate_json"]
            # Naming `option` would double the time that this loop takes.
            data = ormsgpack.packb(whole, None, _PLAIN_DATA_ONLY)
            packed.append(ormsgpack.Ext(EXT_PYDANTIC_V2, data))
    except ormsgpack.MsgpackEncodeError:
        return None
    return ormsgpack.packb(packed)


def _header(length: int) -> bytes:
    """Return the bytes with which MessagePack begins a list of this length."""
    if length < 2**4:
        return bytes([0x90 + length])
    return b"\xdc" + length.to_bytes(2) if length < 2**16 else b"\xdd" + length.to_bytes(4)
