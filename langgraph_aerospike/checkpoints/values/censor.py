"""Taking a text out of one serialized value.

It works on the stock serializer's bytes, so it builds none of the application's objects, and what
does not hold the text stays exactly as it is. Three things can happen where the text is found:

- In ordinary text it is replaced.
- In a name that gives the value its shape, such as a class, a field or a role, it is left.
- Anywhere else, replacing it could break the thread and leaving it would leak, so that is refused.
  A short match inside an id, a date or a picture's base64 is taken for chance, and left.
"""

import json
import re
import unicodedata
from collections.abc import Collection
from typing import Any, Literal

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from msgspec.msgpack import Ext, decode, encode

from langgraph_aerospike import compat
from langgraph_aerospike.errors import ConflictError

Serialized = tuple[str, bytes]
_Inside = Literal["data", "message", "counts"]

_GENERATED_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_BASE64 = re.compile(r"(data:[^,]*,)?[\w+/=-]{256,}", re.ASCII)
_LONGER_THAN_CHANCE = 8
_IDS = frozenset({"id", "tool_call_id", "tool_use_id", "call_id"})
_ROLE_FIELDS = frozenset({"type", "role", "status"})
_ROLE = re.compile(r"[A-Za-z_-]{1,40}")
_COUNTS = frozenset({"usage_metadata", "response_metadata", "index"})
"""The fields of a message whose numbers are the provider's."""
_ROLES = ("user", "human", "assistant", "ai", "system", "developer", "tool")
_ARGUMENTS = frozenset({"args", "input", "arguments", "artifact"})
"""The fields of a message that hold the application's own data."""
_HOLDERS_OF_TEXT = frozenset({"set", "frozenset", "deque", "SecretStr", "SecretBytes"})


class UnsafeRedactionError(ConflictError):
    """The text may be in a place that cannot be rewritten. The message says what kind it is."""


def pattern_of(text: str) -> re.Pattern[str]:
    """Match a text also as it is escaped in JSON, and in an error's `repr`."""
    forms = {text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
    quoted = {q for f in forms for q in (json.dumps(f), json.dumps(f, ensure_ascii=False), repr(f))}
    forms |= {q[1:-1] for q in quoted} | {repr(f'"{form}')[2:-1] for form in forms}
    return re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))))


class Censor:
    """Rewrites values. It remembers each object, since a thread repeats its messages often."""

    def __init__(self, pattern: re.Pattern[str], replacement: str) -> None:
        self._pattern = pattern
        self._replacement = replacement
        self._objects: dict[tuple[int, bytes], Ext] = {}

    def rewrite(
        self, serde: SerializerProtocol, value: Serialized, kept: Collection[str] = ()
    ) -> Serialized | None:
        """Return the new value, or `None` if it stays. `kept` are keys at its top to pass over."""
        kind, data = value
        if "+" in kind and isinstance(serde, EncryptedSerializer):
            kind, cipher = kind.split("+", 1)
            new = self.rewrite(serde.serde, (kind, serde.cipher.decrypt(cipher, data)), kept)
            if new is None:
                return None
            cipher, sealed = serde.cipher.encrypt(new[1])
            return f"{new[0]}+{cipher}", sealed
        if kind in ("msgpack", "json"):
            old = decode(data) if kind == "msgpack" else json.loads(data)
            is_partly_kept = kept and isinstance(old, dict)
            tree = self._mapping(old, kept) if is_partly_kept else self._any(old)
            if tree is old:
                return None
            return kind, encode(tree) if kind == "msgpack" else json.dumps(tree).encode()
        if kind in ("null", "bytes", "bytearray"):
            return None if (raw := self._bytes(data)) is data else (kind, raw)
        if kind == "pickle":
            self._refuse_any(data.decode(errors="replace"), "a pickled object")
            return None
        return self._through_objects(serde, value, kept)

    def refuse_in_id(self, text: str, what: str) -> None:
        if not all(map(_is_chance, self._pattern.finditer(text))):
            raise UnsafeRedactionError(f"the text is in {what}, which must stay as it is")

    def _through_objects(
        self, serde: SerializerProtocol, value: Serialized, kept: Collection[str]
    ) -> Serialized | None:
        """Another serde's bytes mean nothing here, but its objects mostly fit the stock one."""
        stock = JsonPlusSerializer()
        try:
            plain = stock.dumps_typed(serde.loads_typed(value))
        except Exception as error:
            raise UnsafeRedactionError(
                f"a value of type {value[0]!r} cannot be searched ({type(error).__name__}). Use "
                "the serde that wrote it, which the command takes from --graph"
            ) from None
        new = self.rewrite(stock, plain, kept)
        return new and serde.dumps_typed(stock.loads_typed(new))

    def _any(self, tree: Any, inside: _Inside = "data") -> Any:
        """Return the tree itself if nothing in it changes."""
        if isinstance(tree, str):
            return self._text(tree)
        if isinstance(tree, Ext):
            known = (tree.code, bytes(tree.data))
            if known not in self._objects:
                self._objects[known] = self._object(tree)
            return tree if self._objects[known] == tree else self._objects[known]
        if isinstance(tree, list):
            is_said = len(tree) == 2 and tree[0] in _ROLES
            new = tree[:is_said] + [self._any(i, inside) for i in tree[is_said:]]
            return tree if all(a is b for a, b in zip(new, tree, strict=True)) else new
        if isinstance(tree, dict):
            is_message = "content" in tree and ("role" in tree or tree.get("type") in _ROLES)
            if inside == "data":
                return self._message(tree, "message") if is_message else self._mapping(tree)
            return self._message(tree, inside)
        if isinstance(tree, bytes):
            return self._bytes(tree)
        is_number = isinstance(tree, int | float) and not isinstance(tree, bool)
        return self._number(tree) if is_number and inside != "counts" else tree

    def _text(self, text: str) -> str:
        if not self._pattern.search(text):
            return text
        is_base64 = _BASE64.fullmatch(text)
        new = self._pattern.sub(
            lambda m: m[0] if not m[0] or (is_base64 and _is_chance(m)) else self._replacement, text
        )
        return text if new == text else new

    def _bytes(self, data: bytes) -> bytes:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            self._refuse_any(data.decode(errors="replace"), "binary data")
            return data
        return data if (new := self._text(text)) is text else new.encode()

    def _number(self, number: float) -> float:
        if not self._pattern.fullmatch(str(number).removesuffix(".0")):
            return number
        if not re.fullmatch(r"[0-9]{1,18}", self._replacement):
            raise UnsafeRedactionError(
                "the text is stored as a number, which no text can stand for. Give a "
                'replacement of digits, such as "0"'
            )
        new = type(number)(self._replacement)
        return number if new == number else new

    def _mapping(self, tree: dict[Any, Any], kept: Collection[str] = ()) -> dict[Any, Any]:
        for key in tree.keys() - kept:
            self._refuse_any(str(key), "the key of a dict")
        return self._fields(tree, kept)

    def _fields(self, tree: dict[Any, Any], kept: Collection[str] = ()) -> dict[Any, Any]:
        return _if_changed(tree, {k: v if k in kept else self._any(v) for k, v in tree.items()})

    def _message(self, tree: dict[Any, Any], inside: _Inside) -> dict[Any, Any]:
        """Rewrite a message or a part of one, such as a block of content or a tool call."""
        new = {}
        for key, value in tree.items():
            self.refuse_in_id(str(key), "the key of a dict")
            names_tool = key == "name" and not _ARGUMENTS.isdisjoint(tree)
            if isinstance(value, str) and (key in _IDS or names_tool):
                self.refuse_in_id(value, "the id of a message or a tool call")
            elif key in _ARGUMENTS:
                value = self._any(value)
            elif not (key in _ROLE_FIELDS and isinstance(value, str) and _ROLE.fullmatch(value)):
                value = self._any(value, "counts" if key in _COUNTS else inside)
            new[key] = value
        return _if_changed(tree, new)

    def _object(self, stored: Ext) -> Ext:
        body = decode(stored.data)
        if stored.code == compat.EXT_DELTA_SNAPSHOT:
            return stored if (new := self._any(body)) is body else Ext(stored.code, encode(new))
        if stored.code > compat.EXT_PYDANTIC_V2:
            self.refuse_in_id(bytes(stored.data).decode(errors="replace"), "an array")
            return stored
        module, name, old, *rest = body
        if isinstance(old, dict) and module.startswith("langchain_core.messages"):
            new = self._message(old, "message")
        elif isinstance(old, dict) and module != "datetime":
            new = self._fields(old, ["id"] if module == "langgraph.types" else ())
        elif (module, name) == ("langgraph.types", "Send"):
            new = old if (arg := self._any(old[1])) is old[1] else [old[0], arg, *old[2:]]
        elif name in _HOLDERS_OF_TEXT or module.startswith("pathlib"):
            new = self._any(old)
        else:
            # Such as a date, a decimal or an enum, which only some texts can make.
            new = old
            self.refuse_in_id(str(old), f"a {name}")
        return stored if new is old else Ext(stored.code, encode([module, name, new, *rest]))

    def _refuse_any(self, text: str, what: str) -> None:
        if not all(map(_is_in_generated_id, self._pattern.finditer(text))):
            raise UnsafeRedactionError(f"the text is in {what}, which must stay as it is")


def _is_chance(found: re.Match[str]) -> bool:
    is_short = len(found[0]) < min(_LONGER_THAN_CHANCE, len(found.string) / 2)
    return is_short or _is_in_generated_id(found)


def _is_in_generated_id(found: re.Match[str]) -> bool:
    """Whether the match is only a piece of a random id."""
    return any(
        whole.start() <= found.start() and found.end() <= whole.end() and whole[0] != found[0]
        for whole in _GENERATED_ID.finditer(found.string)
    )


def _if_changed(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    return old if all(new[key] is value for key, value in old.items()) else new
