"""Moves that meet deletions, other owners, old keys, and tables or classes that are not ours."""

import sqlite3
import sys
from contextlib import closing
from datetime import datetime, timedelta

import ormsgpack
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from langgraph_aerospike import AerospikeSaver
from tests.support import command
from tests.support.backend import before_next, count_calls, lose_answer
from tests.support.graphs import (
    chat,
    contents,
    nested_approval,
    noise,
    on,
    prose,
    put,
    put_chain,
    say,
)
from tests.support.keys import KEY, OTHER_KEY
from tests.transfer.samples import everything


@pytest.fixture(params=["backup", "sqlite"])
def copy(request):
    """A saver to export to and import from, exactly or checkpoint by checkpoint, and its URL."""
    if request.param == "backup":
        place = request.getfixturevalue("backup")
        return place.open(), place.url
    source = request.getfixturevalue("from_sqlite")
    return source.saver, source.words[0]


def ids(saver):
    return sorted(thread.thread_id for thread in saver.threads())


async def test_a_restore_leaves_out_what_was_erased_unless_it_is_named_or_asked_for(saver, copy):
    there, _ = copy
    for name in ("a", "b", "c", "kept"):
        say(chat(saver), on(name, user_id="c2" if name == "kept" else "c1"), "one")
    saver.export_threads(there)
    say(chat(there), on("missing"), "one")
    saver.delete_threads(filter={"user_id": "c1"})
    saver.update_thread("c", metadata={"title": "A new chat"})
    report = saver.import_threads(there)
    assert (sorted(report.deleted), report.problems) == (["a", "b", "c"], {})
    assert (sorted(report.threads), contents(saver, "c")) == (["kept", "missing"], [])
    assert saver.import_threads(there, ["a"]).threads == ["a"]
    assert sorted(saver.import_threads(there).deleted) == ["b", "c"]
    report = await saver.aimport_threads(there, include_deleted=True)
    assert (report.deleted, report.checkpoints) == ([], 6)
    assert contents(saver, "b") == contents(there, "b")


def test_a_thread_that_began_after_its_id_was_deleted_is_restored(saver, copy):
    there, _ = copy
    say(chat(saver), on(), "one")
    saver.delete_thread("t")
    say(chat(there), on(), "another")
    report = saver.import_threads(there)
    assert (report.threads, report.deleted) == (["t"], [])


def test_a_backup_takes_a_live_thread_that_was_deleted_from_it(saver, backup):
    put(saver, on())
    saver.export_threads(target := backup.open())
    target.delete_thread("t")
    assert saver.export_threads(target).threads == ids(target) == ["t"]


def test_the_command_counts_what_was_erased(saver, copy, cli):
    say(chat(saver), on(user_id="c1"), "one")
    saver.export_threads(copy[0])
    assert cli("delete", "--where", "user_id=c1", "--yes").code == 0
    outcome = cli("import", copy[1])
    assert (outcome.code, ids(saver)) == (0, [])
    assert "Left out 1 thread(s) that were deleted here: 't'" in outcome.out
    assert cli("import", copy[1], "--json").json["deleted"] == ["t"]
    assert "nothing was changed" in cli("import", copy[1], "--include-deleted", "--dry-run").out
    assert ids(saver) == []
    assert (cli("import", copy[1], "--include-deleted").code, ids(saver)) == (0, ["t"])


def test_a_dry_run_reports_what_the_import_then_does(backend, copy):
    (there, _), saver = copy, backend.open()
    for name in ("same", "behind", "erased"):
        say(chat(saver), on(name), "one")
    saver.export_threads(there)
    saver.delete_thread("erased")
    for name in ("behind", "new", "taken", "theirs"):
        say(chat(there), on(name, user_id="c1"), "there")
    say(chat(saver), on("taken"), "here")
    saver.update_thread("theirs", metadata={"user_id": "c2"})
    before, calls = everything(saver), count_calls(saver)
    dry = saver.import_threads(there, dry_run=True)
    assert (calls["swap"], calls["write_many"], everything(saver)) == (0, 0, before)
    assert vars(dry) == {**vars(saver.import_threads(there)), "dry_run": True}
    assert (dry.checkpoints, dry.deleted, sorted(dry.problems)) == (
        6,
        ["erased"],
        ["taken", "theirs"],
    )
    assert "another user_id" in dry.problems["theirs"][0]
    assert contents(saver, "theirs") == []


def test_a_dry_run_makes_no_file_and_no_index(backend, copy, cli, tmp_path):
    say(chat(copy[0]), on(), "one")
    words = ["--from-prefix", backend.prefix] * isinstance(copy[0], AerospikeSaver)
    indexes = set(backend.engine.describe().indexes)
    for place in (["--url", f"embedded:///{tmp_path}/new.db"], ["--prefix", "unused"]):
        assert (
            cli("import", copy[1], *words, *place, "--dry-run", "--json").json["checkpoints"] == 3
        )
    assert (list(tmp_path.glob("new.db*")), set(backend.engine.describe().indexes)) == ([], indexes)


def test_the_command_gives_imported_threads_a_ttl(saver, copy, cli):
    say(chat(copy[0]), on(), "one")
    assert cli("import", copy[1], "--ttl-minutes", "0").code == 2
    assert cli("import", copy[1], "--ttl-minutes", "600").code == 0
    (thread,) = saver.threads()
    assert round((thread.expires_at - thread.updated_at) / timedelta(hours=1)) == 10


@pytest.mark.parametrize("keys", [[OTHER_KEY, KEY], None], ids=["its own", "borrowed"])
def test_an_export_leaves_nothing_under_the_old_key(backend, backup, keys):
    old = backend.open(encryption_keys=[KEY])
    for name in ("idle", "busy", "deleted"):
        put(old, on(name), {"v": noise(20_000)})
    old.export_threads(backup.open())
    old.delete_thread("deleted")
    saver = backend.open(encryption_keys=[OTHER_KEY, KEY])
    put(saver, saver.get_tuple(on("busy")).config)
    assert saver.export_threads(backup.open(encryption_keys=keys)).problems == {}
    backend.reset()
    saver = backend.open(encryption_keys=[OTHER_KEY])
    assert saver.import_threads(backup.open(encryption_keys=[OTHER_KEY])).problems == {}
    assert ids(saver) == ["busy", "deleted", "idle"]


@pytest.mark.parametrize("secured", ["keys", "serde"])
def test_what_a_serde_leaves_plain_in_another_saver_is_reported(backend, other, secured):
    options = {"encryption_keys": [KEY]} if secured == "keys" else {"serde": command.SERDE}
    saver, there = backend.open(**options), other.saver
    put(saver, on(), {"note": "in a channel", "list": ["in a list"]}, user_id="in metadata")
    there.serde = command.SERDE
    (problem,) = saver.export_threads(there).problems["t"]
    rows = there.conn.execute("SELECT checkpoint, metadata FROM checkpoints").fetchall()
    assert ("in metadata" in repr(rows), "metadata" in problem, "plain" in problem) == (True,) * 3
    assert ("in a channel" in repr(rows)) == ("each channel" in problem)
    assert saver.export_threads(InMemorySaver(serde=command.SERDE)).problems == {}
    assert saver.export_threads(InMemorySaver()).problems == {
        "t": ["It is not encrypted in the target."]
    }


def test_a_thread_that_goes_before_its_turn_is_left_out(saver, copy):
    for name in "abc":
        put(saver, on(name))
    report = saver.export_threads(copy[0], on_progress=lambda *_: saver.delete_thread("b"))
    assert (report.threads, report.problems) == (["a", "c"], {})


def test_a_thread_that_goes_after_the_command_found_it_is_left_out(saver, copy, cli, monkeypatch):
    def export_after_a_deletion(*arguments, export=AerospikeSaver.export_threads, **options):
        saver.delete_thread("b")
        return export(*arguments, **options)

    for name in "ab":
        put(saver, on(name), user_id="c1")
    monkeypatch.setattr(AerospikeSaver, "export_threads", export_after_a_deletion)
    assert cli("export", copy[1], "--where", "user_id=c1", "--json").json["threads"] == ["a"]
    assert cli("export", copy[1], "b").code == 1


def test_a_thread_that_goes_during_its_upload_leaves_nothing(backend, backup, monkeypatch):
    monkeypatch.setattr("langgraph_aerospike.storage.records.parts._BATCH_PARTS", 2)
    saver, target = backend.open(), backup.open()
    put(saver, on(), {"v": prose(200_000)})
    waiting = before_next(target, "write_many", lambda: saver.delete_thread("t"))
    report = backend.open(cache_size=0).export_threads(target)
    assert (waiting, report.threads, report.problems, backup.parts()) == ([], [], {}, {})


@pytest.mark.parametrize("change", ["delete", "keep_latest"])
def test_a_thread_that_is_deleted_or_pruned_while_it_moves_out_is_no_problem(saver, change):
    class Slow(InMemorySaver):
        def put(self, *arguments):
            saver.prune(["t"], strategy=change)
            return super().put(*arguments)

    put_chain(saver, on(), 4)
    report = saver.export_threads(there := Slow())
    assert (report.problems, contents(there)) == ({}, contents(saver))
    assert report.threads == ([] if change == "delete" else ["t"])


@pytest.fixture
def unimported_class(tmp_path, monkeypatch):
    """A stored dataclass, of a module that can be imported and has not been."""
    source = "import dataclasses\nOrder = dataclasses.make_dataclass('Order', ['number'])\n"
    (tmp_path / "shop_models.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield ormsgpack.Ext(2, ormsgpack.packb(["shop_models", "Order", {"number": 7}]))
    sys.modules.pop("shop_models", None)


def test_a_second_import_builds_no_class(from_sqlite, cli, unimported_class):
    old, config = from_sqlite.saver, on(checkpoint_ns="")
    for _ in range(2):
        config = put(old, config, {"order": unimported_class})
        old.put_writes(config, [("order", unimported_class)], "task")
        assert cli("import", *from_sqlite.words, "--json").json["checkpoints"] == 1
        assert "shop_models" not in sys.modules


def test_a_restore_builds_no_class_in_metadata(saver, backup, cli, unimported_class):
    backup.open().update_thread("t", metadata={"order": unimported_class})
    saver.update_thread("t", metadata={"order": unimported_class, "title": "Mine"})
    assert cli("import", backup.url, "--json").json["threads"] == ["t"]
    assert "shop_models" not in sys.modules


def test_an_applications_own_table_named_store_is_passed_over(other, cli):
    say(chat(other.saver), on(), "one")
    other.saver.conn.execute("CREATE TABLE store (id integer, city text)")
    outcome = cli("import", *other.words)
    assert (outcome.code, outcome.out) == (0, "1 thread(s), 3 new checkpoint(s).\n")


def test_a_file_with_only_namesakes_of_langgraphs_tables_is_named(cli, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript("CREATE TABLE store (id); CREATE TABLE checkpoints (id)")
        assert "no tables of a LangGraph" in cli("import", f"sqlite:///{tmp_path}/shop.db").err
        with AerospikeSaver.from_conn_string("embedded://") as saver:
            assert saver.import_threads(SqliteSaver(connection)).threads == []


@pytest.mark.parametrize(
    "edit",
    [
        lambda saver: saver.update_thread("t", metadata={"title": "New"}),
        lambda saver: saver.pin("t"),
        lambda saver: saver.prune(["t"]),
        lambda saver: saver.redact("t", "hello"),
    ],
    ids=["rename", "pin", "prune", "redact"],
)
def test_export_since_copies_a_thread_that_was_only_edited(backend, tmp_path, capsys, edit):
    for thread_id in ("t", "other"):
        say(chat(saver := backend.open()), on(thread_id), "hello")
    since = datetime.now().astimezone().isoformat()
    edit(saver)
    words = ["export", f"embedded:///{tmp_path}/b.db", "--since", since, "--json"]
    assert command.run(capsys, backend, *words).json["threads"] == ["t"]


def test_an_import_whose_answer_is_lost_counts_its_checkpoints(backend, backup):
    say(chat(source := backup.open()), on(), "hello")
    saver, bystander = backend.open(), backend.open()
    saver.update_thread("t", metadata={"title": "Mine"})

    def lock():
        with bystander.lock("t"):
            pass

    pending = lose_answer(saver, "swap", meanwhile=lock)
    assert (saver.import_threads(source).checkpoints, pending) == (len(contents(source)), [])


def test_a_restore_names_the_questions_that_it_opens_again(saver):
    (graph := nested_approval(saver)).invoke({}, on())
    say(chat(saver), on("done"), "hello")
    with AerospikeSaver.from_conn_string("embedded://") as backup:
        saver.export_threads(backup)
        graph.invoke(Command(resume="yes"), on())
        assert saver.import_threads(backup).waiting == []
        saver.prune(["t", "done"], strategy="delete")
        assert saver.import_threads(backup, include_deleted=True).waiting == ["t"]
