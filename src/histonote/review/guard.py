"""The server's guard: it checks each request's token, origin and size, and sets safe headers."""

import logging
import re
import secrets
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 4 * 2**20
MAX_HEAD_BYTES = 2**16
"""The limit for a request's address and headers."""
_COOKIE = "histonote"
# Any port, because an SSH tunnel may begin at another one.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_HEADERS = {
    # Leaflet cancels a tile's download by setting its source to an empty data: image.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'self'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # no patient's data stays in the browser's cache
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Access:
    token: str = field(default_factory=lambda: secrets.token_urlsafe(32), repr=False)
    base: str = field(default_factory=lambda: f"/{secrets.token_hex(8)}/")
    """The path under which the page works. A browser sends a host's cookies to all its ports, so
    the cookie is bound to this path, which no other server knows."""

    def admits(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(errors="replace"), self.token.encode())


class Guard:
    """Wraps the whole application, so that no route, file or error page escapes it."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        in_url = self._access.admits(request.query_params.get("token", ""))
        refusal = self._refusal(request, in_url)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if in_url and not refusal:
                    terms = f"Path={self._access.base}; HttpOnly; SameSite=Strict"
                    headers["Set-Cookie"] = f"{_COOKIE}={self._access.token}; {terms}"
            await send(message)

        if scope["path"].startswith(self._access.base):
            scope = {**scope, "path": scope["path"][len(self._access.base) - 1 :]}
        try:
            await (refusal or self.app)(scope, receive, send_with_headers)
        except Exception as error:  # its message could quote a report, so only its place is logged
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = "a request failed with %s in %s, line %s; please report this."
            log.error(message, type(error).__name__, Path(place.filename).name, place.lineno)

    def _refusal(self, request: Request, token_in_url: bool) -> PlainTextResponse | None:
        host = request.headers.get("host", "")
        origin = request.headers.get("origin", f"http://{host}")
        if not _LOOPBACK.fullmatch(host) or origin != f"http://{host}":
            return PlainTextResponse("histonote answers only its own page, on 127.0.0.1.", 403)
        if not token_in_url and not self._access.admits(request.cookies.get(_COOKIE, "")):
            text = (
                "Open the whole address that `histonote review` printed. Each start has a new one."
            )
            return PlainTextResponse(text, 403)
        if len(request.scope["query_string"]) + len(request.scope["path"]) > MAX_HEAD_BYTES:
            return PlainTextResponse(f"The limit is {MAX_HEAD_BYTES >> 10} KiB an address.", 414)
        if "transfer-encoding" in request.headers:
            return PlainTextResponse("A request must state its length.", 411)
        if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return PlainTextResponse(f"The limit is {MAX_REQUEST_BYTES >> 20} MiB a request.", 413)
        return None
