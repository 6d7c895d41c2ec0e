"""Finding maps through the indexes. Only their headers are read.

An index returns a range in no order. So a search asks for a limited sample of its range. If that
is all of it, it is sorted here. If not, the sample shows where to split the range, and the pieces
are read in the same way, newest first, for as long as the caller wants more.

A map that moves in an index during a search can be missed. It moves in two ways:

- To another key, or into an order with the present format. That happens once, so of two `rounds`
  of a search, one is undisturbed.
- With each use, as often as it likes, so no number of rounds is enough. But it is then among those
  `written_meanwhile`, which the server finds in its primary index, where nothing moves.
"""

import heapq
import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, product
from typing import NamedTuple

from langgraph_aerospike.engines import Record, SecondaryIndex
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.storage import leases
from langgraph_aerospike.storage.maps import Maps
from langgraph_aerospike.storage.records import index_values
from langgraph_aerospike.storage.records.encryption import Cipher
from langgraph_aerospike.storage.records.format import NEVER, DamagedError, Header, locate
from langgraph_aerospike.storage.records.index_values import (
    ALL_MAPS,
    OLDER_TICKS,
    TICKS,
    key_slot,
    tag_slot,
    tick,
)
from langgraph_aerospike.storage.records.record import HEADER_BINS, read_header

_SMALLEST_SAMPLE = 64
_LARGEST_SAMPLE = 512
SAMPLES_A_PIECE = 8
_ALL_MINUTES = range(2**40)
# Callers compare times that are rounded to the microsecond.
_ROUNDING = 0.001
# This process knows one node's clock to within a second, and the others may differ from it.
_CLOCK_MARGIN = 3


logger = logging.getLogger("langgraph_aerospike")


class Problems:
    """Collects errors about single maps, to report once the rest is done."""

    def __init__(self, noun: str, kind: type[UnreadableError] = DamagedError) -> None:
        self._noun, self._kind = noun, kind
        self._errors: dict[str, UnreadableError] = {}

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except self._kind as error:
            self._errors[str(error)] = error

    def raise_any(self, done: str) -> None:
        if self._errors:
            raise UnreadableError(self._summary(done)) from next(iter(self._errors.values()))

    def log_any(self, done: str, instead: Callable[[str], object] | None = None) -> None:
        """For a call that has a result to return. Its errors must name digests, and no names."""
        if self._errors:
            (instead or logger.warning)(self._summary(done))

    def _summary(self, done: str) -> str:
        first = next(iter(self._errors))
        return (
            f"{done}, and left {len(self._errors)} unreadable {self._noun}(s) alone. "
            f"The first: {first}"
        )


class Listed(NamedTuple):
    """A map as a search found it."""

    key: bytes
    header: Header
    expires: int
    cipher: Cipher
    format: int
    lock: Sequence[int] = ()


class Index:
    """The searches of one call. `wanted` is about how many maps the caller will take."""

    def __init__(
        self, maps: Maps, problems: Problems, wanted: int | None = None, *, checks_keys: bool = True
    ) -> None:
        self._maps = maps
        self._engine, self._layout = maps.engine, maps.layout
        self._problems = problems
        self._sample_size = min(max(_SMALLEST_SAMPLE, 3 * (wanted or NEVER)), _LARGEST_SAMPLE)
        self._began = time.monotonic()
        self._has_format_1 = checks_keys and self._check_keys()
        if checks_keys and maps.schema.order:
            maps.key_watch.has_older_maps = self._has_older_maps()
        may_move = len(maps.keyring.keys) > 1 or (
            maps.schema.order and maps.key_watch.has_older_maps
        )
        self.rounds = range(2 if may_move else 1)

    def newest_first(
        self,
        tags: Sequence[int] = (),
        since: float = 0,
        until: float = NEVER,
        *,
        have_parents: Collection[bool] = (False,),
    ) -> Iterator[Listed]:
        """Stream the maps that have all the tags and were last written in that time.

        A few others can be among them, so the caller checks each.
        """
        ticks, streams = range(tick(since - _ROUNDING), tick(until) + 1), []
        # Format 1 first, so that a map which is upgraded meanwhile is not missed.
        if self._has_format_1:
            streams.append(self._format_1(tags, since, until))
        for key, has_parent in product(self._maps.keyring.keys, have_parents):
            slots = sorted(tag_slot(tag, key, has_parent=has_parent) for tag in tags or [ALL_MAPS])
            pieces = self._pieces(self._layout.maps_by_tag, slots, ticks, _written_tick)
            streams.append(_sorted_in_turn(pieces, _newness))
        return _once_each(heapq.merge(*streams, key=_newness))

    def if_few(self, tags: Sequence[int]) -> list[Listed] | None:
        """Return at least the maps that have all the tags, unless they are more than a sample."""
        found: list[Listed] = []
        for _, key in product(self.rounds, self._maps.keyring.keys):
            slots = sorted(tag_slot(tag, key) for tag in tags or [ALL_MAPS])
            records, is_whole = self._sample(self._layout.maps_by_tag, slots, range(TICKS))
            if not is_whole:
                return None
            found += self._listed(records)
        return list(distinct(found))

    def oldest_first(self) -> Iterator[Listed]:
        """Stream all maps in the order in which they were created."""
        streams = [iter(sorted(self.in_older_formats(), key=_age))]
        for key in self._maps.keyring.keys:
            index, slots = self._layout.maps_by_origin, [key_slot(key.id)]
            pieces = self._pieces(index, slots, range(OLDER_TICKS.start), _present_origin)
            streams.append(_sorted_in_turn(pieces, _age))
        return _once_each(heapq.merge(*streams, key=_age))

    def in_older_formats(self) -> Iterator[Listed]:
        """Stream, in no order, the maps that no commit has brought to the present format yet."""
        if self._has_format_1:
            yield from self._format_1((), 0, NEVER)
        for key in self._maps.keyring.keys:
            index, slots = self._layout.maps_by_origin, [key_slot(key.id)]
            for piece in self._pieces(index, slots, OLDER_TICKS, index_values.creation_tick):
                yield from piece

    def written_meanwhile(self) -> Iterator[Listed]:
        """Stream at least the maps whose records were written since this call began."""
        since = self._engine.now() - (time.monotonic() - self._began) - _CLOCK_MARGIN
        records = self._engine.scan(self._layout.maps, HEADER_BINS, written_since=since)
        found = _listed(self._maps, records, self._problems, are_indexed=False)
        yield from (one for one in found if one.header.incarnation)

    def marked_with(self, markers: Iterable[bytes]) -> list[bytes]:
        """Return the keys of the maps that have any of the markers."""
        index, owner = self._layout.parts_by_marker, self._layout.parts_by_map.bin
        keys = self._maps.keyring.keys
        values = [key.disguise(marker) for marker in markers for _ in self.rounds for key in keys]
        found = (part for value in values for part in self._engine.find(index, value, [owner]))
        return sorted({part.bins[owner] for part in found})

    def _check_keys(self) -> bool:
        """Raise if any map is under a key that is not given, since no search would find it.

        Return whether any map is still in format 1, which has index values of its own.
        """

        def has_any(low: int, high: int) -> bool:
            found, _ = self._engine.sample(
                self._layout.maps_by_origin, range(low, high), HEADER_BINS, 1
            )
            self._listed(found)
            return bool(found)

        low = key_slot(0)
        for own in sorted(key.id for key in self._maps.keyring.keys):
            has_any(low, key_slot(own))
            low = key_slot(own + 1)
        # Mostly there is neither, which one query shows.
        if has_format_1 := has_any(low, _ALL_MINUTES.stop):
            has_any(low, _ALL_MINUTES.start)
        return has_format_1

    def _has_older_maps(self) -> bool:
        """Whether any map is in format 2, which has no order."""
        older = map(index_values.older_origins, self._maps.keyring.keys)
        return any(self._sample(self._layout.maps_by_origin, [0], span, 1)[0] for span in older)

    def _format_1(self, tags: Sequence[int], since: float, until: float) -> Iterator[Listed]:
        if tags:
            found = self._listed(self._engine.find(self._layout.maps_by_tag, tags[0], HEADER_BINS))
            return _sorted_in_turn([found], _newness)
        minutes = range(max(0, int(since - 1) // 60), min(int(until) // 60 + 1, _ALL_MINUTES.stop))
        index = self._layout.maps_by_origin
        pieces = self._pieces(index, [0], minutes, lambda header: int(header.updated // 60))
        return _sorted_in_turn(pieces, _newness)

    def _pieces(
        self,
        index: SecondaryIndex,
        slots: list[int],
        span: range,
        position: Callable[[Header], int],
        floor: Callable[[], int] = int,
    ) -> Iterator[list[Listed]]:
        """Yield the maps in a span of any one slot, a piece at a time from the top.

        `floor` gives the lowest position that is still wanted.
        """
        waiting = [span]
        while waiting:
            span = waiting.pop()
            if not (span := range(max(span.start, floor()), span.stop)):
                return
            records, is_whole = self._sample(index, slots, span)
            found = self._listed(records)
            if is_whole:
                yield found
                continue
            seen = sorted(at for one in found if (at := position(one.header)) in span)
            # What lies above the whole sample is the smallest piece, and often all that is needed.
            cuts = [seen[-1] + 1, *seen[-SAMPLES_A_PIECE::-SAMPLES_A_PIECE]] if seen else []
            if not any(span.start < cut < span.stop for cut in cuts):
                cuts = [span[len(span) // 2]]
            bounds = sorted({span.start, span.stop, *cuts})
            waiting += map(range, bounds, bounds[1:])

    def _sample(
        self, index: SecondaryIndex, slots: list[int], span: range, most: int = 0
    ) -> tuple[list[Record], bool]:
        for slot in slots:
            values = range(slot + span.start, slot + span.stop)
            records, is_whole = self._engine.sample(
                index, values, HEADER_BINS, most or self._sample_size
            )
            if is_whole:
                # The rarest tag is likely to be so in the next piece too.
                slots.insert(0, slots.pop(slots.index(slot)))
                return records, True
        if len(span) == 1:
            return self._engine.find(index, values, HEADER_BINS), True
        return records, False

    def _listed(self, records: Iterable[Record]) -> list[Listed]:
        return list(_listed(self._maps, records, self._problems, are_indexed=True))


def everything(maps: Maps, problems: Problems) -> Iterator[Listed]:
    records = maps.engine.scan(maps.layout.maps, HEADER_BINS)
    return _listed(maps, records, problems, are_indexed=False)


def distinct(*streams: Iterable[Listed]) -> Iterator[Listed]:
    """Stream the maps of each in turn, without repeats."""
    seen: set[bytes] = set()
    for one in chain(*streams):
        if one.key not in seen:
            seen.add(one.key)
            yield one


def _listed(
    maps: Maps, records: Iterable[Record], problems: Problems, *, are_indexed: bool
) -> Iterator[Listed]:
    for record in records:
        with problems.noted():
            try:
                header, cipher = read_header(
                    record.key, record.bins, maps.keyring, must_exist=are_indexed
                )
            except UnreadableError as error:
                locate(error, f"Cannot read {maps.describe(record.key)}")
                raise
            expires = leases.expiry_time(record.ttl)
            lock = record.bins.get("lock")
            lock = lock if isinstance(lock, list) and len(lock) >= 2 else ()
            yield Listed(record.key, header, expires, cipher, record.bins["format"], lock)


def _sorted_in_turn(
    pieces: Iterable[list[Listed]], order: Callable[[Listed], tuple[float, bytes]]
) -> Iterator[Listed]:
    return (one for piece in pieces for one in sorted(piece, key=order))


def _once_each(listed: Iterable[Listed]) -> Iterator[Listed]:
    """A map that two streams have found comes twice in a row, unless it was written between."""
    last = b""
    for one in listed:
        if one.key != last:
            last = one.key
            yield one


def _written_tick(header: Header) -> int:
    return tick(header.updated)


def _present_origin(header: Header) -> int:
    return index_values.creation_tick(header) - OLDER_TICKS.start


def _newness(one: Listed) -> tuple[float, bytes]:
    return -one.header.updated, one.header.name


def _age(one: Listed) -> tuple[float, bytes]:
    return one.header.created, one.header.name
