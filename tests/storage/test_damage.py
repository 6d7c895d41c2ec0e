"""Damaged, foreign or encrypted records raise, and never pass for missing or for other data."""

import tracemalloc
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import pytest
import zstandard
from hypothesis import example, given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from langgraph_aerospike import UnreadableError
from langgraph_aerospike.checkpoints import items
from langgraph_aerospike.storage.records import chunks, format
from langgraph_aerospike.storage.records.parts import unpack
from tests.support import command
from tests.support.graphs import (
    CHANNELS,
    Counting,
    chain,
    chat,
    contents,
    exchange,
    id_of,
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


def encrypted(key=b"k" * 16):
    return EncryptedSerializer.from_pycryptodome_aes(key=key)


@pytest.mark.parametrize("harm", ["remove", "garble", "replace"])
@pytest.mark.leaves_damage
def test_a_lost_or_damaged_chunk_names_the_thread_and_checkpoint(backend, harm):
    config = put(backend.open(), on("order-7"), {"v": noise(50_000)})
    key = min(backend.parts())
    if harm == "remove":
        backend.engine.remove_many(backend.layout.parts, [key])
    else:
        data = b"garbled" if harm == "garble" else zstandard.compress(b"other")
        backend.overwrite(backend.layout.parts, key, data=data)
    saver = backend.open()
    for read in (saver.get_tuple, lambda config: list(saver.list(config))):
        with pytest.raises(UnreadableError, match=f"'order-7': checkpoint {id_of(config)}.*backup"):
            read(on("order-7"))


def test_a_damaged_thread_can_be_deleted_and_does_not_stop_a_sweep(backend):
    saver = backend.open()
    put(saver, on(), {"v": noise(20_000)})
    for value in (noise(20_000), 0):
        put(saver, on("other"), {"v": value}, checkpoint_id="1")
    backend.overwrite(backend.layout.maps, backend.layout.map_key("t"), log=b"garbled")
    saver = backend.open()
    with pytest.raises(UnreadableError, match=r"Cannot change thread 't'.*checksum"):
        put(saver, on())
    with pytest.raises(UnreadableError, match=r"found [1-9]\d* records to free, and left 1"):
        saver.sweep()
    saver.delete_thread("t")
    assert saver.get_tuple(on()) is None


@pytest.mark.parametrize(
    "harm", [{"state": b"garbled"}, {"state": None, "tip": None}, {"format": "?"}], ids=str
)
def test_bulk_calls_do_the_rest_and_then_report_a_damaged_header(backend, caplog, capsys, harm):
    writer, names = backend.open(), ["a", "bad", "c"]
    for name in names:
        put_chain(writer, put(writer, on(name), {"v": noise(20_000)}), 2, user_id="c1", run_id="r")
    digest = backend.layout.map_key("bad")
    backend.overwrite(backend.layout.maps, digest, **harm)
    saver, listed = backend.open(), []
    for options in ({}, {"limit": 9}, {"filter": {"user_id": "c1"}}):
        caplog.clear()
        assert [thread.thread_id for thread in saver.threads(**options)] == ["c", "a"]
        assert digest.hex() in caplog.text
    with pytest.raises(UnreadableError, match=f"left 1 unreadable.*{digest.hex()}"):
        listed.extend(found.config["configurable"]["thread_id"] for found in saver.list(None))
    assert listed == [*"aaaccc"]
    with pytest.raises(UnreadableError, match=r"pruned 2 thread.*'bad'"):
        saver.prune(names, keep_last=2)
    with pytest.raises(UnreadableError, match="all other threads"):
        saver.delete_for_runs(["r"])
    assert saver.get_tuple(on("c")) is None
    with pytest.raises(UnreadableError, match="left 1 unreadable"):
        saver.delete_threads(older_than=timedelta(0))
    words = ["bad"] if "format" in harm else ["--digest", digest.hex()]
    assert command.run(capsys, backend, "delete", *words, "--yes").code == 0
    assert (list(saver.list(None)), backend.parts()) == ([], {})


@pytest.mark.leaves_damage
def test_a_newer_format_is_refused_and_left_alone(backend):
    put(backend.open(), on())
    backend.overwrite(backend.layout.maps, backend.layout.map_key("t"), format=4)
    saver, before = backend.open(), backend.all_records()
    for call in (
        saver.threads,
        lambda: saver.get_tuple(on()),
        lambda: put(saver, on()),
        lambda: saver.delete_thread("t"),
    ):
        with pytest.raises(UnreadableError, match=r"format 4.*Upgrade"):
            call()
    assert backend.all_records() == before


@pytest.mark.parametrize("serde", [encrypted(b"x" * 16), None], ids=["wrong key", "no key"])
def test_the_wrong_key_names_the_thread_and_checkpoint(backend, serde):
    config = put(backend.open(serde=encrypted()), on("order-7"), {"v": 1})
    with pytest.raises(
        UnreadableError, match=f"'order-7': checkpoint {id_of(config)}.*encryption key"
    ):
        backend.open(serde=serde).get_tuple(on("order-7"))


@pytest.mark.parametrize("serde", [encrypted(), None], ids=["encrypted", "control"])
def test_with_encryption_no_value_is_in_any_record(backend, serde):
    saver, secrets = backend.open(serde=serde), {"user_id": "secret user", "run_id": "secret run"}
    texts = ["secret text", "secret long " + prose(20_000)] * 4
    for kind in CHANNELS:
        say(chat(saver, kind), on(kind, user_id="secret user"), *texts)
    graph = nested_approval(saver)
    graph.invoke({"cargo": "secret state"}, on(**secrets))
    graph.invoke(Command(resume="secret answer"), on())
    stored = backend.plain_bytes()
    words = [b"user", b"run", b"text", b"long", b"state", b"answer"]
    assert [b"secret " + word in stored for word in words] == [serde is None] * 6
    assert len(saver.threads(filter={"user_id": "secret user"})) == 4
    # Upkeep needs no key.
    backend.open().prune(list(CHANNELS))
    for kind in CHANNELS:
        assert transcript_of(chat(backend.open(serde=serde), kind), on(kind)) == exchange(*texts)


@dataclass
class Order:
    number: int


def test_strict_msgpack_mode_builds_only_allowed_classes(backend, monkeypatch):
    monkeypatch.setattr("langgraph._internal._serde.STRICT_MSGPACK_ENABLED", True)
    saver = backend.open(serde=JsonPlusSerializer(allowed_msgpack_modules=None))

    class WithOrder(Counting):
        order: Order

    graph = chain(WithOrder, saver, place=lambda state: {"order": Order(7)})
    graph.invoke({"n": 0}, on())
    assert graph.get_state(on()).values["order"] == Order(7)
    assert values_of(saver.get_tuple(on()))["order"] == {"number": 7}


def test_any_change_to_a_record_is_noticed_or_harmless(backend):
    saver, reader = backend.open(), backend.open(cache_size=0)
    put_chain(saver, put(saver, on(), {"v": prose(60_000)}), 50)
    expected = contents(saver)
    sets = (backend.layout.maps, backend.layout.parts)
    records = [
        (name, key, bins) for name in sets for key, bins in sorted(backend.records(name).items())
    ]
    outcomes = set()

    @settings(max_examples=300)
    @given(
        st.integers(0, 2 * len(records)),
        st.integers(0, 9),
        st.floats(0, 1),
        st.binary(max_size=8) | st.none() | st.integers(0, 3),
    )
    def check(record, position, place, noise):
        set_name, key, bins = records[record if record < len(records) else 0]
        name, old = sorted(bins.items())[position % len(bins)]
        new = noise
        if isinstance(old, bytes) and isinstance(noise, bytes):
            at = int(place * len(old))
            new = old[:at] + noise + old[at + max(1, len(noise)) :]
        backend.overwrite(set_name, key, **{name: new})
        try:
            assert contents(reader) == expected
            outcomes.add("harmless")
        except UnreadableError:
            outcomes.add("noticed")
        finally:
            backend.overwrite(set_name, key, **{name: old})

    check()
    assert outcomes == {"harmless", "noticed"}


HUGE_HEADERS = [kind + b"\xff\xff\xff\xff" for kind in (b"\xdd", b"\xdf", b"\xc6", b"\xdb")]
SAMPLES = [
    format.encode(sample)
    for sample in (
        format.Header(b"t", 1),
        format.Page(b"", (b"k",), (b"v",), (format.Child(b"n", b"a", b"z", 0, 1),)),
        items.TaskItem(
            b"id",
            [items.StoredWrite(0, b"", "c", format.Value("t", b"", format.Chunks(9, 1, b"")), b"")],
        ),
        items.CheckpointItem(
            b"", b"id", b"", None, {"c": 1}, {"c": format.Value("t", b"")}, {}, ["c"]
        ),
    )
]


def peak_of(call):
    tracemalloc.start()
    with suppress(UnreadableError):
        call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@settings(max_examples=1000)
@given(
    st.sampled_from(SAMPLES),
    st.integers(0, 60),
    st.sampled_from(HUGE_HEADERS) | st.binary(max_size=12),
)
@example(SAMPLES[0], 0, b"\xdc\x00\x20" + b"\x91" * 100_000)
def test_the_decoders_refuse_garbage_without_a_large_allocation(sample, at, garbage):
    data = sample[:at] + garbage + sample[at + 1 :]
    for decoder in (
        items.ITEM,
        format.SPILLED,
        format.PAGE,
        format.ROOT,
        format.HEADER,
        format.LOG,
    ):
        assert peak_of(lambda decoder=decoder: format.decode(decoder, data)) < 100_000


def test_a_compression_bomb_is_refused_unopened():
    bomb = zstandard.compress(bytes(100_000_000))
    with pytest.raises(UnreadableError):
        unpack(b"name", bomb)
    assert peak_of(lambda: unpack(b"name", bomb)) < 100_000


def test_a_chunk_list_that_names_itself_is_refused():
    class Looping:
        def chunks(self, names, total_size):
            return dict.fromkeys(names, bytes(32 * 64))

    value = format.Value("bytes", b"", format.Chunks(10_000, 32, bytes(32)))
    with pytest.raises(UnreadableError, match="do not add up"):
        chunks.load(Looping(), [value])
