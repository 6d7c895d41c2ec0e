"""A run does not build on what was deleted or lost, or behind a faster clock."""

import asyncio
import time
from contextlib import contextmanager

import pytest
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.types import interrupt

from langgraph_aerospike import ConflictError, UnavailableError
from langgraph_aerospike.engines.protocol import FOREVER
from tests.support.backend import engine_of, intercept
from tests.support.graphs import (
    CHANNELS,
    Log,
    chain,
    chat,
    contents,
    exchange,
    noise,
    note,
    on,
    put,
    put_chain,
    say,
    transcript_of,
)

ENDINGS = {
    "result": note("secret"),
    "question": lambda state: interrupt("secret"),
    "subgraph": lambda state: chain(Log, None, inner=note("secret")).invoke(state),
}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_thread_that_is_deleted_under_a_run_stays_deleted(backend, ending, durability):
    saver, operator = backend.open(), backend.open()

    def erase(state):
        operator.delete_thread("t")
        return ENDINGS[ending](state)

    graph = chain(Log, saver, before=note("secret"), erase=erase, after=note("secret"))
    for run in (graph.invoke, lambda *a, **k: asyncio.run(graph.ainvoke(*a, **k))):
        assert chain(Log, saver, new=note("a")).invoke({}, on(), durability=durability) == {
            "log": ["a"]
        }
        with pytest.raises(ConflictError, match="deleted while this run"):
            run({"cargo": b"secret" + noise(20_000)}, on(), durability=durability)
        assert (operator.get_tuple(on()), operator.threads(), backend.parts()) == (None, [], {})
        assert b"secret" not in backend.plain_bytes()


def test_a_late_run_leaves_the_ids_new_conversation_alone(backend):
    other = backend.open()

    def erase_and_reuse(state):
        other.delete_thread("t")
        say(chat(other), on(), "new")
        return {"log": ["secret"]}

    with pytest.raises(ConflictError, match="deleted"):
        chain(Log, backend.open(), a=erase_and_reuse).invoke({}, on(), durability="sync")
    assert transcript_of(chat(other), on()) == exchange("new")
    assert b"secret" not in backend.plain_bytes()


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_deleted_id_takes_a_new_conversation(saver, durability):
    for kind in [*CHANNELS] * 2:
        saver.delete_thread("t")
        for _ in range(2):
            chat(saver, kind).invoke({"messages": [("user", "a")]}, on(), durability=durability)
        assert transcript_of(chat(saver, kind), on()) == exchange("a", "a")


def test_a_deletes_first_request_that_arrives_late_spares_the_new_history(backend):
    saver, delayed = backend.open(), []
    put(saver, on(), {"n": 1})

    def delay_first_write(name, call, arguments):
        if name in ("swap", "overwrite") and not delayed:
            delayed.append(call)
            return False
        return call()

    intercept(saver, delay_first_write)
    saver.delete_thread("t")
    put_chain(saver, on(), 2)
    delayed[0]()
    assert len(contents(backend.open())) == 2


@contextmanager
def clock_ahead(monkeypatch, seconds):
    clock, nanoseconds = time.time, time.time_ns
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: clock() + seconds)
        patch.setattr(time, "time_ns", lambda: nanoseconds() + int(seconds * 1e9))
        # Another process has a last id of its own.
        patch.setattr(checkpoint_ids, "_last_v6_timestamp", None)
        yield


def test_a_turn_behind_a_faster_clock_raises(backend, monkeypatch):
    graph = chat(backend.open())
    say(graph, on(), "one")
    past = graph.get_state(on()).config
    with clock_ahead(monkeypatch, 60):
        say(chat(backend.open()), on(), "two")
    for config in (on(), past):
        with pytest.raises(ConflictError, match=r"clock that is \d\d\.\d s ahead"):
            say(graph, config, "three")
    assert len(contents(backend.open())) == 6


def test_a_turn_behind_a_slightly_faster_clock_is_the_latest(backend, monkeypatch):
    graph = chat(backend.open())
    with clock_ahead(monkeypatch, 0.5):
        say(graph, on(), "one")
    say(graph, on(), "two")
    assert transcript_of(graph, on()) == exchange("one", "two")


def set_back(backend, records):
    backend.engine.remove_many(backend.layout.maps, backend.keys(backend.layout.maps))
    if records:
        backend.engine.write_many(backend.layout.maps, records, FOREVER)


@pytest.fixture(params=["older", "absent", "begun anew"])
def stale(request, backend):
    """Return a saver that has made two turns, its thread's record, and a worse one."""
    saver = backend.open(timeout=0.5, cache_size=0)
    say(chat(saver), on(), "one")
    worse = backend.records(backend.layout.maps) if request.param == "older" else {}
    say(chat(saver), on(), "two")
    right = backend.records(backend.layout.maps)
    if request.param == "begun anew":
        set_back(backend, {})
        say(chat(backend.open()), on(), *"xyz")
        worse = backend.records(backend.layout.maps)
    set_back(backend, worse)
    return saver, right


def as_cluster(monkeypatch, saver, *, settled):
    monkeypatch.setattr(type(engine_of(saver)), "most_nodes", 3)
    engine_of(saver).is_settled = settled


@pytest.mark.leaves_damage
def test_a_process_waits_for_the_record_that_it_knows(backend, stale, monkeypatch):
    saver, right = stale
    as_cluster(monkeypatch, saver, settled=lambda: False)
    for call in (lambda: say(chat(saver), on(), "lost"), lambda: put(saver, on())):
        with pytest.raises(UnavailableError, match="older version"):
            call()
    as_cluster(monkeypatch, saver, settled=lambda: set_back(backend, right))
    assert saver.get_tuple(on()).metadata["step"] == 4


def test_a_cluster_that_has_lost_writes_says_so_once(stale, monkeypatch):
    saver, _ = stale
    as_cluster(monkeypatch, saver, settled=lambda: True)
    with pytest.raises(ConflictError, match="lost acknowledged writes"):
        say(chat(saver), on(), "three")
    assert say(chat(saver), on(), "three")[-2:] == exchange("three")


def test_a_lone_server_that_has_lost_writes_resumes_with_a_warning(stale, caplog):
    saver, _ = stale
    assert say(chat(saver), on(), "three")[-2:] == exchange("three")
    assert caplog.text.count("lost acknowledged writes") == 1


@pytest.mark.parametrize("noticed_by", ["the save", "a reader"])
def test_a_run_whose_last_steps_were_lost_raises(backend, noticed_by):
    saver = backend.open()
    first = put(saver, on())
    older = backend.records(backend.layout.maps)
    second = put(saver, first)
    set_back(backend, older)
    if noticed_by == "a reader":
        assert saver.get_tuple(on()).config == first
    with pytest.raises(ConflictError, match="lost the last writes"):
        put(saver, second)
    put(saver, saver.get_tuple(on()).config)
    assert len(contents(saver)) == 2


def test_a_read_that_is_overtaken_by_a_save_is_no_step_back(backend, caplog):
    saver = backend.open(cache_size=0)
    first, pending = put(saver, on()), [True]

    def save_after_the_answer(name, call, arguments):
        answer = call()
        if name == "read" and pending:
            pending.pop()
            engine_of(saver).__dict__.pop("read")
            put(saver, first)
        return answer

    intercept(saver, save_after_the_answer)
    assert saver.get_tuple(on()).config == first
    assert (len(contents(saver)), caplog.records) == (2, [])
