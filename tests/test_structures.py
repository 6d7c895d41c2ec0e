"""Properties of the tree, the chunker and the message shortcut, against plain references."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike.storage import chunks, messages, tree
from langgraph_aerospike.storage.cache import Cache
from langgraph_aerospike.storage.format import PAGE, Value, decode
from tests.support.graphs import chat, noise, on, put, say, transcript_of, values_of


class PagesInMemory(dict):
    def page(self, name):
        return decode(PAGE, self[name])

    def cached_page(self, name):
        return None

    def pages(self, names):
        return [self.page(name) for name in names]


@pytest.mark.parametrize("appending", [0, 0.9, 1])
def test_the_tree_is_an_ordered_map_that_leaks_no_page(appending):
    rng = random.Random(appending)
    pages, root, model = PagesInMemory(), (), {}
    for batch in range(400):
        starts = [batch if rng.random() < appending else rng.randrange(400) for _ in range(8)]
        log = {b"%0200d%d" % (start, rng.randrange(9)): rng.randbytes(900) for start in starts}
        model |= log
        current = tree.Tree(pages, root, log)
        low, high = sorted(b"%0200d" % rng.randrange(401) for _ in range(2))
        expected = sorted(((k, v) for k, v in model.items() if low <= k < high), reverse=True)
        assert list(current.scan(low, high)) == expected
        assert all(current.get(key) == model.get(key) for key in (low + b"1", high + b"2", *log))
        fold = tree.Fold(pages, root, log)
        pages.update(fold.added)
        for name in fold.replaced:
            del pages[name]
        root = fold.root
    level, reachable = list(root), 0
    while level:
        reachable += len(level)
        level = [child for parent in level for child in pages.page(parent.name).children]
    assert reachable == len(pages)
    assert root[0].height >= 2
    assert len(root) < 20


class ChunksInMemory(dict):
    def chunks(self, names):
        return {name: self[name] for name in names}

    cached_chunks = chunks


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9000), st.integers(0, 3000)), max_size=8))
def test_a_new_version_is_whole_and_keeps_the_chunks_around_its_edit(edits):
    data, parts, value = noise(60_000), ChunksInMemory(), Value("bytes", b"")
    for seed, (place, added, removed) in enumerate([(1, 0, 0), (1, 5000, 0), *edits]):
        at = int(place * len(data))
        data = data[:at] + noise(added, seed + 1) + data[at + removed :]
        earlier = chunks.at_hand(parts, value)
        value, cut = chunks.pack(Value("bytes", data), earlier)
        parts.update((name, bytes(chunk)) for name, chunk in cut.items())
        assert chunks.load(parts, [value]) == {value: data}
        assert {name for name, chunk in earlier.items() if chunk in data[16:]} <= cut.keys()


def test_a_value_that_grows_at_its_end_is_cut_alike_with_and_without_a_cache():
    parts, value = ChunksInMemory(), Value("bytes", b"")
    for size in range(5000, 200_000, 1700):
        whole = Value("bytes", noise(200_000)[:size])
        value, cut = chunks.pack(whole, chunks.at_hand(parts, value))
        parts.update((name, bytes(chunk)) for name, chunk in cut.items())
        assert value == chunks.pack(whole, {})[0]


def test_small_additions_at_the_front_do_not_leave_a_chunk_each():
    data, parts, value = noise(20_000), ChunksInMemory(), Value("bytes", b"")
    for seed in range(1, 500):
        data = noise(50, seed) + data
        value, cut = chunks.pack(Value("bytes", data), chunks.at_hand(parts, value))
        parts.update((name, bytes(chunk)) for name, chunk in cut.items())
    assert len(cut) < len(data) / 1500


class Text(str):
    pass


odd = st.sampled_from([1, True, 1.0, 0.0, -0.0, "1", b"1", Text("1"), (1,), {1}, {1: 1}, "\ud800"])
data = st.recursive(
    odd
    | st.none()
    | st.text(max_size=3)
    | st.uuids()
    | st.datetimes()
    | st.decimals(allow_nan=False),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)
USAGE = {"total_tokens": 3, "input_tokens": 1, "output_tokens": 2}
new_messages = st.one_of(
    st.builds(HumanMessage, st.sampled_from(["", "hi"])),
    st.builds(ToolMessage, st.just("hi"), tool_call_id=st.just("1"), artifact=data),
    st.builds(
        lambda a: AIMessage("hi", tool_calls=[{"name": "f", "args": {"a": a}, "id": "1"}]), data
    ),
    st.builds(AIMessage, st.just("hi"), usage_metadata=st.builds(USAGE.copy)),
)
EDITS = [
    lambda message, value: setattr(message, "content", str(value)),
    lambda message, value: setattr(message, "content", [{"type": "text", "text": value}]),
    lambda message, value: setattr(message, "extra_field", value),
    lambda message, value: message.additional_kwargs.update(a=value),
    lambda message, value: [c["args"].update(a=value) for c in getattr(message, "tool_calls", [])],
    lambda message, value: [c.update(unknown=value) for c in getattr(message, "tool_calls", [])],
    lambda message, value: (getattr(message, "usage_metadata", None) or {}).update(unknown=value),
]


@settings(max_examples=300)
@given(
    st.lists(new_messages, min_size=8, max_size=20),
    st.lists(
        st.tuples(st.integers(-8, 7), st.sampled_from(EDITS), data, st.integers(8, 20)), max_size=10
    ),
)
def test_reused_message_bytes_equal_the_serializers_own(conversation, edits):
    serde, cache = JsonPlusSerializer(), Cache(2**20)
    for position, edit, value, length in [(0, lambda *_: None, None, 20), *edits]:
        edit(conversation[position], value)
        for shown in (conversation[:length], conversation):
            assert messages.dumps(serde, cache, shown) == serde.dumps_typed(shown)
        stored = serde.dumps_typed(conversation)
        loaded = serde.loads_typed(stored)
        messages.remember(serde, elsewhere := Cache(2**20), loaded, stored[1])
        assert messages.dumps(serde, elsewhere, loaded) == serde.dumps_typed(loaded)


def test_reuse_holds_where_the_length_takes_more_bytes_and_when_an_edit_races_it(monkeypatch):
    serde, cache = JsonPlusSerializer(), Cache(2**26)
    conversation = [HumanMessage(str(n)) for n in range(2**16)]
    for length in (15, 16, 192, 193, 2**16 - 1, 2**16, 9):
        shown = conversation[:length]
        assert messages.dumps(serde, cache, shown) == serde.dumps_typed(shown)

    def edit_first(self, value):
        value[-1].content = "edited"
        return stock(self, value)

    shown, stock = conversation[:10], JsonPlusSerializer.dumps_typed
    with monkeypatch.context() as patch:
        patch.setattr(JsonPlusSerializer, "dumps_typed", edit_first)
        messages.dumps(serde, cache, shown)
    shown[-1].content = "9"
    assert messages.dumps(serde, cache, shown) == serde.dumps_typed(shown)


def test_only_stock_messages_on_the_stock_serializer_are_reused(monkeypatch):
    class Custom(JsonPlusSerializer):
        pass

    seen, stock = [], JsonPlusSerializer.dumps_typed
    monkeypatch.setattr(
        JsonPlusSerializer, "dumps_typed", lambda s, v: seen.append(v) or stock(s, v)
    )
    old, new, cache = [HumanMessage(str(n)) for n in range(16)], AIMessage("new"), Cache(2**20)
    messages.dumps(JsonPlusSerializer(), cache, old)
    seen.clear()
    messages.dumps(JsonPlusSerializer(), cache, [*old, new])
    messages.dumps(Custom(), cache, old)
    messages.dumps(JsonPlusSerializer(), cache, unusual := [*old, ChatMessage("hi", role="x")])
    assert seen == [[new], old, unusual]


def lengths_serialized(monkeypatch):
    """Return a list that gains the length of each list that the serializer is given."""
    lengths, stock = [], JsonPlusSerializer.dumps_typed

    def counting(serde, value):
        lengths.extend([len(value)] if isinstance(value, list) else [])
        return stock(serde, value)

    monkeypatch.setattr(JsonPlusSerializer, "dumps_typed", counting)
    return lengths


def test_a_new_process_serializes_only_the_end_of_a_loaded_conversation(backend, monkeypatch):
    call = {"name": "f", "args": {"a": [1.5, None]}, "id": "1"}
    turn = [
        HumanMessage([{"type": "text", "text": "hi"}], extra_field=1),
        AIMessage("", tool_calls=[call], usage_metadata=USAGE, response_metadata={"model": "m"}),
        ToolMessage("done", tool_call_id="1"),
    ]
    past = [message.model_copy() for _ in range(30) for message in turn]
    chat(backend.open()).update_state(on(), {"messages": past}, "reply")
    lengths = lengths_serialized(monkeypatch)
    said = say(chat(backend.open()), on(), "more")
    assert sum(lengths) < 16
    assert said == transcript_of(chat(backend.open()), on())


def test_listing_the_past_keeps_the_bytes_of_the_present(backend, monkeypatch):
    saver, config = backend.open(), on()
    conversation = [HumanMessage("x" * 200, id=str(n)) for n in range(80)]
    for length in (8, 80):
        config = put(saver, config, {"messages": conversation[:length]})
    assert [len(values_of(found)["messages"]) for found in saver.list(on())] == [80, 8]
    lengths = lengths_serialized(monkeypatch)
    put(saver, config, {"messages": [*conversation, AIMessage("more")]})
    assert sum(lengths) < 16


def test_a_pickled_conversation_lends_no_bytes(backend):
    saver = backend.open(serde=JsonPlusSerializer(pickle_fallback=True))
    conversation = [HumanMessage("x" * 200, additional_kwargs={"a": 1j}) for _ in range(8)]
    for _ in range(2):
        put(saver, on(), {"messages": conversation})
        assert values_of(saver.get_tuple(on())) == {"messages": conversation}
