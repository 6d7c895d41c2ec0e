"""The requests of an agent's turn, with LangGraph's default durability and a network."""

import asyncio
import time
from statistics import median

import pytest

from langgraph_aerospike.checkpoints import save_groups
from tests.support.backend import count_calls, forget_threads, intercept
from tests.support.graphs import on, prose

Agent = pytest.importorskip("tests.support.agent").Agent
pytestmark = pytest.mark.full_log


@pytest.mark.parametrize("caller", ["invoke", "ainvoke"])
def test_the_median_turn_takes_at_most_8_requests_warm_and_10_cold(server, monkeypatch, caller):
    saver = server.open()
    agent = Agent(saver, lambda offset, length: prose(length, offset))
    # So that a stalled machine does not cut short the wait for a step's checkpoint.
    monkeypatch.setattr(save_groups, "_LONGEST_WAIT", 0.1)
    intercept(saver, lambda name, call, _: time.sleep(0.002) or call())
    calls, requests = count_calls(saver), {}
    for turn in range(1, 106):
        is_measured = turn <= 25 or turn > 95
        agent.model.seconds = 0.02 if is_measured else 0
        if is_measured and turn % 2:
            forget_threads(saver)
        calls.clear()
        state = getattr(agent.graph, caller)(agent.question(turn), on())
        agent.check(asyncio.run(state) if caller == "ainvoke" else state, turn)
        requests[turn] = calls.total()
    for first in (1, 15, 97):
        assert median(requests[turn] for turn in range(first, first + 9, 2)) <= 10
        assert median(requests[turn] for turn in range(first + 1, first + 9, 2)) <= 8
