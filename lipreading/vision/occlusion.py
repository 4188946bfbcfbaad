"""Detects a mouth that is occluded, for example by a caption, a microphone, a mask or a hand.

Landmark models predict lips even on an occluder. The mouth region is therefore compared with the cheeks of the same
face, which makes the checks invariant to skin tone and lighting. Each threshold passes nearly all of several hundred
real faces.
"""

import cmath

import cv2
import numpy as np

from lipreading.media.frame import Frame, Image
from lipreading.vision.face_patch import (
    LOWER_FACE_REGION,
    MOUTH_REGION,
    PATCH_HEIGHT,
    PATCH_WIDTH,
    compute_correlation,
    extract_face_patch,
)
from lipreading.vision.geometry import SimilarityTransform

# Regions of a face patch.
_CHEEK_REGION = np.s_[19:27, 8:28]
_LIP_REGION = np.s_[35:42, 13:23]
_PERIORAL_REGION = np.s_[32:43, 8:28]
_UPPER_FACE_REGION = np.s_[6:27, 8:28]  # The skin reference where a mask may cover the cheeks.
_CHIN_REGION = np.s_[41:47, 8:28]
_NOSE_TO_CHIN_ROWS = np.s_[30:47]
_LIP_LINE_ROWS = np.s_[3:10]  # Relative to _NOSE_TO_CHIN_ROWS.
_LIP_LINE_COLUMNS = [14, 17, 21]
_INNER_MOUTH_REGION = np.s_[33:44, 12:24]
_BESIDE_MOUTH_REGIONS = (np.s_[31:46, 3:8], np.s_[31:46, 28:33])
_AROUND_LIPS_MASK = np.zeros((PATCH_HEIGHT, PATCH_WIDTH), bool)
_AROUND_LIPS_MASK[np.r_[30:33, 45:48], 11:25] = True
_AROUND_LIPS_MASK[33:45, np.r_[5:8, 28:31]] = True

# Thresholds relative to the skin's brightness or redness.
_MIN_LIP_BRIGHTNESS = 0.4
_MAX_CHIN_BRIGHTNESS = 1.15  # Landmark models fit the lips to the upper edge of a white caption.
_MIN_LIP_LINE_CONTRAST = 0.05
_MAX_STROKE_CONTRAST = 0.16
_MIN_LIP_REDNESS = 0.72

# The hue of the lips relative to that of the skin, in radians. Positive is toward red.
_MIN_HUE_OFFSET = -0.35
_MAX_HUE_OFFSET = 0.65
_MAX_VERTICAL_EDGE_RATIO = 1.5  # Relative to horizontal edges.
_MAX_DIAGONAL_EDGE_RATIO = 0.4  # Stripes at 45 degrees have a ratio of 1.
_MIN_SKIN_CR = 6  # With less chroma, the skin is no reference for the color of the lips.

# The gaps between fingers resemble the lip line, but they continue past the corners of the mouth.
_MAX_SIDE_LINE_RATIO = 0.8  # The strength of horizontal lines beside the mouth, relative to those in it.
_MAX_SIDE_LINE_RATIO_WITHOUT_LIP_HUE = 0.4
_MIN_LIP_HUE_CONTRAST = 0.07  # In radians, relative to the skin around the lips. A hand has one hue.

# Thresholds on the correlation of the lower face.
_MIN_CORRELATION_TO_SKIP_CHECKS = 0.85  # With the reference patch.
_MIN_CORRELATION_TO_OVERRIDE_CHECKS = 0.7  # With the reference patch.
_MIN_CONSECUTIVE_CORRELATION = 0.35  # With the last visible patch. Speech alone stays far above it.
_DISCONTINUITY_TIMEOUT_FRAMES = 12


class OcclusionDetector:
    """Classifies the mouth of one tracked face as visible or occluded, frame by frame."""

    def __init__(self) -> None:
        self._reference_patch: Image | None = None  # The last patch that passed the shape and color checks.
        self._last_visible_patch: Image | None = None
        self._occluded_frame_count = 0

    def update_visibility(self, frame: Frame, pose: SimilarityTransform, patch: Image) -> bool:
        """Process the next `frame`, whose face `patch` was extracted at `pose`. Return whether the mouth is visible."""
        is_visible = pose.is_mouth_in_bounds(frame.gray) and self._classify_patch(frame, pose, patch)
        if is_visible:
            self._last_visible_patch = patch
            self._occluded_frame_count = 0
        else:
            self._occluded_frame_count += 1
        return is_visible

    def matches_reference(self, patch: Image) -> bool:
        """Return whether `patch` is similar enough to the reference patch to override a failed check."""
        if self._reference_patch is None:
            return False
        # A microphone does not change the face contour, so the mouth region must also match by itself.
        correlation = min(
            compute_correlation(patch[region], self._reference_patch[region])
            for region in (LOWER_FACE_REGION, MOUTH_REGION)
        )
        return correlation >= _MIN_CORRELATION_TO_OVERRIDE_CHECKS

    def merge_reference(self, other: OcclusionDetector) -> None:
        """Take the reference patch of `other`, if this detector has none."""
        if self._reference_patch is None:
            self._reference_patch = other._reference_patch

    def _classify_patch(self, frame: Frame, pose: SimilarityTransform, patch: Image) -> bool:
        if _compare_lower_faces(patch, self._reference_patch) >= _MIN_CORRELATION_TO_SKIP_CHECKS:
            return True
        was_recently_visible = (
            self._last_visible_patch is not None and self._occluded_frame_count < _DISCONTINUITY_TIMEOUT_FRAMES
        )
        if (
            was_recently_visible
            and _compare_lower_faces(patch, self._last_visible_patch) < _MIN_CONSECUTIVE_CORRELATION
        ):
            return False
        if _is_mouth(frame, pose, patch):
            self._reference_patch = patch
            return True
        return self.matches_reference(patch)


def _is_mouth(frame: Frame, pose: SimilarityTransform, patch: Image) -> bool:
    if not _has_mouth_shape(patch):
        return False
    chroma = _extract_chroma_patches(frame, pose)
    if chroma is None:
        return _compute_side_line_ratio(patch) < _MAX_SIDE_LINE_RATIO
    return _has_mouth_color(*chroma) and (
        _compute_side_line_ratio(patch) < _MAX_SIDE_LINE_RATIO_WITHOUT_LIP_HUE
        or _compute_lip_hue_contrast(*chroma) > _MIN_LIP_HUE_CONTRAST
    )


def _has_mouth_shape(patch: Image) -> bool:
    skin_brightness = _compute_quantile(patch[_CHEEK_REGION], 0.5) + 5
    dx = cv2.Sobel(patch, -1, 1, 0, ksize=3)[_PERIORAL_REGION].ravel()
    dy = cv2.Sobel(patch, -1, 0, 1, ksize=3)[_PERIORAL_REGION].ravel()
    dxx = cv2.Sobel(patch, -1, 2, 0, ksize=1)[_PERIORAL_REGION].ravel()
    profiles = cv2.blur(patch[_NOSE_TO_CHIN_ROWS], (5, 1))[:, _LIP_LINE_COLUMNS]
    envelope = np.minimum(np.maximum.accumulate(profiles), np.maximum.accumulate(profiles[::-1])[::-1])
    return bool(
        _compute_quantile(patch[_LIP_REGION], 0.8) > _MIN_LIP_BRIGHTNESS * skin_brightness
        and _compute_quantile(patch[_CHIN_REGION], 0.4)
        < _MAX_CHIN_BRIGHTNESS * _compute_quantile(patch[_UPPER_FACE_REGION], 0.75) + 5
        # An open or closed mouth is a local minimum of the vertical brightness profile.
        and _compute_quantile((envelope - profiles)[_LIP_LINE_ROWS].max(axis=0), 0.5)
        > _MIN_LIP_LINE_CONTRAST * skin_brightness
        # Its edges are mostly horizontal, unlike those of fingers or a microphone stand.
        and cv2.norm(dx, cv2.NORM_L1) < _MAX_VERTICAL_EDGE_RATIO * cv2.norm(dy, cv2.NORM_L1)
        and 2 * abs(dx @ dy) < _MAX_DIAGONAL_EDGE_RATIO * (dx @ dx + dy @ dy)
        # Text has thin vertical strokes of high contrast.
        and cv2.norm(dxx, cv2.NORM_L1) < _MAX_STROKE_CONTRAST * skin_brightness * dxx.size
    )


def _compute_side_line_ratio(patch: Image) -> float:
    line_strength = np.abs(cv2.Sobel(patch, -1, 0, 2, ksize=3))
    side_strength = max(cv2.mean(line_strength[region])[0] for region in _BESIDE_MOUTH_REGIONS)
    return side_strength / (cv2.mean(line_strength[_INNER_MOUTH_REGION])[0] + 1e-3)


def _extract_chroma_patches(frame: Frame, pose: SimilarityTransform) -> tuple[Image, Image] | None:
    """Return the Cr and Cb face patches of `frame`, centered on 0, or None if the skin has too little color."""
    if frame.chroma is None:
        return None
    # Chroma may be subsampled on both axes, or only horizontally.
    chroma_scale = (frame.chroma[0].shape[1] / frame.gray.shape[1], frame.chroma[0].shape[0] / frame.gray.shape[0])
    cr, cb = (extract_face_patch(plane, pose, image_scale=chroma_scale) - 128 for plane in frame.chroma)
    return None if _compute_skin_chroma(cr, cb).real < _MIN_SKIN_CR else (cr, cb)


def _compute_skin_chroma(cr: Image, cb: Image) -> complex:
    return complex(_compute_quantile(cr[_UPPER_FACE_REGION], 0.6), _compute_quantile(cb[_UPPER_FACE_REGION], 0.4))


def _compute_lip_chroma(cr: Image, cb: Image) -> complex:
    return complex(cv2.mean(cr[_LIP_REGION])[0], cv2.mean(cb[_LIP_REGION])[0])


def _has_mouth_color(cr: Image, cb: Image) -> bool:
    skin_chroma = _compute_skin_chroma(cr, cb)
    hue_offset = cmath.phase(_compute_lip_chroma(cr, cb) / skin_chroma)
    is_red = _compute_quantile(cr[_LIP_REGION], 0.8) > _MIN_LIP_REDNESS * skin_chroma.real
    return is_red and _MIN_HUE_OFFSET < hue_offset < _MAX_HUE_OFFSET


def _compute_lip_hue_contrast(cr: Image, cb: Image) -> float:
    surrounding_chroma = complex(*(_compute_quantile(plane[_AROUND_LIPS_MASK], 0.5) for plane in (cr, cb)))
    return cmath.phase(_compute_lip_chroma(cr, cb) * surrounding_chroma.conjugate())


def _compute_quantile(values: Image, fraction: float) -> float:
    """Return the quantile of `values` at `fraction` without interpolation, ten times faster than `np.quantile`."""
    return float(np.sort(values, axis=None)[int(fraction * values.size)])


def _compare_lower_faces(patch: Image, other_patch: Image | None) -> float:
    """Return the correlation of the lower face in two patches, or 0 if `other_patch` is None."""
    if other_patch is None:
        return 0.0
    return compute_correlation(patch[LOWER_FACE_REGION], other_patch[LOWER_FACE_REGION])
