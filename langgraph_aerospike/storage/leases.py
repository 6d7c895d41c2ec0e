"""How a map expires as one, although its records each have an expiry of their own.

Only the map record has the map's TTL. When it expires the map is gone, for every reader
at once. The parts must outlive it, and touching them all at each step would be too slow. So they
hold a *lease* of up to twice the TTL, and a commit may extend the map only as far as the lease
reaches. When the lease no longer suits the TTL, it is renewed in three steps:

1. `announce` raises the epoch and records the next lease. Commits in flight fail, and upload their
   parts again with that expiry.
2. Every part in use is given the new expiry. A part of a later epoch is left alone.
3. `finish` makes the next lease the lease, unless another renewal has overtaken this one.

A crash between the steps leaves the old lease valid, and the next writer repeats step 2.
Every change to a header's lease is made here.
"""

import time

from langgraph_aerospike.engines import FOREVER
from langgraph_aerospike.storage.changes import Changes
from langgraph_aerospike.storage.records.format import NEVER, Header


class RenewalDueError(Exception):
    """Tells `Maps.update` to renew the lease for this TTL, and to stage the change again."""

    def __init__(self, ttl: int | None) -> None:
        self.ttl = ttl


def cover(changes: Changes, wanted: int | None) -> None:
    """Let the map live for `wanted` seconds from this commit, or for good."""
    header = changes.header
    ttl = None if header.pinned else wanted
    if not changes.base.alive:
        header.lease = header.next_lease = _full_lease(ttl)
    elif not _suits(header.lease, ttl):
        raise RenewalDueError(wanted)
    changes.ttl = ttl or FOREVER
    if ttl:
        # Sent any later, the commit would make the map outlive its parts.
        changes.valid_until = header.lease - ttl - 1


def announce(changes: Changes, wanted: int | None) -> Header | None:
    """Return the header whose epoch and next lease the parts need, or `None` if they need none."""
    header = changes.header
    ttl = None if header.pinned else wanted
    if not changes.base.alive or _suits(header.lease, ttl):
        return None
    # If the next lease suits, a renewal is under way or was interrupted, and this one joins it.
    if not _suits(header.next_lease, ttl):
        header.epoch += 1
        header.next_lease = _full_lease(ttl)
        if ttl and header.next_lease < header.lease:
            # The parts are about to expire sooner, so the map must do so first.
            header.lease, changes.ttl = header.next_lease, ttl
    return header


def finish(header: Header, announced: Header) -> None:
    if (header.incarnation, header.epoch) == (announced.incarnation, announced.epoch):
        header.lease = announced.next_lease


def expiry_time(ttl: int) -> int:
    return NEVER if ttl == FOREVER else int(time.time()) + ttl


def _full_lease(ttl: int | None) -> int:
    return NEVER if ttl is None else int(time.time()) + 2 * ttl


def _suits(lease: int, ttl: int | None) -> bool:
    if ttl is None:
        return lease == NEVER
    # The margin covers slow commits, and clocks that differ between writers.
    margin = max(1, ttl // 4)
    return ttl + margin <= lease - int(time.time()) <= 2 * ttl + margin
