"""What the indexes on maps hold: numbers that sort by a *slot*, and within it by time.

A map is in the slot of each of its tags, and in one that all maps share, at the time of its last
write. So "the newest maps with this tag" is a range. Maps that have a parent have slots of their
own, so that a search which leaves them out does not read them.

When a bin changes, the server takes all its values out of the index before it adds the new ones,
and a query can fall in between. So a map's *origin*, by which all maps are listed, has a bin
that ordinary commits leave alone. It is in the slot of the map's key, at the time of its
creation counted backwards.

A schema with an order adds two things. A map is at its *horizon* in the slots of a third index.
And its sort key is read as *digits* of four bytes, each of which is in the slot of the *stem* that
comes before it. So the keys that go on from one stem are a range, however long the stem is.

The numbers are negative, which keeps them apart from format 1's plain tags and minutes.
"""

import time
from collections.abc import Sequence
from hashlib import sha256

from langgraph_aerospike.storage.records.encryption import MasterKey
from langgraph_aerospike.storage.records.format import Header

ALL_MAPS = -4
"""The tag that every map has."""

_PARENT_BIT = 1 << 16
_TICK_BITS = 36
TICKS = 1 << _TICK_BITS
# Fine enough that a busy system writes few maps in one tick, and good for 68 years.
_TICKS_A_SECOND = 16
OLDER_TICKS = range(TICKS // 2, TICKS)
"""Format 2's origins are in this half of their slot, and the present format's in the other."""
_FIRST_SECOND = 1_577_836_800
_SLOTS = 1 << (63 - _TICK_BITS)
DIGIT_SIZE = 4
LONGEST_STEM = 60
STILL_SECONDS = 0.25
"""How far a horizon is set ahead. A page of the newest maps reads that much time's worth more."""


def values_of(header: Header, master: MasterKey) -> list[int]:
    written = tick(header.updated)
    has_parent = bool(header.parent)
    slots = {tag_slot(tag, master, has_parent=has_parent) for tag in (ALL_MAPS, *header.tags)}
    return [slot + written for slot in sorted(slots)]


def origin_of(header: Header, master: MasterKey) -> int:
    return key_slot(master.id) + creation_tick(header) - OLDER_TICKS.start


def older_origins(master: MasterKey) -> range:
    return range(key_slot(master.id) + OLDER_TICKS.start, key_slot(master.id + 1))


def horizon_over(newest: float, horizon: float) -> float:
    if newest <= horizon:
        return horizon
    # Only the first may lie in the past. Old items that came one by one would keep moving it.
    return (max(newest, time.time()) if horizon else newest) + STILL_SECONDS


def horizons_of(header: Header, master: MasterKey, groups: Sequence[int]) -> list[int]:
    slots = {tag_slot(tag, master) for tag in (ALL_MAPS, *groups)} if header.incarnation else ()
    return [slot + tick(header.horizon) for slot in sorted(slots)]


def digits_of(sort_key: bytes) -> list[int]:
    starts = range(0, min(len(sort_key), LONGEST_STEM) + 1, DIGIT_SIZE)
    return [stem_slot(sort_key[:start]) + digit_at(sort_key, start) for start in starts]


def digit_at(sort_key: bytes, start: int) -> int:
    return int.from_bytes(sort_key[start : start + DIGIT_SIZE].ljust(DIGIT_SIZE, b"\0"))


def stem_slot(stem: bytes) -> int:
    return key_slot(int.from_bytes(sha256(stem).digest()[:8]) % (_SLOTS - 1))


def differ(old: Header, new: Header) -> bool:
    """Whether two headers with the same tags need different values."""
    return tick(old.updated) != tick(new.updated) or old.parent != new.parent


def tag_slot(tag: int, master: MasterKey, *, has_parent: bool = False) -> int:
    """Return the first value of a tag's slot, which other tags may share."""
    name = (tag ^ _PARENT_BIT if has_parent else tag).to_bytes(8, signed=True)
    hashed = int.from_bytes(master.disguise(name))
    # The last slot is left out, because it holds the mark of a half deleted map.
    return key_slot(hashed % (_SLOTS - 1))


def key_slot(key_id: int) -> int:
    return -(2**63) + key_id * TICKS


def tick(seconds: float) -> int:
    return min(max(0, int((seconds - _FIRST_SECOND) * _TICKS_A_SECOND)), TICKS - 1)


def creation_tick(header: Header) -> int:
    return max(TICKS - 1 - tick(header.created), OLDER_TICKS.start)
