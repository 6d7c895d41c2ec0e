"""Showing stubs to LangGraph's own rebuilding of a DeltaChannel.

A saver that wraps this one, as the Agent Server's does, inherits LangGraph's
`get_delta_channel_history`. That calls `get_tuple` with each checkpoint's `parent_config`, and
takes `None` for the start of the thread, so a pruned thread would lose its state without an error.
But no run may start from a stub, which lacks all its other channels. The two are told apart by the
config's type: the walk passes on the very object that it was given, and a run makes a new dict.
"""

from typing import Any, NoReturn, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple

from langgraph_aerospike.checkpoints import loading, transcripts
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.items import checkpoint_key, space_of
from langgraph_aerospike.checkpoints.model import Address, ParentLink, config_of
from langgraph_aerospike.checkpoints.steps import step_at
from langgraph_aerospike.compat import PLUMBING
from langgraph_aerospike.errors import NotFoundError
from langgraph_aerospike.storage.keys import to_bytes, to_text
from langgraph_aerospike.storage.snapshot import Snapshot


class _Remains(dict[str, Any]):
    """A stub's checkpoint. It serves the walk, and raises if it is taken for a whole state."""

    def __missing__(self, key: str) -> NoReturn:
        raise NotFoundError(
            f"Checkpoint {self['id']} was pruned or deleted. Only what later checkpoints need of "
            "its DeltaChannels is left; get_state_history lists those that can be loaded."
        )


def linked(found: CheckpointTuple) -> CheckpointTuple:
    """Make the parent's config a `ParentLink`, if a channel may be rebuilt from ancestors."""
    unstored = found.checkpoint["channel_versions"].keys() - found.checkpoint["channel_values"]
    if found.parent_config and not all(channel.startswith(PLUMBING) for channel in unstored):
        return found._replace(parent_config=_link(found.parent_config))
    return found


def read(snapshot: Snapshot, codec: Codec, at: Address) -> CheckpointTuple | None:
    """Load what is kept of a removed checkpoint: its DeltaChannels' values and writes."""
    key = checkpoint_key(space_of(to_bytes(at.namespace)), to_bytes(at.checkpoint_id))
    _, stub, tasks = step_at(snapshot, key)
    if stub is None:
        return None
    written = [write.value for task in tasks for write in task.writes]
    load = codec.loader(snapshot.parts, [*stub.values.values(), *written])
    values: dict[str, Any] = {channel: load(value) for channel, value in stub.values.items()}
    values |= {channel: transcripts.ref_of(pointer) for channel, pointer in stub.pointers.items()}
    parent = config_of(at.thread_id, at.namespace, to_text(stub.parent))
    return CheckpointTuple(
        config_of(at.thread_id, at.namespace, at.checkpoint_id),
        cast(Checkpoint, _Remains(id=at.checkpoint_id, channel_values=values)),
        {},
        _link(parent) if stub.parent else None,
        loading.pending_writes(tasks, load),
    )


def _link(config: RunnableConfig) -> RunnableConfig:
    return cast(RunnableConfig, ParentLink(config))
