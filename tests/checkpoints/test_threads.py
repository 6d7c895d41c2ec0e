"""Finding threads, deleting them, and sweeping up."""

import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.support.admin import Admin
from tests.support.backend import before_next, count_calls
from tests.support.graphs import (
    Log,
    contents,
    nested_approval,
    noise,
    on,
    prose,
    put,
    put_chain,
    values_of,
)


def ids(threads):
    return [thread.thread_id for thread in threads]


def put_ago(monkeypatch, saver, thread_id, age, **metadata):
    with monkeypatch.context() as patch:
        then = time.time() - age.total_seconds()
        clock = SimpleNamespace(time=lambda: then, monotonic=time.monotonic)
        patch.setattr("langgraph_aerospike.checkpoints.thread.time", clock)
        put(saver, on(thread_id), {"cargo": noise(9000)}, **metadata)


def test_threads_describes_each_thread_without_loading_state(backend):
    graph, start = nested_approval(backend.open()), datetime.now(UTC)
    graph.invoke({"cargo": noise(100_000)}, on("done", user_id="c1", plan="free"))
    graph.invoke({}, on("waiting", user_id="c2"))
    graph.invoke(Command(resume="yes"), on("done", plan="paid"))
    saver = backend.open()
    calls = count_calls(saver)
    done, waiting = saver.threads()
    assert calls.keys() == {"sample", "found", "scan"}
    assert (done.thread_id, done.interrupted, waiting.interrupted) == ("done", False, True)
    assert done.metadata == {"user_id": "c1", "plan": "free"}
    assert done.checkpoints == len(contents(saver, "done"))
    assert start <= done.created_at < waiting.created_at < done.updated_at <= datetime.now(UTC)
    assert ids(saver.threads(interrupted=True)) == ["waiting"]
    assert ids(saver.threads(interrupted=False)) == ["done"]
    assert ids(saver.threads(filter={"plan": "paid"})) == []
    assert ids(saver.threads(filter={"user_id": "c1", "plan": "free"})) == ["done"]


def test_a_thread_waits_until_its_last_question_is_answered(saver):
    builder = StateGraph(Log)
    for name in "ab":
        builder.add_node(name, lambda state: {"log": [interrupt("?")]}).add_edge(START, name)
    graph = builder.compile(checkpointer=saver)
    for question in graph.invoke({}, on())["__interrupt__"]:
        assert ids(saver.threads(interrupted=True)) == ["t"]
        graph.invoke(Command(resume={question.id: "yes"}), on())
    assert ids(saver.threads(interrupted=True)) == []


def test_threads_by_time(saver, monkeypatch):
    for days in (400, 0, 3, 40, 1):
        put_ago(monkeypatch, saver, days, timedelta(days=days, seconds=5), even=days % 2 == 0)
    two_days = timedelta(days=2)
    assert ids(saver.threads()) == ids(saver.threads(limit=9)) == ["0", "1", "3", "40", "400"]
    assert ids(saver.threads(since=two_days)) == ["0", "1"]
    assert ids(saver.threads(until=datetime.now() - two_days, limit=2)) == ["3", "40"]
    assert ids(saver.threads(since=timedelta(days=50), until=two_days)) == ["3", "40"]
    assert ids(saver.threads(filter={"even": 1.0}, limit=2)) == ["0", "40"]
    assert (
        ids(saver.threads(since=datetime.now(UTC) + two_days)) == ids(saver.threads(limit=0)) == []
    )
    assert ids(saver.threads(limit=1)) == ["0"]


def test_a_thread_with_hundreds_of_keys_is_found_by_any(saver):
    put(saver, on(), **{f"key{n}": n for n in range(300)})
    assert ids(saver.threads(filter={"key299": 299})) == ["t"]
    assert ids(saver.threads(filter={"key299": 0})) == []


def test_deleting_leaves_no_user_data(backend):
    saver, thread_id = backend.open(), "secret thread"
    graph, config = nested_approval(saver), on(thread_id, user_id="secret user", run_id="r")
    graph.invoke({"log": ["secret"], "cargo": "secret" + prose(300_000)}, config)
    graph.invoke(Command(resume="secret"), config)
    graph.invoke(None, list(graph.get_state_history(config))[3].config)
    saver.put_writes(
        on(thread_id, checkpoint_ns="x", checkpoint_id="orphan"), [("a", noise(9000))], "task"
    )
    put(saver, on("other"), {"n": 1})
    assert b"secret" in backend.plain_bytes()
    backend.open().delete_thread(thread_id)
    assert backend.parts() == {}
    assert min(map(sorted, backend.all_records()), key=len) == [
        "commits",
        "deleted",
        "format",
        "tip",
    ]
    assert b"secret" not in backend.plain_bytes()
    assert ids(saver.threads()) == ["other"]
    put(saver, config, {"n": 2})
    assert [values_of(found) for found in saver.list(config)] == [{"n": 2}]


def test_delete_threads_by_age_and_filter(backend, monkeypatch):
    saver, month = backend.open(), timedelta(days=30)
    for thread_id, days, user in [
        ("new", 1, "a"),
        ("old", 40, "a"),
        ("older", 50, "b"),
        ("audit", 60, "a"),
    ]:
        put_ago(monkeypatch, saver, thread_id, timedelta(days=days), user_id=user)
    saver.pin("audit")
    plan = saver.delete_threads(older_than=month, dry_run=True)
    assert (plan.threads, plan.checkpoints, plan.pinned) == (["old", "older"], 2, ["audit"])
    assert len(saver.threads()) == 4
    records, progress = len(backend.parts()), []
    report = saver.delete_threads(
        older_than=month, filter={"user_id": "a"}, on_progress=lambda *p: progress.append(p)
    )
    assert (report.threads, progress) == (["old"], [(1, 2), (2, 2)])
    assert report.records == records - len(backend.parts()) > 0
    assert saver.delete_threads(filter={"user_id": "a"}).threads == ["new"]
    assert ids(saver.threads()) == ["older", "audit"]


def test_a_thread_that_wakes_up_is_not_deleted_for_its_age(backend, monkeypatch):
    saver, customer = backend.open(), backend.open()
    put_ago(monkeypatch, customer, "t", timedelta(days=40))
    before_next(saver, "swap", lambda: put(customer, on()))
    assert saver.delete_threads(older_than=timedelta(days=30)).threads == []
    assert len(contents(saver)) == 2


@pytest.mark.parametrize("change", ["pin", "replace"])
def test_a_thread_that_no_longer_matches_is_not_deleted_by_filter(backend, change):
    saver, other = backend.open(), backend.open()
    put(other, on(), user_id="u1")
    actions = {
        "pin": lambda: other.pin("t"),
        "replace": lambda: (other.delete_thread("t"), put(other, on(), user_id="u2")),
    }
    before_next(saver, "swap", actions[change])
    assert saver.delete_threads(filter={"user_id": "u1"}).threads == []
    assert len(contents(saver)) == 1


def test_a_sweep_spares_the_parts_of_a_thread_whose_record_is_away(backend):
    saver = backend.open()
    put(saver, on(), {"v": noise(50_000)})
    away = backend.records(backend.layout.maps)
    backend.engine.remove_many(backend.layout.maps, list(away))
    assert saver.sweep().records == 0
    backend.engine.write_many(backend.layout.maps, away, -1)
    assert values_of(backend.open().get_tuple(on())) == {"v": noise(50_000)}


def test_a_slow_put_stores_nothing_again_after_a_delete(backend):
    saver, other = backend.open(), backend.open()
    before_next(saver, "write_many", lambda: time.sleep(0.3))
    pending = before_next(saver, "exists_many", lambda: other.delete_thread("t"))
    put(saver, on(), {"v": noise(50_000)})
    assert (pending, backend.parts()) == ([], {})


def test_a_read_that_refreshes_does_not_bring_a_deleted_thread_back(backend):
    writer = backend.open(ttl=timedelta(minutes=1))
    reader = backend.open(ttl={"default_ttl": 60, "refresh_on_read": True})
    put(writer, on("secret"))
    before_next(reader, "swap", lambda: writer.delete_thread("secret"))
    reader.get_tuple(on("secret"))
    assert b"secret" not in backend.plain_bytes()


def test_a_sweep_frees_revived_records_and_nothing_else(backend):
    saver = backend.open()
    for thread_id in ("deleted", "reused", "pruned"):
        put_chain(saver, put(saver, on(thread_id), {"v": noise(50_000)}), 30)
    revived = backend.parts()
    saver.prune(["deleted", "reused"], strategy="delete")
    put(saver, on("reused"), {"v": noise(50_000)})
    saver.prune(["pruned"])
    needed, before = backend.parts().keys(), list(saver.list(None))
    backend.engine.write_many(backend.layout.parts, revived, -1)
    assert list(backend.open().list(None)) == before
    assert saver.sweep(dry_run=True).records == saver.sweep().records == len(revived)
    assert backend.parts().keys() == needed
    assert list(backend.open().list(None)) == before


def test_the_servers_record_count_falls_after_a_prune_a_delete_and_an_expiry(server):
    admin, ttls = Admin(server.url), {"prune": None, "delete": None, "expire": timedelta(seconds=3)}
    savers = {name: server.open(prefix=f"{server.prefix}_{name}", ttl=ttls[name]) for name in ttls}

    def counts():
        return [admin.records(f"{server.prefix}_{name}") for name in savers]

    for saver in savers.values():
        put(saver, put(saver, on(), {"v": noise(50_000)}), {"v": 0})
    assert min(counts()) > 5
    savers["prune"].prune(["t"])
    savers["delete"].delete_thread("t")
    # The count follows the server's own clean-up, every nsup-period and sindex-gc-period.
    while counts() != [1, 1, 0]:
        time.sleep(0.2)


def test_a_filter_for_none_picks_no_thread_that_lacks_the_key(saver):
    put(saver, on("anonymous"))
    put(saver, on("customer"), user_id="c1")
    assert saver.threads(filter={"user_id": None}) == []
    assert saver.delete_threads(filter={"user_id": None}).threads == []
    assert len(saver.threads()) == 2


def test_a_threads_own_time_is_in_since_and_not_in_until(saver):
    for number in range(20):
        put(saver, on(number))
    for position, thread in enumerate(everything := saver.threads()):
        assert saver.threads(since=thread.updated_at) == everything[: position + 1]
        assert saver.threads(until=thread.updated_at) == everything[position + 1 :]


def test_the_agent_servers_name_for_deleting(saver):
    put(saver, on())
    assert saver.prune(["t"], strategy="delete_all").threads == ["t"]
    assert saver.get_tuple(on()) is None
