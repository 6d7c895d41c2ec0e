"""No size cliff: large state, wide fan-out and long history, within a default server's limits."""

import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.support.backend import count_calls, size_of
from tests.support.graphs import Log, chain, counter, noise, on, prose, put, values_of

pytestmark = pytest.mark.full_log


def assert_records_are_small(backend):
    assert max(map(size_of, backend.all_records())) < 128 * 1024


def test_20_mb_of_state_resumes_in_a_new_saver(backend):
    def build():
        return chain(Log, backend.open(), ask=lambda state: {"log": [interrupt("ok?")]})

    cargo = noise(20_000_000)
    build().invoke({"cargo": cargo}, on())
    assert build().invoke(Command(resume="yes"), on()) == {"cargo": cargo, "log": ["yes"]}
    assert_records_are_small(backend)


def test_200_parallel_writes_of_50_kb(backend):
    builder = StateGraph(Log).add_node("work", lambda n: {"log": [noise(50_000, n)]})
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(200)])
    builder.compile(checkpointer=backend.open()).invoke({"log": []}, on())
    last, fan_out, _ = backend.open().list(on())
    expected = [noise(50_000, n) for n in range(200)]
    assert values_of(last)["log"] == expected
    assert [value[0] for _, _, value in fan_out.pending_writes] == expected
    assert_records_are_small(backend)


def test_thousands_of_channels_and_of_writes_in_one_task(backend):
    values = {f"channel {n}": prose(400, n) for n in range(5000)}
    saver = backend.open()
    saver.put_writes(put(saver, on(), values), list(values.items()), "task")
    assert saver.sweep().records == 0
    found = backend.open().get_tuple(on())
    assert (
        values_of(found) == {channel: value for _, channel, value in found.pending_writes} == values
    )
    assert_records_are_small(backend)


def test_a_20_kb_file_each_turn(backend):
    class Files(TypedDict):
        files: Annotated[dict, operator.or_]
        turn: int

    graph = chain(
        Files, backend.open(), write=lambda s: {"files": {s["turn"]: prose(20_000, s["turn"])}}
    )
    for turn in range(100):
        graph.invoke({"turn": turn}, on())
    expected = {turn: prose(20_000, turn) for turn in range(100)}
    assert values_of(backend.open().get_tuple(on()))["files"] == expected
    assert backend.stored_bytes() < 2 * 100 * 20_000


@pytest.mark.long
def test_20_000_steps_and_the_newest_ten_cost_what_they_did_at_500(backend):
    def cost_of_newest_ten():
        reader = backend.open()
        calls = count_calls(reader)
        found = [t.metadata["step"] for t in reader.list(on(checkpoint_ns=""), limit=10)]
        last = graph.get_state(on()).metadata["step"]
        assert found == list(range(last, last - 10, -1))
        return calls.total()

    def worst_cost():
        # The cost is highest just after a fold, so take enough steps to pass one.
        return max(graph.update_state(on(), {}) and cost_of_newest_ten() for _ in range(200))

    graph = counter(backend.open())
    graph.invoke({"n": 0, "until": 500}, on(), durability="sync")
    at_500 = worst_cost()
    assert graph.invoke({"until": 20_000}, on(), durability="sync")["n"] == 20_000
    assert worst_cost() == at_500 == 2
    history = [(t.metadata["step"], values_of(t).get("n")) for t in backend.open().list(on())]
    # The 200 updates follow each run, and the second run starts with two checkpoints.
    counts = [*[20_000] * 200, *range(20_000, 500, -1), *[500] * 202, *range(500, -1, -1), None]
    assert history == list(zip(range(20_402, -2, -1), counts, strict=True))
    assert_records_are_small(backend)


@pytest.mark.long
def test_a_thousand_subgraph_calls(backend):
    inner = chain(Log, None, inside=lambda state: {})
    counter(backend.open(), lambda s: inner.invoke({"cargo": s["n"]}) and {}).invoke(
        {"n": 0, "until": 1000}, on()
    )
    saver = backend.open()
    ends = saver.list(on(), filter={"step": 1})
    assert [values_of(t).get("cargo") for t in ends] == [None, *range(1000)]
    assert saver.sweep().records == 0
    assert_records_are_small(backend)
