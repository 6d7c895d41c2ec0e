"""Ids, values and metadata that break other savers."""

from datetime import UTC, datetime
from uuid import uuid4

import pytest
from langchain_core.messages import HumanMessage

from langgraph_aerospike import UsageError
from tests.support.graphs import counter, id_of, noise, on, prose, put, put_chain, values_of


def test_ids_that_look_alike_stay_apart(saver):
    places = [place for s in "|:\0😀" for place in [(f"a{s}b", "c"), ("a", f"b{s}c")]]
    places += [(name, "") for name in ("a", "A", "a\0x", "a\0y", "a ", "\ud800", "\ud801")]
    for n, (thread_id, namespace) in enumerate(places):
        put(saver, on(thread_id, checkpoint_ns=namespace), {"n": n}, checkpoint_id="1")
    for n, (thread_id, namespace) in enumerate(places):
        (found,) = saver.list(on(thread_id, checkpoint_ns=namespace))
        assert values_of(found) == {"n": n}
    listed = [tuple(found.config["configurable"].values())[:2] for found in saver.list(None)]
    assert sorted(listed) == sorted(places)


def test_tasks_keep_their_own_writes_whatever_their_ids(saver):
    ids = ["", "a", "a\0\1a", "a" * 36, "a" * 37, "a" * 60_000, "a" * 60_000 + "b", "\ud800"]
    config = put(saver, on())
    for task_id in ids * 2:
        saver.put_writes(config, [("by", len(task_id))], task_id)
    put(saver, config)
    assert saver.get_tuple(config).pending_writes == [(x, "by", len(x)) for x in sorted(ids)]


@pytest.mark.parametrize("namespace", ["", prose(65_536, 1)], ids=["root", "subgraph"])
def test_every_id_can_take_64_kib(backend, namespace):
    saver, thread_id = backend.open(), prose(65_536)
    config, ids = on(thread_id, checkpoint_ns=namespace), []
    for n in range(40):
        ids.append(prose(65_532, 2) + f"{n:04}")
        config = put(saver, config, {"n": n}, checkpoint_id=ids[-1])
        saver.put_writes(config, [("__interrupt__", n)], prose(65_536, 3), prose(65_536, 4))
    assert [id_of(found.config) for found in backend.open().list(on(thread_id))] == ids[::-1]
    saver.delete_thread(thread_id)
    assert saver.get_tuple(config) is None


@pytest.mark.parametrize("field", ["thread_id", "checkpoint_ns", "checkpoint_id"])
def test_a_longer_id_is_refused(saver, field):
    with pytest.raises(UsageError, match=f"{field} is over the limit of 64 KiB"):
        put(saver, {"configurable": {"thread_id": "t", field: "é" * 32_769}})


def test_a_value_over_the_limit_is_refused_and_the_thread_goes_on(backend):
    saver = backend.open(max_value_size=100_000)
    first = put(saver, on(), {"n": 1})
    with pytest.raises(UsageError, match=r"'photo' takes 100,001 bytes.*max_value_size"):
        put(saver, first, {"photo": noise(100_001)})
    with pytest.raises(UsageError, match="'photo'"):
        saver.put_writes(first, [("n", 2), ("photo", noise(100_001))], "task")
    assert (saver.get_tuple(on()).config, saver.get_tuple(on()).pending_writes) == (first, [])
    assert saver.get_tuple(put(saver, first, {"photo": noise(100_000)}))


def test_the_default_limit_is_256_mib(saver):
    with pytest.raises(UsageError, match="268,435,456"):
        put(saver, on(), {"film": bytes(2**28 + 1)})


@pytest.mark.parametrize("thread_id", [7, 0, uuid4()], ids=["7", "0", "UUID"])
def test_a_number_or_uuid_means_its_text(saver, thread_id):
    assert put(saver, on(thread_id))["configurable"]["thread_id"] == str(thread_id)
    assert saver.get_tuple(on(str(thread_id))) == saver.get_tuple(on(thread_id))
    saver.delete_thread(thread_id)
    assert saver.get_tuple(on(str(thread_id))) is None


@pytest.mark.parametrize("bad", [None, "", {"id": 1}, True, b"t"], ids=repr)
def test_a_missing_thread_id_never_means_all_threads(saver, bad):
    put(saver, on())
    for call in (
        lambda: saver.get_tuple(on(bad)),
        lambda: saver.get_tuple({}),
        lambda: saver.list(on(bad)),
        lambda: saver.list({"configurable": {}}),
        lambda: put(saver, on(bad)),
        lambda: saver.put_writes(on(bad, checkpoint_id="1"), [("a", 1)], "task"),
        lambda: saver.delete_thread(bad),
        lambda: saver.prune(["t", bad], strategy="delete"),
        lambda: saver.copy_thread("t", bad),
        lambda: saver.pin(bad),
    ):
        with pytest.raises(UsageError, match="thread_id"):
            call()
    assert len(list(saver.list(None))) == 1


def test_other_bad_arguments_name_their_cure(saver):
    put_chain(saver, on("a"), 2)
    for call, cure in [
        (lambda: saver.prune("abc", strategy="delete"), r"\['abc'\]"),
        (lambda: saver.delete_for_runs("run"), r"\['run'\]"),
        (lambda: saver.prune(["a"], strategy="oldest"), "keep_latest"),
        (lambda: saver.prune(["a"], strategy="delete", keep_last=1), "alone"),
        (lambda: saver.prune(["a"], keep_last=0), "at least 1"),
        (lambda: saver.delete_threads(filter={}), "needs older_than"),
        (lambda: saver.delete_threads(older_than=30), "timedelta"),
        (lambda: saver.threads(filter={"step": 1}), r"list\(\)"),
        (lambda: saver.list(on("a"), filter="user"), "takes a dict"),
        (lambda: saver.list(on("a"), limit="1"), "whole number"),
        (lambda: put(saver, on("a"), {7: "value"}), "name must be str"),
        (lambda: saver.put_writes(on("a", checkpoint_id="1"), [(7, 1)], "task"), "must be str"),
        (lambda: saver.get_tuple("a"), "configurable"),
        (lambda: saver.put_writes(on("a"), [("a", 1)], "task"), "checkpoint_id"),
    ]:
        with pytest.raises(UsageError, match=cure):
            call()
    assert len(list(saver.list(None))) == 2


def test_empty_values_stay_as_they_are(saver):
    values = dict(enumerate([None, b"", "", 0, False, 0.0, [], {}, "a\0b", bytearray(b"x")]))
    values = {str(n): value for n, value in values.items()}
    saver.put_writes(put(saver, on(), values), list(values.items()), "task")
    found = saver.get_tuple(on())
    assert repr(values_of(found)) == repr(values)
    assert repr({channel: value for _, channel, value in found.pending_writes}) == repr(values)


def test_metadata_holds_any_object_under_any_key(saver):
    metadata = {
        "message": HumanMessage("hi", id="1"),
        'a."b".$c': uuid4(),
        "a key well over fifteen bytes": datetime.now(UTC),
        "'; --": "text",
        "large": prose(2_000_000),
    }
    put(saver, put(saver, on(), **metadata))
    of_thread = metadata | {'a."b".$c': str(metadata['a."b".$c'])}
    for key, value in metadata.items():
        assert [found.metadata for found in saver.list(on(), filter={key: value})] == [metadata]
        assert [thread.metadata for thread in saver.threads(filter={key: value})] == [of_thread]


def test_the_filter_applies_before_the_limit(saver):
    graph = counter(saver)
    oldest = graph.update_state(on(user_id="c100"), {"n": 0}, as_node="__start__")
    graph.invoke({"until": 100}, on(user_id="c200"))
    (found,) = saver.list(on(), filter={"user_id": "c100"}, limit=1)
    assert id_of(found.config) == id_of(oldest)
