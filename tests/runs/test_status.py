"""Each thread's status, finding threads by it, and what `check` says of a deploy."""

import sys
import threading
from contextlib import suppress
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt
from pydantic import BaseModel

from langgraph_aerospike import Misfit, TimeTravel, UsageError, guard
from langgraph_aerospike.reports import STATUSES
from tests.support.backend import count_calls
from tests.support.desk import APPROVE, agent, answer, desk_tools, run_out_lock, said
from tests.support.graphs import Log, chain, note, on, put
from tests.support.keys import KEY
from tests.support.samples import sample_place


def office(saver, reached=None, go_on=None):
    def work(state, config):
        match config["configurable"]["thread_id"].partition("-")[0]:
            case "failed":
                raise RuntimeError("no stock")
            case "waiting":
                interrupt("ok?")
            case "running" | "cut_off":
                reached.release()
                go_on.wait()

    return chain(Log, saver, look=note("looked"), work=work)


def run_all(graph, suffix):
    graph.invoke({}, on("done" + suffix))
    graph.invoke({}, on("waiting" + suffix))
    graph.invoke({}, on("paused" + suffix), interrupt_before=["work"])
    with suppress(RuntimeError):
        graph.invoke({}, on("failed" + suffix))
    stream = graph.stream({}, on("stopped" + suffix), stream_mode="updates")
    next(stream)
    stream.close()


def test_each_thread_has_its_status(backend):
    saver, reached, go_on = backend.open(), threading.Semaphore(0), threading.Event()
    graph = guard(office(saver, reached, go_on), name="office", repeatable=True)
    run_all(graph, "")
    run_all(office(saver), "-bare")

    def run(name):
        with suppress(Exception):
            graph.invoke({}, on(name))

    workers = [threading.Thread(target=run, args=[name]) for name in ("running", "cut_off")]
    try:
        for worker in workers:
            worker.start()
            reached.acquire()
        run_out_lock(reader := backend.open(), "cut_off")
        expected = {name: name for name in STATUSES if name != "unfinished"}
        expected |= {f"{name}-bare": name for name in ("done", "waiting", "failed")}
        expected |= dict.fromkeys(["paused-bare", "stopped-bare"], "unfinished")
        assert {info.thread_id: info.status for info in reader.threads()} == expected
        for status in STATUSES:
            for limit in (None, 10):
                found = {info.thread_id for info in reader.threads(status=status, limit=limit)}
                assert found == {name for name in expected if expected[name] == status}
        assert len(reader.threads(status=["failed", "paused"])) == 3
        assert ["no stock" in info.error for info in reader.threads(status="failed")] == [True] * 2
    finally:
        go_on.set()
        [worker.join() for worker in workers]
    with pytest.raises(UsageError, match="cut_off"):
        saver.threads(status="crashed")


def test_a_send_and_a_full_join_are_due_and_half_a_join_is_not(saver):
    builder = StateGraph(Log)
    for name in "abc":
        builder.add_node(name, note(name))
    builder.add_conditional_edges(START, lambda state: state["cargo"]).add_edge(["a", "b"], "c")
    graph = builder.compile(checkpointer=saver)
    for name, routes in {"half": ["a"], "full": ["a", "b"], "sent": [Send("c", {})]}.items():
        graph.invoke({"cargo": routes}, on(name), interrupt_before=["c"])
    statuses = {info.thread_id: info.status for info in saver.threads()}
    assert statuses == {"half": "done", "full": "unfinished", "sent": "unfinished"}


def test_a_search_by_status_reads_what_it_returns(backend, saver):
    for n in range(150):
        put(saver, on(str(n)))
    run_all(office(saver), "")
    calls = count_calls(reader := backend.open())
    assert [info.thread_id for info in reader.threads(status="failed")] == ["failed"]
    assert calls["found"] <= 2
    assert "scan" not in calls


@pytest.mark.parametrize("version", [1, 2])
def test_threads_of_older_formats_are_found_by_status_before_and_after_an_upgrade(backend, version):
    with sample_place(backend.url, version) as place:
        saver = place.open(encryption_keys=[None, KEY])
        before = {info.thread_id: info.status for info in saver.threads()}
        assert {"done", "waiting"} <= {*before.values()}
        for _ in range(2):
            for status in {*before.values()}:
                found = {info.thread_id for info in saver.threads(status=status, forks=True)}
                assert found == {name for name in before if before[name] == status}
            saver.rekey()


class Order(BaseModel):
    number: int


class WithOrder(TypedDict):
    order: object


def asking(saver, schema=WithOrder, name="ask", inner=None):
    ask = lambda state: interrupt("ok?")  # noqa: E731
    return guard(
        chain(schema, saver, **{name: chain(schema, None, **{inner: ask}) if inner else ask}),
        name="desk",
    )


async def test_check_names_what_a_deploy_would_break(backend, monkeypatch):
    class Stricter(BaseModel):
        order: int

    saver = backend.open()
    asking(saver).invoke({"order": Order(number=1)}, on("object"))
    asking(saver).invoke({"order": "A-1"}, on("text"))
    guard(office(saver), name="office").invoke({}, on("waiting"))
    office(saver).invoke({}, on("waiting-bare"))
    guard(chain(WithOrder, saver, old=lambda state: {}), name="desk").invoke({}, on("done"))
    calls = count_calls(saver)

    def reasons(graph):
        return {(misfit.thread_id, misfit.reason.split(":")[0][:32]) for misfit in graph.check()}

    assert await asking(saver).acheck() == []
    renamed = asking(saver, name="approve").check()
    assert Misfit("text", "the node 'ask' is due, and no longer exists") in renamed
    assert sum("could no longer be answered" in misfit.reason for misfit in renamed) == 2
    assert reasons(asking(saver, Stricter)) == {
        (name, "its state no longer loads or val") for name in ("object", "text")
    }

    class Order2(BaseModel):
        number: int
        customer: str

    Order2.__name__ = "Order"
    for replacement in (Order2, None):
        monkeypatch.setattr(sys.modules[__name__], "Order", replacement)
        assert reasons(asking(saver)) == {("object", f"its {__name__}.Order no longer"[:32])}
    assert calls.keys().isdisjoint(("swap", "write_many"))


def test_check_looks_into_subgraphs(saver):
    asking(saver, inner="ask").invoke({"order": 1}, on())
    assert asking(saver, inner="ask").check() == []
    assert "'ask' is due" in asking(saver, inner="approve").check()[0].reason


def test_check_and_replay_notice_a_tool_that_has_gone(saver, ledger):
    desk = guard(agent(saver, desk_tools(ledger), asks=True), name="desk")
    desk.invoke(said("pay 40"), on("waiting"))
    desk.invoke(answer(desk.invoke(said("pay 40"), on()), APPROVE), on())
    assert desk.check() == []
    without = guard(agent(saver, desk_tools(ledger)[1:], asks=True), name="desk")
    assert [(one.thread_id, "tool 'pay' is due" in one.reason) for one in without.check()] == [
        ("waiting", True)
    ]
    assert TimeTravel(without).replay("t").got == "No such tool."
