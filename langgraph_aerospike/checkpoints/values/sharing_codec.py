"""Decoding many checkpoints of one thread without decoding again what they have in common.

A value that a recent checkpoint also held is the same object, and so is each item of a list, such
as a message, that was seen before. The results are for reading only.
"""

from collections import ChainMap, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from itertools import compress, count
from operator import ne
from typing import Any, Self

from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import Raw, ValidationError
from msgspec.msgpack import Decoder, Ext, encode

from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.compat import EXT_DELTA_SNAPSHOT, DeltaSnapshot, is_unmodified
from langgraph_aerospike.storage import Snapshot, Value

_LIST_OR_OBJECT: Decoder[list[Raw] | Ext] = Decoder(list[Raw] | Ext)
_RECENT_LOADS = 4
_RECENT_LISTS = 8
# Numbers and single words are quicker to decode than to look up.
_SMALLEST_SHARED_ITEM = 16


@dataclass(frozen=True)
class SharingCodec(Codec):
    """A codec that neither fetches nor decodes a value that one of its last loaders had."""

    _recent: deque[dict[Value, Any]] = field(default_factory=lambda: deque(maxlen=_RECENT_LOADS))

    @classmethod
    def of(cls, codec: Codec) -> Self:
        serde = codec.serde
        if is_unmodified(serde) or getattr(serde, "decodes_items_alone", False):
            codec = replace(codec, serde=_ItemSharingSerde(serde))
        return cls(**vars(codec))

    def loader(
        self, snapshot: Snapshot | None, values: Collection[Value]
    ) -> Callable[[Value], Any]:
        known = ChainMap({}, *self._recent)
        decode = super().loader(snapshot, [value for value in values if value not in known])
        self._recent.appendleft(used := {})

        def load(value: Value) -> Any:
            found = used[value] = known[value] if value in known else decode(value)
            # A checkpoint's own dict is completed in place.
            return found.copy() if type(found) is dict else found

        return load


class _ItemSharingSerde:
    """Gives another serde only those items of a list that it has not decoded before."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self._serde = serde
        self._items: dict[bytes, Any] = {}
        self._lists: deque[tuple[list[Raw], list[Any]]] = deque(maxlen=_RECENT_LISTS)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self._serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, content = data
        try:
            stored = _LIST_OR_OBJECT.decode(content) if kind == "msgpack" else None
        except ValidationError:
            stored = None
        if isinstance(stored, Ext) and stored.code == EXT_DELTA_SNAPSHOT:
            return DeltaSnapshot(self.loads_typed((kind, bytes(stored.data))))
        if isinstance(stored, list) and 0 < len(stored) * _SMALLEST_SHARED_ITEM <= len(content):
            return self._list_of(stored)
        return self._serde.loads_typed(data)

    def _list_of(self, stored: list[Raw]) -> list[Any]:
        # Comparing with the list's last version is several times quicker than hashing each item.
        last, start = next((pair for pair in self._lists if pair[0][0] == stored[0]), ([], []))
        same = next(compress(count(), map(ne, last, stored)), min(len(last), len(stored)))
        rest = [bytes(item) for item in stored[same:]]
        if new := [item for item in rest if item not in self._items]:
            decoded = self._serde.loads_typed(("msgpack", encode([*map(Raw, new)])))
            self._items.update(zip(new, decoded, strict=True))
        found = start[:same] + [self._items[item] for item in rest]
        self._lists.appendleft((stored, found))
        return found
