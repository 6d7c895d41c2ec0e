"""Async calls, as the same sync calls on a bounded pool that serves any event loop."""

import asyncio
import contextvars
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from langgraph_aerospike.concurrency import ForkAware, Outage
from langgraph_aerospike.errors import UnavailableError, UsageError

P = ParamSpec("P")
T = TypeVar("T")

_WORKERS = 32


class Pool(ForkAware):
    def __init__(self) -> None:
        self._executor = self._new_executor()
        self._outage = Outage()
        self._closed = False
        self.watch_forks()

    async def run(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Once a call has started, cancelling the caller lets it run to its end."""
        queued_at = time.monotonic()

        def work() -> T:
            self._outage.check(queued_at)
            try:
                result = call(*args, **kwargs)
            except UnavailableError as error:
                self._outage.record(error)
                raise
            self._outage.clear()
            return result

        if self._closed:
            raise UsageError("The saver is closed. Use it inside its `with` block.")
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, contextvars.copy_context().run, work)

    def close(self) -> None:
        """Wait for the calls that were started."""
        self._closed = True
        self._executor.shutdown()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._executor = self._new_executor()

    @staticmethod
    def _new_executor() -> ThreadPoolExecutor:
        return ThreadPoolExecutor(_WORKERS, "langgraph-aerospike")
