"""A run whose every checkpoint can be checked."""

from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, StateGraph

from tests.support.graphs import extend, noise, on


class Ledger(TypedDict, total=False):
    n: int
    until: int
    cargo: bytes
    seen: Annotated[list, DeltaChannel(extend, snapshot_frequency=17)]


def cargo_at(n):
    """A chunked value that shares chunks with earlier ones, also with pruned ones."""
    return noise(20_000) + noise(20_000, 1 + n % 5) + noise(5_000, 10 + n)


def ledger(saver):
    def step(state):
        n = state.get("n", 0) + 1
        return {"n": n, "cargo": cargo_at(n), "seen": [n]}

    builder = StateGraph(Ledger).add_node("step", step).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda s: "step" if s["n"] < s["until"] else END)
    return builder.compile(checkpointer=saver)


def assert_whole(values):
    n = values.get("n", 0)
    assert values["seen"] == list(range(1, n + 1))
    assert values.get("cargo") == (cargo_at(n) if n else None)
    return n


def check_history(saver, thread_id):
    """Check every checkpoint of a ledger, and return their counts, newest first."""
    return [assert_whole(state.values) for state in ledger(saver).get_state_history(on(thread_id))]


def run_ledger(saver, thread_id, until):
    """Start or resume a ledger, and run it to its end."""
    graph, config = ledger(saver), on(thread_id)
    if saver.get_tuple(config):
        state = graph.invoke(None, config, durability="sync")
        if state["n"] >= until:
            return assert_whole(state)
    return assert_whole(graph.invoke({"until": until}, config, durability="sync"))
