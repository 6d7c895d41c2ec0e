"""Scans of one set, in a namespace that is small and in one that others have filled."""

import os
from contextlib import closing

import pytest

from langgraph_aerospike.engines import aerospike
from langgraph_aerospike.engines.opening import open_url
from langgraph_aerospike.engines.protocol import FOREVER
from langgraph_aerospike.engines.slices import Slice
from tests.support.graphs import noise, on, put
from tests.support.keys import KEY


@pytest.fixture
def requests(monkeypatch):
    """The number of partitions in each request of a scan."""
    counts, results = [], aerospike._results

    def counted(query, set_name, policy):
        if "partition_filter" in policy:
            counts.append(policy["partition_filter"]["count"])
        return results(query, set_name, policy)

    monkeypatch.setattr(aerospike, "_results", counted)
    return counts


def fill(engine, set_name, count):
    keys = [os.urandom(20) for _ in range(count)]
    engine.write_many(set_name, {key: {"tip": 1} for key in keys}, FOREVER)
    return keys


def test_a_small_namespace_is_scanned_in_one_request(start, requests):
    (node,) = start()
    with closing(open_url(node.url)) as engine:
        keys = fill(engine, "ours", 1000)
    with closing(open_url(node.url)) as engine:
        assert list(engine.scan("ours", ["tip"], written_since=engine.now() + 5)) == []
        assert sorted(record.key for record in engine.scan("ours", ["tip"])) == sorted(keys)
    assert requests == [4096, 4096]


def test_a_slice_that_times_out_is_read_again_in_smaller_ones(start, monkeypatch):
    (node,) = start()
    results = aerospike._results

    def slow_server(query, set_name, policy):
        if policy["partition_filter"]["count"] > 8:
            raise aerospike.codes.failure(aerospike.exception.TimeoutError.code)
        return results(query, set_name, policy)

    with closing(open_url(node.url, 1)) as engine:
        keys = fill(engine, "ours", 300)
        monkeypatch.setattr(aerospike, "_results", slow_server)
        monkeypatch.setattr(
            "langgraph_aerospike.runtime.concurrency.Backoff.next_pause", lambda _: 0
        )
        assert sorted(record.key for record in engine.scan("ours", ["tip"])) == sorted(keys)


@pytest.mark.parametrize(
    ("records", "share_wanted", "delay", "most_requests"),
    [(10**6, 0, 0, 15), (10**8, 0, 0, 1400), (10**6, 1, 0, 1400), (10**4, 0, 0.02, 70)],
)
def test_slices_stay_within_the_limit_and_are_few(records, share_wanted, delay, most_requests):
    limit, counts = 0.2 / 3, []
    ahead = Slice(records, limit)
    while ahead.count:
        walked = records * ahead.count / 4096
        seconds = delay + walked * (2e-7 + share_wanted * 2e-5)
        assert seconds < limit
        counts.append(ahead.count)
        ahead.advance(int(walked * share_wanted), seconds)
    assert sum(counts) == 4096
    assert len(counts) <= most_requests


@pytest.mark.slow_fault
def test_upkeep_finishes_beside_a_million_records_of_other_sets(start, connect):
    (node,) = start()
    writer = connect(node.url)
    writer.setup()
    for thread_id in "abc":
        put(writer, on(thread_id), {"v": noise(50_000)})
    # This one last saw the namespace nearly empty.
    misled = connect(node.url, timeout=0.2)
    with closing(open_url(node.url)) as engine:
        for _ in range(100):
            fill(engine, "others", 10_000)
    misled.sweep()
    informed = connect(node.url, timeout=0.2, encryption_keys=[KEY, None])
    informed.sweep()
    informed.rekey()
    assert len(connect(node.url, encryption_keys=[KEY]).threads()) == 3
