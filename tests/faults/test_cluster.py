"""Three nodes with two copies, of which one fails and comes back."""

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.work import check_history, run_ledger
from tests.support.graphs import noise, on, put
from tests.support.servers import url_of

pytestmark = pytest.mark.slow_fault


@pytest.fixture
def nodes(start):
    return start(3)


@pytest.fixture
def url(nodes):
    return url_of(*(node.port for node in nodes))


def test_deletion_and_reuse_hold_when_a_node_returns(nodes, url, connect):
    saver = connect(url)
    deleted, reused = ([f"{kind} {n}" for n in range(20)] for kind in ("deleted", "reused"))
    for thread_id in deleted + reused:
        run_ledger(saver, thread_id, 12)
    old = [saver.get_tuple(on(thread_id)).config for thread_id in deleted + reused]
    nodes[2].stop()
    saver.prune(deleted + reused, strategy="delete")
    for thread_id in reused:
        run_ledger(saver, thread_id, 2)

    def check(reader):
        assert {reader.get_tuple(config) for config in [*old, *map(on, deleted)]} == {None}
        assert all(check_history(reader, thread_id) == [2, 1, 0, 0] for thread_id in reused)
        assert sorted(thread.thread_id for thread in reader.threads()) == sorted(reused)
        assert len(list(reader.list(None))) == 4 * 20

    nodes[2].launch()
    with ThreadPoolExecutor() as pool:
        settled = pool.submit(nodes[2].wait, 3)
        while not settled.done():
            check(saver)
        settled.result()
    check(connect(url))
    assert saver.sweep().records > 0
    check(connect(url))


def test_no_run_fails_and_no_listing_is_short_while_a_node_dies_and_returns(nodes, url, connect):
    saver, reader = connect(url), connect(url, cache_size=0)
    stop, numbers, finished = threading.Event(), itertools.count(), []

    def write():
        while not stop.is_set():
            thread_id = str(next(numbers))
            assert run_ledger(saver, thread_id, 10) == 10
            finished.append(thread_id)
            assert len(list(reader.list(on(thread_id)))) == 12

    def list_threads():
        while not stop.wait(0.1):
            expected = set(finished)
            for listing in (reader.threads(), reader.threads(limit=10**6)):
                assert expected <= {t.thread_id for t in listing if t.checkpoints == 12}

    with ThreadPoolExecutor(5) as pool:
        jobs = [pool.submit(job) for job in [write] * 4 + [list_threads]]
        try:
            time.sleep(2)
            nodes[1].kill()
            nodes[0].wait(2)
            time.sleep(2)
            nodes[1].start(3)
            time.sleep(2)
        finally:
            stop.set()
        for job in jobs:
            job.result()
    print(f"{len(finished)} runs")
    assert len(finished) > 50
    assert all(check_history(reader, name) == [*range(10, -1, -1), 0] for name in finished)


@pytest.mark.parametrize("savers", [1, 64])
async def test_300_tasks_64_at_a_time_store_every_write(url, connect, savers):
    """64 savers stand for 64 processes, which no lock in one of them can order."""
    opened, at_a_time = [connect(url) for _ in range(savers)], asyncio.Semaphore(64)

    async def task(config, n):
        async with at_a_time:
            await opened[n % savers].aput_writes(config, [("out", noise(500, n))], f"{n:03}")

    for round_number in range(5):
        config = put(opened[0], on(round_number))
        await asyncio.gather(*(task(config, n) for n in range(300)))
        stored = connect(url).get_tuple(config).pending_writes
        assert [value for _, _, value in stored] == [noise(500, n) for n in range(300)]
