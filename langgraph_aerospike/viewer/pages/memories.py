"""Browsing and searching a store."""

import time
from dataclasses import dataclass, field
from functools import partial

from anyio import from_thread
from langgraph.store.base import BaseStore, Item, SearchItem
from langgraph.store.memory import InMemoryStore
from starlette.responses import Response

from langgraph_aerospike.errors import NotFoundError
from langgraph_aerospike.presentation import typed
from langgraph_aerospike.timetravel import Phrase
from langgraph_aerospike.viewer.links import Fields, url
from langgraph_aerospike.viewer.pages import threads
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

_NAMESPACES_ON_A_PAGE = 36
_SEARCHED_AT_ONCE = 500
_DEEPEST_GUESS = 4


@dataclass
class Matches:
    """A page of memories."""

    memories: list[SearchItem] = field(default_factory=list)
    next_start: int | None = None


def page(site: Site, query: Fields) -> Response:
    # Before the application has made its store, the page is that of an empty one.
    store, first = _found(site) or InMemoryStore(), query.number("first")
    query = Fields(query, namespace=_as_typed(store, query["namespace"]))
    namespace = namespace_in(query)
    matches = _matches(store, namespace, query)
    if (start := query.number("start")) and not (matches.memories or query["q"]):
        # The last row of the last page was deleted.
        query["start"] = str(max(0, start - threads.PAGE_SIZE) or "")
        matches = _matches(store, namespace, query)
    # A search's results come first.
    below = [] if query["q"] else _below(store, namespace, first)
    search = {key: query[key] for key in ("namespace", "q", "by")}
    return render(
        site,
        "memories.html",
        namespace=namespace,
        below=[labels for labels in below[:_NAMESPACES_ON_A_PAGE] if labels != namespace],
        next_first=first + _NAMESPACES_ON_A_PAGE if len(below) > _NAMESPACES_ON_A_PAGE else None,
        alike=_alike(store, namespace) if namespace and not matches.memories else [],
        search=search,
        link=partial(url, "memories", **search),
        is_first_page=not query["start"],
        knows_meaning=_knows_meaning(store),
        matches=matches,
    )


def store_of(site: Site) -> BaseStore:
    if (store := _found(site)) is None:
        raise NotFoundError("No memory has been stored yet.")
    return store


def _found(site: Site) -> BaseStore | None:
    if site.store is None:
        raise NotFoundError("This viewer has no store of memories.")
    return site.store() if callable(site.store) else site.store


def _alike(store: BaseStore, namespace: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Find the namespaces that have these labels further down, or with slashes between them."""
    labels = tuple(part for label in namespace for part in label.split("/") if part)
    found: list[tuple[str, ...]] = []
    for depth in range(_DEEPEST_GUESS) if labels and not _below(store, namespace, 0) else ():
        path = ("*",) * depth + labels
        found += store.list_namespaces(
            prefix=path, max_depth=len(path), limit=_NAMESPACES_ON_A_PAGE
        )
    return found


def namespace_in(query: Fields) -> tuple[str, ...]:
    return typed.namespace(query["namespace"])


def memory_in(site: Site, query: Fields) -> Item:
    if found := store_of(site).get(namespace_in(query), query["key"], refresh_ttl=False):
        return found
    raise NotFoundError(
        f"There is no memory {query['key']!r}. It may have expired or been deleted."
    )


def _as_typed(store: BaseStore, name: str) -> str:
    """Drop the spaces that pasting leaves, unless a label really has them."""
    is_padded = name != name.strip()
    labels = tuple(name.split("."))
    is_real = is_padded and all(labels) and store.list_namespaces(prefix=labels, limit=1)
    return name if is_real else name.strip()


def _below(store: BaseStore, namespace: tuple[str, ...], first: int) -> list[tuple[str, ...]]:
    return store.list_namespaces(
        prefix=namespace or None,
        max_depth=len(namespace) + 1,
        limit=_NAMESPACES_ON_A_PAGE + 1,
        offset=first,
    )


def _knows_meaning(store: BaseStore) -> bool:
    return bool(getattr(store, "index_config", None))


def _matches(store: BaseStore, namespace: tuple[str, ...], query: Fields) -> Matches:
    text, start = query["q"].strip(), query.number("start")
    by_meaning = query["by"] == "meaning" and _knows_meaning(store)
    phrase = Phrase(text) if text and not by_meaning else None
    size = _SEARCHED_AT_ONCE if phrase else threads.PAGE_SIZE + 1
    search = partial(store.asearch, namespace, query=(by_meaning and text) or None, limit=size)
    found, deadline = Matches(), time.monotonic() + threads.SEARCH_SECONDS
    while True:
        # On the viewer's loop, since the model that embeds may be async only.
        batch = from_thread.run(partial(search, offset=start, refresh_ttl=False))
        for position, memory in enumerate(batch, start):
            if phrase is None or phrase.is_in([memory.key, memory.value]):
                if len(found.memories) == threads.PAGE_SIZE:
                    return Matches(found.memories, position)
                found.memories.append(memory)
        start += size
        if len(batch) < size or time.monotonic() > deadline:
            return Matches(found.memories, start if len(batch) == size else None)
