"""The shortcuts past the stock serializer give what it gives, and serve only where they may."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike.checkpoints.values import message_cache
from langgraph_aerospike.storage.records.cache import Cache
from tests.support.graphs import chat, on, put, say, transcript_of, values_of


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
RAW_CALL = {"id": "2", "type": "function", "function": {"name": "g", "arguments": "{}"}}
new_messages = st.one_of(
    st.builds(SystemMessage, st.just("hi"), id=st.sampled_from([None, "a", "b"])),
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
    # Loading does not give these back as they are.
    lambda message, value: message.additional_kwargs.update(tool_calls=[RAW_CALL]),
    lambda message, value: [c.pop("type", None) for c in getattr(message, "tool_calls", [])],
]
conversations = st.lists(new_messages, min_size=8, max_size=20)
some_edits = st.lists(
    st.tuples(st.integers(-8, 7), st.sampled_from(EDITS), data, st.integers(8, 20)), max_size=10
)


@settings(max_examples=300)
@given(conversations, some_edits)
def test_reused_message_bytes_equal_the_serializers_own(conversation, edits):
    serde, cache = JsonPlusSerializer(), Cache(2**20)
    for position, edit, value, length in [(0, lambda *_: None, None, 20), *edits]:
        edit(conversation[position], value)
        for shown in (conversation[:length], conversation):
            assert message_cache.dumps(serde, cache, shown) == serde.dumps_typed(shown)
        stored = serde.dumps_typed(conversation)
        loaded = message_cache.loads(serde, elsewhere := Cache(2**20), *stored)
        assert message_cache.dumps(serde, elsewhere, loaded) == serde.dumps_typed(loaded)


def exactly(loaded):
    """Spell out all that messages hold. `==` would take 1 for True, and skip the order of keys."""
    return [
        (type(m), repr(vars(m)), repr(m.model_extra), m.model_fields_set, m.__pydantic_private__)
        for m in loaded
    ]


@settings(max_examples=300)
@given(conversations, some_edits, st.sampled_from([True, None]))
def test_built_messages_equal_the_serializers_own(conversation, edits, allowed):
    serde, cache = JsonPlusSerializer(allowed_msgpack_modules=allowed), Cache(2**20)
    for position, edit, value, length in [(0, lambda *_: None, None, 20), *edits]:
        edit(conversation[position], value)
        for shown in (conversation, conversation[:length], conversation):
            stored = serde.dumps_typed(shown)
            loaded = message_cache.loads(serde, cache, *stored)
            assert exactly(loaded) == exactly(serde.loads_typed(stored))
            assert message_cache.dumps(serde, cache, loaded) == serde.dumps_typed(loaded)
            for message in loaded:
                edit(message, "an edit of one copy")
                message.response_metadata["spoiled"] = True
                message.model_fields_set.clear()


def test_reuse_holds_where_the_length_takes_more_bytes_and_when_an_edit_races_it(monkeypatch):
    serde, cache = JsonPlusSerializer(), Cache(2**26)
    conversation = [HumanMessage(str(n)) for n in range(2**16)]
    for length in (15, 16, 192, 193, 2**16 - 1, 2**16, 9):
        shown = conversation[:length]
        assert message_cache.dumps(serde, cache, shown) == serde.dumps_typed(shown)

    def edit_first(self, value):
        value[-1].content = "edited"
        return stock(self, value)

    shown, stock = conversation[:10], JsonPlusSerializer.dumps_typed
    with monkeypatch.context() as patch:
        patch.setattr(JsonPlusSerializer, "dumps_typed", edit_first)
        message_cache.dumps(serde, cache, shown)
    shown[-1].content = "9"
    assert message_cache.dumps(serde, cache, shown) == serde.dumps_typed(shown)


def test_only_stock_messages_on_the_stock_serializer_are_reused(monkeypatch):
    class Custom(JsonPlusSerializer):
        pass

    seen, stock = [], JsonPlusSerializer.dumps_typed
    monkeypatch.setattr(
        JsonPlusSerializer, "dumps_typed", lambda s, v: seen.append(v) or stock(s, v)
    )
    old, new, cache = [HumanMessage(str(n)) for n in range(16)], AIMessage("new"), Cache(2**20)
    message_cache.dumps(JsonPlusSerializer(), cache, old)
    seen.clear()
    message_cache.dumps(JsonPlusSerializer(), cache, [*old, new])
    message_cache.dumps(Custom(), cache, old)
    message_cache.dumps(JsonPlusSerializer(), cache, unusual := [*old, ChatMessage("hi", role="x")])
    assert seen == [[new], old, unusual]


def lengths_serialized(monkeypatch):
    """Return a list that gains the length of each list that the serializer is given."""
    lengths, stock = [], JsonPlusSerializer.dumps_typed

    def counting(serde, value):
        lengths.extend([len(value)] if isinstance(value, list) else [])
        return stock(serde, value)

    monkeypatch.setattr(JsonPlusSerializer, "dumps_typed", counting)
    return lengths


def agent_past():
    """Return 90 messages of the kinds that an agent with tools leaves."""
    call = {"name": "f", "args": {"a": [1.5, None]}, "id": "1"}
    turn = [
        HumanMessage([{"type": "text", "text": "hi"}]),
        AIMessage("", tool_calls=[call], usage_metadata=USAGE, response_metadata={"model": "m"}),
        ToolMessage("done", tool_call_id="1"),
    ]
    return [message.model_copy(update={"id": str(n)}) for n, message in enumerate(30 * turn)]


def test_a_new_process_serializes_only_the_end_of_a_loaded_conversation(backend, monkeypatch):
    past = agent_past()
    past[3].extra_field = 1
    chat(backend.open()).update_state(on(), {"messages": past}, "reply")
    lengths = lengths_serialized(monkeypatch)
    said = say(chat(backend.open()), on(), "more")
    assert sum(lengths) < 16
    assert len(said) == 92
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


def test_a_number_that_loading_converts_is_converted_every_time():
    serde, cache = JsonPlusSerializer(), Cache(2**20)
    conversation = [AIMessage("hi", usage_metadata=USAGE) for _ in range(8)]
    conversation[0].usage_metadata["total_tokens"] = 3.0
    with pytest.warns(UserWarning, match="Expected `int`"):
        stored = serde.dumps_typed(conversation)
    for _ in range(3):
        assert exactly(message_cache.loads(serde, cache, *stored)) == exactly(
            serde.loads_typed(stored)
        )


def lengths_loaded(monkeypatch):
    """Return a list that gains the length of each list that the serializer loads."""
    lengths, stock = [], JsonPlusSerializer.loads_typed

    def counting(serde, stored):
        value = stock(serde, stored)
        lengths.extend([len(value)] if isinstance(value, list) else [])
        return value

    monkeypatch.setattr(JsonPlusSerializer, "loads_typed", counting)
    return lengths


def test_a_turn_has_the_serializer_load_only_recent_and_unusual_messages(backend, monkeypatch):
    past = agent_past()
    past[50].artifact = datetime.now(UTC)
    graph = chat(backend.open())
    graph.update_state(on(), {"messages": past}, "reply")
    say(graph, on(), "one")
    say(graph, on(), "two")
    lengths = lengths_loaded(monkeypatch)
    said = say(graph, on(), "three")
    assert lengths == [1 + 2 + 2]
    assert said == transcript_of(chat(backend.open(cache_size=0)), on())


class Subclass(JsonPlusSerializer):
    pass


def patched():
    serde = JsonPlusSerializer()
    serde.loads_typed = lambda stored: JsonPlusSerializer.loads_typed(serde, stored)
    return serde


def hooked():
    return JsonPlusSerializer(__unpack_ext_hook__=JsonPlusSerializer()._unpack_ext_hook)


@pytest.mark.parametrize("custom", [Subclass, patched, hooked])
def test_any_other_serializer_loads_every_message(custom, monkeypatch):
    stock, cache = JsonPlusSerializer(), Cache(2**20)
    stored = stock.dumps_typed([HumanMessage(str(n)) for n in range(16)])
    lengths = lengths_loaded(monkeypatch)
    for serde in (stock, stock, stock, custom()):
        message_cache.loads(serde, cache, *stored)
    assert lengths == [16, 16, 16]


@pytest.mark.parametrize(
    "value",
    [
        [],
        "text",
        {"messages": [HumanMessage("hi")] * 8},
        [HumanMessage("hi")] * 7,
        [HumanMessage("hi")] * 8 + ["text", None],
        [HumanMessage("hi")] * 8 + [ChatMessage("hi", role="x"), {1}, Document("hi")],
        [HumanMessage("hi", additional_kwargs={"at": datetime(2020, 1, 1, tzinfo=UTC)})] * 8,
        [Document("hi", id="1")] * 8,
        [datetime(2020, 1, 1, tzinfo=UTC)] * 8,
    ],
)
def test_values_that_the_shortcut_does_not_suit_load_as_they_are(value):
    serde, cache = JsonPlusSerializer(), Cache(2**20)
    for _ in range(3):
        assert message_cache.loads(serde, cache, *serde.dumps_typed(value)) == value
