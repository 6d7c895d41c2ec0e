"""Expiry of a thread as one.

The thread record expires on time, and with it the thread, for every reader at once. Its
parts hold a lease of up to twice the TTL, so a step need not touch them. They are renewed
together when the lease would fall short: announce the new expiry in a new epoch, stamp
every part in use with it, and only then rely on it.
"""

import time
from collections.abc import Callable
from typing import TypeVar

from langgraph_aerospike.concurrency import Backoff
from langgraph_aerospike.engines.protocol import FOREVER
from langgraph_aerospike.errors import NotFoundError, UnavailableError
from langgraph_aerospike.storage.format import NEVER, State
from langgraph_aerospike.storage.garbage import Marker
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.store import Store
from langgraph_aerospike.storage.transaction import Transaction

T = TypeVar("T")


class _RenewalDueError(Exception):
    pass


def write(store: Store, thread_id: str, ttl: int | None, build: Callable[[Transaction], T]) -> T:
    """Commit what `build` stages as activity: the thread then lives for `ttl`, or for good."""

    def build_as_activity(txn: Transaction) -> T:
        txn.state.ttl = ttl
        txn.state.updated = time.time()
        _claim(txn, ttl)
        return build(txn)

    return _renewing(store, thread_id, ttl, build_as_activity, optimistic=True)


def slide(store: Store, thread_id: str, seen: Snapshot, ttl: int) -> None:
    """Extend the life of a thread that was read. A read never shortens it."""

    def extend(txn: Transaction) -> None:
        if txn.base.alive and txn.base.expires < int(time.time()) + ttl:
            _claim(txn, ttl)

    if seen.alive and seen.expires < int(time.time()) + ttl:
        _renewing(store, thread_id, ttl, extend)


def set_pinned(store: Store, thread_id: str, ttl: int | None, *, pinned: bool) -> None:
    def set_flag(txn: Transaction) -> int | None:
        if not txn.base.alive:
            raise NotFoundError(f"There is no thread {thread_id!r}. threads() lists them.")
        txn.state.pinned = pinned
        return ttl or txn.state.ttl

    def apply(txn: Transaction) -> None:
        set_flag(txn)
        _claim(txn, lifetime)

    # The flag goes first, so that other writers do not renew the other way meanwhile.
    lifetime = store.change(thread_id, set_flag)
    _renewing(store, thread_id, lifetime, apply)


def _renewing(
    store: Store,
    thread_id: str,
    ttl: int | None,
    build: Callable[[Transaction], T],
    *,
    optimistic: bool = False,
) -> T:
    backoff = None
    while True:
        try:
            return store.change(thread_id, build, optimistic=optimistic)
        except _RenewalDueError:
            if backoff and not backoff.pause():
                raise UnavailableError(
                    f"Could not renew the lease of thread {thread_id!r} in time. Give the "
                    "savers that write to it the same ttl, or a longer one."
                ) from None
            _renew(store, thread_id, ttl)
            deadline = time.monotonic() + store.engine.timeout
            backoff = backoff or Backoff(deadline, first=0.002, longest=0.1)


def _claim(txn: Transaction, ttl: int | None) -> None:
    state = txn.state
    ttl = None if state.pinned else ttl
    if not txn.base.alive:
        state.lease = state.grant = _full_lease(ttl)
    elif not suits(state.lease, ttl):
        raise _RenewalDueError
    txn.ttl = ttl or FOREVER
    if ttl:
        txn.valid_until = state.lease - ttl - 1


def _renew(store: Store, thread_id: str, wanted: int | None) -> None:
    def announce(txn: Transaction) -> State | None:
        state = txn.state
        ttl = None if state.pinned else wanted
        if not txn.base.alive or suits(state.lease, ttl):
            return None
        # If the grant suits, another renewal is under way or was cut short: join it.
        if not suits(state.grant, ttl):
            state.epoch += 1
            state.grant = _full_lease(ttl)
            if ttl and state.grant < state.lease:
                state.lease, txn.ttl = state.grant, ttl
        return state

    def finish(txn: Transaction) -> None:
        if announced and (txn.state.life, txn.state.epoch) == (announced.life, announced.epoch):
            txn.state.lease = announced.grant

    key = store.layout.thread_key(thread_id)
    with store.turn(thread_id):
        if announced := store.change(thread_id, announce):
            marker = Marker()
            store.read(key, marker.mark)
            store.parts_of(key, announced.life).renew(announced, marker.names)
            store.change(thread_id, finish)


def _full_lease(ttl: int | None) -> int:
    return NEVER if ttl is None else int(time.time()) + 2 * ttl


def suits(lease: int, ttl: int | None) -> bool:
    if ttl is None:
        return lease == NEVER
    # The margin covers slow commits, and clocks that differ between writers.
    margin = max(1, ttl // 4)
    return ttl + margin <= lease - int(time.time()) <= 2 * ttl + margin
