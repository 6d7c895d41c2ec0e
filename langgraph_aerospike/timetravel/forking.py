"""Starting a new branch at a checkpoint, clear of LangGraph's traps."""

import logging
from collections.abc import Mapping
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph.errors import InvalidUpdateError

from langgraph_aerospike import arguments, compat
from langgraph_aerospike.checkpoints.model import Outline
from langgraph_aerospike.errors import SaverError, UsageError
from langgraph_aerospike.saver import repository_of
from langgraph_aerospike.timetravel.frames import graph_at
from langgraph_aerospike.timetravel.history import History
from langgraph_aerospike.timetravel.references import Ref, ThreadTree, resolve
from langgraph_aerospike.timetravel.releases import forking_in_place
from langgraph_aerospike.timetravel.routing import plan_update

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
        self.update: tuple[Any, str] | None = None
        graph = graph_at(history.graph, checkpoint.namespace)
        corrects = values is not None or as_node is not None
        if graph is None and (corrects or not self._new_thread):
            raise UsageError(
                f"{thread.ref(checkpoint)} can only be changed through its graph, which is "
                "not given or is a subgraph that a tool calls. Fork at the step that called it."
            )
        self.graph = history.graph
        if not self._new_thread:
            self.graph = forking_in_place(history.graph, checkpoint, corrects=corrects)
        if corrects:
            _check_keys(graph, values)
            lineage = map(history.frames(thread), thread.lineage(checkpoint))
            self.update = plan_update(graph, lineage, values, as_node)
        elif not self._new_thread:
            # A new id makes new tasks, and those ask their questions again.
            self.update = (None, compat.COPY)
        if self._new_thread:
            lineage_only = _lineage_of(thread, checkpoint)
            repository_of(history.saver).copy(thread.id, self._new_thread, lineage_only)
            self.config["configurable"]["thread_id"] = self._new_thread
        else:
            logger.info("A fork is about to become its thread's head. thread_id= avoids that.")

    def result(self, config: RunnableConfig) -> RunnableConfig:
        # A new thread is all the fork's, so its id serves for every later resume as well.
        if self._new_thread:
            return {"configurable": {"thread_id": self._new_thread}}
        return config

    def check(self, config: RunnableConfig) -> None:
        """Have the graph load the fork, which is when it validates the state."""
        self._history.graph.get_state(config)

    def abandon(self, error: Exception) -> NoReturn:
        if self._new_thread:
            self._history.saver.delete_thread(self._new_thread)
        bad_values = (InvalidUpdateError, ValueError, TypeError, NotImplementedError)
        if isinstance(error, bad_values) and not isinstance(error, SaverError):
            raise UsageError(
                f"The graph refused the correction: {error}. Check the values and their types, "
                "and as_node if it is given."
            ) from error
        raise error


def _check_keys(graph: Any, values: Any) -> None:
    keys = graph.stream_channels_asis
    named = values if isinstance(values, Mapping) and not isinstance(keys, str) else ()
    # LangGraph would drop them without a word.
    if strangers := [str(key) for key in named if key not in graph.channels]:
        raise UsageError(f"The state has no {', '.join(strangers)}. It has {', '.join(keys)}.")


def _lineage_of(thread: ThreadTree, checkpoint: Outline) -> dict[tuple[str, str], bool]:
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
