"""Crashes, other processes, restarts and lost nodes."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import pytest
from langgraph.store.base import PutOp

from langgraph_aerospike import AerospikeStore, UnavailableError
from tests.faults.conftest import start  # noqa: F401
from tests.support.backend import Crash, crash_at, lose_answer
from tests.support.graphs import noise
from tests.support.keys import KEY
from tests.support.memories import NS, MemoryBackend, check_memories, everything, word_index
from tests.support.processes import running
from tests.support.proxy import Proxy
from tests.support.servers import url_of


def memory(n, size=50):
    return {"text": f"tea w{n}", "body": noise(size, n).hex()}


OPERATIONS = {
    "first put": lambda s: s.put((*NS, "new"), "k", memory(0, 9000), ttl=60),
    "overwrite with a longer ttl": lambda s: s.put(NS, "large", memory(77, 9000), ttl=9999),
    "batch": lambda s: s.batch(PutOp(NS, str(n), memory(n + 50, 3000)) for n in range(15)),
    "delete": lambda s: s.delete(NS, "large"),
    "delete_namespace": lambda s: s.delete_namespace(("users",)),
}


def observe(backend):
    check_memories(backend)
    with backend.open() as store:
        found = store.search((), query="tea w77 w51", limit=100, refresh_ttl=False)
    return {(item.namespace, item.key): (item.value, item.score) for item in found}


@pytest.mark.slow_fault
@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("encryption_keys", [None, [KEY]], ids=["plain", "encrypted"])
def test_a_crash_leaves_all_or_nothing_and_a_second_try_finishes(backend, name, encryption_keys):
    backend.defaults["encryption_keys"] = encryption_keys

    def prepare():
        backend.reset()
        puts = [PutOp(NS, str(n), memory(n, 3000), ttl=60) for n in range(15)]
        backend.open().batch([*puts, PutOp(NS, "large", memory(99, 9000), ttl=60)])
        return backend.open()

    store, operation = prepare(), OPERATIONS[name]
    before = observe(backend)
    operation(store)
    after, parts_left = observe(backend), len(backend.parts())
    assert before != after
    for moment in count():
        crash_at(victim := prepare(), moment)
        try:
            operation(victim)
        except Crash:
            pass
        else:
            break
        assert observe(backend) in (before, after)
        operation(store := backend.open())
        assert observe(backend) == after
        if name == "delete":
            store.sweep()
        if name.startswith("delete"):
            assert len(backend.parts()) == parts_left
    assert moment >= 6


@pytest.mark.parametrize("arrives", [True, False])
def test_a_write_whose_answer_is_lost_is_stored_once(backend, store, arrives):
    store.put(NS, "first", memory(0))
    pending = lose_answer(store, "swap", arrives=arrives)
    store.put(NS, "k", memory(1, 9000))
    assert not pending
    assert everything(backend.open()) == {(NS, "first"): memory(0), (NS, "k"): memory(1, 9000)}


def write_memories(url, prefix, writer):
    with AerospikeStore.from_conn_string(url, prefix=prefix, index=word_index(), timeout=60) as s:
        for n in range(30):
            s.put(NS, f"{writer} {n}", memory(n, 400 * n))
            s.put(NS, "shared", memory(writer))
            if n % 10 == 9:
                s.delete(NS, f"{writer} {n}")


def test_eight_processes_write_to_one_namespace(backend):
    reader = backend.open(cache_size=0)
    with ExitStack() as stack:
        jobs = [(write_memories, backend.url, backend.store_prefix, n) for n in range(8)]
        writers = [stack.enter_context(running(*job)) for job in jobs]
        while any(writer.is_alive() for writer in writers):
            for item in reader.search(NS, query="w3", limit=3):
                assert (item.score > 0.7) == (item.value["text"] == "tea w3")
            time.sleep(0.05)
        assert {writer.exitcode for writer in writers} == {0}
    found = everything(reader)
    assert found.pop((NS, "shared")) in map(memory, range(8))
    kept = [n for n in range(30) if n % 10 != 9]
    assert found == {(NS, f"{w} {n}"): memory(n, 400 * n) for w in range(8) for n in kept}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_goes_on_with_its_parent_s_store(store):
    store.put(NS, "parent", memory(0))
    assert store.search(NS, query="tea")
    if not (child := os.fork()):
        found = []
        try:
            store.put(NS, "child", memory(1))
            found = store.search(NS, query="tea")
        finally:
            os._exit(len(found))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert store.get(NS, "child").value == memory(1)


@pytest.mark.slow_fault
def test_every_call_raises_while_the_server_is_silent_and_works_after(start):  # noqa: F811
    (node,) = start()
    with Proxy(node.port) as proxy, MemoryBackend(url_of(proxy.port), "p") as backend:
        store = backend.open(timeout=0.6)
        store.put(NS, "k", memory(0))
        assert store.search(NS, query="tea")
        proxy.flowing.clear()
        for call in (
            store.ping,
            store.list_namespaces,
            lambda: store.get(NS, "k"),
            lambda: store.search(NS, query="tea"),
            lambda: store.put(NS, "k", memory(0)),
            lambda: store.delete_namespace(("other",)),
        ):
            with pytest.raises(UnavailableError, match="timeout"):
                call()
        proxy.flowing.set()
        assert everything(backend.open()) == everything(store) == {(NS, "k"): memory(0)}


def fill(store):
    for user in range(8):
        store.batch(PutOp(("u", str(user)), str(n), memory(n, 500 * n)) for n in range(20))
    store.put(("u", "0"), "expiring", memory(0))
    store.put(("brief",), "expiring", memory(0), ttl=0.01)


def thin_out(store):
    store.put(("u", "0"), "expiring", memory(1), ttl=0.01)
    for user in range(4):
        store.batch(PutOp(("u", str(user)), str(n), None) for n in range(1, 20, 2))
        store.delete_namespace(("u", str(user + 4)))
    store.put(("u", "7"), "reused", memory(7))
    time.sleep(1)
    kept = {(("u", str(u)), str(n)): memory(n, 500 * n) for u in range(4) for n in range(0, 20, 2)}
    return {**kept, (("u", "7"), "reused"): memory(7)}


@pytest.mark.slow_fault
def test_deleted_and_expired_memories_stay_away_after_a_restart(start):  # noqa: F811
    (node,) = start()
    with MemoryBackend(node.url, "p") as backend:
        fill(store := backend.open())
        time.sleep(1.5)
        expected = thin_out(store)
        node.stop()
        node.start()
        assert everything(store) == everything(backend.open(), query="tea") == expected
        # The restart did bring records back, or this test would prove nothing.
        assert store.sweep() > 0
        assert everything(backend.open()) == expected


@pytest.mark.slow_fault
def test_memories_and_deletions_hold_while_a_node_dies_and_returns(start):  # noqa: F811
    nodes = start(3)
    with MemoryBackend(url_of(*(node.port for node in nodes)), "p") as backend:
        fill(store := backend.open())
        time.sleep(1.5)
        nodes[2].kill()
        expected, reader = thin_out(store), backend.open(cache_size=0)
        nodes[2].launch()
        with ThreadPoolExecutor() as pool:
            settled, n = pool.submit(nodes[2].wait, 3), 0
            while not settled.done():
                store.put(NS, str(n := n + 1), memory(n))
                expected[NS, str(n)] = memory(n)
                assert everything(reader, query="tea") == expected
            settled.result()
        assert everything(backend.open()) == expected
        check_memories(backend)
