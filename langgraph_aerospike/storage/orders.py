"""Reading the first of very many maps, by their sort keys or by their newest items.

Both orders are ranges of an index, read a piece at a time as `index.py` describes.
`records/index_values.py` says how a sort key becomes numbers.

A map's *horizon* is a time that none of its items is newer than. It is set a little ahead, so it
moves at most once in `STILL_SECONDS`. Of two looks within that time, one therefore finds the map.
"""

import time
from collections.abc import Callable, Iterator

from msgspec import Struct

from langgraph_aerospike.storage.index import SAMPLES_A_PIECE, Index, Listed
from langgraph_aerospike.storage.records.format import Header
from langgraph_aerospike.storage.records.index_values import (
    ALL_MAPS,
    DIGIT_SIZE,
    LONGEST_STEM,
    STILL_SECONDS,
    TICKS,
    digit_at,
    stem_slot,
    tag_slot,
    tick,
)

_ALL_DIGITS = range(256**DIGIT_SIZE)


class KeyRange(Struct):
    """The sort keys with `low <= key < high`. To skip some, raise `low` during a listing."""

    low: bytes
    high: bytes

    def digits_after(self, stem: bytes, digits: range) -> range:
        """Return those of the digits with which a key in the range can go on from the stem."""
        if self.low[: len(stem)] > stem or self.high <= stem:
            return range(0)
        start = digit_at(self.low, len(stem)) if self.low.startswith(stem) else 0
        last = digit_at(self.high, len(stem)) if self.high.startswith(stem) else digits.stop
        return range(max(start, digits.start), min(last + 1, digits.stop))


class OrderedIndex(Index):
    """The searches of one call among maps whose schema has an `order`."""

    def has_horizons(self) -> bool:
        """They are missing in older formats, and in two places during a change of key."""
        return len(self._maps.keyring.keys) == 1 and not self._has_older_maps()

    def has_sort_keys(self) -> bool:
        """An encrypted map has none, because the index would give its name away."""
        return not self._maps.keyring.keys[0].box and self.has_horizons()

    def by_horizon(self, group: int | None, floor: Callable[[], float]) -> Iterator[list[Listed]]:
        """Yield a group's maps in pieces, the newest first, down to the time that `floor` gives.

        Some come twice, and a few others can be among them.
        """
        slot = tag_slot(ALL_MAPS if group is None else group, self._maps.keyring.keys[0])
        index, began = self._layout.maps_by_horizon, time.monotonic()
        for _ in range(2):
            span = range(tick(floor()), TICKS)
            yield from self._pieces(index, [slot], span, _horizon_tick, lambda: tick(floor()))
            if time.monotonic() - began >= STILL_SECONDS:
                yield list(self.written_meanwhile())
                return

    def by_sort_key(self, wanted: KeyRange) -> Iterator[Listed]:
        """Stream the maps in a range, in the order of their sort keys."""
        assert self._maps.schema.order
        key_of, index = self._maps.schema.order.sort_key, self._layout.maps_by_tag
        waiting: list[tuple[bytes, range, list[bytes]]] = [(b"", _ALL_DIGITS, [])]
        while waiting:
            stem, digits, sampled = waiting.pop()
            if not (digits := wanted.digits_after(stem, digits)):
                continue
            # A digit that ends in zero is the end of one key.
            if len(digits) == 1 and digits.start % 256 and len(stem) < LONGEST_STEM:
                waiting.append((stem + digits.start.to_bytes(DIGIT_SIZE), _ALL_DIGITS, sampled))
                continue
            # Where most of the last sample lies, another one would show nothing new.
            sampled = _having(stem, digits, sampled)
            if len(sampled) < self._sample_size / 2 or len(digits) == 1:
                records, is_whole = self._sample(index, [stem_slot(stem)], digits)
                found = {key_of(one.header): one for one in self._listed(records)}
                # Another stem, or a tag, may have the same slot.
                sampled = _having(stem, digits, sorted(found))
                if is_whole:
                    yield from (found[key] for key in sampled if wanted.low <= key < wanted.high)
                    continue
            seen = [digit_at(key, len(stem)) for key in sampled]
            waiting += [(stem, piece, sampled) for piece in reversed(_split(digits, seen))]


def _having(stem: bytes, digits: range, keys: list[bytes]) -> list[bytes]:
    return [key for key in keys if key.startswith(stem) and digit_at(key, len(stem)) in digits]


def _split(digits: range, seen: list[int]) -> list[range]:
    """A digit that several of a sample have gets a piece of its own, to be read by the next one."""
    cuts = seen[SAMPLES_A_PIECE::SAMPLES_A_PIECE]
    cuts += [cut + 1 for cut in cuts if seen.count(cut) > 1] + seen[:1]
    inner = {cut for cut in cuts if digits.start < cut < digits.stop} or {digits[len(digits) // 2]}
    bounds = sorted({digits.start, digits.stop, *inner})
    return list(map(range, bounds, bounds[1:]))


def _horizon_tick(header: Header) -> int:
    return tick(header.horizon)
