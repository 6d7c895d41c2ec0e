"""Three nodes with two copies, where a node answers with old records or with none.

A node that wakes from a freeze serves its old records until it has rejoined, and a write to
one of them replaces the newer copy on the other nodes, whatever the conflict policy.
"""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from langgraph_aerospike import SaverError, UnavailableError
from langgraph_aerospike.engines.opening import open_url
from langgraph_aerospike.engines.protocol import FOREVER, Guard
from langgraph_aerospike.locations.diagnosis import diagnose
from tests.support.graphs import id_of, on, put, put_chain
from tests.support.servers import url_of

pytestmark = pytest.mark.slow_fault

# Enough that each node is the master of some.
THREADS = [f"thread {n}" for n in range(30)]
TWO_NODES_AT_LEAST = {"proto-fd-max 1024": "proto-fd-max 1024\nmin-cluster-size 2"}


def url(nodes):
    return url_of(*(node.port for node in nodes))


def missing(reader, acknowledged):
    """Return how many acknowledged checkpoints each thread lacks, if any."""
    lost = {
        thread_id: len(
            {*map(id_of, configs)} - {id_of(t.config) for t in reader.list(on(thread_id))}
        )
        for thread_id, configs in acknowledged.items()
    }
    return {thread_id: count for thread_id, count in lost.items() if count}


def wait_for_rejoining(nodes):
    for node in nodes:
        node.wait(len(nodes))


def test_a_write_that_timed_out_is_not_applied_when_the_node_wakes(start):
    nodes, keys = start(3), [os.urandom(20) for _ in THREADS]

    def give_up(key):
        with suppress(UnavailableError):
            hasty.swap("set", key, Guard("tip", 0), {"tip": -1}, {}, FOREVER)

    # On a busy host, the client's own upkeep can lag for as long as a freeze lasts.
    hasty = open_url(url(nodes), 1.5, {"tend_interval": 60_000})
    with closing(hasty), ThreadPoolExecutor(len(keys)) as pool:
        hasty.write_many("set", {key: {"tip": 0} for key in keys}, FOREVER)
        list(pool.map(lambda key: hasty.read("set", key), keys * 50))
        nodes[0].freeze()
        list(pool.map(give_up, keys))
        nodes[1].wait(2)
        with closing(open_url(url(nodes[1:]))) as engine:
            engine.write_many("set", {key: {"tip": 1} for key in keys}, FOREVER)
            nodes[0].thaw()
            wait_for_rejoining(nodes)
            assert [record.bins for record in engine.read_many("set", keys)] == [{"tip": 1}] * len(
                keys
            )


@pytest.mark.parametrize("seconds", [3, 6, 9])
def test_no_checkpoint_vanishes_when_a_node_freezes_under_writers(start, connect, seconds):
    nodes = start(3)
    saver, stop = connect(url(nodes)), threading.Event()
    acknowledged = {thread_id: [put(saver, on(thread_id))] for thread_id in THREADS}

    def write(configs):
        while not stop.wait(0.1):
            with suppress(UnavailableError):
                configs.append(put(saver, configs[-1], {"n": len(configs)}))

    with ThreadPoolExecutor(len(THREADS)) as pool:
        jobs = [pool.submit(write, configs) for configs in acknowledged.values()]
        try:
            time.sleep(1)
            nodes[0].freeze()
            time.sleep(seconds)
            nodes[0].thaw()
            time.sleep(3)
        finally:
            stop.set()
        for job in jobs:
            job.result()
    wait_for_rejoining(nodes)
    assert min(map(len, acknowledged.values())) > 2
    assert missing(connect(url(nodes)), acknowledged) == {}


def test_a_writer_notices_when_a_woken_node_undoes_its_checkpoints(start, connect):
    nodes = start(3)
    # This one still waits for the frozen node when that wakes, as another process might.
    patient = connect(url(nodes), timeout=180)
    first = {thread_id: put(patient, on(thread_id)) for thread_id in THREADS}
    with ThreadPoolExecutor(len(THREADS)) as pool:
        list(pool.map(patient.get_tuple, [*first.values()] * 20))
        nodes[0].freeze()
        late = [pool.submit(put, patient, config) for config in first.values()]
        nodes[1].wait(2)
        saver = connect(url(nodes[1:]), timeout=3)
        acknowledged = {name: put_chain(saver, config, 5) for name, config in first.items()}
        nodes[0].thaw()
        for job in late:
            job.exception()
    wait_for_rejoining(nodes)
    undone = missing(connect(url(nodes)), acknowledged)
    assert undone, "the fault did not happen"

    unaware = {}
    for thread_id in undone:
        with suppress(SaverError):
            put(saver, acknowledged[thread_id][-1])
            unaware[thread_id] = acknowledged[thread_id]
    assert missing(connect(url(nodes)), unaware) == {}


def lose_two_nodes(nodes):
    # A node that is killed loses its last second, which is another fault.
    time.sleep(2)
    for node in nodes[1:]:
        node.kill()
    time.sleep(5)


def bring_back(nodes):
    for node in nodes[1:]:
        node.launch()
    wait_for_rejoining(nodes)


def go_on(saver, acknowledged):
    """Take a turn on each thread as a graph does: from its latest checkpoint, or from none."""

    def turn(thread_id):
        with suppress(SaverError):
            latest = saver.get_tuple(on(thread_id))
            acknowledged[thread_id].append(put(saver, latest.config if latest else on(thread_id)))

    with ThreadPoolExecutor(len(THREADS)) as pool:
        list(pool.map(turn, THREADS))


def test_a_writer_that_knew_a_thread_does_not_start_it_anew(start, connect):
    nodes = start(3)
    # A new cluster can take over 3 s to accept its first index.
    connect(url(nodes))
    saver = connect(url(nodes), timeout=3)
    acknowledged = {thread_id: put_chain(saver, on(thread_id), 5) for thread_id in THREADS}
    lose_two_nodes(nodes)
    go_on(saver, acknowledged)
    bring_back(nodes)
    assert missing(connect(url(nodes)), acknowledged) == {}
    before = {thread_id: len(configs) for thread_id, configs in acknowledged.items()}
    go_on(saver, acknowledged)
    assert all(len(acknowledged[thread_id]) == before[thread_id] + 1 for thread_id in THREADS)


def test_with_a_least_cluster_size_no_writer_starts_a_thread_anew(start, connect):
    nodes = start(3, TWO_NODES_AT_LEAST)
    saver, stranger = connect(url(nodes)), connect(url(nodes), timeout=3)
    assert {f.check: f.status for f in diagnose(url(nodes), "langgraph")}["cluster size"] == "ok"
    acknowledged = {thread_id: put_chain(saver, on(thread_id), 5) for thread_id in THREADS}
    lose_two_nodes(nodes)
    go_on(stranger, acknowledged)
    bring_back(nodes)
    assert missing(connect(url(nodes)), acknowledged) == {}
