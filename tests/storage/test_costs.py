"""Requests and bytes: a step pays for what changed, and a read for what it returns."""

import asyncio
import gc
import time
import tracemalloc

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike.checkpoints import save_groups
from langgraph_aerospike.storage import maps
from langgraph_aerospike.storage.records.encryption import Cipher
from tests.support import reading
from tests.support.backend import busy_queue, count_calls, intercept, size_of
from tests.support.graphs import (
    chat,
    counter,
    exchange,
    noise,
    on,
    prose,
    put,
    put_chain,
    say,
    values_of,
)

pytestmark = pytest.mark.full_log


def test_each_small_operation_is_one_request(saver):
    first = put(saver, on(), {"n": 0}, user_id="c1")
    calls = count_calls(saver)
    for operation, expected in [
        (lambda: put(saver, first, {"n": 1}, user_id="c1"), "swap"),
        (lambda: saver.put_writes(first, [("n", 1)], "task"), "swap"),
        (lambda: saver.get_tuple(on()), "read"),
        (lambda: saver.get_tuple(first), "read"),
        (lambda: saver.get_tuple(on("unknown")), "read"),
        (lambda: list(saver.list(on(checkpoint_ns=""), limit=10)), "read"),
        (lambda: saver.get_delta_channel_history(config=on(), channels=["n"]), "read"),
    ]:
        calls.clear()
        operation()
        assert calls == {expected: 1}


@pytest.fixture
def reads(saver, monkeypatch):
    """Return a function that loads the latest `n`, and says which reads that took."""
    # So that a stalled machine does not end the quiet spell.
    monkeypatch.setattr(maps, "_QUIET_SECONDS", 3600)
    seen = []

    def note(name, call, arguments):
        result = call()
        if name == "read":
            seen.append("tip" if result and result.bins.keys() == {"tip"} else "whole")
        return result

    def load():
        seen.clear()
        found = saver.get_tuple(on())
        return found and found.checkpoint["channel_values"]["n"], *seen

    intercept(saver, note)
    return load


def test_a_quiet_thread_is_confirmed_by_its_revision_alone(saver, reads):
    put(saver, put(saver, on(), {"n": 0}), {"n": 1})
    assert [reads(), reads()] == [(1, "tip"), (1, "tip")]


def test_a_thread_that_others_write_costs_one_more_request_once(backend, saver, reads):
    other, config = backend.open(), put(saver, on(), {"n": 0})
    config = put(other, config, {"n": 1})
    assert reads() == (1, "tip", "whole")
    put(other, config, {"n": 2})
    assert [reads(), reads(), reads()] == [(2, "whole"), (2, "whole"), (2, "tip")]
    other.delete_thread("t")
    assert reads()[0] is None


def test_after_a_pause_a_read_brings_the_whole_thread(backend, saver, reads, monkeypatch):
    monkeypatch.setattr(maps, "_QUIET_SECONDS", 0)
    put(backend.open(), put(saver, on(), {"n": 0}), {"n": 1})
    assert reads() == (1, "whole")


def test_a_writer_that_lost_a_race_reads_once(backend, saver, reads):
    config = put(backend.open(), put(saver, on(), {"n": 0}), {"n": 1})
    calls = count_calls(saver)
    put(saver, config, {"n": 2})
    assert calls == {"swap": 2, "read": 1}


def test_a_run_makes_no_query_and_rewrites_no_page(saver):
    calls = count_calls(saver)
    counter(saver).invoke({"n": 0, "until": 300}, on(), durability="sync")
    assert not calls.keys() & {"find", "scan", "remove_many", "read_many"}
    assert calls["read"] == 1
    assert calls["swap"] <= 2 * 302
    assert calls["write_many"] <= 300 / 8


async def test_saves_that_are_under_way_together_share_a_request(saver):
    config = put(saver, on())
    with busy_queue(saver):
        calls = count_calls(saver)
        saves = [saver.aput_writes(config, [("n", n)], str(n)) for n in range(20)]
        saves = asyncio.gather(*saves, saver.aput(config, empty_checkpoint(), {}, {}))
        await asyncio.sleep(0)
    await saves
    assert calls == {"swap": 1}
    assert len(saver.get_tuple(config).pending_writes) == 20


@pytest.fixture
def distant(saver, monkeypatch):
    """A saver whose requests take a while, and whose waits a stalled machine does not cut short."""
    intercept(saver, lambda name, call, _: time.sleep(0.005) or call())
    monkeypatch.setattr(save_groups, "_LONGEST_WAIT", 0.1)
    return saver


@pytest.mark.parametrize("durability", ["sync", "async"])
@pytest.mark.parametrize("caller", ["invoke", "two threads", "ainvoke"])
def test_a_step_is_one_request(distant, caller, durability):
    graph, calls = counter(distant), count_calls(distant)
    config = {**on(), "max_concurrency": 2 if caller == "two threads" else None}
    run = graph.ainvoke if caller == "ainvoke" else graph.invoke
    state = run({"n": 0, "until": 100}, config, durability=durability)
    assert (asyncio.run(state) if caller == "ainvoke" else state)["n"] == 100
    # With two threads and no waiting for saves, a checkpoint can take the thread of its writes.
    assert calls["swap"] <= (204 if (caller, durability) == ("two threads", "async") else 120)
    assert all(found.pending_writes for found in list(distant.list(on()))[1:])


@pytest.mark.parametrize("obstacle", ["delta", "one thread"])
def test_a_run_ends_although_no_checkpoint_can_join_its_writes(distant, obstacle):
    config = {**on(), "max_concurrency": 1 if obstacle == "one thread" else None}
    graph = chat(distant, "delta" if obstacle == "delta" else "plain")
    assert say(graph, config, *"abcde") == exchange(*"abcde")


def test_a_long_listing_is_lazy_and_batched(backend):
    put_chain(backend.open(), on(), 2000)
    saver = backend.open()
    calls = count_calls(saver)
    listing = saver.list(on(checkpoint_ns=""))
    assert calls == {}
    next(listing)
    assert calls in ({"read": 1}, {"read": 1, "read_many": 1})
    assert sum(1 for _ in listing) == 1999
    assert calls.total() <= 30


def test_a_constant_value_is_serialized_and_stored_once(backend):
    cargo, times = noise(500_000), []

    class Counting(JsonPlusSerializer):
        def dumps_typed(self, value):
            times.extend([1] if isinstance(value, bytes) else [])
            return super().dumps_typed(value)

    graph = counter(backend.open(serde=Counting()))
    graph.invoke(
        None, graph.update_state(on(), {"n": 0, "until": 100, "cargo": cargo}, "__start__")
    )
    assert graph.get_state(on()).values == {"n": 100, "until": 100, "cargo": cargo}
    assert times == [1]
    assert backend.stored_bytes() < 1.15 * len(cargo)


def test_a_chat_grows_in_step_with_its_turns_and_forks_for_next_to_nothing(backend):
    saver = backend.open()
    graph = chat(saver)
    say(graph, on(), *(prose(900, n) for n in range(20)))
    at_20 = backend.stored_bytes()
    say(graph, on(), *(prose(900, n) for n in range(20, 200)))
    at_200 = backend.stored_bytes()
    assert at_200 <= 13 * at_20

    cold, uploaded = backend.open(), []
    *_, past = cold.list(on(), limit=30)

    def note_uploads(name, call, arguments):
        uploaded.extend(map(size_of, arguments[1].values()) if name == "write_many" else [])
        return call()

    intercept(cold, note_uploads)
    chat(cold).update_state(past.config, {"messages": [HumanMessage("instead")]}, "reply")
    assert sum(uploaded) < 20_000
    assert chat(backend.open()).get_state(on()).values["messages"][-1].text == "instead"
    # It can be less than before, if this commit folds the log into pages.
    assert 0 < abs(backend.stored_bytes() - at_200) < 20_000


@pytest.mark.parametrize(("window", "kept"), [(15, 0), (6, 0), (15, 1)])
def test_a_sliding_window_costs_little_more_than_a_list_that_only_grows(backend, window, kept):
    saver, texts = backend.open(), [prose(1800, n) for n in range(80)]
    stored = [0]
    for thread, width in (("growing", len(texts)), ("sliding", window)):
        config = on(thread)
        for end in range(1, len(texts) + 1):
            values = {"texts": texts[:kept] + texts[max(kept, end - width) : end]}
            config = put(saver, config, values)
            assert values_of(saver.get_tuple(config)) == values
        stored.append(backend.stored_bytes() - sum(stored))
    assert stored[2] < 1.2 * stored[1]


@pytest.mark.parametrize("size", [0, 200_000])
def test_the_cache_keeps_to_its_size(backend, size, monkeypatch):
    monkeypatch.setattr(Cipher, "seal_part", reading.seal_part)
    saver = backend.open(cache_size=size)
    put(saver, on(), {"cargo": noise(50_000)})
    tracemalloc.start()
    for n in range(100):
        put(saver, on(n), {"cargo": noise(50_000, n)})
        assert saver.get_tuple(on(n))
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    # 5 MB went through. The allowance is for the interpreter's own attribute cache.
    assert held < size + 400_000
