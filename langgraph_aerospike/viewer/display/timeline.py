"""A stretch of a branch as the cards that a person reads from top to bottom."""

from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Literal

from langgraph_aerospike.timetravel import (
    Attachment,
    LogEntry,
    Story,
    Utterance,
    as_message,
    field_of,
)
from langgraph_aerospike.viewer.display import trees

_LONGEST_TEXT = 6000
_MOST_OF_ONE_STEP = 40
_MOST_CALLS = 20


@dataclass
class Card:
    """One thing that was said or that happened."""

    kind: Literal["message", "question", "answer", "error", "changes", "pending", "call", "crowd"]
    """A `call` is a subgraph's. A `crowd` stands for more messages than are shown of one step."""
    step: LogEntry
    value: Any = None
    where: trees.Locator | None = None
    said: Utterance | None = None
    text: str = ""
    pictures: list[trees.Locator] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    """Those that are not among the pictures."""
    results: dict[str | None, "Card"] = field(default_factory=dict)
    """The answers to a message's tool calls, by the call's id."""

    @property
    def shown_text(self) -> str:
        return self.text[:_LONGEST_TEXT]

    @property
    def shown_calls(self) -> tuple[dict[str, Any], ...]:
        return self.said.tool_calls[:_MOST_CALLS] if self.said else ()

    @property
    def digest(self) -> str:
        return digest_of(self.value)

    def part(self, name: str) -> trees.Locator:
        """Locate a message's `text`, the arguments of its `calls`, or its `attachments`."""
        return trees.Locator.at(self.step.ref, f"{name}.{self.digest}")

    @property
    def has_failed(self) -> bool:
        return bool((message := as_message(self.value)) and message.has_failed)


def digest_of(value: Any) -> str:
    """Name a message in a URL. Many have no id, and one id can stand for several texts."""
    message = as_message(value)
    named = (message.key if message else value, field_of(value, "tool_call_id"))
    return sha256(ascii(named).encode()).hexdigest()[:16]


def is_message(said: Utterance) -> bool:
    return said.channel is not None


def has_messages(story: Story) -> bool:
    return any(map(is_message, story.said))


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
        # What came with the step stands before the calls that it began, and their questions after.
        own_count = next(
            (n for n, card in enumerate(spoken) if card.kind != "message"), len(spoken)
        )
        found += spoken[:own_count]
        # A call that is over is told with the step that it was part of.
        if step is story.steps[-1] and step.next:
            found += [Card("call", step, ref) for ref in step.subgraphs]
        found += spoken[own_count:]
        if step.pending and not any(said.never_added for said in own):
            found.append(Card("pending", step))
        for number, failure in enumerate(step.failures):
            where = trees.Locator.at(step.ref, "failures") / number
            found.append(Card("error", step, failure, where, text=failure.error))
    return _with_results_in_calls(found) if pairs_results else found


def _card_of(step: LogEntry, said: Utterance) -> Card:
    where = trees.Locator.at(said.ref, f"said.{digest_of(said.value)}")
    if not (is_message(said) and (message := as_message(said.value))):
        kind: Any = said.role
        return Card(kind, step, said.value, where, said, said.text)
    pictures = list(trees.pictures_in(said.value, where))
    images = [one for one in said.attachments if one.kind == "image"]
    # An image that is stored has no address, and is among the pictures.
    shown = sorted(images, key=lambda image: bool(image.text))[: len(pictures)]
    attachments = [one for one in said.attachments if not any(one is other for other in shown)]
    return Card("message", step, said.value, where, said, message.words, pictures, attachments)


def _with_results_in_calls(found: list[Card]) -> list[Card]:
    """A result joins its call, unless something such as an approval came between them."""
    paired: list[Card] = []
    for card in found:
        call_id = field_of(card.value, "tool_call_id") if card.kind == "message" else None
        last = paired[-1] if paired else None
        calls = last.shown_calls if last else ()
        is_its_result = isinstance(call_id, str) and call_id in [call["id"] for call in calls]
        if last and is_its_result and call_id not in last.results:
            last.results[call_id] = card
        else:
            paired.append(card)
    return paired
