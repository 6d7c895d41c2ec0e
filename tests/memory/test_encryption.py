"""Memories under `encryption_keys`."""

from hashlib import sha256
from types import SimpleNamespace

import pytest
from langgraph.store.base import PutOp

from langgraph_aerospike import AerospikeSaver, UnreadableError
from langgraph_aerospike.memory import vectors
from tests.support import command
from tests.support.graphs import noise, on, put
from tests.support.keys import KEY, OTHER_KEY
from tests.support.memories import Words, everything, keys

SPACE = ("users", "secret user")
MEMORIES = {
    **{(SPACE, f"secret key {n}"): {"text": f"secret w{n}"} for n in range(100)},
    ((*SPACE, "files"), "large"): {"text": "file", "body": "secret" + noise(20_000).hex()},
}


def fill(store):
    store.batch(PutOp(*at, value) for at, value in MEMORIES.items())


def leaks(backend):
    secrets = {
        "text": b"secret",
        "hash of a key": sha256(b"secret key 7").digest()[:8],
        "vector": vectors.pack_vector(Words().vector("secret w7"), 64),
    }
    stored = backend.plain_bytes()
    return {name for name, secret in secrets.items() if secret in stored}


def assert_whole(store):
    assert everything(store) == MEMORIES
    assert keys(store.search(SPACE, query="secret w7", filter={"text": "secret w7"})) == [
        "secret key 7"
    ]
    assert store.list_namespaces(suffix=("files",)) == [(*SPACE, "files")]


def test_no_label_key_value_or_vector_is_in_any_record(backend):
    fill(backend.open(encryption_keys=[KEY]))
    assert leaks(backend) == set()
    assert_whole(store := backend.open(encryption_keys=[KEY]))
    assert store.delete_namespace(("users",)) == len(MEMORIES)


@pytest.mark.parametrize("given", [None, [OTHER_KEY]])
def test_a_missing_key_raises_and_never_looks_like_no_memories(backend, given):
    fill(backend.open(encryption_keys=[KEY]))
    store = backend.open(encryption_keys=given)
    for call in (
        lambda: store.get(SPACE, "secret key 7"),
        lambda: store.put(SPACE, "new", {}),
        lambda: store.search(SPACE),
        lambda: store.search(("users",)),
        lambda: store.list_namespaces(prefix=("users",)),
        lambda: store.delete_namespace(("users",)),
    ):
        with pytest.raises(UnreadableError, match="encryption_keys"):
            call()
    assert_whole(backend.open(encryption_keys=[KEY]))


async def test_rekey_encrypts_plain_memories_and_changes_the_key(backend):
    fill(backend.open())
    assert len(leaks(backend)) == 3
    for new, old in [(OTHER_KEY, None), (KEY, OTHER_KEY)]:
        assert_whole(both := backend.open(encryption_keys=[new, old]))
        assert (both.rekey(), await both.arekey()) == (2, 0)
        assert leaks(backend) == set()
        assert_whole(backend.open(encryption_keys=[new]))


def test_the_command_rekeys_threads_and_memories(embedded, capsys, monkeypatch):
    place = SimpleNamespace(url=embedded.url, prefix=embedded.store_prefix)
    fill(embedded.open())
    monkeypatch.setenv("AEROSPIKE_ENCRYPTION_KEYS", f"{OTHER_KEY.hex()},none")
    assert "0 thread(s) and 2 namespace(s)" in command.run(capsys, place, "rekey").out
    with AerospikeSaver.from_conn_string(
        place.url, prefix=place.prefix, encryption_keys=[OTHER_KEY]
    ) as saver:
        put(saver, on())
    monkeypatch.setenv("AEROSPIKE_ENCRYPTION_KEYS", f"{KEY.hex()},{OTHER_KEY.hex()}")
    assert command.run(capsys, place, "rekey", "--json").json == {"threads": 1, "namespaces": 2}
    assert_whole(embedded.open(encryption_keys=[KEY]))
    assert (
        "secret w7"
        in command.run(capsys, place, "memories", "show", ".".join(SPACE), "secret key 7").out
    )
