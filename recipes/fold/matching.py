"""Relabels the truth's equivalent chains and atoms so that it agrees best with a prediction."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor

from launcher import to_device

from .geometry import superposition
from .residues import ATOM, CENTRE, tables
from .structure import Structure

CEILING = 30.0  # Å: what an error counts for at most, and what a missing atom costs a chain
MOST_ANCHORS = 60


class Truth(NamedTuple):
    atoms: Tensor  # (tokens, SLOTS, 3), 0 where unknown
    is_known: Tensor  # (tokens, SLOTS)
    is_related: Tensor  # (tokens, tokens): whether their relative place means anything


def match(structure: Structure, crop: np.ndarray, predicted: Tensor) -> Truth:
    """The truth for the cropped tokens, given their predicted atoms of (tokens, SLOTS, 3)."""
    guess = predicted.detach().nan_to_num(0, 0, 0).cpu().numpy()
    chains = structure.chain_of[crop]
    bodies = np.array([chain.body for chain in structure.chains])[chains]
    sources = crop.copy()
    for body in np.unique(bodies):
        part = bodies == body
        sources[part] = _match_chains(structure, crop[part], guess[part, CENTRE])
        sources[part] = _match_ligand_atoms(structure, sources[part], guess[part, CENTRE])
    atoms, tokens = structure.coords[sources], structure.joined("tokens")[crop]
    is_related = bodies == bodies[:, None]
    atoms = _match_side_chains(atoms, tokens, guess, is_related)
    is_known = np.isfinite(atoms[..., 0]) & (structure.joined("elements")[crop] > 0)
    arrays = (np.where(is_known[..., None], atoms, 0), is_known, is_related)
    return to_device(Truth(*map(torch.from_numpy, arrays)), predicted.device)


def _match_chains(structure: Structure, crop: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Lays each copy of the largest chain on its prediction in turn, and assigns the rest by distance."""
    chains, centres = structure.chain_of[crop], structure.coords[:, CENTRE]
    within, present = crop - structure.starts[chains], np.unique(chains)
    bodies = np.array([chain.body for chain in structure.chains])
    copies = {
        one: np.flatnonzero((structure.entities == structure.entities[one]) & (bodies == bodies[one]))
        for one in present
    }
    if all(len(found) == 1 for found in copies.values()):
        return crop
    options = {one: centres[structure.starts[copies[one], None] + within[chains == one]] for one in present}
    anchor = max(present, key=lambda one: (not structure.chains[one].component, (chains == one).sum()))
    best, lowest = crop, np.inf
    for option in options[anchor][:MOST_ANCHORS]:
        if not (is_seen := np.isfinite(option[:, 0])).any():
            continue
        motion = superposition(torch.from_numpy(guess[chains == anchor][is_seen]), torch.from_numpy(option[is_seen]))
        laid, sources, total = motion.place(torch.from_numpy(guess)).numpy(), crop.copy(), 0.0
        for entity in np.unique(structure.entities[present]):
            members = present[structure.entities[present] == entity]
            costs = np.array([_cost(structure, one, options[one], laid[chains == one]) for one in members])
            for row, column in zip(*linear_sum_assignment(costs), strict=True):
                where = chains == members[row]
                sources[where] = structure.starts[copies[members[row]][column]] + within[where]
                total += costs[row, column]
        if total < lowest:
            best, lowest = sources, total
    return best


def _cost(structure: Structure, chain: int, options: np.ndarray, laid: np.ndarray) -> np.ndarray:
    """Of taking each of (copies, tokens, 3) as the truth. Of a ligand, not yet matched, the middle counts."""
    if structure.chains[chain].component:
        counts = np.isfinite(options[..., :1]).sum(1)
        errors = np.linalg.norm(np.nansum(options, 1) / counts.clip(1) - laid.mean(0), axis=-1)
        return len(laid) * np.where(counts[:, 0] > 0, errors, CEILING)
    return np.nan_to_num(np.linalg.norm(options - laid, axis=-1), nan=CEILING).sum(1)


def _match_ligand_atoms(structure: Structure, sources: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Takes the automorphism that best keeps each ligand's distances, to itself and to the polymers."""
    chains, centres, sources = structure.chain_of[sources], structure.coords[:, CENTRE], sources.copy()
    is_fixed = np.array([not chain.component for chain in structure.chains])[chains]
    for chain in np.unique(chains[~is_fixed]):
        component, start, where = structure.chains[chain].component, structure.starts[chain], chains == chain
        assert component is not None
        if len(component.automorphisms) > 1:
            own = centres[start : start + len(component.atoms)]
            orders = component.automorphisms[:, sources[where] - start]
            inner = cdist(own, own)[orders[:, :, None], orders[:, None]] - cdist(guess[where], guess[where])
            outer = cdist(own, centres[sources[is_fixed]])[orders] - cdist(guess[where], guess[is_fixed])
            costs = np.nansum(abs(inner), (1, 2)) + np.nansum(abs(outer), (1, 2))
            sources[where] = start + orders[costs.argmin()]
        is_fixed = is_fixed | where
    return sources


def _match_side_chains(atoms: np.ndarray, tokens: np.ndarray, guess: np.ndarray, is_related: np.ndarray) -> np.ndarray:
    """Swaps atoms that differ only in name, where that better keeps their distances to the tokens' centres."""
    swapped = tables().swapped[tokens.clip(max=ATOM)]
    token, slot = np.nonzero(swapped != np.arange(swapped.shape[1]))
    wanted = cdist(guess[token, slot], guess[:, CENTRE])
    now, then = (abs(cdist(atoms[token, at], atoms[:, CENTRE]) - wanted) for at in (slot, swapped[token, slot]))
    gains = np.bincount(token, np.nansum((now - then) * is_related[token], 1), len(tokens))
    return np.where(gains[:, None, None] > 0, np.take_along_axis(atoms, swapped[..., None], 1), atoms)
