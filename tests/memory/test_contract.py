"""LangGraph's store contract, and the right answer wherever other stores disagree."""

import asyncio
import enum
import math
import sys
import threading
from datetime import UTC, datetime, timedelta
from itertools import count
from types import MappingProxyType

import pytest
from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    MatchCondition,
    PutOp,
    SearchOp,
)
from langgraph.store.memory import InMemoryStore

from langgraph_aerospike import AerospikeStore, UsageError
from langgraph_aerospike.memory import items, model
from langgraph_aerospike.store import memories_of
from tests.support.backend import intercept
from tests.support.graphs import noise
from tests.support.memories import NS, everything, keys


def test_a_batch_runs_in_order_and_the_last_put_wins(store):
    ops = [
        GetOp(NS, "k"),
        PutOp(NS, "k", {"n": 1}),
        PutOp(NS, "k", {"n": 2}),
        GetOp(NS, "k"),
        SearchOp(NS),
        ListNamespacesOp(),
        PutOp(NS, "k", None),
        GetOp(NS, "k"),
        PutOp(NS, "gone", {}),
        PutOp(NS, "gone", None),
        ListNamespacesOp(),
    ]
    found = store.batch(iter(ops))
    assert found[3].value == found[4][0].value == {"n": 2}
    assert found[:3] + found[5:] == [None, None, None, [NS], None, None, None, None, []]
    assert store.batch([]) == []


async def test_one_store_serves_async_and_sync_calls_on_the_loop(backend):
    async with backend.open() as store:
        await store.asetup()
        assert await store.aping() > 0
        await store.aput(NS, "a", {"text": "likes tea"})
        store.put(NS, "b", {"text": "has a dog"})
        assert (await store.aget(NS, "b")).value == {"text": "has a dog"}
        assert keys(await store.asearch(NS, query="tea")) == ["a", "b"]
        await store.adelete(NS, "a")
        assert await store.alist_namespaces() == [NS]
        assert await store.adelete_namespace(NS) == 1
        assert (await store.asweep_ttl(), await store.asweep()) == (0, 0)
    for call in (lambda: store.put(NS, "a", {}), lambda: store.get(NS, "a"), store.ping):
        with pytest.raises(UsageError, match="closed"):
            call()


def test_an_empty_value_is_stored_and_any_text_is_a_key(backend, store):
    names = ["", " ", "a\0x", "a\0y", "a.b|c", "\ud800", "é" * 30_000]
    for name in names:
        store.put(list(NS), name, {})
    reader = backend.open()
    assert [reader.get(list(NS), name).key for name in names] == names
    assert keys(reader.search(list(NS))) == names[::-1]
    assert reader.get(NS, "").value == {}
    store.put(NS, names[-1], {"kind": "long"})
    assert keys(reader.search(NS, filter={"kind": "long"})) == names[-1:]
    assert reader.get(NS, "").namespace == NS


@pytest.mark.parametrize("namespace", [("a.b",), ("",), ("a", "b\0"), (1,), "users", None])
def test_a_bad_namespace_fails_the_whole_batch_before_any_write(store, namespace):
    for op in (
        GetOp(namespace, "k"),
        PutOp(namespace, "k", {}),
        SearchOp(namespace),
        ListNamespacesOp((MatchCondition("suffix", "a.b" if namespace == "users" else namespace),)),
    ):
        with pytest.raises(InvalidNamespaceError):
            store.batch([PutOp(NS, "k", {}), op])
    assert everything(store) == {}


def test_memories_imported_into_a_reserved_namespace_can_be_read_and_deleted(store):
    source, namespaces = InMemoryStore(), [(), ("langgraph", "x")]
    source.batch(PutOp(namespace, "k", {"n": 1}) for namespace in namespaces)
    assert store.import_memories(source).new == 2
    assert store.list_namespaces() == namespaces
    for namespace in namespaces:
        with pytest.raises(InvalidNamespaceError):
            store.put(namespace, "k", {})
        assert store.get(namespace, "k").value == {"n": 1}
        store.delete(namespace, "k")
    assert store.list_namespaces() == []


def test_the_newest_update_comes_first_and_ties_go_by_namespace_and_key(store, monkeypatch):
    for key in "abca":
        store.put(NS, key, {})
    assert keys(store.search(NS)) == ["a", "c", "b"]
    now = model.now()
    monkeypatch.setattr(model, "now", lambda: now)
    for label in "zxy":
        store.put(("tied", label), label, {})
    assert [keys(store.search(("tied",), limit=1, offset=n)) for n in range(4)] == [
        ["x"],
        ["y"],
        ["z"],
        [],
    ]


def test_pages_of_memories_with_one_date_go_by_key(store):
    """An import from SQLite, whose times are whole seconds, makes many such."""
    names, dates = [f"{n:03}" for n in range(300)], model.Dates(1, 1, 0)
    memories_of(store).write(model.MemoryWrite(NS, n.encode(), b"{}", dates=dates) for n in names)
    pages = [store.search(NS, limit=70, offset=start) for start in range(0, 300, 70)]
    assert [name for page in pages for name in keys(page)] == names


def test_a_late_page_decodes_no_more_than_the_first(store, monkeypatch):
    store.batch(PutOp(NS, str(n), {"n": n}, ttl=60 if n % 2 else None) for n in range(1000))
    decoded, decode = [], items.entries
    monkeypatch.setattr(items, "entries", lambda some: decoded.extend(some) or decode(some))
    for offset in range(0, 1000, 100):
        decoded.clear()
        page = store.search(NS, limit=100, offset=offset, refresh_ttl=False)
        assert keys(page) == [str(999 - n) for n in range(offset, offset + 100)]
        assert len(decoded) <= 200
    assert store.search(NS, offset=1000) == store.search(NS, offset=2**62) == []


def test_any_page_is_a_slice_of_the_whole_whatever_has_tied_or_expired(store, wait):
    """Runs of one date cross both the pages of results and the pages that are stored."""
    value, soon = b'{"pad": "%b"}' % (b"x" * 2000), model.now() + 60 * model.SECOND
    memories_of(store).write(
        model.MemoryWrite(NS, b"%d" % n, value, dates=model.Dates(1, n // 25, soon * (n % 9 == 0)))
        for n in range(90)
    )
    for live in (90, 80):
        whole = keys(store.search(NS, limit=100))
        assert len(whole) == live
        for offset in range(live + 2):
            assert keys(store.search(NS, limit=7, offset=offset)) == whole[offset : offset + 7]
        wait(120)


def test_a_page_is_full_whenever_a_writer_replaces_what_it_reads(backend, store):
    value = {"pad": "x" * 4000}
    for moment in count():
        store.batch(PutOp(NS, str(n), value) for n in range(100))
        # The cache is too small to keep the pages between the count and the scan.
        reader = backend.open(cache_size=100_000)
        reader.search(NS, limit=1)
        pending = {moment: [PutOp(NS, key, v) for key in ("20", "50") for v in (None, value)]}

        def rewrite(name, call, arguments, pending=pending, calls=count()):  # noqa: B008
            store.batch(pending.pop(next(calls), []))
            return call()

        intercept(reader, rewrite)
        page = keys(reader.search(NS, limit=20, offset=70))
        if pending:
            break
        assert len(set(page)) == 20
        assert set(page) <= set(keys(store.search(NS, limit=22, offset=70))) | {"20"}
    assert moment >= 4


async def test_puts_that_are_gathered_share_commits(store, monkeypatch):
    store.put(NS, "first", {})
    queue, queued, swaps = memories_of(store)._queue, threading.Semaphore(0), []
    submit = queue.submit
    monkeypatch.setattr(queue, "submit", lambda *save: (submit(*save), queued.release()))

    def hold_the_first(name, call, arguments):
        if name == "swap" and not swaps:
            assert all(queued.acquire(timeout=30) for _ in range(20))
        swaps.extend([name] * (name == "swap"))
        return call()

    intercept(store, hold_the_first)
    await asyncio.gather(*(store.aput(NS, str(n), {"n": n}) for n in range(20)))
    assert len(swaps) <= 2
    assert len(everything(store)) == 21


def test_a_write_from_a_slow_clock_is_still_the_newest(store, wait):
    store.put(NS, "first", {})
    wait(-60)
    store.put(NS, "second", {})
    assert keys(store.search(NS)) == ["second", "first"]


def test_an_overwrite_keeps_the_creation_time(store):
    store.put(NS, "k", {"n": 1})
    first = store.get(NS, "k")
    store.put(NS, "k", {"n": 2})
    for second in (store.get(NS, "k"), store.search(NS)[0]):
        assert first.updated_at == first.created_at == second.created_at < second.updated_at
        assert second.created_at.tzinfo is second.updated_at.tzinfo is UTC
    assert abs(datetime.now(UTC) - first.created_at) < timedelta(minutes=5)
    store.delete(NS, "k")
    store.put(NS, "k", {"n": 3})
    assert store.get(NS, "k").created_at > second.updated_at


VALUES = {
    "9": {"n": 9},
    "10": {"n": 10},
    "100": {"n": 100},
    "5": {"n": 5},
    "huge": {"n": 2**53 + 1},
    "1.0": {"n": 1.0},
    "true": {"n": True},
    "null": {"n": None},
    "text": {"n": "abc"},
    "date": {"n": "2026-03-01"},
    "list": {"l": [1, 2], "flags": [True], "first name": "Zoë", "$schema": "v1"},
    "nested": {"u": {"r": "x", "age": 3}, "q": 'say "hi"\n'},
    "dotted": {"u.r": "y", "u": {"r": "x"}},
    "large": {"kind": "file", "body": noise(20_000).hex()},
}
NO_N = "list nested dotted large"
FILTERS = [
    ({"n": {"$gte": 10}}, "10 100 huge"),
    ({"n": {"$gt": 4.99, "$lt": 9}}, "5"),
    ({"n": {"$gt": 2**53}}, "huge"),
    ({"n": {"$lte": 1}}, "1.0"),
    ({"n": {"$gt": -math.inf, "$lt": math.inf}}, "9 10 100 5 huge 1.0"),
    ({"n": {"$gt": "2026-01-01", "$lt": "2027"}}, "date"),
    ({"n": {"$gt": None}}, ""),
    ({"n": {"$gte": True}}, ""),
    ({"n": {"$ne": 1}}, "9 10 100 5 huge true null text date"),
    ({"n": {"$ne": None}}, "9 10 100 5 huge 1.0 true text date"),
    ({"n": None}, "null " + NO_N),
    ({"n": {"$eq": None}}, "null " + NO_N),
    ({"n": 1}, "1.0"),
    ({"n": True}, "true"),
    ({"n": "9"}, ""),
    ({"n": "abc"}, "text"),
    ({"u": {"r": "x"}}, "nested dotted"),
    ({"u": {"$eq": {"r": "x"}}}, "dotted"),
    ({"u": {"age": {"$gt": 2}}}, "nested"),
    ({"u": {}}, "nested dotted"),
    ({"u.r": "x"}, "nested"),
    ({"u.r": "y"}, "dotted"),
    ({"u.r": "x", "u.age": 4}, ""),
    ({"first name": "Zoë", "$schema": "v1"}, "list"),
    ({"q": 'say "hi"\n'}, "nested"),
    ({"l": (1, 2)}, "list"),
    ({"l": [2, 1]}, ""),
    ({"l": 1}, ""),
    ({"n": [9, 10]}, ""),
    ({"flags": [1]}, ""),
    ({"kind": "file"}, "large"),
    ({}, " ".join(VALUES)),
]


@pytest.mark.parametrize("place_of_large", [NS, (*NS, "files")])
def test_filters(store, place_of_large):
    store.batch(
        PutOp(place_of_large if key == "large" else NS, key, {**value, "text": "same"})
        for key, value in VALUES.items()
    )
    for wanted, expected in FILTERS:
        for query in (None, "same"):
            found = store.search(NS, query=query, filter=wanted, limit=100)
            assert sorted(keys(found)) == sorted(expected.split()), wanted


@pytest.mark.parametrize(
    "wanted",
    [
        {"n": {"$in": [1]}},
        {"n": {"$gt": 1, "r": 2}},
        {"u": {"r": {"$regex": "x"}}},
        {"$or": [{"n": 1}]},
        {"n": datetime.now()},
        {"n": {"$lt": math.nan}},
        "n=1",
    ],
)
def test_a_filter_that_is_not_understood_raises_even_on_an_empty_store(store, wanted):
    with pytest.raises(ValueError, match=r"operator|JSON cannot|takes a dict"):
        store.search(NS, filter=wanted)


def test_a_filter_comes_before_paging(store):
    store.batch(PutOp(NS, f"{n:03}", {"tenth": n % 10 == 0}) for n in range(300))
    found = store.search(NS, filter={"tenth": True}, limit=3, offset=2)
    assert keys(found) == ["270", "260", "250"]


def test_limits_and_offsets(store):
    store.put(NS, "k", {})
    assert store.search(NS, limit=0) == store.list_namespaces(limit=0) == []
    assert keys(store.search(NS, query="tea", limit=sys.maxsize)) == ["k"]
    assert store.list_namespaces(limit=sys.maxsize) == [NS]
    for wrong in ({"limit": -1}, {"offset": -1}, {"limit": "5"}):
        with pytest.raises(ValueError, match="whole number"):
            store.search(NS, **wrong)
        with pytest.raises(ValueError, match="whole number"):
            store.list_namespaces(**wrong)


def test_a_prefix_matches_whole_labels_literally(store):
    spaces = [("a",), ("a", "b"), ("a", "b", "c"), ("ab",), ("A",), ("a|b",), ("*",), ("a", "%")]
    for namespace in spaces:
        store.put(namespace, "k", {"at": list(namespace)})

    def under(*prefix):
        return sorted(item.namespace for item in store.search(prefix))

    assert under() == sorted(spaces)
    assert under("a") == [("a",), ("a", "%"), ("a", "b"), ("a", "b", "c")]
    assert under("a|b") == [("a|b",)]
    assert under("*") == [("*",)]
    assert under("a", "*") == under("b") == []
    assert all(store.get(n, "k").value == {"at": list(n)} for n in spaces)


def test_listing_namespaces(store):
    deep = tuple("abcdefghijklmnopqrst")
    spaces = [("a", "b", "c"), ("a", "b", "d"), ("a", "x", "c"), ("a-", "b"), ("a",), deep]
    for namespace in [*spaces, ("emptied",), (*deep[:-1], "z")]:
        store.put(namespace, "k", {})
    store.delete(("emptied",), "k")
    store.delete((*deep[:-1], "z"), "k")
    store.get(("read",), "k")
    listed = store.list_namespaces
    assert listed() == sorted(spaces)
    assert listed(limit=2, offset=1) == sorted(spaces)[1:3]
    assert listed(prefix=("a", "*", "c")) == [("a", "b", "c"), deep, ("a", "x", "c")]
    assert listed(prefix=("*", "b"), max_depth=2) == [("a", "b"), ("a-", "b")]
    assert listed(prefix=("a", "*"), max_depth=1) == [("a",)]
    assert listed(suffix=("b", "*")) == [("a", "b", "c"), ("a", "b", "d")]
    assert listed(prefix=("a",), suffix=("c",), max_depth=2) == [("a", "b"), ("a", "x")]
    assert listed(suffix=("*", "*", "*", "*")) == listed(prefix=deep) == listed(suffix=deep)
    assert listed(prefix=deep) == [deep]
    assert listed(prefix="a-") == [("a-", "b")]
    assert store.search((*deep[:-1], "z")) == []
    both = (MatchCondition("prefix", ("a",)), MatchCondition("prefix", ("*", "x")))
    assert store.batch([ListNamespacesOp(both)]) == [[("a", "x", "c")]]


class Colour(str, enum.Enum):  # noqa: UP042
    RED = "red"


def test_values_come_back_as_they_were_put(backend, store):
    same = {"nul": "a\0b", "big": 2**70, "whole": 1.0, "tiny": 5e-324, "": [None, True, {}]}
    large = {"body": noise(1_000_000).hex()}
    store.put(NS, "same", same)
    store.put(NS, "large", large)
    store.put(NS, "alike", MappingProxyType({"pair": (1, 2), Colour.RED: Colour.RED}))
    reader = backend.open()
    assert repr(reader.get(NS, "same").value) == repr(same)
    assert reader.get(NS, "large").value == reader.search(NS)[1].value == large
    assert reader.get(NS, "alike").value == {"pair": [1, 2], "red": "red"}


def test_a_value_that_json_would_change_is_refused(backend):
    store, circle = backend.open(max_value_size=1000), {}
    circle["self"] = circle
    for value, reason in [
        ({"a": {"when": datetime.now()}}, r"datetime, at value\['a'\]\['when'\]"),
        ({"n": math.nan}, "nan"),
        ({"n": [math.inf]}, "inf"),
        ({1: "a"}, "key 1"),
        ({"s": {1}}, "set"),
        ({"b": b"x"}, "bytes"),
        ({"t": "\ud800"}, "surrogate"),
        (circle, "contains itself"),
        ("text", "is a dict"),
        ({"t": "x" * 1000}, "max_value_size"),
    ]:
        with pytest.raises(UsageError, match=reason):
            store.put(NS, "k", value)
    assert everything(store) == {}


def test_no_object_is_shared_with_the_caller(store):
    value = {"list": [1]}
    store.put(NS, "k", value)
    value["list"].append(2)
    store.get(NS, "k").value["list"].append(3)
    store.search(NS)[0].value["list"].append(4)
    assert store.get(NS, "k").value == {"list": [1]}


def test_a_write_is_seen_at_once_by_a_store_that_had_cached_the_namespace(backend, store):
    other = backend.open()
    for n in range(3):
        store.put(NS, "k", {"text": f"w{n}"})
        assert other.get(NS, "k").value == other.search(NS, query="w")[0].value == {"text": f"w{n}"}
    store.put(NS, "unknown to the other", {})
    other.delete(NS, "unknown to the other")
    assert keys(store.search(NS)) == ["k"]


@pytest.mark.parametrize("namespace", [(), [], ("langgraph",), ("langgraph", "a")], ids=str)
async def test_a_batch_refuses_the_namespaces_that_put_refuses(store, namespace):
    ops = [PutOp(NS, "first", {"n": 1}), PutOp(namespace, "k", {"n": 1})]
    with pytest.raises(InvalidNamespaceError, match="Begin it with another"):
        store.batch(ops)
    with pytest.raises(InvalidNamespaceError, match="Begin it with another"):
        await store.abatch(ops)
    assert store.list_namespaces() == []
    assert store.batch([PutOp(namespace, "k", None), GetOp(namespace, "k")]) == [None, None]


async def test_code_that_starts_and_stops_a_sweeper_runs(store):
    assert store.start_ttl_sweeper(sweep_interval_minutes=1).result(timeout=0) is None
    assert store.stop_ttl_sweeper(timeout=1)
    task = await store.start_ttl_sweeper(1)
    assert (type(task), task.done(), await task) == (asyncio.Task, True, None)
    assert await store.stop_ttl_sweeper() is True


def under_tenant(ops):
    return [op._replace(namespace=("tenant", *op.namespace)) for op in ops]


class Tenant(AerospikeStore):
    def batch(self, ops):
        return super().batch(under_tenant(ops))


class TenantTwice(Tenant):
    async def abatch(self, ops):
        return await super().abatch(under_tenant(ops))


@pytest.mark.parametrize("kind", [Tenant, TenantTwice])
async def test_a_subclass_changes_an_async_batch_once(backend, store, kind):
    loops = []

    async def embed(texts):
        loops.append(asyncio.get_running_loop())
        return [[1.0, 0.0] for _ in texts]

    options = {
        "prefix": backend.store_prefix,
        "index": {"dims": 2, "embed": embed},
    }
    async with kind.from_conn_string(backend.url, **options) as subclassed:
        await subclassed.aput(("a",), "k", {"text": "x"})
        assert (await subclassed.aget(("a",), "k")).namespace == ("tenant", "a")
    assert store.list_namespaces() == [("tenant", "a")]
    assert loops == [asyncio.get_running_loop()]


async def test_a_subclass_closes_on_the_loop_after_a_call_was_cancelled():
    reached = asyncio.Event()

    async def embed(texts):
        reached.set()
        await asyncio.Event().wait()

    with Tenant.from_conn_string("embedded://", index={"dims": 2, "embed": embed}) as store:
        call = asyncio.create_task(store.aput(("a",), "k", {"text": "x"}))
        await reached.wait()
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert store.get(("a",), "k") is None
