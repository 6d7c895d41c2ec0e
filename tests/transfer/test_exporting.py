"""Backups, restoring them, and moving out to the real Postgres and SQLite savers."""

import os
import tracemalloc
from datetime import timedelta
from functools import partial
from itertools import count

import ormsgpack
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import Command

from langgraph_aerospike import AerospikeStore, TimeTravel, UnreadableError, UsageError
from tests.support import command
from tests.support.backend import before_next, count_calls, intercept, lose_answer
from tests.support.graphs import (
    CHANNELS,
    chat,
    contents,
    exchange,
    id_of,
    needs_langgraph,
    nested_approval,
    noise,
    on,
    prose,
    put,
    say,
    transcript_of,
    values_of,
)
from tests.support.keys import KEY, OTHER_KEY
from tests.support.memories import MemoryBackend
from tests.transfer.samples import busy_graph, everything, fill


def fill_ours(saver):
    for kind in CHANNELS:
        graph = chat(saver, kind)
        say(graph, on(kind, user_id="c1", run_id=kind), "secret")
        say(graph, on(kind), prose(20_000), "three")
        say(graph, list(graph.get_state_history(on(kind)))[3].config, "instead")
    saver.prune(["delta"], keep_last=2)
    nested_approval(saver).invoke({"cargo": noise(100_000)}, on("paused", user_id="c2"))
    TimeTravel(chat(saver)).fork("plain@1", thread_id="fork")
    saver.update_thread("paused", metadata={"title": "secret", "notes": prose(9000)})
    saver.update_thread("only a title", metadata={"title": "New"})
    saver.pin("paused")


def test_a_backup_is_exact_and_compact_and_import_restores_it(backend, backup, cli, capsys):
    saver = backend.open()
    fill_ours(saver)
    before, stored = everything(saver), backend.records(backend.layout.maps)
    report = cli("export", backup.url, "--json").json
    assert (len(report["threads"]), report["problems"]) == (len(before), {})
    assert report["checkpoints"] == sum(thread.checkpoints for thread, _ in before)
    assert everything(backup.open()) == before
    assert backup.stored_bytes() <= 1.02 * backend.stored_bytes()
    assert backend.records(backend.layout.maps) == stored
    assert command.run(capsys, backup, "log", "plain").out == cli("log", "plain").out != ""

    backend.reset()
    assert cli("import", backup.url).code == 0
    saver = backend.open()
    assert everything(saver) == before
    assert len(saver.threads(forks=False)) == len(before) - 1
    for kind in CHANNELS:
        expected = exchange("secret", prose(20_000), "instead", "more")
        assert say(chat(saver, kind), on(kind), "more") == expected
    for place in (saver, backup.open()):
        resumed = nested_approval(place).invoke(Command(resume="yes"), on("paused", title="no"))
        assert (resumed["log"][-1], place.threads()[0].metadata["title"]) == ("finish", "secret")
    saver.delete_for_runs(["plain"])
    assert len(contents(saver, "plain")) == 12


def test_a_second_export_copies_what_has_changed(saver, backup):
    target, graph = backup.open(), nested_approval(saver)
    graph.invoke({"cargo": noise(200_000)}, on())
    saver.export_threads(target)
    calls = count_calls(target)
    assert (saver.export_threads(target).checkpoints, calls) == (0, {"read": 1})
    sent = []

    def meter(name, call, arguments):
        sent.extend(arguments[1].values() if name == "write_many" else ())
        return call()

    intercept(target, meter)
    for change in (
        lambda: graph.invoke(Command(resume="yes"), on()),
        lambda: saver.update_thread("t", metadata={"title": "Renamed"}),
        lambda: saver.pin("t"),
        lambda: saver.prune(["t"]),
        lambda: (graph.invoke({}, on()), saver.prune(["t"])),
    ):
        change()
        assert saver.export_threads(target).problems == {}
        assert everything(backup.open()) == everything(saver)
    assert sum(len(bins.get("data", b"")) for bins in sent) < 100_000
    assert target.sweep().records == 0


def test_neither_direction_loses_what_the_target_has_done(backend, backup):
    saver, copy = backend.open(), backup.open()
    names = ["went on", "renamed", "both", "reused", "pruned", "came back"]
    for name in names:
        say(chat(saver), on(name), "one")
    saver.export_threads(copy)
    for name in ("went on", "both"):
        say(chat(saver), on(name), "here")
    for name in ("both", "came back"):
        say(chat(copy), on(name), "there")
    saver.update_thread("renamed", metadata={"title": "New"})
    saver.delete_thread("reused")
    say(chat(saver), on("reused"), "another")
    saver.prune(["pruned"])
    before = everything(saver)
    report = saver.import_threads(copy)
    assert (sorted(report.problems), report.checkpoints) == (["both", "pruned", "reused"], 3)
    assert transcript_of(chat(saver), on("came back")) == exchange("one", "there")
    assert [t for t in everything(saver) if t not in before] == everything(copy)[:1]
    assert sorted(saver.export_threads(copy).problems) == ["both", "reused"]
    assert transcript_of(chat(copy), on("both")) == exchange("one", "there")
    assert saver.export_threads(copy, ["nobody"]).problems == {
        "nobody": ["The source has no such thread."]
    }


def test_a_backup_does_not_expire_and_what_is_restored_does(backend, backup):
    saver = backend.open(ttl={"default_ttl": 60, "refresh_on_read": True})
    for name in ("t", "kept"):
        put(saver, on(name), {"v": noise(50_000)})
    saver.pin("kept")
    reader = backend.open(ttl={"default_ttl": 600, "refresh_on_read": True})
    calls = count_calls(reader)
    for target in (backup.open(), InMemorySaver()):
        reader.export_threads(target)
    assert (calls["swap"], [t.expires_at for t in backup.open().threads()]) == (0, [None, None])
    backend.reset()
    backend.open().import_threads(backup.open())
    kept, restored = backend.open().threads()
    assert kept.expires_at is None
    assert abs(restored.expires_at - restored.updated_at - timedelta(hours=1)) < timedelta(
        minutes=1
    )
    backup.open().pin("t")
    backend.open().import_threads(backup.open())
    assert backend.open().threads()[1].expires_at is None


@pytest.mark.parametrize("keys", [None, [OTHER_KEY], [None, OTHER_KEY]])
def test_encrypted_threads_stay_encrypted(backend, backup, keys):
    saver = backend.open(encryption_keys=[KEY])
    say(chat(saver), on("secret id", user_id="secret"), "secret" + prose(30_000))
    assert saver.export_threads(backup.open(encryption_keys=keys)).problems == {}
    assert b"secret" not in backup.plain_bytes()
    restored = backup.open(encryption_keys=[OTHER_KEY if keys else KEY])
    assert everything(restored) == everything(saver)


def test_a_backup_follows_its_source_to_a_new_key(embedded, backup):
    for seed, name in enumerate(("idle", "busy")):
        say(chat(embedded.open()), on(name), "secret" + prose(30_000, seed))
    embedded.open().export_threads(backup.open())
    for keys in ([KEY, None], [OTHER_KEY, KEY]):
        saver = embedded.open(encryption_keys=keys)
        say(chat(saver), on("busy"), "secret")
        saver.rekey()
        assert saver.export_threads(backup.open(encryption_keys=keys)).problems == {}
        assert b"secret" not in backup.plain_bytes()
        assert everything(backup.open(encryption_keys=keys[:1])) == everything(saver)


def test_encrypted_threads_do_not_join_plain_ones_unasked(embedded, backup):
    saver, target = embedded.open(encryption_keys=[KEY]), backup.open()
    put(saver, on())
    put(target, on("plain"))
    with pytest.raises(UsageError, match="Nothing was moved"):
        saver.export_threads(target)
    assert len(target.threads()) == 1


def test_a_serde_that_encrypts_is_respected_on_either_side(embedded, backup):
    saver = embedded.open(serde=command.SERDE)
    say(chat(saver), on(), "secret")
    saver.export_threads(backup.open())
    assert everything(backup.open(serde=command.SERDE)) == everything(saver)
    other_serde = EncryptedSerializer.from_pycryptodome_aes(key=b"o" * 16)
    for name, serde in [("rekeyed", other_serde), ("plain", None)]:
        target = embedded.open(prefix=name, serde=serde)
        assert target.import_threads(saver).problems == {}
        assert contents(target) == contents(saver)
    backup.reset()
    target.export_threads(backup.open(serde=other_serde))
    assert b"secret" not in backup.plain_bytes()
    assert contents(backup.open(serde=other_serde)) == contents(saver)


def test_threads_in_format_1_are_exported_where_they_lie(sample, backup):
    calls = count_calls(sample)
    assert sample.export_threads(backup.open()).problems == {}
    assert (everything(backup.open()), calls["swap"]) == (everything(sample), 0)
    assert len(backup.open().threads(filter={"user_id": "c100"})) == 1


@pytest.mark.parametrize("moment", range(3))
def test_an_interrupted_export_shows_no_half_thread(embedded, backup, moment):
    saver, victim, writes = embedded.open(), backup.open(), count()
    put(saver, on(), {"v": noise(50_000)})

    def crash(name, call, arguments):
        if name in ("swap", "write_many") and next(writes) == moment:
            raise KeyboardInterrupt
        return call()

    intercept(victim, crash)
    with pytest.raises(KeyboardInterrupt):
        saver.export_threads(victim)
    assert backup.open().threads() == []
    lose_answer(target := backup.open(), "swap")
    assert saver.export_threads(target).checkpoints == 1
    assert everything(target) == everything(saver)


def test_a_thread_that_is_pruned_during_its_export_is_whole(backend, backup):
    saver, target = backend.open(), backup.open()
    put(saver, put(saver, on(), {"v": noise(50_000)}), {"v": noise(50_000, 1)})
    before_next(target, "swap", lambda: saver.prune(["t"]))
    assert backend.open().export_threads(target).problems == {}
    assert everything(target) == everything(saver)


@pytest.mark.leaves_damage
def test_damage_is_reported_and_mended_as_its_error_says(backend, backup, cli):
    saver = backend.open()
    for seed, name in enumerate(("fine", "part", "header")):
        put(saver, on(name), {"v": noise(50_000, seed)})
    before = everything(saver)
    saver.export_threads(backup.open())
    layout = backend.layout
    lost = next(iter(backend.names_in_use("part")))
    backend.engine.remove_many(layout.parts, [backend.thread("part").tree.parts.key(lost)])
    backend.overwrite(layout.maps, layout.map_key("header"), state=b"broken")
    report = backend.open().export_threads(backup.open(prefix="second"))
    assert (report.threads, sorted(report.problems)) == (["fine"], ["", "part"])
    for name in ("part", "header"):
        with pytest.raises(UnreadableError, match=r"Delete it.*then import it"):
            backend.open().get_tuple(on(name))
        assert cli("delete", name, "--yes").code == 0
        assert cli("import", backup.url, name, "--from-prefix", backend.prefix).code == 0
    assert everything(backend.open()) == before


@pytest.mark.usefixtures("memories")
def test_the_command_exports_one_customer_with_their_memories(backend, backup, cli, monkeypatch):
    monkeypatch.setenv("AEROSPIKE_ENCRYPTION_KEYS", KEY.hex())
    saver, index = (
        backend.open(encryption_keys=[KEY]),
        {"dims": 2, "embed": lambda t: [[1, 3]] * len(t)},
    )
    opening = partial(AerospikeStore.from_conn_string, index=index, encryption_keys=[KEY])
    with opening(backend.url, prefix=backend.prefix) as store:
        for user in (7, 8):
            put(saver, on(f"of {user}"), user_id=user)
            store.put(("users", str(user)), "likes", {"text": "secret tea"})
        try:
            words = ["--where", "user_id=7", "--since", "1h", "--memories-under", "users.7"]
            told = cli("export", backup.url, *words).out.splitlines()[-1]
            assert (told[:7], told.endswith(", 1 of them new.")) == ("1 memor", True)
            with opening(backup.url, prefix=backend.prefix) as copy:
                found, original = (s.search(("users", "7"), query="tea") for s in (copy, store))
                assert [item.dict() for item in found] == [item.dict() for item in original]
                assert copy.list_namespaces() == [("users", "7")]
            assert [t.thread_id for t in backup.open(encryption_keys=[KEY]).threads()] == ["of 7"]
            assert "--memories adds" in cli("export", backup.url).err
            assert cli("export", backup.url, "--memories", "--json").json["memories"]["new"] == 1
            store.delete_namespace(("users",))
            restored = cli("import", backup.url, "--include-deleted", "--json").json
            assert restored["memories"]["new"] == 2
            assert len(store.search(("users",))) == 2
        finally:
            store.delete_namespace(("users",))


@pytest.mark.parametrize("locked", ["backup.db", "mounted"])
def test_a_backup_that_cannot_be_written_is_read_and_restored(
    embedded, capsys, tmp_path, monkeypatch, locked
):
    cli, file = partial(command.run, capsys, embedded), tmp_path / "mounted" / "backup.db"
    file.parent.mkdir()
    say(chat(embedded.open()), on(), "one")
    cli("export", url := f"embedded:///{file}")
    before = everything(embedded.open()), file.read_bytes()
    embedded.reset()
    # Permissions would not stop a test that runs as root.
    monkeypatch.setattr(os, "access", lambda path, _: not str(path).endswith(locked))
    refused = cli("delete", "t", "--yes", "--url", url)
    assert (refused.code, "readonly" in refused.err) == (6, True)
    assert cli("import", url, "t", "t").out.startswith("1 thread(s)")
    assert (everything(embedded.open()), file.read_bytes()) == before


def test_an_export_that_lacks_a_key_leaves_no_file_to_pass_for_a_backup(embedded, capsys, tmp_path):
    put(embedded.open(encryption_keys=[KEY]), on())
    outcome = command.run(capsys, embedded, "export", f"embedded:///{tmp_path}/new.db")
    assert (outcome.code, list(tmp_path.glob("new.db*"))) == (7, [])


def test_memories_are_backed_up_where_there_is_no_thread(embedded, backup, capsys):
    with AerospikeStore.from_conn_string(embedded.url, prefix=embedded.prefix) as store:
        store.put(("users", "7"), "likes", {"text": "tea"})
    export = partial(command.run, capsys, embedded, "export", backup.url)
    assert "No memory matches" in export("--memories-under", "user.7").err
    assert export("--memories", "--json").json["memories"]["new"] == 1


def test_the_command_refuses_what_makes_no_sense(embedded, from_sqlite, capsys, tmp_path):
    from_sqlite.saver.setup()
    put(embedded.open(), on())
    cli, new = partial(command.run, capsys, embedded, "export"), f"embedded:///{tmp_path}/new.db"
    for words, cause in [
        ([embedded.url], "source itself"),
        (["backup.db"], "must be"),
        (["embedded://"], "Name a file"),
        ([new, "t", "--since", "1h"], "not both"),
        ([new, "--memories"], "No memories"),
        ([new, "--memories-under", ""], "empty label"),
        ([f"sqlite:///{tmp_path}/new.db", "--memories"], "only to"),
        ([f"sqlite:///{tmp_path}/new.db", "--to-prefix", "other"], "--to-prefix is for"),
        ([f"sqlite:///{tmp_path}/no/folder.db"], "Cannot write"),
        ([embedded.url.replace("embedded", "sqlite", 1)], "is a backup"),
        ([f"embedded:///{tmp_path}/old.db"], "SQLite saver's"),
        (["postgresql://user:hidden@[x"], "malformed"),
    ]:
        outcome = cli(*words)
        assert (outcome.code > 1, cause in outcome.err) == (True, True), outcome
        assert "hidden" not in outcome.err
    assert not list(tmp_path.glob("new.db*"))
    assert cli(new, "--where", "user_id=nobody").out.startswith("0 thread(s)")


def test_importing_from_a_server_whose_data_is_ours(server, backup, capsys):
    with MemoryBackend(server.url, server.prefix) as left_by_others:
        left_by_others.reset()
    say(chat(server.open()), on(), "one")
    words = ["import", server.url, "--sets", "nothing", "here", "--store-set", "nothing"]
    assert command.run(capsys, backup, *words).out.startswith("1 thread(s)")
    assert everything(backup.open()) == everything(server.open())
    elsewhere = command.run(capsys, backup, *words, "--prefix", "another")
    assert (elsewhere.code, server.prefix in elsewhere.err) == (2, True)
    assert command.run(capsys, server, *words).code in (2, 3)


def test_a_run_paused_here_resumes_there(other, saver, cli):
    fill(saver)
    outcome = cli("export", *other.words)
    assert (outcome.code, outcome.out[:11]) == (0, "3 thread(s)"), outcome
    for name in ("paused", "forked", "wide"):
        # SQLite keeps metadata as JSON, which has no tuples.
        there, here = (
            {c["id"]: (n, c, w) for n, c, _, w in contents(s, name)} for s in (other.saver, saver)
        )
        assert there == here
    say(chat(saver), on("forked"), "later")
    again = saver.export_threads(other.saver)
    assert (again.checkpoints, again.problems) == (3, {})
    assert say(chat(other.saver), on("forked"), "there") == exchange("one", "2", "later", "there")
    graph = busy_graph(other.saver)
    expected = ["first", 0, 1, 2, "yes", 4, 5, 6, 7, "second", 0, 1, 2, "no", 4, 5, 6, 7]
    assert graph.invoke(Command(resume="no"), on("paused"))["items"] == expected
    assert saver.export_threads(other.saver).problems == {}
    assert graph.get_state(on("paused")).values["items"] == expected


@pytest.mark.parametrize("kind", CHANNELS)
async def test_every_kind_of_channel_goes_on_there_also_when_pruned(other, embedded, kind):
    saver, texts = embedded.open(), [str(n) for n in range(14)]
    for name, said in [("t", texts), ("pruned", texts), ("short", texts[:2])]:
        say(chat(saver, kind), on(name), *said)
    saver.prune(["pruned", "short"])
    report = await saver.aexport_threads(other.saver)
    assert sorted(report.problems) == (["pruned", "short"] if kind == "delta" else [])
    for name, said in [("t", texts), ("pruned", texts), ("short", texts[:2])]:
        assert say(chat(other.saver, kind), on(name), "more") == exchange(*said, "more")


def test_what_another_saver_cannot_hold_is_reported(other, embedded):
    saver = embedded.open(encryption_keys=[KEY])
    order = ormsgpack.Ext(2, ormsgpack.packb(["shop.models", "Order", {"number": 7}]))
    put(saver, on(), {"order": order})
    saver.update_thread("t", metadata={"title": "Refund"})
    saver.update_thread("empty", metadata={"title": "New"})
    saver.pin("t")
    report = saver.export_threads(other.saver)
    assert report.threads == ["t"]
    assert "only what update_thread set" in report.problems["empty"][0]
    for word, problem in zip(("title", "pin", "encrypted"), report.problems["t"], strict=True):
        assert word in problem
    embedded.reset()
    embedded.open().import_threads(other.saver)
    assert ormsgpack.packb(order) in embedded.plain_bytes()


def test_what_postgres_would_alter_is_mended_or_left_behind(from_postgres, embedded):
    saver, there = embedded.open(), from_postgres.saver
    saver.get_next_version = lambda *_: 1
    root = put(saver, on("counted"))
    branches = [put(saver, root, {"v": [name]}) for name in "ab"]
    for name, value in [("nul", "a\0b"), ("nan", float("nan")), ("large", 1e100)]:
        put(saver, put(saver, on(name), {"v": "fine"}), {"v": value})
    report = saver.export_threads(there)
    assert (report.threads, sorted(report.problems)) == (["counted"], ["large", "nan", "nul"])
    assert [values_of(there.get_tuple(branch)) for branch in branches] == [
        {"v": ["a"]},
        {"v": ["b"]},
    ]
    assert {id_of(found.config) for found in there.list(None)} == set(map(id_of, [root, *branches]))


def test_an_id_that_the_target_refuses_does_not_stop_the_others(other, embedded):
    saver, refused = embedded.open(), "lone \ud800 and \0"
    for name in (refused, "fine"):
        put(saver, on(name))
    report = saver.export_threads(other.saver)
    assert (report.threads, list(report.problems)) == (["fine"], [refused])


@needs_langgraph(1, 2)
def test_a_target_that_loses_the_order_of_writes_does_not_get_the_thread(embedded):
    class Forgetful(InMemorySaver):
        def put_writes(self, config, writes, task_id, task_path=""):
            super().put_writes(config, writes, task_id)

    saver, there = embedded.open(), Forgetful()
    fill(saver)
    report = saver.export_threads(there)
    assert (sorted(report.threads), list(report.problems)) == (["forked", "wide"], ["paused"])
    assert "cannot hold 'items'" in report.problems["paused"][0]
    assert there.get_tuple(on("paused")) is None


def test_an_export_holds_few_of_a_threads_large_values_at_once(embedded, backup, monkeypatch):
    monkeypatch.setattr("langgraph_aerospike.storage.records.parts._BATCH_PARTS", 16)
    saver, target, config = embedded.open(cache_size=0), backup.open(cache_size=0), on()
    for seed in range(16):
        config = put(saver, config, {"v": noise(500_000, seed)})
    tracemalloc.start()
    try:
        assert saver.export_threads(target).checkpoints == 16
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_an_interrupted_move_out_leaves_no_half_thread(embedded):
    class Failing(InMemorySaver):
        puts = count()

        def put(self, *arguments):
            if next(self.puts) == 4:
                raise KeyboardInterrupt
            return super().put(*arguments)

    saver, there = embedded.open(), Failing()
    say(chat(saver), on(), "one", "two")
    with pytest.raises(KeyboardInterrupt):
        saver.export_threads(there)
    assert list(there.list(None)) == []
    assert saver.export_threads(there).problems == {}
    assert contents(there) == contents(saver)
    with pytest.raises(UsageError, match="target_saver"):
        saver.export_threads("sqlite:///file.db")
