"""Importing memories, the `memories` command, and a library that keeps files in a store."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore
from langgraph.store.sqlite.base import VECTOR_MIGRATIONS
from sqlite_vec import serialize_float32

from langgraph_aerospike import AerospikeStore, UsageError
from langgraph_aerospike.memory import namespace as namespace_module
from langgraph_aerospike.store import memories_of
from tests.support import command
from tests.support.admin import Admin
from tests.support.graphs import noise
from tests.support.memories import NS, Words, assert_same, everything, fill, keys, word_index
from tests.support.postgres import postgres


def test_the_command_imports_sqlite_with_dates_expiries_and_vectors(backend, run, tmp_path, wait):
    with SqliteStore.from_conn_string(str(tmp_path / "old.db")) as source:
        fill(source, 250)
        source.put(NS, "brief", {"text": "soon gone"}, ttl=5)
        source.put(NS, "stale", {"text": "private"})
        # As a store with an index writes them. That needs a SQLite which can load extensions.
        source.conn.execute(VECTOR_MIGRATIONS[0])
        source.conn.executemany(
            "INSERT INTO store_vectors VALUES ('users.c100', ?, 'text', ?, ?3, ?3)",
            [
                (key, serialize_float32(Words().vector("tea")), written)
                for key, written in [
                    ("tea", datetime.now(UTC).isoformat(" ")),
                    ("stale", "2020-01-01"),
                ]
            ],
        )
        url = f"sqlite:///{tmp_path}/old.db"
        assert run("import", url, "--json").json["memories"]["new"] == 252
        assert "252 memories, 0 of them new" in run("import", url).out
        assert_same(store := backend.open(), source)
    found = store.search(NS, query="tea")
    assert {item.key: item.score for item in found if item.score} == {"tea": 1}
    wait(310)
    assert store.get(NS, "brief") is None


def test_a_memory_that_cannot_come_is_reported_and_the_rest_come(backend, run, tmp_path):
    with SqliteStore.from_conn_string(str(tmp_path / "old.db")) as source:
        fill(source)
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection, connection:
        connection.execute("UPDATE store SET prefix = 'a..b' WHERE key = 'dog'")
    outcome = run("import", f"sqlite:///{tmp_path}/old.db")
    assert (outcome.code, "'dog'" in outcome.out) == (1, True)
    assert len(everything(backend.open())) == 2


def test_import_from_postgres(embedded, capsys):
    from langgraph.store.postgres import PostgresStore

    with postgres() as url:
        if not url:
            pytest.skip("PostgreSQL is not installed")
        with PostgresStore.from_conn_string(url) as probe:
            query = "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
            has_vectors = bool(probe.conn.execute(query).fetchall())
            probe.conn.execute("ALTER ROLE postgres SET timezone = 'UTC'")
        with PostgresStore.from_conn_string(
            url, index=word_index() if has_vectors else None
        ) as old:
            old.setup()
            fill(old, 250)
            store = embedded.open()
            assert store.import_memories(old).new == 250
            assert len(store.embeddings.documents) == (0 if has_vectors else 250)
            assert_same(store, old)
            assert keys(store.search(NS, query="dog", limit=1)) == ["dog"]
            old.put(NS, "tea", {"text": "likes coffee"})
            place = SimpleNamespace(url=embedded.url, prefix=embedded.store_prefix)
            assert "250 memories, 1 of them new" in command.run(capsys, place, "import", url).out
            assert_same(store, old)


def test_import_from_aerospike_s_own_store_on_a_shared_client(server, wait):
    from langgraph.store.aerospike import AerospikeStore as TheirStore

    admin, name = Admin(server.url), server.store_prefix
    source = TheirStore(admin.client, admin.namespace, f"{name}_theirs")
    fill(source, 250)
    source.put(NS, "brief", {"text": "soon gone"}, ttl=5)
    with AerospikeStore(admin.client, admin.namespace, prefix=name, index=word_index()) as store:
        assert store.import_memories(source).new == 251
        assert store.import_memories(source).new == 0
        assert len(store.embeddings.documents) == 251
        assert_same(store, source)
        wait(310)
        assert store.get(NS, "brief") is None
    assert admin.client.is_connected()


def test_import_from_any_store_and_into_other_dims(embedded):
    fill(source := InMemoryStore(), 250)
    store = embedded.open()
    assert store.import_memories(source).new == 250
    store.put(NS, "off", {"text": "dog"}, index=False, ttl=60)
    changed = embedded.open(prefix="other", index=word_index(500))
    assert changed.import_memories(store).new == 251
    assert_same(changed, store)
    found = changed.search(NS, query="dog")
    assert [(item.key, bool(item.score)) for item in found][::2] == [("dog", True), ("off", False)]
    with pytest.raises(UsageError, match="sync store"):
        store.import_memories("sqlite:///old.db")


def test_a_second_import_adds_the_vectors_that_the_first_could_not(embedded):
    fill(source := InMemoryStore())
    plain, indexed = embedded.open(index=None), embedded.open()
    assert plain.import_memories(source).new == 3
    assert [indexed.import_memories(source).new for _ in range(2)] == [3, 0]
    plain.put(NS, "cat", {"text": "has a cat"})
    assert [indexed.import_memories(plain).new for _ in range(2)] == [1, 0]
    assert plain.import_memories(source).new == 0
    assert [keys(indexed.search((), query=q, limit=1)) for q in ("dog", "cat")] == [
        ["dog"],
        ["cat"],
    ]


def test_a_copy_misses_no_memory_that_is_updated_meanwhile(store, monkeypatch):
    monkeypatch.setattr(namespace_module, "_MOST_AT_ONCE", 3)
    store.batch(PutOp(NS, str(n), {"text": "old"}) for n in range(20))
    copied = set()
    for number, (writes, _) in enumerate(memories_of(store).batches()):
        assert len(writes) <= 3
        copied.update(int(write.key) for write in writes)
        if number < 8:
            store.put(NS, str(number % 5), {"text": "new"})
    assert copied == set(range(20))


def test_sweep_and_doctor_cover_a_prefix_that_has_only_a_store(embedded, capsys):
    def run(*words):
        return command.run(capsys, SimpleNamespace(url=embedded.url, prefix="only"), *words)

    store = embedded.open(prefix="only")
    for seed in range(2):
        # The chunks of a key this long may be shared, so an overwrite leaves them to a sweep.
        store.put(NS, noise(20_000).hex(), {"n": seed})
    unused = run("sweep", "--dry-run", "--json").json["records"]
    assert unused == run("sweep", "--yes", "--json").json["records"] > 0
    assert store.sweep() == 0
    found = {finding["check"]: finding["status"] for finding in run("doctor", "--json").json}
    assert (found["store's indexes"], "indexes" in found) == ("ok", False)


def test_sweep_frees_the_expired_memories_of_a_namespace_that_nobody_writes(backend, run, wait):
    store = backend.open()
    store.put(NS, "kept", {})
    store.put(NS, "brief", {"body": "secret " * 2000}, ttl=1)
    wait(62)
    assert run("sweep", "--dry-run").out == "Would free 1 memory that had expired.\n"
    assert b"secret" in backend.plain_bytes()
    assert run("sweep", "--yes", "--json").json["expired_memories"] == 1
    assert b"secret" not in backend.plain_bytes()
    assert keys(store.search(NS)) == ["kept"]


def test_the_command_lists_shows_searches_and_deletes(backend, run):
    fill(store := backend.open())
    store.put(NS, "odd", {"text": "\x1b[2J[red]x\u202e", "id": "7"})
    assert run("memories", "list", "users", "--json").json == [
        {"namespace": list(NS), "memories": 2},
        {"namespace": [*NS, "pets"], "memories": 1},
    ]
    assert "users.c100.pets" in run("memories", "list").out
    assert '"text": "likes tea"' in run("memories", "show", "users.c100", "tea").out
    listed = run("memories", "search", "users", "--where", "id=7").out
    assert ("[red]x" in listed, "\u202e" in listed, "tea" in listed) == (True, False, False)
    index = ("--index", "tests.support.memories:INDEX")
    by_meaning = run("memories", "search", "--query", "a dog", *index, "--limit", "1", "--json")
    assert ([item["key"] for item in by_meaning.json], "more" in by_meaning.err) == (["dog"], True)
    for words, code in [
        (["search", "--query", "dog"], 2),
        (["list", "users..c100"], 2),
        (["show", "users.c100", "absent"], 3),
        (["delete", "users.c100", "tea", "absent", "--yes"], 3),
        (["delete", "users"], 2),
        (["delete", "", "--yes"], 2),
        (["list", "--prefix", "mistyped"], 3),
    ]:
        assert run("memories", *words).code == code, words
    for words in (["list"], ["search"], ["delete", "--yes"]):
        assert "by periods" in run("memories", *words, "users/c100").err
    assert "Would delete 3" in run("memories", "delete", "users", "--dry-run").out
    assert run("memories", "delete", "users.c100", "tea", "--yes", "--json").json["memories"] == 1
    assert "Deleted 2" in run("memories", "delete", "users", "--yes").out
    assert store.list_namespaces() == [("bulk",)]


def test_deepagents_keeps_its_files_in_the_store(backend, store):
    backends = pytest.importorskip("deepagents.backends")
    files = backends.StoreBackend(store=store, namespace=lambda _: ("files",))
    photo = noise(1_500_000)
    files.upload_files([(f"/notes/{n}.md", f"note {n}".encode()) for n in range(230)])
    files.upload_files([("/photo.jpg", photo)])
    assert files.write("/plan.md", "buy tea").error is None
    assert files.edit("/plan.md", "tea", "coffee").error is None
    files = backends.StoreBackend(store=backend.open(), namespace=lambda _: ("files",))
    assert len(files.ls("/notes/").entries) == len(files.glob("**/*.md").matches) - 1 == 230
    assert [match["path"] for match in files.grep("coffee").matches] == ["/plan.md"]
    assert files.download_files(["/photo.jpg"])[0].content == photo
    assert files.delete("/notes").error is None
    assert sorted(keys(store.search(("files",)))) == ["/photo.jpg", "/plan.md"]
