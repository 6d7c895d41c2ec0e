"""Finding threads through the indexes. Only their headers are read.

An index returns a range in no order. So a search asks for a limited sample of its range. If that
is all of it, it is sorted here. If not, the sample shows where to split the range, and the pieces
are read in the same way, newest first, for as long as the caller wants more.

A thread that moves in an index during a search can be missed. It moves in two ways:

- To another key, which happens once in a change of key. Of two `rounds` of a search, one is
  therefore undisturbed.
- With each use, as often as it likes, so no number of rounds is enough. But it is then among those
  `written_meanwhile`, which the server finds in its primary index, where nothing moves.
"""

import heapq
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

from langgraph_aerospike.engines.protocol import Index, Record
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.storage import index_values, leases
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.encryption import Cipher
from langgraph_aerospike.storage.format import NEVER, Header, locate
from langgraph_aerospike.storage.index_values import ALL_THREADS, TICKS, key_slot, tag_slot, tick
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.snapshot import read_header

_BINS = ("format", "state", "key")
_SMALLEST_SAMPLE = 64
_LARGEST_SAMPLE = 512
_SAMPLES_A_PIECE = 8
_ALL_MINUTES = range(2**40)
# Callers compare times that are rounded to the microsecond.
_ROUNDING = 0.001
# This process knows one node's clock to within a second, and the others may differ from it.
_CLOCK_MARGIN = 3


class Listed(NamedTuple):
    """A thread as a search found it."""

    key: bytes
    header: Header
    expires: int
    cipher: Cipher
    format: int


class Directory:
    """The searches of one call. `wanted` is about how many threads the caller will take."""

    def __init__(self, database: Database, problems: Problems, wanted: int | None = None) -> None:
        self._database = database
        self._engine, self._layout = database.engine, database.layout
        self._problems = problems
        self._sample_size = min(max(_SMALLEST_SAMPLE, 3 * (wanted or NEVER)), _LARGEST_SAMPLE)
        self._began = time.monotonic()
        self._has_format_1 = self._check_keys()
        self.rounds = range(1 if len(database.keyring.keys) == 1 else 2)

    def newest_first(
        self,
        tags: Sequence[int] = (),
        since: float = 0,
        until: float = NEVER,
        *,
        of_forks: Collection[bool] = (False,),
    ) -> Iterator[Listed]:
        """Stream the threads that have all the tags and were last written in that time.

        A few others can be among them, so the caller checks each.
        """
        ticks, streams = range(tick(since - _ROUNDING), tick(until) + 1), []
        # Format 1 first, so that a thread which is upgraded meanwhile is not missed.
        if self._has_format_1:
            streams.append(self._format_1(tags, since, until))
        for key, is_fork in product(self._database.keyring.keys, of_forks):
            slots = sorted(tag_slot(tag, key, of_forks=is_fork) for tag in tags or [ALL_THREADS])
            pieces = self._pieces(self._layout.threads_by_tag, slots, ticks, _written_tick)
            streams.append(_sorted_in_turn(pieces, _newness))
        return _once_each(heapq.merge(*streams, key=_newness))

    def oldest_first(self) -> Iterator[Listed]:
        """Stream all threads in the order in which they were created."""
        # Format 1 has no index by that time.
        old = sorted(self._format_1((), 0, NEVER), key=_age) if self._has_format_1 else []
        streams = [iter(old)]
        for key in self._database.keyring.keys:
            index, slots = self._layout.threads_by_minute, [key_slot(key.id)]
            pieces = self._pieces(index, slots, range(TICKS), index_values.creation_tick)
            streams.append(_sorted_in_turn(pieces, _age))
        return _once_each(heapq.merge(*streams, key=_age))

    def written_meanwhile(self) -> Iterator[Listed]:
        """Stream at least the threads whose records were written since this call began."""
        since = self._engine.now() - (time.monotonic() - self._began) - _CLOCK_MARGIN
        records = self._engine.scan(self._layout.threads, _BINS, written_since=since)
        found = _listed(self._database, records, self._problems, are_indexed=False)
        yield from (thread for thread in found if thread.header.incarnation)

    def _check_keys(self) -> bool:
        """Raise if any thread is under a key that is not given, since no search would find it.

        Return whether any thread is still in format 1, which has index values of its own.
        """

        def has_any(low: int, high: int) -> bool:
            found, _ = self._engine.sample(
                self._layout.threads_by_minute, range(low, high), _BINS, 1
            )
            self._listed(found)
            return bool(found)

        low = key_slot(0)
        for own in sorted(key.id for key in self._database.keyring.keys):
            has_any(low, key_slot(own))
            low = key_slot(own + 1)
        # Mostly there is neither, which one query shows.
        if has_format_1 := has_any(low, _ALL_MINUTES.stop):
            has_any(low, _ALL_MINUTES.start)
        return has_format_1

    def _format_1(self, tags: Sequence[int], since: float, until: float) -> Iterator[Listed]:
        if tags:
            found = self._listed(self._engine.find(self._layout.threads_by_tag, tags[0], _BINS))
            return _sorted_in_turn([found], _newness)
        minutes = range(max(0, int(since - 1) // 60), min(int(until) // 60 + 1, _ALL_MINUTES.stop))
        index = self._layout.threads_by_minute
        pieces = self._pieces(index, [0], minutes, lambda header: int(header.updated // 60))
        return _sorted_in_turn(pieces, _newness)

    def _pieces(
        self, index: Index, slots: list[int], span: range, position: Callable[[Header], int]
    ) -> Iterator[list[Listed]]:
        """Yield the threads in a span of any one slot, a piece at a time from the top."""
        waiting = [span] if span else []
        while waiting:
            span = waiting.pop()
            records, is_whole = self._sample(index, slots, span)
            found = self._listed(records)
            if is_whole:
                yield found
                continue
            seen = sorted(at for thread in found if (at := position(thread.header)) in span)
            # What lies above the whole sample is the smallest piece, and often all that is needed.
            cuts = [seen[-1] + 1, *seen[-_SAMPLES_A_PIECE::-_SAMPLES_A_PIECE]] if seen else []
            if not any(span.start < cut < span.stop for cut in cuts):
                cuts = [span[len(span) // 2]]
            bounds = sorted({span.start, span.stop, *cuts})
            waiting += map(range, bounds, bounds[1:])

    def _sample(self, index: Index, slots: list[int], span: range) -> tuple[list[Record], bool]:
        for slot in slots:
            values = range(slot + span.start, slot + span.stop)
            records, is_whole = self._engine.sample(index, values, _BINS, self._sample_size)
            if is_whole:
                # The rarest tag is likely to be so in the next piece too.
                slots.insert(0, slots.pop(slots.index(slot)))
                return records, True
        if len(span) == 1:
            return self._engine.find(index, values, _BINS), True
        return records, False

    def _listed(self, records: Iterable[Record]) -> list[Listed]:
        return list(_listed(self._database, records, self._problems, are_indexed=True))


def everything(database: Database, problems: Problems) -> Iterator[Listed]:
    """Stream all thread records in no order, tombstones too, without using an index."""
    records = database.engine.scan(database.layout.threads, _BINS)
    return _listed(database, records, problems, are_indexed=False)


def distinct(*streams: Iterable[Listed]) -> Iterator[Listed]:
    """Stream the threads of each in turn, without repeats."""
    seen: set[bytes] = set()
    for thread in chain(*streams):
        if thread.key not in seen:
            seen.add(thread.key)
            yield thread


def marked_by(database: Database, runs: Iterable[bytes], problems: Problems) -> list[bytes]:
    """Return the keys of the threads that have a marker of any of the runs."""
    # This raises if a marker could be under a key that is not given.
    rounds = Directory(database, problems).rounds
    index = database.layout.parts_by_run
    values = [key.disguise(run) for run in runs for _ in rounds for key in database.keyring.keys]
    markers = [
        found for value in values for found in database.engine.find(index, value, ["thread"])
    ]
    return sorted({marker.bins["thread"] for marker in markers})


def _listed(
    database: Database, records: Iterable[Record], problems: Problems, *, are_indexed: bool
) -> Iterator[Listed]:
    for record in records:
        with problems.noted():
            try:
                header, cipher = read_header(
                    record.key, record.bins, database.keyring, must_exist=are_indexed
                )
            except UnreadableError as error:
                locate(error, f"Cannot read {database.describe(record.key)}")
                raise
            expires = leases.expiry_time(record.ttl)
            yield Listed(record.key, header, expires, cipher, record.bins["format"])


def _sorted_in_turn(
    pieces: Iterable[list[Listed]], order: Callable[[Listed], tuple[float, bytes]]
) -> Iterator[Listed]:
    return (thread for piece in pieces for thread in sorted(piece, key=order))


def _once_each(threads: Iterable[Listed]) -> Iterator[Listed]:
    """A thread that two streams have found comes twice in a row, unless it was written between."""
    last = b""
    for thread in threads:
        if thread.key != last:
            last = thread.key
            yield thread


def _written_tick(header: Header) -> int:
    return tick(header.updated)


def _newness(thread: Listed) -> tuple[float, bytes]:
    return -thread.header.updated, thread.header.thread_id


def _age(thread: Listed) -> tuple[float, bytes]:
    return thread.header.created, thread.header.thread_id
