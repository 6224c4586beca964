"""Geometry, chemistry and metrics, each beside an independent truth."""

import biotite.structure as bio
import numpy as np
import pytest
import torch
from biotite.sequence import ProteinSequence
from biotite.sequence.align import SubstitutionMatrix, align_optimal
from fold_files import AMINO_ACIDS, SHARED, helix, ligand, needs_shared, random_sequence
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from scipy.spatial.transform import Rotation

from launcher_recipes.fold import covariance, homology, maps, similarity
from launcher_recipes.fold.atoms import AtomBuilder
from launcher_recipes.fold.components import AROMATIC, from_ccd
from launcher_recipes.fold.formats import read_structure
from launcher_recipes.fold.geometry import Frames, frames, rotations_from
from launcher_recipes.fold.ligands import by_file
from launcher_recipes.fold.residues import CENTRE, GAP, NAMES, TORSIONS, encode, tables
from launcher_recipes.fold.symmetry import operators

seeds = st.integers(0, 2**31)


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_quaternions_agree_with_scipy():
    quaternions = noise(0, 5, 4)
    expected = Rotation.from_quat(quaternions, scalar_first=True).as_matrix()
    np.testing.assert_allclose(rotations_from(quaternions), expected, atol=1e-5)


@given(seeds)
def test_maps_agree_with_biotite(seed):
    points = 5 * noise(seed, 2, 3, 3).double()
    (n, alpha, beta), (_, other_alpha, other_beta) = points.numpy()
    found = maps.measure(points)
    for (cos, sin), quad in (
        (found.omega, (alpha, beta, other_beta, other_alpha)),
        (found.theta, (n, alpha, beta, other_beta)),
    ):
        assert np.cos(float(torch.atan2(sin, cos)[0, 1]) - bio.dihedral(*quad)) > 0.9999
    assert found.cos_phi[0, 1] == pytest.approx(np.cos(bio.angle(alpha, beta, other_beta)), abs=1e-4)


@given(seeds)
def test_torsions_are_measured_as_they_were_set(seed):
    builder, tokens = AtomBuilder(), torch.arange(GAP)
    torsions = torch.nn.functional.normalize(noise(seed, GAP, TORSIONS, 2), dim=-1)
    atoms = builder(tokens, Frames(rotations_from(noise(seed + 1, GAP, 4)), noise(seed + 2, GAP, 3)), torsions)
    found, exists = builder.measure(tokens, atoms, torch.from_numpy(tables().elements[:GAP] > 0))
    torch.testing.assert_close(found[exists], torsions[exists], atol=2e-3, rtol=0)


def test_histidine_keeps_the_imidazole_of_engh_and_huber():
    token = NAMES.index("HIS")
    placed = Frames(torch.eye(3)[None], torch.zeros(1, 3))
    atoms = AtomBuilder()(torch.tensor([token]), placed, noise(0, 1, TORSIONS, 2))[0].numpy()
    at = {name: atoms[slot] for name, slot in tables().slots[token].items()}
    published = {"CB CG": 1.50, "CG ND1": 1.38, "ND1 CE1": 1.32, "CE1 NE2": 1.32, "NE2 CD2": 1.37, "CD2 CG": 1.36}
    for names, length in published.items():
        assert bio.distance(*map(at.get, names.split())) == pytest.approx(length, abs=0.04)
    assert abs(bio.dihedral(*map(at.get, ("CG", "ND1", "CE1", "NE2")))) < 0.03
    assert abs(bio.dihedral(*map(at.get, ("CB", "CG", "ND1", "CE1")))) > 3.1


@needs_shared
def test_real_residues_are_rebuilt_from_their_torsions():
    builder, errors = AtomBuilder(), {}
    for name in ("ligand_complexes/7n4w.cif.gz", "nucleic/5ugo.cif.gz", "nucleic/4p5j.cif.gz"):
        for chain in read_structure(SHARED / name, assembly=False).polymers:
            tokens, atoms = torch.from_numpy(chain.tokens), torch.from_numpy(chain.coords)
            is_known, atoms = atoms[..., 0].isfinite(), atoms.nan_to_num()
            rebuilt = builder(tokens, frames(atoms[:, :3]), builder.measure(tokens, atoms, is_known)[0])
            for token, known, gaps in zip(tokens, is_known, (rebuilt - atoms).square().sum(-1), strict=True):
                if known.any():
                    errors.setdefault(NAMES[token], []).append(gaps[known].mean().sqrt())
    medians = {name: np.median(values) for name, values in errors.items()}
    assert len(medians) == 28
    assert max(medians.values()) < 0.5 and medians["HIS"] < 0.25, medians


def test_every_amino_acid_is_left_handed():
    for token, slots in enumerate(tables().slots[:20]):
        if "CB" in slots:
            quad = tables().ideal[token, [slots[name] for name in ("CA", "N", "C", "CB")]]
            assert np.degrees(bio.dihedral(*quad)) == pytest.approx(35, abs=5)  # the improper of an L residue


@pytest.mark.parametrize(
    ("smiles", "relabellings", "centres"),
    [
        ("c1ccccc1", 12, 0),
        ("CC(=O)O", 2, 0),
        ("C[C@H](N)C(=O)O", 2, 1),
        ("C[C@@H](O)[C@@H](C)O", 2, 2),
        ("C[C@@H](O)[C@H](C)O", 1, 2),  # meso: exchanging its ends would mirror it
        ("CC1=CCCCC1", 1, 0),
    ],
)
def test_automorphisms_and_stereocentres(smiles, relabellings, centres):
    component = ligand(smiles).component
    assert (len(component.automorphisms), len(component.stereocentres)) == (relabellings, centres)


@pytest.mark.parametrize(("smiles", "code"), [("N[C@H](C(=O)O)C", "ALA"), ("N[C@@H](C(=O)O)C", "DAL")])
def test_smiles_and_the_dictionary_give_alanine_the_same_hand(smiles, code):
    entry = from_ccd(code)
    expected = entry.coords[[entry.atoms.tolist().index(name) for name in ("CA", "N", "C", "CB")]]
    assert bio.dihedral(*ligand(smiles).component.coords[[1, 0, 2, 5]]) == pytest.approx(
        bio.dihedral(*expected), abs=0.1
    )


def as_atom_array(points, residues):
    atoms = bio.AtomArray(len(points))
    atoms.coord, atoms.res_id = points.numpy(), residues.numpy()
    atoms.atom_name[:], atoms.res_name[:] = "CA", "ALA"
    return atoms


@pytest.mark.parametrize("spread", [0.3, 1.0, 3.0])
def test_lddt_and_tm_score_agree_with_biotite(spread):
    coords = torch.from_numpy(helix(random_sequence(0, 60)).coords)
    owner, truth = coords[..., 0].isfinite().nonzero()[:, 0], coords[coords[..., 0].isfinite()]
    atoms = (truth + spread * noise(1, *truth.shape)) @ rotations_from(noise(2, 4))
    kept, counted = similarity.lddt_counts(atoms, truth, owner, torch.ones(60, 60, dtype=torch.bool))
    pair = as_atom_array(truth, owner), as_atom_array(atoms, owner)
    assert kept.sum() / counted.sum() == pytest.approx(bio.lddt(*pair), abs=1e-3)
    np.testing.assert_allclose(kept / counted, bio.lddt(*pair, aggregation="residue"), atol=5e-3)

    index, trace = torch.arange(60), coords[:, CENTRE]
    points = (trace + spread * noise(3, 60, 3)) @ rotations_from(noise(4, 4))
    reference = as_atom_array(trace, index)
    laid = bio.superimpose(reference, as_atom_array(points, index))[0]
    least_squares = bio.tm_score(reference, laid, index.numpy(), index.numpy())
    assert least_squares - 1e-4 <= similarity.tm_score(points, trace) <= least_squares + 0.04


def test_tm_score_finds_the_half_that_is_right():
    truth = torch.from_numpy(helix("A" * 60).coords[:, CENTRE])
    assert similarity.tm_score(torch.cat([truth[:30], truth[30:] + 200]), truth) == pytest.approx(0.5, abs=0.01)


def test_contact_precision_shares_out_ties():
    scores, is_contact = torch.tensor([9.0, 5, 1, 1, 1, 1]), torch.tensor([1, 1, 1, 0, 0, 0]).bool()
    assert similarity.contact_precision(scores, is_contact, scores < 9, 3) == pytest.approx((1 + 2 / 4) / 3)


def test_ligand_rmsd_is_measured_in_the_pocket():
    truth, is_ligand = 3 * noise(0, 20, 3), torch.arange(20) >= 15
    points = (truth + torch.tensor([0, 3, 4]) * is_ligand[:, None]) @ rotations_from(noise(1, 4))
    assert similarity.ligand_rmsd(points, truth, is_ligand, ~is_ligand) == pytest.approx(5, abs=1e-3)


def test_couplings_are_those_of_the_inverse_covariance_and_find_a_planted_pair():
    rows = np.random.default_rng(0).integers(20, size=(150, 12)).astype(np.uint8)
    rows[:, 9] = (rows[:, 2] + 7) % 20
    found = covariance.analyse(rows, np.arange(12), with_couplings=True).couplings
    assert divmod(int(found[..., 0].argmax()), 12) in ((2, 9), (9, 2))

    hot = np.eye(21)[rows].reshape(150, -1)
    inverse = np.linalg.inv(np.cov(hot.T, bias=True) + 4.5 / 150**0.5 * np.eye(12 * 21)).reshape(12, 21, 12, 21)
    norms = np.sqrt((inverse[:, :20, :, :20] ** 2).sum((1, 3))) * (1 - np.eye(12))
    np.testing.assert_allclose(found[..., 1].sinh(), norms / np.sqrt((norms**2).mean()), atol=1e-3)


@given(st.text(AMINO_ACIDS, min_size=1, max_size=30), st.text(AMINO_ACIDS, min_size=1, max_size=30))
def test_local_scores_agree_with_biotite(first, second):
    first, second = first + second, second[:9] + first + second[12:]
    pair, matrix = map(ProteinSequence, (first, second)), SubstitutionMatrix.std_protein_matrix()
    expected = align_optimal(*pair, matrix, gap_penalty=(-12, -1), local=True, max_number=1)[0].score
    assert homology.local_score(encode(first, "protein"), encode(second, "protein"), homology._scores()) == expected


@pytest.mark.parametrize(("name", "order"), [("C1", 1), ("c3", 3), ("D2", 4), ("D5", 10)])
def test_operators_form_a_group_of_rotations(name, order):
    group = operators(name)
    gaps = torch.cdist((group[:, None] @ group).reshape(-1, 9).double(), group.reshape(-1, 9).double())
    assert len(group) == order and ((gaps < 1e-3).sum(1) == 1).all() and (group.det() > 0.999).all()


def test_haem_from_smiles_is_flat_around_its_iron():
    smiles = "Cc1c2n3c(c1CCC(=O)O)C=C4C(=C(C5=[N]4[Fe]36[N]7=C(C=C8N6C(=C5)C(=C8C)C=C)C(=C(C7=C2)C)C=C)C)CCC(=O)O"
    haem = ligand(smiles).component
    iron = haem.elements.tolist().index(26)
    core = haem.coords[haem.hops[iron] <= 3] - haem.coords[iron]
    assert np.linalg.norm(haem.coords[haem.neighbours[iron]] - haem.coords[iron], axis=1) == pytest.approx(2, abs=0.2)
    assert len(core) == 25 and np.linalg.svd(core)[1][2] / 5 < 0.3


def test_an_sdf_may_call_its_bonds_single_or_aromatic(tmp_path):
    lines = Chem.MolToMolBlock(Chem.MolFromSmiles("c1ccccc1")).splitlines()
    lines[10:16] = [f"{line[:8]}{int(line[8]) + 5}{line[9:]}" for line in lines[10:16]]
    (tmp_path / "a.sdf").write_text("\r\n".join([*lines, "$$$$", ""]))
    (benzene,) = by_file(tmp_path / "a.sdf", "test")
    assert benzene.bonds[:, 2].tolist() == [AROMATIC] * 6 and sorted(benzene.orders) == [1, 1, 1, 2, 2, 2]
