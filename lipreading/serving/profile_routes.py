"""The routes that read and edit a profile. Each change is on disk when its response is sent."""

import tempfile
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Body, File, UploadFile
from starlette.background import BackgroundTask
from starlette.responses import StreamingResponse

from lipreading.enrollment.profile import Profile
from lipreading.serving.config import MAX_ARCHIVE_BYTES
from lipreading.serving.recordings import RecordingStore
from lipreading.serving.responses import AddedExample, FrameStripResponse, LoadedArchive, Phrase, ProfileContent

_CHUNK_BYTES = 2**20

type Json = dict[str, Any]


class _ZipResponse(StreamingResponse):
    media_type = "application/zip"


def create_profile_router(profile: Profile, recordings: RecordingStore) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Profile"])

    @router.get("/profile", response_model=ProfileContent)
    def list_phrases() -> Json:
        return {
            "phrases": [phrase.to_json() for phrase in profile.list_phrases()],
            "similar": [pair.to_json() for pair in profile.find_similar_phrases()],
        }

    @router.get("/profile/archive", response_class=_ZipResponse)
    def save_archive() -> _ZipResponse:
        """Return the profile as one file."""
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it is closed after the response)
        profile.save_archive(file)
        headers = {"Content-Disposition": 'attachment; filename="phrases.zip"', "Content-Length": str(file.tell())}
        file.seek(0)
        chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
        return _ZipResponse(chunks, headers=headers, background=BackgroundTask(file.close))

    @router.post("/profile/archive", max_body_size=MAX_ARCHIVE_BYTES, form_limits={"max_files": 1, "max_fields": 0})
    def load_archive(archive: Annotated[UploadFile, File(description="A saved profile.")]) -> LoadedArchive:
        """Merge a saved profile into this one. Nothing is removed."""
        return LoadedArchive(added=profile.load_archive(archive.file))

    @router.get("/recordings/{recording_id}/frames", response_class=FrameStripResponse)
    def read_recording_frames(recording_id: str) -> FrameStripResponse:
        """Return the mouth ROIs of a recording at 25 fps, stacked from top to bottom."""
        return FrameStripResponse(recordings.get_cube(recording_id).pixels)

    @router.post("/examples", response_model=AddedExample, status_code=201)
    def add_example(
        text: Annotated[str, Body(description="The phrase, which is created if it does not exist.")],
        recording: Annotated[str, Body(description="An id from a message of /v1/stream.")],
    ) -> Json:
        """Store a recording or an utterance as an example of a phrase."""
        phrase, example = profile.add_example(text, recordings.get_cube(recording))
        return {"phrase": phrase.to_json(), "example": example.to_json()}

    @router.get("/examples/{example_id}/frames", response_class=FrameStripResponse)
    def read_example_frames(example_id: str) -> FrameStripResponse:
        """Return the mouth ROIs of an example at 25 fps, stacked from top to bottom."""
        return FrameStripResponse(profile.read_crops(example_id))

    @router.delete("/examples/{example_id}", status_code=204)
    def delete_example(example_id: str) -> None:
        profile.delete_example(example_id)

    @router.post("/examples/{example_id}/restore", status_code=204)
    def restore_example(example_id: str) -> None:
        """Undo a deletion. That is possible until the server restarts."""
        profile.restore_example(example_id)

    @router.patch("/phrases/{phrase_id}", response_model=Phrase)
    def rename_phrase(phrase_id: str, text: Annotated[str, Body(embed=True, description="The new text.")]) -> Json:
        return profile.rename_phrase(phrase_id, text).to_json()

    @router.delete("/phrases/{phrase_id}", status_code=204)
    def delete_phrase(phrase_id: str) -> None:
        profile.delete_phrase(phrase_id)

    @router.post("/phrases/{phrase_id}/restore", status_code=204)
    def restore_phrase(phrase_id: str) -> None:
        """Undo a deletion. That is possible until the server restarts."""
        profile.restore_phrase(phrase_id)

    return router
