"""Replay a run from a past step, then fork it there."""

import sys
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph

sys.path.insert(0, str(Path(__file__).parents[1]))
from demo_support import Demo, check, new_thread, start

ran = []


class State(TypedDict):
    n: int


def a(state: State) -> State:
    ran.append("a")
    return {"n": state["n"] + 1}


def b(state: State) -> State:
    ran.append("b")
    return {"n": state["n"] + 10}


def main(demo: Demo) -> None:
    builder = StateGraph(State).add_sequence([a, b]).add_edge(START, "a")
    graph, thread = builder.compile(checkpointer=demo.saver), new_thread("travel")

    def run(state: State | None, config: dict, expected: int, nodes: list[str]) -> None:
        ran.clear()
        n = graph.invoke(state, config)["n"]
        check((n, ran) == (expected, nodes), f"n = {n} after running {' and '.join(ran)}")

    demo.phase("Run from n = 0")
    run({"n": 0}, thread, 11, ["a", "b"])
    history = list(graph.get_state_history(thread))
    before_b = next(state.config for state in history if state.next == ("b",))

    demo.phase("Replay from before b")
    run(None, before_b, 11, ["b"])

    demo.phase("Fork there with n = 100")
    run(None, graph.update_state(before_b, {"n": 100}), 110, ["b"])

    demo.phase("The first history is intact")
    again = [graph.get_state(state.config) for state in history]
    check(again == history, f"n was {[state.values.get('n') for state in reversed(again)]}")


if __name__ == "__main__":
    with start(__doc__) as demo:
        main(demo)
