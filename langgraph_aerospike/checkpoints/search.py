"""Finding and describing threads by their headers. `summary.py` says what those hold."""

import heapq
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from langgraph.types import Interrupt

from langgraph_aerospike.checkpoints.model import Cursor, ThreadQuery
from langgraph_aerospike.checkpoints.progress.standing import Standing
from langgraph_aerospike.checkpoints.progress.status import (
    STATUS_TAGS,
    WAITING,
    is_waiting,
    present_status,
)
from langgraph_aerospike.checkpoints.summary import (
    NOT_ALL_TAGGED,
    ThreadMetadata,
    cursor_of,
    is_listed,
    questions_at,
    tag_of,
    thread_info,
)
from langgraph_aerospike.checkpoints.values.codec import Codec
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.reports import IN_DOUBT, ThreadInfo
from langgraph_aerospike.storage import (
    DamagedError,
    Database,
    Header,
    Index,
    Listed,
    Snapshot,
    Value,
    distinct,
    locate,
    to_text,
)

T = TypeVar("T")

logger = logging.getLogger("langgraph_aerospike")

# A commit carries the time at which it began, which is a little before the index changes.
_COMMIT_SECONDS = 0.25
_LONG_PAGE = 200


class Found(NamedTuple):
    """A thread that matches a query."""

    header: Header
    expires: int
    lock: Sequence[int]
    metadata: dict[str, Any]


class ThreadSearch:
    """The searches of one call. It goes on past damaged threads, and notes them in `problems`.

    Args:
        wanted: About how many threads the caller will take.
    """

    def __init__(self, database: Database, codec: Codec, wanted: int | None = None) -> None:
        self._database = database
        self._codec = codec
        self._wanted = wanted
        self.problems = database.problems()

    def page(self, query: ThreadQuery, limit: int | None) -> list[ThreadInfo]:
        """Return the threads that match, the last written first."""

        def described(candidates: Iterable[Listed]) -> Iterator[tuple[Cursor, ThreadInfo]]:
            for found in self.matching((c for c in candidates if is_listed(c.header)), query):
                with self.problems.noted():
                    if (status := self._status(found)) and not _takes(query, status, found.header):
                        continue
                    info = self.describe(found)
                    if query.interrupted in (None, info.interrupted) and _takes(
                        query, info.status, found.header
                    ):
                        yield cursor_of(found.header), info

        if limit is None:
            return [info for _, info in sorted(described(self.all_candidates(query)))]
        # A thread that is written meanwhile moves to the top, so the top is looked at again.
        top = query._replace(since=max(query.since, time.time() - _COMMIT_SECONDS))
        looks: list[Iterable[tuple[Cursor, ThreadInfo]]] = [
            islice(described(self._candidates(query)), limit) for _ in self._index.rounds
        ]
        if top.since < _end(query):
            # A long page gives a busy thread the time to move again during that look.
            looks.append(
                described(self._written_meanwhile(query))
                if limit > _LONG_PAGE
                else islice(described(self._candidates(top)), limit)
            )
        newest = {info.thread_id: (at, info) for at, info in chain(*looks)}
        return [info for _, info in sorted(newest.values())][:limit]

    def changed(self, query: ThreadQuery) -> list[str]:
        """Return the ids that match, where a rename, a pin or a prune counts for `since`."""
        if query.since:
            # No index has the time of an edit.
            records = self._database.everything(self.problems)
            candidates = (
                c for c in records if max(c.header.updated, c.header.edited) >= query.since
            )
        else:
            candidates = (c for c in self.all_candidates(query))
        found = self.matching((c for c in candidates if is_listed(c.header)), query)
        return [to_text(header.name) for header in sorted((f.header for f in found), key=cursor_of)]

    def ids(self) -> Iterator[str]:
        """Stream every thread's id, in the order of their creation unless one moves meanwhile."""
        found = distinct(self._index.oldest_first(), self._index.written_meanwhile())
        return (to_text(one.header.name) for one in found if is_listed(one.header))

    def all_candidates(self, query: ThreadQuery) -> Iterator[Listed]:
        """Stream, in no order, all that match for the whole call in all but their metadata."""
        return distinct(chain.from_iterable(self.looks(query)))

    def looks(self, query: ThreadQuery) -> Iterator[Iterable[Listed]]:
        """Yield two streams of candidates. Read in turn, the second has any the first missed."""
        yield self._candidates(query)
        is_at_rest = query.statuses and {"running", "done", "unfinished"}.isdisjoint(query.statuses)
        if query.interrupted or is_at_rest or _end(query) <= time.time():
            # One that is used meanwhile no longer matches. A new key or title moves it only once.
            yield self._candidates(query)
        else:
            yield self._written_meanwhile(query)

    def matching(self, candidates: Iterable[Listed], query: ThreadQuery) -> Iterator[Found]:
        """Stream those whose metadata matches."""
        for one in candidates:
            with self.problems.noted():
                metadata = self._metadata(one).visible
                if has(metadata, query.metadata):
                    yield Found(one.header, one.expires, one.lock, metadata)

    def describe(self, found: Found) -> ThreadInfo:
        questions = self._questions(found.header) if is_waiting(found.header) else None
        progress: dict[str, Any] = {"status": self._status(found)}
        if progress["status"] in ("", "failed") or found.header.open_steps:
            progress = self._database.read(to_text(found.header.name), self._progress)
        return thread_info(found.header, found.expires, found.metadata, questions, **progress)

    def _status(self, found: Found) -> str:
        return present_status(found.header, found.lock, self._database.engine.now)

    def _progress(self, now: Snapshot) -> dict[str, Any]:
        status = present_status(now.header, now.lock, self._database.engine.now)
        standing = Standing(now, self._codec, status)
        try:
            details = {"error": standing.error(), "in_doubt": standing.doubts()}
        except DamagedError:
            raise
        except UnreadableError as error:
            logger.warning("A thread is listed without its error and doubts. %s", error.__cause__)
            details = {}
        return {"status": standing.status, **details}

    @cached_property
    def _index(self) -> Index:
        return self._database.index(self.problems, self._wanted)

    def _candidates(self, query: ThreadQuery) -> Iterator[Listed]:
        """Stream, newest first, the threads that match but for their metadata, and may in that."""
        # Text first: format 1 is searched by one tag, and an id picks out fewer than a number.
        by_kind = sorted(query.metadata.items(), key=lambda pair: not isinstance(pair[1], str))
        hashes = [tag for pair in by_kind if (tag := tag_of(*pair)) is not None]
        flags = [WAITING] if query.interrupted else []
        # No commit marks a run as cut off, so none can mark its steps as in doubt.
        statuses = [*query.statuses, *["cut_off"] * (IN_DOUBT in query.statuses)]
        choices = [[*flags, tag] for tag in {STATUS_TAGS[s] for s in statuses}] or [flags]
        # Older formats have no status to be found by. They go first, since one may be upgraded.
        older = self._index.in_older_formats() if query.statuses else ()
        streams: list[Iterable[Listed]] = [sorted(older, key=lambda one: cursor_of(one.header))]
        streams += [
            self._index.newest_first(tags, query.since, _end(query), have_parents=_kinds(query))
            for tags in [hashes + choice for choice in choices] + [[NOT_ALL_TAGGED]] * bool(hashes)
        ]
        merged = heapq.merge(*streams, key=lambda one: cursor_of(one.header))
        once_each = (next(same) for _, same in groupby(merged, attrgetter("key")))
        return (one for one in once_each if admits(query, one.header))

    def _written_meanwhile(self, query: ThreadQuery) -> Iterator[Listed]:
        return (one for one in self._index.written_meanwhile() if admits(query, one.header))

    def _metadata(self, one: Listed) -> ThreadMetadata:
        if (stored := one.header.metadata) and stored.chunks:
            return self._database.read(
                one.key, lambda s: ThreadMetadata.of(s.header, self._codec, s)
            )
        return _named(
            one.header, "metadata", lambda: ThreadMetadata.of(one.header, self._codec, None)
        )

    def _questions(self, header: Header) -> tuple[Interrupt, ...] | None:
        """Return a waiting thread's questions, or `None` if they have just been answered."""

        def decode(values: tuple[Value, ...], snapshot: Snapshot | None) -> tuple[Interrupt, ...]:
            written = map(self._codec.loader(snapshot, values), values)
            lists = (some if isinstance(some, list | tuple) else [some] for some in written)
            asked = enumerate(chain.from_iterable(lists))
            # A question inside a `@task` is written by that task and by its caller.
            return tuple({_id_of(question) or n: question for n, question in asked}.values())

        def look(snapshot: Snapshot) -> tuple[Interrupt, ...] | None:
            values = questions_at(snapshot, header.asked)
            return decode(values, snapshot) if values else None

        try:
            if header.questions and not any(question.chunks for question in header.questions):
                return _named(header, "questions", lambda: decode(header.questions, None))
            # They are too large for the header, or were asked in format 1.
            return self._database.read(self._database.key_of(to_text(header.name)), look)
        except DamagedError:
            raise
        except UnreadableError as error:
            # Listing threads must not need the serde that only their states need.
            logger.warning("A waiting thread is listed without its questions. %s", error.__cause__)
            return ()


def admits(query: ThreadQuery, header: Header) -> bool:
    """Whether a thread matches in all but its metadata."""
    # To the microsecond, as `ThreadInfo` gives it, so that a time from there is an exact bound.
    updated = datetime.fromtimestamp(header.updated, UTC).timestamp()
    return (
        bool(header.incarnation)
        and query.since <= updated < query.until
        and query.interrupted in (None, is_waiting(header))
        and bool(header.parent) in _kinds(query)
        and (query.after is None or query.after < cursor_of(header))
    )


def has(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """A missing key matches nothing. A `user_id` that is `None` by mistake must not pick others."""
    return all(key in metadata and metadata[key] == value for key, value in wanted.items())


def _takes(query: ThreadQuery, status: str, header: Header) -> bool:
    is_in_doubt = header.open_steps > 0 and status != "running"
    wanted = query.statuses
    return not wanted or status in wanted or (is_in_doubt and IN_DOUBT in wanted)


def _kinds(query: ThreadQuery) -> set[bool]:
    """Return the answers to "is it a fork?" that the query takes."""
    return {True} if query.only_forks else {False, query.forks}


def _end(query: ThreadQuery) -> float:
    return min(query.until, -query.after.negated_time) if query.after else query.until


def _id_of(question: object) -> object:
    """A serde that builds no objects gives an `Interrupt` as a dict."""
    return question.get("id") if isinstance(question, dict) else getattr(question, "id", None)


def _named(header: Header, what: str, decode: Callable[[], T]) -> T:
    try:
        return decode()
    except UnreadableError as error:
        locate(error, f"Cannot read the {what} of thread {to_text(header.name)!r}")
        raise
