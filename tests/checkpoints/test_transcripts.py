"""Transcripts, against `InMemorySaver`."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from tests.support.backend import before_next
from tests.support.graphs import (
    chain,
    chat,
    chat_schema,
    exchange,
    on,
    prose,
    put,
    say,
    transcript_of,
    values_of,
)

ROOT = on(checkpoint_ns="")
FAULTS = [None] * 8 + [
    "base",
    "gap",
    "no id",
    "half fork",
    "carried",
    "bare",
    "twice",
    "replay",
    "other id",
]
MOVES = st.tuples(
    st.integers(0, 20),
    st.sampled_from(["append", "append", "fork", "new", "stray"]),
    st.integers(0, 3),
    st.sampled_from(FAULTS),
)


def entries(base, count, tag="m"):
    return [
        _TranscriptEntry(seq, f"{tag}{seq}", [tag, seq])
        for seq in range(base + 1, base + count + 1)
    ]


def outcome(call):
    try:
        return call()
    except TranscriptConflictError:
        return "conflict"
    except ValueError:
        return "invalid"


def write_for(number, ref, kind, count, fault):
    if kind == "new" or ref is None:
        write = _TranscriptWrite(f"t{number}", 0, count, entries(0, count))
    elif kind == "fork":
        base = (number * 7) % (ref.head + 2)
        write = _TranscriptWrite(
            f"t{number}", base, base + count, entries(base, count, "f"), ref.transcript_id, base
        )
    else:
        name = ref.transcript_id if kind == "append" else "t0"
        write = _TranscriptWrite(name, ref.head, ref.head + count, entries(ref.head, count))
    return {
        "base": write._replace(base=write.base + 1),
        "gap": write._replace(entries=write.entries[1:]),
        "no id": write._replace(entries=[entry._replace(message_id="") for entry in write.entries]),
        "half fork": write._replace(parent_transcript_id="t0", fork_seq=None),
        "bare": _TranscriptRef(write.transcript_id, write.base),
    }.get(fault, write)


def test_random_puts_are_accepted_and_refused_as_in_memory(backend):
    saver, threads, seen = backend.open(), itertools.count(), set()

    @settings(max_examples=150)
    @given(st.lists(MOVES, min_size=4, max_size=14))
    def check(moves):
        model, root = InMemorySaver(), on(str(next(threads)), checkpoint_ns="")
        parents = [(root, None)]

        def both(call):
            expected = outcome(lambda: call(model))
            assert outcome(lambda: call(saver)) == expected
            seen.add(expected if isinstance(expected, str) else "accepted")
            return expected

        def attempt(config, number, values, changed):
            versions = dict.fromkeys(values, f"{number}")
            checkpoint = {
                **empty_checkpoint(),
                "id": f"{number:03}",
                "channel_values": values,
                "channel_versions": versions,
            }
            return both(lambda s: s.put(config, checkpoint, {}, versions if changed else {}))

        for number, (pick, kind, count, fault) in enumerate(moves):
            config, ref = parents[-1 - pick % len(parents)]
            write = write_for(number, ref, kind, count, fault)
            values = {"m": write, **({"n": write} if fault == "twice" else {})}
            saved = attempt(config, number, values, fault != "carried")
            if not isinstance(saved, str) and fault != "carried":
                parents.append((saved, _TranscriptRef(write.transcript_id, write.head)))
                if fault in ("replay", "other id"):
                    again = (
                        write._replace(entries=entries(write.base, count, "x"))
                        if fault == "other id"
                        else write
                    )
                    attempt(config, number, {"m": again}, True)
            for _, ref in parents[1:]:
                for asked in (ref, ref._replace(head=ref.head + 1)):
                    both(lambda s, asked=asked: s.get_transcript(config=root, ref=asked))
            both(lambda s: [found.checkpoint["id"] for found in s.list(root)])

    check()
    assert seen == {"accepted", "conflict", "invalid"}


def test_of_two_appends_at_one_position_one_wins_and_the_other_leaves_nothing(backend):
    loser, winner = backend.open(), backend.open()
    parent = put(loser, ROOT, {"m": _TranscriptWrite("t", 0, 1, entries(0, 1))})
    before_next(
        loser,
        "swap",
        lambda: put(winner, parent, {"m": _TranscriptWrite("t", 1, 2, entries(1, 1, "w"))}),
    )
    with pytest.raises(TranscriptConflictError):
        put(loser, parent, {"m": _TranscriptWrite("t", 1, 3, entries(1, 2, "l"))})
    assert [values_of(found)["m"].head for found in loser.list(ROOT)] == [2, 1]
    transcript = loser.get_transcript(config=ROOT, ref=_TranscriptRef("t", 2))
    assert ([e.message_id for e in transcript.entries], transcript.has_later_entries) == (
        ["m1", "w2"],
        False,
    )


@pytest.mark.parametrize("savers", [1, 2])
def test_two_runs_that_append_at_once_each_keep_their_messages(backend, savers):
    opened = [backend.open() for _ in range(savers)]
    say(chat(opened[0], "transcript"), on(), "hello")
    start, together = opened[0].get_tuple(on()).config, threading.Barrier(2)

    def run(number):
        def reply(state):
            together.wait()
            return {"messages": [AIMessage(f"reply {number}")]}

        graph = chain(chat_schema("transcript"), opened[number % savers], reply=reply)
        return say(graph, start, f"question {number}")

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(run, [0, 1]))
    assert results == [[*exchange("hello"), f"question {n}", f"reply {n}"] for n in (0, 1)]
    history = chat(backend.open(), "transcript").get_state_history(on())
    stored = [[message.content for message in state.values["messages"]] for state in history]
    assert all(result in stored for result in results)


def test_edits_and_removals_read_back_at_every_step(backend):
    def story(saver, reader):
        graph = chat(saver, "transcript")
        for n in range(12):
            say(graph, on(), prose(3000 * (n % 4), n))
            messages = graph.get_state(on()).values["messages"]
            edit = (
                RemoveMessage(messages[n].id) if n % 3 else HumanMessage("edit", id=messages[-2].id)
            )
            graph.update_state(on(), {"messages": [edit]})
        graph = chat(reader, "transcript")
        return [transcript_of(graph, state.config) for state in graph.get_state_history(on())]

    model = InMemorySaver()
    assert story(backend.open(), backend.open()) == story(model, model)
