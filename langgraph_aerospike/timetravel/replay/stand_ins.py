"""Giving a step its recorded result, or its recorded answers."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import TASKS
from langgraph.constants import END
from langgraph.errors import GraphInterrupt
from langgraph.func import entrypoint
from langgraph.types import Command

from langgraph_aerospike import compat
from langgraph_aerospike.compat import field_of
from langgraph_aerospike.runs import StepCall, answers_in, question_id, rewind
from langgraph_aerospike.runtime import Plan, Wait
from langgraph_aerospike.timetravel.chat.messages import MAIN_CHANNEL, as_message
from langgraph_aerospike.timetravel.replay.calls import RecordedCall
from langgraph_aerospike.timetravel.replay.likeness import Likeness
from langgraph_aerospike.timetravel.replay.reach import may_redirect
from langgraph_aerospike.timetravel.replay.recording import RecordedTask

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
    if call.is_tool_node and any(
        type(v) is list and len(v) > len(recorded.calls) for _, v in updates
    ):
        updates = with_todays_history(updates, recorded.step.values, call.task.state)
    if call.kind == "task":
        return updates[0][1]
    if call.task.is_entrypoint:
        return entrypoint.final(value=dict(updates)[END], save=dict(updates)[compat.PREVIOUS])
    if gotos is None:
        call.task.amend = partial(_with_gotos, recorded, call, likeness)
    return Command(update=updates, goto=gotos or ())


def call_result(recorded: RecordedCall, call: StepCall, others: list[_Write]) -> Any:
    """Return what the tool returned, as far as its message and its other writes tell."""
    likeness, task = Likeness(), recorded.task
    if call.tool_call_id is None:
        return _bare(recorded.message.content, call.body)
    likeness.new_ids[recorded.message.tool_call_id] = call.tool_call_id
    if recorded.journaled is not None:
        return likeness.in_new_ids(recorded.journaled)
    if task.subgraphs and task.subgraphs[-1][-1].tasks and task.name != call.task.name:
        # It has left its subgraph, as a handoff does, and so written in the name of that node.
        updates = likeness.in_new_ids([[*write] for write in task.updates])
        state = task.subgraphs[-1][-1].values
        routes = (
            v if c == TASKS else c.removeprefix(compat.TRIGGER)
            for c, v in task.stored.outputs
            if _is_route((c, v))
        )
        update = with_todays_history(updates, state, call.task.state)
        return Command(graph=Command.PARENT, update=dict(update), goto=[*routes])
    message = likeness.in_new_ids(recorded.message)
    if not others:
        return message
    return Command(update={**likeness.in_new_ids(dict(others)), MAIN_CHANNEL: [message]})


def with_todays_history(
    writes: Iterable[Any], then: Mapping[str, Any], now: Mapping[str, Any]
) -> list[_Write]:
    """Where a write repeats messages of its state, have it repeat today's, which are corrected."""

    def updated(channel: str, value: Any) -> Any:
        old, new = then.get(channel), now.get(channel)
        if not (old and all(type(one) is list for one in (value, old, new)) and as_message(old[0])):
            return value
        if Likeness().holds(old, value[: len(old)]):
            return [*Likeness().in_new_ids(new), *value[len(old) :]]
        last_id = field_of(old[-1], "id")
        return [new[-1] if new and last_id and field_of(m, "id") == last_id else m for m in value]

    return [(channel, updated(channel, value)) for channel, value in writes]


def _bare(content: Any, tool: Any) -> Any:
    """A tool's message holds a dict or a list as JSON."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    is_text = getattr(function, "__annotations__", {}).get("return") in (str, "str")
    if isinstance(content, str) and content.startswith(("{", "[")) and not is_text:
        with suppress(json.JSONDecodeError):
            return json.loads(content)
    return content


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
