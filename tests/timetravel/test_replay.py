"""`replay`: today's graph against a stored branch."""

import operator
import time
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command, Send, interrupt

from langgraph_aerospike import AerospikeStore, ConflictError, TimeTravel, UsageError
from tests.support.desk import APPROVE, REJECT, Clerk, agent, answer, desk_tools, hand_built, said
from tests.support.graphs import CHANNELS, Log, chain, chat, needs_langgraph, note, on, say
from tests.support.postgres import postgres


class Generous(Clerk):
    def _generate(self, messages, **options):
        result = super()._generate(messages, **options)
        for call in result.generations[0].message.tool_calls:
            call["args"]["amount"] *= 10 if call["name"] == "pay" else 1
        return result


class Wordy(Clerk):
    def _generate(self, messages, **options):
        result = super()._generate(messages, **options)
        result.generations[0].message.content += " Have a nice day!"
        return result


def talk(graph, *texts):
    for text in texts:
        graph.invoke(said(text), on())


def replay(graph, live=(), **options):
    return TimeTravel(graph).replay("t", live, **options)


def found(report):
    return report.same, report.node, report.what, report.recorded, report.got


@pytest.mark.parametrize("build", [agent, hand_built])
def test_a_new_model_is_tested_and_nothing_else_runs_or_is_written(backend, ledger, build):
    saver, tools = backend.open(), desk_tools(ledger)
    talk(build(saver, tools), "hello", "look_up 7", "pay 40, mail 7", "thanks")
    before, done = backend.all_records(), ledger.lines
    assert replay(build(saver, tools, model=Clerk(ledger=ledger))).same
    wordy = build(saver, tools, model=Wordy())
    assert replay(wordy, ["model"]).same
    strict = replay(
        wordy, "model", compare=lambda a, b: a["messages"][0].text == b["messages"][0].text
    )
    assert (strict.same, strict.step) == (False, 1)

    changed = replay(graph := build(saver, tools, model=Generous()), ["model"])
    calls = [side["messages"][0].tool_calls[0]["args"] for side in (changed.recorded, changed.got)]
    assert (changed.same, changed.node, calls) == (
        False,
        "model",
        [{"amount": 40}, {"amount": 400}],
    )
    assert TimeTravel(graph).messages(changed.diverged_at)[-1].text == "pay 40, mail 7"
    assert (backend.all_records(), ledger.lines) == (before, done)

    assert replay(build(saver, tools), ["look_up"]).same
    assert ledger.lines == [*done, "looked 7"]
    tools[2].func = lambda amount: "lost"
    assert replay(build(saver, tools), [tools[2]]).node == "look_up"


async def test_approvals_are_replayed_as_they_were_given(saver, ledger):
    graph = agent(saver, desk_tools(ledger), asks=True)
    for text, decision in [("pay 40", APPROVE), ("pay 50", REJECT)]:
        await graph.ainvoke(answer(await graph.ainvoke(said(text), on()), decision), on())
    await graph.ainvoke(said("pay 60"), on())
    for live in ([], ["model", "HumanInTheLoopMiddleware.after_model"]):
        assert (await TimeTravel(graph).areplay("t", live)).same
    assert ledger.lines == ["paid 40"]


def routed(saver, ledger, *, limit=100, last="close", reducer=operator.add):
    builder = StateGraph(TypedDict("State", {"amount": int, "log": Annotated[list, reducer]}))
    for name in ("check", "pay", "escalate", "close"):
        builder.add_node(name, lambda state, name=name: {"log": [ledger.add(name)]})
    builder.add_edge(START, "check").add_edge("pay", last)
    builder.add_conditional_edges("check", lambda s: "pay" if s["amount"] < limit else "escalate")
    return builder.compile(checkpointer=saver)


def test_edges_routers_and_reducers_are_todays(saver, ledger):
    routed(saver, ledger).invoke({"amount": 40}, on())
    assert replay(routed(saver, ledger, limit=50)).same
    rerouted = replay(routed(saver, ledger, limit=30))
    assert (*found(rerouted), rerouted.step) == (False, "check", "route", ["pay"], ["escalate"], 1)
    assert found(replay(routed(saver, ledger, last=END))) == (
        False,
        "pay",
        "route",
        ["close"],
        [END],
    )
    reduced = replay(routed(saver, ledger, reducer=lambda old, new: new))
    assert found(reduced) == (False, "pay", "log", ["check", "pay"], ["pay"])
    assert found(replay(routed(saver, ledger, limit=None)))[:3] == (False, "check", "error")
    assert ledger.lines == ["check", "pay", "close"]


def test_new_ids_times_and_wording_are_no_difference_but_a_value_is(saver):
    def build(amount, model):
        def stamp(state):
            cargo = {"id": f"T-{uuid4()}", "at": datetime.now(UTC), "epoch": time.time()}
            reply = model.invoke("where is my parcel").content
            return {
                "cargo": {**cargo, "total_tokens": len(reply), "reply": reply, "amount": amount}
            }

        return chain(Log, saver, stamp=stamp)

    build(40, Clerk()).invoke({}, on())
    assert (
        replay(build(40, Wordy()), ["stamp"]).same,
        replay(build(41, Clerk()), ["stamp"]).same,
    ) == (True, False)


def test_a_live_node_calls_no_tool_or_inner_node_that_is_not_live(saver, ledger):
    pay, *_ = desk_tools(ledger)

    def build(*, pays=False, draft="draft"):
        inner = chain(
            Log,
            None,
            draft=lambda s: {"log": [draft]},
            send=lambda s: {"log": [ledger.add("sent")]},
        )

        def outer(state):
            if pays:
                try:
                    pay.invoke({"amount": 1})
                except Exception:
                    return {"log": ["draft", "sent"]}
            return {"log": inner.invoke({"log": []})["log"]}

        return chain(Log, saver, outer=outer)

    build().invoke({}, on())
    assert replay(build(), ["outer", "draft"]).same
    assert found(replay(build(draft="new"), ["outer", "draft"]))[:3] == (False, "draft", "result")
    assert found(replay(build(pays=True), ["outer"]))[:3] == (False, "pay", "call")
    assert ledger.lines == ["sent"]
    for live, message in (
        ["outre", "no node, @task or tool 'outre'.*It has outer"],
        ["draft", "only called inside 'outer'"],
    ):
        with pytest.raises(UsageError, match=message):
            replay(build(), [live])


@pytest.mark.parametrize("memory", [None, True])
def test_subgraphs_sends_and_commands_to_the_parent(saver, ledger, memory):
    def build(*, is_short=False):
        inner = StateGraph(Log).add_node("a", lambda s: {"log": [ledger.add(f"a{len(s['log'])}")]})
        inner.add_node("ask", lambda s: {"log": [interrupt("ok?")]})
        inner.add_edge(START, "a").add_edge("a", END if is_short else "ask")
        leaving = chain(
            Log,
            None,
            go=lambda s: Command(
                goto=[Send("each", {"n": n}) for n in (1, 2)], graph=Command.PARENT
            ),
        )
        outer = StateGraph(Log).add_node("inner", inner.compile(checkpointer=memory))
        outer.add_node("leaving", leaving).add_node("each", lambda s: {"log": [ledger.add(s["n"])]})
        return (
            outer.add_edge(START, "inner").add_edge("inner", "leaving").compile(checkpointer=saver)
        )

    graph = build()
    for text in ("one", "two"):
        graph.invoke(answer(graph.invoke({"log": [text]}, on()), "yes"), on())
    done = ledger.lines
    assert replay(graph).same
    assert replay(graph, ["ask", "go"]).same
    assert found(replay(build(is_short=True))) == (False, "a", "route", ["ask"], [END])
    assert ledger.lines == done
    assert replay(graph, ["a", "each"]).same


def test_an_answer_is_given_only_to_the_same_question(saver):
    def build(question):
        return chain(Log, saver, ask=lambda s: {"log": [interrupt("who?"), interrupt(question)]})

    graph = build("pay 40?")
    for given in ({}, Command(resume="ann"), Command(resume="yes", update={"log": ["note"]})):
        graph.invoke(given, on())
    assert replay(graph, ["ask"]).same
    assert found(replay(build("pay 400?"), ["ask"])) == (
        False,
        "ask",
        "question",
        "pay 40?",
        "pay 400?",
    )


async def test_the_functional_api(saver, ledger):
    def build(factor=1, name="flow"):
        @task
        async def pay(amount):
            return ledger.add(f"paid {amount}")

        @task
        async def price(amount):
            return amount * factor

        @entrypoint(checkpointer=saver)
        async def flow(amount, *, previous=None):
            return entrypoint.final(value=await pay(await price(amount)), save=(previous or 0) + 1)

        return flow

    for amount in (40, 50):
        await build().ainvoke(amount, on())
    for live in ([], ["flow"], ["flow", "price"]):
        assert (await TimeTravel(build()).areplay("t", live)).same
    assert found(replay(build(10), ["flow", "price"])) == (False, "price", "result", 40, 400)
    assert ledger.lines == ["paid 40", "paid 50"]


@pytest.mark.parametrize("is_ours", [False, True])
def test_a_live_step_sees_its_own_writes_to_the_store_and_no_cache(backend, saver, ledger, is_ours):
    real = (
        AerospikeStore.from_conn_string(backend.url, prefix=backend.prefix)
        if is_ours
        else InMemoryStore()
    )
    cache, version = InMemoryCache(), ["old"]

    def remember(state, store):
        # Ours is also held back if a node reaches it by itself.
        (real if is_ours else store).put(("u", "1"), "new", {"v": ledger.add(version[0])})
        store.delete(("u", "1"), "gone")
        keys = [item.key for item in store.search(("u",), filter={"v": version[0]})]
        return {
            "log": [*keys, store.get(("u", "1"), "gone"), [*map(list, store.list_namespaces())]]
        }

    builder = StateGraph(Log).add_node(remember, cache_policy=CachePolicy())
    graph = builder.add_edge(START, "remember").compile(checkpointer=saver, store=real, cache=cache)
    graph.invoke({}, on())
    real.put(("u", "1"), "gone", {"v": "new"})
    version[0], cached = "new", repr(cache._cache)
    assert replay(graph, ["remember"]).same
    assert (ledger.lines, repr(cache._cache)) == (["old", "new"], cached)
    assert {i.key: i.value["v"] for i in real.search(("u",))} == {"new": "old", "gone": "new"}
    if is_ours:
        real.close()


@pytest.mark.parametrize("kind", CHANNELS)
def test_every_kind_of_channel_and_a_forked_branch(saver, kind):
    graph = chat(saver, kind)
    say(graph, on(), *"abcdefghijklmn")
    graph.update_state(on(), {"messages": [AIMessage("from a person")]})
    travel = TimeTravel(graph)
    say(graph, on(), "o")
    old = travel.branches("t")[0]
    graph.invoke(None, travel.fork("t@3"))
    say(graph, on(), "z")
    assert all(travel.replay(ref, live).same for ref in ("t", old) for live in ([], ["reply"]))


def test_messages_that_were_written_without_ids(saver):
    from langchain_core.messages import RemoveMessage

    trim = lambda s: {"messages": [RemoveMessage(s["messages"][-1].id)]}  # noqa: E731
    graph = chain(
        MessagesState, saver, reply=lambda s: {"messages": [("ai", "a"), ("ai", "b")]}, trim=trim
    )
    graph.invoke({"messages": [("user", "hi")]}, on())
    assert replay(graph).same
    assert replay(graph, ["reply", "trim"]).same


@pytest.mark.parametrize("how", ["pruned", "exit"])
def test_missing_steps_are_never_called_the_same(saver, how):
    graph = chat(saver)
    for text in "ab":
        graph.invoke(said(text), on(), durability="exit" if how == "exit" else "sync")
    if how == "pruned":
        saver.prune(["t"])
    assert (replay(graph).same, "are not stored" in replay(graph).problem) == (False, True)


@needs_langgraph(1, 2)
def test_failures_and_their_handlers(saver, ledger):
    def build(fails):
        def pay(state):
            if fails:
                raise ValueError(ledger.add("declined"))

        builder = StateGraph(Log).add_node(
            "pay", pay, error_handler=lambda s: {"log": [ledger.add("voucher")]}
        )
        return builder.add_edge(START, "pay").compile(checkpointer=saver)

    build(fails=True).invoke({}, on())
    assert replay(build(fails=True)).same
    assert ledger.lines == ["declined", "voucher"]
    assert replay(build(fails=True), ["pay"]).same
    assert found(replay(build(fails=False), ["pay"]))[:3] == (False, "pay", "result")


def test_a_live_step_gets_its_context_and_settings_or_is_refused(saver):
    @dataclass
    class Bank:
        name: str

    def pay(state, config, runtime):
        return {"log": [runtime.context.name, config["configurable"]["user"]]}

    builder = StateGraph(Log, context_schema=Bank).add_node(pay).add_edge(START, "pay")
    graph = builder.compile(checkpointer=saver)
    for user in ("ann", "bob"):
        graph.invoke({}, on(user=user), context=Bank("first"))
    assert replay(graph).same
    assert replay(graph, ["pay"], context=Bank("first")).same
    with pytest.raises(UsageError, match="needs a context"):
        replay(graph, ["pay"])
    with pytest.raises(ConflictError, match="Another graph"):
        replay(chain(Log, saver, other=note("x")))


@pytest.mark.parametrize("is_from_postgres", [False, True])
def test_imported_threads(saver, ledger, is_from_postgres):
    with ExitStack() as stack:
        source = InMemorySaver()
        if is_from_postgres:
            if not (url := stack.enter_context(postgres())):
                pytest.skip("PostgreSQL is not installed")
            kind = pytest.importorskip("langgraph.checkpoint.postgres").PostgresSaver
            (source := stack.enter_context(kind.from_conn_string(url))).setup()
        talk(agent(source, desk_tools(ledger)), "hello", "pay 40, mail 1")
        saver.import_threads(source)
    graph = agent(saver, desk_tools(ledger))
    assert replay(graph, ["model"]).same
    report = TimeTravel(graph).rebase("t@0", said("hi"), ["model"])
    assert (len(report.reused), report.held, len(ledger.lines)) == (2, [], 2)
