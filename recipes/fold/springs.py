"""Moves frames to where a set of springs is most at rest. Turn and shift the start, and the result follows.

As in as-rigid-as-possible modelling (Sorkine and Alexa, 2007), a round is a linear solve for the positions and a
superposition for the rotations.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .features import Inputs
from .geometry import Frames, dihedrals, distances, nearest_rotations, rotations_from

ANCHOR = 0.02  # the stiffness that holds each frame where it was
SCALING_ROUNDS = 6
IDEAL_DIHEDRAL = math.asin(3**-0.5)  # 35.26°, from a tetrahedron's centre over three of its corners


class Springs(NamedTuple):
    offsets: Tensor  # (tokens, tokens, 3): token j in the frame of token i, if that is a residue
    lengths: Tensor  # (tokens, tokens)
    sharpness: Tensor  # (2, tokens, tokens): of each kind, one over the error that it expects


def relax(frames: Frames, springs: Springs, inputs: Inputs, rounds: int) -> Frames:
    """Starts from the frames, and from the lengths alone in either hand. Only the last round is differentiated."""
    directed, plain = springs.sharpness.square() * (1 - torch.eye(len(inputs.tokens), device=inputs.tokens.device))
    directed, tension = directed * ~inputs.is_atom[:, None], plain * springs.lengths
    stiffness, tension = directed + directed.T + plain + plain.T, tension + tension.T
    system = torch.diag(stiffness.sum(1) + ANCHOR) - stiffness
    factor = torch.linalg.cholesky_ex(system.detach().double()).L
    pulls = (directed[..., None] * springs.offsets).mT.contiguous()  # (from, 3, to)
    outward, centre = pulls.sum(-1, keepdim=True), frames.origins.mean(0)

    def forces(rotations: Tensor, points: Tensor) -> Tensor:
        """The right-hand side of the solve."""
        stretch = tension / distances(points).clamp(min=0.1)
        received = pulls.flatten(0, 1).T @ rotations.mT.flatten(-3, -2) - (rotations @ outward)[..., 0]
        return received + (stretch.sum(-1, keepdim=True) + ANCHOR) * points - stretch @ points

    def moments(points: Tensor) -> Tensor:
        """For each frame, the weighted sum of where it sees a token times where it expects it."""
        return ((pulls.flatten(0, 1) @ points).unflatten(-2, (-1, 3)) - outward * points[..., None, :]).mT

    with torch.no_grad():
        before = frames.origins - centre
        scaled = classical_scaling(springs.lengths, before)
        points = torch.stack([before, scaled, -scaled])
        rotations = nearest_rotations(moments(points) + ANCHOR * frames.rotations)
        for _ in range(rounds):
            points = torch.cholesky_solve(forces(rotations, points).double(), factor).float()
            rotations = nearest_rotations(moments(points) + ANCHOR * rotations)
        apart = distances(points)
        energies = ((stiffness * apart / 2 - tension) * apart).sum((1, 2)) + chirality_error(points, inputs)
        energies += 1e-3 * (points - before).square().sum((1, 2)) - 2 * (rotations * moments(points)).sum((1, 2, 3))
        best = energies.argmin(0, keepdim=True)  # without the axis, it would be read as a number
        rotations, points = rotations[best][0], points[best][0]
    # A Newton step from the solution has the solve's gradient, without differentiating the factorisation.
    points = points + torch.cholesky_solve((forces(rotations, points) - system @ points).double(), factor).float()
    local = rotations.mT @ moments(points)
    twist = local - local.mT
    torque = torch.stack([twist[:, 2, 1], twist[:, 0, 2], twist[:, 1, 0]], 1)
    inertia = local.detach().diagonal(dim1=1, dim2=2).sum(-1, keepdim=True).abs() + 1
    return Frames(rotations @ rotations_from(torch.cat([inertia, torque / 2], -1)), points - points.mean(0) + centre)


def classical_scaling(lengths: Tensor, points: Tensor) -> Tensor:
    """Points with about those distances. Iterated from the given ones, so that it turns as they do."""
    squares = ((lengths + lengths.T) / 2).square().fill_diagonal_(0)
    gram = (squares.mean(0) + squares.mean(1, keepdim=True) - squares - squares.mean()) / 2
    for _ in range(SCALING_ROUNDS):
        image = gram @ points
        values, axes = torch.linalg.eigh((points.T @ image).nan_to_num(0, 0, 0))
        points = image @ (axes * (values.abs() + 1).rsqrt()) @ axes.T
    return points


def chirality_error(points: Tensor, inputs: Inputs) -> Tensor:
    """Of the stereocentres' dihedrals, for each of (..., tokens, 3)."""
    return (1 - (dihedrals(points[..., inputs.stereocentres, :]) - inputs.handedness * IDEAL_DIHEDRAL).cos()).sum(-1)


def chirality_gradient(points: Tensor, inputs: Inputs) -> Tensor:
    """(tokens, 3), each shorter than 1."""
    if not len(inputs.stereocentres):
        return torch.zeros_like(points)
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(chirality_error(points, inputs), points)
    return gradient / (1 + gradient.norm(dim=-1, keepdim=True))
