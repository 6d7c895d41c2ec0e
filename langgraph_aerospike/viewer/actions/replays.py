"""Replaying a thread with some steps live, which can cost money and so is asked for first."""

import asyncio
from secrets import token_hex

from starlette.responses import Response

from langgraph_aerospike.runtime import follow
from langgraph_aerospike.timetravel import replay_of
from langgraph_aerospike.viewer.actions import events
from langgraph_aerospike.viewer.links import Fields, url
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

_MOST_KEPT = 50


def dialog(site: Site, query: Fields) -> Response:
    site.require_graph_of(query.required("id"))
    return render(site, "dialogs/replay.html", query=query, info=site.existing(query["id"]))


async def replay(site: Site, query: Fields, form: Fields) -> Response:
    await asyncio.to_thread(site.require_graph_of, query.required("id"))
    history, live = (
        await asyncio.to_thread(site.history, query["id"], query["at"]),
        form.ticked("live"),
    )
    report = await asyncio.to_thread(follow, replay_of(site.histories, history.config, live))
    site.replays[name := token_hex(6)] = report, live
    for old in [*site.replays][:-_MOST_KEPT]:
        del site.replays[old]
    return events.done("Replayed.", url("replay", id=query["id"], at=query["at"], result=name))
