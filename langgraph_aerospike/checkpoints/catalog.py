"""What a thread's header says about it, so that it can be listed without loading any state.

The header counts the checkpoints, and names the `latest` root checkpoint and the newest one that
`asked` a question that is still open. It repeats those `questions`, if they are small.

Its `metadata` is each key's first value over the root checkpoints, so that no later run can take
the thread from its owner. `update_thread` changes or removes keys, and those are then *fixed*: runs
do not bring them back. The thread's *tags*, which an index holds, are hashes of that metadata, and
flags.
"""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from hashlib import sha256
from typing import Any
from uuid import UUID

import msgspec
import ormsgpack
from langgraph.checkpoint.serde.types import INTERRUPT

from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.continuity import made_at
from langgraph_aerospike.checkpoints.items import ROOT, TaskItem, checkpoint_key
from langgraph_aerospike.checkpoints.model import (
    DRAFT,
    PER_STEP_KEYS,
    ThreadDates,
    with_uuids_as_text,
)
from langgraph_aerospike.checkpoints.steps import has_open_interrupt, step_at
from langgraph_aerospike.compat import serde_with_hook
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.storage import leases
from langgraph_aerospike.storage.chunks import LARGEST_REPEATED_INLINE
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.directory import Directory, Listed, distinct
from langgraph_aerospike.storage.format import HALF_DELETED, Header, Value
from langgraph_aerospike.storage.keys import to_bytes, to_text
from langgraph_aerospike.storage.parts import Parts
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.snapshot import Snapshot
from langgraph_aerospike.storage.transaction import Transaction

WAITING = -1
NOT_ALL_TAGGED = -2
_MOST_TAGS = 100
FIXED = "\0fixed"
"""In the stored metadata, the key that lists the fixed keys."""
_NOT_FROM_RUNS = PER_STEP_KEYS | {FIXED}
_LARGEST_QUESTIONS = 4096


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
    return metadata_in(thread.header, thread.parts, codec)


def metadata_in(header: Header, parts: Parts, codec: Codec) -> dict[str, Any]:
    stored = _stored(header, parts, codec)
    return with_uuids_as_text({key: value for key, value in stored.items() if key != FIXED})


def fixed_metadata(thread: Snapshot, codec: Codec) -> dict[str, Any] | None:
    """Return what `update_thread` was given, or `None` if it was never called."""
    stored = _stored(thread.header, thread.parts, codec)
    return {key: stored.get(key) for key in stored[FIXED]} if FIXED in stored else None


def update_thread(
    database: Database, codec: Codec, thread_id: str, changes: Mapping[str, Any], ttl: int | None
) -> None:
    """This is no activity: a thread that exists keeps its time and its expiry."""
    for key, value in changes.items():
        try:
            codec.dump({key: value}, "metadata")
        except TypeError as error:
            raise UsageError(
                f"The serde cannot store the metadata {key!r}: {error}. "
                "Use text, numbers, lists and dicts."
            ) from error

    def build(txn: Transaction) -> None:
        if not txn.base.alive:
            txn.create(thread_id)
            txn.header.ttl = ttl
            leases.claim(txn, ttl)
        fix_metadata(txn, codec, txn.base, changes)
        if txn.header.metadata != txn.base.header.metadata:
            txn.header.edited = time.time()

    database.update(thread_id, build)


def fix_metadata(
    txn: Transaction, codec: Codec, base: Snapshot, changes: Mapping[str, Any]
) -> None:
    """Give the thread the metadata of `base` with these keys fixed. `None` removes one."""
    old = _stored(base.header, base.parts, codec)
    new = {**old, **changes, FIXED: sorted({*old.get(FIXED, ()), *changes})}
    removed = {key for key, value in changes.items() if value is None}
    _store(txn, codec, {key: value for key, value in new.items() if key not in removed})


def set_dates(header: Header, dates: ThreadDates) -> None:
    """Date a thread by its past, unless a run has gone on from there."""
    if header.latest == to_bytes(dates.latest):
        # An id is made just after its timestamp, and `continuity` expects no write before it.
        made = made_at(dates.latest)
        updated = made if 0 < made - dates.updated < 1 else dates.updated
        header.updated = min(max(updated, 0), time.time())
        header.created = min(header.created, max(dates.created, 0), header.updated)


def note_root_checkpoint(
    txn: Transaction, codec: Codec, checkpoint_id: bytes, metadata: Mapping[str, Any]
) -> None:
    txn.header.latest = max(txn.header.latest, checkpoint_id)
    if metadata.keys() - _NOT_FROM_RUNS:
        old = _stored(txn.header, txn.view.parts, codec)
        if new := _not_among(metadata, {*old, *old.get(FIXED, ())}):
            _store(txn, codec, {**old, **with_uuids_as_text(new)})
    tag_if_waiting(txn)


def forget_run_metadata(
    txn: Transaction, codec: Codec, gone: Iterable[Mapping[str, Any]], kept: Set[str]
) -> None:
    """Remove the keys that only removed checkpoints gave. `kept` are those of the others."""
    old = _stored(txn.header, txn.view.parts, codec)
    given = _not_among(old, {*kept, *old.get(FIXED, ())})
    tags = {tag_of(*pair) for metadata in gone for pair in with_uuids_as_text(metadata).items()}
    # A value that none of them has came from a checkpoint that was pruned.
    removed = {key for key in given if not txn.header.count or tag_of(key, old[key]) in tags}
    _store(txn, codec, {key: value for key, value in old.items() if key not in removed})


def replace_metadata(txn: Transaction, codec: Codec, stored: Value) -> None:
    """Store this as the metadata, with its tags. The stock serde's objects are not built."""
    if stored.type == "msgpack":
        codec = replace(codec, serde=serde_with_hook(_uuid_or_unbuilt, pickle_fallback=False))
    _store(txn, codec, with_uuids_as_text(codec.load(txn.view.parts, stored)))


def tag_uuids(database: Database, codec: Codec, thread: Listed) -> bool:
    """Store as text, and so let the index find, a `UUID` that format 2 stored as an object."""

    def build(txn: Transaction) -> bool:
        if txn.header.metadata:
            replace_metadata(txn, codec, txn.header.metadata)
        return txn.changes_anything

    stored = thread.header.metadata
    may_have_one = stored and stored.type == "msgpack" and (stored.chunks or b"UUID" in stored.data)
    return bool(may_have_one) and database.update(thread.key, build)


def _uuid_or_unbuilt(code: int, data: bytes) -> UUID | ormsgpack.Ext:
    match msgspec.msgpack.decode(data):
        case ["uuid", "UUID", str(digits)]:
            return UUID(digits)
    return ormsgpack.Ext(code, data)


def _not_among(metadata: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {k: v for k, v in metadata.items() if k not in _NOT_FROM_RUNS and k not in keys}


def _stored(header: Header, parts: Parts, codec: Codec) -> dict[str, Any]:
    return codec.load(parts, header.metadata) if header.metadata else {}


def _store(txn: Transaction, codec: Codec, metadata: dict[str, Any]) -> None:
    dumped = codec.dump(metadata, "metadata") if metadata else None
    txn.header.metadata = dumped and txn.add(dumped, LARGEST_REPEATED_INLINE)
    # If there are too many, the fixed keys are the likeliest to be searched for.
    keys = dict.fromkeys([*metadata.get(FIXED, ()), *metadata])
    tags = [tag for key in keys if (tag := tag_of(key, metadata.get(key))) is not None]
    flags = [tag for tag in txn.tags if tag in (WAITING, HALF_DELETED)]
    txn.tags = flags + tags[:_MOST_TAGS] + ([NOT_ALL_TAGGED] if len(tags) > _MOST_TAGS else [])


def open_questions(tasks: Iterable[TaskItem]) -> tuple[Value, ...]:
    """Return them in the order of their tasks' paths, as LangGraph does."""
    waiting = (task for task in tasks if has_open_interrupt([task]))
    asked = (write for task in waiting for write in task.writes if write.channel == INTERRUPT)
    return tuple(write.value for write in sorted(asked, key=lambda write: write.task_path))


def questions_at(thread: Snapshot, checkpoint_id: bytes) -> tuple[Value, ...]:
    return open_questions(step_at(thread, checkpoint_key(ROOT, checkpoint_id)).tasks[::-1])


def note_interrupts(txn: Transaction, checkpoint_id: bytes, *, is_open: bool) -> None:
    if is_open or txn.header.asked == checkpoint_id:
        note_questions(txn, checkpoint_id, questions_at(txn.view, checkpoint_id))
    tag_if_waiting(txn)


def note_questions(txn: Transaction, checkpoint_id: bytes, questions: tuple[Value, ...]) -> None:
    size = sum(value.chunks.size if value.chunks else len(value.data) for value in questions)
    txn.header.asked = checkpoint_id if questions else b""
    txn.header.questions = questions if size <= _LARGEST_QUESTIONS else ()


def tag_if_waiting(txn: Transaction) -> None:
    if txn.header.asked < txn.header.latest:
        txn.header.questions = ()
    if (waits := is_waiting(txn.header)) != (WAITING in txn.tags):
        others = [tag for tag in txn.tags if tag != WAITING]
        txn.tags = [WAITING, *others] if waits else others


def is_listed(header: Header) -> bool:
    """A thread that has only a title so far is listed. One that has only writes is not."""
    has_content = bool(header.count or header.metadata)
    return has_content and not header.thread_id.startswith(to_bytes(DRAFT))


def thread_ids(database: Database, problems: Problems, wanted: int | None) -> Iterator[str]:
    """Stream the id of every thread, in the order of their creation unless one moves meanwhile."""
    index = Directory(database, problems, wanted)
    threads = distinct(index.oldest_first(), index.written_meanwhile())
    return (to_text(thread.header.thread_id) for thread in threads if is_listed(thread.header))
