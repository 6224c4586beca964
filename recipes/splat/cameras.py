"""A pinhole camera, and the constants of image formation that every renderer follows."""

from typing import NamedTuple, Self

import numpy as np

NEAR = 0.01  # a Gaussian whose centre is nearer is not drawn
BLUR = 0.3  # added to every covariance in the image, in pixels squared
MARGIN = 0.15  # beyond this share of the image outside it, a Gaussian is stretched no further by perspective
MIN_ALPHA, MAX_ALPHA = 1 / 255, 0.99
MIN_TRANSMITTANCE = 1e-4


class Camera(NamedTuple):
    """x points right, y down and z ahead. The first pixel's centre is at (0.5, 0.5)."""

    rotation: np.ndarray  # (3, 3), from the world to the camera
    position: np.ndarray  # (3,), in the world
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    def resized(self, width: int, height: int) -> Self:
        across, down = width / self.width, height / self.height
        return self._replace(
            fx=self.fx * across, cx=self.cx * across, width=width, fy=self.fy * down, cy=self.cy * down, height=height
        )

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pixels (..., 2) and depths of points (..., 3), and whether each is in the picture."""
        local = (points - self.position) @ self.rotation.T
        depths = local[..., 2]
        pixels = local[..., :2] / np.maximum(depths, 1e-12)[..., None] * (self.fx, self.fy) + (self.cx, self.cy)
        return pixels, depths, (depths > 0) & ((pixels >= 0) & (pixels < (self.width, self.height))).all(-1)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Directions in the world, (..., 3), that gain a depth of 1."""
        plane = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        return plane @ self.rotation[:2] + self.rotation[2]


def pixel_centres(width: int, height: int) -> np.ndarray:
    """(height, width, xy)."""
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5


def facing(ahead: np.ndarray, down: np.ndarray) -> np.ndarray:
    """The rotation of a camera that looks along `ahead`, as upright as it can be."""
    right = np.cross(down, ahead)
    rows = np.stack([right, np.cross(ahead, right), ahead])
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
