"""Chooses the tokens of a structure that one example holds. A ligand is taken whole, if it fits at all."""

import numpy as np
from scipy.spatial import KDTree

from .residues import CENTRE
from .structure import Structure

INTERFACE = 10.0  # Å between the centres of two chains' tokens


def crop(structure: Structure, size: int, is_spatial: bool, rng: np.random.Generator) -> np.ndarray:
    """Token indices, in order."""
    if len(structure) <= size:
        return np.arange(len(structure))
    is_one_body = len({chain.body for chain in structure.chains}) == 1
    return np.sort((spatial if is_spatial and is_one_body else contiguous)(structure, size, rng))


def contiguous(structure: Structure, size: int, rng: np.random.Generator) -> np.ndarray:
    """One stretch of each of up to two polymers, and then such ligands as fit."""
    is_seen = np.isfinite(structure.coords[..., 0]).any(1)
    order = sorted(rng.permutation(len(structure.chains)), key=lambda one: bool(structure.chains[one].component))
    partner = structure.chains[order[1]] if len(structure.polymers) > 1 else ()
    chosen: list[int] = []
    for index in order:
        chain, start = structure.chains[index], structure.starts[index]
        room = size - len(chosen) if chosen else size - min(len(partner), size // 2)
        seen, length = np.flatnonzero(is_seen[start : start + len(chain)]), min(len(chain), room)
        if not len(seen) or (chain.component and chosen and length < len(chain)):
            continue
        # Centred on any residue that was seen, so that the ends are drawn about as often as the middle.
        first = np.clip(rng.choice(seen) - length // 2, min(seen[0], len(chain) - length), len(chain) - length)
        chosen += range(start + first, start + first + length)
    return np.array(chosen)


def spatial(structure: Structure, size: int, rng: np.random.Generator) -> np.ndarray:
    """The nearest to a ligand, or else to a token at an interface, or else to any."""
    seen = np.flatnonzero(np.isfinite(structure.coords[:, CENTRE, 0]))
    if not len(seen):
        return contiguous(structure, size, rng)
    points, chain_of = structure.coords[seen, CENTRE], structure.chain_of[seen]
    is_ligand = np.array([bool(chain.component) for chain in structure.chains])
    anchors = np.flatnonzero(is_ligand[chain_of])
    if structure.kind != "ligand" or not len(anchors):
        pairs = KDTree(points).query_pairs(INTERFACE, output_type="ndarray")
        anchors = np.union1d(anchors, pairs[chain_of[pairs[:, 0]] != chain_of[pairs[:, 1]]])
    centre = points[rng.choice(anchors) if len(anchors) else rng.integers(len(seen))]
    nearest = seen[np.argsort(np.linalg.norm(points - centre, axis=1), kind="stable")]
    chosen: dict[int, None] = {}
    for token in nearest.tolist():
        chain = structure.chain_of[token]
        group = range(*structure.starts[chain : chain + 2]) if is_ligand[chain] else [token]
        if len(group) > size and not chosen:
            return nearest[:size]
        if token not in chosen and len(chosen) + len(group) <= size:
            chosen |= dict.fromkeys(group)
        if len(chosen) == size:
            break
    return np.array(list(chosen))
