"""The list of threads, and the list of those that need a person."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from starlette.responses import Response

from langgraph_aerospike.errors import UnavailableError, UsageError
from langgraph_aerospike.presentation import typed
from langgraph_aerospike.reports import IN_DOUBT, STATUSES, ThreadInfo
from langgraph_aerospike.timetravel import Phrase
from langgraph_aerospike.viewer.display import labels
from langgraph_aerospike.viewer.links import Fields, url
from langgraph_aerospike.viewer.pages import mentions
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

logger = logging.getLogger("langgraph_aerospike")

NEED_A_PERSON = ["waiting", "failed", "cut_off", IN_DOUBT]
PAGE_SIZE = 30
# A run can end with steps that change nothing, such as a middleware's.
_STEPS_FOR_A_GIST = 4
SEARCH_SECONDS = 3.0
"""No index serves a phrase, so a search stops after about this long and offers to go on."""


@dataclass
class Listing:
    """A page of threads, and how the search for them went."""

    threads: list[tuple[ThreadInfo, list[mentions.Mention]]] = field(default_factory=list)
    since: datetime | None = None
    until: datetime | None = None
    is_by_id: bool = False
    searched: int = 0
    unreadable: list[ThreadInfo] = field(default_factory=list)
    """Those that could not be searched."""
    warnings: list[str] = field(default_factory=list)
    """About threads that are too damaged to be listed."""
    cursor: str | None = None
    """Where the next page starts, if there is one."""

    def fill(self, site: Site, candidates: Iterable[ThreadInfo], text: str) -> None:
        deadline, last = time.monotonic() + SEARCH_SECONDS, None
        for thread in candidates:
            is_late = bool(text) and time.monotonic() > deadline
            if last and (len(self.threads) == PAGE_SIZE or is_late):
                self.cursor = last.cursor
                return
            last = thread
            self.searched += 1
            try:
                self._consider(site, thread, text)
            except UnavailableError:
                raise
            except Exception:
                # It is damaged, or one of the graph's reducers fails on it.
                logger.warning("A thread could not be searched.", exc_info=True)
                self.unreadable.append(thread)

    def _consider(self, site: Site, thread: ThreadInfo, text: str) -> None:
        phrase = Phrase(text) if text else None
        found = (
            mentions.every(site.history(thread.thread_id), phrase)
            if phrase and thread.checkpoints
            else []
        )
        names = [thread.thread_id, labels.title(thread), labels.own_metadata(thread)]
        if found or phrase is None or phrase.is_in(names):
            self.threads.append((thread, found))


def everything(site: Site, query: Fields) -> Response:
    return _page(site, query, "")


def waiting(site: Site, query: Fields) -> Response:
    return _page(site, query, "waiting")


def gist(site: Site, query: Fields) -> Response:
    """What last happened in a thread. It takes the state, so a row of the list asks afterwards."""
    steps = site.history(query.required("id")).log(limit=_STEPS_FOR_A_GIST)
    return render(site, "gist.html", gist=labels.outcome(steps))


def _page(site: Site, query: Fields, name: str) -> Response:
    search = {
        key: query[key].strip() for key in ("q", "where", "since", "until", "forks", "status")
    }
    listing, problem = Listing(), None
    try:
        by_id = _by_id(site, search["q"]) if not name and query.keys() == {"q"} else None
        listing = by_id or _listing(site, search, query["after"], only_waiting=name == "waiting")
    except UsageError as error:
        # Shown beside the form, which keeps what was typed.
        problem = str(error)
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
        statuses=NEED_A_PERSON if name else [*STATUSES, IN_DOUBT],
    )


def _by_id(site: Site, text: str) -> Listing | None:
    """An id needs no search, however old its thread is."""
    found = site.histories.info(text) if text else None
    return Listing([(found, [])], is_by_id=True) if found else None


def _listing(site: Site, search: dict[str, str], after: str, *, only_waiting: bool) -> Listing:
    times = typed.interval(search["since"] or None, search["until"] or None)
    # Approving a fork's question would pay a second time.
    forks = not only_waiting or bool(search["forks"])
    status = typed.statuses([search["status"]]) or (NEED_A_PERSON if only_waiting else None)
    listing = Listing(since=times["since"], until=times["until"])
    filters, warn = typed.filters(typed.pairs_in(search["where"])), listing.warnings.append
    # One more than a page holds, which tells whether there is a next one.
    newest_first = site.histories.search(
        filters, PAGE_SIZE + 1, after or None, warn, status=status, forks=forks, **times
    )
    listing.fill(site, newest_first, search["q"])
    return listing
