"""A message's content as its reader saw it, without reasoning and other blocks beside the text."""

from typing import Any

from langgraph_aerospike.timetravel.changes import field_of
from langgraph_aerospike.timetravel.conversation import MessageParts

# Providers repeat a message's `tool_calls` among its blocks.
_CALLS = ("tool_use", "tool_call", "function_call")


def text_of(value: Any, message: MessageParts) -> str:
    if not (blocks := _blocks_of(value)):
        return message.text
    # A model's blocks can end inside a sentence, such as at a citation.
    return ("" if message.role == "ai" else "\n").join(filter(None, map(_text_in, blocks)))


def attachments_of(value: Any) -> list[Any]:
    """Return the blocks that are neither text nor a tool call."""
    others = (block for block in _blocks_of(value) if _text_in(block) is None)
    return [block for block in others if field_of(block, "type") not in _CALLS]


def _blocks_of(value: Any) -> list[Any]:
    content = field_of(value, "content")
    return content if isinstance(content, list) else []


def _text_in(block: Any) -> str | None:
    text = block if isinstance(block, str) else field_of(block, "text")
    return text if isinstance(text, str) else None
