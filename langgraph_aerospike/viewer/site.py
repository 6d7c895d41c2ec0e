"""What a viewer looks at, and what it may do."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.store.base import BaseStore

from langgraph_aerospike.errors import NotFoundError, UnreadableError, UsageError
from langgraph_aerospike.reports import ReplayReport, ThreadInfo
from langgraph_aerospike.runs import for_tools
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.timetravel import Histories, History, Reach, harmless_steps


@dataclass(frozen=True)
class Site:
    """One viewer's saver, graph and store."""

    saver: AerospikeSaver
    graph: Any = None
    store: BaseStore | Callable[[], BaseStore | None] | None = None
    """Or a function that finds it, once the application has made it."""
    writable: bool = False
    is_graph_foreign: bool = False
    """Whether another graph than `graph` wrote the thread at hand."""
    replays: dict[str, tuple[ReplayReport, list[str]]] = field(default_factory=dict)
    """The last replays that had live steps, with those. Their page must not run them again."""

    @property
    def was_given_graph(self) -> bool:
        return self.graph is not None

    @property
    def can_run(self) -> bool:
        return self.writable and self.was_given_graph and not self.is_graph_foreign

    def can_run_thread(self, info: ThreadInfo) -> bool:
        """A guard refuses a thread that has another graph's name, even if the nodes are alike."""
        return self.can_run and info.graph in (None, self._graph_name)

    @cached_property
    def _graph_name(self) -> str:
        return str(for_tools(self.graph).guard_options.name or self.graph.name)

    @property
    def steps(self) -> dict[str, bool]:
        """The graph's nodes and tools that can be made live, and whether each is harmless."""
        harmless, reach = harmless_steps(self.graph), Reach(self.graph)
        return {name: name in harmless for name in reach.names if name not in reach.containers}

    @property
    def tools(self) -> dict[str, list[BaseTool]]:
        return Reach(self.graph).tools

    @property
    def lacks_context(self) -> bool:
        return bool(self.graph.context_schema) and not for_tools(self.graph).guard_options.context

    @cached_property
    def histories(self) -> Histories:
        return Histories(self.saver, self.graph, extends_ttls=False)

    def existing(self, thread_id: str) -> ThreadInfo:
        return self.histories.existing(thread_id)

    def history(self, thread_id: str, selector: str = "", near: str = "") -> History:
        """Find a checkpoint by the end of its id or by its step. By default it is the head.

        A thread that another graph wrote is read without the graph.

        Args:
            near: The id of a checkpoint in the subgraph whose step is meant.
        """
        head = self.history(thread_id, near) if near else self.histories.head_of(thread_id)
        if head is None:
            self.existing(thread_id)
            raise NotFoundError(f"Nothing has run in thread {thread_id!r} yet.")
        head = head.without_graph() if head.has_foreign_graph() else head
        found = head.matching(selector or "head")
        if len(found) > 1:
            raise UsageError(f"{selector!r} fits several checkpoints. Give the end of one's id.")
        if not found:
            raise NotFoundError(
                f"Thread {thread_id!r} has no checkpoint {selector!r}. It may have been pruned."
            )
        return found[0]

    def showing(self, history: History) -> "Site":
        """Return the site as a page about that thread is to describe it."""
        return replace(self, is_graph_foreign=self.was_given_graph and not history.has_graph)

    def listing(self, info: ThreadInfo) -> "Site":
        """The same for a thread's row in the inbox. Only one that has no owner has to be read."""
        is_foreign = False
        if self.can_run and not info.graph:
            # One damaged thread must not hide the others. Its own page says what is wrong.
            with suppress(UnreadableError, NotFoundError):
                is_foreign = not self.history(info.thread_id).has_graph
        return replace(self, is_graph_foreign=True) if is_foreign else self

    def require_graph_of(self, thread_id: str) -> None:
        if not self.was_given_graph:
            raise UsageError("Editing and running need the graph. Start the viewer with --graph.")
        if not self.history(thread_id).has_graph:
            raise UsageError("Another graph wrote this thread. Start the viewer with that --graph.")
