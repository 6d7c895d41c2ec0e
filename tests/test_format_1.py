"""Records that the first release stored. Every later release must open them, whole.

Never write format_1.json again. It holds the raw records of these threads:

    chat    a plain message list with a chunked message, metadata, run ids and a fork
    delta   a DeltaChannel, pruned to its last two checkpoints
    script  a transcript with an edit, so a forked transcript
    paused  an open interrupt inside a subgraph, and pinned
    long    enough steps for branch pages, and a value with lists of chunks
    gone    the marker of a deleted thread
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
from tests.support.samples import sample_place

LONG_TEXT = " ".join(map(str, range(2500)))


@pytest.fixture
def sample(backend):
    with sample_place(backend.url, 1) as place:
        yield place.open()


def test_the_sample_opens_and_goes_on(sample):
    assert {t.thread_id: (t.checkpoints, t.interrupted, t.pinned) for t in sample.threads()} == {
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
