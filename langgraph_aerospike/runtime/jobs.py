"""Work that one OS thread does for others, who wait for it sync or async.

`concurrent.futures.Future` would cost a quarter of a save, and a `KeyboardInterrupt` can leave its
condition locked. Each step here is one atomic operation on a list, so there is no lock.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")


class Job(Generic[T]):
    """It ends exactly once: with a result, with an error, or cancelled before it began."""

    has_ended = False
    error: BaseException | None = None
    _result: T

    def __init__(self) -> None:
        self._turn = [True]
        """Whoever takes this, to begin the job or to cancel it, has to end it."""
        self._listeners: list[Callable[[None], object]] = []

    def begin(self) -> bool:
        """Return false if it was cancelled."""
        try:
            return self._turn.pop()
        except IndexError:
            return False

    def end(self, result: T, error: BaseException | None = None) -> None:
        self._result, self.error, self.has_ended = result, error, True
        for tell in self._listeners:
            tell(None)

    def wait(self) -> T:
        """Return its result, or raise its error. A caller that is interrupted lets it go on."""
        self.wait_for_end()
        if self.error:
            raise self.error
        return self._result

    def wait_for_end(self) -> None:
        told: SimpleQueue[None] = SimpleQueue()
        # In this order, a job that ends just now is either seen to have ended, or tells.
        self._listeners.append(told.put)
        if not self.has_ended:
            told.get()

    async def awaited(self) -> T:
        """The same, async. Cancelling the caller cancels a job that has not begun."""
        try:
            await self.ended()
        except asyncio.CancelledError as error:
            if self.begin():
                self.end(None, error)  # type: ignore[arg-type]
            raise
        if self.error:
            raise self.error
        return self._result

    async def ended(self) -> None:
        told = asyncio.get_running_loop().create_future()
        self._listeners.append(partial(_tell_loop, told))
        if not self.has_ended:
            await told


def _tell_loop(told: asyncio.Future[None], _: None) -> None:
    # Its loop may have been closed since.
    with suppress(RuntimeError):
        told.get_loop().call_soon_threadsafe(_resolve, told)


def _resolve(told: asyncio.Future[None]) -> None:
    if not told.done():
        told.set_result(None)
