"""Whose a thread is, what is not stored with it, and what an error report may show."""

import re
import traceback
from uuid import uuid4

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import PutOp
from langgraph.types import Command

from langgraph_aerospike import AerospikeSaver, AerospikeStore, TimeTravel, UsageError, arguments
from langgraph_aerospike.checkpoints import summary
from langgraph_aerospike.storage.records.format import Value
from tests.support import command
from tests.support.backend import Backend
from tests.support.graphs import Log, chain, chat, nested_approval, noise, note, on, put, say
from tests.support.keys import KEY
from tests.support.memories import MemoryBackend, everything
from tests.support.reading import readable_bytes
from tests.support.servers import ROOT


def ids(threads):
    return sorted(thread.thread_id for thread in threads)


def approved_by_a_manager(saver, thread_id="t", customer="c100"):
    graph = nested_approval(saver)
    graph.invoke({}, on(thread_id, user_id=customer))
    graph.invoke(Command(resume="yes"), on(thread_id, user_id="manager", desk="refunds"))
    return graph


@pytest.mark.parametrize("is_imported", [False, True])
def test_a_run_adds_keys_and_changes_none(saver, is_imported):
    approved_by_a_manager(source := InMemorySaver() if is_imported else saver)
    if is_imported:
        saver.import_threads(source)
    assert saver.get_thread("t").metadata == {"user_id": "c100", "desk": "refunds"}
    assert saver.threads(filter={"user_id": "manager"}) == []
    saver.update_thread("t", metadata={"desk": "sales"})
    assert saver.delete_threads(filter={"user_id": "c100", "desk": "sales"}).threads == ["t"]


def test_undoing_a_run_of_a_pruned_thread_leaves_its_owner(saver):
    head = put(saver, put(saver, put(saver, on(), user_id="c100")), run_id="r", user_id="m", a=1)
    saver.prune(["t"], keep_last=2)
    saver.delete_for_runs(["r"])
    assert (saver.get_tuple(head), saver.get_thread("t").metadata) == (None, {"user_id": "c100"})


def test_a_uuid_means_its_text(backend, capsys):
    saver, user = backend.open(), uuid4()
    say(chat(saver), on("setting", user_id=user), "hi")
    say(chat(saver), on("metadata") | {"metadata": {"user_id": user}}, "hi")
    say(chat(saver), on("text", user_id=str(user)), "hi")
    saver.update_thread("titled", metadata={"user_id": user})
    for form in (user, str(user)):
        assert len(saver.threads(filter={"user_id": form}, limit=9)) == 4
        assert len(list(saver.list(on("setting"), filter={"user_id": form}))) == 3
    deleted = command.run(capsys, backend, "delete", f"--where=user_id={user}", "-y", "--json")
    assert len(deleted.json["threads"]) == 4


def test_rekey_lets_the_index_find_a_uuid_that_format_2_stored(backend, capsys):
    saver, user = backend.open(), uuid4()
    put(saver, on())
    stored = saver.serde.dumps_typed({"user_id": user, summary.FIXED: ["user_id"]})
    backend.database().update("t", lambda txn: setattr(txn.header, "metadata", Value(*stored)))
    assert command.run(capsys, backend, "rekey", "--json").json["threads"] == 1
    assert (ids(saver.threads(filter={"user_id": user}, limit=1)), saver.rekey()) == (["t"], 0)


CREDENTIALS = {
    "openai_key": "sk-hunter",
    "githubToken": "hunter",
    "APIKey": "hunter",
    "x-api-key": "hunter",
    "DB_PASSWORD": "hunter",
    "client_secret": "hunter",
    "authorization": "hunter",
    "db": "postgres://me:hunter@db/app",
    "dsn": "host=db password=hunter",
    "hook": "https://example.test/hook?token=hunter",
    "openai": "sk-proj-hunter" + "0" * 20,
    "header": "Bearer hunter",
    "api_key_openai": "hunter",
    "password_db": "hunter",
    "repo": f"https://ghp_hunter{'0' * 30}@example.test/a",
    "maps": f"https://example.test/?key=hunter{'0' * 20}",
    "headers": '{"Authorization": "hunter"}',
}
SETTINGS = {
    "author": "Ann",
    "max_tokens": 9,
    "use_auth": True,
    "customer_key": "c100",
    "idempotency_key": "i1",
    "tokenizer": "plain",
    "workspace_key": "w1",
    "token_type": "bearer",
    "api_key_env": "OPENAI_API_KEY",
    "monkey": "George",
    "site": "https://ann@example.test:8080/a?b=c",
}


@pytest.mark.parametrize("is_copied", [False, True], ids=["", "as older releases copy them"])
def test_credentials_in_configurable_are_not_stored(backend, monkeypatch, is_copied):
    explicit = {"reset_token": "wanted", "account_key": "acme"}
    metadata = explicit | (CREDENTIALS if is_copied else {})
    if is_copied:
        monkeypatch.setattr(arguments, "copies_to_metadata", CREDENTIALS.__contains__)
    graph = chain(Log, saver := backend.open(), a=note(1))
    graph.invoke({}, on(**CREDENTIALS, **SETTINGS, account_key="acme") | {"metadata": metadata})
    graph.update_state(on(**CREDENTIALS), {"log": [2]})
    assert saver.get_thread("t").metadata == SETTINGS | explicit
    assert b"hunter" not in backend.plain_bytes()


def test_a_filter_with_the_stores_operators_raises(saver):
    put(saver, on(), archived=False)
    for wanted in ({"archived": {"$ne": True}}, {"$or": [{"archived": False}]}):
        for call in (saver.threads, saver.delete_threads):
            with pytest.raises(UsageError, match=r"has no \$"):
                call(filter=wanted)


def test_the_commands_inbox_has_forks_only_on_request(backend, capsys):
    (graph := nested_approval(backend.open())).invoke({}, on())
    graph.invoke(None, TimeTravel(graph).fork("t@1", thread_id="f"))
    for words, count in [([], 2), (["--interrupted"], 1), (["--interrupted", "--forks"], 2)]:
        assert len(command.run(capsys, backend, "threads", "--json", *words).json) == count


def test_the_documented_export_and_erasure_of_one_customer(backend, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "threads.md").read_text()
    recipe = re.search(r"export and erasure\s+```python\n(.*?)```", page, re.DOTALL)[1]
    saver, by_uuid = backend.open(), uuid4()
    graph = approved_by_a_manager(saver, "approved")
    approved_by_a_manager(saver, by_uuid)
    approved_by_a_manager(saver, "someone else's", customer=uuid4())
    TimeTravel(graph).fork("approved@1", thread_id="fork")
    saver.update_thread("titled", metadata={"user_id": "c100", "title": "Hello"})
    saver.pin("approved")
    monkeypatch.chdir(tmp_path)
    with MemoryBackend(backend.url, backend.prefix + "m") as memories:
        store = memories.open()
        for user in ("c100", "c200"):
            store.put(("users", user, "facts"), "name", {"text": user})
        exec(recipe, {"AerospikeSaver": AerospikeSaver, "saver": saver, "store": store})
        assert list(everything(store).values()) == [{"text": "c200"}]
        assert b"c100" not in readable_bytes(backend) + readable_bytes(memories)
    assert ids(saver.threads()) == ["someone else's"]
    with Backend("embedded:///c100.db", "langgraph") as file:
        assert ids(file.open().threads()) == sorted(["approved", "fork", "titled", str(by_uuid)])


SECRET = "hunter"


async def reported(call):
    """Return what an error tracker would record below the caller's own frames."""
    with pytest.raises(Exception) as caught:  # noqa: PT011
        await call()
    report = traceback.TracebackException.from_exception(caught.value, capture_locals=True)
    del report.stack[: 1 + max(n for n, f in enumerate(report.stack) if "/tests/" in f.filename)]
    assert any("langgraph_aerospike" in frame.filename for frame in report.stack)
    return "".join(report.format())


@pytest.mark.leaves_damage
async def test_no_frame_of_an_error_holds_a_key_a_value_or_a_password(backend):
    keys = {"encryption_keys": [KEY]}
    saver = backend.open(**keys, max_value_size=100_000, cache_size=0)
    put(saver, on(), {"log": [SECRET], "cargo": noise(20_000)}, step=0)
    backend.engine.remove_many(backend.layout.parts, list(backend.parts()))
    graph, huge = chain(Log, saver, a=note("a")), {"v": SECRET * 100_000}

    async def listed():
        return [found async for found in saver.alist(on())]

    with MemoryBackend(backend.url, backend.prefix + "m") as memories:
        store = memories.open(**keys, max_value_size=100)
        for call in [
            lambda: AerospikeSaver.from_conn_string(f"aerospike://me:{SECRET}@/", **keys),
            lambda: AerospikeStore.from_conn_string("embedded://", prefix="?", **keys),
            lambda: AerospikeSaver(None, "test", **keys),
            lambda: put(saver, on(), huge),
            lambda: saver.put_writes(on(checkpoint_id="1"), [*huge.items()], "task"),
            lambda: saver.aput_writes(on(checkpoint_id="1"), [*huge.items()], "task"),
            lambda: saver.aupdate_thread("t", metadata=huge),
            lambda: saver.get_tuple(on()),
            lambda: list(saver.list(on())),
            listed,
            lambda: saver.redact("t", SECRET),
            lambda: saver.aredact("t", SECRET),
            lambda: TimeTravel(graph).fork("t", {"log": [SECRET]}),
            lambda: store.batch([PutOp(("a",), "k", huge)]),
            lambda: store.abatch([PutOp(("a",), "k", huge)]),
        ]:
            text = await reported(call)
            assert (SECRET in text, "kkkk" in text) == (False, False), text[:3000]
