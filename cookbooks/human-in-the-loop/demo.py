"""A run stops, a person edits or answers it, and another process resumes it."""

import multiprocessing
import operator
import os
import sys
from pathlib import Path
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_aerospike import AerospikeSaver, guard

sys.path.insert(0, str(Path(__file__).parents[1]))
from demo_support import Demo, check, new_thread, start


class Replacing(TypedDict):
    count: int
    seen_by_b: int


class Adding(TypedDict):
    count: Annotated[int, operator.add]
    seen_by_b: int


class Refund(TypedDict):
    amount: int
    outcome: str


def approve(refund: Refund) -> dict:
    approved = interrupt(f"Refund {refund['amount']} euros?")
    return {"outcome": "refunded" if approved else "declined"}


def build(schema: type, saver: AerospikeSaver):
    builder = StateGraph(schema)
    if schema is Refund:
        builder.add_node(approve).add_edge(START, "approve")
        return guard(builder.compile(checkpointer=saver), name="refunds")
    builder.add_node("A", lambda state: {"count": 1}).add_edge(START, "A")
    builder.add_node("B", lambda state: {"seen_by_b": state["count"]}).add_edge("A", "B")
    return guard(builder.compile(checkpointer=saver, interrupt_before=["B"]), name="counter")


def resume(url: str, prefix: str, schema: type, value: Command | None, thread: dict) -> tuple:
    with AerospikeSaver.from_conn_string(url, prefix=prefix) as saver:
        return os.getpid(), build(schema, saver).invoke(value, thread)


def main(demo: Demo) -> None:
    def resume_elsewhere(schema: type, value: Command | None, thread: dict) -> dict:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pid, state = pool.apply(resume, (demo.url, demo.prefix, schema, value, thread))
        check(pid != os.getpid(), f"process {pid} resumed what process {os.getpid()} began")
        return state

    for schema, expected in ((Replacing, 50), (Adding, 51)):
        demo.phase(f"A person sets count to 50 ({schema.__name__.lower()})")
        graph, thread = build(schema, demo.saver), new_thread("edit")
        count = graph.invoke({"count": 0}, thread)["count"]
        check(graph.get_state(thread).next == ("B",), f"the run stopped before B, at count {count}")
        graph.update_state(thread, {"count": 50})
        seen = resume_elsewhere(schema, None, thread)["seen_by_b"]
        check(seen == expected, f"B saw {seen}")

    demo.phase("An approval, with interrupt() and Command(resume=...)")
    thread = new_thread("approval")
    (question,) = build(Refund, demo.saver).invoke({"amount": 40}, thread)["__interrupt__"]
    print(f"Agent: {question.value}")
    outcome = resume_elsewhere(Refund, Command(resume={question.id: True}), thread)["outcome"]
    check(outcome == "refunded", f"after a yes, the outcome is: {outcome}")


if __name__ == "__main__":
    with start(__doc__) as demo:
        if demo.url == "embedded://":
            sys.exit("Another process cannot see this one's memory. Use embedded:///demo.db.")
        main(demo)
