"""Reading a message, in whichever form it is stored: who said it, its words, and all else in it."""

from collections.abc import Mapping
from functools import cached_property
from hashlib import sha256
from itertools import groupby
from typing import Any

from langchain_core.messages import BaseMessage

from langgraph_aerospike.compat import field_of
from langgraph_aerospike.timetravel.chat import blocks
from langgraph_aerospike.timetravel.chat.blocks import MEDIA, Attachment, Block
from langgraph_aerospike.timetravel.differences import fields_of

MAIN_CHANNEL = "messages"
_KINDS = ("human", "ai", "system", "tool", "function", "chat")
ROLES = {
    **{kind: kind for kind in _KINDS},
    **{f"{kind.capitalize()}MessageChunk": kind for kind in _KINDS},
    "AIMessageChunk": "ai",
    "user": "human",
    "assistant": "ai",
    "developer": "system",
}


class MessageParts:
    """One message. Only what is asked for is read, since most callers need just its id or role."""

    def __init__(self, fields: Mapping[str, Any], role: str) -> None:
        self._fields, self._role = fields, role
        self._extras = extras if type(extras := fields.get("additional_kwargs")) is dict else {}
        self.id = str(name) if (name := fields.get("id")) else None
        self.blocks: list[Any] = given if type(given := fields.get("content")) is list else [given]
        """Its content as it is stored. A plain text is one block."""

    @property
    def role(self) -> str:
        """Providers and middleware send much in the user's name that the user has not said."""
        if source := self._extras.get("lc_source"):
            return "summary" if source == "summarization" else "system"
        return "tool" if self._has_only_results else self._role

    @property
    def name(self) -> str | None:
        """The speaker's or the tool's, or that of the middleware that wrote it."""
        name = self._fields.get("name") or (self.role == "system" and self._extras.get("lc_source"))
        return str(name) if name else None

    @property
    def has_failed(self) -> bool:
        is_error = self._has_only_results and any(block.get("is_error") for block in self.blocks)
        return is_error or self._fields.get("status") == "error"

    @property
    def tokens(self) -> dict[str, int]:
        """The `input` and the `output` of the call that wrote it, if its provider said."""
        usage = fields_of(self._fields.get("usage_metadata")) or {}
        counts = {side: usage.get(f"{side}_tokens") for side in ("input", "output")}
        return {side: count for side, count in counts.items() if isinstance(count, int)}

    @cached_property
    def words(self) -> str:
        """The text as its reader saw it."""
        if self._has_only_results:
            return "\n".join(blocks.as_text(block.get("content", "")) for block in self.blocks)
        if len(self.blocks) == 1 and not isinstance(only := self.blocks[0], dict):
            return "" if only is None else str(only)
        # A model's blocks can end inside a sentence, as at a citation. A tool ends a paragraph.
        texts = groupby(map(blocks.text_in, self._standard), lambda text: text is not None)
        glue = "" if self._role == "ai" else "\n"
        runs = (glue.join(filter(None, run)) for _, run in texts)
        return (glue or "\n\n").join(filter(None, runs))

    @cached_property
    def text(self) -> str:
        """Its words, with one such as `<image>` for each picture or file."""
        has_blocks = any(isinstance(block, dict) for block in self.blocks)
        media = [f"<{a.kind}>" for a in (self.attachments if has_blocks else ()) if a.kind in MEDIA]
        return " ".join(filter(None, [self.words, *media]))

    @cached_property
    def tool_calls(self) -> tuple[dict[str, Any], ...]:
        given = self._fields.get("tool_calls")
        listed = [*map(_as_tool_call, given)] if isinstance(given, list | tuple) else []
        if listed or self._invalid_calls:
            # Providers repeat these among the blocks.
            return tuple(listed)
        # A translator takes a call's arguments from `tool_calls`, or leaves the call out.
        stored = [
            block for block in self.blocks if isinstance(block, dict) and blocks.is_call(block)
        ]
        return tuple(map(_as_tool_call, stored or filter(blocks.is_call, self._standard)))

    @cached_property
    def attachments(self) -> tuple[Attachment, ...]:
        own = [] if self._has_only_results else self._standard
        own = [b for b in own if not (self._invalid_calls and b.get("type") == "invalid_tool_call")]
        own += ({**call, "type": "invalid_tool_call"} for call in self._invalid_calls)
        for kind, value in (
            ("refusal", self._extras.get("refusal")),
            ("artifact", self._fields.get("artifact")),
        ):
            own += [] if value is None else [{"type": kind, kind: value}]
        return tuple(found for block in own for found in blocks.attachments_in(block))

    @cached_property
    def content(self) -> tuple[str, str]:
        """Equal for messages that say and hold the same."""
        said = (self.blocks, self.tool_calls, self.attachments)
        return self.role, sha256(ascii(said).encode()).hexdigest()

    @property
    def key(self) -> tuple[str | None, str, str]:
        return self.id, *self.content

    @property
    def _has_only_results(self) -> bool:
        kinds = {isinstance(block, dict) and block.get("type") for block in self.blocks}
        return kinds == {"tool_result"}

    @property
    def _invalid_calls(self) -> list[Any]:
        calls = self._fields.get("invalid_tool_calls")
        return [call for call in calls if isinstance(call, dict)] if type(calls) is list else []

    @cached_property
    def _standard(self) -> list[Block]:
        if not (self._extras or any(isinstance(block, dict) for block in self.blocks)):
            return [{"type": "text", "text": str(block)} for block in self.blocks if block]
        return blocks.standard_blocks(self._fields, self.blocks, is_ai=self._role == "ai")


def as_message(value: Any) -> MessageParts | None:
    """Read a message object, its stored fields, a dict with a `role`, or an item of a response."""
    fields = vars(value) if isinstance(value, BaseMessage) else value
    if not isinstance(fields, dict):
        return None
    kind = fields.get("role") or fields.get("type")
    if not isinstance(kind, str):
        return None
    # OpenAI's Responses API has its calls, their results and its reasoning beside its messages.
    if kind.endswith("_call_output") and "call_id" in fields:
        return MessageParts({"content": fields.get("output")}, "tool")
    if (kind.endswith("_call") and "call_id" in fields) or (
        kind == "reasoning" and "summary" in fields
    ):
        return MessageParts({"id": fields.get("id"), "content": [fields]}, "ai")
    is_message = ("content" in fields or "tool_calls" in fields) and (
        kind in ROLES or "role" in fields
    )
    return MessageParts(fields, ROLES.get(kind, kind)) if is_message else None


def spelled_out(item: Any, *, is_chat: bool) -> Any:
    """Turn `("user", "hi")` into a message and, where only messages can be, `"hi"` too."""
    match item:
        case str() if is_chat:
            return {"role": "human", "content": item}
        case [str(role), str() | list() as content] if role in ROLES:
            return {"role": role, "content": content}
    return item


def written_items(write: Any, *, is_chat: bool) -> list[Any]:
    """Return what a raw write adds, with `"hi"` and `("user", "hi")` spelled out as messages."""
    items = field_of(write, "value", field_of(write, "__overwrite__", write))
    return [
        spelled_out(one, is_chat=is_chat) for one in (items if type(items) is list else [items])
    ]


def _as_tool_call(call: Any) -> dict[str, Any]:
    # An application's own dicts can hold anything here, such as just the tool's name.
    if (fields := fields_of(call)) is None:
        return {"name": str(call), "args": None, "id": None}
    # OpenAI's form nests a call's name and arguments.
    flat = {**fields, **(fields_of(fields.get("function")) or {})}
    arguments = flat.get("args", flat.get("arguments", flat.get("input")))
    return {"name": flat.get("name"), "args": arguments, "id": flat.get("id")}
