"""Open the viewer on what the demos store, with the support agent as its graph."""

import subprocess
import sys
from pathlib import Path

from langgraph_aerospike import AerospikeStore, TimeTravel
from langgraph_aerospike.cli.app import main as command

COOKBOOKS = Path(__file__).parents[1]
sys.path[:0] = [str(COOKBOOKS), str(COOKBOOKS / "support-desk")]
import agent  # noqa: E402
from demo_support import Demo, start  # noqa: E402

LAST_THREAD = {"configurable": {"thread_id": "chat-wrong-refund", "user_id": "c100"}}
MEMORIES = {
    ("users", "c100"): {"contact": {"text": "Prefers email to calls."}, "plan": {"tier": "plus"}},
    ("users", "c200"): {"delivery": {"text": "Leave parcels with the neighbour."}},
}


def run_demos(demo: Demo) -> None:
    for name in ("agent-path-correction", "support-desk"):
        print(f"Running the {name} demo.")
        words = [COOKBOOKS / name / "demo.py", "--url", demo.url, "--prefix", demo.prefix]
        subprocess.run([sys.executable, *words], stdout=subprocess.DEVNULL, check=True)


def add_things_to_try(demo: Demo) -> None:
    """Leave memories, a question to answer, and a chat with two branches."""
    with AerospikeStore.from_conn_string(demo.url, prefix=demo.prefix) as store:
        for namespace, memories in MEMORIES.items():
            for key, value in memories.items():
                store.put(namespace, key, value)
    saver, graph = demo.saver, agent.build(demo.saver)

    def say(text: str, config: dict) -> dict:
        return graph.invoke({"messages": [("user", text)]}, config)

    waiting = {"configurable": {"thread_id": "chat-keyboard", "user_id": "c200"}}
    say("Two keys of my keyboard are stuck. Can I have my money back?", waiting)
    saver.update_thread("chat-keyboard", metadata={"title": "Stuck keys"})

    say("Hello", LAST_THREAD)
    greeted = graph.get_state(LAST_THREAD).config
    asked = say(
        "The keyboard is fine, but the headphones are broken. Please refund them.", LAST_THREAD
    )
    graph.invoke(agent.approval_of(asked), LAST_THREAD)
    asked = say("The headphones are broken. Please refund them.", TimeTravel(graph).fork(greeted))
    graph.invoke(agent.approval_of(asked), LAST_THREAD)
    saver.update_thread("chat-wrong-refund", metadata={"title": "Refund for the wrong order"})
    saver.pin("chat-wrong-refund")


if __name__ == "__main__":
    with start(__doc__, passes_on="the ui command") as demo:
        if demo.saver.get_tuple(LAST_THREAD) is None:
            run_demos(demo)
            add_things_to_try(demo)
    options = ["--url", demo.url, "--prefix", demo.prefix, "--graph", f"{agent.__file__}:graph"]
    options += ["--open"] if demo.pauses else []
    command(["ui", *options, "--writable", *demo.other_options])
