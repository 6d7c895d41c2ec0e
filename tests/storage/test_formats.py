"""Records that each format stored. Every later release must open them, whole.

Never write the sample of a released format again. Each holds the raw records of these threads:

    chat    a plain message list with a chunked message, metadata, run ids and a fork
    delta   a DeltaChannel, pruned to its last two checkpoints
    script  a transcript with an edit, so a forked transcript
    paused  an open interrupt inside a subgraph, and pinned
    long    enough steps for branch pages, and a value with lists of chunks
    gone    the tombstone of a deleted thread

In format 2, "chat" and "delta" are encrypted, and there are also:

    window  a value that begins inside a chunk, with a title, and a lock that ran out
    forked  a fork of "window" into a new thread
    and two namespaces of memories with vectors, one of them encrypted
"""

import pytest
from langgraph.types import Command

from langgraph_aerospike import TimeTravel
from tests.support.graphs import (
    chat,
    exchange,
    nested_approval,
    on,
    say,
    transcript_of,
    values_of,
)
from tests.support.keys import KEY
from tests.support.memories import MemoryBackend
from tests.support.samples import sample_place

LONG_TEXT = " ".join(map(str, range(2500)))


WINDOW = [" ".join(map(str, range(n * 400, (n + 1) * 400))) for n in range(12)]
KEYS = {1: None, 2: [KEY, None]}


@pytest.fixture(params=KEYS)
def sample(backend, request):
    with sample_place(backend.url, request.param) as place:
        yield place.open(encryption_keys=KEYS[request.param])


def test_the_sample_opens_and_goes_on(sample):
    threads = [t for t in sample.threads() if t.thread_id not in ("window", "forked")]
    assert {t.thread_id: (t.checkpoints, t.interrupted, t.pinned) for t in threads} == {
        "chat": (7, False, False),
        "delta": (2, False, False),
        "script": (7, False, False),
        "paused": (6, True, True),
        "long": (153, False, False),
    }
    assert [t.thread_id for t in sample.threads(filter={"user_id": "c100"})] == ["chat"]
    assert sample.sweep().records == 0

    graph = chat(sample)
    fork, original = TimeTravel(graph).branches("chat")
    assert transcript_of(graph, fork.config) == [*exchange(LONG_TEXT), "instead"]
    assert transcript_of(graph, original.config) == exchange(LONG_TEXT, "two")
    sample.delete_for_runs(["second"])
    assert len(TimeTravel(graph).branches("chat")) == 1

    assert say(chat(sample, "delta"), on("delta"), "more") == exchange(
        "one", "two", "three", "more"
    )
    assert say(chat(sample, "transcript"), on("script"), "more") == [
        "one",
        "re: one",
        "edited",
        "re: two",
        *exchange("more"),
    ]
    resumed = nested_approval(sample).invoke(Command(resume="yes"), on("paused"))
    assert resumed["log"] == ["prepare", "draft", "yes", "finish"]
    states = [values_of(found) for found in sample.list(on("long"))]
    assert [state.get("n") for state in states] == [*range(151, -1, -1), None]
    assert states[0]["cargo"] == "\n".join(map(str, range(12_000)))
    assert sample.get_tuple(on("gone")) is None


def test_what_format_2_adds(backend):
    with sample_place(backend.url, 2) as place, MemoryBackend(place.url, place.prefix) as memories:
        saver = place.open(encryption_keys=KEYS[2])
        found = saver.threads(filter={"title": "A window"})
        assert [(t.thread_id, t.forked_from) for t in found] == [
            ("forked", "window"),
            ("window", None),
        ]
        assert [question.value for question in saver.threads(interrupted=True)[0].interrupts] == [
            "ok?"
        ]
        assert place.thread("window").lock
        with saver.lock("window", wait=0):
            for thread_id in ("window", "forked"):
                assert values_of(saver.get_tuple(on(thread_id)))["cargo"] == WINDOW[-10:]

        store = memories.open(encryption_keys=KEYS[2])
        assert store.list_namespaces() == [("users", "plain"), ("users", "secret")]
        for namespace in store.list_namespaces():
            assert store.get(namespace, "long").value == {"text": "numbers", "all": LONG_TEXT}
            best = store.search(namespace, query="likes w77", limit=1)[0]
            assert (best.key, best.value) == ("77", {"text": "likes w77", "n": 77})
            assert len(store.search(namespace, filter={"n": {"$gte": 10}}, limit=1000)) == 90


def test_the_sample_can_be_replayed_and_corrected(sample):
    travel = TimeTravel(graph := chat(sample))
    assert all(travel.replay(tip, ["reply"]).same for tip in travel.branches("chat"))
    assert TimeTravel(nested_approval(sample)).replay("paused", ["review", "draft", "ask"]).same
    travel.promote(travel.rebase("chat@0", {"messages": ["more"]}, ["reply"]))
    assert transcript_of(graph, on("chat"))[:3] == [LONG_TEXT, *exchange("more")]
