"""Frames, angles and superposition. A rotation's columns are the frame's axes, and lengths are in ångströms."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import normalize

EPSILON = 1e-6


class Frames(NamedTuple):
    rotations: Tensor  # (..., 3, 3)
    origins: Tensor  # (..., 3)

    def place(self, local: Tensor) -> Tensor:
        """Moves each frame's own points, (..., points, 3), into the world."""
        return local @ self.rotations.mT + self.origins[..., None, :]

    def view(self, points: Tensor) -> Tensor:
        """All of (..., points, 3) as each of (..., frames) sees them, (..., frames, points, 3)."""
        return (points[..., None, :, :] - self.origins[..., None, :]) @ self.rotations

    def detach(self) -> "Frames":
        return Frames(self.rotations.detach(), self.origins.detach())


def length(vectors: Tensor) -> Tensor:
    """With a finite gradient at zero."""
    return (vectors.square().sum(-1) + EPSILON).sqrt()


def distances(points: Tensor) -> Tensor:
    """Between all of (..., points, 3), with a finite gradient at zero."""
    x, y, z = (axis[..., None] - axis[..., None, :] for axis in points.unbind(-1))
    return (x.square() + y.square() + z.square() + EPSILON).sqrt()


def frames(triples: Tensor) -> Frames:
    """The frame at the middle of three points, (..., 3, 3), whose x axis points at the last."""
    first, origin, last = triples.unbind(-2)
    x = normalize(last - origin, dim=-1, eps=1e-3)
    z = normalize(cross(x, first - origin), dim=-1, eps=1e-3)
    return Frames(torch.stack([x, cross(z, x), z], -1), origin)


def dihedrals(quads: Tensor) -> Tensor:
    """Of four points, (..., 4, 3), in radians and with IUPAC's sign."""
    first, axis, last = quads.diff(dim=-2).unbind(-2)
    near, far = cross(first, axis), cross(axis, last)
    return torch.atan2(length(axis) * (first * far).sum(-1), (near * far).sum(-1) + EPSILON)


def signed_volumes(quads: Tensor) -> Tensor:
    """What the last three of four points, (..., 4, 3), span around the first."""
    a, b, c = (quads[..., 1:, :] - quads[..., :1, :]).unbind(-2)
    return (a * cross(b, c)).sum(-1)


def rotations_from(quaternions: Tensor) -> Tensor:
    """(..., 4) of any length, the real part first, to (..., 3, 3)."""
    unit = normalize(quaternions, dim=-1)
    axis = unit[..., None, 1:]
    identity = torch.eye(3, dtype=unit.dtype, device=unit.device).expand(*unit.shape[:-1], 3, 3)
    turn = cross(identity, axis.expand_as(identity))
    return identity + 2 * (unit[..., :1, None] * turn + turn @ turn)


def nearest_rotations(matrices: Tensor) -> Tensor:
    """The proper rotation R with the largest trace of RᵀM, for each M of (..., 3, 3)."""
    u, _, vt = torch.linalg.svd(matrices.nan_to_num(0, 0, 0))
    hand = torch.linalg.det(u @ vt).sign()[..., None, None]
    return torch.cat([u[..., :2], u[..., 2:] * hand], -1) @ vt


def superposition(moving: Tensor, fixed: Tensor, weights: Tensor | None = None) -> Frames:
    """The rigid motion whose `place` lays `moving` on `fixed`, both (..., points, 3) (Kabsch, 1976)."""
    weights = torch.ones_like(moving[..., 0]) if weights is None else weights
    shares = (weights / weights.sum(-1, keepdim=True).clamp(min=EPSILON))[..., None]
    start, end = (shares * moving).sum(-2, keepdim=True), (shares * fixed).sum(-2, keepdim=True)
    rotation = nearest_rotations((shares * (fixed - end)).mT @ (moving - start))
    return Frames(rotation, (end - start @ rotation.mT).squeeze(-2))
