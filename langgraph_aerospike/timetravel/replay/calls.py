"""The calls of tools in a recorded task. A tool's message is all that is stored of its result."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from langchain_core.messages import ToolMessage

from langgraph_aerospike.compat import field_of
from langgraph_aerospike.runs import as_result, updates_in
from langgraph_aerospike.timetravel.chat.messages import as_message

if TYPE_CHECKING:
    from langgraph_aerospike.timetravel.replay.recording import RecordedTask

_EDITS = "hitl_edited_tool_calls"
"""Where `HumanInTheLoopMiddleware` keeps the calls that a person has edited, by their ids."""

ToolCall = dict[str, Any]


@dataclass(eq=False)
class RecordedCall:
    """A call of a tool as it was made, and the message that answered it."""

    task: "RecordedTask"
    name: str
    arguments: Any
    message: ToolMessage
    requested: ToolCall
    """The call as its node got it. A person may have edited it there."""
    journaled: Any = None
    """Its whole result, if its node did not finish and only the guard has kept that."""
    kind: Literal["tool"] = "tool"
    is_finished = True


def calls_of(task: "RecordedTask") -> list[RecordedCall]:
    written = [*_items(value for _, value in task.updates)]
    answers = [*filter(None, map(_as_tool_message, written))]
    kept = {facts["tool_call_id"]: facts for facts in task.step.journal if not task.is_finished}
    if not (answers or kept):
        return []
    state = task.step.values
    known, own = [*_items(state.values())], requested_calls(task.arguments, state)
    asked = {call["id"]: call for call in (*_calls_in([*known, *written]), *own)}
    inner = [one.message for one in task.within() if isinstance(one, RecordedCall)]
    earlier = [*filter(None, map(_as_tool_message, known)), *inner]
    found = [
        _recorded(task, call, answer)
        for answer in answers
        if (call := asked.get(answer.tool_call_id)) and answer not in earlier
    ]
    for call in (call for call in own if call["id"] in kept):
        result = as_result("tool", call["name"], call["id"], kept[call["id"]]["result"])
        parts = _items([result, *(value for _, value in updates_in(result))])
        if answer := next(filter(None, map(_as_tool_message, parts)), None):
            found.append(RecordedCall(task, call["name"], call["args"], answer, call, result))
    return found


def requested_calls(given: Any, state: Mapping[str, Any]) -> list[ToolCall]:
    """Return the calls that a `ToolNode` finds in its input, as far as edited by now."""
    items = given if isinstance(given, list) else field_of(given, "messages")
    if sent := calls_sent(given):
        calls = sent
    elif not isinstance(items, list):
        calls = []
    else:
        said = (item for item in reversed(items) if (m := as_message(item)) and m.role == "ai")
        calls = _calls_in([next(said, None)])
    edits = state.get(_EDITS) or {}
    return [{**call, **edits.get(call["id"], {})} for call in calls]


def calls_sent(given: Any) -> list[ToolCall]:
    """Return the calls that an agent hands to its `ToolNode` directly, and not in a message."""
    calls: Any = [given.get("tool_call")] if isinstance(given, dict) else given
    are_calls = isinstance(calls, list) and all(
        isinstance(call, dict) and call.keys() >= {"name", "args", "id"} for call in calls
    )
    return calls if are_calls else []


def _recorded(task: "RecordedTask", call: ToolCall, answer: ToolMessage) -> RecordedCall:
    # An approval that is asked for each call edits it inside the tool's node.
    decision = task.stored.answers[-1] if task.stored.answers else None
    made = {**call, **(field_of(decision, "edited_action") or {})}
    return RecordedCall(task, made["name"], made["args"], answer, call)


def _as_tool_message(item: Any) -> ToolMessage | None:
    if isinstance(item, dict) and item.get("role") == "tool" and "tool_call_id" in item:
        message = ToolMessage(item.get("content") or "", tool_call_id=item["tool_call_id"])
        # A new message may be given a random id, and would then equal no other.
        return message.model_copy(update={"id": item.get("id")})
    return item if isinstance(item, ToolMessage) else None


def _calls_in(items: Iterable[Any]) -> list[ToolCall]:
    return [call for message in map(as_message, items) if message for call in message.tool_calls]


def _items(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if isinstance(value, list) else [value]
