"""Noticing a map record that is older than one which this process has seen.

A node that was frozen or cut off answers with its old copy until it has rejoined. If all nodes
with a record are away, it looks absent. A commit on top of either answer would lose history.

So each record counts its commits, and the process remembers the highest count that it has seen.
It waits for a record that has caught up. If the cluster is whole and at rest and the record is
still old, the writes are lost for good: that is reported once, and the map goes on from there.
"""

import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from langgraph_aerospike.engines import Engine, Record
from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.runtime import Backoff, ContentionError, randomness
from langgraph_aerospike.storage.records.cache import Cache
from langgraph_aerospike.storage.snapshot import Snapshot

logger = logging.getLogger("langgraph_aerospike")

_COUNT_BITS = 32
# For about 20,000 maps. It is apart from the cache, which can be turned off.
_MEMORY = 5 * 1024 * 1024
_EXPIRY_MARGIN = 2


def next_count(commits: int) -> int:
    """Count a commit. The high bits are random, and tell a record from one that was made anew."""
    return (commits or (randomness.getrandbits(30) + 1) << _COUNT_BITS) + 1


class _Watermark(NamedTuple):
    """The newest version of one map record that this process has seen."""

    commits: int
    expires: int
    format: int = 0
    lost_at: float = 0

    def is_reached_by(self, commits: int | None) -> bool:
        """`commits` is `None` if there is no record, and zero if the record has no count."""
        if commits is not None and commits >> _COUNT_BITS == self.commits >> _COUNT_BITS:
            return commits >= self.commits
        may_have_expired = time.time() >= self.expires - _EXPIRY_MARGIN
        return may_have_expired or (commits is not None and not self.commits)

    def is_reached_in(self, record: Record | None) -> bool:
        if record is None:
            return self.is_reached_by(None)
        commits, version = record.bins.get("commits"), record.bins.get("format")
        # No commit goes back to an older format, whose count nothing vouches for.
        is_sound = isinstance(commits, int) and version not in range(self.format)
        return self.is_reached_by(record.bins["commits"] if is_sound else 0)


class Watermarks:
    """Reads map records, and never returns an older one without a word."""

    def __init__(self, engine: Engine, set_name: str, noun: str) -> None:
        self._noun = noun
        self._engine = engine
        self._set_name = set_name
        self._marks = Cache(_MEMORY)

    def note(self, found: Snapshot) -> bool:
        """Remember a version. Return false if a concurrent call has already seen a newer one."""
        mark: _Watermark | None = self._marks.get(found.key)
        commits = None if found.revision is None else found.commits
        if mark and not mark.is_reached_by(commits):
            return False
        # A record that holds only a lock is removed when that is freed.
        if commits is not None and found.was_ever_used:
            lost_at = mark.lost_at if mark else 0
            mark = _Watermark(commits, found.expires, found.format, lost_at)
            self._marks.put(found.key, mark, 0)
        return True

    def forget(self, key: bytes) -> None:
        self._marks.drop(key)

    def lost_at(self, key: bytes) -> float:
        """Return when writes to the map were last found to be lost, or zero."""
        mark: _Watermark | None = self._marks.get(key)
        return mark.lost_at if mark else 0

    def read(self, key: bytes, only: Sequence[str] = ()) -> Record | None:
        # Taken before the request: what others commit meanwhile need not be in the answer.
        mark: _Watermark | None = self._marks.get(key)
        record = self._engine.read(self._set_name, key, only)
        return record if mark is None or mark.is_reached_in(record) else self._awaited(key, mark)

    def read_many(self, keys: Sequence[bytes], only: Sequence[str]) -> list[Record | None]:
        marks: list[_Watermark | None] = [self._marks.get(key) for key in keys]
        records = self._engine.read_many(self._set_name, keys, only)
        return [
            record if mark is None or mark.is_reached_in(record) else self._awaited(key, mark)
            for key, mark, record in zip(keys, marks, records, strict=True)
        ]

    def _awaited(self, key: bytes, mark: _Watermark) -> Record | None:
        what = f"the {self._noun} record with digest {key.hex()}"
        backoff = Backoff(time.monotonic() + self._engine.timeout, first=0.02, longest=0.25)
        while True:
            is_final = self._engine.is_settled()
            record = self._engine.read(self._set_name, key)
            if mark.is_reached_in(record):
                return record
            if is_final:
                break
            if not backoff.pause():
                raise ContentionError(
                    f"Aerospike answers with an older version of {what} than this process has "
                    "seen, and its cluster is not whole or not at rest. Bring its nodes back, "
                    "and repeat the call. If they are gone for good, open a new saver or store."
                )
        self._marks.put(key, _Watermark(0, 0, lost_at=time.time()), 0)
        logger.warning("Aerospike has lost acknowledged writes to %s", what)
        # A lone server loses its last second whenever it is killed, and resuming is the cure.
        if self._engine.most_nodes > 1:
            raise ConflictError(
                f"The cluster has lost acknowledged writes to {what}. Check its nodes' logs. "
                "The next call goes on from what is left."
            )
        return record
