"""Starting a new branch at a checkpoint, clear of LangGraph's traps."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import TASKS
from langgraph.constants import START
from langgraph.errors import InvalidUpdateError
from langgraph.types import Command

from langgraph_aerospike import arguments
from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.storage.loading import Outline
from langgraph_aerospike.timetravel.frames import can_reach
from langgraph_aerospike.timetravel.history import History, nodes_that_ran
from langgraph_aerospike.timetravel.references import Ref, Thread, resolve

logger = logging.getLogger("langgraph_aerospike")


class Fork:
    """A fork up to the graph's `update_state`, which the caller makes, sync or async."""

    def __init__(
        self,
        history: History,
        ref: Ref,
        values: Any,
        as_node: str | None,
        thread_id: arguments.Id | None,
    ) -> None:
        self._history = history
        thread, checkpoint = resolve(history.saver, ref)
        self._new_thread = (
            None if thread_id is None else arguments.required_id("thread_id", thread_id)
        )
        if ":" in checkpoint.namespace and not self._new_thread:
            raise UsageError(
                f"{thread.ref(checkpoint)} is inside one call of a subgraph. In the same thread "
                "LangGraph would start that call again, and drop the fork. Give a thread_id."
            )
        self.config = thread.config(checkpoint)
        self.update: tuple[Any, str | None] | None = None
        if values is not None or as_node is not None:
            self.update = self._plan_update(thread, checkpoint, values, as_node)
        elif not self._new_thread:
            # A new id makes new tasks, and those ask their questions again.
            self.update = (None, "__copy__")
        if self.update and not (history.graph and can_reach(history.graph, checkpoint.namespace)):
            raise UsageError(
                f"{thread.ref(checkpoint)} can only be changed through its graph, which is "
                "not given or is a subgraph that a tool calls. Fork at the step that called it."
            )
        if self._new_thread:
            history.saver._copy(thread.id, self._new_thread, _lineage_of(thread, checkpoint))
            self.config["configurable"]["thread_id"] = self._new_thread
        else:
            logger.info("A fork is about to become its thread's head. thread_id= avoids that.")

    def result(self, config: RunnableConfig) -> RunnableConfig:
        # A new thread is all the fork's, so its id serves for every later resume as well.
        if self._new_thread:
            return {"configurable": {"thread_id": self._new_thread}}
        return config

    def abandon(self) -> None:
        if self._new_thread:
            self._history.saver.delete_thread(self._new_thread)

    def _plan_update(
        self, thread: Thread, checkpoint: Outline, values: Any, as_node: str | None
    ) -> tuple[Any, str | None]:
        graph = self._history.graph
        if checkpoint.namespace or graph is None:
            return values, as_node
        keys = graph.stream_channels_asis
        named = values if isinstance(values, Mapping) and not isinstance(keys, str) else ()
        # LangGraph would drop them without a word.
        if strangers := [str(key) for key in named if key not in graph.channels]:
            raise UsageError(f"The state has no {', '.join(strangers)}. It has {', '.join(keys)}.")
        if as_node is not None:
            return values, as_node
        frame_of = self._history.frames(thread)
        frame, parent = frame_of(checkpoint), thread.parent(checkpoint)
        if frame.next == (START,):
            return values, START
        ran = set(nodes_that_ran(frame_of(parent), frame)) if parent else set()
        if len(ran) != 1 or not hasattr(graph, "builder"):
            return values, None
        (node,) = ran
        if node in graph.builder.branches or any(start == node for start, _ in graph.builder.edges):
            return values, node
        # The node chose its successors with Command(goto=...), which an update would forget.
        sends = frame.saved.checkpoint["channel_values"].get(TASKS, [])
        return Command(update=values, goto=[*sends, *frame.next[len(sends) :]]), node


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except InvalidUpdateError as error:
        raise UsageError(
            f"The graph refused the update: {error}. Check the values, and name the node that "
            "they should come from with as_node."
        ) from error


def _lineage_of(thread: Thread, checkpoint: Outline) -> dict[tuple[str, str], bool]:
    """Choose what led to a checkpoint. What happened from there on, answers too, stays behind."""
    callers = (checkpoint.metadata.get("parents") or {}).items()
    tips = [checkpoint, *filter(None, (thread.get(*caller) for caller in callers))]
    chosen = {(c.namespace, c.id): c is not tip for tip in tips for c in thread.lineage(tip)}
    on_the_way = {tip.namespace for tip in tips}
    for other in thread.checkpoints:
        called_from = (other.metadata.get("parents") or {}).items()
        if other.namespace not in on_the_way and any(chosen.get(caller) for caller in called_from):
            chosen[other.namespace, other.id] = True
    return chosen
