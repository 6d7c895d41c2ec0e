"""A cache that is bounded in bytes."""

from collections.abc import Iterable
from typing import Any

_ENTRY_OVERHEAD = 250


class Cache:
    """Keeps two generations of entries, and drops the older when the younger is full.

    Unlike an exact LRU it needs no lock, so it costs a hot path little and survives a fork.
    It holds stored bytes and immutable views of them, never the application's objects.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._generation_size = size // 2
        self._young: dict[bytes, tuple[Any, int]] = {}
        self._old: dict[bytes, tuple[Any, int]] = {}
        self._young_size = 0

    def get(self, key: bytes) -> Any:
        if entry := self._young.get(key):
            return entry[0]
        if entry := self._old.get(key):
            self.put(key, entry[0], entry[1] - _ENTRY_OVERHEAD)
            return entry[0]
        return None

    def get_many(self, keys: Iterable[bytes]) -> dict[bytes, Any]:
        young = self._young
        return {key: entry[0] if (entry := young.get(key)) else self.get(key) for key in keys}

    def put(self, key: bytes, value: object, size: int) -> None:
        self.drop(key)
        size += _ENTRY_OVERHEAD
        if size > self._generation_size:
            return
        if self._young_size + size > self._generation_size:
            self._old, self._young, self._young_size = self._young, {}, 0
        self._young[key] = (value, size)
        self._young_size += size

    def drop(self, key: bytes) -> None:
        self._old.pop(key, None)
        if entry := self._young.pop(key, None):
            self._young_size -= entry[1]
