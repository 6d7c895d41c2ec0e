"""`redact` takes a text out of a thread that goes on."""

import io
import json
import logging
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, SecretStr

from langgraph_aerospike import ConflictError, NotFoundError, TimeTravel, UsageError
from tests.support import command
from tests.support.backend import Crash, before_next, count_calls, crash_at, lose_answer
from tests.support.graphs import (
    CHANNELS,
    Log,
    chain,
    chat,
    chat_schema,
    contents,
    exchange,
    on,
    prose,
    put,
    say,
    transcript_of,
    values_of,
)
from tests.support.keys import KEY
from tests.support.reading import readable_bytes
from tests.support.samples import sample_place

CARD = "4111 1111 1111 1111"
GONE = "[redacted]"


def desk(saver, kind="plain"):
    """Echoes each message. "refund" makes a subgraph ask about the first, and "fail" raises."""

    def ask(state):
        return {"log": [interrupt({"card": state["log"][0]})]}

    inner = chain(Log, None, ask=ask)

    def reply(state):
        said = [message.content for message in state["messages"]]
        if said[-1] == "fail":
            raise ValueError(f"declined: {said[2]}")
        if said[-1] == "refund":
            return {"messages": [AIMessage(" ".join(inner.invoke({"log": [said[2]]})["log"]))]}
        return {"messages": [AIMessage("re: " + said[-1])]}

    return chain(chat_schema(kind), saver, reply=reply)


def a_chat_that_waits(saver, kind="plain"):
    graph = desk(saver, kind)
    say(graph, on(note=f"pays with {CARD}"), "hello", f"my card is {CARD}", prose(9000))
    past = graph.get_state(on()).config
    with pytest.raises(ValueError, match="declined"):
        say(graph, past, "fail")
    say(graph, past, *map(str, range(8)))
    say(graph, on(), "refund")
    saver.update_thread("t", metadata={"title": f"Card {CARD}", "user_id": "c1"})
    return graph


def everything(saver, kind):
    graph = desk(saver, kind)
    states = [(s.config, s.values, s.next, s.interrupts) for s in graph.get_state_history(on())]
    return repr([states, contents(saver), saver.get_thread("t")])


@pytest.mark.parametrize("kind", CHANNELS)
@pytest.mark.parametrize(
    "options", [{}, {"encryption_keys": [KEY]}, {"serde": command.SERDE}], ids=["", "keys", "serde"]
)
def test_the_text_goes_from_everywhere_and_all_else_stays(backend, kind, options):
    graph = a_chat_that_waits(saver := backend.open(**options), kind)
    before, records = everything(saver, kind), backend.all_records()
    (question,) = saver.get_thread("t").interrupts
    assert CARD in question.value["card"]

    plan = saver.redact("t", CARD, dry_run=True)
    assert backend.all_records() == records
    calls = count_calls(saver)
    done = saver.redact("t", CARD)
    assert (done, done.places, done.dry_run) == (len(plan.places), plan.places, False)
    assert (calls["swap"], done > 5) == (1, True)
    assert everything(backend.open(**options), kind) == before.replace(CARD, GONE)
    assert CARD.encode() not in backend.plain_bytes() + readable_bytes(backend, [KEY])
    assert [t.thread_id for t in saver.threads(filter={"title": f"Card {GONE}"})] == ["t"]
    assert (saver.redact("t", CARD), saver.sweep().records) == (0, 0)

    state = graph.invoke(Command(resume={question.id: "yes"}), on())
    assert state["messages"][-1].content == f"my card is {GONE} yes"


class Form(BaseModel):
    text: str
    secret: SecretStr


@dataclass
class Note:
    text: str


def shapes(text):
    call = {"name": "pay", "args": {"card": text, "id": text}, "id": "call_1"}
    raw = {"tool_calls": [{"function": {"arguments": json.dumps({"card": text})}}]}
    return [
        AIMessage([{"type": "text", "text": text}], tool_calls=[call], additional_kwargs=raw),
        ToolMessage(text, tool_call_id="call_1", artifact={"id": text}),
        {"role": "user", "content": text},
        {"type": "card", "id": text},
        Form(text=text, secret=text),
        Note(text),
        Send("node", {"card": text}),
        {text},
        ToolMessage([{"type": "json", "json": {"status": f"card {text}"}}], tool_call_id="1"),
        Command(goto=[Send("pay", {"card": text})]),
        text.encode(),
        repr(ValueError(text)),
        datetime(2026, 1, 1, tzinfo=UTC),
    ]


@pytest.mark.parametrize("text", [CARD, 'pä"ss\\wörd', "a.c"])
def test_every_shape_of_value_and_each_way_to_escape_the_text(saver, text):
    put(saver, on(), {**dict(enumerate_as_text(shapes(text))), "other": "abc"})
    assert saver.redact("t", text) == len(shapes(text)) - 1
    expected = {**dict(enumerate_as_text(shapes(GONE))), "other": "abc"}
    assert values_of(saver.get_tuple(on())) == expected


def enumerate_as_text(values):
    return ((str(n), value) for n, value in enumerate(values))


def test_a_broad_pattern_leaves_ids_roles_times_and_pictures(saver):
    picture = {"type": "image", "base64": "A" * 300 + "1234" + "B" * 300, "mime_type": "image/png"}
    graph = chat(saver)
    say(graph, on(), "human 1234")
    graph.update_state(on(), {"messages": [HumanMessage([picture])]})
    before = repr(list(graph.get_state_history(on())))
    assert saver.redact("t", re.compile(r"[0-9]{4}|human"), "#")
    assert repr(list(graph.get_state_history(on()))) == before.replace("human 1234", "# #")


def test_a_number_needs_a_number_in_its_place(saver):
    put(saver, on(), {"card": 4111111111111111, "text": "4111111111111111"})
    with pytest.raises(ConflictError, match="replacement of digits"):
        saver.redact("t", "4111111111111111")
    assert saver.redact("t", "4111111111111111", "0") == 2
    assert values_of(saver.get_tuple(on())) == {"card": 0, "text": "0"}


class Opaque:
    def __init__(self, text):
        self.text = text


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"4111111111111111": "valid"}, "key of a dict"),
        (HumanMessage("hi", id="4111111111111111"), "id of a message"),
        ({f"/{uuid4()}/4111111111111111.txt": ""}, "key of a dict"),
        (float(4111111111111111), "a number"),
        (AIMessage("", additional_kwargs={"parsed": {"card": 4111111111111111}}), "a number"),
        (b"\xff" + f"{uuid4()} {'.' * 99}4111111111111111".encode(), "binary"),
        (Decimal("4111111111111111"), "Decimal"),
        (b"\xff4111111111111111", "binary"),
        (Opaque("4111111111111111"), "pickled"),
    ],
    ids=count(),
)
def test_what_cannot_be_rewritten_is_refused_with_nothing_changed(backend, caplog, value, cause):
    saver = backend.open(serde=JsonPlusSerializer(pickle_fallback=True))
    put(saver, on(), {"a": "4111111111111111", "b": value})
    records = backend.all_records()
    with caplog.at_level(logging.DEBUG), pytest.raises(ConflictError, match=cause) as caught:
        saver.redact("t", "4111111111111111")
    assert "b in checkpoint" in str(caught.value)
    assert ("4111111" in str(caught.value) + caplog.text, backend.all_records()) == (False, records)


class Json:
    def dumps_typed(self, value):
        return "own", json.dumps(value).encode()[::-1]

    def loads_typed(self, stored):
        return json.loads(stored[1][::-1])


def test_another_serde_is_needed_and_used(backend):
    put(saver := backend.open(serde=Json()), on(), {"v": [CARD]})
    with pytest.raises(ConflictError, match="serde that wrote it"):
        backend.open().redact("t", CARD)
    assert (saver.redact("t", CARD), values_of(saver.get_tuple(on()))) == (1, {"v": [GONE]})


@pytest.mark.parametrize(
    "arguments", [[""], [" "], [4111], [re.compile("x*")], ["secret", "a secret"], ["secret", None]]
)
def test_bad_arguments(embedded, arguments):
    put(saver := embedded.open(), on(), {"v": "secret"})
    with pytest.raises(UsageError) as caught:
        saver.redact("t", *arguments)
    assert "secret" not in str(caught.value)
    with pytest.raises(NotFoundError):
        saver.redact("other", "secret")


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("by_id", [False, True])
def test_a_run_that_loaded_the_thread_earlier_cannot_write_it_back(backend, durability, by_id):
    saver = backend.open()
    say(chat(saver), on(), CARD)
    inner = chain(Log, None, keep=lambda state: {})

    def reply(state):
        backend.open().redact("t", CARD)
        inner.invoke({"log": [state["messages"][0].content]})

    graph = chain(chat_schema("plain"), saver, reply=reply)
    config = graph.get_state(on()).config if by_id else on()
    with pytest.raises(ConflictError, match="redacted"):
        graph.invoke({"messages": ["more"]}, config, durability=durability)
    assert CARD.encode() not in backend.plain_bytes()


def test_a_save_that_gets_in_first_is_redacted_too(backend):
    say(chat(saver := backend.open()), on(), CARD)
    before_next(saver, "swap", lambda: say(chat(backend.open()), on(), f"again {CARD}"))
    saver.redact("t", CARD)
    assert transcript_of(chat(saver), on()) == exchange(GONE, f"again {GONE}")


@pytest.mark.parametrize("arrives", [True, False])
def test_a_lost_answer_changes_neither_the_result_nor_the_count(backend, arrives):
    say(chat(saver := backend.open()), on(), prose(20_000) + " " + CARD)
    plan = saver.redact("t", CARD, dry_run=True)
    lose_answer(saver, "swap", arrives=arrives, meanwhile=lambda: backend.open().pin("t"))
    assert saver.redact("t", CARD) == plan
    assert transcript_of(chat(backend.open()), on()) == exchange(f"{prose(20_000)} {GONE}")


def test_a_crash_leaves_all_or_nothing_and_a_second_call_finishes(backend):
    outcomes = set()
    for moment in count():
        backend.reset()
        say(chat(saver := backend.open()), on(), f"{CARD} {prose(20_000)}", "two")
        before = repr(contents(saver))
        crash_at(victim := backend.open(), moment)
        try:
            victim.redact("t", CARD)
        except Crash:
            outcomes.add([before, before.replace(CARD, GONE)].index(repr(contents(saver))))
        else:
            break
        saver.redact("t", CARD)
        assert CARD.encode() not in backend.plain_bytes()
    assert outcomes == {0, 1}


def test_a_message_that_a_window_dropped_is_in_no_chunk(backend):
    graph = chat(saver := backend.open())
    say(graph, on(), CARD, *(prose(2000, n) for n in range(8)))
    dropped = graph.get_state(on()).values["messages"][:2]
    graph.update_state(on(), {"messages": [RemoveMessage(m.id) for m in dropped]})
    saver.redact("t", CARD)
    assert CARD.encode() not in backend.plain_bytes()
    assert transcript_of(graph, on()) == exchange(*(prose(2000, n) for n in range(8)))


def test_a_long_chat_stays_about_its_size(backend):
    say(chat(saver := backend.open()), on(), CARD, *(prose(1000, n) for n in range(40)))
    before = backend.stored_bytes()
    saver.redact("t", CARD)
    assert backend.stored_bytes() < 1.1 * before


def test_it_names_the_forks_and_theirs_and_leaves_them(saver):
    say(graph := chat(saver), on(), CARD)
    say(graph, on("unrelated"), CARD)
    for source, fork in [("t", "f"), ("f", "ff"), ("unrelated", "u")]:
        TimeTravel(graph).fork(source, thread_id=fork)
    assert saver.redact("t", CARD).forks == ["f", "ff"]
    assert transcript_of(graph, on("ff")) == exchange(CARD)


def test_the_next_export_takes_it_out_of_the_backup_and_an_old_one_does_not_bring_it_back(
    server, embedded
):
    saver, backup = server.open(), embedded.open()
    say(chat(saver), on(), f"{CARD} {prose(20_000)}")
    saver.export_threads(backup)
    saver.redact("t", CARD)
    saver.import_threads(backup)
    assert saver.export_threads(backup).problems == {}
    assert CARD.encode() not in server.plain_bytes() + embedded.plain_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_threads_of_older_formats(backend, version):
    with sample_place(backend.url, version) as place:
        saver = place.open(encryption_keys=[KEY, None])
        assert b"11998\n11999" in readable_bytes(place)
        assert saver.redact("long", "11998\n11999") > 100
        assert b"11998\n11999" not in readable_bytes(place, [KEY])
        assert values_of(saver.get_tuple(on("long")))["cargo"].endswith(f"11997\n{GONE}")


def test_the_command(backend, capsys, monkeypatch):
    def redact(*words, typed=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        outcome = command.run(capsys, backend, "redact", *words)
        assert "4111" not in outcome.out + outcome.err
        return outcome

    say(graph := chat(backend.open()), on(), CARD, "pin 12345")
    TimeTravel(graph).fork("t", thread_id="f")
    assert "messages in checkpoint" in redact("t", "--dry-run", typed=CARD).out
    assert (redact("t", typed=CARD).code, redact("t", "(4111", "--regex").code) == (2, 2)
    assert (redact("none", CARD, "-y").code, redact("t", "-y").code) == (3, 2)
    assert "not in thread" in redact("t", "other").out
    assert "'f'" in redact("t", "--yes", typed=f"\ufeff{CARD}\r\n").out
    done = redact("t", r"(?<=pin )\d+", "--regex", "--replacement", "***", "-y", "--json").json
    assert (done["forks"], len(done["places"]) > 1) == (["f"], True)
    assert transcript_of(graph, on()) == exchange(GONE, "pin ***")


def test_a_large_question_that_shrinks_is_still_listed_after_a_prune(saver):
    graph = chain(Log, saver, ask=lambda _: {"log": [interrupt("a" * 2000 + "SECRET" * 8000)]})
    graph.invoke({}, on())
    saver.redact("t", re.compile("(SECRET)+"))
    saver.prune(["t"])
    assert [question.value for question in saver.get_thread("t").interrupts] == ["a" * 2000 + GONE]
