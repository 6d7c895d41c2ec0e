"""Reading a thread piece by piece, for those who look through its history."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from langgraph.checkpoint.base import CheckpointTuple
from msgspec.structs import replace

from langgraph_aerospike.checkpoints import items
from langgraph_aerospike.checkpoints.contents import Contents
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
from langgraph_aerospike.checkpoints.model import Outline
from langgraph_aerospike.checkpoints.progress import journal
from langgraph_aerospike.checkpoints.progress.journal import JournalEntry
from langgraph_aerospike.checkpoints.progress.run import mark_of
from langgraph_aerospike.checkpoints.values.sharing_codec import SharingCodec
from langgraph_aerospike.compat import DeltaChannelHistory, TranscriptRef
from langgraph_aerospike.errors import NotFoundError, UnreadableError
from langgraph_aerospike.storage import Database, Snapshot, to_bytes

T = TypeVar("T")


class ThreadReader:
    """A thread as it was when this was made. Only what is asked for is fetched.

    The checkpoints that it loads share their objects, and must not be changed.
    """

    def __init__(self, database: Database, contents: Contents) -> None:
        self._database = database
        self._contents = contents
        self._sharing = SharingCodec.of(contents.codec)
        self.mark = mark_of(contents.snapshot.header)

    def page(self, namespace: str, start: str, count: int | None) -> list[Outline]:
        """Outline a namespace, newest first, from the id `start` down. Empty means the newest."""
        space = space_of(to_bytes(namespace))
        high = after_tasks(checkpoint_key(space, to_bytes(start))) if start else space + END
        return self._outline((space, high), count)

    def newer(
        self, checkpoint: Outline, shared: int, most_items: int | None = None
    ) -> list[Outline]:
        """Outline the next checkpoints whose ids share that many characters with this one's."""
        space = space_of(to_bytes(checkpoint.namespace))
        low = after_tasks(checkpoint_key(space, to_bytes(checkpoint.id)))
        high = checkpoint_key(space, to_bytes(checkpoint.id[:shared]))[:-1] + END
        if most_items is None:
            return self._outline((low, high), None)
        spans = self._look(lambda now: [*now.snapshot.spans(low, high)])
        keys = sorted(key for span, _ in spans for key in span)[:most_items]
        return self._outline((low, keys[-1] + b"\0"), None) if keys else []

    def subgraphs(self) -> list[Outline]:
        return self._outline((SUBGRAPHS, ROOT), None)

    def load(self, checkpoint: Outline) -> CheckpointTuple:
        def look(contents: Contents) -> CheckpointTuple | None:
            return replace(contents, codec=self._sharing).checkpoint(*checkpoint[:2])

        if saved := self._look(look):
            return saved
        raise _gone()

    def nodes_seen(self, checkpoint: Outline) -> set[str]:
        return self._look(lambda now: now.nodes_seen(*checkpoint[:2]))

    def journal(self, checkpoint_id: str) -> dict[str, JournalEntry]:
        at = to_bytes(checkpoint_id)
        return self._look(lambda now: journal.read(now.snapshot, now.codec, at))

    def delta_history(self, checkpoint: Outline, channel: str) -> DeltaChannelHistory:
        """Return what rebuilds a channel. This is the caller's own, to hand to a reducer."""
        return self._look(lambda now: now.delta_history(*checkpoint[:2], [channel]))[channel]

    def delta_channels(self, checkpoint: Outline, unstored: Collection[str]) -> set[str]:
        """Tell which channels without a value are rebuilt from writes, and not just empty."""

        def look(contents: Contents) -> set[str]:
            space = space_of(to_bytes(checkpoint.namespace))
            found: set[str] = set()
            undecided = set(unstored)
            held: set[str] = set()
            for ancestor, _ in contents.ancestors(space, to_bytes(checkpoint.id)):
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

        def look(contents: Contents) -> list[Any]:
            space = space_of(to_bytes(namespace))
            known_id = known_ref and to_bytes(known_ref.transcript_id)
            name: bytes | None = to_bytes(ref.transcript_id)
            entries: list[EntryItem] = []
            while (head := ref.head - len(entries)) > (kept := len(known) * (name == known_id)):
                key = transcript_key(space, name or b"")
                own = contents.snapshot.scan(entry_key(key, kept + 1), entry_key(key, head + 1))
                entries += [items.decode_as(stored, EntryItem) for _, stored in own]
                if ref.head - len(entries) > kept:
                    transcript = items.get(contents.snapshot, key, TranscriptItem)
                    if not (transcript and ref.head - len(entries) <= transcript.fork_seq):
                        raise _gone()
                    name = transcript.parent
            values = [entry.value for entry in reversed(entries)]
            return [*known[:head], *map(contents.codec.loader(contents.snapshot, values), values)]

        return self._look(look)

    def _outline(self, keys: tuple[bytes, bytes], count: int | None) -> list[Outline]:
        return self._look(lambda contents: contents.outline(keys, count))

    def _look(self, look: Callable[[Contents], T]) -> T:
        def look_and_keep(snapshot: Snapshot) -> T:
            self._contents = replace(self._contents, snapshot=snapshot)
            return look(self._contents)

        try:
            return look(self._contents)
        except UnreadableError:
            # A writer may have freed a part since. If it is damage, this raises it again.
            return self._database.read(self._contents.thread_id, look_and_keep)


def _gone() -> NotFoundError:
    return NotFoundError("The thread was pruned or deleted just now. Look at it again.")
