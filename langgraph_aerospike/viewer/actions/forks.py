"""Forking a step into a new thread, as it is or with one value or message edited."""

import asyncio
from functools import partial
from secrets import token_hex
from typing import Any, NamedTuple

from langgraph.types import Overwrite
from starlette.responses import Response

from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.timetravel import Frame, History, Rebase, RebaseRequest, as_update
from langgraph_aerospike.viewer.actions import edits, events, rebases
from langgraph_aerospike.viewer.links import Fields, url
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site


class ForkSource(NamedTuple):
    """The step to fork, and what may be edited there."""

    history: History
    frame: Frame
    boxes: list[edits.Box]


def dialog(site: Site, query: Fields) -> Response:
    source = _source(site, query)
    return render(
        site.showing(source.history),
        "dialogs/fork.html",
        query=query,
        info=site.existing(query["id"]),
        step=source.frame.outline.metadata.get("step"),
        boxes=source.boxes,
        nodes=list(source.history.graph.nodes) if source.boxes else [],
        new_id=f"{query['id']}-fork-{token_hex(2)}",
    )


async def fork(site: Site, query: Fields, form: Fields) -> Response:
    new_id, channel, then = form["thread"].strip(), query["channel"], form["then"]
    if not new_id:
        raise UsageError("Give the new thread an id.")
    if then:
        await asyncio.to_thread(site.require_graph_of, query.required("id"))
    history, frame, boxes = await asyncio.to_thread(_source, site, query)
    old, node = frame.channels.get(channel), form["node"] or None
    wanted, correction = edits.edited(old, boxes, form), None
    if wanted is not old:
        correction = {channel: as_update(history.graph.channels[channel], wanted)}
        await asyncio.to_thread(history.require_stored_steps, {channel: Overwrite(wanted)})
    # Only a thread that this fork has made can be removed again, should `_confirm` refuse.
    taken = await asyncio.to_thread(site.histories.info, new_id)
    if taken and (then if taken.checkpoints else correction):
        raise ConflictError(f"Thread {new_id!r} already exists. Choose another id.")

    def confirm() -> None:
        if correction:
            _confirm(site, frame, new_id, channel, wanted)

    if then:
        given = (history.config, correction, form.ticked("live"), None, new_id, node)
        request = partial(RebaseRequest, *given, carries=then == "carry")
        return await rebases.watched(
            site, lambda watcher: Rebase(site.histories, request(watcher=watcher)), confirm
        )
    await (await asyncio.to_thread(history.fork, correction, node, new_id)).amake()
    await asyncio.to_thread(confirm)
    return events.done("Forked. The original is as it was.", url("thread", id=new_id))


def _source(site: Site, query: Fields) -> ForkSource:
    history = site.history(query.required("id"), query.required("at"))
    frame, boxes = history.frame(), []
    if query["channel"]:
        site.require_graph_of(history.thread_id)
        if history.graph is None:
            raise UsageError(
                "A subgraph that a tool calls cannot be edited. Edit the step that called it."
            )
        boxes = edits.boxes(frame, query["channel"], query["message"])
    return ForkSource(history, frame, boxes)


def _confirm(site: Site, source: Frame, thread_id: str, channel: str, wanted: Any) -> None:
    """Remove a fork whose channel made something else of the edit."""
    head = {"thread_id": thread_id, "checkpoint_ns": source.outline.namespace}
    _, frame = site.histories[{"configurable": head}].step()
    if not edits.is_same(frame.channels.get(channel), wanted):
        site.saver.delete_thread(thread_id)
        raise UsageError(
            f"The graph does not let {channel!r} be replaced with that, so no fork was made. "
            "Use TimeTravel.fork with an update that its reducer takes."
        )
