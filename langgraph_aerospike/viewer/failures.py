"""Errors, explained to the person at the page."""

import json
import logging
from typing import NamedTuple

from starlette.responses import Response

from langgraph_aerospike import errors
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

logger = logging.getLogger("langgraph_aerospike")

_KINDS = {
    errors.UsageError: (400, "That does not work"),
    errors.NotFoundError: (404, "It is not here"),
    errors.ConflictError: (409, "Something else got there first"),
    errors.UnreadableError: (500, "This cannot be read"),
    errors.RefusedError: (502, "The database refused"),
    errors.UnavailableError: (503, "The database does not answer"),
}


class Explanation(NamedTuple):
    """An error as an HTTP status, a heading, and its cause and cure."""

    status: int
    title: str
    detail: str


def explain(error: Exception) -> Explanation:
    for kind, (status, title) in _KINDS.items():
        if isinstance(error, kind):
            return Explanation(status, title, _detail(error))
    logger.error("The viewer could not answer a request.", exc_info=error)
    return Explanation(
        500,
        "Something went wrong",
        f"A {type(error).__name__} was raised, and the viewer's log has the details. If it was "
        "given a graph, check that this is the one that wrote the thread.",
    )


def _detail(error: Exception) -> str:
    if isinstance(error, errors.UnavailableError):
        logger.warning("The viewer could not reach the database: %s", error)
        return (
            "The database is down, or cannot be reached from here. Try again in a moment. If you "
            "were changing something, look first whether that was done. If this lasts, tell "
            "whoever runs the database: the viewer's log has the details."
        )
    # Without the graph, values are read by a serde that cannot decrypt.
    if isinstance(error, errors.UnreadableError) and isinstance(error.__cause__, errors.UsageError):
        return f"{error} Start the viewer with --graph, whose checkpointer has them."
    return str(error)


def page(site: Site, error: Exception, thread_id: str = "") -> Response:
    explanation = explain(error)
    damaged = thread_id if isinstance(error, errors.UnreadableError) else ""
    return render(site, "failure.html", explanation.status, failure=explanation, damaged=damaged)


def as_json(error: Exception) -> Response:
    status, _, detail = explain(error)
    # JSONResponse fails on half of a surrogate pair, which an id can hold.
    return Response(json.dumps({"error": detail}), status, media_type="application/json")
