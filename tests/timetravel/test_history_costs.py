"""A thread's history costs what is asked for, and reads the same as `get_state` at each step."""

from collections import Counter
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike import TimeTravel, UsageError
from langgraph_aerospike.checkpoints import items as stored_items
from langgraph_aerospike.checkpoints.values.inert import InertSerializer
from langgraph_aerospike.timetravel import Histories
from langgraph_aerospike.timetravel.differences import changes
from tests.support.backend import before_next, count_calls
from tests.support.graphs import (
    CHANNELS,
    chain,
    chat,
    counter,
    id_of,
    needs_langgraph,
    on,
    prose,
    say,
)

every_channel = pytest.mark.parametrize("kind", CHANNELS)


def count_decoded(monkeypatch, serde):
    """Return a live count of the times that each of a chat's questions was decoded."""
    decoded, loads = Counter(), serde.loads_typed

    def counting(self, data):
        decoded.update(part[:3] for part in data[1].split(b"question ")[1:])
        return loads(self, data)

    monkeypatch.setattr(serde, "loads_typed", counting)
    return decoded


@every_channel
def test_a_message_is_decoded_a_few_times_however_long_the_chat(embedded, monkeypatch, kind):
    say(chat(embedded.open(), kind), on(), *(f"question {n:03} {prose(200, n)}" for n in range(30)))
    # Without a cache, no message bypasses the serde.
    graph = chat(embedded.open(cache_size=0), kind)
    for serde, read in [
        (JsonPlusSerializer, lambda: TimeTravel(graph).log("t")),
        (JsonPlusSerializer, lambda: TimeTravel(graph).find("t", lambda state: False)),
        (JsonPlusSerializer, lambda: TimeTravel(graph).messages("t")),
        (InertSerializer, lambda: Histories(embedded.open())["t"].log()),
    ]:
        with monkeypatch.context() as patch:
            decoded = count_decoded(patch, serde)
            read()
        # The input, two nodes' writes, and the state's question and answer.
        assert len(decoded) == 30
        assert max(decoded.values()) <= 6


def test_one_checkpoint_or_page_reads_little_of_a_long_thread(backend, monkeypatch):
    counter(backend.open()).invoke({"n": 0, "until": 400}, on(), durability="sync")
    old = TimeTravel(counter(backend.open())).log("t@200", limit=2)
    decode, items = stored_items.decode, Counter()
    monkeypatch.setattr(stored_items, "decode", lambda *given: items.update("n") or decode(*given))

    def cost(read):
        saver = backend.open()
        calls = count_calls(saver)
        items.clear()
        read(Histories(saver, counter(saver)))
        return calls.total(), items["n"]

    assert cost(lambda histories: histories["t"].log())[1] > 800
    for read in (
        lambda histories: histories["t"].step(),
        lambda histories: histories[old[0].config].step(),
        lambda histories: histories[f"t@{id_of(old[0].config)}"].step(),
        lambda histories: histories[old[0]].diff(),
        lambda histories: histories[old[0]].diff(histories[old[1]]),
        lambda histories: histories["t"].log(limit=10),
        lambda histories: histories["t"].log(all_branches=True, limit=10, before=histories[old[0]]),
    ):
        requests, decoded = cost(read)
        assert (requests <= 10, decoded <= 200) == (True, True), (requests, decoded)


@every_channel
def test_each_step_and_page_agrees_with_the_graphs_own_states(saver, kind):
    graph = chat(saver, kind)
    say(graph, on(), *(prose(600, n) for n in range(13)))
    messages = graph.get_state(on()).values["messages"]
    graph.update_state(on(), {"messages": [AIMessage("edited", id=messages[-3].id)]})
    graph.update_state(on(), {"messages": [RemoveMessage(messages[0].id)]})
    say(graph, on(), "last")
    travel = TimeTravel(graph)
    graph.invoke(None, travel.fork("t@6", {"messages": [HumanMessage("aside")]}))

    whole = travel.log("t", all_branches=True)
    states = {id_of(state.config): state for state in graph.get_state_history(on())}
    assert [id_of(entry.config) for entry in whole] == list(states)
    for entry, state in zip(whole, states.values(), strict=True):
        before = states[id_of(state.parent_config)].values if state.parent_config else {}
        assert (entry.changes, entry.next) == (tuple(changes(before, state.values)), state.next)

    for ref, everything in [("t", True), (whole[2], False)]:
        paged = travel.log(ref, everything, limit=7)
        while page := travel.log(ref, everything, limit=7, before=paged[-1]):
            assert len(page) <= 7
            paged += page
        assert paged == travel.log(ref, everything)


def test_a_page_is_checked(saver):
    for thread_id in "tu":
        counter(saver).invoke({"n": 0, "until": 1}, on(thread_id))
    travel = TimeTravel(counter(saver))
    assert travel.log("t", limit=0) == []
    with pytest.raises(UsageError, match="limit"):
        travel.log("t", limit=-1)
    with pytest.raises(UsageError, match="the last entry of the page before"):
        travel.log("t", before="u@0")


def test_a_log_outlasts_the_pages_that_a_writer_replaces(backend):
    writer, reader = backend.open(), backend.open()
    counter(writer).invoke({"n": 0, "until": 60}, on(), durability="sync")
    waiting = before_next(reader, "read_many", lambda: writer.prune(["t"], keep_last=55))
    steps = [entry.step for entry in TimeTravel(counter(reader)).log("t", limit=50)]
    assert (waiting, steps) == ([], list(range(60, 10, -1)))


@needs_langgraph(1, 2)
def test_neither_a_reducer_nor_a_predicate_changes_an_earlier_state(saver):
    from langgraph.channels import DeltaChannel

    def tally(rows, writes):
        rows[:] = rows or [{"total": 0}]
        rows[0]["total"] += sum(writes)
        return rows

    class State(TypedDict):
        rows: Annotated[list, DeltaChannel(tally)]

    graph = chain(State, saver, a=lambda state: {"rows": 2}, b=lambda state: {"rows": 4})
    graph.invoke({"rows": 1}, on(), durability="sync")
    travel = TimeTravel(graph)
    steps = [[(c.before, c.after) for c in entry.changes] for entry in travel.log("t")[:2]]
    assert steps == [[(3, 7)], [(1, 3)]]
    assert travel.find("t", lambda s: s["rows"].pop()["total"] == 7) == travel.log("t")[0].config
