"""Turning a value or a message into text boxes, and what is typed there into a correction."""

import json
from dataclasses import dataclass
from typing import Any

from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.presentation import typed
from langgraph_aerospike.timetravel import (
    Frame,
    as_message,
    changes,
    field_of,
    replaced,
    spelled_out,
)
from langgraph_aerospike.viewer.display.timeline import digest_of
from langgraph_aerospike.viewer.links import Fields

_LARGEST = 200_000


@dataclass(frozen=True)
class Box:
    """A text box, for one part of what is edited."""

    label: str
    path: tuple[str | int, ...]
    """From the channel's value to that part."""
    value: Any

    @property
    def is_text(self) -> bool:
        return type(self.value) is str

    @property
    def text(self) -> str:
        text = self.value if self.is_text else json.dumps(self.value, indent=2, ensure_ascii=False)
        # As a browser gives it back.
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def read(self, text: str) -> Any:
        try:
            return text if self.is_text else typed.from_json(text)
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{self.label} is not valid JSON: {error}. Text goes in straight double quotes."
            ) from None


def can_edit(value: Any) -> bool:
    """Whether a value comes back from a text box as it went in. A date or a tuple would not."""
    room, waiting = _LARGEST, [value]
    while waiting and room > 0:
        item = waiting.pop()
        room -= 1 + (len(item) if type(item) is str else 0)
        if type(item) is dict and all(type(key) is str for key in item):
            waiting += item.values()
        elif type(item) is list:
            waiting += item
        elif type(item) not in (str, int, float, bool, type(None)):
            return False
    return room > 0


def boxes(frame: Frame, channel: str, message: str) -> list[Box]:
    """Return the boxes for a channel's whole value, or for the message with that digest."""
    if frame.is_entrypoint or channel not in frame.channels:
        raise NotFoundError(f"The state has no {channel!r} to edit at this step.")
    value = frame.channels[channel]
    found = _boxes_of_message(value, message) if message else [Box(channel, (), value)]
    if not found:
        raise UsageError("This message has no text or tool call to edit. Use TimeTravel.fork.")
    if not all(can_edit(box.value) for box in found):
        raise UsageError(
            "This is too large to edit here, or holds more than text, numbers, lists and dicts. "
            "Use TimeTravel.fork."
        )
    return found


def edited(value: Any, found: list[Box], form: Fields) -> Any:
    """Return a channel's value with what was typed. If nothing was changed, the same object."""
    for number, box in enumerate(found):
        if (text := form.get(f"box{number}", box.text)) != box.text:
            value = replaced(value, box.path, box.read(text))
    return value


def is_same(stored: Any, wanted: Any) -> bool:
    return next(changes(stored, wanted), None) is None


def _boxes_of_message(items: Any, digest: str) -> list[Box]:
    listed = [*enumerate(items)] if isinstance(items, list) else []
    # Of messages that are all alike, the last is the one that this step added.
    listed = [(n, spelled_out(item, is_chat=False)) for n, item in reversed(listed)]
    at = next((n for n, m in listed if as_message(m) and digest_of(m) == digest), None)
    if at is None:
        raise NotFoundError("That message is not in the state at this step.")
    if isinstance(items[at], list | tuple):
        return [Box("Text", (at, 1), items[at][1])]
    content, calls = field_of(items[at], "content"), field_of(items[at], "tool_calls") or []
    found = [Box("Text", (at, "content"), content)] if isinstance(content, str) else []
    for n, block in enumerate(content if isinstance(content, list) else ()):
        if isinstance(block, str):
            found.append(Box("Text", (at, "content", n), block))
        elif field_of(block, "type") == "text":
            found.append(Box("Text", (at, "content", n, "text"), block["text"]))
    return found + [
        Box(f"Arguments of {call.get('name')}", (at, "tool_calls", n, "args"), call["args"])
        for n, call in enumerate(calls)
        if isinstance(call, dict) and "args" in call
    ]
