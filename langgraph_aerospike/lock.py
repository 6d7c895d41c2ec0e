"""`AerospikeSaver.lock`'s context manager: waiting for a thread's lock, and leaving it."""

import asyncio
import time

from langgraph_aerospike.checkpoints import Thread
from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.runtime import Attributes, Backoff, Workers, traced
from langgraph_aerospike.storage import Claim

_leaving: set[asyncio.Task[None]] = set()
"""An event loop keeps no strong reference to its tasks."""


class ThreadLock:
    """Holds a thread's lock inside `with` or `async with`. It can end in another thread or task."""

    def __init__(
        self,
        thread: Thread,
        wait: float,
        workers: Workers,
        telemetry: Attributes,
    ) -> None:
        self._thread = thread
        self._wait = wait
        self._workers = workers
        self._telemetry = telemetry
        self._claims: list[Claim] = []

    @traced("lock")
    def __enter__(self) -> None:
        claim, polling = self._thread.claim(), self._polling()
        try:
            while not claim.try_to_take(joins_line=self._wait > 0):
                time.sleep(self._next_pause(claim, polling))
        except BaseException:
            claim.release()
            raise
        self._claims.append(claim)

    @traced("unlock")
    def __exit__(self, *exception: object) -> None:
        claim = self._claims.pop(0)
        try:
            if (run := self._thread.last_run()) and run.claim is claim:
                run.settle()
        finally:
            claim.release()

    @traced("lock")
    async def __aenter__(self) -> None:
        claim, polling = self._thread.claim(), self._polling()
        try:
            while not await self._workers.run(claim.try_to_take, joins_line=self._wait > 0):
                await asyncio.sleep(self._next_pause(claim, polling))
        except asyncio.CancelledError:
            # The last try may still be running, and may succeed.
            self._workers.submit(claim.release)
            raise
        except Exception:
            await self._leave(claim)
            raise
        self._claims.append(claim)

    @traced("unlock")
    async def __aexit__(self, *exception: object) -> None:
        await self._leave(self._claims.pop(0))

    async def _leave(self, claim: Claim) -> None:
        async def settle_and_release() -> None:
            try:
                if (run := self._thread.last_run()) and run.claim is claim:
                    await run.settled()
            finally:
                # Closing the saver frees its locks.
                if not self._workers.is_closed:
                    await self._workers.submit(claim.release).ended()

        # A task of its own, because a client that hangs up cancels the one that streams to it.
        _leaving.add(task := asyncio.create_task(settle_and_release()))
        task.add_done_callback(_leaving.discard)
        await asyncio.shield(task)

    def _polling(self) -> Backoff:
        return Backoff(time.monotonic() + self._wait, first=0.005, longest=0.1)

    def _next_pause(self, claim: Claim, polling: Backoff) -> float:
        if (left := polling.deadline - time.monotonic()) <= 0:
            raise ConflictError(
                f"Thread {self._thread.id!r} is locked by another run, which did not end within "
                f"{self._wait:g} s. Try again later, or raise `wait`."
            )
        # Nobody else can use the lock until the next in line has noticed its turn.
        return min(left, polling.next_pause(), 0.025 * (1 + claim.others_ahead))
