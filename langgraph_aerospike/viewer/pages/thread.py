"""One thread: its tree, the conversation on one branch, and the chosen step."""

from functools import partial

from starlette.responses import Response

from langgraph_aerospike.checkpoints.model import Outline
from langgraph_aerospike.timetravel import excerpts
from langgraph_aerospike.timetravel.changes import fields_of
from langgraph_aerospike.timetravel.conversation import as_message
from langgraph_aerospike.timetravel.credentials import masked
from langgraph_aerospike.timetravel.frames import Frame
from langgraph_aerospike.timetravel.references import ThreadTree
from langgraph_aerospike.viewer.actions import edits
from langgraph_aerospike.viewer.display import labels, lanes, timeline
from langgraph_aerospike.viewer.links import Fields, short_id, step_url
from langgraph_aerospike.viewer.rendering import render
from langgraph_aerospike.viewer.site import Site


class Reading:
    """The branch that is being read, and links that stay on it. Steps are named by their refs."""

    def __init__(self, thread: ThreadTree, excerpt: excerpts.Excerpt, *, shows_all: bool) -> None:
        newest_first = [thread.ref(checkpoint) for checkpoint in thread.lineage(excerpt.tip)]
        end_of_page = newest_first.index(excerpt.story.steps[-1].ref)
        self.shows_all = shows_all
        self.head, self.tip = thread.ref(excerpt.tips[0]), newest_first[0]
        self.steps = set(newest_first)
        self.after_chosen = set(newest_first[: newest_first.index(excerpt.chosen.ref)])
        self.after_page = newest_first[end_of_page - 1] if end_of_page else None

    def link(self, ref: str, **more: object) -> str:
        # From a step that several branches share, the head's is followed unless another is named.
        names_tip = ref in self.steps and self.tip not in (self.head, ref)
        kept = {"tip": short_id(self.tip) if names_tip else None, "all": self.shows_all or None}
        return step_url(ref, **{**kept, **more})


def page(site: Site, query: Fields) -> Response:
    info = site.existing(query.required("id"))
    if not info.checkpoints:
        return render(site, "unstarted.html", info=info)
    thread, chosen = site.place(info.thread_id, query["at"])
    site = site.fitted_to(thread)
    tip = next(iter(thread.matching(query["tip"])), None) if query["tip"] else None
    excerpt = excerpts.excerpt(thread, site.graph, chosen, tip)
    reading = Reading(thread, excerpt, shows_all=bool(query["all"]))
    drawn = excerpt.steps if query["all"] else lanes.eventful(excerpt.steps, excerpt.chosen.ref)
    as_chat = timeline.has_messages(excerpt.story) or _holds_messages(excerpt.frame)
    return render(
        site,
        "thread.html",
        info=info,
        thread=thread,
        excerpt=excerpt,
        chosen=excerpt.chosen,
        reading=reading,
        drawing=lanes.draw(excerpt.steps, drawn),
        as_chat=as_chat,
        cards=timeline.cards(excerpt.story, as_chat=as_chat),
        caller=_caller_of(thread, chosen),
        state=fields_of(excerpt.frame.shown),
        metadata=masked(excerpt.frame.saved.metadata),
        is_editable=partial(_is_editable, site, excerpt.frame),
    )


def subgraph_call(site: Site, query: Fields) -> Response:
    """What happened inside one call, to be shown in its place on the caller's page."""
    thread, tip = site.place(query.required("id"), query.required("at"))
    story = excerpts.story_until(thread, site.fitted_to(thread).graph, tip)
    cards = timeline.cards(story, as_chat=timeline.has_messages(story))
    name = labels.subgraph(tip.namespace)
    return render(site, "call.html", story=story, cards=cards, name=name, tip=thread.ref(tip))


def _caller_of(thread: ThreadTree, checkpoint: Outline) -> str | None:
    """Name the checkpoint whose step called the subgraph that this one is in."""
    if not (callers := checkpoint.metadata.get("parents")):
        return None
    innermost = max(callers, key=len)
    caller = thread.get(innermost, callers[innermost])
    return thread.ref(caller) if caller else None


def _holds_messages(frame: Frame) -> bool:
    return any(isinstance(v, list) and v and as_message(v[-1]) for v in frame.channels.values())


def _is_editable(site: Site, frame: Frame, name: str) -> bool:
    is_state = not frame.is_entrypoint and name in frame.channels
    return site.can_run and is_state and edits.can_edit(frame.channels[name])
