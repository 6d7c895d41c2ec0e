"""One saver for sync code and for any number of event loops."""

import asyncio
import inspect
import threading
from datetime import timedelta

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike import AerospikeSaver
from langgraph_aerospike.connected import Connected
from tests.support.backend import before_next, intercept
from tests.support.graphs import chat, counter, noise, on, put, values_of


def test_two_event_loops_and_sync_calls_inside_them(saver):
    graph = counter(saver)

    async def run(until):
        await graph.ainvoke({"n": 0, "until": until}, on())
        return graph.get_state(on()).values["n"]

    assert [asyncio.run(run(2)), asyncio.run(run(3))] == [2, 3]


def test_every_operation_has_an_async_twin_with_its_arguments():
    own = {
        name: f
        for name, f in (vars(Connected) | vars(AerospikeSaver)).items()
        if inspect.isfunction(f)
    }
    # A lock serves `async with` itself.
    sync_only = ("get_next_version", "lock")
    plain = [n for n in own if not n.startswith(("_", "a")) and n not in sync_only]
    assert len(plain) == 25
    for name in plain:
        assert (
            inspect.signature(own[name]).parameters == inspect.signature(own["a" + name]).parameters
        )


async def test_nothing_runs_on_the_event_loop(backend):
    threads = set()

    class Watched(JsonPlusSerializer):
        def dumps_typed(self, value):
            threads.add(threading.current_thread())
            return super().dumps_typed(value)

    saver = backend.open(serde=Watched())
    intercept(saver, lambda name, call, _: threads.add(threading.current_thread()) or call())
    for kind in ("delta", "transcript"):
        for run_id in ("first", "second"):
            await chat(saver, kind).ainvoke({"messages": [("user", "hi")]}, on(kind, run_id=run_id))
    assert len([found async for found in saver.alist(None)]) == 12
    await saver.acopy_thread("delta", "copy")
    await saver.apin("copy")
    await saver.aunpin("copy")
    await saver.adelete_for_runs(["second"])
    assert (await saver.aprune(["copy"], keep_last=2)).checkpoints == 1
    await saver.adelete_thread("copy")
    assert len(await saver.athreads()) == 2
    assert len((await saver.adelete_threads(older_than=timedelta(0))).threads) == 2
    assert (await saver.asweep()).records == 0
    assert threads
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("moment", ["write_many", "swap"])
async def test_a_cancelled_save_is_whole_or_absent_and_expires(backend, moment):
    saver = backend.open(ttl=timedelta(minutes=1))
    reached, go_on = threading.Event(), threading.Event()
    before_next(saver, moment, lambda: (reached.set(), go_on.wait()))
    state = {"n": 0, "until": 5, "cargo": noise(100_000)}
    run = asyncio.create_task(counter(saver).ainvoke(state, on(), durability="sync"))
    await asyncio.to_thread(reached.wait)
    run.cancel()
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await run
    await saver.aclose()
    found = [values_of(t).get("__start__", values_of(t)) for t in backend.open().list(on())]
    assert all(values["cargo"] == state["cargo"] for values in found)
    for set_name in (backend.layout.maps, backend.layout.parts):
        assert {0 < r.ttl <= 121 for r in backend.engine.scan(set_name, ["format"])} == {True}


async def test_async_saves_go_through_a_subclasss_sync_methods(backend):
    seen = []

    class Audited(AerospikeSaver):
        def put(self, *arguments):
            seen.append("put")
            return super().put(*arguments)

        def put_writes(self, *arguments):
            seen.append("put_writes")
            return super().put_writes(*arguments)

    async with Audited.from_conn_string(backend.url, prefix=backend.prefix) as saver:
        await saver.aput_writes(
            await saver.aput(on(), empty_checkpoint(), {}, {}), [("n", 1)], "task"
        )
        assert saver.get_tuple(on()).pending_writes == [("task", "n", 1)]
    assert seen == ["put", "put_writes"]


async def test_alist_does_not_bypass_a_subclass(embedded):
    class Newest(AerospikeSaver):
        def list(self, config, **options):
            return super().list(config, **{**options, "limit": 1})

    with Newest.from_conn_string(embedded.url, prefix=embedded.prefix) as saver:
        put(saver, put(saver, on()))
        assert len([found async for found in saver.alist(on())]) == 1
