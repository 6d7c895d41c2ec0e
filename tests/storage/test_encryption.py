"""`encryption_keys`: nothing readable is stored, and everything still works."""

import base64
from datetime import timedelta
from hashlib import sha256

import pytest
import zstandard
from langgraph.types import Command

from langgraph_aerospike import AerospikeSaver, TimeTravel, UnreadableError, UsageError
from langgraph_aerospike.checkpoints.items import run_name
from langgraph_aerospike.checkpoints.summary import tag_of
from langgraph_aerospike.storage.records.encryption import PLAIN
from langgraph_aerospike.storage.records.index_values import TICKS, tag_slot
from tests.support import command
from tests.support.backend import before_next, count_calls
from tests.support.graphs import (
    CHANNELS,
    chat,
    contents,
    exchange,
    nested_approval,
    noise,
    on,
    prose,
    put,
    put_chain,
    say,
    transcript_of,
    values_of,
)
from tests.support.keys import KEY, OTHER_KEY
from tests.support.samples import sample_place

TEXTS = ["secret text", "secret long " + prose(20_000)] * 3
RUNS = [f"secret run {number}" for number in range(len(TEXTS))]


def fill(saver):
    for kind in CHANNELS:
        for number, text in enumerate(TEXTS):
            # LangGraph takes a run id that it has just seen for the same run, and drops the input.
            say(chat(saver, kind), on(kind, user_id="secret user", run_id=RUNS[number]), text)
    nested_approval(saver).invoke({"cargo": "secret state"}, on("secret id"))


def assert_whole(saver):
    for kind in CHANNELS:
        assert transcript_of(chat(saver, kind), on(kind)) == exchange(*TEXTS)
    assert {t.thread_id for t in saver.threads(filter={"user_id": "secret user"})} == {*CHANNELS}
    assert [t.thread_id for t in saver.threads(interrupted=True)] == ["secret id"]


def leaks(backend):
    """Return what someone without a key can find, or confirm, in the records."""
    stored, threads = backend.plain_bytes(), backend.records(backend.layout.maps).values()
    slot = tag_slot(tag_of("user_id", "secret user"), PLAIN.master)
    found = {
        "text": b"secret" in stored,
        "channel": b"messages" in stored,
        "run": run_name(RUNS[-1]) in stored,
        "tag": any(0 <= tag - slot < TICKS for bins in threads for tag in bins.get("tags", ())),
    }
    return {name for name, is_there in found.items() if is_there}


def test_nothing_is_readable_and_every_feature_works(backend):
    saver = backend.open(encryption_keys=[KEY], ttl=timedelta(hours=1))
    fill(saver)
    assert leaks(backend) == set()
    saver = backend.open(encryption_keys=[KEY], ttl=timedelta(days=1))
    assert_whole(saver)
    saver.copy_thread("plain", "copy")
    assert contents(saver, "copy") == contents(saver, "plain")
    travel = TimeTravel(graph := chat(saver))
    assert len(travel.log("copy")) == 3 * len(TEXTS)
    assert say(graph, travel.fork("copy@1", thread_id="fork"), "x") == exchange(TEXTS[0], "x")
    assert saver.prune(["copy", "fork"], strategy="delete").records > 0
    saver.pin("plain")
    assert saver.prune(list(CHANNELS)).checkpoints > 0
    assert saver.sweep().records == 0
    assert_whole(backend.open(encryption_keys=[KEY]))
    assert (
        nested_approval(saver).invoke(Command(resume="secret"), on("secret id"))["log"][2]
        == "secret"
    )
    assert leaks(backend) == set()
    saver.delete_for_runs(RUNS)
    assert [thread.thread_id for thread in saver.threads()] == ["secret id"]


def test_a_parts_key_does_not_confirm_its_content(backend):
    saver, value = backend.open(encryption_keys=[KEY]), noise(30_000)
    put(saver, on(), {"v": value})
    thread, keys = backend.thread("t"), backend.parts().keys()
    names = [*backend.names_in_use("t")]
    assert {thread.tree.parts.key(name) for name in names} == keys
    assert all(
        sha256(chunk).digest() == name for name, chunk in thread.tree.parts.fetch(names).items()
    )
    guessed = backend.database()._parts_of(thread.key, thread.header, PLAIN)
    assert keys.isdisjoint(map(guessed.key, names))
    assert not any(name[:8] in backend.plain_bytes() for name in names)


@pytest.mark.parametrize(
    ("keys", "cause"), [(None, "no key is"), ([OTHER_KEY], "none of the given")]
)
def test_a_missing_or_wrong_key_is_named_and_never_finds_nothing(backend, keys, cause):
    put(backend.open(encryption_keys=[KEY]), on(), user_id="c1", run_id="r")
    saver = backend.open(encryption_keys=keys)
    for call in (
        lambda: saver.get_tuple(on()),
        lambda: put(saver, on()),
        lambda: list(saver.list(None)),
        lambda: saver.threads(filter={"user_id": "c1"}),
        lambda: saver.delete_threads(filter={"user_id": "c1"}),
        lambda: saver.delete_for_runs(["r"]),
        saver.rekey,
    ):
        with pytest.raises(UnreadableError, match=f"{cause}.*encryption_keys") as caught:
            call()
        assert "backup" not in str(caught.value)
    # Erasing needs no key.
    saver.delete_thread("t")
    assert saver.threads() == []


@pytest.mark.leaves_damage
@pytest.mark.parametrize("moved", ["record", "state", "key", "root", "log", "part", "older log"])
def test_ciphertext_in_another_place_raises(backend, moved):
    saver, threads = backend.open(encryption_keys=[KEY]), backend.layout.maps
    own, other = map(backend.layout.map_key, "tu")
    for name in "tu":
        config = put_chain(saver, put(saver, on(name), {"v": noise(40_000)}), 100)[-1]
    records = backend.records(threads)
    if moved == "part":
        first, second = [k for k, bins in backend.parts().items() if bins["thread"] == own][:2]
        backend.overwrite(backend.layout.parts, first, data=backend.parts()[second]["data"])
    elif moved == "older log":
        put(saver, on("t", checkpoint_id=config["configurable"]["checkpoint_id"]))
        backend.overwrite(threads, own, log=records[own]["log"])
    else:
        backend.overwrite(
            threads,
            own,
            **(records[other] if moved == "record" else {moved: records[other][moved]}),
        )
    with pytest.raises(UnreadableError, match=r"altered|checksum"):
        contents(backend.open(encryption_keys=[KEY]))


@pytest.mark.leaves_damage
def test_a_plain_record_that_is_slipped_in_raises(backend):
    saver = backend.open(encryption_keys=[KEY])
    put(backend.open(), on(), {"role": "admin"})
    for call in (lambda: saver.get_tuple(on()), lambda: saver.threads(filter={"a": 1})):
        with pytest.raises(UnreadableError, match="is not encrypted"):
            call()
    put(saver, on("sealed"), {"v": noise(30_000)})
    name = min(backend.names_in_use("sealed"))
    parts = backend.thread("sealed").tree.parts
    content = parts.fetch([name])[name]
    backend.overwrite(backend.layout.parts, parts.key(name), data=zstandard.compress(content))
    with pytest.raises(UnreadableError, match="altered"):
        backend.open(encryption_keys=[KEY]).get_tuple(on("sealed"))


def test_rekey_moves_threads_to_the_first_key_without_rewriting_their_parts(backend):
    fill(backend.open(encryption_keys=[OTHER_KEY]))

    def data():
        return {key: bins["data"] for key, bins in backend.parts().items() if "data" in bins}

    before, both, steps = data(), backend.open(encryption_keys=[KEY, OTHER_KEY]), []
    assert_whole(both)
    assert both.rekey(on_progress=lambda *step: steps.append(step)) == len(CHANNELS) + 1
    assert steps[-1] == (len(CHANNELS) + 1,) * 2
    assert (both.rekey(), data()) == (0, before)
    saver = backend.open(encryption_keys=[KEY])
    assert_whole(saver)
    saver.delete_for_runs(RUNS)
    assert len(saver.threads()) == 1


def test_encryption_is_turned_on_without_stopping(backend):
    fill(backend.open())
    assert leaks(backend) == {"text", "channel", "run", "tag"}
    ready, switched = (backend.open(encryption_keys=keys) for keys in ([None, KEY], [KEY, None]))
    # The two kinds of worker take turns while the fleet changes over.
    for number, saver in enumerate([ready, switched, ready, switched]):
        assert len(say(chat(saver), on("busy"), "secret" + prose(9000, number))) == 2 * number + 2
        assert backend.thread("busy").tree.parts.cipher.is_encrypted or not number
        assert_whole(saver)
    assert switched.rekey() == len(CHANNELS) + 1
    assert leaks(backend) == set()
    assert_whole(backend.open(encryption_keys=[KEY]))


@pytest.mark.parametrize("rival", ["write", "sweep", "encrypt", "delete"])
def test_a_thread_that_changes_while_it_is_encrypted(backend, rival):
    plain, saver, other = (
        backend.open(encryption_keys=k) for k in ([None, KEY], [KEY, None], [KEY, None])
    )
    first = put(plain, on(), {"v": noise(50_000)})
    actions = {
        "write": lambda: put(plain, first, {"v": noise(50_000)}),
        "sweep": plain.sweep,
        "encrypt": other.rekey,
        "delete": lambda: plain.delete_thread("t"),
    }
    pending = before_next(saver, "swap", actions[rival])
    saver.rekey()
    found = backend.open(encryption_keys=[KEY]).get_tuple(on())
    assert not pending
    assert found is None if rival == "delete" else values_of(found) == {"v": noise(50_000)}
    assert noise(50_000)[100:200] not in backend.plain_bytes()


@pytest.mark.full_log
def test_an_encrypted_chat_costs_about_what_a_plain_one_does(backend):
    costs = []
    for keys in (None, [KEY]):
        saver = backend.open(encryption_keys=keys)
        calls = count_calls(saver)
        say(chat(saver), on(), *(prose(900, n) for n in range(60)))
        costs.append((backend.stored_bytes(), calls.total()))
        backend.reset()
    assert all(sealed <= 1.3 * plain for plain, sealed in zip(*costs, strict=True))


@pytest.mark.parametrize("keys", [KEY, [], [None], [KEY.hex()], [KEY[:16]], "k" * 32], ids=repr)
def test_a_bad_key_is_refused_and_not_repeated(keys):
    with pytest.raises(UsageError, match="encryption_keys") as caught:
        AerospikeSaver.from_conn_string("embedded://", encryption_keys=keys)
    assert not any(form in str(caught.value) for form in ("kkkk", KEY.hex()[:8]))


def test_the_command_takes_keys_from_the_environment_or_a_file(
    backend, capsys, monkeypatch, tmp_path
):
    say(chat(backend.open()), on("old"), "secret")
    say(chat(backend.open(encryption_keys=[OTHER_KEY])), on("new"), "secret")
    refused = command.run(capsys, backend, "show", "new")
    assert (refused.code, "AEROSPIKE_ENCRYPTION_KEYS" in refused.err) == (7, True)
    new = base64.b64encode(KEY).decode()
    monkeypatch.setenv("AEROSPIKE_ENCRYPTION_KEYS", f"{new}, {OTHER_KEY.hex()},None")
    assert command.run(capsys, backend, "rekey", "--json").json["threads"] == 2
    assert b"secret" not in backend.plain_bytes()
    monkeypatch.delenv("AEROSPIKE_ENCRYPTION_KEYS")
    monkeypatch.setenv("AEROSPIKE_ENCRYPTION_KEYS_FILE", str(path := tmp_path / "keys"))
    path.write_bytes(f"\ufeff# Since March\r\n{new}\r\n".encode())
    assert "re: secret" in command.run(capsys, backend, "show", "old").out
    for content in (new[:30].encode(), KEY[:31] + b"\xff", b""):
        path.write_bytes(content)
        refused = command.run(capsys, backend, "threads")
        assert (refused.code, "base64" in refused.err, new[:30] in refused.err) == (2, True, False)


def test_a_copy_or_a_fork_of_an_encrypted_thread_is_encrypted(backend):
    say(chat(backend.open(encryption_keys=[KEY])), on(), "secret " + prose(20_000))
    saver = backend.open(encryption_keys=[None, KEY])
    saver.update_thread("titled", metadata={"title": "Copy"})
    saver.copy_thread("t", "copy")
    saver.copy_thread("t", "titled")
    TimeTravel(chat(saver)).fork("t", {"messages": ["secret too"]}, thread_id="fork")
    assert b"secret" not in backend.plain_bytes()
    assert len(backend.open(encryption_keys=[KEY]).threads()) == 4


@pytest.mark.leaves_damage
def test_an_old_record_that_is_put_back_under_the_new_count_is_noticed(backend):
    saver, key = backend.open(encryption_keys=[KEY]), backend.layout.map_key("t")
    first = put(saver, on(), {"n": 1})
    old = backend.records(backend.layout.maps)[key]
    put(saver, first, {"n": 2})
    backend.overwrite(backend.layout.maps, key, **{n: v for n, v in old.items() if n != "commits"})
    with pytest.raises(UnreadableError, match="two of its versions"):
        saver.get_tuple(on())


def test_so_is_one_of_format_2(backend, caplog):
    with sample_place(backend.url, 2) as place:
        saver, key = place.open(encryption_keys=[KEY, None]), place.layout.map_key("chat")
        old = place.records(place.layout.maps)[key]
        saver.pin("chat")
        bins = {"root": None} | {name: value for name, value in old.items() if name != "commits"}
        place.overwrite(place.layout.maps, key, **bins)
        saver.get_thread("chat")
        assert "lost acknowledged writes" in caplog.text


@pytest.mark.leaves_damage
def test_an_error_about_a_part_quotes_no_hash_of_its_content(backend):
    put(backend.open(encryption_keys=[KEY]), on(), {"v": noise(50_000)})
    names = backend.names_in_use("t")
    backend.engine.remove_many(backend.layout.parts, list(backend.parts()))
    with pytest.raises(UnreadableError, match="is missing") as caught:
        backend.open(encryption_keys=[KEY]).get_tuple(on())
    assert names and not any(name.hex()[:8] in str(caught.value) for name in names)  # noqa: PT018
