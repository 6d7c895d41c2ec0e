"""`AerospikeSaver.lock`'s context manager: waiting for a thread's lock, sync or async."""

import asyncio
import time
from collections.abc import Callable

from langgraph_aerospike.checkpoints.repository import Claim
from langgraph_aerospike.concurrency import Backoff
from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.telemetry import Attributes, traced
from langgraph_aerospike.workers import Workers


class ThreadLock:
    """Holds a thread's lock inside `with` or `async with`. It can end in another thread or task."""

    def __init__(
        self,
        thread_id: str,
        wait: float,
        new_claim: Callable[[], Claim],
        workers: Workers,
        telemetry: Attributes,
    ) -> None:
        self._thread_id = thread_id
        self._wait = wait
        self._new_claim = new_claim
        self._workers = workers
        self._telemetry = telemetry
        self._claims: list[Claim] = []

    @traced("lock")
    def __enter__(self) -> None:
        claim, polling = self._new_claim(), self._polling()
        try:
            while not claim.try_to_take():
                time.sleep(self._next_pause(polling))
        except BaseException:
            claim.release()
            raise
        self._claims.append(claim)

    @traced("unlock")
    def __exit__(self, *exception: object) -> None:
        self._claims.pop(0).release()

    @traced("lock")
    async def __aenter__(self) -> None:
        claim, polling = self._new_claim(), self._polling()
        try:
            while not await self._workers.run(claim.try_to_take):
                await asyncio.sleep(self._next_pause(polling))
        except asyncio.CancelledError:
            # The last try may still be running, and may succeed.
            self._workers.submit(claim.release)
            raise
        self._claims.append(claim)

    @traced("unlock")
    async def __aexit__(self, *exception: object) -> None:
        # Closing the saver frees its locks.
        if (claim := self._claims.pop(0)).is_held:
            # Shielded, because a client that hangs up cancels the task that streams to it.
            await asyncio.shield(asyncio.wrap_future(self._workers.submit(claim.release)))

    def _polling(self) -> Backoff:
        return Backoff(time.monotonic() + self._wait, first=0.005, longest=0.1)

    def _next_pause(self, polling: Backoff) -> float:
        if (left := polling.deadline - time.monotonic()) <= 0:
            raise ConflictError(
                f"Thread {self._thread_id!r} is locked by another run, which did not end within "
                f"{self._wait:g} s. Try again later, or raise `wait`."
            )
        return min(left, polling.next_pause())
