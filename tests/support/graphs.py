"""Small graphs, and direct calls, that many tests share."""

import operator
import random
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import ensure_config
from langgraph import channels
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import interrupt

RELEASE = tuple(int(number) for number in version("langgraph").split(".")[:2])


def needs_langgraph(*release):
    return pytest.mark.skipif(release > RELEASE, reason="needs langgraph {}.{}".format(*release))


def on(thread_id="t", **configurable):
    return {"configurable": {"thread_id": thread_id, **configurable}, "recursion_limit": 100_000}


def noise(size, seed=0):
    """Bytes that neither compress nor repeat."""
    return random.Random(seed).randbytes(size)


def prose(size, seed=0):
    return noise(size // 2, seed).hex()


def put(saver, config, values=None, checkpoint_id=None, **metadata):
    checkpoint = empty_checkpoint()
    checkpoint["id"] = checkpoint_id or checkpoint["id"]
    checkpoint["channel_values"] = values or {}
    versions = dict.fromkeys(values or {}, saver.get_next_version(None, None))
    checkpoint["channel_versions"] = versions
    return saver.put(config, checkpoint, metadata, versions)


def as_run(saver, config):
    """Load a checkpoint as LangGraph does for a run, and return the config for that run's saves."""
    saver.get_tuple(prepared := ensure_config(config))
    return prepared


def put_chain(saver, config, length, **metadata):
    configs = []
    for n in range(length):
        config = put(saver, config, {"n": n}, **metadata)
        configs.append(config)
    return configs


def values_of(found):
    return found.checkpoint["channel_values"]


def id_of(config):
    return config["configurable"]["checkpoint_id"]


def contents(saver, thread_id="t"):
    """Everything that can be read of a thread, in a form that leaves its id out."""
    return [
        (t.config["configurable"]["checkpoint_ns"], t.checkpoint, t.metadata, t.pending_writes)
        for t in saver.list(on(thread_id))
    ]


def chain(schema, saver, **nodes):
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer=saver)


class Counting(TypedDict, total=False):
    n: int
    until: int
    cargo: object


def counter(saver, step=lambda state: {}):
    builder = StateGraph(Counting).add_node("count", lambda s: {"n": s["n"] + 1, **step(s)})
    builder.add_conditional_edges("count", lambda s: "count" if s["n"] < s["until"] else END)
    return builder.add_edge(START, "count").compile(checkpointer=saver)


def extend(items, writes):
    return [*items, *(item for write in writes for item in write)]


def appending(**options):
    """A DeltaChannel of a list or, on a release without it, the reducer that does the same."""
    return channels.DeltaChannel(extend, **options) if RELEASE >= (1, 2) else operator.add


def _merge_messages(messages, writes):
    return add_messages(messages, extend([], writes))


CHANNELS = {"plain": lambda: add_messages}
"""The kinds of channel that the installed release has."""
if RELEASE >= (1, 2):
    CHANNELS["delta"] = lambda: channels.DeltaChannel(_merge_messages, snapshot_frequency=23)
if RELEASE >= (1, 3):
    _transcript = import_module("langgraph.channels.transcript")
    CHANNELS["transcript"] = lambda: _transcript.TranscriptChannel(list)


def chat_schema(kind):
    if kind in {"delta", "transcript"} - CHANNELS.keys():
        pytest.skip(f"this release of langgraph has no {kind} channel")
    return TypedDict("Chat", {"messages": Annotated[list, CHANNELS[kind]()]})


def chat(saver, kind="plain"):
    def reply(state):
        return {"messages": [AIMessage("re: " + state["messages"][-1].content)]}

    return chain(chat_schema(kind), saver, reply=reply)


def say(graph, config, *texts):
    for text in texts:
        state = graph.invoke({"messages": [HumanMessage(text)]}, config, durability="sync")
    return [message.content for message in state["messages"]]


def transcript_of(graph, config):
    return [message.content for message in graph.get_state(config).values.get("messages", [])]


def exchange(*texts):
    return [line for text in texts for line in (text, "re: " + text)]


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    cargo: object


def note(text):
    return lambda state: {"log": [text]}


def nested_approval(saver):
    """prepare, then a subgraph that drafts and asks, then finish."""
    inner = chain(Log, None, draft=note("draft"), ask=lambda s: {"log": [interrupt("ok?")]})
    return chain(
        Log,
        saver,
        prepare=note("prepare"),
        review=lambda state: {"log": inner.invoke({"log": []})["log"]},
        finish=note("finish"),
    )
