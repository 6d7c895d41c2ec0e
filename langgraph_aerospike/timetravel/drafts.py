"""Seeing what `update_state` would store before it is stored.

A draft is a copy of the saver that holds writes back, and shows the new checkpoint to its owner.
So a correction that the graph refuses leaves no trace, not even in the writes of its source.
A fork's new thread is held back too: until then, the draft reads the source in its place.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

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
from langgraph_aerospike.errors import NotFoundError
from langgraph_aerospike.saver import repository_of
from langgraph_aerospike.timetravel import schedules
from langgraph_aerospike.timetravel.changes import changes
from langgraph_aerospike.timetravel.frames import Frame, advanced, is_rebuilt

Review = Callable[[Checkpoint, ChannelVersions, list[PendingWrite]], bool]
"""Takes a checkpoint and its new versions, which it may edit, and the writes that led to it.
It returns whether to store them."""


class PlannedCopy(NamedTuple):
    """A new thread that is to end at a checkpoint of another, and is not stored yet."""

    thread_id: str
    tip: RunnableConfig
    """That checkpoint, in the other thread."""
    make: Callable[[], None]


def draft_of(saver: Any, hidden: Sequence[str], review: Review, planned: PlannedCopy | None) -> Any:
    """Return a saver for one `update_state`, to which the `hidden` channels look empty.

    Its async methods need no twins here, because they call these.
    """
    held: list[tuple[RunnableConfig, Sequence[tuple[str, Any]], str, str]] = []
    is_stored = False

    def get_tuple(config: RunnableConfig) -> CheckpointTuple | None:
        saved: CheckpointTuple | None = (
            _head_of(saver, planned) if planned else saver.get_tuple(config)
        )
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
        nonlocal is_stored, planned
        writes = [(task, *write) for _, writes, task, _ in held for write in writes]
        if not review(checkpoint, new_versions, writes):
            return config
        if held or planned:
            _check_storable(saver, checkpoint, writes)
        if planned:
            planned.make()
            planned = None
        while held:
            saver.put_writes(*held.pop(0))
        stored: RunnableConfig = saver.put(config, checkpoint, metadata, new_versions)
        is_stored = True
        return stored

    def redirected(read: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *, config, **rest: read(
            config=_in_thread(planned.tip["configurable"]["thread_id"], config)
            if planned
            else config,
            **rest,
        )

    draft = copy.copy(saver)
    draft.get_tuple, draft.put_writes, draft.put = get_tuple, put_writes, put
    draft.get_delta_channel_history = redirected(saver.get_delta_channel_history)
    draft.get_transcript = redirected(saver.get_transcript)
    return draft


def _head_of(saver: Any, planned: PlannedCopy) -> CheckpointTuple:
    """Return the tip as the copy will have it: without what was written from there on."""
    saved: CheckpointTuple | None = saver.get_tuple(planned.tip)
    if saved is None:
        raise NotFoundError(
            "The checkpoint to fork was pruned or deleted just now. Choose another."
        )
    return saved._replace(
        config=_in_thread(planned.thread_id, saved.config),
        parent_config=saved.parent_config and _in_thread(planned.thread_id, saved.parent_config),
        pending_writes=[],
    )


def _in_thread(thread_id: str, config: RunnableConfig) -> RunnableConfig:
    return {"configurable": {**config["configurable"], "thread_id": thread_id}}


def _check_storable(saver: Any, checkpoint: Checkpoint, writes: list[PendingWrite]) -> None:
    """What the serde or the limit on size refuses must be refused before anything is stored."""
    written = [(channel, value) for _, channel, value in writes]
    for channel, value in [*checkpoint["channel_values"].items(), *written]:
        pieces = [e.value for e in value.entries] if type(value) is TranscriptWrite else [value]
        for piece in pieces:
            repository_of(saver).check_storable(channel, piece)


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
