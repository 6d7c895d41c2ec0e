"""What LangGraph relies on, and its conformance suite does not check."""

import copy
import random
from collections import deque

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT
from langgraph.types import Command

from tests.support.backend import before_next
from tests.support.graphs import (
    counter,
    id_of,
    nested_approval,
    on,
    put,
    put_chain,
    values_of,
)


def test_writes_can_come_before_their_checkpoint(saver):
    saver.put_writes(on(checkpoint_id="1"), [("a", 1)], "task")
    assert (saver.get_tuple(on()), list(saver.list(on())), saver.threads()) == (None, [], [])
    for _ in range(2):
        put(saver, on(), checkpoint_id="1")
        assert saver.get_tuple(on()).pending_writes == [("task", "a", 1)]
    assert saver.threads()[0].checkpoints == 1


def test_ordinary_writes_keep_their_first_value_and_special_ones_their_last(saver):
    config = put(saver, on())
    assert saver.get_tuple(config).pending_writes == []
    saver.put_writes(config, deque([("a", 1), (INTERRUPT, "first")]), "task")
    saver.put_writes(config, [("a", 2), (INTERRUPT, "last"), ("b", 3), (ERROR, "e")], "task")
    assert [write[1:] for write in saver.get_tuple(config).pending_writes] == [
        (INTERRUPT, "last"),
        (ERROR, "e"),
        ("a", 1),
        ("b", 3),
    ]


def test_writes_come_back_by_path_then_task_then_position(saver):
    config = put(saver, on())
    saver.put_writes(config, [("c", n) for n in range(12)], "a", "z")
    saver.put_writes(config, [("c", "second")], "c", "y")
    saver.put_writes(config, [("c", "first")], "b", "y")
    found = [value for _, _, value in saver.get_tuple(config).pending_writes]
    assert found == ["first", "second", *range(12)]


def test_the_latest_is_the_greatest_id(saver):
    for checkpoint_id in ("b", "a\0", "a"):
        put(saver, on(checkpoint_id="never stored"), checkpoint_id=checkpoint_id)
    assert id_of(saver.get_tuple(on()).parent_config) == "never stored"
    assert [id_of(found.config) for found in saver.list(on())] == ["b", "a\0", "a"]


def test_a_channel_outside_new_versions_is_inherited_only_at_an_equal_version(saver):
    parent = put(saver, on(), {"same": "old", "other": "old"})
    child = empty_checkpoint()
    versions = saver.get_tuple(parent).checkpoint["channel_versions"]
    child["channel_versions"] = {**versions, "other": "9", "empty": "9"}
    child["channel_values"] = {"same": "old", "other": "new"}
    assert values_of(saver.get_tuple(saver.put(parent, child, {}, {}))) == child["channel_values"]


def test_two_forks_with_equal_versions_keep_their_own_values(saver):
    parent = put(saver, on())
    forks = {}
    for value in ("left", "right"):
        fork = {**empty_checkpoint(), "channel_values": {"v": value}, "channel_versions": {"v": 2}}
        forks[value] = saver.put(parent, fork, {"step": 1}, {"v": 2})
    assert all(values_of(saver.get_tuple(config)) == {"v": v} for v, config in forks.items())


def test_a_retry_saves_the_value_as_it_first_was(backend):
    saver, rival = backend.open(), backend.open()
    parent, items = put(saver, on()), [1]
    before_next(saver, "swap", lambda: (items.append(2), put(rival, parent)))
    assert values_of(rival.get_tuple(put(saver, parent, {"items": items}))) == {"items": [1]}


def test_changing_a_result_does_not_change_the_next(saver):
    saver.put_writes(put(saver, on(), {"items": [1]}), [("items", [2])], "task")
    first = saver.get_tuple(on())
    expected = copy.deepcopy(first)
    values_of(first)["items"].clear()
    first.checkpoint["channel_versions"].clear()
    first.pending_writes[0][2].clear()
    assert saver.get_tuple(on()) == expected


@pytest.mark.parametrize("current", [7, 7.5, f"{7:032}.0.987654321", None])
def test_versions_rise_in_their_own_kind(saver, current):
    random.seed(0)
    first = saver.get_next_version(current, None)
    random.seed(0)
    second = saver.get_next_version(current, None)
    assert type(first) is type(current or "")
    assert first > (current or "")
    assert first != second or not isinstance(first, str)


def test_list_covers_one_namespace_all_namespaces_or_all_threads(saver):
    for thread_id, namespace in [("t", ""), ("t", "z:1"), ("t", "a:1"), ("u", "")]:
        put(saver, on(thread_id, checkpoint_ns=namespace))

    def places(config, **options):
        return [tuple(t.config["configurable"].values())[:2] for t in saver.list(config, **options)]

    assert places(on(checkpoint_ns="")) == [("t", "")]
    assert places(on()) == [("t", ""), ("t", "z:1"), ("t", "a:1")]
    assert places(None) == [*places(on()), ("u", "")]
    assert places(None, limit=2) == places(on())[:2]
    assert places(None, limit=0) == []


def test_a_paused_listing_blocks_no_write_and_skips_nothing(saver):
    configs = put_chain(saver, on(), 120)
    paused = saver.list(on())
    seen = [next(paused)]
    for old in configs:
        saver.put_writes(old, [("late", "x" * 500)], "task")
    put_chain(saver, configs[-1], 30)
    assert [found.config for found in [*seen, *paused]] == configs[::-1]


def test_the_serde_is_read_at_each_call(saver):
    class Shouting(JsonPlusSerializer):
        def loads_typed(self, data):
            value = super().loads_typed(data)
            return value.upper() if isinstance(value, str) else value

    clone = copy.copy(saver)
    clone.serde = Shouting()
    put(saver, on(), {"word": "hi"})
    assert values_of(clone.get_tuple(on())) == {"word": "HI"}
    del clone
    assert values_of(saver.get_tuple(on())) == {"word": "hi"}


def test_langgraphs_own_step_stays(saver):
    counter(saver).invoke({"n": 0, "until": 1}, {**on(), "metadata": {"step": "triage"}})
    assert [found.metadata["step"] for found in saver.list(on())] == [1, 0, -1]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_replays_and_forks_around_a_subgraph_go_as_in_memory(saver, durability):
    def story(checkpointer):
        graph = nested_approval(checkpointer)

        def run(value, config):
            return graph.invoke(value, config, durability=durability)["log"]

        results = [run({"log": []}, on())]
        outside = graph.get_state(on(), subgraphs=True)
        inside = outside.tasks[0].state.config
        results += [run(Command(resume="yes"), on()), run(None, outside.config)]
        results += [run(Command(resume="no"), on())]
        results += [run(None, graph.update_state(inside, {"log": ["edited"]}))]
        results += [run(Command(resume="maybe"), on())]
        history = [(s.values, s.next, s.metadata["source"]) for s in graph.get_state_history(on())]
        return results, history, len(list(checkpointer.list(on())))

    assert story(saver) == story(InMemorySaver())
