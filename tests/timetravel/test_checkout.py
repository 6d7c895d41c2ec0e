"""`checkout` makes a branch the head as it was, and adds no branch."""

from functools import partial
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_aerospike import TimeTravel, UsageError
from tests.support.backend import count_calls
from tests.support.generated import generated, run_to_end
from tests.support.graphs import (
    CHANNELS,
    RELEASE,
    Log,
    appending,
    chain,
    chat,
    chat_schema,
    contents,
    exchange,
    needs_langgraph,
    nested_approval,
    note,
    on,
    say,
    transcript_of,
    values_of,
)


@pytest.mark.parametrize("kind", CHANNELS)
async def test_edit_regenerate_and_switch_back(backend, kind):
    graph = chat(saver := backend.open(), kind)
    travel = TimeTravel(graph)
    say(graph, on(), "one", "two")
    graph.invoke(None, travel.fork("t@2", {"messages": [HumanMessage("2")]}))
    edited, original = travel.branches("t")
    before = contents(saver)
    # The same two references serve again and again.
    for branch, said in [(original, "two"), (edited, "2")] * 2 + [(original, "two")]:
        assert await travel.acheckout(branch) == {"configurable": {"thread_id": "t"}}
        assert transcript_of(chat(backend.open(), kind), on()) == exchange("one", said)
        assert [b.is_head for b in travel.branches("t")] == [True, False]
    assert contents(saver)[-len(before) :] == before
    stored = contents(saver)
    travel.checkout(original)
    assert contents(saver) == stored
    assert say(graph, on(), "three") == exchange("one", "two", "three")
    assert [said.text for said in travel.messages("t")] == exchange("one", "two", "three")
    assert len(travel.branches("t")) == 2


@pytest.mark.parametrize("reducer", [Log.__annotations__["log"], Annotated[list, appending()]])
def test_a_waiting_branch_keeps_its_question_its_answers_and_its_finished_work(saver, reducer):
    paid = []
    builder = StateGraph(TypedDict("State", {"log": reducer}))
    builder.add_node("pay", lambda state: paid.append(1) or {"log": ["paid"]})
    builder.add_node("ask", lambda state: {"log": [interrupt("who?"), interrupt("sure?")]})
    graph = builder.add_edge(START, "pay").add_edge(START, "ask").compile(checkpointer=saver)
    travel = TimeTravel(graph)
    graph.invoke({"log": ["start"]}, on())
    graph.invoke(Command(resume="Ann"), on())
    (waiting,) = travel.branches("t")
    travel.fork("t@-1")
    assert not saver.threads(interrupted=True)

    calls = count_calls(saver)
    travel.checkout(waiting)
    assert calls["swap"] == 1
    assert [thread.thread_id for thread in saver.threads(interrupted=True)] == ["t"]
    assert travel.log("t")[0].interrupts == ("sure?",)
    (question,) = graph.get_state(on()).interrupts
    ending = graph.invoke(Command(resume={question.id: "yes"}), on())
    assert ending == graph.get_state(on()).values == {"log": ["start", "Ann", "yes", "paid"]}
    assert paid == [1]
    assert [said.text for said in travel.messages("t")] == ["Ann", "sure?", "yes"]


def test_a_subgraph_that_finished_beside_the_question_does_not_run_again(saver):
    paid = []
    builder = StateGraph(Log).add_node("ask", lambda state: {"log": [interrupt("ok?")]})
    builder.add_node("pay", chain(Log, None, pay=lambda state: paid.append(1) or {"log": ["paid"]}))
    graph = builder.add_edge(START, "pay").add_edge(START, "ask").compile(checkpointer=saver)
    graph.invoke({}, on())
    travel = TimeTravel(graph)
    (waiting,) = travel.branches("t")
    travel.fork("t@-1")
    assert graph.invoke(Command(resume="yes"), travel.checkout(waiting))["log"] == ["yes", "paid"]
    assert paid == [1]


def test_leaving_a_generated_graph_at_each_question_and_switching_back_changes_nothing(embedded):
    saver, checkouts = embedded.open(), []

    def leave_and_return(travel, thread_id):
        waiting = travel.branches(thread_id)[0]
        travel.fork(travel.log(thread_id)[-1])
        checkouts.append(travel.checkout(waiting))

    for seed in range(20):
        ran = []
        graph = generated(saver, seed, ran)
        ending = run_to_end(graph, {"log": []}, on(f"{seed} stays"))
        expected, thread_id = sorted(name for _, name in ran), f"{seed} leaves"
        ran.clear()
        away = partial(leave_and_return, TimeTravel(graph), thread_id)
        assert run_to_end(graph, {"log": []}, on(thread_id), away) == ending, seed
        assert sorted(name for _, name in ran) == expected, seed
    assert len(checkouts) >= 10


@pytest.mark.parametrize("kind", CHANNELS)
def test_a_channel_whose_first_write_waits_beside_the_question_gets_it_once(saver, kind):
    builder = StateGraph(chat_schema(kind)).add_node(
        "ask", lambda state: {"messages": [interrupt("ok?")]}
    )
    builder.add_node("greet", lambda state: {"messages": ["hi"]})
    graph = builder.add_edge(START, "greet").add_edge(START, "ask").compile(checkpointer=saver)
    graph.invoke({}, on())
    travel = TimeTravel(graph)
    (waiting,) = travel.branches("t")
    travel.fork("t@-1")
    head = saver.get_tuple(travel.checkout(waiting))
    # Only a DeltaChannel can load a snapshot in every release.
    assert ("messages" in values_of(head)) == (kind == "delta")
    graph.invoke(Command(resume="yes"), on())
    assert transcript_of(graph, on()) == ["yes", "hi"]


@pytest.fixture
def remembering(saver):
    """A graph whose subgraph has its own memory, and is called for each word but "skip"."""
    inner = chain(Log, True, remember=lambda state: {})

    def call(state):
        word = state["cargo"]
        return {} if word == "skip" else {"log": [" ".join(inner.invoke({"log": [word]})["log"])]}

    def tell(word, thread_id="t", **options):
        return "".join(graph.invoke({"cargo": word}, on(thread_id), **options)["log"][-1:])

    graph = chain(Log, saver, call=call, finish=lambda state: {})
    return graph, tell


@pytest.mark.parametrize(("first", "kept"), [("a", "a "), ("skip", "")])
def test_a_subgraphs_own_memory_follows_the_branch(remembering, first, kept):
    graph, tell = remembering
    travel = TimeTravel(graph)
    tell(first)
    (original,) = travel.branches("t")
    graph.invoke(None, travel.fork("t@0", {"cargo": "b"}))
    assert tell("c") == "b c"
    edited = travel.branches("t")[0]
    travel.checkout(original)
    assert tell("d") == kept + "d"
    travel.checkout(edited)
    assert tell("e") == "b c e"


@pytest.mark.parametrize("thread_id", [None, "new"])
@pytest.mark.parametrize("values", [None, {"log": ["fixed"]}], ids=["as it was", "changed"])
@pytest.mark.parametrize(("step", "kept"), [(1, "a"), (2, "a"), (4, "a b"), (5, "a b")])
def test_a_subgraphs_own_memory_follows_a_fork(remembering, step, kept, values, thread_id):
    graph, tell = remembering
    for word in "abc":
        tell(word)
    if step == 4 and RELEASE < (1, 1):
        for ref, correction in [("t@4", values), ("t@3", {"cargo": "b"})]:
            with pytest.raises(UsageError, match="send the input again"):
                TimeTravel(graph).fork(ref, correction, thread_id=thread_id)
        return
    fork = TimeTravel(graph).fork(f"t@{step}", values, thread_id=thread_id)
    assert [said for said in graph.invoke(None, fork)["log"] if said != "fixed"][-1] == kept
    assert tell("d", thread_id or "t") == kept + " d"


@pytest.mark.parametrize("thread_id", [None, "new"])
@pytest.mark.parametrize("lost_by", ["exit", "prune"])
def test_a_subgraphs_memory_is_found_without_the_checkpoints_that_called_it(
    saver, remembering, lost_by, thread_id
):
    graph, tell = remembering
    for word in "ab":
        tell(word, durability="exit" if lost_by == "exit" else "sync")
    if lost_by == "prune":
        saver.prune(["t"])
    (original,) = TimeTravel(graph).branches("t")
    tell("c")
    TimeTravel(graph).fork(original, thread_id=thread_id)
    assert tell("d", thread_id or "t") == "a b d"


def test_a_fork_gets_no_memory_from_a_call_that_its_branch_left_out(remembering):
    graph, tell = remembering
    tell("a")
    graph.invoke(None, TimeTravel(graph).fork("t@0", {"cargo": "skip"}))
    TimeTravel(graph).fork("t", thread_id="new")
    assert (tell("b", "new"), tell("c")) == ("b", "c")


def test_only_a_tip_can_be_checked_out(saver):
    graph = nested_approval(saver)
    graph.invoke({}, on())
    travel, before = TimeTravel(graph), contents(saver)
    for ref in ("t@0", *travel.log("t")[0].subgraphs):
        with pytest.raises(UsageError, match=r"not the tip of a branch.*fork\(\)"):
            travel.checkout(ref)
    assert contents(saver) == before


@needs_langgraph(1, 1)
@pytest.mark.parametrize("inside", ["subgraph", "task"])
def test_a_branch_that_waits_further_down_is_refused_and_the_cure_works(saver, inside):
    draft = task(lambda: "draft")
    with_task = chain(
        Log,
        saver,
        prepare=note("prepare"),
        review=lambda state: {"log": [draft().result(), interrupt("ok?")]},
        finish=note("finish"),
    )
    graph = nested_approval(saver) if inside == "subgraph" else with_task
    graph.invoke({}, on())
    travel = TimeTravel(graph)
    (waiting,) = travel.branches("t")
    travel.fork("t@0")
    before = contents(saver)
    with pytest.raises(UsageError, match="branch's own config"):
        travel.checkout(waiting)
    assert contents(saver) == before
    graph.invoke(Command(resume="yes"), waiting.config)
    assert graph.get_state(on()).values["log"] == ["prepare", "draft", "yes", "finish"]
