"""`/health` and `/v1/predict`."""

import asyncio
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, File, Form, Response, UploadFile

from lipreading.errors import Rejected
from lipreading.serving.responses import AsciiJSONResponse, Health, VideoPrediction
from lipreading.serving.service import InferenceService


def create_inference_router(service: InferenceService) -> APIRouter:
    router = APIRouter(tags=["Inference"])
    package_version = version("lipreading")

    @router.get("/health", summary="Describe the server and its model")
    def get_health() -> Health:
        metadata = service.get_model().metadata
        return Health(
            status="ok",
            version=package_version,
            kind=service.kind,
            words=[] if service.kind == "sentences" else list(metadata.words),
            cube=metadata.cube.to_json(),
            max_upload_bytes=service.config.max_upload_bytes,
        )

    @router.post(
        "/v1/predict",
        summary="Predict the word, phrase or sentence in a video",
        response_model=VideoPrediction,
        max_body_size=service.config.max_upload_bytes,
        form_limits={"max_files": 1, "max_fields": 8, "max_part_size": 1024},
    )
    async def predict_video(
        video: Annotated[UploadFile, File(description="A video file.")],
        at: Annotated[
            float | None, Form(ge=0, allow_inf_nan=False, description="The word's midpoint in seconds.")
        ] = None,
        duration: Annotated[
            float | None, Form(ge=0, allow_inf_nan=False, description="The word's duration in seconds.")
        ] = None,
        top: Annotated[int, Form(ge=1, description="The number of words to return.")] = 5,
    ) -> Response:
        """Return one entry of `videos` in `lipreading predict --json`. A rejected video has `path` and `error`."""
        # The client's file name is never part of a path.
        with tempfile.NamedTemporaryFile(prefix="lipreading-upload-") as file:
            await asyncio.to_thread(shutil.copyfileobj, video.file, file)
            file.flush()
            try:
                result = await service.predict(Path(file.name), at, duration)
            except Rejected as rejection:
                return AsciiJSONResponse({"path": video.filename, "error": str(rejection)}, 422)
        return AsciiJSONResponse({"path": video.filename, **result.to_json(top)})

    return router
