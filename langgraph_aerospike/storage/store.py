"""Reading and changing threads while other threads and processes change them too."""

import threading
import time
from collections import deque
from collections.abc import Callable, MutableMapping
from functools import lru_cache, partial
from types import TracebackType
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from langgraph_aerospike.concurrency import Backoff, ForkAware, Outage
from langgraph_aerospike.engines.protocol import Engine
from langgraph_aerospike.errors import RefusedError, UnavailableError, UnreadableError
from langgraph_aerospike.storage.cache import Cache
from langgraph_aerospike.storage.format import State, locate
from langgraph_aerospike.storage.layout import Layout
from langgraph_aerospike.storage.parts import MissingPartError, Parts
from langgraph_aerospike.storage.snapshot import Snapshot, read_snapshot
from langgraph_aerospike.storage.transaction import (
    Committer,
    Transaction,
    expiry_time,
    random_id,
)
from langgraph_aerospike.storage.tree import Tree

T = TypeVar("T")

# Reads come in bursts. After a pause, another worker may well have taken the thread's turn.
_QUIET_SECONDS = 1.0
_LOSSES_BEFORE_HOLD = 3
_COSTLY_ATTEMPT = 0.05


class Turn:
    """Lets this process's writers to one thread go one by one, which spares it a hot key."""

    def __init__(self, thread_id: str, key: bytes) -> None:
        self.thread_id = thread_id
        self.key = key
        self._lock = threading.RLock()
        self._outage = Outage()
        self.waiting: deque[Any] = deque()
        """Saves that the next writer takes along."""
        self.sleepers: dict[Any, threading.Lock] = {}
        """The gates at which callers wait for others to commit their saves."""
        self.last_parent = ""
        """The parent of the checkpoint that came last."""
        self.newest_unawaited = ""
        """The newest checkpoint that came from a run that does not wait for its saves."""

    def __enter__(self) -> None:
        if self._lock.acquire(False):
            return
        queued_at = time.monotonic()
        self._lock.acquire()
        try:
            self._outage.check(queued_at)
        except UnavailableError:
            self._lock.release()
            raise

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, UnavailableError):
            self._outage.record(error)
        self._lock.release()


def _turn_of(turns: MutableMapping[str, Turn], layout: Layout, thread_id: str) -> Turn:
    return turns.setdefault(thread_id, Turn(thread_id, layout.thread_key(thread_id)))


class Store(ForkAware):
    def __init__(self, engine: Engine, layout: Layout, cache_size: int) -> None:
        self.engine = engine
        self.layout = layout
        self.cache = Cache(cache_size)
        self._turns: WeakValueDictionary[str, Turn] = WeakValueDictionary()
        # The memo also keeps the turns of running threads from being built again at each step.
        self.turn = lru_cache(128)(partial(_turn_of, self._turns, layout))
        self.watch_forks()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self.turn.cache_clear()
            self._turns.clear()

    def parts_of(self, key: bytes, life: int) -> Parts:
        return Parts(self.engine, self.layout.parts, self.cache, key, life)

    def fetch(self, key: bytes) -> Snapshot:
        """Ask the server for the thread as it is now."""
        record = self.engine.read(self.layout.threads, key)
        known: Snapshot | None = self.cache.get(key)
        if known and record and known.tip == record.bins.get("tip"):
            known.quiet_until = time.monotonic() + _QUIET_SECONDS
            return known
        if record is None:
            empty = Tree(self.parts_of(key, 0), (), {})
            snapshot = Snapshot(key, None, State(), empty)
        else:
            snapshot = read_snapshot(key, record.bins, expiry_time(record.ttl), self.parts_of)
        self.remember(snapshot, others_write=known is not None)
        return snapshot

    def _confirm(self, key: bytes) -> Snapshot | None:
        """Return the cached snapshot if it is likely to be current, and the server's tip agrees.

        That spares sending the log, and costs one more request where it does not agree.
        """
        known: Snapshot | None = self.cache.get(key)
        if known and known.tip and (now := time.monotonic()) < known.quiet_until:
            record = self.engine.read(self.layout.threads, key, "tip")
            if record and record.bins.get("tip") == known.tip:
                known.quiet_until = now + _QUIET_SECONDS
                return known
        return None

    def forget(self, key: bytes) -> None:
        self.cache.drop(key)

    def read(self, key: bytes, look: Callable[[Snapshot], T]) -> T:
        """Call `look` on the thread as it is now, and again if parts are freed under it."""
        missed: set[bytes] = set()
        while True:
            try:
                return look(self._confirm(key) or self.fetch(key))
            except MissingPartError as error:
                _allow_once(error, missed)

    def read_thread(self, thread_id: str, look: Callable[[Snapshot], T]) -> T:
        try:
            return self.read(self.turn(thread_id).key, look)
        except UnreadableError as error:
            locate(error, f"Cannot read thread {thread_id!r}")
            raise

    def change(
        self, thread_id: str, build: Callable[[Transaction], T], *, optimistic: bool = False
    ) -> T:
        """Commit what `build` stages, calling it again whenever another writer got in first.

        `optimistic` starts from the last snapshot seen, which saves a read. It suits
        only a `build` that always stages something, because then the swap checks it.
        """
        turn = self.turn(thread_id)
        try:
            with turn:
                return self._change(turn, build, self.cache.get(turn.key) if optimistic else None)
        except UnreadableError as error:
            locate(error, f"Cannot change thread {thread_id!r}")
            raise

    def _change(self, turn: Turn, build: Callable[[Transaction], T], guess: Snapshot | None) -> T:
        committer = Committer(self.engine, self.layout.threads, self.parts_of)
        contest = None
        missed: set[bytes] = set()
        while True:
            if (base := guess) is None:
                contest = contest or _Contest(self, turn)
                base = contest.fetch_when_free()
                committer.forget_dead_life(base.key, base.state.life)
            txn = Transaction.begin(base, turn.thread_id)
            try:
                result = build(txn)
                if not txn.changes_anything:
                    return result
                if after := committer.commit(txn):
                    self.remember(after)
                    return result
            except MissingPartError as error:
                _allow_once(error, missed)
            except (UnavailableError, RefusedError):
                raise
            except Exception:
                # An objection to a guess counts only once a fresh read bears it out.
                if guess is None:
                    raise
            if contest:
                contest.lose()
            guess = None

    def remember(self, snapshot: Snapshot, *, others_write: bool = False) -> None:
        if not others_write:
            snapshot.quiet_until = time.monotonic() + _QUIET_SECONDS
        state = snapshot.state
        ids = len(state.thread_id) + 8 * len(state.latest) + 40 * len(snapshot.tags)
        log = snapshot.log_size + 150 * len(snapshot.tree.log) + 6 * len(snapshot.newest[0])
        self.cache.put(snapshot.key, snapshot, ids + log + 4096)


def _allow_once(error: MissingPartError, missed: set[bytes]) -> None:
    """A part that a fresh snapshot still refers to was not freed, but lost."""
    if error.name in missed:
        raise error
    missed.add(error.name)


class _Contest:
    """Fairness between processes: a writer that keeps losing asks the others to wait.

    A slow change, such as a prune, would never win against a busy run. The hold is only
    a courtesy, and runs out by itself; the swap alone decides who wins.
    """

    def __init__(self, store: Store, turn: Turn) -> None:
        self._store = store
        self._key = turn.key
        self._thread_id = turn.thread_id
        self._losses = 0
        self._attempt_started = 0.0
        self._backoff: Backoff | None = None
        self._own_hold: int | None = None

    def fetch_when_free(self) -> Snapshot:
        patience = time.monotonic() + self._store.engine.timeout / 2
        snapshot = self._store.fetch(self._key)
        while snapshot.hold and snapshot.tip != self._own_hold:
            held = snapshot.tip
            until = min(time.monotonic() + snapshot.hold / 1000, patience)
            polling = Backoff(until, first=0.001, longest=0.02)
            while snapshot.tip == held and polling.pause():
                snapshot = self._store.fetch(self._key)
            if snapshot.tip == held:
                break
        self._attempt_started = time.monotonic()
        return snapshot

    def lose(self) -> None:
        engine = self._store.engine
        seconds = time.monotonic() - self._attempt_started
        self._losses += 1
        self._backoff = self._backoff or Backoff(
            time.monotonic() + engine.timeout, first=0.0005, longest=0.01
        )
        if not self._backoff.pause():
            raise UnavailableError(
                f"Could not commit to thread {self._thread_id!r} within {engine.timeout:g} s: "
                "other writers kept changing it, or writes kept failing. Repeat the call, "
                "or raise `timeout`."
            )
        if self._losses >= _LOSSES_BEFORE_HOLD or seconds > _COSTLY_ATTEMPT:
            self._own_hold = random_id()
            bins = {"tip": self._own_hold, "hold": int(1000 * (0.2 + 3 * seconds))}
            engine.overwrite(self._store.layout.threads, self._key, bins)
