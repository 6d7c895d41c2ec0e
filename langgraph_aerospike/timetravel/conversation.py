"""All that was said on a branch, gathered step by step, so that nothing removed is missed."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langgraph_aerospike.checkpoints.model import Outline
from langgraph_aerospike.timetravel.changes import field_of, fields_of, shared_start
from langgraph_aerospike.timetravel.frames import Frame, Frames
from langgraph_aerospike.timetravel.references import ThreadTree
from langgraph_aerospike.timetravel.steps import was_written

_ROLES = {
    **{role: role for role in ("human", "ai", "system", "tool", "function", "chat")},
    "user": "human",
    "assistant": "ai",
    "developer": "system",
    "AIMessageChunk": "ai",
}


@dataclass(frozen=True)
class Utterance:
    """A message, or the question or the answer of an `interrupt()`."""

    ref: str
    """The checkpoint at which it first appears."""
    config: RunnableConfig = field(repr=False)
    time: datetime
    role: str
    """`human`, `ai`, `tool` or `system`, or else `question` or `answer`."""
    text: str
    value: Any = field(repr=False)
    """The message, the question or the answer itself."""
    tool_calls: tuple[dict[str, Any], ...] = ()
    """Each with `name`, `args` and `id`."""
    channel: str | None = None
    edited: bool = False
    """Whether it replaces an earlier message with the same id."""
    removed: bool | None = False
    """Whether the branch's last state lacks it. `None` if that takes the graph to tell."""


class MessageParts(NamedTuple):
    """What matters of a message, in whichever form it is stored."""

    id: str | None
    role: str
    text: str
    tool_calls: tuple[dict[str, Any], ...]

    @property
    def key(self) -> tuple[str | None, str, str, str]:
        return self.id, self.role, self.text, repr(self.tool_calls)


def as_message(value: Any) -> MessageParts | None:
    """Read a message object, its stored fields, or a dict with `role` and `content`."""
    if not (isinstance(value, BaseMessage) or (isinstance(value, dict) and "content" in value)):
        return None
    kind = field_of(value, "role") or field_of(value, "type")
    if not isinstance(kind, str) or not (kind in _ROLES or field_of(value, "role")):
        return None
    # OpenAI's form nests a call's name and arguments.
    calls = [{**call, **call.get("function", {})} for call in field_of(value, "tool_calls") or ()]
    return MessageParts(
        str(name) if (name := field_of(value, "id")) else None,
        _ROLES.get(kind, kind),
        _text_of(field_of(value, "content")),
        tuple(
            {"name": c.get("name"), "args": c.get("args", c.get("arguments")), "id": c.get("id")}
            for c in calls
        ),
    )


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return " ".join(filter(None, map(_text_of, content)))
    if isinstance(content, dict):
        kind = content.get("type")
        return str(content.get("text", "" if kind in ("tool_use", "tool_call") else f"<{kind}>"))
    return "" if content is None else str(content)


def conversation(thread: ThreadTree, frames: Frames, tip: Outline) -> list[Utterance]:
    return said_in(thread, frames, frames.steps([*thread.lineage(tip)][::-1]))


def said_in(
    thread: ThreadTree, frames: Frames, steps: Iterable[tuple[Frame | None, Frame]]
) -> list[Utterance]:
    """Gather from one or more steps of one branch, which come oldest first."""

    def utterance(frame: Frame, role: str, text: str, value: Any, **more: Any) -> Utterance:
        at, time = frame.outline, datetime.fromisoformat(frame.outline.time)
        return Utterance(thread.ref(at), thread.config(at), time, role, text, value, **more)

    def approvals(asked_at: Frame, answered_at: Frame) -> Iterator[Utterance]:
        for role, value in _in_turn(asked_at):
            said = utterance(asked_at, role, _as_text(value), value)
            # An answer's own time is not stored. The step that it resumed ended soon after.
            end = datetime.fromisoformat(answered_at.outline.time)
            yield replace(said, time=end) if role == "answer" else said

    found: list[tuple[Utterance, MessageParts | None]] = []
    latest: dict[tuple[str, str | None], MessageParts] = {}
    for position, (old, new) in enumerate(steps):
        for channel, items in _lists_in(old).items() if old and not position else ():
            latest.update(((channel, said.id), said) for _, said in _messages_in(items))
        # After a fork, the answers at its parent are those of another branch.
        if old and new.outline.metadata.get("source") in ("loop", "input"):
            found += [(said, None) for said in approvals(old, new)]
        for channel, value, message in _new_messages(frames, old, new):
            earlier = latest.get((channel, message.id)) if message.id else None
            if not (earlier and earlier.key == message.key):
                latest[channel, message.id] = message
                more = {"tool_calls": message.tool_calls, "channel": channel}
                said = utterance(new, message.role, message.text, value, **more)
                found.append((replace(said, edited=earlier is not None), message))
    found += [(said, None) for said in approvals(new, new)]
    return _with_removals(found, new)


def _in_turn(frame: Frame) -> Iterator[tuple[str, Any]]:
    """Order a step's questions and answers. Of a node that asks twice, only the last is stored."""
    asked, answers = frame.questions(only_open=False), frame.answers()
    answered = min(len(answers), len(asked) - len(frame.questions(only_open=True)))
    earlier = len(answers) - answered
    yield from (("answer", answer) for answer in answers[:earlier])
    yield from (("question", question) for question in asked)
    yield from (("answer", answer) for answer in answers[earlier:])


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=lambda v: fields_of(v) or str(v))
    except TypeError:
        # It has keys that JSON cannot hold.
        return str(value)


def _new_messages(
    frames: Frames, old: Frame | None, new: Frame
) -> Iterator[tuple[str, Any, MessageParts]]:
    unknown = {*new.unknown, *(old.unknown if old else ())}
    earlier = _lists_in(old) if old else {}
    for channel, items in _lists_in(new).items():
        if channel not in unknown:
            start = shared_start(before := earlier.get(channel, []), items)
            # Counted, because messages without ids can repeat.
            had = Counter(message.key for _, message in _messages_in(before[start:]))
            for value, message in _messages_in(items[start:]):
                had[message.key] -= 1
                if had[message.key] < 0:
                    yield channel, value, message
    for channel, write in unread_writes(frames, old, new, sorted(unknown)):
        items = field_of(write, "value", field_of(write, "__overwrite__", write))
        for value, message in _messages_in(items if isinstance(items, list) else [items]):
            yield channel, value, message


def unread_writes(
    frames: Frames, old: Frame | None, new: Frame, channels: Iterable[str]
) -> Iterator[tuple[str, Any]]:
    """Yield what a step wrote to the channels whose values take the graph to compare."""
    for channel in channels:
        if old and not was_written(old, new, channel):
            continue
        if old and (channel not in new.stored or new.follows(old)):
            writes = old.written_to(channel)
        elif channel in new.stored:
            writes = [new.channels.get(channel)]
        else:
            writes = frames.past_writes(new.outline, channel)
        yield from ((channel, write) for write in writes)


def _lists_in(frame: Frame) -> dict[str, list[Any]]:
    state = frame.channels
    if frame.is_entrypoint:
        # What it returns often repeats what it took, so the two are one conversation.
        (value,) = frame.shown.values()
        state = {"messages": [value] if as_message(value) else field_of(value, "messages", value)}
    return {name: value for name, value in state.items() if isinstance(value, list)}


def _messages_in(items: list[Any]) -> Iterator[tuple[Any, MessageParts]]:
    return ((item, message) for item in items if (message := as_message(item)))


def _with_removals(
    found: list[tuple[Utterance, MessageParts | None]], last: Frame
) -> list[Utterance]:
    kept = Counter(
        (channel, message.key)
        for channel, items in _lists_in(last).items()
        for _, message in _messages_in(items)
    )
    marked = []
    for said, message in reversed(found):
        if message and said.channel and not last.is_entrypoint:
            kept[said.channel, message.key] -= 1
            removed = None if said.channel in last.unknown else kept[said.channel, message.key] < 0
            said = replace(said, removed=removed)
        marked.append(said)
    return marked[::-1]
