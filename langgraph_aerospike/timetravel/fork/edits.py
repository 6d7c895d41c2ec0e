"""Making a correction that replaces part of a state, where an update would add to it."""

from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.channels import AnyValue, EphemeralValue, LastValue
from langgraph.types import Overwrite

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.timetravel.chat.messages import MAIN_CHANNEL, as_message, spelled_out
from langgraph_aerospike.timetravel.frames import Frame


def as_update(spec: Any, value: Any) -> Any:
    """A reducer would add the edited value to the old one, so it is told to replace that."""
    return value if isinstance(spec, LastValue | AnyValue | EphemeralValue) else Overwrite(value)


def replaced(value: Any, path: tuple[Any, ...], new: Any) -> Any:
    """Copy along the path only. A frame's objects are shared, and must not be changed."""
    if not path:
        return new
    key, rest = path[0], path[1:]
    if isinstance(value, BaseMessage):
        return value.model_copy(update={key: replaced(getattr(value, key), rest, new)})
    copy = [*value] if isinstance(value, tuple) else value.copy()
    copy[key] = replaced(value[key], rest, new)
    return copy


def with_last_message(frame: Frame, graph: Any, text: str) -> dict[str, Any]:
    """Return the correction that gives a state's last message another text."""
    items = frame.channels.get(MAIN_CHANNEL)
    last = items[-1] if graph and items and isinstance(items, list) else None
    message = as_message(spelled_out(last, is_chat=False))
    if message is None or message.attachments or message.tool_calls:
        raise UsageError(
            "The state at this step does not end with a message of plain text, so there is none "
            "to edit. Name the step that `log` shows with the message, or use --set."
        )
    path = (-1, 1 if isinstance(last, list | tuple) else "content")
    return {MAIN_CHANNEL: as_update(graph.channels[MAIN_CHANNEL], replaced(items, path, text))}
