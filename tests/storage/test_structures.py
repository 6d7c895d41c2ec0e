"""Properties of the tree and the chunker, against plain references."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langgraph_aerospike.storage.records import chunks, tree
from langgraph_aerospike.storage.records.format import PAGE, Value, decode
from tests.support.graphs import noise


class PagesInMemory(dict):
    def page(self, name):
        return decode(PAGE, self[name])

    def has_cached(self, name):
        return False

    def pages(self, names):
        return {name: self.page(name) for name in names}


@pytest.mark.parametrize("appending", [0, 0.9, 1])
def test_the_tree_is_an_ordered_map_that_leaks_no_page(appending):
    rng = random.Random(appending)
    pages, root, model = PagesInMemory(), (), {}
    for batch in range(400):
        starts = [batch if rng.random() < appending else rng.randrange(400) for _ in range(8)]
        log = {b"%0200d%d" % (start, rng.randrange(9)): rng.randbytes(900) for start in starts}
        model |= log
        current = tree.Tree(pages, root, log)
        low, high = sorted(b"%0200d" % rng.randrange(401) for _ in range(2))
        expected = sorted(((k, v) for k, v in model.items() if low <= k < high), reverse=True)
        spans = (zip(*span, strict=True) for span in current.spans(low, high))
        assert [pair for span in spans for pair in reversed([*span])] == expected
        assert all(current.get(key) == model.get(key) for key in (low + b"1", high + b"2", *log))
        fold = tree.Fold(pages, root, log)
        pages.update(fold.added)
        for name in fold.replaced:
            del pages[name]
        root = fold.root
    level, reachable = list(root), 0
    while level:
        reachable += len(level)
        level = [child for parent in level for child in pages.page(parent.name).children]
    assert reachable == len(pages)
    assert root[0].height >= 2
    assert len(root) < 20


class ChunksInMemory(dict):
    def chunks(self, names, total_size=0):
        return {name: self[name] for name in names}

    cached_chunks = chunks


@pytest.mark.parametrize("loose", [False, True])
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9000), st.integers(0, 3000)), max_size=8))
def test_a_new_version_is_whole_and_keeps_the_chunks_around_its_edit(loose, edits):
    data, parts, value = noise(60_000), ChunksInMemory(), Value("bytes", b"")
    for seed, (place, added, removed) in enumerate([(1, 0, 0), (1, 5000, 0), *edits]):
        at = int(place * len(data))
        data = data[:at] + noise(added, seed + 1) + data[at + removed :]
        earlier = chunks.reusable(parts, value)
        value, cut = chunks.pack(Value("bytes", data), earlier, loose=loose)
        parts.update((name, bytes(chunk)) for name, chunk in cut.items())
        assert chunks.load(parts, [value]) == {value: data}
        assert {name for name, chunk in earlier.items() if chunk in data[16:]} <= cut.keys()


def test_a_value_that_grows_at_its_end_is_cut_alike_with_and_without_a_cache():
    parts, value = ChunksInMemory(), Value("bytes", b"")
    for size in range(5000, 200_000, 1700):
        whole = Value("bytes", noise(200_000)[:size])
        value, cut = chunks.pack(whole, chunks.reusable(parts, value))
        parts.update((name, bytes(chunk)) for name, chunk in cut.items())
        assert value == chunks.pack(whole, {})[0]


def test_small_additions_at_the_front_do_not_leave_a_chunk_each():
    data, parts, value = noise(20_000), ChunksInMemory(), Value("bytes", b"")
    for seed in range(1, 500):
        data = noise(50, seed) + data
        value, cut = chunks.pack(Value("bytes", data), chunks.reusable(parts, value))
        parts.update((name, bytes(chunk)) for name, chunk in cut.items())
    assert len(cut) < len(data) / 1500
