"""What a viewer looks at, and what it may do."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from langgraph.store.base import BaseStore

from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.timetravel import Histories, History


@dataclass(frozen=True)
class Site:
    """One viewer's saver, graph and store."""

    saver: AerospikeSaver
    graph: Any = None
    store: BaseStore | None = None
    writable: bool = False
    is_graph_foreign: bool = False
    """Whether another graph than `graph` wrote the thread at hand."""

    @property
    def was_given_graph(self) -> bool:
        return self.graph is not None

    @property
    def can_run(self) -> bool:
        return self.writable and self.was_given_graph and not self.is_graph_foreign

    @cached_property
    def histories(self) -> Histories:
        return Histories(self.saver, self.graph, extends_ttls=False)

    def existing(self, thread_id: str) -> ThreadInfo:
        if found := self.histories.info(thread_id):
            return found
        raise _no_thread(thread_id)

    def history(self, thread_id: str, selector: str = "") -> History:
        """Find a checkpoint by the end of its id or by its step. By default it is the head.

        A thread that another graph wrote is read without the graph.
        """
        if not (head := self.histories.head_of(thread_id)):
            raise _no_thread(thread_id)
        found = (head.without_graph() if head.has_foreign_graph() else head).matching(
            selector or "head"
        )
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

    def require_graph_of(self, thread_id: str) -> None:
        if not self.was_given_graph:
            raise UsageError("Editing and running need the graph. Start the viewer with --graph.")
        if not self.history(thread_id).has_graph:
            raise UsageError("Another graph wrote this thread. Start the viewer with that --graph.")


def _no_thread(thread_id: str) -> NotFoundError:
    return NotFoundError(
        f"There is no thread {thread_id!r}. It may have expired or been deleted, or the link may "
        "be for another server or prefix."
    )
