"""One thread: its tree, the conversation on one branch, and the chosen step."""

from collections.abc import Callable

from starlette.responses import Response

from langgraph_aerospike.timetravel import excerpts
from langgraph_aerospike.timetravel.changes import fields_of
from langgraph_aerospike.timetravel.conversation import as_message
from langgraph_aerospike.timetravel.credentials import masked
from langgraph_aerospike.timetravel.frames import Frame
from langgraph_aerospike.viewer.actions import edits
from langgraph_aerospike.viewer.display import labels, lanes, timeline
from langgraph_aerospike.viewer.links import Fields, step_url
from langgraph_aerospike.viewer.rendering import render
from langgraph_aerospike.viewer.site import Site, caller_of


def page(site: Site, query: Fields) -> Response:
    info = site.existing(query.required("id"))
    if not info.checkpoints:
        return render(site, "unstarted.html", info=info)
    site = site.fitted_to(info.thread_id)
    thread, chosen = site.place(info.thread_id, query["at"])
    wanted_tip = next(iter(thread.matching(query["tip"])), None) if query["tip"] else None
    found = excerpts.excerpt(thread, site.graph, chosen, wanted_tip)
    tips, tip = [thread.ref(c) for c in found.tips], thread.ref(found.tip)
    branch = [thread.ref(c) for c in thread.lineage(found.tip)]
    on_branch = set(branch)

    def link(ref: str, **more: object) -> str:
        # A step that several branches share keeps the one that is being read.
        kept = tip.rpartition("@")[2] if ref in on_branch and tip not in (tips[0], ref) else None
        return step_url(ref, **{"tip": kept, "all": query["all"], **more})

    shown = found.steps if query["all"] else lanes.eventful(found.steps, {found.chosen.ref})
    caller = caller_of(thread, chosen)
    as_chat = _is_chat(found.story) or _holds_messages(found.frame)
    return render(
        site,
        "thread.html",
        info=info,
        thread=thread,
        found=found,
        chosen=found.chosen,
        head=tips[0],
        tip=tip,
        on_branch=on_branch,
        later=set(branch[: branch.index(found.chosen.ref)]),
        next_on_branch=branch[branch.index(found.story.steps[-1].ref) - 1],
        link=link,
        shows_all=bool(query["all"]),
        drawing=lanes.draw(found.steps, shown),
        as_chat=as_chat,
        cards=timeline.cards(found.story, as_chat=as_chat),
        caller=caller and thread.ref(caller),
        state=fields_of(found.frame.shown),
        metadata=masked(found.frame.saved.metadata),
        is_editable=_editable_in(site, found.frame),
    )


def subgraph_call(site: Site, query: Fields) -> Response:
    """What happened inside one call, to be shown in its place on the caller's page."""
    site = site.fitted_to(query.required("id"))
    thread, tip = site.place(query["id"], query.required("at"))
    story = excerpts.story_until(thread, site.graph, tip)
    cards = timeline.cards(story, as_chat=_is_chat(story))
    name = labels.subgraph(tip.namespace)
    return render(site, "call.html", story=story, cards=cards, name=name, tip=thread.ref(tip))


def _is_chat(story: excerpts.Story) -> bool:
    return any(map(timeline.is_message, story.said))


def _holds_messages(frame: Frame) -> bool:
    return any(isinstance(v, list) and v and as_message(v[-1]) for v in frame.channels.values())


def _editable_in(site: Site, frame: Frame) -> Callable[[str], bool]:
    def is_editable(name: str) -> bool:
        is_state = not frame.is_entrypoint and name in frame.channels
        return site.can_run and is_state and edits.can_edit(frame.channels[name])

    return is_editable
