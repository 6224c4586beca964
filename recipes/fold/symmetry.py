"""Cyclic and dihedral symmetry about the z axis, imposed by making some tokens images of others."""

import math
import re
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from launcher import UserError, log

from .geometry import Frames, nearest_rotations, rotations_from
from .structure import Structure

HIGHEST_FOLD = 60
TRIES, ROUNDS = 16, 30


class Symmetry(NamedTuple):
    sources: Tensor  # (tokens,): the token that each is an image of, which may be itself
    operators: Tensor  # (tokens, 3, 3)
    is_bound: Tensor  # (tokens,): False for a molecule that is placed freely

    @classmethod
    def none(cls, size: int, device: torch.device) -> "Symmetry":
        index = torch.arange(size, device=device)
        return cls(index, torch.eye(3, device=device).expand(size, 3, 3), index < 0)

    @classmethod
    def of(cls, structure: Structure, name: str) -> "Symmetry":
        """Binds each molecule whose copies fill the group once or several times."""
        group = operators(name)
        sources = np.arange(len(structure))
        which, is_bound = np.zeros_like(sources), np.zeros_like(sources, bool)
        for entity in np.unique(structure.entities):
            copies = np.flatnonzero(structure.entities == entity)
            for number, chain in enumerate(copies if len(copies) % len(group) == 0 else ()):
                span, first = slice(*structure.starts[chain : chain + 2]), copies[number - number % len(group)]
                sources[span] = range(*structure.starts[first : first + 2])
                which[span], is_bound[span] = number % len(group), True
        if not is_bound.any():
            raise UserError(f"symmetry {name} needs a molecule with `copies: {len(group)}`, or a multiple of that.")
        if free := [structure.chains[chain].name for chain in np.unique(structure.chain_of[~is_bound])]:
            log.warning(
                f"Symmetry {name} needs {len(group)} copies, so these chains are placed freely: {', '.join(free)}."
            )
        return cls(torch.from_numpy(sources), group[which], torch.from_numpy(is_bound))

    def impose(self, frames: Frames) -> Frames:
        if not self.is_bound.any():
            return frames
        rotations, origins = frames.rotations[..., self.sources, :, :], frames.origins[..., self.sources, :, None]
        return Frames(self.operators @ rotations, (self.operators @ origins)[..., 0])

    def oriented(self, frames: Frames) -> Frames:
        """Moves a structure as a whole, so that its own approximate axes become the group's."""
        if not self.is_bound.any():
            return frames
        points = frames.origins - frames.origins[self.is_bound].mean(0)
        own, source = points[self.is_bound], points[self.sources][self.is_bound]
        turns = rotations_from(torch.randn(TRIES, 4, generator=torch.Generator().manual_seed(0)).to(points))
        # The agreement of each token with its source's image is a quadratic form in the turn.
        form = torch.einsum("nab,nc,nd->acbd", self.operators[self.is_bound], own, source).reshape(9, 9)
        form = form + form.T + 2 * torch.linalg.matrix_norm(form, 2) * torch.eye(9, device=points.device)
        for _ in range(ROUNDS):
            turns = nearest_rotations((turns.flatten(1) @ form).view(-1, 3, 3))
        turn = turns[((turns.flatten(1) @ form) * turns.flatten(1)).sum(1).argmax()]
        return Frames(turn @ frames.rotations, points @ turn.T)

    def spread(self, frames: Frames) -> Frames:
        """Moves the sources away from the axes until their images no longer pass through them."""
        if not self.is_bound.any():
            return frames
        is_source = self.is_bound & (self.sources == torch.arange(len(self.sources), device=self.sources.device))
        middle, order = frames.origins[is_source].mean(0), float(self.is_bound.sum() / is_source.sum())
        radius = float((frames.origins[is_source] - middle).norm(dim=-1).mean()) + 2
        goal = middle.new_tensor([radius / math.sin(math.pi / max(order, 2)), 0, 0])
        if (self.operators[:, 2, 2] < 0).any():
            goal[1:] = radius
        return Frames(frames.rotations, frames.origins + (goal - middle) * is_source[:, None])


def operators(name: str) -> Tensor:
    """(order, 3, 3), the identity first."""
    found = re.fullmatch(r"([CD])(\d{1,3})", name.strip().upper())
    if not found or not 1 <= (fold := int(found[2])) <= HIGHEST_FOLD:
        raise UserError(f"symmetry is '{name}'. Write a cyclic or a dihedral group, such as C3 or D2.")
    halves = torch.arange(fold) * math.pi / fold
    zeros = torch.zeros(fold)
    turns = rotations_from(torch.stack([halves.cos(), zeros, zeros, halves.sin()], -1))
    return turns if found[1] == "C" else torch.cat([turns, turns * torch.tensor([1, -1, -1])])
