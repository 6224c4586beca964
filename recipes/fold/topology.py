"""The atoms of some tokens, and what chemistry demands of them: lengths, angles, planes, hands and room."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array
from scipy.spatial import KDTree
from torch import Tensor

from launcher import tensor_like

from .components import SINGLE, Component, volumes
from .conformers import NONMETALS
from .geometry import length, signed_volumes
from .residues import ATOM, CENTRE, FIRST_TOKEN, NAMES, SLOTS, tables
from .structure import Structure

# Two atoms clash if they are nearer than the sum of these. Polar ones may come as near as in a hydrogen bond.
RADII = {6: 1.65, 7: 1.4, 8: 1.35, 9: 1.35, **dict.fromkeys((15, 16, 17, 33, 34, 35, 53), 1.65)}
OTHER_RADIUS, METAL_RADIUS = 1.5, 0.55
THREE_BONDS_APART, DISULFIDE = 2.6, 2.0
# Between an atom of one residue and one of the next. The first is the bond, and the last two keep a peptide trans.
PEPTIDE = {"C N": 1.329, "CA N": 2.425, "O N": 2.25, "C CA": 2.435, "CA CA": 3.8, "O CA": 2.77}
PROLINE = {"C CD": 2.49}
PHOSPHATE = {"O3' P": 1.607, "C3' P": 2.62, "O3' OP1": 2.51, "O3' OP2": 2.51, "O3' O5'": 2.52}
PHOSPHATE_VOLUME = 2.5  # Å³ that OP1, OP2 and O3' span around P


class Terms(NamedTuple):
    pairs: np.ndarray  # (pairs, 2) atoms
    lengths: np.ndarray
    hops: np.ndarray  # 1 for a bond, 2 for an angle, and 3 across a bond that cannot turn
    quads: np.ndarray  # (quads, 4) atoms
    volumes: np.ndarray  # 0 for a plane


@dataclass
class Topology:
    """Atoms are numbered in the order of their tokens and slots."""

    places: Tensor  # (atoms,): token × SLOTS + slot
    elements: Tensor  # (atoms,)
    pairs: Tensor
    lengths: Tensor
    hops: Tensor
    quads: Tensor
    volumes: Tensor
    phi: Tensor  # (residues, 4): C, N, Cα and C of the amino acids but glycine
    nearness: csr_array  # (atoms, atoms): 2 or more if a length holds them, else 1 if they are three bonds apart

    @classmethod
    def of(cls, structure: Structure, crop: np.ndarray) -> "Topology":
        elements = structure.joined("elements")[crop].ravel()
        places = np.flatnonzero(elements)
        atom_at = np.full(len(elements) + 1, -1)  # the last stands for an atom outside the crop
        atom_at[places] = np.arange(len(places))
        pairs, lengths, hops, quads, signed = map(np.concatenate, zip(*_all_terms(structure, crop), strict=True))
        pairs, quads = atom_at[pairs], atom_at[quads]
        has_pair, has_quad = (pairs >= 0).all(1), (quads >= 0).all(1)

        def graph(edges: np.ndarray) -> csr_array:
            one_way = csr_array((np.ones(len(edges)), edges.T), shape=(len(places),) * 2)
            return one_way + one_way.T + eye_array(len(places))

        bonded = graph(pairs[has_pair & (hops == 1)])
        nearness = (bonded @ bonded @ bonded).sign() + 2 * graph(pairs[has_pair])
        return cls(
            places=torch.from_numpy(places),
            elements=torch.from_numpy(elements[places]),
            pairs=torch.from_numpy(pairs[has_pair]),
            lengths=torch.from_numpy(lengths[has_pair]).float(),
            hops=torch.from_numpy(hops[has_pair]),
            quads=torch.from_numpy(quads[has_quad]),
            volumes=torch.from_numpy(signed[has_quad]).float(),
            phi=torch.from_numpy(atom_at[_phi_places(structure, crop)]),
            nearness=nearness.tocsr(),
        )

    @property
    def tokens(self) -> Tensor:
        return self.places // SLOTS

    def between_tokens(self) -> "Topology":
        """Only the lengths and volumes that rigid tokens can change."""
        pairs, quads = (self.tokens[atoms].diff().any(1) for atoms in (self.pairs, self.quads))
        lengths = {"pairs": self.pairs[pairs], "lengths": self.lengths[pairs], "hops": self.hops[pairs]}
        return replace(self, **lengths, quads=self.quads[quads], volumes=self.volumes[quads])

    def length_errors(self, atoms: Tensor) -> Tensor:
        return gaps(atoms, self.pairs) - self.lengths

    def volume_errors(self, atoms: Tensor) -> Tensor:
        corners = atoms.index_select(-2, self.quads.flatten()).unflatten(-2, self.quads.shape)
        return signed_volumes(corners) - self.volumes

    def positive_phi(self, atoms: Tensor) -> Tensor:
        """In proportion to the sine of each φ above 0, which an L-amino acid seldom has."""
        return signed_volumes(atoms[..., self.phi, :]).relu()

    def neighbours(self, atoms: Tensor, margin: float = 0) -> tuple[Tensor, Tensor]:
        """The pairs that are within `margin` of a clash, and how near each may come."""
        elements, points = self.elements.cpu().numpy(), atoms.detach().nan_to_num(0, 0, 0).cpu().numpy()
        radii = np.array([RADII.get(one, OTHER_RADIUS if one in NONMETALS else METAL_RADIUS) for one in range(119)])
        pairs = KDTree(points).query_pairs(2 * radii.max() + margin, output_type="ndarray")
        nearness = self.nearness[pairs[:, 0], pairs[:, 1]] if len(pairs) else np.zeros(0)
        limits = np.minimum(radii[elements[pairs]].sum(1), np.where(nearness == 1, THREE_BONDS_APART, np.inf))
        limits[(elements[pairs] == 16).all(1)] = DISULFIDE
        return tensor_like(self.pairs, pairs[nearness < 2]), tensor_like(atoms, limits[nearness < 2])


def gaps(atoms: Tensor, pairs: Tensor) -> Tensor:
    return length(atoms.index_select(-2, pairs[:, 0]) - atoms.index_select(-2, pairs[:, 1]))


def _follows(structure: Structure, crop: np.ndarray) -> np.ndarray:
    """Whether each token is linked to the one before."""
    is_next = (np.diff(structure.joined("positions")[crop]) == 1) & (np.diff(structure.chain_of[crop]) == 0)
    return np.append(False, is_next)


def _phi_places(structure: Structure, crop: np.ndarray) -> np.ndarray:
    tokens = structure.joined("tokens")[crop]
    is_chiral = (tokens < FIRST_TOKEN["rna"]) & (tokens != NAMES.index("GLY"))
    return np.flatnonzero(is_chiral & _follows(structure, crop))[:, None] * SLOTS + [2 - SLOTS, 0, 1, 2]


def _all_terms(structure: Structure, crop: np.ndarray) -> Iterator[Terms]:
    """With places for atoms, and -1 for one that is absent."""
    tokens, chains, follows = structure.joined("tokens")[crop], structure.chain_of[crop], _follows(structure, crop)
    for index, token in enumerate(tokens.tolist()):
        if token < ATOM:
            slots = tables().slots[token]
            places = [index * SLOTS + slots[name] if name in slots else -1 for name in tables().components[token].atoms]
            yield _renumbered(_residue_terms(token), np.array(places))
            if follows[index]:
                yield _renumbered(_link_terms(tokens[index - 1], token), (index - 1) * SLOTS + np.arange(2 * SLOTS))
    for chain in np.unique(chains):
        if component := structure.chains[chain].component:
            centres, where = np.full(len(component.atoms), -1), np.flatnonzero(chains == chain)
            centres[crop[where] - structure.starts[chain]] = where * SLOTS + CENTRE
            yield _renumbered(component_terms(component), centres)


def _renumbered(terms: Terms, numbers: np.ndarray) -> Terms:
    return terms._replace(pairs=numbers[terms.pairs], quads=numbers[terms.quads])


def component_terms(component: Component) -> Terms:
    """As its conformer has them."""
    near, coords = component.neighbours, component.coords
    pairs = np.argwhere(np.triu((component.hops == 1) | (component.hops == 2))).tolist()
    quads = [(atom, *triple) for atom, others in enumerate(near) for triple in combinations(others[:4], 3)]
    is_carbonyl = [any(len(near[other]) == 1 and component.elements[other] in (8, 16) for other in row) for row in near]
    for first, second, order in component.bonds.tolist():
        carbon, nitrogen = sorted((first, second), key=component.elements.__getitem__)
        is_amide = component.elements[[carbon, nitrogen]].tolist() == [6, 7] and is_carbonyl[carbon]
        if order != SINGLE or is_amide:
            for start, end in product(set(near[first]) - {second}, set(near[second]) - {first}):
                pairs += [[start, end]] if component.hops[start, end] == 3 else []
                quads += [(first, start, second, end)] if start != end else []
    pair_array, quad_array = np.array(pairs, int).reshape(-1, 2), np.array(quads, int).reshape(-1, 4)
    lengths = np.linalg.norm(coords[pair_array[:, 0]] - coords[pair_array[:, 1]], axis=1)
    return Terms(
        pair_array, lengths, component.hops[*pair_array.T].astype(int), quad_array, volumes(coords, quad_array)
    )


@cache
def _residue_terms(token: int) -> Terms:
    return component_terms(tables().components[token])


@cache
def _link_terms(before: int, after: int) -> Terms:
    """In the slots of two successive residues."""
    old, new = tables().slots[before], {name: SLOTS + slot for name, slot in tables().slots[after].items()}
    if after >= FIRST_TOKEN["rna"]:
        lengths, hops = PHOSPHATE, [1, 2, 2, 2, 2]
        quads, signed = [[new["P"], new["OP1"], new["OP2"], old["O3'"]]], [PHOSPHATE_VOLUME]
    else:
        lengths, hops = PEPTIDE, [1, 2, 2, 2, 3, 3]
        quads = [[old["C"], old["CA"], old["O"], new["N"]], [old["C"], old["CA"], new["N"], new["CA"]]]
        if NAMES[after] == "PRO":
            lengths, hops = PEPTIDE | PROLINE, [*hops, 2]
            quads.append([new["N"], old["C"], new["CA"], new["CD"]])
        signed = [0.0] * len(quads)
    pairs = [[old[first], new[second]] for first, second in map(str.split, lengths)]
    return Terms(*map(np.array, (pairs, list(lengths.values()), hops, quads, signed)))
