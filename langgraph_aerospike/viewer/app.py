"""The viewer's routes, and `create_app`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route

from langgraph_aerospike.errors import NotFoundError, UsageError
from langgraph_aerospike.saver import AerospikeSaver
from langgraph_aerospike.viewer import assets, failures
from langgraph_aerospike.viewer.actions import answers, doubts, forks, rebases, replays, upkeep
from langgraph_aerospike.viewer.guard import AccessCheck, Authorize
from langgraph_aerospike.viewer.links import Fields
from langgraph_aerospike.viewer.pages import (
    comparison,
    corrections,
    memories,
    thread,
    threads,
    values,
)
from langgraph_aerospike.viewer.site import Site

Page = Callable[[Site, Fields], Response]
Action = Callable[[Site, Fields, Fields], Awaitable[Response]]

_PAGES: dict[str, Page] = {
    "": threads.everything,
    "waiting": threads.waiting,
    "gist": threads.gist,
    "thread": thread.page,
    "call": thread.subgraph_call,
    "compare": comparison.page,
    "pulse": thread.pulse,
    "rebase": corrections.rebase,
    "replay": corrections.replay,
    "memories": memories.page,
    "value": values.page,
    "picture": values.picture,
    "download": values.download,
}
# A GET gives the dialog that asks first, and a POST to the same URL makes the change.
_ACTIONS: dict[str, tuple[Page, Action]] = {
    "fork": (forks.dialog, forks.fork),
    "answer": (answers.answer_dialog, answers.answer),
    "run": (answers.run_dialog, answers.run),
    "settle": (doubts.dialog, doubts.settle),
    "allow": (rebases.allow_dialog, rebases.allow),
    "promote": (rebases.promote_dialog, rebases.promote),
    "replay-live": (replays.dialog, replays.replay),
    "redact": (upkeep.dialog("redact"), upkeep.redact),
    "pin": (upkeep.dialog("pin"), upkeep.pin),
    "rename": (upkeep.dialog("rename"), upkeep.rename),
    "export": (upkeep.dialog("export"), upkeep.export),
    "delete": (upkeep.delete_dialog, upkeep.delete),
    "forget": (upkeep.forget_dialog, upkeep.forget),
}


def create_app(
    saver: AerospikeSaver,
    *,
    authorize: Authorize,
    graph: Pregel[Any, Any, Any, Any] | None = None,
    store: BaseStore | None = None,
    writable: bool = False,
) -> Starlette:
    """Return the viewer as an ASGI application, which can be mounted under any path.

    Args:
        authorize: Takes each Starlette request, and returns `True` to allow it. It may be async.
            Whoever it allows sees every thread and memory.
        graph: The compiled graph that wrote the threads. Without it, stored values are read as
            plain data, and nothing can be edited or run.
        store: Its memories get a page.
        writable: Whether threads and memories may be changed.
    """
    if not isinstance(saver, AerospikeSaver):
        raise UsageError(f"create_app takes an AerospikeSaver, not a {type(saver).__name__}.")
    if not callable(authorize):
        raise UsageError("authorize must be a function that takes a request and returns a bool.")
    if not isinstance(graph, Pregel | None):
        raise UsageError(f"graph is a {type(graph).__name__}. Pass what compile() returns.")
    if not isinstance(writable, bool):
        raise UsageError(f"writable must be True or False, not {writable!r}.")
    return app_for(Site(saver, graph, store, writable), authorize)


def app_for(site: Site, authorize: Authorize) -> Starlette:
    routes: list[Route | Mount] = [
        Route(f"/{name}", partial(_show, site, page)) for name, page in _PAGES.items()
    ]
    routes += [
        Route(f"/{name}", partial(_change, site, *pair), methods=["GET", "POST"])
        for name, pair in _ACTIONS.items()
    ]
    routes += [
        Mount(f"/{assets.PATH}", assets.Assets()),
        Route("/{unknown}", partial(_show, site, _unknown_page)),
    ]
    return Starlette(routes=routes, middleware=[Middleware(AccessCheck, authorize)])


async def _show(site: Site, page: Page, request: Request) -> Response:
    try:
        return await run_in_threadpool(page, site, Fields.in_query(request))
    except Exception as error:
        return failures.page(site, error, request.query_params.get("id", ""))


async def _change(site: Site, dialog: Page, action: Action, request: Request) -> Response:
    if not site.writable:
        return JSONResponse({"error": "This viewer is read-only. Start it with --writable."}, 403)
    if request.method != "POST":
        return await _show(site, dialog, request)
    try:
        return await action(site, Fields.in_query(request), await _form(request))
    except Exception as error:
        return failures.as_json(error)


async def _form(request: Request) -> Fields:
    try:
        form = await request.json()
    except ValueError:
        form = None
    if not (isinstance(form, dict) and all(isinstance(text, str) for text in form.values())):
        raise UsageError("A change takes a JSON object whose values are text.")
    return Fields(form)


def _unknown_page(site: Site, query: Fields) -> Response:
    raise NotFoundError("The viewer has no such page.")
