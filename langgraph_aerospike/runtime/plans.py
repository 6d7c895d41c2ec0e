"""Logic that sync and async callers share, although it has to wait in between.

A *plan* is a generator. It yields each thing that it must wait for as a `Wait`, which has a sync
and an async form, and is sent the result or thrown the error. `follow` and `afollow` run one.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

from langgraph_aerospike.runtime.jobs import Job
from langgraph_aerospike.runtime.workers import Workers

T = TypeVar("T")


class Wait(NamedTuple):
    """One thing to do, in both forms."""

    sync: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]]

    @classmethod
    def either(cls, sync: Any, twin: Any, /, *args: Any, **keywords: Any) -> "Wait":
        return cls(partial(sync, *args, **keywords), partial(twin, *args, **keywords))

    @classmethod
    def blocking(cls, call: Callable[[], Any]) -> "Wait":
        return cls(call, partial(asyncio.to_thread, call))

    @classmethod
    def on_a_loop(cls, call: Callable[[], Any]) -> "Wait":
        """A sync caller gets a loop on another OS thread, since its own may have one running."""

        def on_a_new_loop() -> Any:
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(lambda: asyncio.run(call())).result()

        return cls(on_a_new_loop, call)

    @classmethod
    def for_job(cls, job: Job[Any]) -> "Wait":
        return cls(job.wait, job.awaited)

    @classmethod
    def for_end(cls, job: Job[Any]) -> "Wait":
        """Its error is not raised, and cancelling the caller does not cancel it."""
        return cls(job.wait_for_end, job.ended)

    @classmethod
    def on(cls, workers: Workers, call: Callable[[], Any]) -> "Wait":
        return cls(call, partial(workers.run, call))

    @classmethod
    def pause(cls, seconds: float) -> "Wait":
        return cls(partial(time.sleep, seconds), partial(asyncio.sleep, seconds))


Plan = Generator[Wait, Any, T]


def follow(plan: Plan[T]) -> T:
    resume: Callable[[Any], Wait] = plan.send
    outcome = None
    while True:
        try:
            wait = resume(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, outcome = plan.send, wait.sync()
        except BaseException as error:
            resume, outcome = plan.throw, error


async def afollow(plan: Plan[T]) -> T:
    resume: Callable[[Any], Wait] = plan.send
    outcome = None
    while True:
        try:
            wait = resume(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, outcome = plan.send, await wait.awaitable()
        except BaseException as error:
            resume, outcome = plan.throw, error


_finishing: set[asyncio.Task[Any]] = set()
"""An event loop keeps no strong reference to its tasks."""


async def afollow_to_the_end(plan: Plan[T]) -> T:
    """Run it in a task of its own: a client that hangs up cancels the one that serves it."""
    _finishing.add(task := asyncio.create_task(afollow(plan)))
    task.add_done_callback(_finishing.discard)
    return await asyncio.shield(task)
