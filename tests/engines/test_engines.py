"""The record protocol, which both engines must keep alike."""

import os
import time
from types import SimpleNamespace

import pytest
from aerospike.exception import AerospikeError

from langgraph_aerospike import RefusedError
from langgraph_aerospike.engines.aerospike import _checked_rows
from langgraph_aerospike.engines.protocol import FOREVER, KEEP, FullError, Guard
from tests.support.admin import Admin

# These records are no threads.
pytestmark = pytest.mark.leaves_damage


@pytest.fixture
def engine(backend):
    backend.open().setup()
    return backend.engine


@pytest.fixture
def name(backend):
    return backend.layout.maps


def new_keys(count):
    return [os.urandom(20) for _ in range(count)]


def test_swap_creates_once_and_then_needs_its_guard(engine, name):
    (key,) = new_keys(1)
    assert not engine.swap(name, key, Guard("tip", 1), {"tip": 2}, {}, FOREVER)
    assert engine.read(name, key) is None
    assert engine.swap(name, key, None, {"tip": 1, "gone": b"x"}, {"log": b"a\0"}, FOREVER)
    assert not engine.swap(name, key, None, {"tip": 9}, {}, FOREVER)
    assert not engine.swap(name, key, Guard("tip", 7), {"tip": 9}, {"log": b"!"}, FOREVER)
    assert engine.swap(name, key, Guard("tip", 1), {"tip": 2, "gone": None}, {"log": b"b"}, KEEP)
    assert engine.overwrite(name, key, {"tip": 2})
    assert not engine.overwrite(name, new_keys(1)[0], {"tip": 2})
    record = engine.read(name, key)
    assert (record.bins, record.ttl) == ({"tip": 2, "log": b"a\0b"}, FOREVER)


def test_a_read_of_one_bin(engine, name):
    key, absent = new_keys(2)
    engine.swap(name, key, None, {"tip": 1, "log": b"long"}, {}, FOREVER)
    assert engine.read(name, key, ["tip"]).bins == {"tip": 1}
    assert engine.read(name, key, "other").bins.get("other") is None
    assert engine.read(name, absent, ["tip"]) is None


@pytest.mark.parametrize("count", [1, 2, 1200])
def test_many_records_under_guards(engine, name, count):
    keys, absent = new_keys(count), new_keys(count)
    engine.write_many(name, {key: {"epoch": 5} for key in keys}, FOREVER, Guard("epoch", 0))
    engine.write_many(name, {key: {"epoch": 4} for key in keys}, FOREVER, Guard("epoch", 4))
    engine.write_many(name, {key: {"epoch": 6} for key in absent}, FOREVER, create=False)
    assert [r and r.bins for r in engine.read_many(name, keys + absent)] == [
        {"epoch": 5}
    ] * count + [None] * count
    assert engine.exists_many(name, keys + absent) == [True] * count + [False] * count
    assert sorted(record.key for record in engine.scan(name, ["epoch"])) == sorted(keys)
    assert list(engine.scan(name, ["other"])) == []
    assert engine.remove_many(name, keys, Guard("epoch", 4)) == 0
    assert engine.remove_many(name, keys + absent, Guard("epoch", 5)) == count
    assert engine.read_many(name, keys) == [None] * count


def test_a_scan_has_what_was_written_since(engine, backend, name):
    old, changed, new = new_keys(3)
    engine.write_many(name, {old: {"tip": 1}, changed: {"tip": 1}}, FOREVER)
    # The server's clock is known to within a second.
    time.sleep(1.1)
    moment = engine.now()
    time.sleep(1.1)
    engine.overwrite(name, changed, {"tip": 2})
    engine.swap(name, new, None, {"tip": 2}, {}, FOREVER)
    found = {record.key for record in engine.scan(name, ["tip"], written_since=moment)}
    assert found == ({changed, new} if engine.describe().is_server else {old, changed, new})


def test_indexes_follow_updates(engine, backend, name):
    first, second = new_keys(2)
    engine.write_many(name, {first: {"tags": [1, -2], "minute": 5}}, FOREVER)
    engine.write_many(name, {second: {"tags": [1], "minute": 6}}, FOREVER)
    engine.write_many(backend.layout.parts, {new_keys(1)[0]: {"run": b"a\0b"}}, FOREVER)

    def find(index, match):
        return {record.key for record in engine.find(index, match, ["minute", "run"])}

    assert find(backend.layout.maps_by_tag, 1) == {first, second}
    assert find(backend.layout.maps_by_origin, range(5, 6)) == {first}
    assert len(find(backend.layout.parts_by_marker, b"a\0b")) == 1
    assert find(backend.layout.parts_by_marker, b"a\0c") == set()
    engine.write_many(name, {first: {"tags": [3]}}, KEEP)
    assert find(backend.layout.maps_by_tag, -2) == set()
    assert find(backend.layout.maps_by_tag, 3) == {first}


LEAST, GREATEST = -(2**63), 2**63 - 1


@pytest.mark.parametrize(
    "match",
    [
        range(LEAST, GREATEST + 1),
        range(LEAST, LEAST + 1),
        range(GREATEST, GREATEST + 1),
        range(LEAST, -1),
        range(-300, 300),
        range(-1, 0),
        range(5, 5),
        range(9, 2),
    ],
    ids=str,
)
def test_a_range_on_a_list_finds_each_record_once(engine, backend, name, match):
    lists = [[LEAST], [GREATEST], [-1], [-2, 0, 2], [LEAST, 7, GREATEST], [*range(-300, 300)]]
    tags = dict(zip(new_keys(len(lists)), lists, strict=True))
    engine.write_many(name, {key: {"tags": tags[key], "tip": 1} for key in tags}, FOREVER)
    expected = sorted(key for key in tags if any(tag in match for tag in tags[key]))
    found = engine.find(backend.layout.maps_by_tag, match, ["tip"])
    sampled, is_all = engine.sample(backend.layout.maps_by_tag, match, ["tip"], len(expected))
    assert sorted(record.key for record in found) == expected
    assert (sorted(record.key for record in sampled), is_all) == (expected, True)
    assert all(record.bins == {"tip": 1} for record in found + sampled)


@pytest.mark.parametrize("bins", [["tip"], ["absent"]], ids=str)
def test_a_sample_says_whether_it_is_all(engine, backend, name, bins):
    keys = new_keys(40)
    engine.write_many(name, {key: {"minute": n, "tip": n} for n, key in enumerate(keys)}, FOREVER)
    for most in (0, 1, 29, 30, 31, 1000):
        records, is_all = engine.sample(backend.layout.maps_by_origin, range(10, 99), bins, most)
        assert (
            len({record.key for record in records} & {*keys[10:]}) == len(records) == min(most, 30)
        )
        assert is_all == (most >= 30)


def test_a_removal_needs_its_guard(engine, name):
    (key,) = new_keys(1)
    engine.swap(name, key, None, {"tip": 5}, {}, FOREVER)
    for guard in (Guard("tip", 4), Guard("tip", 6), Guard("absent", 5)):
        assert not engine.remove(name, key, guard)
    assert engine.remove(name, key, Guard("tip", 5))
    assert engine.read(name, key) is None
    assert not engine.remove(name, key, Guard("tip", 5))


def test_a_healthy_engine_is_settled_and_tells_the_time(engine):
    assert engine.is_settled()
    assert engine.most_nodes == engine.describe().nodes
    assert engine.now() == pytest.approx(time.time(), abs=2)


@pytest.mark.parametrize("limit", ["stop-writes-count", "stop-writes-size"])
def test_a_set_at_its_limit_is_full_and_takes_removals(server, limit):
    engine, admin, name = server.engine, Admin(server.url), f"{server.prefix}_{limit[-4:]}"
    held, more = new_keys(20), new_keys(2)
    engine.write_many(name, {key: {"tip": 1} for key in held}, FOREVER)
    admin.info(f"set-config:context=namespace;id={admin.namespace};set={name};{limit}=1")
    for write in (
        lambda: engine.swap(name, more[0], None, {"tip": 1}, {}, FOREVER),
        lambda: engine.write_many(name, {more[0]: {"tip": 1}}, FOREVER),
        lambda: engine.write_many(name, {key: {"tip": 1} for key in more}, FOREVER),
    ):
        with pytest.raises(RefusedError, match=r"is full.*delete threads") as caught:
            write()
        assert caught.type is FullError
    assert all(engine.remove(name, key, Guard("tip", 1)) for key in held)


def test_a_full_disk_is_full(embedded):
    embedded.engine._db.execute("PRAGMA max_page_count = 20")
    with pytest.raises(RefusedError, match="Make room") as caught:
        embedded.engine.write_many("set", {new_keys(1)[0]: {"log": bytes(500_000)}}, FOREVER)
    assert caught.type is FullError


def test_records_expire_unless_made_permanent(engine, name):
    brief, rescued = keys = new_keys(2)
    engine.write_many(name, {key: {"tip": 1} for key in keys}, 1)
    engine.write_many(name, {brief: {"tip": 2}}, KEEP)
    engine.write_many(name, {rescued: {"tip": 2}}, FOREVER)
    time.sleep(2.1)
    assert [r and r.bins for r in engine.read_many(name, keys)] == [None, {"tip": 2}]
    assert [record.key for record in engine.scan(name, ["tip"])] == [rescued]
    assert not engine.swap(name, brief, Guard("tip", 2), {"tip": 3}, {}, FOREVER)
    assert engine.swap(name, brief, None, {"new": 1}, {}, FOREVER)
    assert engine.read(name, brief).bins == {"new": 1}


@pytest.mark.parametrize("count", [1, 2])
def test_a_record_over_the_limit_is_refused(engine, name, count):
    with pytest.raises(RefusedError, match="max-record-size") as caught:
        engine.write_many(name, {key: {"log": bytes(9 << 20)} for key in new_keys(count)}, FOREVER)
    assert caught.type is not FullError


@pytest.mark.parametrize(
    ("overall", "rows"), [(0, [0, -15]), (-16, [0, 9]), (9, [0, 2]), (0, [0])], ids=str
)
def test_a_batch_with_a_gap_is_a_failure(overall, rows):
    answer = SimpleNamespace(
        result=overall, batch_records=[SimpleNamespace(result=r) for r in rows]
    )
    with pytest.raises(AerospikeError):
        _checked_rows(answer, 2)
