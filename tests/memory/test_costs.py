"""What the store's calls cost on a worker that is new to a namespace, and among very many."""

import random

import pytest
from langgraph.store.base import PutOp

from langgraph_aerospike import UnreadableError
from langgraph_aerospike.storage import orders
from tests.support.backend import before_next, count_calls, intercept, size_of
from tests.support.keys import KEY
from tests.support.memories import keys, word_index

pytestmark = pytest.mark.full_log

DIMS = 384
USER = ("users", "c1", "memories")


def memory(n):
    return {"text": f"word{n} says that the customer prefers deliveries after six, at the door"}


def fill(store, namespace, count=50):
    for n in range(count):
        store.put(namespace, f"m{n}", memory(n))


def traffic(store):
    """Return a live list of the bytes that each request moved."""
    sizes = []

    def hook(name, call, arguments):
        result = call()
        records = result[0] if name == "sample" else result if name == "read_many" else [result]
        moved = [*arguments[3:5]] if name == "swap" else [r.bins for r in records if r]
        sizes.append(sum(map(size_of, moved)))
        return result

    intercept(store, hook)
    return sizes


@pytest.mark.parametrize("options", [{}, {"encryption_keys": [KEY]}], ids=["plain", "encrypted"])
def test_cold_calls_on_one_users_memories(backend, options):
    writer = backend.open(index=word_index(DIMS), **options)
    fill(writer, USER)
    fill(writer, other := ("users", "c2", "memories"), 1)

    def cost(call):
        store = backend.open(index=word_index(DIMS), **options)
        store.search(other)
        sizes = traffic(store)
        return call(store), len(sizes), sum(sizes)

    found, requests, moved = cost(lambda store: store.get(USER, "m3"))
    assert (found.value, requests) == (memory(3), 1)
    assert moved < 10 * 4 * DIMS
    for prefix, most in ((USER, 2), (USER[:2], 3)):
        found, requests, _ = cost(lambda store, at=prefix: store.search(at, query="word7", limit=1))
        assert (keys(found), requests) == (["m7"], most)
    # Once it has seen how another user's namespaces are named, the two requests overlap.
    store = backend.open(index=word_index(DIMS), **options)
    store.search(other[:2])
    sizes = traffic(store)
    assert (keys(store.search(USER[:2], query="word7", limit=1)), len(sizes)) == (["m7"], 2)
    for key in ("m3", "new"):
        _, requests, moved = cost(lambda store, key=key: store.put(USER, key, memory(99)))
        assert requests == 2
        assert moved < 16 * 1024


def test_a_namespace_stays_whole_through_edits_and_deletions(embedded):
    store = embedded.open(index=word_index(DIMS))
    fill(store, USER)
    sizes = traffic(store)
    for n in range(400):
        store.put(USER, f"m{n % 50}", memory(n))
        if n % 150 == 149:
            store.delete(USER, "m0")
    assert len(sizes) == 402
    assert max(sizes) < 32 * 1024
    assert embedded.parts() == {}
    assert keys(embedded.open(index=word_index(DIMS)).search(USER, query="word399"))[0] == "m49"


def test_a_namespace_that_outgrows_its_record_keeps_every_vector(backend):
    for start in range(0, 200, 20):
        # Each worker has read none of the vectors that its puts move into pages.
        backend.open(index=word_index(DIMS)).batch(
            PutOp(USER, f"m{n}", {"text": f"word{n} other{n}"}) for n in range(start, start + 20)
        )
    assert backend.parts()
    store = backend.open(index=word_index(DIMS))
    for n in range(0, 200, 7):
        found = store.search(USER, query=f"word{n} other{n}", limit=3)
        assert f"m{n}" in [item.key for item in found if item.score > 0.999]


def test_a_vector_that_is_replaced_between_two_requests_is_not_taken_for_the_old(backend, store):
    store.put(USER, "k", {"text": "tea"})
    reader = backend.open()
    for _ in range(2):
        reader.search(USER, query="tea")
    store.put(USER, "k", {"text": "dog"})
    done = []

    def replace_before_the_shelf_is_read(name, call, arguments):
        if name == "read" and "s0" in arguments[2] and not done:
            done.append(store.put(USER, "k", {"text": "cat"}))
        return call()

    intercept(reader, replace_before_the_shelf_is_read)
    (found,) = reader.search(USER, query="cat")
    assert done
    assert (found.value, round(found.score, 3)) == ({"text": "cat"}, 1)


@pytest.mark.parametrize("arrives", ["new", "rekeyed"])
def test_a_worker_that_has_searched_still_notices_a_key_that_it_lacks(backend, store, arrives):
    store.put(USER, "k", {})
    assert keys(store.search(("users",))) == ["k"]
    keyed = backend.open(encryption_keys=[KEY, None])
    keyed.put(("users", "c2"), "k", {}) if arrives == "new" else keyed.rekey()
    for call in (lambda: store.search(("users",)), store.list_namespaces):
        with pytest.raises(UnreadableError, match="encryption_keys"):
            call()


def many(count):
    """Names with long common starts, of which some end where others go on."""
    rng, stem = random.Random(1), "tenant-" + "0" * 30
    odd = [("a",), ("a", "b"), ("a-b",), ("a b",), ("abc",), ("abcd",), ("é",), ("\x01",), (stem,)]
    users = [(stem, f"u{rng.randrange(10**6)}", "memories") for _ in range(count)]
    alike = [("z" * 70, f"{n}") for n in range(80)]
    return list(dict.fromkeys(odd + users + alike))


def test_a_page_among_many_namespaces_reads_few_of_them(backend, store, monkeypatch):
    # The writes all come within a moment, and time is not to decide what is counted.
    monkeypatch.setattr("langgraph_aerospike.storage.records.index_values.STILL_SECONDS", 0)
    monkeypatch.setattr(orders, "STILL_SECONDS", 1000)
    spaces = many(1500)
    for start in range(0, len(spaces), 50):
        store.batch(PutOp(namespace, "k", {}) for namespace in spaces[start : start + 50])
    store.put(spaces[20], "later", {})
    in_order, newest = sorted(spaces), store.search((), limit=10**6)
    assert len(newest) == len(spaces) + 1
    tops, stem = sorted({labels[:1] for labels in spaces}), spaces[20][:1]
    below = [labels for labels in in_order if labels[:1] == stem]
    calls = count_calls(reader := backend.open())
    for call, expected in [
        (lambda: reader.search(()), newest[:10]),
        (
            lambda: reader.search(stem, offset=5),
            [m for m in newest if m.namespace[:1] == stem][5:15],
        ),
        (lambda: reader.list_namespaces(limit=20), in_order[:20]),
        (lambda: reader.list_namespaces(prefix=stem, limit=10, offset=10), below[10:20]),
        (lambda: reader.list_namespaces(max_depth=1, limit=20), tops),
    ]:
        calls.clear()
        assert call() == expected
        assert calls["found"] < len(spaces) / 3
    assert reader.list_namespaces(limit=10**6) == in_order
    assert reader.list_namespaces(suffix=("memories",), limit=3) == below[1:4]
    assert reader.list_namespaces(max_depth=0) == [()]


@pytest.mark.parametrize("still", [1000, 0], ids=["second look", "scan"])
def test_a_page_has_a_namespace_that_a_query_missed_while_it_moved(backend, monkeypatch, still):
    monkeypatch.setattr(orders, "STILL_SECONDS", still)
    store = backend.open()
    store.batch(PutOp(("users", f"u{n}"), "k", {}) for n in range(80))
    store.put(USER, "newest", {})
    key, hidden = backend.layout.map_key(".".join(USER)), [True]
    before_next(store, "scan", hidden.clear)

    def hide_from_the_first_look(name, call, arguments):
        result = call()
        if name == "sample" and arguments[0].bin == "horizon" and hidden and result[1]:
            if (kept := [r for r in result[0] if r.key != key]) != result[0]:
                hidden.clear()
            return kept, True
        return result

    intercept(store, hide_from_the_first_look)
    assert keys(store.search(("users",), limit=1)) == ["newest"]
    assert not hidden
