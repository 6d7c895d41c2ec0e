"""The clients and servers that people have.

`Disguised` stands in for the servers that cannot run here, with replies as their source gives them.
"""

import json
import os
import pickle
import re
import time
from datetime import timedelta

import aerospike
import pytest
from aerospike import exception

from langgraph_aerospike import AerospikeSaver, RefusedError, UsageError
from langgraph_aerospike.engines.opening import open_client
from langgraph_aerospike.engines.protocol import FOREVER, Guard
from langgraph_aerospike.engines.url import parse_url
from langgraph_aerospike.locations.diagnosis import diagnose
from tests.support.graphs import noise, on, put, put_chain, values_of

SEND = {"key": aerospike.POLICY_KEY_SEND}
RAW = {"deserialize": False}


@pytest.fixture
def namespace(server):
    return parse_url(server.url).namespace


def client_of(server, **settings):
    return aerospike.client(parse_url(server.url).client_config | settings)


def use_every_request(saver):
    state = {"v": noise(100_000)}
    first = put(saver, on(), state, user_id="c1", run_id="r")
    put_chain(saver, first, 60)
    assert values_of(saver.get_tuple(first)) == state
    assert [thread.thread_id for thread in saver.threads(filter={"user_id": "c1"})] == ["t"]
    saver.prune(["t"], keep_last=2)
    assert len(list(saver.list(None))) == 2
    saver.delete_thread("t")
    saver.sweep()
    assert saver.get_tuple(on()) is None


class Disguised:
    """A real client whose info replies are edited. `edits` maps patterns to their replacements."""

    def __init__(self, client, edits):
        self.commands, self.racks = [], ""
        self._client, self._edits = client, edits

    def __getattr__(self, name):
        return getattr(self._client, name)

    def info_single_node(self, command, *arguments):
        self.commands.append(command)
        if command == "release":
            return "release\tedition=Aerospike Community Edition;version=8.1.2.0;os=debian12\n"
        if command == "racks:":
            return f"racks:\t{self.racks}\n"
        reply = self._client.info_single_node(command, *arguments)
        for pattern, replacement in self._edits.items():
            reply = re.sub(pattern, replacement, reply)
        return reply


class StronglyConsistent(Disguised):
    """Takes only what such a server needs, and hides that from Community Edition."""

    def get(self, key, policy):
        return self._client.get(key, self._linear(policy))

    def select(self, key, bins, policy):
        return self._client.select(key, bins, self._linear(policy))

    def batch_read(self, keys, policy, **options):
        return self._client.batch_read(keys, policy=self._linear(policy), **options)

    def remove(self, key, policy):
        return self._client.remove(key, policy=self._durable(policy))

    def batch_remove(self, keys, limits, policy):
        return self._client.batch_remove(keys, limits, self._durable(policy))

    def _linear(self, policy):
        assert policy["read_mode_sc"] == aerospike.POLICY_READ_MODE_SC_LINEARIZE
        return policy | {"read_mode_sc": aerospike.POLICY_READ_MODE_SC_SESSION}

    def _durable(self, policy):
        if not policy.get("durable_delete"):
            raise exception.ForbiddenError(exception.ForbiddenError.code, "forbidden")
        return policy | {"durable_delete": False}


@pytest.mark.parametrize(
    "policies",
    [
        dict.fromkeys(("read", "write", "operate", "remove"), SEND),
        dict.fromkeys(("read", "query", "operate", "batch"), RAW),
        {name: {"replica": aerospike.POLICY_REPLICA_RANDOM} for name in ("read", "query", "batch")},
        {name: {"gen": aerospike.POLICY_GEN_EQ} for name in ("operate", "remove", "batch_remove")},
        {"read": {"read_mode_sc": aerospike.POLICY_READ_MODE_SC_LINEARIZE}},
    ],
    ids=["send keys", "raw lists", "random replica", "check generation", "linearize"],
)
def test_a_clients_default_policies_change_nothing(server, namespace, policies):
    client = client_of(server, policies=policies)
    with AerospikeSaver(client, namespace, prefix=server.prefix, cache_size=0) as saver:
        use_every_request(saver)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"policies": {"batch_write": SEND}}, "batch_write policy has POLICY_KEY_SEND"),
        ({"policies": {"batch_remove": SEND}}, "batch_remove policy has POLICY_KEY_SEND"),
        ({"serialization": (json.dumps, json.loads)}, "`serialization` setting"),
        ({"serialization": (pickle.dumps, pickle.loads)}, "`serialization` setting"),
    ],
)
def test_a_client_that_would_crash_is_refused(server, namespace, settings, named):
    with pytest.raises(UsageError, match=named):
        AerospikeSaver(client_of(server, **settings), namespace, prefix=server.prefix)
    with pytest.raises(UsageError, match=named):
        server.open(client_config=settings)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_query_after_setup(server):
    saver = server.open()
    saver.setup()
    put(saver, on(), user_id="c1")
    statuses = []
    for _ in range(3):
        if not (child := os.fork()):
            status = 1
            try:
                status = len(saver.threads(filter={"user_id": "c1"})) - 1
            finally:
                os._exit(status)
        statuses.append(os.waitpid(child, 0)[1])
    assert statuses == [0, 0, 0]
    assert saver.threads(filter={"user_id": "c1"})


def test_server_8_1_2_with_a_set_index(server, namespace):
    server.open().setup()
    row = f"ns={namespace}:indexname=whole:set=other:indextype=set;"
    edits = {r"^build\t.*": "build\t8.1.2.0", r"^(sindex-list.*\t)": rf"\1{row}"}
    client = Disguised(client_of(server), edits)
    AerospikeSaver(client, namespace, prefix=server.prefix).close()
    facts = open_client(client, namespace, None).describe()
    assert (facts.product, facts.version) == ("Aerospike Community Edition", "8.1.2.0")
    assert facts.indexes.keys() >= {index.name for index in server.layout.indexes}
    assert "edition" not in client.commands


@pytest.mark.parametrize("build", ["7.0.0.18", "6.4.0.26"])
def test_an_old_server_is_refused_by_name(server, namespace, build):
    client = Disguised(client_of(server), {r"^build\t.*": f"build\t{build}"})
    with pytest.raises(RefusedError, match=f"{build} is too old.* 7.1 or later"):
        AerospikeSaver(client, namespace, prefix=server.prefix)


def test_strong_consistency_gets_durable_deletes_and_linear_reads(server, namespace):
    edits = {"strong-consistency=false": "strong-consistency=true"}
    client = StronglyConsistent(client_of(server), edits)
    with AerospikeSaver(client, namespace, prefix=server.prefix, cache_size=0) as saver:
        use_every_request(saver)
    engine, name, key = open_client(client, namespace, None), server.layout.maps, bytes(20)
    engine.swap(name, key, None, {"tip": 1}, {}, FOREVER)
    assert engine.remove(name, key, Guard("tip", 1))


def test_the_time_is_the_servers_and_is_asked_once_a_minute(server, namespace, monkeypatch):
    ahead = {r"(?<=current_time=)\d+": lambda seconds: str(int(seconds[0]) + 3600)}
    client = Disguised(client_of(server), ahead)
    engine = open_client(client, namespace, None)
    client.commands.clear()
    assert engine.now() == pytest.approx(time.time() + 3600, abs=3)
    assert client.commands == []
    ahead.clear()
    monkeypatch.setattr(time, "monotonic", lambda real=time.monotonic: real() + 61)
    assert [engine.now(), engine.now()] == pytest.approx([time.time()] * 2, abs=3)
    assert len(client.commands) == 1


def test_settings_that_put_a_promise_at_risk_are_logged(server, namespace, caplog):
    edits = {"evict-used-pct=0": "evict-used-pct=60", "dup-res=false": "dup-res=true"}
    client = Disguised(client_of(server), edits)
    AerospikeSaver(client, namespace, prefix=server.prefix, ttl=timedelta(days=1)).close()
    assert "evict-* thresholds" in caplog.text
    assert "disable-write-dup-res true" in caplog.text


@pytest.mark.parametrize(("code", "advice"), [(66, "login"), (80, "login"), (83, "quota")])
def test_a_passing_refusal_is_retried_and_a_lasting_one_explained(server, namespace, code, advice):
    client = Disguised(client_of(server), {})
    engine, refusals = open_client(client, namespace, 1), [code] * 2

    def get(key, policy):
        if refusals:
            raise exception.ServerError(refusals.pop(), "refused")
        return client._client.get(key, policy)

    client.get = get
    assert engine.read(server.layout.maps, bytes(20)) is None
    assert (refusals, engine.disruptions) == ([], 0)
    refusals += [code] * 1000
    with pytest.raises(RefusedError, match=advice):
        engine.read(server.layout.maps, bytes(20))


@pytest.mark.parametrize(
    ("racks", "copies", "advice"),
    [
        ([6], 2, 5),
        ([3, 3], 2, 3),
        ([2, 4], 2, 2),
        ([2, 2, 2], 2, 4),
        ([3, 3], 3, 3),
        ([3, 3], 1, 6),
    ],
    ids=str,
)
def test_the_advised_cluster_size_outlasts_a_rack(
    server, namespace, caplog, monkeypatch, racks, copies, advice
):
    edits = {
        "Community": "Enterprise",
        r"ns_cluster_size=\d+": "ns_cluster_size=6",
        r"effective_replication_factor=\d+": f"effective_replication_factor={copies}",
        r"^build\t.*": "build\t8.1.0.3",
    }
    client = Disguised(client_of(server), edits)
    rows = ":".join(f"rack_{n}={','.join('A' * size)}" for n, size in enumerate(racks))
    client.racks = f"ns=other:rack_1=A:rack_2=B;ns={namespace}:{rows}"
    monkeypatch.setattr(
        "langgraph_aerospike.locations.diagnosis.open_url",
        lambda _: open_client(client, namespace, None),
    )
    AerospikeSaver(client, namespace, prefix=server.prefix).close()
    assert f"min-cluster-size {advice} " in caplog.text
    edits[r"min-cluster-size=\d+"] = f"min-cluster-size={advice}"
    found = {finding.check: finding for finding in diagnose("", server.prefix)}
    assert found["cluster size"].status == "ok"
    assert ("whole rack" in found["cluster size"].detail) == (advice <= 6 - copies)
    assert (found["nodes"].status, found["nodes"].detail[-12:]) == ("failed", "of 6 reached")


@pytest.mark.parametrize("index", ["index-type", "sindex-type"])
def test_eviction_for_an_index_on_disk_is_noticed(server, namespace, index):
    assert not server.engine.describe().evicts
    client = Disguised(client_of(server), {";nsup-period": rf";{index}.evict-mounts-pct=80\g<0>"})
    assert open_client(client, namespace, None).describe().evicts
