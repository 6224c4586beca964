"""Reads PDB and mmCIF files: the first model, the first assembly and the first of alternate locations."""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

import gemmi
import numpy as np
from biotite.structure.info import get_from_ccd

from launcher import UserError, read_text

from .components import Component, from_ccd, from_coordinates
from .residues import CENTRE, FIRST_TOKEN, LETTERS, NAMES, Polymer, tables
from .structure import Chain, Structure, unseen

STRUCTURE_SUFFIXES = (".pdb", ".ent", ".cif", ".mmcif")
MOST_ASSEMBLY_ATOMS = 500_000  # beyond it, as for a virus, the file's own chains are used
WATERS = ("HOH", "DOD", "WAT", "H2O", "SOL", "TIP", "TIP3")
# Simulation packages name residues by their protonation, and some atoms otherwise than the PDB.
RESIDUE_ALIASES = {
    **dict.fromkeys(("HID", "HIE", "HIP", "HSD", "HSE", "HSP"), "HIS"),
    **{"CYX": "CYS", "CYM": "CYS", "ASH": "ASP", "GLH": "GLU", "LYN": "LYS"},
}
ATOM_ALIASES = {"SE": "SD", "O1P": "OP1", "O2P": "OP2", "O3P": "OP3", "OT1": "O", "OT2": "OXT", "C5M": "C7"}
BAD_COORDINATES = re.compile(r"^(?=ATOM|HETATM)(?!.{30}[ \d.+-]{24})", re.MULTILINE)
# The chain, number and insertion code of each residue without alternate locations.
RESIDUE_LABEL = re.compile(r"^ATOM.{8}(?: CA | C1') .{4}(.{6})", re.MULTILINE)
SEGMENT_END = re.compile(r"^ATOM.{68}(.{4}).*\n(?=ATOM.{68}(?!\1))", re.MULTILINE)
LONGEST_LINK = 2.5  # between the bonded atoms of successive residues


def suffix_and_stem(path: Path) -> tuple[str, str]:
    """Both without any `.gz`, and the suffix in lower case."""
    plain = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    return plain.suffix.lower(), plain.stem


def read_structure(path: Path, ignored: Collection[str] = (), assembly: bool = True) -> Structure:
    parsed = _parse(path)
    parsed.setup_entities()
    parsed.assign_label_seq_id()
    sequences = {name: entity.full_sequence for entity in parsed.entities for name in entity.subchains}
    chains: list[Chain] = []
    for name, subchain, residues in _subchains(parsed, assembly):
        residues = [one for one in residues if len(one) and one.name not in WATERS]
        if residues and residues[0].entity_type == gemmi.EntityType.Polymer and (kind := _polymer_kind(residues)):
            chains.append(_polymer(name, kind, residues, sequences.get(subchain, [])))
            continue
        for ligand in (_ligand(name, one) for one in residues if one.name not in ignored):
            if ligand and not any(_overlap(ligand, other) for other in chains):
                chains.append(ligand)
    structure = Structure(suffix_and_stem(path)[1], chains)
    if not chains or np.isfinite(structure.coords[..., 0]).sum() < 2:
        raise UserError(f"{path} holds no protein, nucleic acid or ligand. Is it a whole PDB or mmCIF file?")
    return structure


def _parse(path: Path) -> gemmi.Structure:
    # One byte for each character keeps a PDB file's columns in place.
    text = read_text(path).encode("ascii", "replace").decode()
    is_cif = re.search(r"^\s*data_", text, re.MULTILINE | re.IGNORECASE)
    if not is_cif and (wrong := BAD_COORDINATES.search(text)):  # gemmi would read them as 0
        line = text.count("\n", 0, wrong.start()) + 1
        raise UserError(f"{path} is not valid PDB: line {line} has no three numbers in columns 31 to 54.")
    try:
        parsed = gemmi.read_structure_string(text, format=gemmi.CoorFormat.Mmcif) if is_cif else _parse_pdb(text + "\n")
    except (RuntimeError, ValueError, IndexError) as error:
        raise UserError(f"{path} is not valid {'mmCIF' if is_cif else 'PDB'}: {' '.join(str(error).split())}") from None
    if not len(parsed) or not parsed[0].count_atom_sites():
        raise UserError(f"{path} holds no atoms. Is it a whole PDB or mmCIF file?")
    del parsed[1:]
    parsed.remove_hydrogens()
    for chain in parsed[0]:
        _keep_first_locations(chain)
    return parsed


def _parse_pdb(text: str) -> gemmi.Structure:
    labels = RESIDUE_LABEL.findall(text.partition("\nENDMDL")[0])
    if len(set(labels)) < len(labels) or any(label.startswith(" ") for label in labels):
        # Simulation packages leave chains unnamed or name all alike, and part them by TER or by segment.
        return gemmi.read_pdb_string(SEGMENT_END.sub(r"\g<0>TER\n", text), split_chain_on_ter=True)
    parsed = gemmi.read_structure_string(text, format=gemmi.CoorFormat.Pdb)
    # Some programs write TER at a gap, and gemmi takes all that follows it for ligands.
    residues = (residue for model in islice(parsed, 1) for chain in model for residue in chain)
    if (
        sum(
            one.name in NAMES and one.het_flag == "A" and one.entity_type == gemmi.EntityType.NonPolymer
            for one in residues
        )
        > 1
    ):
        parsed.add_entity_types(overwrite=True)
        parsed.assign_subchains(force=True)
    return parsed


def _keep_first_locations(chain: gemmi.Chain) -> None:
    """Only among atoms marked as alternates: docking programs repeat atom names, and residue numbers too."""
    for index in reversed(range(len(chain))):
        residue = chain[index]
        if index and residue.seqid == chain[index - 1].seqid and all(atom.has_altloc() for atom in residue):
            del chain[index]
            continue
        names = [atom.name for atom in residue]
        for place in reversed(range(len(names))):
            is_repeat = residue[place].has_altloc() and names[place] in names[:place]
            if is_repeat or not math.isfinite(residue[place].pos.length()):
                del residue[place]


def _subchains(parsed: gemmi.Structure, assembly: bool) -> Iterator[tuple[str, str, list[gemmi.Residue]]]:
    """Each polymer and each group of ligands, with the name of its chain and its own."""
    spans = [(chain.name, span) for chain in parsed[0] for span in chain.subchains()]
    generators = [one.generators for one in parsed.assemblies] if assembly else []

    def is_taken(name: str, span: gemmi.ResidueSpan, generator: gemmi.Assembly.Gen) -> bool:
        return name in generator.chains or span.subchain_id() in generator.subchains

    copies = [
        (name, span, operator.transform)
        for generator in (generators[0] if generators else ())
        for operator in generator.operators
        for name, span in spans
        if is_taken(name, span, generator)
    ]
    if 0 < sum(len(residue) for _, span, _ in copies for residue in span) <= MOST_ASSEMBLY_ATOMS:
        # What no assembly names was added later, as a docked ligand is, and stays.
        spans = [pair for pair in spans if not any(is_taken(*pair, one) for each in generators for one in each)]
    else:
        copies = []
    copies += [(name, span, gemmi.Transform()) for name, span in spans]
    for name, span, transform in copies:
        residues = [residue.clone() for residue in span]
        for atom in (atom for residue in residues for atom in residue):
            atom.pos = gemmi.Position(transform.apply(atom.pos))
        yield name, span.subchain_id(), residues


def _atoms(residue: gemmi.Residue) -> dict[str, list[float]]:
    names = (atom.name.replace("*", "'") for atom in residue)
    aliases = ATOM_ALIASES | ({"CD": "CD1"} if residue.name == "ILE" else {})
    return {aliases.get(name, name): atom.pos.tolist() for name, atom in zip(names, residue, strict=True)}


def _polymer_kind(residues: list[gemmi.Residue]) -> Polymer | None:
    names = [_atoms(residue).keys() for residue in residues]
    alphas, sugars, riboses = (sum(atom in atoms for atoms in names) for atom in ("CA", "C1'", "O2'"))
    if not alphas and not sugars:
        return None
    return "protein" if alphas >= sugars else "rna" if 2 * riboses > sugars else "dna"


@cache
def parent_token(name: str, kind: Polymer) -> int | None:
    """A modified residue's is that of its parent. A cap, such as NH2, has none."""
    name = RESIDUE_ALIASES.get(name, name)
    if name not in NAMES and (entry := get_from_ccd("chem_comp", name)) is not None:
        if name in ("NH2", "ACE", "NME", "FOR"):
            return None
        name = entry["mon_nstd_parent_comp_id"].as_item().upper()
    if kind == "protein":
        return NAMES.index(name if name in NAMES[: FIRST_TOKEN["rna"]] else "UNK")
    base = re.fullmatch("[DR]?([ACGTU])[35]?", name)
    return FIRST_TOKEN[kind] + ("ACGU".index(base[1].replace("T", "U")) if base else len(LETTERS[kind]) - 1)


def _polymer(name: str, kind: Polymer, residues: list[gemmi.Residue], declared: list[str]) -> Chain:
    """Residues that the file declares and does not show are kept, without coordinates."""
    places = [(residue.label_seq or 0) - 1 for residue in residues]
    is_declared = len(set(places)) == len(places) and min(places) >= 0 and max(places) < len(declared)
    names = [gemmi.Entity.first_mon(one) for one in declared] if is_declared else [one.name for one in residues]
    seen = dict(zip(places if is_declared else range(len(residues)), residues, strict=True))
    found = {place: parent_token(seen[place].name if place in seen else one, kind) for place, one in enumerate(names)}
    tokens = {place: token for place, token in found.items() if token is not None}
    coords = unseen(len(tokens))
    for row, (place, token) in enumerate(tokens.items()):
        for atom, position in _atoms(seen[place]).items() if place in seen else ():
            if atom in tables().slots[token]:
                coords[row, tables().slots[token][atom]] = position
    positions = np.arange(len(tokens))
    if not is_declared:
        positions = _positions(kind, coords, np.array([seen[place].seqid.num for place in tokens]))
    return Chain(name, kind, np.array(list(tokens.values()), int), positions, coords)


def _positions(kind: Polymer, coords: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Numbering has gaps and insertion codes of its own, so it only says how long a visible break is."""
    slots = tables().slots[FIRST_TOKEN[kind]]
    last, first = (slots["C"], slots["N"]) if kind == "protein" else (slots["O3'"], slots["P"])
    links, jumps = np.linalg.norm(coords[1:, first] - coords[:-1, last], axis=1), np.diff(numbers)
    steps = np.where(links > LONGEST_LINK, jumps.clip(2), np.where(np.isnan(links), jumps.clip(1), 1))
    return np.cumsum([0, *steps])


def _ligand(chain: str, residue: gemmi.Residue) -> Chain | None:
    atoms = [atom for atom in residue if atom.element.atomic_number > 1]
    if not atoms:
        return None
    names, coords = [atom.name for atom in atoms], np.array([atom.pos.tolist() for atom in atoms])
    elements = np.array([atom.element.atomic_number for atom in atoms])
    with suppress(UserError):  # the dictionary has no coordinates for it, and no conformer could be made
        if (component := from_ccd(residue.name)) and (seen := _by_name(component, names, elements, coords)) is not None:
            return Chain.ligand(chain, component, seen)
    distinct = names if len(set(names)) == len(names) else None
    return Chain.ligand(chain, from_coordinates(residue.name, distinct, elements, coords), coords)


def _by_name(component: Component, names: list[str], elements: np.ndarray, coords: np.ndarray) -> np.ndarray | None:
    """The coordinates in the component's order, or None if the file means another molecule by its code."""
    index = {name: place for place, name in enumerate(component.atoms.tolist())}
    if len(set(names) & index.keys()) < len(names):
        return None
    places, seen = [index[name] for name in names], np.full(component.coords.shape, np.nan)
    seen[places] = coords
    lengths = np.linalg.norm(seen[component.bonds[:, 0]] - seen[component.bonds[:, 1]], axis=1)
    return seen if (component.elements[places] == elements).all() and not (lengths > 3).any() else None


def _overlap(ligand: Chain, other: Chain) -> bool:
    """An assembly repeats a ligand that lies on its axis."""
    if not other.component or ligand.sequence != other.sequence:
        return False
    return bool((np.linalg.norm(ligand.coords[:, None, CENTRE] - other.coords[:, CENTRE], axis=-1) < 1).any())
