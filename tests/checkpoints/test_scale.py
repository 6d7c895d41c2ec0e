"""Searches read about what they return, and large values have no cliff."""

import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from langchain_core.messages import HumanMessage

from langgraph_aerospike.storage import garbage
from tests.support.backend import count_calls, intercept, size_of
from tests.support.graphs import chat, noise, on, put, say

pytestmark = pytest.mark.full_log

THREADS = 3000


def ids(threads):
    return [int(thread.thread_id) for thread in threads]


def test_a_page_of_threads_reads_a_bounded_number_of_records(backend, monkeypatch):
    saver, start = backend.open(), time.time() - THREADS - 60
    with monkeypatch.context() as patch:
        for n in range(THREADS):
            clock = SimpleNamespace(time=lambda n=n: start + n, monotonic=time.monotonic)
            for module in ("checkpoints.thread", "storage.transaction"):
                patch.setattr(f"langgraph_aerospike.{module}.time", clock)
            put(saver, on(n), tenant=f"t{n % 2}", user_id=f"c{n % 300}")
    calls, newest = count_calls(saver), range(THREADS - 1, -1, -1)
    middle = datetime.fromtimestamp(start + 1000.5, UTC)
    for search, expected in [
        ({}, newest),
        ({"until": middle}, range(1000, -1, -1)),
        ({"filter": {"tenant": "t1"}}, newest[::2]),
        ({"filter": {"tenant": "t1", "user_id": "c299"}}, newest[::300]),
        ({"filter": {"user_id": "c299", "tenant": "t1"}}, newest[::300]),
        ({"filter": {"tenant": "t0", "user_id": "c299"}}, []),
    ]:
        calls.clear()
        assert ids(saver.threads(**search, limit=20)) == list(expected[:20])
        assert (calls["found"] <= 400, calls["scan"]) == (True, 0)
    everything = saver.threads()
    assert ids(everything) == list(newest)
    for search, step in [({}, 1), ({"filter": {"tenant": "t1"}, "forks": False}, 2)]:
        calls.clear()
        page = saver.threads(**search, after=everything[1999], limit=20)
        assert (page, calls["found"] <= 400) == (everything[2000::step][:20], True)

    calls.clear()
    (first,) = saver.list(None, limit=1)
    assert (first.config["configurable"]["thread_id"], calls["found"] <= 400) == ("0", True)
    for batch in range(2):
        calls.clear()
        cutoff = datetime.fromtimestamp(start + 50 * batch + 49.5, UTC)
        assert len(saver.delete_threads(older_than=cutoff).threads) == 50
        # The second round does not read the first one's tombstones.
        assert (calls["found"], calls["scan"]) == (50, 0)


def test_a_page_does_not_read_a_whole_burst_of_writes_that_has_just_ended(saver, monkeypatch):
    start = time.time()
    with monkeypatch.context() as patch:
        for n in range(800):
            patch.setattr(time, "time", lambda n=n: start + n / 1000)
            put(saver, on(n))
        patch.setattr(time, "time", lambda: start + 1.2)
        calls = count_calls(saver)
        assert ids(saver.threads(limit=20)) == list(range(799, 779, -1))
    assert calls["found"] <= 400


def test_threads_written_in_one_instant_are_all_found(saver, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time() - 5: now)  # noqa: B008
        for n in range(150):
            put(saver, on(f"{n:03}"))
    assert ids(saver.threads(limit=5)) == list(range(5))


def test_a_thread_that_is_written_during_a_search_is_not_missed(backend, monkeypatch):
    saver, other, clock = backend.open(), backend.open(), time.time
    with monkeypatch.context() as patch:
        for n in range(100):
            patch.setattr(time, "time", lambda n=n: clock() - 200 + n)
            put(other, on(n))
    pieces = []

    def write_after_the_first_piece(name, call, arguments):
        result = call()
        if name == "sample" and arguments[-1] > 1 and result[1] and not pieces:
            pieces.append(put(other, on(85)))
        return result

    intercept(saver, write_after_the_first_piece)
    assert ids(saver.threads(limit=20)) == [85, *range(99, 85, -1), *range(84, 79, -1)]


def test_a_thread_that_a_commit_has_out_of_the_index_is_still_found(backend, monkeypatch):
    def during_a_commit():
        """The server takes a bin's old values out of the index before it adds the new ones."""
        saver, key = backend.open(), backend.layout.map_key("t")
        put(saver, on(), user_id="c1")
        tags = backend.records(backend.layout.maps)[key]["tags"]
        backend.overwrite(backend.layout.maps, key, tags=[0])

        def finish_after_one_query(name, call, arguments):
            result = call()
            if name == "sample" and any(
                tag in arguments[1] for tag in tags if arguments[0].bin == "tags"
            ):
                backend.overwrite(backend.layout.maps, key, tags=tags)
            return result

        intercept(saver, finish_after_one_query)
        return saver

    monkeypatch.setattr(time, "time", lambda now=time.time(): now)  # noqa: B008
    assert len(list((saver := during_a_commit()).list(None))) == 1
    assert len(saver.threads(filter={"user_id": "c1"})) == 1
    assert during_a_commit().delete_threads(filter={"user_id": "c1"}).threads == ["t"]


def test_a_sweep_of_more_threads_than_it_holds_at_once(backend, monkeypatch):
    saver = backend.open()
    for n in range(12):
        for value in (noise(30_000, n), 0):
            put(saver, on(n), {"v": value}, checkpoint_id="1")
    monkeypatch.setattr(garbage, "_KEYS_A_SCAN", 2)
    assert saver.sweep().records > 12
    assert backend.parts() == {}


def test_a_text_turn_beside_eight_images_moves_little_and_an_image_is_stored_once(backend):
    saver, moved = backend.open(), []
    graph = chat(saver)

    def send_image(number):
        photo = HumanMessage("a photo", additional_kwargs={"image": noise(2_000_000, number)})
        graph.invoke({"messages": [photo]}, on())

    def meter(name, call, arguments):
        result = call()
        if name == "write_many":
            moved.extend(map(size_of, arguments[1].values()))
        elif name == "swap":
            moved.extend(map(size_of, arguments[3:5]))
        elif name in ("read", "read_many"):
            moved.extend(map(size_of, [result.bins] if name == "read" else result))
        return result

    for number in range(8):
        send_image(number)
    assert backend.stored_bytes() < 1.1 * 16_000_000
    intercept(saver, meter)
    for number in range(3):
        moved.clear()
        assert len(say(graph, on(), "and some text")) == 18 + 2 * number
        assert sum(moved) < 300_000
    before = backend.stored_bytes()
    send_image(8)
    assert backend.stored_bytes() - before < 1.15 * 2_000_000
