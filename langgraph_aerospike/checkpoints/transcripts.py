"""Transcripts, by the rules in the docstring of LangGraph's `TranscriptWrite`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple

from langgraph_aerospike.checkpoints import items
from langgraph_aerospike.checkpoints.items import (
    AnyItem,
    CheckpointItem,
    EntryItem,
    Pointer,
    TranscriptItem,
    entry_key,
    space_of,
    transcript_key,
)
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.compat import (
    LoadedTranscript,
    TranscriptConflictError,
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
)
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.storage import Snapshot, Transaction, Value, to_bytes, to_text

KINDS = (TranscriptRef, TranscriptWrite)
"""What a transcript channel puts in a checkpoint."""


class Append(NamedTuple):
    """A channel's write, checked as far as can be without the thread, and serialized."""

    write: TranscriptWrite
    entries: list[Value]

    @property
    def pointer(self) -> Pointer:
        return Pointer(to_bytes(self.write.transcript_id), self.write.head)


def append_of(codec: Codec, channel: str, value: TranscriptRef | TranscriptWrite) -> Append:
    if isinstance(value, TranscriptRef):
        return Append(TranscriptWrite(value.transcript_id, value.head, value.head), [])
    named = all(isinstance(e.message_id, str) and e.message_id for e in value.entries)
    _require(named, value, "every entry needs a message_id that is a non-empty string")
    return Append(value, [codec.dump(e.value, channel) for e in value.entries])


def ref_of(pointer: Pointer) -> TranscriptRef:
    return TranscriptRef(to_text(pointer.transcript_id), pointer.head)


def check_replay(
    snapshot: Snapshot, space: bytes, stored: CheckpointItem, appends: Mapping[str, Append]
) -> None:
    """A checkpoint that is put again must say about its transcripts what it said before."""
    for channel, append in appends.items():
        same = stored.pointers.get(channel) == append.pointer
        _require(same, append.write, f"a replayed put may not change the pointer of {channel!r}")
        key = transcript_key(space, append.pointer.transcript_id)
        for entry in append.write.entries:
            old = items.get(snapshot, entry_key(key, max(0, entry.seq)), EntryItem)
            if old is None or old.message_id != to_bytes(entry.message_id):
                raise TranscriptConflictError(
                    f"A replayed put may not change entry {entry.seq} of transcript "
                    f"{append.write.transcript_id!r}."
                )


def stage(
    txn: Transaction,
    space: bytes,
    parent: CheckpointItem | None,
    appends: Mapping[str, Append],
    changed: Collection[str],
) -> None:
    inherited = [parent.pointers[c] for c in appends if c in parent.pointers] if parent else []
    parent_heads = {to_text(pointer.transcript_id): pointer.head for pointer in inherited}
    written: set[bytes] = set()
    for channel, (write, entries) in appends.items():
        key = transcript_key(space, to_bytes(write.transcript_id))
        _require(key not in written, write, "one put may write it only once")
        written.add(key)
        stored = items.get(txn.view, key, TranscriptItem)
        fork = _fork_point(write, stored)
        if channel not in changed:
            fits = stored is not None and 0 <= write.base == write.head <= stored.last_seq
            _require(fits and not entries, write, "a carried pointer must name stored entries")
            continue
        _check_start(write, stored, parent_heads)
        seqs = [entry.seq for entry in write.entries]
        in_order = write.head >= write.base and seqs == list(range(write.base + 1, write.head + 1))
        _require(in_order, write, f"entries must be {write.base + 1} to {write.head}, in order")
        if stored and entries and stored.last_seq > write.base:
            raise TranscriptConflictError(
                f"Transcript {write.transcript_id!r} already has an entry {write.base + 1}."
            )
        if entries or not stored:
            items.put(txn, key, TranscriptItem(*fork, write.head))
        for entry, value in zip(write.entries, entries, strict=True):
            items.put(
                txn,
                entry_key(key, entry.seq),
                EntryItem(to_bytes(entry.message_id), txn.add(value)),
            )


def _fork_point(write: TranscriptWrite, stored: TranscriptItem | None) -> tuple[bytes | None, int]:
    paired = (write.parent_transcript_id is None) == (write.fork_seq is None)
    _require(paired, write, "parent_transcript_id and fork_seq must be given together")
    own = (stored.parent, stored.fork_seq) if stored else (None, 0)
    if write.parent_transcript_id is None or write.fork_seq is None:
        return own
    given = (to_bytes(write.parent_transcript_id), write.fork_seq)
    _require(not stored or given == own, write, "its fork point cannot change")
    return given


def _check_start(
    write: TranscriptWrite, stored: TranscriptItem | None, parent_heads: Mapping[str, int]
) -> None:
    if stored:
        follows = parent_heads.get(write.transcript_id) == write.base
        _require(follows, write, f"the parent checkpoint must point at it with head {write.base}")
        return
    _require(write.base == (write.fork_seq or 0), write, "a new one must start at fork_seq or 0")
    if write.parent_transcript_id is not None:
        shared = 0 <= write.base <= parent_heads.get(write.parent_transcript_id, -1)
        _require(shared, write, "the parent checkpoint must hold the entries that it forks from")


def _require(holds: bool, write: TranscriptWrite, rule: str) -> None:
    if not holds:
        raise UsageError(
            f"Transcript {write.transcript_id!r}: {rule}. Nothing was saved. If the thread was "
            "pruned, deleted or expired during the run, start again from its latest state."
        )


def read(snapshot: Snapshot, codec: Codec, namespace: str, ref: TranscriptRef) -> LoadedTranscript:
    space = space_of(to_bytes(namespace))
    transcript_id = to_bytes(ref.transcript_id)
    own = items.get(snapshot, transcript_key(space, transcript_id), TranscriptItem)
    if not 0 <= ref.head <= (own.last_seq if own else 0):
        raise UsageError(
            f"Transcript {ref.transcript_id!r} has no entry {ref.head}. Its checkpoint may have "
            "been pruned or deleted; load the thread's latest state."
        )
    entries: list[EntryItem] = []
    head = ref.head
    for key, transcript in _lineage(snapshot, space, transcript_id):
        entries += [entry for _, entry in _entries(snapshot, key, head)]
        head = min(head, transcript.fork_seq)
        if head == 0:
            break
    load = codec.loader(snapshot, [entry.value for entry in entries])
    numbered = zip(range(1, ref.head + 1), reversed(entries), strict=True)
    return LoadedTranscript(
        ref.transcript_id,
        [TranscriptEntry(seq, to_text(e.message_id), load(e.value)) for seq, e in numbered],
        own is not None and own.last_seq > max(ref.head, own.fork_seq),
    )


def needed_by(snapshot: Snapshot, checkpoints: Iterable[CheckpointItem]) -> dict[bytes, AnyItem]:
    """Return the transcripts that the checkpoints read, without the entries beyond that."""
    kept: dict[bytes, TranscriptItem] = {}
    for checkpoint in checkpoints:
        space = space_of(checkpoint.namespace)
        for pointer in checkpoint.pointers.values():
            head = pointer.head
            for key, transcript in _lineage(snapshot, space, pointer.transcript_id):
                if key in kept:
                    kept[key].last_seq = max(kept[key].last_seq, head)
                    break
                transcript.last_seq = max(head, transcript.fork_seq)
                kept[key] = transcript
                if (head := transcript.fork_seq) == 0:
                    break
    needed: dict[bytes, AnyItem] = dict(kept.items())
    for key, transcript in kept.items():
        needed.update(_entries(snapshot, key, transcript.last_seq))
    return needed


def copy_apart(
    snapshot: Snapshot, namespace: bytes, pointer: Pointer, new: dict[bytes, AnyItem]
) -> Pointer:
    """Add to `new` what a pointer reads, under an id that only this thread's copies have.

    A fork and its original both append to the transcript that they parted in.
    """
    space, head = space_of(namespace), pointer.head
    name = sha256(snapshot.key + pointer.transcript_id).hexdigest()[:32].encode()
    key = transcript_key(space, name)
    so_far = new.get(key)
    copied = so_far.last_seq if isinstance(so_far, TranscriptItem) else 0
    new[key] = TranscriptItem(None, 0, max(head, copied))
    for source, transcript in _lineage(snapshot, space, pointer.transcript_id):
        if head <= copied:
            break
        for at, stored in snapshot.scan(entry_key(source, copied + 1), entry_key(source, head + 1)):
            new[key + at.removeprefix(source)] = items.decode_as(stored, EntryItem)
        head = min(head, transcript.fork_seq)
    return Pointer(name, pointer.head)


def _lineage(
    snapshot: Snapshot, space: bytes, transcript_id: bytes | None
) -> Iterator[tuple[bytes, TranscriptItem]]:
    while transcript_id is not None:
        key = transcript_key(space, transcript_id)
        if (transcript := items.get(snapshot, key, TranscriptItem)) is None:
            return
        yield key, transcript
        transcript_id = transcript.parent


def _entries(snapshot: Snapshot, transcript: bytes, head: int) -> Iterator[tuple[bytes, EntryItem]]:
    for key, stored in snapshot.scan(entry_key(transcript, 1), entry_key(transcript, head + 1)):
        yield key, items.decode_as(stored, EntryItem)
