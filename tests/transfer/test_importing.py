"""Moving in from the real Postgres, SQLite and Aerospike savers."""

import os
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count

import aerospike
import ormsgpack
import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from langgraph_aerospike import ConflictError, UsageError
from tests.support import command
from tests.support.backend import before_next, intercept
from tests.support.graphs import (
    Log,
    as_run,
    chain,
    chat,
    contents,
    exchange,
    id_of,
    note,
    on,
    put,
    put_chain,
    say,
    transcript_of,
    values_of,
)
from tests.transfer.samples import busy_graph, fill


@pytest.fixture(params=["postgres", "sqlite", "aerospike", "memory"])
def source(request):
    return request.getfixturevalue(f"from_{request.param}")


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


def test_a_second_import_brings_what_a_new_branch_wrote_on_an_old_checkpoint(from_sqlite, embedded):
    old, saver = from_sqlite.saver, embedded.open()
    first, second, _ = put_chain(old, on(checkpoint_ns=""), 3)
    saver.import_threads(old)
    old.put_writes(first, [("items", ["edited"])], "task")
    put(old, first)
    put(old, second)
    old.conn.execute("DELETE FROM checkpoints WHERE checkpoint_id = ?", [id_of(second)])
    report = saver.import_threads(old)
    assert (report.checkpoints, report.problems) == (2, {})
    assert saver.get_tuple(first).pending_writes == [("task", "items", ["edited"])]


def test_a_thread_whose_delta_channel_lacks_a_step_stays_behind(from_sqlite, embedded):
    old, saver = from_sqlite.saver, embedded.open()
    say(chat(old, "delta"), on(), "one", "two")
    damaged = id_of(list(old.list(on()))[4].config)
    old.conn.execute("UPDATE checkpoints SET checkpoint = x'c1' WHERE checkpoint_id = ?", [damaged])
    report = saver.import_threads(old)
    assert (report.threads, saver.threads()) == ([], [])
    assert "rebuilt from one that was left behind" in report.problems["t"][1]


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


@pytest.mark.parametrize("has_task_paths", [True, False])
def test_a_vacuumed_or_older_sqlite_file_is_read_and_left_untouched(
    from_sqlite, embedded, capsys, tmp_path, has_task_paths
):
    old, file = from_sqlite.saver, tmp_path / "a backup?.db"
    say(chat(old), on(), "one", "two")
    expected = contents(old)
    if not has_task_paths:
        old.conn.execute("ALTER TABLE writes DROP task_path")
    old.conn.execute("VACUUM INTO ?", [str(file)])
    before = file.read_bytes()
    assert command.run(capsys, embedded, "import", f" sqlite+aiosqlite:///{file}\n").code == 0
    with closing(sqlite3.connect(file)) as connection:
        connection.row_factory = lambda *_: None
        other = embedded.open(prefix="other")
        assert other.import_threads(SqliteSaver(connection)).problems == {}
    for saver in (embedded.open(), other):
        # Without their paths, writes are in the order of their tasks' ids, here as there.
        assert [found[:3] for found in contents(saver)] == [found[:3] for found in expected]
        assert say(chat(saver), on(), "three") == exchange("one", "two", "three")
    assert (file.read_bytes(), list(tmp_path.glob("a backup*"))) == (before, [file])


def test_a_file_in_a_folder_that_cannot_be_written(embedded, capsys, tmp_path, monkeypatch):
    (folder := tmp_path / "mounted").mkdir()
    with SqliteSaver.from_conn_string(f"{folder}/old.db") as old:
        say(chat(old), on(), "one")
    # Permissions would not stop a test that runs as root.
    monkeypatch.setattr(os, "access", lambda path, _: path != folder)
    assert command.run(capsys, embedded, "import", f"sqlite:///{folder}/old.db", "t").code == 0
    assert os.listdir(folder) == ["old.db"]


def test_a_source_that_is_not_what_it_should_be_is_named(embedded, capsys, tmp_path):
    cli = partial(command.run, capsys, embedded, "import")
    (tmp_path / "text.db").write_text("not a database" * 20)
    for name, table in [("old", "checkpoints (thread_id, thread_ts)"), ("shop", "orders (id)")]:
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as connection:
            connection.execute(f"CREATE TABLE {table}")
    before = {file: file.read_bytes() for file in tmp_path.glob("[ost]*.db")}
    for name, cause in [
        ("old", "LangGraph 0.1"),
        ("shop", "no tables of a LangGraph saver"),
        ("text", "not a database"),
        ("typo", "no file"),
    ]:
        for scheme in ("sqlite", "embedded"):
            outcome = cli(f"{scheme}:///{tmp_path}/{name}.db")
            assert (outcome.code > 1, cause in outcome.err) == (True, True), outcome
    assert {file: file.read_bytes() for file in tmp_path.glob("[ost]*.db")} == before
    assert "Name a file" in cli("sqlite://old.db").err
    assert "must be" in cli("old.db").err


def test_a_postgres_database_without_langgraphs_tables_is_named(from_postgres, embedded, capsys):
    from_postgres.saver.conn.execute("DROP TABLE checkpoints")
    outcome = command.run(capsys, embedded, "import", *from_postgres.words)
    assert (outcome.code, "no tables of a LangGraph saver" in outcome.err) == (5, True)


def test_a_value_that_a_later_schema_dropped_does_not_come_back(from_sqlite, saver):
    class Wide(Log):
        v: str

    old = from_sqlite.saver
    chain(Wide, old, a=note("a")).invoke({"v": "stale"}, on())
    chain(Log, old, a=note("a")).invoke({}, on())
    assert saver.import_threads(old).problems == {}
    assert "v" not in values_of(saver.get_tuple(on()))
    assert contents(saver) == contents(old)


def test_threads_keep_their_dates(source, saver):
    def use(thread_id, ts):
        at = on(thread_id, checkpoint_ns="")
        parent = source.saver.get_tuple(at)
        source.saver.put(parent.config if parent else at, {**empty_checkpoint(), "ts": ts}, {}, {})

    def day(n):
        return datetime(2025, 3, n, tzinfo=UTC)

    for n, thread_id in enumerate("abcdbdac", 1):
        use(thread_id, day(n).isoformat())
    saver.update_thread("a", metadata={"title": "Set before the import"})
    saver.import_threads(source.saver)
    assert [(t.thread_id, t.created_at.day, t.updated_at) for t in saver.threads()] == [
        ("c", 3, day(8)),
        ("a", 1, day(7)),
        ("d", 4, day(6)),
        ("b", 2, day(5)),
    ]
    use("b", "2025-03-09T00:00:00")
    use("no date", "")
    use("fast clock", "2999-01-01T00:00:00+00:00")
    assert saver.import_threads(source.saver).problems == {}
    *recent, b, _, a, _ = saver.threads()
    assert all(0 <= time.time() - t.updated_at.timestamp() < 60 for t in recent)
    assert (b.thread_id, b.created_at, b.updated_at) == ("b", day(2), day(9))
    assert a.metadata == {"title": "Set before the import"}
    assert len(saver.delete_threads(older_than=timedelta(days=30)).threads) == 4


def test_an_imported_thread_that_is_deleted_stays_deleted(embedded):
    source, saver = InMemorySaver(), embedded.open()
    say(chat(source), on(), "one")
    saver.import_threads(source)
    head = as_run(saver, saver.get_tuple(on()).config)
    saver.delete_thread("t")
    with pytest.raises(ConflictError):
        saver.put_writes(head, [("messages", "late")], "task")


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_the_earlier_releases_of_aerospikes_own_saver(from_aerospike, server, capsys, release):
    """The installed release writes the threads. They are then laid out as the earlier one did."""
    theirs, (cp, writes) = from_aerospike.saver, from_aerospike.words[2:]
    client, namespace, sets = (
        theirs.client,
        theirs.ns,
        [f"{cp}{release[-1]}", f"{cp}w{release[-1]}"],
    )
    fill(theirs)
    remembering = chain(Log, True, note=note("inner"))
    again = chain(Log, None, note=note("again"))
    outer = chain(Log, theirs, a=remembering, b=lambda s: again.invoke(again.invoke({})))
    outer.invoke({}, on("nested"), durability="sync")
    for _, _, bins in client.query(namespace, cp).results():
        key = "{thread_id}|{checkpoint_ns}|{checkpoint_id}".format(**bins)
        if release == "0.2":
            del bins["checkpoint_ns"], bins["checkpoint_id"]
        client.put((namespace, sets[0], key), bins)
        if client.exists((namespace, writes, key))[1]:
            written = client.get((namespace, writes, key))[2]["writes"]
            listed = list(written.values()) if release == "0.1" else written
            client.put((namespace, sets[1], key), {"writes": listed})
    if release == "0.2":
        index = f"{sets[0]}_index"
        client.index_single_value_create(
            namespace, sets[0], "thread_id", aerospike.INDEX_STRING, index
        )
    outcome = command.run(capsys, server, "import", server.url, "--sets", *sets)
    assert (outcome.code, outcome.out[:11]) == (0, "4 thread(s)"), outcome
    namespaces = {found[0] for found in contents(server.open(), "nested")}
    assert (len(namespaces), "a" in namespaces) == (4, True)
    assert_moved_in(from_aerospike, server.open())
