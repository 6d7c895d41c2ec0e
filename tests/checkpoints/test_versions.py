"""A thread goes on when another saver's way of counting versions takes a turn."""

import sqlite3
from contextlib import closing
from itertools import product

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from langgraph_aerospike import AerospikeSaver, TimeTravel
from langgraph_aerospike.checkpoints.values import versions
from tests.support.graphs import (
    CHANNELS,
    chat,
    exchange,
    nested_approval,
    on,
    say,
    transcript_of,
)


def nine_digits(current, channel):
    """As the first release counted."""
    count = current.partition(".")[0] if current else "0" * 9
    return f"{int(count) + 1:0{len(count)}}.77"


COUNTERS = {
    "stock": InMemorySaver().get_next_version,
    "nine digits": nine_digits,
    "integers": lambda current, channel: (current or 0) + 1,
    "floats": lambda current, channel: (current or 0.5) + 1,
}


def counting(saver, kind):
    if kind != "ours":
        saver.get_next_version = COUNTERS[kind]
    return saver


@pytest.fixture
def as_released(backend, monkeypatch):
    """Return a function that runs `work(saver)` with versions stored and loaded as they are."""

    def run(kind, work):
        with monkeypatch.context() as patch:
            patch.setattr(versions, "shortened", dict)
            patch.setattr(versions, "widen", lambda *_, **__: None)
            return work(counting(backend.open(), kind))

    return run


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_stored_thread_goes_on_replays_and_forks_under_any_counting(
    backend, as_released, channel
):
    savers = {kind: counting(backend.open(), kind) for kind in ("ours", "stock")}
    for stored, then in product(COUNTERS, savers):
        config = on(f"{stored}, then {then}")
        as_released(stored, lambda saver, c=config: say(chat(saver, channel), c, *"abcd"))
        graph = chat(savers[then], channel)
        *_, before_reply, before_input = graph.get_state_history(config)
        assert say(graph, config, "e") == exchange(*"abcde")
        assert say(chat(savers["ours"], channel), config, "f") == exchange(*"abcdef")
        assert len(graph.invoke(None, before_reply.config)["messages"]) == 2
        fork = graph.update_state(
            before_input.config, {"messages": [HumanMessage("x")]}, "__start__"
        )
        assert graph.invoke(None, fork)["messages"][-1].content == "re: x"


def test_a_thread_in_which_a_turn_was_dropped_answers_again(backend, as_released):
    as_released("nine digits", lambda saver: say(chat(saver), on(), "a"))
    lost = {"messages": [HumanMessage("lost")]}
    assert as_released("stock", lambda saver: chat(saver).invoke(lost, on())) is None
    assert say(chat(counting(backend.open(), "stock")), on(), "b") == exchange("a", "b")
    assert say(chat(backend.open()), on(), "c") == exchange(*"abc")


def test_a_step_stays_due_where_the_count_started_again(backend, as_released):
    def start_again(saver):
        # The first release did so for a channel that was never written.
        saver.get_next_version = lambda current, _: nine_digits(
            current if current and len(current.partition(".")[0]) == 9 else None, None
        )
        chat(saver).invoke({"messages": [HumanMessage("d")]}, on(), interrupt_before=["reply"])

    as_released("stock", lambda saver: say(chat(saver), on(), *"abc"))
    as_released("ours", start_again)
    graph = chat(backend.open())
    assert graph.get_state(on()).next == ("reply",)
    graph.invoke(None, on())
    assert say(graph, on(), "e") == exchange(*"abcde")


@pytest.mark.skipif("delta" not in CHANNELS, reason="this LangGraph has no DeltaChannel")
def test_an_imported_thread_with_integers_forks_before_its_first_delta_write(saver):
    source = counting(InMemorySaver(), "integers")
    say(chat(source, "delta"), on(), "one", "two")
    assert saver.import_threads(source).problems == {}
    graph = chat(saver, "delta")
    *_, first = graph.get_state_history(on())
    graph.invoke(None, TimeTravel(graph).fork(first, {"messages": [HumanMessage("other")]}))
    assert transcript_of(graph, on()) == exchange("other")


@pytest.mark.parametrize("target", ["memory", "sqlite"])
def test_a_paused_thread_resumes_in_another_saver(saver, target):
    nested_approval(saver).invoke({"log": []}, on())
    say(chat(saver), on("chat"), "one")
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        other = InMemorySaver() if target == "memory" else SqliteSaver(connection)
        for found in saver.list(None):
            parent = {"configurable": {**found.config["configurable"], "checkpoint_id": None}}
            all_versions = found.checkpoint["channel_versions"]
            other.put(found.parent_config or parent, found.checkpoint, found.metadata, all_versions)
        assert say(chat(other), on("chat"), "two") == exchange("one", "two")
        resumed = nested_approval(other).invoke(Command(resume="yes"), on())
        assert resumed["log"] == ["prepare", "draft", "yes", "finish"]


def test_versions_are_long_outside_and_short_in_storage(backend):
    saver = backend.open()
    say(chat(saver), on(), "one")
    loaded = saver.get_tuple(on()).checkpoint
    tables = [loaded["channel_versions"], *loaded["versions_seen"].values()]
    assert {version.index(".") for table in tables for version in table.values()} == {32}
    stored = backend.plain_bytes()
    assert (b"000000001." in stored, b"0" * 20 in stored) == (True, False)


def test_a_subclass_that_counts_in_integers_keeps_them(backend):
    class Counting(AerospikeSaver):
        def get_next_version(self, current, channel):
            return (current or 0) + 1

    with Counting.from_conn_string(backend.url, prefix=backend.prefix) as saver:
        assert say(chat(saver), on(), "a", "b") == exchange("a", "b")
