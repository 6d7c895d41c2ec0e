"""Overwrites that a full server refused.

A full server takes removals and no writes. So deleting removes records outright, which a restart
could undo, and what should have overwritten them is written as soon as there is room.
"""

import logging
import math
import time
from collections.abc import Callable

from langgraph_aerospike.errors import SaverError
from langgraph_aerospike.runtime import ProcessAware, Workers

logger = logging.getLogger("langgraph_aerospike")

_RETRY_SECONDS = 0.5
# A server looks every ten seconds whether it has room again, and first has to free its blocks.
_PATIENCE_AT_CLOSE = 42

Write = Callable[[], object]


class OwedWrites(ProcessAware):
    """Keeps trying each write that it is given, in the background."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._owed: dict[Write, bytes] = {}
        """Each with the key of its map."""
        self._worker = Workers(1)
        self._give_up_at = math.inf
        self.watch_os_forks()

    def add(self, map_key: bytes, write: Write) -> None:
        self._owed[write] = map_key
        self._worker.submit(self._write_when_there_is_room, write)

    def close(self) -> None:
        self._give_up_at = time.monotonic() + _PATIENCE_AT_CLOSE
        self._worker.close()
        if self._owed:
            logger.warning(
                "%d %s(s) were deleted from a full server, which still has no room for their "
                "tombstones. A restart of the server can bring them back: delete them again then",
                len({*self._owed.values()}),
                self._noun,
            )
            self._owed.clear()

    def after_os_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._owed = {}

    def _write_when_there_is_room(self, write: Write) -> None:
        is_late = False
        while not is_late:
            try:
                write()
            except SaverError as error:
                logger.debug("A tombstone has to wait: %s", type(error).__name__)
                if not (is_late := time.monotonic() > self._give_up_at):
                    time.sleep(_RETRY_SECONDS)
            else:
                self._owed.pop(write, None)
                return
