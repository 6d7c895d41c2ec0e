"""The shortcut for ordinary steps leaves what a transaction would."""

import random
import time
from collections import Counter
from datetime import timedelta

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from msgspec.structs import replace

from langgraph_aerospike.errors import ConflictError
from langgraph_aerospike.storage import appending
from langgraph_aerospike.storage.snapshot import read_snapshot, read_state
from tests.support.graphs import counter, noise, on, put, put_chain, values_of


@pytest.fixture
def shortcut(monkeypatch):
    """Count the outcomes of the shortcut, and deny it to the thread "general"."""
    outcomes, try_plain = Counter(), appending.try_plain

    def counting(store, key, *arguments):
        done = key != store.layout.thread_key("general") and try_plain(store, key, *arguments)
        outcomes[done] += 1
        return done

    monkeypatch.setattr(appending, "try_plain", counting)
    return outcomes


def rarely(rng, usual, *others):
    return rng.choice(others) if rng.random() < 0.07 else usual


def a_step(rng, number):
    """Return the calls of a step that is mostly ordinary, each for any saver and thread."""
    namespace, run_id = rarely(rng, "", "sub"), rarely(rng, f"run {number // 50}", None, "other")
    parent = rarely(rng, f"{number - 1:04}", "", f"{rng.randrange(number):04}", f"{number:04}")
    value = rarely(rng, number, noise(1024), noise(1025), noise(4096), noise(4097, number))
    checkpoint = {
        **empty_checkpoint(),
        "id": rarely(rng, f"{number:04}", f"{rng.randrange(number):04}"),
        "channel_values": {"n": value, "same": rarely(rng, "kept", noise(2000))},
        "channel_versions": {"n": number, "same": rarely(rng, 1, 2), "delta": 1},
    }
    metadata = {
        "step": rarely(rng, number, noise(5000)),
        **rarely(rng, {"user": "a"}, {}, {"user": "b"}, {"list": [number]}),
        **rarely(rng, {}, {"counters_since_delta_snapshot": {"delta": [1, 1]}}),
        **({"parents": {"": parent}} if namespace else {}),
    }
    channel = rng.choice(["n"] * 12 + ["__interrupt__", "__interrupt__", "__resume__"])
    tasks = [rarely(rng, f"task {number}", "again"), *rarely(rng, [], [f"task {number}"])]
    written_at = rng.choice([parent or "none"] * 3 + [checkpoint["id"]])

    writes_run_id = rarely(rng, run_id, "late")

    def join(saver, thread):
        def at(checkpoint_id, run_id=run_id):
            return on(thread, checkpoint_ns=namespace, checkpoint_id=checkpoint_id, run_id=run_id)

        for n, task in enumerate(tasks):
            yield saver._join_writes(
                at(written_at, writes_run_id), [(channel, value), (channel, n)], task, ""
            )
        yield saver._join_put(at(parent), checkpoint, metadata, {"n": number})

    return join


def outcome_of(save):
    try:
        return save.finish()
    except ConflictError:
        return "refused"


def contents_of(snapshot):
    state = replace(snapshot.state, thread_id=b"", life=0, created=0, updated=0, checksum=0)
    return (
        replace(state, lease=0, grant=0),
        list(snapshot.tree.scan(b"", b"\xff")),
        (snapshot.log_size, list(snapshot.tags)),
    )


def stored(saver, thread):
    store = saver._store
    record = store.engine.read(store.layout.threads, key := store.layout.thread_key(thread))
    snapshot = read_snapshot(key, record.bins, 0, store.parts_of)
    assert contents_of(snapshot) == contents_of(store.cache.get(key) or snapshot)
    return contents_of(snapshot), round(record.ttl / 300), snapshot.hold


@pytest.mark.parametrize("ttls", [(None, None), (timedelta(minutes=60), timedelta(minutes=55))])
def test_the_shortcut_and_a_transaction_store_the_same(backend, shortcut, ttls):
    rng, threads = random.Random(str(ttls)), ("plain", "general")
    savers = [backend.open(ttl=ttl) for ttl in ttls]
    for number in range(1, 800):
        saver, join = savers[number // 30 % 2], a_step(rng, number)
        together = rng.choice([list, iter])
        for saves in zip(*(together(join(saver, thread)) for thread in threads), strict=True):
            assert outcome_of(saves[0]) == outcome_of(saves[1])
            assert stored(saver, "plain") == stored(saver, "general")
        for thread in threads:
            if number % 100 in (40, 60):
                (saver.pin if number % 100 == 40 else saver.unpin)(thread)
            if number % 50 == 25:
                key = backend.layout.thread_key(thread)
                backend.engine.overwrite(backend.layout.threads, key, {"tip": 1, "hold": 1})
            savers[(number + 1) // 30 % 2].get_tuple(on(thread))
    assert shortcut[True] > 300


def test_most_steps_of_a_run_take_the_shortcut(backend, shortcut):
    graph = counter(backend.open(ttl=timedelta(hours=1)))
    graph.invoke({"n": 0, "until": 100}, on(user_id="a", run_id="r"), durability="sync")
    assert shortcut[True] > 4 * shortcut[False]


def test_the_shortcut_gives_way_when_the_minute_or_the_lease_is_due(backend, monkeypatch):
    start = time.time() // 60 * 60 + 30
    saver, config = backend.open(ttl=timedelta(hours=1)), on()
    # After 2,700 s, less is left of the lease than the TTL and its margin.
    for seconds in (0, 1, 60, 2695, 2705):
        monkeypatch.setattr(time, "time", lambda now=start + seconds: now)
        config = put(saver, config, {"n": seconds})
        (bins,) = backend.records(backend.layout.threads).values()
        assert bins["minute"] == time.time() // 60
        assert read_state(bins).lease >= time.time() + 3600 + 900


def test_the_shortcut_loses_nothing_of_another_process(backend):
    one, other = backend.open(), backend.open()
    config = put_chain(one, on(), 2)[-1]
    config = put(other, config, {"n": 2})
    put(one, config, {"n": 3})
    assert [values_of(found)["n"] for found in backend.open().list(on())] == [3, 2, 1, 0]
