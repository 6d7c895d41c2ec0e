"""`recover`, `settle`, `check` and `threads --status`."""

import json
import os
from dataclasses import dataclass
from datetime import timedelta

import pytest
from langgraph.graph import START, StateGraph

from langgraph_aerospike import guard
from tests.support import command
from tests.support.desk import Ledger, killed
from tests.support.graphs import Log, chain, note, on


def build(saver, ledger=None, name="pay"):
    def step(line):
        return lambda state: {"log": [(ledger or Ledger(os.environ["LEDGER"])).add(line)]}

    graph = chain(Log, saver, look=step("looked"), **{name: step("paid")})
    return guard(graph, name="desk", repeatable=["look"])


@dataclass
class Bank:
    name: str


banking = StateGraph(Log, context_schema=Bank).add_node("look", note("looked"))
banking.add_node("pay", lambda state, runtime: {"log": [runtime.context.name]})
banking.add_edge(START, "look").add_edge("look", "pay")
with_bank = guard(banking.compile(), name="bank", context=lambda info: Bank(info.thread_id))
graph, renamed = build(None), build(None, name="refund")


def start(saver, ledger, thread_id):
    build(saver, ledger).invoke({"log": ["hello"]}, on(thread_id))


@pytest.fixture
def run(capsys, backend):
    def call(*words, graph="graph"):
        return command.run(capsys, backend, *words, "--graph", f"{__name__}:{graph}")

    return call


def test_from_a_crash_to_one_payment(backend, run, tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER", str((ledger := Ledger(tmp_path / "ledger")).path))
    killed(backend, ledger, "looked", start, "early", thread_id="early")
    killed(backend, ledger, "paid", start, "late", thread_id="late")
    listed = run("threads", "--status", "Cut off").out
    assert (listed.count("cut_off"), listed.count("in doubt: node pay(log=")) == (2, 1)
    assert run("threads", "--status", "crashed").code == 2
    assert (run("check").code, run("check").out) == (0, "Every open thread fits.\n")
    broken = run("check", graph="renamed")
    assert (broken.code, "late: the node 'pay' is due" in broken.out) == (1, True)
    assert "has no guard" in run("recover", graph="banking").err

    recovered = run("recover")
    assert (recovered.code, recovered.out.splitlines()[:2]) == (
        1,
        ["resumed   early", "in doubt  late"],
    )
    assert json.loads(run("recover", "--json").out)["doubts"]["late"][0]["name"] == "pay"
    assert run("settle", "late").code == run("settle", "late", "--happened", "paid").code == 2
    assert "is done" in run("settle", "late", "--happened", '{"log": ["paid"]}').out
    assert (run("recover").code, run("settle", "late", "--run").code) == (0, 3)
    assert ledger.lines.count("paid") == 2


def test_a_fork_runs_with_the_guards_context_and_keeps_its_ttl(backend, run):
    saver = backend.open(ttl=timedelta(hours=1))
    banking.compile(checkpointer=saver).invoke({}, on(), context=Bank("first"))
    refused = run("fork", "t@1", "--as", "bare", "--run", "--live", "pay", graph="banking")
    assert (refused.code, "needs a context" in refused.err) == (2, True)
    assert run("fork", "t@1", "--as", "f", "--run", "--live", "pay", graph="with_bank").code == 0
    assert saver.get_tuple(on("f")).checkpoint["channel_values"]["log"] == ["looked", "t"]
    assert saver.get_thread("f").expires_at is not None
