"""Letting a process fork while it has savers open."""

import os
import threading
import weakref

from langgraph_aerospike.runtime.concurrency import randomness


class ProcessAware:
    """An owner of locks, threads or sockets that a forked child must not share."""

    def watch_os_forks(self) -> None:
        with _one_fork:
            _watching.add(self)

    def before_fork(self) -> None:
        pass

    def after_os_fork(self, *, in_child: bool) -> None:
        raise NotImplementedError


_watching: weakref.WeakSet[ProcessAware] = weakref.WeakSet()
_forking: list[ProcessAware] = []
_one_fork = threading.Lock()


def _before_fork() -> None:
    _one_fork.acquire()
    _forking.extend(_watching)
    for owner in _forking:
        owner.before_fork()


def _after_fork(*, in_child: bool) -> None:
    if in_child:
        randomness.seed()
    while _forking:
        _forking.pop().after_os_fork(in_child=in_child)
    _one_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
