"""A call that promises everything finds whatever exists for the whole call.

Between any two of its requests, others write, rename and rekey. A server also takes a record out of
an index for a moment while it writes the indexed bin, so a query here misses any that it overlaps.
"""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from langgraph_aerospike import AerospikeSaver
from tests.support.backend import intercept
from tests.support.graphs import on, put
from tests.support.keys import KEY, OTHER_KEY
from tests.support.memories import MemoryBackend, everything
from tests.support.processes import processes, running

NAMES = [f"n{n}" for n in range(24)]


def fleet(step, old, new):
    """Return the key lists that are in use at once, at a step of a change of key."""
    return {1: [[old, new]], 2: [[old, new], [new, old]], 3: [[new, old]]}[step]


def disturb(reader, place, rng, actions):
    """Run some actions before, and some during, each of the reader's requests."""
    budget = [40]

    def act():
        for _ in range(rng.randrange(3) if budget[0] else 0):
            budget[0] = max(0, budget[0] - 1)
            rng.choice(actions)(rng.choice(NAMES))

    def indexed(name):
        return {r.key: r.bins.get(name) for r in place.engine.scan(place.layout.maps, [name])}

    def hook(name, call, arguments):
        if name not in ("find", "sample") or arguments[0].set_name != place.layout.maps:
            act()
            return call()
        before = indexed(arguments[0].bin)
        act()
        moved = {key for key, now in indexed(arguments[0].bin).items() if before.get(key) != now}
        result = call()
        records = result[0] if name == "sample" else result
        records[:] = [record for record in records if record.key not in moved]
        return result

    intercept(reader, hook)


def change_of_key(seed):
    rng = random.Random(seed)
    old, step = rng.choice([None, OTHER_KEY]), 1 + seed % 3
    return rng, old, step, fleet(step, old, KEY)


def export(saver):
    with AerospikeSaver.from_conn_string("embedded://", encryption_keys=[KEY]) as backup:
        report = saver.export_threads(backup)
    assert report.problems == {}
    return report.threads


THREAD_CALLS = {
    "erasure": lambda saver: saver.delete_threads(filter={"user_id": "c1"}).threads,
    "threads": lambda saver: [t.thread_id for t in saver.threads(filter={"user_id": "c1"})],
    "long page": lambda saver: [t.thread_id for t in saver.threads(limit=999)],
    "list": lambda saver: {t.config["configurable"]["thread_id"] for t in saver.list(None)},
    "export": export,
}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("call", THREAD_CALLS)
def test_threads(backend, call, seed):
    rng, old, step, lists = change_of_key(seed)
    first = backend.open(encryption_keys=[old, KEY])
    for name in NAMES:
        put(first, on(name), user_id="c1")
    workers = [backend.open(encryption_keys=keys) for keys in lists]

    def write(name):
        if (worker := rng.choice(workers)).get_thread(name):
            put(worker, on(name))

    def rename(name):
        if (worker := rng.choice(workers)).get_thread(name):
            worker.update_thread(name, metadata={"title": str(rng.random())})

    actions = [write, write, rename, *[lambda _: workers[0].rekey()] * (step == 3)]
    reader = backend.open(encryption_keys=rng.choice(lists))
    disturb(reader, backend, rng, actions)
    assert sorted(THREAD_CALLS[call](reader)) == sorted(NAMES)


def test_a_long_page_has_a_thread_that_moves_during_every_query(backend):
    writer, reader = backend.open(), backend.open()
    put(writer, on(NAMES[0]))

    def write(name):
        # The index tells times apart by sixteenths of a second.
        time.sleep(0.07)
        put(writer, on(name))

    always_once = SimpleNamespace(randrange=lambda _: 1, choice=lambda options: options[0])
    disturb(reader, backend, always_once, [write])
    assert [thread.thread_id for thread in reader.threads(limit=999)] == NAMES[:1]


@pytest.mark.parametrize("seed", range(3))
def test_rekey_and_sweep_beside_writers(backend, seed):
    rng, old = random.Random(seed), [None, OTHER_KEY][seed % 2]
    writer = backend.open(encryption_keys=[old, KEY])
    for name in NAMES:
        for size in (20_000, 0):
            put(writer, on(name), {"v": rng.randbytes(size)}, "1")
    disturb(
        saver := backend.open(encryption_keys=[KEY, old]),
        backend,
        rng,
        [lambda name: put(writer, on(name))],
    )
    saver.sweep()
    assert writer.sweep(dry_run=True).records == 0
    saver.rekey()
    assert len(backend.open(encryption_keys=[KEY]).threads()) == len(NAMES)


def export_memories(store):
    with MemoryBackend("embedded://", "backup") as backup:
        store.export_memories(copy := backup.open(encryption_keys=[KEY]))
        return [namespace[1] for namespace in copy.list_namespaces()]


def erase(store):
    store.delete_namespace(("users",))
    return [name for name in NAMES if not store.get(("users", name), "k")]


STORE_CALLS = {
    "erasure": erase,
    "search": lambda store: {item.namespace[1] for item in store.search(("users",), limit=999)},
    "namespaces": lambda store: [labels[1] for labels in store.list_namespaces(prefix=("users",))],
    "export": export_memories,
}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("call", STORE_CALLS)
def test_namespaces(backend, call, seed):
    rng, old, step, lists = change_of_key(seed)
    with MemoryBackend(backend.url, backend.prefix + "m") as place:
        first = place.open(encryption_keys=[old, KEY])
        for name in NAMES:
            first.put(("users", name), "k", {})
        workers = [place.open(encryption_keys=keys) for keys in lists]

        def write(name):
            rng.choice(workers).put(("users", name), "other", {})

        reader = place.open(encryption_keys=rng.choice(lists))
        disturb(reader, place, rng, [write, write, *[lambda _: workers[0].rekey()] * (step == 3)])
        assert sorted(STORE_CALLS[call](reader)) == sorted(NAMES)


def test_workers_that_order_their_keys_differently_do_not_hide_a_namespace(backend):
    with MemoryBackend(backend.url, backend.prefix + "m") as place:
        one, two = (place.open(encryption_keys=keys) for keys in fleet(2, OTHER_KEY, KEY))
        one.put(("users", "c1"), "k", {})
        one.put(("users",), "k", {})
        reader = place.open(encryption_keys=[KEY, OTHER_KEY])
        writes = [
            lambda _, store=store: store.put(("users", "c1"), "k", {}) for store in (one, two)
        ]
        disturb(reader, place, random.Random(0), writes)
        assert [len(reader.search(("users",))) for _ in range(10)] == [2] * 10


MANY = 1500


def keep_writing(url, prefix, keys, started):
    with AerospikeSaver.from_conn_string(url, prefix=prefix, encryption_keys=keys) as saver:
        for _ in range(100_000):
            saver.put_writes(on(random.randrange(MANY), checkpoint_id="0"), [("n", 0)], "task")
            started.set()


@pytest.mark.long
def test_many_threads_that_two_processes_write_and_a_third_rekeys(server):
    saver = server.open(encryption_keys=[OTHER_KEY, KEY])
    for n in range(MANY):
        put(saver, on(n), user_id="c1")
    started, place = processes.Event(), (server.url, server.prefix)
    with (
        running(keep_writing, *place, [OTHER_KEY, KEY], started),
        running(keep_writing, *place, [KEY, OTHER_KEY], started),
        ThreadPoolExecutor() as pool,
    ):
        started.wait()
        assert [len(call(saver)) for call in (export, THREAD_CALLS["threads"])] == [MANY] * 2
        rekey = pool.submit(server.open(encryption_keys=[KEY, OTHER_KEY]).rekey)
        counts = {len(saver.threads(limit=9999)), len(saver.threads(filter={"user_id": "c1"}))}
        assert counts | {len(export(saver))} == {MANY}
        rekey.result()
        rekey = pool.submit(server.open(encryption_keys=[OTHER_KEY, KEY]).rekey)
        assert len(THREAD_CALLS["erasure"](saver)) == MANY
        rekey.result()
    assert list(saver.list(None)) == []


@pytest.mark.long
def test_many_namespaces_beside_a_rekey(server):
    with MemoryBackend(server.url, server.prefix + "m") as place, ThreadPoolExecutor() as pool:
        store, other = (place.open(encryption_keys=keys) for keys in fleet(2, OTHER_KEY, KEY))
        for n in range(MANY):
            store.put(("users", str(n)), "k", {})
        begun = threading.Event()
        rekey = pool.submit(other.rekey, on_progress=lambda *_: begun.set())
        begun.wait()
        assert len(everything(store)) == MANY
        rekey.result()
        rekey = pool.submit(store.rekey)
        assert other.delete_namespace(("users",)) == MANY
        rekey.result()
        assert everything(store) == {}
