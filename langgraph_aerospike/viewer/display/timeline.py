"""A stretch of a branch as the cards that a person reads from top to bottom."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from langgraph_aerospike.timetravel.changes import field_of
from langgraph_aerospike.timetravel.conversation import Utterance, as_message
from langgraph_aerospike.timetravel.excerpts import Story
from langgraph_aerospike.timetravel.steps import LogEntry
from langgraph_aerospike.viewer.display import trees

_LONGEST_TEXT = 6000
_MOST_OF_ONE_STEP = 40
_MOST_CALLS = 20
"""How many of a message's calls cards.html shows."""
# How the read model names a message's images in its text.
_IMAGE_BLOCK = re.compile("<image(_url)?>")


@dataclass
class Card:
    """One thing that was said or that happened."""

    kind: str
    """`message`, `question`, `answer`, `error`, `call`, `changes` or `crowd`."""
    step: LogEntry
    value: Any = None
    where: trees.Locator | None = None
    said: Utterance | None = None
    text: str = ""
    is_cut: bool = False
    pictures: list[trees.Locator] = field(default_factory=list)
    results: dict[str | None, "Card"] = field(default_factory=dict)
    """The answers to a message's tool calls, by the call's id."""

    @property
    def digest(self) -> str:
        return digest_of(self.value)

    @property
    def tool(self) -> str:
        return str(field_of(self.value, "name") or "tool")

    @property
    def has_failed(self) -> bool:
        return bool(field_of(self.value, "status") == "error")


def digest_of(value: Any) -> str:
    """Name a message in a URL. Many have no id, and one id can stand for several texts."""
    message = as_message(value)
    named = (message and message.key, field_of(value, "tool_call_id"))
    return sha256(ascii(named).encode()).hexdigest()[:16]


def is_message(said: Utterance) -> bool:
    return said.channel is not None


def cards(story: Story, *, as_chat: bool, pairs_results: bool = True) -> list[Card]:
    """Without `as_chat`, each step gets a card of what it changed."""
    said_at = defaultdict(list)
    for said in story.said:
        said_at[said.ref].append(said)
    found: list[Card] = []
    for step in story.steps:
        found += [Card("call", step, ref) for ref in step.called]
        if not as_chat and (step.changes or step.results):
            found.append(Card("changes", step))
        own = said_at[step.ref]
        # After a prune, one checkpoint brings the whole conversation.
        if (hidden := len(own) - _MOST_OF_ONE_STEP) > 0:
            found.append(Card("crowd", step, hidden, trees.Locator.at(step.ref, "said")))
        spoken = [_card_of(step, said) for said in own[-_MOST_OF_ONE_STEP:]]
        found += [card for card in spoken if card.kind == "message"]
        # A call that is over is told with the step that it was part of.
        if step is story.steps[-1] and step.next:
            found += [Card("call", step, ref) for ref in step.subgraphs]
        found += [card for card in spoken if card.kind != "message"]
        found += [Card("error", step, text=error[:_LONGEST_TEXT]) for error in step.errors]
    return _with_results_in_calls(found) if pairs_results else found


def _card_of(step: LogEntry, said: Utterance) -> Card:
    if not is_message(said):
        return Card(said.role, step, said.value, None, said, said.text[:_LONGEST_TEXT])
    where = trees.Locator.at(said.ref, f"said.{digest_of(said.value)}")
    pictures, text = list(trees.pictures_in(said.value, where)), said.text[:_LONGEST_TEXT]
    if isinstance(field_of(said.value, "content"), list):
        text = _IMAGE_BLOCK.sub("", text, len(pictures)) if pictures else text
        text = _IMAGE_BLOCK.sub("[an image, not fetched]", text).strip()
    is_cut = len(said.text) > _LONGEST_TEXT
    return Card("message", step, said.value, where, said, text, is_cut, pictures)


def _with_results_in_calls(found: list[Card]) -> list[Card]:
    """A result joins its call, unless something such as an approval came between them."""
    paired: list[Card] = []
    for card in found:
        call_id = field_of(card.value, "tool_call_id") if card.kind == "message" else None
        last = paired[-1] if paired else None
        calls = last.said.tool_calls[:_MOST_CALLS] if last and last.said else ()
        is_its_result = isinstance(call_id, str) and call_id in [call["id"] for call in calls]
        if last and is_its_result and call_id not in last.results:
            last.results[call_id] = card
        else:
            paired.append(card)
    return paired
