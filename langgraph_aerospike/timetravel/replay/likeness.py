"""Whether today's value is the recorded one, apart from what is new in every run."""

import re
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from datetime import datetime
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from langgraph.types import Command, Send

from langgraph_aerospike.compat import field_of
from langgraph_aerospike.timetravel.chat.messages import as_message, spelled_out
from langgraph_aerospike.timetravel.differences import fields_of, is_equal

_UUID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_COUNTS_TOKENS = re.compile(r"(^|_)(tokens|token_count|token_usage|usage_metadata)$|^usage$")
_CALL_KEYS = {"name", "args", "id"}
_SECONDS_APART = 120
_FURTHEST_DEADLINE = 400 * 86_400
_EARLIEST_TIMESTAMP = 1e9
_FEWEST_WORDS = 3


class Likeness:
    """Compares all but the ids of messages and of tool calls, and notes how those have changed."""

    def __init__(self) -> None:
        self.new_ids: dict[str, str] = {}

    def holds(self, recorded: Any, got: Any) -> bool:
        if recorded is got:
            return True
        if isinstance(recorded, BaseMessage) or isinstance(got, BaseMessage):
            # A message's own `==` copies both sides first.
            is_copy = type(recorded) is type(got) and is_equal(vars(recorded), vars(got))
            return is_copy or self._messages(recorded, got)
        if as_message(recorded) and as_message(got):
            return self._messages(recorded, got)
        if isinstance(recorded, list | tuple) and isinstance(got, list | tuple):
            return len(recorded) == len(got) and all(map(self.holds, recorded, got))
        if isinstance(recorded, Send) and isinstance(got, Send):
            return recorded.node == got.node and self.holds(recorded.arg, got.arg)
        if (old := fields_of(recorded)) is not None and (new := fields_of(got)) is not None:
            return old.keys() == new.keys() and all(self._field(key, old, new) for key in old)
        return is_equal(recorded, got) or self._is_fresh(recorded, got)

    def in_new_ids(self, value: Any) -> Any:
        """Return a copy of a recorded value, which a run may change, with today's ids in it."""
        if isinstance(value, str):
            return self.new_ids.get(value, value)
        if isinstance(value, BaseMessage):
            names = ("id", "tool_call_id", "tool_calls", "content")
            own = {
                name: self.in_new_ids(vars(value)[name]) for name in names if name in vars(value)
            }
            return value.model_copy(update=own)
        if type(value) is list:
            return [*map(self.in_new_ids, value)]
        if type(value) is dict:
            return {key: self.in_new_ids(item) for key, item in value.items()}
        if isinstance(value, Command):
            return replace(value, update=self.in_new_ids(value.update))
        if isinstance(value, Send):
            return Send(value.node, self.in_new_ids(value.arg))
        return deepcopy(value)

    def _messages(self, recorded: Any, got: Any) -> bool:
        old, new = (as_message(spelled_out(one, is_chat=True)) for one in (recorded, got))
        if old is None or new is None:
            # A `RemoveMessage` has nothing but the id of another.
            kinds = {field_of(recorded, "type"), field_of(got, "type")}
            return kinds == {"remove"} and self.in_new_ids(recorded.id) == got.id
        self._note(old.id, new.id)
        calls = [sorted(one.tool_calls, key=_by_name_and_arguments) for one in (old, new)]
        return (
            (old.role, field_of(recorded, "status")) == (new.role, field_of(got, "status"))
            and (self._is_wording(old.role) or self.holds(old.blocks, new.blocks))
            and self.holds(*calls)
            and self.holds(field_of(recorded, "artifact"), field_of(got, "artifact"))
            and self.holds(*(field_of(one, "invalid_tool_calls") or [] for one in (recorded, got)))
        )

    def _field(self, key: Any, old: Mapping[Any, Any], new: Mapping[Any, Any]) -> bool:
        is_call = old.keys() >= _CALL_KEYS
        if key == "tool_call_id" or (is_call and key == "id"):
            self._note(old[key], new[key])
            return True
        # Whatever else may be new, a tool's arguments are what it acts on.
        return (Likeness() if is_call and key == "args" else self).holds(old[key], new[key])

    def _note(self, old: object, new: object) -> None:
        if isinstance(old, str) and isinstance(new, str) and old != new:
            self.new_ids[old] = new

    def _is_wording(self, role: str) -> bool:
        return False

    def _is_fresh(self, recorded: Any, got: Any) -> bool:
        return False


class LooseLikeness(Likeness):
    """Also lets pass a model's wording, counts of tokens, and new UUIDs and times."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds_later = 0.0
        """How long ago the present step was recorded."""
        self.is_known: Callable[[str], bool] = lambda _: False
        """Whether the present step's state has a text, which is then no new id."""
        self.worded: Collection[str] = ()
        """What models have written in this run."""

    def _field(self, key: Any, old: Mapping[Any, Any], new: Mapping[Any, Any]) -> bool:
        return bool(_COUNTS_TOKENS.search(str(key))) or super()._field(key, old, new)

    def _is_wording(self, role: str) -> bool:
        return role == "ai"

    def _is_fresh(self, recorded: Any, got: Any) -> bool:
        if (then := _timestamp(recorded)) and (now := _timestamp(got)):
            is_from_the_clock = abs(now - time.time()) < _FURTHEST_DEADLINE
            return is_from_the_clock and abs(now - then - self.seconds_later) < _SECONDS_APART
        if not (isinstance(recorded, str | UUID) and isinstance(got, str | UUID)):
            return False
        old, new = str(recorded), str(got)
        if _UUID.sub("", old) == _UUID.sub("", new):
            ids = {*_UUID.findall(new)} - {*_UUID.findall(old)}
            return not any(map(self.is_known, ids))
        # A word or two from a model is a decision, such as an intent.
        is_prose = min(len(old.split()), len(new.split())) >= _FEWEST_WORDS
        return is_prose and new.strip() in self.worded


def with_alike_messages(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """Return a state with the other's messages in place of those that only have other ids."""

    def chosen(own: Any, theirs: Any) -> Any:
        has_other_id = not field_of(own, "id") or field_of(own, "id") != field_of(theirs, "id")
        return theirs if has_other_id and as_message(own) and Likeness().holds(own, theirs) else own

    return one | {
        name: [*map(chosen, items, other[name]), *items[len(other[name]) :]]
        for name, items in one.items()
        if isinstance(items, list) and isinstance(other.get(name), list)
    }


def without_new_ids(value: Any, state: Mapping[str, Any]) -> Any:
    """Return a correction as data that is the same each time that a program makes it.

    A message gets a random id as it is made. Only one that the state has means something.
    """
    lists = (items for items in state.values() if isinstance(items, list))
    known = {message.id for items in lists for message in map(as_message, items) if message}

    def described(one: Any) -> Any:
        if message := as_message(one):
            calls = [(call["name"], call["args"]) for call in message.tool_calls]
            return message.id in known and message.id, message.role, message.blocks, calls
        if (fields := fields_of(one)) is not None:
            return sorted((str(key), described(item)) for key, item in fields.items())
        if isinstance(one, set | frozenset):
            return sorted(map(repr, one))
        return [*map(described, one)] if isinstance(one, list | tuple) else one

    return described(value)


def _by_name_and_arguments(call: dict[str, Any]) -> str:
    arguments = call["args"]
    return repr((call["name"], sorted(arguments.items()) if type(arguments) is dict else arguments))


def _timestamp(value: Any) -> float | None:
    if isinstance(value, str) and ":" in value:
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return value.timestamp()
    return value if type(value) in (int, float) and value > _EARLIEST_TIMESTAMP else None
