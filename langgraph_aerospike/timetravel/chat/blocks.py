"""What a message's content holds, read through langchain-core's standard blocks."""

import json
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage

from langgraph_aerospike.timetravel.differences import fields_of

MEDIA = ("image", "audio", "video", "file")
_PROVIDERS = ("anthropic", "openai", "google_genai")
_CALLS = ("tool_call", "tool_call_chunk")
_KINDS = {
    "thinking": "reasoning",
    "image_url": "image",
    "text-plain": "file",
    "invalid_tool_call": "invalid call",
    "server_tool_call": "provider's tool",
    "server_tool_call_chunk": "provider's tool",
    "server_tool_result": "provider's result",
    "tool_result": "tool result",
}
_NOT_CONTENT = {"type", "id", "index", "extras", "tool_use_id", "tool_call_id", "signature"}

Block = Mapping[str, Any]


@dataclass(frozen=True)
class Attachment:
    """A part of a message that is not its words."""

    kind: str
    """Such as `reasoning`, `citation`, `refusal`, `file` or `artifact`, or its block's type."""
    text: str


def standard_blocks(fields: Mapping[str, Any], blocks: list[Any], *, is_ai: bool) -> list[Block]:
    """A message that does not name its provider is read as the one that understands most of it."""
    given = [b if isinstance(b, dict) else {"type": "text", "text": str(b)} for b in blocks if b]
    about = fields.get("response_metadata")
    about = about if isinstance(about, dict) else {}
    readings: list[list[Any]] = []
    for provider in (about.get("model_provider"), *(_PROVIDERS if is_ai else ())):
        message: Any = (AIMessage if is_ai else HumanMessage).model_construct(
            content=[dict(block) for block in given],
            additional_kwargs=fields.get("additional_kwargs") or {},
            response_metadata={**about, "model_provider": provider},
        )
        # A translator takes its provider's fields for granted. What none can read is shown raw.
        with suppress(LookupError, TypeError, AttributeError, ValueError):
            readings.append(message.content_blocks)
        if readings and not _count_unread(readings[-1]):
            break
    best: list[Any] = min(readings, key=_count_unread, default=given)
    return [block["value"] if block.get("type") == "non_standard" else block for block in best]


def text_in(block: Block) -> str | None:
    is_text = str(block.get("type", "text")).endswith("text") and "text" in block
    return str(block["text"]) if is_text else None


def is_call(block: Block) -> bool:
    return block.get("type") in (*_CALLS, "tool_use", "function_call")


def attachments_in(block: Block) -> Iterator[Attachment]:
    if text_in(block) is not None:
        for source in (*(block.get("annotations") or ()), *(block.get("citations") or ())):
            fields = source.get("value", source) if isinstance(source, dict) else {"title": source}
            named = filter(None, map(fields.get, ("title", "document_title", "url", "cited_text")))
            yield Attachment("citation", " ".join(map(str, named)) or as_text(fields))
    elif not is_call(block):
        kind = str(block.get("type"))
        yield Attachment(_KINDS.get(kind, kind), _told(kind, block))


def as_text(value: Any) -> str:
    if isinstance(value, list) and value and all(isinstance(b, dict) and text_in(b) for b in value):
        return "\n".join(block["text"] for block in value)
    try:
        return (
            value
            if isinstance(value, str)
            else json.dumps(value, ensure_ascii=False, default=_as_data)
        )
    except TypeError:
        # It has keys that JSON cannot hold.
        return str(value)


def _told(kind: str, block: Block) -> str:
    if _KINDS.get(kind, kind) in MEDIA:
        extras = block.get("extras") or {}
        about = (
            block.get("title"),
            extras.get("filename"),
            block.get("filename"),
            block.get("url"),
        )
        text = block.get("text")
        if str(block.get("mime_type")).startswith("text/") and block.get("base64"):
            with suppress(ValueError):
                text = b64decode(block["base64"]).decode(errors="replace")
        names = [str(name) for name in about if name and not str(name).startswith("data:")]
        return "\n".join(filter(None, [" ".join(names), text]))
    if "name" in block and "args" in block:
        return f"{block['name']}({as_text(block['args'])}) {block.get('error') or ''}".rstrip()
    rest = {key: value for key, value in block.items() if key not in _NOT_CONTENT}
    own = next((key for key in (kind, "content", "output") if key in rest), None)
    return as_text(rest[own]) if own else as_text(rest) if rest else ""


def _as_data(value: Any) -> Any:
    return fields_of(value) or str(value)


def _count_unread(blocks: list[Any]) -> int:
    return sum(block.get("type") == "non_standard" for block in blocks)
