"""Try each feature beside a LangGraph in whose source a name was replaced, and print the outcomes.

Run as a program, with a JSON object that maps each name to its new spelling. LangGraph and this
package are imported afresh for each. With `guard` after it, only the guard is tried.
"""

import json
import logging
import sqlite3
import sys
from contextlib import closing
from importlib.machinery import SourceFileLoader
from logging.handlers import BufferingHandler
from pathlib import Path

OURS = ("langgraph", "langgraph_aerospike", "tests")
rename = {}
get_code = SourceFileLoader.get_code


def get_renamed_code(loader, module):
    if module.partition(".")[0] == "langgraph":
        source = Path(loader.path).read_text()
        if rename["old"] in source:
            rename["found"] = True
            return compile(source.replace(rename["old"], rename["new"]), loader.path, "exec")
    return get_code(loader, module)


def chat_and_prune(saver, kind):
    from tests.support.graphs import chat, exchange, on, say, transcript_of

    graph = chat(saver, kind)
    say(graph, on(), *"abcde")
    saver.prune(["t"])
    assert transcript_of(graph, on()) == exchange(*"abcde")


def fail_after_an_answer(saver):
    from langgraph.graph import START, StateGraph
    from langgraph.types import Command, interrupt

    from tests.support.graphs import Log, on

    def ask(state):
        raise RuntimeError(interrupt("ok?"))

    builder = StateGraph(Log).add_node(ask, error_handler=lambda state: interrupt("give up?"))
    graph = builder.add_edge(START, "ask").compile(checkpointer=saver)
    graph.invoke({}, on())
    graph.invoke(Command(resume="yes"), on())
    written = {channel for _, channel, _ in saver.get_tuple(on()).pending_writes}
    assert "__error__" in written
    assert written <= sys.modules["langgraph_aerospike.compat"].CONTROL_CHANNELS


def travel(saver):
    from langgraph.graph import START, StateGraph

    from langgraph_aerospike import TimeTravel
    from langgraph_aerospike.timetravel import Histories
    from tests.support.graphs import Log, note, on

    builder = StateGraph(Log)
    for node in "abc":
        builder.add_node(node, note(node))
    builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c")
    graph = builder.compile(checkpointer=saver)
    graph.invoke({}, on())
    without_graph = Histories(saver)["t"].log()
    assert [entry.next for entry in without_graph] == [(), ("c",), ("a", "b"), ("__start__",)]
    assert graph.invoke(None, TimeTravel(graph).fork("t@1")) == {"log": ["a", "b", "c"]}


def import_an_old_file(saver):
    from langgraph.checkpoint.sqlite import SqliteSaver

    from tests.support.graphs import chat, contents, on, say

    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        say(chat(SqliteSaver(connection)), on(), "hello")
        connection.executescript("ALTER TABLE writes DROP task_path; PRAGMA query_only = ON")
        source = SqliteSaver(connection)
        assert saver.import_threads(source).problems == {}
        assert contents(saver) == contents(source) != []


def guarded(saver):
    """A tool pays beside one that asks, which LangGraph by itself would pay twice for."""
    from langchain_core.tools import StructuredTool
    from langgraph.types import interrupt

    from langgraph_aerospike import guard
    from tests.support.desk import answer, hand_built, said
    from tests.support.graphs import on

    paid = []

    def pay(amount: int):
        return paid.append(amount)

    def ask(amount: int):
        return interrupt("?")

    tools = [StructuredTool.from_function(one, description="A tool.") for one in (pay, ask)]
    graph = guard(hand_built(saver, tools), name="desk")
    graph.invoke(answer(graph.invoke(said("pay 40, ask 1"), on()), "yes"), on())
    assert paid == [40]


FEATURES = {
    "plain": lambda saver: chat_and_prune(saver, "plain"),
    "delta": lambda saver: chat_and_prune(saver, "delta"),
    "transcript": lambda saver: chat_and_prune(saver, "transcript"),
    "error handler": fail_after_an_answer,
    "time travel": travel,
    "import": import_an_old_file,
}


def outcomes(features):
    """Map each feature that did not work to what it raised, and "log" to any warnings."""
    from langgraph_aerospike import AerospikeSaver

    found, log = {}, BufferingHandler(100)
    logging.getLogger("langgraph_aerospike").handlers = [log]
    for name, feature in features.items():
        with AerospikeSaver.from_conn_string("embedded://") as saver:
            try:
                feature(saver)
            except Exception as error:
                found[name] = f"{type(error).__name__}: {error}"
    if log.buffer:
        found["log"] = "\n".join(record.getMessage() for record in log.buffer)
    return found


def main():
    SourceFileLoader.get_code = get_renamed_code
    report = {}
    for old, new in json.loads(sys.argv[1]).items():
        for module in [name for name in sys.modules if name.partition(".")[0] in OURS]:
            del sys.modules[module]
        rename.update(old=old, new=new, found=False)
        report[old] = outcomes({"guard": guarded} if sys.argv[2:] == ["guard"] else FEATURES)
        assert rename["found"], f"LangGraph's source has no {old}"
    print(json.dumps(report))


if __name__ == "__main__":
    main()
