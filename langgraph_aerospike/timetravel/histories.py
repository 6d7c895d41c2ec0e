"""The threads of a saver as a tool sees them, and the way to each one's `History`."""

import heapq
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike import arguments, compat, transfer
from langgraph_aerospike.checkpoints import Cursor, InertSerializer, Threads
from langgraph_aerospike.errors import NotFoundError
from langgraph_aerospike.reports import Redaction, ThreadInfo
from langgraph_aerospike.runs import unguarded
from langgraph_aerospike.saver import AerospikeSaver, threads_of, without_refreshing
from langgraph_aerospike.timetravel.frames import Frames
from langgraph_aerospike.timetravel.history import History
from langgraph_aerospike.timetravel.references import Ref, resolve
from langgraph_aerospike.timetravel.tree import ThreadTree


@dataclass(frozen=True, repr=False)
class Histories:
    """A saver and its graph. Without the graph, values are plain data, and no class is built."""

    saver: AerospikeSaver
    graph: Any = None
    extends_ttls: bool = True
    """Whether reading counts as use, on a saver that has `refresh_on_read`."""

    def __getitem__(self, ref: Ref) -> History:
        """A reference that is unknown or ambiguous raises, with candidates."""
        saver, threads = self.opened()
        tree, tip = resolve(threads, ref)
        return History(tip, Frames(tree, unguarded(self.graph)), saver, threads)

    def head_of(self, thread_id: str) -> History | None:
        """Take an id as it is, even if it holds an `@`."""
        saver, threads = self.opened()
        tree = ThreadTree(threads[thread_id])
        head = tree.head()
        return History(head, Frames(tree, unguarded(self.graph)), saver, threads) if head else None

    def info(self, thread_id: str) -> ThreadInfo | None:
        return self.opened()[1][arguments.required_id("thread_id", thread_id)].info()

    def existing(self, thread_id: str) -> ThreadInfo:
        if found := self.info(thread_id):
            return found
        raise NotFoundError(
            f"There is no thread {thread_id!r}. It may have expired or been deleted, or be on "
            "another server or under another prefix."
        )

    def search(
        self,
        filters: Sequence[Mapping[str, Any]],
        page_size: int | None,
        after: str | None,
        warn: Callable[[str], object] | None = None,
        **conditions: Any,
    ) -> Iterator[ThreadInfo]:
        """Stream the threads that match any of the filters, the last written first.

        Args:
            warn: Hears of the threads that are too damaged to be listed. By default, the log does.
            conditions: `since`, `until`, `interrupted`, `forks` and `status`, as the saver takes
                them.
        """
        _, threads = self.opened()

        def stream(wanted: Mapping[str, Any], start: str | None) -> Iterator[ThreadInfo]:
            while True:
                query = arguments.search(metadata=wanted, after=start, **conditions)
                yield from (page := threads.find(query, page_size, warn))
                if len(page) != page_size:
                    return
                start = page[-1].cursor

        streams = [stream(wanted, after) for wanted in filters]
        return heapq.merge(*streams, key=lambda thread: Cursor.of_text(thread.cursor))

    def retitle(self, thread_id: str, title: str | None) -> None:
        _, threads = self.opened()
        if self.graph is None:
            # The other metadata is read and written back, and so has to stay as its bytes.
            threads = threads.using(transfer.verbatim(JsonPlusSerializer()))
        threads[thread_id].update_metadata({"title": title})

    def has_gone_on_since(self, fork: ThreadInfo) -> bool:
        """Whether a fork's original has changed since the fork was made, or last rebased."""
        threads = self.opened()[1]
        mark = threads[fork.thread_id].standing(lambda now: now.origin_mark)
        return threads[fork.forked_from or fork.thread_id].standing(lambda now: now.mark != mark)

    def is_locked(self, thread_id: str) -> bool:
        """Whether a run or `saver.lock` seems to hold the thread, by this machine's clock."""
        _, until, *_ = self.opened()[1][thread_id].standing(lambda now: now.snapshot.lock) or (0, 0)
        return until > 1000 * time.time()

    def redact(self, thread_id: str, text: str, replacement: str, *, dry_run: bool) -> Redaction:
        threads = threads_of(self.opened()[0])
        if isinstance(threads.serde, InertSerializer):
            # That would write a placeholder for what it cannot read.
            threads = threads.using(JsonPlusSerializer())
        return threads[thread_id].redact(arguments.censor(text, replacement), dry_run=dry_run)

    def opened(self) -> tuple[AerospikeSaver, Threads]:
        # For each call, because users may assign a saver's serde at any time.
        saver = compat.with_allowlists(self.saver, self.graph)
        saver = saver if self.extends_ttls else without_refreshing(saver)
        threads = threads_of(saver)
        if self.graph is None:
            threads = threads.using(InertSerializer())
        return saver, threads
