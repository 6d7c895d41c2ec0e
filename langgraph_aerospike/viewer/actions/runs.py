"""Running the graph through the guard, and telling the page how it goes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from starlette.responses import Response

from langgraph_aerospike.errors import ConflictError, ThreadBusyError
from langgraph_aerospike.presentation import PAGE
from langgraph_aerospike.runs import for_tools
from langgraph_aerospike.viewer.actions import events
from langgraph_aerospike.viewer.links import url
from langgraph_aerospike.viewer.site import Site

logger = logging.getLogger("langgraph_aerospike")

# The event loop holds its tasks only weakly.
_RUNNING: set[asyncio.Task[None]] = set()


async def watched_run(site: Site, thread_id: str, input_of: Callable[[], Any]) -> Response:
    """Run a thread on what `input_of` returns. What the guard refuses is raised here."""
    graph = for_tools(site.graph.copy({"checkpointer": site.saver}))

    def prepared() -> tuple[Any, RunnableConfig, dict[str, Any]]:
        site.require_graph_of(thread_id)
        # With its id, the guard refuses if the thread goes on after `input_of` has looked.
        head = site.history(thread_id).tip.id
        config, keywords, _ = graph.restart_of(site.existing(thread_id))
        config["configurable"]["checkpoint_id"] = head
        return input_of(), config, keywords

    given, config, keywords = await asyncio.to_thread(prepared)
    # With "sync", a task starts only when the step before it can be read.
    chunks = graph.astream(
        given,
        config,
        stream_mode=["checkpoints", "tasks"],
        subgraphs=True,
        durability="sync",
        **keywords,
    )
    news: events.Queue = asyncio.Queue()
    has_begun = asyncio.get_running_loop().create_future()
    # A task of its own, so that closing the page does not stop the run between two tools.
    _RUNNING.add(run := asyncio.create_task(_follow(site, thread_id, chunks, has_begun, news)))
    run.add_done_callback(_RUNNING.discard)
    try:
        await asyncio.shield(has_begun)
    except ThreadBusyError as error:
        raise ConflictError("This thread is running now. Try again when it stops.") from error
    return events.stream(news)


async def _follow(
    site: Site,
    thread_id: str,
    chunks: AsyncIterator[Any],
    has_begun: asyncio.Future[None],
    news: events.Queue,
) -> None:
    try:
        async for _, mode, task in chunks:
            if not has_begun.done():
                has_begun.set_result(None)
                news.put_nowait({"location": url("thread", id=thread_id), "running": ""})
            # Each task comes twice: with its input, and with its result.
            if mode == "tasks" and "input" in task:
                news.put_nowait({"running": task["name"]})
        news.put_nowait({"notice": await asyncio.to_thread(_outcome, site, thread_id)})
    except Exception as error:
        if has_begun.done():
            logger.exception("A run that the viewer started has failed.")
            news.put_nowait({"error": f"The run failed: {error!r}"})
        else:
            has_begun.set_exception(error)
    finally:
        if not has_begun.done():
            has_begun.set_result(None)
        news.put_nowait(None)


def _outcome(site: Site, thread_id: str) -> str:
    status = site.existing(thread_id).status
    if status == "paused":
        return f"It is paused before {PAGE.nodes(site.history(thread_id).frame().next)}."
    return "It waits for an answer." if status == "waiting" else "The run is over."
