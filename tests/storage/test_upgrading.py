"""A thread in format 1 is read where it lies, and its next commit brings it to this format."""

from datetime import timedelta
from itertools import count

import pytest
from langgraph.types import Command

from langgraph_aerospike.storage.records.format import FORMAT
from tests.support.backend import Crash, before_next, crash_at, intercept
from tests.support.graphs import contents, nested_approval, noise, on, put
from tests.support.invariants import check_invariants
from tests.support.keys import KEY
from tests.support.samples import restore_sample, sample_place

NEWEST_FIRST = ["long", "paused", "script", "delta", "chat"]
WITH_AND_WITHOUT_KEYS = pytest.mark.parametrize("keys", [None, [KEY, None]], ids=["plain", "keys"])


@pytest.fixture
def place(backend):
    with sample_place(backend.url, 1) as place:
        yield place
        check_invariants(place)


def format_of(place, thread_id):
    return place.records(place.layout.maps)[place.layout.map_key(thread_id)]["format"]


def ids(threads):
    return [thread.thread_id for thread in threads]


def test_reading_changes_nothing_and_rekey_leaves_no_older_record(place):
    saver, records, parts = place.open(), place.records(place.layout.maps), place.parts()
    before = [(info, contents(saver, info.thread_id)) for info in saver.threads()]
    assert place.records(place.layout.maps) == records
    assert (saver.rekey(), saver.rekey()) == (len(NEWEST_FIRST), 0)
    # The first release refuses a record whose format is above 1.
    assert {format_of(place, thread_id) for thread_id in NEWEST_FIRST} == {FORMAT}
    assert place.parts().keys().isdisjoint(parts)
    assert place.records(place.layout.parts).keys() >= parts.keys()
    saver = place.open()
    assert [(info, contents(saver, info.thread_id)) for info in saver.threads()] == before
    assert saver.sweep().records == 0


@WITH_AND_WITHOUT_KEYS
@pytest.mark.parametrize("moment", range(4))
def test_a_run_goes_on_when_another_worker_upgrades_its_thread(place, keys, moment):
    saver, other = place.open(encryption_keys=keys), place.open(encryption_keys=keys)
    calls = count()

    def hook(name, call, arguments):
        if next(calls) == moment:
            other.rekey()
        return call()

    intercept(saver, hook)
    resumed = nested_approval(saver).invoke(Command(resume="yes"), on("paused"))
    assert resumed["log"] == ["prepare", "draft", "yes", "finish"]
    assert nested_approval(other).get_state(on("paused")).values == resumed
    assert format_of(place, "long") == FORMAT


@WITH_AND_WITHOUT_KEYS
def test_a_crash_during_the_upgrade_leaves_the_thread_whole(place, keys):
    def upgrade(saver):
        put(saver, head, {"cargo": noise(30_000)}, "z")

    def observe():
        saver = place.open(encryption_keys=keys)
        assert ids(saver.threads(filter={"user_id": "c100"})) == ["chat"]
        return [(c["id"], c["channel_values"]) for _, c, _, _ in contents(saver, "chat")]

    head, before, formats = place.open().get_tuple(on("chat")).config, observe(), set()
    after = [("z", {"cargo": noise(30_000)}), *before]
    for moment in count():
        restore_sample(place, 1)
        crash_at(victim := place.open(encryption_keys=keys), moment)
        try:
            upgrade(victim)
        except Crash:
            formats.add(format_of(place, "chat"))
        else:
            break
        assert (left := observe()) == (before if format_of(place, "chat") == 1 else after)
        place.open(encryption_keys=keys).sweep()
        assert observe() == left
        upgrade(place.open(encryption_keys=keys))
        assert observe() == after
    assert formats == {1, FORMAT}


@WITH_AND_WITHOUT_KEYS
def test_searches_find_threads_of_both_formats_in_order(place, keys):
    saver = place.open(encryption_keys=keys)
    for thread_id in ["script", "chat", "paused", "long", "delta"]:
        assert ids(listed := saver.threads()) == NEWEST_FIRST
        assert ids(saver.threads(limit=2)) == NEWEST_FIRST[:2]
        assert ids(saver.threads(since=listed[2].updated_at)) == NEWEST_FIRST[:3]
        assert ids(saver.threads(filter={"user_id": "c100"})) == ["chat"]
        assert ids(saver.threads(interrupted=True)) == ["paused"]
        assert len(list(saver.list(None))) == sum(thread.checkpoints for thread in listed)
        with saver.lock(thread_id):
            assert format_of(place, thread_id) == FORMAT


@pytest.mark.parametrize("moment", range(5))
def test_a_thread_that_is_upgraded_during_a_search_is_found_once(place, moment):
    saver, calls = place.open(), count()

    def hook(name, call, arguments):
        if next(calls) == moment:
            place.open().rekey()
        return call()

    intercept(saver, hook)
    assert ids(saver.threads()) == NEWEST_FIRST
    assert next(calls) > moment or moment == 4


def test_threads_in_format_1_are_deleted_by_age_also_while_they_are_upgraded(place):
    saver = place.open()
    pending = before_next(saver, "swap", place.open().rekey)
    report = saver.delete_threads(older_than=timedelta(0))
    assert not pending
    assert (len(report.threads), report.pinned) == (4, ["paused"])
    assert ids(saver.threads()) == ["paused"]
    assert saver.sweep().records == 0
