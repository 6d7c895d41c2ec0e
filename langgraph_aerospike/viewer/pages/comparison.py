"""Two checkpoints side by side, from where they diverged."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from starlette.responses import Response

from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.timetravel import excerpts
from langgraph_aerospike.timetravel.changes import Change
from langgraph_aerospike.timetravel.conversation import as_message
from langgraph_aerospike.timetravel.history import common_ancestor
from langgraph_aerospike.timetravel.references import resolve
from langgraph_aerospike.viewer.display import approvals, labels, timeline, words
from langgraph_aerospike.viewer.display.timeline import Card
from langgraph_aerospike.viewer.links import Fields
from langgraph_aerospike.viewer.rendering import render
from langgraph_aerospike.viewer.site import Site

_CHANGES_ON_A_PAGE = 50


@dataclass(frozen=True)
class Pairing:
    """What each side has at one point of the comparison."""

    cards: tuple[Card | None, Card | None]
    is_paired: bool = False
    marks: tuple[words.Runs, words.Runs] | None = None
    is_alike: bool = False


def page(site: Site, query: Fields) -> Response:
    refs = {"a": query["a"], "b": query["b"]}
    if not all(refs.values()):
        return render(site, "compare.html", refs=refs, diff=None, problem=None)
    try:
        left, right = (resolve(site.history.saver, _as_typed(site, r)) for r in refs.values())
    except (UsageError, NotFoundError) as error:
        status = 400 if isinstance(error, UsageError) else 404
        return render(site, "compare.html", status, refs=refs, diff=None, problem=str(error))
    site = site.fitted_to(left[0].id).fitted_to(right[0].id)
    diff = site.history.diff(left[0].config(left[1]), right[0].config(right[1]))
    stories = excerpts.stories_since_parting(left, right, site.graph)
    as_chat = any(timeline.is_message(said) for story in stories for said in story.said)
    sides = [timeline.cards(story, as_chat=as_chat, pairs_results=False) for story in stories]
    # The conversation has them already, unless it leaves steps out.
    is_told = as_chat and not any(story.left_out for story in stories)
    changes = [c for c in diff.changes if not (is_told and _adds_message(c, stories))]
    common = common_ancestor(left[0].lineage(left[1]), right[0].lineage(right[1]))
    start = query.number("start")
    return render(
        site,
        "compare.html",
        refs=refs,
        problem=None,
        diff=diff,
        sides=[(t.ref(c), site.info(t.id), c.metadata.get("step")) for t, c in (left, right)],
        stories=stories,
        parted=common.metadata.get("step") if common else None,
        as_chat=as_chat,
        rows=list(_pairings(*sides)),
        changes=changes[start : start + _CHANGES_ON_A_PAGE],
        more=max(0, len(changes) - start - _CHANGES_ON_A_PAGE),
        next_start=start + _CHANGES_ON_A_PAGE,
        told=len(diff.changes) - len(changes),
    )


def _as_typed(site: Site, ref: str) -> str:
    """Drop the spaces that pasting leaves, unless a thread's id really has them."""
    names = (ref, ref.rpartition("@")[0])
    return ref if ref == ref.strip() or any(site.info(n) for n in names if n) else ref.strip()


def _adds_message(change: Change, stories: tuple[excerpts.Story, excerpts.Story]) -> bool:
    """Whether a change is only that one side said something since they parted."""
    side, value = (0, change.before) if change.kind == "removed" else (1, change.after)
    if change.kind not in ("added", "removed") or not (message := as_message(value)):
        return False
    return any(as_message(said.value) == message for said in stories[side].said)


def _pairings(left: list[Card], right: list[Card]) -> Iterator[Pairing]:
    """Put cards of one kind beside each other, such as two answers or two runs of a node."""
    matcher = SequenceMatcher(None, [*map(_kind, left)], [*map(_kind, right)], autojunk=False)
    for tag, a, b, c, d in matcher.get_opcodes():
        for one, other in zip_longest(left[a:b], right[c:d]):
            if tag != "equal":
                yield Pairing((one, other))
            else:
                before, after = _text(one), _text(other)
                marks = words.marked(before, after) if before != after else None
                is_whole = one.kind in ("message", "question", "answer", "error")
                yield Pairing((one, other), True, marks, is_whole and not (marks or one.pictures))


def _kind(card: Card) -> tuple[str, str]:
    return card.kind, card.said.role if card.said else labels.step_name(card.step)


def _text(card: Card) -> str:
    if card.kind == "changes":
        lines = (
            f"{labels.path(c)} = {labels.preview(c.after, 600)}" for c in card.step.changes[:20]
        )
        return "\n".join([*lines, *(labels.preview(r, 600) for r in card.step.results)])
    if not card.said:
        return card.text
    if asked := approvals.requested_calls(card.value):
        return "\n".join(map(_call, asked))
    return "\n".join(filter(None, [card.said.text, *map(_call, card.said.tool_calls)]))


def _call(call: dict[str, Any]) -> str:
    if not isinstance(given := call["args"], dict):
        return f"{call['name']}({given})"
    return f"{call['name']}({', '.join(f'{name}={value!r}' for name, value in given.items())})"
