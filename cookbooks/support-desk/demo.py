"""A conversation went wrong: find it, see where, correct it there, compare, keep the original."""

import os
import sys
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import agent

from langgraph_aerospike import TimeTravel

sys.path.insert(0, str(Path(__file__).parents[1]))
from demo_support import Demo, check, new_thread, start

COMPLAINT = "The keyboard is fine, but the headphones are broken. Please refund them."
CORRECTION = "Only the headphones are broken."


def main(demo: Demo) -> None:
    saver, graph = demo.saver, agent.build(demo.saver)
    travel, customer = TimeTravel(graph), f"c{uuid4().hex[:4]}"

    demo.phase("The agent refunds the wrong order, and a person approves it")
    config = new_thread("chat")
    config["configurable"]["user_id"] = customer
    for text in ("Hello", COMPLAINT):
        state = graph.invoke({"messages": [("user", text)]}, config)
    print(f"Customer {customer}: {COMPLAINT}")
    print(f"Agent: {graph.invoke(agent.approval_of(state), config)['messages'][-1].text}")
    original = list(saver.list(config))

    demo.phase("Find it, find the step, fork there, run it")
    (thread,) = saver.threads(since=timedelta(days=1), filter={"user_id": customer})
    asked = travel.find(thread.thread_id, lambda s: COMPLAINT in [m.text for m in s["messages"]])
    fixed = f"{thread.thread_id}-fixed"
    fork = travel.fork(asked, {"messages": [("user", CORRECTION)]}, thread_id=fixed)
    (question,) = (state := graph.invoke(None, fork))["__interrupt__"]
    (request,) = question.value["action_requests"]
    check(
        request["args"] == {"order": "ORD-10482"},
        f"the fork asks for approval of {request['args']}",
    )
    graph.invoke(agent.approval_of(state), fork)

    demo.phase("Compare the outcomes")
    diff = travel.diff(thread.thread_id, fixed)
    print(f"They diverged at {diff.diverged_at}.")
    for change in diff.changes:
        if text := (change.before or change.after).text:
            print(f"{'original' if change.kind == 'removed' else 'fork':>10}: {text}")
    check(
        list(saver.list(config)) == original,
        f"the original's {len(original)} checkpoints are unchanged",
    )

    print("\nThe same from a shell:")
    name, again = thread.thread_id, f"{thread.thread_id}-again"
    step = f"{name}@{graph.get_state(asked).metadata['step']}"
    code = os.path.relpath(agent.__file__) + ":graph"
    print(demo.command("threads", "--since", "yesterday", "--where", f"user_id={customer}"))
    print(demo.command("log", name))
    print(
        demo.command(
            "fork", step, "--as", again, "--set", f"messages={CORRECTION}", "--run", "--graph", code
        )
    )
    print(demo.command("diff", name, again))
    print(demo.command("pin", name))


if __name__ == "__main__":
    with start(__doc__) as demo:
        main(demo)
