"""The maps that the network predicts for pairs of tokens (Yang et al., 2020), and the bins of all its outputs."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import normalize

from launcher import tensor_like

from .geometry import distances

FAR = 20.0  # beyond it, every map has one last bin
DISTANCE_EDGES = [tenths / 10 for tenths in (*range(13, 40), *range(40, 201, 5))]
BINS = {"distance": len(DISTANCE_EDGES) + 1, "omega": 37, "theta": 37, "phi": 19}
ANGLE_STEP = math.radians(10)
PLDDT_BINS, PAE_BINS, PAE_STEP = 50, 64, 0.5
CONTACT = 8.0


class Maps(NamedTuple):
    """Each is (..., tokens, tokens). A dihedral is two numbers in the ratio of its cosine and sine."""

    distance: Tensor  # Cβ to Cβ
    omega: tuple[Tensor, Tensor]  # Cα, Cβ, Cβ, Cα
    theta: tuple[Tensor, Tensor]  # N, Cα, Cβ, Cβ
    cos_phi: Tensor  # Cα, Cβ, Cβ


def measure(landmarks: Tensor) -> Maps:
    """From N, Cα and Cβ, (..., tokens, 3, 3). Written as matrix products, which spares a vector for each pair."""
    n, alpha, beta = (landmarks - landmarks[..., 2:, :].mean(-3, keepdim=True)).unbind(-2)
    distance = distances(beta)
    axis = normalize(beta - alpha, dim=-1, eps=1e-3)
    side = normalize(cross(axis, n - alpha), dim=-1, eps=1e-3)

    def along(directions: Tensor) -> Tensor:
        return (directions @ beta.mT - (directions * beta).sum(-1, keepdim=True)) / distance

    forward, twist = along(axis), axis @ cross(axis, beta).mT
    omega = (axis @ axis.mT + forward * forward.mT, (twist + twist.mT) / distance)
    return Maps(distance, omega, (along(cross(side, axis)), along(side)), -forward)


def binned(maps: Maps) -> dict[str, Tensor]:
    angles = {
        "omega": torch.atan2(maps.omega[1], maps.omega[0]) % math.tau,
        "theta": torch.atan2(maps.theta[1], maps.theta[0]) % math.tau,
        "phi": maps.cos_phi.clamp(-1, 1).acos(),
    }
    bins = {"distance": torch.bucketize(maps.distance, tensor_like(maps.distance, DISTANCE_EDGES))}
    for name, angle in angles.items():
        last = BINS[name] - 1
        bins[name] = torch.where(maps.distance > FAR, last, (angle / ANGLE_STEP).long().clamp(0, last - 1))
    return bins


def distance_centres(like: Tensor) -> Tensor:
    """The middle of each bin but the last."""
    edges = tensor_like(like, [DISTANCE_EDGES[0] - 0.1, *DISTANCE_EDGES])
    return (edges[1:] + edges[:-1]) / 2


def expectation(logits: Tensor, step: float) -> Tensor:
    """Of bins of equal width that start at 0."""
    return logits.softmax(-1) @ ((torch.arange(logits.shape[-1], device=logits.device) + 0.5) * step)


def contact_probability(distance_logits: Tensor) -> Tensor:
    return distance_logits.softmax(-1)[..., : DISTANCE_EDGES.index(CONTACT) + 1].sum(-1)
