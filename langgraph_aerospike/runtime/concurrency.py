"""Locks, pauses and deadlines for code that many OS threads run at once."""

import _thread
import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from langgraph_aerospike.errors import UnavailableError

T = TypeVar("T")

randomness = random.Random()
"""Our own, because applications seed the global one, and `os.urandom` gives up the GIL."""


def random_id() -> int:
    """Return a number that fits an integer bin, and is never zero."""
    return randomness.getrandbits(63) | 1


class Mutex(_thread.RLock):  # type: ignore[misc]
    """A lock whose `with` a `KeyboardInterrupt` cannot leave locked.

    Python 3.14 runs signal handlers between a built-in lock's `__enter__` and the block that
    would release it. It runs none after a method written in Python returns, nor before the
    built-in `__exit__`. Only an `RLock` can tell whether the interrupted thread had got it.
    """

    def __enter__(self, blocking: bool = True, timeout: float = -1) -> bool:
        try:
            return self.acquire(blocking, timeout)
        except BaseException:
            with suppress(RuntimeError):
                self.release()
            raise


class Backoff:
    """Growing, jittered pauses between attempts, up to a deadline."""

    def __init__(self, deadline: float, *, first: float, longest: float) -> None:
        self.deadline = deadline
        self._ceiling = first
        self._longest = longest

    def pause(self) -> bool:
        """Sleep before the next attempt. Return false if no time is left for one."""
        seconds = self.next_pause()
        if time.monotonic() + seconds >= self.deadline:
            return False
        time.sleep(seconds)
        return True

    def next_pause(self) -> float:
        seconds = self._ceiling * randomness.uniform(0.5, 1)
        self._ceiling = min(2 * self._ceiling, self._longest)
        return seconds


class ContentionError(UnavailableError):
    """A call ran out of time on one busy record, while the server went on answering."""


class Outage:
    """Passes a call's timeout on to the calls that queued behind it.

    Otherwise each of them would wait out a deadline of its own, one after another.
    """

    _last: tuple[float, str] | None = None

    def record(self, error: UnavailableError) -> None:
        if not isinstance(error, ContentionError):
            self._last = (time.monotonic(), str(error))

    def check(self, queued_at: float) -> None:
        last = self._last
        if last is not None and last[0] > queued_at:
            raise UnavailableError(last[1])

    def run(self, call: Callable[[], T], queued_at: float) -> T:
        """Make a call, unless another timed out while this one waited and none succeeded since."""
        self.check(queued_at)
        try:
            result = call()
        except UnavailableError as error:
            self.record(error)
            raise
        self._last = None
        return result
