"""A memory's value as JSON. What JSON would change is refused, and a tuple becomes a list."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.storage import damaged

_DEEPEST = 100
_LARGEST_INTEGER = 10**4000
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def plain(value: object, place: str, depth: int = 0, *, is_filter: bool = False) -> Any:
    """Return a copy that holds only JSON's own types. `place` names it in an error.

    A filter may also hold infinity, which is a natural end for an open range.
    """
    if isinstance(value, str):
        # Not `str()`, which gives the name of an enum's member.
        return str.__str__(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int) and abs(value) < _LARGEST_INTEGER:
        return int(value)
    if isinstance(value, float) and (math.isfinite(value) or (is_filter and math.isinf(value))):
        return float(value)
    if depth > _DEEPEST:
        raise UsageError(f"{place[:60]}... contains itself, or is over {_DEEPEST} levels deep.")
    inner = partial(plain, depth=depth + 1, is_filter=is_filter)
    if isinstance(value, list | tuple):
        return [inner(member, f"{place}[]") for member in value]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise UsageError(f"{place} has the key {key!r}. JSON's keys are text: use str().")
        return {str.__str__(k): inner(v, f"{place}[{k!r}]") for k, v in value.items()}
    what = value if isinstance(value, float) else f"this {type(value).__name__}"
    raise UsageError(
        f"JSON cannot hold {what}, at {place}. Convert it first, for instance with "
        'str(), isoformat() or model_dump(mode="json").'
    )


def encode(value: dict[str, Any]) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        raise UsageError(
            "The value has half of a surrogate pair, which is no character. "
            'Remove it with text.encode(errors="replace").decode().'
        ) from None


def decode_value(data: bytes) -> dict[str, Any]:
    try:
        return _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(f"a value does not decode ({error})") from error
