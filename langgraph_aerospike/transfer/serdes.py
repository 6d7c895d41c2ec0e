"""Carrying values from one saver's serde to another's, without building their objects."""

from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike import compat
from langgraph_aerospike.errors import UsageError

_SAMPLE = {"sample": ["text", 1]}
_FOR_COMPARING = JsonPlusSerializer(pickle_fallback=True)


def is_stock(serde: SerializerProtocol) -> bool:
    inner = serde.serde if type(serde) is EncryptedSerializer else serde
    return type(inner) is JsonPlusSerializer


def are_interchangeable(one: SerializerProtocol, other: SerializerProtocol) -> bool:
    """Whether the second reads what the first writes, and would write the same kind of thing."""
    if one is other or type(one) is not type(other):
        return one is other
    written = one.dumps_typed(_SAMPLE)
    try:
        return written[0] == other.dumps_typed(_SAMPLE)[0] and other.loads_typed(written) == _SAMPLE
    except Exception:
        # Such as another key.
        return False


def verbatim(serde: SerializerProtocol) -> SerializerProtocol:
    """Return a stock serde that leaves objects as their bytes.

    The usual one turns an object whose class it cannot import into a plain dict, for good.
    """
    if isinstance(serde, EncryptedSerializer):
        return EncryptedSerializer(serde.cipher, verbatim(serde.serde))
    pickles = getattr(serde, "pickle_fallback", False)
    return compat.serde_with_hook(_keep_packed, pickle_fallback=pickles)


def _keep_packed(code: int, data: bytes) -> Any:
    if code == compat.EXT_TRANSCRIPT_REF:
        raise UsageError("transcripts cannot be imported")
    if code == compat.EXT_DELTA_SNAPSHOT:
        # The Postgres saver stores a snapshot in a way of its own, and knows it by its type.
        value = ormsgpack.unpackb(data, ext_hook=_keep_packed, option=ormsgpack.OPT_NON_STR_KEYS)
        return compat.DeltaSnapshot(value)
    return ormsgpack.Ext(code, data)


def as_bytes(value: Any) -> bytes:
    """Return bytes that differ for values that differ."""
    kind, data = _FOR_COMPARING.dumps_typed(value)
    return kind.encode() + data


def are_equal(one: Any, other: Any) -> bool:
    # Packed objects and NaN equal nothing, and equal sets can be written in two orders.
    return as_bytes(one) == as_bytes(other) or (one == other) is True
