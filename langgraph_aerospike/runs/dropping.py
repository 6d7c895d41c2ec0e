"""Dropping what is due before new input, without losing what was done.

LangGraph would discard the results of a step's finished tasks with the step. And a provider refuses
a conversation in which a tool call has no result.
"""

from collections.abc import Iterator, Mapping
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import END, START

from langgraph_aerospike.checkpoints import JournalEntry
from langgraph_aerospike.compat import NO_TASK
from langgraph_aerospike.runs.model import stored_tasks, updates_in
from langgraph_aerospike.runs.warden import as_result
from langgraph_aerospike.runtime import Plan, Wait
from langgraph_aerospike.saver import AerospikeSaver

NOT_RUN = "This call was dropped before it had a result, because a new message came."

_Write = tuple[str, Any]


def drop_due(
    graph: Any,
    saver: AerospikeSaver,
    config: RunnableConfig,
    head: CheckpointTuple,
    journal: Mapping[str, JournalEntry],
) -> Plan[None]:
    """Close the head's step. What else is to be kept is written for the run to apply first."""
    if not hasattr(graph, "builder"):
        # An `@entrypoint`'s calls stand alone, and its state is only what one returned.
        return

    def update(values: Any, node: str) -> Wait:
        return Wait.either(graph.update_state, graph.aupdate_state, config, values, node)

    waiting_input = head.checkpoint["channel_values"].get(START)
    if waiting_input is not None and not stored_tasks(head.pending_writes):
        yield update(waiting_input, START)
    closed = yield update(None, END)
    state = yield Wait.either(graph.get_state, graph.aget_state, config)
    done = [entry.facts for entry in journal.values() if entry.state == "done"]
    nodes = (facts for facts in done if facts["kind"] == "node" and facts["is_root"])
    writes = [write for facts in nodes for write in updates_in(facts["result"])]
    values = state.values if isinstance(state.values, dict) else {"__root__": state.values}
    for channel, value in values.items():
        if isinstance(value, list) and channel in graph.channels:
            later = (
                one for c, some in writes if c == channel and type(some) is list for one in some
            )
            writes += _closing(graph, channel, [*value, *later], done)
    if writes := [write for write in writes if write[0] in graph.channels]:
        at: RunnableConfig = {"configurable": {**config["configurable"], **closed["configurable"]}}
        yield Wait.either(saver.put_writes, saver.aput_writes, at, writes, NO_TASK)


def _closing(
    graph: Any, channel: str, messages: list[Any], done: list[Mapping[str, Any]]
) -> list[_Write]:
    """Return the writes that give each of the last message's tool calls a result."""
    results = {facts["tool_call_id"]: facts["result"] for facts in done if facts["kind"] == "tool"}
    added: list[Any] = []
    others: list[_Write] = []
    for call in _unanswered(messages):
        name, call_id = call["name"], call["id"]
        if call_id not in results:
            added.append(ToolMessage(NOT_RUN, tool_call_id=call_id, name=name, status="error"))
        elif isinstance(result := as_result("tool", name, call_id, results[call_id]), ToolMessage):
            added.append(result)
        else:
            for written, value in updates_in(result):
                added += value if written == channel else []
                others += [(written, value)] * (written != channel)
    for message in added:
        if isinstance(message, ToolMessage):
            message.id = message.id or str(uuid4())
    replaces = isinstance(graph.channels[channel], LastValue)
    return [(channel, messages + added if replaces else added), *others] if added else others


def _unanswered(messages: list[Any]) -> Iterator[Any]:
    answered = set()
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            yield from (call for call in message.tool_calls if call["id"] not in answered)
            return
        else:
            return
