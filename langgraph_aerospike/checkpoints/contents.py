"""What one snapshot of a thread holds, in LangGraph's terms."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from operator import itemgetter
from typing import Any, NoReturn, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple, PendingWrite, empty_checkpoint
from msgspec import Struct

from langgraph_aerospike.checkpoints import transcripts
from langgraph_aerospike.checkpoints.items import (
    END,
    JOURNAL,
    ROOT,
    SUBGRAPHS,
    CheckpointItem,
    Step,
    StoredWrite,
    TaskItem,
    after_tasks,
    checkpoint_key,
    key_range,
    space_in,
    space_of,
    step_at,
    steps_in,
)
from langgraph_aerospike.checkpoints.model import (
    Extras,
    NamespacedId,
    Outline,
    ParentLink,
    Saved,
    config_of,
    matches,
)
from langgraph_aerospike.checkpoints.progress.run import made_at
from langgraph_aerospike.checkpoints.summary import ThreadMetadata
from langgraph_aerospike.checkpoints.values import versions
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.compat import (
    PLUMBING,
    DeltaChannelHistory,
    LoadedTranscript,
    TranscriptRef,
)
from langgraph_aerospike.errors import NotFoundError, UnreadableError
from langgraph_aerospike.storage import Snapshot, Value, locate, to_bytes, to_text

_BATCH_BYTES = 4 * 1024 * 1024

_Load = Callable[[Value], Any]
_SortedWrite = tuple[Any, bytes, StoredWrite]
"""What it sorts by, its task's id, and the write."""


class Batch(Struct):
    """Some checkpoints of a listing."""

    tuples: list[CheckpointTuple]
    resume_below: bytes | None
    """The key to go on from, or `None` at the end of the range."""


class Contents(Struct):
    """Reads checkpoints. `Thread.read` gives one. An empty checkpoint id means the latest."""

    thread_id: str
    snapshot: Snapshot
    codec: Codec

    def checkpoint(self, namespace: str, checkpoint_id: str) -> CheckpointTuple | None:
        found = self.batch(key_range(space_of(to_bytes(namespace)), checkpoint_id), 1).tuples
        return found[0] if found else None

    def batch(
        self, keys: tuple[bytes, bytes], count: int, wanted: Mapping[str, Any] | None = None
    ) -> Batch:
        """Load up to `count` checkpoints whose metadata matches, or fewer if they are large."""
        found: list[tuple[CheckpointItem, tuple[Value, Value], list[TaskItem]]] = []
        chunked: list[Value] = []
        size = 0
        resume_below = None
        for key, checkpoint, tasks in steps_in(self.snapshot, *keys):
            if checkpoint is None or (details := checkpoint.details) is None:
                continue
            if wanted and not matches(self.codec.load(self.snapshot, details[1]), wanted):
                continue
            found.append((checkpoint, details, tasks))
            values = [*details, *checkpoint.values.values()]
            for task in tasks:
                values += [write.value for write in task.writes]
            for value in values:
                if value.chunks:
                    chunked.append(value)
                    size += value.chunks.size
            if len(found) == count or size > _BATCH_BYTES:
                resume_below = key
                break
        try:
            load = self.codec.loader(self.snapshot, chunked)
            return Batch([self._tuple_of(*step, load) for step in found], resume_below)
        except UnreadableError as error:
            ids = dict.fromkeys(to_text(step[0].id) for step in (found[-1], found[0]))
            locate(error, "checkpoint " + " to ".join(ids))
            raise

    def outline(
        self, keys: tuple[bytes, bytes] = (SUBGRAPHS, END), count: int | None = None
    ) -> list[Outline]:
        """Outline checkpoints: the root namespace first, each namespace newest first."""
        steps = steps_in(self.snapshot, *keys)
        found = list(
            islice(((s.live, s.live.details) for s in steps if s.live and s.live.details), count)
        )
        load = self.codec.loader(self.snapshot, [v for _, details in found for v in details])
        return [
            Outline(
                to_text(c.namespace),
                to_text(c.id),
                to_text(c.parent),
                load(rest)["ts"],
                load(metadata),
            )
            for c, (rest, metadata) in found
        ]

    def nodes_seen(self, namespace: str, checkpoint_id: str) -> set[str]:
        """Return the nodes that have run up to a checkpoint, without loading its state."""
        stored = self._step(namespace, checkpoint_id).live
        rest = (
            self.codec.load(self.snapshot, stored.details[0]) if stored and stored.details else {}
        )
        return {name for name in rest.get("versions_seen", ()) if not name.startswith("__")}

    def root_lineage(self) -> Iterator[dict[str, Any]]:
        """Yield the metadata of the latest root checkpoint, and then that of its ancestors."""
        for checkpoint, _ in self.ancestors(ROOT, self.snapshot.header.latest):
            if checkpoint.details:
                yield self.codec.load(self.snapshot, checkpoint.details[1])

    def has_calls_from_head(self) -> bool:
        """Whether the latest root checkpoint's step has called a subgraph."""
        steps, latest = steps_in(self.snapshot, SUBGRAPHS, ROOT), self.snapshot.header.latest
        return any(step.live.anchor == latest for step in steps if step.live)

    def subgraph_spaces(self) -> list[bytes]:
        """Return the spaces of the subgraphs, in the order in which they began."""
        steps = steps_in(self.snapshot, SUBGRAPHS, ROOT)
        oldest = {space_in(step.key): step.live.id for step in steps if step.live}
        return sorted(oldest, key=oldest.__getitem__)

    def transcript(self, namespace: str, ref: TranscriptRef) -> LoadedTranscript:
        return transcripts.read(self.snapshot, self.codec, namespace, ref)

    def metadata(self) -> ThreadMetadata:
        return ThreadMetadata.of(self.snapshot.header, self.codec, self.snapshot)

    # DeltaChannels

    def delta_history(
        self, namespace: str, checkpoint_id: str, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        snapshot, space = self.snapshot, space_of(to_bytes(namespace))
        steps = steps_in(snapshot, *key_range(space, checkpoint_id))
        target = next((step.live for step in steps if step.live), None)
        if target is None and checkpoint_id and (snapshot.header.truncated or not snapshot.alive):
            # It was most likely loaded a moment ago, and an empty history would pass for its state.
            raise NotFoundError(
                f"Checkpoint {checkpoint_id} of thread {self.thread_id!r} is not stored. It may "
                "have been pruned, deleted or expired; load the thread's latest state."
            )
        remaining = set(channels)
        newest_first: list[_SortedWrite] = []
        seeds: dict[str, CheckpointItem] = {}
        for ancestor, tasks in self.ancestors(space, target.parent if target else b""):
            newest_first += [w for w in reversed(_in_order(tasks)) if w[2].channel in remaining]
            for channel in [channel for channel in remaining if ancestor.holds(channel)]:
                seeds[channel] = ancestor
                remaining.remove(channel)
            if not remaining:
                break
        seed_values = [seed.values[c] for c, seed in seeds.items() if c in seed.values]
        load = self.codec.loader(snapshot, [*seed_values, *(w.value for _, _, w in newest_first)])
        histories = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
        for write in _pending(reversed(newest_first), load):
            histories[write[1]]["writes"].append(write)
        for channel, seed in seeds.items():
            if channel in seed.values:
                histories[channel]["seed"] = load(seed.values[channel])
            else:
                histories[channel]["seed"] = transcripts.ref_of(seed.pointers[channel])
        return histories

    def ancestors(
        self, space: bytes, checkpoint_id: bytes
    ) -> Iterator[tuple[CheckpointItem, list[TaskItem]]]:
        """Follow parents from a checkpoint. The parent is mostly the next step in the scan."""
        steps: Iterator[Step] = iter(())
        seen = {b""}
        while checkpoint_id not in seen:
            seen.add(checkpoint_id)
            _, checkpoint, tasks = next(steps, (None, None, []))
            if checkpoint is None or checkpoint.id != checkpoint_id:
                high = after_tasks(checkpoint_key(space, checkpoint_id))
                steps = steps_in(self.snapshot, space, high)
                _, checkpoint, tasks = next(steps, (None, None, []))
                if checkpoint is None or checkpoint.id != checkpoint_id:
                    return
            yield checkpoint, tasks
            checkpoint_id = checkpoint.parent

    def stub(self, namespace: str, checkpoint_id: str) -> CheckpointTuple | None:
        """Load what is kept of a removed checkpoint: its DeltaChannels. See `ParentLink`."""
        _, stub, tasks = self._step(namespace, checkpoint_id)
        if stub is None:
            return None
        written = [write.value for task in tasks for write in task.writes]
        load = self.codec.loader(self.snapshot, [*stub.values.values(), *written])
        parent = config_of(self.thread_id, namespace, to_text(stub.parent))
        return CheckpointTuple(
            config_of(self.thread_id, namespace, checkpoint_id),
            cast(Checkpoint, _Remains(id=checkpoint_id, channel_values=_values_of(stub, load))),
            {},
            _link(parent) if stub.parent else None,
            _pending(_in_order(tasks), load),
        )

    # For a saver that has neither transcripts nor stubs

    def checkpoint_ids(self) -> list[NamespacedId]:
        """Return the namespace and id of each checkpoint, stubs too."""
        found = (s.checkpoint for s in steps_in(self.snapshot, SUBGRAPHS, END) if s.checkpoint)
        return [(to_text(checkpoint.namespace), to_text(checkpoint.id)) for checkpoint in found]

    def portable(self, namespace: str, checkpoint_id: str) -> Saved:
        """A transcript becomes a plain list, which its channel accepts, and a stub a checkpoint."""
        step = self._step(namespace, checkpoint_id)
        found = (self.checkpoint if step.live else self.stub)(namespace, checkpoint_id)
        if found is None or step.checkpoint is None:
            raise NotFoundError("it was pruned or deleted meanwhile")
        checkpoint, metadata = found.checkpoint, found.metadata
        values = checkpoint["channel_values"]
        for channel, pointer in step.checkpoint.pointers.items():
            entries = self.transcript(namespace, transcripts.ref_of(pointer)).entries
            values[channel] = [entry.value for entry in entries]
        if not step.live:
            checkpoint, metadata = empty_checkpoint(), {"source": "loop", "step": -1, "parents": {}}
            checkpoint["id"], checkpoint["channel_values"] = checkpoint_id, values
            checkpoint["channel_versions"] = {
                channel: versions.next_version(None) for channel in step.checkpoint.deltas
            }
            checkpoint["ts"] = datetime.fromtimestamp(made_at(checkpoint_id), UTC).isoformat()
        paths = {(to_text(t.id), w.channel): w.task_path for t in step.tasks for w in t.writes}
        writes = [(to_text(paths[write[:2]]), *write) for write in found.pending_writes or []]
        return Saved(checkpoint, metadata, to_text(step.checkpoint.parent), writes)

    def extras(self) -> Extras:
        header, steps = self.snapshot.header, steps_in(self.snapshot, SUBGRAPHS, END)
        return Extras(
            sorted(self.metadata().fixed),
            header.pinned,
            bool(header.parent),
            self.snapshot.is_encrypted,
            sum(not step.live for step in steps if step.checkpoint),
        )

    def _step(self, namespace: str, checkpoint_id: str) -> Step:
        key = checkpoint_key(space_of(to_bytes(namespace)), to_bytes(checkpoint_id))
        return step_at(self.snapshot, key)

    def _tuple_of(
        self,
        stored: CheckpointItem,
        details: tuple[Value, Value],
        tasks: list[TaskItem],
        load: _Load,
    ) -> CheckpointTuple:
        namespace, checkpoint_id = to_text(stored.namespace), to_text(stored.id)
        values, checkpoint = _values_of(stored, load), load(details[0])
        checkpoint.update(id=checkpoint_id, channel_values=values, channel_versions=stored.versions)
        versions.widen(checkpoint, foreign_too=self.codec.counts_in_text)
        return CheckpointTuple(
            config_of(self.thread_id, namespace, checkpoint_id),
            checkpoint,
            load(details[1]),
            config_of(self.thread_id, namespace, to_text(stored.parent)) if stored.parent else None,
            _pending(_in_order(tasks), load) if tasks else [],
        )


def linked(found: CheckpointTuple) -> CheckpointTuple:
    """Make the parent's config a `ParentLink`, if a channel may be rebuilt from ancestors."""
    unstored = found.checkpoint["channel_versions"].keys() - found.checkpoint["channel_values"]
    if found.parent_config and not all(channel.startswith(PLUMBING) for channel in unstored):
        return found._replace(parent_config=_link(found.parent_config))
    return found


class _Remains(dict[str, Any]):
    """A stub's checkpoint. It serves the walk, and raises if it is taken for a whole state."""

    def __missing__(self, key: str) -> NoReturn:
        raise NotFoundError(
            f"Checkpoint {self['id']} was pruned or deleted. Only what later checkpoints need of "
            "its DeltaChannels is left; get_state_history lists those that can be loaded."
        )


def _link(config: RunnableConfig) -> RunnableConfig:
    return cast(RunnableConfig, ParentLink(config))


def _values_of(stored: CheckpointItem, load: _Load) -> dict[str, Any]:
    values = {channel: load(value) for channel, value in stored.values.items()}
    for channel, pointer in stored.pointers.items():
        values[channel] = transcripts.ref_of(pointer)
    return values


def _in_order(tasks: list[TaskItem]) -> list[_SortedWrite]:
    """Sort as `writes_sort_key` does, which is the order of a live run."""
    writes = [
        ((write.task_path, task.id, write.index), task.id, write)
        for task in tasks
        for write in task.writes
        if not write.channel.startswith(JOURNAL)
    ]
    writes.sort(key=itemgetter(0))
    return writes


def _pending(writes: Iterable[_SortedWrite], load: _Load) -> list[PendingWrite]:
    return [(to_text(task_id), write.channel, load(write.value)) for _, task_id, write in writes]
