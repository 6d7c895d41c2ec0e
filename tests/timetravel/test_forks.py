"""A fork keeps what was due, decides only its node's routers again, or changes nothing."""

import operator
import random
from collections import Counter
from datetime import timedelta
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import EphemeralValue
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from langgraph_aerospike import ConflictError, TimeTravel, UsageError
from langgraph_aerospike.timetravel import Histories
from tests.support import command
from tests.support.backend import count_calls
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
    prose,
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


def after_os_fork(graph, values, as_node=None, ref="t@1"):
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
    assert after_os_fork(graph, {"cargo": corrected}) == expected.split()
    assert after_os_fork(graph, Command(update={"cargo": corrected})) == expected.split()


def test_a_routers_sends_are_made_again_and_a_gotos_stay(saver):
    graph = wired(
        saver,
        "^>a",
        [("a", lambda state: [Send("x", item) for item in state["cargo"]])],
        a=lambda state: Command(goto=Send("x", "own")),
        x=lambda item: {"log": [item]},
    )
    graph.invoke({"cargo": ["old", "older"]}, on())
    assert after_os_fork(graph, {"cargo": ["new"]}) == ["own", "new"]


def test_a_deferred_node_waits_for_a_new_route_and_runs_when_none_is_left(saver):
    graph = wired(saver, "^>a a>sum", [("a", by_cargo)], deferred=["sum"])
    graph.invoke({"cargo": END}, on("ended"))
    graph.invoke({"cargo": "x"}, on())
    assert after_os_fork(graph, {"cargo": "x"}, ref="ended@1") == ["a", "x", "sum"]
    assert after_os_fork(graph, {"cargo": END}) == ["a", "sum"]


def test_standing_in_for_one_due_node_leaves_the_others_due(saver):
    graph = wired(saver, "^>a a>x a>y x+y>z")
    graph.invoke({}, on())
    assert after_os_fork(graph, {"log": ["by hand"]}, "x") == ["a", "by hand", "y", "z"]
    assert after_os_fork(graph, {"log": ["by hand"]}, "z", "t@2") == ["a", "x", "y", "by hand"]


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
    assert after_os_fork(graph, values) == ["a", "b", "z"]
    assert graph.invoke(None, TimeTravel(graph).fork("t@1", values))["log"] == ["a", "b", "z"]


def test_a_value_that_lasts_one_step_outlasts_a_correction(saver):
    class State(Log):
        jump: Annotated[str, EphemeralValue]

    nodes = {"a": lambda state: {"jump": "x"}, "x": lambda state: {"log": [state["jump"]]}}
    graph = wired(saver, "^>a", [("a", lambda s: s.get("jump", "y"))], schema=State, **nodes)
    graph.invoke({}, on())
    assert (after_os_fork(graph, {"cargo": 1}), after_os_fork(graph, {"jump": "y"})) == (
        ["x"],
        ["y"],
    )


def test_a_router_that_has_changed_decides_again_or_the_fork_says_why_not(saver):
    def graph(router, goto=()):
        return wired(saver, "^>a", [("a", router)], a=lambda s: Command(goto=goto), z=note("z"))

    graph(lambda state: "x").invoke({}, on())
    assert after_os_fork(graph(lambda state: "y"), None, "a") == ["y"]
    assert after_os_fork(graph(by_cargo), {"cargo": "y"}) == ["y"]
    graph(lambda state: "x", "z").invoke({}, on("u"))
    with pytest.raises(UsageError, match=r"not clear which of x, z .* Command\(update="):
        after_os_fork(graph(by_cargo), {"cargo": "y"}, ref="u@1")
    cure = Command(update={"cargo": "y"}, goto="z")
    assert after_os_fork(graph(by_cargo), cure, ref="u@1") == ["y", "z"]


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


@pytest.mark.parametrize(
    "values",
    [{"log": 7}, {"cargo": object()}, {"cargo": prose(9000)}],
    ids=["reducer", "serde", "size"],
)
async def test_a_refused_fork_leaves_its_target_as_it_was(backend, values):
    saver = backend.open(max_value_size=5000)
    travel = TimeTravel(graph := wired(saver, "^>a a>x"))
    graph.invoke({}, on())
    saver.update_thread("f", metadata={"title": "Reserved"})
    saver.pin("f")
    before, calls = saver.threads(), count_calls(saver)
    for thread_id in ("f", "unused"):
        with pytest.raises(UsageError):
            travel.fork("t@1", values, thread_id=thread_id)
        with pytest.raises(UsageError):
            await travel.afork("t@1", values, thread_id=thread_id)
    assert (saver.threads(), calls["swap"]) == (before, 0)
    assert graph.invoke(None, travel.fork("t@1", {"log": ["b"]}, thread_id="f"))["log"] == [*"abx"]
    assert (saver.get_thread("f").pinned, saver.get_thread("f").metadata) == (
        True,
        {"title": "Reserved"},
    )


@pytest.mark.parametrize("kind", CHANNELS)
def test_a_correction_in_a_new_thread_builds_on_the_past_of_its_source(saver, kind):
    say(graph := chat(saver, kind), on(), "one", "two", "three")
    before = contents(saver)
    fork = TimeTravel(graph).fork("t@3", {"messages": [("user", "2")]}, thread_id="f")
    graph.invoke(None, fork)
    assert say(graph, on("f"), "3") == ["one", "re: one", "two", "2", "re: 2", "3", "re: 3"]
    assert contents(saver) == before


def test_no_fork_or_copy_goes_into_another_customers_thread(saver):
    travel = TimeTravel(graph := wired(saver, "^>a a>x"))
    graph.invoke({}, on(user_id="c100", title="Refund"))
    for name, owner in [("theirs", "c200"), ("mine", "c100")]:
        saver.update_thread(name, metadata={"user_id": owner, "title": "New chat"})
    before = saver.threads()
    for attempt in (
        lambda: travel.fork("t@1", thread_id="theirs"),
        lambda: travel.fork("t@1", {"cargo": 1}, thread_id="theirs"),
        lambda: saver.copy_thread("t", "theirs"),
    ):
        with pytest.raises(ConflictError, match="'theirs' has another user_id"):
            attempt()
    assert saver.threads() == before
    travel.fork("t@1", thread_id="mine")
    assert saver.get_thread("mine").metadata == {"user_id": "c100", "title": "New chat"}


RENAMED = {
    "edge": lambda name: (f"^>a a>{name}", []),
    "router": lambda name: ("^>a", [("a", lambda state: name)]),
    "send": lambda name: ("^>a", [("a", lambda state: Send(name, {}))]),
    "join": lambda name: (f"^>a ^>x a+x>{name}", []),
    "sibling's edge": lambda name: (f"^>a ^>x x>{name}", []),
}


def asking_in(saver, name, way="edge"):
    return wired(saver, *RENAMED[way](name), **{name: lambda state: {"log": [interrupt("ok?")]}})


@pytest.mark.parametrize("thread_id", [None, "f"])
@pytest.mark.parametrize("way", RENAMED)
def test_a_fork_goes_on_with_a_node_that_was_renamed(saver, way, thread_id):
    asking_in(saver, "approve", way).invoke({}, on(), durability="sync")
    graph = asking_in(saver, "review", way)
    fork = TimeTravel(graph).fork("t", {"cargo": 1}, "a", thread_id)
    assert graph.get_state(fork).next == ("review",)
    assert graph.invoke(None, fork)["__interrupt__"][0].value == "ok?"
    assert graph.invoke(Command(resume="yes"), on(thread_id or "t"))["log"][-1] == "yes"


def test_a_node_that_the_graph_lacks_is_not_dropped_in_silence(saver):
    old = asking_in(saver, "approve")
    old.invoke({}, on())
    (waiting,) = TimeTravel(old).branches("t")
    TimeTravel(old).fork("t@0")
    renamed, removed = TimeTravel(asking_in(saver, "review")), TimeTravel(wired(saver, "^>a"))
    before = contents(saver), saver.threads()
    for attempt in (
        lambda: renamed.fork(waiting),
        lambda: renamed.fork(waiting, thread_id="f"),
        lambda: renamed.checkout(waiting),
        lambda: removed.fork(waiting, {"cargo": 1}),
        lambda: TimeTravel(wired(saver, "^>b")).fork(waiting, {"cargo": 1}),
    ):
        with pytest.raises(UsageError, match=r"go on with approve, .* as_node"):
            attempt()
    assert (contents(saver), saver.threads()) == before
    assert renamed.log(renamed.fork(waiting, {"cargo": 1}))[0].next == ("review",)
    assert removed.log(removed.fork(waiting, {"cargo": 1}, "a"))[0].next == ()


@pytest.mark.parametrize("thread_id", [None, "f"])
@pytest.mark.parametrize("values", [None, {"cargo": 1}], ids=["as it was", "changed"])
def test_a_forks_nodes_and_routers_get_the_settings_of_its_run(saver, values, thread_id):
    def greet(state, config):
        return {"log": [config["configurable"].get("user_id")]}

    router = ("a", lambda state, config: config["configurable"]["route"])
    graph = wired(saver, "^>a", [router], x=greet)
    graph.invoke({}, on(user_id="c100", route="x", api_key="sk-1"))
    graph.invoke({}, on(user_id="manager", route="y"))
    manager = TimeTravel(graph).branches("t")[0]
    fork = TimeTravel(graph).fork("t@1", values, thread_id=thread_id)
    assert "api_key" not in fork["configurable"]
    assert graph.invoke(None, fork)["log"] == ["a", "c100"]
    assert TimeTravel(graph).checkout(manager) == {
        "configurable": {"thread_id": "t", "user_id": "manager", "route": "y"}
    }


def test_a_fork_inside_a_subgraph_gets_only_the_applications_settings(saver):
    travel = TimeTravel(graph := nested_approval(saver))
    graph.invoke({}, on(user_id="c100"))
    inner = next(t for t in saver.list(on()) if t.config["configurable"]["checkpoint_ns"])
    settings = travel.fork(inner.config, thread_id="f")["configurable"]
    assert {k: v for k, v in settings.items() if not k.startswith("checkpoint_")} == {
        "thread_id": "f",
        "user_id": "c100",
    }


def test_the_commands_fork_expires_as_its_source_does(backend, capsys):
    say(chat(backend.open(ttl=timedelta(hours=1))), on(), "one")
    changed = ("--set", "messages=two", "--run", "--live", "reply")
    changed += ("--graph", "tests.support.command:plain_chat")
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
    for log in (entries, Histories(backend.open())["t"].log()[:-1]):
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
