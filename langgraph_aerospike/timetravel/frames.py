"""The state at a checkpoint: through the graph if there is one, else from what is stored.

`graph.get_state` rebuilds a whole conversation each time, and folds in the input of the run that
resumed the checkpoint. Here a state is built on its parent's, and shares that one's objects.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple, PendingWrite
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.constants import END, START

from langgraph_aerospike import compat, schedules
from langgraph_aerospike.checkpoints import Outline
from langgraph_aerospike.compat import (
    CONTROL_CHANNELS,
    DELTA_COUNTERS,
    JOIN,
    NO_TASK,
    PLUMBING,
    TASK_RESULT,
    DeltaSnapshot,
    TranscriptRef,
    field_of,
)
from langgraph_aerospike.timetravel.tree import ThreadTree

_STEPS_THAT_A_SAVE_CAN_LAG = 100
_CONTAINERS = frozenset({list, dict, set})


@dataclass
class Frame:
    """A checkpoint with its state, and the nodes that are due. It is for reading only."""

    outline: Outline
    saved: CheckpointTuple
    channels: dict[str, Any]
    """The value of each channel of the state."""
    values: Any
    """The state as LangGraph gives it: for most graphs, the same."""
    next: tuple[str, ...]
    unknown: tuple[str, ...]
    """Channels that `values` lacks, for want of the graph that wrote them."""
    is_mended: bool
    """Whether loading repaired a join that was stored with a node that had not reached it yet.
    A fork must then store the repaired checkpoint."""

    @property
    def stored(self) -> dict[str, Any]:
        return self.saved.checkpoint["channel_values"]

    @property
    def writes(self) -> list[PendingWrite]:
        return self.saved.pending_writes or []

    @property
    def is_entrypoint(self) -> bool:
        """Whether an `@entrypoint` wrote this. A graph's input step never asks or calls tasks."""
        written = {channel for _, channel, _ in self.writes}
        return END in {*self.saved.checkpoint["channel_versions"], *written} or (
            START in self.stored and not written.isdisjoint((TASK_RESULT, INTERRUPT, ERROR))
        )

    @property
    def shown(self) -> Any:
        """The state for a person. An `@entrypoint` has none, but takes and returns a value."""
        if not self.is_entrypoint:
            return self.values
        if START in self.stored:
            return {"input": self.stored[START]}
        return {"returned": self.stored.get(END)}

    def own_values(self) -> Any:
        """Return `values`, with lists and dicts that the caller may change."""
        return _with_own_containers(self.values)

    def finished_tasks(self) -> set[str]:
        return {task for task, channel, _ in self.writes if channel not in CONTROL_CHANNELS}

    def questions(self, *, only_open: bool) -> tuple[Any, ...]:
        """Return the values of the interrupts, each task's last."""
        return tuple(self.questions_by_id(only_open=only_open).values())

    def questions_by_id(self, *, only_open: bool) -> dict[object, Any]:
        finished = self.finished_tasks()
        asked = [
            question
            for task, channel, value in self.writes
            if channel == INTERRUPT and not (only_open and task in finished)
            for question in (value if isinstance(value, list) else [value])
        ]
        # A `@task`'s question is stored with its caller too.
        return {
            field_of(one, "id") or n: field_of(one, "value", one) for n, one in enumerate(asked)
        }

    def errors(self) -> tuple[str, ...]:
        found = [str(value) for value in self.written_to(ERROR)]
        # A node has one error at most. The others are its tasks', which it raised again.
        return tuple(dict.fromkeys(found) if len(found) > len(self.next) else found)

    def outputs(self) -> list[tuple[str, Any]]:
        """Return what the step's finished tasks wrote to the state."""
        return [(c, v) for _, c, v in self.writes if not c.startswith(("__", *PLUMBING))]

    def answers(self) -> tuple[Any, ...]:
        """Return what the step's nodes took as answers or, if none did, what the run was given."""
        return self.taken_answers() or tuple(self.written_to(RESUME))

    def taken_answers(self) -> tuple[Any, ...]:
        lists = (v for task, channel, v in self.writes if channel == RESUME and task != NO_TASK)
        return tuple(chain.from_iterable(lists))

    def results(self) -> tuple[Any, ...]:
        """Return what the step's `@task` calls returned."""
        return tuple(self.written_to(TASK_RESULT))

    def written_to(self, channel: str) -> list[Any]:
        return [value for _, name, value in self.writes if name == channel]

    def follows(self, parent: "Frame") -> bool:
        """Whether one step of a run led here, so that the parent's writes are that step's."""
        return _follows(self.outline, parent.outline)


class Frames:
    """Loads the frames of one thread."""

    def __init__(self, tree: ThreadTree, graph: Any) -> None:
        self.tree = tree
        self.graph = graph
        self._graphs: dict[str, Any] = {}
        self._is_delta: dict[str, bool] = {}

    def steps(self, oldest_first: Sequence[Outline]) -> Iterator[tuple[Frame | None, Frame]]:
        """Yield each checkpoint's frame after its parent's. Only those still needed are held."""
        children = Counter(checkpoint.parent for checkpoint in oldest_first)
        held: dict[str, Frame] = {}
        for checkpoint in oldest_first:
            old = held.pop(checkpoint.parent, None)
            if old is None and (parent := self.tree.parent(checkpoint)):
                old = self.at(parent)
            new = self.at(checkpoint, old)
            children[checkpoint.parent] -= 1
            held.update({f.outline.id: f for f in (old, new) if f and children[f.outline.id]})
            yield old, new

    def to_run_from(self, checkpoint: Outline) -> Frame:
        """Return a frame whose joins have been checked against the steps before it."""
        frame = self.at(checkpoint)
        if any(schedules.arrived(v) for name, v in frame.stored.items() if name.startswith(JOIN)):
            recent = [*islice(self.tree.lineage(checkpoint), _STEPS_THAT_A_SAVE_CAN_LAG)]
            _, frame = deque(self.steps(recent[::-1]), maxlen=1).pop()
        return frame

    def at(self, checkpoint: Outline, parent: Frame | None = None) -> Frame:
        compat.check_time_travel(has_deltas=DELTA_COUNTERS in checkpoint.metadata)
        graph = self.graph_of(checkpoint)
        saved = self.tree.reader.load(checkpoint)
        saved = saved._replace(checkpoint=schedules.in_present_format(graph, saved.checkpoint))
        is_mended = False
        if parent and parent.writes and _follows(checkpoint, parent.outline):
            every_value = saved.checkpoint["channel_values"]
            is_mended = schedules.mend_joins(every_value, parent.stored, parent.writes)
        stored = {
            name: self._whole(checkpoint, name, value, parent)
            for name, value in saved.checkpoint["channel_values"].items()
            if not name.startswith(PLUMBING)
        }
        known = graph.channels if graph else ()
        unknown = self._unstored_deltas(checkpoint, saved.checkpoint, known)
        if graph is None:
            due = schedules.inferred_next(saved.checkpoint)
            return Frame(checkpoint, saved, stored, stored, due, tuple(sorted(unknown)), is_mended)
        keys, channels = graph.stream_channels_asis, {}
        for name in [keys] if isinstance(keys, str) else keys:
            spec = graph.channels[name]
            if name not in stored and is_rebuilt(spec, name, saved.checkpoint):
                channel = self._rebuilt(checkpoint, name, spec, parent)
            else:
                channel = spec.from_checkpoint(stored.get(name, compat.no_value()))
            if channel.is_available():
                channels[name] = channel.get()
        values = channels.get(keys) if isinstance(keys, str) else channels
        due = schedules.next_in(graph, saved.checkpoint)
        unknown |= stored.keys() - known
        return Frame(checkpoint, saved, channels, values, due, tuple(sorted(unknown)), is_mended)

    def graph_of(self, checkpoint: Outline) -> Any:
        if checkpoint.namespace not in self._graphs:
            self._graphs[checkpoint.namespace] = graph_at(self.graph, checkpoint.namespace)
        return self._graphs[checkpoint.namespace]

    def past_writes(self, checkpoint: Outline, name: str) -> list[Any]:
        """Return a DeltaChannel's last snapshot, if it has one, and each write since."""
        history = self.tree.reader.delta_history(checkpoint, name)
        seed = [self._whole(checkpoint, name, history["seed"])] if "seed" in history else []
        return [*seed, *(value for _, _, value in history["writes"])]

    def _whole(self, at: Outline, name: str, value: Any, parent: Frame | None = None) -> Any:
        if type(value) is not TranscriptRef:
            return value.value if type(value) is DeltaSnapshot else value
        read = self.tree.reader.transcript
        if parent and name in parent.channels and type(parent.stored.get(name)) is TranscriptRef:
            return read(at.namespace, value, parent.stored[name], parent.channels[name])
        return read(at.namespace, value)

    def _rebuilt(self, at: Outline, name: str, spec: Any, parent: Frame | None) -> Any:
        if parent and name in parent.channels.keys() & parent.saved.checkpoint["channel_versions"]:
            return advanced(spec, parent.channels[name], parent.written_to(name))
        history = self.tree.reader.delta_history(at, name)
        seed = self._whole(at, name, history.get("seed", compat.no_value()))
        return compat.replayed(spec, seed, [value for _, _, value in history["writes"]])

    def _unstored_deltas(
        self, at: Outline, checkpoint: Checkpoint, known: Iterable[str]
    ) -> set[str]:
        self._is_delta.update(dict.fromkeys(at.metadata.get(DELTA_COUNTERS, ()), True))
        empty = checkpoint["channel_versions"].keys() - checkpoint["channel_values"].keys()
        empty = {name for name in empty.difference(known) if not name.startswith(PLUMBING)}
        if undecided := empty - self._is_delta.keys():
            deltas = self.tree.reader.delta_channels(at, undecided)
            self._is_delta.update({name: name in deltas for name in undecided})
        return {name for name in empty if self._is_delta[name]}


def _follows(checkpoint: Outline, parent: Outline) -> bool:
    own, earlier = checkpoint.metadata, parent.metadata
    return own.get("source") == "loop" and earlier.get("step") == own.get("step", 0) - 1


def node_path(namespace: str) -> str:
    """Return the names of the nodes that lead to a subgraph, without their tasks' ids."""
    return "|".join(part.partition(":")[0] for part in namespace.split("|") if not part.isdigit())


def graph_at(graph: Any, namespace: str) -> Any:
    """Return the graph that runs in a namespace. LangGraph cannot find one that a tool calls."""
    if graph is None or not (path := node_path(namespace)):
        return graph
    return next((found for _, found in graph.get_subgraphs(namespace=path, recurse=True)), None)


def is_rebuilt(spec: Any, name: str, checkpoint: Mapping[str, Any]) -> bool:
    """Whether a channel that has no stored value gets it from the ancestors' writes."""
    return name in checkpoint["channel_versions"] and compat.can_replay(spec)


def advanced(spec: Any, value: Any, writes: list[Any]) -> Any:
    """Return a channel with one step's writes applied. What was given stays as it is."""
    if not writes:
        return spec.from_checkpoint(value)
    if value is not compat.no_value():
        value = _with_own_containers(value) if type(value) in _CONTAINERS else deepcopy(value)
    return compat.replayed(spec, value, deepcopy(writes))


def _with_own_containers(value: Any) -> Any:
    """Copy lists, dicts and sets, which a reducer may change in place, but not messages."""
    if type(value) is dict:
        return {key: _with_own_containers(item) for key, item in value.items()}
    if type(value) is list and not _CONTAINERS.isdisjoint(map(type, value)):
        return [
            item if type(item) is dict and "role" in item else _with_own_containers(item)
            for item in value
        ]
    if type(value) in _CONTAINERS:
        return value.copy()
    return value
