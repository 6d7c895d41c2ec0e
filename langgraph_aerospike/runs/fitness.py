"""What a deploy would break: where a stored thread no longer fits the graph. Nothing is written."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import ormsgpack
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import StateSnapshot
from pydantic import BaseModel

from langgraph_aerospike import compat, schedules
from langgraph_aerospike.checkpoints import ThreadQuery, Threads
from langgraph_aerospike.errors import ConflictError, SaverError, UnavailableError
from langgraph_aerospike.reports import STATUSES, Misfit, Progress, ThreadInfo
from langgraph_aerospike.runs.bodies import is_prebuilt, is_tool_node, may_bring_tools
from langgraph_aerospike.runs.model import open_question_ids, stored_tasks
from langgraph_aerospike.runtime import Plan, Wait
from langgraph_aerospike.saver import AerospikeSaver, threads_of

_NOT_DONE = frozenset(STATUSES) - {"done"}
_EXT_PYDANTIC_V1, _EXT_KEYWORDS = 4, 2


def check(graph: Any, name: str, saver: AerospikeSaver, progress: Progress | None) -> list[Misfit]:
    threads, misfits = threads_of(saver), []
    found = threads.find(
        ThreadQuery(statuses=_NOT_DONE), None, lambda text: misfits.append(Misfit("", text))
    )
    own = [info for info in found if info.graph in (name, None)]
    for done, info in enumerate(own, 1):
        try:
            reasons = [*_reasons(graph, saver, info)]
        except UnavailableError:
            raise
        except Exception as error:
            reasons = [f"its state no longer loads or validates: {type(error).__name__}: {error}"]
        misfits += [Misfit(info.thread_id, reason) for reason in dict.fromkeys(reasons)]
        if progress:
            progress(done, len(own))
    return misfits


def require_answerable(graph: Any, saver: AerospikeSaver, thread_id: str) -> Plan[None]:
    """LangGraph would take a subgraph that has lost its waiting node for finished."""
    if not any(node.subgraphs for node in graph.nodes.values()):
        return
    look = partial(_missing_inside, graph, saver, thread_id)
    if missing := (yield Wait.blocking(look)):
        raise ConflictError(
            f"Thread {thread_id!r} was to go on with {', '.join(missing)}, which this graph does "
            "not have. Nothing was run. Give the node its name back, or fork the thread."
        )


def _reasons(graph: Any, saver: AerospikeSaver, info: ThreadInfo) -> Iterator[str]:
    config: RunnableConfig = {"configurable": {"thread_id": info.thread_id}}
    if not (head := saver.get_tuple(config)) or (not info.graph and _is_foreign(graph, head)):
        return
    yield from _lost_classes(threads_of(saver), info.thread_id)
    missing = schedules.missing_nodes(graph, head.checkpoint)
    missing += [] if missing else _missing_inside(graph, saver, info.thread_id)
    yield from (f"the node {node!r} is due, and no longer exists" for node in missing)
    # This builds the input of each node that is due.
    state = graph.get_state(compat.lending(saver, config), subgraphs=True)
    schema = getattr(getattr(graph, "builder", None), "state_schema", None)
    if isinstance(schema, type) and issubclass(schema, BaseModel) and state.values:
        schema(**state.values)
    for tool in _missing_tools(graph, state):
        yield f"a call of the tool {tool!r} is due, and that no longer exists"
    answerable = {question.id for task in state.tasks for question in task.interrupts}
    for question in open_question_ids(stored_tasks(head.pending_writes)):
        if missing or question not in answerable:
            yield f"its question {question} could no longer be answered"


def _missing_tools(graph: Any, state: StateSnapshot) -> list[str]:
    """Return the tools that an agent is about to call, and no longer has."""
    due = [graph.nodes[task.name].bound for task in state.tasks]
    toolboxes = [node.bound for node in graph.nodes.values() if is_tool_node(node.bound)]
    is_agents = due and all(is_prebuilt(body) or is_tool_node(body) for body in due)
    # Other nodes than an agent's own may serve a call that no tool does.
    if not is_agents or any(map(may_bring_tools, toolboxes)):
        return []
    messages = compat.field_of(state.values, "messages") or []
    answered = {getattr(message, "tool_call_id", None) for message in messages}
    last = next((m.tool_calls for m in reversed(messages) if isinstance(m, AIMessage)), [])
    known = {name for toolbox in toolboxes for name in toolbox.tools_by_name}
    return [
        call["name"] for call in last if call["id"] not in answered and call["name"] not in known
    ]


def _is_foreign(graph: Any, head: Any) -> bool:
    """Whether another graph wrote a thread that has no owner, going by its name or its nodes."""
    agent = (graph.config or {}).get("metadata", {}).get("lc_agent_name")
    named = head.metadata.get("lc_agent_name")
    return bool(agent and named and named != agent) or schedules.is_foreign(graph, head)


def _missing_inside(graph: Any, saver: AerospikeSaver, thread_id: str) -> list[str]:
    """Name the due nodes that subgraphs lack. LangGraph cannot find one that a tool calls."""

    def within(outer: Any, state: StateSnapshot) -> Iterator[str]:
        for task in state.tasks:
            inner, *_ = outer.nodes[task.name].subgraphs or [None]
            if isinstance(task.state, StateSnapshot) and hasattr(inner, "nodes"):
                saved = saver.get_tuple(task.state.config)
                yield from schedules.missing_nodes(inner, saved.checkpoint) if saved else ()
                yield from within(inner, task.state)

    config = compat.lending(saver, {"configurable": {"thread_id": thread_id}})
    return [*within(graph, graph.get_state(config, subgraphs=True))]


def _lost_classes(threads: Threads, thread_id: str) -> list[str]:
    """The stock serde gives plain data, or an unchecked object, for a class that no longer fits."""
    if not compat.is_unmodified(threads.serde):
        return []
    lost: list[str] = []

    def note(code: int, data: bytes) -> Any:
        fields = ormsgpack.unpackb(data, ext_hook=note, option=ormsgpack.OPT_NON_STR_KEYS)
        built = threads.serde.loads_typed(("msgpack", ormsgpack.packb(ormsgpack.Ext(code, data))))
        if code in (compat.EXT_PYDANTIC_V2, _EXT_PYDANTIC_V1, _EXT_KEYWORDS):
            module, name, keywords = fields[:3]
            try:
                if type(built).__name__ != name:
                    getattr(import_module(module), name)
                    raise TypeError("it is not built from its stored fields")
                if isinstance(built, BaseModel) and not module.startswith("langchain"):
                    type(built)(**keywords)
            except Exception as error:
                lost.append(f"its {module}.{name} no longer loads or validates: {error}")
        return built

    try:
        serde = compat.serde_with_hook(note, pickle_fallback=False)
        threads.using(serde)[thread_id].load("", "", or_stub=False)
    except SaverError:
        # It holds pickles, which the application's own serde has just loaded.
        return lost
    return lost
