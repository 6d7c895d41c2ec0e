"""All that was said on a branch, gathered step by step, so that nothing removed is missed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START

from langgraph_aerospike.compat import DeltaSnapshot, field_of
from langgraph_aerospike.timetravel.chat.approvals import remarks
from langgraph_aerospike.timetravel.chat.blocks import Attachment, as_text
from langgraph_aerospike.timetravel.chat.messages import (
    MAIN_CHANNEL,
    MessageParts,
    as_message,
    spelled_out,
    written_items,
)
from langgraph_aerospike.timetravel.differences import equal_start
from langgraph_aerospike.timetravel.frames import Frame, Frames
from langgraph_aerospike.timetravel.steps import was_written

_SUMMARY_CHANNEL = "_summarization_event"


@dataclass(frozen=True)
class Utterance:
    """A message, or the question or the answer of an `interrupt()`."""

    ref: str
    """The checkpoint at which it first appears."""
    config: RunnableConfig = field(repr=False)
    time: datetime
    role: str
    """`human`, `ai`, `tool`, `system` or `summary`, or else `question` or `answer`."""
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
    name: str | None = None
    """The speaker's, or the tool's."""
    attachments: tuple[Attachment, ...] = ()
    """All that it holds beside its words and its calls, such as reasoning, citations and files."""
    tokens: dict[str, int] = field(default_factory=dict)
    """The `input` and the `output` of a model's call."""
    aside: bool = False
    """Whether it is in another list than the conversation, such as a critic's notes."""
    never_added: bool = False
    """Whether a node returned it in a step that did not end, so that no state has it."""


def said_in(frames: Frames, steps: Iterable[tuple[Frame | None, Frame]]) -> list[Utterance]:
    """Gather from one or more steps of one branch, which come oldest first."""
    minutes = _Minutes(frames)
    for position, (old, new) in enumerate(steps):
        if old and not position:
            minutes.begin_after(old)
        # After a fork, the answers at its parent are those of another branch.
        if old and new.outline.metadata.get("source") in ("loop", "input"):
            minutes.add_approvals(old, new)
        if old and new.outline.metadata.get("source") == "input":
            minutes.add_unapplied(old, new)
        minutes.add_messages(old, new)
    minutes.add_approvals(new, new)
    minutes.add_unapplied(new, new)
    return minutes.ending_at(new)


class _Minutes:
    """What has been said so far."""

    def __init__(self, frames: Frames) -> None:
        self._tree = frames.tree
        self._frames = frames
        self._said: list[Utterance] = []
        self._messages: defaultdict[str, dict[int, MessageParts]] = defaultdict(dict)
        """By channel, and by index in `_said`."""
        self._by_id: dict[tuple[str, str | None], MessageParts] = {}
        self._early: list[MessageParts] = []
        """What a subgraph has said, and its caller's next state is to bring."""

    def begin_after(self, frame: Frame) -> None:
        for channel, items in _lists_in(frame).items():
            self._by_id.update(((channel, said.id), said) for said in _messages_in(items))

    def add_approvals(self, asked_at: Frame, answered_at: Frame) -> None:
        for role, value, time, _ in remarks(self._frames, asked_at, answered_at.outline.time):
            if role != "message":
                said = self._utterance(asked_at, role, as_text(value), value)
            elif message := as_message(value):
                said = self._spoken(asked_at, MAIN_CHANNEL, value, message)
                self._early.append(message)
            else:
                continue
            self._said.append(replace(said, time=datetime.fromisoformat(time)))

    def add_unapplied(self, at: Frame, later: Frame) -> None:
        """Add what the finished tasks of a step that did not end have returned."""
        if not (at.next and (outputs := at.outputs())) or self._tree.has_ended(at.outline):
            return
        for channel, write in outputs:
            if channel in later.unknown:
                # The next input is among a DeltaChannel's writes too.
                known = written_items(later.stored.get(START, {}), is_chat=True)
                known = [
                    i for one in known for i in written_items(field_of(one, channel), is_chat=True)
                ]
            else:
                known = _lists_in(later).get(channel, [])
            keys = {message.key for message in (*_messages_in(known), *self._early)}
            for value in written_items(write, is_chat=False):
                if (message := as_message(value)) and message.key not in keys:
                    said = self._spoken(at, channel, value, message)
                    self._said.append(replace(said, never_added=True))

    def add_messages(self, old: Frame | None, new: Frame) -> None:
        unknown = {*new.unknown, *(old.unknown if old else ())}
        earlier = _lists_in(old) if old else {}
        lists, early, self._early = _lists_in(new), self._early, []
        for channel in sorted(
            lists.keys() - unknown, key=lambda name: (name != MAIN_CHANNEL, name)
        ):
            start = equal_start(before := earlier.get(channel, []), items := lists[channel])
            items, had = items[start:], _messages_in(before[start:])
            if channel == MAIN_CHANNEL:
                had += early
            elif _messages_in(items):
                # A list such as `llm_input_messages` repeats the conversation.
                main = (*earlier.get(MAIN_CHANNEL, ()), *lists.get(MAIN_CHANNEL, ()))
                told = {message.content for message in _messages_in(main)}
                items = [item for item in items if (m := _read(item)) and m.content not in told]
            if old and type(new.stored.get(channel)) is DeltaSnapshot:
                items, had = _without_renamed(items, had, old.written_to(channel)), []
            self._add(new, channel, items, had)
        for channel, write in unread_writes(self._frames, old, new, sorted(unknown)):
            said = self._messages[channel].values()
            items = written_items(write, is_chat=bool(said) or channel.endswith("messages"))
            had = early if channel == MAIN_CHANNEL else []
            is_whole_list = write is new.channels.get(channel)
            self._add(new, channel, items, [*said] if is_whole_list else had)

    def ending_at(self, last: Frame) -> list[Utterance]:
        """Return it all, with the messages marked that the last state lacks."""
        state, said = _lists_in(last), list(self._said)
        for channel, messages in {} if last.is_entrypoint else self._messages.items():
            # Of equal messages, a trim takes the oldest.
            indexes, newest_first = [*messages][::-1], [*messages.values()][::-1]
            kept = _messages_in(state.get(channel, []))
            for position in _missing(newest_first, kept, ids_may_differ=True):
                removed = None if channel in last.unknown else True
                said[indexes[position]] = replace(said[indexes[position]], removed=removed)
        return said

    def _add(self, at: Frame, channel: str, items: list[Any], had: list[MessageParts]) -> None:
        """Add those of the items that are messages, and are not among the earlier ones."""
        given = [(item, message) for item in items if (message := _read(item))]
        # A message that was written without an id gets another each time that it is replayed.
        is_snapshot = type(at.stored.get(channel)) is DeltaSnapshot
        for position in _missing([m for _, m in given], had, ids_may_differ=is_snapshot):
            value, message = given[position]
            earlier = self._by_id.get((channel, message.id)) if message.id else None
            if not (earlier and earlier.content == message.content):
                self._by_id[channel, message.id] = message
                self._messages[channel][len(self._said)] = message
                said = self._spoken(at, channel, spelled_out(value, is_chat=False), message)
                self._said.append(replace(said, edited=earlier is not None))

    def _spoken(self, at: Frame, channel: str, value: Any, message: MessageParts) -> Utterance:
        has_main = MAIN_CHANNEL in (*at.channels, *at.unknown)
        return replace(
            self._utterance(at, message.role, message.text, value),
            tool_calls=message.tool_calls,
            channel=channel,
            name=message.name,
            attachments=message.attachments,
            tokens=message.tokens,
            aside=has_main and channel != MAIN_CHANNEL and message.role != "summary",
        )

    def _utterance(self, frame: Frame, role: str, text: str, value: Any) -> Utterance:
        at, time = frame.outline, datetime.fromisoformat(frame.outline.time)
        return Utterance(self._tree.ref(at), self._tree.config(at), time, role, text, value)


def _missing(
    wanted: Sequence[MessageParts], among: Sequence[MessageParts], *, ids_may_differ: bool
) -> list[int]:
    """Return the positions of the messages that have no partner. Equal ones need one each."""
    # A key takes reading the whole message, so a long conversation's are made only if need be.
    ids = {message.id for message in wanted}
    partners = Counter(message.key for message in among if message.id in ids)
    missing = [n for n, message in enumerate(wanted) if not _take(partners, message.key)]
    if not (missing and ids_may_differ):
        return missing
    left = Counter(key[1:] for key in partners.elements())
    left.update(message.content for message in among if message.id not in ids)
    return [n for n in missing if not _take(left, wanted[n].content)]


def _without_renamed(items: list[Any], had: list[MessageParts], writes: list[Any]) -> list[Any]:
    """Return a snapshot's new messages. Those that its own step wrote are new, however alike."""
    given = [(item, message) for item in items if (message := _read(item))]
    messages = [message for _, message in given]
    written = (item for write in writes for item in written_items(write, is_chat=True))
    left = Counter(message.content for message in _messages_in(written))
    unmatched = reversed(_missing(messages, had, ids_may_differ=False))
    new = {n for n in unmatched if _take(left, messages[n].content)}
    rest = [n for n in range(len(given)) if n not in new]
    new.update(rest[n] for n in _missing([messages[n] for n in rest], had, ids_may_differ=True))
    return [given[n][0] for n in sorted(new)]


def _take(counts: Counter[Any], key: object) -> bool:
    counts[key] -= 1
    return counts[key] >= 0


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
    lists = {name: value for name, value in state.items() if isinstance(value, list)}
    # deepagents keeps its summary beside the messages.
    if summary := field_of(state.get(_SUMMARY_CHANNEL), "summary_message"):
        lists[_SUMMARY_CHANNEL] = [summary]
    return lists


def _read(item: Any) -> MessageParts | None:
    return as_message(spelled_out(item, is_chat=False))


def _messages_in(items: Iterable[Any]) -> list[MessageParts]:
    return [*filter(None, map(_read, items))]
