"""`prune` and `delete_for_runs`: what goes, and what the rest still needs."""

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.types import Command, interrupt

from langgraph_aerospike import ConflictError, NotFoundError, UsageError
from langgraph_aerospike.saver import threads_of
from tests.support.backend import before_next, count_calls
from tests.support.graphs import (
    CHANNELS,
    Log,
    as_run,
    chain,
    chat,
    chat_schema,
    contents,
    exchange,
    id_of,
    nested_approval,
    noise,
    note,
    on,
    prose,
    put,
    put_chain,
    say,
    transcript_of,
    values_of,
)

every_channel = pytest.mark.parametrize("kind", CHANNELS)


@every_channel
@pytest.mark.parametrize("keep", [1, 7])
def test_what_is_kept_stays_whole_and_goes_on(backend, kind, keep):
    saver, texts = backend.open(), [prose(1500, n) for n in range(30)]
    graph = chat(saver, kind)
    for done in (15, 30):
        say(graph, on(), *texts[done - 15 : done])
        before = [state.values for state in graph.get_state_history(on())]
        records = len(backend.parts())
        assert saver.prune(["t"], keep_last=keep, dry_run=True).checkpoints == len(before) - keep
        assert len(backend.parts()) == records
        report = saver.prune(["t"], keep_last=keep)
        assert (report.threads, report.checkpoints) == (["t"], len(before) - keep)
        assert len(backend.parts()) < records
        assert [s.values for s in chat(backend.open(), kind).get_state_history(on())] == before[
            :keep
        ]
    copy = graph.update_state(on(), None, as_node="__copy__")
    assert say(graph, copy, "more") == exchange(*texts, "more")
    assert saver.sweep().records == 0


@every_channel
def test_removed_messages_leave_the_store_with_their_checkpoints(backend, kind):
    saver = backend.open()
    graph = chat(saver, kind)
    say(graph, on(), "my secret")
    graph.update_state(
        on(), {"messages": [RemoveMessage(m.id) for m in graph.get_state(on()).values["messages"]]}
    )
    say(graph, on(), *map(str, range(15)))
    assert b"my secret" in backend.plain_bytes()
    saver.prune(["t"])
    assert b"my secret" not in backend.plain_bytes()


def test_a_channel_that_is_no_longer_a_delta_channel_keeps_its_chain(saver):
    say(chat(saver, "delta"), on(), "one", "two")
    plain = chat(saver)
    plain.update_state(on(), None, as_node="reply")
    assert "counters_since_delta_snapshot" not in saver.get_tuple(on()).metadata
    saver.prune(["t"])
    assert transcript_of(plain, on()) == exchange("one", "two")


def test_each_tool_runs_once_with_a_prune_between_two_approvals(saver):
    ran = []

    def tool(name):
        return lambda state: ran.append((name, interrupt(name))) or {"log": [name]}

    inner = chain(Log, None, refund=tool("refund"), email=tool("email"))
    graph = chain(Log, saver, look=lambda state: ran.append("look") or {}, tools=inner)
    graph.invoke({"log": []}, on())
    for answer in ("yes", "sure"):
        assert saver.prune(["t"]).checkpoints
        state = graph.invoke(Command(resume=answer), on())
    assert (state["log"], ran) == (
        ["refund", "email"],
        ["look", ("refund", "yes"), ("email", "sure")],
    )
    saver.prune(["t"])
    assert len(contents(saver)) == 1


def test_a_branch_that_still_waits_for_its_answer_is_kept(saver):
    graph = nested_approval(saver)
    graph.invoke({"log": []}, on())
    waiting, before, _ = (state.config for state in graph.get_state_history(on()))
    graph.update_state(before, {"log": ["elsewhere"]}, "finish")
    saver.prune(["t"])
    assert graph.invoke(Command(resume="yes"), waiting)["log"] == [
        "prepare",
        "draft",
        "yes",
        "finish",
    ]


def test_a_subgraph_with_its_own_memory_replays_as_before(saver):
    inner = chain(Log, True, remember=note("seen"))
    graph = chain(Log, saver, call=lambda state: {"cargo": len(inner.invoke({"log": []})["log"])})
    for _ in range(4):
        graph.invoke({}, on())
    saver.prune(["t"], keep_last=2)
    _, before_call = graph.get_state_history(on())
    assert graph.invoke(None, before_call.config)["cargo"] == 4


def test_a_prune_inside_a_running_subgraph_harms_nothing(backend):
    other = backend.open()
    inner = chain(
        Log,
        None,
        a=note("a"),
        prune=lambda s: other.prune(["t"]) and {},
        ask=lambda s: {"log": [interrupt("?")]},
    )
    graph = chain(Log, backend.open(), first=lambda state: {}, inner=inner)
    graph.invoke({"log": []}, on())
    assert graph.invoke(Command(resume="b"), on())["log"] == ["a", "b"]


@pytest.mark.parametrize("moment", ["write_many", "swap"])
@pytest.mark.parametrize("rival", ["prune", "sweep", "delete"])
def test_chunks_that_are_freed_under_a_put_are_sent_again(backend, moment, rival):
    saver, other, old = backend.open(), backend.open(), noise(200_000)
    first = put(saver, on(), {"v": old})
    put(saver, first, {"v": 0})
    first = as_run(saver, first)
    actions = {
        "prune": lambda: other.prune(["t"]),
        "sweep": other.sweep,
        "delete": lambda: other.delete_thread("t"),
    }
    pending = before_next(saver, moment, actions[rival])
    if rival == "delete":
        with pytest.raises(ConflictError, match="deleted"):
            put(saver, first, {"v": old + noise(50_000, 1)})
        assert (pending, backend.parts()) == ([], {})
        return
    fork = put(saver, first, {"v": old + noise(50_000, 1)})
    assert not pending
    assert values_of(backend.open().get_tuple(fork)) == {"v": old + noise(50_000, 1)}
    assert other.sweep().records == 0


def test_a_chunk_that_is_sent_again_escapes_the_sweep_that_had_doomed_it(backend):
    saver, sweeper, cargo = backend.open(), backend.open(), noise(50_000)
    first = put(saver, on(), {"v": cargo}, checkpoint_id="1")
    put(saver, on(), {"v": 0}, checkpoint_id="1")
    before_next(
        sweeper,
        "swap",
        lambda: before_next(sweeper, "remove_many", lambda: put(saver, first, {"v": cargo})),
    )
    sweeper.sweep()
    assert values_of(backend.open().get_tuple(on())) == {"v": cargo}


@every_channel
def test_a_fork_whose_source_is_pruned_under_it_is_whole_or_refused(backend, kind):
    saver, other = backend.open(), backend.open()
    graph = chat(saver, kind)
    say(graph, on(), "one")
    past = graph.get_state(on()).config
    say(graph, on(), *map(str, range(20)))
    before_next(saver, "swap", lambda: other.prune(["t"]))
    try:
        fork = graph.update_state(past, {"messages": [HumanMessage("other")]})
    except (ConflictError, UsageError) as error:
        refusal = str(error)
    else:
        refusal = None
        assert transcript_of(graph, fork) == [*exchange("one"), "other"]
    assert (refusal is not None and "latest state" in refusal) == (kind == "transcript")


def test_a_delta_channel_is_never_rebuilt_from_a_broken_chain(backend):
    saver, other = backend.open(), backend.open()
    graph = chat(saver, "delta")
    say(graph, on(), "one")
    loaded = saver.get_tuple(on())
    say(chat(other, "delta"), on(), *map(str, range(20)))
    other.prune(["t"])
    latest = other.get_tuple(on())
    with pytest.raises(NotFoundError, match="pruned, deleted or expired"):
        saver.get_delta_channel_history(config=loaded.config, channels=["messages"])
    with pytest.raises(ConflictError, match="rebuilds messages from its parent"):
        saver.put(loaded.config, {**loaded.checkpoint, "id": "next"}, loaded.metadata, {})
    assert saver.get_tuple(on()) == latest


@every_channel
def test_deleting_the_last_run_moves_the_head_back(backend, kind):
    saver = backend.open()
    graph = chat(saver, kind)
    say(graph, on(run_id="r1"), "one")
    before = contents(saver)
    say(graph, on(run_id="r2", topic="mistake"), "a mistake")
    saver.delete_for_runs(["r2"])
    assert contents(backend.open()) == before
    assert b"mistake" not in backend.plain_bytes()
    assert say(graph, on(), "two") == exchange("one", "two")


@every_channel
def test_deleting_an_earlier_run_truncates_no_later_one(backend, kind):
    saver = backend.open()
    graph = chat(saver, kind)
    for text in "abc":
        say(graph, {**on(), "metadata": {"run_id": text}}, text)
    before = [s.values for s in graph.get_state_history(on()) if s.metadata["run_id"] != "b"]
    saver.delete_for_runs(["b"])
    assert [s.values for s in chat(backend.open(), kind).get_state_history(on())] == before


def test_deleting_the_run_that_answered_reopens_the_question(saver):
    graph = nested_approval(saver)
    graph.invoke({"log": []}, on(run_id="ask"))
    graph.invoke(Command(resume="yes"), on(run_id="answer"))
    saver.delete_for_runs(["answer"])
    assert saver.threads(interrupted=True)
    assert graph.invoke(Command(resume="no"), on())["log"] == ["prepare", "draft", "no", "finish"]


def test_a_deleted_runs_answer_goes_even_where_a_delta_channel_needs_its_step(saver):
    graph = chain(
        chat_schema("delta"),
        saver,
        ask=lambda state: interrupt("?") and {"messages": [HumanMessage("ok")]},
    )
    graph.invoke({"messages": [HumanMessage("hi")]}, on(run_id="ask"))
    graph.invoke(Command(resume="secret"), on(run_id="answer"))
    graph.invoke({"messages": [HumanMessage("more")]}, on(run_id="later"))
    saver.delete_for_runs(["answer"])
    assert "secret" not in repr(contents(saver))
    assert transcript_of(graph, on()) == ["hi", "ok", "more"]


def test_a_run_is_found_through_the_index(saver):
    for n in range(30):
        put_chain(saver, on(n), 2, run_id=f"run {n % 15}")
    calls = count_calls(saver)
    saver.delete_for_runs(["run 3"])
    assert (calls["scan"], calls["found"]) == (0, 4)
    assert {str(n) for n in range(30)} - {t.thread_id for t in saver.threads()} == {"3", "18"}


@pytest.mark.parametrize("how", ["prune", "fork", "pruned by format 2"])
def test_a_dropped_first_message_does_not_stay_at_the_start_of_a_chunk(backend, monkeypatch, how):
    graph, later = chat(saver := backend.open()), [prose(1500, n) for n in range(12)]
    say(graph, on(), "my secret words", *later)
    dropped = graph.get_state(on()).values["messages"][:2]
    graph.update_state(on(), {"messages": [RemoveMessage(m.id) for m in dropped]})
    if how == "fork":
        threads_of(saver)["t"].copy_to("f", {("", id_of(graph.get_state(on()).config)): True})
        saver.delete_thread("t")
    else:
        if how != "prune":
            with monkeypatch.context() as patch:
                patch.setattr(
                    "langgraph_aerospike.storage.records.chunks.trimmed", lambda *_: ({}, {})
                )
                saver.prune(["t"])
            assert b"secret words" in backend.plain_bytes()
        saver.prune(["t"])
    assert b"secret words" not in backend.plain_bytes()
    config = on("f" if how == "fork" else "t")
    assert say(chat(backend.open()), config, "more") == exchange(*later, "more")
