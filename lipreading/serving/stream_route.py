"""`/v1/stream`, the WebSocket that receives frames and sends what is recognized in them."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status

from lipreading.errors import IncompatibleError, InfrastructureError, LipreadingError, MissingDependencyError
from lipreading.serving.config import MAX_STREAM_COUNT
from lipreading.serving.mailbox import Mailbox
from lipreading.serving.service import InferenceService, run_on_listener_thread
from lipreading.serving.sessions import PhraseSession, StreamSession, WordSession

_ERROR_CODES: dict[type[LipreadingError], str] = {
    MissingDependencyError: "missing_dependency",
    IncompatibleError: "incompatible",
    InfrastructureError: "unavailable",
}


def create_stream_router(service: InferenceService) -> APIRouter:
    router = APIRouter()

    @router.websocket("/v1/stream")
    async def serve_stream(websocket: WebSocket) -> None:
        await websocket.accept()
        service.stream_count += 1
        try:
            with suppress(WebSocketDisconnect):
                await _run_connection(websocket, service)
        finally:
            service.stream_count -= 1

    return router


async def _run_connection(websocket: WebSocket, service: InferenceService) -> None:
    """Serve `websocket` until it finishes, disconnects or fails."""
    mailbox = Mailbox()
    try:
        # Receiving continues during processing, so that frames are dropped here and do not queue in the socket.
        async with asyncio.TaskGroup() as tasks:
            receiver = tasks.create_task(_receive_messages(websocket, mailbox))
            await _process_messages(websocket, mailbox, await _create_session(service))
            receiver.cancel()
    except* LipreadingError as errors:
        error = errors.exceptions[0]
        code = next((code for error_class, code in _ERROR_CODES.items() if isinstance(error, error_class)), "invalid")
        await websocket.send_json({"type": "error", "code": code, "error": str(error)})
        await websocket.close(status.WS_1008_POLICY_VIOLATION)
    else:
        await websocket.close()


async def _create_session(service: InferenceService) -> StreamSession:
    if service.stream_count > MAX_STREAM_COUNT:
        raise InfrastructureError(f"The server has reached its limit of {MAX_STREAM_COUNT} streams.")
    await service.ensure_landmark_model()
    if service.profile:
        return await run_on_listener_thread(PhraseSession, service, service.profile)
    return await run_on_listener_thread(WordSession, service)


async def _receive_messages(websocket: WebSocket, mailbox: Mailbox) -> None:
    while True:
        message = await websocket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect(message["code"])
        mailbox.put(message["bytes"] if message.get("text") is None else message["text"])


async def _process_messages(websocket: WebSocket, mailbox: Mailbox, session: StreamSession) -> None:
    await websocket.send_json({"type": "ready"})
    while not session.is_finished:
        message = await mailbox.get()
        if isinstance(message, bytes):
            replies = await run_on_listener_thread(session.process_frame, message, mailbox.dropped_frame_count)
        else:
            replies = await run_on_listener_thread(session.run_command, message)
        for reply in replies:
            await websocket.send_json(reply)
