"""`rebase` and `promote`: a correction is carried through a conversation, and made live."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt

from langgraph_aerospike import ConflictError, TimeTravel, UsageError, WorkDueError, guard
from tests.support.desk import (
    APPROVE,
    Clerk,
    agent,
    answer,
    desk_tools,
    hand_built,
    killed,
    results,
    said,
)
from tests.support.generated import generated, run_to_end
from tests.support.graphs import (
    CHANNELS,
    Log,
    chain,
    chat,
    contents,
    exchange,
    needs_langgraph,
    note,
    on,
    say,
    transcript_of,
)

TURNS = ["hello", "look_up 7", "pay 40, mail 1", "mail 2", "thanks"]


def talk(graph, *texts):
    for text in texts:
        state = graph.invoke(said(text), on())
        if "__interrupt__" in state:
            graph.invoke(answer(state, APPROVE), on())


def correction(travel, old, new):
    """Return where a message was said, and the values that replace it."""
    (found,) = [one for one in travel.messages("t") if one.text == old]
    return found.ref, {"messages": [HumanMessage(new, id=found.value.id)]}


def calls(effects):
    return sorted(f"{one.name} {one.arguments['amount']}" for one in effects)


def humans(graph, thread_id="t"):
    return [
        m.content for m in graph.get_state(on(thread_id)).values["messages"] if m.type == "human"
    ]


@pytest.mark.parametrize("is_guarded", [False, True])
@pytest.mark.parametrize("build", [agent, hand_built])
def test_from_a_correction_to_the_live_conversation(backend, ledger, build, is_guarded):
    saver = backend.open(ttl=timedelta(hours=1))
    graph = build(saver, desk_tools(ledger))
    graph = guard(graph, name="desk") if is_guarded else graph
    talk(graph, *TURNS)
    saver.update_thread("t", metadata={"title": "Refund", "user_id": "ann"})
    travel, done, before = TimeTravel(graph), ledger.lines, contents(saver)
    fix = (*correction(travel, "pay 40, mail 1", "pay 60, mail 1"), ["model"])

    held = travel.rebase(*fix)
    assert (calls(held.held), calls(held.orphaned), calls(held.reused)) == (
        ["pay 60"],
        ["pay 40"],
        ["mail 1"],
    )
    assert (held.orphaned[0].result, held.turns_left, ledger.lines) == ("paid 40", 2, done)
    assert travel.rebase(*fix) == held
    with pytest.raises(ConflictError, match="still has a step that is held"):
        travel.promote(held.thread_id)
    if is_guarded:
        with pytest.raises(WorkDueError, match="middle of a rebase"):
            graph.invoke(None, on(held.thread_id))

    ready = travel.rebase(*fix, allow=held.held)
    assert (ready.held, calls(ready.orphaned), calls(ready.reused)) == (
        [],
        ["pay 40"],
        ["mail 1", "mail 2"],
    )
    assert (ledger.lines, contents(saver)) == ([*done, "paid 60"], before)
    assert (calls(held.ran), calls(ready.ran)) == ([], ["pay 60"])

    talk(graph, "mail 3")
    info, before = saver.get_thread("t"), contents(saver)
    with pytest.raises(ConflictError, match="has gone on"):
        travel.promote(ready)
    assert contents(saver) == before
    assert travel.rebase(*fix, allow=True).thread_id == ready.thread_id
    old_head = travel.promote(ready).old_head
    assert ledger.lines == [*done, "paid 60", "mailed 3"]
    assert humans(graph) == [*TURNS[:2], "pay 60, mail 1", *TURNS[3:], "mail 3"]
    assert [b.ref for b in travel.branches("t")][1:] == [old_head]
    assert "paid 40" in [one.text for one in travel.messages(old_head)]
    now = saver.get_thread("t")
    assert (now.metadata, now.expires_at, now.forked_from, now.graph, now.status) == (
        info.metadata,
        info.expires_at,
        None,
        info.graph,
        "done",
    )
    for given in (said("again"), None):
        with pytest.raises(ConflictError, match="was promoted"):
            graph.invoke(given, on(ready.thread_id))
    assert graph.get_state(on(ready.thread_id)).values == graph.get_state(on()).values

    talk(graph, "bye")
    assert travel.replay("t", ["model"]).same
    assert travel.replay(old_head).same
    again = travel.rebase(*correction(travel, "hello", "hi"), ["model"])
    assert (again.held, again.orphaned, humans(graph, again.thread_id)[2]) == (
        [],
        [],
        "pay 60, mail 1",
    )


def test_a_result_is_reused_once_also_by_another_fork(saver, ledger):
    graph = agent(saver, desk_tools(ledger))
    talk(graph, "hello", "pay 40")
    travel = TimeTravel(graph)
    fix = (*correction(travel, "hello", "pay 40"), ["model"])
    assert calls(travel.rebase(*fix, thread_id="a").held) == ["pay 40"]
    for name in "ab":
        assert travel.rebase(*fix, allow=lambda step: step.name == "pay", thread_id=name).held == []
    assert ledger.lines == ["paid 40"] * 2
    with pytest.raises(ConflictError, match="other history"):
        travel.rebase(fix[0], said("other"), thread_id="a")


async def test_approving_40_does_not_approve_400(saver, ledger):
    graph = agent(saver, desk_tools(ledger), asks=True)
    talk(graph, "hello", "pay 40", "pay 7")
    travel = TimeTravel(graph)
    same = await travel.arebase(*correction(travel, "hello", "hi"), ["model"])
    assert (same.held, calls(same.reused)) == ([], ["pay 40", "pay 7"])
    assert [one.role for one in travel.messages(same.thread_id)[1:]] == [
        one.role for one in travel.messages("t")
    ]

    fix = (*correction(travel, "pay 40", "pay 400"), ["model"])
    report = await travel.arebase(*fix, allow=True)
    (question,) = report.held
    assert (question.kind, "400" in str(question.arguments), ledger.lines) == (
        "question",
        True,
        ["paid 40", "paid 7"],
    )
    report = await travel.arebase(*fix, allow="pay", answers={question.id: APPROVE})
    await travel.apromote(report)
    assert results(graph.get_state(on()).values) == ["paid 400", "paid 7"] == ledger.lines[:0:-1]


def test_a_waiting_thread_waits_again_and_a_dropped_question_is_dropped_again(saver, ledger):
    graph = guard(agent(saver, desk_tools(ledger), asks=True), name="desk")
    for text in ("hello", "pay 5", "pay 40"):
        graph.invoke(said(text), on(), drop_due=True)
    travel = TimeTravel(graph)
    assert travel.rebase(*correction(travel, "hello", "hi"), ["model"]).held == []
    travel.promote(travel.rebase(*correction(travel, "pay 40", "pay 45"), ["model"]))
    (question,) = saver.get_thread("t").interrupts
    graph.invoke(Command(resume={question.id: APPROVE}), on())
    assert ledger.lines == ["paid 45"]


def test_only_real_inputs_are_carried_over_a_summary(saver, ledger):
    from langchain.agents.middleware import SummarizationMiddleware

    class Summarizer(Clerk):
        def _generate(self, messages, **options):
            return super()._generate([HumanMessage("so far, all is well")])

    summary = SummarizationMiddleware(Summarizer(), trigger=("messages", 7), keep=("messages", 2))
    graph = agent(saver, desk_tools(ledger), middleware=[summary])
    talk(graph, *TURNS)
    travel, done = TimeTravel(graph), ledger.lines
    report = travel.rebase(*correction(travel, "hello", "hi"), ["model"])
    inputs = [e for e in travel.log(report.thread_id) if e.source == "input"]
    assert (report.held, report.orphaned, len(inputs), ledger.lines) == ([], [], len(TURNS), done)


def test_a_node_is_reused_only_for_the_same_input(saver, ledger):
    from typing import TypedDict

    class Order(TypedDict, total=False):
        amount: int
        address: str

    builder = StateGraph(Order).add_node("quote", lambda s: {"amount": 40})
    for name, key in (("pay", "amount"), ("ship", "address")):
        schema = TypedDict(name, {key: Order.__annotations__[key]})
        builder.add_node(
            name, lambda s, name=name: ledger.add(f"{name} {s}") and None, input_schema=schema
        )
        builder.add_edge("quote", name)
    graph = builder.add_edge(START, "quote").compile(checkpointer=saver)
    graph.invoke({"address": "Elm St"}, on())
    report = TimeTravel(graph).rebase("t@1", {"address": "Oak St"})
    told = [
        [(one.name, one.arguments) for one in some]
        for some in (report.reused, report.held, report.orphaned)
    ]
    assert told == [
        [("pay", {"amount": 40})],
        [("ship", {"address": "Oak St"})],
        [("ship", {"address": "Elm St"})],
    ]
    assert len(ledger.lines) == 2


def test_what_a_node_made_of_a_send_is_not_reused_for_the_whole_state(saver):
    def build(route):
        builder = StateGraph(Log).add_node("pay", lambda s: {"log": [s["cargo"]]})
        return builder.add_conditional_edges(START, lambda _: route).compile(checkpointer=saver)

    build([Send("pay", {"cargo": 1})]).invoke({"cargo": 40}, on())
    report = TimeTravel(build("pay")).rebase("t@-1")
    assert ([one.arguments["cargo"] for one in report.held], report.reused) == ([40], [])


def test_memories_are_written_only_by_promote_and_never_over_newer_ones(saver):
    @tool
    def remember(amount: int) -> str:
        """Remember."""
        for key in ("amount", "newer"):
            get_store().put(("ann",), key, {"is": amount})
        return "noted"

    @tool
    def recall(amount: int) -> str:
        """Recall."""
        return str(get_store().get(("ann",), "amount").value["is"])

    store = InMemoryStore()
    graph = guard(agent(saver, [remember, recall], store=store), name="desk")
    talk(graph, "remember 40")
    travel = TimeTravel(graph)
    report = travel.rebase(*correction(travel, "remember 40", "remember 60"), ["model", "remember"])
    assert results(graph.invoke(said("recall 0"), on(report.thread_id)))[-1] == "60"
    assert store.get(("ann",), "amount").value == {"is": 40}
    store.put(("ann",), "newer", {"is": 1})
    promoted = travel.promote(report)
    assert (promoted.memories_written, promoted.memories_skipped) == (
        [(("ann",), "amount")],
        [(("ann",), "newer")],
    )
    assert {item.key: item.value["is"] for item in store.search(("ann",))} == {
        "amount": 60,
        "newer": 1,
    }
    assert travel.promote(report).memories_skipped == promoted.memories_skipped


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize("kind", CHANNELS)
def test_both_branches_are_whole_after_promote(backend, kind, is_plain):
    graph = chat(backend.open(), kind)
    say(graph, on(), "a", "b" * 20_000, "c")
    graph.update_state(on(), {"messages": [AIMessage("from a person")]})
    say(graph, on(), "d")
    travel, old = TimeTravel(graph), transcript_of(graph, on())
    if is_plain:
        graph.invoke(None, travel.fork("t@3", thread_id="f"))
        new = [*old[:4], *exchange("e" * 20_000)]
        say(graph, on("f"), "e" * 20_000)
    else:
        travel.rebase("t@3", said("B"), ["reply"], thread_id="f")
        new = [*old[:3], *exchange("B"), *old[4:]]
    if is_plain:
        with pytest.raises(ConflictError, match="lacks 1 later turn"):
            travel.promote("f")
    old_head = travel.promote("f", drop_turns=is_plain).old_head
    assert travel.promote("f").old_head == old_head
    graph.checkpointer.delete_thread("f")
    graph = chat(backend.open(), kind)
    assert say(graph, on(), "z") == [*new, *exchange("z")]
    assert transcript_of(graph, TimeTravel(graph).log(old_head)[0].config) == old


@needs_langgraph(1, 1, 10)
def test_a_subgraph_with_its_own_memory_follows_the_promoted_branch(saver):
    inner = chain(Log, True, count=lambda s: {"log": [len(s["log"])]})
    graph = chain(Log, saver, outer=lambda s: {"cargo": inner.invoke({"log": [s["cargo"]]})["log"]})
    for text in "ab":
        graph.invoke({"cargo": text}, on())
    travel = TimeTravel(graph)
    report = travel.rebase("t@0", {"cargo": "A"}, ["outer", "count"])
    travel.promote(report)
    assert graph.invoke({"cargo": "c"}, on())["cargo"] == ["A", 1, "b", 3, "c", 5]


def test_the_functional_api(saver, ledger):
    @task
    def pay(amount):
        return ledger.add(f"paid {amount}")

    @entrypoint(checkpointer=saver)
    def flow(amount, *, previous=None):
        return [*(previous or []), pay(amount=amount).result()]

    for amount in (40, 50):
        flow.invoke(amount, on())
    travel = TimeTravel(flow)
    held = travel.rebase("t@-1", 45, ["flow"])
    assert (calls(held.held), calls(held.orphaned)) == (["pay 45"], ["pay 40"])
    ready = travel.rebase("t@-1", 45, ["flow"], allow=held.held)
    travel.promote(ready)
    assert (calls(ready.reused), ledger.lines) == (["pay 50"], ["paid 40", "paid 50", "paid 45"])
    assert flow.invoke(1, on()) == ["paid 45", "paid 50", "paid 1"]


def test_a_step_inside_a_subagent_is_held_by_itself(saver, ledger):
    helper = agent(None, desk_tools(ledger))

    @tool
    def delegate(amount: int) -> str:
        """Hand a refund over."""
        return helper.invoke(said(f"pay {amount}, mail 1"))["messages"][-1].content

    graph = agent(saver, [delegate])
    talk(graph, "delegate 40", "thanks")
    travel, done = TimeTravel(graph), ledger.lines
    assert travel.replay("t", ["model", "delegate"]).same
    fix = (*correction(travel, "delegate 40", "delegate 60"), ["model"])
    assert calls(travel.rebase(*fix).held) == ["delegate 60"]
    assert calls(travel.rebase(*fix, allow="delegate").held) == ["pay 60"]
    report = travel.rebase(*fix, allow="pay")
    assert (calls(report.orphaned), ledger.lines) == (["delegate 40", "pay 40"], [*done, "paid 60"])


def test_deepagents(saver, ledger):
    deepagents = pytest.importorskip("deepagents")
    graph = deepagents.create_deep_agent(Clerk(), desk_tools(ledger), checkpointer=saver)
    talk(graph, *TURNS)
    travel, done = TimeTravel(graph), ledger.lines
    assert travel.replay("t").same
    assert travel.replay("t", ["model"]).same
    report = travel.rebase(*correction(travel, "mail 2", "mail 3"), ["model"], allow=["mail"])
    travel.promote(report)
    assert (humans(graph)[3:], ledger.lines) == (["mail 3", "thanks"], [*done, "mailed 3"])


def rebase_and_die(saver, ledger):
    travel = TimeTravel(guard(agent(saver, desk_tools(ledger)), name="desk"))
    travel.rebase(*correction(travel, "pay 40", "pay 60"), ["model"], True, "f")


def test_an_allowed_step_that_is_cut_off_is_in_doubt(backend, saver, ledger):
    graph = guard(agent(saver, desk_tools(ledger)), name="desk")
    talk(graph, "pay 40", "mail 1")
    killed(backend, ledger, "paid 60", rebase_and_die, thread_id="f")
    with pytest.raises(ConflictError, match="may have started"):
        rebase_and_die(saver, ledger)
    graph.settle("f", happened=True, result="paid 60")
    rebase_and_die(saver, ledger)
    TimeTravel(graph).promote("f")
    assert (ledger.lines, results(graph.get_state(on()).values)) == (
        ["paid 40", "mailed 1", "paid 60"],
        ["paid 60", "mailed 1"],
    )


def test_what_cannot_be_made_safe_is_refused_before_anything_is_stored(saver):
    graph = chain(Log, saver, one=note(1), ask=lambda s: {"log": [interrupt("?")]})
    graph.invoke({}, on())
    graph.invoke(Command(resume=1, update={"log": ["aside"]}), on())
    with pytest.raises(UsageError, match="a Command that updated the state"):
        TimeTravel(graph).rebase("t@0", {"log": [0]})
    graph = chat(saver)
    for text in "ab":
        graph.invoke(said(text), on("exit"), durability="exit")
    travel = TimeTravel(graph)
    first = travel.messages("exit")[0]
    for ref in (first.ref, "exit"):
        with pytest.raises(UsageError, match="are not stored"):
            travel.rebase(ref, {"messages": [HumanMessage("A", id=first.value.id)]})
    assert sorted(info.thread_id for info in saver.threads()) == ["exit", "t"]
    with pytest.raises(UsageError, match="is no fork"):
        travel.promote("t")


def test_a_fork_from_before_a_redaction_is_neither_promoted_nor_carried_on(saver):
    graph = chat(saver)
    say(graph, on(), "card 4111", "b")
    travel = TimeTravel(graph)
    report = travel.rebase("t@3", said("B"), ["reply"])
    saver.redact("t", "4111")
    with pytest.raises(ConflictError, match="has gone on"):
        travel.promote(report)
    with pytest.raises(ConflictError, match="was redacted"):
        travel.rebase("t@3", said("B"), ["reply"])


@pytest.mark.parametrize("values", [None, {"cargo": 1}])
@pytest.mark.parametrize("thread_id", [None, "f"])
def test_a_fork_of_a_half_finished_step_keeps_the_finished_result(saver, ledger, thread_id, values):
    builder = StateGraph(Log).add_node("pay", lambda s: {"log": [ledger.add("paid")]})
    builder.add_node("ask", lambda s: {"log": [interrupt("?")]})
    graph = builder.add_edge(START, "pay").add_edge(START, "ask").compile(checkpointer=saver)
    graph.invoke({}, on())
    fork = TimeTravel(graph).fork("t", values, thread_id=thread_id)
    state = graph.invoke(answer(graph.invoke(None, fork), "yes"), fork)
    assert (state["log"], ledger.lines) == (["yes", "paid"], ["paid"])


def test_two_runs_that_did_the_same_do_not_differ(saver, ledger):
    graph = agent(saver, desk_tools(ledger))
    for thread_id, text in (("a", "pay 40"), ("b", "pay 40"), ("c", "pay 41")):
        graph.invoke(said(text), on(thread_id))
    assert (
        TimeTravel(graph).diff("a", "b").changes,
        bool(TimeTravel(graph).diff("a", "c").changes),
    ) == ((), True)


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.long) for n in range(8, 150))]
)
def test_unchanged_code_replays_the_same_and_rebases_to_the_same_state(saver, seed):
    rng, ran = random.Random(seed), []
    graph = generated(saver, seed, ran)
    for turn in range(rng.randint(1, 3)):
        run_to_end(graph, {"log": [turn] * rng.randint(0, 1)}, on())
    travel, before, count = TimeTravel(graph), contents(saver), len(ran)
    assert (report := travel.replay("t")).same, report
    report = travel.rebase(rng.choice(travel.log("t")))
    assert (report.held, report.orphaned, len(ran), contents(saver)) == ([], [], count, before)
    state = graph.get_state(on()).values
    assert graph.get_state(on(report.thread_id)).values == state
    assert (replayed := travel.replay("t", [name for name in graph.nodes if name != START])).same, (
        replayed
    )
    travel.promote(report)
    assert graph.get_state(on()).values == state
    assert travel.replay("t").same


def corrected(graph, old, new, **options):
    travel = TimeTravel(graph)
    return travel.rebase(*correction(travel, old, new), **{"live": ["model"], **options})


def test_a_tool_that_a_live_node_calls_on_a_pool_does_not_run(saver, ledger):
    pay = desk_tools(ledger)[0]

    def fan_out(state):
        with ThreadPoolExecutor(1) as pool:
            return {"log": [pool.submit(pay.invoke, {"amount": state["cargo"]}).result()]}

    (graph := chain(Log, saver, fan_out=fan_out)).invoke({"cargo": 40}, on())
    travel = TimeTravel(graph)
    assert "calls the tool 'pay' directly" in travel.replay("t", ["fan_out"]).problem
    (held,) = travel.rebase("t@0", {"cargo": 60}, ["fan_out"]).held
    assert (calls([held]), bool(held.ref), ledger.lines) == (["pay 60"], True, ["paid 40"])


def test_a_question_that_both_have_is_answered_only_in_the_live_one(saver, ledger):
    graph = guard(agent(saver, desk_tools(ledger), asks=True), name="desk")
    for text in ("hello", "pay 40"):
        graph.invoke(said(text), on())
    fork = corrected(graph, "hello", "hi").thread_id
    (question,) = saver.get_thread(fork).interrupts
    with pytest.raises(ConflictError, match="could be acted on twice"):
        graph.invoke(Command(resume={question.id: APPROVE}), on(fork))
    assert ledger.lines == []


def test_middleware_that_makes_a_call_itself_is_held_too(saver, ledger):
    middleware = pytest.importorskip("langchain.agents.middleware")

    @middleware.wrap_tool_call
    def by_hand(request, handler):
        call = request.tool_call
        return ToolMessage(ledger.add(f"paid {call['args']['amount']}"), tool_call_id=call["id"])

    talk(graph := agent(saver, desk_tools(ledger), middleware=[by_hand]), "pay 40")
    assert (calls(corrected(graph, "pay 40", "pay 60").held), ledger.lines) == (
        ["pay 60"],
        ["paid 40"],
    )


def test_a_call_that_a_person_edited_is_known_as_it_was_made(saver, ledger):
    graph = agent(saver, desk_tools(ledger), asks=True)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 60}}}
    graph.invoke(answer(graph.invoke(said("pay 120"), on()), {"decisions": [edit]}), on())
    assert calls(corrected(graph, "pay 120", "never mind").orphaned) == ["pay 60"]


def test_a_reused_tool_keeps_what_else_it_wrote(saver, ledger):
    class State(MessagesState):
        balance: int

    @tool
    def pay(amount: int, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Pay."""
        receipt = ToolMessage(ledger.add(f"paid {amount}"), tool_call_id=call_id)
        return Command(update={"messages": [receipt], "balance": -amount})

    graph = agent(saver, [pay, *desk_tools(ledger)[1:]], state_schema=State)
    talk(graph, "pay 40, mail 1")
    fork = corrected(graph, "pay 40, mail 1", "pay 40, mail 2", allow="mail").thread_id
    assert (graph.get_state(on(fork)).values["balance"], ledger.lines[2:]) == (-40, ["mailed 2"])


def test_a_client_that_resends_the_conversation_does_not_undo_the_correction(saver, ledger):
    graph = agent(saver, desk_tools(ledger))
    history = graph.invoke(said("hello"), on())["messages"]
    graph.invoke({"messages": [*history, HumanMessage("thanks")]}, on())
    assert humans(graph, corrected(graph, "hello", "hi").thread_id) == ["hi", "thanks"]


def test_only_a_live_tool_that_is_repeatable_runs_afresh(saver, ledger):
    graph = guard(agent(saver, desk_tools(ledger)), name="desk", repeatable=["look_up"])
    talk(graph, "hello", "look_up 7", "pay 40")
    corrected(graph, "hello", "hi", live=["model", "look_up", "pay"])
    assert ledger.lines == ["looked 7", "paid 40", "looked 7"]
    with pytest.raises(UsageError, match="allow names 'pya'"):
        corrected(graph, "hello", "hi", allow=["pya"])


def test_a_node_that_asked_twice_has_its_first_question_held(saver):
    graph = chain(Log, saver, ask=lambda s: {"log": [interrupt("Who?"), interrupt("Sure?")]})
    graph.invoke(answer(graph.invoke(answer(graph.invoke({}, on()), "Ann"), on()), "yes"), on())
    travel = TimeTravel(graph)
    (held,) = travel.rebase("t@0", live=["ask"]).held
    report = travel.rebase("t@0", live=["ask"], answers={held.id: "Bo"})
    assert (held.arguments, graph.get_state(on(report.thread_id)).values) == (
        "Who?",
        {"log": ["Bo", "yes"]},
    )


def test_an_entrypoints_answer_is_carried_over(saver, ledger):
    @task
    def pay(amount):
        return ledger.add(f"paid {amount}")

    @entrypoint(checkpointer=saver)
    def flow(amount):
        return pay(amount=amount).result() if interrupt(f"Pay {amount}?") else None

    for amount in (40, 50):
        flow.invoke(answer(flow.invoke(amount, on()), True), on())
    report = TimeTravel(flow).rebase("t@-1", live=["flow"])
    assert (report.held, calls(report.reused), len(ledger.lines)) == ([], ["pay 40", "pay 50"], 2)


def test_an_answer_that_a_step_failed_on_is_asked_for_again(saver, ledger):
    talk(graph := agent(saver, desk_tools(ledger), asks=True), "pay 40")
    fix = partial(corrected, graph, "pay 40", "pay 60", allow="pay")
    (question,) = fix().held
    with pytest.raises(TypeError):
        fix(answers={question.id: True})
    assert fix().held == [question]
    assert (fix(answers={question.id: APPROVE}).held, ledger.lines) == ([], ["paid 40", "paid 60"])


def test_what_an_abandoned_correction_did_is_orphaned_by_the_next(saver, ledger):
    talk(graph := agent(saver, desk_tools(ledger)), "pay 40")
    for text in ("pay 60", "pay 70"):
        report = corrected(graph, "pay 40", text, allow="pay")
    assert (calls(report.orphaned), calls(report.ran)) == (["pay 40", "pay 60"], ["pay 70"])


def test_what_a_held_turn_may_yet_reuse_is_not_called_orphaned(saver, ledger):
    class Chained(Clerk):
        def _generate(self, messages, **options):
            has_paid = messages[-1].content.startswith("paid")
            return super()._generate([HumanMessage("mail 1")] if has_paid else messages)

    graph = agent(saver, desk_tools(ledger), model=Chained())
    talk(graph, "pay 40")
    travel = TimeTravel(graph)
    for allow in (None, "pay"):
        report = travel.rebase(*correction(travel, "pay 40", "pay 60"), ["model"], allow)
        assert calls(report.orphaned) == ["pay 40"]
    assert calls(report.reused) == ["mail 1"]
