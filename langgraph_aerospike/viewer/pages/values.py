"""One value that was too large for the page it is on: a part at a time, as a picture, or whole."""

import json
from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from langgraph_aerospike.credentials import masked
from langgraph_aerospike.errors import NotFoundError
from langgraph_aerospike.presentation import (
    PAGE,
    picture_bytes,
    picture_type,
    plain,
    visible,
)
from langgraph_aerospike.timetravel import Utterance
from langgraph_aerospike.viewer.display import approvals, timeline, trees
from langgraph_aerospike.viewer.links import Fields
from langgraph_aerospike.viewer.pages.comparison import sides_of
from langgraph_aerospike.viewer.pages.corrections import report_of
from langgraph_aerospike.viewer.pages.memories import memory_in
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

_ITEMS_ON_A_PAGE = 100
_CHARACTERS_ON_A_PAGE = 50_000
_PARTS_OF_A_STEP = ("changes", "pending", "results", "interrupts", "answers", "errors", "failures")
_PARTS_OF_WHAT_WAS_SAID: dict[str, Callable[[Utterance], Any]] = {
    "said": lambda said: said.value,
    "text": lambda said: said.text,
    "calls": lambda said: [call["args"] for call in said.tool_calls],
    "attachments": lambda said: said.attachments,
}


def page(site: Site, query: Fields) -> Response:
    names, value = _located(site, query)
    source = {key: query[key] for key in ("id", "at", "namespace", "key", "a", "b")}
    start, items = query.number("start"), trees.items_of(value)
    is_binary = isinstance(value, bytes | bytearray) or picture_type(value)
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
    if not (kind := picture_type(value)):
        raise NotFoundError("That value is not a picture.")
    return Response(picture_bytes(value), media_type=kind)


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
    if part in _PARTS_OF_WHAT_WAS_SAID:
        said = {timeline.digest_of(one.value): one for one in value}
        if path and path[0] in said:
            names, value = (
                ["message" if part == "said" else part],
                _PARTS_OF_WHAT_WAS_SAID[part](said[path.pop(0)]),
            )
        else:
            value = [one.value for one in value if timeline.is_message(one)]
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
    if part in ("asked", "doubts"):
        info = site.existing(query.required("id"))
        doubts = [doubt.arguments for doubt in info.in_doubt]
        return (
            doubts if part == "doubts" else [asked for _, asked in approvals.open_questions(info)]
        )
    if part in ("held", "orphaned", "reused", "ran"):
        return getattr(report_of(site, query.required("id")), part)
    if part == "differences":
        left, right = sides_of(site, query)
        return right.diff(left).changes
    history = site.history(query.required("id"), query["at"])
    if part == "state":
        return history.frame().shown
    if part == "metadata":
        return masked(history.frame().saved.metadata)
    if part in _PARTS_OF_WHAT_WAS_SAID:
        return history.said_at_tip()
    if part not in _PARTS_OF_A_STEP:
        raise NotFoundError(f"A step has no part {part!r}.")
    return getattr(history.step()[0], part)
