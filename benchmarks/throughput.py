"""A fleet behind a load balancer: each turn goes to whichever worker is free."""

import asyncio
import multiprocessing
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles
from typing import Any

from benchmarks.contenders import Contender, Ours, Postgres, Theirs
from benchmarks.graphs import new_thread
from benchmarks.tables import figure, table
from benchmarks.text import english
from tests.support.agent import Agent

KINDS = (Theirs, Postgres, Ours)
FLEETS = (2, 4)
RUNS_A_WORKER = 4
CONVERSATIONS, TURNS = 48, 20
_processes = multiprocessing.get_context("spawn")


async def _serve(contender: Contender, jobs: Any, done: Any) -> None:
    async def take_turns(agent: Agent) -> None:
        while job := await asyncio.get_running_loop().run_in_executor(waiters, jobs.get):
            config, turn = job
            started = time.perf_counter()
            state = await agent.graph.ainvoke(agent.question(turn), config)
            elapsed = time.perf_counter() - started
            agent.check(state, turn)
            done.put((config, turn, 1000 * elapsed))

    with ThreadPoolExecutor(RUNS_A_WORKER) as waiters:
        async with contender.async_saver() as saver:
            agent = Agent(saver, english)
            await agent.graph.ainvoke(agent.question(1), new_thread())
            done.put(None)
            await asyncio.gather(*(take_turns(agent) for _ in range(RUNS_A_WORKER)))


def _worker(kind: type[Contender], url: str, name: str, jobs: Any, done: Any) -> None:
    asyncio.run(_serve(kind(url, name), jobs, done))


def _measure(kind: type[Contender], url: str, name: str, size: int) -> str:
    jobs, done, times = _processes.Queue(), _processes.Queue(), []
    arguments = (kind, url, name, jobs, done)
    workers = [_processes.Process(target=_worker, args=arguments, daemon=True) for _ in range(size)]
    for worker in workers:
        worker.start()
    for _ in workers:
        done.get(timeout=120)
    started = time.perf_counter()
    for _ in range(CONVERSATIONS):
        jobs.put((new_thread(), 1))
    for _ in range(CONVERSATIONS * TURNS):
        config, turn, elapsed = done.get(timeout=60)
        times.append(elapsed)
        if turn < TURNS:
            jobs.put((config, turn + 1))
    rate = len(times) / (time.perf_counter() - started)
    for _ in range(size * RUNS_A_WORKER):
        jobs.put(None)
    for worker in workers:
        worker.join()
    return "; ".join(map(figure, (rate, median(times), quantiles(times, n=100)[-1])))


def run(contenders: Sequence[Contender], urls: Mapping[str, str], name: str) -> str:
    rows = [
        [f"{size} workers", *(_measure(type(c), urls[c.server], name, size) for c in contenders)]
        for size in FLEETS
    ]
    header = "Turns a second; median ms; 99th percentile"
    return table([header, *(contender.label for contender in contenders)], rows)
