"""Commits that are slow, that keep losing, or whose answer is lost. These run on both engines."""

import time
from datetime import timedelta

import pytest

from langgraph_aerospike.compat import TranscriptEntry, TranscriptWrite
from tests.support.backend import before_next, intercept, lose_answer
from tests.support.graphs import contents, noise, on, put, put_chain, values_of


@pytest.mark.parametrize("overtaken", [False, True])
@pytest.mark.parametrize("arrives", [False, True])
@pytest.mark.parametrize("request_name", ["swap", "write_many"])
def test_a_write_whose_answer_is_lost_lands_once(backend, request_name, arrives, overtaken):
    saver, other = backend.open(), backend.open()
    first = put(saver, on(), {"log": TranscriptWrite("log", 0, 0)}, "1")
    # Enough entries to fold the log, so that there are pages which must not be taken back.
    entries = [TranscriptEntry(n, f"m{n}", noise(900 * n, n)) for n in range(1, 9)]
    if overtaken:
        before_next(saver, "read", lambda: other.put_writes(first, [("n", 1)], "task"))
    lost = lose_answer(saver, request_name, arrives=arrives)
    put(saver, first, {"log": TranscriptWrite("log", 0, 8, entries)}, "2")
    assert not lost
    reader = backend.open()
    assert reader.threads()[0].checkpoints == len(contents(reader)) == 2
    ref = values_of(reader.get_tuple(on()))["log"]
    assert reader.get_transcript(config=on(), ref=ref).entries == entries


def test_a_copy_whose_answer_is_lost_is_no_conflict_with_itself(backend):
    saver, other = backend.open(), backend.open()
    put(other, on())
    lose_answer(saver, "swap", meanwhile=lambda: put(other, on("copy")))
    saver.copy_thread("t", "copy")
    assert len(contents(other, "copy")) == 2


def test_a_deletion_whose_answer_is_lost_is_reported_and_finished(backend):
    saver, other = backend.open(), backend.open()
    put(other, on(), {"v": noise(30_000)}, user_id="c1")
    lose_answer(saver, "swap", meanwhile=other.sweep)
    assert saver.delete_threads(filter={"user_id": "c1"}).threads == ["t"]
    assert (other.get_tuple(on()), backend.parts()) == (None, {})


def test_a_commit_that_stalls_does_not_make_the_thread_outlive_its_parts(backend, monkeypatch):
    hour, clock = 3600, time.time
    saver = backend.open(ttl=timedelta(seconds=hour))
    first = put(saver, on(), {"v": noise(30_000)})
    monkeypatch.setattr(time, "time", lambda: clock() + 0.7 * hour)
    put(saver, first)
    # The lease of two hours still suits when the commit is staged. By its swap, too little is left.
    stall = before_next(
        saver, "write_many", lambda: monkeypatch.setattr(time, "time", lambda: clock() + 1.2 * hour)
    )
    put(saver, first, {"v": noise(30_000, 1)})
    assert not stall
    assert backend.thread().header.lease >= time.time() + hour


def test_a_writer_that_always_loses_gets_its_turn(backend):
    slow, busy = backend.open(timeout=5), backend.open()
    configs, attempts = put_chain(busy, on(), 5), []

    def overtake(name, call, arguments):
        if name == "swap":
            (bins,) = backend.records(backend.layout.maps).values()
            attempts.append("hold" in bins)
            # This stands for a run that commits at every chance, unless it is asked to wait.
            if "hold" not in bins:
                configs.append(put(busy, configs[-1]))
        return call()

    intercept(slow, overtake)
    assert slow.prune(["t"]).checkpoints == len(configs) - 1
    assert (attempts[0], attempts[-1]) == (False, True)


def test_a_writer_does_not_wait_for_its_own_priority(backend):
    saver, calls = backend.open(), []
    first = put(saver, on())

    def refuse_six_swaps(name, call, arguments):
        calls.append(name)
        return False if name == "swap" and calls.count("swap") <= 6 else call()

    intercept(saver, refuse_six_swaps)
    put(saver, first)
    assert calls.count("overwrite") >= 3
    # One before and one after each request, and no polling.
    assert calls.count("read") <= 2 * calls.count("swap")


def test_a_writer_waits_for_one_that_has_priority(backend):
    saver, other = backend.open(), backend.open()
    first = put(saver, on(), checkpoint_id="1")
    key, reads = backend.layout.map_key("t"), []

    def end_priority_at_the_third_look(name, call, arguments):
        reads.extend([name] if name == "read" else [])
        if name == "read" and len(reads) == 3:
            backend.engine.overwrite(backend.layout.maps, key, {"tip": 9, "hold": None})
        return call()

    backend.engine.overwrite(backend.layout.maps, key, {"tip": 7, "hold": 60_000})
    intercept(saver, end_priority_at_the_third_look)
    put(saver, first, checkpoint_id="2")
    assert (len(reads), len(contents(other))) == (3, 2)
