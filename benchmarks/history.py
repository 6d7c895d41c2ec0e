"""Reading a chat's history, at two lengths, from a saver with empty caches."""

import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import END, START, StateGraph, add_messages

from benchmarks.contenders import Ours
from benchmarks.graphs import ANSWER, QUESTION, TURN, new_thread
from benchmarks.tables import figure, table
from benchmarks.text import english
from langgraph_aerospike import AerospikeSaver, LogEntry
from langgraph_aerospike.timetravel import Histories

_LENGTHS = (100, 1000)


def _merge(messages: list[Any], writes: list[Any]) -> Any:
    return add_messages(messages, [message for write in writes for message in write])


_CHANNELS = {
    "`add_messages`": add_messages,
    "DeltaChannel": DeltaChannel(_merge),
    "Transcript": TranscriptChannel(list),
}


def _chat(saver: Any, channel: Any, turns: int) -> Any:
    """Build a graph that holds a whole chat in one run. A run for each turn would take minutes."""

    def text(state: Any, offset: int, length: int) -> str:
        return english(len(state["messages"]) // 2 * TURN + offset, length)

    builder = StateGraph(TypedDict("State", {"messages": Annotated[list, channel]}))
    builder.add_node("ask", lambda s: {"messages": [HumanMessage(text(s, 0, QUESTION))]})
    builder.add_node("reply", lambda s: {"messages": [AIMessage(text(s, QUESTION, ANSWER))]})
    builder.add_edge("ask", "reply")
    builder.add_conditional_edges(
        "reply", lambda s: "ask" if len(s["messages"]) < 2 * turns else END
    )
    return builder.add_edge(START, "ask").compile(checkpointer=saver)


def _readings(thread: str, turns: int) -> dict[str, Callable[[Histories], bool]]:
    """Return the table's columns. Each tells whether its result is right."""

    def is_last(state: Any) -> bool:
        return len(state["messages"]) == 2 * turns

    def messages_in(log: list[LogEntry]) -> int:
        return sum(len(entry.changes) for entry in log if entry.ran in (("ask",), ("reply",)))

    return {
        "`log`": lambda histories: messages_in(histories[thread].log()) == 2 * turns,
        "Newest 50": lambda histories: messages_in(histories[thread].log(limit=50)) == 50,
        "`find`": lambda histories: histories[thread].find(is_last) is not None,
        "`show`": lambda histories: histories[thread].step()[0].ran == ("reply",),
        "`diff`": lambda histories: any(
            (found := histories[thread].diff()).changes or found.unknown
        ),
    }


def _row(url: str, prefix: str, channel: Any, thread: str, turns: int) -> Iterator[str]:
    for title, read in _readings(thread, turns).items():
        if title == "`find`" and channel is None:
            # It is not a command, so it always has the graph.
            yield ""
            continue
        with AerospikeSaver.from_conn_string(url, prefix=prefix) as saver:
            histories = Histories(saver, None if channel is None else _chat(saver, channel, turns))
            started = time.perf_counter()
            assert read(histories)
            yield figure(1000 * (time.perf_counter() - started))


def run(ours: Ours, url: str) -> str:
    rows = []
    for label, channel in _CHANNELS.items():
        for turns in _LENGTHS:
            config = new_thread()
            _chat(ours.saver, channel, turns).invoke({"messages": []}, config, durability="sync")
            thread, name = config["configurable"]["thread_id"], f"{label}, {turns:,} turns"
            rows.append([name, *_row(url, ours.prefix, channel, thread, turns)])
            rows.append([f"{name}, no graph", *_row(url, ours.prefix, None, thread, turns)])
    return table(["Milliseconds", *_readings("", 0)], rows)
