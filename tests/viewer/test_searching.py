"""What a support lead types into the forms."""

import re
from datetime import datetime, timedelta

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from langgraph_aerospike import UnavailableError, UsageError
from langgraph_aerospike.presentation import typed
from langgraph_aerospike.viewer.pages import threads
from tests.support.backend import intercept
from tests.support.graphs import chain, chat, needs_langgraph, on, say
from tests.viewer import samples
from tests.viewer.client import links_in, listed, text_of, viewer


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("q", "CORP\\ann"),
        ("q", '"takes five days"'),
        ("q", "A refund takes five days, see the policy."),
        ("where", "plan = pro"),
        ("where", "name=O'Brien"),
        ("where", "user_id=CORP\\ann"),
        ("where", 'plan="pro" name=O\'Brien'),
    ],
)
def test_it_is_found_as_typed(backend, field, text):
    saver, config = backend.open(), on(user_id="CORP\\ann", name="O'Brien", plan="pro")
    reply = AIMessage("A refund takes **five days**, see [the policy](https://shop.example).")
    samples.converse(saver, config, HumanMessage("When?"), reply)
    say(chat(saver), on("other"), "hello")
    assert listed(viewer(saver).get("/", params={field: text})) == ["t"]


@pytest.mark.parametrize("text", ["14:00", "2pm", "2:00 p.m."])
def test_a_time_of_day_is_the_latest_such_time(text):
    found = typed.moment(text).replace(tzinfo=None)
    assert (found.hour, found.minute) == (14, 0)
    assert timedelta(0) <= datetime.now() - found <= timedelta(days=1)


def test_a_day_is_the_latest_such_day_and_at_both_ends_all_of_it():
    found = typed.moment("28th").replace(tzinfo=None)
    assert (found.day, timedelta(0) <= datetime.now() - found <= timedelta(days=31)) == (28, True)
    assert typed.interval("yesterday", "yesterday")["until"] == typed.moment("today")


@needs_langgraph(1, 2)
def test_an_interval_never_runs_backwards():
    start, end = (f"{datetime.now() + timedelta(minutes=n):%H:%M}" for n in (-5, 5))
    found = typed.interval(start, end)
    assert found["until"] - found["since"] == timedelta(minutes=10)
    with pytest.raises(UsageError, match="is after the end"):
        typed.interval("today", "yesterday")


def test_a_thread_whose_reducer_raises_is_named_beside_the_hits(backend):
    from typing import Annotated, TypedDict

    from langgraph.channels import DeltaChannel

    def reduce(items, writes):
        assert not (is_picky and "poison" in repr(writes))
        return [*items, *(item for write in writes for item in write)]

    is_picky, schema = False, TypedDict("Chat", {"messages": Annotated[list, DeltaChannel(reduce)]})
    graph = chain(schema, backend.open(), reply=lambda _: {})
    for name in ("good", "poison"):
        say(graph, on(name), f"a {name} parcel")
    is_picky, client = True, viewer(graph.checkpointer, graph=graph)
    assert listed(page := client.get("/?q=parcel")) == ["good"]
    assert "not searched: poison" in text_of(page)


def test_memories_are_found_by_an_async_model_and_by_part_of_their_namespace(
    memories, backend, monkeypatch
):
    async def embed(texts):
        return [[1.0, float("tea" in text)] for text in texts]

    monkeypatch.setattr(threads, "PAGE_SIZE", 1)
    index = {"dims": 2, "embed": embed}
    with memories.open(index=index) as store:
        store.put(("users", "c500"), "tea", {"text": "Likes tea"}, index=False)
        client = viewer(backend.open(), store=store)
        for link in ("/memories?q=drinks&by=meaning", "/memories?namespace=users.c500&start=1"):
            assert "Likes tea" in text_of(client.get(link))
        for name in ("c500", "users/c500"):
            assert links_in(client.get("/memories", params={"namespace": name}), r"=users\.c500")


def test_a_server_that_is_away_is_explained_in_plain_words(backend):
    def away(*_):
        raise UnavailableError("Node not found for partition test:1054, error -8")

    intercept(saver := backend.open(), away)
    page = text_of(viewer(saver).get("/"), 503)
    assert ("The database is down" in page, "partition" in page) == (True, False)


def test_a_hit_far_into_a_long_sentence_is_shown_with_its_neighbours(saver):
    words = [f"word{n}" for n in range(300)]
    say(chat(saver), on(), " ".join(words))
    for n in (1, 150, 298):
        page = viewer(saver).get(f"/?q=word{n}+word{n + 1}")
        (first, _) = re.findall(r'class="mention".*?<bdi>(.*?)</bdi>', page.text)
        assert (f"word{n} word{n + 1}" in first, len(first) <= 240) == (True, True)
