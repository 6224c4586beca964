"""The tokens, and for each residue and nucleotide its atoms, its ideal shape and the torsions that bend it."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

import biotite
import numpy as np
import torch

from launcher import cached

from .components import Component, from_ccd, volumes
from .geometry import dihedrals, frames

Polymer = Literal["protein", "rna", "dna"]

# The last of each is the unknown one.
LETTERS: dict[Polymer, str] = {"protein": "ARNDCQEGHILKMFPSTWYVX", "rna": "ACGUN", "dna": "ACGTN"}
FIRST_TOKEN: dict[Polymer, int] = {"protein": 0, "rna": 21, "dna": 26}
NAMES = (
    *("ALA", "ARG", "ASN", "ASP", "CYS", "GLN", "GLU", "GLY", "HIS", "ILE", "LEU", "LYS", "MET", "PHE", "PRO", "SER"),
    *("THR", "TRP", "TYR", "VAL", "UNK", "A", "C", "G", "U", "N", "DA", "DC", "DG", "DT", "DN"),
)
GAP, MASK, ATOM = 31, 32, 33  # a ligand atom's token is ATOM plus its atomic number
VOCABULARY = ATOM + 119

# A token's atoms lie in slots. The first three make its frame, and a ligand atom has only the centre.
SLOTS, CENTRE, TORSIONS = 24, 1, 8
PROTEIN_SLOTS = ("N", "CA", "C", "O", "OXT")
NUCLEIC_SLOTS = ("O4'", "C1'", "C2'", "C3'", "OP3", "O3'", "P", "OP1", "OP2", "O5'", "C5'", "C4'")
TERMINAL = 4  # the slot of OXT and OP3, which only the end of a chain has

# Every four successive atoms of a path are a torsion.
SIDE_CHAINS = {
    **dict.fromkeys(("ASN", "ASP"), "CG OD1"),
    **dict.fromkeys(("GLN", "GLU"), "CG CD OE1"),
    **dict.fromkeys(("LEU", "PHE", "TRP", "TYR"), "CG CD1"),
    **{"ARG": "CG CD NE CZ NH1", "CYS": "SG", "HIS": "CG ND1", "ILE": "CG1 CD1", "LYS": "CG CD CE NZ"},
    **{"MET": "CG SD CE", "PRO": "CG CD", "SER": "OG", "THR": "OG1", "VAL": "CG1"},
}
SUGAR_PATHS = ("O4' C1' C2' C3' O3'", "C2' C1' O4' C4' C5' O5' P OP1")
OPENED_RINGS = ({"N", "CD"}, {"C3'", "C4'"})  # so that torsions can pucker them
# The dictionary draws neutral acids. These are the lengths of a carboxylate, a peptide and a phosphate.
OXYGEN_BONDS = {"O": 1.231, **dict.fromkeys(("OXT", "OD1", "OD2", "OE1", "OE2"), 1.25), "OP1": 1.485, "OP2": 1.485}
SWAPS = {"ARG": "NH1 NH2", "ASP": "OD1 OD2", "GLU": "OE1 OE2", **dict.fromkeys(("PHE", "TYR"), "CD1 CD2 CE1 CE2")}


@dataclass(frozen=True)
class Tables:
    """Arrays by token. All ligand atoms share the row ATOM, so clip tokens to it."""

    components: list[Component]  # of the polymer tokens
    slots: list[dict[str, int]]  # by atom name
    elements: np.ndarray  # (tokens, SLOTS), 0 in an empty slot
    ideal: np.ndarray  # (tokens, SLOTS, 3) in the token's frame
    beta: np.ndarray  # (tokens, 3): where Cβ or the base's first atom lies in the frame
    torsion_slots: np.ndarray  # (tokens, TORSIONS, 4), from the frame outwards
    ideal_torsions: np.ndarray  # (tokens, TORSIONS)
    moved: np.ndarray  # (tokens, TORSIONS, SLOTS): the atoms that each torsion turns
    swapped: np.ndarray  # (tokens, SLOTS): the slots after atoms that differ only in name change places


def encode(sequence: str, kind: Polymer) -> np.ndarray:
    return np.array([FIRST_TOKEN[kind] + LETTERS[kind].index(letter) for letter in sequence], int)


def decode(tokens: np.ndarray) -> str:
    letters = "".join(LETTERS.values())
    return "".join(letters[token] for token in tokens)


@cache
def tables() -> Tables:
    def build(folder: Path) -> None:
        entries = [from_ccd(name) for name in NAMES]
        (folder / "residues.json").write_text(json.dumps([entry.to_json() for entry in entries if entry]))

    stored = cached("fold-residues", [biotite.__version__, 1], build) / "residues.json"
    components = [_as_in_a_chain(Component.from_json(values)) for values in json.loads(stored.read_text())]
    rows = ATOM + 1
    made = Tables(
        components,
        [_slots(component) for component in components],
        elements=np.zeros((rows, SLOTS), int),
        ideal=np.zeros((rows, SLOTS, 3), np.float32),
        beta=np.zeros((rows, 3), np.float32),
        torsion_slots=np.zeros((rows, TORSIONS, 4), int),
        ideal_torsions=np.zeros((rows, TORSIONS), np.float32),
        moved=np.zeros((rows, TORSIONS, SLOTS), bool),
        swapped=np.tile(np.arange(SLOTS), (rows, 1)),
    )
    for token in range(len(components)):
        _fill(made, token)
    made.beta[: FIRST_TOKEN["rna"]] = made.ideal[0, made.slots[0]["CB"]]
    made.beta[FIRST_TOKEN["rna"] : GAP] = made.ideal[NAMES.index("A"), made.slots[NAMES.index("A")]["N9"]]
    return made


def _as_in_a_chain(component: Component) -> Component:
    coords, index = component.coords.copy(), {name: atom for atom, name in enumerate(component.atoms.tolist())}
    for name in OXYGEN_BONDS.keys() & index.keys():
        anchor = coords[component.neighbours[index[name]][0]]
        bond = coords[index[name]] - anchor
        coords[index[name]] = anchor + bond * OXYGEN_BONDS[name] / np.linalg.norm(bond)
    # Entries differ in which phosphate oxygen is the first. The PDB's files do not.
    if "P" in index and volumes(coords, np.array([index[name] for name in ("P", "OP1", "OP2", "O5'")])) > 0:
        coords[[index["OP1"], index["OP2"]]] = coords[[index["OP2"], index["OP1"]]]
    return replace(component, coords=coords)


def _slots(component: Component) -> dict[str, int]:
    names = [name for name in component.atoms.tolist() if (component.name, name) != ("UNK", "CG")]
    first = PROTEIN_SLOTS if "CA" in names else NUCLEIC_SLOTS
    return {name: slot for slot, name in enumerate(dict.fromkeys([*first, *names]))}


def _paths(name: str, atoms: dict[str, int]) -> list[str]:
    if "CA" in atoms:
        return ["N CA C O", f"N CA CB {SIDE_CHAINS.get(name, '')}"]
    return [*SUGAR_PATHS, "O4' C1' N9 C4" if "N9" in atoms else "O4' C1' N1 C2" if "N1" in atoms else ""]


def _fill(made: Tables, token: int) -> None:
    component, slots = made.components[token], made.slots[token]
    order = [component.atoms.tolist().index(name) for name in slots]
    coords = torch.from_numpy(component.coords[order])
    rotation, origin = frames(coords[:3])
    made.elements[token, : len(slots)] = component.elements[order]
    made.ideal[token, : len(slots)] = (coords - origin) @ rotation

    bonds = [set(component.atoms[pair].tolist()) for pair in component.bonds[:, :2]]
    bonds = [bond for bond in bonds if bond not in OPENED_RINGS and bond <= slots.keys()]
    paths = [path.split() for path in _paths(component.name, slots)]
    for index, quad in enumerate(path[start : start + 4] for path in paths for start in range(len(path) - 3)):
        places = made.torsion_slots[token, index] = [slots[name] for name in quad]
        made.ideal_torsions[token, index] = dihedrals(coords[places])
        beyond = {quad[2]}
        for _ in slots:
            beyond = beyond.union(*(bond for bond in bonds if bond & beyond and quad[1] not in bond))
        made.moved[token, index, [slots[name] for name in beyond]] = True

    pairs = [slots[name] for name in SWAPS.get(component.name, "OP1 OP2" if "P" in slots else "").split()]
    made.swapped[token, pairs[::2]], made.swapped[token, pairs[1::2]] = pairs[1::2], pairs[::2]
