"""Knowing, without a query, that no map has come under a key which this process lacks.

A search cannot find such a map, so it must first ask the index whether there is one. That would
double its requests. Instead, a process writes a new random *stamp* to one small record when it
first brings a map under a key. A search reads that record together with its first map, and asks the
index only if the stamp has changed.
"""

import time

from langgraph_aerospike.engines import FOREVER, Engine, Record
from langgraph_aerospike.runtime import random_id
from langgraph_aerospike.storage.records.keys import Layout

STAMP_BIN = "stamp"
# Asking again now and then limits the harm if a failing cluster loses a stamp.
_TRUSTED_SECONDS = 300


class KeyWatch:
    """One process's side of that."""

    def __init__(self, engine: Engine, layout: Layout) -> None:
        self.key = layout.map_key("\0stamp")
        self.has_older_maps = True
        """Whether the last check found maps in an older format."""
        self._engine, self._set_name = engine, layout.maps
        self._announced: set[int] = set()
        self._checked: tuple[object, float] = (None, 0)
        """The stamp that was read before the last check, and until when that check counts."""

    def announce(self, key_id: int) -> None:
        """Call this once a map is stored under the key, and before that is acknowledged."""
        if key_id not in self._announced:
            self._engine.write_many(self._set_name, {self.key: {STAMP_BIN: random_id()}}, FOREVER)
            self._announced.add(key_id)

    def is_checked(self, record: Record | None) -> bool:
        stamp, until = self._checked
        return stamp == _stamp_in(record) and time.monotonic() < until

    def note_check(self, record: Record | None) -> None:
        self._checked = (_stamp_in(record), time.monotonic() + _TRUSTED_SECONDS)


def _stamp_in(record: Record | None) -> object:
    return record and record.bins.get(STAMP_BIN)
