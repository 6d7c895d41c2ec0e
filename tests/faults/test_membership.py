"""What an engine says of three nodes while one leaves and returns."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from langgraph_aerospike.engines.opening import open_url
from langgraph_aerospike.engines.protocol import FOREVER, SecondaryIndex
from langgraph_aerospike.locations.diagnosis import diagnose
from tests.support.admin import Admin
from tests.support.servers import url_of

pytestmark = pytest.mark.slow_fault

TAGS = SecondaryIndex("set", "tags", "ints")


@pytest.fixture
def nodes(start):
    return start(3, {"policy last-update-time": "policy generation"})


@pytest.fixture
def url(nodes):
    return url_of(*(node.port for node in nodes))


@pytest.fixture
def engine(url):
    with closing(open_url(url)) as engine:
        yield engine


def test_only_the_whole_cluster_is_settled(nodes, engine):
    assert (engine.most_nodes, engine.is_settled()) == (3, True)
    nodes[0].freeze()
    assert not engine.is_settled()
    nodes[1].wait(2)
    while engine.describe().nodes != 2:
        time.sleep(0.1)
    assert (engine.most_nodes, engine.is_settled()) == (3, False)
    nodes[0].thaw()
    assert not engine.is_settled()
    while not engine.is_settled():
        time.sleep(0.1)
    assert engine.describe().nodes == 3


def test_a_sample_is_right_while_partitions_move(nodes, engine):
    keys = [os.urandom(20) for _ in range(300)]
    engine.create_index(TAGS)
    engine.write_many("set", {key: {"tags": [-n]} for n, key in enumerate(keys)}, FOREVER)

    def check_until_settled(size):
        with ThreadPoolExecutor() as pool:
            settled = pool.submit(nodes[0].wait, size)
            while True:
                for count in (1, 2, 20, 300):
                    match = range(1 - count, 1)
                    records, is_all = engine.sample(TAGS, match, ["tags"], count)
                    assert ({record.key for record in records}, is_all) == ({*keys[:count]}, True)
                    assert not engine.sample(TAGS, match, ["tags"], count - 1)[1]
                if settled.done():
                    return settled.result()

    check_until_settled(3)
    nodes[2].stop()
    check_until_settled(2)
    nodes[2].launch()
    check_until_settled(3)


def test_a_default_cluster_is_told_what_to_set(url, connect, caplog):
    connect(url)
    cures = " ".join(finding.cure or "" for finding in diagnose(url, "langgraph"))
    for setting in ("conflict-resolution-policy last-update-time", "min-cluster-size 2"):
        assert setting in cures
        assert setting in caplog.text


def test_the_doctor_names_the_one_node_that_has_a_fault(start):
    full, lasting = start(2)
    client = Admin(full.url).client

    def change(node, setting):
        client.info_single_node(f"set-config:context=namespace;id=test;{setting}", node)

    change("A1", "stop-writes-sys-memory-pct=1")
    while ";stop_writes=true" not in client.info_single_node("namespace/test", "A1"):
        time.sleep(0.1)
    change("A2", "nsup-period=0")
    for _ in range(10):
        found = {finding.check: finding for finding in diagnose(full.url, "langgraph")}
        assert found["connection"].status == "failed"
        assert found["connection"].detail.endswith(f"writes, on A1 at 127.0.0.1:{full.port}")
        assert found["ttl"].detail == f"records cannot expire, on A2 at 127.0.0.1:{lasting.port}"
