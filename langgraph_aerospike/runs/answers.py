"""Giving each answer to the question that it names, and to no other.

LangGraph hands out a task's answers by their order, and keeps one that made its task fail. So the
guard decides what each step's `interrupt()` returns, and gives each question an id of its own: also
those of tools that share a task, and those of releases that give a whole task one id.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langgraph.errors import GraphInterrupt

from langgraph_aerospike.runs.interception import StepCall, question_id
from langgraph_aerospike.runs.model import StoredTask


def of_task(call: StepCall, stored: StoredTask, given: Mapping[str, Any]) -> list[Any]:
    earlier, scope = stored.answers, call.task.own_namespace
    own = [question_id(scope, n) for n in range(len(earlier) + 1)] if given else []
    for question in stored.questions:
        if question.id in given and question.id in own:
            # After a failure, what is stored includes the answer that the task failed on.
            kept = own.index(question.id) if stored.has_failed else len(earlier)
            return [*earlier[:kept], given[question.id]]
    return [*earlier]


def of_tool(call: StepCall, earlier: list[Any], given: Mapping[str, Any]) -> list[Any]:
    asked = question_id(call.key, len(earlier)) if given else ""
    return [*earlier, given[asked]] if asked in given else [*earlier]


def rename_question(asked: GraphInterrupt, call: StepCall, scope: str, answered: int) -> None:
    """A question from a subgraph inside the step has another id, and stays as it is."""
    own = {question_id(call.task.own_namespace, n) for n in (0, answered)}
    if questions := asked.args and asked.args[0]:
        new_id = question_id(scope, answered)
        asked.args = (tuple(replace(q, id=new_id) if q.id in own else q for q in questions),)
