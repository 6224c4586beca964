"""Small molecules as graphs of heavy atoms with one sound conformer, and where they come from."""

from collections import Counter
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from biotite.structure.info import get_from_ccd
from rdkit import Chem, rdBase
from rdkit.Chem import rdDetermineBonds
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from .conformers import NONMETALS, conformer_of

SINGLE, DOUBLE, TRIPLE, AROMATIC = 1, 2, 3, 4
BOND_TYPES = dict(enumerate((Chem.BondType.SINGLE, Chem.BondType.DOUBLE, Chem.BondType.TRIPLE), SINGLE))
BOND_TYPES[AROMATIC] = Chem.BondType.AROMATIC
MOST_AUTOMORPHISMS = 1000
UNKNOWN_LIGAND = "UNL"  # the PDB's code for one
ELEMENTS = Chem.GetPeriodicTable()


@dataclass(frozen=True, eq=False)
class Component:
    name: str
    atoms: np.ndarray  # (atoms,) names
    elements: np.ndarray  # (atoms,) atomic numbers
    charges: np.ndarray  # (atoms,)
    bonds: np.ndarray  # (bonds, 3): two atoms and a class from SINGLE to AROMATIC
    orders: np.ndarray  # (bonds,): the same with aromatic rings drawn as single and double bonds
    coords: np.ndarray  # (atoms, 3): the conformer that gives bond lengths, angles and handedness

    def to_json(self) -> dict[str, Any]:
        return {field.name: np.asarray(getattr(self, field.name)).tolist() for field in fields(self)}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Component":
        arrays = {key: np.array(value) for key, value in values.items() if key not in ("name", "bonds")}
        return cls(values["name"], bonds=np.array(values["bonds"], int).reshape(-1, 3), **arrays)

    @cached_property
    def hops(self) -> np.ndarray:
        """The number of bonds between every two atoms, (atoms, atoms)."""
        graph = coo_array((np.ones(len(self.bonds)), self.bonds[:, :2].T), shape=(len(self.atoms),) * 2)
        return shortest_path(graph.tocsr(), directed=False)

    @cached_property
    def neighbours(self) -> list[list[int]]:
        return [np.flatnonzero(row == 1).tolist() for row in self.hops]

    @cached_property
    def graph(self) -> Chem.Mol:
        """The molecule with resonance partners made alike, such as the two oxygens of a carboxylate."""
        ends = {atom: near[0] for atom, near in enumerate(self.neighbours) if len(near) == 1}
        groups = Counter((centre, self.elements[end]) for end, centre in ends.items() if self.elements[end] in (7, 8))
        alike = [end for end, centre in ends.items() if groups[centre, self.elements[end]] > 1]
        bonds = self.bonds.copy()
        bonds[np.isin(bonds[:, :2], alike).any(1), 2] = SINGLE
        molecule = assemble(self.elements, np.zeros_like(self.elements), bonds)
        for atom in molecule.GetAtoms():
            atom.SetNoImplicit(atom.GetAtomicNum() not in (6, 7))
        molecule.UpdatePropertyCache(strict=False)
        Chem.GetSymmSSSR(molecule)
        return molecule

    def _stereo(self, kind: Chem.StereoType) -> list[int]:
        """The atoms or the bonds that can have it."""
        with rdBase.BlockLogs():
            return [one.centeredOn for one in Chem.FindPotentialStereo(Chem.Mol(self.graph)) if one.type == kind]

    @cached_property
    def stereocentres(self) -> np.ndarray:
        """Each centre and three of its neighbours, (centres, 4)."""
        centres = self._stereo(Chem.StereoType.Atom_Tetrahedral)
        quads = np.array([[c, *self.neighbours[c][:3]] for c in centres if len(self.neighbours[c]) > 2], int)
        quads = quads.reshape(-1, 4)
        return quads[(abs(volumes(self.coords, quads)) > 1) & np.isin(self.elements[quads[:, 0]], NONMETALS)]

    @cached_property
    def handedness(self) -> np.ndarray:
        """1 or -1 for each stereocentre."""
        return np.sign(volumes(self.coords, self.stereocentres))

    @cached_property
    def is_cis(self) -> np.ndarray:
        """For each double bond that can be either, whether the first neighbours of its ends are on one side."""
        sides = []
        for index in self._stereo(Chem.StereoType.Bond_Double):
            ends = self.bonds[index, :2]
            outer = [[atom for atom in self.neighbours[end] if atom not in ends] for end in ends]
            if all(outer):
                arms = self.coords[[atoms[0] for atoms in outer]] - self.coords[ends]
                sides.append(np.cross(np.diff(self.coords[ends], axis=0), arms).prod(0).sum() > 0)
        return np.array(sides, bool)

    @cached_property
    def identity(self) -> tuple[str | bytes, ...]:
        """Equal for copies, and not for isomers or for ions of another charge."""
        numbers = (self.elements, self.charges, self.bonds, self.handedness, self.is_cis)
        return self.name, *(array.astype(int).tobytes() for array in numbers)

    @cached_property
    def automorphisms(self) -> np.ndarray:
        """The relabellings that keep the bonds and every stereocentre's hand, (count, atoms)."""
        matches = self.graph.GetSubstructMatches(self.graph, uniquify=False, maxMatches=MOST_AUTOMORPHISMS)
        orders = np.array([range(len(self.atoms)), *matches])
        keeps_hands = (volumes(self.coords, orders[:, self.stereocentres]) * self.handedness > 0).all(1)
        return np.unique(orders[keeps_hands], axis=0)


def volumes(coords: np.ndarray, quads: np.ndarray) -> np.ndarray:
    """The signed volume that the last three of four atoms span around the first. `quads` is (..., 4)."""
    return np.linalg.det(coords[quads[..., 1:]] - coords[quads[..., :1]])


def assemble(elements: np.ndarray, charges: np.ndarray, bonds: np.ndarray) -> Chem.RWMol:
    molecule = Chem.RWMol()
    for element, charge in zip(elements.tolist(), charges.tolist(), strict=True):
        molecule.GetAtomWithIdx(molecule.AddAtom(Chem.Atom(element))).SetFormalCharge(charge)
    for first, second, order in bonds.tolist():
        molecule.AddBond(first, second, BOND_TYPES[order])
    return molecule


def from_molecule(
    name: str, molecule: Chem.Mol, coords: np.ndarray | None, atoms: list[str] | None = None
) -> Component:
    """Drops the hydrogens. Without `coords`, makes a conformer."""
    with rdBase.BlockLogs():
        # Metals break the valence rules, so those are not enforced here.
        checks = Chem.SANITIZE_ALL ^ Chem.SANITIZE_PROPERTIES
        molecule.UpdatePropertyCache(strict=False)
        Chem.SanitizeMol(molecule, checks, catchErrors=True)
        coords = conformer_of(molecule) if coords is None else coords
    heavy = [atom for atom in molecule.GetAtoms() if atom.GetAtomicNum() > 1]
    index = {atom.GetIdx(): place for place, atom in enumerate(heavy)}
    classes = {kind: order for order, kind in BOND_TYPES.items()}
    kept = [bond for bond in molecule.GetBonds() if {bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()} <= index.keys()]
    bonds = [(index[b.GetBeginAtomIdx()], index[b.GetEndAtomIdx()], classes.get(b.GetBondType(), SINGLE)) for b in kept]
    Chem.KekulizeIfPossible(molecule)
    orders = [{2.0: DOUBLE, 3.0: TRIPLE}.get(bond.GetBondTypeAsDouble(), SINGLE) for bond in kept]
    symbols = [atom.GetSymbol().upper() for atom in heavy]
    numbered = [f"{symbol}{symbols[: place + 1].count(symbol)}" for place, symbol in enumerate(symbols)]
    return Component(
        name,
        np.array([atoms[atom] for atom in index] if atoms else numbered),
        np.array([atom.GetAtomicNum() for atom in heavy], int),
        np.array([atom.GetFormalCharge() for atom in heavy], int),
        np.array(bonds, int).reshape(-1, 3),
        np.array(orders, int),
        np.asarray(coords, float)[list(index)],
    )


def from_coordinates(name: str, atoms: list[str] | None, elements: np.ndarray, coords: np.ndarray) -> Component:
    """For a ligand that the dictionary lacks. Bonds follow from the distances, and all count as single."""
    molecule = assemble(elements, np.zeros_like(elements), np.zeros((0, 3), int))
    conformer = Chem.Conformer(len(coords))
    conformer.SetPositions(coords.astype(float))
    molecule.AddConformer(conformer)
    rdDetermineBonds.DetermineConnectivity(molecule)
    return from_molecule(name, molecule, coords, atoms)


def ccd_coordinates(code: str, kind: str) -> np.ndarray:
    """An entry's `ideal` or experimental `model` coordinates, hydrogens included, with NaN where it has none."""
    atoms = get_from_ccd("chem_comp_atom", code)
    key = "pdbx_model_Cartn_{}_ideal" if kind == "ideal" else "model_Cartn_{}"
    return np.column_stack([atoms[key.format(axis)].as_array(float, np.nan) for axis in "xyz"])


@lru_cache(4096)
def from_ccd(code: str) -> Component | None:
    """An entry of the Chemical Component Dictionary. The first call takes seconds, so workers make none."""
    atoms, bonds = get_from_ccd("chem_comp_atom", code), get_from_ccd("chem_comp_bond", code)
    if atoms is None:
        return None
    names, symbols = atoms["atom_id"].as_array(str).tolist(), np.char.capitalize(atoms["type_symbol"].as_array(str))
    if "X" in symbols:
        return None
    elements = np.array([1 if symbol == "D" else ELEMENTS.GetAtomicNumber(symbol) for symbol in symbols.tolist()])
    columns = [bonds[key].as_array(str) for key in ("atom_id_1", "atom_id_2", "value_order")] if bonds else []
    rows = zip(*columns, strict=True)
    orders = {"DOUB": DOUBLE, "TRIP": TRIPLE}
    table = np.array([(names.index(a), names.index(b), orders.get(order.upper(), SINGLE)) for a, b, order in rows], int)
    molecule = assemble(elements, atoms["charge"].as_array(int, 0), table.reshape(-1, 3))
    # The program that made the ideal coordinates distorts metal complexes such as haem.
    kinds = ("ideal", "model") if np.isin(elements, NONMETALS).all() else ("model", "ideal")
    whole = [coords for kind in kinds if np.isfinite((coords := ccd_coordinates(code, kind))[elements > 1]).all()]
    return from_molecule(code, molecule, whole[0] if whole else None, names)
