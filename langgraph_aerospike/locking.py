"""`AerospikeSaver.lock`'s context manager: waiting for a thread's lock, and leaving it."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from langgraph_aerospike.checkpoints.repository import Claim
from langgraph_aerospike.concurrency import Backoff
from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.telemetry import Attributes, traced
from langgraph_aerospike.workers import Workers

LastSave = Callable[[], Future[None] | None]

# From the end of one of a run's saves to the start of the next, with some to spare.
_LOOP_TURNS = 8
_PAUSE_SECONDS = 0.05
# A run that is still going would keep its saves coming.
_LONGEST_SETTLING = 10
_leaving: set[asyncio.Task[None]] = set()
"""An event loop keeps no strong reference to its tasks."""


async def settled(last_save: LastSave) -> None:
    """Wait for the saves of a stream that was left and not closed.

    LangGraph makes them in background tasks, and hands over each checkpoint only once the one
    before it is stored. So they have all ended when some turns of the loop bring no new one.
    """
    deadline = time.monotonic() + _LONGEST_SETTLING
    while time.monotonic() < deadline:
        if (save := last_save()) and not save.done():
            # Its run reports a failure. Cancelling this wait must not cancel the save.
            await asyncio.shield(asyncio.gather(asyncio.wrap_future(save), return_exceptions=True))
        for _ in range(_LOOP_TURNS):
            await asyncio.sleep(0)
        if last_save() in (save, None):
            return


def _settle(last_save: LastSave) -> None:
    """The same for a sync stream, whose saves come from other OS threads."""
    deadline = time.monotonic() + _LONGEST_SETTLING
    # Gives those threads the interpreter.
    time.sleep(0)
    save = last_save()
    is_saving = save is not None and not save.done()
    while save and is_saving and time.monotonic() < deadline:
        wait([save])
        time.sleep(_PAUSE_SECONDS)
        is_saving, save = last_save() is not save, last_save()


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
            _settle(lambda: claim.last_save)
        finally:
            claim.release()

    @traced("lock")
    async def __aenter__(self) -> None:
        claim, polling = self._new_claim(), self._polling()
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
                await settled(lambda: claim.last_save)
            finally:
                # Closing the saver frees its locks.
                if not self._workers.is_closed:
                    await asyncio.shield(asyncio.wrap_future(self._workers.submit(claim.release)))

        # A task of its own, because a client that hangs up cancels the one that streams to it.
        _leaving.add(task := asyncio.create_task(settle_and_release()))
        task.add_done_callback(_leaving.discard)
        await asyncio.shield(task)

    def _polling(self) -> Backoff:
        return Backoff(time.monotonic() + self._wait, first=0.005, longest=0.1)

    def _next_pause(self, claim: Claim, polling: Backoff) -> float:
        if (left := polling.deadline - time.monotonic()) <= 0:
            raise ConflictError(
                f"Thread {self._thread_id!r} is locked by another run, which did not end within "
                f"{self._wait:g} s. Try again later, or raise `wait`."
            )
        # Nobody else can use the lock until the next in line has noticed its turn.
        return min(left, polling.next_pause(), 0.025 * (1 + claim.others_ahead))
