"""DeltaChannels, which are rebuilt from the writes of ancestors."""

import time
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import END, START, StateGraph

from tests.support.backend import count_calls
from tests.support.graphs import appending, needs_langgraph, on, prose

pytestmark = needs_langgraph(1, 2)


class Items(TypedDict):
    items: Annotated[list, appending(snapshot_frequency=10_000)]


def test_eight_parallel_nodes_reload_in_the_live_order(backend):
    def build():
        builder = StateGraph(Items)
        for n in range(8):
            builder.add_node(f"node{n}", lambda _, n=n: time.sleep((8 - n) / 500) or {"items": [n]})
            builder.add_edge(START, f"node{n}")
        return builder.compile(checkpointer=backend.open())

    graph = build()
    for _ in range(3):
        live = graph.invoke({"items": ["in"]}, on())
    assert build().get_state(on()).values == live == {"items": ["in", *range(8)] * 3}


def test_any_of_3000_checkpoints_has_its_full_value_for_a_few_requests(backend):
    def build(saver):
        builder = StateGraph(Items).add_node("add", lambda s: {"items": [len(s["items"])]})
        builder.add_conditional_edges("add", lambda s: "add" if len(s["items"]) < 3000 else END)
        return builder.add_edge(START, "add").compile(checkpointer=saver)

    build(backend.open()).invoke({"items": [0]}, on(), durability="sync")
    (tenth,) = backend.open().list(on(), filter={"step": 10})
    for config, length, most_requests in [(tenth.config, 11, 10), (on(), 3000, 25)]:
        saver = backend.open()
        calls = count_calls(saver)
        assert build(saver).get_state(config).values == {"items": list(range(length))}
        assert calls.total() <= most_requests


class Scripted(BaseChatModel):
    """Writes two files at once for each request, and hands every tenth to a subagent."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **options):
        last, calls = messages[-1], []
        if last.type == "human":
            name = last.text.replace(" ", "-")
            calls = [
                (
                    "write_file",
                    {"file_path": f"/{name}-{n}.md", "content": prose(3000 * n + 50, name)},
                )
                for n in (0, 2)
            ]
            if name.startswith("turn") and name.endswith("0"):
                calls.append(
                    ("task", {"description": f"help {name}", "subagent_type": "general-purpose"})
                )
        tool_calls = [
            {"name": tool, "args": args, "id": f"{name}-{n}"}
            for n, (tool, args) in enumerate(calls)
        ]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("done", tool_calls=tool_calls))]
        )


def test_a_deep_agent_reloads_as_it_ran_also_when_copied_and_pruned(backend):
    create_deep_agent = pytest.importorskip("deepagents").create_deep_agent

    def build():
        return create_deep_agent(Scripted(), checkpointer=backend.open())

    agent, turns = build(), []
    for turn in range(60):
        live = agent.invoke({"messages": [("user", f"turn {turn}")]}, on())
        turns.append((agent.checkpointer.get_tuple(on()).config, live["messages"], live["files"]))
    assert len(live["files"]) == 2 * 60 + 2 * 6
    assert any(
        found.config["configurable"]["checkpoint_ns"] for found in agent.checkpointer.list(on())
    )

    reloaded = build()
    for config, *expected in turns:
        values = reloaded.get_state(config).values
        assert [values["messages"], values["files"]] == expected
    reloaded.checkpointer.copy_thread("t", "copy")
    assert reloaded.checkpointer.prune(["t"]).checkpoints > 200
    for thread_id in ("t", "copy"):
        values = build().get_state(on(thread_id)).values
        assert [values["messages"], values["files"]] == expected
