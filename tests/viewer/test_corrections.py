"""The inbox, settling, correcting, replaying and redacting, in a real browser."""

import threading

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from playwright.sync_api import expect
from starlette.responses import Response

from langgraph_aerospike import guard
from tests.support.browser import serving
from tests.support.desk import Clerk, agent, desk_tools, killed, results, said
from tests.support.graphs import Log, chain, chat, note, on, say, transcript_of
from tests.viewer import samples
from tests.viewer.client import button


@pytest.fixture
def backend(best_backend):
    return best_backend


def desk(saver, ledger, **options):
    return guard(agent(saver, desk_tools(ledger), **options), name="desk", repeatable=["look_up"])


def pay_and_die(saver, ledger):
    desk(saver, ledger).invoke(said("pay 40"), on())


def test_the_inbox_gives_each_reason_and_settles_a_step_in_doubt(backend, saver, ledger, visit):
    killed(backend, ledger, "paid 40", pay_and_die)
    desk(saver, ledger, asks=True).invoke(said("pay 7"), on("asking"))
    with pytest.raises(RuntimeError):
        samples.failing(saver).invoke({}, on("broken"))
    (graph := desk(saver, ledger)).invoke(said("hello"), on("fine"))
    page = visit(graph, writable=True)
    expect(page.locator(".rows li")).to_contain_text(["fine", "failed", "waiting", "in doubt"])
    page.get_by_role("link", name="Inbox").click()
    expect(page.locator(".rows .asked")).to_contain_text(["was declined", "7", "may have had its"])
    button(page, "Settle").click()
    expect(page.locator("dialog .tool-call")).to_contain_text("40")
    page.get_by_label("its result").fill("paid by hand")
    button(page, "It did not: run it").click()
    expect(page.get_by_role("alert")).to_contain_text("only for a step that happened")
    button(page, "It happened").click()
    expect(page.get_by_role("status")).to_have_text("The run is over.")
    assert (results(graph.get_state(on()).values), ledger.lines) == (["paid by hand"], ["paid 40"])


def test_what_the_form_shows_is_what_is_paid(saver, ledger, visit):
    (graph := desk(saver, ledger, asks=True)).invoke(said("pay 120"), on())
    page = visit(graph, writable=True)
    page.goto("waiting")
    button(page, "Answer").click()
    page.get_by_label("Arguments").fill('{"amount": 60}')
    button(page, "Approve and run").click()
    expect(page.get_by_role("status")).to_have_text("The run is over.")
    assert ledger.lines == ["paid 60"]


def test_correct_an_earlier_message_allow_a_call_and_make_it_live(saver, ledger, visit):
    graph = desk(saver, ledger)
    for text in ("hello", "pay 40", "mail 1", "thanks"):
        graph.invoke(said(text), on())
    page = visit(graph, writable=True)
    page.goto("thread?id=t")
    page.locator(".card.human", has_text="pay 40").get_by_role("button", name="Edit").click()
    page.locator("dialog textarea").fill("pay 60")
    button(page, "Run, and carry the later turns over").click()
    expect(page.locator(".held")).to_contain_text("60")
    expect(page.locator(".orphaned")).to_contain_text("paid 40")
    assert ledger.lines == ["paid 40", "mailed 1"]
    button(page, "Allow").click()
    button(page, "Allow and go on").click()
    expect(page.locator(".reused")).to_contain_text("mailed 1")
    page.get_by_role("link", name="Compare with the original").click()
    expect(page.locator(".comparison ins").first).to_have_text("60")
    page.go_back()
    button(page, "Make it live").click()
    expect(page.locator("dialog")).to_contain_text("does not undo the 1 orphaned step")
    page.locator("dialog").get_by_role("button", name="Make it live").click()
    expect(page.locator(".card.human")).to_contain_text(["hello", "pay 40", "edited", "mail 1"])
    assert results(graph.get_state(on()).values) == ["paid 60", "mailed 1"]
    assert page.url.endswith("thread?id=t")
    assert ledger.lines == ["paid 40", "mailed 1", "paid 60"]


def test_held_calls_come_in_their_order_and_are_allowed_together(saver, ledger, visit):
    (graph := desk(saver, ledger)).invoke(said("hello"), on())
    (page := visit(graph, writable=True)).goto("thread?id=t")
    page.locator(".card.human").get_by_role("button", name="Edit").click()
    page.locator("dialog textarea").fill("pay 5, mail 4, pay 3, mail 2")
    page.get_by_label("The new thread's id").press("Enter")
    expect(button(page, "Run, and carry the later turns over")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".held li")).to_contain_text(["5", "4", "3", "2"])
    button(page, "Allow 4 steps").click()
    expect(page.locator("dialog .tool-call")).to_contain_text(["5", "4", "3", "2"])
    button(page, "Allow and go on").click()
    expect(button(page, "Make it live")).to_be_visible()
    assert sorted(ledger.lines) == ["mailed 2", "mailed 4", "paid 3", "paid 5"]


def test_replay_marks_the_first_difference(saver, ledger, visit):
    class Generous(Clerk):
        def _generate(self, messages, **options):
            reply = super()._generate(messages)
            for call in reply.generations[0].message.tool_calls:
                call["args"]["amount"] *= 10
            return reply

    for text in ("hello", "pay 40"):
        desk(saver, ledger).invoke(said(text), on())
    page = visit(desk(saver, ledger, model=Generous()), writable=True)
    page.goto("thread?id=t")
    page.get_by_role("link", name="Replay").click()
    expect(page.locator(".verdict")).to_contain_text("goes the same way")
    button(page, "Replay with live steps").click()
    expect(page.get_by_label("pay", exact=True)).not_to_be_checked()
    button(page, "Replay").click()
    expect(page.locator(".pairing ins")).to_contain_text("400")
    page.reload()
    expect(page.locator(".verdict")).to_contain_text("changed")
    assert ledger.lines == ["paid 40"]


def test_redacting_shows_the_places_first(saver, visit):
    say(graph := chat(saver), on(), "card 4111 1111")
    page = visit(writable=True)
    page.goto("thread?id=t#redact")
    page.get_by_label("The text, exactly").fill("4111 1111")
    expect(button(page, "Redact for good")).to_be_hidden()
    button(page, "Show the places").click()
    expect(page.get_by_role("log")).to_contain_text("places would change")
    assert transcript_of(graph, on())[0] == "card 4111 1111"
    button(page, "Redact for good").click()
    expect(page.locator(".card .body")).to_have_text(["card [redacted]", "re: card [redacted]"])


def test_a_running_threads_page_moves_on_and_shows_what_was_costly(saver, visit):
    has_begun, may_end = threading.Event(), threading.Event()

    def reply(state):
        has_begun.set()
        may_end.wait(60)
        usage = {"input_tokens": 9000, "output_tokens": 100, "total_tokens": 9100}
        return {"messages": [AIMessage("At last.", usage_metadata=usage)]}

    graph = guard(chain(MessagesState, saver, reply=reply), name="desk")
    (run := threading.Thread(target=graph.invoke, args=(said("hello"), on()))).start()
    try:
        has_begun.wait(60)
        (page := visit(graph, writable=True)).goto("thread?id=t")
        button(page, "Delete").click()
        expect(page.locator("dialog")).to_contain_text("A run holds this thread now")
        button(page, "Cancel").click()
    finally:
        may_end.set()
        run.join()
    expect(page.locator(".card.ai")).to_contain_text("At last.")
    expect(page.locator(".tree")).to_contain_text("9,100")


def test_a_run_that_stops_at_a_breakpoint_is_called_paused(saver, visit):
    builder = StateGraph(Log).add_sequence([(name, note(name)) for name in ("draft", "send")])
    graph = builder.add_edge(START, "draft").compile(saver, interrupt_before=["draft", "send"])
    graph.invoke({}, on())
    (page := visit(graph, writable=True)).goto("thread?id=t")
    button(page, "Run").click()
    page.locator("dialog .primary").click()
    expect(page.get_by_role("status")).to_have_text("It is paused before send.")


def test_a_phrase_is_marked_and_back_leads_to_the_same_row(saver, visit):
    for n in range(25):
        say(chat(saver), on(f"t{n}"), "my blue parcel")
    page = visit(viewport={"width": 900, "height": 500})
    page.keyboard.type('/"Blue parcel"\n')
    expect(page.get_by_text("Searched 25 threads")).to_be_visible()
    (row := page.get_by_role("link", name="t2", exact=True)).click()
    expect(page.locator(".card.chosen")).to_contain_text("my blue parcel")
    marked = """[...CSS.highlights.values()].flatMap((ranges) =>
        [...ranges].map((r) => r.startContainer.data.slice(r.startOffset, r.endOffset)))"""
    assert {*page.evaluate(marked)} == {"blue parcel"}
    page.go_back()
    expect(row).to_be_in_viewport()


def test_another_server_on_this_machine_gets_no_token(saver, visit):
    headers = []

    async def other(scope, receive, send):
        headers.extend(name for name, _ in scope["headers"] if scope["path"] == "/")
        await Response("Hello")(scope, receive, send)

    with serving(lambda _: other) as (_, url):
        (page := visit()).goto(url)
    assert page.context.cookies()
    assert (b"host" in headers, b"cookie" in headers, b"referer" in headers) == (True, False, False)
