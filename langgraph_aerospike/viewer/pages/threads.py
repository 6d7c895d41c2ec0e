"""The list of threads, and the list of those that wait for a person."""

import heapq
import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from starlette.responses import Response

from langgraph_aerospike.errors import NotFoundError, UnreadableError, UsageError
from langgraph_aerospike.reports import ThreadInfo
from langgraph_aerospike.timetravel import typed
from langgraph_aerospike.timetravel.phrases import Phrase
from langgraph_aerospike.viewer.display import labels
from langgraph_aerospike.viewer.links import Fields, url
from langgraph_aerospike.viewer.rendering import render
from langgraph_aerospike.viewer.site import Site

PAGE_SIZE = 30
SEARCH_SECONDS = 3.0
"""No index serves a phrase, so a search stops after about this long and offers to go on."""


@dataclass
class Listing:
    """A page of threads, and how the search for them went."""

    threads: list[ThreadInfo] = field(default_factory=list)
    since: datetime | None = None
    until: datetime | None = None
    is_by_id: bool = False
    searched: int = 0
    unreadable: list[ThreadInfo] = field(default_factory=list)
    """Those that could not be searched."""
    cursor: str | None = None
    """Where the next page starts, if there is one."""


def everything(site: Site, query: Fields) -> Response:
    return _page(site, query, "")


def waiting(site: Site, query: Fields) -> Response:
    return _page(site, query, "waiting")


def _page(site: Site, query: Fields, name: str) -> Response:
    listing, problem = Listing(), None
    try:
        listing = _listing(site, query, only_waiting=name == "waiting")
    except UsageError as error:
        # Shown beside the form, which keeps what was typed.
        problem = str(error)
    search = {key: query[key].strip() for key in ("q", "where", "since", "until", "forks")}
    return render(
        site,
        "threads.html",
        400 if problem else 200,
        name=name,
        search=search,
        link=partial(url, name, **search),
        is_first_page=not query["after"],
        listing=listing,
        problem=problem,
    )


def _listing(site: Site, query: Fields, *, only_waiting: bool) -> Listing:
    listing = Listing()
    listing.since, listing.until = (
        typed.moment(query[k].strip() or None) for k in ("since", "until")
    )
    text = query["q"].strip()
    options = {
        "since": listing.since,
        "until": listing.until,
        "interrupted": only_waiting or None,
        # Approving a fork's question would pay a second time.
        "forks": not only_waiting or bool(query["forks"]),
    }
    streams = [_stream(site, query["after"], filter=f, **options) for f in _filters(query["where"])]
    # An id needs no search, however old its thread is.
    if text and not only_waiting and _has_only(query, "q") and (exact := site.info(text)):
        return Listing([exact], is_by_id=True)
    phrase, deadline = Phrase(text) if text else None, time.monotonic() + SEARCH_SECONDS
    last = None
    for thread in heapq.merge(*streams, key=lambda thread: thread.updated_at, reverse=True):
        if last and (len(listing.threads) == PAGE_SIZE or (phrase and time.monotonic() > deadline)):
            listing.cursor = last.cursor
            break
        last, listing.searched = thread, listing.searched + 1
        try:
            if phrase is None or _mentions(site, thread, phrase):
                listing.threads.append(thread)
        except (UnreadableError, NotFoundError):
            listing.unreadable.append(thread)
    return listing


def _has_only(query: Fields, name: str) -> bool:
    return not any(value.strip() for other, value in query.items() if other != name)


def _filters(text: str) -> list[dict[str, Any]]:
    """Read `key=value` pairs, with spaces between them, and quotes around a value that has any."""
    try:
        return typed.filters(shlex.split(text))
    except ValueError as error:
        raise UsageError(
            f'Cannot use {text!r}. Write key=value pairs, such as user_id=c100 plan="pro plus".'
        ) from error


def _stream(site: Site, after: str, **options: Any) -> Iterator[ThreadInfo]:
    while page := site.history.saver.threads(limit=PAGE_SIZE + 1, after=after or None, **options):
        yield from page
        if len(page) <= PAGE_SIZE:
            return
        after = page[-1].cursor


def _mentions(site: Site, thread: ThreadInfo, phrase: Phrase) -> bool:
    return phrase.is_in([thread.thread_id, labels.title(thread)]) or any(
        site.history.mentioning([thread], phrase, lambda *_: None)
    )
