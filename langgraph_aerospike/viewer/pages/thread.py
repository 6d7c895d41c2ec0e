"""One thread: its tree, the conversation on one branch, and the chosen step."""

from functools import partial

from starlette.responses import PlainTextResponse, Response

from langgraph_aerospike.credentials import masked
from langgraph_aerospike.presentation import eventful
from langgraph_aerospike.timetravel import (
    Excerpt,
    Frame,
    History,
    LogEntry,
    Phrase,
    SubgraphCall,
    as_message,
    fields_of,
)
from langgraph_aerospike.viewer.actions import edits
from langgraph_aerospike.viewer.display import branches, labels, timeline
from langgraph_aerospike.viewer.links import Fields, short_id, step_url
from langgraph_aerospike.viewer.pages import mentions
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

_SLOW_SECONDS, _COSTLY_TOKENS = 1, 1000


def page(site: Site, query: Fields) -> Response:
    info = site.existing(query.required("id"))
    if not info.checkpoints:
        return render(site, "unstarted.html", info=info)
    history = site.history(info.thread_id, query["at"], query["near"])
    following = next(iter(history.matching(query["tip"])), None) if query["tip"] else None
    excerpt = history.excerpt(
        following, all_branches=bool(query["branches"]), is_centred=bool(query["q"])
    )
    site, caller, phrase = site.showing(history), history.caller(), query["q"].strip()
    steps, on_branch, shows_all = excerpt.steps, set(excerpt.branch), bool(query["all"])
    if not shows_all:
        steps = eventful(steps, lambda s: s.ref == history.ref or labels.told_changes(s))
    as_chat = timeline.has_messages(excerpt.story) or _holds_messages(excerpt.frame)
    return render(
        site,
        "thread.html",
        info=info,
        excerpt=excerpt,
        chosen=excerpt.chosen,
        on_branch=on_branch,
        shows_all=shows_all,
        step_link=partial(_step_link, excerpt, on_branch, all=shows_all or None, q=phrase),
        phrase=Phrase(phrase) if phrase else None,
        query=query,
        mentions=mentions.every(history, Phrase(phrase)) if phrase else [],
        calls=_calls(history, excerpt.steps + excerpt.story.steps),
        slow=labels.outlier([step.seconds for step in excerpt.steps], _SLOW_SECONDS),
        costly=labels.outlier([step.tokens for step in excerpt.steps], _COSTLY_TOKENS),
        drawing=branches.draw(excerpt.steps, steps),
        as_chat=as_chat,
        cards=timeline.cards(excerpt.story, as_chat=as_chat),
        caller=caller and caller.ref,
        state=fields_of(excerpt.frame.shown),
        metadata=masked(excerpt.frame.saved.metadata),
        is_editable=partial(_is_editable, site, excerpt.frame),
    )


def subgraph_call(site: Site, query: Fields) -> Response:
    """What happened inside one call, to be shown within the caller's page."""
    history = site.history(query.required("id"), query.required("at"))
    story = history.last_steps()
    cards = timeline.cards(story, as_chat=timeline.has_messages(story))
    name = labels.subgraph(history.tip.namespace)
    return render(
        site,
        "call.html",
        story=story,
        cards=cards,
        name=name,
        tip=history.ref,
        calls=_calls(history, story.steps),
    )


def pulse(site: Site, query: Fields) -> Response:
    """Changes whenever the thread does. A running thread's page asks for it, to move on."""
    return PlainTextResponse(labels.version_of(site.existing(query.required("id"))))


def _calls(history: History, steps: list[LogEntry]) -> dict[str, SubgraphCall]:
    refs = {ref for step in steps for ref in (*step.called, *step.subgraphs)}
    return {ref: history.subgraph_call(ref) for ref in refs}


def _step_link(excerpt: Excerpt, on_branch: set[str], ref: str, **more: object) -> str:
    """From a step that several branches share, the head's is followed unless another is named."""
    tip = excerpt.branch[0]
    names_tip = ref in on_branch and tip not in (excerpt.head, ref)
    return step_url(ref, tip=short_id(tip) if names_tip else None, **more)


def _holds_messages(frame: Frame) -> bool:
    return any(isinstance(v, list) and v and as_message(v[-1]) for v in frame.channels.values())


def _is_editable(site: Site, frame: Frame, name: str) -> bool:
    is_state = not frame.is_entrypoint and name in frame.channels
    return site.can_run and is_state and edits.can_edit(frame.channels[name])
