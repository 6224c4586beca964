"""From frames and torsions to every atom, and back."""

import torch
from torch import Tensor, nn
from torch.linalg import cross
from torch.nn.functional import normalize

from .geometry import Frames, dihedrals
from .residues import ATOM, TORSIONS, tables


class AtomBuilder(nn.Module):
    """Bends each token's ideal shape. A torsion is the cosine and sine of its turn away from that shape."""

    ideal: Tensor
    beta: Tensor
    torsion_slots: Tensor
    ideal_torsions: Tensor
    moved: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("ideal", "beta", "torsion_slots", "ideal_torsions", "moved"):
            self.register_buffer(name, torch.tensor(getattr(tables(), name)), persistent=False)

    def forward(self, tokens: Tensor, frames: Frames, torsions: Tensor) -> Tensor:
        """(tokens, SLOTS, 3) from torsions of (tokens, TORSIONS, 2), which need not be of unit length."""
        rows = tokens.clamp(max=ATOM)
        atoms, moved = self.ideal[rows], self.moved[rows]
        quads = self.quads(tokens, atoms)
        pivots, axes = quads[:, :, 2], normalize(quads[:, :, 2] - quads[:, :, 1], dim=-1)
        identity = torch.eye(3, device=tokens.device).expand(*axes.shape[:2], 3, 3)
        turn = cross(identity, axes[:, :, None].expand_as(identity))
        cos, sin = normalize(torsions, dim=-1)[..., None, None].unbind(2)
        rotations = identity + sin * turn + (1 - cos) * (turn @ turn)
        # From the outermost inwards, so that each axis is still where the ideal shape has it.
        for index in reversed(range(TORSIONS)):
            pivot = pivots[:, index, None]
            atoms = torch.where(moved[:, index, :, None], (atoms - pivot) @ rotations[:, index].mT + pivot, atoms)
        return frames.place(atoms)

    def quads(self, tokens: Tensor, by_slot: Tensor) -> Tensor:
        """Picks each torsion's four atoms from (tokens, SLOTS, ...), as (tokens, TORSIONS, 4, ...)."""
        index = torch.arange(len(tokens), device=tokens.device)[:, None, None]
        return by_slot[index, self.torsion_slots[tokens.clamp(max=ATOM)]]

    def measure(self, tokens: Tensor, atoms: Tensor, is_known: Tensor) -> tuple[Tensor, Tensor]:
        """The torsions of real atoms, and which of them exist and have all four atoms."""
        rows = tokens.clamp(max=ATOM)
        turns = dihedrals(self.quads(tokens, atoms)) - self.ideal_torsions[rows]
        is_measured = self.quads(tokens, is_known).all(-1) & self.moved[rows].any(-1)
        return torch.stack([turns.cos(), turns.sin()], -1), is_measured

    def landmarks(self, tokens: Tensor, frames: Frames) -> Tensor:
        """N, Cα and an ideal Cβ, or their like in a nucleotide, (..., tokens, 3, 3). An atom is all three."""
        rows = tokens.clamp(max=ATOM)
        return frames.place(torch.cat([self.ideal[rows, :2], self.beta[rows, None]], 1))
