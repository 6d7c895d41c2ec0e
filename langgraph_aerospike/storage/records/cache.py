"""A cache that is bounded in bytes."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

_ENTRY_OVERHEAD = 250


class Cache:
    """Drops what was used least recently.

    It holds stored bytes and immutable views of them, never the application's objects. Each step
    is one atomic operation on a dict, so it needs no lock, and survives a fork or an interrupt.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._entries: OrderedDict[bytes, tuple[Any, int]] = OrderedDict()
        self._used = 0

    def get(self, key: bytes) -> Any:
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def get_many(self, keys: Iterable[bytes]) -> dict[bytes, Any]:
        return {key: self.get(key) for key in keys}

    def has_room_for(self, size: int) -> bool:
        """Whether that many bytes can stay. More would push out all else, and then themselves."""
        return size <= 0.9 * self.size

    def put(self, key: bytes, value: object, size: int) -> None:
        self.drop(key)
        entry = (value, size + _ENTRY_OVERHEAD)
        # If another OS thread has put the key just now, its entry stays, and is counted once.
        if self.has_room_for(entry[1]) and self._entries.setdefault(key, entry) is entry:
            self._used += entry[1]
        while self._used > self.size:
            try:
                freed = self._entries.popitem(last=False)[1][1]
            except KeyError:
                return
            self._used -= freed

    def drop(self, key: bytes) -> None:
        if entry := self._entries.pop(key, None):
            self._used -= entry[1]
