"""Expiry and deletion: what is returned, and what is left in the records."""

import time
from datetime import timedelta

import pytest
from langgraph.store.base import PutOp

from langgraph_aerospike import AerospikeSaver, UnreadableError, UsageError
from langgraph_aerospike.engines.protocol import FOREVER
from tests.support.backend import before_next, count_calls
from tests.support.graphs import noise, on, put
from tests.support.keys import KEY
from tests.support.memories import NS, everything, keys
from tests.support.reading import readable_bytes


def large(seed):
    return {"body": noise(20_000, seed).hex()}


def record_ttls(backend):
    return [record.ttl for record in backend.engine.scan(backend.layout.maps, ["tip"])]


def test_an_expired_memory_is_never_returned_or_revived(backend, store, wait):
    store.put(NS, "short", {"text": "tea"}, ttl=1)
    store.put(NS, "kept", {"text": "dog"})
    store.put(("other",), "short", {"text": "tea"}, ttl=1)
    created = store.get(NS, "short").created_at
    wait(62)
    for reader in (store, backend.open()):
        assert reader.get(NS, "short", refresh_ttl=True) is None
        assert keys(reader.search(())) == keys(reader.search((), query="tea", limit=1)) == ["kept"]
        assert reader.list_namespaces() == [NS]
    store.put(NS, "short", {})
    assert store.get(NS, "short").created_at > created
    assert store.delete_namespace(("other",)) == 0


def test_a_read_refreshes_only_what_it_returns_and_each_by_its_own_ttl(store, wait):
    for key, minutes in [("got", 0.4), ("found", 1), ("passed over", 0.4), ("peeked", 0.4)]:
        store.put(NS, key, {"key": key}, ttl=minutes)
    updated = store.get(NS, "got").updated_at
    for _ in range(2):
        wait(20)
        assert store.get(NS, "got").updated_at == updated
        assert store.search(NS, filter={"key": "found"})
        store.get(NS, "peeked", refresh_ttl=False)
    for seconds, alive in [(20, ["found", "got"]), (10, ["found"]), (35, [])]:
        wait(seconds)
        assert keys(store.search(NS, refresh_ttl=False)) == alive


def test_the_default_ttl_and_its_exceptions(backend, wait):
    store = backend.open(ttl={"default_ttl": 1, "refresh_on_read": False, "omit_expired": False})
    store.put(NS, "default", {})
    store.put(NS, "never", {}, ttl=1)
    store.put(NS, "never", {}, ttl=None)
    store.put(NS, "decade", {}, ttl=timedelta(days=3650))
    wait(40)
    assert store.get(NS, "default")
    wait(40)
    assert keys(store.search(NS)) == ["decade", "never"]
    assert backend.open(ttl=timedelta(hours=1)).ttl_config == {"default_ttl": 60}
    for wrong in (0, -1, "5", float("nan")):
        with pytest.raises(UsageError, match="minutes"):
            store.put(NS, "k", {}, ttl=wrong)


def test_a_namespace_whose_memories_all_expire_leaves_no_record(backend, store):
    store.put(NS, "k", large(0), ttl=0.01)
    assert backend.parts()
    deadline = time.monotonic() + 30
    while backend.all_records() and time.monotonic() < deadline:
        time.sleep(0.2)
    assert backend.all_records() == []
    assert store.get(NS, "k") is None


def test_a_record_never_expires_sooner_than_it_would_have(backend, store):
    """A restart would revive the older copy, and the deleted memory in it."""
    store.put(NS, "long", {}, ttl=60)
    store.put(NS, "short", {}, ttl=1)
    for step in (lambda: store.delete(NS, "long"), lambda: store.delete_namespace(NS)):
        step()
        store.put(NS, "short", {}, ttl=1)
        assert record_ttls(backend)[0] > 3500
    store.put(NS, "for good", {})
    store.delete(NS, "for good")
    assert record_ttls(backend) == [FOREVER]


@pytest.mark.parametrize("free", [lambda s: s.put(NS, "new", {}), lambda s: s.sweep_ttl()])
def test_expired_memories_free_their_space(backend, store, wait, free):
    store.put(NS, "kept", {})
    store.batch(PutOp(NS, str(n), {"text": noise(500, n).hex()}, ttl=1) for n in range(100))
    store.batch(PutOp(NS, f"large {n}", large(n), ttl=1) for n in range(10))
    wait(62)
    assert free(store) in (None, 110)
    assert backend.stored_bytes() < 2000


def test_overwriting_a_large_value_again_and_again_takes_bounded_space(backend, store):
    for n in range(40):
        store.put(NS, "k", large(n))
    assert backend.stored_bytes() < 250_000
    assert backend.open().get(NS, "k").value == large(39)


@pytest.mark.parametrize("others", [1, 400])
def test_no_version_of_a_deleted_memory_stays_in_any_record(backend, store, others):
    store.put(NS, "secret key", {"text": "secret 1", **large(1), "end": "secret"})
    store.batch(PutOp(NS, str(n), {"text": noise(200, n).hex()}) for n in range(others))
    store.put(NS, "secret key", {"text": "secret 2"})
    assert b"secret" in backend.plain_bytes()
    store.delete(NS, "secret key")
    assert b"secret" not in backend.plain_bytes()
    assert len(everything(backend.open())) == others


def test_erasing_a_customer_takes_two_calls_and_leaves_nothing(backend, store):
    for namespace in (NS, (*NS, "notes"), ("users", "c1000")):
        store.put(namespace, "small", {"text": namespace[1] + "!"})
        store.put(namespace, "large", {"who": namespace[1] + "!", **large(0)})
    with AerospikeSaver.from_conn_string(backend.url, prefix=backend.store_prefix) as saver:
        put(saver, on("users.c100"), {"v": 1}, user_id="c100")
        assert [thread.thread_id for thread in saver.threads()] == ["users.c100"]
        assert len(everything(store)) == 6
        saver.delete_threads(filter={"user_id": "c100"})
    assert store.delete_namespace(NS) == 4
    assert store.delete_namespace(NS) == 0
    assert store.list_namespaces() == [("users", "c1000")]
    assert b"c100" not in backend.plain_bytes().replace(b"c1000", b"")
    with pytest.raises(UsageError, match="every memory"):
        store.delete_namespace(())
    assert store.delete_namespace(["users"]) == 2
    assert backend.parts() == {}


def test_a_damaged_namespace_is_named_and_can_be_deleted(backend, store):
    store.put(NS, "k", large(0))
    (key,) = backend.keys(backend.layout.maps)
    backend.overwrite(backend.layout.maps, key, state=b"damage")
    store = backend.open()
    with pytest.raises(UnreadableError, match=r"namespace 'users\.c100'"):
        store.get(NS, "k")
    with pytest.raises(UnreadableError):
        store.search(("users",))
    store.delete_namespace(NS)
    assert (store.search(()), backend.parts()) == ([], {})


@pytest.mark.full_log
def test_calls_cost_what_they_touch(backend, store):
    store.batch(PutOp(NS, str(n), {"text": noise(500, n).hex()}) for n in range(3000))
    store.batch(PutOp(("users", f"u{n}"), "k", {}) for n in range(100))
    calls = count_calls(store)
    store.put(NS, "new", {"text": "tea"})
    store.get(NS, "7")
    assert +calls == {"swap": 1, "read": 1}
    parts, cold = len(backend.parts()), backend.open()
    engine, read = cold._opened.database.engine, []
    read_many = engine.read_many
    engine.read_many = lambda name, some, *only: read.extend(some) or read_many(name, some, *only)
    assert len(cold.search(NS, limit=100)) == 100
    assert len(read) < parts / 2
    cold = backend.open()
    calls = count_calls(cold)
    assert len(cold.search(("users",), limit=3)) == 3
    assert calls["read"] + calls["read_many"] < 10


def test_deleting_a_large_memory_costs_its_own_records(backend, store):
    same = {"body": noise(20_000).hex()}
    store.batch([PutOp(NS, str(n), same, index=False) for n in range(100)])
    store.put(NS, "0", {"body": "changed " + same["body"]})
    before, calls = backend.stored_bytes(), count_calls(store)
    store.delete(NS, "1")
    assert (calls["found"], calls["swap"]) == (0, 1)
    assert before - backend.stored_bytes() > 20_000
    assert (backend.open().get(NS, "2").value, store.sweep()) == (same, 0)


def test_a_large_value_that_is_put_again_while_it_is_freed_stays_whole(backend, store):
    value, other = {"body": noise(50_000).hex()}, backend.open()
    store.put(NS, "k", value)
    pending = before_next(store, "remove_many", lambda: other.put(NS, "k", value))
    store.put(NS, "k", {"body": noise(50_000, 1).hex()})
    assert (pending, backend.open().get(NS, "k").value) == ([], value)


def test_a_deletion_that_is_also_the_first_write_under_a_key(backend):
    plain = backend.open(encryption_keys=[None, KEY])
    plain.put(NS, "gone", {"text": "secret"})
    plain.batch([PutOp(NS, str(n), {"text": noise(300, n).hex()}) for n in range(200)])
    backend.open(encryption_keys=[KEY, None]).delete(NS, "gone")
    assert b"secret" not in readable_bytes(backend, [KEY])
