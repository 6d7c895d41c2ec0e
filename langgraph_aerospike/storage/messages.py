"""Serializing a conversation without serializing its old messages again.

The stock serializer spends most of a chat turn on them. Its bytes for each message are
kept under the message's whole content, never its identity, so an edit in place is seen.
"""

from typing import Any

import ormsgpack
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike.storage.cache import Cache

# Exact classes: a subclass can serialize from more than its fields.
_STOCK_MESSAGES = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})
_WORTHWHILE_LENGTH = 8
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
    pieces = [ormsgpack.packb([None] * len(messages))[: -len(messages)]]
    for message in messages:
        content = _content_of(message)
        piece = cache.get(content) if content else None
        if piece is None:
            kind, piece = serde.dumps_typed(message)
            if kind != "msgpack":
                return serde.dumps_typed(value)
            # The next step may have edited the message just now.
            if content and content == _content_of(message):
                cache.put(content, piece, len(content) + len(piece))
        pieces.append(piece)
    return "msgpack", b"".join(pieces)


def _content_of(message: Any) -> bytes | None:
    fields = [type(message).__name__, message.__dict__, message.__pydantic_extra__]
    try:
        return ormsgpack.packb(fields, option=_PLAIN_DATA_ONLY)
    except ormsgpack.MsgpackEncodeError:
        return None
