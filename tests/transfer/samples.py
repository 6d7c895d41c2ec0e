"""Threads that are hard to move."""

from dataclasses import replace
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.support.graphs import (
    Log,
    appending,
    chain,
    chat,
    on,
    put,
    say,
)


class Items(TypedDict):
    items: Annotated[list, appending()]


def busy_graph(saver):
    """Eight parallel nodes on a DeltaChannel, one of which asks from inside a subgraph."""
    inner = chain(Log, None, ask=lambda state: {"log": [interrupt("ok?")]})
    builder = StateGraph(Items)
    for n in range(8):
        work = (
            (lambda _: {"items": inner.invoke({})["log"]})
            if n == 3
            else (lambda _, n=n: {"items": [n]})
        )
        builder.add_node(f"node{n}", work).add_edge(START, f"node{n}")
    return builder.compile(checkpointer=saver)


def fill(saver):
    graph = busy_graph(saver)
    for value in ({"items": ["first"]}, Command(resume="yes"), {"items": ["second"]}):
        graph.invoke(value, on("paused", user_id="c1"), durability="sync")
    graph = chat(saver)
    say(graph, on("forked"), "one", "two")
    say(graph, list(graph.get_state_history(on("forked")))[3].config, "2")
    saver.put_writes(
        put(saver, on("wide", checkpoint_ns="")), [("n", n) for n in range(12)], "task"
    )


def everything(saver):
    threads = saver.threads()
    return [(replace(t, expires_at=None), list(saver.list(on(t.thread_id)))) for t in threads]
