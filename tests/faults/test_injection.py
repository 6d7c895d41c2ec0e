"""A crash before, and after, each engine call of each operation."""

from datetime import timedelta
from itertools import count

import pytest
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from tests.support.backend import Crash, crash_at
from tests.support.graphs import contents, noise, on, put, values_of
from tests.support.invariants import check_invariants

HOUR = timedelta(hours=1)
HEAD = on(checkpoint_id="20")
APPEND = _TranscriptWrite("log", 1, 2, [_TranscriptEntry(2, "m2", noise(9000, 7))])
OPERATIONS = {
    "first put": lambda s: put(s, on("new"), {"v": noise(30_000)}, "1", run_id="r"),
    "put": lambda s: put(s, HEAD, {"v": noise(30_000, 1), "log": APPEND}, "21", run_id="r"),
    "put_writes": lambda s: s.put_writes(
        on(checkpoint_id="11"), [(str(n), noise(3000 * n)) for n in range(4)], "late"
    ),
    "copy_thread": lambda s: s.get_tuple(on("copy")) or s.copy_thread("t", "copy"),
    "prune": lambda s: s.prune(["t"], keep_last=3),
    "delete_for_runs": lambda s: s.delete_for_runs(["late"]),
    "delete_thread": lambda s: s.delete_thread("t"),
    "delete_threads": lambda s: s.delete_threads(older_than=timedelta(0)),
    "sweep": lambda s: s.sweep(),
    "pin": lambda s: s.pin("t"),
    "unpin": lambda s: (s.pin("t"), s.unpin("t")),
    "refresh on read": lambda s: s.get_tuple(on()),
}


@pytest.fixture(params=["embedded", pytest.param("server", marks=pytest.mark.slow_fault)])
def backend(request):
    return request.getfixturevalue(request.param)


def prepare(backend):
    backend.reset()
    saver, config = backend.open(ttl=HOUR), on()
    put(saver, config, {"v": noise(9000, 99)}, "10")
    log = _TranscriptWrite("log", 0, 1, [_TranscriptEntry(1, "m1", "hello")])
    for n in range(10, 21):
        values = {"v": noise(6000, n), "pad": noise(900), **({"log": log} if n == 20 else {})}
        config = put(saver, config, values, str(n), run_id="late" if n > 17 else "early")


def observe(backend):
    """Check the invariants, and read everything with empty caches."""
    check_invariants(backend)
    saver, seen = backend.open(), {}
    for thread in saver.threads():
        found = contents(saver, thread.thread_id)
        assert thread.checkpoints == len(found)
        seen[thread.thread_id] = [
            (c["id"], c["channel_values"], writes) for _, c, _, writes in found
        ]
        if isinstance(
            ref := values_of(saver.get_tuple(on(thread.thread_id))).get("log"), _TranscriptRef
        ):
            assert (
                len(saver.get_transcript(config=on(thread.thread_id), ref=ref).entries) == ref.head
            )
    return seen


def assert_parts_outlive_their_thread(backend):
    def lives(set_name, bins):
        return [(r, r.ttl % 2**32) for r in backend.engine.scan(set_name, bins)]

    threads = {record.key: ttl for record, ttl in lives(backend.layout.maps, ["tip"])}
    assert all(
        ttl >= threads[r.bins["thread"]] for r, ttl in lives(backend.layout.parts, ["thread"])
    )


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_crash_leaves_all_or_nothing_and_a_second_try_finishes(backend, name, cache):
    operation = OPERATIONS[name]
    # A longer TTL than the thread's, so that every write renews its lease first.
    options = {"ttl": {"default_ttl": 24 * HOUR, "refresh_on_read": True}}
    prepare(backend)
    before = observe(backend)
    operation(backend.open(**options))
    after, parts_left = observe(backend), len(backend.parts())
    for moment in count():
        prepare(backend)
        victim = backend.open(**options)
        if cache == "warm":
            # A listing of all threads reads everything, and extends no TTL.
            assert list(victim.list(None))
        crash_at(victim, moment)
        try:
            operation(victim)
        except Crash:
            pass
        else:
            break
        assert observe(backend) in (before, after)
        if moment % 2:
            backend.open().sweep()
            assert_parts_outlive_their_thread(backend)
        operation(backend.open(**options))
        assert observe(backend) == after
        if name.startswith(("delete", "prune", "sweep")):
            assert len(backend.parts()) == parts_left
    assert moment >= 6
