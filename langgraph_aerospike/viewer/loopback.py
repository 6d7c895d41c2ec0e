"""Serving the viewer to one person, on their own machine."""

import asyncio
import secrets
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import parse_qsl, urlencode

import uvicorn
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from langgraph_aerospike.errors import UsageError
from langgraph_aerospike.viewer.actions import runs
from langgraph_aerospike.viewer.app import app_for
from langgraph_aerospike.viewer.site import Site

ADDRESS = "127.0.0.1"
_OWN_NAMES = (ADDRESS, "localhost")
_WAITING = "Waiting for a run to end. Another Ctrl-C stops it now, which may leave a step in doubt."


class TokenGate:
    """Trades the token in a link for a cookie, and refuses any request that has neither.

    A browser sends a host's cookies to all of its ports. So the pages lie under a random path,
    which no other server on this machine knows, and the cookie is only for that path.
    """

    def __init__(self, site: Site, port: int) -> None:
        self.token = secrets.token_urlsafe(24)
        self.path = f"/{secrets.token_urlsafe(12)}"
        self._cookie = f"langgraph-aerospike-{port}"
        self._app = app_for(site, self._has_cookie)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._own_answer(Request(scope)) or self._app
        await app({**scope, "root_path": self.path}, receive, send)

    def _own_answer(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        # Any other name is a site whose DNS points here. The port may be a tunnel's.
        if host.partition(":")[0] not in _OWN_NAMES:
            return PlainTextResponse(f"Open the viewer at {ADDRESS} or localhost.", 403)
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("Other sites may not use the viewer.", 403)
        if request.method == "GET" and self._is_token(request.query_params.get("token", "")):
            return self._admission(request)
        if not (request.scope["path"].startswith(f"{self.path}/") and self._has_cookie(request)):
            return PlainTextResponse(
                "First open the link that `langgraph-aerospike ui` printed when it started. "
                "It has a token, which is new each time.",
                403,
            )
        return None

    def _admission(self, request: Request) -> Response:
        """Redirect, so that the address bar has no token, and what it shows can be shared."""
        # Latin-1 leaves each byte as it is.
        pairs = parse_qsl(request.scope["query_string"].decode("latin-1"), encoding="latin-1")
        query = urlencode([pair for pair in pairs if pair[0] != "token"], encoding="latin-1")
        page = request.scope["path"].rpartition("/")[2]
        response = RedirectResponse(f"{self.path}/{page}?{query}".removesuffix("?"), 303)
        response.set_cookie(self._cookie, self.token, path=self.path, httponly=True, samesite="lax")
        return response

    def _has_cookie(self, request: Request) -> bool:
        return self._is_token(request.cookies.get(self._cookie, ""))

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(), self.token.encode())


def serve(site: Site, port: int, page: str, announce: Callable[[str], object]) -> None:
    """Serve until Ctrl-C. `announce` gets the link that opens `page`."""
    with listening(port) as listener, suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        gate = TokenGate(site, port)
        path = page.removeprefix(".") + ("&" if "?" in page else "?")
        announce(f"http://{ADDRESS}:{port}{path}token={gate.token}")
        server_for(gate).run([listener])


def listening(port: int) -> socket.socket:
    try:
        listener = socket.create_server((ADDRESS, port))
    except OSError as error:
        raise UsageError(
            f"Cannot listen on port {port}: {error.strerror}. Pass another --port, or 0 for any."
        ) from error
    # asyncio sets this only on sockets of its own making. Without it, many answers wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server_for(app: ASGIApp) -> uvicorn.Server:
    # No access log, which would hold the token and customers' ids.
    config = uvicorn.Config(
        app, log_level="warning", ws="none", lifespan="off", proxy_headers=False
    )
    return _Server(config)


class _Server(uvicorn.Server):
    """Lets the runs that it has started end, so that no tool's result is lost."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if runs.UNDER_WAY:
            print(_WAITING, file=sys.stderr, flush=True)
        while runs.UNDER_WAY and not self.force_exit:
            await asyncio.wait(runs.UNDER_WAY, timeout=0.1)
        await super().shutdown(sockets)
