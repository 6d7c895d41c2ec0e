"""Sparing the stock serializer a conversation's old messages, on which it spends most of a turn.

The cache keeps each message's bytes. A save reuses them if they match the message's present
fields, so an edit in place is seen. A load builds a new message straight from them, once the
serializer has been seen to make exactly that of the same bytes. All else goes to the serializer.
"""

from collections.abc import Iterable
from hashlib import sha256
from itertools import zip_longest
from operator import attrgetter
from typing import Any, Literal, Self

import msgspec
import ormsgpack
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec.msgpack import Decoder, Ext, encode

from langgraph_aerospike.compat import EXT_PYDANTIC_V2, is_unmodified
from langgraph_aerospike.storage import Cache

# Exact classes: a subclass can serialize from more than its fields.
_STOCK_MESSAGES: dict[type[BaseMessage], tuple[str, str]] = {
    kind: (kind.__module__, kind.__name__)
    for kind in (AIMessage, HumanMessage, SystemMessage, ToolMessage)
}
_BY_NAME = {kind.__name__: kind for kind in _STOCK_MESSAGES}
_new, _assign = object.__new__, object.__setattr__
_id_of = attrgetter("id")
_IDS_IN_KEY = 8
_OVERHEAD_OF_ONE = 150
# A larger conversation leaves the room to its chunks, which would have to be fetched again.
_SHARE_OF_CACHE = 0.25
# With these, anything but plain data fails to pack, so no two contents pack alike.
_PLAIN_DATA_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


class _Fields(msgspec.Struct):
    """The one field of a stored message that is needed to find its conversation."""

    id: str | None


_ITEMS = Decoder(list[Ext])
_ID = Decoder(
    tuple[str, Literal["AIMessage", "HumanMessage", "SystemMessage", "ToolMessage"], _Fields, str]
)


class _Known(msgspec.Struct, gc=False):
    """A message's stored bytes, and whether a load may build it straight from them."""

    stored: Ext
    body: bytes
    """What is inside `stored`, or empty if that is not a model."""
    loads: int = 0
    can_be_built: bool = False

    @classmethod
    def of(cls, stored: Ext) -> Self:
        return cls(stored, bytes(stored.data) if stored.code == EXT_PYDANTIC_V2 else b"")


def dumps(serde: SerializerProtocol, cache: Cache, value: list[Any]) -> tuple[str, bytes]:
    """Return exactly what `serde.dumps_typed(value)` would."""
    messages = value.copy()
    if not (
        len(messages) >= _IDS_IN_KEY
        and cache.size
        and is_unmodified(serde)
        and _STOCK_MESSAGES.keys() >= set(map(type, messages))
    ):
        return serde.dumps_typed(value)
    key = _key(map(_id_of, messages[:_IDS_IN_KEY]))
    known: list[Any] = [
        old if old and old.body == _packed(message) else None
        for message, old in zip_longest(messages, (cache.get(key) or [])[: len(messages)])
    ]
    changed = [at for at, old in enumerate(known) if not old]
    kind, data = serde.dumps_typed([messages[at] for at in changed])
    if kind != "msgpack":
        return serde.dumps_typed(value)
    for at, stored in zip(changed, _ITEMS.decode(data), strict=True):
        known[at] = _Known.of(stored)
    del data  # It can be huge.
    data = encode([one.stored for one in known])
    if len(data) < cache.size * _SHARE_OF_CACHE:
        cache.put(key, known, len(data) + _OVERHEAD_OF_ONE * len(known))
    return kind, data


def loads(serde: SerializerProtocol, cache: Cache, kind: str, data: bytes) -> Any:
    """Return exactly what `serde.loads_typed((kind, data))` would."""
    if not (
        kind == "msgpack" and len(data) < cache.size * _SHARE_OF_CACHE and is_unmodified(serde)
    ):
        return serde.loads_typed((kind, data))
    try:
        items = _ITEMS.decode(data)
        key = _key(_ID.decode(items[at].data)[2].id for at in range(_IDS_IN_KEY))
    except (ValueError, IndexError):
        # Not a conversation, or a short one.
        return serde.loads_typed((kind, data))
    before = cache.get(key) or []
    known = [
        old if old and old.stored == stored else _Known.of(stored)
        for stored, old in zip_longest(items, before[: len(items)])
    ]
    messages: list[Any] = [_built(one.body) if one.can_be_built else None for one in known]
    if others := [at for at, message in enumerate(messages) if message is None]:
        rest = data if len(others) == len(items) else encode([items[at] for at in others])
        for at, message in zip(others, serde.loads_typed((kind, rest)), strict=True):
            messages[at] = message
            _note_load(known[at], message)
        # The end of a longer version is kept, so that loading an old checkpoint does not evict it.
        known += before[len(items) :]
        beyond = sum(len(one.body) for one in known[len(items) :])
        cache.put(key, known, len(data) + _OVERHEAD_OF_ONE * len(known) + beyond)
    return messages


def _key(first_ids: Iterable[object]) -> bytes:
    """Return a conversation's cache key. What is found there is always compared before use."""
    return b"messages" + sha256(ascii([*first_ids]).encode()).digest()


def _note_load(known: _Known, loaded: Any) -> None:
    known.loads += 1
    # The check costs half a load, and a process may load a conversation only once.
    if known.loads == 2 and type(loaded) in _STOCK_MESSAGES and _packed(loaded) == known.body:
        known.can_be_built = _built(known.body).__getstate__() == loaded.__getstate__()


def _packed(message: BaseMessage) -> bytes | None:
    """Pack a message of plain data as the serializer is expected to. This is only compared."""
    fields, extra = message.__dict__, message.__pydantic_extra__
    module, name = _STOCK_MESSAGES[type(message)]
    whole = [module, name, fields | extra if extra else fields, "model_validate_json"]
    try:
        # Naming `option` would double the time that this takes.
        return ormsgpack.packb(whole, None, _PLAIN_DATA_ONLY)
    except ormsgpack.MsgpackEncodeError:
        return None


def _built(body: bytes) -> BaseMessage:
    """Make a message of its stored fields without validating them again, as unpickling does."""
    _, name, fields, _ = ormsgpack.unpackb(body)
    message = _new(_BY_NAME[name])
    _assign(message, "__dict__", fields)
    _assign(message, "__pydantic_fields_set__", {*fields})
    _assign(message, "__pydantic_extra__", {})
    _assign(message, "__pydantic_private__", None)
    return message
