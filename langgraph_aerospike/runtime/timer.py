"""One thread that makes many timed calls."""

import _thread
import logging
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import Empty, SimpleQueue

from langgraph_aerospike.runtime.concurrency import Mutex
from langgraph_aerospike.runtime.processes import ProcessAware

logger = logging.getLogger("langgraph_aerospike")

Call = Callable[[], object]


class Timer(ProcessAware):
    """Makes each call when it is due, the earliest first. Its thread ends when none is left."""

    _is_running: bool
    _sleeps_until: float

    def __init__(self) -> None:
        self.after_os_fork(in_child=True)
        self.watch_os_forks()

    def call_later(self, seconds: float, call: Call) -> None:
        due = time.monotonic() + seconds
        with self._lock:
            if not self._is_running:
                _thread.start_new_thread(self._run, ())
                self._is_running = True
            self._due[call] = due
            if due < self._sleeps_until:
                self._alarm.put(None)

    def cancel(self, call: Call) -> None:
        with self._lock:
            self._due.pop(call, None)

    def after_os_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._lock = Mutex()
            self._due: dict[Call, float] = {}
            self._alarm: SimpleQueue[None] = SimpleQueue()
            self._is_running = False
            self._sleeps_until = 0.0

    def _run(self) -> None:
        while (calls := self._wait()) is not None:
            while calls:
                try:
                    calls.pop()()
                except Exception:
                    # The other calls must go on.
                    logger.exception("A timed call failed")

    def _wait(self) -> list[Call] | None:
        """Return the calls that are due, the earliest last, or `None` if there never will be."""
        with self._lock:
            if not self._due:
                self._is_running, self._sleeps_until = False, 0
                return None
            until = self._sleeps_until = min(self._due.values())
        with suppress(Empty):
            self._alarm.get(timeout=max(0, until - time.monotonic()))
        with self._lock:
            now = time.monotonic()
            calls = [call for call, due in self._due.items() if due <= now]
            return sorted(calls, key=self._due.pop, reverse=True)


_timers: dict[Hashable, Timer] = {}


def timer_for(server: Hashable) -> Timer:
    """A call to a server that is away blocks its timer, and must not hold up those to another."""
    return _timers.setdefault(server, Timer())
