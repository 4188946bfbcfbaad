"""Converts errors into responses of one form, `{"error": MESSAGE}`."""

from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lipreading import errors
from lipreading.serving.responses import AsciiJSONResponse
from lipreading.storage.errors import describe_error

_STATUS_CODES: dict[type[Exception], int] = {
    errors.NotFoundError: 404,
    errors.InfrastructureError: 503,
    errors.MissingDependencyError: 503,
    OSError: 503,
    errors.LipreadingError: 422,
}
_PAYLOAD_TOO_LARGE = 413


def add_error_handlers(app: FastAPI) -> None:
    for error_class in (*_STATUS_CODES, HTTPException, RequestValidationError):
        app.add_exception_handler(error_class, _handle_error)


def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return AsciiJSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        return AsciiJSONResponse({"error": " ".join(map(_format_validation_error, error.errors()))}, 422)
    status_code = next(code for error_class, code in _STATUS_CODES.items() if isinstance(error, error_class))
    return AsciiJSONResponse({"error": describe_error(error)}, status_code)


def _format_validation_error(error: dict[str, Any]) -> str:
    return f"Invalid value for {'.'.join(map(str, error['loc']))}: {error['msg']}."


class BodyLimitMessageMiddleware:
    """Replaces Starlette's response to an oversized body, which is plain text and does not state the limit."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal is_replaced
            if message["type"] == "http.response.start" and message["status"] == _PAYLOAD_TOO_LARGE:
                is_replaced = True
                text = f"The request body exceeds this route's limit of {scope[MAX_BODY_SIZE_SCOPE_KEY]:,} bytes."
                await AsciiJSONResponse({"error": text}, _PAYLOAD_TOO_LARGE)(scope, receive, send)
            elif not is_replaced:
                await send(message)

        await self._app(scope, receive, send_or_replace)
