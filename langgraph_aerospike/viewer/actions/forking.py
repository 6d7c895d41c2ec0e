"""Forking a step into a new thread, as it is or with one value or message edited."""

import asyncio
from secrets import token_hex
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from starlette.responses import Response

from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.timetravel.frames import Frame, Frames, graph_at
from langgraph_aerospike.timetravel.history import History
from langgraph_aerospike.viewer.actions import edits, events, runs
from langgraph_aerospike.viewer.links import Fields, url
from langgraph_aerospike.viewer.rendering import render
from langgraph_aerospike.viewer.site import Site


class ForkSource(NamedTuple):
    """The step to fork, and what may be edited there."""

    site: Site
    config: RunnableConfig
    frame: Frame
    graph: Any
    """The graph or subgraph that the step is in, if it is known."""
    boxes: list[edits.Box]


def dialog(site: Site, query: Fields) -> Response:
    source = _source(site, query)
    return render(
        source.site,
        "dialogs/fork.html",
        query=query,
        step=source.frame.outline.metadata.get("step"),
        boxes=source.boxes,
        nodes=list(source.graph.nodes) if source.boxes else [],
        new_id=f"{query['id']}-fork-{token_hex(2)}",
    )


async def fork(site: Site, query: Fields, form: Fields) -> Response:
    new_id, channel, wants_run = form["thread"].strip(), query["channel"], form["then"] == "run"
    if not new_id:
        raise UsageError("Give the new thread an id.")
    if wants_run:
        await asyncio.to_thread(site.require_graph_of, query.required("id"))
    source = await asyncio.to_thread(_source, site, query)
    old = source.frame.channels.get(channel)
    wanted, correction = edits.edited(old, source.boxes, form), None
    if wanted is not old:
        correction = {channel: edits.as_update(source.graph.channels[channel], wanted)}
    async with site.writer_of(query["id"]) as saver:
        # Only a thread that this fork has made can be removed again, should `_confirm` refuse.
        if correction and (taken := await saver.aget_thread(new_id)) and not taken.checkpoints:
            raise ConflictError(f"Thread {new_id!r} already exists. Choose another id.")
        history, as_node = source.site.history_on(saver), form["node"] or None
        planned = await asyncio.to_thread(history.fork, source.config, correction, as_node, new_id)
        await planned.amake()
        if correction:
            await asyncio.to_thread(_confirm, history, source.frame, new_id, channel, wanted)
    if wants_run:
        return await runs.watched_run(site, new_id, lambda: None)
    return events.done("Forked. The original is as it was.", url("thread", id=new_id))


def _source(site: Site, query: Fields) -> ForkSource:
    thread, checkpoint = site.place(query.required("id"), query.required("at"))
    site = site.fitted_to(thread)
    frame = Frames(thread, site.graph).at(checkpoint)
    graph, boxes = graph_at(site.graph, checkpoint.namespace), []
    if query["channel"]:
        site.require_graph_of(thread.id)
        if graph is None:
            raise UsageError(
                "A subgraph that a tool calls cannot be edited. Edit the step that called it."
            )
        boxes = edits.boxes(frame, query["channel"], query["message"])
    return ForkSource(site, thread.config(checkpoint), frame, graph, boxes)


def _confirm(history: History, source: Frame, thread_id: str, channel: str, wanted: Any) -> None:
    """Remove a fork whose channel made something else of the edit."""
    place = {"thread_id": thread_id, "checkpoint_ns": source.outline.namespace}
    _, frame = history.show({"configurable": place})
    if not edits.is_same(frame.channels.get(channel), wanted):
        history.saver.delete_thread(thread_id)
        raise UsageError(
            f"The graph does not let {channel!r} be replaced with that, so no fork was made. "
            "Use TimeTravel.fork with an update that its reducer takes."
        )
