"""A fork keeps what was due, decides only its node's routers again, or changes nothing."""

import operator
import random
from collections import Counter
from datetime import timedelta
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import EphemeralValue
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send
from pydantic import BaseModel

from langgraph_aerospike import TimeTravel, UsageError
from langgraph_aerospike.timetravel.history import History
from langgraph_aerospike.timetravel.inert import InertSerializer
from tests.support import command
from tests.support.generated import generated, run_to_end
from tests.support.graphs import (
    CHANNELS,
    Log,
    chain,
    chat,
    contents,
    nested_approval,
    note,
    on,
    say,
)


def wired(saver, edges, routers=(), deferred=(), schema=Log, **special):
    """Build a graph of the edges `a>b` and `a+b>c`. Nodes note their names, unless special."""
    pairs = [edge.replace("^", START).split(">") for edge in edges.split()]
    names = {name for pair in pairs for name in "+".join(pair).split("+")} | {*special, "x", "y"}
    builder = StateGraph(schema)
    for name in sorted(names - {START}):
        builder.add_node(name, special.get(name, note(name)), defer=name in deferred)
    for start, end in pairs:
        builder.add_edge(start.split("+") if "+" in start else start, end)
    for router in routers:
        builder.add_conditional_edges(*router)
    return builder.compile(checkpointer=saver)


def after_fork(graph, values, as_node=None, ref="t@1"):
    fork = TimeTravel(graph).fork(ref, values, as_node, thread_id=f"fork{random.random()}")
    return graph.invoke(None, fork)["log"]


def by_cargo(state):
    return state["cargo"]


@pytest.mark.parametrize("path_map", [None, ["x", "y", "audit"]], ids=["no map", "map"])
@pytest.mark.parametrize(
    ("first", "corrected", "expected"),
    [
        ("x", "x", "audit x"),
        ("x", "y", "audit y"),
        ("audit", "y", "audit y"),
        ("x", "audit", "audit"),
    ],
)
def test_a_goto_stays_due_beside_a_router(saver, path_map, first, corrected, expected):
    nodes = {"a": lambda state: Command(goto="audit"), "audit": note("audit")}
    graph = wired(saver, "^>a", [("a", by_cargo, path_map)], **nodes)
    graph.invoke({"cargo": first}, on())
    assert after_fork(graph, {"cargo": corrected}) == expected.split()
    assert after_fork(graph, Command(update={"cargo": corrected})) == expected.split()


def test_a_routers_sends_are_made_again_and_a_gotos_stay(saver):
    graph = wired(
        saver,
        "^>a",
        [("a", lambda state: [Send("x", item) for item in state["cargo"]])],
        a=lambda state: Command(goto=Send("x", "own")),
        x=lambda item: {"log": [item]},
    )
    graph.invoke({"cargo": ["old", "older"]}, on())
    assert after_fork(graph, {"cargo": ["new"]}) == ["own", "new"]


def test_a_deferred_node_waits_for_a_new_route_and_runs_when_none_is_left(saver):
    graph = wired(saver, "^>a a>sum", [("a", by_cargo)], deferred=["sum"])
    graph.invoke({"cargo": END}, on("ended"))
    graph.invoke({"cargo": "x"}, on())
    assert after_fork(graph, {"cargo": "x"}, ref="ended@1") == ["a", "x", "sum"]
    assert after_fork(graph, {"cargo": END}) == ["a", "sum"]


def test_standing_in_for_one_due_node_leaves_the_others_due(saver):
    graph = wired(saver, "^>a a>x a>y x+y>z")
    graph.invoke({}, on())
    assert after_fork(graph, {"log": ["by hand"]}, "x") == ["a", "by hand", "y", "z"]
    assert after_fork(graph, {"log": ["by hand"]}, "z", "t@2") == ["a", "x", "y", "by hand"]


@pytest.mark.parametrize("values", [None, {"cargo": 1}], ids=["as it was", "changed"])
def test_a_join_that_was_saved_late_still_waits_for_all(saver, values):
    graph = wired(saver, "^>a a>b a+b>z")
    graph.invoke({}, on(), durability="sync")
    # LangGraph hands the saver its live set, to which the next step adds.
    late = saver.get_tuple(TimeTravel(graph).log("t@1")[0].config)
    late.checkpoint["channel_values"]["join:a+b:z"].add("b")
    saver.put(late.parent_config, late.checkpoint, late.metadata, {"join:a+b:z": ""})
    assert graph.get_state(late.config).next == ("b", "z")
    assert [entry.ran for entry in TimeTravel(graph).log("t")[:3]] == [("z",), ("b",), ("a",)]
    assert after_fork(graph, values) == ["a", "b", "z"]
    assert graph.invoke(None, TimeTravel(graph).fork("t@1", values))["log"] == ["a", "b", "z"]


def test_a_value_that_lasts_one_step_outlasts_a_correction(saver):
    class State(Log):
        jump: Annotated[str, EphemeralValue]

    nodes = {"a": lambda state: {"jump": "x"}, "x": lambda state: {"log": [state["jump"]]}}
    graph = wired(saver, "^>a", [("a", lambda s: s.get("jump", "y"))], schema=State, **nodes)
    graph.invoke({}, on())
    assert (after_fork(graph, {"cargo": 1}), after_fork(graph, {"jump": "y"})) == (["x"], ["y"])


def test_a_router_that_has_changed_decides_again_or_the_fork_says_why_not(saver):
    def graph(router, goto=()):
        return wired(saver, "^>a", [("a", router)], a=lambda s: Command(goto=goto), z=note("z"))

    graph(lambda state: "x").invoke({}, on())
    assert after_fork(graph(lambda state: "y"), None, "a") == ["y"]
    assert after_fork(graph(by_cargo), {"cargo": "y"}) == ["y"]
    graph(lambda state: "x", "z").invoke({}, on("u"))
    with pytest.raises(UsageError, match=r"not clear which of x, z .* Command\(update="):
        after_fork(graph(by_cargo), {"cargo": "y"}, ref="u@1")
    cure = Command(update={"cargo": "y"}, goto="z")
    assert after_fork(graph(by_cargo), cure, ref="u@1") == ["y", "z"]


def test_a_correction_that_the_input_schema_would_drop_is_refused(saver):
    builder = StateGraph(Log, input_schema=TypedDict("Input", {"cargo": int}))
    graph = builder.add_node("a", note("a")).add_edge(START, "a").compile(checkpointer=saver)
    graph.invoke({"cargo": 1}, on())
    with pytest.raises(UsageError, match="the input, which has no log"):
        TimeTravel(graph).fork("t@0", {"log": ["lost"]})


@pytest.mark.parametrize("ref", ["t@1", "t"], ids=["past", "head"])
@pytest.mark.parametrize("values", [{"n": "abc"}, {"log": 7}], ids=["schema", "reducer"])
async def test_a_refused_correction_changes_nothing(saver, ref, values):
    class Strict(BaseModel):
        n: int = 0
        log: Annotated[list, operator.add] = []

    graph = chain(Strict, saver, a=lambda state: {"n": 1}, b=lambda state: {"n": 2})
    graph.invoke({"n": 0}, on())
    before = contents(saver), saver.threads()
    with pytest.raises(UsageError, match="refused the correction"):
        TimeTravel(graph).fork(ref, values)
    with pytest.raises(UsageError, match="refused the correction"):
        await TimeTravel(graph).afork(ref, values)
    assert (contents(saver), saver.threads()) == before


@pytest.mark.parametrize("kind", CHANNELS)
def test_a_correction_to_any_kind_of_channel_is_validated(saver, kind):
    class Short(BaseModel):
        messages: Annotated[list, CHANNELS[kind]()] = []

        def model_post_init(self, _):
            if len(self.messages) > 2:
                raise ValueError("too long")

    graph = chain(Short, saver, a=lambda state: {}, b=lambda state: {})
    graph.invoke({"messages": ["one", "two"]}, on(), interrupt_before=["b"])
    before = contents(saver)
    with pytest.raises(UsageError, match=r"too long|needs langgraph"):
        TimeTravel(graph).fork("t", {"messages": ["three"]})
    assert contents(saver) == before


def test_the_commands_fork_expires_as_its_source_does(backend, capsys):
    say(chat(backend.open(ttl=timedelta(hours=1))), on(), "one")
    changed = ("--set", "messages=two", "--run", "--graph", "tests.support.command:plain_chat")
    for name, words in [("copied", ()), ("changed", changed)]:
        assert command.run(capsys, backend, "fork", "t@0", "--as", name, *words).code == 0
    threads = backend.open().threads()
    hours = [round((t.expires_at - t.updated_at) / timedelta(hours=1), 1) for t in threads]
    assert hours == [1, 1, 1]


@pytest.mark.parametrize("values", [None, {"cargo": 1}], ids=["as it was", "changed"])
def test_a_fork_into_a_new_thread_stays_out_of_the_sidebar_and_the_inbox(saver, values):
    graph = nested_approval(saver)
    graph.invoke({}, on(user_id="c100"))
    graph.invoke(None, TimeTravel(graph).fork("t@1", values, thread_id="debug"))
    TimeTravel(graph).fork("t")
    graph.invoke(None, on())
    assert {t.thread_id: t.forked_from for t in saver.threads()} == {"t": None, "debug": "t"}
    for search, by_default in [({"filter": {"user_id": "c100"}}, 2), ({"interrupted": True}, 1)]:
        assert len(saver.threads(**search)) == by_default
        assert len(saver.threads(**search, forks=True)) == 2
        assert [t.thread_id for t in saver.threads(**search, forks=False)] == ["t"]


@pytest.mark.parametrize(
    ("backend", "seed"),
    [(("server", "embedded")[n % 2], n) for n in range(30)],
    indirect=["backend"],
)
def test_an_empty_correction_ends_as_the_original_did_and_the_log_names_who_ran(backend, seed):
    ran = []
    graph = generated(backend.open(), seed, ran)
    ending = run_to_end(graph, {"log": []}, on())
    travel, really = TimeTravel(graph), Counter(ran)
    entries = travel.log("t")[:-1]
    for log in (entries, History(backend.open(serde=InertSerializer())).log("t")[:-1]):
        assert Counter((e.step, name) for e in log for name in e.ran if name != START) == really
        assert Counter((e.step + 1, name) for e in log for name in e.next) == really
    for entry in entries:
        assert entry.next == graph.get_state(entry.config).next
        for n, node in enumerate(dict.fromkeys(entry.ran)):
            # Naming a node that is due means to take its place.
            if node not in entry.next:
                thread_id = f"{entry.step} {n}" if n % 2 else None
                fork = travel.fork(entry, {"log": []}, node, thread_id)
                assert run_to_end(graph, None, fork) == ending, (entry.step, node)
    # The same where the steps before are no longer stored.
    entry = entries[seed % len(entries)]
    travel.fork(entry, thread_id="pruned")
    graph.checkpointer.prune(["pruned"])
    for node in sorted({*entry.ran} - {*entry.next}):
        fork = travel.fork("pruned", {"log": []}, node, f"of {node}")
        assert run_to_end(graph, None, fork) == ending
