"""A thread expires as one, or not at all. These tests wait on the clock, and time nothing."""

import time
from datetime import timedelta

import pytest

from langgraph_aerospike import NotFoundError
from langgraph_aerospike.engines.protocol import FOREVER
from langgraph_aerospike.storage.records.format import NEVER
from tests.support.backend import before_next, count_calls
from tests.support.graphs import (
    CHANNELS,
    chat,
    counter,
    exchange,
    noise,
    on,
    prose,
    put,
    put_chain,
    say,
    transcript_of,
    values_of,
)

TTL = 2
BRIEF = {"default_ttl": TTL / 60}
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
CARGO = {"cargo": noise(100_000)}


def lifetimes(backend):
    """Return the seconds left to the one thread record, and the range of those of its parts."""
    (thread,) = (record.ttl for record in backend.engine.scan(backend.layout.maps, ["format"]))
    parts = [record.ttl for record in backend.engine.scan(backend.layout.parts, ["format"])]
    return thread, min(parts), max(parts)


def assert_lives_for(backend, ttl):
    thread, shortest, longest = lifetimes(backend)
    if ttl is None:
        assert thread == shortest == longest == FOREVER
    else:
        seconds = ttl.total_seconds()
        assert seconds - 60 < thread <= seconds + 1 <= shortest <= longest <= 2 * seconds + 1


def test_active_threads_keep_every_part_and_idle_ones_vanish(backend):
    saver = backend.open(ttl=BRIEF)
    sliding = backend.open(ttl={**BRIEF, "refresh_on_read": True})
    for thread_id in ("idle", "read", "glanced at", "pinned"):
        put(saver, on(thread_id), CARGO, run_id="run")
    saver.pin("pinned")
    counting, texts = counter(saver), []
    counting.invoke({"n": 0, "until": 1, **CARGO}, on("constant"))
    end = time.monotonic() + 3 * TTL + 1
    while time.monotonic() < end:
        texts.append(prose(5000, len(texts)))
        for kind in CHANNELS:
            say(chat(saver, kind), on(kind), texts[-1])
        counting.invoke({}, on("constant"))
        assert sliding.get_tuple(on("read"))
        saver.get_tuple(on("glanced at"))
        time.sleep(0.15)

    reader = backend.open()
    assert {t.thread_id for t in reader.threads()} == {*CHANNELS, "constant", "read", "pinned"}
    for kind in CHANNELS:
        assert transcript_of(chat(reader, kind), on(kind)) == exchange(*texts)
        assert len(list(reader.list(on(kind)))) == 3 * len(texts)
    for thread_id in ("constant", "read", "pinned"):
        assert values_of(reader.get_tuple(on(thread_id)))["cargo"] == CARGO["cargo"]

    reader.unpin("pinned")
    by_id = reader.get_tuple(on("constant")).config
    time.sleep(TTL + 1)
    for anyone in (saver, sliding, reader):
        assert (anyone.get_tuple(by_id), list(anyone.list(None)), anyone.threads()) == (
            None,
            [],
            [],
        )
    time.sleep(TTL + 0.1)
    assert backend.all_records() == []
    assert say(chat(saver, "delta"), on("delta"), "again") == exchange("again")


def test_the_last_writers_ttl_holds_for_the_whole_thread(backend):
    config = on()
    for n, ttl in enumerate([HOUR, None, DAY, HOUR, DAY, None]):
        config = put_chain(
            backend.open(ttl=ttl), put(backend.open(ttl=ttl), config, {"v": noise(9000, n)}), 15
        )[-1]
        assert_lives_for(backend, ttl)


def test_upkeep_and_reads_leave_the_expiry_alone(backend):
    writer, other = backend.open(ttl=DAY), backend.open()
    put_chain(writer, put(writer, on(), CARGO, run_id="first"), 60)
    other.delete_for_runs(["first"])
    other.prune(["t"], keep_last=40)
    other.sweep()
    assert backend.open(ttl={"default_ttl": 60, "refresh_on_read": True}).get_tuple(on())
    assert_lives_for(backend, DAY)


def test_a_read_extends_all_of_a_thread_but_never_makes_one_expire(backend):
    reader = backend.open(ttl={"default_ttl": DAY, "refresh_on_read": True})
    assert reader.get_tuple(on()) is None
    assert backend.all_records() == []
    put(backend.open(ttl=HOUR), on(), CARGO)
    assert list(reader.list(on()))
    assert_lives_for(backend, DAY)
    put(backend.open(), on())
    assert reader.get_tuple(on())
    assert_lives_for(backend, None)


def test_a_pinned_thread_stays_pinned_under_writes(backend):
    saver, operator = backend.open(ttl=HOUR), backend.open()
    put(saver, on(), CARGO)
    operator.pin("t")
    put(saver, on(), {"v": noise(9000)})
    assert_lives_for(backend, None)
    assert [(t.pinned, t.expires_at) for t in operator.threads()] == [(True, None)]
    operator.unpin("t")
    assert_lives_for(backend, HOUR)
    with pytest.raises(NotFoundError, match="no thread 'other'"):
        operator.pin("other")


def test_a_renewal_that_is_overtaken_shortens_nothing(backend):
    slow, permanent = backend.open(ttl=DAY), backend.open()
    put(backend.open(ttl=HOUR), on(), CARGO)

    class Crash(BaseException):
        pass

    def crash():
        raise Crash

    before_next(
        slow, "write_many", lambda: (put(permanent, on()), before_next(slow, "read", crash))
    )
    with pytest.raises(Crash):
        put(slow, on())
    assert_lives_for(backend, None)


def test_a_step_does_not_touch_the_rest_of_the_thread(backend):
    saver = backend.open(ttl=HOUR)
    config = put(saver, on(), CARGO)
    calls = count_calls(saver)
    put(saver, config)
    assert calls == {"swap": 1}


def test_a_tombstone_outlives_every_copy_of_its_thread(backend):
    saver = backend.open(ttl=timedelta(hours=1))
    for thread_id in ("plain", "once pinned"):
        put(saver, on(thread_id))
    saver.pin("once pinned")
    saver.unpin("once pinned")
    saver.prune(["plain", "once pinned"], strategy="delete")
    assert backend.thread("plain").expires <= time.time() + 3601
    assert backend.thread("once pinned").expires == NEVER
