"""Reading a thread for a saver that has neither transcripts nor stubs."""

from datetime import UTC, datetime

from langgraph.checkpoint.base import empty_checkpoint

from langgraph_aerospike.checkpoints import catalog, loading, stubs, transcripts
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.continuity import made_at
from langgraph_aerospike.checkpoints.items import END, SUBGRAPHS, checkpoint_key, space_of
from langgraph_aerospike.checkpoints.model import Address, Extras, Saved
from langgraph_aerospike.checkpoints.steps import step_at, steps_in
from langgraph_aerospike.checkpoints.versions import next_version
from langgraph_aerospike.errors import NotFoundError
from langgraph_aerospike.storage.keys import to_bytes, to_text
from langgraph_aerospike.storage.snapshot import Snapshot


def checkpoint_ids(thread: Snapshot) -> list[tuple[str, str]]:
    """Return the namespace and id of each checkpoint, stubs too."""
    found = (step.checkpoint for step in steps_in(thread, SUBGRAPHS, END) if step.checkpoint)
    return [(to_text(checkpoint.namespace), to_text(checkpoint.id)) for checkpoint in found]


def extras(thread: Snapshot, codec: Codec) -> Extras:
    return Extras(
        sorted(catalog.fixed_metadata(thread, codec) or ()),
        thread.header.pinned,
        bool(thread.header.forked_from),
        thread.parts.cipher.is_encrypted,
        sum(not step.live for step in steps_in(thread, SUBGRAPHS, END) if step.checkpoint),
    )


def unpacked(thread: Snapshot, codec: Codec, at: Address) -> Saved:
    """A transcript becomes a plain list, which its channel accepts. A stub becomes a checkpoint."""
    key = checkpoint_key(space_of(to_bytes(at.namespace)), to_bytes(at.checkpoint_id))
    step = step_at(thread, key)
    found = (loading.read_one if step.live else stubs.read)(thread, codec, at)
    if found is None or step.checkpoint is None:
        raise NotFoundError("it was pruned or deleted meanwhile")
    checkpoint, metadata = found.checkpoint, found.metadata
    values = checkpoint["channel_values"]
    for channel, pointer in step.checkpoint.pointers.items():
        transcript = transcripts.read(thread, codec, at.namespace, transcripts.ref_of(pointer))
        values[channel] = [entry.value for entry in transcript.entries]
    if not step.live:
        checkpoint, metadata = empty_checkpoint(), {"source": "loop", "step": -1, "parents": {}}
        checkpoint["id"], checkpoint["channel_values"] = at.checkpoint_id, values
        checkpoint["channel_versions"] = {c: next_version(None) for c in step.checkpoint.deltas}
        checkpoint["ts"] = datetime.fromtimestamp(made_at(at.checkpoint_id), UTC).isoformat()
    paths = {(to_text(t.id), w.channel): w.task_path for t in step.tasks for w in t.writes}
    writes = [(to_text(paths[write[:2]]), *write) for write in found.pending_writes or []]
    return Saved(checkpoint, metadata, to_text(step.checkpoint.parent), writes)
