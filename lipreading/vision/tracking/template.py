"""Template matching on the rigid region of a face patch, which speech does not deform: the brows, eyes and nose."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lipreading.media.frame import Image
from lipreading.vision.face_patch import PATCH_CENTER, PATCH_HEIGHT, PATCH_SCALE, PATCH_WIDTH, extract_face_patch
from lipreading.vision.geometry import SimilarityTransform

_RIGID_ROW_COUNT = 29
_RIGID_CENTER = PATCH_CENTER + 1j * (_RIGID_ROW_COUNT - PATCH_HEIGHT) / 2 / PATCH_SCALE
_GRID_Y, _GRID_X = np.mgrid[:_RIGID_ROW_COUNT, :PATCH_WIDTH].astype(np.float32)
_GRID_X = _GRID_X - _GRID_X.mean()
_GRID_Y = _GRID_Y - _GRID_Y.mean()
# The weights emphasize the nose, which moves with the mouth under yaw and pitch. The brows and the contour do not.
_PIXEL_WEIGHTS = np.exp(-((_GRID_X / 11) ** 2) - ((_GRID_Y - 9) / 13) ** 2).ravel().astype(np.float64)
# The padding around a face patch, in patch pixels.
_REFINE_MARGIN = 2
_SEARCH_MARGIN = 16
_CONVERGENCE_TOLERANCE = 0.03  # In patch pixels.
_MAX_SCORE_TO_REFINE = 0.99  # Above this correlation, the residual is too small to estimate scale and roll.
_MAX_WARP_COUNT = 4
_MAX_ITERATION_COUNT = 6


class TemplateMatch(NamedTuple):
    score: float  # The correlation with the template.
    pose: SimilarityTransform
    patch: Image  # float32


class FaceTemplate:
    """Lucas-Kanade alignment to one face patch. All terms that depend only on the template are precomputed."""

    def __init__(self, patch: Image) -> None:
        pixels = patch[:_RIGID_ROW_COUNT]
        self._pixels = pixels
        dx = cv2.Sobel(pixels, -1, 1, 0, ksize=1, scale=1 / 2)
        dy = cv2.Sobel(pixels, -1, 0, 1, ksize=1, scale=1 / 2)
        # The derivative of each pixel with respect to brightness, gain, x, y, scale and roll.
        derivatives = [np.ones_like(dx), pixels, dx, dy, _GRID_X * dx + _GRID_Y * dy, _GRID_X * dy - _GRID_Y * dx]
        jacobian = np.array(derivatives, np.float64).reshape(len(derivatives), -1) * _PIXEL_WEIGHTS
        # np.linalg.inv would start the BLAS threads, which then busy-wait on every core.
        _, whitening = cv2.invert(np.linalg.cholesky(jacobian @ jacobian.T + 1e-3 * np.eye(len(derivatives))))
        # The basis is orthonormal: each row is one derivative, orthogonalized against those before it.
        self._basis = whitening @ jacobian
        self._parameter_matrix = np.ascontiguousarray(whitening.T)
        self._translation_matrix = np.ascontiguousarray(self._parameter_matrix[:4, :4])

    def refine_pose(self, image: Image, pose: SimilarityTransform) -> TemplateMatch:
        """Return the best match in `image` within a few patch pixels of `pose`."""
        for _ in range(_MAX_WARP_COUNT):
            match, next_pose = self._align_patch(extract_face_patch(image, pose, _REFINE_MARGIN), pose)
            if next_pose is None:
                break
            pose = next_pose
        return match

    def search_neighborhood(self, image: Image, pose: SimilarityTransform) -> TemplateMatch:
        """Return the best match in `image` within `_SEARCH_MARGIN` patch pixels of `pose`, by exhaustive search."""
        search_area = extract_face_patch(image, pose, _SEARCH_MARGIN)[: _RIGID_ROW_COUNT + 2 * _SEARCH_MARGIN]
        x, y = cv2.minMaxLoc(cv2.matchTemplate(search_area, self._pixels, cv2.TM_CCOEFF_NORMED))[3]
        return self.refine_pose(image, pose.translate(complex(x - _SEARCH_MARGIN, y - _SEARCH_MARGIN) / PATCH_SCALE))

    def _align_patch(
        self, padded_patch: Image, pose: SimilarityTransform
    ) -> tuple[TemplateMatch, SimilarityTransform | None]:
        """Return the best translation-only match in `padded_patch`, and the next pose to warp at.

        The next pose is None if another warp cannot improve the match.
        """
        center = complex(padded_patch.shape[1] - 1, padded_patch.shape[0] - 1) / 2
        shift = 0j
        for _ in range(_MAX_ITERATION_COUNT):
            position = center + shift
            patch = cv2.getRectSubPix(padded_patch, (PATCH_WIDTH, PATCH_HEIGHT), (position.real, position.imag))
            pixels = patch[:_RIGID_ROW_COUNT].ravel() * _PIXEL_WEIGHTS
            coefficients = self._basis @ pixels
            _, gain, x, y = (self._translation_matrix @ coefficients[:4]).tolist()
            if gain <= 0:
                return TemplateMatch(0.0, pose, patch), None
            step = -complex(x, y) / gain
            shift += step / max(abs(step), 1)
            if abs(step) < _CONVERGENCE_TOLERANCE or abs(shift) > _REFINE_MARGIN:
                break
        mean_energy, template_energy, *motion_energies = (coefficients * coefficients).tolist()
        total_energy = max(float(pixels @ pixels) - mean_energy, 1.0)
        match = TemplateMatch(math.sqrt(template_energy / total_energy), pose.translate(shift / PATCH_SCALE), patch)
        if abs(shift) > _REFINE_MARGIN:
            return match, match.pose if match.score > 0.5 else None
        # Scale and roll must explain much of the residual. That excludes a blink.
        scale_roll_energy = motion_energies[2] + motion_energies[3]
        residual_energy = total_energy - template_energy - sum(motion_energies)
        if not 0.5 < match.score < _MAX_SCORE_TO_REFINE or scale_roll_energy < 0.3 * residual_energy:
            return match, None
        _, gain, x, y, zoom, roll = (self._parameter_matrix @ coefficients).tolist()
        if gain <= 0 or math.hypot(zoom, roll) > 0.3 * gain:
            return match, None
        axis = pose.axis * (1 - complex(zoom, roll) / gain)
        rigid_center = match.pose.transform_point(_RIGID_CENTER - complex(x, y) / gain / PATCH_SCALE)
        return match, SimilarityTransform(rigid_center - axis * _RIGID_CENTER, axis)
