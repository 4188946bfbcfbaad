"""Measures how often an occluded mouth is rejected, and how often a mouth with an object below it is accepted.

Synthetic occluders are drawn over windows of every GRID speaker and talk. Like real ones, they are static in the frame.

    python -m benchmarks.occlusion DATA [--faces mediapipe] [--seed 0] [--sheet sheet.png]
"""

import argparse
import string
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from lipreading.api import CubeSettings, Rejected, cube_from_frames
from lipreading.cli.output import print_table
from lipreading.config import FACE_MODELS, FPS
from lipreading.media.video_reader import VideoReader
from lipreading.vision.geometry import SimilarityTransform
from lipreading.vision.landmarks.download import find_landmark_model
from lipreading.vision.landmarks.registry import load_landmarker
from lipreading.vision.tracking.multi_face_tracker import MultiFaceTracker

BELOW_CHIN_OFFSET = 1.15j  # In face coordinates.
_WINDOW_FRAME_COUNT = 11
_CENTER_INDEX = _WINDOW_FRAME_COUNT // 2
_SHEET_COLUMN_COUNT = 16

type Overlay = tuple[np.ndarray, np.ndarray]  # RGB, and alpha from 0 to 1.
type Occluder = Callable[[np.ndarray, SimilarityTransform, np.random.Generator], Overlay]


def draw_microphone(
    frame: np.ndarray, pose: SimilarityTransform, rng: np.random.Generator, level_range: tuple[int, int], max_tint: int
) -> Overlay:
    alpha = np.zeros(frame.shape[:2], np.float32)
    radius = abs(pose.axis) * rng.uniform(0.45, 0.65)
    cv2.circle(alpha, _to_pixel(pose, 0), round(radius), (1,), -1)
    cv2.line(alpha, _to_pixel(pose, 0), _to_pixel(pose, rng.normal() + 4j), (1,), round(radius))
    y, x = np.indices(alpha.shape)
    shading = np.clip(1.2 - 0.5 * abs(x + 1j * y - pose.transform_point(-0.1 - 0.2j)) / radius, 0.4, 2)
    color = rng.uniform(*level_range) + rng.uniform(-max_tint, max_tint, 3)
    return color * (shading + rng.normal(0, 0.12, shading.shape))[..., None], alpha


def draw_caption(
    frame: np.ndarray,
    pose: SimilarityTransform,
    rng: np.random.Generator,
    background_level: int,
    background_alpha: float,
) -> Overlay:
    eye_distance = abs(pose.axis)
    _, y = _to_pixel(pose, 0)
    half_height = round(eye_distance * rng.uniform(0.3, 0.55))
    font_scale = eye_distance * rng.uniform(0.012, 0.022)
    rgb = np.full_like(frame, background_level)
    alpha = np.zeros(frame.shape[:2], np.uint8)
    alpha[y - half_height : y + half_height] = 255 * background_alpha
    text = "".join(rng.choice(list(string.ascii_lowercase + "   "), 80))
    origin = (0, round(y + 8 * font_scale))
    text_color = (255 - background_level,) * 3
    cv2.putText(alpha, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, (255,), round(2 + 5 * font_scale))
    cv2.putText(rgb, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, text_color, round(2.5 * font_scale))
    return rgb, alpha / 255


def draw_face_mask(frame: np.ndarray, pose: SimilarityTransform, rng: np.random.Generator) -> Overlay:
    color = np.array([(170, 205, 235), (235, 235, 235), (30, 30, 30)][rng.integers(3)])
    shading: np.ndarray = 1 + 0.05 * np.sin(np.indices(frame.shape[:2])[0] * 24 / abs(pose.axis))
    return color * shading[..., None], _draw_ellipse(frame, pose, 0.95, 0.7)


def draw_hand(frame: np.ndarray, pose: SimilarityTransform, rng: np.random.Generator) -> Overlay:
    skin_color = pose.warp_patch(frame, -0.5 - 0.6j, 20, (4, 4)).mean(axis=(0, 1)) * rng.uniform(0.85, 1.15)
    y, x = np.indices(frame.shape[:2])
    finger_phase: np.ndarray = ((x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi))).real * 3 / abs(pose.axis)
    shading = 0.65 + 0.4 * np.abs(np.sin(np.pi * finger_phase)) ** 0.5
    return skin_color * shading[..., None], _draw_ellipse(frame, pose, 0.9, 0.6)


def draw_fingers(frame: np.ndarray, pose: SimilarityTransform, rng: np.random.Generator) -> Overlay:
    """Draw four shaded fingers and a palm, at any angle, in the color of the face and with noise as texture."""
    eye_distance = abs(pose.axis)
    skin_color = pose.warp_patch(frame, -0.5 - 0.6j, 20, (4, 4)).mean(axis=(0, 1))
    skin_color *= rng.uniform(0.85, 1.15) * rng.uniform(0.97, 1.03, 3)
    y, x = np.indices(frame.shape[:2])
    # Most people cover their mouth with fingers that are nearly horizontal.
    direction = rng.choice([-1, 1]) * np.exp(1j * rng.normal(0, 0.45))
    points = (x + 1j * y - pose.transform_point(0.12j)) / pose.axis / direction + complex(*rng.normal(0, 0.07, 2))
    radius = rng.uniform(0.14, 0.17)
    # The squared height of each finger's surface, relative to its radius. The fingers point along the real axis.
    surfaces = [
        1 - (np.maximum(points.real - tip, 0) ** 2 + (points.imag - 1.9 * radius * row) ** 2) / radius**2
        for row, tip in zip(
            (-1.5, -0.5, 0.5, 1.5), rng.uniform(0.6, 0.9) + np.array([0, 0.15, 0.1, -0.15]), strict=True
        )
    ]
    surface = np.max(surfaces, axis=0)
    alpha = (surface > 0).astype(np.float32)
    palm_weight = np.clip((-0.55 - points.real) / 0.3, 0, 1) * (abs(points.imag) < 3.3 * radius)
    depth = (1 - np.sqrt(np.clip(surface, 0, 1))) * (1 - palm_weight)
    # Light that scatters in skin makes the creases redder, like lips.
    shading = 1 - depth[..., None] * rng.uniform(0.3, 0.8) * np.array([0.85, 1, 1])
    noise = cv2.GaussianBlur(rng.normal(0, 1, alpha.shape), (0, 0), 0.06 * eye_distance)
    lighting = 1 + 0.04 * noise / noise.std() + rng.normal(0, 0.1) * points.imag
    return skin_color * shading * lighting[..., None], alpha


def _draw_ellipse(frame: np.ndarray, pose: SimilarityTransform, radius_x: float, radius_y: float) -> np.ndarray:
    """Return the alpha mask of an ellipse over the mouth. The radii are in interocular distances."""
    radii = (round(radius_x * abs(pose.axis)), round(radius_y * abs(pose.axis)))
    return cv2.ellipse(np.zeros(frame.shape[:2], np.float32), _to_pixel(pose, 0.1j), radii, 0, 0, 360, (1,), -1)


def _to_pixel(pose: SimilarityTransform, point: complex) -> tuple[int, int]:
    pixel = pose.transform_point(point)
    return round(pixel.real), round(pixel.imag)


OCCLUDERS: dict[str, Occluder] = {
    "black microphone": partial(draw_microphone, level_range=(15, 60), max_tint=0),
    "gray microphone": partial(draw_microphone, level_range=(90, 200), max_tint=0),
    "colored microphone": partial(draw_microphone, level_range=(100, 155), max_tint=100),
    "caption on black": partial(draw_caption, background_level=0, background_alpha=1),
    "caption on white": partial(draw_caption, background_level=245, background_alpha=1),
    "caption, translucent": partial(draw_caption, background_level=0, background_alpha=0.6),
    "caption, text only": partial(draw_caption, background_level=0, background_alpha=0),
    "mask": draw_face_mask,
    "hand": draw_hand,
    "fingers": draw_fingers,
}


def overlay_occluder(
    frames: list[np.ndarray], occluder: Occluder, pose: SimilarityTransform, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the RGB `frames` with `occluder` composited near the origin of `pose`."""
    rgb, alpha = occluder(frames[0], pose.translate(complex(*rng.normal(0, 0.04, 2))), rng)
    alpha = alpha.astype(np.float32)
    premultiplied = cv2.GaussianBlur((np.clip(rgb, 0, 255) * alpha[..., None]).astype(np.uint8), (3, 3), 0)
    transparency = cv2.cvtColor(1 - cv2.GaussianBlur(alpha, (3, 3), 0), cv2.COLOR_GRAY2RGB)
    return [cv2.add(cv2.multiply(frame, transparency, dtype=cv2.CV_8U), premultiplied) for frame in frames]


def sample_windows(
    data_directory: Path, windows_per_speaker: int, rng: np.random.Generator
) -> Iterator[tuple[list[np.ndarray], SimilarityTransform]]:
    """Yield random windows of RGB frames, each with the face pose of its center frame."""
    speaker_videos = [sorted(directory.glob("*.mp4")) for directory in sorted((data_directory / "grid").glob("s*/"))]
    speaker_videos += [[talk] for talk in sorted((data_directory / "talks").glob("*.mp4"))]
    for videos in speaker_videos:
        for _ in range(windows_per_speaker):
            with videos[rng.integers(len(videos))].open("rb") as file, VideoReader(file) as reader:
                frames = reader.read_frames(int(rng.integers(20, 50)), _WINDOW_FRAME_COUNT)
                tracker = MultiFaceTracker(load_landmarker("dlib", find_landmark_model()), 0)
                tracker.add_frame(frames[_CENTER_INDEX])
                if tracker.face_trackers:
                    rgb_frames = [cv2.cvtColor(frame.to_bgr(), cv2.COLOR_BGR2RGB) for frame in frames]
                    yield rgb_frames, tracker.face_trackers[0].observations[0].pose


def is_classified_correctly(frames: list[np.ndarray], is_occluded: bool, settings: CubeSettings) -> bool:
    """Return whether `frames` are rejected if `is_occluded`, and otherwise accepted without filled frames."""
    try:
        cube = cube_from_frames(frames, FPS, _CENTER_INDEX / FPS, settings)
    except Rejected:
        return is_occluded
    return not is_occluded and cube.filled_frames == 0


def save_contact_sheet(patches: list[np.ndarray], path: str) -> None:
    padding = [np.zeros_like(patches[0])] * (-len(patches) % _SHEET_COLUMN_COUNT)
    grid = np.reshape(patches + padding, (-1, _SHEET_COLUMN_COUNT, *patches[0].shape))
    cv2.imwrite(path, np.vstack([np.hstack(row) for row in grid])[..., ::-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--faces", default="dlib", choices=FACE_MODELS)
    parser.add_argument("--window-count", type=int, default=3, help="windows per speaker")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sheet", help="the output path of an image of the misclassified windows")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    settings = CubeSettings(faces=options.faces)
    windows = list(sample_windows(options.data, options.window_count, rng))
    rows = []
    misclassified_patches = []
    for name, occluder in OCCLUDERS.items():
        row = [name]
        for offset in (0, BELOW_CHIN_OFFSET):
            correct_count = 0
            for frames, pose in windows:
                composited = overlay_occluder(frames, occluder, pose.translate(offset), rng)
                if is_classified_correctly(composited, is_occluded=offset == 0, settings=settings):
                    correct_count += 1
                else:
                    misclassified_patches.append(pose.warp_patch(composited[_CENTER_INDEX], -0.3j, 30, (100, 80)))
            row.append(f"{correct_count} of {len(windows)}")
        rows.append(row)
    print_table(["occluder", "over the mouth: rejected", "below the chin: accepted without gaps"], rows)
    if options.sheet and misclassified_patches:
        save_contact_sheet(misclassified_patches, options.sheet)


if __name__ == "__main__":
    main()
