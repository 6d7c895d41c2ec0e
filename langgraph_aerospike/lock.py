"""Waiting for a thread's lock, and leaving it: for `AerospikeSaver.lock`, and for the guard."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from langgraph_aerospike.checkpoints import Thread
from langgraph_aerospike.errors import ThreadBusyError
from langgraph_aerospike.runtime import (
    Attributes,
    Backoff,
    Plan,
    Wait,
    Workers,
    afollow,
    afollow_to_the_end,
    follow,
    traced,
)
from langgraph_aerospike.storage import Claim

T = TypeVar("T")


def taken(
    claim: Claim, try_once: Callable[..., T | None], wait: float, workers: Workers
) -> Plan[T]:
    """Try until `try_once(joins_line=...)` gives something, or raise after `wait` seconds."""
    polling = Backoff(time.monotonic() + wait, first=0.005, longest=0.1)
    try:
        while not (found := (yield Wait.on(workers, partial(try_once, joins_line=wait > 0)))):
            if (left := polling.deadline - time.monotonic()) <= 0:
                raise ThreadBusyError(
                    f"Thread {claim.name!r} is locked by another run, which did not end within "
                    f"{wait:g} s. Try again later, or raise `wait`."
                )
            # Nobody else can use the lock until the next in line has noticed its turn.
            yield Wait.pause(min(left, polling.next_pause(), 0.025 * (1 + claim.others_ahead)))
    except asyncio.CancelledError:
        # The last try may still be running, and may succeed.
        workers.submit(claim.release)
        raise
    except BaseException:
        yield released(claim, workers)
        raise
    return found  # type: ignore[no-any-return]


def released(claim: Claim, workers: Workers) -> Wait:
    async def on_a_worker() -> None:
        # Closing the saver frees its locks.
        if not workers.is_closed:
            await workers.submit(claim.release).ended()

    return Wait(claim.release, on_a_worker)


class ThreadLock:
    """Holds a thread's lock inside `with` or `async with`. It can end in another thread or task."""

    def __init__(
        self, thread: Thread, wait: float, workers: Workers, telemetry: Attributes
    ) -> None:
        self.check: Callable[[], object] | None = None
        """Called once the lock is held. If it raises, the lock is freed."""
        self._thread = thread
        self._wait = wait
        self._workers = workers
        self._telemetry = telemetry
        self._claims: list[Claim] = []

    @traced("lock")
    def __enter__(self) -> None:
        follow(self._take())

    @traced("unlock")
    def __exit__(self, *exception: object) -> None:
        follow(self._leave(self._claims.pop(0)))

    @traced("lock")
    async def __aenter__(self) -> None:
        await afollow(self._take())

    @traced("unlock")
    async def __aexit__(self, *exception: object) -> None:
        await afollow_to_the_end(self._leave(self._claims.pop(0)))

    def _take(self) -> Plan[None]:
        claim = self._thread.claim()

        def try_once(*, joins_line: bool) -> bool:
            if (is_held := claim.try_to_take(joins_line=joins_line)) and self.check:
                self.check()
            return is_held

        yield from taken(claim, try_once, self._wait, self._workers)
        self._claims.append(claim)

    def _leave(self, claim: Claim) -> Plan[None]:
        try:
            if (run := self._thread.last_run()) and run.claim is claim:
                yield Wait(run.settle, run.settled)
        finally:
            yield released(claim, self._workers)
