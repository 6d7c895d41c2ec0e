"""Four workers serve 500 conversations, with double clicks, hang-ups and kills."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.config import get_config
from langgraph.types import Command

from langgraph_aerospike import AerospikeSaver, ConflictError, guard
from tests.support.desk import APPROVE, Ledger, agent, said
from tests.support.graphs import on
from tests.support.processes import processes

pytestmark = pytest.mark.long

CONVERSATIONS, WORKERS, RUNS_A_WORKER = 500, 4, 3


def desk(saver, ledger):
    @tool
    def pay(amount: int) -> str:
        """Pay."""
        time.sleep(random.uniform(0, 0.03))
        ledger.add(f"paid {get_config()['configurable']['thread_id']} {amount}")
        time.sleep(random.uniform(0, 0.03))
        return "paid"

    return guard(agent(saver, [pay], asks=True), name="desk", wait=0.5)


def serve(graph, saver, ledger, name, rng):
    """Do whatever the conversation needs next, as its customer or as an approver."""
    info = saver.get_thread(name)
    if info and info.interrupts:
        given, text = Command(resume={info.interrupts[0].id: APPROVE}), None
    else:
        text = "pay 40" if not info else f"note {rng.getrandbits(40):x}x"
        given = said(text)
    if rng.random() < 0.15:
        stream = graph.stream(given, on(name), stream_mode="updates")
        for _ in zip(range(rng.randrange(1, 3)), stream, strict=False):
            pass
        stream.close()
    else:
        graph.invoke(given, on(name))
        if text:
            ledger.add(f"accepted {name} {text}")


def worker(url, prefix, path, seed):
    saver, ledger = AerospikeSaver.from_conn_string(url, prefix=prefix), Ledger(path)
    graph = desk(saver, ledger)

    def work(rng):
        while True:
            # All workers are at about the same conversation, so that their clicks collide.
            name = f"c{int(time.time() * 7 + rng.randrange(3)) % CONVERSATIONS}"
            with suppress(ConflictError):
                serve(graph, saver, ledger, name, rng)

    for n in range(RUNS_A_WORKER):
        threading.Thread(target=work, args=[random.Random(f"{seed} {n}")], daemon=True).start()
    while True:
        for name in graph.recover().resumed:
            ledger.add(f"recovered {name}")
        time.sleep(2)


@pytest.mark.timeout(900)
def test_no_payment_is_doubled_and_no_message_is_lost(server, ledger):
    saver, rng, seeds = server.open(), random.Random(1), iter(range(10**6))

    def started():
        arguments = (server.url, server.prefix, ledger.path, next(seeds))
        (process := processes.Process(target=worker, args=arguments, daemon=True)).start()
        return process

    fleet, kills = [started() for _ in range(WORKERS)], 0
    try:
        while len(saver.threads()) < CONVERSATIONS:
            time.sleep(rng.uniform(1, 4))
            victim = fleet.pop(rng.randrange(WORKERS))
            assert victim.is_alive()
            victim.kill()
            fleet.append(started())
            kills += 1
    finally:
        for process in fleet:
            process.kill()
    while saver.threads(status="running"):
        time.sleep(1)
    graph = desk(saver, ledger)
    report = graph.recover()
    assert report.failed == []
    needs_a_person = {info.thread_id for info in saver.threads(status=["in_doubt", "waiting"])}
    statuses = Counter(info.status for info in saver.threads())
    for info in saver.threads():
        # A caller that has hung up has said itself that its run is to stop.
        assert info.status in ("done", "stopped") or info.thread_id in needs_a_person
    for name, (doubt,) in report.doubts.items():
        has_paid = f"paid {name} 40" in ledger.lines
        graph.settle(name, step=doubt, happened=has_paid, result="paid" if has_paid else None)

    lines = [line.split(maxsplit=2) for line in ledger.lines]
    payments = Counter(line[1] for line in lines if line[0] == "paid")
    for name in (f"c{n}" for n in range(CONVERSATIONS)):
        messages = graph.get_state(on(name)).values.get("messages", [])
        accepted = {line[2] for line in lines if line[:2] == ["accepted", name]}
        assert accepted <= {m.content for m in messages if isinstance(m, HumanMessage)}
        approvals = sum(m.content == "pay 40" for m in messages)
        shown = sum(m.type == "tool" and m.content == "paid" for m in messages)
        assert shown <= payments[name] <= approvals
        assert payments[name] == shown or saver.get_thread(name).status == "stopped"
    counts = Counter(line[0] for line in lines)
    print(f"{kills} kills, {len(report.in_doubt)} in doubt, {dict(counts)}, {dict(statuses)}")
    assert counts["recovered"] > 0
    assert counts["paid"] > CONVERSATIONS / 2
