"""The order of a search's results."""

import math
from bisect import insort
from collections.abc import Sequence

from langgraph_aerospike.memory.items import Entry
from langgraph_aerospike.memory.model import Labels
from langgraph_aerospike.storage import Snapshot

Hit = tuple[float, int, Labels, bytes, Entry, Snapshot]
"""Begins with what it sorts by: minus the score, minus the update time, namespace and key."""

UNSCORED = math.inf
"""In place of minus the score, for a memory that has none."""


class Ranking:
    """The best hits so far, in order, with at most one for a memory."""

    def __init__(self, size: int) -> None:
        self.hits: list[Hit] = []
        self.size = size
        self._by_memory: dict[tuple[Labels, bytes], Hit] = {}

    @property
    def least_score(self) -> float:
        return -self.hits[-1][0] if len(self.hits) == self.size else -math.inf

    def oldest(self) -> int:
        """Return the time before which a memory with no score cannot rank any more."""
        return -self.hits[-1][1] if len(self.hits) == self.size else 0

    def excludes(self, rank: float, updated: int) -> bool:
        """Whether it is too late for a memory that ranks so, or worse."""
        return len(self.hits) == self.size and self.hits[-1][:2] < (rank, -updated)

    def add(self, hit: Hit) -> None:
        hits, memory = self.hits, hit[2:4]
        if other := self._by_memory.get(memory):
            # It has several vectors, or the scan has met it again.
            if other[:2] <= hit[:2]:
                return
            hits.remove(other)
        self._by_memory[memory] = hit
        if hits and hit < hits[-1]:
            insort(hits, hit)
        else:
            hits.append(hit)
        if len(hits) > self.size:
            del self._by_memory[hits.pop()[2:4]]

    def extend(self, hits: Sequence[Hit]) -> None:
        """Add hits of different memories, which are in order. Mostly they only go at the end."""
        room = self.size - len(self.hits)
        first = {hit[2:4]: hit for hit in hits[:room]}
        is_last = not (hits and self.hits) or self.hits[-1][:4] < hits[0][:4]
        if is_last and self._by_memory.keys().isdisjoint(first):
            self._by_memory.update(first)
            self.hits += hits[:room]
        else:
            for hit in hits:
                self.add(hit)
