"""Finding threads by time and metadata, from their records' summaries alone."""

import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from langgraph_aerospike.engines.protocol import FOREVER, Record
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.storage import summary
from langgraph_aerospike.storage.codec import Codec
from langgraph_aerospike.storage.format import NEVER, State, locate
from langgraph_aerospike.storage.layout import to_text
from langgraph_aerospike.storage.loading import matches
from langgraph_aerospike.storage.snapshot import Snapshot, read_state
from langgraph_aerospike.storage.store import Store

_BINS = ("format", "state")
_WIDENING = 16


class Search(NamedTuple):
    since: float = 0
    until: float = NEVER
    metadata: Mapping[str, Any] = {}
    interrupted: bool | None = None

    def admits(self, state: State) -> bool:
        in_time = self.since <= state.updated < self.until
        return bool(state.life) and in_time and self.interrupted in (None, state.waiting)


def thread_ids(store: Store) -> list[str]:
    """Return the id of every thread, in the order in which they were created."""
    states = map(_state_of, store.engine.scan(store.layout.threads, _BINS))
    return [
        to_text(name) for _, name in sorted((s.created, s.thread_id) for s in states if s.count)
    ]


def find(
    store: Store, codec: Codec, search: Search, limit: int | None, *, empty_too: bool = False
) -> list[ThreadInfo]:
    found: list[ThreadInfo] = []
    for records in _candidates(store, search, widening=limit is not None):
        states = ((_state_of(record), record) for record in records)
        admitted = {r.key: (s, r) for s, r in states if search.admits(s) and (s.count or empty_too)}
        newest_first = sorted(admitted.values(), key=lambda pair: -pair[0].updated)
        described = (_describe(store, codec, state, record) for state, record in newest_first)
        found = list(islice((t for t in described if matches(t.metadata, search.metadata)), limit))
        if len(found) == limit:
            break
    return found


def metadata_of(snapshot: Snapshot, codec: Codec) -> dict[str, Any]:
    stored = snapshot.state.metadata
    return codec.load(snapshot.parts, stored) if stored else {}


def _candidates(store: Store, search: Search, *, widening: bool) -> Iterator[Iterable[Record]]:
    """Yield ever larger sets of records. Each holds the newest matches, and the last all."""
    engine, layout = store.engine, store.layout
    # Text first: an id says more than a flag or a count does.
    by_kind = sorted(search.metadata.items(), key=lambda pair: not isinstance(pair[1], str))
    tags = [tag for pair in by_kind if (tag := summary.tag_of(*pair)) is not None]
    if tags or search.interrupted:
        tags = [tags[0], summary.NOT_ALL_TAGGED] if tags else [summary.WAITING]
        yield [record for tag in tags for record in engine.find(layout.threads_by_tag, tag, _BINS)]
        return
    now, first = int(time.time() // 60), int(search.since // 60)
    end = int(search.until // 60) + 1
    span = 1 if widening else NEVER
    while (start := max(first, min(now, end) - span)) > 0:
        records = engine.find(layout.threads_by_minute, range(start, max(start + 1, end)), _BINS)
        # A thread that is written meanwhile moves in the index, and can be passed over.
        if start < now < end:
            records += engine.find(layout.threads_by_minute, range(now, end), _BINS)
        yield records
        if start == first:
            return
        span *= _WIDENING
    yield engine.scan(layout.threads, _BINS)


def _state_of(record: Record) -> State:
    try:
        return read_state(record.bins)
    except UnreadableError as error:
        locate(error, f"Cannot read the thread record with digest {record.key.hex()}")
        raise


def _describe(store: Store, codec: Codec, state: State, record: Record) -> ThreadInfo:
    thread_id = to_text(state.thread_id)
    if state.metadata and state.metadata.chunks:
        metadata = store.read_thread(thread_id, lambda snapshot: metadata_of(snapshot, codec))
    else:
        parts = store.parts_of(record.key, state.life)
        try:
            metadata = codec.load(parts, state.metadata) if state.metadata else {}
        except UnreadableError as error:
            locate(error, f"Cannot read the metadata of thread {thread_id!r}")
            raise
    expires = None if record.ttl == FOREVER else int(time.time()) + record.ttl
    return ThreadInfo(
        thread_id=thread_id,
        created_at=datetime.fromtimestamp(state.created, UTC),
        updated_at=datetime.fromtimestamp(state.updated, UTC),
        expires_at=None if expires is None else datetime.fromtimestamp(expires, UTC),
        checkpoints=state.count,
        interrupted=state.waiting,
        pinned=state.pinned,
        metadata=metadata,
    )
