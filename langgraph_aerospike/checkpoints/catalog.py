"""What a thread's header says about it, and finding threads by that without loading any state.

The header counts the checkpoints, and names the `latest` root checkpoint and the newest one that
`asked` a question that is still open. Its `metadata` is each key's newest value over the root
checkpoints. The thread's *tags*, which an index holds, are hashes of that metadata, and flags.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from hashlib import sha256
from itertools import islice
from typing import Any

from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.model import DRAFT, PER_STEP_KEYS, ThreadSearch
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.storage import directory
from langgraph_aerospike.storage.chunks import LARGEST_REPEATED_INLINE
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.directory import Listed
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


def thread_ids(database: Database, problems: Problems) -> list[str]:
    """Return the id of every thread, in the order in which they were created."""
    headers = (found.header for found in directory.everything(database, problems))
    return [
        to_text(n) for _, n in sorted((h.created, h.thread_id) for h in headers if is_listed(h))
    ]


def find(
    database: Database,
    codec: Codec,
    search: ThreadSearch,
    limit: int | None,
    problems: Problems,
    *,
    unlisted_too: bool = False,
) -> list[ThreadInfo]:
    """Return the threads that match, the last written first."""
    found: list[ThreadInfo] = []
    for candidates in _candidates(database, search, problems, widening=limit is not None):
        admitted = {
            c.key: c
            for c in candidates
            if admits(search, c.header) and (unlisted_too or is_listed(c.header))
        }
        newest_first = sorted(admitted.values(), key=lambda c: -c.header.updated)
        described = _described(database, codec, newest_first, problems)
        found = list(islice((t for t in described if has(t.metadata, search.metadata)), limit))
        if len(found) == limit:
            break
    return found


def admits(search: ThreadSearch, header: Header) -> bool:
    """Whether a thread matches in all but its metadata."""
    # To the microsecond, as `ThreadInfo` gives it, so that a time from there is an exact bound.
    updated = datetime.fromtimestamp(header.updated, UTC).timestamp()
    in_time = search.since <= updated < search.until
    return bool(header.incarnation) and in_time and search.interrupted in (None, is_waiting(header))


def has(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """A missing key matches nothing. A `user_id` that is `None` by mistake must not pick others."""
    return all(key in metadata and metadata[key] == value for key, value in wanted.items())


def _candidates(
    database: Database, search: ThreadSearch, problems: Problems, *, widening: bool
) -> Iterator[Iterable[Listed]]:
    # Text first: an id picks out fewer threads than a flag or a count does.
    by_kind = sorted(search.metadata.items(), key=lambda pair: not isinstance(pair[1], str))
    if tags := [tag for pair in by_kind if (tag := tag_of(*pair)) is not None]:
        yield directory.tagged(database, [tags[0], NOT_ALL_TAGGED], problems)
    elif search.interrupted:
        yield directory.tagged(database, [WAITING], problems)
    else:
        yield from directory.written(
            database, search.since, search.until, problems, widening=widening
        )


def _described(
    database: Database, codec: Codec, threads: Iterable[Listed], problems: Problems
) -> Iterator[ThreadInfo]:
    for thread in threads:
        with problems.noted():
            yield _describe(database, codec, thread)


def _describe(database: Database, codec: Codec, thread: Listed) -> ThreadInfo:
    header, thread_id = thread.header, to_text(thread.header.thread_id)
    if header.metadata and header.metadata.chunks:
        metadata = database.read(thread.key, lambda snapshot: metadata_of(snapshot, codec))
    else:
        parts = database.parts_of(thread.key, header.incarnation)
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
