"""The ASGI middleware that checks `Host`, `Origin` and the token of every request and WebSocket handshake."""

import hmac
import ipaddress
import re

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_COOKIE_NAME = "lipreading_token"
_COOKIE_MAX_AGE_SECONDS = 365 * 24 * 3600
_HOST_PATTERN = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[^:\[\]]+))(?::\d+)?")
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-store",  # Phrases and mouth images must not outlive their deletion in the browser's cache.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Permissions-Policy": "camera=(self), microphone=()",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SecurityMiddleware:
    """Refuses requests of other sites, and adds the security headers to every response.

    Without a `token`, `Host` must name the loopback interface, which defeats DNS rebinding. With one, any `Host` is
    accepted, since a rebinding site has neither the token nor its cookie.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        response = None if scope["type"] == "lifespan" else self._check_request(HTTPConnection(scope))
        if response and scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # Before the handshake is accepted, this responds with 403.
        else:
            await (response or self._app)(scope, receive, send_with_headers)

    def _check_request(self, request: HTTPConnection) -> Response | None:
        """Return the response that replaces the application's, or None if `request` may proceed."""
        host = request.headers.get("host", "").lower()
        if self._token is None and not is_loopback_host(host):
            return _create_error(403, f"The Host header must be localhost or a loopback address, got {host!r}.")
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return _create_error(403, f"The Origin header must be this server's, got {origin!r}.")
        is_page = request.scope["type"] == "http" and request.scope["path"] in ("/", "/docs")
        # Browsers send no Origin with a cross-site GET. A link may open a page, but no other route.
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_page:
            return _create_error(403, "The Sec-Fetch-Site header shows that another site sent this request.")
        if self._token is None:
            return None
        if is_page and self._is_token(request.query_params.get("token", "")):
            redirect = RedirectResponse(request.scope["path"], 303)  # This removes the token from the address bar.
            redirect.set_cookie(_COOKIE_NAME, self._token, max_age=_COOKIE_MAX_AGE_SECONDS, httponly=True)
            return redirect
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if self._is_token(credentials if scheme.lower() == "bearer" else request.cookies.get(_COOKIE_NAME, "")):
            return None
        error = _create_error(
            401, "This server requires its token. Open /?token=TOKEN, or send `Authorization: Bearer TOKEN`."
        )
        error.headers["WWW-Authenticate"] = "Bearer"
        return error

    def _is_token(self, candidate: str) -> bool:
        return self._token is not None and hmac.compare_digest(candidate.encode(errors="replace"), self._token.encode())


def is_loopback_host(host: str) -> bool:
    """Return whether the lowercase `Host` header `host` is localhost or a loopback address, with any port."""
    match = _HOST_PATTERN.fullmatch(host)
    if not match:
        return False
    try:
        return match["name"] == "localhost" or ipaddress.ip_address(match["name"] or match["ipv6"]).is_loopback
    except ValueError:
        return False


def _create_error(status_code: int, message: str) -> Response:
    return JSONResponse({"error": message}, status_code)
