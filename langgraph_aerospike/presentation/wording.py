"""Values, changes and nodes in a few words. A terminal and a page differ only in a `Wording`."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from langgraph.constants import START

from langgraph_aerospike.compat import HANDLER_OF
from langgraph_aerospike.presentation.json_data import plain
from langgraph_aerospike.reports import Effect, ReplayReport
from langgraph_aerospike.timetravel import (
    HOOKS,
    MEDIA,
    Attachment,
    Change,
    Failure,
    Utterance,
    as_message,
    fields_of,
)

# Control characters, the marks that reverse text, and what UTF-8 cannot encode.
_INVISIBLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONG_ID = re.compile(r"(?<=\[)[^\[\]']{25,}([^\[\]']{6})(?=\])")
_DIFFERENCES = {
    "route": "leads elsewhere",
    "result": "returns something else",
    "call": "is called with no recorded result",
    "question": "asks something else",
    "error": "raises",
}
_PREVIEWED_ITEMS = 6
_LEAST_ROOM = 20


class Wording(NamedTuple):
    """How much room there is, and which signs suit it."""

    value: Callable[[Any], str]
    ellipsis: str
    comma: str
    repeated: str
    assigned: str
    removed: str
    short_id: str
    most_messages: int
    """How many of a list of messages are told."""

    def cut(self, text: str, length: int) -> str:
        return text if len(text) <= length else text[: length - len(self.ellipsis)] + self.ellipsis

    def nodes(self, names: Sequence[str]) -> str:
        runs = Counter(map(node_name, names))
        shown = (self.repeated.format(name, n) if n > 1 else name for name, n in runs.items())
        return visible(self.comma.join(shown))

    def path(self, change: Change) -> str:
        return self.cut(visible(_LONG_ID.sub(self.short_id, change.path)), 200) or "state"

    def change(self, change: Change) -> str:
        # Without the graph, a DeltaChannel's snapshot is known only to have changed.
        is_unknown = change.kind == "changed" and change.before is None and change.after is None
        if change.kind == "reordered" or is_unknown:
            return f"{self.path(change)} {change.kind}"
        if change.kind == "removed":
            what = self._messages(change.before) or change.path
            return self.removed.format(what=what, path=self.path(change))
        said = self._messages(change.after)
        return said or self.assigned.format(self.path(change), self.value(change.after))

    def _messages(self, value: Any) -> str | None:
        items = value if isinstance(value, list) else [value]
        shown = items[-self.most_messages :]
        if not (shown and all(map(as_message, shown))):
            return None
        is_cut = len(items) > len(shown) > 1
        return "; ".join([self.ellipsis] * is_cut + [*map(self.value, shown)])


def visible(text: object) -> str:
    """Spell out the characters that would act on a terminal or a page, or hide there."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def unreversed(text: str) -> str:
    """Spell out the two marks that would make a text read other than it is stored."""
    return re.sub("[\u202d\u202e]", lambda found: visible(found[0]), text)


def node_name(name: str) -> str:
    if name.startswith(HANDLER_OF):
        return f"{name.removeprefix(HANDLER_OF)}'s error handler"
    # A middleware is known by its own name. Its hook's adds little.
    return "input" if name == START else name.rpartition(".")[0] if name.endswith(HOOKS) else name


def failure_text(failure: Failure) -> str:
    handled = ", handled by its error handler" if failure.handler else ""
    given = [tool_call(call, preview) for call in failure.calls]
    given += [] if failure.sent is None else [preview(failure.sent, 80)]
    what = f" on {PAGE.cut(', '.join(given), 120)}" if given else ""
    return visible(f"{node_name(failure.node)} failed{what}{handled}")


def remarks_on(said: Utterance) -> list[str]:
    """Return what a reader has to know beside who spoke."""
    flags = {
        f"in {said.channel}": said.aside,
        "edited": said.edited,
        "no longer in the state": said.removed,
        "done, but never added to the conversation": said.never_added,
    }
    return [text for text, holds in flags.items() if holds]


def token_text(tokens: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {side.removesuffix('put')}" for side, count in tokens.items())


def attachment_text(attachment: Attachment) -> str:
    return f"[{attachment.kind}{': ' * bool(attachment.text)}{attachment.text}]"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def scalar(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool | None) else str(value)


def tool_call(call: dict[str, Any], value: Callable[[Any], str]) -> str:
    if not isinstance(given := call["args"] or {}, dict):
        return f"{call['name']}({given})"
    return f"{call['name']}({', '.join(f'{name}={value(one)}' for name, one in given.items())})"


def call_text(name: str, arguments: Any) -> str:
    """Return a step with what it was given, as `pay(amount=40)`."""
    given = arguments if isinstance(arguments, dict | None) else in_full(arguments)
    return tool_call({"name": name, "args": given}, in_full)


def effect_text(effect: Effect) -> str:
    if effect.kind == "question":
        return f"{effect.name} asks {in_full(effect.arguments)}"
    # A node is given the whole state.
    return (
        f"node {effect.name}" if effect.kind == "node" else call_text(effect.name, effect.arguments)
    )


def difference(report: ReplayReport) -> str:
    """Say where a replay went another way."""
    verb = _DIFFERENCES.get(report.what or "", f"leaves another {report.what}")
    return f"at step {report.step}, {report.node} {verb}"


def told(value: Any) -> str:
    """Like `in_full`, and messages inside a list or a dict are told as messages too."""
    if isinstance(value, list) and value and all(map(as_message, value)):
        return "; ".join(map(in_full, value))
    if isinstance(value, dict) and value and not as_message(value):
        return ", ".join(f"{key}={told(item)}" for key, item in value.items())
    return in_full(value)


def in_full(value: Any) -> str:
    """Return all of a value: a message with its role, a text as it is, anything else as JSON."""
    if message := as_message(value):
        calls = (tool_call(call, in_full) for call in message.tool_calls)
        attached = (
            attachment_text(a) for a in message.attachments if a.text or a.kind not in MEDIA
        )
        return f"{message.role}: " + " ".join(filter(None, [message.text, *calls, *attached]))
    value = plain(value)
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def preview(value: Any, length: int = 120) -> str:
    """Return the start of a value, without reading the whole of a large one."""
    if message := as_message(value):
        calls = (
            f"{c['name']}({preview(c['args'], length).strip('{}')})" for c in message.tool_calls
        )
        value = (
            message.words or ", ".join(calls) or " ".join(map(attachment_text, message.attachments))
        )
    if isinstance(value, str):
        return PAGE.cut(visible(" ".join(value[: 4 * length].split())), length) or '""'
    if isinstance(value, bytes | bytearray):
        return counted(len(value), "byte")
    if (fields := fields_of(value)) is not None:
        named = ((f"{key}: ", item) for key, item in fields.items())
        return PAGE.cut("{" + _first_items(named, len(fields), length) + "}", length)
    if isinstance(value, list | tuple | set | frozenset):
        unnamed = (("", item) for item in value)
        return PAGE.cut("[" + _first_items(unnamed, len(value), length) + "]", length)
    return PAGE.cut(scalar(value), length)


def _first_items(items: Iterable[tuple[str, Any]], total: int, length: int) -> str:
    # Each level gets less room, which also bounds the depth.
    count = _PREVIEWED_ITEMS if length > _LEAST_ROOM else 0
    parts = [name + preview(item, length * 2 // 3) for name, item in islice(items, count)]
    return ", ".join([*parts, "…"] if total > len(parts) else parts)


TERMINAL = Wording(
    value=in_full,
    ellipsis="...",
    comma=",",
    repeated="{} x{}",
    assigned="{}={}",
    removed="-{what}",
    short_id=r"\1",
    most_messages=3,
)
PAGE = Wording(
    value=preview,
    ellipsis="…",
    comma=", ",
    repeated="{} ({})",
    assigned="{} = {}",
    removed="{path} removed",
    short_id=r"…\1",
    most_messages=1,
)
