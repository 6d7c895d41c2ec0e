"""Where in a thread a phrase was found, so that a search can lead to that step."""

import re
from typing import Any, NamedTuple

from langgraph_aerospike.presentation import preview
from langgraph_aerospike.timetravel import History, LogEntry, Phrase, as_message
from langgraph_aerospike.viewer.display import labels, trees

_SENTENCE_END = re.compile(r"(?<=[.!?\n])\s+")
_LONGEST_PASSAGE = 240


class Mention(NamedTuple):
    """A step, and the sentence in it that has the phrase."""

    step: LogEntry
    passage: str


def every(history: History, phrase: Phrase) -> list[Mention]:
    """Return them in the order in which they were said."""
    steps = sorted(history.mentions(phrase), key=lambda step: step.time)
    return [Mention(step, _passage_of(step, phrase)) for step in steps]


def _passage_of(step: LogEntry, phrase: Phrase) -> str:
    written = [change.after for change in (*step.changes, *step.pending)]
    told = [*written, *step.interrupts, *step.answers, *step.errors, *step.results]
    told += [failure.sent for failure in step.failures]
    passages = (_passage(value, phrase) for value in told if phrase.is_in(value))
    return next(passages, labels.step_summary(step))


def _passage(value: Any, phrase: Phrase) -> str:
    """Go down into a value, as far as one part of it has the whole phrase."""
    if message := as_message(value):
        parts = [message.text, *(attachment.text for attachment in message.attachments)]
    elif isinstance(value, str):
        parts = [sentence for sentence in _SENTENCE_END.split(value) if sentence != value]
        parts = parts or _windows(value)
    else:
        parts = [item for _, item in trees.items_of(value) or ()]
    inner = (_passage(part, phrase) for part in parts if phrase.is_in(part))
    return next(inner, None) or preview(value, _LONGEST_PASSAGE)


def _windows(sentence: str) -> list[str]:
    """Cut a sentence that is too long to show into parts that overlap by half."""
    step = _LONGEST_PASSAGE // 2 - 1
    starts = range(0, len(sentence) - step, step) if len(sentence) > _LONGEST_PASSAGE else ()
    spans = ((start, start + 2 * step) for start in starts)
    return ["…" * (a > 0) + sentence[a:b] + "…" * (b < len(sentence)) for a, b in spans]
