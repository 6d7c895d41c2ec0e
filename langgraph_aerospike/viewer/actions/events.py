"""The answer to a change: lines of JSON, which dialogs.js follows.

An event can hold the `location` to show (empty for the present page), and the node that is
`running`. The last one holds a `notice` or an `error`. A `preview` keeps the dialog open.
"""

import asyncio
import json
from collections.abc import AsyncIterator

from starlette.responses import Response, StreamingResponse

Queue = asyncio.Queue[dict[str, str] | None]
"""Events as they happen, and then `None`."""

_MEDIA_TYPE = "application/x-ndjson"


def done(notice: str, location: str = "") -> Response:
    return Response(_line({"location": location, "notice": notice}), media_type=_MEDIA_TYPE)


def preview(text: str, seen: str) -> Response:
    """`seen` goes into the form. Unless it is empty, the button that makes the change appears."""
    return Response(_line({"preview": text, "seen": seen}), media_type="application/json")


def stream(queue: Queue) -> Response:
    async def lines() -> AsyncIterator[str]:
        while event := await queue.get():
            yield _line(event)

    # Otherwise nginx would hold the steps back until the run is over.
    return StreamingResponse(lines(), headers={"X-Accel-Buffering": "no"}, media_type=_MEDIA_TYPE)


def _line(event: dict[str, str]) -> str:
    return json.dumps(event) + "\n"
