"""Finding the namespaces under a prefix: when that needs the index, and that it misses none."""

import threading
import time
from itertools import count

import pytest
from langgraph.store.base import PutOp

from langgraph_aerospike import SaverError, UnavailableError
from langgraph_aerospike.memory import descendants
from tests.support.backend import count_calls, intercept
from tests.support.memories import NS, keys

BELOW = (*NS, "notes", "2026")


def test_a_repeated_search_of_one_namespace_is_one_read(backend, store):
    store.put(NS, "k", {"text": "tea"})
    store.search(NS)
    backend.open().put(NS, "other", {"text": "dog"})
    calls = count_calls(store)
    store.search(NS)
    assert set(+calls) == {"read"}
    calls.clear()
    assert keys(store.search(NS, query="tea")) == ["k", "other"]
    assert +calls == {"read": 1}


def test_a_first_search_asks_the_index_while_it_fetches_pages(backend, store):
    store.batch(PutOp(NS, str(n), {"text": "tea " * 500}) for n in range(50))
    store.put(BELOW, "below", {"text": "dog"})
    reader, both, waiting = backend.open(), threading.Barrier(2), {"sample", "read_many"}

    def meet(name, call, arguments):
        if name in waiting:
            waiting.remove(name)
            both.wait(timeout=30)
        return call()

    intercept(reader, meet)
    assert keys(reader.search(NS, query="dog", limit=1)) == ["below"]
    assert not waiting


def test_a_search_raises_if_the_index_does_not_answer(backend, store):
    store.put(NS, "k", {})

    def fail(name, call, arguments):
        if name == "sample":
            raise UnavailableError("no answer")
        return call()

    intercept(store, fail)
    for _ in range(2):
        with pytest.raises(UnavailableError, match="no answer"):
            store.search(NS)


def test_a_new_namespace_below_is_seen_at_once(backend, store):
    other = backend.open()
    for _ in range(2):
        store.put(NS, "k", {})
        assert keys(store.search(NS)) == keys(store.search(NS)) == ["k"]
        other.put(BELOW, "below", {})
        assert keys(store.search(NS)) == ["below", "k"]
        # A new incarnation has no mark, although there is a namespace below it.
        other.delete(NS, "k")
        other.put(NS, "k", {})
        assert keys(store.search(NS)) == keys(store.search(NS)) == ["k", "below"]
        other.delete_namespace(NS)


@pytest.mark.parametrize("interrupted", ["creation", "search"])
def test_a_search_and_a_creation_below_can_interleave_in_any_way(backend, interrupted):
    for moment in count():
        backend.reset()
        reader, writer = backend.open(), backend.open()

        def search(reader=reader):
            reader.put(NS, "k", {})
            reader.search(NS)

        def create(writer=writer):
            writer.put(BELOW, "below", {})

        store, outer, inner = (
            (writer, create, search) if interrupted == "creation" else (reader, search, create)
        )
        pending = {moment: inner}

        def interleave(name, call, arguments, pending=pending, calls=count()):  # noqa: B008
            pending.pop(next(calls), lambda: None)()
            return call()

        intercept(store, interleave)
        outer()
        if pending:
            break
        assert sorted(keys(reader.search(NS))) == ["below", "k"], moment
    assert moment >= 4


def test_a_write_to_a_namespace_that_never_stays_ends_at_the_deadline(embedded, monkeypatch):
    store, deleter, announce = embedded.open(timeout=0.2), embedded.open(), descendants.announce
    monkeypatch.setattr(
        descendants, "announce", lambda *given: (announce(*given), deleter.delete_namespace(NS))[0]
    )
    with pytest.raises(SaverError, match="kept being deleted"):
        store.put(NS, "k", {})


def test_a_write_does_not_move_a_namespace_in_the_index(backend, store):
    """The server removes a record's old index entries before it adds the new ones."""
    store.put(NS, "k", {}, ttl=5)
    written = set()

    def note_bins(name, call, arguments):
        written.update(arguments[3] if name == "swap" else ())
        return call()

    intercept(store, note_bins)
    time.sleep(0.1)
    store.put(NS, "other", {})
    store.delete(NS, "k")
    store.put(BELOW, "k", None)
    assert "state" in written
    assert "tags" not in written


def test_a_listing_in_pieces_misses_no_namespace_that_is_written_meanwhile(backend, store):
    spaces = [("users", f"u{n:03}") for n in range(600)]
    store.batch(PutOp(namespace, "k", {}) for namespace in spaces)
    writer, oldest_first = backend.open(), iter(spaces)

    def write_the_oldest(name, call, arguments):
        writer.put(next(oldest_first), "k", {})
        return call()

    intercept(store, write_the_oldest)
    assert store.list_namespaces(prefix=("users",), limit=999) == spaces
    calls = count_calls(reader := backend.open())
    assert reader.list_namespaces(prefix=("*", "u007")) == [("users", "u007")]
    assert keys(reader.search(("users", "u007"))) == ["k"]
    assert calls["found"] == 2


async def test_memories_are_counted_by_namespace(store):
    for labels, key in [(NS, "a"), (NS, "b"), (BELOW, "a"), ((*NS, "emptied"), "a"), (("x",), "a")]:
        store.put(labels, key, {})
    store.delete((*NS, "emptied"), "a")
    assert store.count_memories(NS) == {NS: 2, BELOW: 1}
    assert await store.acount_memories() == {NS: 2, BELOW: 1, ("x",): 1}
