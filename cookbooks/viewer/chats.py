"""The support desk's threads for the viewer: one in each status, and a long one to correct."""

import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import agent
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl

from langgraph_aerospike import AerospikeSaver, ConflictError, TimeTravel

TITLES = {
    "chat-running": "A slow model is typing",
    "chat-in-doubt": "The worker died while paying",
    "chat-cut-off": "Cut off by a deploy",
    "chat-stopped": "The customer hung up",
    "chat-paused": "Paused before its tools",
    "chat-failed": "The order system is down",
    "chat-unfinished": "Begun by hand",
    "chat-keyboard": "Stuck keys",
    "chat-wrong-refund": "Refund for the wrong order",
    "chat-long": "Twelve turns, with a mistake in the third",
}
REQUEST = "The headphones are broken. Please refund them."
MISLEADING = "The keyboard is fine, but the headphones are broken. Please refund them."
LONG_CHAT = [
    "Hello",
    "Do my orders still have a warranty?",
    MISLEADING,
    "How long will that take?",
    "Which card does it go to?",
    "Please email me the receipt",
    "I no longer have the box.",
    "And please email me a label",
    "When are you open?",
    "When will my parcel reach you?",
    "Is there a warranty on a repair?",
    "Many thanks!",
]
Mishap = Callable[[], object]


class AfterEachCall(BaseCallbackHandler):
    """Stages a mishap once a tool, or the model, has done its work."""

    raise_error = True

    def __init__(self, tool: Mishap = lambda: None, model: Mishap = lambda: None) -> None:
        self._tool, self._model = tool, model

    def on_tool_end(self, *_: Any, **__: Any) -> None:
        self._tool()

    def on_llm_end(self, *_: Any, **__: Any) -> None:
        self._model()


def on(thread_id: str, *callbacks: BaseCallbackHandler) -> dict[str, Any]:
    user = "c100" if thread_id in ("chat-long", "chat-wrong-refund") else "c200"
    return {"configurable": {"thread_id": thread_id, "user_id": user}, "callbacks": [*callbacks]}


def said(text: str) -> dict[str, Any]:
    return {"messages": [("user", text)]}


def talk(graph: Any, config: dict[str, Any], *texts: str) -> None:
    for text in texts:
        if "__interrupt__" in (state := graph.invoke(said(text), config)):
            graph.invoke(agent.approval_of(state), config)


def pay_and_die(url: str, prefix: str) -> None:
    graph = agent.build(AerospikeSaver.from_conn_string(url, prefix=prefix))
    asked = graph.invoke(said(REQUEST), on("chat-in-doubt"))
    death = AfterEachCall(tool=lambda: os.kill(os.getpid(), signal.SIGKILL))
    graph.invoke(agent.approval_of(asked), on("chat-in-doubt", death))


def fail() -> None:
    raise ConnectionError("The order system did not answer within 30 seconds.")


def add_troubled_threads(saver: AerospikeSaver, url: str, prefix: str) -> None:
    graph, request = agent.build(saver), said(REQUEST)
    worker = multiprocessing.get_context("spawn").Process(target=pay_and_die, args=(url, prefix))
    worker.start()
    worker.join()
    deploy = RunControl()
    with suppress(GraphDrained):
        draining = AfterEachCall(model=deploy.request_drain)
        graph.invoke(request, on("chat-cut-off", draining), control=deploy)
    next(stream := graph.stream(request, on("chat-stopped")))
    stream.close()
    graph.invoke(request, on("chat-paused"), interrupt_before=["tools"])
    # LangChain would log the staged failure.
    logging.getLogger("langchain_core.callbacks").setLevel(logging.ERROR)
    with suppress(ConnectionError):
        graph.invoke(request, on("chat-failed", AfterEachCall(tool=fail)))
    graph.update_state(on("chat-unfinished"), request, as_node="__start__")
    stuck = said("Two keys of my keyboard are stuck. Can I have my money back?")
    graph.invoke(stuck, on("chat-keyboard"))


def add_threads_to_correct(saver: AerospikeSaver) -> None:
    graph, config = agent.build(saver), on("chat-wrong-refund")
    talk(graph, config, "Hello")
    greeted = graph.get_state(config).config
    talk(graph, config, MISLEADING)
    asked = graph.invoke(said(REQUEST), TimeTravel(graph).fork(greeted))
    graph.invoke(agent.approval_of(asked), config)
    saver.pin("chat-wrong-refund")
    talk(graph, on("chat-long"), *LONG_CHAT)


def keep_talking(saver: AerospikeSaver) -> None:
    """Keep one thread running, until it is deleted or its customer has nothing left to ask."""
    graph, config = (
        agent.build(saver),
        on("chat-running", AfterEachCall(model=lambda: time.sleep(8))),
    )
    with suppress(ConflictError):
        for text in [text for text in LONG_CHAT if "?" in text] * 10:
            if saver.get_thread("chat-running"):
                graph.invoke(said(text), config, drop_due=True)
