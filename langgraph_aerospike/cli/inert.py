"""A serde that reads stored values as plain data. It imports and builds nothing they name."""

import json
from hashlib import sha256
from typing import Any
from uuid import UUID

import ormsgpack

from langgraph_aerospike import compat
from langgraph_aerospike.errors import UsageError


class InertSerializer:
    """Reads what the stock serde wrote, and refuses to write."""

    decodes_items_alone = True
    """A list is nothing but its items, so a reader need only pass those that are new to it."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        raise UsageError("Writing state needs the application's serde. Pass --graph module:name.")

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, content = data
        if "+" in kind:
            raise UsageError("Encrypted values need the application's serde.")
        if kind == "msgpack":
            return _unpack(content)
        if kind == "json":
            return json.loads(content)
        if kind in ("bytes", "bytearray"):
            return content
        return None if kind == "null" else _unread(kind, content)


def _unread(kind: str, content: bytes) -> str:
    # The hash lets a diff tell two of them apart.
    return f"<{kind} {sha256(content).hexdigest()[:8]}, {len(content):,} bytes; needs --graph>"


def _unpack(content: bytes) -> Any:
    return ormsgpack.unpackb(content, ext_hook=_as_data, option=ormsgpack.OPT_NON_STR_KEYS)


def _as_data(code: int, content: bytes) -> Any:
    if code == compat.EXT_DELTA_SNAPSHOT:
        return compat.DeltaSnapshot(_unpack(content))
    if not compat.EXT_CONSTRUCTOR_SINGLE_ARG <= code <= compat.EXT_PYDANTIC_V2:
        return _unread("object", content)
    module, name, payload, *_ = _unpack(content)
    if (module, name) == ("langgraph.types", "Send"):
        return {"node": payload[0], "arg": payload[1]}
    if (module, name) == ("uuid", "UUID"):
        return str(UUID(payload))
    if name in ("set", "frozenset"):
        return sorted(payload, key=repr)
    return "<secret>" if name.startswith("Secret") else payload
