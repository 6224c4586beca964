"""One sound conformer for a molecule that comes without coordinates."""

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdDistGeom, rdForceFieldHelpers

from launcher import UserError

NONMETALS = (1, 2, 5, 6, 7, 8, 9, 10, 14, 15, 16, 17, 18, 33, 34, 35, 36, 52, 53, 54)
ATTEMPTS = 10
BOUNDS_ALONE = {
    "useRandomCoords": True,
    "ignoreSmoothingFailures": True,
    "useBasicKnowledge": False,
    "useExpTorsionAnglePrefs": False,
}


def conformer_of(molecule: Chem.Mol) -> np.ndarray:
    """(atoms, 3), by ETKDG (Riniker and Landrum, 2015) and then MMFF94, as far as they know the molecule."""
    whole = Chem.AddHs(molecule)
    if _embed(whole) or _embed(whole, useRandomCoords=True, maxIterations=ATTEMPTS // 3):
        if rdForceFieldHelpers.MMFFHasAllMoleculeParams(whole):
            rdForceFieldHelpers.MMFFOptimizeMolecule(whole)
    elif _embed(whole, **BOUNDS_ALONE):
        _flatten(whole)
    else:
        raise UserError("No conformer fits it. Check its stereochemistry, or give it as a 3D SDF file.")
    return whole.GetConformer().GetPositions()[: molecule.GetNumAtoms()]


def _embed(molecule: Chem.Mol, **options: int) -> bool:
    settings = rdDistGeom.ETKDGv3()
    for name, value in {"randomSeed": 1, "maxIterations": ATTEMPTS, **options}.items():
        setattr(settings, name, value)
    return rdDistGeom.EmbedMolecule(molecule, settings) >= 0


def _flatten(molecule: Chem.Mol) -> None:
    """Bounds alone leave rings buckled. UFF mends that, but would bend a ring such as haem's around its metal."""
    held = [atom for atom in molecule.GetAtoms() if atom.GetAtomicNum() not in NONMETALS and atom.GetDegree() > 3]
    donors = {metal.GetIdx(): [atom.GetIdx() for atom in metal.GetNeighbors()] for metal in held}
    loose = Chem.RWMol(molecule)
    for metal, atoms in donors.items():
        for atom in atoms:
            if molecule.GetBondBetweenAtoms(metal, atom).GetBondType() != Chem.BondType.DATIVE:
                loose.GetAtomWithIdx(atom).SetFormalCharge(molecule.GetAtomWithIdx(atom).GetFormalCharge() - 1)
            loose.RemoveBond(metal, atom)
    is_held_by_metal = len(Chem.GetMolFrags(loose)) > 1 + len(donors)
    if is_held_by_metal or Chem.SanitizeMol(loose, catchErrors=True):
        loose, donors = Chem.RWMol(molecule), {}
    rdForceFieldHelpers.UFFOptimizeMolecule(loose, maxIters=2000)
    coords = loose.GetConformer().GetPositions()
    for metal, atoms in donors.items():
        coords[metal] = coords[atoms].mean(0)
    molecule.GetConformer().SetPositions(coords)
