"""How soon a killed run goes on, and how fast stored chats replay."""

import multiprocessing
import random
import time
from statistics import median
from typing import Any

from langgraph.graph import START, StateGraph

from benchmarks import fresh
from benchmarks.contenders import Ours
from benchmarks.graphs import Counting, new_thread
from benchmarks.tables import figure, size, table
from benchmarks.text import english
from langgraph_aerospike import AerospikeSaver, GuardedGraph, TimeTravel, guard
from tests.support.agent import Agent

_KILLS, _RECOVER_EVERY = 8, 1
_CHATS, _TURNS = (100, 1000), 10


def _one_step(saver: AerospikeSaver, step: Any) -> GuardedGraph:
    builder = StateGraph(Counting).add_node("step", step).add_edge(START, "step")
    return guard(builder.compile(checkpointer=saver), name="bench", repeatable=True)


def _work_until_killed(url: str, prefix: str, number: int, has_begun: Any) -> None:
    def step(state: Counting) -> None:
        has_begun.set()
        time.sleep(600)

    saver = AerospikeSaver.from_conn_string(url, prefix=prefix)
    _one_step(saver, step).invoke({"n": number}, new_thread())


def recovery(ours: Ours, url: str) -> str:
    processes, killed, resumed = multiprocessing.get_context("spawn"), {}, {}
    graph = _one_step(ours.saver, lambda state: resumed.update({state["n"]: time.monotonic()}))
    workers = []
    for number in range(_KILLS):
        arguments = (url, ours.prefix, number, has_begun := processes.Event())
        workers.append(processes.Process(target=_work_until_killed, args=arguments))
        workers[-1].start()
        assert has_begun.wait(120)
    for number, worker in enumerate(workers):
        # So that the kills fall anywhere between two renewals of a lock.
        time.sleep(random.uniform(0, 1.5))
        worker.kill()
        killed[number] = time.monotonic()
    while len(resumed) < _KILLS:
        assert not graph.recover().failed
        time.sleep(_RECOVER_EVERY)
    waits = [resumed[number] - killed[number] for number in killed]
    return (
        f"With `recover()` called each second, {_KILLS} killed runs went on after "
        f"{figure(median(waits))} s at the median, and {figure(max(waits))} s at most."
    )


def _instant_agent(saver: AerospikeSaver) -> Agent:
    agent = Agent(saver, english)
    agent.model.seconds = 0
    return agent


def _replay(saver: AerospikeSaver, thread_ids: list[str]) -> None:
    travel = TimeTravel(_instant_agent(saver).graph)
    assert all(travel.replay(thread_id).same for thread_id in thread_ids)


def replay(ours: Ours, url: str) -> str:
    agent, thread_ids, rows = _instant_agent(ours.saver), [], []
    for count in _CHATS:
        new, started = [new_thread() for _ in range(count - len(thread_ids))], time.perf_counter()
        for config in new:
            for turn in range(1, _TURNS + 1):
                agent.check(agent.graph.invoke(agent.question(turn), config), turn)
        afresh = len(new) / (time.perf_counter() - started)
        thread_ids += [config["configurable"]["thread_id"] for config in new]
        with AerospikeSaver.from_conn_string(url, prefix=ours.prefix) as saver:
            started = time.perf_counter()
            _replay(saver, thread_ids)
            replayed = count / (time.perf_counter() - started)
        options = {"prefix": ours.prefix, "cache_size": 2**20}
        peak = fresh.peak_growth(_replay, url, options, thread_ids)
        rows.append([f"{count:,}", figure(afresh), figure(replayed), size(peak)])
    header = ["Chats of 10 turns", "Run afresh, a second", "Replayed, a second", "Memory grows by"]
    return table(header, rows)
