"""What a guarded graph lets run, what it refuses, and that it is still a LangGraph graph."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from langgraph_aerospike import (
    ConflictError,
    InDoubtError,
    NotFoundError,
    ThreadBusyError,
    TimeTravel,
    UsageError,
    WorkDueError,
    guard,
    idempotency_key,
)
from langgraph_aerospike.runs import attempt, dropping
from tests.support.backend import count_calls
from tests.support.desk import (
    APPROVE,
    agent,
    answer,
    desk_tools,
    hand_built,
    results,
    said,
)
from tests.support.graphs import (
    CHANNELS,
    Log,
    chain,
    chat,
    exchange,
    needs_langgraph,
    nested_approval,
    note,
    on,
    transcript_of,
)

needs_langchain = needs_langgraph(1, 3)


def status(saver, thread_id="t"):
    return saver.get_thread(thread_id).status


def guarded(graph, **options):
    return guard(graph, name="desk", **options)


async def test_it_is_still_a_graph(saver):
    graph = guarded(chat(saver)).with_config(tags=["mine"])
    graph.invoke(said("a"), on())
    assert [[*c] for c in graph.stream(said("b"), on(), stream_mode="updates")] == [["reply"]]
    graph.batch([said("c"), said("x")], [on(), on("other")])
    await graph.ainvoke(said("d"), on())
    await graph.abatch([said("e")], [on()])
    assert len([event async for event in graph.astream_events(said("f"), on())]) > 3
    graph.update_state(on(), said("g"), as_node="reply")
    await graph.aupdate_state(on(), said("h"), as_node="reply")
    assert transcript_of(graph, on()) == [*exchange(*"abcdef"), "g", "h"]
    fork = TimeTravel(graph).fork("t@0", thread_id="fork")
    assert [m.content for m in graph.invoke(None, fork)["messages"]] == exchange("a")
    listed = {(info.thread_id, info.status, info.graph) for info in saver.threads()}
    assert listed == {(name, "done", "desk") for name in ("t", "other", "fork")}
    with saver.lock("t", wait=0), pytest.raises(ThreadBusyError):
        guarded(chat(saver), wait=0).with_config(tags=["x"]).invoke(said("no"), on())


def test_what_cannot_be_guarded_is_refused(embedded):
    saver = embedded.open()
    for call, cure in [
        (lambda: guard(chat(saver)), "needs a name"),
        (lambda: guarded(chat(InMemorySaver())), "needs an AerospikeSaver"),
        (lambda: guarded(chat(None)).invoke(said("a"), on()), "needs an AerospikeSaver"),
        (lambda: guarded(guarded(chat(saver))), "only once"),
        (lambda: guarded(chat(saver), context={"user": 1}), "function of a ThreadInfo"),
        (lambda: guarded(chat(saver), repeatable=[7]), "names of nodes"),
        (lambda: guarded(chat(saver)).invoke(said("a")), "thread_id is missing"),
        (
            lambda: chain(Log, saver, a=guarded(chain(Log, None, b=note("b")))).invoke({}, on("x")),
            "outermost",
        ),
    ]:
        with pytest.raises(UsageError, match=cure):
            call()
    assert saver.get_thread("t") is None


def test_runs_on_one_thread_take_turns(backend):
    graphs = [guarded(chat(backend.open())) for _ in range(2)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: graphs[n % 2].invoke(said(str(n)), on()), range(6)))
    assert sorted(transcript_of(graphs[0], on())) == sorted(exchange(*"012345"))


@needs_langchain
def test_two_clicks_at_once_pay_once(backend, ledger):
    graphs = [guarded(agent(backend.open(), desk_tools(ledger), asks=True)) for _ in range(2)]
    click = answer(graphs[0].invoke(said("pay 40"), on()), APPROVE)
    with ThreadPoolExecutor(2) as pool:
        clicks = [pool.submit(graph.invoke, click, on()) for graph in graphs]
    assert sorted(type(one.exception()).__name__ for one in clicks) == ["ConflictError", "NoneType"]
    assert ledger.lines == ["paid 40"]


def asks_twice(saver, ledger):
    def refund(state):
        first, second = interrupt("40?"), interrupt("400?")
        return {"log": [ledger.add(f"{first} {second}")]}

    return chain(Log, saver, refund=refund)


def test_a_second_click_does_not_answer_the_next_question(saver, ledger):
    graph = guarded(asks_twice(saver, ledger))
    click = answer(graph.invoke({}, on()), "yes")
    second = graph.invoke(click, on())
    with pytest.raises(ConflictError, match="no such open question"):
        graph.invoke(click, on())
    with pytest.raises(UsageError, match=second["__interrupt__"][0].id):
        graph.invoke(Command(resume="yes"), on())
    assert [question.value for question in saver.get_thread("t").interrupts] == ["400?"]
    graph.invoke(answer(second, "no"), on())
    assert (ledger.lines, status(saver)) == (["yes no"], "done")


@needs_langchain
def test_a_message_does_not_make_an_approval_vanish_unless_told_to(saver, ledger):
    graph = guarded(agent(saver, desk_tools(ledger), asks=True))
    asked = graph.invoke(said("pay 40"), on())
    with pytest.raises(WorkDueError, match="drop_due=True"):
        graph.invoke(said("Any news?"), on())
    assert status(saver) == "waiting"
    state = graph.invoke(said("Never mind."), on(), drop_due=True)
    assert (results(state), state["messages"][-1].content) == (
        [dropping.NOT_RUN],
        "re: Never mind.",
    )
    with pytest.raises(ConflictError, match="no such open question"):
        graph.invoke(answer(asked, APPROVE), on())
    graph.invoke(said("pay 41"), on())
    graph.invoke(said("No."), on(drop_due=True))
    assert (ledger.lines, status(saver)) == ([], "done")
    assert "drop_due" not in saver.get_thread("t").metadata


@pytest.mark.parametrize("nested", [False, True])
def test_after_a_failure_the_new_answer_counts(saver, ledger, nested):
    def refund(state):
        if interrupt("pay?"):
            ledger.add("tried")
            raise RuntimeError("The bank is away.")
        return {"log": ["kept"]}

    inner = chain(Log, None, refund=refund)
    graph = guarded(chain(Log, saver, refund=inner if nested else refund))
    asked = graph.invoke({}, on())
    with pytest.raises(RuntimeError):
        graph.invoke(answer(asked, True), on())
    info = saver.get_thread("t")
    assert (info.status, info.error) == ("failed", "RuntimeError: The bank is away.")
    assert info.interrupted
    with pytest.raises(WorkDueError):
        graph.invoke({}, on())
    assert graph.invoke(answer(asked, False), on()) == {"log": ["kept"]}
    assert (ledger.lines, saver.get_thread("t").error) == (["tried"], None)


@needs_langchain
def test_an_answer_that_the_node_cannot_read_can_be_given_again(saver, ledger):
    graph = guarded(agent(saver, desk_tools(ledger), asks=True))
    asked = graph.invoke(said("pay 40"), on())
    with pytest.raises((TypeError, ValueError)):
        graph.invoke(answer(asked, "approve"), on())
    assert results(graph.invoke(answer(asked, APPROVE), on())) == ledger.lines == ["paid 40"]


@pytest.mark.parametrize("nested", [False, True])
def test_an_answer_to_a_renamed_node_raises_and_the_question_stays(saver, nested):
    def graph_with(name):
        nodes = {name: lambda state: {"log": [interrupt("ok?")]}}
        return guarded(
            chain(Log, saver, **({"sub": chain(Log, None, **nodes)} if nested else nodes))
        )

    asked = graph_with("ask").invoke({}, on())
    with pytest.raises(ConflictError, match="go on with ask"):
        graph_with("approve").invoke(answer(asked, "yes"), on())
    assert saver.get_thread("t").interrupts == tuple(asked["__interrupt__"])
    assert graph_with("ask").invoke(answer(asked, "yes"), on()) == {"log": ["yes"]}


@needs_langchain
@pytest.mark.parametrize("was_guarded", [True, False])
def test_another_graphs_thread_is_refused(saver, ledger, was_guarded):
    billing, sales = (agent(saver, desk_tools(ledger), asks=True, name=n) for n in ("bill", "sale"))
    asked = (guard(sales) if was_guarded else sales).invoke(said("pay 40"), on())
    with pytest.raises(ConflictError, match="belongs to the graph 'sale'"):
        guard(billing).invoke(answer(asked, APPROVE), on())
    with pytest.raises(ConflictError, match="belongs to"):
        guard(billing).update_state(on(), said("mine"))
    assert ledger.lines == []
    assert results(guard(sales).invoke(answer(asked, APPROVE), on())) == ["paid 40"]


def beside(saver, **nodes):
    builder = StateGraph(Log)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile(checkpointer=saver)


def test_no_config_runs_a_finished_step_again(saver, ledger):
    ask = lambda state: {"log": [interrupt("ok?")]}  # noqa: E731
    graph = guarded(beside(saver, pay=lambda state: {"log": [ledger.add("paid")]}, ask=ask))
    asked = graph.invoke({}, on())
    head = graph.get_state(on()).config
    graph.invoke(None, head)
    assert graph.invoke(answer(asked, "yes"), head) == {"log": ["yes", "paid"]}
    with pytest.raises(ConflictError, match="has gone on since"):
        graph.invoke(None, head)
    with pytest.raises(NotFoundError, match="has no checkpoint"):
        graph.invoke({}, on(checkpoint_id="1f0"))
    assert ledger.lines == ["paid"]


def test_answering_one_question_does_not_run_the_other_asker_again(saver, ledger):
    def asking(name):
        return lambda state: {"log": [ledger.add(name), interrupt(name)]}

    graph = guarded(beside(saver, a=asking("a"), b=asking("b")))
    by_name = {question.value: question.id for question in graph.invoke({}, on())["__interrupt__"]}
    left = graph.invoke(Command(resume={by_name["a"]: 1}), on())["__interrupt__"]
    assert ([question.id for question in left], sorted(ledger.lines)) == ([by_name["b"]], [*"aab"])


@pytest.mark.parametrize("is_async", [False, True])
async def test_tools_that_share_a_node_keep_their_results_and_questions(saver, ledger, is_async):
    @tool
    def ask(amount: int) -> str:
        """Ask twice."""
        return f"{amount}: {interrupt(f'{amount}?')} {interrupt(f'really {amount}?')}"

    graph = guarded(hand_built(saver, [*desk_tools(ledger), ask]), repeatable=["ask"])
    given, ids = said("ask 1, pay 40, ask 2"), set()
    for _ in range(5):
        state = await graph.ainvoke(given, on()) if is_async else graph.invoke(given, on())
        for question in state.get("__interrupt__", ()):
            ids.add(question.id)
            given = Command(resume={question.id: f"to {question.value}"})
    assert results(state) == ["1: to 1? to really 1?", "paid 40", "2: to 2? to really 2?"]
    assert (ledger.lines, len(ids)) == (["paid 40"], 4)


@needs_langgraph(1, 2)
def test_an_error_handler_beside_a_question_runs_once(saver, ledger):
    def charge(state):
        raise RuntimeError("declined")

    builder = StateGraph(Log).add_node("ask", lambda state: {"log": [interrupt("ok?")]})
    builder.add_node("charge", charge, error_handler=lambda s: {"log": [ledger.add("voucher")]})
    builder.add_edge(START, "ask").add_edge(START, "charge")
    graph = guarded(builder.compile(checkpointer=saver))
    state = graph.invoke(answer(graph.invoke({}, on()), "yes"), on())
    assert (sorted(state["log"]), ledger.lines) == (["voucher", "yes"], ["voucher"])


@needs_langgraph(1, 2)
async def test_a_step_that_times_out_is_in_doubt_and_is_not_tried_again(saver, ledger):
    go_on = threading.Event()

    async def pay(state):
        return {"log": [await asyncio.to_thread(lambda: go_on.wait() and ledger.add("paid"))]}

    retry = RetryPolicy(initial_interval=0.01, jitter=False, retry_on=Exception)
    builder = StateGraph(Log).add_node("pay", pay, timeout=0.5, retry_policy=retry)
    graph = guarded(builder.add_edge(START, "pay").compile(checkpointer=saver))
    try:
        with pytest.raises(InDoubtError):
            await graph.ainvoke({"log": ["a"]}, on())
    finally:
        go_on.set()
    (info,) = saver.threads(status="in_doubt")
    assert (info.status, [(d.name, d.arguments) for d in info.in_doubt]) == (
        "failed",
        [("pay", {"log": ["a"]})],
    )
    assert (await graph.arecover()).in_doubt == ["t"]
    await graph.asettle("t", happened=True, result={"log": ["paid"]})
    assert (graph.get_state(on()).values["log"], ledger.lines) == (["a", "paid"], ["paid"])


def test_a_router_that_fails_does_not_repeat_its_node_or_end_the_run(saver, ledger):
    failures = [RuntimeError("no route")]

    def route(state):
        if failures:
            raise failures.pop()
        return "thank"

    builder = StateGraph(Log).add_node("pay", lambda state: {"log": [ledger.add("paid")]})
    builder.add_node("thank", note("thanked")).add_conditional_edges("pay", route)
    graph = guarded(builder.add_edge(START, "pay").compile(checkpointer=saver))
    with pytest.raises(RuntimeError):
        graph.invoke({}, on())
    assert (graph.invoke(None, on())["log"], ledger.lines) == (["paid", "thanked"], ["paid"])


@pytest.mark.parametrize("where", ["before", "after", "subgraph"])
def test_a_breakpoint_is_a_pause(saver, ledger, where):
    builder = StateGraph(Log).add_sequence([("draft", note("draft")), ("send", note("sent"))])
    builder.add_edge(START, "draft")
    stop = {"interrupt_after": ["draft"]} if where == "after" else {"interrupt_before": ["send"]}
    if where == "subgraph":
        inner = builder.compile(**stop)
        graph = guarded(chain(Log, saver, call=lambda state: inner.invoke({})))
    else:
        graph = guarded(builder.compile(checkpointer=saver, **stop))
    graph.invoke({}, on())
    assert (status(saver), graph.recover().resumed) == ("paused", [])
    with pytest.raises(WorkDueError, match="paused"):
        graph.invoke({}, on())
    assert (graph.invoke(None, on())["log"], status(saver)) == (["draft", "sent"], "done")


@pytest.mark.parametrize("build", [hand_built, pytest.param(agent, marks=needs_langchain)])
async def test_dropping_keeps_a_finished_result_and_closes_the_other_call(saver, ledger, build):
    is_waiting = asyncio.Event()

    @tool
    async def slow(amount: int) -> str:
        """Never end."""
        is_waiting.set()
        await asyncio.Event().wait()

    graph = guarded(build(saver, [*desk_tools(ledger), slow]), repeatable=["slow"])
    run = asyncio.create_task(graph.ainvoke(said("pay 40, slow 1"), on()))
    await is_waiting.wait()
    while not ledger.lines or (await saver.athreads(status="running") and has_open_step(saver)):
        await asyncio.sleep(0.01)
    run.cancel()
    await asyncio.gather(run, return_exceptions=True)
    assert status(saver) == "stopped"
    state = await graph.ainvoke(said("Hello?"), on())
    assert (results(state), ledger.lines) == (["paid 40", dropping.NOT_RUN], ["paid 40"])


def has_open_step(saver):
    return saver._opened.database.snapshot("t").header.open_steps


@pytest.mark.parametrize("kind", CHANNELS)
@pytest.mark.parametrize("chunks", [1, 2])
async def test_a_stream_that_is_left_frees_the_thread_and_keeps_its_message(saver, kind, chunks):
    graph = guarded(chat(saver, kind), wait=0)
    stream = graph.stream(said("a"), on(), stream_mode="checkpoints")
    [next(stream) for _ in range(chunks)]
    stream.close()
    assert status(saver) == "stopped"
    stream = graph.astream(said("b"), on(), stream_mode="checkpoints")
    [await anext(stream) for _ in range(chunks)]
    await stream.aclose()
    graph.invoke(said("c"), on())
    assert transcript_of(graph, on()) == ["a", "b", *exchange("c")]


def test_a_step_that_ends_after_its_stream_was_left_is_not_in_doubt(saver, ledger):
    def pay(state, writer):
        writer("paying")
        threading.Event().wait(0.1)
        return {"log": [ledger.add("paid")]}

    graph = guarded(chain(Log, saver, pay=pay, thank=note("thanked")))
    stream = graph.stream({}, on(), stream_mode="custom")
    next(stream)
    stream.close()
    assert (status(saver), saver.get_thread("t").in_doubt) == ("stopped", ())
    assert (graph.invoke(None, on())["log"], ledger.lines) == (["paid", "thanked"], ["paid"])


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_stream_that_nobody_reads_gives_its_thread_up(saver, monkeypatch, is_overtaken):
    monkeypatch.setattr(attempt, "_UNREAD_SECONDS", 0)
    monkeypatch.setattr("langgraph_aerospike.storage.locks._RENEWAL_SECONDS", 0.2)
    graph = guarded(chat(saver))
    stream = graph.stream(said("a"), on(), stream_mode="values")
    next(stream)
    with saver.lock("t"):
        assert status(saver) == "stopped"
    if is_overtaken:
        graph.invoke(said("b"), on())
        with pytest.raises(ConflictError, match="was not read"):
            list(stream)
        assert transcript_of(graph, on()) == ["a", *exchange("b")]
    else:
        assert [m.content for m in list(stream)[-1]["messages"]] == exchange("a")
    assert status(saver) == "done"


async def test_a_question_can_be_answered_inside_the_loop_over_its_stream(saver):
    graph = guarded(nested_approval(saver), wait=0)
    for chunk in graph.stream({}, on(), stream_mode="updates"):
        if "__interrupt__" in chunk:
            graph.invoke(answer(chunk, "yes"), on())
    async for chunk in graph.astream({}, on("u"), stream_mode="updates"):
        if "__interrupt__" in chunk:
            await graph.ainvoke(answer(chunk, "yes"), on("u"))
    assert status(saver) == status(saver, "u") == "done"


def test_an_idempotency_key_is_a_steps_own_and_outlasts_a_failure(saver):
    seen = []

    @tool
    def charge(amount: int) -> str:
        """Charge."""
        seen.append(idempotency_key())
        if len(seen) == 3:
            raise RuntimeError("lost the answer")
        return "charged"

    graph = guarded(hand_built(saver, [charge]), repeatable=True)
    graph.invoke(said("charge 1, charge 1"), on())
    with pytest.raises(RuntimeError):
        graph.invoke(said("charge 1"), on())
    graph.invoke(None, on())
    assert (len(set(seen)), seen[2]) == (3, seen[3])
    with pytest.raises(UsageError, match="only inside"):
        idempotency_key()


@needs_langchain
@pytest.mark.full_log
@pytest.mark.parametrize("is_cold", [False, True])
def test_a_turn_takes_at_most_two_more_requests(server, ledger, is_cold):
    def median_turn(wrap, thread_id):
        counts, saver = [], server.open()
        for _ in range(7):
            saver = server.open() if is_cold else saver
            graph = wrap(agent(saver, desk_tools(ledger)))
            calls = count_calls(saver)
            graph.invoke(said("pay 1"), on(thread_id), durability="sync")
            counts.append(calls.total())
        return sorted(counts)[3]

    assert median_turn(guarded, "t") <= median_turn(lambda graph: graph, "bare") + 2


def test_another_graph_does_not_answer_an_entrypoints_first_question(saver, ledger):
    from langgraph.func import entrypoint

    @entrypoint(checkpointer=saver)
    def flow(given):
        return interrupt("ok?")

    yes = answer(flow.invoke(said("pay 40"), on()), "yes")
    with pytest.raises(ConflictError, match="Another graph has asked"):
        guard(agent(saver, desk_tools(ledger)), name="desk").invoke(yes, on())
    assert (guard(flow, name="flow").invoke(yes, on()), ledger.lines) == ("yes", [])


def test_an_answer_is_not_used_up_for_want_of_a_context(saver):
    def ask(state, runtime):
        return {"log": [interrupt("?"), runtime.context["user"]]}

    graph = chain(Log, saver, ask=ask)
    yes = answer(guard(graph, name="desk").invoke({}, on(), context={"user": "ann"}), "yes")
    with pytest.raises(UsageError, match="had a context"):
        guard(graph, name="desk").invoke(yes, on())
    knowing = guard(graph, name="desk", context=lambda thread: {"user": thread.thread_id})
    assert knowing.invoke(yes, on()) == {"log": ["yes", "t"]}
