"""Runs whose workers were killed: finding them, finishing them, and settling what is in doubt."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import UntrackedValue
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_aerospike import (
    AerospikeSaver,
    ConflictError,
    InDoubtError,
    NotFoundError,
    TimeTravel,
    UsageError,
    WorkDueError,
    guard,
)
from langgraph_aerospike.runs.attempt import MOST_TRIES, Attempt
from tests.support.backend import count_calls, intercept
from tests.support.desk import Clerk, agent, answer, desk_tools, killed, said
from tests.support.graphs import RELEASE, Log, chain, needs_langgraph, note, on


def step(ledger, line):
    return lambda state: {"log": [ledger.add(line)]}


def plain(saver, ledger):
    nodes = {"look": "looked", "pay": "paid 40", "mail": "mailed"}
    return chain(Log, saver, **{name: step(ledger, line) for name, line in nodes.items()})


def parallel(saver, ledger):
    builder = StateGraph(Log).add_node("look", step(ledger, "looked")).add_edge(START, "look")
    for name, line in (("pay", "paid 40"), ("mail", "mailed")):
        builder.add_node(name, step(ledger, line)).add_edge("look", name)
    return builder.compile(checkpointer=saver)


def nested(saver, ledger):
    return chain(Log, saver, refund=plain(None, ledger))


def functional(saver, ledger):
    look, pay, mail = (task(name=name)(lambda line: ledger.add(line)) for name in NAMES)

    @entrypoint(checkpointer=saver)
    def refund(given):
        return {"log": [look("looked").result(), pay("paid 40").result(), mail("mailed").result()]}

    return refund


def tool_calling(saver, ledger):
    return agent(saver, desk_tools(ledger), model=Clerk(ledger=ledger))


NAMES = ("look", "pay", "mail")
LINES = {kind: ["looked", "paid 40", "mailed"] for kind in (plain, parallel, nested, functional)}
if RELEASE >= (1, 3):
    LINES[tool_calling] = ["model 1", "looked 1", "paid 40", "mailed 2", "model 5"]
EFFECTS = {"pay": "paid 40", "mail": "mailed"}


def desk(kind, saver, ledger, **options):
    options = {"repeatable": ["look", "look_up", "refund"], **options}
    return guard(kind(saver, ledger), name="desk", **options)


def start(saver, ledger, kind, durability="async", thread_id="t"):
    given = said("look_up 1, pay 40, mail 2") if kind is tool_calling else {"log": []}
    desk(kind, saver, ledger).invoke(given, on(thread_id), durability=durability)


def settle_by_the_ledger(graph, ledger, thread_id, doubts):
    for doubt in doubts:
        line = next((x for x in ledger.lines if x.startswith(EFFECTS[doubt.name])), None)
        result = {"log": [line]} if line and doubt.kind == "node" else line
        graph.settle(thread_id, step=doubt, happened=line is not None, result=result)


@pytest.mark.parametrize(
    "durability", ["async", *(pytest.param(d, marks=pytest.mark.long) for d in ("sync", "exit"))]
)
@pytest.mark.parametrize(
    ("kind", "line"),
    [(k, x) for k in LINES for x in LINES[k]],
    ids=lambda v: getattr(v, "__name__", v),
)
def test_a_run_that_is_killed_at_any_step_ends_with_one_payment(
    server, ledger, kind, line, durability
):
    killed(server, ledger, line, start, kind, durability)
    graph = desk(kind, saver := server.open(), ledger)
    if not (found := saver.get_thread("t")):
        # Only the model starts before its checkpoint is stored. Its caller has had no answer.
        assert ledger.lines == ["model 1"]
        return
    assert found.status == "cut_off"
    report = graph.recover()
    assert (report.failed, report.resumed + report.in_doubt) == ([], ["t"])
    if line.startswith(("paid", "mailed")):
        assert report.in_doubt == ["t"]
    settle_by_the_ledger(graph, ledger, "t", report.doubts.get("t", ()))
    effects = [x.split()[0] for x in ledger.lines if x.startswith(("paid", "mailed"))]
    assert (sorted(effects), saver.get_thread("t").status) == (["mailed", "paid"], "done")
    assert "paid 40" in str(graph.get_state(on()).values)


def test_nothing_goes_on_while_a_step_is_in_doubt(backend, ledger):
    killed(backend, ledger, "paid 40", start, plain)
    graph = desk(plain, saver := backend.open(), ledger)
    (doubt,) = saver.get_thread("t").in_doubt
    assert (doubt.kind, doubt.name, doubt.arguments) == ("node", "pay", {"log": ["looked"]})
    assert doubt.since <= saver.get_thread("t").updated_at
    for call in (
        lambda: graph.invoke(None, on()),
        lambda: graph.invoke({"log": []}, on(), drop_due=True),
        lambda: graph.update_state(on(), {"log": ["x"]}),
    ):
        with pytest.raises(InDoubtError, match="node 'pay'"):
            call()
    for wrong, cure in [
        ({"result": "paid"}, "a dict with some of log"),
        ({"step": "mail"}, doubt.id),
    ]:
        with pytest.raises(UsageError, match=cure):
            graph.settle("t", happened=True, **wrong)
    saver.prune(["t"])
    saver.copy_thread("t", "copy")
    assert [len(saver.get_thread(name).in_doubt) for name in ("t", "copy")] == [1, 1]
    assert graph.settle("t", happened=False).status == "done"
    assert ledger.lines == ["looked", "paid 40", "paid 40", "mailed"]
    with pytest.raises(NotFoundError, match="no step in doubt"):
        graph.settle("t", happened=False)


def approved(saver, ledger):
    def ask(state):
        return {"log": [ledger.add(f"heard {interrupt('pay?')}")]}

    return chain(
        Log, saver, look=ask, pay=lambda s: {"log": [interrupt("sure?"), ledger.add("paid")]}
    )


def give_answer(saver, ledger):
    (question,) = saver.get_thread("t").interrupts
    desk(approved, saver, ledger).invoke(Command(resume={question.id: "yes"}), on())


def test_an_answer_outlasts_its_worker_and_leaves_the_inbox(backend, ledger):
    graph = desk(approved, saver := backend.open(), ledger)
    asked = graph.invoke({}, on())
    killed(backend, ledger, "heard yes", give_answer)
    assert saver.threads(interrupted=True) == []
    with pytest.raises(ConflictError, match="answered already"):
        graph.invoke(answer(asked, "no"), on())
    with pytest.raises(WorkDueError, match="recover"):
        graph.invoke({}, on())
    assert (graph.recover().resumed, saver.get_thread("t").status) == (["t"], "waiting")
    killed(backend, ledger, "paid", give_answer)
    info = saver.get_thread("t")
    assert (info.status, info.interrupted, len(info.in_doubt)) == ("cut_off", False, 1)
    graph.settle("t", happened=True, result={"log": ["paid"]})
    assert graph.get_state(on()).values["log"] == ["heard yes", "paid"]
    assert ledger.lines.count("paid") == 1


async def test_each_run_is_resumed_once_and_the_rest_are_left_alone(backend, ledger):
    names = [f"t{n}" for n in range(4)]
    for name in names:
        killed(backend, ledger, "looked", start, plain, "async", name, thread_id=name)
    saver = backend.open()
    TimeTravel(plain(saver, ledger)).fork("t0", thread_id="fork")
    killed(backend, ledger, "looked", resume_fork, thread_id="fork")
    assert guard(plain(saver, ledger), name="other").recover().resumed == []
    graphs = [desk(plain, backend.open(), ledger) for _ in range(3)]
    with ThreadPoolExecutor(2) as pool:
        reports = [pool.submit(graph.recover) for graph in graphs[1:]]
        reports = [await graphs[0].arecover(), *(report.result() for report in reports)]
    assert sorted(name for report in reports for name in report.resumed) == names
    assert (ledger.lines.count("paid 40"), saver.get_thread("fork").status) == (4, "cut_off")


def resume_fork(saver, ledger):
    desk(plain, saver, ledger).invoke(None, on("fork"))


def recover(saver, ledger):
    desk(plain, saver, ledger).recover()


def test_it_gives_up_on_a_run_that_keeps_killing_its_worker(embedded, ledger):
    killed(embedded, ledger, "looked", start, plain)
    for _ in range(MOST_TRIES):
        killed(embedded, ledger, "looked", recover)
    graph = desk(plain, saver := embedded.open(), ledger)
    assert "kills its worker" in graph.recover().reasons["t"]
    assert (saver.get_thread("t").status, len(ledger.lines)) == ("failed", 1 + MOST_TRIES)
    assert graph.recover().failed == []


@dataclass
class Bank:
    name: str


class Careful(TypedDict, total=False):
    log: list
    dry_run: Annotated[bool, UntrackedValue]


def needy(saver, ledger):
    def pay(state, config, runtime):
        settings = config["configurable"]
        bank = runtime.context and runtime.context.name
        return {"log": [settings["user_id"], settings.get("api_key"), bank, state.get("dry_run")]}

    builder = StateGraph(Careful, context_schema=Bank).add_node("look", step(ledger, "looked"))
    builder.add_node("pay", pay).add_edge(START, "look").add_edge("look", "pay")
    return builder.compile(checkpointer=saver)


def start_needy(saver, ledger, need):
    config = on(need, user_id="c1", **{"api_key": "sk-1"} if need == "api_key" else {})
    given = {"dry_run": True} if need == "dry_run" else {"log": []}
    desk(needy, saver, ledger).invoke(
        given, config, context=Bank("a") if need == "context" else None
    )


def test_a_run_gets_what_it_had_or_is_reported(backend, ledger):
    needs = ["api_key", "context", "dry_run", "nothing"]
    for need in needs:
        killed(backend, ledger, "looked", start_needy, need, thread_id=need)
    report = desk(needy, saver := backend.open(), ledger).recover()
    assert (sorted(report.failed), report.resumed) == (needs[:3], ["nothing"])
    assert all(need in report.reasons[need].partition("'")[2][len(need) :] for need in needs[:3])
    assert b"sk-1" not in backend.plain_bytes()
    supplies = {"config": lambda info: {"api_key": "sk-2"}, "context": lambda i: Bank(i.thread_id)}
    report = (graph := desk(needy, saver, ledger, **supplies)).recover()
    assert (sorted(report.resumed), report.failed) == (needs[:2], ["dry_run"])
    assert graph.get_state(on("context")).values["log"] == ["c1", "sk-2", "context", None]


def held(saver, ledger, where):
    builder = StateGraph(Log).add_node("look", note("drafted"))
    builder.add_node("mail", step(ledger, "mailed")).add_edge(START, "look").add_edge(
        "look", "mail"
    )
    stop = {"interrupt_after": ["look"]} if where == "after" else {"interrupt_before": ["mail"]}
    if where == "subgraph":
        graph = chain(Log, saver, refund=builder.compile(**stop))
    else:
        graph = builder.compile(checkpointer=saver, **({} if where == "call" else stop))
    return guard(graph, name="desk", repeatable=True), stop if where == "call" else {}


def die_before_the_pause_is_stored(saver, ledger, where):

    Attempt.end = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    graph, keywords = held(saver, ledger, where)
    graph.invoke({}, on(), **keywords)


def go_on(saver, ledger, where):
    graph, keywords = held(saver, ledger, where)
    graph.invoke(None, on(), **keywords)


@pytest.mark.parametrize("where", ["before", "after", "subgraph", "call"])
def test_recovery_passes_no_breakpoint(embedded, ledger, where):
    killed(embedded, ledger, None, die_before_the_pause_is_stored, where)
    graph, _ = held(saver := embedded.open(), ledger, where)
    assert graph.recover().resumed == ["t"]
    assert (saver.get_thread("t").status, ledger.lines) == ("paused", [])
    assert graph.invoke(None, on())["log"] == ["drafted", "mailed"]


@needs_langgraph(1, 2)
def test_a_drained_run_is_cut_off(saver, ledger):
    from langgraph.errors import GraphDrained
    from langgraph.runtime import RunControl

    control = RunControl()
    nodes = {"look": lambda state: control.request_drain(), "pay": step(ledger, "paid")}
    graph = guard(chain(Log, saver, **nodes), name="desk")
    with pytest.raises(GraphDrained):
        graph.invoke({}, on(), control=control)
    assert (saver.get_thread("t").status, ledger.lines) == ("cut_off", [])
    assert (graph.recover().resumed, ledger.lines) == (["t"], ["paid"])


def test_a_step_whose_entry_cannot_be_stored_does_not_start(backend, ledger):
    graph = desk(plain, saver := backend.open(), ledger)

    def delete_after_looking(name, call, arguments):
        if name == "swap" and ledger.lines == ["looked"]:
            backend.open().delete_thread(ledger.add("t"))
        return call()

    intercept(saver, delete_after_looking)
    with pytest.raises(ConflictError, match="deleted"):
        graph.invoke({}, on())
    assert (ledger.lines, saver.get_thread("t")) == (["looked", "t"], None)


def test_a_restored_backup_resumes_nothing(backend, ledger, tmp_path):

    killed(backend, ledger, "looked", start, plain)
    with AerospikeSaver.from_conn_string(f"embedded:///{tmp_path}/backup.db") as backup:
        backend.open().export_threads(backup)
        assert backup.get_thread("t").status == "unfinished"
        calls = count_calls(backup)
        assert (desk(plain, backup, ledger).recover().resumed, calls["swap"]) == ([], 0)
