"""Moves every atom as little as it takes for sound bonds, angles, planes and hands, and for no clashes."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from .residues import CENTRE, SLOTS
from .symmetry import Symmetry
from .topology import Topology, gaps

STIFFNESS = (0.0, 1.3, 0.8, 0.35)  # of a length, by the number of bonds that it spans
VOLUME_STIFFNESS, CLASH_STIFFNESS, PHI_STIFFNESS = 0.06, 0.09, 0.05
# How firmly the centres are held, round by round. Later rounds run only while there are faults.
HOLDS, EXTRA_ROUNDS, SIDE_CHAIN_HOLD = (0.05, 0.01, 0.003, 0.001), 8, 0.1
MARGIN = 1.5  # Å beyond a clash within which a pair is watched
BAD_BOND, BAD_OVERLAP = 0.15, 0.6  # Å


class Faults(NamedTuple):
    """The atoms of each."""

    bad_bonds: Tensor  # (count, 2)
    clashes: Tensor  # (count, 2)
    inverted_centres: Tensor  # (count, 1)


def faults(atoms: Tensor, topology: Topology) -> Faults:
    """Of (atoms, 3)."""
    pairs, limits = topology.neighbours(atoms)
    is_stretched = (topology.hops == 1) & (topology.length_errors(atoms).abs() > BAD_BOND)
    is_inverted = (topology.volumes.abs() > 1.5) & (
        topology.volume_errors(atoms) * topology.volumes < -(topology.volumes**2)
    )
    centres = topology.quads[is_inverted, 0].unique()[:, None]
    return Faults(topology.pairs[is_stretched], pairs[gaps(atoms, pairs) < limits - BAD_OVERLAP], centres)


def mend(start: Tensor, goal: Tensor, topology: Topology, symmetry: Symmetry, steps: int) -> Tensor:
    """From `start`, staying near `goal`. Both are (tokens, SLOTS, 3), as is the result."""
    slots, tokens = topology.places % SLOTS, topology.tokens
    sources = torch.searchsorted(topology.places, symmetry.sources[tokens] * SLOTS + slots)
    operators, is_symmetric = symmetry.operators[tokens], bool(symmetry.is_bound.any())
    grip, goal = torch.where(slots == CENTRE, 1, SIDE_CHAIN_HOLD), goal.flatten(0, 1)[topology.places]
    stiffness, noise = goal.new_tensor(STIFFNESS)[topology.hops], torch.Generator().manual_seed(0)

    def whole(atoms: Tensor) -> Tensor:
        return (operators * atoms.index_select(0, sources)[:, None]).sum(-1) if is_symmetric else atoms

    def relax(atoms: Tensor, hold: float) -> Tensor:
        watched, (pairs, limits) = atoms, topology.neighbours(atoms, MARGIN)

        def energy_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal watched, pairs, limits
            free = goal.new_tensor(values).view(-1, 3).requires_grad_()
            with torch.enable_grad():
                now = whole(free)
                if (now - watched).norm(dim=-1).max() > MARGIN / 2:
                    watched, (pairs, limits) = now.detach(), topology.neighbours(now, MARGIN)
                terms = (
                    stiffness * topology.length_errors(now).square(),
                    VOLUME_STIFFNESS * topology.volume_errors(now).square(),
                    CLASH_STIFFNESS * (limits - gaps(now, pairs)).relu().square(),
                    PHI_STIFFNESS * topology.positive_phi(now).square(),
                    hold * grip * ((now - goal).square().sum(-1) + 1).sqrt(),
                )
                energy = torch.cat(terms).double().sum()
            (gradient,) = torch.autograd.grad(energy, free)
            return float(energy), gradient.flatten().double().cpu().numpy()

        first = atoms.flatten().double().cpu().numpy()
        found = minimize(energy_and_gradient, first, jac=True, method="L-BFGS-B", options={"maxiter": steps // 2 + 1})
        return whole(goal.new_tensor(found.x).view(-1, 3))

    def count(atoms: Tensor) -> int:
        return sum(map(len, faults(atoms, topology)))

    atoms = whole(start.flatten(0, 1)[topology.places])
    for hold in HOLDS:
        atoms = relax(atoms, hold)
    best = atoms
    for _ in range(EXTRA_ROUNDS):
        if not count(best):
            break
        # A bond through a ring is stuck there, so shake the tokens at fault apart.
        is_shaken = torch.isin(tokens, tokens[torch.cat([found.flatten() for found in faults(atoms, topology)])])
        shifts = 1.5 * torch.randn(len(start), 3, generator=noise).to(atoms)[tokens]
        atoms = relax(whole(atoms + shifts * is_shaken[:, None]), HOLDS[-1])
        best = min(best, atoms, key=count)
    return start.flatten(0, 1).index_copy(0, topology.places, best).view_as(start)
