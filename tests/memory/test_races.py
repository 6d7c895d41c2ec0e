"""Another writer changes a memory, and changes it back, while a call is reading it."""

import pytest
from langgraph.store.base import PutOp

from langgraph_aerospike import UnreadableError
from langgraph_aerospike.storage.records import shelf
from tests.support.backend import intercept
from tests.support.graphs import noise
from tests.support.memories import NS

LARGE = {"text": "tea", "body": noise(50_000).hex()}
each_read = pytest.mark.parametrize(
    "read", [lambda s: s.get(NS, "k"), lambda s: s.search(NS)[0]], ids=["get", "search"]
)


def change_and_restore(store, is_wanted, rival, value):
    """Have the memory be another during each of the store's next three such engine calls."""
    others = [{"text": "coffee", "body": noise(50_000, n).hex()} for n in (1, 2, 3)]

    def hook(name, call, arguments):
        if not (others and is_wanted(name, arguments)):
            return call()
        rival.put(NS, "k", others.pop())
        result = call()
        rival.put(NS, "k", value)
        return result

    intercept(store, hook)
    return others


@each_read
def test_chunks_that_are_freed_again_and_again_are_not_taken_for_lost(backend, store, read):
    rival = backend.open()
    rival.put(NS, "k", LARGE)
    left = change_and_restore(store, lambda _, on: backend.layout.parts in on, rival, LARGE)
    assert (read(store).value, left) == (LARGE, [])


def test_a_vector_that_is_replaced_again_and_again_is_not_taken_for_lost(backend, store):
    def reads_the_shelf(name, arguments):
        return name == "read" and shelf.ALL_BINS[0] in arguments[-1]

    rival = backend.open()
    # Enough for pages, which a deletion has to write anew, with the shelf's vectors.
    rival.batch([PutOp(NS, str(n), {"text": noise(600, n).hex()}) for n in range(200)])
    rival.put(NS, "k", {"text": "tea"})
    left = change_and_restore(store, reads_the_shelf, rival, {"text": "tea"})
    store.delete(NS, "0")
    assert (left, rival.get(NS, "0")) == ([], None)
    assert rival.search(NS, query="tea")[0].key == "k"


@each_read
def test_a_lost_chunk_is_reported_although_another_writer_never_rests(backend, store, read):
    def write_first(name, call, arguments):
        rival.put(NS, "other", {"text": "coffee"})
        return call()

    rival = backend.open()
    rival.put(NS, "k", LARGE)
    backend.engine.remove_many(backend.layout.parts, list(backend.parts()))
    intercept(store, write_first)
    with pytest.raises(UnreadableError, match=r"namespace 'users\.c100': its part \w+ is missing"):
        read(store)
    rival.delete_namespace(NS)
