"""Giving a step its recorded result, or its recorded answers."""

from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import TASKS
from langgraph.constants import END
from langgraph.errors import GraphInterrupt
from langgraph.func import entrypoint
from langgraph.types import Command

from langgraph_aerospike import compat
from langgraph_aerospike.runs import StepCall, answers_in, question_id, rewind
from langgraph_aerospike.runtime import Plan, Wait
from langgraph_aerospike.timetravel.replay.likeness import Likeness
from langgraph_aerospike.timetravel.replay.reach import may_redirect
from langgraph_aerospike.timetravel.replay.recording import RecordedCall, RecordedTask

_Write = tuple[str, Any]

Answerer = Callable[[Any, int], list[Any]]
"""Takes a question and how many came before it. It returns the answer in a list, if it has one."""


class RecordedError(RuntimeError):
    """Stands in for what a step raised, of which only the text is stored."""


def task_result(
    recorded: RecordedTask, call: StepCall, likeness: Likeness, gotos: list[Any] | None = None
) -> Any:
    """Return what the node or the `@task` returned. Its edges and routers then run as usual."""
    if not recorded.is_finished:
        raise RecordedError(recorded.error)
    updates = [(channel, likeness.in_new_ids(value)) for channel, value in recorded.updates]
    if call.kind == "task":
        return updates[0][1]
    if call.task.is_entrypoint:
        return entrypoint.final(value=dict(updates)[END], save=dict(updates)[compat.PREVIOUS])
    if gotos is None:
        call.task.amend = partial(_with_gotos, recorded, call, likeness)
    return Command(update=updates, goto=gotos or ())


def call_result(recorded: RecordedCall, call: StepCall, likeness: Likeness) -> Any:
    message = likeness.in_new_ids(recorded.message)
    if call.tool_call_id is None:
        return message.content
    return message.model_copy(update={"tool_call_id": call.tool_call_id})


def answered(
    call: StepCall, run: Callable[[RunnableConfig], Wait], config: RunnableConfig, to: Answerer
) -> Plan[Any]:
    """Run a step. Where a question of its own has an answer, run it again, as a resume would."""
    answers, last = answers_in(config), None
    while True:
        try:
            result = yield run(config)
        except GraphInterrupt as asked:
            own = {question_id(call.task.own_namespace, n) for n in (0, len(answers))}
            questions = [q for q in (asked.args and asked.args[0]) or () if q.id in own]
            # A tool's question passes through its node as well.
            is_new, asked.is_seen = not hasattr(asked, "is_seen"), True  # type: ignore[attr-defined]
            if not (is_new and questions and (found := to(questions[0].value, len(answers)))):
                raise
            answers += found
            last = questions[0]
            rewind(config)
        else:
            if last and (call.kind != "tool" or call.is_only_call):
                call.note_question(last, answers)
            return result


def _with_gotos(
    recorded: RecordedTask, call: StepCall, likeness: Likeness, writes: list[_Write]
) -> list[_Write]:
    """Add the routes that the node chose itself, which the store does not mark.

    They are those that today's edges and routers do not explain. A node that has no way to choose
    gets none, so that an edge that was removed is noticed.
    """
    left, todays = ([w for w in ws if _is_route(w)] for ws in (recorded.stored.outputs, writes))
    declared, routed = compat.declared_routes(call.task.node)
    if not (left and (declared or may_redirect(call.body))):
        return writes
    is_rerouted = False
    # A node's own choice is written first.
    for route in reversed(todays):
        alike = [
            n for n, old in enumerate(left) if old[0] == route[0] and likeness.holds(old, route)
        ]
        is_rerouted |= not alike
        if alike:
            del left[alike[-1]]
    gotos = [
        (channel, likeness.in_new_ids(value))
        for channel, value in left
        if (trigger := compat.TRIGGER + value.node if channel == TASKS else channel) in declared
        or not (is_rerouted and (routed is None or trigger in routed))
    ]
    return [*(write for write in writes if not _is_route(write)), *gotos, *todays]


def _is_route(write: _Write) -> bool:
    return write[0] == TASKS or write[0].startswith(compat.TRIGGER)
