"""LangGraph's Agent Server on this saver, driven through its SDK."""

import asyncio
import sys
import time
from pathlib import Path
from uuid import uuid4

from langgraph_sdk.client import SyncLangGraphClient

from langgraph_aerospike import AerospikeSaver, AerospikeStore, TimeTravel

sys.path.insert(0, str(Path(__file__).parents[1]))
from agent_server import agent_server
from demo_support import Demo, check, start
from desk import builder


def said(text: str) -> dict:
    return {"messages": [{"role": "user", "content": text}]}


def texts(values: dict) -> list[str]:
    return [message["content"] for message in values["messages"]]


def config_of(thread_id: str) -> dict:
    return {"configurable": {"thread_id": thread_id}}


def stored(saver: AerospikeSaver, thread_id: str) -> list[str]:
    """Read a conversation from the saver, without the server."""
    state = builder.compile(checkpointer=saver).get_state(config_of(thread_id))
    return [message.content for message in state.values.get("messages", [])]


def main(demo: Demo, client: SyncLangGraphClient) -> None:
    saver, graph = demo.saver, builder.compile(checkpointer=demo.saver)
    greeting = ["hello", "You said: hello"]

    demo.phase("A run")
    thread = client.threads.create()["thread_id"]
    answer = client.runs.wait(thread, "desk", input=said("hello"))
    check(texts(answer) == stored(saver, thread) == greeting, "the saver has the server's answer")

    demo.phase("An approval")
    (question,) = client.runs.wait(thread, "desk", input=said("refund ORD-1"))["__interrupt__"]
    waiting = [info.thread_id for info in saver.threads(interrupted=True)]
    check(thread in waiting, f"the thread waits for an answer to: {question['value']}")
    answer = client.runs.wait(thread, "desk", command={"resume": True})
    check(texts(answer)[-1] == "Refunded ORD-1.", "after a yes, the order is refunded")

    demo.phase("History")
    history = client.threads.get_history(thread)
    steps = [entry.step for entry in TimeTravel(graph).log(config_of(thread))]
    check([s["metadata"]["step"] for s in history] == steps, f"both list the steps {steps}")

    demo.phase("A fork, with another order")
    asked = next(state for state in history if state["next"] == ["reply"])
    correction = {**asked["values"]["messages"][-1], "content": "refund ORD-2"}
    fork = client.threads.update_state(
        thread, {"messages": [correction]}, as_node="__start__", checkpoint=asked["checkpoint"]
    )
    client.runs.wait(thread, "desk", checkpoint=fork["checkpoint"])
    client.runs.wait(thread, "desk", command={"resume": True})
    forked = [*greeting, "refund ORD-2", "Refunded ORD-2."]
    check(stored(saver, thread) == forked, "the fork refunds ORD-2")
    original = client.threads.get_state(thread, checkpoint=history[0]["checkpoint"])
    check(original["values"] == history[0]["values"], "the first branch is as it was")

    demo.phase("A copy")
    copy = client.threads.copy(thread)["thread_id"]
    client.runs.wait(copy, "desk", input=said("bye"))
    check(stored(saver, copy) == [*forked, "bye", "You said: bye"], "the copy goes on")
    check(stored(saver, thread) == forked, "the original does not")

    demo.phase("A rollback")
    client.runs.create(thread, "desk", input=said("wait"))
    wait_until(lambda: "wait" in stored(saver, thread), "a slow run has saved its input")
    answer = client.runs.wait(thread, "desk", input=said("no"), multitask_strategy="rollback")
    expected = [*forked, "no", "You said: no"]
    check(texts(answer) == stored(saver, thread) == expected, "the next run has taken its place")

    demo.phase("A deletion")
    client.threads.delete(copy)
    check(saver.get_tuple(config_of(copy)) is None, "the copy is gone from the saver")

    demo.phase("A thread that began outside the server")
    outside = str(uuid4())
    asyncio.run(graph.ainvoke(said("hello"), config_of(outside)))
    client.threads.create(thread_id=outside, graph_id="desk")
    answer = client.runs.wait(outside, "desk", input=said("inside"))
    check(texts(answer) == [*greeting, "inside", "You said: inside"], "it goes on in the server")
    asyncio.run(graph.ainvoke(said("outside"), config_of(outside)))
    state = client.threads.get_state(outside)
    check(texts(state["values"])[4:] == ["outside", "You said: outside"], "and outside it again")

    demo.phase("Memories")
    user = uuid4().hex[:6]
    client.runs.wait(thread, "desk", input=said(f"remember {user} likes tea"))
    client.store.put_item(["users", user], "pet", {"text": "has a dog,"})
    answer = client.runs.wait(outside, "desk", input=said(f"recall {user}"))
    check(texts(answer)[-1] == "has a dog, likes tea", "another thread recalls both")
    found = client.store.search_items(["users", user], filter={"text": "likes tea"})["items"]
    check([item["key"] for item in found] == ["note"], "the SDK finds what the run stored")
    client.store.delete_item(["users", user], "note")
    with AerospikeStore.from_conn_string(demo.url, prefix=demo.prefix) as store:
        check([m.key for m in store.search(("users", user))] == ["pet"], "the store has the rest")

    print(f"\nTo see both branches:\n  {demo.command('log', thread)}")


def wait_until(holds, claim: str) -> None:
    deadline = time.monotonic() + 30
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.1)
    check(holds(), claim)


if __name__ == "__main__":
    with start(__doc__) as demo:
        if demo.url == "embedded://":
            sys.exit("The server cannot see this process's memory. Use embedded:///demo.db.")
        with agent_server(Path(__file__).parent, demo.url, demo.prefix) as client:
            main(demo, client)
