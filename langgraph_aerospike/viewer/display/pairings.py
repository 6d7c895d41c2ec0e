"""Putting the cards of two branches beside each other, with the words in which they differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest

from langgraph_aerospike.presentation import (
    PAGE,
    Runs,
    attachment_text,
    marked,
    preview,
    tool_call,
)
from langgraph_aerospike.viewer.display import approvals, labels
from langgraph_aerospike.viewer.display.timeline import Card

_MOST_CHANGES = 20
_LONGEST_VALUE = 600


@dataclass(frozen=True)
class Pairing:
    """What each side has at one point of the comparison."""

    cards: tuple[Card | None, Card | None]
    is_paired: bool = False
    """Whether the cards are of one kind, such as two answers or two runs of a node."""
    marks: tuple[Runs, Runs] | None = None
    is_alike: bool = False


def pairings(left: list[Card], right: list[Card]) -> Iterator[Pairing]:
    matcher = SequenceMatcher(None, [*map(_kind, left)], [*map(_kind, right)], autojunk=False)
    for tag, left_start, left_end, right_start, right_end in matcher.get_opcodes():
        for one, other in zip_longest(left[left_start:left_end], right[right_start:right_end]):
            yield _paired(one, other) if tag == "equal" else Pairing((one, other))


def _paired(one: Card, other: Card) -> Pairing:
    before, after = _text(one), _text(other)
    if before != after:
        return Pairing((one, other), is_paired=True, marks=marked(before, after))
    # The same text proves nothing of a picture, a subgraph's call or a shortened value.
    is_all_text = one.kind in ("message", "question", "answer", "error") and not one.pictures
    return Pairing((one, other), is_paired=True, is_alike=is_all_text)


def _kind(card: Card) -> tuple[str, str]:
    return card.kind, card.said.role if card.said else labels.step_name(card.step)


def _text(card: Card) -> str:
    if card.kind == "changes":
        changes = card.step.changes[:_MOST_CHANGES]
        lines = [f"{PAGE.path(c)} = {preview(c.after, _LONGEST_VALUE)}" for c in changes]
        return "\n".join(lines + [preview(r, _LONGEST_VALUE) for r in card.step.results])
    if asked := approvals.requested_calls(card.value):
        return "\n".join(tool_call(call, repr) for call in asked)
    calls = card.said.tool_calls if card.said else ()
    parts = [card.text, *(tool_call(call, repr) for call in calls)]
    return "\n".join(filter(None, [*parts, *map(attachment_text, card.attachments)]))
