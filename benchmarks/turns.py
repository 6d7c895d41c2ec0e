"""What each saver adds to an agent's turn, over a network and with the default durability."""

import asyncio
import gc
import random
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from statistics import median
from typing import Any, NamedTuple

from benchmarks.contenders import Cold, Contender, Guarded, Limit, Ours, Postgres, Theirs
from benchmarks.graphs import new_thread
from benchmarks.network import Meter
from benchmarks.tables import figure, ratio, table
from benchmarks.text import english
from tests.support.agent import Agent

KINDS = (Limit, Theirs, Postgres, Ours, Cold, Guarded, Contender)
# For each row: the turns that are timed, and in how many conversations.
ROWS = {3: (range(3, 4), 41), 20: (range(17, 24), 6), 100: (range(85, 116), 1)}


class _Turn(NamedTuple):
    """The cost of one turn."""

    milliseconds: float
    cpu: float
    requests: float


def run(contenders: Sequence[Contender], meters: Mapping[str | None, Meter]) -> str:
    return _table(measure(contenders, meters))


def measure(
    contenders: Sequence[Contender], meters: Mapping[str | None, Meter]
) -> dict[str, dict[str, _Turn]]:
    results = {}
    with asyncio.Runner() as loop:
        opened = AsyncExitStack()
        for mode in ("sync", "async"):
            agents = {}
            for contender in contenders:
                saver = contender.saver
                if mode == "async":
                    saver = loop.run(opened.enter_async_context(contender.async_saver()))
                agents[contender] = agent = Agent(saver, english)
                agent.graph = contender.served(agent.graph)
            for row, (timed, chats) in ROWS.items():
                found = _measure(agents, meters, timed, chats, loop if mode == "async" else None)
                results[f"Turn {row}, {mode}"] = found
        loop.run(opened.aclose())
    return results


def _measure(
    agents: Mapping[Contender, Agent],
    meters: Mapping[str | None, Meter],
    timed: range,
    chats: int,
    loop: asyncio.Runner | None,
) -> dict[str, _Turn]:
    def invoke(agent: Agent, config: Any, turn: int) -> Any:
        call = agent.graph.ainvoke if loop else agent.graph.invoke
        state = call(agent.question(turn), config)
        return loop.run(state) if loop else state

    samples = defaultdict(list)
    for _ in range(chats):
        configs = {contender: new_thread() for contender in agents}
        for turn in range(1, timed.stop):
            if turn == timed.start:
                # Collections of what the earlier turns left would land on any one saver.
                gc.collect()
                gc.freeze()
            for contender, agent in random.sample(list(agents.items()), len(agents)):
                agent.model.seconds = 0.02 if turn in timed else 0
                meter = meters.get(contender.server, lambda: (0, 0))
                contender.before_turn()
                requests, cpu, started = meter()[0], time.process_time(), time.perf_counter()
                state = invoke(agent, configs[contender], turn)
                elapsed, cpu = time.perf_counter() - started, time.process_time() - cpu
                agent.check(state, turn)
                if turn in timed:
                    sample = _Turn(1000 * elapsed, 1000 * cpu, meter()[0] - requests)
                    samples[contender.label].append(sample)
    return {c.label: _Turn(*map(median, zip(*samples[c.label], strict=True))) for c in agents}


def _table(results: Mapping[str, Mapping[str, _Turn]]) -> str:
    waits = []
    for title, found in results.items():
        floor = found[Contender.label]
        added = {label: turn.milliseconds - floor.milliseconds for label, turn in found.items()}
        labels = [label for label in found if label != Contender.label]
        best = min(added[peer.label] for peer in (Theirs, Postgres) if peer.label in found)
        cells = [f"{added[label]:.1f}; {found[label].requests:.0f}" for label in labels]
        shares = [ratio(added[kind.label] / best) for kind in (Ours, Cold)]
        waits.append([title, figure(floor.milliseconds), *cells, " / ".join(shares)])
    header = ["Added ms; requests", "InMemory's turn", *labels, "Warm / cold, ÷ best peer"]
    return table(header, waits)
