"""A conversation, as text for a terminal or as Markdown. Nothing in it is cut short."""

import re
from collections.abc import Sequence

from rich.text import Text

from langgraph_aerospike.cli.output import console, safe, safe_lines, say
from langgraph_aerospike.cli.views.steps import local_time
from langgraph_aerospike.presentation import (
    attachment_text,
    in_full,
    remarks_on,
    token_text,
    tool_call,
)
from langgraph_aerospike.timetravel import MEDIA, Utterance

_COLOURS = {"human": "cyan", "ai": "green", "question": "yellow", "answer": "yellow"}


def conversation(utterances: Sequence[Utterance]) -> None:
    out = console()
    for said in utterances:
        role = safe(_label(said), f"bold {_COLOURS.get(said.role, '')}")
        out.print(Text.assemble(role, safe(f"  {local_time(said.time)}  {said.ref}", "dim")))
        out.print(safe_lines("  " + _body(said).replace("\n", "\n  ")), soft_wrap=True)
    if not utterances:
        say("Nothing was said on this branch. `log` shows what else happened.")


def markdown(utterances: Sequence[Utterance]) -> None:
    for said in utterances:
        body = _body(said)
        # In a fence that it cannot close, what was said is never taken for markup.
        fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", body))])
        heading = f"**{_escaped(_label(said))}**, {local_time(said.time)}, {_escaped(said.ref)}"
        say(f"{heading}\n\n{fence}text\n{body}\n{fence}\n")


def _label(said: Utterance) -> str:
    who = " ".join(filter(None, [said.role, said.name]))
    notes = [*remarks_on(said), *([f"tokens: {token_text(said.tokens)}"] if said.tokens else [])]
    return f"{who} ({'; '.join(notes)})" if notes else who


def _body(said: Utterance) -> str:
    calls = (f"calls {tool_call(call, in_full)}" for call in said.tool_calls)
    attached = (attachment_text(a) for a in said.attachments if a.text or a.kind not in MEDIA)
    return "\n".join(filter(None, [said.text, *calls, *attached]))


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~|$#@:]", r"\\\g<0>", safe(text).plain)
