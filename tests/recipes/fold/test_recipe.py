"""The commands, as a user runs them."""

import gzip
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import biotite.structure as bio
import numpy as np
import pytest
import torch
from biotite.structure.info import residue
from biotite.structure.io import load_structure, pdbx
from fold_files import helix, ligand, moved, random_sequence, recipe, save
from rdkit import Chem
from support import column, rows

import launcher
from launcher import UserError
from launcher_recipes.fold.jobs import read_job
from launcher_recipes.fold.residues import decode

JOB = """
proteins:
  - {sequence: MKTAYHAKPR, msa: a.a3m, template: t.pdb, copies: 2}
rna:
  - {sequence: GGCU}
dna: []
ligands:
  - smiles: 'CC(=O)O'
  - ccd: hem
  - sdf: drug.sdf
symmetry: C2
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fold") / "run"
    launcher.train("fold", {"log.curves": False, "train.steps": 30, "eval.every": 30}, config="tiny", run_dir=folder)
    return folder


@pytest.fixture(scope="module")
def trained(run):
    return launcher.load(run, overrides=["sample.steps=10"])


def heavy_atoms(path):
    atoms = load_structure(path, extra_fields=["b_factor"])
    assert "H" not in atoms.element
    return atoms


def test_the_loss_falls_and_every_term_is_logged(run):
    losses = list(column(run, "train/loss").values())
    assert losses[-1] < 0.9 * losses[0]
    assert {f"train/{name}_loss" for name in asdict(recipe().config.loss.weights)} <= rows(run)[-1].keys()


def test_a_job_gives_every_heavy_atom_with_sound_chemistry_and_its_symmetry(run, trained, cli):
    Path("job").mkdir()
    Path("job/job.yaml").write_text(JOB)
    Path("job/a.a3m").write_text(">q\nMKTAYHAKPR\n>b\nMKSAYaIAK-R\n\0")
    Chem.MolToMolFile(Chem.MolFromSmiles("C[C@H](O)/C=C/Cl"), "job/drug.sdf")
    save(Path("job/t.pdb"), helix("GMKTAYHAKAR"))
    cli("sample", run, "--input", "job/job.yaml", "--output", "model.cif", "sample.steps=100")

    atoms, confidences = heavy_atoms("model.cif"), json.loads(Path("model.confidences.json").read_text())
    first, second, rna, acid, haem, drug = bio.chain_iter(atoms)
    assert (len(acid), len(haem), len(drug)) == (4, 43, 6)
    for chain, end, end_atom in ((first, 10, "OXT"), (rna, 1, "OP3")):
        for one in bio.residue_iter(chain):
            whole = residue(one.res_name[0])
            absent = {end_atom} if one.res_id[0] != end else set()
            assert set(one.atom_name) == set(whole.atom_name[whole.element != "H"]) - absent
    assert first.b_factor[first.atom_name == "CA"].tolist() == pytest.approx(confidences["plddt"][:10], abs=0.01)
    assert np.shape(confidences["pae"]) == (77, 77) and Path("model.png").stat().st_size > 10_000
    np.testing.assert_allclose(second.coord, first.coord * [-1, -1, 1], atol=2e-3)

    for chain in (first, rna):
        bonds = bio.connect_via_residue_names(chain).as_array()[:, :2]
        lengths = bio.index_distance(chain, bonds)
        assert len(bonds) >= len(chain) and lengths.min() > 1.15 and lengths.max() < 1.9
    impropers = bio.dihedral(*(first[first.atom_name == name] for name in ("CA", "N", "C", "CB")))
    assert np.degrees(impropers) == pytest.approx(35, abs=15)
    molecule = Chem.MolFromSmiles("CC(O)C=CCl")
    conformer = Chem.Conformer(6)
    conformer.SetPositions(drug.coord.astype(float))
    molecule.AddConformer(conformer)
    Chem.AssignStereochemistryFrom3D(molecule)
    assert Chem.MolToSmiles(molecule) == Chem.CanonSmiles("C[C@H](O)/C=C/Cl")
    bonded = pdbx.get_structure(pdbx.CIFFile.read("model.cif"), model=1, include_bonds=True)
    assert sorted(bonded[bonded.chain_id == "D"].bonds.as_array()[:, 2]) == [1, 1, 2]

    trained.sample("job/job.yaml", "model.pdb")
    as_pdb = heavy_atoms("model.pdb")
    for name in ("chain_id", "res_id", "res_name", "atom_name", "element", "b_factor"):
        assert as_pdb.get_annotation(name).tolist() == atoms.get_annotation(name).tolist()


@pytest.mark.parametrize("refine", [True, False])
def test_dihedral_symmetry_is_exact(trained, monkeypatch, refine):
    monkeypatch.setattr(trained.recipe.config.sample, "refine", refine)
    Path("job.yaml").write_text("proteins: [{sequence: AGSK, copies: 6}]\nsymmetry: D3")
    trained.sample("job.yaml", "a.cif")
    points = heavy_atoms("a.cif").coord
    for image in (bio.rotate(points, [0, 0, 2 * np.pi / 3]), bio.rotate(points, [np.pi, 0, 0])):
        assert np.linalg.norm(image[:, None] - points, axis=-1).min(1).max() < 5e-3


@pytest.mark.parametrize(
    ("ligands", "size"), [("[{smiles: 'c1ccccc1O'}]", 7), ("[{ccd: ZN}]", 1), ("{smiles: '[Na+].[Cl-]'}", 2)]
)
def test_a_ligand_needs_no_protein(trained, ligands, size):
    Path("job.yaml").write_text(f"proteins:\nligands: {ligands}")
    trained.sample("job.yaml", "a.pdb")
    atoms = heavy_atoms("a.pdb")
    assert len(atoms) == size and np.isfinite(atoms.coord).all()


def test_isomers_and_ions_of_another_charge_are_no_copies():
    smiles = ", ".join(f"{{smiles: '{one}'}}" for one in ("C/C=C/C", r"C/C=C\C", "C/C=C/C", "[Cu+]", "[Cu+2]"))
    Path("job.yaml").write_text(f"ligands: [{smiles}, {{ccd: FE}}, {{ccd: FE2}}]")
    assert read_job(Path("job.yaml"), 99).structure.entities.tolist() == [0, 1, 0, 3, 4, 5, 6]


def test_fasta_and_a3m_name_their_chains():
    Path("a.FASTA").write_text(">one\r\nmkt ay\r\nIA*\r\n\r\n>two\r\nGGCU\r\n>three\r\nACGT:MKV\r\n")
    found = [(chain.name, chain.kind, chain.sequence) for chain in read_job(Path("a.FASTA"), 99).structure.chains]
    assert found == [("A", "protein", "MKTAYIA"), ("B", "rna", "GGCU"), ("C", "dna", "ACGT"), ("D", "protein", "MKV")]
    Path("a.a3m.gz").write_bytes(gzip.compress(b">q\nMKTAY\n>b\nMK-AaY\n\0"))
    (chain,) = read_job(Path("a.a3m.gz"), 99).structure.chains
    assert chain.sequence == "MKTAY" and chain.alignment.tokens.shape == (2, 5)


def test_a_colabfold_alignment_of_a_complex_gives_its_chains():
    rows = ">101\t102\nMKTAYSDE\n>a\nMKSAY---\n>b\n-----SwEE\n"
    Path("a.a3m").write_text(f"#5,3\t1,2\n{rows}")
    chains = read_job(Path("a.a3m"), 99).structure.chains
    found = [[decode(row) for row in chain.alignment.tokens] for chain in chains]
    assert found == [["MKTAY", "MKSAY"], ["SDE", "SEE"], ["SDE", "SEE"]]
    Path("a.a3m").write_text(f"#5,4\t1,2\n{rows}")
    with pytest.raises(UserError, match="each chain's length"):
        read_job(Path("a.a3m"), 99)


def test_dna_with_a_wrong_letter_is_not_folded_as_a_protein():
    Path("a.fa").write_text(">a\nACGTTGCAAGRTCA\n")
    with pytest.raises(UserError, match=r"'R' at position 11.*DNA"):
        read_job(Path("a.fa"), 99)
    Path("a.fa").write_text(">antifreeze\nDTASDAAAAAALTAANAKAAAELTAANAAAAAAATAR\n>b\nUUUU\n")
    assert [chain.kind for chain in read_job(Path("a.fa"), 99).structure.chains] == ["protein", "rna"]


@pytest.mark.parametrize(("smiles", "is_open"), [("CC(N)C(=O)O", True), ("CC=CC", True), ("C[C@H](N)/C=C/C", False)])
def test_open_stereochemistry_is_told(capsys, smiles, is_open):
    ligand(smiles)
    assert ("One isomer is picked" in capsys.readouterr().err) == is_open


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("proteins: [{sequence: MKJA}]", "'J' at position 3"),
        ("rna: [{sequence: GGT}]", "'T' at position 3.*RNA"),
        ("proteins: [{sequence: MKTAW, msa: a.a3m}]", "does not match.*Y at position 5"),
        ("proteins: [{sequence: MKTA, msa: a.a3m}]", "does not match.*5 letters"),
        ("proteins: [{sequence: MKTAY, msa: ragged.a3m}]", "line 3.*4 columns"),
        ("proteins: [{sequence: MKTAY, msa: absent.a3m}]", "absent.a3m does not exist"),
        ("proteins: [{sequence: MKTAY, msa: ~nobody-at-all/a.a3m}]", "does not exist"),
        ('proteins: [{sequence: MKTAY, msa: ">q\\nMKTAY"}]', "name of a file"),
        ("proteins: [{sequence: MKTAY, template: a.a3m}]", "must be a PDB or mmCIF"),
        ("proteins: [{sequence: MKTAY, copies: 0}]", "whole number"),
        ("proteins: [{sequence: MKTAY, copies: 999999999}]", "sample.max_tokens"),
        ("proteins: [{msa: a.a3m}]", "no `sequence`"),
        ("protein: [{sequence: MKTAY}]", "Did you mean 'proteins'"),
        ("ligands: [{smiles: 'CC(=O'}]", "not valid SMILES"),
        ("ligands: [{smiles: 'C(C)(C)(C)(C)C'}]", "not a possible molecule.*valence"),
        ("ligands: [{smiles: 'C*'}]", "wildcard"),
        ("ligands: [{smiles: [Na+]}]", "quotes"),
        ("ligands: [{ccd: NOPE1}]", "no molecule 'NOPE1'"),
        ("ligands: [{sdf: a.a3m}]", "not a valid SDF"),
        ("ligands: [{ccd: ZN, smiles: C}]", "exactly one"),
        ("proteins: [{sequence: MKTAY, copies: 2}]\nsymmetry: C3", "copies: 3"),
        ("proteins: [{sequence: MKTAY, copies: 2}]\nsymmetry: T", "such as C3"),
        ("dna: []", "names no molecule"),
        ("MKTAY", "must be a mapping"),
    ],
)
def test_a_bad_job_is_refused_by_cause(job, cause):
    Path("a.a3m").write_text(">q\nMKTAY\n")
    Path("ragged.a3m").write_text(">q\nMKTAY\n>b\nMKTA\n")
    Path("job.yaml").write_text(job)
    with pytest.raises(UserError, match=cause):
        read_job(Path("job.yaml"), 100)


def test_a_folder_trains_is_scored_and_then_is_not_needed(cli):
    for seed in range(4):
        drug = [moved(ligand("CC(=O)N"), 6)] if seed > 1 else []
        save(Path(f"data/{seed}.pdb"), helix(random_sequence(seed, 14)), *drug)
    settings = ("data.path=data", "train.steps=2", "log.curves=false")
    cli("train", "--recipe", "fold", "--config", "tiny", "--run-dir", "run", *settings)
    scores = json.loads(cli("eval", "run", "--json", "sample.steps=10").out)
    names = ("lddt_ca", "lddt", "tm_score", "plddt_correlation", "baseline_lddt_ca", "unrefined_lddt_ca")
    assert {f"val/{kind}/{name}" for kind in ("proteins", "ligands") for name in names} <= scores.keys()
    assert scores["val/proteins/baseline_lddt_ca"] > 0.95  # the truth is a helix
    assert scores["val/ligands/ligand_rmsd"] > 0 and "val/proteins/ligand_rmsd" not in scores

    shutil.rmtree("data")
    Path("run").rename("elsewhere")
    Path("a.fa").write_text(">a\nMKTAY\n")
    cli("sample", "elsewhere", "--input", "a.fa", "--output", "a.pdb", "sample.steps=10")
    assert bio.get_residue_count(heavy_atoms("a.pdb")) == 5


@torch.no_grad()
def test_means_are_of_the_structures_that_a_metric_applies_to_however_they_are_batched():
    fold = recipe()
    model, sets = fold.build_model(), fold.evaluation_sets("val", quick=True)
    peptide, molecule = sets["proteins"][0], sets["molecules"][0]
    together, alone = (fold.evaluate(model, batch, None) for batch in ([peptide, molecule], [molecule]))
    assert together["ligand_rmsd"] == alone["ligand_rmsd"] and together["lddt"].count == peptide.share + molecule.share
    assert "torsion_loss" not in alone
