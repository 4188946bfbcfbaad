"""Measures lip motion, discounting sensor noise, lighting changes and head motion.

All values are RMS brightness changes relative to the contrast of the face. Motion is the deviation from the temporal
mean. Speed is the central difference, so n frames yield n - 2 speeds.
"""

import cv2
import numpy as np

from lipreading.media.frame import Image
from lipreading.vision.face_patch import MIDFACE_REGION, MOUTH_REGION

_MAX_BLANK_CONTRAST = 0.6  # After normalization. It equals a standard deviation of 1.5 gray levels.


def compute_lip_motion(face_patches: list[Image]) -> float:
    patches = _normalize_images(face_patches)
    return float(_compute_excess_mouth_rms(patches - patches.mean(axis=0)).mean())


def compute_lip_speeds(face_patches: list[Image]) -> np.ndarray:
    patches = _normalize_images(face_patches)
    return _compute_excess_mouth_rms(patches[2:] - patches[:-2])


def downsample_roi(roi: Image) -> Image:
    """Return `roi` at the resolution that `compute_roi_motion` and `compute_roi_speeds` expect."""
    return cv2.resize(roi, (30, 18), interpolation=cv2.INTER_AREA)


def compute_roi_motion(downsampled_rois: list[Image]) -> float:
    """Return the motion in `downsampled_rois`, which show only a mouth and have no rigid region as a baseline."""
    rois = _normalize_images(downsampled_rois)
    return float(_compute_rms(rois - rois.mean(axis=0)).mean())


def compute_roi_speeds(downsampled_rois: list[Image]) -> np.ndarray:
    """Return the speed at each interior frame of `downsampled_rois`, or 0 where a neighboring frame is blank."""
    rois = _normalize_images(downsampled_rois)
    # Cameras often start with blank frames, and the transition from one is larger than any speech motion.
    has_content = _compute_rms(rois) > _MAX_BLANK_CONTRAST
    return np.where(has_content[2:] & has_content[:-2], _compute_rms(rois[2:] - rois[:-2]), 0)


def _normalize_images(images: list[Image]) -> np.ndarray:
    """Stack and blur `images`, and normalize the brightness and contrast of each."""
    stack = np.array(images, np.float32)
    for image in stack:
        cv2.GaussianBlur(image, (3, 3), 0, dst=image)
    stack -= stack.mean(axis=(1, 2), keepdims=True)
    stack /= _compute_rms(stack)[:, None, None] + 1.0
    return stack


def _compute_rms(stack: np.ndarray) -> np.ndarray:
    """Return the root mean square of each image in `stack`."""
    rms: np.ndarray = np.sqrt(np.einsum("nyx,nyx->n", stack, stack) / (stack.shape[1] * stack.shape[2]))
    return rms


def _compute_excess_mouth_rms(differences: np.ndarray) -> np.ndarray:
    """Return by how much the mouth's RMS exceeds that of the midface, for each face patch in `differences`."""
    # The eyes are excluded from the baseline, so a blink does not affect the result.
    mouth_rms = _compute_rms(differences[:, *MOUTH_REGION])
    excess: np.ndarray = np.maximum(mouth_rms - _compute_rms(differences[:, *MIDFACE_REGION]), 0)
    return excess
