"""Bringing threads and memories to a location, from whatever lies at a URL."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import chain
from urllib.parse import quote

from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_aerospike import transfer
from langgraph_aerospike.engines import ServerAddress, parse_url
from langgraph_aerospike.errors import NotFoundError, UnavailableError, UsageError
from langgraph_aerospike.locations import others, urls
from langgraph_aerospike.locations.location import Location
from langgraph_aerospike.memory import Labels
from langgraph_aerospike.reports import MemoryTransferReport, Progress, TransferReport
from langgraph_aerospike.saver import threads_of
from langgraph_aerospike.store import memories_of


@dataclass(kw_only=True)
class Import:
    """What to bring, and how. With no `thread_ids` and no `memories_under`, that is everything."""

    target: Location
    serde: SerializerProtocol
    thread_ids: list[str]
    memories_under: Labels
    include_deleted: bool
    dry_run: bool
    ttl: timedelta | None
    progress: Progress
    warn: Callable[[str], object]

    def run(
        self, url: str, prefix: str | None, sets: others.SetNames
    ) -> tuple[TransferReport, MemoryTransferReport]:
        """`prefix` is for a source that this package wrote, and `sets` for Aerospike's own."""
        threads = TransferReport(dry_run=self.dry_run)
        memories = MemoryTransferReport(dry_run=self.dry_run)
        is_for_all = not (self.thread_ids or self.memories_under)
        wants_memories = is_for_all or self.memories_under
        with others.explained(others.READING):
            source = self._source_at(_by_its_contents(urls.tidied(url)), prefix, sets)
            if isinstance(source, Location):
                if self.thread_ids or (is_for_all and source.has_saver()):
                    with source.saver(self.serde) as saver:
                        threads = self._bring_threads(transfer.OwnSource(threads_of(saver)))
                if wants_memories and source.has_store():
                    memories = self._bring_own_memories(source)
            else:
                with source.offer(self.serde) as offer:
                    if self.thread_ids or (is_for_all and offer.has_saver):
                        threads = self._bring_threads(offer.threads)
                    if wants_memories:
                        memories = self._bring_other_memories(offer.memories) or memories
        if self.memories_under and not memories.memories:
            self.warn("No memory matches.")
        return threads, memories

    def _source_at(
        self, url: str, prefix: str | None, sets: others.SetNames
    ) -> Location | others.Readable:
        if (scheme := urls.scheme_of(url)) not in urls.OURS:
            if prefix:
                raise UsageError("--from-prefix is for a source that this package wrote.")
            if scheme not in others.KINDS:
                raise UsageError(f"The source must be {urls.URL_FORMS}.")
            return others.KINDS[scheme](url)
        ours = replace(self.target, url=url)
        stored = {*ours.prefixes(), *ours.prefixes(of_stores=True)}
        known = sorted(p for p in stored if not self.target.is_same(replace(ours, prefix=p)))
        listed = ", ".join(known)
        if not prefix and isinstance(address := parse_url(url), ServerAddress):
            theirs = others.AerospikeSets(address, sets)
            if theirs.has_records():
                if known:
                    self.warn(
                        f"Reading Aerospike's own sets. --from-prefix reads one of: {listed}."
                    )
                return theirs
        # On a server, the only other prefix may well be another application's.
        is_obvious = len(known) == 1 and scheme == "embedded"
        if (chosen := prefix or (known[0] if is_obvious else ours.prefix)) in known:
            return replace(ours, prefix=chosen)
        if known:
            raise UsageError(f"Pass --from-prefix with one of: {listed}.")
        raise NotFoundError(
            "The source has nothing to import: no prefix of this package's but the target's own, "
            "and no record in the sets of Aerospike's own saver or store. Check the URL, or --sets."
        )

    def _bring_threads(self, source: transfer.Source) -> TransferReport:
        with self._receiver(self.target.has_saver).saver(self.serde, self.ttl) as saver:
            # So that no thread joins encrypted ones in plain.
            threads_of(saver).database.require_all_keys()
            chosen = self.thread_ids or None
            move = transfer.ThreadMove(chosen, self.progress, self.include_deleted, self.dry_run)
            return transfer.import_threads(threads_of(saver), source, move)

    def _bring_own_memories(self, source: Location) -> MemoryTransferReport:
        with source.store() as old, self._receiver(self.target.has_store).store() as store:
            return store.import_memories(
                old, self.memories_under, include_deleted=self.include_deleted, dry_run=self.dry_run
            )

    def _bring_other_memories(self, source: transfer.MemorySource) -> MemoryTransferReport | None:
        # Opening a store makes indexes, so that waits until there is something to put in it.
        if not (first := next(filter(None, source), None)):
            return None
        move = transfer.MemoryMove(self.memories_under, self.include_deleted, self.dry_run)
        with self._receiver(self.target.has_store).store() as store:
            return transfer.import_memories(memories_of(store), chain([first], source), move)

    def _receiver(self, exists: Callable[[], bool]) -> Location:
        return self.target.stand_in() if self.dry_run and not exists() else self.target


def _by_its_contents(url: str) -> str:
    """Return a file's URL with the scheme that fits it, so that either serves for either."""
    if urls.scheme_of(url) not in urls.FILES:
        return url
    if not os.path.isfile(path := urls.file_of(url)):
        raise UnavailableError(
            f"Cannot read the source: there is no file {path!r}. "
            "Check its URL. An absolute path follows four slashes."
        )
    if not (scheme := urls.scheme_by_contents(path)):
        raise UnavailableError(others.NO_TABLES)
    return f"sqlite:///{path}" if scheme == "sqlite" else f"embedded:///{quote(path)}"
