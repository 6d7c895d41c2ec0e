"""Backing up memories, restoring them, and moving them in and out a second time."""

import sqlite3
from contextlib import closing

import pytest
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from langgraph_aerospike import AerospikeSaver, UsageError
from tests.support.backend import count_calls
from tests.support.graphs import prose
from tests.support.keys import KEY, OTHER_KEY
from tests.support.memories import (
    NS,
    MemoryBackend,
    assert_same,
    check_memories,
    everything,
    fill,
    keys,
    word_index,
)
from tests.support.postgres import postgres


@pytest.fixture
def backup(tmp_path, prefix):
    with MemoryBackend(f"embedded:///{tmp_path}/backup.db", prefix) as place:
        yield place
        check_memories(place)


@pytest.fixture
def sqlite(tmp_path):
    with SqliteStore.from_conn_string(str(tmp_path / "old.db")) as store:
        yield store


@pytest.mark.parametrize("words", [["--memories"], []], ids=["with memories", "threads only"])
def test_a_backup_is_restored_with_the_new_key_alone(backend, backup, run, monkeypatch, words):
    def with_keys(*keys):
        monkeypatch.setenv("AEROSPIKE_ENCRYPTION_KEYS", ",".join(key.hex() for key in keys))
        return run

    fill(store := backend.open(encryption_keys=[KEY]))
    # The store's fixtures know nothing of a saver's records, so it only makes its indexes.
    AerospikeSaver.from_conn_string(backend.url, prefix=backend.store_prefix).close()
    before = everything(store)
    assert with_keys(KEY)("export", backup.url, "--memories").code == 0
    store.delete_namespace(("bulk",))
    assert with_keys(OTHER_KEY, KEY)("export", backup.url, *words).code == 0
    backend.reset()
    assert with_keys(OTHER_KEY)("import", backup.url).code == 0
    assert everything(backend.open(encryption_keys=[OTHER_KEY])) == before


async def test_a_backup_with_no_key_follows_its_source_to_a_new_one(backend, backup):
    fill(old := backend.open(encryption_keys=[KEY]))
    assert (await old.aexport_memories(backup.open(), NS)).new == 2
    assert backend.open(encryption_keys=[OTHER_KEY, KEY]).export_memories(backup.open()).new == 1
    assert everything(backup.open(encryption_keys=[OTHER_KEY])) == everything(old)


@pytest.mark.parametrize("given", [None, [None, OTHER_KEY]])
def test_encrypted_memories_stay_encrypted(backend, backup, given):
    backup.open(encryption_keys=[None, KEY]).put(("open",), "k", {"text": "public"})
    source = backup.open(encryption_keys=[KEY, None])
    source.put(NS, "secret key", {"text": "secret", "more": prose(30_000)})
    source = backup.open(encryption_keys=[None, KEY])
    assert backend.open(encryption_keys=given).import_memories(source).new == 2
    assert everything(
        backend.open(encryption_keys=[None, OTHER_KEY if given else KEY])
    ) == everything(source)
    assert b"secret" not in backend.plain_bytes()


def test_encrypted_memories_do_not_join_plain_ones_unasked(store, backup):
    fill(source := backup.open(encryption_keys=[KEY]))
    store.put(("open",), "k", {})
    with pytest.raises(UsageError, match="Nothing was moved"):
        store.import_memories(source)
    assert len(everything(store)) == 1


def test_a_second_export_brings_an_expiry_that_reads_extended(store, backup, run, wait):
    store.put(NS, "k", {"text": "tea", "more": prose(20_000)}, ttl=10)
    assert run("export", backup.url, "--memories").code == 0
    wait(400)
    assert store.get(NS, "k", refresh_ttl=True)
    assert run("export", backup.url, "--memories").code == 0
    calls = count_calls(target := backup.open())
    assert (store.export_memories(target).new, calls["swap"]) == (0, 0)
    wait(400)
    (found,) = target.search(NS, query="tea", refresh_ttl=False)
    assert (found.score, found.value) == (1, everything(store)[NS, "k"])
    wait(210)
    assert everything(target) == everything(store) == {}


def test_an_extended_expiry_keeps_the_vectors_that_were_made_here(store, backup, wait):
    (source := backup.open(index=None)).put(NS, "k", {"text": "tea"}, ttl=10)
    store.import_memories(source)
    wait(400)
    source.get(NS, "k", refresh_ttl=True)
    store.import_memories(source)
    wait(400)
    assert [item.score for item in store.search(NS, query="tea")] == [1]
    assert store.embeddings.documents == ["tea"]


@pytest.mark.parametrize("size", [10, 20_000])
def test_a_memory_that_is_overwritten_within_its_second_is_imported(store, sqlite, size):
    for seed in range(3):
        sqlite.put(NS, "k", value := {"text": prose(size, seed)})
        sqlite.conn.execute("UPDATE store SET updated_at = '2025-03-01 12:00:00'")
        assert [store.import_memories(sqlite).new for _ in range(2)] == [1, 0]
        assert store.get(NS, "k").value == value
    store.put(NS, "k", {"text": "written here"})
    assert store.import_memories(sqlite).new == 0


@pytest.mark.parametrize("kind", ["backup", "sqlite"])
def test_a_restore_leaves_out_erased_namespaces(store, backup, sqlite, run, tmp_path, kind):
    source = backup.open() if kind == "backup" else sqlite
    url = backup.url if kind == "backup" else f"sqlite:///{tmp_path}/old.db"
    fill(source)
    store.import_memories(source)
    store.delete_namespace(NS)
    store.delete_namespace(("bulk",))
    # The customer has come back, which does not bring back what was erased.
    store.put(NS, "new", {"text": "likes coffee"})
    source.put(("other",), "k", {})
    report = store.import_memories(source)
    assert (report.new, report.deleted, report.problems) == (1, 3, [])
    assert "Left out 3 memories" in run("import", url).out
    calls = count_calls(store)
    dry = store.import_memories(source, include_deleted=True, dry_run=True)
    assert (dry.new, dry.dry_run, calls["swap"]) == (3, True, 0)
    words = ["import", url, "--include-deleted", "--memories-under", "users.c100", "--json"]
    assert run(*words, "--dry-run").json["memories"]["new"] == 2
    assert len(everything(store)) == 2
    assert run(*words).json["memories"]["new"] == 2
    assert (sorted(keys(store.search(NS))), store.search(("bulk",))) == (["dog", "new", "tea"], [])
    assert "No memory matches" in run("import", url, "--memories-under", "user").err


def test_memories_come_from_a_file_with_the_applications_own_tables(store, sqlite, run, tmp_path):
    fill(sqlite)
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript("CREATE TABLE checkpoints (id); CREATE TABLE store_vectors (id)")
    assert run("import", f"sqlite:///{tmp_path}/old.db").code == 0
    assert_same(store, sqlite)


def test_memories_move_out_to_any_store(backend):
    fill(store := backend.open(encryption_keys=[KEY]))
    store.put(NS, "off", {"text": "dog"}, index=False, ttl=5)
    there = InMemoryStore(index=word_index())
    report = store.export_memories(there, NS)
    assert (report.new, len(report.problems)) == (3, 2)
    assert ("not encrypted" in report.problems[0], "TTL" in report.problems[1]) == (True, True)
    assert [i.key for i in there.search((), query="dog") if i.score] == ["dog"]
    store.put(NS, "tea", {"text": "likes green tea"})
    there.put((*NS, "pets"), "dog", {"text": "has two dogs"})
    report = store.export_memories(there)
    assert (report.new, "'dog'" in report.problems[0]) == (2, True)
    assert everything(there) == {
        **everything(store),
        ((*NS, "pets"), "dog"): {"text": "has two dogs"},
    }
    with pytest.raises(UsageError, match="target_store must be"):
        store.export_memories("sqlite:///new.db")


def test_a_memory_that_postgres_refuses_does_not_stop_the_others(embedded):
    from langgraph.store.postgres import PostgresStore

    fill(store := embedded.open(encryption_keys=[None, KEY]))
    store.put(NS, "brief", {}, ttl=5)
    store.put(NS, "nul", {"text": "a\0b"})
    with (
        postgres() as url,
        PostgresStore.from_conn_string(url or pytest.skip("no PostgreSQL")) as there,
    ):
        there.setup()
        first, second = store.export_memories(there), store.export_memories(there)
        assert (first.new, second.new, len(first.problems)) == (4, 0, 1)
        assert "'nul'" in first.problems[0]
        expiring = there.conn.execute("SELECT key FROM store WHERE expires_at > now()").fetchall()
        assert expiring == [{"key": "brief"}]


def test_deleting_a_customers_threads_says_that_their_memories_stay(backend, run):
    def erase():
        outcome = run("delete", "--where", "user_id=c100", "--yes", "--json")
        assert outcome.json["threads"] == []
        return outcome.err

    AerospikeSaver.from_conn_string(backend.url, prefix=backend.store_prefix).close()
    store = backend.open()
    assert erase() == ""
    fill(store)
    assert "Memories are not threads" in erase()
    assert "`memories delete NAMESPACE`" in erase()
    backend.open(encryption_keys=[KEY, None]).rekey()
    assert "Memories are not threads" in erase()
