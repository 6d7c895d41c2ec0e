"""`saver.lock`: one run at a time."""

import asyncio
import contextvars
import os
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from datetime import timedelta
from itertools import count
from uuid import uuid4

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command, interrupt

from langgraph_aerospike import AerospikeSaver, ConflictError, UsageError
from langgraph_aerospike.lock import ThreadLock
from langgraph_aerospike.runtime.timer import Timer
from langgraph_aerospike.saver import threads_of
from langgraph_aerospike.storage import locks
from tests.support.backend import before_next, count_calls, intercept, lose_answer
from tests.support.graphs import (
    Log,
    chain,
    chat,
    contents,
    exchange,
    note,
    on,
    put,
    say,
    transcript_of,
)
from tests.support.processes import processes, running


def is_free(saver, thread_id="t"):
    try:
        with saver.lock(thread_id, wait=0):
            return True
    except ConflictError:
        return False


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(locks, "_LASTS_SECONDS", 3)
    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.2)


def talk(url, prefix, name):
    with AerospikeSaver.from_conn_string(url, prefix=prefix) as saver:
        for n in range(5):
            with saver.lock("t"):
                say(chat(saver), on(), f"{name}{n}")


def test_messages_at_once_from_processes_and_threads_all_get_their_turn(backend):
    place = (backend.url, backend.prefix)
    with (
        running(talk, *place, "a") as a,
        running(talk, *place, "b") as b,
        ThreadPoolExecutor() as pool,
    ):
        for job in [pool.submit(talk, *place, name) for name in "cd"]:
            job.result()
        a.join()
        b.join()
    said = transcript_of(chat(backend.open()), on())
    assert said == exchange(*said[::2])
    assert sorted(said[::2]) == [f"{name}{n}" for name in "abcd" for n in range(5)]


async def test_two_approvals_at_once_pay_once(backend):
    paid = []

    async def refund(state):
        paid.append(interrupt("refund?"))
        await asyncio.sleep(0.05)

    async def approve(saver):
        async with saver.lock("t"):
            await chain(Log, saver, refund=refund).ainvoke(Command(resume="yes"), on())

    one, other = backend.open(), backend.open()
    await chain(Log, one, refund=refund).ainvoke({}, on())
    await asyncio.gather(approve(one), approve(one), approve(other))
    assert paid == ["yes"]


async def test_a_caller_gives_up_after_its_wait(backend):
    holder, other = backend.open(), backend.open()
    with holder.lock("t"):
        for saver in (holder, other):
            with (
                pytest.raises(ConflictError, match=r"'t' is locked.*0.1 s"),
                saver.lock("t", wait=0.1),
            ):
                pass
            with pytest.raises(ConflictError):
                async with saver.lock("t", wait=0):
                    pass
        assert is_free(other, "another")
    assert is_free(other)
    for wait in (-1, "3", None, float("nan")):
        with pytest.raises(UsageError, match="wait takes seconds"):
            holder.lock("t", wait=wait)


def test_locking_makes_no_thread_and_stores_no_id(backend):
    saver = backend.open()
    with saver.lock("secret"):
        assert (saver.get_tuple(on("secret")), saver.threads()) == (None, [])
    assert b"secret" not in backend.plain_bytes()


def test_a_lock_costs_two_requests(backend):
    saver = backend.open()
    config, calls = put(saver, on()), count_calls(saver)
    with saver.lock("t"):
        put(saver, config)
    assert calls == {"swap": 3}
    cold = backend.open()
    calls = count_calls(cold)
    assert is_free(cold)
    assert calls == {"read": 1, "swap": 2}


def test_a_stream_holds_its_lock_across_threads_and_frees_it_when_dropped(backend):
    saver, other = backend.open(), backend.open()

    def stream():
        with saver.lock("t"):
            yield from chat(saver).stream(
                {"messages": [HumanMessage("a")]}, on(), stream_mode="values"
            )

    chunks = stream()
    with ThreadPoolExecutor() as pool:
        # As a web framework reads a sync generator.
        assert pool.submit(contextvars.Context().run, next, chunks).result()
    assert not is_free(other)
    chunks.close()
    assert is_free(other)


@pytest.mark.parametrize("moment", ["taking", "holding", "freeing"])
async def test_a_cancelled_task_leaves_no_lock(backend, moment):
    backend.open().update_thread("t", metadata={"title": "Locked"})
    saver, other = backend.open(), backend.open()
    reached, go_on = threading.Event(), threading.Event()

    def pause_at_next_swap():
        before_next(saver, "swap", lambda: (reached.set(), go_on.wait()))

    async def hold():
        async with saver.lock("t"):
            if moment == "freeing":
                pause_at_next_swap()
            else:
                reached.set()
                await asyncio.Event().wait()

    if moment == "taking":
        pause_at_next_swap()
    task = asyncio.create_task(hold())
    await asyncio.to_thread(reached.wait)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    go_on.set()
    async with saver.lock("t", wait=10):
        assert not is_free(other)


@pytest.mark.parametrize("arrives", [False, True])
def test_lost_answers_neither_lose_a_lock_nor_leave_one(backend, caplog, arrives):
    saver, other = backend.open(), backend.open()
    lose_answer(saver, "swap", arrives=arrives, meanwhile=lambda: put(other, on()))
    with saver.lock("t", wait=0):
        assert not is_free(other)
        lose_answer(saver, "swap", arrives=arrives, meanwhile=lambda: put(other, on()))
    assert is_free(other)
    assert caplog.records == []


def test_a_lock_outlasts_deletion_and_ends_with_its_saver(backend):
    saver, other = backend.open(), backend.open()
    say(chat(saver), on(), "old")
    with saver.lock("t"):
        saver.delete_thread("t")
        assert not is_free(other)
        assert say(chat(saver), on(), "new") == exchange("new")
        saver.close()
        assert is_free(other)


def test_a_slow_holder_keeps_its_lock_and_its_thread(backend, brief):
    saver, other = backend.open(ttl=timedelta(seconds=3)), backend.open()
    config = put(saver, on())
    with saver.lock("t"):
        end = time.monotonic() + 4.5
        while time.monotonic() < end:
            assert not is_free(other)
            time.sleep(0.3)
        put(saver, config)
    assert len(contents(other)) == 2


def test_a_host_whose_clock_is_ahead_takes_no_lock_early(server, monkeypatch):
    holder, clock = server.open(), time.time
    with holder.lock("t"), monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: clock() + 60)
        assert not is_free(server.open())


def hold_and_save(url, prefix, holding, woken, refused):
    locks._LASTS_SECONDS, locks._RENEWAL_SECONDS = 2, 0.2
    with AerospikeSaver.from_conn_string(url, prefix=prefix) as saver, saver.lock("t"):
        config = put(saver, on(), {"by": "frozen"})
        holding.send(True)
        woken.recv()
        try:
            put(saver, config, {"by": "frozen"})
        except ConflictError as error:
            refused.send(str(error))


def test_a_frozen_holder_loses_its_lock_and_cannot_overwrite_its_successor(server):
    here, there = processes.Pipe()
    successor = server.open()
    with running(hold_and_save, server.url, server.prefix, there, there, there) as frozen:
        here.recv()
        os.kill(frozen.pid, signal.SIGSTOP)
        with successor.lock("t"):
            head = put(successor, successor.get_tuple(on()).config)
            os.kill(frozen.pid, signal.SIGCONT)
            here.send(True)
            frozen.join()
            assert "lost its lock" in here.recv()
            assert not is_free(server.open())
    assert successor.get_tuple(on()).config == head


@pytest.mark.slow_fault
def test_a_killed_holders_lock_frees_itself_within_30_seconds(server):
    here, there = processes.Pipe()
    saver = server.open()
    with running(hold_for_good, server.url, server.prefix, there):
        here.recv()
    assert not is_free(saver)
    with saver.lock("t", wait=30):
        assert not is_free(server.open())


def hold_for_good(url, prefix, holding):
    with AerospikeSaver.from_conn_string(url, prefix=prefix) as saver, saver.lock("t"):
        holding.send(True)
        threading.Event().wait()


def paying_then_asking(saver, paid):
    async def pay(state):
        paid.append(1)
        return {"log": ["paid"]}

    return chain(Log, saver, a=note("a"), pay=pay, ask=lambda _: {"log": [interrupt("more?")]})


@pytest.mark.parametrize("last_chunk", ["pay", "__interrupt__"])
async def test_leaving_a_stream_and_its_lock_drops_no_save(backend, last_chunk):
    saver, other = backend.open(), backend.open()
    for n in range(20):
        stream = paying_then_asking(saver, paid := []).astream({}, on(n))
        async with saver.lock(n):
            async for chunk in stream:
                if last_chunk in chunk:
                    break
        # Without giving the event loop a turn, as another process would not.
        with other.lock(n, wait=0):
            state = paying_then_asking(other, paid).get_state(on(n))
        assert state.values["log"] == ["a", "paid"]
        assert len(state.interrupts) == (last_chunk == "__interrupt__")
        await stream.aclose()


def test_leaving_a_sync_stream_that_stays_open_drops_no_queued_save(backend):
    saver = backend.open()
    intercept(saver, lambda name, call, arguments: (time.sleep(0.01), call())[1])
    stream = chain(Log, saver, a=note("a"), b=note("b"), ask=interrupt).stream({}, on())
    with saver.lock("t"):
        next(chunk for chunk in stream if "__interrupt__" in chunk)
    assert backend.open().get_thread("t").interrupted
    stream.close()


async def test_a_client_that_hangs_up_after_a_step_keeps_that_step(backend):
    saver, other = backend.open(), backend.open()

    async def respond(n, sent):
        async with saver.lock(n):
            async for chunk in paying_then_asking(saver, []).astream({}, on(n)):
                if "pay" in chunk:
                    sent.set()
                    await asyncio.Event().wait()

    for n in range(20):
        task = asyncio.create_task(respond(n, sent := asyncio.Event()))
        await sent.wait()
        # A cancel scope, as in Starlette, cancels each await again.
        while not task.done():
            task.cancel()
            await asyncio.sleep(0)
        async with other.lock(n):
            assert paying_then_asking(other, []).get_state(on(n)).values["log"] == ["a", "paid"]


async def test_a_cancelled_run_stores_what_it_would_with_no_lock(saver):
    async def stored(thread_id, lock):
        async def tool(state):
            started.set()
            await asyncio.Event().wait()

        async def run():
            async with lock:
                await chain(Log, saver, a=note("a"), tool=tool).ainvoke({}, on(thread_id))

        started, task = asyncio.Event(), asyncio.create_task(run())
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        if not isinstance(lock, ThreadLock):
            await asyncio.sleep(0.2)
        return [[write[1] for write in t.pending_writes] for t in saver.list(on(thread_id))]

    expected = await stored("free", nullcontext())
    assert [await stored(n, saver.lock(n)) for n in range(15)] == [expected] * 15


@pytest.mark.parametrize("thread_id", ["t", uuid4()], ids=["text", "uuid"])
@pytest.mark.parametrize("is_still_held", [True, False])
async def test_a_node_that_outlives_its_cancelled_run_is_refused(saver, thread_id, is_still_held):
    reached, go_on, ended, visits = threading.Event(), threading.Event(), Future(), count()

    def slow(state):
        if next(visits) == 0:
            reached.set()
            go_on.wait(20)
            return {"log": ["old"]}
        return {"log": ["new"]}

    inner = chain(Log, None, slow=slow, later=note("later"))

    def call(state):
        try:
            return inner.invoke({})
        except ConflictError as error:
            ended.set_result(error)

    async def run(given):
        async with saver.lock(thread_id):
            return await graph.ainvoke(given, on(thread_id))

    graph = chain(Log, saver, call=call)
    task = asyncio.create_task(run({}))
    await asyncio.to_thread(reached.wait)
    task.cancel()
    await asyncio.wait([task])
    if not is_still_held:
        await run(None)
    async with saver.lock(thread_id) if is_still_held else nullcontext():
        go_on.set()
        assert "after its lock" in str(await asyncio.wait_for(asyncio.wrap_future(ended), 20))
    assert (await run(None))["log"] == ["new", "later"]


@pytest.mark.parametrize("same_process", [True, False])
def test_waiters_go_in_order_and_before_a_holder_that_comes_straight_back(backend, same_process):
    saver, turns = backend.open(), []

    def take_turn(who, name):
        with who.lock("t"):
            turns.append(name)

    with ThreadPoolExecutor() as pool:
        with saver.lock("t"):
            for ahead, name in enumerate("abc"):
                pool.submit(take_turn, saver if same_process else backend.open(), name)
                while len(backend.thread().lock) < 3 + ahead:
                    time.sleep(0.01)
        take_turn(saver, "again")
    assert turns == ["a", "b", "c", "again"]


def test_a_waiter_that_gave_up_or_died_does_not_block_the_thread(backend):
    saver, other = backend.open(), backend.open()
    with saver.lock("t"), pytest.raises(ConflictError), other.lock("t", wait=0.05):
        pass
    assert is_free(saver)
    with saver.lock("t"):
        assert not threads_of(other)["t"].claim().try_to_take(joins_line=True)
    with saver.lock("t", wait=10):
        assert len(backend.thread().lock) == 2


def test_one_os_thread_renews_all_locks(backend, brief):
    savers, renewers = [backend.open(), backend.open()], defaultdict(set)

    def hook(name, call, arguments):
        if name == "swap" and threading.current_thread() is not threading.main_thread():
            renewers[arguments[1]].add(threading.get_ident())
        return call()

    with ExitStack() as stack:
        for saver in savers:
            intercept(saver, hook)
        for n in range(20):
            stack.enter_context(savers[n % 2].lock(n))
        while len(renewers) < 20:
            time.sleep(0.05)
    assert len(set().union(*renewers.values())) == 1


def test_a_lock_that_cannot_be_renewed_is_freed(saver, monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threads_of(saver)._writers.locks, "timer", Timer())
        patch.setattr("_thread.start_new_thread", refuse)
        with pytest.raises(RuntimeError, match="new thread"), saver.lock("t"):
            pass
    assert is_free(saver)


def test_locking_an_id_with_no_thread_leaves_nothing(backend, caplog):
    saver, other = backend.open(), backend.open()
    for n in range(20):
        with saver.lock(n):
            assert not is_free(other, n)
    assert backend.all_records() == []
    with saver.lock(0):
        put(saver, on(0))
    put(other, on(1))
    assert [backend.thread(n).header.truncated for n in "01"] == [False, False]
    assert caplog.text == ""


def test_a_server_that_stalls_does_not_cost_the_locks_on_another(server, embedded, brief):
    stalled, healthy, go_on = server.open(), embedded.open(), threading.Event()
    with stalled.lock("t"), healthy.lock("t"):
        pending = before_next(stalled, "swap", lambda: go_on.wait(30))
        time.sleep(locks._LASTS_SECONDS + 1)
        is_kept = not is_free(embedded.open())
        go_on.set()
    assert (pending, is_kept) == ([], True)
