"""The state at a checkpoint: through the graph if there is one, else from what is stored."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME, TASKS
from langgraph.constants import START
from pydantic import ValidationError

from langgraph_aerospike.compat import (
    CONTROL_CHANNELS,
    JOIN,
    NO_TASK,
    PLUMBING,
    TRIGGER,
    DeltaSnapshot,
    TranscriptRef,
    check_time_travel,
)
from langgraph_aerospike.errors import NotFoundError
from langgraph_aerospike.saver import AerospikeSaver


@dataclass
class Frame:
    """A checkpoint with its state, and the nodes that are due."""

    saved: CheckpointTuple
    values: Any
    next: tuple[str, ...]
    unknown: tuple[str, ...] = ()
    """Channels that `values` lacks, for want of the graph that wrote them."""

    def interrupts(self) -> tuple[Any, ...]:
        """Return the values of the interrupts that still wait for an answer."""
        writes = self.saved.pending_writes or []
        finished = {task for task, channel, _ in writes if channel not in CONTROL_CHANNELS}
        asked = [v for task, channel, v in writes if channel == INTERRUPT and task not in finished]
        flat = [one for value in asked for one in (value if isinstance(value, list) else [value])]
        return tuple(field_of(question, "value", question) for question in flat)

    def errors(self) -> tuple[str, ...]:
        return tuple(
            str(v) for _, channel, v in self.saved.pending_writes or [] if channel == ERROR
        )

    def outputs(self) -> list[tuple[str, Any]]:
        """Return what the step's finished tasks wrote to the state."""
        writes = self.saved.pending_writes or []
        return [(c, v) for _, c, v in writes if not c.startswith(("__", *PLUMBING))]

    def answers(self) -> tuple[Any, ...]:
        writes = [
            (task, v) for task, channel, v in self.saved.pending_writes or [] if channel == RESUME
        ]
        taken = [answer for task, answers in writes if task != NO_TASK for answer in answers]
        return tuple(taken or [answer for _, answer in writes])


def load_frame(
    saver: AerospikeSaver, graph: Any, config: RunnableConfig, delta_channels: set[str]
) -> Frame:
    check_time_travel(has_deltas=bool(delta_channels))
    saved = saver.get_tuple(config)
    if saved is None:
        raise NotFoundError("The thread was pruned or deleted just now. Look at it again.")
    stored = saved.checkpoint["channel_values"]
    own = [channel for channel in stored if not channel.startswith(PLUMBING)]
    unstored = delta_channels & saved.checkpoint["channel_versions"].keys() - stored.keys()
    if reached := graph_at(graph, config["configurable"]["checkpoint_ns"]):
        # A state that the schema rejects is shown as it is stored: it is why the run failed.
        with suppress(ValidationError):
            state = graph.get_state(config)
            foreign = {*own, *unstored} - reached.channels.keys()
            return Frame(saved, state.values, state.next, tuple(sorted(foreign)))
    values = {channel: _plain(saver, config, stored[channel]) for channel in own}
    return Frame(saved, values, _next_nodes(saved), tuple(sorted(unstored)))


def graph_at(graph: Any, namespace: str) -> Any:
    """Return the graph that runs in a namespace. LangGraph cannot find one that a tool calls."""
    path = "|".join(part.partition(":")[0] for part in namespace.split("|") if not part.isdigit())
    if graph is None or not path:
        return graph
    return next((found for _, found in graph.get_subgraphs(namespace=path, recurse=True)), None)


def field_of(value: Any, name: str, default: Any = None) -> Any:
    """Read a field of an object, or of the dict that stands in for it."""
    return value.get(name, default) if isinstance(value, dict) else getattr(value, name, default)


def _plain(saver: AerospikeSaver, config: RunnableConfig, value: Any) -> Any:
    if type(value) is TranscriptRef:
        return [entry.value for entry in saver.get_transcript(config=config, ref=value).entries]
    return value.value if type(value) is DeltaSnapshot else value


def _next_nodes(saved: CheckpointTuple) -> tuple[str, ...]:
    values = saved.checkpoint["channel_values"]
    nodes = [field_of(send, "node") for send in values.get(TASKS, [])]
    for channel, value in values.items():
        if channel == START:
            nodes.append(START)
        elif channel.startswith(TRIGGER):
            nodes.append(channel.removeprefix(TRIGGER))
        elif channel.startswith(JOIN):
            _, sources, node = channel.split(":", 2)
            nodes += [node] if sorted(map(str, value)) == sorted(sources.split("+")) else []
    return tuple(nodes)
