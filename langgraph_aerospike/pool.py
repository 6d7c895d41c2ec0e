"""Async calls, as the same sync calls on a bounded pool that serves any event loop."""

import asyncio
import contextvars
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from langgraph_aerospike.concurrency import ForkAware, Outage
from langgraph_aerospike.errors import UnavailableError, UsageError
from langgraph_aerospike.storage.batching import Save

P = ParamSpec("P")
T = TypeVar("T")
_Lane = tuple[asyncio.AbstractEventLoop, str]

_WORKERS = 32


class Pool(ForkAware):
    def __init__(self) -> None:
        self._executor = self._new_executor()
        self._outage = Outage()
        self._closed = False
        self._unfinished: set[Save] = set()
        self._rides: dict[_Lane, list[asyncio.Future[None]]] = {}
        self.watch_forks()

    async def run(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Once a call has started, cancelling the caller lets it run to its end."""
        self._check_open()
        work = partial(self._work, partial(call, *args, **kwargs), time.monotonic())
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, contextvars.copy_context().run, work)

    async def finish(self, save: Save) -> None:
        """Finish a save. One that joins right behind another rides on that one's worker."""
        queued_at = time.monotonic()
        loop = asyncio.get_running_loop()
        lane = (loop, save.at.thread_id)
        self._check_open()
        self._unfinished.add(save)
        try:
            if not save.is_first and (riders := self._rides.get(lane)):
                riders.append(loop.create_future())
                await riders[-1]
            if save.done:
                save.finish()
            elif self._closed:
                await asyncio.to_thread(save.finish)
            else:
                await self._drive(lane, save, queued_at)
        finally:
            save.withdraw()
            self._unfinished.discard(save)

    async def _drive(self, lane: _Lane, save: Save, queued_at: float) -> None:
        # Not `run_in_executor`, whose chain of futures costs the loop two more turns a step.
        loop = lane[0]
        job = self._executor.submit(self._work, save.finish, queued_at)
        self._rides[lane] = riders = [loop.create_future()]

        def land() -> None:
            if self._rides.get(lane) is riders:
                del self._rides[lane]
            for rider in riders:
                if not rider.done():
                    rider.set_result(None)

        job.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(land))
        try:
            await riders[0]
        except asyncio.CancelledError:
            # The loop may close before the job ends.
            self._rides.pop(lane, None)
            raise
        job.result()

    def _work(self, call: Callable[[], T], queued_at: float) -> T:
        self._outage.check(queued_at)
        try:
            result = call()
        except UnavailableError as error:
            self._outage.record(error)
            raise
        self._outage.clear()
        return result

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError("The saver is closed. Use it inside its `with` block.")

    def close(self) -> None:
        """Wait for the calls that were started."""
        if not self._closed:
            self._closed = True
            for save in self._unfinished.copy():
                # Its caller gets the outcome from the save itself.
                self._executor.submit(save.finish)
        self._executor.shutdown()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._executor = self._new_executor()
            self._unfinished = set()

    @staticmethod
    def _new_executor() -> ThreadPoolExecutor:
        return ThreadPoolExecutor(_WORKERS, "langgraph-aerospike")
