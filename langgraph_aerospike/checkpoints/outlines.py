"""Reading a thread piece by piece, for those who look through its history."""

from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any, TypeVar

from langgraph.checkpoint.base import CheckpointTuple

from langgraph_aerospike.checkpoints import items, loading
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.items import (
    END,
    ROOT,
    SUBGRAPHS,
    EntryItem,
    TranscriptItem,
    after_tasks,
    checkpoint_key,
    entry_key,
    space_of,
    transcript_key,
)
from langgraph_aerospike.checkpoints.model import Address, Outline
from langgraph_aerospike.checkpoints.sharing import SharingCodec
from langgraph_aerospike.checkpoints.steps import steps_in
from langgraph_aerospike.compat import DeltaChannelHistory, TranscriptRef
from langgraph_aerospike.errors import NotFoundError, UnreadableError
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.keys import to_bytes, to_text
from langgraph_aerospike.storage.snapshot import Snapshot

T = TypeVar("T")


def outline(
    snapshot: Snapshot,
    codec: Codec,
    keys: tuple[bytes, bytes] = (SUBGRAPHS, END),
    count: int | None = None,
) -> list[Outline]:
    """Outline checkpoints: the root namespace first, each namespace newest first."""
    live = (
        (s.live, s.live.details) for s in steps_in(snapshot, *keys) if s.live and s.live.details
    )
    found = list(islice(live, count))
    load = codec.loader(snapshot.parts, [value for _, details in found for value in details])
    return [
        Outline(
            to_text(c.namespace), to_text(c.id), to_text(c.parent), load(rest)["ts"], load(metadata)
        )
        for c, (rest, metadata) in found
    ]


class ThreadReader:
    """A thread as it was when this was made. Only what is asked for is fetched.

    The checkpoints that it loads share their objects, and must not be changed.
    """

    def __init__(
        self, database: Database, codec: Codec, thread_id: str, snapshot: Snapshot
    ) -> None:
        self._database = database
        self._codec = codec
        self._sharing = SharingCodec.of(codec)
        self._thread_id = thread_id
        self._snapshot = snapshot

    @property
    def ttl(self) -> int | None:
        """In seconds, that of the saver that last wrote the thread."""
        return self._snapshot.header.ttl

    def page(self, namespace: str, start: str, count: int | None) -> list[Outline]:
        """Outline a namespace, newest first, from the id `start` down. Empty means the newest."""
        space = space_of(to_bytes(namespace))
        high = after_tasks(checkpoint_key(space, to_bytes(start))) if start else space + END
        return self._outline((space, high), count)

    def newer(self, checkpoint: Outline, shared: int) -> list[Outline]:
        """Outline the later checkpoints whose ids share that many characters with this one's."""
        space = space_of(to_bytes(checkpoint.namespace))
        low = after_tasks(checkpoint_key(space, to_bytes(checkpoint.id)))
        prefix = checkpoint_key(space, to_bytes(checkpoint.id[:shared]))[:-1]
        return self._outline((low, prefix + END), None)

    def subgraphs(self) -> list[Outline]:
        return self._outline((SUBGRAPHS, ROOT), None)

    def load(self, checkpoint: Outline) -> CheckpointTuple:
        at = self._address(checkpoint)
        if saved := self._look(lambda thread: loading.read_one(thread, self._sharing, at)):
            return saved
        raise _gone()

    def delta_history(self, checkpoint: Outline, channel: str) -> DeltaChannelHistory:
        """Return what rebuilds a channel. This is the caller's own, to hand to a reducer."""
        at = self._address(checkpoint)
        return self._look(lambda s: loading.delta_history(s, self._codec, at, [channel]))[channel]

    def delta_channels(self, checkpoint: Outline, unstored: Collection[str]) -> set[str]:
        """Tell which channels without a value are rebuilt from writes, and not just empty."""

        def look(thread: Snapshot) -> set[str]:
            space = space_of(to_bytes(checkpoint.namespace))
            found: set[str] = set()
            undecided = set(unstored)
            held: set[str] = set()
            for ancestor, _ in loading.ancestors(thread, space, to_bytes(checkpoint.id)):
                found |= undecided.intersection(ancestor.deltas)
                # A snapshot does not name its channel as a delta, so its parent is asked too.
                undecided -= found | held
                held = set(filter(ancestor.holds, undecided))
                if not undecided:
                    break
            return found

        return self._look(look)

    def transcript(
        self,
        namespace: str,
        ref: TranscriptRef,
        known_ref: TranscriptRef | None = None,
        known: Sequence[Any] = (),
    ) -> list[Any]:
        """Return a transcript's messages. Those that it shares with `known` are not read."""

        def look(thread: Snapshot) -> list[Any]:
            space = space_of(to_bytes(namespace))
            known_id = known_ref and to_bytes(known_ref.transcript_id)
            name: bytes | None = to_bytes(ref.transcript_id)
            entries: list[EntryItem] = []
            while (head := ref.head - len(entries)) > (kept := len(known) * (name == known_id)):
                key = transcript_key(space, name or b"")
                own = thread.scan(entry_key(key, kept + 1), entry_key(key, head + 1))
                entries += [items.decode_as(stored, EntryItem) for _, stored in own]
                if ref.head - len(entries) > kept:
                    transcript = items.get(thread, key, TranscriptItem)
                    if not (transcript and ref.head - len(entries) <= transcript.fork_seq):
                        raise _gone()
                    name = transcript.parent
            values = [entry.value for entry in reversed(entries)]
            return [*known[:head], *map(self._codec.loader(thread.parts, values), values)]

        return self._look(look)

    def _address(self, checkpoint: Outline) -> Address:
        return Address(self._thread_id, checkpoint.namespace, checkpoint.id)

    def _outline(self, keys: tuple[bytes, bytes], count: int | None) -> list[Outline]:
        return self._look(lambda thread: outline(thread, self._codec, keys, count))

    def _look(self, look: Callable[[Snapshot], T]) -> T:
        def look_and_keep(thread: Snapshot) -> T:
            self._snapshot = thread
            return look(thread)

        try:
            return look(self._snapshot)
        except UnreadableError:
            # A writer may have freed a part since. If it is damage, this raises it again.
            return self._database.read(self._thread_id, look_and_keep)


def _gone() -> NotFoundError:
    return NotFoundError("The thread was pruned or deleted just now. Look at it again.")
