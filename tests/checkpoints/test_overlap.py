"""Two runs from one head, with no lock: one returns and is in the conversation, and one raises."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.types import Command, interrupt

from langgraph_aerospike import AerospikeSaver, ConflictError
from tests.support.backend import count_calls
from tests.support.graphs import (
    CHANNELS,
    Log,
    as_run,
    chain,
    chat,
    chat_schema,
    counter,
    exchange,
    note,
    on,
    put,
    say,
    transcript_of,
)
from tests.support.processes import processes, running

DURABILITIES = ["sync", "async", "exit"]


def loading_together(saver, barrier):
    """Let no run go on before both have loaded the thread."""
    load = saver.get_tuple

    def get_tuple(config):
        found = load(config)
        if not config["configurable"].get("checkpoint_ns"):
            barrier.wait(30)
        return found

    saver.get_tuple = get_tuple
    return saver


def message(text):
    return {"messages": [HumanMessage(text)]}


def winner_of(outcomes):
    """Take what each text's run returned or raised."""
    (winner,) = [text for text, got in outcomes.items() if not isinstance(got, Exception)]
    (error,) = [got for got in outcomes.values() if isinstance(got, Exception)]
    assert isinstance(error, ConflictError)
    assert "send the input again" in str(error)
    return winner


def race(backend, run):
    barrier = threading.Barrier(2)
    with ThreadPoolExecutor() as pool:
        jobs = {t: pool.submit(run, loading_together(backend.open(), barrier), t) for t in "ab"}
        return winner_of({text: job.exception() or job.result() for text, job in jobs.items()})


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("kind", CHANNELS)
def test_of_two_runs_one_is_in_the_conversation_and_one_raises(backend, kind, durability):
    def run(saver, text):
        return chat(saver, kind).invoke(message(text), on(), durability=durability)

    graph = chat(backend.open(), kind)
    winners = [race(backend, run) for _ in ("on a new thread", "on one with a past", "again")]
    assert transcript_of(graph, on()) == exchange(*winners)
    # The loser stores nothing, so there is no branch either.
    parents = [t.parent_config for t in graph.checkpointer.list(on())]
    assert len(set(map(repr, parents))) == len(parents)


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("kind", CHANNELS)
async def test_two_async_runs_on_one_saver(backend, kind, durability):
    graph = chat(loading_together(backend.open(), threading.Barrier(2)), kind)
    winners = []
    for _ in range(2):
        runs = (graph.ainvoke(message(text), on(), durability=durability) for text in "ab")
        outcomes = await asyncio.gather(*runs, return_exceptions=True)
        winners.append(winner_of(dict(zip("ab", outcomes, strict=True))))
    assert transcript_of(chat(backend.open(), kind), on()) == exchange(*winners)


def talk(url, prefix, text, barrier, outcomes):
    with AerospikeSaver.from_conn_string(url, prefix=prefix) as saver:
        try:
            outcomes.put((text, say(chat(loading_together(saver, barrier)), on(), text)))
        except ConflictError as error:
            outcomes.put((text, error))


def test_two_processes(backend):
    barrier, outcomes = processes.Barrier(2), processes.Queue()
    with (
        running(talk, backend.url, backend.prefix, "a", barrier, outcomes),
        running(talk, backend.url, backend.prefix, "b", barrier, outcomes),
    ):
        winner = winner_of(dict(outcomes.get(timeout=60) for _ in "ab"))
    assert transcript_of(chat(backend.open()), on()) == exchange(winner)


def step_by_step(stream):
    """Drive a stream as a web framework's pool does: each step has a context of its own."""
    with suppress(StopIteration):
        while True:
            contextvars.Context().run(next, stream)


def with_remembering_subgraph(saver):
    """Its reply lists what the subgraph has been told, which the subgraph alone remembers."""
    inner = chain(Log, True, listen=lambda state: {})

    def reply(state):
        heard = inner.invoke({"log": [state["messages"][-1].content]})["log"]
        return {"messages": [AIMessage("".join(heard))]}

    return chain(chat_schema("plain"), saver, first=lambda state: {}, reply=reply)


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("thread_id", ["t", uuid4()], ids=["text", "uuid"])
def test_streams_that_a_pool_drives_with_a_subgraph(backend, thread_id, durability):
    def run(saver, text):
        graph = with_remembering_subgraph(saver)
        step_by_step(graph.stream(message(text), on(thread_id), durability=durability))

    one, two = race(backend, run), race(backend, run)
    run(saver := backend.open(), "c")
    said = transcript_of(with_remembering_subgraph(saver), on(thread_id))
    assert said == [one, one, two, one + two, "c", one + two + "c"]


@pytest.mark.parametrize("durability", DURABILITIES)
def test_of_two_answers_only_one_is_stored_although_no_checkpoint_follows(backend, durability):
    def asking_twice(saver):
        return chain(Log, saver, ask=lambda _: {"log": [interrupt("one?"), interrupt("two?")]})

    def answer(saver, text):
        return asking_twice(saver).invoke(Command(resume=text), on(), durability=durability)

    graph = asking_twice(backend.open())
    graph.invoke({}, on())
    winner = race(backend, answer)
    assert graph.invoke(Command(resume="last"), on())["log"] == [winner, "last"]


class Tenant(BaseCheckpointSaver):
    """A wrapper that gives the saver copies of its configs."""

    def __init__(self, saver):
        super().__init__(serde=saver.serde)
        self.saver, self.get_next_version = saver, saver.get_next_version

    def copied(self, config):
        return {**config, "configurable": {**config["configurable"]}}

    def get_tuple(self, config):
        return self.saver.get_tuple(self.copied(config))

    def put(self, config, *rest):
        return self.saver.put(self.copied(config), *rest)

    def put_writes(self, config, writes, task_id, task_path=""):
        self.saver.put_writes(self.copied(config), writes, task_id, task_path)


def test_a_wrapper_that_copies_configs_is_protected_too(backend):
    def run(saver, text):
        return with_remembering_subgraph(Tenant(saver)).invoke(message(text), on())

    winner = race(backend, run)
    assert transcript_of(with_remembering_subgraph(backend.open()), on()) == [winner, winner]


def test_two_streams_in_one_context_and_a_look_at_the_state_between(saver):
    graph = chat(saver)
    first, second = (
        graph.stream(message(t), on(), stream_mode="values", durability="exit") for t in "ab"
    )
    next(first), next(second), graph.get_state(on())
    list(second)
    with pytest.raises(ConflictError):
        list(first)
    assert transcript_of(graph, on()) == exchange("b")


def test_an_update_in_the_middle_of_a_run_is_not_lost_in_silence(saver):
    graph = chain(Log, saver, a=note("a"), b=note("b"))
    stream = graph.stream({}, on(), durability="sync")
    next(stream)
    graph.update_state(on(), {"log": ["edit"]}, as_node="b")
    with pytest.raises(ConflictError):
        list(stream)
    assert graph.get_state(on()).values["log"][-1] == "edit"


def test_deliberate_forks_run_side_by_side(saver):
    say(graph := chat(saver), on(), "one")
    past = graph.get_state(on()).config
    say(graph, on(), "two")
    states = graph.batch([message(text) for text in "abcd"], [past] * 4)
    assert [[m.content for m in s["messages"]] for s in states] == [
        exchange("one", text) for text in "abcd"
    ]


def test_what_is_no_run_does_not_stop_one(saver):
    def meddle(state):
        saver.update_thread("t", metadata={"title": "Busy"})
        saver.pin("t"), saver.prune(["t"]), saver.sweep(), saver.rekey()
        saver.copy_thread("t", "copy")
        chat(saver).invoke(message("aside"), on("other"))
        return {"log": ["meddled"]}

    graph = chain(Log, saver, a=note("a"), meddle=meddle, b=note("b"))
    assert graph.invoke({}, on(), durability="sync")["log"] == ["a", "meddled", "b"]


async def test_a_question_can_be_answered_at_once_after_leaving_its_stream(saver):
    for n in range(10):
        paid = []
        graph = chain(
            Log,
            saver,
            pay=lambda _, paid=paid: paid.append(1),
            ask=lambda _: {"log": [interrupt("?")]},
        )
        stream = graph.astream({}, on(n))
        async for chunk in stream:
            if "__interrupt__" in chunk:
                break
        assert (await graph.ainvoke(Command(resume="yes"), on(n)), paid) == ({"log": ["yes"]}, [1])
        await stream.aclose()


@pytest.mark.parametrize("durability", ["sync", "async"])
@pytest.mark.parametrize("is_locked", [False, True])
def test_a_question_can_be_answered_inside_the_loop_over_its_stream(saver, durability, is_locked):
    graph = chain(Log, saver, a=note("a"), ask=lambda _: {"log": [interrupt("?")]})
    for n in range(10):
        with saver.lock(n) if is_locked else nullcontext():
            for chunk in graph.stream({}, on(n), durability=durability):
                if "__interrupt__" in chunk:
                    graph.invoke(Command(resume="yes"), on(n))
        assert graph.get_state(on(n)).values == {"log": ["a", "yes"]}


@pytest.mark.parametrize("is_saved_first", [True, False])
def test_a_question_that_is_saved_late_stops_no_run(saver, is_saved_first):
    asking = as_run(saver, on())
    asking["configurable"] |= put(saver, asking)["configurable"]
    answering = as_run(saver, on())
    saves = [
        lambda: saver.put_writes(asking, [(INTERRUPT, "?")], "task"),
        lambda: put(saver, answering),
    ]
    for save in saves if is_saved_first else saves[::-1]:
        save()
    assert (saver.get_thread("t").checkpoints, saver.get_thread("t").interrupted) == (2, False)


def test_the_check_costs_no_request(saver):
    say(graph := chat(saver), on(), "one")
    calls = count_calls(saver)
    graph.invoke(message("two"), on(), durability="exit")
    assert calls == {"read": 1, "swap": 1}


def test_the_callers_config_and_the_streams_do_not_show_the_note(saver):
    config = on() | {"metadata": {}}
    chunks = list(chat(saver).stream(message("a"), config, stream_mode=["debug", "messages"]))
    seen = [chunks, saver.get_tuple(config), chat(saver).get_state(config)]
    assert (config, "aerospike" in repr(seen)) == (on() | {"metadata": {}}, False)


def test_old_checkpoints_can_be_put_back_by_hand_after_a_deletion(saver):
    say(graph := chat(saver), on(), "one", "two")
    old = list(saver.list(on()))
    saver.delete_thread("t")
    for found in old[::-2][1:] + old[:1]:
        versions = found.checkpoint["channel_versions"]
        saver.put(found.parent_config, found.checkpoint, found.metadata, versions)
        saver.put_writes(found.parent_config, [("n", 1)], "task")
    assert transcript_of(graph, on()) == exchange("one", "two")


def test_an_update_that_loaded_the_thread_before_its_deletion_is_refused(saver):
    put(saver, on(), {"log": ["private"]}, step=0)
    load = saver.get_tuple
    saver.get_tuple = lambda config: (load(config), saver.delete_thread("t"))[0]
    with pytest.raises(ConflictError, match="deleted"):
        chain(Log, saver, a=note("a")).update_state(on(), {"log": ["edit"]}, as_node="a")
    assert saver.threads() == []


def test_nothing_waits_for_more_saves_of_an_update_or_a_finished_run(saver, monkeypatch):
    (graph := counter(saver)).invoke({"n": 0, "until": 3}, on())
    monkeypatch.setattr("langgraph_aerospike.checkpoints.progress.run._PAUSE_SECONDS", None)
    for n in (1, 0):
        graph.update_state(on(), {"n": n})
    assert graph.invoke(None, on())["n"] == 3
