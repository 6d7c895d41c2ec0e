"""A stored branch as the steps that ran, each with what it was given and what it returned.

Nothing is recorded for this. A checkpoint's pending writes are its tasks' results, under ids that
LangGraph makes from the checkpoint and the task's name. A `@task`'s name and arguments are stored
nowhere, so it has none until a replay of its caller has met it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal

from langgraph.checkpoint.serde.types import ERROR, RESUME, TASKS
from langgraph.constants import END, START
from langgraph.types import Send

from langgraph_aerospike import compat, schedules
from langgraph_aerospike.checkpoints import Outline
from langgraph_aerospike.compat import NO_TASK, PULL, PUSH, TASK_RESULT, field_of
from langgraph_aerospike.runs import StoredTask, is_prebuilt, stored_tasks
from langgraph_aerospike.timetravel.frames import Frame, Frames
from langgraph_aerospike.timetravel.replay.calls import RecordedCall, calls_of

HANDLER = "node_error_handler"
HOOKS = (".before_agent", ".before_model", ".after_model", ".after_agent")


@dataclass(eq=False)
class RecordedTask:
    """A node or a `@task`. Its values are shared with its frame, and must not be changed."""

    step: "RecordedStep"
    id: str
    kind: Literal["node", "task"]
    name: str
    path: tuple[Any, ...]
    """Where it stands in its step: by its name, or by the number of its `Send`."""
    stored: StoredTask
    send: Send | None = None
    task_arguments: Any = None
    subgraphs: list[list["RecordedStep"]] = field(default_factory=list)
    """The steps of each call that it made, the earliest call first."""

    @property
    def task(self) -> "RecordedTask":
        return self

    @property
    def namespace(self) -> str:
        """That of a node's own subgraphs and `@task`s."""
        return f"{self.step.frame.outline.namespace}|{self.name}:{self.id}".lstrip("|")

    @property
    def is_finished(self) -> bool:
        return bool(self.stored.outputs)

    @property
    def node(self) -> Any:
        """Today's compiled node of that name, if it is known."""
        graph = self.step.graph
        return graph.nodes.get(self.name) if graph and self.kind == "node" else None

    @property
    def arguments(self) -> Any:
        if self.send or self.kind == "task":
            return self.send.arg if self.send else self.task_arguments
        return input_in(self.step.values, self.node)

    @property
    def updates(self) -> list[tuple[str, Any]]:
        """What it wrote to the state."""
        outputs = self.stored.outputs
        return [
            (c, v) for c, v in outputs if not schedules.is_schedule(c) and c != compat.NO_WRITES
        ]

    @property
    def result(self) -> Any:
        updates = dict(self.updates)
        return updates.get(TASK_RESULT, updates.get(END, updates))

    @property
    def error(self) -> str | None:
        failures = (v for t, c, v in self.step.frame.writes if (t, c) == (self.id, ERROR))
        return None if self.is_finished else next(map(str, failures), None)

    @property
    def is_handled(self) -> bool:
        return any(other.path == (*self.path, HANDLER) for other in self.step.tasks)

    @cached_property
    def calls(self) -> list[RecordedCall]:
        """A hook's tool messages are refusals, and a model's own are its structured answer."""
        is_prebuilt_step = is_prebuilt(self.node.bound) if self.node else self.name == "model"
        if is_prebuilt_step or self.name == START or self.name.endswith(HOOKS):
            return []
        return calls_of(self)

    def within(self) -> Iterator["Recorded"]:
        return (one for steps in self.subgraphs for one in recorded_in(steps))


Recorded = RecordedTask | RecordedCall


@dataclass(eq=False)
class RecordedStep:
    """The step that began at a checkpoint."""

    frame: Frame
    graph: Any
    before: Frame | None
    after: Frame | None = None
    """The checkpoint that it ended in, if it did end on this branch."""
    tasks: list[RecordedTask] = field(default_factory=list)
    journal: list[Mapping[str, Any]] = field(default_factory=list)
    """What the guard has kept of the tools that finished, if the step did not end."""
    turn: str = ""
    """The checkpoint that began its turn, once a rebase has divided the branch."""

    @cached_property
    def values(self) -> dict[str, Any]:
        return {**self.frame.stored, **self.frame.channels}

    @property
    def given(self) -> list[tuple[str, str, Any]]:
        """What a `Command` that resumed the run added here, other than answers."""
        return [write for write in self.frame.writes if write[0] == NO_TASK and write[1] != RESUME]

    def at(self, path: tuple[Any, ...]) -> RecordedTask | None:
        return next((task for task in self.tasks if task.path == path), None)

    def task_id(self, scope: str, name: str, *more: str) -> str:
        step = self.frame.outline.metadata.get("step", -1) + 1
        return compat.task_id(self.frame.saved.checkpoint, scope, step, name, *more)


class Recording:
    """The steps on the way to `tip`: all of them, or those from a root checkpoint on."""

    def __init__(self, frames: Frames, tip: Outline, since: str = "") -> None:
        self.frames, self.tree = frames, frames.tree
        self.problem: str | None = None
        """Why some of its steps cannot be read, if that is so."""
        lineage = [*takewhile(lambda checkpoint: checkpoint.id >= since, self.tree.lineage(tip))]
        first = lineage[-1]
        if not since and (first.parent or first.metadata.get("step", -1) > 0 or _is_loop(first)):
            self._note_gap(first)
        self.steps = self._steps(lineage[::-1])

    def _steps(self, oldest_first: Sequence[Outline]) -> list[RecordedStep]:
        graph = self.frames.graph_of(oldest_first[0])
        steps = [RecordedStep(new, graph, old) for old, new in self.frames.steps(oldest_first)]
        for step, later in zip(steps, [*(s.frame for s in steps[1:]), None], strict=True):
            if later and _ends(step.frame, later):
                step.after = later
            elif later and _is_loop(later.outline):
                self._note_gap(later.outline)
            # Where an update takes its place, or another branch ended it, its writes are not its
            # own.
            is_replaced = later and later.next and later.outline.metadata.get("source") != "input"
            if step.after or not (is_replaced or (later and self._has_other_end(step))):
                self._add_tasks(step)
        return steps

    def _has_other_end(self, step: RecordedStep) -> bool:
        at = step.frame.outline
        later = self.tree.reader.newer(at, 0) if step.frame.next else ()
        return any(other.parent == at.id and _is_loop(other) for other in later)

    def _add_tasks(self, step: RecordedStep) -> None:
        if name_tasks(step):
            self._add_subgraphs(step)
        if step.tasks and not step.after:
            at = step.frame.outline
            entries = self.tree.reader.journal((at.metadata.get("parents") or {}).get("", at.id))
            step.journal = [entry.facts for entry in entries.values() if entry.state == "done"]
        for task in step.tasks if step.after else ():
            if task.kind == "node" and not (task.is_finished or task.is_handled):
                self.problem = self.problem or (
                    f"The result of {task.name!r} at {self.tree.ref(step.frame.outline)} is not "
                    "stored, or cannot be told from those beside it."
                )

    def _add_subgraphs(self, step: RecordedStep) -> None:
        caller, calls = step.frame.outline, []

        def is_of_this_step(checkpoint: Outline) -> bool:
            return bool(checkpoint.metadata.get("parents", {}).get(caller.namespace) == caller.id)

        for last in self.tree.calls_at(caller):
            calls.append([*takewhile(is_of_this_step, self.tree.lineage(last))][::-1])
        for call in sorted(filter(None, calls), key=lambda call: call[0].id):
            parts = call[0].namespace.removeprefix(caller.namespace).strip("|").split("|")
            owners = (
                task
                for part in reversed(parts)
                for task in step.tasks
                if part == task.name or part.endswith(f":{task.id}")
            )
            if owner := next(owners, None):
                owner.subgraphs.append(self._steps(call))

    def _note_gap(self, checkpoint: Outline) -> None:
        self.problem = self.problem or (
            f"The steps that led to {self.tree.ref(checkpoint)} are not stored: the thread was "
            'pruned, or saved with durability="exit".'
        )


def name_tasks(step: RecordedStep) -> list[RecordedTask]:
    """Give a step its tasks, and return them."""
    stored = stored_tasks(step.frame.writes)
    stored.pop(NO_TASK, None)
    for name, path, send, ids in tasks_due_at(step):
        own = next((task_id for task_id in ids if task_id in stored), ids[0])
        task = RecordedTask(step, own, "node", name, path, stored.pop(own, StoredTask()), send)
        step.tasks.append(task)
        handler = getattr(task.node, "error_handler_node", None) or compat.HANDLER_OF + name
        if (
            task.stored.has_failed
            and (own := step.task_id(task.namespace, handler, PUSH, HANDLER, own)) in stored
        ):
            step.tasks.append(
                RecordedTask(step, own, "node", handler, (*path, HANDLER), stored.pop(own), send)
            )
    if step.tasks:
        _pair_leftovers(step, stored)
    return step.tasks


def recorded_in(steps: Sequence[RecordedStep]) -> Iterator[Recorded]:
    """Yield the tasks and the calls of tools at any depth, in the order of their steps."""
    for step in steps:
        for task in step.tasks:
            yield from (*task.within(), *task.calls, task)


def routes_due(frame: Frame) -> list[schedules.Route]:
    # Read without the graph, a `Send` is a dict.
    sends = [Send(field_of(s, "node"), field_of(s, "arg")) for s in frame.stored.get(TASKS, ())]
    return [*sends, *schedules.inferred_next(frame.saved.checkpoint)[len(sends) :]]


def input_in(values: dict[str, Any], node: Any) -> dict[str, Any]:
    """Return the channels that a node reads. If it is not known, it may read any."""
    if node is None:
        return {name: value for name, value in values.items() if not schedules.is_schedule(name)}
    reads = [node.channels] if isinstance(node.channels, str) else node.channels
    return {name: values[name] for name in (*reads, compat.PREVIOUS) if name in values}


def _is_loop(checkpoint: Outline) -> bool:
    return checkpoint.metadata.get("source") == "loop"


def _ends(frame: Frame, later: Frame) -> bool:
    """A copy of a checkpoint hangs under its original's parent, one step further on."""
    own, earlier = later.outline.metadata, frame.outline.metadata
    is_copy = own.get("source") == "fork" and own.get("step") == earlier.get("step", 0) + 2
    return is_copy or later.follows(frame)


def tasks_due_at(
    step: RecordedStep,
) -> Iterator[tuple[str, tuple[Any, ...], Send | None, list[str]]]:
    """Yield each node's name, path and `Send`, and the ids that its task may have had."""
    frame, scope = step.frame, step.frame.outline.namespace
    due = routes_due(frame)
    sends = [Send(field_of(s, "node"), field_of(s, "arg")) for _, c, s in step.given if c == TASKS]
    for number, send in enumerate(sends or [route for route in due if isinstance(route, Send)]):
        yield send.node, (PUSH, number), send, [step.task_id(scope, send.node, PUSH, str(number))]
    gotos = [c.removeprefix(compat.TRIGGER) for _, c, _ in step.given if compat.TRIGGER in c]
    nodes = step.graph.nodes if step.graph else {}
    for name in dict.fromkeys([*(route for route in due if isinstance(route, str)), *gotos]):
        # An `@entrypoint` is the one node of its graph, and its input starts it.
        own = next(iter(nodes)) if name == START and nodes and START not in nodes else name
        joins = [
            channel
            for channel in frame.saved.checkpoint["channel_versions"]
            if channel.startswith(compat.JOIN) and channel.endswith(f":{name}")
        ]
        triggers = [nodes[own].triggers] if own in nodes else []
        triggers.append([START] if name == START else [compat.TRIGGER + name, *joins])
        ids = [step.task_id(scope, own, PULL, *sorted(some)) for some in triggers]
        yield own, (PULL, name), None, ids


def _pair_leftovers(step: RecordedStep, stored: dict[str, StoredTask]) -> None:
    """An id that no name gives is a `@task`'s, or that of a node whose edges have changed."""
    unnamed = [task for task in step.tasks if task.stored == StoredTask()]
    results = [
        task_id
        for task_id, task in stored.items()
        if task.outputs and task.outputs[0][0] != TASK_RESULT
    ]
    if step.after and len(unnamed) == len(results) == 1:
        unnamed[0].id, unnamed[0].stored = results[0], stored.pop(results[0])
    step.tasks += [RecordedTask(step, i, "task", "", (i,), task) for i, task in stored.items()]
