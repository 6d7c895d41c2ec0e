"""What a thread's header says about it, so that it can be listed without loading any state.

The header has the `count` of its checkpoints, and names the `latest` root checkpoint and the newest
one that `asked` a question that is still open. It repeats those `questions`, if they are small. A
fork's `parent` is its original. `failed_at` names a checkpoint whose error came ahead of it.
`edited` is the time of the last rename, pin, prune or redaction.

Its `metadata` is each key's first value over the root checkpoints, so that no later run can take
the thread from its owner. `update_thread` changes or removes keys, and those are then *fixed*: runs
do not bring them back. The thread's *tags*, which an index holds, are hashes of that metadata, and
flags.
"""

import time
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256
from operator import attrgetter
from typing import Any, cast
from uuid import UUID

import msgspec
import ormsgpack
from langgraph.types import Interrupt
from msgspec import Struct

from langgraph_aerospike.checkpoints.items import (
    ROOT,
    Step,
    checkpoint_key,
    open_questions,
    step_at,
)
from langgraph_aerospike.checkpoints.model import (
    PER_STEP_KEYS,
    STAGING,
    Cursor,
    ThreadDates,
    with_uuids_as_text,
)
from langgraph_aerospike.checkpoints.progress.journal import open_count
from langgraph_aerospike.checkpoints.progress.run import made_at
from langgraph_aerospike.checkpoints.progress.status import (
    STATUS_TAGS,
    UNDER_WAY,
    WAITING,
    is_waiting,
    status_at_head,
)
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.compat import serde_with_hook
from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.reports import IN_DOUBT, ThreadInfo
from langgraph_aerospike.storage import (
    LARGEST_REPEATED_INLINE,
    NEVER,
    Header,
    Snapshot,
    Transaction,
    Value,
    to_bytes,
    to_text,
)

NOT_ALL_TAGGED = -2
FIXED = "\0fixed"
"""In the stored metadata, the key that lists the fixed keys."""
_MOST_TAGS = 100
_FLAGS = frozenset(STATUS_TAGS.values())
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


def is_listed(header: Header) -> bool:
    """A thread that has only a title so far is listed. One that has only writes is not."""
    has_content = bool(header.count or header.metadata)
    return has_content and not header.name.startswith(to_bytes(STAGING))


def cursor_of(header: Header) -> Cursor:
    return Cursor(-header.updated, header.name)


def questions_at(snapshot: Snapshot, checkpoint_id: bytes) -> tuple[Value, ...]:
    return open_questions(step_at(snapshot, checkpoint_key(ROOT, checkpoint_id)).tasks[::-1])


def thread_info(
    header: Header,
    expires: int,
    metadata: dict[str, Any],
    questions: tuple[Interrupt, ...] | None,
    **progress: Any,
) -> ThreadInfo:
    return ThreadInfo(
        thread_id=to_text(header.name),
        created_at=datetime.fromtimestamp(header.created, UTC),
        updated_at=datetime.fromtimestamp(header.updated, UTC),
        expires_at=None if expires == NEVER else datetime.fromtimestamp(expires, UTC),
        checkpoints=header.count,
        interrupted=questions is not None,
        pinned=header.pinned,
        metadata=metadata,
        interrupts=questions or (),
        forked_from=to_text(header.parent) or None,
        cursor=cursor_of(header).as_text(),
        graph=to_text(header.owner) or None,
        fork_state=cast(Any, header.fork_state or None),
        **progress,
    )


class ThreadMetadata(Struct):
    """A thread's metadata, decoded."""

    stored: dict[str, Any]

    @classmethod
    def of(cls, header: Header, codec: Codec, snapshot: Snapshot | None) -> "ThreadMetadata":
        """The snapshot is needed only if the metadata is in chunks."""
        return cls(codec.load(snapshot, header.metadata) if header.metadata else {})

    @property
    def visible(self) -> dict[str, Any]:
        return with_uuids_as_text({k: v for k, v in self.stored.items() if k != FIXED})

    @property
    def fixed(self) -> dict[str, Any]:
        """What `update_thread` was given."""
        return {key: self.stored.get(key) for key in self.stored.get(FIXED, ())}

    def check_owner(self, thread_id: str, arriving: Mapping[str, Any]) -> None:
        """Keep a conversation from changing hands when it is copied into this thread.

        Only the application knows which of its keys names the owner, so any but the title may.
        """
        fixed = self.fixed
        shared = (fixed.keys() & arriving.keys()) - {"title"}
        if keys := sorted(k for k in shared if _contradicts(fixed[k], arriving[k])):
            raise ConflictError(
                f"Thread {thread_id!r} has another {', '.join(keys)} than this conversation, so "
                "it may be someone else's. Nothing was changed. Choose another id, or delete "
                "that thread first. To hand a copy over, call update_thread afterwards."
            )


class Summary(Struct):
    """Keeps the header of a transaction true."""

    _txn: Transaction
    _codec: Codec

    def note_root_checkpoint(self, checkpoint_id: bytes, metadata: Mapping[str, Any]) -> None:
        header = self._txn.header
        self._txn.summarize(latest=max(header.latest, checkpoint_id))
        if metadata.keys() - _NOT_FROM_RUNS:
            old = self._stored()
            if new := _not_among(metadata, {*old, *old.get(FIXED, ())}):
                self._store({**old, **with_uuids_as_text(new)})
        if header.questions and header.asked < header.latest:
            self._txn.summarize(questions=())

    def note_interrupts(self, checkpoint_id: bytes, *, is_open: bool) -> None:
        if is_open or self._txn.header.asked == checkpoint_id:
            self.note_questions(checkpoint_id, questions_at(self._txn.view, checkpoint_id))

    def note_questions(self, checkpoint_id: bytes, questions: tuple[Value, ...]) -> None:
        are_small = sum(question.size for question in questions) <= _LARGEST_QUESTIONS
        self._txn.summarize(
            asked=checkpoint_id if questions else b"", questions=questions if are_small else ()
        )

    @staticmethod
    def set_status(txn: Transaction, status: str) -> None:
        """This also brings the flags up to date with the questions."""
        header = txn.header
        txn.summarize(status=status)
        flags = [STATUS_TAGS[status]] * (status != "waiting") + [WAITING] * is_waiting(header)
        if header.open_steps and status not in UNDER_WAY:
            flags.append(STATUS_TAGS[IN_DOUBT])
        if header.tags[: len(flags)] != flags or _FLAGS.intersection(header.tags[len(flags) :]):
            txn.summarize(tags=flags + [tag for tag in header.tags if tag not in _FLAGS])

    def recount(self, steps: Collection[Step]) -> Step:
        """Describe a thread that has just these steps, but for its status. Return its head."""
        txn = self._txn
        roots = {step.live.id: step for step in steps if step.live and not step.live.namespace}
        newest = max(roots, default=b"")
        head = roots.get(newest) or Step(b"", None, [])
        if txn.header.asked <= txn.header.latest:
            # Otherwise it names a checkpoint that is still to come.
            self.note_questions(newest, open_questions(sorted(head.tasks, key=attrgetter("id"))))
        txn.summarize(count=sum(s.live is not None for s in steps), latest=newest, marker=b"")
        opened = {at: n for at, step in roots.items() if (n := open_count(step.tasks))}
        open_at = max(opened, default=b"")
        txn.summarize(open_steps=opened.get(open_at, 0), open_at=open_at)
        return head

    def derive_status(self) -> None:
        self.set_status(self._txn, status_at_head(self._txn.view, self._codec))

    def fix_metadata(self, base: Snapshot, changes: Mapping[str, Any]) -> None:
        """Give the thread the metadata of `base` with these keys fixed. `None` removes one."""
        old = ThreadMetadata.of(base.header, self._codec, base).stored
        new = {**old, **changes, FIXED: sorted({*old.get(FIXED, ()), *changes})}
        self._store({k: v for k, v in new.items() if not (k in changes and v is None)})

    def take_over_metadata(self, source: Snapshot) -> bool:
        """If the thread was given a title or an owner, add the source's metadata and say so."""
        base = self._txn.base
        own = ThreadMetadata.of(base.header, self._codec, base)
        if own.fixed:
            arriving = ThreadMetadata.of(source.header, self._codec, source).visible
            own.check_owner(to_text(base.header.name), arriving)
            self.fix_metadata(source, own.fixed)
        return bool(own.fixed)

    def forget_run_metadata(self, gone: Iterable[Mapping[str, Any]], kept: Set[str]) -> None:
        """Remove the keys that only removed checkpoints gave. `kept` are those of the others."""
        old = self._stored()
        given = _not_among(old, {*kept, *old.get(FIXED, ())})
        tags = {tag_of(*pair) for metadata in gone for pair in with_uuids_as_text(metadata).items()}
        # A value that none of them has came from a checkpoint that was pruned.
        removed = {k for k in given if not self._txn.header.count or tag_of(k, old[k]) in tags}
        self._store({key: value for key, value in old.items() if key not in removed})

    def replace_metadata(self, stored: Value) -> None:
        """Store this as the metadata, with its tags. The stock serde's objects are not built."""
        codec = self._codec
        if stored.type == "msgpack":
            codec = replace(codec, serde=serde_with_hook(_uuid_or_unbuilt, pickle_fallback=False))
        self._store(with_uuids_as_text(codec.load(self._txn.view, stored)), codec)

    def set_dates(self, dates: ThreadDates) -> None:
        """Date a thread by its past, unless a run has gone on from there."""
        header = self._txn.header
        if self._txn.view.alive and header.latest == to_bytes(dates.latest):
            # An id is made just after its timestamp, and no write comes before its id.
            made = made_at(dates.latest)
            updated = made if 0 < made - dates.updated < 1 else dates.updated
            updated = min(max(updated, 0), time.time())
            created = min(header.created, max(dates.created, 0), updated)
            self._txn.summarize(created=created, updated=updated)

    def _stored(self) -> dict[str, Any]:
        return ThreadMetadata.of(self._txn.header, self._codec, self._txn.view).stored

    def _store(self, metadata: dict[str, Any], codec: Codec | None = None) -> None:
        txn = self._txn
        dumped = (codec or self._codec).dump(metadata, "metadata") if metadata else None
        # If there are too many, the fixed keys are the likeliest to be searched for.
        keys = dict.fromkeys([*metadata.get(FIXED, ()), *metadata])
        tags = [tag for key in keys if (tag := tag_of(key, metadata.get(key))) is not None]
        flags = [tag for tag in txn.header.tags if tag in _FLAGS]
        txn.summarize(
            metadata=dumped and txn.add(dumped, LARGEST_REPEATED_INLINE),
            tags=flags + tags[:_MOST_TAGS] + [NOT_ALL_TAGGED] * (len(tags) > _MOST_TAGS),
        )


def _not_among(metadata: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {k: v for k, v in metadata.items() if k not in _NOT_FROM_RUNS and k not in keys}


def _uuid_or_unbuilt(code: int, data: bytes) -> UUID | ormsgpack.Ext:
    match msgspec.msgpack.decode(data):
        case ["uuid", "UUID", str(digits)]:
            return UUID(digits)
    return ormsgpack.Ext(code, data)


def _contradicts(given: Any, arriving: Any) -> bool:
    if isinstance(given, ormsgpack.Ext) and isinstance(arriving, ormsgpack.Ext):
        # An import leaves objects as their bytes, and those equal nothing.
        return ormsgpack.packb(given) != ormsgpack.packb(arriving)
    return given is not None and given != arriving
