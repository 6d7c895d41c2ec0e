"""What every request passes first, and what every response carries."""

import inspect
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

Authorize = Callable[[Request], bool | Awaitable[bool]]

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


class AccessCheck:
    """Lets in only those whom `authorize` allows, and changes only from the viewer's own pages."""

    def __init__(self, app: ASGIApp, authorize: Authorize) -> None:
        self._app = app
        self._authorize = authorize

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        refusal = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        app = PlainTextResponse(refusal, 403) if refusal else self._app
        await app(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> str | None:
        verdict = await run_in_threadpool(self._authorize, request)
        # Only True: a redirect to the login page, returned by mistake, would pass for a yes.
        if (await verdict if inspect.isawaitable(verdict) else verdict) is not True:
            return "You may not see this. Sign in to the application, and try again."
        if request.method not in ("GET", "HEAD") and not _is_from_own_page(request.headers):
            return "This change did not come from the viewer's own page, so it was not made."
        return None


def _is_from_own_page(headers: Headers) -> bool:
    # No form on another site can send JSON.
    if headers.get("content-type") != "application/json":
        return False
    # This stays right behind a proxy that rewrites Host, but browsers omit it on plain HTTP.
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    return "origin" in headers and urlsplit(headers["origin"]).netloc == headers.get("host")
