"""What a rebase does at each step: reuse its result, run it, or hold it for a person."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from langgraph_aerospike.reports import Effect
from langgraph_aerospike.runs import StepCall, TaskView, Warden, answers_in, question_id, step_key
from langgraph_aerospike.runtime import Plan, Wait, afollow, follow
from langgraph_aerospike.timetravel.replay import stand_ins
from langgraph_aerospike.timetravel.replay.calls import RecordedCall, ToolCall, requested_calls
from langgraph_aerospike.timetravel.replay.likeness import Likeness
from langgraph_aerospike.timetravel.replay.recording import (
    RecordedTask,
)
from langgraph_aerospike.timetravel.replay.reuse import Stock, other_writes, shown


@dataclass(frozen=True)
class Leave:
    """What may run although it has no result to reuse."""

    live: Collection[str]
    afresh: Collection[str]
    """The live tools that the guard takes for repeatable. Their results are not reused."""
    allows: Callable[[Effect], object]
    answers: Mapping[str, Any]
    allowed: Collection[str]
    """The ids of the steps that were allowed before. One that was held up inside runs again."""
    remember: Callable[[str], Wait]
    announce: Callable[[str], object]


class Director:
    """The `Overseer` of one of a fork's runs. Whatever it lets run, the guard's warden sees to."""

    def __init__(self, stock: Stock, leave: Leave, *, is_last_turn: bool) -> None:
        self.held: dict[str, Effect] = {}
        self._stock, self._leave, self._is_last_turn = stock, leave, is_last_turn
        self._breakpoints: dict[object, Any] = {}
        self._reserved: dict[tuple[TaskView, str | None], RecordedCall | None] = {}

    def __deepcopy__(self, memo: object) -> "Director":
        return self

    def beside(self, warden: Warden) -> "Director":
        self._warden = warden
        return self

    def on_task(self, task: TaskView) -> bool:
        self._breakpoints.setdefault(task.loop, task.lift_breakpoints())
        return self._warden.on_task(task)

    def around(self, call: StepCall) -> Plan[Any]:
        likeness, stock, leave = Likeness(), self._stock, self._leave
        is_live = call.name in leave.live
        if self._warden.has_result(call) or call.is_subgraph:
            return (yield from self._run(call))
        if call.kind == "tool":
            reserved = self._reserved.pop((call.task, call.tool_call_id), None)
            if found := reserved or self._take_call(call.name, call.arguments):
                return stand_ins.call_result(found, call, other_writes(found) or [])
        elif call.is_tool_node:
            asked = requested_calls(call.arguments, call.task.state)
            is_afresh = any(one["name"] in leave.afresh for one in asked)
            if not is_afresh and (recorded := stock.take_tool_node(call, asked, likeness)):
                return self._reused(call, recorded, likeness)
        elif not is_live and (recorded := stock.take_task(call, likeness)):
            if recorded.is_finished or recorded.is_handled:
                return self._reused(call, recorded, likeness)
            self._stop_as_recorded(call, recorded)
        if self._is_behind_breakpoint(call):
            self._stop(call)
        if call.is_tool_node:
            # Its middleware could make a call by itself, so it starts only once all are decided.
            yield from self._require_leave(call, self._without_result(call, asked))
        elif not is_live and not self._is_part_of_allowed(call):
            yield from self._require_leave(call, [self._effect_of(call)])
        leave.announce(call.name)
        return (yield from self._run(call))

    def _take_call(self, name: str, arguments: Any) -> RecordedCall | None:
        return None if name in self._leave.afresh else self._stock.take_call(name, arguments)

    def _without_result(self, node: StepCall, asked: list[ToolCall]) -> list[Effect]:
        effects = []
        for one in asked:
            name, arguments = one["name"], one["args"]
            found = self._reserved[node.task, one["id"]] = self._take_call(name, arguments)
            if not (found or name in self._leave.live):
                ref = self._stock.may_have_run(name, arguments, None)
                effects.append(Effect(_id_of(node, one["id"]), "tool", name, arguments, ref=ref))
        return effects if _is_stored(node) else [self._effect_of(node)] * bool(effects)

    def _is_part_of_allowed(self, call: StepCall) -> bool:
        """To hold a tool inside a step that was allowed would be to start that step twice."""
        outer = call.caller if call.kind == "tool" else None
        return bool(outer and _id_of(outer) in self._leave.allowed)

    def _effect_of(self, call: StepCall) -> Effect:
        # A subgraph that saves nothing starts over when it is held, so it is allowed as a whole.
        step = next(filter(_is_stored, call.chain()))
        caller = step.task.name if step.tool_call_id is None else None
        ref = (
            self._stock.may_have_run(step.name, step.arguments, caller)
            if step.kind == "tool"
            else None
        )
        return Effect(_id_of(step), step.kind, step.name, shown(step.kind, step.arguments), ref=ref)

    def _run(self, call: StepCall) -> Plan[Any]:
        def answering(run: Any, config: RunnableConfig) -> Wait:
            if call.kind != "tool" and self._warden.has_failed_before(call):
                # It may have failed on its last answer, which LangGraph would give it again.
                del answers_in(config)[-1:]
            plan = partial(stand_ins.answered, call, run, config, partial(self._answer, call))
            return Wait(lambda: follow(plan()), lambda: afollow(plan()))

        call.run = partial(answering, call.run)
        result = yield from self._warden.around(call)
        if call.failure:
            # It has caught the interrupt by which a step inside it was held.
            raise call.failure
        return result

    def _reused(self, call: StepCall, recorded: RecordedTask, likeness: Likeness) -> Any:
        stored = recorded.stored
        if recorded.is_finished and stored.questions and stored.answers:
            self._stock.answer_to(recorded.name, stored.questions[-1].value)
            call.note_question(stored.questions[-1], stored.answers)
        return stand_ins.task_result(recorded, call, likeness)

    def _stop_as_recorded(self, call: StepCall, recorded: RecordedTask) -> None:
        """The original got no result from this input either. Its question is asked again."""
        stored = recorded.stored
        if stored.questions and not (stored.has_failed or stored.answers or recorded.subgraphs):
            own = question_id(call.task.own_namespace, 0)
            raise GraphInterrupt([Interrupt(stored.questions[-1].value, id=own)])
        if not self._is_last_turn:
            self._stop(call)

    def _is_behind_breakpoint(self, call: StepCall) -> bool:
        """Where the original was never let through, the fork is not."""
        names, node = self._breakpoints[call.task.loop], call.task.name
        return (names == "*" or node in names) and self._stock.was_left_undone(node)

    def _require_leave(self, call: StepCall, effects: list[Effect]) -> Plan[None]:
        for effect in effects:
            if effect.id in self._leave.allowed:
                continue
            if self._leave.allows(effect):
                yield self._leave.remember(effect.id)
            else:
                self.held[effect.id] = effect
        if any(effect.id in self.held for effect in effects):
            self._stop(call)

    def _answer(self, call: StepCall, question: Any, number: int) -> list[Any]:
        own, node = step_key(_id_of(call), number), call.task.name
        if own in self._leave.answers:
            return [self._leave.answers[own]]
        found = self._stock.answer_to(node, question)
        if not (found or self._stock.was_left_open(node, question)):
            self.held[own] = Effect(own, "question", call.name, question)
        return found

    @staticmethod
    def _stop(call: StepCall) -> NoReturn:
        stop = GraphInterrupt()
        for one in call.chain():
            one.failure = stop
        raise stop


def _id_of(call: StepCall, tool_call_id: str | None = None) -> str:
    """The same each time that the fork comes to this step, or to that call of its node."""
    own = call.kind == "tool" and (call.tool_call_id or (call.name, call.arguments))
    return step_key(call.task.id, tool_call_id or own)


def _is_stored(call: StepCall) -> bool:
    return all(one.task.is_stored for one in call.chain())
