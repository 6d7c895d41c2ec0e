"""Two checkpoints side by side, from where they diverged."""

from itertools import takewhile
from typing import NamedTuple

from starlette.responses import Response

from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.timetravel import Change, History, Story, as_message, field_of
from langgraph_aerospike.viewer import failures
from langgraph_aerospike.viewer.display import timeline
from langgraph_aerospike.viewer.display.pairings import pairings
from langgraph_aerospike.viewer.display.timeline import Card
from langgraph_aerospike.viewer.links import Fields
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

_CHANGES_ON_A_PAGE = 50


class Point(NamedTuple):
    """The end of one side, or where they parted."""

    ref: str
    info: ThreadInfo
    step: int | None
    is_head: bool


def page(site: Site, query: Fields) -> Response:
    refs = {"a": query["a"], "b": query["b"]}
    if not all(refs.values()):
        return render(site, "compare.html", refs=refs, sides=None, problem=None)
    try:
        left, right = sides_of(site, query)
    except (UsageError, NotFoundError) as error:
        # Shown beside the form, which keeps what was typed.
        status, _, problem = failures.explain(error)
        return render(site, "compare.html", status, refs=refs, sides=None, problem=problem)
    return _comparison(site.showing(left), query, left, right)


def sides_of(site: Site, query: Fields) -> tuple[History, History]:
    left, right = (site.histories[_as_typed(site, query.required(side))] for side in "ab")
    if left.has_foreign_graph() or right.has_foreign_graph():
        left, right = left.without_graph(), right.without_graph()
    return left.beside(right), right


def _comparison(site: Site, query: Fields, left: History, right: History) -> Response:
    diff, common = right.diff(left), left.parting_from(right)
    every, unknown = diff.changes, diff.unknown
    stories = left.first_steps_since(common), right.first_steps_since(common)
    as_chat = any(map(timeline.has_messages, stories))
    columns = [timeline.cards(story, as_chat=as_chat, pairs_results=False) for story in stories]
    if common:
        columns = _with_originals(common, columns)
    # New messages are in the columns already, unless those leave steps out.
    is_all_told = as_chat and not any(story.left_out for story in stories)
    changes = [
        (n, c) for n, c in enumerate(every) if not (is_all_told and _adds_message(c, stories))
    ]
    start = query.number("start")
    end = start + _CHANGES_ON_A_PAGE
    return render(
        site,
        "compare.html",
        refs={"a": query["a"], "b": query["b"]},
        problem=None,
        sides=[_point(site, left), _point(site, right)],
        stories=stories,
        parting=_point(site, common) if common else None,
        has_diverged=bool(diff.first_steps),
        rows=list(pairings(*columns)),
        changes=changes[start:end],
        unknown=unknown,
        are_equal=not (every or unknown),
        more=len(changes[end:]),
        next_start=end,
        new_messages=len(every) - len(changes),
    )


def _with_originals(parting: History, columns: list[list[Card]]) -> list[list[Card]]:
    """Where one side begins by editing a message, give the other side that message as it was."""
    edited = [_opening_edits(column) for column in columns]
    if not any(edited):
        return columns
    cards = timeline.cards(parting.last_steps(), as_chat=True, pairs_results=False)
    newest = {field_of(card.value, "id"): card for card in cards if card.kind == "message"}
    return [
        [newest[name] for name in others if name in newest and name not in own] + column
        for column, own, others in zip(columns, edited, edited[::-1], strict=True)
    ]


def _opening_edits(column: list[Card]) -> list[str]:
    edits = takewhile(lambda card: card.said and card.said.edited, column)
    return [field_of(card.value, "id") for card in edits]


def _point(site: Site, history: History) -> Point:
    info, step = site.existing(history.thread_id), history.tip.metadata.get("step")
    return Point(history.ref, info, step, history.is_head)


def _as_typed(site: Site, ref: str) -> str:
    """Drop the spaces that pasting leaves, unless a thread's id really has them."""
    names = (ref, ref.rpartition("@")[0])
    return (
        ref
        if ref == ref.strip() or any(site.histories.info(n) for n in names if n)
        else ref.strip()
    )


def _adds_message(change: Change, stories: tuple[Story, Story]) -> bool:
    """Whether a change is only that one side said something since they parted."""
    side, value = (0, change.before) if change.kind == "removed" else (1, change.after)
    if change.kind not in ("added", "removed") or not (message := as_message(value)):
        return False
    return any(
        (m := as_message(said.value)) and m.key == message.key for said in stories[side].said
    )
