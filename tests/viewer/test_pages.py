"""What the pages show, also when there is nothing, too much, or something wrong."""

import re
from datetime import date
from urllib.parse import quote

import numpy
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Send, interrupt

from langgraph_aerospike import TimeTravel, UnavailableError
from langgraph_aerospike.presentation import marked
from langgraph_aerospike.timetravel import excerpts
from langgraph_aerospike.viewer.pages import threads
from tests.support import command
from tests.support.backend import intercept
from tests.support.graphs import (
    CHANNELS,
    Log,
    chain,
    chat,
    nested_approval,
    note,
    on,
    prose,
    put,
    say,
)
from tests.support.keys import KEY
from tests.viewer import samples
from tests.viewer.client import crawl, link_named, links_in, listed, text_of, viewer


def every_page(client, link, onward):
    while True:
        yield (response := client.get(link))
        if not re.search(f"<a [^>]*>{onward}", response.text):
            return
        link = link_named(response, onward)


def conversation_in(response):
    return re.findall(r'<div class="(?:plain |prose)" dir="auto">(?:<p>)?([^<]*)', response.text)


def test_the_list_is_paged_and_searched(saver, monkeypatch):
    monkeypatch.setattr(threads, "PAGE_SIZE", 2)
    for n, user in enumerate([7, "7", "two words", 7, "7"]):
        put(saver, on(f"t{n}"), {"note": f"It\u2019s order {n % 2}"}, user_id=user)
    saver.update_thread("t2", metadata={"title": "Headphones"})
    client = viewer(saver)

    def found(query):
        pages = every_page(client, f"/?{query}", "Older" if "q=" not in query else "Search older")
        return "".join(name[1] for page in pages for name in listed(page))

    assert found("") == "43210"
    assert found("where=user_id=7") == "4310"
    assert found('where= user_id="two words" ') == found("q=headphones") == found("q=+t2") == "2"
    assert found("q=it's++ORDER+0") == "420"
    assert (found("since=yesterday"), found("until=yesterday")) == ("43210", "")
    monkeypatch.setattr(threads, "SEARCH_SECONDS", 0)
    assert "Searched 1 thread, and there are older ones" in text_of(client.get("/?q=order+1"))
    assert found("q=order+1") == "31"


def test_a_search_leads_to_the_step_and_metadata_to_the_other_threads(backend):
    graph = chat(saver := backend.open())
    say(graph, on(plan="it's pro"), "Hello. My HEADPHONES broke! Bye.", "thanks")
    say(graph, on("other", plan="it's pro", **{f"z{n}": n for n in range(6)}), "hello")
    samples.tickets(saver).invoke({"request": "swap the headphones"}, on("ticket"))
    client = viewer(saver, graph=graph)
    found = client.get("/?q=headphones")
    assert "step 1 My HEADPHONES broke! 20" in text_of(found)
    assert "step 2 We will swap the headphones" in text_of(found)
    first, echo = links_in(found, "id=t&at=")
    assert "<h2>Step 1</h2>" in client.get(echo).text
    assert "<h2>Step 0</h2>" in (page := client.get(first)).text
    assert listed(alike := client.get(*links_in(page, "where="))) == ["other", "t"]
    assert "z5 5" in text_of(client.get(link_named(alike, "and 3 more")))


def test_reasoning_is_kept_apart_from_what_the_customer_saw(backend):
    blocks = [
        {"type": "reasoning", "reasoning": "They sound cross."},
        {"type": "text", "text": "It is **on"},
        {"type": "text", "text": " its way**."},
        {"type": "function_call", "name": "track"},
    ]
    samples.converse(saver := backend.open(), on(), "Where is it?", AIMessage(blocks))
    page = viewer(saver).get("/thread?id=t")
    assert '"auto"><p>It is <strong>on its way</strong>.</p>' in page.text
    assert "&lt;reasoning&gt;" not in page.text
    assert "reasoning They sound cross." in text_of(page)


@pytest.mark.parametrize(
    ("link", "status", "explanation"),
    [
        ("/", 200, "No threads yet"),
        ("/waiting", 200, "Nothing needs a person"),
        ("/?q=x", 200, "No thread matches"),
        ("/?since=03/04/2026", 400, "could be 2026-03-04 or 2026-04-03"),
        ('/?since="2026-13-01"', 400, "is no date"),
        ("/?where=c100", 400, "Write key=value"),
        ("/?where==b", 400, "Write key=value"),
        pytest.param("/?where=a=" + "[" * 10_000, 400, "too many brackets", id="brackets"),
        pytest.param("/?where=a=" + "9" * 10_000, 400, "brackets or digits", id="digits"),
        ("/?after=nonsense", 400, "cursor"),
        ("/thread", 400, "lacks its 'id'"),
        ("/thread?id=%ff", 400, "garbled"),
        ("/thread?id=gone", 404, "may have expired or been deleted"),
        ("/compare", 200, "Any two checkpoints"),
        ("/compare?a=x&b=y", 404, "There is no thread 'x'"),
        ("/memories", 404, "no store"),
        ("/other", 404, "no such page"),
    ],
)
def test_nothing_there_and_bad_input_are_explained(backend, link, status, explanation):
    assert explanation in text_of(viewer(backend.open()).get(link), status)


@pytest.mark.leaves_damage
def test_unreachable_damaged_and_encrypted_are_explained(backend):
    put(saver := backend.open(), on(), {"text": prose(100_000)})
    backend.engine.remove_many(backend.layout.parts, backend.keys(backend.layout.parts))
    client = viewer(backend.open())
    assert "If you have a backup" in text_of(client.get("/thread?id=t"), 500)
    assert "Could not be read, and so not searched: t" in text_of(client.get("/?q=word"))
    assert "has no checkpoint 'f00d'" in text_of(client.get("/thread?id=t&at=f00d"), 404)

    say(chat(backend.open(serde=command.SERDE)), on("by-serde"), "hello")
    assert "with --graph" in text_of(client.get("/thread?id=by-serde"), 500)
    say(chat(backend.open(encryption_keys=[KEY])), on("by-key"), "hello")
    for link in ("/thread?id=by-key", "/"):
        assert "AEROSPIKE_ENCRYPTION_KEYS" in text_of(client.get(link), 500)

    def fail(*_):
        raise UnavailableError("No answer came within 10 s.")

    intercept(saver, fail)
    assert "The database does not answer" in text_of(viewer(saver).get("/"), 503)


@pytest.mark.leaves_damage
def test_the_list_says_when_a_thread_is_too_damaged_to_be_on_it(backend):
    for name in ("t", "whole"):
        put(backend.open(), on(name), {"text": "hello"})
    key = backend.layout.map_key("t")
    backend.engine.overwrite(backend.layout.maps, key, {"state": b"garbled"})
    page = viewer(backend.open()).get("/")
    assert listed(page) == ["whole"]
    assert "left 1 unreadable thread(s) alone" in text_of(page)


def test_a_row_leads_to_the_last_thing_that_happened(backend):
    graph = chain(Log, saver := backend.open(), work=note("done"), tidy=lambda _: None)
    graph.invoke({"log": ["begin"]}, on())
    saver.update_thread("unstarted", metadata={"title": "Nothing yet"})
    client = viewer(saver)
    (link,) = links_in(client.get("/"), attribute="data-gist")
    assert text_of(client.get(link)) == "log[1] = done"
    with pytest.raises(RuntimeError):
        samples.failing(saver).invoke({"log": []}, on())
    assert text_of(client.get(link)) == "charge failed: RuntimeError('The card was declined.')"


def test_an_empty_result_is_a_step_and_an_empty_start_is_not(backend):
    class Search(Log):
        hits: list

    graph = chain(Search, backend.open(), find=lambda _: {"hits": []}, say=note("none"))
    graph.invoke({"log": ["go"]}, on())
    page = viewer(graph.checkpointer, graph=graph).get("/thread?id=t")
    assert re.findall(r'<bdi class="name">(\w+)', page.text) == ["input", "find", "say"]


def test_many_questions_or_changes_have_their_own_page(backend):
    builder = StateGraph(Log).add_node("ask", lambda n: interrupt(f"Approve item {n}?"))
    builder.add_conditional_edges(START, lambda _: [Send("ask", n) for n in range(12)])
    builder.compile(checkpointer=(saver := backend.open())).invoke({"log": []}, on())
    client = viewer(saver, writable=True)
    inbox = client.get("/waiting")
    assert re.findall(r"Approve item (\d+)", inbox.text) == ["0", "1", "2"]
    assert "start the viewer with --graph module:name ." in text_of(inbox)
    assert client.get(link_named(inbox, "9 more questions")).text.count('class="asked"') == 12

    chain(Log, saver, many=lambda _: {"log": [*range(30)]}).invoke({"log": [0]}, on("many"))
    every = client.get(link_named(client.get("/thread?id=many"), "Open all 30 changes"))
    assert every.text.count('class="change added"') == 30


@pytest.mark.parametrize("kind", CHANNELS)
@pytest.mark.parametrize("has_graph", [False, True])
def test_a_long_thread_is_read_a_page_at_a_time(saver, monkeypatch, kind, has_graph):
    monkeypatch.setattr(excerpts, "STEPS_ON_A_PAGE", 10)
    said = say(graph := chat(saver, kind), on(), *(f"turn {n}" for n in range(9)))
    client = viewer(saver, graph=graph if has_graph else None)
    pages = list(every_page(client, "/thread?id=t", "Earlier on this branch"))
    assert len(pages) == 3
    assert [text for page in reversed(pages) for text in conversation_in(page)] == said
    hit = links_in(client.get("/?q=turn+2"), "id=t&at=")[0]
    assert {"re: turn 1", "turn 2", "re: turn 2", "turn 3"} <= {*conversation_in(client.get(hit))}
    onward = every_page(client, "/thread?id=t&at=0", "Later on this branch")
    assert [text for page in onward for text in conversation_in(page)] == said


def test_an_older_branch_is_followed_through_the_steps_that_it_shares(saver):
    say(graph := chat(saver), on(), "hello", "refund")
    travel, old = TimeTravel(graph), TimeTravel(graph).branches("t")[0].ref
    say(graph, travel.log("t@1")[0].config, "replace")
    client = viewer(saver)
    assert conversation_in(client.get("/thread?id=t&at=0"))[2:] == ["replace", "re: replace"]
    page = client.get(f"/thread?id=t&at={old[2:]}")
    assert (page.text.count('badge solid">head'), "2 branches" in page.text) == (1, True)
    first_step = links_in(page, "tip=")[0]
    assert conversation_in(client.get(first_step))[2:] == ["refund", "re: refund"]

    compared = client.get(links_in(page, r"compare\?")[0])
    assert "They diverged after step 1" in text_of(compared)
    assert (
        re.findall(r"<(del|ins)>(\w+)", compared.text)
        == [("del", "refund"), ("ins", "replace")] * 2
    )
    assert "hello" not in text_of(compared)
    assert "The states are the same" in text_of(client.get("/compare?a=+t+&b=t"))


def test_tool_calls_errors_subgraphs_and_the_functional_api(saver):
    calls = [{"name": "find", "args": {"product": name}, "id": name} for name in ("mouse", "pad")]
    results = [ToolMessage(f"a {name}", tool_call_id=name) for name in ("pad", "mouse")]
    samples.converse(saver, on("tools"), "Hi", AIMessage("", tool_calls=calls), *results)
    with pytest.raises(RuntimeError):
        samples.failing(saver).invoke({"log": []}, on("failing"))
    samples.functional(saver).invoke([1, 20], on("functional"))
    nested_approval(saver).invoke({"log": []}, on("nested"))
    client = viewer(saver)

    def shown(thread_id):
        return text_of(client.get(f"/thread?id={thread_id}"))

    assert "find product mouse returned a mouse find product pad returned a pad" in shown("tools")
    assert re.search(r"charge failed .* RuntimeError\('The card was declined", shown("failing"))
    assert "a task returned 40 added returned total 42" in shown("functional")
    (call,) = links_in(client.get("/thread?id=nested"), attribute="data-src")
    assert re.search(
        r"3 steps of review .* draft .* Asked a person .* ok\?", text_of(client.get(call))
    )
    assert "Back to its caller" in text_of(client.get(links_in(client.get(call))[0]))
    assert listed(inbox := client.get("/waiting")) == ["nested", "failing"]
    assert "ok?" in text_of(inbox)


def test_another_graphs_thread_is_shown_as_it_is_stored(saver):
    samples.tickets(saver).invoke({"request": "pay"}, on())
    page = viewer(saver, graph=chat(saver), writable=True).get("/thread?id=t")
    assert re.search("outcome We will pay .* Another graph than the viewer's", text_of(page))


@pytest.mark.parametrize("has_graph", [False, True])
def test_odd_values_and_messages_have_their_pages(backend, has_graph):
    odd = {"array": numpy.ones(2), 1: {2.5, "a"}, None: float("nan"), "items": date(2026, 1, 2)}
    said = [
        {"role": "user", "content": None},
        {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "track"}}]},
        {"role": "question", "content": 5, "tool_calls": ["just a name"]},
    ]
    graph = chain(
        Log,
        saver := backend.open(),
        first=lambda _: {"cargo": odd, "log": said},
        second=lambda _: {"cargo": {**odd, "array": numpy.arange(3), None: 0}},
    )
    graph.invoke({"log": []}, on())
    page = crawl(viewer(saver, graph=graph if has_graph else None))["./thread?id=t"]
    assert re.search("User .* Empty Assistant .* track question .* 2026-01-02", text_of(page))


@pytest.mark.parametrize("thread_id", ["..", "a/b?c#d&e", "a@0", " é\n\0\u202e", "\ud83d"])
def test_any_id_has_a_link(backend, thread_id):
    put(saver := backend.open(), on(thread_id), {"n": thread_id.encode(errors="replace")})
    client = viewer(saver)
    (link,) = links_in(client.get("/"), r"thread\?")
    assert client.get(link).text.count("1 checkpoint") == 1
    assert link.endswith(quote(thread_id, "@", errors="surrogatepass").replace("%20", "+"))


def test_a_large_value_and_a_photo_stay_out_of_the_page_and_can_be_had_whole(saver):
    text, picture = prose(400_000), samples.png(300)
    cargo = {"rows": list(range(5000)), "text": text}
    chain(Log, saver, load=lambda _: {"cargo": cargo}).invoke({"log": []}, on("large"))
    samples.converse(saver, on("photo"), samples.photo_message(picture), AIMessage(text))
    client = viewer(saver)
    large, photo = (client.get(f"/thread?id={name}") for name in ("large", "photo"))
    assert max(len(large.content), len(photo.content)) < 60_000
    parts = list(every_page(client, link_named(large, "Open all 400,000 characters"), "Next"))
    assert "".join(re.search(r'class="plain">(\w+)', part.text)[1] for part in parts) == text
    assert client.get(link_named(parts[0], "Download all")).text == text
    assert "100 100 101 101" in text_of(
        client.get(link_named(large, "Open all 5,000") + "&start=100")
    )
    (source, *_) = links_in(photo, "picture", "src")
    assert (client.get(source).content, client.get(source).headers["content-type"]) == (
        picture,
        "image/png",
    )
    assert "400,000 characters" in text_of(client.get(link_named(photo, "Open all 400,000")))


def test_a_pruned_thread_leads_to_all_that_was_said(backend):
    earlier = [HumanMessage(f"message {n}.") for n in range(99)]
    samples.converse(saver := backend.open(), on(), "first", *earlier)
    saver.prune(["t"])
    client = viewer(saver)
    page = client.get("/thread?id=t")
    assert len(conversation_in(page)) == 40
    assert "message 0." in text_of(client.get(link_named(page, "60 earlier messages")))


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ("Refund the blue one now", "Refund a red one now", (["the blue"], ["a red"])),
        ("请退款给我", "请换货给我", (["退款"], ["换货"])),
        ("word " * 9000 + "old", "word " * 9000 + "new", (["old"], ["new"])),
    ],
    ids=["words", "no spaces", "far in"],
)
def test_changed_words_are_marked(before, after, changed):
    assert (
        tuple([text for text, marked in side if marked] for side in marked(before, after))
        == changed
    )


@pytest.mark.parametrize("kind", ["ours", "LangGraph's"])
def test_memories_are_browsed_and_searched(memories, backend, monkeypatch, kind):
    monkeypatch.setattr(threads, "PAGE_SIZE", 2)
    index = {"dims": 2, "embed": lambda texts: [[1.0, 9.0 * ("tea" in t)] for t in texts]}
    with memories.open(index=index) as store:
        store = store if kind == "ours" else InMemoryStore(index=index)
        client = viewer(backend.open(), store=store)
        assert "No memories here" in text_of(client.get("/memories"))
        for n, drink in enumerate(["coffee", "green tea", "Coffee", "coffee", "water"]):
            store.put(("users", f"c{n % 2}"), f"key{n}", {"text": drink})

        def found(query):
            pages = every_page(client, f"/memories?{query}", "More")
            return [key for page in pages for key in re.findall(r"<bdi>key(\d)", page.text)]

        assert sorted(found("")) == [*"01234"]
        assert sorted(found("q=COFFEE")) == [*"023"]
        assert found("namespace=users.c1&q=coffee") == ["3"]
        assert found("namespace=+users.c1+&q=coffee") == ["3"]
        store.put(("padded ",), "key9", {})
        assert found("namespace=padded+") == ["9"]
        assert links_in(client.get("/memories?namespace=users/c1"), r"namespace=users\.c1$")
        assert found("q=any+tea&by=meaning")[0] == "1"
        assert links_in(client.get("/memories?namespace=users"), r"users\.c")
        assert "empty label" in text_of(client.get("/memories?namespace=users."), 400)
