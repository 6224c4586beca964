"""A scene of Gaussians is one tensor, (count, 11 + 3 × harmonics), before any activation. These are its columns."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from launcher import tensor_like, to_device

from .cameras import NEAR, Camera
from .harmonics import C0

MEAN = slice(0, 3)
SCALE = slice(3, 6)  # logarithms
ROTATION = slice(6, 10)  # a quaternion wxyz, of any length
OPACITY = slice(10, 11)  # a logit
HARMONICS = slice(11, None)  # red, green and blue of each harmonic in turn
COLOUR = slice(11, 14)  # the constant harmonic
SHEEN = slice(14, None)  # the others

SMALLEST_SCALE, LARGEST_SCALE = 1e-6, 20.0  # beside a viewing distance of 1
LARGEST_LOGIT = 12.0


def columns(degree: int) -> int:
    return HARMONICS.start + 3 * (degree + 1) ** 2


def axes(gaussians: Tensor) -> Tensor:
    """Each Gaussian's unit axes in the world, (count, axis, xyz): the transpose of its rotation matrix."""
    w, x, y, z = torch.nn.functional.normalize(gaussians[:, ROTATION], dim=1).unbind(1)
    halves = [
        *(0.5 - y * y - z * z, x * y + w * z, x * z - w * y),
        *(x * y - w * z, 0.5 - x * x - z * z, y * z + w * x),
        *(x * z + w * y, y * z - w * x, 0.5 - x * x - y * y),
    ]
    return 2 * torch.stack(halves, 1).view(-1, 3, 3)


def turns(gaussians: Tensor) -> Tensor:
    """The change of each quaternion for a radian about each of its own axes, (count, axis, wxyz)."""
    w, x, y, z = (gaussians[:, ROTATION] / 2).unbind(1)
    return torch.stack([-x, w, z, -y, -y, -z, w, x, -z, y, -x, w], 1).view(-1, 3, 4)


def nearest(points: Tensor, count: int) -> Tensor:
    """Each point's nearest others, (points, count). Where there are too few, it stands in for them itself."""
    positions = points.detach().nan_to_num(0, 0, 0).cpu().numpy()
    found = KDTree(positions).query(positions, range(2, count + 2), workers=torch.get_num_threads())[1]
    found = np.where(found < len(points), found, np.arange(len(points))[:, None])
    return to_device(torch.from_numpy(found), points.device)


def from_points(points: Tensor, colours: Tensor, degree: int, opacity: float) -> Tensor:
    """Round Gaussians, each as wide as the root mean square distance to its three nearest neighbours."""
    spacing = (points[nearest(points, 3)] - points[:, None]).detach().square().sum(2).mean(1, keepdim=True).sqrt()
    gaussians = points.new_zeros(len(points), columns(degree))
    gaussians[:, MEAN] = points
    gaussians[:, SCALE] = spacing.clamp(min=SMALLEST_SCALE).log()
    gaussians[:, ROTATION.start] = 1
    gaussians[:, OPACITY] = math.log(opacity / (1 - opacity))
    gaussians[:, COLOUR] = (colours - 0.5) / C0
    return gaussians


def bounded(gaussians: Tensor) -> Tensor:
    """Keeps scales and opacities where a later step can still bring them back."""
    limits = gaussians.new_full((2, gaussians.shape[1]), math.inf)
    limits[0] = -math.inf
    limits[0, SCALE], limits[1, SCALE] = math.log(SMALLEST_SCALE), math.log(LARGEST_SCALE)
    limits[0, OPACITY], limits[1, OPACITY] = -LARGEST_LOGIT, LARGEST_LOGIT
    return gaussians.clamp(limits[0], limits[1])


def pixel_sizes(gaussians: Tensor, cameras: list[Camera]) -> Tensor:
    """How wide a pixel is at each Gaussian, (count, 1), as a geometric mean over the cameras."""
    positions = tensor_like(gaussians, np.stack([camera.position for camera in cameras]))
    distances = (gaussians[:, None, MEAN] - positions).norm(dim=2).clamp(min=NEAR)
    return (distances / tensor_like(gaussians, [camera.fx for camera in cameras])).log().mean(1, keepdim=True).exp()
