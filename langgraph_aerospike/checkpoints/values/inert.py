"""A serde that reads stored values as plain data. It imports and builds nothing they name."""

import json
from collections.abc import Callable
from datetime import date, time, timedelta
from hashlib import sha256
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID

import ormsgpack

from langgraph_aerospike import compat
from langgraph_aerospike.credentials import HIDDEN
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
    if name in ("set", "frozenset"):
        return sorted(payload, key=repr)
    if name.startswith("Secret"):
        return _Secret.of(content)
    if as_text := _TEXT_OF.get((module.partition(".")[0], name)):
        return as_text(payload)
    return payload


class _Secret(str):
    """Prints as a placeholder, and still differs from another secret."""

    _digest: bytes

    @classmethod
    def of(cls, content: bytes) -> "_Secret":
        secret = cls(HIDDEN)
        secret._digest = sha256(content).digest()
        return secret

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Secret) and self._digest == other._digest

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._digest)


def _time_of_day(fields: dict[str, Any]) -> str:
    clock = time(fields["hour"], fields["minute"], fields["second"], fields["microsecond"])
    return f"{clock} {fields['tzinfo'] or ''}".rstrip()


def _zone(arguments: list[Any]) -> str:
    offset, *name = arguments
    return str(name[0]) if name else "UTC" if offset == "0:00:00" else f"UTC offset {offset}"


# The standard types that are stored as their constructors' arguments.
_TEXT_OF: dict[tuple[str, str], Callable[[Any], str]] = {
    ("uuid", "UUID"): lambda digits: str(UUID(digits)),
    ("datetime", "date"): lambda numbers: str(date(*numbers)),
    ("datetime", "time"): _time_of_day,
    ("datetime", "timedelta"): lambda numbers: str(timedelta(*numbers)),
    ("datetime", "timezone"): _zone,
    ("pathlib", "PosixPath"): lambda parts: str(PurePosixPath(*parts)),
    ("pathlib", "WindowsPath"): lambda parts: str(PureWindowsPath(*parts)),
    ("re", "compile"): lambda arguments: f"re.compile({arguments[0]!r}, {arguments[1]})",
}
