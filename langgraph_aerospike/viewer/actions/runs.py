"""Running the graph under a thread's lock, and telling the page how it goes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from typing import Any

from langchain_core.runnables import RunnableConfig
from starlette.responses import Response

from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.viewer.actions import events
from langgraph_aerospike.viewer.links import url
from langgraph_aerospike.viewer.site import Site

logger = logging.getLogger("langgraph_aerospike")

# The event loop holds its tasks only weakly.
_RUNNING: set[asyncio.Task[None]] = set()


async def watched_run(site: Site, thread_id: str, input_of: Callable[[], Any]) -> Response:
    """Run a thread on what `input_of` returns, which is asked once the lock is held."""
    await asyncio.to_thread(site.require_graph_of, thread_id)
    async with AsyncExitStack() as held:
        saver = await held.enter_async_context(site.writer_of(thread_id))
        try:
            await held.enter_async_context(saver.lock(thread_id, wait=0))
        except ConflictError as error:
            raise ConflictError("This thread is running now. Try again when it stops.") from error
        given = await asyncio.to_thread(input_of)
        config = await asyncio.to_thread(_config_of, site, thread_id)
        # With "sync", a task starts only when the step before it can be read.
        tasks = site.graph.copy({"checkpointer": saver}).astream(
            given, config, stream_mode="tasks", subgraphs=True, durability="sync"
        )
        news: events.Queue = asyncio.Queue()
        news.put_nowait({"location": url("thread", id=thread_id), "running": ""})
        # A task of its own, so that closing the page does not stop the run between two tools.
        _RUNNING.add(run := asyncio.create_task(_follow(tasks, held.pop_all(), news)))
    run.add_done_callback(_RUNNING.discard)
    return events.stream(news)


async def _follow(tasks: AsyncIterator[Any], held: AsyncExitStack, news: events.Queue) -> None:
    has_asked = False
    try:
        async with held:
            async for _, task in tasks:
                # Each task comes twice: with its input, and with its result.
                if "input" in task:
                    news.put_nowait({"running": task["name"]})
                has_asked = has_asked or bool(task.get("interrupts"))
    except Exception as error:
        logger.exception("A run that the viewer started has failed.")
        news.put_nowait({"error": f"The run failed: {error!r}"})
    else:
        news.put_nowait({"notice": "It waits for an answer." if has_asked else "The run is over."})
    finally:
        news.put_nowait(None)


def _config_of(site: Site, thread_id: str) -> RunnableConfig:
    is_fork = bool(site.existing(thread_id).forked_from)
    return site.history(thread_id).config_to_run(is_fork=is_fork)
