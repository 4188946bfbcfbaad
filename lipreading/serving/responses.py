"""Response classes, and the models that describe the JSON responses in the OpenAPI document."""

import json
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import BaseModel, Field
from starlette.responses import JSONResponse, Response


class AsciiJSONResponse(JSONResponse):
    """Serializes like `--json`. Unlike UTF-8, that can represent the lone surrogates of an undecodable file name."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


class FrameStripResponse(Response):
    """A PNG image of grayscale frames, stacked from top to bottom."""

    media_type = "image/png"

    def render(self, content: np.ndarray) -> bytes:
        return cv2.imencode(".png", np.concatenate(content))[1].tobytes()


class Error(BaseModel):
    error: str


class Health(BaseModel):
    status: Literal["ok"]
    version: str
    kind: Literal["profile", "words", "sentences"]
    words: list[str] = Field(description="The phrases of a profile, or the words of a word model.")
    cube: dict[str, Any] = Field(description="The cube settings of the model.")
    max_upload_bytes: int


class Word(BaseModel):
    word: str
    probability: float
    start: float | None = Field(None, description="Only in a transcript, like `end` and `time`.")
    end: float | None = None
    time: float | None = None


class VideoPrediction(BaseModel):
    path: str = Field(description="The file name of the upload.")
    words: list[Word] = Field(description="The best words or phrases, or the words of a transcript.")
    sure: bool
    doubt: str | None = Field(description="The reason for abstaining.")
    time: float | None = Field(None, description="The center of the window in seconds. A transcript has none.")
    text: str | None = Field(None, description="The transcript of a sentence model.")


class Example(BaseModel):
    id: str
    frames: int
    duration: float
    source: str | None


class Phrase(BaseModel):
    id: str
    text: str
    examples: list[Example]


class SimilarPhrases(BaseModel):
    phrases: list[str]
    ids: list[str]
    similarity: float


class ProfileContent(BaseModel):
    phrases: list[Phrase]
    similar: list[SimilarPhrases] = Field(description="The pairs of phrases that are easily confused.")


class AddedExample(BaseModel):
    phrase: Phrase
    example: Example


class LoadedArchive(BaseModel):
    added: int = Field(description="The number of examples that the profile did not have.")
