"""The conversation goes on, with real effects. An early turn is corrected, and made live."""

from typing import TypedDict

from demo_support import Demo, check
from langgraph.graph import StateGraph

from langgraph_aerospike import Effect, RebaseReport, TimeTravel, guard

LATER_REQUESTS = [
    "My keyboard has sticky keys. Please sort it out.",
    "The monitor flickers. Please replace it.",
    "And my headphones: a refund after all.",
]
MEANT = "My keyboard has sticky keys. Please replace it."
THINKING = ["identify_order", "classify", "resolve"]
warehouse: list[str] = []


class Decision(TypedDict):
    intent: str
    order_id: str


def carry_out(decision: Decision) -> None:
    """The one step with an effect. It reads only what it acts on, so more of it can be reused."""
    warehouse.append(f"{decision['intent']} for {decision['order_id']}")


def told(effects: list[Effect]) -> list[str]:
    return ["{intent} for {order_id}".format(**effect.arguments) for effect in effects]


def print_report(report: RebaseReport) -> None:
    for label in ("reused", "held", "orphaned"):
        print(f"{label.capitalize() + ':':10}{', '.join(told(getattr(report, label))) or '-'}")


def correct_an_early_turn(demo: Demo, builder: StateGraph, thread: dict) -> None:
    builder.add_node(carry_out).add_edge("resolve", "carry_out")
    graph = guard(builder.compile(checkpointer=demo.saver), name="tickets", repeatable=THINKING)
    travel = TimeTravel(graph)

    demo.phase("The customer goes on, and now each decision is carried out")
    for request in LATER_REQUESTS:
        graph.invoke({"request": request}, thread)
        print(f"Customer: {request}\nSent out: {warehouse[-1]}")

    demo.phase("The keyboard was to be replaced. Correct that turn, with rebase()")
    at = travel.find(thread, lambda state: state["request"] == LATER_REQUESTS[0])
    print_report(held := travel.rebase(at, {"request": MEANT}, live=THINKING))
    check(told(held.held) == ["replacement for ORD-10517"], "the new effect waits for a person")
    check(len(warehouse) == 3, "nothing was sent out")

    demo.phase("A person allows it, and the later turns are carried over")
    print_report(ready := travel.rebase(at, {"request": MEANT}, live=THINKING, allow=held.held))
    check(warehouse[3:] == ["replacement for ORD-10517"], "only the allowed step ran")
    check(told(ready.orphaned) == ["refund for ORD-10517"], "the refund is listed, to be undone")

    demo.phase("Make it the live conversation, with promote()")
    old_head = travel.promote(ready).old_head
    check(travel.find(thread, lambda state: state["request"] == MEANT), "the thread is corrected")
    branches = travel.branches(thread["configurable"]["thread_id"])
    check(old_head in [branch.ref for branch in branches], "its old head stays as a branch")
