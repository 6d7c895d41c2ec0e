"""Making sure that interception works with the installed LangGraph, before it is relied on."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypedDict

from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from langsmith import tracing_context

from langgraph_aerospike import compat
from langgraph_aerospike.runs import interception
from langgraph_aerospike.runs.interception import OVERSEER, StepCall
from langgraph_aerospike.runs.task_view import TaskView
from langgraph_aerospike.runtime import Plan

_FACTS = [name for name, member in vars(TaskView).items() if isinstance(member, property)]


class _Probed(TypedDict):
    """The state of the sample graph."""

    answer: str


class _Probe:
    """Reads all that an overseer can, and answers the sample tool's question."""

    def __init__(self) -> None:
        self.seen: list[str] = []

    def on_task(self, task: TaskView) -> bool:
        for name in _FACTS:
            getattr(task, name)
        task.untracked(["answer"])
        task.require_checkpoint_future()
        return True

    def around(self, call: StepCall) -> Plan[Any]:
        self.seen.append(call.kind)
        if call.config["configurable"].get(compat.TASK_ID) != call.task.id:
            raise LookupError(compat.TASK_ID)
        config = (
            call.with_own_answers(["yes", *call.answers]) if call.kind == "tool" else call.config
        )
        interception.rewind(config)
        return (yield call.run(config))


@cache
def install() -> None:
    """Raise if a private name has gone. Otherwise a run could go unguarded without a word."""
    try:
        interception.wrap_langgraph()
        # Another OS thread has no event loop, and none of a calling step's context.
        with ThreadPoolExecutor(1) as pool:
            works = pool.submit(_probe).result()
    except Exception as error:
        raise compat.renamed("Guarding or replaying a run", f"all it needs ({error!r})") from error
    if not works:
        raise compat.renamed("Guarding or replaying a run", "one way for all tasks and tools")


def _probe() -> bool:
    tool = StructuredTool.from_function(lambda: interrupt("?"), name="ask", description="Asks.")
    asking = task(lambda: tool.invoke({}))

    def ask(state: _Probed) -> _Probed:
        return {"answer": asking().result()}

    async def aask(state: _Probed) -> _Probed:
        return {"answer": await tool.arun({})}

    outcomes = []
    for node in (ask, aask):
        builder = StateGraph(_Probed).add_node("ask", node).add_edge(START, "ask")
        graph, probe = builder.compile(checkpointer=InMemorySaver()), _Probe()
        config = interception.merged_config(graph, {"configurable": {"thread_id": "probe"}})
        config["configurable"][OVERSEER] = probe
        given: _Probed = {"answer": ""}
        with tracing_context(enabled=False):
            run: Any = (graph.invoke if node is ask else graph.ainvoke)(given, config)
            outcomes.append((run if node is ask else asyncio.run(run), probe.seen))
    answered = {"answer": "yes"}
    return outcomes == [(answered, ["node", "task", "tool"]), (answered, ["node", "tool"])]
