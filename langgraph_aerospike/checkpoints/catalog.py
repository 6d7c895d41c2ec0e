"""What a thread's header says about it, and finding threads by that without loading any state.

The header counts the checkpoints, and names the `latest` root checkpoint and the newest one that
`asked` a question that is still open. Its `metadata` is each key's newest value over the root
checkpoints. The thread's *tags*, which an index holds, are hashes of that metadata, and flags.
"""

import heapq
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from hashlib import sha256
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.model import DRAFT, PER_STEP_KEYS, ThreadSearch
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.storage.chunks import LARGEST_REPEATED_INLINE
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.directory import Directory, Listed
from langgraph_aerospike.storage.format import HALF_DELETED, NEVER, Header, locate
from langgraph_aerospike.storage.keys import to_bytes, to_text
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction

WAITING = -1
NOT_ALL_TAGGED = -2
_MOST_TAGS = 100


def tag_of(key: object, value: object) -> int | None:
    """Hash a text or a number so that equal ones, such as 1 and 1.0, get one tag."""
    if isinstance(value, str):
        text = "s" + value
    elif isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        text = f"i{int(value):x}"
    elif isinstance(value, float):
        text = "f" + value.hex()
    else:
        return None
    return int.from_bytes(sha256(to_bytes(f"{len(str(key))}:{key}" + text)).digest()[:8]) >> 1


def is_waiting(header: Header) -> bool:
    return bool(header.asked) and header.asked == header.latest


def metadata_of(thread: Snapshot, codec: Codec) -> dict[str, Any]:
    stored = thread.header.metadata
    return codec.load(thread.parts, stored) if stored else {}


def note_root_checkpoint(
    txn: Transaction, codec: Codec, checkpoint_id: bytes, metadata: Mapping[str, Any]
) -> None:
    txn.header.latest = max(txn.header.latest, checkpoint_id)
    if new := {key: value for key, value in metadata.items() if key not in PER_STEP_KEYS}:
        old = metadata_of(txn.view, codec)
        # Only text and numbers are compared, because other objects can do so in odd ways.
        if not all(isinstance(v, str | int | float) and old.get(k) == v for k, v in new.items()):
            # Keys stay once given: an update that omits `user_id` must not hide the thread.
            is_newest = txn.header.latest == checkpoint_id
            set_metadata(txn, codec, {**old, **new} if is_newest else {**new, **old})
    tag_if_waiting(txn)


def note_interrupts(txn: Transaction, checkpoint_id: bytes, *, is_open: bool) -> None:
    if is_open:
        txn.header.asked = checkpoint_id
    elif txn.header.asked == checkpoint_id:
        txn.header.asked = b""
    tag_if_waiting(txn)


def set_metadata(txn: Transaction, codec: Codec, metadata: Mapping[str, Any]) -> None:
    own = {key: value for key, value in metadata.items() if key not in PER_STEP_KEYS}
    stored = txn.add(codec.dump(own, "metadata"), LARGEST_REPEATED_INLINE) if own else None
    txn.header.metadata = stored
    tags = [tag for key, value in own.items() if (tag := tag_of(key, value)) is not None]
    flags = [tag for tag in txn.tags if tag in (WAITING, HALF_DELETED)]
    txn.tags = flags + tags[:_MOST_TAGS] + ([NOT_ALL_TAGGED] if len(tags) > _MOST_TAGS else [])


def tag_if_waiting(txn: Transaction) -> None:
    if (waits := is_waiting(txn.header)) != (WAITING in txn.tags):
        others = [tag for tag in txn.tags if tag != WAITING]
        txn.tags = [WAITING, *others] if waits else others


def is_listed(header: Header) -> bool:
    return bool(header.count) and not header.thread_id.startswith(to_bytes(DRAFT))


def thread_ids(database: Database, problems: Problems, wanted: int | None) -> Iterator[str]:
    """Stream the id of every thread, in the order in which they were created."""
    threads = Directory(database, problems, wanted).oldest_first()
    return (to_text(thread.header.thread_id) for thread in threads if is_listed(thread.header))


def page(
    database: Database, codec: Codec, search: ThreadSearch, limit: int | None, problems: Problems
) -> list[ThreadInfo]:
    """Return the threads that match, the last written first."""
    directory, started = Directory(database, problems, limit), time.time()

    def newest(search: ThreadSearch) -> dict[str, ThreadInfo]:
        threads = (t for t in candidates(directory, search) if is_listed(t.header))
        matching = described(database, codec, threads, search, problems)
        return {info.thread_id: info for info in islice(matching, limit)}

    found = newest(search)
    if directory.has_split and started < search.until:
        found.update(newest(search._replace(since=max(search.since, started))))
    return sorted(found.values(), key=lambda info: info.updated_at, reverse=True)[:limit]


def admits(search: ThreadSearch, header: Header) -> bool:
    """Whether a thread matches in all but its metadata."""
    # To the microsecond, as `ThreadInfo` gives it, so that a time from there is an exact bound.
    updated = datetime.fromtimestamp(header.updated, UTC).timestamp()
    in_time = search.since <= updated < search.until
    return bool(header.incarnation) and in_time and search.interrupted in (None, is_waiting(header))


def has(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """A missing key matches nothing. A `user_id` that is `None` by mistake must not pick others."""
    return all(key in metadata and metadata[key] == value for key, value in wanted.items())


def candidates(directory: Directory, search: ThreadSearch) -> Iterator[Listed]:
    """Stream, newest first, the threads that match but for their metadata, and may in that too."""
    # Text first: format 1 is searched by one tag, and an id picks out fewer than a number does.
    by_kind = sorted(search.metadata.items(), key=lambda pair: not isinstance(pair[1], str))
    hashes = [tag for pair in by_kind if (tag := tag_of(*pair)) is not None]
    flags = [WAITING] if search.interrupted else []
    streams = [
        directory.newest_first(tags, search.since, search.until)
        for tags in ([hashes + flags, [NOT_ALL_TAGGED]] if hashes else [flags])
    ]
    merged = heapq.merge(*streams, key=lambda t: (-t.header.updated, t.header.thread_id))
    distinct = (next(same) for _, same in groupby(merged, attrgetter("key")))
    return (thread for thread in distinct if admits(search, thread.header))


def described(
    database: Database,
    codec: Codec,
    threads: Iterable[Listed],
    search: ThreadSearch,
    problems: Problems,
) -> Iterator[ThreadInfo]:
    """Describe those of the threads whose metadata matches."""
    for thread in threads:
        with problems.noted():
            if has((info := _describe(database, codec, thread)).metadata, search.metadata):
                yield info


def _describe(database: Database, codec: Codec, thread: Listed) -> ThreadInfo:
    header, thread_id = thread.header, to_text(thread.header.thread_id)
    if header.metadata and header.metadata.chunks:
        metadata = database.read(thread.key, lambda snapshot: metadata_of(snapshot, codec))
    else:
        parts = database.parts_of(thread.key, header.incarnation, thread.cipher)
        try:
            metadata = codec.load(parts, header.metadata) if header.metadata else {}
        except UnreadableError as error:
            locate(error, f"Cannot read the metadata of thread {thread_id!r}")
            raise
    return ThreadInfo(
        thread_id=thread_id,
        created_at=datetime.fromtimestamp(header.created, UTC),
        updated_at=datetime.fromtimestamp(header.updated, UTC),
        expires_at=None if thread.expires == NEVER else datetime.fromtimestamp(thread.expires, UTC),
        checkpoints=header.count,
        interrupted=is_waiting(header),
        pinned=header.pinned,
        metadata=metadata,
    )
