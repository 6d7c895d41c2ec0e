"""Moving in from the real Postgres, SQLite and Aerospike savers."""

import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from typing import Annotated, TypedDict

import ormsgpack
import pytest
from langgraph.checkpoint.aerospike import AerospikeSaver as TheirSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_aerospike import UsageError
from tests.support import command
from tests.support.admin import Admin
from tests.support.backend import before_next, intercept
from tests.support.graphs import (
    Log,
    appending,
    chain,
    chat,
    contents,
    exchange,
    id_of,
    on,
    put,
    say,
    transcript_of,
)
from tests.support.postgres import postgres


@dataclass
class Source:
    saver: object
    words: list
    fingerprint: object


@pytest.fixture(scope="session")
def postgres_url():
    with postgres() as url:
        yield url or pytest.skip("PostgreSQL is not installed")


@pytest.fixture(scope="session")
def their_saver(server_url, prefix):
    admin, sets = Admin(server_url), [f"{prefix}_their_{kind}" for kind in ("cp", "writes", "meta")]
    return TheirSaver(admin.client, admin.namespace, *sets), sets


@pytest.fixture
def from_postgres(postgres_url):
    with PostgresSaver.from_conn_string(postgres_url) as saver:
        saver.conn.execute("DROP SCHEMA public CASCADE")
        saver.conn.execute("CREATE SCHEMA public")
        saver.setup()
        yield Source(saver, [postgres_url], lambda: list(saver.list(None)))


@pytest.fixture
def from_sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db", check_same_thread=False)) as connection:
        yield Source(
            SqliteSaver(connection),
            [f"sqlite:///{tmp_path}/old.db"],
            lambda: list(connection.iterdump()),
        )


@pytest.fixture
def from_aerospike(server_url, their_saver):
    saver, sets = their_saver

    def records():
        return [record for name in sets for record in saver.client.query(saver.ns, name).results()]

    yield Source(saver, [server_url, "--sets", *sets[:2]], lambda: sorted(map(repr, records())))
    for key, _, _ in records():
        saver.client.remove(key)


@pytest.fixture
def from_memory():
    saver = InMemorySaver()
    return Source(saver, None, lambda: list(saver.list(None)))


@pytest.fixture(params=["postgres", "sqlite", "aerospike", "memory"])
def source(request):
    return request.getfixturevalue(f"from_{request.param}")


class Items(TypedDict):
    items: Annotated[list, appending()]


def busy_graph(saver):
    """Eight parallel nodes on a DeltaChannel, one of which asks from inside a subgraph."""
    inner = chain(Log, None, ask=lambda state: {"log": [interrupt("ok?")]})
    builder = StateGraph(Items)
    for n in range(8):
        work = (
            (lambda _: {"items": inner.invoke({})["log"]})
            if n == 3
            else (lambda _, n=n: {"items": [n]})
        )
        builder.add_node(f"node{n}", work).add_edge(START, f"node{n}")
    return builder.compile(checkpointer=saver)


def fill(saver):
    graph = busy_graph(saver)
    for value in ({"items": ["first"]}, Command(resume="yes"), {"items": ["second"]}):
        graph.invoke(value, on("paused", user_id="c1"), durability="sync")
    graph = chat(saver)
    say(graph, on("forked"), "one", "two")
    say(graph, list(graph.get_state_history(on("forked")))[3].config, "2")
    saver.put_writes(
        put(saver, on("wide", checkpoint_ns="")), [("n", n) for n in range(12)], "task"
    )


def assert_moved_in(source, saver):
    def history(checkpointer):
        return [
            (s.values, id_of(s.config), s.parent_config and id_of(s.parent_config))
            for s in chat(checkpointer).get_state_history(on("forked"))
        ]

    assert history(saver) == history(source.saver)
    assert [value for _, _, value in saver.get_tuple(on("wide")).pending_writes] == list(range(12))
    assert [thread.thread_id for thread in saver.threads(interrupted=True)] == ["paused"]
    expected = ["first", 0, 1, 2, "yes", 4, 5, 6, 7, "second", 0, 1, 2, "no", 4, 5, 6, 7]
    assert busy_graph(saver).invoke(Command(resume="no"), on("paused"))["items"] == expected
    return expected


def test_a_run_paused_there_resumes_here(source, saver):
    fill(source.saver)
    before = source.fingerprint()
    report = saver.import_threads(source.saver)
    assert (sorted(report.threads), report.problems) == (["forked", "paused", "wide"], {})
    assert report.checkpoints == len(list(saver.list(None)))
    expected = assert_moved_in(source, saver)
    if source.words:
        # The real task paths came along, so the step that was cut in two reloads in order.
        assert busy_graph(saver).get_state(on("paused")).values["items"] == expected
    assert source.fingerprint() == before

    resumed = contents(saver, "paused")
    say(chat(source.saver), on("forked"), "later")
    again = saver.import_threads(source.saver)
    assert (again.checkpoints, again.problems) == (3, {})
    assert transcript_of(chat(saver), on("forked")) == exchange("one", "2", "later")
    assert contents(saver, "paused") == resumed


@pytest.mark.parametrize("source", ["postgres", "sqlite", "aerospike"], indirect=True)
def test_the_import_command(source, backend, capsys):
    fill(source.saver)
    before = source.fingerprint()
    assert command.run(capsys, backend, "import", *source.words).out.startswith("3 thread(s)")
    missing = command.run(capsys, backend, "import", source.words[0], "nobody", *source.words[1:])
    assert (missing.code, "no such thread" in missing.out) == (1, True)
    assert_moved_in(source, backend.open())
    assert source.fingerprint() == before


def test_what_cannot_be_brought_is_reported_and_the_rest_comes(from_sqlite, saver):
    old = from_sqlite.saver
    for thread_id in ("fine", "old damage", "new damage", "taken"):
        say(chat(old), on(thread_id), "one")
    for thread_id, pick in [("old damage", "min"), ("new damage", "max")]:
        chosen = f"SELECT {pick}(checkpoint_id) FROM checkpoints WHERE thread_id = ?"
        old.conn.execute(
            f"UPDATE checkpoints SET checkpoint = x'c1' WHERE checkpoint_id = ({chosen})",
            [thread_id],
        )
    say(chat(saver), on("taken"), "mine")
    report = saver.import_threads(old)
    assert report.threads == ["fine", "old damage"]
    assert {name: len(problems) for name, problems in report.problems.items()} == {
        "old damage": 1,
        "new damage": 2,
        "taken": 1,
    }
    assert sorted(thread.thread_id for thread in saver.threads()) == ["fine", "old damage", "taken"]
    assert transcript_of(chat(saver), on("taken")) == exchange("mine")
    with pytest.raises(UsageError, match="sync saver"):
        saver.import_threads("sqlite:///old.db")


def test_a_second_import_takes_no_answer_back(from_sqlite, saver):
    def build(checkpointer):
        return chain(Log, checkpointer, ask=lambda state: {"log": [interrupt(n) for n in range(3)]})

    def open_question():
        assert saver.import_threads(from_sqlite.saver).problems == {}
        return build(saver).get_state(on()).interrupts[0].value

    build(from_sqlite.saver).invoke({}, on())
    assert open_question() == 0
    build(from_sqlite.saver).invoke(Command(resume="there"), on())
    assert open_question() == 1
    build(saver).invoke(Command(resume="here"), on())
    assert open_question() == 2


def test_an_interrupted_import_shows_no_half_thread(from_sqlite, backend):
    say(chat(from_sqlite.saver), on(), *(os.urandom(500).hex() for _ in range(9)))
    victim, saver = backend.open(), backend.open()

    def crash():
        raise KeyboardInterrupt

    before_next(victim, "write_many", crash)
    with pytest.raises(KeyboardInterrupt):
        victim.import_threads(from_sqlite.saver)
    assert saver.get_tuple(on()) is None
    assert saver.import_threads(from_sqlite.saver, ["t"]).checkpoints == 27
    assert [thread.thread_id for thread in saver.threads()] == ["t"]


async def test_an_object_whose_class_is_not_installed_keeps_its_class(from_sqlite, backend):
    order = ormsgpack.Ext(2, ormsgpack.packb(["shop.models", "Order", {"number": 7}]))
    put(from_sqlite.saver, on(checkpoint_ns=""), {"order": order})
    await backend.open().aimport_threads(from_sqlite.saver)
    assert ormsgpack.packb(order) in backend.plain_bytes()


@pytest.mark.parametrize("removal", ["delete_thread", "sweep", "delete_threads"])
def test_what_an_interrupted_import_left_is_never_listed_and_can_be_removed(backend, removal):
    source, victim, saver = InMemorySaver(), backend.open(), backend.open()
    say(chat(source), on(user_id="c1"), "secret", "two")
    swaps = count()

    def crash_in_the_middle(name, call, arguments):
        if name == "swap" and next(swaps) >= 5:
            raise KeyboardInterrupt
        return call()

    intercept(victim, crash_in_the_middle)
    with pytest.raises(KeyboardInterrupt):
        victim.import_threads(source)
    assert b"secret" in backend.plain_bytes()
    assert (
        saver.threads() == saver.threads(filter={"user_id": "c1"}) == list(saver.list(None)) == []
    )
    if removal == "delete_thread":
        saver.delete_thread("t")
    elif removal == "sweep":
        assert saver.sweep().records == 1
    else:
        assert saver.delete_threads(filter={"user_id": "c1"}).threads == []
    assert b"secret" not in backend.plain_bytes()


@pytest.mark.parametrize("moment", range(1, 5))
def test_a_sweep_during_an_import_loses_nothing(backend, moment):
    source, saver, swaps = InMemorySaver(), backend.open(), count()
    say(chat(source), on(), "one", "two")

    def sweep_once(name, call, arguments):
        if name == "swap" and next(swaps) == moment:
            assert backend.open().sweep().records
        return call()

    intercept(saver, sweep_once)
    assert saver.import_threads(source).problems == {}
    assert contents(saver) == contents(source)
