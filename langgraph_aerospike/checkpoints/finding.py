"""Finding and describing threads by their headers. `catalog.py` says what those hold."""

import heapq
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from langgraph.types import Interrupt

from langgraph_aerospike.checkpoints import catalog
from langgraph_aerospike.checkpoints.codec import Codec
from langgraph_aerospike.checkpoints.model import Cursor, ThreadSearch
from langgraph_aerospike.errors import UnreadableError
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.storage.database import Database
from langgraph_aerospike.storage.directory import Directory, Listed, distinct, everything
from langgraph_aerospike.storage.format import NEVER, DamagedError, Header, Value, locate
from langgraph_aerospike.storage.keys import to_text
from langgraph_aerospike.storage.parts import Parts
from langgraph_aerospike.storage.problems import Problems
from langgraph_aerospike.storage.snapshot import Snapshot

T = TypeVar("T")

logger = logging.getLogger("langgraph_aerospike")

# A commit carries the time at which it began, which is a little before the index changes.
_COMMIT_SECONDS = 0.25


class Found(NamedTuple):
    """A thread that matches a search."""

    thread: Listed
    metadata: dict[str, Any]


def page(
    database: Database, codec: Codec, search: ThreadSearch, limit: int | None, problems: Problems
) -> list[ThreadInfo]:
    """Return the threads that match, the last written first."""
    directory = Directory(database, problems, limit)

    def described(threads: Iterable[Listed]) -> Iterator[tuple[Cursor, ThreadInfo]]:
        listed = (thread for thread in threads if catalog.is_listed(thread.header))
        for found in matching(database, codec, listed, search, problems):
            with problems.noted():
                info = _describe(database, codec, found)
                if search.interrupted in (None, info.interrupted):
                    yield _place(found.thread.header), info

    if limit is None:
        return [info for _, info in sorted(described(all_candidates(directory, search)))]
    # A thread that is written meanwhile moves to the top, so the top is looked at again.
    top = search._replace(since=max(search.since, time.time() - _COMMIT_SECONDS))
    searches = [search] * len(directory.rounds) + [top] * (top.since < _end(search))
    newest = {
        info.thread_id: (at, info)
        for each in searches
        for at, info in islice(described(candidates(directory, each)), limit)
    }
    return [info for _, info in sorted(newest.values())][:limit]


def all_candidates(directory: Directory, search: ThreadSearch) -> Iterator[Listed]:
    """Like `candidates`, in no order, and with every one that matches for the whole call."""
    return distinct(chain.from_iterable(looks(directory, search)))


def looks(directory: Directory, search: ThreadSearch) -> Iterator[Iterable[Listed]]:
    """Yield two streams of candidates. Read in turn, the second has any that the first missed."""
    yield candidates(directory, search)
    if search.interrupted or _end(search) <= time.time():
        # One that is used meanwhile no longer matches. A new key or title moves it only once.
        yield candidates(directory, search)
    else:
        yield (thread for thread in directory.written_meanwhile() if admits(search, thread.header))


def changed(database: Database, codec: Codec, search: ThreadSearch) -> list[str]:
    """No index has the time of an edit, so with `since` this reads every header."""
    problems = Problems()
    if search.since:
        threads: Iterable[Listed] = (
            thread
            for thread in everything(database, problems)
            if max(thread.header.updated, thread.header.edited) >= search.since
        )
    else:
        threads = all_candidates(Directory(database, problems), search)
    listed = (thread for thread in threads if catalog.is_listed(thread.header))
    found = [each.thread.header for each in matching(database, codec, listed, search, problems)]
    problems.log_any("The search gave the threads that it could read")
    return [to_text(header.thread_id) for header in sorted(found, key=_place)]


def one(database: Database, codec: Codec, thread_id: str) -> ThreadInfo | None:
    def look(thread: Snapshot) -> Found | None:
        listed = Listed(
            thread.key, thread.header, thread.expires, thread.parts.cipher, thread.format
        )
        is_listed = catalog.is_listed(thread.header)
        return Found(listed, catalog.metadata_of(thread, codec)) if is_listed else None

    found = database.read(thread_id, look)
    return found and _describe(database, codec, found)


def admits(search: ThreadSearch, header: Header) -> bool:
    """Whether a thread matches in all but its metadata."""
    # To the microsecond, as `ThreadInfo` gives it, so that a time from there is an exact bound.
    updated = datetime.fromtimestamp(header.updated, UTC).timestamp()
    return (
        bool(header.incarnation)
        and search.since <= updated < search.until
        and search.interrupted in (None, catalog.is_waiting(header))
        and bool(header.forked_from) in _kinds(search)
        and (search.after is None or search.after < _place(header))
    )


def has(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """A missing key matches nothing. A `user_id` that is `None` by mistake must not pick others."""
    return all(key in metadata and metadata[key] == value for key, value in wanted.items())


def candidates(directory: Directory, search: ThreadSearch) -> Iterator[Listed]:
    """Stream, newest first, the threads that match but for their metadata, and may in that too."""
    # Text first: format 1 is searched by one tag, and an id picks out fewer than a number does.
    by_kind = sorted(search.metadata.items(), key=lambda pair: not isinstance(pair[1], str))
    hashes = [tag for pair in by_kind if (tag := catalog.tag_of(*pair)) is not None]
    flags = [catalog.WAITING] if search.interrupted else []
    streams = [
        directory.newest_first(tags, search.since, _end(search), of_forks=_kinds(search))
        for tags in ([hashes + flags, [catalog.NOT_ALL_TAGGED]] if hashes else [flags])
    ]
    merged = heapq.merge(*streams, key=lambda thread: _place(thread.header))
    once_each = (next(same) for _, same in groupby(merged, attrgetter("key")))
    return (thread for thread in once_each if admits(search, thread.header))


def matching(
    database: Database,
    codec: Codec,
    threads: Iterable[Listed],
    search: ThreadSearch,
    problems: Problems,
) -> Iterator[Found]:
    """Stream those of the threads whose metadata matches."""
    for thread in threads:
        with problems.noted():
            if (stored := thread.header.metadata) and stored.chunks:
                metadata = database.read(thread.key, partial(catalog.metadata_of, codec=codec))
            else:
                decode = partial(catalog.metadata_in, thread.header, codec=codec)
                metadata = _from_header(database, thread, "metadata", decode)
            if has(metadata, search.metadata):
                yield Found(thread, metadata)


def _kinds(search: ThreadSearch) -> set[bool]:
    """Return the answers to "is it a fork?" that the search takes."""
    return {True} if search.only_forks else {False, search.forks}


def _place(header: Header) -> Cursor:
    return Cursor(-header.updated, header.thread_id)


def _end(search: ThreadSearch) -> float:
    return min(search.until, -search.after.negated_time) if search.after else search.until


def _describe(database: Database, codec: Codec, found: Found) -> ThreadInfo:
    thread, header = found.thread, found.thread.header
    questions = _questions(database, codec, thread) if catalog.is_waiting(header) else None
    return ThreadInfo(
        thread_id=to_text(header.thread_id),
        created_at=datetime.fromtimestamp(header.created, UTC),
        updated_at=datetime.fromtimestamp(header.updated, UTC),
        expires_at=None if thread.expires == NEVER else datetime.fromtimestamp(thread.expires, UTC),
        checkpoints=header.count,
        interrupted=questions is not None,
        pinned=header.pinned,
        metadata=found.metadata,
        interrupts=questions or (),
        forked_from=to_text(header.forked_from) or None,
        cursor=_place(header).as_text(),
    )


def _questions(database: Database, codec: Codec, thread: Listed) -> tuple[Interrupt, ...] | None:
    """Return a waiting thread's questions, or `None` if they have just been answered."""

    def decode(values: tuple[Value, ...], parts: Parts) -> tuple[Interrupt, ...]:
        written = map(codec.loader(parts, values), values)
        lists = (some if isinstance(some, list | tuple) else [some] for some in written)
        asked = enumerate(chain.from_iterable(lists))
        # A question inside a `@task` is written by that task and by its caller.
        return tuple({_id_of(question) or n: question for n, question in asked}.values())

    def look(snapshot: Snapshot) -> tuple[Interrupt, ...] | None:
        values = catalog.questions_at(snapshot, thread.header.asked)
        return decode(values, snapshot.parts) if values else None

    try:
        if in_header := thread.header.questions:
            return _from_header(database, thread, "questions", partial(decode, in_header))
        # They are too large for the header, or were asked in format 1.
        return database.read(thread.key, look)
    except DamagedError:
        raise
    except UnreadableError as error:
        # Listing threads must not need the serde that only their states need.
        logger.warning("A waiting thread is listed without its questions. %s", error.__cause__)
        return ()


def _id_of(question: object) -> object:
    """A serde that builds no objects gives an `Interrupt` as a dict."""
    return question.get("id") if isinstance(question, dict) else getattr(question, "id", None)


def _from_header(database: Database, thread: Listed, what: str, decode: Callable[[Parts], T]) -> T:
    try:
        return decode(database.parts_of(thread.key, thread.header.incarnation, thread.cipher))
    except UnreadableError as error:
        locate(error, f"Cannot read the {what} of thread {to_text(thread.header.thread_id)!r}")
        raise
