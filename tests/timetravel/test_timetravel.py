"""`TimeTravel`, on each kind of thread."""

import inspect
from dataclasses import dataclass

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, ValidationError

from langgraph_aerospike import ConflictError, NotFoundError, TimeTravel, UsageError
from langgraph_aerospike.timetravel.differences import changes
from tests.support.graphs import (
    CHANNELS,
    RELEASE,
    Counting,
    Log,
    chain,
    chat,
    contents,
    counter,
    exchange,
    id_of,
    nested_approval,
    note,
    on,
    say,
    transcript_of,
)

every_channel = pytest.mark.parametrize("kind", CHANNELS)
both_places = pytest.mark.parametrize("thread_id", [None, "new"], ids=["in place", "new thread"])


def texts(found):
    return [(change.kind, (change.after or change.before).content) for change in found]


def test_every_form_of_reference(saver):
    graph = counter(saver)
    graph.invoke({"n": 0, "until": 3}, on())
    travel, wanted = TimeTravel(graph), list(graph.get_state_history(on()))[1]
    entry, full_id = travel.log("t")[1], id_of(wanted.config)
    short = on(checkpoint_id=full_id[-12:])
    for ref in (
        wanted,
        wanted.config,
        short,
        entry,
        entry.ref,
        "t@2",
        f"t@{full_id}",
        f"t@{full_id[-6:]}",
    ):
        assert travel.log(ref)[0].config == wanted.config
    assert [travel.log(ref)[0].step for ref in ("t", "t@head", on(), "t@-1")] == [3, 3, 3, -1]


def test_an_unknown_or_ambiguous_reference_lists_the_candidates(saver):
    graph = counter(saver)
    graph.invoke({"n": 0, "until": 2}, on())
    travel = TimeTravel(graph)
    head = travel.log("t")[0].ref
    for ref in ("t@99", "t@nonsense", on(checkpoint_id="nonsense"), on(checkpoint_ns="mine")):
        with pytest.raises(NotFoundError, match=f"The thread has:\n  {head}  step 2"):
            travel.fork(ref, {"n": 9})
    with pytest.raises(
        NotFoundError, match=r"no thread 'u@1' or 'u'. The latest threads are:\n  't'"
    ):
        travel.log("u@1")
    twin = travel.fork("t@1", {"n": 9})
    with pytest.raises(UsageError, match=f"(?s)ambiguous.*{id_of(twin)[-12:]}.*{head}"):
        travel.log("t@2")


def test_a_thread_id_with_an_at_sign_stays_reachable(saver):
    graph = counter(saver)
    for thread_id, until in [("ann@example.com", 1), ("a", 2), ("a@1", 3)]:
        graph.invoke({"n": 0, "until": until}, on(thread_id))
    travel = TimeTravel(graph)
    assert [
        travel.log(ref)[0].step for ref in ("ann@example.com", "ann@example.com@0", "a@1@head")
    ] == [1, 0, 3]
    with pytest.raises(UsageError, match="ambiguous") as caught:
        travel.log("a@1")
    candidates = [line.split()[0] for line in str(caught.value).splitlines()[1:]]
    assert [travel.log(ref)[0].step for ref in candidates] == [3, 1]


@every_channel
@both_places
def test_find_fork_and_compare(backend, kind, thread_id):
    saver = backend.open()
    graph = chat(saver, kind)
    say(graph, on(), "one", "two", "three")
    travel, before, old_head = TimeTravel(graph), contents(saver), graph.get_state(on()).config
    assert [(e.step, e.ran, texts(e.changes), e.next) for e in travel.log("t")[:3]] == [
        (7, ("reply",), [("added", "re: three")], ()),
        (6, ("__start__",), [("added", "three")], ("reply",)),
        (5, (), [], ("__start__",)),
    ]
    point = travel.find("t", lambda state: state["messages"][-1].content == "two")
    assert transcript_of(graph, point) == [*exchange("one"), "two"]
    assert travel.find("t", lambda state: False) is None

    wrong = graph.get_state(point).values["messages"][-1]
    fork = travel.fork(point, {"messages": [HumanMessage("2", id=wrong.id)]}, thread_id=thread_id)
    graph.invoke(None, fork)
    assert transcript_of(chat(backend.open(), kind), on(thread_id or "t")) == exchange("one", "2")
    assert contents(saver)[-len(before) :] == before
    assert (graph.get_state(on()).config == old_head) == bool(thread_id)

    diff = travel.diff(old_head, thread_id or "t")
    assert diff.diverged_at == travel.log(point)[0].ref
    edit, *rest = diff.changes
    assert (edit.path, edit.before, edit.after) == (f"messages[{wrong.id}].content", "two", "2")
    assert texts(rest) == [
        *(("removed", text) for text in exchange("two", "three")[1:]),
        ("added", "re: 2"),
    ]
    assert texts(travel.diff(old_head).changes) == [("added", "re: three")]
    if not thread_id:
        assert [(b.step, b.is_head, b.fork_point) for b in travel.branches("t")] == [
            (5, True, diff.diverged_at),
            (7, False, diff.diverged_at),
        ]
        assert (len(travel.log("t")), len(travel.log("t", all_branches=True))) == (7, 11)


@both_places
@pytest.mark.parametrize("values", [None, {"cargo": "changed"}], ids=["as it was", "changed"])
@pytest.mark.parametrize("nested", [False, True], ids=["flat", "nested"])
def test_an_answered_approval_is_asked_again_and_the_first_answer_stays(
    saver, thread_id, values, nested
):
    flat = chain(
        Log,
        saver,
        prepare=note("prepare"),
        ask=lambda s: {"log": [interrupt("ok?")]},
        finish=note("finish"),
    )
    graph = nested_approval(saver) if nested else flat
    graph.invoke({}, on())
    travel = TimeTravel(graph)
    asked = travel.log("t")[0]
    assert asked.interrupts == ("ok?",)
    graph.invoke(Command(resume="approve"), on())
    assert [(e.interrupts, e.answers) for e in travel.log(asked)[:1]] == [((), ("approve",))]
    before = contents(saver)

    fork = travel.fork(asked, values, thread_id=thread_id)
    assert graph.invoke(None, fork)["__interrupt__"][0].value == "ok?"
    assert graph.invoke(Command(resume="reject"), fork)["log"][-2:] == ["reject", "finish"]
    assert all(checkpoint in contents(saver) for checkpoint in before)


@pytest.mark.parametrize("edit", [[], ["edit"]], ids=["as it was", "changed"])
@pytest.mark.parametrize(("memory", "thread_id"), [(None, "new"), (True, "new"), (True, None)])
def test_a_fork_inside_a_subgraph_goes_on_from_there(saver, memory, thread_id, edit):
    drafts = []
    inner = chain(
        Log,
        memory,
        draft=lambda s: drafts.append(1) or {"log": ["draft"]},
        ask=lambda s: {"log": [interrupt("ok?")]},
    )
    graph = chain(Log, saver, review=inner, finish=note("finish"))
    graph.invoke({}, on())
    travel = TimeTravel(graph)
    (inside,) = travel.log("t")[0].subgraphs
    graph.invoke(Command(resume="approve"), on())
    before = contents(saver)
    assert [entry.ran for entry in travel.log(inside)] == [("draft",), ("__start__",), ()]
    if not memory:
        with pytest.raises(UsageError, match="Give a thread_id"):
            travel.fork(inside)
    if not thread_id and RELEASE < (1, 1):
        with pytest.raises(UsageError, match=r"needs langgraph 1\.1\.10 or later"):
            travel.fork(inside)
        return
    fork = travel.fork(inside, {"log": edit} if edit else None, thread_id=thread_id)
    assert "__interrupt__" in graph.invoke(None, fork)
    state = graph.invoke(Command(resume="reject"), on(thread_id or "t"))
    assert (state["log"], drafts) == (["draft", *edit, "reject", "finish"], [1])
    assert all(checkpoint in contents(saver) for checkpoint in before)


def test_a_new_thread_gets_the_subgraph_memory_of_its_own_past_only(saver):
    inner = chain(Log, True, remember=note("seen"))
    graph = chain(Log, saver, call=lambda state: {"cargo": len(inner.invoke({"log": []})["log"])})
    for _ in range(4):
        graph.invoke({}, on())
    travel = TimeTravel(graph)
    fork = travel.fork(travel.find("t", lambda state: state["cargo"] == 2), thread_id="new")
    assert graph.invoke({}, fork)["cargo"] == 3


@pytest.mark.parametrize(
    "goto", ["work", [Send("work", {"cargo": n}) for n in (1, 2)]], ids=["goto", "send"]
)
def test_a_fork_goes_on_where_a_command_was_going(saver, goto):
    builder = StateGraph(Log).add_node("route", lambda state: Command(goto=goto))
    builder.add_node("work", lambda state: {"log": [state["cargo"]]}).add_edge(START, "route")
    graph = builder.compile(checkpointer=saver)
    graph.invoke({"cargo": "old"}, on())
    fork = TimeTravel(graph).fork("t@1", {"cargo": "new"})
    assert graph.invoke(None, fork)["log"] == (["new"] if goto == "work" else [1, 2])


def fan_out_then_ask(saver):
    builder = StateGraph(Log).add_node("plan", note("plan")).add_edge(START, "plan")
    builder.add_conditional_edges("plan", lambda _: [Send("work", n) for n in "xy"], ["work"])
    builder.add_node("work", lambda name: {"log": [name]}).add_edge("work", "ask")
    return builder.add_node("ask", lambda state: interrupt("?")).compile(checkpointer=saver)


def test_a_correction_runs_no_finished_work_again_when_the_steps_before_are_not_stored(saver):
    graph = fan_out_then_ask(saver)
    graph.invoke({}, on(), durability="exit")
    fork = TimeTravel(graph).fork("t", {"cargo": 1}, thread_id="new")
    assert graph.invoke(None, fork)["log"] == ["plan", "x", "y"]


def test_a_correction_keeps_what_was_due_also_on_a_fork_and_beside_other_nodes(saver):
    builder = StateGraph(Log).add_node("a", lambda state: Command(goto="x"))
    for name in ("b", "a2", "b2", "x"):
        builder.add_node(name, note(name))
    for edge in [(START, "a"), (START, "b"), ("a", "a2"), ("b", "b2")]:
        builder.add_edge(*edge)
    graph = builder.compile(checkpointer=saver)
    graph.invoke({}, on())
    travel = TimeTravel(graph)
    with pytest.raises(UsageError, match="as_node: a, b"):
        travel.fork("t@1", {"cargo": 1})
    point = travel.log("t@1")[0]
    sources = [point, travel.fork(point, {"cargo": 1}, "a"), travel.fork(point)]
    for n, source in enumerate(sources):
        fork = travel.fork(source, {"cargo": 2}, "b", thread_id=n)
        assert graph.invoke(None, fork) == {"log": ["b", "a2", "b2", "x"], "cargo": 2}


def test_the_log_tells_open_questions_from_closed_ones_and_shows_failures(saver):
    def fail(state):
        raise RuntimeError("boom")

    graph = chain(Log, saver, ask=lambda state: {"log": [interrupt("ok?")]})
    for value in ({}, Command(resume="yes")):
        graph.invoke(value, on(), durability="exit")
    assert [entry.interrupts for entry in TimeTravel(graph).log("t")] == [(), ()]

    builder = StateGraph(Log).add_node("done", note("done")).add_node(fail)
    graph = builder.add_edge(START, "done").add_edge(START, "fail").compile(checkpointer=saver)
    with pytest.raises(RuntimeError):
        graph.invoke({}, {**on("u"), "max_concurrency": 1})
    entry = TimeTravel(graph).log("u")[0]
    assert entry.errors == ("RuntimeError('boom')",)
    assert [(change.path, change.after) for change in entry.pending] == [("log", ["done"])]


def test_a_state_that_fails_validation_can_be_seen_but_not_forked_to(saver):
    class Strict(BaseModel):
        n: int = 0

    graph = chain(Strict, saver, spoil=lambda state: {"n": "bad"}, after=lambda state: {})
    with pytest.raises(ValidationError):
        graph.invoke({"n": 1}, on())
    travel = TimeTravel(graph)
    assert [(change.before, change.after) for change in travel.log("t")[0].changes] == [(1, "bad")]
    with pytest.raises(UsageError, match="refused the correction"):
        travel.fork("t@0", {"n": "worse"}, thread_id="new")
    assert graph.invoke(None, travel.fork("t@0", {"n": 2}, "spoil", "new")) == {"n": 2}


def test_another_applications_graph_does_not_pass_for_an_empty_state(saver):
    say(chat(saver), on(), "hello")
    assert TimeTravel(counter(saver)).diff("t").unknown == ("messages",)


def test_a_fork_before_a_runs_input_replaces_that_input(saver):
    graph = chat(saver)
    say(graph, on(), "one", "two")
    graph.invoke(None, TimeTravel(graph).fork("t@2", {"messages": [HumanMessage("2")]}))
    assert transcript_of(graph, on()) == exchange("one", "2")


def test_a_fork_that_cannot_be_made_leaves_nothing(saver):
    graph = counter(saver)
    graph.invoke({"n": 0, "until": 2}, on())
    travel = TimeTravel(graph)
    with pytest.raises(UsageError, match=r"no count. It has n, until, cargo"):
        travel.fork("t", {"count": 1}, thread_id="new")
    with pytest.raises(UsageError, match="as_node"):
        travel.fork("t", {"n": 1}, "nobody", "new")
    with pytest.raises(ConflictError, match="already has history"):
        travel.fork("t@1", {"n": 1}, thread_id="t")
    with pytest.raises(KeyError, match="typo"):
        travel.find("t", lambda state: state["typo"])
    with pytest.raises(UsageError, match="AerospikeSaver"):
        TimeTravel(counter(InMemorySaver()))
    assert [(thread.thread_id, thread.checkpoints) for thread in saver.threads()] == [("t", 4)]


def test_a_checkpoint_that_stands_for_a_whole_run_names_its_nodes(saver):
    graph = chain(Log, saver, a=note("a"), b=note("b"))
    graph.invoke({}, on(), durability="exit")
    assert [entry.ran for entry in TimeTravel(graph).log("t")] == [("a", "b")]


def test_every_method_has_an_async_twin_with_its_arguments():
    methods = {n: f for n, f in vars(TimeTravel).items() if inspect.isfunction(f) and n[0] != "_"}
    twins = {name[1:]: f for name, f in methods.items() if inspect.iscoroutinefunction(f)}
    plain = {name: f for name, f in methods.items() if f not in twins.values()}
    assert {"log", "messages", "checkout"} < twins.keys() == plain.keys()
    assert all(inspect.signature(plain[name]) == inspect.signature(twins[name]) for name in plain)


async def test_the_async_twins_work_on_a_graph_that_is_async_only(saver):
    async def count(state):
        return {"n": state["n"] + 1}

    async def route(state):
        return "count" if state["n"] < 3 else END

    builder = StateGraph(Counting).add_node(count).add_edge(START, "count")
    graph = builder.add_conditional_edges("count", route).compile(checkpointer=saver)
    await graph.ainvoke({"n": 0}, on())
    travel = TimeTravel(graph)
    fork = await travel.afork(await travel.afind("t", lambda s: s["n"] == 1), {"n": 2.5})
    assert await graph.ainvoke(None, fork) == {"n": 3.5}
    new, old = await travel.abranches("t")
    assert [(c.before, c.after) for c in (await travel.adiff(old, new)).changes] == [(3, 3.5)]
    assert len(await travel.alog("t", all_branches=True)) == 7


@dataclass
class Box:
    size: float


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (
            {"a": {"b.md": 1}},
            {"a": {"b.md": True, "c": None}},
            [("a['b.md']", "changed"), ("a.c", "added")],
        ),
        ({"l": [1, 2, 3]}, {"l": [1, 5]}, [("l[1]", "changed"), ("l[2]", "removed")]),
        ([Box(1), Box(float("nan"))], [Box(2), Box(float("nan"))], [("[0].size", "changed")]),
        ([{"id": "a"}, {"id": "b"}], [{"id": "b"}, {"id": "a"}], [("", "reordered")]),
        ([HumanMessage("x", id="1")], [AIMessage("x", id="1")], [("[1]", "changed")]),
    ],
)
def test_changes_are_found_by_path(before, after, expected):
    assert [(change.path, change.kind) for change in changes(before, after)] == expected


async def test_a_log_keeps_the_steps_that_have_a_phrase(saver):
    say(graph := chat(saver), on(), "hello", "a Refund, please", "thanks")
    travel = TimeTravel(graph)
    found = travel.log("t", grep="REFUND")
    assert found == await travel.alog("t", grep="refund")
    assert found == [entry for entry in travel.log("t") if "Refund" in repr(entry.changes)] != []
