"""`saver.lock`: one run at a time."""

import asyncio
import contextvars
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command, interrupt

from langgraph_aerospike import AerospikeSaver, ConflictError, UsageError
from langgraph_aerospike.storage import locks
from tests.faults.work import processes, running
from tests.support.backend import before_next, count_calls, lose_answer
from tests.support.graphs import Log, chain, chat, contents, exchange, on, put, say, transcript_of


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
