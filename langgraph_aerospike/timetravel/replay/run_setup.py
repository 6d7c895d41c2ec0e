"""How a replay or a rebase runs the graph in its application's place."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig

from langgraph_aerospike import compat, schedules
from langgraph_aerospike.checkpoints import settings_in
from langgraph_aerospike.errors import ConflictError, UsageError
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.runs import GuardedGraph, Restart, RunNote, for_tools
from langgraph_aerospike.runtime import Wait
from langgraph_aerospike.timetravel.histories import Histories
from langgraph_aerospike.timetravel.replay.reach import Reach, is_async_only
from langgraph_aerospike.timetravel.replay.recording import Recording


@dataclass(frozen=True)
class RunSetup:
    """The graph, the steps that are live, and what its last run on the original thread had."""

    graph: GuardedGraph
    live: frozenset[str]
    restart: Restart
    given: Mapping[str, Any]
    """The settings that the caller has named, which hold for every turn."""

    @classmethod
    def of(
        cls,
        histories: Histories,
        original: ThreadInfo,
        recording: Recording,
        live: frozenset[str],
        config: Mapping[str, Any] | None,
        context: Any,
        *,
        may_run: bool,
    ) -> "RunSetup":
        """Raise if the graph does not fit the thread, or if a live step would lack something."""
        graph = for_tools(histories.graph.copy({"checkpointer": histories.saver}), config, context)
        if not (hasattr(graph, "builder") or compat.PREVIOUS in graph.channels):
            raise UsageError("Only a StateGraph or an @entrypoint can be replayed or rebased.")
        name = graph.guard_options.name
        if (name and original.graph not in (None, name)) or schedules.is_foreign(
            graph, recording.steps[-1].frame.saved
        ):
            raise ConflictError(
                f"Another graph wrote thread {original.thread_id!r}. Nothing was run. Use that one."
            )
        if live:
            reach = Reach(graph)
            reach.add_recorded(recording.steps)
            reach.require(live)
        try:
            restart = graph.restart_of(original)
        except UsageError as error:
            if may_run:
                error.args = (f"{error} Or pass `config` or `context` to this call.",)
                raise
            # Routers mostly do without. One that does not raises, which is then reported.
            restart = Restart({"configurable": {}}, {"context": context}, RunNote())
        given = config or {}
        return cls(graph, live, restart, given.get("configurable", given))

    def config(self, thread_id: str, metadata: Mapping[str, Any], **more: Any) -> RunnableConfig:
        """Return the config for the turn that has a checkpoint with that metadata."""
        last = self.restart.config
        settings = {**last["configurable"], **settings_in([metadata]), **self.given, **more}
        return {**last, "configurable": {**settings, "thread_id": thread_id, compat.CACHE: None}}

    def call(
        self, sync: Callable[..., Any], twin: Callable[..., Any], *given: Any, **more: Any
    ) -> Wait:
        """A graph's nodes and middleware may work only in the way that it was run."""
        if self.restart.note.is_async or is_async_only(self.graph):
            return Wait.on_a_loop(partial(twin, *given, **more))
        return Wait.either(sync, twin, *given, **more)

    def run(self, graph: Any, given: Any, config: RunnableConfig, **more: Any) -> Wait:
        context = self.restart.keywords["context"]
        return self.call(graph.invoke, graph.ainvoke, given, config, context=context, **more)
