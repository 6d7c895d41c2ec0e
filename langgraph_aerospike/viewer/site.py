"""What a viewer looks at, and what it may do."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

from langgraph.store.base import BaseStore

from langgraph_aerospike import compat
from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.saver import AerospikeSaver, onlooker, repository_of
from langgraph_aerospike.timetravel import schedules
from langgraph_aerospike.timetravel.history import History
from langgraph_aerospike.timetravel.inert import InertSerializer
from langgraph_aerospike.timetravel.references import Place, ThreadTree

OpenWriter = Callable[[timedelta | None], AbstractAsyncContextManager[AerospikeSaver]]
"""Gives the saver that is to change a thread which has that ttl."""


@dataclass(frozen=True)
class Site:
    """One viewer's saver, graph and store."""

    saver: AerospikeSaver
    graph: Any = None
    store: BaseStore | None = None
    open_writer: OpenWriter | None = None
    """`None` if the viewer is read-only."""
    foreign_graph: Any = None
    """The graph that was given, where it is not that of the thread at hand."""

    @property
    def writable(self) -> bool:
        return self.open_writer is not None

    @property
    def was_given_graph(self) -> bool:
        return self.graph is not None or self.foreign_graph is not None

    @property
    def can_run(self) -> bool:
        return self.writable and self.graph is not None

    @cached_property
    def history(self) -> History:
        return self.history_on(self.saver)

    def history_on(self, saver: AerospikeSaver) -> History:
        """Looking through this extends no ttl and, without the graph, builds no stored class."""
        given = self.graph or self.foreign_graph
        serde = compat.with_allowlists(saver, given).serde if given else InertSerializer()
        saver = onlooker(saver, serde)
        return History(saver, self.graph and self.graph.copy({"checkpointer": saver}))

    def fitted_to(self, thread: ThreadTree) -> "Site":
        """Put the graph aside if none of a thread's nodes is in it. Graphs can share a prefix."""
        if self.graph is None or not (head := thread.head()):
            return self
        checkpoint = thread.reader.load(head).checkpoint
        named = {*checkpoint["versions_seen"], *schedules.inferred_next(checkpoint)}
        nodes = {name for name in named if not name.startswith("__")}
        if nodes and nodes.isdisjoint(self.graph.nodes):
            return replace(self, graph=None, foreign_graph=self.graph)
        return self

    def require_graph_of(self, thread_id: str) -> None:
        if not self.was_given_graph:
            raise UsageError("Editing and running need the graph. Start the viewer with --graph.")
        if self.fitted_to(self.tree(thread_id)).graph is None:
            raise UsageError("Another graph wrote this thread. Start the viewer with that --graph.")

    @asynccontextmanager
    async def writer_of(self, thread_id: str) -> AsyncIterator[AerospikeSaver]:
        """Yield a saver whose writes leave a thread the ttl that it has."""
        assert self.open_writer
        reader = await asyncio.to_thread(repository_of(self.history.saver).reader, thread_id)
        ttl = timedelta(seconds=reader.ttl) if reader.ttl else None
        async with await asyncio.to_thread(self.open_writer, ttl) as saver:
            yield saver

    def info(self, thread_id: str) -> ThreadInfo | None:
        return self.history.saver.get_thread(thread_id)

    def existing(self, thread_id: str) -> ThreadInfo:
        if found := self.info(thread_id):
            return found
        raise _no_thread(thread_id)

    def tree(self, thread_id: str) -> ThreadTree:
        thread = ThreadTree(self.history.saver, thread_id)
        if not thread.head():
            raise _no_thread(thread_id)
        return thread

    def place(self, thread_id: str, selector: str = "") -> Place:
        """Find a checkpoint by the end of its id or by its step. By default it is the head."""
        thread = self.tree(thread_id)
        found = thread.matching(selector or "head")
        if len(found) > 1:
            raise UsageError(f"{selector!r} fits several checkpoints. Give the end of one's id.")
        if not found:
            raise NotFoundError(
                f"Thread {thread_id!r} has no checkpoint {selector!r}. It may have been pruned."
            )
        return thread, found[0]


def _no_thread(thread_id: str) -> NotFoundError:
    return NotFoundError(
        f"There is no thread {thread_id!r}. It may have expired or been deleted, or the link may "
        "be for another server or prefix."
    )
