"""What was really said. `messages`, `log`, search and the viewer share one reader."""

import base64
import html
import operator
import re
import time
from collections import Counter
from functools import reduce
from typing import Annotated, Any, TypedDict

import numpy
import pytest
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    HumanMessageChunk,
    RemoveMessage,
    ToolMessage,
)
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

from langgraph_aerospike import TimeTravel
from langgraph_aerospike.checkpoints import items
from langgraph_aerospike.timetravel import Histories, excerpts
from langgraph_aerospike.timetravel.chat.messages import MessageParts
from tests.support import command, providers
from tests.support.desk import APPROVE, Clerk, agent, answer, desk_tools, said
from tests.support.graphs import (
    CHANNELS,
    Counting,
    Log,
    chain,
    chat,
    chat_schema,
    counter,
    note,
    on,
    prose,
    say,
)
from tests.timetravel.test_history_costs import count_decoded
from tests.viewer import samples
from tests.viewer.client import crawl, link_named, links_in, text_of, viewer


def page_of(saver, link="/thread?id=t", **options):
    return text_of(viewer(saver, **options).get(link))


def told(saver, graph=None):
    return Histories(saver, graph)["t"].messages()


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("provider", ["anthropic", "completions", "responses", "google"])
def test_a_real_providers_message(backend, saver, capsys, provider, is_streamed):
    with providers.provider_stub() as url:
        model = providers.model_of(provider, url)

        def reply(state):
            chunks = model.stream("Hi") if is_streamed else [model.invoke("Hi")]
            return {"messages": [reduce(operator.add, chunks)]}

        (graph := chain(MessagesState, saver, reply=reply)).invoke(said("When?"), on())
    extras = [] if provider == "completions" else [providers.THOUGHT, providers.SOURCE]
    for _, reply in (told(saver), told(saver, graph)):
        assert (reply.role, reply.text) == ("ai", "Refunds take five days.")
        assert [(call["name"], call["args"]) for call in reply.tool_calls] == [
            ("pay", providers.ARGUMENTS)
        ]
        marked = {one.kind: one.text for one in reply.attachments}
        assert all(
            extra in marked[kind]
            for extra, kind in zip(extras, ("reasoning", "citation"), strict=False)
        )
        assert reply.tokens == providers.TOKENS
    for shown in (page_of(saver), command.run(capsys, backend, "messages", "t").out):
        assert all(part in shown for part in ["Refunds take five days.", "pay", *extras]), shown
    assert TimeTravel(graph).log("t", grep="take five days.")[0].tokens == 150


ODD_MESSAGES = {
    "refund({oops": AIMessage(
        "", invalid_tool_calls=[{"name": "refund", "args": "{oops", "id": "1", "error": "not JSON"}]
    ),
    "raw_call": {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "1", "name": "raw_call", "input": {}}],
    },
    "raw result": {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "1", "content": "raw result"}],
    },
    "item_call": {"type": "function_call", "call_id": "1", "name": "item_call", "arguments": "{}"},
    "item output": {"type": "function_call_output", "call_id": "1", "output": "item output"},
    "I must decline": AIMessage("", additional_kwargs={"refusal": "I must decline"}),
    "page nine": AIMessage(
        [{"type": "text", "text": "So.", "citations": [{"cited_text": "page nine"}]}]
    ),
    "only_in_block": AIMessage(
        [{"type": "function_call", "call_id": "3", "name": "f", "arguments": "only_in_block"}],
        response_metadata={"model_provider": "openai"},
    ),
    "hologram": AIMessage([{"type": "hologram"}]),
    "twelve rows": ToolMessage("Found.", tool_call_id="2", artifact={"rows": "twelve rows"}),
    "in the file": HumanMessage(
        [{"type": "text-plain", "text": "in the file", "mime_type": "text/plain"}]
    ),
    "It is late.": ("user", "It is late."),
    "in a chunk": HumanMessageChunk("in a chunk"),
    "just_a_name": {"role": "assistant", "content": "", "tool_calls": ["just_a_name"]},
}


class Listed(TypedDict):
    messages: Annotated[list, operator.add]


def test_nothing_stored_is_hidden_or_put_in_the_customers_mouth(backend, saver, capsys):
    graph = chain(Listed, saver, reply=lambda _: {"messages": [*ODD_MESSAGES.values()]})
    graph.invoke(said("Hello"), on())
    listed = command.run(capsys, backend, "messages", "t").out
    for shown in (page_of(saver), page_of(saver, graph=graph), listed):
        assert [part for part in ODD_MESSAGES if part not in shown] == []
        assert "Empty" not in shown
    words = [one.text for one in told(saver) if one.role == "human"]
    assert words == ["Hello", "<file>", "It is late.", "in a chunk"]
    assert [part for part in ODD_MESSAGES if not TimeTravel(graph).log("t", grep=part)] == []
    assert "raw_call()" in command.run(capsys, backend, "log", "t").out


def test_a_second_list_repeats_nothing_and_is_marked_as_aside(saver):
    class State(MessagesState):
        llm_input_messages: list
        notes: Annotated[list, add_messages]

    graph = chain(
        State,
        saver,
        trim=lambda state: {"llm_input_messages": state["messages"][-1:]},
        critic=lambda _: {"notes": [AIMessage("Too curt.", name="critic")]},
        reply=lambda _: {"messages": [AIMessage("No.")]},
    )
    graph.invoke(said("Refund?"), on())
    assert [(one.text, one.name, one.aside) for one in told(saver)] == [
        ("Refund?", None, False),
        ("Too curt.", "critic", True),
        ("No.", None, False),
    ]
    assert re.search(r"Assistant · critic .{0,20}notes", page_of(saver))


@pytest.mark.parametrize("package", ["langchain.agents.middleware", "deepagents.middleware"])
def test_a_summary_is_not_the_customers_words_and_the_first_hit_comes_first(saver, package):
    class Summarizer(Clerk):
        def _generate(self, messages, **options):
            return super()._generate([HumanMessage("they lost a blue parcel")])

    options = {"trigger": ("messages", 5), "keep": ("messages", 2)}
    if package.startswith("deepagents"):
        options["backend"] = pytest.importorskip("deepagents.backends").StateBackend()
    summary = pytest.importorskip(package).SummarizationMiddleware(Summarizer(), **options)
    graph, texts = agent(saver, [], middleware=[summary]), ["my blue parcel", "b", "c"]
    for text in texts:
        graph.invoke(said(text), on())
    assert [one.text for one in told(saver, graph) if one.role == "human"] == texts
    (found,) = [one for one in told(saver, graph) if one.role == "summary"]
    assert "they lost" in found.text
    client = viewer(saver, graph=graph)
    assert "Summary of earlier turns" in text_of(client.get("/thread?id=t"))
    first, *later = links_in(client.get("/?q=blue+parcel"), r"thread\?.*q=")
    assert first.split("at=")[1].startswith(told(saver, graph)[0].ref.split("@")[1])
    assert any(found.ref.split("@")[1] in link for link in later)


@pytest.mark.parametrize("kind", ["plain", "delta"])
def test_a_subgraphs_offer_comes_before_its_question(saver, kind):
    inner = chain(
        chat_schema(kind),
        None,
        offer=lambda _: {"messages": [AIMessage("Refund 40?")]},
        ask=lambda _: {"messages": [HumanMessage(interrupt("Well?"))]},
    )
    (graph := chain(chat_schema(kind), saver, desk=inner)).invoke(said("Broken"), on())
    assert [one.text for one in told(saver)] == ["Broken", "Refund 40?", "Well?"]
    assert TimeTravel(graph).log("t", grep="refund 40")
    graph.invoke(Command(resume="yes"), on())
    assert [one.text for one in told(saver)] == ["Broken", "Refund 40?", "Well?", "yes", "yes"]


def wait_for_results(saver, count):
    """A node that raised sooner would have its siblings cancelled."""

    def stored():
        head = saver.get_tuple(on())
        writes = head.pending_writes if head and head.metadata["step"] == 0 else ()
        return sum(channel == "log" for _, channel, _ in writes)

    while stored() < count:
        time.sleep(0.02)


@pytest.mark.parametrize("is_sent", [False, True])
def test_only_the_node_that_raised_has_failed(backend, saver, capsys, is_sent):
    def work(name):
        if name == "billing.mail":
            wait_for_results(saver, 1)
            raise RuntimeError("No mailbox.")
        return {"log": ["card charged"]}

    builder, names = StateGraph(Log), ["billing.charge", "billing.mail"]
    for name in names:
        builder.add_node(name, lambda _, name=name: work(name))
    builder.add_conditional_edges(START, lambda _: [Send(n, {}) if is_sent else n for n in names])
    graph = builder.compile(checkpointer=saver)
    with pytest.raises(RuntimeError, match="No mailbox"):
        graph.invoke({}, on())
    assert [one.node for one in TimeTravel(graph).log("t")[0].failures] == ["billing.mail"]
    for shown in (page_of(saver), command.run(capsys, backend, "log", "t").out):
        assert ("billing.mail failed" in shown, "card charged" in shown) == (True, True), shown
        assert "charge failed" not in shown


def test_the_one_of_five_sends_that_raised_is_told_by_what_it_was_sent(backend, saver, capsys):
    def charge(given):
        if given["order"] == 3:
            wait_for_results(saver, 4)
            raise RuntimeError("Declined.")
        return {"log": [f"charged {given['order']}"]}

    builder = StateGraph(Log).add_node(charge)
    builder.add_conditional_edges(
        START, lambda _: [Send("charge", {"note": prose(99), "order": n}) for n in range(5)]
    )
    graph = builder.compile(checkpointer=saver)
    with pytest.raises(RuntimeError, match="Declined"):
        graph.invoke({}, on())
    assert [one.sent for one in TimeTravel(graph).log("t")[0].failures] == [{"order": 3}]
    listed = [command.run(capsys, backend, name, "t").out for name in ("log", "show")]
    for shown in (page_of(saver), page_of(saver, graph=graph), *listed):
        assert {*re.findall(r"charge failed on \S+ \w+", shown)} == {"charge failed on {order: 3"}
    for shown in (page_of(saver), listed[1]):
        assert {*re.findall(r"charged (\d)", shown)} == {"0", "1", "2", "4"}


@pytest.mark.parametrize(
    "sent",
    [
        {"tool_call": "pay"},
        {"tool_call": {"name": "pay", "args": {}}},
        {"messages": numpy.arange(3)},
        [AIMessage("", tool_calls=[{"name": "old", "args": {}, "id": "1"}])],
    ],
)
def test_a_send_that_only_looks_like_a_call_is_not_read_as_one(backend, saver, capsys, sent):
    builder = StateGraph(Log).add_node("work", lambda _: 1 / 0)
    graph = builder.add_conditional_edges(START, lambda _: Send("work", sent)).compile(saver)
    with pytest.raises(ZeroDivisionError):
        graph.invoke({}, on())
    assert "work failed on" in page_of(saver, graph=graph)
    (failure,) = command.run(capsys, backend, "log", "t", "--json").json[0]["failures"]
    assert (failure["node"], failure["calls"]) == ("work", [])


def test_a_handler_is_not_credited_with_the_sends_that_succeeded(saver):
    builder = StateGraph(Log).add_node("pay", lambda n: 1 / n and {}, error_handler=note("voucher"))
    builder.add_conditional_edges(START, lambda _: [Send("pay", n) for n in range(3)])
    (graph := builder.compile(saver)).invoke({}, on())
    last, before, _ = TimeTravel(graph).log("t")
    assert Counter(last.ran) == {"pay": 2, before.failures[0].handler: 1}


def test_a_handled_error_says_by_whom(backend, saver, capsys):
    builder = StateGraph(Log).add_node("pay", lambda _: 1 / 0, error_handler=note("voucher"))
    (graph := builder.add_edge(START, "pay").compile(checkpointer=saver)).invoke({}, on())
    last, before, _ = TimeTravel(graph).log("t")
    ((node, handler),) = [(one.node, one.handler) for one in before.failures]
    assert (node, handler in last.ran, saver.get_thread("t").status) == ("pay", True, "done")
    for shown in (page_of(saver), command.run(capsys, backend, "log", "t").out):
        assert re.search(r"handled by .{0,30}handler", shown), shown


def test_a_tool_that_fails_after_an_approval_is_the_one_that_failed(backend, saver, capsys):
    @tool
    def pay(amount: int) -> str:
        """Pay."""
        raise RuntimeError("Declined. " + prose(9000))

    graph = agent(saver, [pay], asks=True)
    with pytest.raises(RuntimeError, match="Declined"):
        graph.invoke(answer(graph.invoke(said("pay 40"), on()), APPROVE), on())
    assert "tools failed on pay(amount=40)" in command.run(capsys, backend, "log", "t").out
    page = (client := viewer(saver)).get("/thread?id=t")
    assert "then tools failed on pay(amount=40)" in text_of(page)
    assert ("tools failed" in text_of(page), "Middleware failed" in text_of(page)) == (True, False)
    assert prose(9000)[-50:] in text_of(client.get(link_named(page, "Open all")))


def test_a_result_that_never_reached_the_conversation_is_shown(saver):
    builder = StateGraph(MessagesState).add_node("ask", lambda _: interrupt("?"))
    builder.add_node(
        "pay", lambda s: {"messages": [AIMessage("Receipt 7")] * (not s["messages"][1:])}
    )
    graph = builder.add_edge(START, "pay").add_edge(START, "ask").compile(checkpointer=saver)
    for text in ("Refund", "Any news?"):
        graph.invoke(said(text), on())
    assert [one.text for one in told(saver) if one.never_added] == ["Receipt 7"]
    assert TimeTravel(graph).log("t", grep="receipt 7")
    assert re.search("never added.{0,80}Receipt 7", page_of(saver))


def test_the_same_words_said_again_are_told_again(saver):
    class Latest(TypedDict):
        messages: Annotated[list, lambda _, new: add_messages([], new)]

    graph = chain(Latest, saver, wait=lambda _: {})
    for _ in range(2):
        graph.invoke({"messages": [HumanMessage("Hello?")]}, on())
    assert [(one.text, one.removed) for one in told(saver, graph)] == [
        ("Hello?", True),
        ("Hello?", False),
    ]


@pytest.mark.parametrize("every", [2, 3])
def test_a_reply_that_takes_the_place_of_its_like_at_a_snapshot_is_told(saver, every):
    channel = DeltaChannel(
        lambda old, new: reduce(add_messages, new, old), snapshot_frequency=every
    )

    def reply(state):
        earlier = [RemoveMessage(one.id) for one in state["messages"][:-1]]
        return {"messages": [*earlier, AIMessage("Please hold.")]}

    graph = chain(TypedDict("Chat", {"messages": Annotated[list, channel]}), saver, reply=reply)
    say(graph, on(), *"abcd")
    replies = [one.removed for one in told(saver, graph) if one.text == "Please hold."]
    assert replies == [True, True, True, False]


def test_a_mark_that_would_reverse_a_message_is_spelled_out(saver):
    samples.converse(saver, on(), HumanMessage("Pay \u202e01"), AIMessage("Paid \u202e01"))
    story = viewer(saver).get("/thread?id=t").text.partition('id="story"')[2].partition('id="step"')
    assert (story[0].count("\\u202e01"), "\u202e" in story[0]) == (2, False)


def pictures_in(client, link):
    """Leave out the inspector, which shows the state's again."""
    page = client.get(link).text.partition('id="step"')[0]
    return [
        client.get(html.unescape(one)).content for one in re.findall('src="(./picture.*?)"', page)
    ]


def test_each_photo_is_its_own(saver):
    photos = [samples.png(side) for side in (1, 2, 3)]
    first, second, third = map(samples.photo_message, photos)
    chain(Listed, saver, reply=lambda _: {}).invoke({"messages": [first, second]}, on())
    assert pictures_in(client := viewer(saver), "/thread?id=t") == photos[:2]
    first.id = third.id = "photo"
    samples.converse(saver, on("u"), first, third)
    assert pictures_in(client, "/thread?id=u") == [photos[0], photos[2]]
    assert {*pictures_in(client, "/compare?a=u@0&b=u")} == {photos[0], photos[2]}


def test_an_array_that_changes_is_printed(backend, saver, capsys):
    graph = chain(Log, saver, grow=lambda state: {"cargo": state["cargo"] + 1})
    graph.invoke({"cargo": numpy.arange(3)}, on())
    logged = command.run(capsys, backend, "log", "t", "--graph", "tests.support.command:greeter")
    assert (logged.code, "[1" in logged.out) == (0, True), logged
    assert [change.path for change in TimeTravel(graph).diff("t").changes] == ["cargo"]


@pytest.mark.parametrize(
    "differing",
    [
        lambda text: {"content": [{"type": "thinking", "thinking": text}, "Done."]},
        lambda text: {
            "content": "",
            "invalid_tool_calls": [{"name": "f", "args": text, "id": "1"}],
        },
    ],
)
def test_branches_that_differ_beside_their_words_are_not_alike(backend, differing):
    saver = backend.open()
    for name in ("left", "right"):
        samples.converse(saver, on(name), HumanMessage("Hi"), AIMessage(**differing(f"go {name}")))
    page = viewer(saver).get("/compare?a=left&b=right")
    assert re.search("<del>left</del>.*<ins>right</ins>", page.text, re.DOTALL)


def test_only_what_was_added_is_marked(backend):
    class State(TypedDict):
        text: str
        items: Any

    words = [f"word{n}" for n in range(1100)]
    longer = {"text": " ".join(["First", *words, "last"]), "items": [0, 1, 2, 3]}
    graph = chain(State, backend.open(), edit=lambda _: longer)
    graph.invoke({"text": " ".join(words), "items": [1, 2, 3]}, on())
    page = viewer(graph.checkpointer).get("/compare?a=t@0&b=t").text
    assert ("<del>" in page, "<ins>First" in page) == (False, True)
    changes = TimeTravel(graph).diff("t").changes
    assert [(c.path, c.kind) for c in changes if c.path != "text"] == [("items[0]", "added")]


def test_the_commands_diff_shows_a_late_change_and_no_base64(backend, saver, capsys):
    def cargo(word, side):
        text = " ".join([*(f"word{n}" for n in range(1100)), word])
        return {"cargo": {"text": text, "photo": base64.b64encode(samples.png(side)).decode()}}

    chain(Log, saver, edit=lambda _: cargo("later", 2)).invoke(cargo("sooner", 1), on())
    shown = command.run(capsys, backend, "diff", "t").out
    assert ("[-sooner-]" in shown, "[+later+]" in shown, shown.count("<image/png")) == (
        True,
        True,
        2,
    )


def test_markdown_and_whatever_is_cut_lead_to_what_is_stored(backend):
    saver, text, long = backend.open(), "2*3*4 in __init__.py", prose(9000)
    photos = [samples.photo_message(samples.png(n)).content[1] for n in range(1, 26)]
    call = {"name": "mail", "args": {"body": long}, "id": "1"}
    samples.converse(saver, on(), HumanMessage(photos), AIMessage(text, tool_calls=[call]))
    page = (client := viewer(saver)).get("/thread?id=t")
    assert text in text_of(client.get(link_named(page, "as stored")))
    assert "5 more pictures" in text_of(page)
    assert long not in page.text
    pages = crawl(client).values()
    assert any(long[-50:] in one.text for one in pages)
    assert any(one.content == samples.png(25) for one in pages)


def test_a_failed_tool_in_one_of_three_subagents_is_marked_at_the_top(saver, ledger):
    @tool
    def delegate(amount: int) -> str:
        """Hand over."""
        helper = agent(None, desk_tools(ledger), name=f"helper{amount}")
        return helper.invoke(said("unknown 1" if amount == 2 else "pay 1"))["messages"][-1].text

    agent(saver, [delegate]).invoke(said("delegate 1, delegate 2, delegate 3"), on())
    page = viewer(saver).get("/thread?id=t")
    summaries = re.findall(r"Agent (helper\d) , called in tools( something failed)?", text_of(page))
    assert sorted({*summaries}) == [
        ("helper1", ""),
        ("helper2", " something failed"),
        ("helper3", ""),
    ]


def test_go_to_step_inside_a_subgraph_stays_there(backend, monkeypatch):
    monkeypatch.setattr(excerpts, "STEPS_ON_A_PAGE", 4)
    graph = chain(Counting, backend.open(), inner=counter(None))
    graph.invoke({"n": 0, "until": 9}, on())
    (call,) = links_in((client := viewer(graph.checkpointer)).get("/thread?id=t"), "", "data-src")
    near = re.search(r'name="near" value="(\w+)"', client.get(call.replace("call", "thread")).text)
    page = text_of(client.get(f"/thread?id=t&at=1&near={near[1]}"))
    assert ("Step 1" in page, "Back to its caller" in page) == (True, True)


def test_a_page_costs_the_same_in_a_long_thread(backend, monkeypatch):
    decode, counts = items.decode, Counter()
    for steps in (60, 600):
        counter(backend.open()).invoke({"n": 0, "until": steps}, on(str(steps)))
    monkeypatch.setattr(items, "decode", lambda *given: counts.update([name]) or decode(*given))
    for name in ("60", "600"):
        assert f"Step {name}" in page_of(backend.open(), f"/thread?id={name}")
    assert 0 < counts["600"] < 1.5 * counts["60"]


@pytest.mark.parametrize("kind", CHANNELS)
def test_a_page_reads_only_its_own_messages_and_none_that_come_later(backend, monkeypatch, kind):
    say(chat(backend.open(), kind), on(), *(f"question {n:03}" for n in range(40)))
    monkeypatch.setattr(excerpts, "STEPS_ON_A_PAGE", 6)
    read, content = set(), MessageParts.content.func
    monkeypatch.setattr(MessageParts, "content", property(lambda m: read.add(m.id) or content(m)))
    graph = chat(saver := backend.open(cache_size=0), kind)
    assert "question 039" in page_of(saver, graph=graph)
    assert 0 < len(read) <= 6
    decoded = count_decoded(monkeypatch, JsonPlusSerializer)
    assert "question 010" in page_of(saver, "/thread?id=t&at=31", graph=graph)
    assert (b"010" in decoded, b"039" in decoded) == (True, False)
