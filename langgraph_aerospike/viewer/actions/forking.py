"""Forking a step into a new thread, as it is or with one value or message edited."""

import asyncio
from secrets import token_hex
from typing import Any

from langchain_core.runnables import RunnableConfig
from starlette.responses import Response

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.timetravel.frames import Frame, Frames, graph_at
from langgraph_aerospike.timetravel.history import History
from langgraph_aerospike.viewer.actions import edits, events, runs
from langgraph_aerospike.viewer.links import Fields, url
from langgraph_aerospike.viewer.rendering import render
from langgraph_aerospike.viewer.site import Site


def dialog(site: Site, query: Fields) -> Response:
    site, _, frame, boxes = _source(site, query)
    graph = graph_at(site.graph, frame.outline.namespace)
    return render(
        site,
        "dialogs/fork.html",
        query=query,
        step=frame.outline.metadata.get("step"),
        boxes=boxes,
        nodes=list(graph.nodes) if graph and boxes else [],
        new_id=f"{query['id']}-fork-{token_hex(2)}",
    )


async def fork(site: Site, query: Fields, form: Fields) -> Response:
    new_id, channel, wants_run = form["thread"].strip(), query["channel"], form["then"] == "run"
    if not new_id:
        raise UsageError("Give the new thread an id.")
    site, config, frame, boxes = await asyncio.to_thread(_source, site, query)
    if wants_run:
        await asyncio.to_thread(site.require_graph_of, query["id"])
    old = frame.channels.get(channel)
    wanted, correction = edits.edited(old, boxes, form), None
    if wanted is not old:
        spec = graph_at(site.graph, frame.outline.namespace).channels[channel]
        correction = {channel: edits.as_update(spec, wanted)}
    async with site.writer_of(query["id"]) as saver:
        history = site.history_on(saver)
        planned = await asyncio.to_thread(
            history.fork, config, correction, form["node"] or None, new_id
        )
        await planned.amake()
        if correction:
            await asyncio.to_thread(_confirm, history, frame, new_id, channel, wanted)
    if wants_run:
        return await runs.watched_run(site, new_id, lambda: None)
    return events.done("Forked. The original is as it was.", url("thread", id=new_id))


def _source(site: Site, query: Fields) -> tuple[Site, RunnableConfig, Frame, list[edits.Box]]:
    thread, checkpoint = site.place(query.required("id"), query.required("at"))
    site = site.fitted_to(thread)
    config, frame = thread.config(checkpoint), Frames(thread, site.graph).at(checkpoint)
    if not query["channel"]:
        return site, config, frame, []
    site.require_graph_of(thread.id)
    if graph_at(site.graph, checkpoint.namespace) is None:
        raise UsageError(
            "A subgraph that a tool calls cannot be edited. Edit the step that called it."
        )
    return site, config, frame, edits.boxes(frame, query["channel"], query["message"])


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
