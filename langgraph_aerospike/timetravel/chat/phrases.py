"""Searching what the steps of a thread added to it for a phrase."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from langgraph.constants import START

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.timetravel.chat.approvals import remarks
from langgraph_aerospike.timetravel.chat.conversation import unread_writes
from langgraph_aerospike.timetravel.chat.messages import as_message
from langgraph_aerospike.timetravel.differences import fields_of
from langgraph_aerospike.timetravel.failures import failures_at
from langgraph_aerospike.timetravel.frames import Frame, Frames
from langgraph_aerospike.timetravel.steps import compare

# Phones type the curly ones.
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_MARKUP = re.compile(r"\]\([^)\s]*\)|[*_`~|\[\]]|:?---+:?|^ *(#+|>|-|\d+\.) ", re.MULTILINE)


class Phrase:
    """Text to look for, whatever its letter case, spacing, kind of quotes and Markdown."""

    def __init__(self, text: str) -> None:
        # People put a phrase in quotes, as they would for a search engine.
        self._text = re.sub(r"""^(["'])(.+)\1$""", r"\2", _folded(text))
        self._rendered = _folded(_MARKUP.sub("", self._text))
        if not self._text:
            raise UsageError("The phrase to search for is empty. Give a word or more.")

    def is_in_step(self, frames: Frames, old: Frame | None, new: Frame) -> bool:
        changed, unknown = compare(old, new)
        values = [change.after for change in changed if change.kind != "reordered"]
        values += [value for _, value in unread_writes(frames, old, new, unknown)]
        values += [new.questions(only_open=False), new.answers(), new.errors(), new.results()]
        values += [
            (failure.sent, [c["args"] for c in failure.calls]) for failure in failures_at(new)
        ]
        if new.next and not frames.tree.has_ended(new.outline):
            values += [new.stored.get(START), [value for _, value in new.outputs()]]
            values += [remark.value for remark in remarks(frames, new, new.outline.time)]
        return self.is_in(values)

    def is_in(self, value: Any) -> bool:
        return any(map(self._is_in_text, _texts(value)))

    def _is_in_text(self, text: str) -> bool:
        if self._text in _folded(text):
            return True
        # This is about what someone gets who copies it from a page.
        rendered, has_markup = _MARKUP.subn("", text)
        return bool(self._rendered and has_markup) and self._rendered in _folded(rendered)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_QUOTES).split())


def _texts(value: Any) -> Iterator[str]:
    if message := as_message(value):
        # Not its id, its kind or the model's name, which would match nearly every thread.
        yield message.text
        yield from (attachment.text or attachment.kind for attachment in message.attachments)
        yield from _texts([(call["name"], call["args"]) for call in message.tool_calls])
    elif (fields := fields_of(value)) is not None:
        yield from _texts(list(fields.values()))
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _texts(item)
    elif not isinstance(value, bytes | bytearray | bool | None):
        yield str(value)
