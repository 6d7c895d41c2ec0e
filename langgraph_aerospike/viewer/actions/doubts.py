"""Settling a step in doubt."""

import asyncio

from starlette.responses import Response

from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.reports import Doubt, ThreadInfo
from langgraph_aerospike.viewer.actions import events, runs
from langgraph_aerospike.viewer.display.answer_forms import typed_answer
from langgraph_aerospike.viewer.links import Fields, url
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site


def dialog(site: Site, query: Fields) -> Response:
    info, doubt = _doubt(site, query)
    return render(site, "dialogs/settle.html", query=query, info=info, doubt=doubt)


async def settle(site: Site, query: Fields, form: Fields) -> Response:
    info, doubt = await asyncio.to_thread(_doubt, site, query)
    happened, text = form["happened"] == "yes", form["result"].strip()
    if form["happened"] not in ("yes", "no") or (text and not happened):
        raise UsageError("A result is only for a step that happened. Clear it, or say that it did.")
    if happened and not text and doubt.kind != "node":
        raise UsageError(
            f"Type what the {doubt.kind} would have returned. The run goes on with it."
        )
    result = typed_answer(text) if text else None
    info = await runs.guarded(site).asettle(
        info.thread_id, happened=happened, result=result, step=doubt, resume=False
    )
    if info.in_doubt or info.fork_state == "held":
        return events.done("Settled.", url("thread", id=info.thread_id))
    return await runs.watched_run(site, info.thread_id, lambda: None)


def _doubt(site: Site, query: Fields) -> tuple[ThreadInfo, Doubt]:
    site.require_graph_of(query.required("id"))
    info = site.existing(query["id"])
    for doubt in info.in_doubt:
        if doubt.id == query["step"]:
            return info, doubt
    raise ConflictError("That step is no longer in doubt. Load the page again.")
