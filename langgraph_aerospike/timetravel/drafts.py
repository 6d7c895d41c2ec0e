"""Seeing what `update_state` would store before it is stored.

A draft is a copy of the saver that holds writes back, and shows the new checkpoint to its owner.
So a correction that the graph refuses leaves no trace, not even in the writes of its source.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    PendingWrite,
)
from pydantic import BaseModel, ValidationError

from langgraph_aerospike import compat
from langgraph_aerospike.compat import DeltaSnapshot, TranscriptRef, TranscriptWrite
from langgraph_aerospike.timetravel import schedules
from langgraph_aerospike.timetravel.changes import changes
from langgraph_aerospike.timetravel.frames import Frame, advanced, is_rebuilt

Review = Callable[[Checkpoint, ChannelVersions, list[PendingWrite]], bool]
"""Takes a checkpoint and its new versions, which it may edit, and the writes that led to it.
It returns whether to store them."""


def draft_of(saver: Any, hidden: Sequence[str], review: Review) -> Any:
    """Return a saver for one `update_state`, to which the `hidden` channels look empty.

    Its async methods need no twins here, because they call these.
    """
    held: list[tuple[RunnableConfig, Sequence[tuple[str, Any]], str, str]] = []
    is_stored = False

    def get_tuple(config: RunnableConfig) -> CheckpointTuple | None:
        saved: CheckpointTuple | None = saver.get_tuple(config)
        for channel in hidden if saved else ():
            saved.checkpoint["channel_values"].pop(channel, None)  # type: ignore[union-attr]
        return saved

    def put_writes(
        config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if is_stored:
            saver.put_writes(config, writes, task_id, task_path)
        else:
            held.append((config, copy.deepcopy(list(writes)), task_id, task_path))

    def put(
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        nonlocal is_stored
        writes = [(task, *write) for _, writes, task, _ in held for write in writes]
        if not review(checkpoint, new_versions, writes):
            return config
        # What the serde refuses should be refused before the first write is stored.
        for value in checkpoint["channel_values"].values() if held else ():
            if type(value) is not TranscriptWrite:
                saver.serde.dumps_typed(value)
        while held:
            saver.put_writes(*held.pop(0))
        stored: RunnableConfig = saver.put(config, checkpoint, metadata, new_versions)
        is_stored = True
        return stored

    draft = copy.copy(saver)
    draft.get_tuple, draft.put_writes, draft.put = get_tuple, put_writes, put
    return draft


def reschedule(
    saver: Any, checkpoint: Checkpoint, new_versions: ChannelVersions, schedule: Mapping[str, Any]
) -> None:
    """Make `schedule` all that a checkpoint has due."""
    values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
    version = saver.get_next_version(max(versions.values(), default=None), None)
    for channel in {*filter(schedules.is_schedule, versions), *schedule}:
        values.pop(channel, None)
        versions[channel] = new_versions[channel] = version
    values.update(schedule)
    checkpoint["updated_channels"] = None


def validate(
    graph: Any, saver: Any, source: Frame, checkpoint: Checkpoint, writes: list[PendingWrite]
) -> None:
    """Raise what the graph would raise when it ran on from a checkpoint that is not stored."""
    state = dict(checkpoint["channel_values"])
    for name, spec in graph.channels.items():
        value, old = state.get(name), source.channels.get(name)
        if type(value) is DeltaSnapshot:
            state[name] = value.value
        elif type(value) is TranscriptRef:
            state[name] = list(old or ())
        elif type(value) is TranscriptWrite:
            state[name] = [*(old or ())[: value.base], *(entry.value for entry in value.entries)]
        elif name not in state and is_rebuilt(spec, name, checkpoint):
            own = [value for _, channel, value in writes if channel == name]
            state[name] = advanced(spec, source.channels.get(name, compat.no_value()), own).get()
    whole: Any = {**checkpoint, "channel_values": state}
    unstored = copy.copy(saver)
    unstored.get_tuple = lambda _: source.saved._replace(checkpoint=whole, pending_writes=[])
    # This builds the input of each node that is due.
    graph.get_state(compat.lending(unstored, source.saved.config))
    schema = getattr(getattr(graph, "builder", None), "state_schema", None)
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        _check_corrected_fields(schema, state, source)


def _check_corrected_fields(schema: type[BaseModel], state: dict[str, Any], source: Frame) -> None:
    """Where no node is due, a bad value would only fail the thread's next run."""
    try:
        schema(**{name: state[name] for name in schema.model_fields if name in state})
    except ValidationError as error:
        failed = {str(problem["loc"][0]) for problem in error.errors() if problem["loc"]}
        before = {name: source.channels[name] for name in failed & source.channels.keys()}
        if any(changes(before, {name: state[name] for name in failed & state.keys()})):
            raise
