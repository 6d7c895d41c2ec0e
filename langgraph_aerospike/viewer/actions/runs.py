"""Running the graph under a thread's lock, and telling the page how it goes."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from langchain_core.runnables import RunnableConfig
from starlette.responses import Response, StreamingResponse

from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.saver import AerospikeSaver, repository_of
from langgraph_aerospike.viewer.links import url
from langgraph_aerospike.viewer.site import Site

logger = logging.getLogger("langgraph_aerospike")

# The event loop holds its tasks only weakly.
_RUNNING: set[asyncio.Task[None]] = set()


def done(location: str, notice: str) -> Response:
    """Answer a change that is over: where the page goes next, and what it says there."""
    return Response(_line(location=location, notice=notice), media_type="application/x-ndjson")


@asynccontextmanager
async def writer(site: Site, thread_id: str) -> AsyncIterator[AerospikeSaver]:
    """Yield a saver whose writes leave a thread the ttl that it has."""
    assert site.open_writer
    reader = await asyncio.to_thread(repository_of(site.history.saver).reader, thread_id)
    ttl = timedelta(seconds=reader.ttl) if reader.ttl else None
    async with await asyncio.to_thread(site.open_writer, ttl) as saver:
        yield saver


def require_graph(site: Site) -> None:
    if site.foreign_graph is not None:
        raise UsageError("Another graph wrote this thread. Start the viewer with that --graph.")
    if site.graph is None:
        raise UsageError("Editing and running go through the graph. Start the viewer with --graph.")


async def watched_run(
    site: Site, thread_id: str, prepare: Callable[[], Awaitable[Any]]
) -> Response:
    """Run a thread on the input that `prepare` returns once the lock is held.

    The run is a task of its own, so that closing the page does not stop it between two tools.
    """
    require_graph(await asyncio.to_thread(site.fitted_to, thread_id))
    started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    events: asyncio.Queue[str | None] = asyncio.Queue()

    async def run() -> None:
        async with writer(site, thread_id) as saver, saver.lock(thread_id, wait=0):
            given = await prepare()
            started.set_result(None)
            events.put_nowait(_line(location=url("thread", id=thread_id), running=""))
            config: RunnableConfig = {"configurable": {"thread_id": thread_id}}
            graph = site.graph.copy({"checkpointer": saver})
            # With "sync", a task starts only when the step before it can be read.
            options = {"stream_mode": "tasks", "subgraphs": True, "durability": "sync"}
            async for _, task in graph.astream(given, config, **options):
                if "input" in task:
                    events.put_nowait(_line(running=task["name"]))

    def report(task: asyncio.Task[None]) -> None:
        _RUNNING.discard(task)
        error = ConflictError("The viewer is stopping.") if task.cancelled() else task.exception()
        if error and not started.done():
            started.set_exception(error)
        elif error:
            logger.error("A run that the viewer started has failed.", exc_info=error)
            events.put_nowait(_line(error=f"The run failed: {error!r}"))
        else:
            events.put_nowait(_line(notice="The run is over."))
        events.put_nowait(None)

    async def lines() -> AsyncIterator[str]:
        while line := await events.get():
            yield line

    _RUNNING.add(task := asyncio.create_task(run()))
    task.add_done_callback(report)
    await asyncio.shield(started)
    return StreamingResponse(lines(), media_type="application/x-ndjson")


def _line(**event: str) -> str:
    return json.dumps(event) + "\n"
