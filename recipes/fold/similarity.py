"""How near a structure is to the truth."""

import torch
from torch import Tensor

from .geometry import superposition

LDDT_RADIUS, LDDT_THRESHOLDS = 15.0, (0.5, 1.0, 2.0, 4.0)
ATOMS_AT_ONCE = 1024
LONG_RANGE = 24  # residues apart
POCKET = 12.0  # Å from the ligand to a token's centre


def lddt_counts(atoms: Tensor, truth: Tensor, owner: Tensor, is_counted: Tensor) -> tuple[Tensor, Tensor]:
    """For each token, how many of its atoms' local distances are kept, and of how many (Mariani et al., 2013).

    `owner` is each atom's token. Distances count between different tokens for which `is_counted` holds.
    """
    kept, counted = atoms.new_zeros(2, len(is_counted))
    is_counted = is_counted.clone().fill_diagonal_(False)
    atoms, truth = atoms - atoms.mean(0), truth - truth.mean(0)
    for rows in torch.arange(len(atoms), device=atoms.device).split(ATOMS_AT_ONCE):
        true = torch.cdist(truth[rows], truth)
        is_local = (true < LDDT_RADIUS) & is_counted[owner[rows]][:, owner]
        errors = (torch.cdist(atoms[rows], atoms) - true).abs_().masked_fill_(~is_local, torch.inf)
        within = [(threshold - errors).sign_().relu_().sum(1) for threshold in LDDT_THRESHOLDS]
        kept.index_add_(0, owner[rows], torch.stack(within).mean(0))
        counted.index_add_(0, owner[rows], is_local.sum(1).to(counted))
    return kept, counted


def tm_score(points: Tensor, truth: Tensor) -> float:
    """Zhang and Skolnick's (2004), the best over superpositions that start from fragments of every scale."""
    size = len(points)
    scale = max(1.24 * max(size - 15, 0) ** (1 / 3) - 1.8, 0.5)
    index, seeds = torch.arange(size, device=points.device), []
    for span in {max(size >> halvings, min(size, 4)) for halvings in range(6)}:
        seeds += [(index >= start) & (index < start + span) for start in range(0, size - span + 1, max(span // 2, 1))]
    weights, best = torch.stack(seeds).to(points), 0.0
    for _ in range(20):
        laid = superposition(points.expand(len(weights), -1, -1), truth, weights).place(points)
        terms = 1 / (1 + (laid - truth).square().sum(-1) / scale**2)
        weights, best = terms.square(), max(best, float(terms.mean(1).max()))
    return best


def contact_precision(scores: Tensor, is_contact: Tensor, is_candidate: Tensor, count: int) -> float:
    """The share of contacts among the `count` best-scored candidates. Ties share their places."""
    scores, is_contact = scores[is_candidate], is_contact[is_candidate].float()
    count = min(count, len(scores))
    lowest = scores.topk(count).values[-1]
    above = scores > lowest
    return float(is_contact[above].sum() + (count - above.sum()) * is_contact[scores == lowest].mean()) / count


def ligand_rmsd(points: Tensor, truth: Tensor, is_ligand: Tensor, is_polymer: Tensor) -> float:
    """With the ligand's pocket laid on the truth's, or without a polymer the ligand itself."""
    is_pocket = is_polymer & (torch.cdist(truth, truth[is_ligand]).amin(1) < POCKET)
    anchor = is_pocket if is_pocket.sum() >= 3 else is_polymer if is_polymer.sum() >= 3 else is_ligand
    laid = superposition(points[anchor], truth[anchor]).place(points[is_ligand])
    return float((laid - truth[is_ligand]).square().sum(-1).mean().sqrt())
