"""A step's writes ride with its checkpoint, and no run waits for a sleep to run out."""

import time
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command

from langgraph_aerospike import UsageError, pacing
from tests.support.backend import count_calls, intercept
from tests.support.graphs import Log, chain, chat, counter, extend, nested_approval, note, on, say

pytestmark = pytest.mark.full_log


@pytest.fixture
def sleeps(saver, monkeypatch):
    """Whether each sleeper was woken. No sleep runs out by chance, and requests take a while."""
    woken, sleep = [], pacing._sleep

    def recorded(save):
        until = time.monotonic() + pacing._LONGEST_SLEEP
        sleep(save)
        woken.append(time.monotonic() < until)

    def slow_request(name, call, arguments):
        time.sleep(0.005)
        return call()

    intercept(saver, slow_request)
    monkeypatch.setattr(pacing, "_LONGEST_SLEEP", 5)
    monkeypatch.setattr(pacing, "_sleep", recorded)
    return woken


@pytest.mark.parametrize("workers", [None, 2])
def test_a_step_is_one_request(saver, sleeps, workers):
    graph, config = counter(saver), {**on(), "max_concurrency": workers}
    graph.invoke({"n": 0, "until": 10}, config, durability="sync")
    calls = count_calls(saver)
    assert graph.invoke({"until": 110}, config, durability="sync")["n"] == 110
    # Now and then the system runs the checkpoint's thread first.
    assert calls["swap"] <= 120
    assert len(sleeps) >= 80
    assert all(sleeps)
    assert all(found.pending_writes for found in list(saver.list(on(), limit=101))[1:])


def test_a_run_that_is_ahead_of_its_saves_still_makes_one_request_a_step(saver, sleeps):
    graph = counter(saver)
    graph.invoke({"n": 0, "until": 10}, on(), durability="async")
    calls = count_calls(saver)
    assert graph.invoke({"until": 110}, on(), durability="async")["n"] == 110
    assert calls["swap"] <= 120
    assert all(sleeps)
    assert all(found.pending_writes for found in list(saver.list(on(), limit=101))[1:])


def test_no_sleep_runs_out_when_a_delta_channel_is_ahead_of_its_saves(saver, sleeps):
    class State(TypedDict):
        log: Annotated[list, DeltaChannel(extend)]
        until: int

    builder = StateGraph(State).add_node("add", lambda s: {"log": [len(s["log"])]})
    builder.add_conditional_edges("add", lambda s: "add" if len(s["log"]) < s["until"] else END)
    graph = builder.add_edge(START, "add").compile(checkpointer=saver)
    for until in (30, 60):
        state = graph.invoke({"until": until}, on(), durability="async")
        assert state["log"] == list(range(until))
    assert sleeps
    assert all(sleeps)
    assert graph.get_state(on()).values == state


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_writes_with_no_checkpoint_behind_them_do_not_sleep(saver, sleeps, durability):
    graph = counter(saver)
    for n in range(3):
        graph.invoke({"n": 0, "until": 5}, on(n), durability=durability)
        graph.update_state(on(n), {"n": 1})
    assert sleeps
    for n in range(3):
        say(chat(saver, "delta"), on("delta"), "one")
        approval = nested_approval(saver)
        assert "__interrupt__" in approval.invoke({"log": []}, on(f"ask{n}"), durability=durability)
        approval.invoke(Command(resume="yes"), on(f"ask{n}"), durability=durability)
        failing = chain(Log, saver, first=note("first"), fail=lambda state: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            failing.invoke({"log": []}, on(f"fail{n}"), durability=durability)
    assert all(sleeps)


def test_a_sleep_ends_by_itself_and_is_not_repeated(saver, sleeps, monkeypatch):
    graph = counter(saver)
    graph.invoke({"n": 0, "until": 5}, on(), durability="sync")
    monkeypatch.setattr(pacing, "_LONGEST_SLEEP", 0.01)
    sleeps.clear()
    # With one worker, the checkpoint cannot start until the writes have returned.
    state = graph.invoke({"until": 20}, {**on(), "max_concurrency": 1}, durability="sync")
    assert state["n"] == 20
    assert sleeps in ([False], [False, False])


def test_a_sleeper_raises_its_own_error(backend):
    saver = backend.open(max_value_size=1000)
    graph = counter(saver, lambda state: {"cargo": "x" * 2000} if state["n"] == 10 else {})
    failed, put_writes = [], saver.put_writes

    def watched(config, writes, task_id, task_path=""):
        try:
            put_writes(config, writes, task_id, task_path)
        except UsageError:
            failed.append(dict(writes)["n"])
            raise

    saver.put_writes = watched
    with pytest.raises(UsageError, match="cargo"):
        graph.invoke({"n": 0, "until": 20}, on(), durability="sync")
    assert failed == [11]
    assert graph.get_state(on()).values["n"] == 10
