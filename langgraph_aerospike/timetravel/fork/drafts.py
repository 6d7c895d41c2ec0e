"""Seeing what `update_state` would store before it is stored.

A draft stands between LangGraph and the saver. It holds writes back, and shows the new checkpoint
to its owner. So a correction that the graph refuses leaves no trace, not even in the writes of its
source. A fork's new thread is held back too: until then, the draft reads the source instead.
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

from langgraph_aerospike import compat, schedules
from langgraph_aerospike.compat import DeltaSnapshot, TranscriptRef, TranscriptWrite
from langgraph_aerospike.errors import NotFoundError
from langgraph_aerospike.saver import AerospikeSaver, threads_of
from langgraph_aerospike.timetravel.differences import changes
from langgraph_aerospike.timetravel.fork.relays import Relay, tasks_of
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


class Draft(Relay):
    """The saver of one `update_state`.

    Args:
        hidden: Channels that are to look empty.
        spared: The id of a checkpoint that is to get no writes.
    """

    def __init__(
        self,
        saver: AerospikeSaver,
        review: Review,
        planned: PlannedCopy | None,
        hidden: Sequence[str],
        spared: str | None,
    ) -> None:
        super().__init__(saver)
        self._review, self._planned, self._hidden, self._spared = review, planned, hidden, spared
        self._held: list[tuple[RunnableConfig, Sequence[tuple[str, Any]], str, str]] = []
        self._is_stored = False

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        planned = self._planned
        saved = _head_of(self.saver, planned) if planned else self.saver.get_tuple(config)
        if saved:
            for channel in self._hidden:
                saved.checkpoint["channel_values"].pop(channel, None)
        return saved

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if not self._is_stored:
            self._held.append((config, copy.deepcopy(list(writes)), task_id, task_path))
        elif config["configurable"]["checkpoint_id"] != self._spared:
            self.saver.put_writes(config, writes, task_id, task_path)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        writes = [(task, *write) for _, writes, task, _ in self._held for write in writes]
        if not self._review(checkpoint, new_versions, writes):
            return config
        if self._held or self._planned:
            _check_storable(self.saver, checkpoint, writes)
        if self._planned:
            self._planned.make()
        self._planned, self._is_stored = None, True
        while self._held:
            self.put_writes(*self._held.pop(0))
        return self.saver.put(config, checkpoint, metadata, new_versions)

    def source_of(self, config: RunnableConfig) -> RunnableConfig:
        if self._planned:
            return _in_thread(self._planned.tip["configurable"]["thread_id"], config)
        return config


def _head_of(saver: AerospikeSaver, planned: PlannedCopy) -> CheckpointTuple:
    """Return the tip as the copy will have it: without what was written from there on."""
    saved = saver.get_tuple(planned.tip)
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


def _check_storable(
    saver: AerospikeSaver, checkpoint: Checkpoint, writes: list[PendingWrite]
) -> None:
    """What the serde or the limit on size refuses must be refused before anything is stored."""
    written = [(channel, value) for _, channel, value in writes]
    for channel, value in [*checkpoint["channel_values"].items(), *written]:
        pieces = [e.value for e in value.entries] if type(value) is TranscriptWrite else [value]
        for piece in pieces:
            threads_of(saver).codec.dump(piece, channel)


def reschedule(
    saver: AerospikeSaver,
    checkpoint: Checkpoint,
    new_versions: ChannelVersions,
    schedule: Mapping[str, Any],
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
    graph: Any,
    saver: AerospikeSaver,
    source: Frame,
    checkpoint: Checkpoint,
    writes: list[PendingWrite],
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
    # This builds the input of each node that is due.
    tasks_of(graph, saver, source.saved._replace(checkpoint=whole))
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
