"""Each save ends exactly once: it is stored, or it raises and is not."""

import asyncio
import contextvars
import gc
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike import SaverError, UnavailableError, UsageError
from langgraph_aerospike.runtime.concurrency import Mutex
from tests.support.backend import busy_queue, intercept
from tests.support.graphs import counter, noise, on, put, values_of


def stored_tasks(backend, config):
    return {task for task, _, _ in backend.open().get_tuple(config).pending_writes}


async def test_saves_that_share_a_request_keep_their_own_fate_and_context(backend):
    tenant = contextvars.ContextVar("tenant", default="")

    class PerTenant(JsonPlusSerializer):
        def dumps_typed(self, value):
            return super().dumps_typed(tenant.get() if value == "who" else value)

    saver = backend.open(serde=PerTenant(), max_value_size=1000)
    config = put(saver, on())

    async def write(name, value):
        tenant.set(name)
        await saver.aput_writes(config, [("by", value)], name)

    orphaned = {**empty_checkpoint(), "channel_versions": {"d": 1}}
    counters = {"counters_since_delta_snapshot": {"d": (1, 1)}}
    with busy_queue(saver):
        saves = [write("a", "who"), write("b", noise(2000)), write("c", "who"), write("d", "who")]
        saves = [*map(asyncio.create_task, saves)]
        saves.append(
            asyncio.create_task(saver.aput(on(checkpoint_id="gone"), orphaned, counters, {}))
        )
        await asyncio.sleep(0)
        saves[2].cancel()
        await asyncio.sleep(0)
    outcomes = [
        type(result).__name__ for result in await asyncio.gather(*saves, return_exceptions=True)
    ]
    assert outcomes == ["NoneType", "UsageError", "CancelledError", "NoneType", "ConflictError"]
    assert saver.get_tuple(on()).pending_writes == [("a", "by", "a"), ("d", "by", "d")]


async def test_a_child_that_shares_its_parents_commit_keeps_an_unchanged_value(saver):
    parent = {**empty_checkpoint(), "channel_values": {"v": 7}, "channel_versions": {"v": "1"}}
    child = {**empty_checkpoint(), "channel_versions": {"v": "1"}}
    with busy_queue(saver):
        saves = asyncio.gather(
            saver.aput(on(), parent, {}, {"v": "1"}),
            saver.aput(on(checkpoint_id=parent["id"]), child, {}, {}),
        )
        await asyncio.sleep(0)
    await saves
    assert values_of(saver.get_tuple(on(checkpoint_id=child["id"]))) == {"v": 7}


def test_a_step_that_fails_raises_from_its_own_call(backend):
    saver = backend.open(max_value_size=1000)
    graph = counter(saver, lambda state: {"cargo": "x" * 2000} if state["n"] == 10 else {})
    failed, put_writes = [], saver.put_writes

    def watched(config, writes, task_id, task_path=""):
        try:
            put_writes(config, writes, task_id, task_path)
        except UsageError:
            failed.append(dict(writes)["n"])
            raise

    saver.put_writes = watched
    with pytest.raises(UsageError, match="cargo"):
        graph.invoke({"n": 0, "until": 20}, on(), durability="sync")
    assert failed == [11]
    assert graph.get_state(on()).values["n"] == 10


async def test_closing_finishes_earlier_saves_and_refuses_later_ones(backend):
    saver = backend.open()
    config = put(saver, on())
    with busy_queue(saver):
        saves = [
            asyncio.create_task(saver.aput_writes(config, [("n", n)], str(n))) for n in range(200)
        ]
        closing = asyncio.create_task(saver.aclose())
        while not saves[-1].done():
            saves.append(
                asyncio.create_task(saver.aput_writes(config, [("n", 0)], str(len(saves))))
            )
            await asyncio.sleep(0.01)
    await closing
    *accepted, refused = await asyncio.gather(*saves, return_exceptions=True)
    assert (set(accepted), type(refused)) == ({None}, UsageError)
    assert stored_tasks(backend, config) == set(map(str, range(len(accepted))))


async def test_saves_that_lose_their_races_do_not_fail_a_read(backend):
    saver = backend.open(timeout=0.3)
    put(saver, on("other"), {"n": 1})
    intercept(saver, lambda name, call, _: False if name == "swap" else call())
    losers = [saver.aput(on(n), empty_checkpoint(), {}, {}) for n in range(32)]
    # Pins take the workers that reads share.
    losers += [saver.apin("other") for _ in range(32)]
    *lost, found = await asyncio.gather(
        *losers, saver.aget_tuple(on("other")), return_exceptions=True
    )
    assert all(isinstance(error, UnavailableError) for error in lost)
    assert all(f"thread '{n}'" in str(lost[n]) for n in range(32))
    assert values_of(found) == {"n": 1}


@pytest.fixture
def interrupted():
    """Return a function that makes a call while a signal handler raises `KeyboardInterrupt`.

    It takes the seconds until the signal and the call, and returns whether the call was cut short.
    """
    armed = []

    def handler(*_):
        # On a busy machine a signal can come after its call has ended.
        if armed:
            raise armed.pop()

    def run(seconds, call):
        try:
            armed.append(KeyboardInterrupt)
            signal.setitimer(signal.ITIMER_REAL, seconds)
            call()
            armed.clear()
        except KeyboardInterrupt:
            return True
        return False

    previous = signal.signal(signal.SIGALRM, handler)
    yield run
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


# These tests use SIGALRM themselves. An interrupt that lands in a finalizer is only reported.
uses_alarm = pytest.mark.timeout(120, method="thread")
may_hit_finalizer = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@uses_alarm
def test_an_interrupt_leaves_no_mutex_locked(interrupted, request):
    # A finalizer would swallow the interrupt, and nothing else ends the loop.
    gc.disable()
    request.addfinalizer(gc.enable)
    mutex = Mutex()

    def spin():
        while True:
            with mutex:
                pass

    for n in range(500):
        assert interrupted(2e-5 + n * 1e-7, spin)
        with pytest.raises(RuntimeError, match="un-acquired"):
            mutex.release()


@uses_alarm
@may_hit_finalizer
def test_an_interrupt_at_any_moment_harms_neither_the_thread_nor_others(backend, interrupted):
    saver, rng, stop = backend.open(), random.Random(0), threading.Event()
    config, returned = put(saver, on()), set()

    def write(task):
        saver.put_writes(config, [("__resume__", 1)], task)
        returned.add(task)

    def bystander():
        while not stop.wait(0.002):
            write(f"bystander {len(returned)}")

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(bystander)
        hits = sum(
            interrupted(rng.uniform(1e-6, 2e-4), lambda n=n: write(str(n))) for n in range(1500)
        )
        stop.set()
        other.result()
    write("last")
    assert hits > 500
    assert returned <= stored_tasks(backend, config)


@uses_alarm
@may_hit_finalizer
@pytest.mark.parametrize("seed", range(6))
def test_a_mix_of_closing_cancelling_outages_and_interrupts(backend, interrupted, seed):
    saver, rng = backend.open(), random.Random(seed)
    configs, outage, outcomes = [put(saver, on(name)) for name in "ab"], threading.Event(), {}

    def unreliable(name, call, arguments):
        time.sleep(0.001)
        if outage.is_set():
            raise UnavailableError("The connection is cut.")
        return call()

    def write(config, task):
        try:
            saver.put_writes(config, [("n", 1)], task)
            outcomes[task] = "stored"
        except SaverError:
            outcomes[task] = "failed"

    async def awrite(config, task):
        try:
            await saver.aput_writes(config, [("n", 1)], task)
            outcomes[task] = "stored"
        except SaverError:
            outcomes[task] = "failed"

    async def mix():
        tasks, closes_at = [], rng.randrange(100, 140)
        for number in range(150):
            call = (rng.choice(configs), str(number))
            action = rng.choice(["async"] * 4 + ["thread", "cancel", "interrupt"])
            if action == "interrupt":
                interrupted(rng.uniform(1e-6, 1e-3), lambda c=call: write(*c))
            else:
                work = asyncio.to_thread(write, *call) if action == "thread" else awrite(*call)
                tasks.append(asyncio.create_task(work))
            await asyncio.sleep(rng.choice([0, 0, 0.001]))
            if action == "cancel":
                tasks[-1].cancel()
            if number % 10 == 9:
                (outage.set if rng.random() < 0.4 else outage.clear)()
            if number == closes_at:
                tasks.append(asyncio.create_task(saver.aclose()))
        ends = await asyncio.gather(*tasks, return_exceptions=True)
        assert {type(end) for end in ends} <= {type(None), asyncio.CancelledError}

    intercept(saver, unreliable)
    asyncio.run(mix())
    stored = stored_tasks(backend, configs[0]) | stored_tasks(backend, configs[1])
    assert outcomes == {task: "stored" if task in stored else "failed" for task in outcomes}
    assert set(outcomes.values()) == {"stored", "failed"}
