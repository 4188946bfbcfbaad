"""Assembles the ASGI application from the routes, the static files and the middleware."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from lipreading.serving.config import MAX_JSON_BYTES
from lipreading.serving.errors import BodyLimitMessageMiddleware, add_error_handlers
from lipreading.serving.inference_routes import create_inference_router
from lipreading.serving.profile_routes import create_profile_router
from lipreading.serving.responses import Error
from lipreading.serving.security import SecurityMiddleware
from lipreading.serving.service import InferenceService
from lipreading.serving.stream_route import create_stream_router

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# OpenAPI has no schema for WebSockets.
_DESCRIPTION = """\
Visual speech recognition over HTTP. An error is a JSON object with the key `error`.

`/v1/stream` is a WebSocket. Each binary message is one frame: its time in seconds as a little-endian float64, \
then a JPEG or PNG file. The server sends JSON messages: `ready` first, a `frame` for each processed frame, \
and a `word`, or for a profile an `utterance`, as soon as it is recognized. A frame that arrives while another is \
pending replaces it. The text message `finish` flushes the pending words and closes the stream.
"""


def create_app(service: InferenceService, token: str | None) -> ASGIApp:
    """Return the application for `service`. If `token` is set, every request must present it."""
    app = FastAPI(
        title="Lipreading",
        version=version("lipreading"),
        description=_DESCRIPTION,
        docs_url=None,  # FastAPI's two pages load their scripts from a CDN.
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        max_body_size=MAX_JSON_BYTES,
        responses={"4XX": {"model": Error, "description": "The request or its video is invalid, or is too large."}},
    )
    add_error_handlers(app)
    app.include_router(create_inference_router(service))
    app.include_router(create_stream_router(service))
    if service.profile:
        app.include_router(create_profile_router(service.profile, service.recordings))
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))

    @app.get("/", include_in_schema=False)
    async def get_app_page() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def get_docs_page() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "docs.html")

    return SecurityMiddleware(BodyLimitMessageMiddleware(app), token)
