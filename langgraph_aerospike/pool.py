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

_WORKERS = 32


class Pool(ForkAware):
    def __init__(self) -> None:
        self._executor = self._new_executor()
        self._outage = Outage()
        self._closed = False
        self._unfinished: set[Save] = set()
        self._rides: dict[tuple[asyncio.AbstractEventLoop, str], asyncio.Future[None]] = {}
        self.watch_forks()

    async def run(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Once a call has started, cancelling the caller lets it run to its end."""
        return await self._start(partial(call, *args, **kwargs), time.monotonic())

    async def finish(self, save: Save) -> None:
        """Finish a save. One that joins right behind another rides on that one's worker."""
        queued_at = time.monotonic()
        lane = (asyncio.get_running_loop(), save.thread_id)
        self._check_open()
        self._unfinished.add(save)
        try:
            if not save.is_first and (ride := self._rides.get(lane)):
                landed = asyncio.Event()
                ride.add_done_callback(lambda _: landed.set())
                await landed.wait()
            if save.done:
                return save.finish()
            if self._closed:
                return await asyncio.to_thread(save.finish)
            self._rides[lane] = ride = self._start(save.finish, queued_at)
            ride.add_done_callback(lambda _: self._rides.pop(lane, None))
            await ride
        finally:
            save.withdraw()
            self._unfinished.discard(save)

    def _start(self, call: Callable[[], T], queued_at: float) -> asyncio.Future[T]:
        def work() -> T:
            self._outage.check(queued_at)
            try:
                result = call()
            except UnavailableError as error:
                self._outage.record(error)
                raise
            self._outage.clear()
            return result

        self._check_open()
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._executor, contextvars.copy_context().run, work)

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
