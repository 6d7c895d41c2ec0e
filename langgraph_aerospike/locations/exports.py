"""Copying a location's threads and memories to a backup, or to another saver's database."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_aerospike import arguments
from langgraph_aerospike.checkpoints import InertSerializer, Threads
from langgraph_aerospike.errors import NotFoundError, UnreadableError, UsageError
from langgraph_aerospike.locations import others, urls
from langgraph_aerospike.locations.location import Location
from langgraph_aerospike.memory import Labels
from langgraph_aerospike.reports import MemoryTransferReport, Progress, TransferReport
from langgraph_aerospike.saver import threads_of
from langgraph_aerospike.store import memories_of

Target = Location | others.Postgres | others.SqliteFile


@dataclass(kw_only=True)
class Export:
    """What to copy. With no `thread_ids`, `since` or `filters`, that is all threads."""

    source: Location
    graph_serde: SerializerProtocol | None
    """The application's, if it is known."""
    thread_ids: list[str]
    since: datetime | None
    filters: list[dict[str, Any]]
    """A thread's metadata must match one. `[{}]` takes all."""
    memories_under: Labels | None
    """`None` for no memories, and `()` for all."""
    progress: Progress
    warn: Callable[[str], object]

    def run(self, url: str, prefix: str | None) -> tuple[TransferReport, MemoryTransferReport]:
        """`prefix` is for a target of our own. By default it is the source's."""
        if self.thread_ids and self._is_search:
            raise UsageError("Name threads, or choose them with --where and --since, not both.")
        target = self._target_at(urls.tidied(url), prefix)
        if self.memories_under is None:
            return self._send_threads(target), self._leave_memories(target)
        if not isinstance(target, Location):
            raise UsageError(
                "Memories can be exported only to an embedded:// or aerospike:// URL. For another "
                "store, call export_memories(target_store) in Python, so that its index embeds "
                "them."
            )
        if not self.source.has_store():
            raise NotFoundError(f"No memories are stored under the prefix {self.source.prefix!r}.")
        # An application may use the store alone.
        has_threads = self.thread_ids or self.source.has_saver()
        threads = self._send_threads(target) if has_threads else TransferReport()
        with self.source.store() as store, target.store() as copy:
            memories = store.export_memories(copy, self.memories_under)
        if not memories.memories:
            self.warn("No memory matches.")
        return threads, memories

    @cached_property
    def _serde(self) -> SerializerProtocol:
        return self.graph_serde or JsonPlusSerializer()

    @property
    def _is_search(self) -> bool:
        return self.since is not None or any(self.filters)

    def _target_at(self, url: str, prefix: str | None) -> Target:
        scheme = urls.scheme_of(url)
        if prefix and scheme not in urls.OURS:
            raise UsageError("--to-prefix is for an embedded:// or aerospike:// target.")
        if scheme in urls.FILES:
            _check_file(urls.file_of(url), scheme)
        if scheme in others.KINDS:
            return others.KINDS[scheme](url)
        if scheme not in urls.OURS:
            raise UsageError(f"The target must be {urls.URL_FORMS}.")
        target = replace(self.source, url=url, prefix=prefix or self.source.prefix)
        if target.is_same(self.source):
            raise UsageError("The target is the source itself. Name another, or pass --to-prefix.")
        return target

    def _send_threads(self, target: Target) -> TransferReport:
        with self.source.with_saver().saver(self._serde) as saver:
            # Before an empty file could pass for a backup.
            threads_of(saver).database.require_all_keys()
            # Without the application, choosing threads builds no class that their metadata names.
            threads = threads_of(saver).using(self.graph_serde or InertSerializer())
            chosen = self._found(threads) if self._is_search else self.thread_ids or None
            with self._receiver(target) as receiver:
                report = saver.export_threads(receiver, chosen, on_progress=self.progress)
            if self._is_search:
                _forget_what_went(report, threads)
        return report

    def _found(self, threads: Threads) -> list[str]:
        queries = (arguments.search(self.since, None, wanted) for wanted in self.filters)
        found = [thread_id for query in queries for thread_id in threads.changed(query)]
        if not found:
            self.warn("No thread matches.")
        return found

    @contextmanager
    def _receiver(self, target: Target) -> Iterator[Any]:
        with target.saver(self._serde) as saver:
            if isinstance(target, Location):
                # So that no thread joins encrypted ones in plain.
                threads_of(saver).database.require_all_keys()
            yield saver

    def _leave_memories(self, target: Target) -> MemoryTransferReport:
        report, is_ours = MemoryTransferReport(), isinstance(target, Location)
        if isinstance(target, Location) and target.keys and target.has_store():
            # Those of an earlier export follow the threads, or a restore would need the old key.
            with target.store() as store:
                database = memories_of(store).database
                report.problems += database.rekey_as_receiver(database)
        if not (self.thread_ids or self._is_search) and self.source.has_store():
            cure = "--memories adds" if is_ours else "In Python, export_memories() copies"
            self.warn(f"The memories were not exported. {cure} them.")
        return report


def _forget_what_went(report: TransferReport, threads: Threads) -> None:
    """A thread that a search found, and that was deleted or expired since, is no problem."""
    for thread_id in report.problems.keys() - {"", *report.threads}:
        # A thread that cannot be read is still there, and the report says what is wrong with it.
        with suppress(UnreadableError):
            if threads[thread_id].info() is None:
                del report.problems[thread_id]


def _check_file(path: str, scheme: str) -> None:
    """`import` would read only one half of a file that held both kinds of tables."""
    with others.explained(others.WRITING):
        fitting = urls.scheme_by_contents(path) if os.path.isfile(path) else None
    if fitting not in (None, scheme):
        kind = "a backup" if fitting == "embedded" else "the SQLite saver's or store's"
        raise UsageError(
            f"The file {path!r} is {kind}. Start the target with {fitting}://, or name another."
        )
