"""Search by meaning."""

import math
import tracemalloc

import numpy
import pytest
from langgraph.store.base import PutOp, SearchOp

from langgraph_aerospike import UsageError
from langgraph_aerospike.memory import embedder, scan
from tests.support.backend import count_calls, intercept
from tests.support.memories import NS, Words, everything, keys, word_index


def random_index(dims):
    def embed(texts):
        return [numpy.random.default_rng(int(text)).normal(size=dims).tolist() for text in texts]

    return {"dims": dims, "embed": embed, "fields": ["text"]}


def true_best(index, query, numbers):
    wanted, *rows = numpy.array(index["embed"]([query, *numbers]))
    scores = [row @ wanted / numpy.linalg.norm(row) / numpy.linalg.norm(wanted) for row in rows]
    return sorted(zip(scores, map(str, numbers), strict=True), reverse=True)


@pytest.mark.parametrize("cache_size", [0, 2**26])
def test_the_best_are_the_true_best_also_with_a_filter(backend, cache_size, monkeypatch):
    monkeypatch.setattr(scan, "_BLOCK_SIZE", 30_000)
    index = random_index(32)
    writer = backend.open(index=index)
    writer.batch(
        PutOp(("u", str(n // 1000)), str(n), {"text": n, "rare": n % 97 == 0}) for n in range(1500)
    )
    store = backend.open(index=index, cache_size=cache_size)
    for prefix, wanted, numbers in [
        (("u", "0"), None, range(1000)),
        (("u",), None, range(1500)),
        (("u",), {"rare": True}, range(0, 1500, 97)),
    ]:
        found = store.search(prefix, query="9999", filter=wanted)
        scores, names = zip(*true_best(index, 9999, numbers)[:10], strict=True)
        assert keys(found) == list(names)
        assert [item.score for item in found] == pytest.approx(scores, abs=1e-6)


@pytest.mark.full_log
def test_a_search_of_more_than_the_cache_holds_stays_within_it(embedded):
    index, megabyte = random_index(4096), 2**20
    writer = embedded.open(index=index, cache_size=0)
    for start in range(0, 3000, 500):
        writer.batch(PutOp(NS, str(n), {"text": n}) for n in range(start, start + 500))
    assert embedded.stored_bytes() > 40 * megabyte
    store = embedded.open(index=index, cache_size=2 * megabyte)
    tracemalloc.start()
    try:
        assert keys(store.search(NS, query="1234", limit=1)) == ["1234"]
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2.5 * megabyte
    assert peak < 30 * megabyte


def test_pages_hold_every_item_once_and_the_unindexed_come_last(store):
    store.batch(PutOp(NS, f"scored {n}", {"text": f"tea w{n % 7}"}) for n in range(60))
    store.batch(PutOp(NS, f"off {n}", {"text": "tea"}, index=False) for n in range(8))
    store.batch(PutOp((*NS, "below"), f"no field {n}", {}) for n in range(7))
    pages = [store.search(NS, query="tea w1", offset=start) for start in range(0, 90, 10)]
    assert [len(page) for page in pages] == [10] * 7 + [5, 0]
    found = [item for page in pages for item in page]
    assert keys(found) == keys(store.search(NS, query="tea w1", limit=100))
    assert len(set(keys(found))) == 75
    scores = [item.score for item in found]
    assert scores == sorted(scores[:60], reverse=True) + [None] * 15


def test_an_item_with_many_vectors_scores_its_best_and_counts_once(backend):
    store = backend.open(index=word_index(fields=["parts[*].text"]))
    store.put(NS, "many", {"parts": [{"text": "tea " * n + "pot"} for n in range(50)]})
    for key in "abc":
        store.put(NS, key, {"parts": [{"text": f"tea {key} cup"}]})
    found = store.search(NS, query="tea", limit=3)
    assert keys(found) == ["many", "c", "b"]
    assert found[0].score == pytest.approx(49 / math.hypot(49, 1))


def test_vectors_change_with_the_value(store):
    def score():
        return store.search(NS, query="tea")[0].score

    store.put(NS, "other", {})
    for replace, expected in [
        (lambda: store.put(NS, "k", {"text": "tea"}, index=False), None),
        (lambda: store.put(NS, "k", {"no text": "tea"}), None),
        (lambda: store.put(NS, "k", {"text": "dog"}), 0),
        (lambda: store.put(NS, "k", {"text": "tea", "title": "dog"}, index=["title"]), 0),
        (lambda: store.delete(NS, "k"), None),
    ]:
        store.put(NS, "k", {"text": "tea"})
        assert score() == 1
        replace()
        assert score() == expected


def test_each_text_is_embedded_once_and_a_query_as_a_query(store):
    puts = [PutOp(NS, key, {"text": "tea"}) for key in "ab"]
    *_, found = store.batch([*puts, SearchOp(NS, query="tea pot"), SearchOp(NS, query="tea pot")])
    assert keys(found) == ["b", "a"]
    assert (store.embeddings.documents, store.embeddings.queries) == (["tea"], ["tea pot"])


def test_by_default_the_whole_value_is_embedded(backend):
    index = {"dims": 64, "embed": Words()}
    store = backend.open(index=index)
    store.put(NS, "k", {"b": 1, "a": "é"})
    assert store.index_config == index
    assert index["embed"].documents == ['{"a": "é", "b": 1}']


def test_without_a_query_or_an_index_a_search_lists(backend, store):
    store.put(NS, "tea", {"text": "tea"})
    store.put(NS, "dog", {"text": "dog"})
    plain = backend.open(index=None)
    for found in (store.search(NS), store.search(NS, query=""), plain.search(NS, query="tea")):
        assert [(item.key, item.score) for item in found] == [("dog", None), ("tea", None)]


def test_a_zero_vector_scores_zero(store):
    store.put(NS, "tea", {"text": "tea"})
    store.put(NS, "zero", {"text": ""})
    assert [(i.key, i.score) for i in store.search(NS, query="tea")] == [("tea", 1), ("zero", 0)]
    assert [item.score for item in store.search(NS, query=" ")] == [0, 0]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ([[1, math.nan]], "NaN"),
        ([[1, 2, 3]], "3 numbers.*dims=2"),
        ([1, 2], "2 vectors for 1 texts"),
        ([["a", "b"]], "list of numbers"),
    ],
)
def test_a_bad_vector_is_refused_before_any_write(backend, answer, reason):
    store = backend.open(index={"dims": 2, "embed": lambda texts: answer, "fields": ["text"]})
    with pytest.raises(UsageError, match=reason):
        store.batch([PutOp(NS, "plain", {}), PutOp(NS, "k", {"text": "tea"})])
    assert everything(store) == {}


def test_changed_dims_are_named_and_lose_nothing(backend, store):
    store.put(NS, "k", {"text": "tea"})
    changed = backend.open(index=word_index(8))
    with pytest.raises(UsageError, match="dims=64, not 8"):
        changed.search(NS, query="tea")
    with pytest.raises(UsageError, match="dims=64, not 8"):
        changed.put(NS, "new", {"text": "dog"})
    assert everything(changed) == {(NS, "k"): {"text": "tea"}}
    changed.put(NS, "k", {"text": "tea"})
    assert changed.search(NS, query="tea")[0].score == 1


def test_vectors_too_large_for_a_page(backend):
    index = random_index(5000)
    backend.open(index=index).batch(PutOp(NS, str(n), {"text": n}) for n in range(5))
    store = backend.open(index=index)
    assert keys(store.search(NS, query="3")) == [key for _, key in true_best(index, 3, range(5))]
    store.batch(PutOp(NS, str(n), None) for n in range(4))
    assert backend.stored_bytes() < 30_000


async def test_an_async_model_serves_only_async_calls(backend):
    async def embed(texts):
        return Words().embed_documents(texts)

    store = backend.open(index={"dims": 64, "embed": embed, "fields": ["text"]})
    await store.aput(NS, "k", {"text": "tea"})
    assert (await store.asearch(NS, query="tea"))[0].score == 1
    assert store.get(NS, "k")
    with pytest.raises(ValueError, match="async"):
        store.search(NS, query="tea")


def test_a_bad_index_is_refused_at_opening(embedded, monkeypatch):
    for index, reason in [
        ({"embed": Words()}, "dims"),
        ({**word_index(), "text_fields": ["a"]}, "fields"),
        ({**word_index(), "dims": 0}, "whole number"),
        ({**word_index(), "distance_type": "l2"}, "cosine"),
    ]:
        with pytest.raises(UsageError, match=reason):
            embedded.open(index=index)
    monkeypatch.setattr(embedder, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"\[vectors\]"):
        embedded.open()


@pytest.mark.parametrize("query", ["9999", None])
def test_a_long_search_ends_although_writers_keep_replacing_its_pages(backend, monkeypatch, query):
    monkeypatch.setattr(scan, "_BLOCK_SIZE", 1)
    index, count = random_index(1024), 300
    writer, reader = backend.open(index=index), backend.open(index=index, cache_size=0)
    writer.batch(PutOp(NS, str(n), {"text": n, "pad": "x" * 8000}) for n in range(count))
    pages_by_attempt = []

    def rewrite_the_oldest(name, call, arguments):
        if name in ("read", "read_many") and arguments[0].endswith("threads"):
            pages_by_attempt.append(0)
            assert len(pages_by_attempt) < count / 2, "the search began again each time"
        result = call()
        if name == "read_many" and arguments[0].endswith("parts"):
            before = pages_by_attempt[-1]
            pages_by_attempt[-1] += len(arguments[1])
            if before <= 20 < pages_by_attempt[-1]:
                n = len(pages_by_attempt)
                # The deletion folds the log, which replaces the pages that held the old version.
                writer.batch([PutOp(NS, str(n), {"text": n}), PutOp(NS, "absent", None)])
        return result

    intercept(reader, rewrite_the_oldest)
    found = reader.search(NS, query=query, limit=count + 1)
    assert len(pages_by_attempt) > 1
    assert sorted(map(int, keys(found))) == list(range(count))


@pytest.mark.full_log
def test_few_puts_with_a_vector_cost_more_than_one_request(backend):
    store = backend.open(index=random_index(384))
    store.put(NS, "first", {"text": 0})
    calls = count_calls(store)
    for n in range(100):
        store.put(NS, str(n), {"text": n})
    assert calls["swap"] == 100
    assert calls.total() <= 110
