"""Graphs made from a seed, with every way to make a node due."""

import random
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.support.graphs import Log, appending, chain, note, on

SENT = {"log": ["sent"]}


class Deltas(TypedDict):
    log: Annotated[list, appending(snapshot_frequency=3)]


def generated(saver, seed, ran):
    """Each node logs how much it saw, so that a node that runs early or late changes the ending.

    `ran` gets the step and the name of each node that finishes.
    """
    rng = random.Random(seed)
    names = [f"n{n}" for n in range(rng.randint(4, 6))]
    builder = StateGraph(Deltas if rng.random() < 0.25 else Log)

    def routes(later):
        chosen = rng.sample(later, rng.randint(1, min(2, len(later)))) if later else []
        return [Send(name, SENT) if rng.random() < 0.25 else name for name in chosen]

    def node(name, earlier, later):
        inner = chain(Log, None, inner=note("inner")) if rng.random() < 0.15 else None
        goto = routes(later) if rng.random() < 0.35 else []
        back = [rng.choice(earlier)] if rng.random() < 0.15 else []
        asks = rng.random() < 0.15

        def run(state, config):
            log = [f"{name} saw {len(state['log'])}", *([interrupt(name)] if asks else [])]
            log += inner.invoke({"log": []})["log"] if inner else []
            ran.append((config["metadata"]["langgraph_step"], name))
            loops = len(state["log"]) < 3 and state != SENT
            return Command(update={"log": log}, goto=goto + back * loops)

        return run

    def router(choices):
        return lambda state: choices[len(state["log"]) % 2]

    for at, name in enumerate([START, *names]):
        later = names[at:]
        if name != START:
            builder.add_node(name, node(name, names[:at], later), defer=rng.random() < 0.25)
        for end in rng.sample(later, min(len(later), rng.randint(name == START, 2))):
            builder.add_edge(name, end)
        if later and rng.random() < 0.4:
            path_map = later if rng.random() < 0.5 else None
            builder.add_conditional_edges(name, router([routes(later), routes(later)]), path_map)
    for at in range(2, len(names)):
        if rng.random() < 0.3:
            builder.add_edge(rng.sample(names[:at], 2), names[at])
    return builder.compile(checkpointer=saver)


def run_to_end(graph, given, config, while_waiting=lambda: None):
    """Return the last state. Each question is answered with its own text."""
    thread = on(config["configurable"]["thread_id"])
    state = graph.invoke(given, config, durability="sync")
    while "__interrupt__" in state:
        while_waiting()
        answers = {asked.id: asked.value for asked in graph.get_state(thread).interrupts}
        state = graph.invoke(Command(resume=answers), thread, durability="sync")
    return state
