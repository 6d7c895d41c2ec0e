"""A refund becomes a replacement, by forking a saved run where the order was already known."""

import sys
from collections import Counter
from pathlib import Path
from typing import TypedDict

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph import START, StateGraph

from langgraph_aerospike import AerospikeSaver, Branch, TimeTravel

sys.path.insert(0, str(Path(__file__).parents[1]))
from demo_support import Demo, check, new_thread, start
from later_turns import correct_an_early_turn

CATALOGUE = {"headphones": "ORD-10482", "keyboard": "ORD-10517", "monitor": "ORD-10533"}
FIRST_REQUEST = "My headphones arrived broken. I would like a refund."
CORRECTION = "On second thought, please send a replacement instead."
calls = Counter()


class Ticket(TypedDict, total=False):
    request: str
    order_id: str | None
    intent: str
    resolution: str


def identify_order(ticket: Ticket) -> Ticket:
    calls["identify_order"] += 1
    named = (order for product, order in CATALOGUE.items() if product in ticket["request"].lower())
    return {"order_id": next(named, None)}


def classify(ticket: Ticket) -> Ticket:
    return {"intent": "replacement" if "replace" in ticket["request"].lower() else "refund"}


def resolve(ticket: Ticket) -> Ticket:
    if ticket["order_id"] is None:
        return {"resolution": "Cannot find the order"}
    return {
        "resolution": f"{ticket['intent'].capitalize()} selected for order {ticket['order_id']}"
    }


def three_steps() -> StateGraph:
    builder = StateGraph(Ticket).add_sequence([identify_order, classify, resolve])
    return builder.add_edge(START, "identify_order")


def state_of(saved: CheckpointTuple) -> Ticket:
    return saved.checkpoint["channel_values"]


def short_id(saved: CheckpointTuple) -> str:
    return saved.checkpoint["id"][-12:]


def saved_after(saved: CheckpointTuple) -> str:
    milestones = {
        "resolution": "decision selected",
        "intent": "intent classified",
        "order_id": "order identified",
        "request": "request received",
    }
    return next(
        (name for key, name in milestones.items() if key in state_of(saved)), "thread start"
    )


def print_table(rows: list[CheckpointTuple]) -> None:
    line = "{:<3} {:<12}  {:<17}  {:<9}  {:<6}  {}"
    print(line.format("seq", "checkpoint", "saved after", "order_id", "intent", "resolution"))
    for seq, row in enumerate(rows, 1):
        fields = (state_of(row).get(key) or "-" for key in ("order_id", "intent", "resolution"))
        print(line.format(seq, short_id(row), saved_after(row), *fields))


def print_handoff(saver: AerospikeSaver, old_tip: dict, new_tip: dict) -> None:
    old, new = (state_of(saver.get_tuple(tip)) for tip in (old_tip, new_tip))
    print(f"First request:  {old['request']}")
    print(f"First decision: {old['resolution']}")
    print(f"Correction:     {new['request']}")
    print(f"Reused order:   {new['order_id']}")
    print(f"Outcome:        {new['resolution']}")


def print_branches(demo: Demo, travel: TimeTravel, thread_id: str) -> list[Branch]:
    branches = travel.branches(thread_id)
    print(f"\nThe thread's branches:\n{branches[0].fork_point}")
    for branch in branches:
        outcome = state_of(demo.saver.get_tuple(branch.config))["resolution"]
        joint = "`--" if branch is branches[-1] else "|--"
        print(f"{joint} {branch.ref}  {outcome}{' (head)' * branch.is_head}")
    return branches


def print_suggestions(demo: Demo, thread_id: str, branches: list[Branch]) -> None:
    print("\nTry:")
    print(demo.command("log", thread_id))
    print(demo.command("diff", branches[-1].ref, branches[0].ref))
    print("\nOr see the two branches side by side, in a browser:")
    print(demo.command("ui", branches[-1].ref, branches[0].ref, "--open"))


def main(demo: Demo) -> None:
    saver, thread = demo.saver, new_thread("ticket")
    graph = three_steps().compile(checkpointer=saver)

    demo.phase("The customer asks for a refund")
    print(f"Customer: {FIRST_REQUEST}")
    first = graph.invoke({"request": FIRST_REQUEST}, thread)
    print(f"Agent:    {first['resolution']}")
    rows = list(saver.list(thread))[::-1]
    check(first["resolution"] == "Refund selected for order ORD-10482", "the refund is selected")
    check(len(rows) == 5, f"{len(rows)} checkpoints are saved")

    demo.phase("They change their mind, and name no product")
    print(f"Customer: {CORRECTION}")
    fresh = graph.invoke({"request": CORRECTION}, new_thread("fresh"))
    print(f"Agent:    {fresh['resolution']}")
    check(fresh["order_id"] is None, "a fresh run cannot find the order")

    demo.phase("Find the point to reuse, with saver.list() and get_tuple()")
    print_table(rows)
    seq, row = next(
        (seq, row)
        for seq, row in enumerate(rows, 1)
        if state_of(row).get("order_id") and not state_of(row).get("resolution")
    )
    reuse = saver.get_tuple(row.config)
    check(seq == 3, f"row {seq} is the earliest with an order and no resolution")
    check(reuse == row, f"get_tuple() loads it, with order {state_of(reuse)['order_id']}")

    demo.phase(f"Fork at row {seq} with the new request")
    calls_before = calls["identify_order"]
    # New input to invoke() would start again at identify_order. An update goes on from here.
    fork = graph.update_state(reuse.config, {"request": CORRECTION}, as_node="identify_order")
    second = graph.invoke(None, fork)
    print(f"Agent:    {second['resolution']}")
    reruns = calls["identify_order"] - calls_before
    children = [short_id(c) for c in saver.list(thread) if c.parent_config == reuse.config]
    check(second["resolution"] == "Replacement selected for order ORD-10482", "it is a replacement")
    check(reruns == 0, f"identify_order ran {reruns} more times")
    check(len(children) == 2, f"row {seq} has {len(children)} children: {', '.join(children)}")

    demo.phase("A handoff note, from the two stored branches")
    print_handoff(saver, rows[-1].config, thread)
    check(
        [saver.get_tuple(old.config) for old in rows[3:]] == rows[3:], "rows 4 and 5 are unchanged"
    )
    thread_id = thread["configurable"]["thread_id"]
    branches = print_branches(demo, TimeTravel(graph), thread_id)
    correct_an_early_turn(demo, three_steps(), thread)
    print_suggestions(demo, thread_id, branches)


if __name__ == "__main__":
    with start(__doc__) as demo:
        main(demo)
