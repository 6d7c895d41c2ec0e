"""One value that was too large for the page it is on: a part at a time, as a picture, or whole."""

import json
from typing import Any

from starlette.responses import Response

from langgraph_aerospike.credentials import masked
from langgraph_aerospike.errors import NotFoundError
from langgraph_aerospike.presentation import PAGE, plain, visible
from langgraph_aerospike.viewer.display import pictures, timeline, trees
from langgraph_aerospike.viewer.links import Fields
from langgraph_aerospike.viewer.pages.memories import memory_in
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

_ITEMS_ON_A_PAGE = 100
_CHARACTERS_ON_A_PAGE = 50_000
_PARTS_OF_A_STEP = ("changes", "pending", "results", "interrupts", "answers", "errors")


def page(site: Site, query: Fields) -> Response:
    names, value = _located(site, query)
    source = {key: query[key] for key in ("id", "at", "namespace", "key")}
    start, items = query.number("start"), trees.items_of(value)
    is_binary = isinstance(value, bytes | bytearray) or pictures.media_type(value)
    whole = items if items is not None else "" if is_binary else str(value)
    size = _CHARACTERS_ON_A_PAGE if items is None else _ITEMS_ON_A_PAGE
    return render(
        site,
        "value.html",
        names=names,
        where=trees.Locator(source, query["path"]),
        value=value,
        part=whole[start : start + size],
        start=start,
        size=size,
        total=len(whole),
        are_changes=query["path"] in ("changes", "pending"),
    )


def picture(site: Site, query: Fields) -> Response:
    _, value = _located(site, query)
    if not (kind := pictures.media_type(value)):
        raise NotFoundError("That value is not a picture.")
    return Response(pictures.content(value), media_type=kind)


def download(site: Site, query: Fields) -> Response:
    _, value = _located(site, query)
    if isinstance(value, bytes | bytearray):
        return attachment("value.bin", bytes(value))
    if isinstance(value, str):
        return attachment("value.txt", value.encode(errors="backslashreplace"))
    return attachment("value.json", json.dumps(plain(value), indent=2).encode())


def attachment(name: str, content: bytes) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")


def _located(site: Site, query: Fields) -> tuple[list[str], Any]:
    """Follow a `Locator`'s path. Return the names along it, and the value at its end."""
    part, *path = query.required("path").split(".")
    names, value = [part], _whole(site, query, part)
    if part == "said":
        messages = {timeline.digest_of(message): message for message in value}
        if path and path[0] in messages:
            names, value = ["message"], messages[path.pop(0)]
    for position in path:
        items = {str(n): item for n, item in enumerate(trees.items_of(value) or [])}
        if position not in items:
            raise NotFoundError("There is no such value here. Go back, and load the page again.")
        key, value = items[position]
        names.append(PAGE.cut(visible(key), 60))
    return names, value


def _whole(site: Site, query: Fields, part: str) -> Any:
    if part == "memory":
        return memory_in(site, query).value
    if part == "thread":
        return masked(site.existing(query.required("id")).metadata)
    history = site.history(query.required("id"), query["at"])
    if part == "state":
        return history.frame().shown
    if part == "metadata":
        return masked(history.frame().saved.metadata)
    if part == "said":
        return [said.value for said in history.said_at_tip() if timeline.is_message(said)]
    if part not in _PARTS_OF_A_STEP:
        raise NotFoundError(f"A step has no part {part!r}.")
    return getattr(history.step()[0], part)
