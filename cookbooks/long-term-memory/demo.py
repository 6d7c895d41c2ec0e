"""An assistant recalls in one thread what it was told in another, by meaning."""

import sys
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime

from langgraph_aerospike import AerospikeStore

sys.path.insert(0, str(Path(__file__).parents[1]))
from demo_support import Demo, check, new_thread, start
from minilm import DIMS, MiniLM

FACTS = {
    "Which foods are unsafe for me?": "I am allergic to peanuts.",
    "What pet do I have?": "Our beagle is called Biscuit.",
    "When should the courier come?": "Parcels are best delivered after six in the evening.",
}


@dataclass
class Customer:
    user_id: str


def assistant(state: MessagesState, runtime: Runtime[Customer]) -> dict:
    """Stands in for a model with two tools: it remembers statements, and looks questions up."""
    said, memories = state["messages"][-1].content, ("users", runtime.context.user_id, "memories")
    if not said.endswith("?"):
        runtime.store.put(memories, str(uuid4()), {"text": said})
        return {"messages": [("ai", "Noted.")]}
    found = runtime.store.search(memories, query=said, limit=1)
    answer = f"You told me: {found[0].value['text']}" if found else "You have not told me."
    return {"messages": [("ai", answer)]}


builder = StateGraph(MessagesState, Customer).add_node(assistant).add_edge(START, "assistant")


def main(demo: Demo) -> None:
    index = {"dims": DIMS, "embed": MiniLM(), "fields": ["text"]}
    customer, stranger = (f"c{uuid4().hex[:6]}" for _ in range(2))

    def chat(store: AerospikeStore, user_id: str, lines: list[str]) -> list[str]:
        graph = builder.compile(checkpointer=demo.saver, store=store)
        config, answers = {**new_thread("chat"), "metadata": {"user_id": user_id}}, []
        for line in lines:
            state = graph.invoke({"messages": [line]}, config, context=Customer(user_id))
            answers.append(state["messages"][-1].content)
            print(f"  > {line}\n  {answers[-1]}")
        return answers

    demo.phase("One thread")
    with AerospikeStore.from_conn_string(demo.url, prefix=demo.prefix, index=index) as store:
        chat(store, customer, list(FACTS.values()))

    with AerospikeStore.from_conn_string(demo.url, prefix=demo.prefix, index=index) as store:
        demo.phase("Another thread, as on another day")
        answers = chat(store, customer, list(FACTS))
        expected = [f"You told me: {fact}" for fact in FACTS.values()]
        check(answers == expected, "each question finds its memory")

        demo.phase("Another customer")
        answers = chat(store, stranger, ["What pet do I have?"])
        check(answers == ["You have not told me."], "customers share no memories")

        demo.phase("Erasing the first customer")
        threads = demo.saver.delete_threads(filter={"user_id": customer}).threads
        memories = store.delete_namespace(("users", customer))
        check((len(threads), memories) == (2, 3), "two threads and three memories are deleted")
        check(store.search(("users", customer)) == [], "nothing is left to recall")


if __name__ == "__main__":
    with start(__doc__) as demo:
        if demo.url == "embedded://":
            sys.exit("A second connection cannot see this one's memory. Use embedded:///demo.db.")
        main(demo)
