"""Reading a message: its role, its text and its tool calls."""

from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from langgraph_aerospike.compat import field_of
from langgraph_aerospike.timetravel.differences import fields_of

ROLES = {
    **{role: role for role in ("human", "ai", "system", "tool", "function", "chat")},
    "user": "human",
    "assistant": "ai",
    "developer": "system",
    "AIMessageChunk": "ai",
}
# Providers repeat a message's `tool_calls` among its blocks.
_CALLS = ("tool_use", "tool_call", "function_call")


class MessageParts(NamedTuple):
    """What matters of a message, in whichever form it is stored."""

    id: str | None
    role: str
    blocks: list[Any]
    """Its content. A plain text is one block."""
    text: str
    """With a word such as `<image>` for each attachment."""
    tool_calls: tuple[dict[str, Any], ...]

    @property
    def content(self) -> tuple[str, str, str]:
        return self.role, self.text, repr(self.tool_calls)

    @property
    def key(self) -> tuple[str | None, str, str, str]:
        return self.id, *self.content

    @property
    def words(self) -> str:
        """The text as its reader saw it, without the attachments."""
        # A model's blocks can end inside a sentence, such as at a citation.
        return ("" if self.role == "ai" else "\n").join(filter(None, map(_text_in, self.blocks)))

    @property
    def attachments(self) -> list[Any]:
        """The blocks that are neither text nor a tool call, such as images and reasoning."""
        return [block for block in self.blocks if _text_in(block) is None and not _is_call(block)]


def as_message(value: Any) -> MessageParts | None:
    """Read a message object, its stored fields, or a dict with `role` and `content`."""
    if not (isinstance(value, BaseMessage) or (isinstance(value, dict) and "content" in value)):
        return None
    kind = field_of(value, "role") or field_of(value, "type")
    if not isinstance(kind, str) or not (kind in ROLES or field_of(value, "role")):
        return None
    content, calls = field_of(value, "content"), field_of(value, "tool_calls")
    blocks = content if isinstance(content, list) else [content]
    return MessageParts(
        str(name) if (name := field_of(value, "id")) else None,
        ROLES.get(kind, kind),
        blocks,
        content if isinstance(content, str) else " ".join(filter(None, map(_told, blocks))),
        tuple(map(_as_tool_call, calls)) if isinstance(calls, list | tuple) else (),
    )


def spelled_out(item: Any, *, is_chat: bool) -> Any:
    """Turn `("user", "hi")` into a message and, where only messages can be, `"hi"` too."""
    match item:
        case str() if is_chat:
            return {"role": "human", "content": item}
        case [str(role), str() | list() as content] if role in ROLES:
            return {"role": role, "content": content}
    return item


def _as_tool_call(call: Any) -> dict[str, Any]:
    # An application's own dicts can hold anything here, such as just the tool's name.
    if (fields := fields_of(call)) is None:
        return {"name": str(call), "args": None, "id": None}
    # OpenAI's form nests a call's name and arguments.
    flat = {**fields, **(fields_of(fields.get("function")) or {})}
    arguments = flat.get("args", flat.get("arguments"))
    return {"name": flat.get("name"), "args": arguments, "id": flat.get("id")}


def _told(block: Any) -> str:
    if (text := _text_in(block)) is not None:
        return text
    return "" if _is_call(block) else f"<{block.get('type')}>"


def _text_in(block: Any) -> str | None:
    if isinstance(block, dict):
        return str(block["text"]) if "text" in block else None
    return "" if block is None else str(block)


def _is_call(block: dict[str, Any]) -> bool:
    return block.get("type") in _CALLS
