"""`replay`, `rebase`, `promote` and `fork --run`."""

import json
import os
import re

import pytest
from langchain_core.tools import tool

from langgraph_aerospike import TimeTravel, guard
from tests.support import command
from tests.support.desk import Ledger, agent, said
from tests.support.graphs import Log, chain, note, on
from tests.timetravel.test_replay import Generous


@tool
def pay(amount: int) -> str:
    """Pay."""
    return Ledger(os.environ["LEDGER"]).add(f"paid {amount}")


graph = guard(agent(None, [pay]), name="desk")
generous = guard(agent(None, [pay], model=Generous()), name="desk")


@pytest.fixture
def run(capsys, backend, saver, ledger, monkeypatch):
    monkeypatch.setenv("LEDGER", str(ledger.path))
    desk = graph.copy({"checkpointer": saver})
    for thread_id, text in (("t", "pay 40"), ("t", "pay 7"), ("chat", "hello")):
        desk.invoke(said(text), on(thread_id, user=thread_id))

    def call(*words, graph="graph"):
        return command.run(capsys, backend, *words, "--graph", f"{__name__}:{graph}")

    return call


def edit(saver, text):
    first = TimeTravel(graph.copy({"checkpointer": saver})).messages("t")[0]
    message = {"role": "user", "content": text, "id": first.value.id}
    return first.ref, "--set", f"messages={json.dumps([message])}"


def test_replay_lists_what_changed_and_goes_on_after_a_bad_thread(run, saver, ledger):
    chain(Log, saver, other=note("x")).invoke({}, on("another graph's"))
    assert run("replay")[:2] == (
        0,
        "Replayed 2 threads: 2 the same, 0 changed, 0 not replayable.\n",
    )
    saver.prune(["chat"])
    changed = run("replay", "--live", "model", graph="generous")
    assert (changed.code, changed.out.splitlines()[-1]) == (
        1,
        "Replayed 2 threads: 0 the same, 1 changed, 1 not replayable.",
    )
    assert "t: at step 1, model returns something else" in changed.out
    assert "got      messages=ai: pay(amount=400)" in changed.out
    assert json.loads(run("replay", "--where", "user=t", "--json").out) == {
        "same": 1,
        "not_same": [],
    }
    codes = [
        run("replay", *words).code
        for words in (["t"], ["--live", "modle"], ["--grep", "nobody"], ["t", "--forks"])
    ]
    assert (codes, ledger.lines) == ([0, 2, 3, 2], ["paid 40", "paid 7"])


def test_from_rebase_to_promote(run, saver, ledger):
    words = ("rebase", *edit(saver, "pay 60"), "--live", "model", "--as", "fix")
    held = run(*words)
    assert (held.code, "orphaned pay(amount=40) -> paid 40" in held.out) == (1, True)
    assert run("promote", "fix").code == 4
    ready = run(*words, *re.search(r"--allow \w+", held.out)[0].split())
    assert (ready.code, "reused   pay(amount=7) -> paid 7" in ready.out) == (0, True)
    assert "now has the fork's branch" in run("promote", "fix").out
    assert ("paid 60" in run("messages", "t").out, ledger.lines[2:]) == (True, ["paid 60"])


def test_fork_runs_the_model_and_no_tool_unasked(run, saver, ledger):
    assert "reused   pay(amount=40)" in run("fork", "t@0", "--as", "same", "--run").out
    words = ("fork", *edit(saver, "pay 60"), "--as", "f", "--run")
    assert ("held     pay(amount=60)" in run(*words).out, ledger.lines[2:]) == (True, [])
    assert ("has ended" in run(*words, "--allow", "pay").out, ledger.lines[2:]) == (
        True,
        ["paid 60"],
    )


def test_a_fork_of_one_turn_is_not_promoted_over_the_later_ones(run, saver, ledger):
    words = ("t@0", "--edit", "pay 60", "--as", "f")
    assert [run("fork", *words, "--run", *more).code for more in ([], ["--allow", "pay"])] == [1, 0]
    refused = run("promote", "f")
    assert (refused.code, "lacks 1 later turn" in refused.err) == (4, True)
    assert "ran      pay(amount=60)" in run("rebase", *words, "--live", "model").out
    assert run("promote", "f").code == 0
    messages = graph.copy({"checkpointer": saver}).get_state(on()).values["messages"]
    assert [m.text for m in messages if m.type == "human"] == ["pay 60", "pay 7"]
    assert ledger.lines == ["paid 40", "paid 7", "paid 60"]
    assert "none to edit" in run("rebase", "t@-1", "--edit", "x").err
