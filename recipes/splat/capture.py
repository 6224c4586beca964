"""Photos with their cameras and points, in coordinates where the scene is about 1 away from the cameras."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from launcher import to_device

from .cameras import Camera

CAMERAS_FOR_DEPTH, POINTS_FOR_DEPTH = 32, 10_000
DEPTH_PER_BASELINE = 4.0  # a guess, for cameras without points that all look one way


class View(NamedTuple):
    camera: Camera
    photo: Tensor  # (height, width, RGBA), from 0 to 1


@dataclass(frozen=True, eq=False)
class Capture:
    name: str
    cameras: list[Camera]
    photos: list[np.ndarray]  # (height, width, RGBA) bytes, the colour multiplied by the alpha
    points: np.ndarray  # (points, 3)
    colours: np.ndarray  # (points, 3), from 0 to 1
    context: list[int]  # the views that a fit may see
    held_out: list[int]
    split_by: Literal["us", "files", "index"] = "us"
    photo_names: list[str] = field(default_factory=list)
    folder: Path | None = None  # None for a procedural scene
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))  # in the capture's own coordinates
    unit: float = 1.0

    @cached_property
    def bytes(self) -> int:
        return sum(array.nbytes for array in (*self.photos, self.points, self.colours))

    @cached_property
    def is_transparent(self) -> bool:
        return any(photo[..., 3].min() < 255 for photo in self.photos)

    @property
    def pixels(self) -> float:
        """Of a typical photo."""
        return float(np.median([camera.width * camera.height for camera in self.cameras]))

    def view(self, index: int, device: torch.device) -> View:
        return View(self.cameras[index], to_device(torch.from_numpy(self.photos[index]), device) / 255)

    def positions(self, views: list[int]) -> np.ndarray:
        return np.stack([self.cameras[view].position for view in views])

    def normalized(self) -> Self:
        """Moved and scaled but not turned, so harmonics keep their meaning. Map coordinates would not fit float32."""
        origin, unit = _around_points(self.cameras, self.points) or _where_cameras_look(self.cameras)
        cameras = [camera._replace(position=(camera.position - origin) / unit) for camera in self.cameras]
        return replace(self, cameras=cameras, points=(self.points - origin) / unit, origin=origin, unit=unit)


def split_evenly(count: int, every: int) -> tuple[list[int], list[int]]:
    """Context and held-out views. Of a handful, the middle one is held out, since the first often lies at an end."""
    held_out = range(0, count, every) if count > every else [count // 2] if count > 1 else []
    return [view for view in range(count) if view not in held_out], list(held_out)


def _around_points(cameras: list[Camera], points: np.ndarray) -> tuple[np.ndarray, float] | None:
    points = points[:: len(points) // POINTS_FOR_DEPTH + 1]
    projections = [camera.project(points) for camera in cameras[:: len(cameras) // CAMERAS_FOR_DEPTH + 1]]
    depths = np.concatenate([depths[is_seen] for _, depths, is_seen in projections])
    return (np.median(points, 0), float(np.median(depths))) if len(depths) else None


def _where_cameras_look(cameras: list[Camera]) -> tuple[np.ndarray, float]:
    """The point nearest to all optical axes, if they meet in front of the cameras, and its distance."""
    positions, aheads = np.stack([c.position for c in cameras]), np.stack([c.rotation[2] for c in cameras])
    middle = positions.mean(0)
    across = np.eye(3) - aheads[:, :, None] * aheads[:, None]
    if np.linalg.eigvalsh(across.mean(0))[0] > 1e-3:
        focus = middle + np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, positions - middle))
        if (depth := float(np.median(((focus - positions) * aheads).sum(1)))) > 1e-9:
            return focus, depth
    depth = DEPTH_PER_BASELINE * float(np.linalg.norm(positions - middle, axis=1).max()) or 1.0
    return middle + depth * aheads.mean(0), depth
