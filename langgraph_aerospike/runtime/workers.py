"""A pool of threads, for commits, for async calls and for requests that can overlap."""

import _thread
import contextvars
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.runtime.concurrency import Mutex, Outage
from langgraph_aerospike.runtime.jobs import Job
from langgraph_aerospike.runtime.processes import ProcessAware

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 60


class Workers(ProcessAware):
    """A bounded pool that starts threads as they are needed.

    `ThreadPoolExecutor` would not do: a `KeyboardInterrupt` inside its `submit` can leave a lock
    held for good, and it refuses work once the main thread has ended.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self.is_closed = False
        self._outage = Outage()
        self._reset()
        self.watch_os_forks()

    def submit(self, call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Job[T]:
        job: Job[T] = Job()
        with self._lock:
            if self.is_closed:
                raise closed_error()
            # In this order, an interrupt at any point costs at most one idle thread.
            self._unfinished += 1
            if len(self._running) < min(self._unfinished, self._most):
                running = threading.Lock()
                running.acquire()
                # `Thread.start` waits on a condition, which an interrupt can break.
                self._running[_thread.start_new_thread(self._work, (running,))] = running
            self._jobs.put((job, partial(call, *args, **kwargs)))
        return job

    async def run(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Await a sync call. Once it has started, cancelling the caller lets it run to its end."""
        return await self.start(partial(call, *args, **kwargs)).awaited()

    def start(self, call: Callable[[], T]) -> Job[T]:
        """Keep the caller's context, and let a call that queues through an outage fail with it."""
        return self.submit(contextvars.copy_context().run, self._outage.run, call, time.monotonic())

    def close(self) -> None:
        """Refuse new calls, and wait for the ones that were submitted."""
        with self._lock:
            self.is_closed = True
            others = [lock for ident, lock in self._running.items() if ident != _thread.get_ident()]
            self._jobs.put(None)
        for running in others:
            with running:
                pass

    def after_os_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._reset()

    def _reset(self) -> None:
        self._lock = Mutex()
        self._jobs: SimpleQueue[tuple[Job[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._running: dict[int, _thread.LockType] = {}
        """By thread, a lock that it holds until it ends."""
        self._unfinished = 0

    def _work(self, running: _thread.LockType) -> None:
        while job := self._next_job():
            _run(*job)
            # An idle thread must not keep the job's data alive.
            del job
            with self._lock:
                self._unfinished -= 1
        running.release()

    def _next_job(self) -> tuple[Job[Any], Callable[[], Any]] | None:
        while True:
            try:
                job = self._jobs.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if self._jobs.empty() and len(self._running) > self._unfinished:
                        self._running.pop(_thread.get_ident(), None)
                        return None
            else:
                if job is None:
                    # The signal to stop is passed on to the next thread.
                    self._jobs.put(None)
                return job


def _run(job: Job[Any], call: Callable[[], Any]) -> None:
    if job.begin():
        try:
            result = call()
        except BaseException as error:
            # Without this frame, which may still be running, and holds the call's arguments.
            job.end(None, error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        else:
            job.end(result)


def closed_error() -> UsageError:
    return UsageError("The saver or store is closed. Use it inside its `with` block.")
