"""Tombstones that a full server refused.

A full server takes removals and no writes. So deleting removes the thread record outright, which
a restart could undo, and the tombstone is written in the background as soon as there is room.
"""

import logging
import math
import time
from collections.abc import Callable

from langgraph_aerospike.concurrency import ForkAware
from langgraph_aerospike.errors import SaverError
from langgraph_aerospike.workers import Workers

logger = logging.getLogger("langgraph_aerospike")

_RETRY_SECONDS = 0.5
# A server looks every ten seconds whether it has room again.
_PATIENCE_AT_CLOSE = 12


class OwedTombstones(ForkAware):
    """Keeps trying `write` on each key that it is given."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._keys: set[bytes] = set()
        self._worker = Workers(1)
        self._give_up_at = math.inf
        self.watch_forks()

    def add(self, key: bytes) -> None:
        self._keys.add(key)
        self._worker.submit(self._write_when_there_is_room, key)

    def close(self) -> None:
        self._give_up_at = time.monotonic() + _PATIENCE_AT_CLOSE
        self._worker.close()
        if self._keys:
            logger.warning(
                "%d thread(s) were deleted from a full server, which still has no room for their "
                "tombstones. A restart of the server can bring them back: delete them again then",
                len(self._keys),
            )
            self._keys.clear()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._keys = set()

    def _write_when_there_is_room(self, key: bytes) -> None:
        is_late = False
        while not is_late:
            try:
                self._write(key)
            except SaverError as error:
                logger.debug("A tombstone has to wait: %s", type(error).__name__)
                if not (is_late := time.monotonic() > self._give_up_at):
                    time.sleep(_RETRY_SECONDS)
            else:
                self._keys.discard(key)
                return
