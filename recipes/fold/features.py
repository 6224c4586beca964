"""The network's inputs for some tokens of a structure. Nothing here reads the structure's own coordinates."""

from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import covariance
from .components import AROMATIC, volumes
from .config import FoldConfig
from .geometry import Frames, rotations_from
from .residues import ATOM, GAP, MASK, SLOTS
from .structure import Structure, unseen

LINK = AROMATIC + 1  # the bond class of successive residues
MAX_HOPS = 8
START_SPREAD = 3.0  # Å. The random start also tells equivalent atoms and chains apart.
REPLACED, KEPT = 0.1, 0.1  # of the masked letters, the shares that become a random letter and that stay


class Rows(NamedTuple):
    """An alignment drawn afresh for each cycle. Both are (cycles, rows, tokens)."""

    tokens: Tensor
    deletions: Tensor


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

    def to(self, device: torch.device) -> "Inputs":
        def moved(value: Any) -> Any:
            return value.to(device) if isinstance(value, Tensor) else type(value)(*map(moved, value))

        return Inputs(*map(moved, vars(self).values()))


class Masked(NamedTuple):
    """The last cycle's alignment before masking, and where it was masked. Both are (rows, tokens)."""

    tokens: Tensor
    where: Tensor


def featurize(
    structure: Structure, crop: np.ndarray, config: FoldConfig, cycles: int, rng: np.random.Generator, training: bool
) -> tuple[Inputs, Masked]:
    data, size = config.data, len(crop)
    tokens, positions, chains = (
        structure.joined("tokens")[crop],
        structure.joined("positions")[crop],
        structure.chain_of[crop],
    )
    within, entities = crop - structure.starts[chains], structure.entities[chains]
    copies = np.array([(structure.entities[:at] == one).sum() for at, one in enumerate(structure.entities)])[chains]

    extra_rows = data.extra_rows if any(block.extra for block in config.model.blocks) else 1
    depth = max(len(one.alignment.tokens) if (one := structure.chains[e]).alignment else 1 for e in set(entities))
    shape = (cycles, min(data.msa_rows, depth) + min(extra_rows, max(depth - data.msa_rows + 1, 1)), size)
    rows, deletions, split = np.full(shape, GAP), np.zeros(shape, np.float32), min(data.msa_rows, depth)
    rows[:, [0, split]] = tokens
    profile = torch.nn.functional.one_hot(torch.from_numpy(tokens.clip(max=GAP)), GAP + 1).float()
    couplings = torch.zeros(size, size, covariance.CHANNELS)
    for entity in np.unique(entities):
        if (alignment := structure.chains[entity].alignment) is None:
            continue
        where, count = np.flatnonzero(entities == entity), len(alignment.tokens)
        for cycle in range(cycles):
            drawn = 1 + rng.permutation(count - 1)[: shape[1] - 2]
            places = np.setdiff1d(np.arange(1, shape[1]), split)[: len(drawn), None]
            rows[cycle, places, where] = alignment.tokens[drawn[:, None], within[where]]
            deletions[cycle, places, where] = np.log1p(alignment.deletions[drawn[:, None], within[where]])
        kept = min(count, data.covariance_rows) * (rng.uniform(data.thinning, 1) if training else 1)
        sample = alignment.tokens[[0, *(1 + np.sort(rng.permutation(count - 1)[: max(round(kept) - 1, 0)]))]]
        columns, back = np.unique(within[where], return_inverse=True)
        statistics = covariance.analyse(sample, columns, config.model.covariance)
        profile[where] = statistics.profile[back]
        if statistics.couplings is not None:
            couplings[where[:, None], where] = statistics.couplings[back[:, None], back]

    msa, is_masked = _mask(rows[:, :split], data.masked if training else 0, rng)
    bonds, hops, stereocentres, handedness = map(torch.from_numpy, _bonding(structure, chains, within, positions))
    turns, origins = (torch.from_numpy(rng.standard_normal((size, width), np.float32)) for width in (4, 3))
    inputs = Inputs(
        *map(torch.from_numpy, (tokens, chains, entities, copies, positions)),
        *(bonds, hops, stereocentres, handedness, profile, couplings),
        Rows(torch.from_numpy(msa), torch.from_numpy(deletions[:, :split])),
        Rows(torch.from_numpy(rows[:, split:]), torch.from_numpy(deletions[:, split:])),
        *map(torch.from_numpy, _templates(structure, chains, within)),
        Frames(rotations_from(turns), START_SPREAD * origins),
    )
    return inputs, Masked(torch.from_numpy(rows[-1, :split]), torch.from_numpy(is_masked[-1]))


def _mask(rows: np.ndarray, share: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    is_masked, fate = (rng.random(rows.shape) < share) & (rows[:, :1] < GAP), rng.random(rows.shape)
    stand_ins = np.where(fate < REPLACED, rng.integers(GAP, size=rows.shape), MASK)
    return np.where(is_masked & (fate < 1 - KEPT), stand_ins, rows), is_masked


def _bonding(structure: Structure, chains: np.ndarray, within: np.ndarray, positions: np.ndarray) -> list[np.ndarray]:
    bonds = LINK * ((chains == chains[:, None]) & (abs(positions - positions[:, None]) == 1))
    hops, centres, hands = np.zeros_like(bonds), [np.zeros((0, 4), int)], [np.zeros(0)]
    for chain in np.unique(chains):
        if (component := structure.chains[chain].component) is None:
            continue
        where = np.flatnonzero(chains == chain)
        token_of = np.full(len(component.atoms), -1)
        token_of[within[where]] = where
        hops[where[:, None], where] = 1 + component.hops[np.ix_(within[where], within[where])].clip(max=MAX_HOPS)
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
    tokens, atoms = (
        np.full((count, len(chains)), GAP),
        unseen(count * len(chains)).reshape(count, len(chains), SLOTS, 3),
    )
    for chain in set(chains):
        where = chains == chain
        for index, template in enumerate(structure.chains[chain].templates):
            tokens[index, where], atoms[index, where] = template.tokens[within[where]], template.coords[within[where]]
    return tokens, atoms
