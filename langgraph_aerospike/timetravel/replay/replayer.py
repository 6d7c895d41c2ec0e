"""Keeping a run in step with a recording, and noting where it first goes another way.

A live step's result is compared, and then the recorded one takes its place. So each later step is
tested on what it was really given, and one new wording does not change all that follows.
"""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

from langgraph.constants import END, START
from langgraph.errors import GraphInterrupt
from langgraph.func import entrypoint
from langgraph.types import Command, Send

from langgraph_aerospike import compat
from langgraph_aerospike.runs import StepCall, TaskView, current_call, may_bring_tools, updates_in
from langgraph_aerospike.runtime import Mutex, Plan
from langgraph_aerospike.timetravel.frames import Frame
from langgraph_aerospike.timetravel.replay import stand_ins
from langgraph_aerospike.timetravel.replay.calls import requested_calls
from langgraph_aerospike.timetravel.replay.likeness import Likeness, LooseLikeness
from langgraph_aerospike.timetravel.replay.recording import (
    HANDLER,
    RecordedStep,
    RecordedTask,
    routes_due,
)
from langgraph_aerospike.timetravel.replay.reuse import other_writes

Compare = Callable[[Any, Any], object]
"""Takes a live step's recorded result and today's, and says whether they are the same."""


class Divergence(NamedTuple):
    """The first difference."""

    step: RecordedStep
    node: str
    what: str
    recorded: Any
    got: Any


@dataclass
class Track:
    """How far one call of a graph or a subgraph has got among its recorded steps."""

    steps: list[RecordedStep]
    position: int = 0
    task: TaskView | None = None
    """The last that has begun."""
    loop_step: int = 0
    is_halted: bool = False
    """Whether it has come to a step that takes a `Command`, and so a run of its own."""

    @property
    def step(self) -> RecordedStep:
        return self.steps[self.position]


class Replayer:
    """The `Overseer` of a replay. It stops a run by raising an interrupt that asks nothing."""

    def __init__(self, live: Collection[str], compare: Compare | None) -> None:
        self.likeness = LooseLikeness()
        self.divergence: Divergence | None = None
        self.problem: str | None = None
        """Set if the divergence may be only for want of something that is not stored."""
        self._live, self._compare = live, compare
        self._lock = Mutex()

    def __deepcopy__(self, memo: object) -> "Replayer":
        return self

    def begin(self, root: Track) -> None:
        self._root = root
        self._tracks: dict[object, Track] = {}
        self._called: dict[StepCall, list[Track]] = {}
        self._recorded: dict[TaskView, tuple[RecordedTask, str]] = {}
        """With the namespace that it had."""
        self._begun: set[RecordedStep] = set()

    def end(self, error: Exception | None) -> None:
        step = self._root.step
        if error is None:
            self._finish(self._root)
        elif not any(task.error and not task.is_handled for task in step.tasks):
            names = [task.name for task in step.tasks if task.name]
            failed = [name for name in names if repr(name) in str(getattr(error, "__notes__", ""))]
            self._note(step, ", ".join(failed or names), "error", None, repr(error))

    def next_call_in(self, namespace: str) -> RecordedStep | None:
        """Return the first step of the coming call of a subgraph that has its own memory."""
        inner = (steps[0] for steps in self._calls_of(current_call()))
        return next((step for step in inner if step.frame.outline.namespace == namespace), None)

    def on_task(self, task: TaskView) -> bool:
        with self._lock:
            if self.divergence:
                raise GraphInterrupt
            track = self._tracks.get(task.loop) or self._new_track(task)
            if task.step != track.loop_step:
                track.loop_step = task.step
                self._advance(track, task, task.due)
                track.is_halted = track is self._root and bool(track.step.given)
            track.task = task
            if self.divergence or track.is_halted or not self._match(track.step, task):
                raise GraphInterrupt
        return True

    def around(self, call: StepCall) -> Plan[Any]:
        if self.divergence:
            raise GraphInterrupt
        recorded, _ = self._recorded[call.task]
        if call.kind == "tool":
            return (yield from self._tool(call, recorded))
        if call.kind == "task":
            recorded.name, recorded.task_arguments = call.name, call.arguments
        has_begun = recorded.stored.questions or recorded.error or recorded.subgraphs
        if not ((recorded.is_finished or has_begun) and self._runs(call, recorded)):
            return self._stand_in(call, recorded)
        try:
            result = yield from self._run(call, recorded)
        except GraphInterrupt:
            # A subgraph that leaves by a `Command` to its parent stores no result for that step.
            if self.divergence or not recorded.subgraphs:
                raise
            return self._stand_in(call, recorded)
        for track in self._called.get(call, ()):
            self._finish(track)
        return self._compared(call, recorded, result)

    def _runs(self, call: StepCall, recorded: RecordedTask) -> bool:
        if call.is_tool_node and call.name not in self._live:
            asked = requested_calls(call.arguments, recorded.step.values)
            return any(one["name"] in self._live for one in asked)
        return call.name in self._live or (call.is_subgraph and bool(recorded.subgraphs))

    def _stand_in(self, call: StepCall, recorded: RecordedTask) -> Any:
        if not (recorded.is_finished or recorded.is_handled or (call.caller and recorded.error)):
            raise GraphInterrupt
        if call.is_tool_node and not may_bring_tools(call.body):
            for one in recorded.calls:
                if one.name not in call.body.tools_by_name and one.message.status != "error":
                    self._diverge(recorded.step, one.name, "error", one.message, "No such tool.")
        return stand_ins.task_result(recorded, call, self.likeness)

    def _tool(self, call: StepCall, recorded: RecordedTask) -> Plan[Any]:
        if call.name in self._live:
            return (yield from self._run(call, recorded))
        named = [one for one in recorded.calls if one.name == call.name]
        alike = [one for one in named if Likeness().holds(one.arguments, call.arguments)]
        # Middleware can change a call's arguments on their way to the tool.
        own = [one for one in named if one.message.tool_call_id == call.tool_call_id]
        if found := own or alike:
            return stand_ins.call_result(found[0], call, other_writes(found[0]) or [])
        if not recorded.is_finished:
            raise GraphInterrupt
        if call.tool_call_id is None and not recorded.calls:
            self.problem = (
                f"{recorded.name!r} calls the tool {call.name!r} directly, so no result of that "
                "tool is stored. It was not run. Name both as live, or neither."
            )
        calls = [{"name": one.name, "args": one.arguments} for one in recorded.calls]
        got = {"name": call.name, "args": call.arguments}
        self._diverge(recorded.step, call.name, "call", calls, got)

    def _run(self, call: StepCall, recorded: RecordedTask) -> Plan[Any]:
        stored = recorded.stored
        # Only a task's last question is stored, with all of its answers.
        last = len(stored.answers) - bool(recorded.is_finished or stored.has_failed)

        def answer_to(question: Any, number: int) -> list[Any]:
            asked = [one.value for one in stored.questions]
            is_same = number == last and asked and self.likeness.holds(asked[-1], question)
            if number >= last and not is_same:
                self._diverge(recorded.step, call.name, "question", asked and asked[-1], question)
            return self.likeness.in_new_ids(stored.answers[number : number + 1])  # type: ignore[no-any-return]

        # A subgraph is to take its input, although the run began from a checkpoint.
        call.config["configurable"].pop(compat.RESUMING, None)
        return (yield from stand_ins.answered(call, call.run, call.config, answer_to))

    def _compared(self, call: StepCall, recorded: RecordedTask, result: Any) -> Any:
        live = [one.name for one in call.callees if one.name in self._live and one.kind == "tool"]
        name = live[0] if call.is_tool_node and len(live) == 1 else call.name
        updates = [*call.task.take_updates(), *_updates(call, result)]
        untracked = call.task.untracked([channel for channel, _ in updates])
        old, new = _by_channel(recorded.updates), _by_channel(updates, untracked)
        if not recorded.is_finished:
            before = recorded.error or [question.value for question in recorded.stored.questions]
            self._diverge(recorded.step, name, "result", before, _told(new))
        is_tested = bool(live) or call.name in self._live
        self._attend_to(recorded.step)
        if (
            self.divergence
            or not self.likeness.holds(old, new)
            or (is_tested and self._compare and not self._compare(_told(old), _told(new)))
        ):
            self._diverge(recorded.step, name, "result", _told(old), _told(new))
        # The recorded result takes its place, and brings the recorded ids back.
        for written in (value for values in old.values() for value in values):
            for part in (written, *getattr(written, "tool_calls", ())):
                own = str(compat.field_of(part, "id"))
                # One that the state had already is of a message that this edits or removes.
                if own in self.likeness.new_ids and not self.likeness.is_known(own):
                    del self.likeness.new_ids[own]
        stand_in = stand_ins.task_result(recorded, call, self.likeness, _gotos(result))
        if isinstance(stand_in, Command):
            stand_in.update.extend(write for write in updates if write[0] in untracked)  # type: ignore[union-attr]
        return stand_in

    def _new_track(self, task: TaskView) -> Track:
        task.lift_breakpoints()
        track, caller = self._root, current_call()
        if self._tracks:
            calls = self._calls_of(caller)
            given = task.state.get(START)
            alike = [s for s in calls if self.likeness.holds(s[0].frame.stored.get(START), given)]
            if not (caller and calls):
                step = self._root.step
                self._diverge(step, caller.name if caller else task.name, "call", None, task.due)
            track = Track((alike or calls)[0])
            self._begun.add(track.step)
            self._called.setdefault(caller, []).append(track)
        track.loop_step, self._tracks[task.loop] = task.step, track
        return track

    def _calls_of(self, caller: StepCall | None) -> list[list[RecordedStep]]:
        tasks = (self._recorded[one.task][0] for one in (caller.chain() if caller else ()))
        calls = next((task.subgraphs for task in tasks if task.subgraphs), [])
        return [steps for steps in calls if steps[0] not in self._begun]

    def _match(self, step: RecordedStep, task: TaskView) -> bool:
        scope = step.frame.outline.namespace
        if task.kind == "task" and (caller := current_call()):
            scope = self._recorded[caller.task][1]
            place = (compat.PUSH, compat.task_path(task.path[1]), str(task.path[2]))
            found = step.at((step.task_id(scope, task.name, *place),))
            if not found and step.after:
                self._diverge(step, task.name, "call", None, task.input)
        else:
            path = (compat.PULL, START) if task.is_entrypoint else task.path[:2]
            found = step.at((*path, HANDLER) if HANDLER in task.path else path)
            if not found and step.after:
                self._diverge(step, task.name, "error", None, "The node before it raised.")
        if found:
            self._recorded[task] = found, f"{scope}|{task.name}:{found.id}".lstrip("|")
        return found is not None

    def _finish(self, track: Track) -> None:
        """A run that has ended by itself leads nowhere from its last step."""
        if track.task and track.step.after and not (track.is_halted or self.divergence):
            self._advance(track, track.task, [])

    def _advance(self, track: Track, task: TaskView, due: list[Any]) -> None:
        step = track.step
        if not step.after:
            raise GraphInterrupt
        self._attend_to(step)
        nodes, state = [one for one in step.tasks if one.kind == "node"], task.state
        for channel, recorded in step.after.channels.items():
            if channel in task.channels and not self.likeness.holds(recorded, state.get(channel)):
                writers = [one for one in nodes if channel in dict(one.updates)] or nodes
                differing = self._from_first_difference(recorded, state.get(channel))
                self._note(step, _names(writers), channel, *differing)
        expected, due = _in_order(routes_due(step.after)), _in_order(due)
        if not self.likeness.holds(expected, due):
            self._note(step, _names(nodes), "route", *_as_told(expected, due))
        track.position += 1

    def _from_first_difference(self, recorded: Any, got: Any) -> tuple[Any, Any]:
        if not (isinstance(recorded, list) and isinstance(got, list)):
            return recorded, got
        alike = [*map(self.likeness.holds, recorded, got), False].index(False)
        return recorded[alike:], got[alike:]

    def _attend_to(self, step: RecordedStep) -> None:
        then: Frame = step.after or step.frame
        recorded_at = datetime.fromisoformat(then.outline.time).timestamp()
        self.likeness.seconds_later = time.time() - recorded_at
        self.likeness.is_known = lambda text: text in repr(step.values)

    def _note(self, step: RecordedStep, node: str, what: str, recorded: Any, got: Any) -> None:
        self.divergence = self.divergence or Divergence(step, node, what, recorded, got)

    def _diverge(
        self, step: RecordedStep, node: str, what: str, recorded: Any, got: Any
    ) -> NoReturn:
        self._note(step, node, what, recorded, got)
        raise GraphInterrupt


def _updates(call: StepCall, result: Any) -> list[tuple[str, Any]]:
    """Return what a result writes to the state, as its task's writes would have it."""
    if call.kind == "task":
        return [(compat.TASK_RESULT, result)]
    if call.task.is_entrypoint:
        is_final = isinstance(result, entrypoint.final)
        value, saved = (result.value, result.save) if is_final else (result, result)
        return [(END, value), (compat.PREVIOUS, saved)]
    if "__root__" in call.task.channels and not isinstance(result, Command | None):
        return [("__root__", result)]
    return [write for write in updates_in(result) if write[0] in call.task.channels]


def _by_channel(updates: list[tuple[str, Any]], but: Collection[str] = ()) -> dict[str, list[Any]]:
    """One message is the same as a list of one."""
    written: dict[str, list[Any]] = {}
    for channel, value in updates:
        if channel not in but:
            written.setdefault(channel, []).extend(value if type(value) is list else [value])
    return written


def _told(written: dict[str, list[Any]]) -> Any:
    told = {
        channel: values[0] if len(values) == 1 and channel != "messages" else values
        for channel, values in written.items()
    }
    return told.get(compat.TASK_RESULT, told.get(END, told))


def _gotos(result: Any) -> list[Any]:
    found: list[Any] = []
    for one in result if isinstance(result, list | tuple) else [result]:
        goto = one.goto if isinstance(one, Command) else one if isinstance(one, Send) else []
        found += [goto] if isinstance(goto, str | Send) else goto
    return found


def _in_order(routes: list[Any]) -> list[Any]:
    return [
        *(r for r in routes if isinstance(r, Send)),
        *sorted(r for r in routes if type(r) is str),
    ]


def _as_told(*sides: list[Any]) -> list[list[Any]]:
    """Give just the nodes' names, unless only what they are sent differs."""
    names = [[getattr(route, "node", route) for route in side] or [END] for side in sides]
    return [*sides] if names[0] == names[1] else names


def _names(tasks: list[RecordedTask]) -> str:
    return ", ".join(dict.fromkeys(task.name for task in tasks))
