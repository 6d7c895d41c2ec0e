"""Editing, forking, running, answering, and looking after threads and memories."""

import operator
import re
import threading
from typing import Annotated, TypedDict

import httpx
import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.channels import Topic
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field

from langgraph_aerospike import AerospikeSaver, ConflictError, TimeTravel, guard
from langgraph_aerospike.viewer.display.answer_forms import CallToDecide
from tests.support.browser import serving
from tests.support.desk import Clerk, agent, desk_tools, said
from tests.support.graphs import (
    CHANNELS,
    Log,
    chain,
    chat,
    contents,
    exchange,
    nested_approval,
    note,
    on,
    say,
    transcript_of,
)
from tests.support.keys import KEY
from tests.viewer import samples
from tests.viewer.client import (
    events_of,
    hidden_fields,
    links_in,
    post,
    refusal_of,
    submit,
    text_of,
    viewer,
)


def editor(graph):
    return viewer(graph.checkpointer, graph=graph, writable=True)


def dialogs(client, page, pattern):
    return links_in(client.get(page), pattern, "data-dialog")


def live(*names):
    return {f"live:{name}": "on" for name in names}


def thread_ids(saver):
    return sorted(info.thread_id for info in saver.threads())


@pytest.mark.parametrize("kind", CHANNELS)
def test_an_edited_message_runs_in_a_new_thread(saver, kind):
    say(graph := chat(saver, kind), on(), "hello", "refund", "thanks")
    client, original = editor(graph), contents(saver)
    edit = dialogs(client, "/thread?id=t", "message=")[2]
    assert "\nrefund</textarea>" in client.get(edit).text
    events = events_of(
        post(client, edit, box0="replace", thread=" new ", then="run", **live("reply"))
    )
    assert (events[0]["location"], events[1]) == ("./thread?id=new", {"running": "reply"})
    assert transcript_of(graph, on("new")) == exchange("hello", "replace")
    assert contents(saver) == original
    (compare,) = links_in(client.get("/thread?id=new"), r"compare\?a=t&")
    assert '"words"><del>refund</del>' in client.get(compare).text.partition('id="states"')[0]


def test_an_edit_replaces_what_a_reducer_would_add_to(saver):
    class State(TypedDict):
        n: Annotated[int, operator.add]
        said: Annotated[list, operator.add]

    call = AIMessage(
        [{"type": "text", "text": "One"}], tool_calls=[{"name": "f", "args": {"x": 1}, "id": "c"}]
    )
    graph = chain(State, saver, a=lambda _: {"n": 1, "said": [call]}, b=lambda _: {"n": 100})
    graph.invoke({"n": 1}, on())
    client = editor(graph)
    events_of(post(client, "/fork?id=t&at=1&channel=n", box0="50", thread="number"))
    assert graph.get_state(on("number"))[:2] == ({"n": 50, "said": [call]}, ("b",))
    events_of(submit(client, "/run?id=number"))
    assert graph.get_state(on("number")).values["n"] == 150
    (edit,) = dialogs(client, "/thread?id=t", "message=")
    events_of(post(client, edit, box0="Two", box1='{"x": 2}', thread="call"))
    (said,) = graph.get_state(on("call")).values["said"]
    assert (said.text, said.tool_calls[0]["args"]) == ("Two", {"x": 2})


def test_a_value_inside_a_subgraph_is_edited(saver):
    (graph := nested_approval(saver)).invoke({"log": []}, on())
    client = editor(graph)
    (call,) = links_in(client.get("/thread?id=t"), attribute="data-src")
    (edit,) = dialogs(client, call.replace("call", "thread"), "channel=log")
    events_of(
        post(client, edit, box0='["better"]', thread="new", then="run", **live("review", "ask"))
    )
    events_of(submit(client, *dialogs(client, "/thread?id=new", "answer"), answer="yes"))
    assert graph.get_state(on("new")).values["log"] == ["prepare", "better", "yes", "finish"]


def test_a_bad_edit_leaves_nothing_behind(saver):
    class State(TypedDict):
        n: int
        news: Annotated[list, Topic(str, accumulate=True)]
        raw: bytes

    graph = chain(State, saver, a=lambda _: {"n": 1, "news": "x", "raw": b"0"}, b=lambda _: {})
    graph.invoke({"n": 0}, on())
    client, original = editor(graph), contents(saver)

    def fork(channel, status, **form):
        url = f"/fork?id=t&at=1&channel={channel}"
        return refusal_of(post(client, url, **{"box0": "2", "thread": "new", **form}), status)

    assert "not valid JSON" in fork("n", 400, box0="two")
    assert "Give the new thread an id" in fork("n", 400, thread=" ")
    assert "nobody" in fork("n", 400, node="nobody")
    assert "holds more than text" in fork("raw", 400)
    assert "no fork was made" in fork("news", 400, box0='["y"]')
    assert "no 'other'" in fork("other", 404)
    assert "already has history" in fork("n", 409, thread="t")
    saver.update_thread("titled", metadata={"title": "Mine"})
    assert "already exists" in fork("n", 409, thread="titled")
    assert saver.get_thread("titled").metadata == {"title": "Mine"}
    saver.delete_thread("titled")
    without_graph = viewer(saver, writable=True)
    assert "--graph" in refusal_of(
        post(without_graph, "/fork?id=t&at=1", thread="n", then="run"), 400
    )
    assert (thread_ids(saver), contents(saver)) == (["t"], original)


@pytest.mark.parametrize(
    ("typed", "sent"),
    [(" yes\n", "yes"), ("false", False), ("False", False), ('"40"', "40"), ('{"a": 1}', {"a": 1})],
)
def test_an_answer_is_json_or_text(backend, typed, sent):
    graph = chain(Log, backend.open(), ask=lambda _: {"cargo": interrupt("ok?")})
    graph.invoke({"log": []}, on())
    client = editor(graph)
    (answer,) = dialogs(client, "/waiting", "answer")
    for unclear in ("", "FALSE", "{'a': 1}"):
        refusal_of(submit(client, answer, answer=unclear), 400)
    events_of(submit(client, answer, answer=typed))
    assert graph.get_state(on()).values["cargo"] == sent


def test_a_rejection_carries_its_reason_and_only_allowed_choices_are_offered(backend):
    def asking(allowed):
        question = {
            "action_requests": [{"name": "refund", "args": {"order": n}} for n in (1, 2)],
            "review_configs": [{"allowed_decisions": ["reject"]}, {"allowed_decisions": allowed}],
        }
        graph = chain(Log, backend.open(), ask=lambda _: {"cargo": interrupt(question)})
        graph.invoke({"log": []}, on())
        return graph, *dialogs(editor(graph), "/waiting", "answer")

    graph, answer = asking(None)
    assert 'name="choice"' not in editor(graph).get(answer).text
    graph, answer = asking(["approve", "reject"])
    offered = re.findall(r'name="choice(\d)" value="(\w+)"', editor(graph).get(answer).text)
    assert offered == [("0", "reject"), ("1", "approve"), ("1", "reject")]
    refusal_of(submit(editor(graph), answer, choice0="approve", choice1="approve"), 400)
    reasons = dict.fromkeys(["message0", "message1"], " Too late. ")
    events_of(submit(editor(graph), answer, choice0="reject", choice1="reject", **reasons))
    decisions = graph.get_state(on()).values["cargo"]["decisions"]
    assert decisions == [{"type": "reject", "message": "Too late."}] * 2


def test_an_answer_needs_the_lock_and_the_question_that_was_seen(backend, saver):
    graph = chain(Log, saver, ask=lambda _: {"log": [interrupt("pay?"), interrupt("pay?")]})
    graph.invoke({"log": []}, on())
    client = editor(graph)
    (answer,) = dialogs(client, "/waiting", "answer")
    seen = hidden_fields(client.get(answer))
    with backend.open().lock("t"):
        assert "is running now" in refusal_of(post(client, answer, answer="first", **seen), 409)
    graph.invoke(Command(resume="elsewhere"), on())
    assert "has gone on" in refusal_of(post(client, answer, answer="late", **seen), 409)
    events_of(submit(client, *dialogs(client, "/waiting", "answer"), answer="second"))
    assert graph.get_state(on()).values["log"] == ["elsewhere", "second"]
    assert "no longer open" in text_of(client.get(answer), 409)


def test_a_run_holds_the_lock_and_outlasts_its_page(backend, saver):
    page_is_closed = threading.Event()
    graph = samples.tickets(saver, lambda _: page_is_closed.wait(60))
    graph.invoke({"request": "pay"}, on(), interrupt_before=["decide"])
    client, other = editor(graph), backend.open()
    form = hidden_fields(client.get("/run?id=t"))
    with serving(lambda _: client.app) as (_, base):
        options = {"json": form, "headers": {"Origin": base.rstrip("/")}, "trust_env": False}
        with httpx.stream("POST", f"{base}run?id=t", **options) as response:
            assert any("decide" in line for line in response.iter_lines())
        with pytest.raises(ConflictError), other.lock("t", wait=0):
            pass
        page_is_closed.set()
        with other.lock("t", wait=60):
            assert "We will pay" in graph.get_state(on()).values["outcome"]


def test_one_of_two_questions_is_answered(saver):
    builder = StateGraph(Log)
    for name in "ab":
        builder.add_node(name, lambda _, name=name: {"log": [name + interrupt(name)]})
        builder.add_edge(START, name)
    (graph := builder.compile(checkpointer=saver)).invoke({"log": []}, on())
    client = editor(graph)
    for left, notice in ((2, "It waits for an answer."), (1, "The run is over.")):
        questions = dialogs(client, "/waiting", "answer")
        assert len(questions) == left
        assert events_of(submit(client, questions[0], answer="!"))[-1] == {"notice": notice}
    assert sorted(graph.get_state(on()).values["log"]) == ["a!", "b!"]


def test_a_fork_stays_out_of_the_inbox_and_another_graph_is_not_run(saver):
    (graph := nested_approval(saver)).invoke({"log": []}, on())
    client = editor(graph)
    events_of(post(client, "/fork?id=t&at=1", thread="copy", then="run", **live("review")))
    assert [len(dialogs(client, f"/waiting{q}", "answer")) for q in ("", "?forks=1")] == [1, 2]
    (answer,) = dialogs(client, "/waiting", "answer")
    seen, other = hidden_fields(client.get(answer)), editor(chain(Log, saver, x=note("x")))
    assert "Another graph" in refusal_of(post(other, answer, answer="yes", **seen), 400)


def test_a_run_gets_the_settings_of_the_threads_last_run(saver):
    def pay(state, config):
        settings = config["configurable"]
        return {
            "log": [f"{interrupt('pay?')} for {settings['user_id']} in {settings['thread_id']}"]
        }

    graph = chain(Log, saver, prepare=note("prepare"), pay=pay)
    graph.invoke({"log": []}, on(user_id="c100", run_id="the application's"))
    client = editor(graph)
    events_of(
        post(
            client,
            "/fork?id=t&at=1&channel=log",
            box0="[]",
            thread="new",
            then="run",
            **live("pay"),
        )
    )
    for name in ("t", "new"):
        events_of(submit(client, *dialogs(client, f"/thread?id={name}", "answer"), answer="yes"))
        assert graph.get_state(on(name)).values["log"][-1] == f"yes for c100 in {name}"
        assert "run_id" not in graph.get_state(on(name)).metadata


def test_a_dialog_says_that_a_run_would_lack_its_context(backend):
    builder = StateGraph(Log, context_schema=samples.Ticket).add_node("a", note("a"))
    graph = builder.add_edge(START, "a").compile(checkpointer=backend.open())
    graph.invoke({"log": []}, on(), interrupt_before=["a"])
    for dialog in ("/run?id=t", "/fork?id=t&at=0"):
        assert "refused unless its guard gives one" in text_of(editor(graph).get(dialog))


@pytest.mark.parametrize("at_once", [True, False])
def test_a_fork_calls_a_subgraph_that_remembers_with_the_edited_input(saver, at_once):
    inner = chain(Log, True, remember=lambda _: {})
    graph = chain(Log, saver, call=lambda s: {"log": inner.invoke({"log": [s["cargo"]]})["log"]})
    for word in "ab":
        graph.invoke({"cargo": word}, on())
    client, then = editor(graph), "run" if at_once else ""
    events_of(
        post(
            client,
            "/fork?id=t&at=3&channel=cargo",
            box0="c",
            thread="new",
            then=then,
            **live("call", "remember"),
        )
    )
    if not at_once:
        events_of(submit(client, "/run?id=new"))
    assert graph.get_state(on("new")).values["log"] == ["a", "a", "c"]


def test_a_run_that_fails_says_so_and_frees_the_lock(saver):
    with pytest.raises(RuntimeError):
        (graph := samples.failing(saver)).invoke({"log": []}, on())
    *_, last = events_of(submit(editor(graph), "/run?id=t"))
    assert "The card was declined" in last["error"]
    with saver.lock("t", wait=0):
        pass


@pytest.mark.parametrize("keys", [None, [KEY]])
def test_pin_rename_export_and_delete(backend, tmp_path, keys):
    say(chat(saver := backend.open(encryption_keys=keys)), on(), "hello")
    client = viewer(saver, writable=True)
    events_of(post(client, "/pin?id=t", pinned="yes"))
    events_of(post(client, "/rename?id=t", title=" Headphones "))
    assert [(t.pinned, t.metadata["title"]) for t in saver.threads()] == [(True, "Headphones")]
    assert "Headphones done pinned" in text_of(client.get("/"))
    (file := tmp_path / "t.db").write_bytes(post(client, "/export?id=t").content)
    with AerospikeSaver.from_conn_string(f"embedded:///{file}", encryption_keys=keys) as copy:
        assert contents(copy) == contents(saver) != []
    events_of(post(client, "/pin?id=t", pinned="no"))
    events_of(post(client, "/rename?id=t", title=""))
    assert [(t.pinned, "title" in t.metadata) for t in saver.threads()] == [(False, False)]
    events_of(post(client, "/delete?id=t"))
    for action in ("rename", "pin", "export"):
        refusal_of(post(client, f"/{action}?id=t", title="Back again"), 404)
    assert saver.threads() == []


def test_a_memory_or_a_namespace_is_deleted(memories, backend):
    with memories.open() as store:
        for namespace, key in [("a", "1"), ("a", "2"), ("a.b", "3"), ("ab", "4")]:
            store.put(tuple(namespace.split(".")), key, {})
        client = viewer(backend.open(), store=store, writable=True)

        def left_after(query):
            events_of(submit(client, f"/forget?{query}"))
            return sorted(item.key for item in store.search(()))

        refusal_of(post(client, "/forget?namespace=a"), 404)
        refusal_of(post(client, "/forget?all=1"), 400)
        assert left_after("namespace=a&key=1") == ["2", "3", "4"]
        assert left_after("namespace=a&all=1") == ["4"]


def test_a_fork_with_an_edit_does_not_extend_the_original(backend):
    graph = chain(Log, backend.open(ttl={"default_ttl": 60}), a=note("a"), b=note("b"))
    graph.invoke({"log": []}, on())
    saver = backend.open(ttl={"default_ttl": 600, "refresh_on_read": True})
    client = viewer(saver, graph=graph, writable=True)
    events_of(post(client, "/fork?id=t&at=1&channel=log", box0='["new"]', thread="fork"))
    original, fork = (saver.get_thread(name).expires_at for name in ("t", "fork"))
    assert (fork - original).total_seconds() > 500 * 60


def test_a_response_schema_gets_a_form(backend):
    class Decision(BaseModel):
        approved: bool
        amount: Annotated[int, Field(le=100)]
        remark: str = ""

    def ask(state):
        return {"cargo": interrupt("Refund?", response_schema=Decision).model_dump()}

    (graph := chain(Log, backend.open(), ask=ask)).invoke({}, on())
    (dialog,) = dialogs(client := editor(graph), "/waiting", "answer")
    assert all(label in text_of(client.get(dialog)) for label in ("Approved", "Remark , optional"))
    refused = submit(client, dialog, field0="true", field1="forty")
    assert "amount must be of the type integer" in refusal_of(refused, 400)
    assert "at most 100" in refusal_of(submit(client, dialog, field0="true", field1="500"), 400)
    events_of(submit(client, dialog, field0="false", field1="40", field2="7"))
    assert graph.get_state(on()).values["cargo"] == {"approved": False, "amount": 40, "remark": "7"}


def test_each_call_is_decided_by_itself(backend, ledger):
    asking = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")
    graph = agent(backend.open(), desk_tools(ledger), middleware=[asking])
    graph.invoke(said("pay 10, pay 120"), on())
    client = editor(graph)
    for dialog in dialogs(client, "/thread?id=t", "answer"):
        is_large = "120" in text_of(client.get(dialog))
        form = {"arguments0": '{"amount": 60}'} if is_large else {}
        events_of(submit(client, dialog, choice="approve" if is_large else "reject", **form))
    assert (ledger.lines, graph.get_state(on()).next) == (["paid 60"], ())
    assert "edit pay amount 60" in text_of(client.get("/thread?id=t"))


def test_a_misspelt_argument_does_not_use_up_the_approval(saver, ledger):
    (graph := agent(saver, desk_tools(ledger), asks=True)).invoke(said("pay 120"), on())
    (dialog,) = dialogs(client := editor(graph), "/waiting", "answer")
    refused = submit(client, dialog, choice="approve", arguments0='{"amount": 120, "amuont": 60}')
    assert "pay takes no 'amuont'. It takes amount." in refusal_of(refused, 400)
    events_of(submit(client, dialog, choice="approve", arguments0='{"amount": 60}'))
    assert ledger.lines == ["paid 60"]


class Aliased(BaseModel):
    amount: int
    sender: str = Field("us", alias="memo")


class Open(BaseModel, extra="allow"):
    amount: int


@pytest.mark.parametrize(
    "schema", [Aliased, Open, {"type": "object", "properties": {}, "additionalProperties": True}]
)
def test_an_argument_that_some_tool_of_that_name_takes_is_sent(ledger, schema):
    own = StructuredTool(name="pay", args_schema=schema, func=print)
    call = CallToDecide(
        {"name": "pay", "args": {"amount": 1}}, ["edit"], [*desk_tools(ledger), own]
    )
    sent = call.decision("approve", '{"amount": 2, "memo": "x"}', "")
    assert sent["edited_action"]["args"] == {"amount": 2, "memo": "x"}


def test_another_graphs_question_has_no_button_and_says_whose_it_is(saver, ledger):
    graph = agent(saver, desk_tools(ledger), asks=True)
    for name in ("desk", "billing"):
        guard(graph, name=name).invoke(said("pay 1"), on(name))
    chain(Log, saver, ask=lambda _: {"cargo": interrupt("ok?")}).invoke({}, on("unguarded"))
    client = editor(guard(graph, name="desk"))
    assert "Another graph than the viewer's" in text_of(client.get("/waiting"))
    assert ["id=desk" in link for link in dialogs(client, "/waiting", "answer")] == [True]
    assert dialogs(client, "/thread?id=billing", "answer") == []
    for link in ("/waiting", "/thread?id=billing"):
        assert "belongs to the graph billing" in text_of(client.get(link))


def test_a_result_inside_its_call_can_be_edited(backend, ledger):
    (graph := agent(backend.open(), desk_tools(ledger))).invoke(said("look_up 7"), on())
    client = editor(graph)
    edits = dialogs(client, "/thread?id=t", "message=")
    (edit,) = [link for link in edits if "\nlooked 7</textarea>" in client.get(link).text]
    events_of(post(client, edit, box0="lost", thread="f", then="run", **live("model")))
    assert (transcript_of(graph, on("f"))[-1], ledger.lines) == ("re: lost", ["looked 7"])


def test_stopping_the_viewer_lets_its_run_end(saver, capsys):
    has_begun, may_end = threading.Event(), threading.Event()

    def pay(state):
        interrupt("ok?")
        has_begun.set()
        return {"log": [may_end.wait(60)]}

    (graph := chain(Log, saver, pay=pay)).invoke({}, on())
    (dialog,) = dialogs(client := editor(graph), "/waiting", "answer")
    form = {**hidden_fields(client.get(dialog)), "answer": "yes"}
    with serving(lambda _: client.app) as (_, base):
        with httpx.stream("POST", base + dialog, json=form, headers={"Origin": base[:-1]}):
            has_begun.wait(60)
        threading.Timer(0.5, may_end.set).start()
    assert graph.get_state(on()).values == {"log": [True]}
    assert "Waiting for a run to end" in capsys.readouterr().err


def test_a_dialog_says_exactly_what_goes(memories, backend):
    say(graph := chat(saver := backend.open()), on(user_id="c100"), "hello")
    TimeTravel(graph).fork("t", thread_id="f")
    with memories.open() as store:
        for key in ("tea", "cake"):
            store.put(("users", "c100", "likes"), key, {"text": f"Likes {key}"})
        client = viewer(saver, store=store, writable=True)
        for link, parts in {
            "/delete?id=f": ["Delete the fork", "c100", "Its original stays"],
            "/forget?namespace=users.c100.likes&key=tea": ["users.c100.likes", "Likes tea"],
            "/forget?namespace=users&all=1": ["2 memories in 1 namespace", "users.c100.likes: 2"],
        }.items():
            assert [part for part in parts if part not in text_of(client.get(link))] == []


def test_a_thread_that_cannot_be_read_can_be_deleted(backend):
    say(chat(writer := backend.open(encryption_keys=[KEY])), on(), "hello")
    client = viewer(backend.open(), writable=True)
    (dialog,) = dialogs(client, "/thread?id=t", "delete")
    events_of(submit(client, dialog))
    assert writer.get_thread("t") is None


def test_a_correction_says_what_it_lacks_what_failed_and_what_was_done(backend, ledger):
    class Failing(Clerk):
        def _generate(self, messages, **options):
            if failing in messages[-1].content:
                raise ConnectionError("The model is away.")
            return super()._generate(messages)

    failing, graph = "nothing", agent(backend.open(), desk_tools(ledger), model=Failing())
    for text in ("pay 40", "mail 1"):
        graph.invoke(said(text), on())
    edit = dialogs(client := editor(graph), "/thread?id=t", "message=")[0]
    events_of(post(client, edit, box0="pay 60", thread="f", then="run", **live("model")))
    events_of(post(client, *dialogs(client, "/rebase?id=f", "allow")))

    def page():
        return text_of(client.get("/rebase?id=f"))

    assert re.search("1 to go.*Done for real .* paid 60", page())
    assert "lacks 1 later turn" in refusal_of(post(client, "/promote?id=f"), 409)
    assert "only record of what they did" in text_of(client.get("/delete?id=f"))
    assert "not added to the state" not in text_of(client.get("/thread?id=f"))
    failing = "mail 1"
    events_of(post(client, "/allow?id=f"))
    assert ("The model is away" in page(), "mailed 1" in page()) == (True, False)
    assert "may have had its effect" in text_of(client.get("/allow?id=f"))
    failing = "nothing"
    events_of(post(client, "/allow?id=f"))
    graph.invoke(said("bye"), on())
    assert "Press Go on first" in events_of(post(client, "/promote?id=f"))[-1]["notice"]
    for action in ("allow", "promote"):
        events_of(post(client, f"/{action}?id=f"))
    assert re.search("It was made live.*Orphaned .* paid 40 .* paid 60 .* mailed 1", page())
    assert ledger.lines == ["paid 40", "mailed 1", "paid 60"]


def test_a_redactions_preview_has_the_words_and_warns_of_an_open_question(backend, ledger):
    (graph := agent(backend.open(), desk_tools(ledger), asks=True)).invoke(said("pay 4111"), on())
    shown = post(editor(graph), "/redact?id=t", text="4111", replacement="0").text
    assert ("Step 0: pay 4111" in shown, "The open question has it too" in shown) == (True, True)
