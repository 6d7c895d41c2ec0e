"""Running the graph through the guard, and telling the page how it goes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.responses import Response

from langgraph_aerospike.errors import ConflictError, ThreadBusyError
from langgraph_aerospike.presentation import PAGE, preview
from langgraph_aerospike.runs import GuardedGraph, Restart, for_tools
from langgraph_aerospike.viewer.actions import events
from langgraph_aerospike.viewer.links import url
from langgraph_aerospike.viewer.site import Site

logger = logging.getLogger("langgraph_aerospike")

# The thread's page has the whole of it.
_LONGEST_ERROR = 300

UNDER_WAY: set[asyncio.Task[None]] = set()
"""The event loop holds its tasks only weakly."""

Tell = Callable[[dict[str, str]], object]
"""Sends an event to the page, from any OS thread."""


async def watched(work: Callable[[Tell], Awaitable[dict[str, str]]]) -> Response:
    """Stream a job's events, and the one that it returns. Until the first, errors are raised."""
    loop = asyncio.get_running_loop()
    news: events.Queue = asyncio.Queue()
    has_begun: asyncio.Future[None] = loop.create_future()

    def add(event: dict[str, str] | None) -> None:
        if not has_begun.done():
            has_begun.set_result(None)
        news.put_nowait(event)

    async def follow() -> None:
        try:
            loop.call_soon(add, await work(lambda event: loop.call_soon_threadsafe(add, event)))
        except Exception as error:
            # Its first event may still be on its way.
            await asyncio.sleep(0)
            if has_begun.done():
                logger.exception("A run that the viewer started has failed.")
                add({"error": f"The run failed: {preview(repr(error), _LONGEST_ERROR)}"})
            else:
                has_begun.set_exception(error)
        finally:
            loop.call_soon(add, None)

    # A task of its own, so that closing the page does not stop the run between two tools.
    UNDER_WAY.add(run := asyncio.create_task(follow()))
    run.add_done_callback(UNDER_WAY.discard)
    try:
        await asyncio.shield(has_begun)
    except ThreadBusyError as error:
        raise ConflictError("This thread is running now. Try again when it stops.") from error
    return events.stream(news)


async def watched_run(site: Site, thread_id: str, input_of: Callable[[], Any]) -> Response:
    """Run a thread on what `input_of` returns. What the guard refuses is raised here."""
    graph = guarded(site)

    def prepared() -> tuple[Any, Restart]:
        site.require_graph_of(thread_id)
        # With its id, the guard refuses if the thread goes on after `input_of` has looked.
        head = site.history(thread_id).tip.id
        restart = graph.restart_of(site.existing(thread_id))
        restart.config["configurable"]["checkpoint_id"] = head
        return input_of(), restart

    async def work(tell: Tell) -> dict[str, str]:
        given, (config, keywords, note) = await asyncio.to_thread(prepared)
        first = [{"location": url("thread", id=thread_id), "running": ""}]

        def follow(chunk: Any) -> None:
            if first:
                tell(first.pop())
            # Each task comes twice: with its input, and with its result.
            if chunk[1] == "tasks" and "input" in chunk[2]:
                tell({"running": chunk[2]["name"]})

        # With "sync", a task starts only when the step before it can be read.
        keywords |= {
            "stream_mode": ["checkpoints", "tasks"],
            "subgraphs": True,
            "durability": "sync",
        }
        if note.is_async or not (await asyncio.to_thread(site.existing, thread_id)).graph:
            async for chunk in graph.astream(given, config, **keywords):
                follow(chunk)
        else:
            # Its middleware may work only in the way that the application runs it.
            await asyncio.to_thread(lambda: [*map(follow, graph.stream(given, config, **keywords))])
        return {"notice": await asyncio.to_thread(outcome, site, thread_id)}

    return await watched(work)


def guarded(site: Site) -> GuardedGraph:
    return for_tools(site.graph.copy({"checkpointer": site.saver}))


def outcome(site: Site, thread_id: str) -> str:
    info = site.existing(thread_id)
    if info.in_doubt:
        return "A step is still in doubt."
    if info.status == "paused":
        return f"It is paused before {PAGE.nodes(site.history(thread_id).frame().next)}."
    return "It waits for an answer." if info.status == "waiting" else "The run is over."
