"""The results and answers that a rebase may use again, each once."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from langgraph.constants import START

from langgraph_aerospike.reports import Effect
from langgraph_aerospike.runs import StepCall, named_arguments, step_key
from langgraph_aerospike.runtime import Mutex
from langgraph_aerospike.timetravel.frames import node_path
from langgraph_aerospike.timetravel.replay.calls import RecordedCall, ToolCall, requested_calls
from langgraph_aerospike.timetravel.replay.likeness import Likeness
from langgraph_aerospike.timetravel.replay.reach import mentions
from langgraph_aerospike.timetravel.replay.recording import (
    Recorded,
    RecordedStep,
    RecordedTask,
    input_in,
    recorded_in,
)
from langgraph_aerospike.timetravel.tree import SHORT_ID


class Stock:
    """All that the original did after the correction's step, and which of it the fork has used."""

    def __init__(self, steps: Sequence[RecordedStep]) -> None:
        self._all = [one for one in recorded_in(steps) if one.name != START]
        self.used: set[Recorded] = set()
        self._answered: set[RecordedTask] = set()
        self.turn = ""
        """The one that the fork is in. What was done in the same turn is used first."""
        self._lock = Mutex()

    def add_what_else_ran(self, steps: Sequence[RecordedStep]) -> None:
        """Add what another rebase of the same step was allowed, since that has happened too."""
        self._all += self.new_in(steps)

    def new_in(self, steps: Sequence[RecordedStep]) -> list[Recorded]:
        """Return what really ran in a fork's steps. Nothing counts as used for that."""
        before = self.used, self._answered, self.turn
        self.used, self._answered = set(), set()
        new = self.note_use(steps)
        self.used, self._answered, self.turn = before
        return [one for one in new if {*_parts(one)} <= {*new}]

    def note_use(self, steps: Sequence[RecordedStep]) -> list[Recorded]:
        """Mark what a fork's own steps have used. Return those that were no reuse."""
        new = []
        for own in recorded_in(steps):
            self.turn = own.task.step.turn
            if isinstance(own, RecordedTask) and own.is_finished and own.stored.questions:
                self.answer_to(own.name, own.stored.questions[-1].value)
            if own.is_finished and own.name != START and not self._take(_twin_of(own)):
                new.append(own)
        return new

    def take_call(self, name: str, arguments: Any) -> RecordedCall | None:
        def fits(one: Recorded) -> bool:
            return _is_call(one, name, arguments) and other_writes(one) is not None  # type: ignore[arg-type]

        return self._take(fits)  # type: ignore[return-value]

    def take_tool_node(
        self, call: StepCall, asked: list[ToolCall], likeness: Likeness
    ) -> RecordedTask | None:
        """Find a node that made all the same calls. Its result has been through its middleware."""

        def fits(one: Recorded) -> bool:
            is_alike = isinstance(one, RecordedTask) and one.is_finished and one.name == call.name
            own = [old.requested for old in one.task.calls] if is_alike else []
            return bool(own) and Likeness().holds(
                *([(c["name"], c["args"]) for c in cs] for cs in (own, asked))
            )

        found: Any = self._take(fits)
        for old, new in zip(found.calls, asked, strict=True) if found else ():
            likeness.new_ids[old.message.tool_call_id] = new["id"]
        return found  # type: ignore[no-any-return]

    def may_have_run(self, name: str, arguments: Any, node: str | None) -> str | None:
        """Say where the original may have made a call, although it has no result to reuse.

        Args:
            node: The caller, if what it calls leaves no message.
        """
        for one in (one for one in self._all if one not in self.used):
            is_caller = one.name == node and one.task.step.turn == self.turn and not one.task.calls
            if is_caller or _is_call(one, name, arguments):
                return effect_of(one).ref
            if isinstance(one, RecordedTask) and one.error and not one.step.journal:
                asked = requested_calls(one.arguments, one.step.values)
                if any(c["name"] == name and Likeness().holds(c["args"], arguments) for c in asked):
                    return effect_of(one).ref
        return None

    def take_task(self, call: StepCall, likeness: Likeness) -> RecordedTask | None:
        """Find the node or the `@task` with the same input, also if it had no result."""
        task = call.task
        is_direct = call.kind == "task" or task.is_sent
        given = call.arguments if is_direct else input_in(task.state, task.node)

        def fits(one: Recorded) -> bool:
            if not isinstance(one, RecordedTask) or (one.kind, one.name) != (call.kind, call.name):
                return False
            likeness.new_ids.clear()
            recorded = (
                one.arguments if is_direct or one.send else input_in(one.step.values, task.node)
            )
            return (
                node_path(one.step.frame.outline.namespace) == node_path(task.namespace)
                and (one.is_finished or one.step.turn == self.turn)
                and not _has_memory_inside(one)
                and likeness.holds(recorded, given)
            )

        return self._take(fits)  # type: ignore[return-value]

    def answer_to(self, node: str, question: Any) -> list[Any]:
        """Return, in a list, the answer that the same question got in the same turn."""
        with self._lock:
            for one in self._asking(node, question):
                # Tools that share a node store their answers over each other's.
                if one.is_finished and one.stored.answers and len(one.calls) <= 1:
                    self._answered.add(one)
                    return Likeness().in_new_ids(one.stored.answers[-1:])  # type: ignore[no-any-return]
        return []

    def was_left_open(self, node: str, question: Any) -> bool:
        return any(not one.is_finished for one in self._asking(node, question))

    def was_left_undone(self, node: str) -> bool:
        """Whether the present turn ended with that node due."""
        return any(one.name == node and not one.is_finished for one in self._tasks_of_turn())

    def effects(self, counts: Callable[[Recorded], bool], *, used: bool) -> list[Effect]:
        chosen = (one for one in self._all if one.is_finished and (one in self.used) == used)
        return [*map(effect_of, filter(counts, chosen))]

    def orphans(
        self,
        has_effect: Callable[[Recorded], bool],
        held: list[Effect],
        asked: list[ToolCall],
        *,
        is_over: bool,
    ) -> list[Effect]:
        """Of a turn that is not over, list only what held steps replace. The rest may yet be used.

        Args:
            asked: The calls that the fork's model has asked for, and that are still to be made.
        """
        own = [one for one in self._all if one.task.step.turn == self.turn and one.is_finished]
        reached = max((_place(one) for one in own if one in self.used), default="")
        unused = [one for one in own if one not in self.used and has_effect(one)]
        end = min((place for place in map(_place, unused) if place >= reached), default=reached)
        named = [o for o in unused if _place(o) == end and o.name in {step.name for step in held}]
        later = {
            one
            for one in (() if is_over else unused)
            if _place(one) > end
            or (_place(one) == end and not held)
            or (one.kind == "task" and _place(one) == end and one not in named)
            or any(_is_call(one, call["name"], call["args"]) for call in asked)
        }
        return self.effects(lambda one: has_effect(one) and one not in later, used=False)

    def _tasks_of_turn(self) -> Iterable[RecordedTask]:
        tasks = (one for one in self._all if isinstance(one, RecordedTask))
        return (task for task in tasks if task.step.turn == self.turn)

    def _asking(self, node: str, question: Any) -> list[RecordedTask]:
        return [
            task
            for task in self._tasks_of_turn()
            if task.name in (node, "") and task not in self._answered and task.stored.questions
            if Likeness().holds(task.stored.questions[-1].value, question)
        ]

    def _take(self, fits: Callable[[Recorded], bool]) -> Recorded | None:
        with self._lock:
            for one in sorted(self._all, key=lambda one: one.task.step.turn != self.turn):
                if (
                    one not in self.used
                    and fits(one)
                    and self.used.isdisjoint(parts := _parts(one))
                ):
                    self.used.update(parts if one.is_finished else ())
                    return one
        return None


def _place(one: Recorded) -> str:
    """The ids of checkpoints sort by time."""
    return one.task.step.frame.outline.id


def _parts(one: Recorded) -> list[Recorded]:
    """Return it, and all that ran inside it."""
    if isinstance(one, RecordedTask):
        return [one, *one.calls, *one.within()]
    return [one, *one.task.within()] if len(one.task.calls) == 1 else [one]


def _twin_of(own: Recorded) -> Callable[[Recorded], bool]:
    def fits(one: Recorded) -> bool:
        if one.kind != own.kind or not one.is_finished:
            return False
        if isinstance(one, RecordedTask) and isinstance(own, RecordedTask):
            # Its calls and subgraphs are paired by themselves.
            if own.kind == "task":
                return one.step.turn == own.step.turn and Likeness().holds(one.result, own.result)
            if own.calls or own.subgraphs:
                return False
        return one.name == own.name and Likeness().holds(one.arguments, own.arguments)

    return fits


def _is_call(one: Recorded, name: str, arguments: Any) -> bool:
    return (one.kind, one.name) == ("tool", name) and Likeness().holds(one.arguments, arguments)


def other_writes(call: RecordedCall) -> list[tuple[str, Any]] | None:
    """Return what else a tool wrote through a `Command`, or `None` if that cannot be told."""
    task = call.task
    tools = getattr(task.node and task.node.bound, "tools_by_name", None)
    channel = next((c for c, v in task.updates if type(v) is list and call.message in v), None)
    others = [write for write in task.updates if write[0] != channel]
    if not others or (task.node and tools is None):
        return []
    writers = [one for one in task.calls if mentions((tools or {}).get(one.name), {"Command"})]
    if len(writers := writers or task.calls) == 1 or call not in writers:
        return others if call in writers else []
    return None


def _has_memory_inside(task: RecordedTask) -> bool:
    """A subgraph with `checkpointer=True` would not learn of a call that is not made."""
    return any(":" not in steps[0].frame.outline.namespace for steps in task.subgraphs)


def effect_of(one: Recorded) -> Effect:
    at, config = one.task.step.frame.outline, one.task.step.frame.saved.config
    result = one.message.content if isinstance(one, RecordedCall) else one.result
    key = step_key(one.task.id, isinstance(one, RecordedCall) and one.message.tool_call_id)
    ref = f"{config['configurable']['thread_id']}@{at.id[-SHORT_ID:]}"
    return Effect(key, one.kind, one.name or "@task", shown(one.kind, one.arguments), result, ref)


def shown(kind: str, arguments: Any) -> Any:
    return named_arguments(arguments) if kind == "task" and arguments else arguments
