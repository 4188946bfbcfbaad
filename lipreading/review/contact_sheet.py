"""Renders rows of frames as a captioned image or as an animation."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from lipreading.config import FPS
from lipreading.storage.arguments import parse_output_file
from lipreading.storage.location import Location

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
_DPI = 100
_MAX_FRAMES_PER_ROW = 15
_ANIMATION_SLOWDOWN = 3

# Layout, in pixels.
_GAP = 3
_MIN_ROW_HEIGHT = 52
_MIN_IMAGE_WIDTH = 400
_CAPTION_WIDTH = 230
_CAPTION_LEFT_MARGIN = 6
_CAPTION_TOP_MARGIN = 2
_TITLE_LINE_HEIGHT = 17
_DETAIL_LINE_HEIGHT = 12

# Text, in points.
_TITLE_FONT_SIZE = 10
_DETAIL_FONT_SIZE = 7
_MAX_CAPTION_POINTS = 270  # A line fits in the caption if its length times its font size is at most this value.


@dataclass(frozen=True)
class ContactSheetRow:
    title: str
    details: Sequence[str]
    frames: Sequence[np.ndarray] | np.ndarray  # Grayscale frames of equal size. There may be none.


def tile_frames(frames: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Return evenly spaced `frames` as one horizontal image, separated by white gaps."""
    indices = np.unique(np.linspace(0, len(frames) - 1, _MAX_FRAMES_PER_ROW).round().astype(int))
    padded_frames = [np.pad(frames[index], ((0, 0), (0, _GAP)), constant_values=255) for index in indices]
    return np.hstack(padded_frames)[:, :-_GAP]


def write_contact_sheet(rows: list[ContactSheetRow], output_file: Location) -> None:
    images = [tile_frames(row.frames) if len(row.frames) else np.empty((0, 0)) for row in rows]
    row_heights = [max(len(image), _MIN_ROW_HEIGHT) + 2 * _GAP for image in images]
    width = _CAPTION_WIDTH + max(_MIN_IMAGE_WIDTH, *(image.shape[1] for image in images)) + _GAP
    height = sum(row_heights)
    figure = Figure((width / _DPI, height / _DPI), _DPI)
    top = height - _GAP  # Matplotlib's origin is at the bottom left.
    for row, image, row_height in zip(rows, images, row_heights, strict=True):
        if image.size:
            figure.figimage(image, _CAPTION_WIDTH, top - len(image), cmap="gray", vmin=0, vmax=255)
        _draw_caption(figure, row, top, figure_size=(width, height))
        top -= row_height
    save_figure(figure, output_file)


def write_animation(rows: list[ContactSheetRow], output_file: Location) -> None:
    """Write `rows`, stacked vertically, as a looping slow-motion GIF. A shorter row repeats its last frame."""
    frame_indices = range(max(len(row.frames) for row in rows))
    padded_rows = [np.take(row.frames, frame_indices, axis=0, mode="clip") for row in rows]
    first_frame, *other_frames = (Image.fromarray(frame) for frame in np.concatenate(padded_rows, axis=1))
    frame_duration_ms = _ANIMATION_SLOWDOWN * 1000 // FPS
    with output_file.write_atomically() as temp_path:
        first_frame.save(temp_path, save_all=True, append_images=other_frames, duration=frame_duration_ms, loop=0)


def parse_image_path(path: str, option: str, *extra_suffixes: str) -> Location:
    """Return `path` as a writable image file. `option` is its name in error messages."""
    return parse_output_file(path, option, (*_IMAGE_SUFFIXES, *extra_suffixes))


def save_figure(figure: Figure, output_file: Location) -> None:
    with warnings.catch_warnings(), output_file.write_atomically() as temp_path:
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Labels can be in a script that the font lacks.
        figure.savefig(temp_path)


def _draw_caption(figure: Figure, row: ContactSheetRow, top: int, figure_size: tuple[int, int]) -> None:
    width, height = figure_size
    lines = [(row.title, _TITLE_FONT_SIZE, "bold", _TITLE_LINE_HEIGHT)]
    lines += [(detail, _DETAIL_FONT_SIZE, "normal", _DETAIL_LINE_HEIGHT) for detail in row.details]
    x = _CAPTION_LEFT_MARGIN
    y = top - _CAPTION_TOP_MARGIN
    for text, font_size, font_weight, line_height in lines:
        if len(row.frames):  # Without frames, the caption can use the whole row.
            text = _truncate_middle(text, _MAX_CAPTION_POINTS // font_size)
        figure.text(x / width, y / height, text, size=font_size, weight=font_weight, va="top", parse_math=False)
        y -= line_height


def _truncate_middle(text: str, max_length: int) -> str:
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 3]}…{text[1 - 2 * max_length // 3 :]}"
