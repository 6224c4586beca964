"""Writes a prediction as PDB or mmCIF."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gemmi
import numpy as np

from launcher import UserError

from .components import AROMATIC, UNKNOWN_LIGAND, Component
from .residues import CENTRE, NAMES, tables
from .structure import Chain, Structure

BOND_ORDERS = {1: "sing", 2: "doub", 3: "trip"}
POLYMER_TYPES = {"protein": gemmi.PolymerType.PeptideL, "rna": gemmi.PolymerType.Rna, "dna": gemmi.PolymerType.Dna}


class Result(NamedTuple):
    structure: Structure
    crop: np.ndarray  # the tokens that were predicted
    atoms: np.ndarray  # (tokens, SLOTS, 3)
    plddt: np.ndarray  # (tokens,), from 0 to 100
    pae: np.ndarray  # (tokens, tokens), in Å
    contacts: np.ndarray  # (tokens, tokens): the chance that two are within 8 Å


def require_fit_for_pdb(structure: Structure) -> None:
    for chain in structure.chains:
        if len(chain.name) > 1:
            raise UserError(f"The PDB format has no names for {len(structure.chains)} chains. Write a .cif instead.")
        if chain.component and (len(chain.component.name) > 3 or max(map(len, chain.component.atoms)) > 4):
            raise UserError(
                f"The names in {chain.component.name} are too long for the PDB format. Write a .cif instead."
            )


def write_structure(path: Path, result: Result) -> None:
    """With pLDDT as the B-factor, and with the ligands' bonds."""
    structure, made, model = result.structure, gemmi.Structure(), gemmi.Model(1)
    codes = _ligand_codes(structure)
    for index, chain in enumerate(structure.chains):
        span, written = slice(*structure.starts[index : index + 2]), gemmi.Chain(chain.name)
        code = codes.get(structure.entities[index], "")
        written.append_residues(list(_residues(chain, code, result.atoms[span], result.plddt[span])))
        model.add_chain(written)
    made.add_model(model)
    made.name = "prediction"
    for number, first in enumerate(np.unique(structure.entities), 1):
        made.entities.append(_entity(structure, first, number))
    if path.suffix.lower() == ".pdb":
        _write_pdb(path, made, structure)
    else:
        _write_mmcif(path, made, _components(structure, codes))


def _write_pdb(path: Path, made: gemmi.Structure, structure: Structure) -> None:
    made.assign_serial_numbers(numbered_ter=True)
    for chain, written in zip(structure.chains, made[0], strict=True):
        for first, second, _ in chain.component.bonds.tolist() if chain.component else ():
            made.add_conect(written[0][first].serial, written[0][second].serial, 1)
    made.write_pdb(str(path), gemmi.PdbWriteOptions(cryst1_record=False, conect_records=True, preserve_serial=True))


def _write_mmcif(path: Path, made: gemmi.Structure, components: dict[str, Component]) -> None:
    document = made.make_mmcif_document(gemmi.MmcifOutputGroups(True, cell=False, symmetry=False, auth_all=True))
    columns = ["comp_id", "atom_id_1", "atom_id_2", "value_order", "pdbx_aromatic_flag"]
    bonds = document[0].init_mmcif_loop("_chem_comp_bond.", columns)
    for code, component in components.items():
        for (first, second, kind), order in zip(component.bonds, component.orders, strict=True):
            row = [code, *component.atoms[[first, second]], BOND_ORDERS[order], "Y" if kind == AROMATIC else "N"]
            bonds.add_row(gemmi.cif.quote_list(list(map(str, row))))
    document.write_file(str(path))


def _ligand_codes(structure: Structure) -> dict[int, str]:
    """By entity. A ligand without a code is UNL, and several are named after their first chains, as L_B."""
    firsts = {entity: structure.chains[entity] for entity in structure.entities.tolist()}
    codes = {entity: chain.sequence for entity, chain in firsts.items() if chain.component}
    unnamed = [entity for entity, code in codes.items() if code == UNKNOWN_LIGAND]
    return codes | {entity: f"L_{firsts[entity].name}" for entity in unnamed if len(unnamed) > 1}


def _components(structure: Structure, codes: dict[int, str]) -> dict[str, Component]:
    """All that the file holds. Readers that find a table of bonds look up no others."""
    residues = {NAMES[token]: tables().components[token] for chain in structure.polymers for token in chain.tokens}
    return residues | {code: component for one, code in codes.items() if (component := structure.chains[one].component)}


def _entity(structure: Structure, first: int, number: int) -> gemmi.Entity:
    chain, entity = structure.chains[first], gemmi.Entity(str(number))
    entity.subchains = [structure.chains[one].name for one in np.flatnonzero(structure.entities == first)]
    entity.entity_type = gemmi.EntityType.NonPolymer if chain.component else gemmi.EntityType.Polymer
    if not chain.component:
        entity.polymer_type, entity.full_sequence = POLYMER_TYPES[chain.kind], [NAMES[token] for token in chain.tokens]
    return entity


def _residues(chain: Chain, code: str, atoms: np.ndarray, plddt: np.ndarray) -> Iterator[gemmi.Residue]:
    elements = chain.elements

    def residue(name: str, number: int, members: list[tuple[str, int, int, int]]) -> gemmi.Residue:
        """From the name, token, slot and charge of each atom."""
        made = gemmi.Residue()
        made.name, made.seqid, made.subchain = name, gemmi.SeqId(number, " "), chain.name
        made.het_flag, made.label_seq = ("H", None) if chain.component else ("A", number)
        made.entity_type = gemmi.EntityType.NonPolymer if chain.component else gemmi.EntityType.Polymer
        for label, token, slot, charge in members:
            atom = gemmi.Atom()
            atom.name, atom.element, atom.charge = label, gemmi.Element(int(elements[token, slot])), charge
            atom.pos = gemmi.Position(*atoms[token, slot].astype(float).round(3))
            atom.occ, atom.b_iso = 1.0, round(float(plddt[token]), 2)
            made.add_atom(atom)
        return made

    if chain.component:
        named = enumerate(zip(chain.component.atoms.tolist(), chain.component.charges.tolist(), strict=True))
        yield residue(code, 1, [(name, index, CENTRE, charge) for index, (name, charge) in named])
        return
    for index, token in enumerate(chain.tokens):
        slots, names = tables().slots[token], tables().components[token].atoms.tolist()
        present = [name for name in names if name in slots and elements[index, slots[name]]]
        yield residue(NAMES[token], index + 1, [(name, index, slots[name], 0) for name in present])
