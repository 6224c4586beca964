"""The network's inputs for some tokens of a structure. Nothing here reads the structure's own coordinates."""

from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .components import AROMATIC, volumes
from .config import FoldConfig
from .geometry import Frames, rotations_from
from .msa import Aligned, Rows, draw_rows, mask, statistics
from .residues import ATOM, GAP, SLOTS
from .structure import Structure, unseen

LINK = AROMATIC + 1  # the bond class of successive residues
MOST_HOPS = 8
START_SPREAD = 3.0  # Å. The random start also tells equivalent atoms and chains apart.


@dataclass
class Inputs:
    tokens: Tensor  # (tokens,), as are the next four
    chains: Tensor
    entities: Tensor
    copies: Tensor  # which copy of its entity the chain is
    positions: Tensor
    bonds: Tensor  # (tokens, tokens): 0, or a class from SINGLE to LINK
    hops: Tensor  # (tokens, tokens): 0, or 1 + the clipped number of bonds between two atoms of a ligand
    stereocentres: Tensor  # (centres, 4) tokens
    handedness: Tensor  # (centres,): 1 or -1
    profile: Tensor  # (tokens, GAP + 1)
    couplings: Tensor  # (tokens, tokens, covariance.CHANNELS)
    msa: Rows
    extra: Rows
    template_tokens: Tensor  # (templates, tokens)
    template_atoms: Tensor  # (templates, tokens, SLOTS, 3), NaN where unknown
    start: Frames

    @property
    def is_atom(self) -> Tensor:
        return self.tokens >= ATOM


class Masked(NamedTuple):
    """The last cycle's alignment before masking, and where it was masked. Both are (rows, tokens)."""

    tokens: Tensor
    where: Tensor


def featurize(
    structure: Structure, crop: np.ndarray, config: FoldConfig, cycles: int, rng: np.random.Generator, training: bool
) -> tuple[Inputs, Masked]:
    data, tensor = config.data, torch.from_numpy
    tokens, positions = structure.joined("tokens")[crop], structure.joined("positions")[crop]
    chains = structure.chain_of[crop]
    within, entities = crop - structure.starts[chains], structure.entities[chains]
    copies = np.array([(structure.entities[:at] == one).sum() for at, one in enumerate(structure.entities)])
    aligned = [
        Aligned(alignment, np.flatnonzero(entities == entity), within[entities == entity])
        for entity in np.unique(entities)
        if (alignment := structure.chains[entity].alignment)
    ]
    extra_rows = data.extra_rows if any(block.extra for block in config.model.blocks) else 1
    rows, extra = draw_rows(tokens, aligned, cycles, data.msa_rows, extra_rows, rng)
    masked, is_masked = mask(rows.tokens.numpy(), data.masked if training else 0, rng)
    profile, couplings = statistics(tokens, aligned, config, data.thinning if training else 1, rng)
    bonds, hops, stereocentres, handedness = _bonding(structure, chains, within, positions)
    template_tokens, template_atoms = _templates(structure, chains, within)
    turns, origins = (tensor(rng.standard_normal((len(crop), width), np.float32)) for width in (4, 3))
    inputs = Inputs(
        tokens=tensor(tokens),
        chains=tensor(chains),
        entities=tensor(entities),
        copies=tensor(copies[chains]),
        positions=tensor(positions),
        bonds=tensor(bonds),
        hops=tensor(hops),
        stereocentres=tensor(stereocentres),
        handedness=tensor(handedness),
        profile=profile,
        couplings=couplings,
        msa=Rows(tensor(masked), rows.deletions),
        extra=extra,
        template_tokens=tensor(template_tokens),
        template_atoms=tensor(template_atoms),
        start=Frames(rotations_from(turns), START_SPREAD * origins),
    )
    return inputs, Masked(rows.tokens[-1], tensor(is_masked[-1]))


def _bonding(structure: Structure, chains: np.ndarray, within: np.ndarray, positions: np.ndarray) -> list[np.ndarray]:
    bonds = LINK * ((chains == chains[:, None]) & (abs(positions - positions[:, None]) == 1))
    hops, centres, hands = np.zeros_like(bonds), [np.zeros((0, 4), int)], [np.zeros(0)]
    for chain in np.unique(chains):
        if (component := structure.chains[chain].component) is None:
            continue
        where = np.flatnonzero(chains == chain)
        token_of = np.full(len(component.atoms), -1)
        token_of[within[where]] = where
        hops[where[:, None], where] = 1 + component.hops[np.ix_(within[where], within[where])].clip(max=MOST_HOPS)
        for first, second, order in component.bonds[(token_of[component.bonds[:, :2]] >= 0).all(1)]:
            bonds[token_of[first], token_of[second]] = bonds[token_of[second], token_of[first]] = order
        quads = _all_triples(component.stereocentres, component.neighbours)
        quads = quads[(token_of[quads] >= 0).all(1)]
        centres.append(token_of[quads])
        hands.append(np.sign(volumes(component.coords, quads)))
    return [bonds, hops, np.concatenate(centres), np.concatenate(hands).astype(np.float32)]


def _all_triples(centres: np.ndarray, neighbours: list[list[int]]) -> np.ndarray:
    """Each centre with its neighbours in every order, so that the order of the atoms does not matter."""
    quads = [(centre, *triple) for centre in centres[:, 0] for triple in permutations(neighbours[centre], 3)]
    return np.array(quads, int).reshape(-1, 4)


def _templates(structure: Structure, chains: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = max(len(structure.chains[chain].templates) for chain in set(chains))
    tokens = np.full((count, len(chains)), GAP)
    atoms = unseen(tokens.size).reshape(*tokens.shape, SLOTS, 3)
    for chain in set(chains):
        where = chains == chain
        for index, template in enumerate(structure.chains[chain].templates):
            tokens[index, where], atoms[index, where] = template.tokens[within[where]], template.coords[within[where]]
    return tokens, atoms
