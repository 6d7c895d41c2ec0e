"""Refusing a save that the server's loss of writes, or a slow clock, would make a wrong one.

A save names the checkpoint that it builds on, and LangGraph's checkpoint ids hold the time at which
they were made. A checkpoint that is named and not stored is normal, because writes can overtake
their checkpoint. It is a fault only where the server lost writes.
"""

import re
import time
from collections.abc import Mapping

from langgraph_aerospike.checkpoints.items import checkpoint_key, space_of
from langgraph_aerospike.checkpoints.model import NewCheckpoint, NewWrites
from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.storage.keys import to_bytes, to_text
from langgraph_aerospike.storage.transaction import Transaction

_UUID6 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-")
_UUID_TICKS_BEFORE_1970 = 0x01B21DD213814000
_SKEW_WORTH_WAITING_FOR = 1.0


def check(
    txn: Transaction, new: NewCheckpoint | NewWrites, submitted_at: float, lost_at: float
) -> None:
    """`lost_at` is when this process found the thread older than it had been, or zero."""
    _check_not_lost(txn, new, submitted_at, lost_at)
    if isinstance(new, NewCheckpoint):
        _check_clock(txn, new)


def _check_not_lost(
    txn: Transaction, new: NewCheckpoint | NewWrites, submitted_at: float, lost_at: float
) -> None:
    if not (lost_at and new.at.checkpoint_id):
        return
    if submitted_at <= lost_at or _builds_on_what_went(txn, new, lost_at):
        raise ConflictError(
            f"The server lost the last writes to thread {new.at.thread_id!r}, which this run "
            "builds on. Nothing was saved. Resume the thread: it goes on from what is left."
        )


def _check_clock(txn: Transaction, new: NewCheckpoint) -> None:
    """The latest checkpoint is the greatest id, so one from a slower clock would be passed over."""
    parent, latest = new.at.checkpoint_id, to_text(txn.header.latest)
    rival = parent if new.at.namespace else max(parent, latest)
    if new.id >= rival or not (own := made_at(new.id)) or not (other := made_at(rival)):
        return
    # Otherwise it only lost a race against another run.
    if new.id < parent or other > time.time():
        raise ConflictError(
            f"Thread {new.at.thread_id!r} has a checkpoint from a clock that is "
            f"{other - own:.1f} s ahead of this host's, so a new one would not become the latest. "
            "Nothing was saved. Synchronize the clocks, and repeat the call after that time."
        )


def wait_out_small_skew(checkpoint_id: str) -> None:
    """Clocks always differ a little. A short wait puts the next checkpoint after this one."""
    if 0 < (ahead := made_at(checkpoint_id) - time.time()) <= _SKEW_WORTH_WAITING_FOR:
        time.sleep(ahead)


def made_at(checkpoint_id: str) -> float:
    """Return the time in one of LangGraph's ids, or zero for any other."""
    found = _UUID6.match(checkpoint_id)
    return (int("".join(found.groups()), 16) - _UUID_TICKS_BEFORE_1970) / 1e7 if found else 0


def _builds_on_what_went(txn: Transaction, new: NewCheckpoint | NewWrites, when: float) -> bool:
    def is_missing(namespace: str, checkpoint_id: str) -> bool:
        key = checkpoint_key(space_of(to_bytes(namespace)), to_bytes(checkpoint_id))
        return txn.view.tree.get(key) is None

    at = new.at
    if isinstance(new, NewWrites):
        return 0 < made_at(at.checkpoint_id) <= when and is_missing(at.namespace, at.checkpoint_id)
    if at.checkpoint_id:
        # A run stores its checkpoints in order, so a parent is never still on its way.
        return is_missing(at.namespace, at.checkpoint_id)
    callers = new.metadata.get("parents")
    caller = str(callers.get("", "")) if at.namespace and isinstance(callers, Mapping) else ""
    return 0 < made_at(caller) <= when and is_missing("", caller)
