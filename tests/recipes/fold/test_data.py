"""Files, alignments, clusters, datasets and crops."""

import gzip
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fold_files import SHARED, example, helix, ligand, moved, needs_shared, random_sequence, recipe, save, strand
from hypothesis import given
from hypothesis import strategies as st

from launcher import UserError
from launcher.randomness import Draw
from launcher_recipes.fold import homology, library
from launcher_recipes.fold.alignments import read_alignment
from launcher_recipes.fold.components import from_ccd, volumes
from launcher_recipes.fold.crops import crop
from launcher_recipes.fold.formats import read_structure
from launcher_recipes.fold.residues import CENTRE, GAP, MASK, decode, encode, tables
from launcher_recipes.fold.structure import Alignment, Chain, Structure


def atom(name, residue, number, x, element, record="ATOM", altloc=" ", insertion=" ", chain="A"):
    identity = f"{record:<6}    1  {name:<3}{altloc}{residue:>3} {chain}{number:4}{insertion}"
    return f"{identity}   {x:8.3f}{1:8.3f}{2:8.3f}  1.00  0.00{element:>12}"


def backbone(residue, number, x, **more):
    return [atom(name, residue, number, x + 1.3 * at, name[0], **more) for at, name in enumerate(("N", "CA", "C"))]


def mutated(sequence, every=4):
    return "".join("G" if at % every == 1 else letter for at, letter in enumerate(sequence))


def corpus(*overrides):
    return recipe(*overrides, data="data").corpus


def splits_of(found):
    return {entry.name: place.split for entry, place in zip(found.library.entries, found.places, strict=True)}


def test_an_awkward_file_is_ordinary():
    model = [
        *backbone("SER", 1, 0),
        atom("OG", "SER", 1, 50, "O", altloc="A"),
        atom("OG", "SER", 1, 60, "O", altloc="B"),
        atom("H", "SER", 1, 70, "H"),
        *backbone("HIE", 1, 3.9, insertion="A"),
        *backbone("MSE", 2, 7.8, record="HETATM"),
        atom("SE", "MSE", 2, 40, "SE", record="HETATM"),
        *backbone("SEP", 7, 30, record="HETATM"),
        *backbone("GLY", 20, 33.9),
        "TER",
        atom("ZN", "ZN", 100, 80, "ZN", record="HETATM"),
        atom("O", "HOH", 101, 90, "O", record="HETATM"),
        atom("C", "LIG", 1, 95, "C", record="HETATM"),
        atom("C", "LIG", 1, 96.4, "C", record="HETATM"),
    ]
    Path("a.pdb").write_text("\n".join(["MODEL        1", *model, "ENDMDL", "MODEL        2", *model[:3], "ENDMDL"]))
    protein, zinc, unknown = read_structure(Path("a.pdb")).chains
    assert protein.sequence == "SHMSG" and protein.positions.tolist() == [0, 1, 2, 7, 8]
    slots = [tables().slots[token] for token in protein.tokens]
    assert (protein.coords[0, slots[0]["OG"], 0], protein.coords[2, slots[2]["SD"], 0]) == (50, 40)
    assert np.isfinite(protein.coords[..., 0]).sum() == 17
    assert zinc.component.elements.tolist() == [30] and unknown.component.bonds[:, :2].tolist() in ([[0, 1]], [[1, 0]])


def test_declared_residues_and_the_assembly_are_built():
    matrices = ("1 0 0 0", "0 1 0 0", "0 0 1 0"), ("-1 0 0 0", "0 -1 0 0", "0 0 1 0")
    rows = [
        "REMARK 350   BIOMT{}{:4}{:10.6f}{:10.6f}{:10.6f}{:15.5f}".format(axis, number, *map(float, row.split()))
        for number, matrix in enumerate(matrices, 1)
        for axis, row in enumerate(matrix, 1)
    ]
    header = ["REMARK 350 BIOMOLECULE: 1", "REMARK 350 APPLY THE FOLLOWING TO CHAINS: A", *rows]
    body = ["SEQRES   1 A    4  MET ALA LYS GLY", *backbone("ALA", 2, 5), *backbone("LYS", 3, 8.9)]
    Path("a.pdb").write_text("\n".join(header + body))
    first, second = read_structure(Path("a.pdb")).chains
    assert first.sequence == "MAKG" and np.isfinite(first.coords[:, CENTRE, 0]).tolist() == [False, True, True, False]
    np.testing.assert_allclose(second.coords, first.coords * [-1, -1, 1], atol=1e-5)


def test_a_ligand_that_no_assembly_names_is_kept():
    identity = [
        "REMARK 350   BIOMT{}   1{:10.6f}{:10.6f}{:10.6f}{:15.5f}".format(i + 1, *np.eye(4)[i]) for i in range(3)
    ]
    header = [
        line
        for number, chain in enumerate("AB", 1)
        for line in (
            f"REMARK 350 BIOMOLECULE: {number}",
            f"REMARK 350 APPLY THE FOLLOWING TO CHAINS: {chain}",
            *identity,
        )
    ]
    body = save(Path("a.pdb"), helix("MKTA"), moved(helix("GSDE", "B"), 15), moved(ligand("CCO"), 6)).read_text()
    Path("a.pdb").write_text("\n".join([*header, body]))
    assert [chain.sequence for chain in read_structure(Path("a.pdb")).chains] == ["MKTA", "UNL"]


@pytest.mark.parametrize("second", ["MKTA", "GSDE"])
@pytest.mark.parametrize(("name", "by_segment"), [(" ", False), (" ", True), ("A", False), ("P", True)])
def test_chains_without_names_of_their_own_are_told_apart(second, name, by_segment):
    lines = save(Path("a.pdb"), helix("MKTA"), moved(helix(second, "B"), 15)).read_text().splitlines()
    lines = [line for line in lines if line.startswith("ATOM" if by_segment else ("ATOM", "TER"))]
    renamed = (f"{line[:21]}{name}{line[22:72]}{f'PRO{line[21]}' * by_segment:4}{line[76:]}" for line in lines)
    Path("a.pdb").write_text("\n".join(renamed))
    assert [chain.sequence for chain in read_structure(Path("a.pdb")).chains] == ["MKTA", second]


def test_a_ter_at_a_gap_does_not_end_the_chain():
    lines = [line[:54] for line in save(Path("a.pdb"), helix("MKTAYIAKQ")).read_text().splitlines() if "ATOM" in line]
    before, after = ([line for line in lines if int(line[22:26]) in part] for part in (range(5), range(7, 10)))
    Path("a.pdb").write_text("\n".join([*before, "TER", *after]))
    (chain,) = read_structure(Path("a.pdb")).chains
    assert chain.sequence == "MKTAAKQ" and chain.positions.tolist() == [0, 1, 2, 3, 6, 7, 8]


@pytest.mark.parametrize("suffix", [".pdb", ".cif"])
def test_what_is_written_is_read_back_with_haem(suffix):
    haem = from_ccd("HEM")
    chains = helix("MKHW"), strand("GCU"), strand("AT", "dna", "D"), Chain.ligand("H", haem, haem.coords)
    path = save(Path(f"a{suffix}"), *chains)
    Path(f"b{suffix.upper()}.gz").write_bytes(
        gzip.compress(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    )
    found = read_structure(Path(f"b{suffix.upper()}.gz"))
    assert [(one.kind, one.sequence) for one in found.chains] == [(one.kind, one.sequence) for one in chains]
    for read, written in zip(found.chains, chains, strict=True):
        is_seen = np.isfinite(written.coords)
        np.testing.assert_allclose(read.coords[is_seen], written.coords[is_seen], atol=1e-3)
    iron = haem.elements.tolist().index(26)
    assert haem.elements[haem.neighbours[iron]].tolist() == [7] * 4


@pytest.mark.parametrize(
    "text",
    [
        ">q\nMKTA\n>b\nMK-fgA\n\0",
        "\ufeff#4\t1\r\n>ss_pred\r\nCCHH\r\n>q\r\nmk\r\nta\r\n\r\n>b\r\nMK-fgA\r\n",
        ">q\nMKT..A\n>b\nMK-fgA*\n",
    ],
)
def test_an_a3m_is_read_as_programs_write_it(text):
    Path("a.a3m").write_bytes(text.encode())
    tokens, deletions = read_alignment(Path("a.a3m"))
    assert (
        decode(tokens[0]) == "MKTA" and tokens[1].tolist() == [12, 11, GAP, 0] and deletions[1].tolist() == [0, 0, 0, 2]
    )


@given(st.lists(st.tuples(st.text("acd", max_size=3), st.sampled_from("ACDW-")), min_size=1, max_size=9))
def test_insertions_are_counted_and_dropped(tmp_path_factory, columns):
    path = tmp_path_factory.getbasetemp() / "property.a3m"
    path.write_text(f">q\n{'M' * len(columns)}\n>b\n{''.join(map(''.join, columns))}\n")
    tokens, deletions = read_alignment(path)
    assert deletions[1].tolist() == [len(inserted) for inserted, _ in columns]
    assert ["-" if token == GAP else decode([token]) for token in tokens[1]] == [letter for _, letter in columns]


def test_broken_files_and_wrong_alignments_are_named_and_strict_refuses_them(capsys, monkeypatch):
    for seed in range(3):
        save(Path(f"data/deep/{seed}.pdb"), helix(random_sequence(seed)))
    Path("data/0.a3m").write_text(f">q\nHH{random_sequence(0)}\n>b\n--{random_sequence(9)}\n")
    Path("data/1.a3m").write_text(f">q\n{mutated(random_sequence(1), 30)}\n")
    Path("data/empty.cif").write_text("")
    Path("data/cut.pdb.gz").write_bytes(gzip.compress(Path("data/deep/0.pdb").read_bytes())[:200])
    Path("data/syntax.cif").write_text("data_x\nloop_\n_atom_site.id\n'open")
    Path("data/letters.pdb").write_text(atom("CA", "ALA", 1, 5, "C").replace("5.000", "5.0x0"))
    found = corpus()
    warning = capsys.readouterr().err
    assert (
        "5 files" in warning
        and "line 1 has no three numbers" in warning
        and all(name in warning for name in ("1.a3m", "empty.cif", "cut.pdb.gz", "syntax.cif"))
    )
    assert [entry.is_aligned for entry in found.library.entries] == [True, False, False]
    assert decode(found.library.load(found.library.entries[0]).chains[0].alignment.tokens[1]) == random_sequence(9)

    monkeypatch.setattr(library, "read_structure", None)  # the cache answers from here on
    with pytest.raises(UserError, match=r"(?s)5 files cannot be used.*empty\.cif"):
        corpus("data.strict=true")


def test_without_a_listing_relatives_share_a_split():
    for seed in range(12):
        save(Path(f"data/{seed}a.pdb"), helix(random_sequence(seed)))
        save(Path(f"data/{seed}b.pdb"), helix(mutated(random_sequence(seed))), ligand("CCO"))
    splits = splits_of(corpus())
    assert all(splits[f"{seed}a"] == splits[f"{seed}b"] for seed in range(12))
    assert Counter(splits.values()) == {"train": 20, "val": 2, "test": 2}
    assert list(corpus().held_out("val")) == ["proteins", "ligands"]


def test_a_tag_that_was_not_seen_relates_nothing():
    tag = "MGSSHHHHHHSSGLVPRGSH"
    for seed in range(2):
        path = save(Path(f"data/{seed}.pdb"), helix(tag + random_sequence(seed)))
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if line[:4] != "ATOM" or int(line[22:26]) > len(tag)))
    found = corpus()
    assert found.library.load(found.library.entries[0]).chains[0].sequence.startswith(tag)
    assert sorted(splits_of(found).values()) == ["train", "val"]


def test_a_relative_that_shares_no_word_is_found_and_in_a_large_set_a_near_one(monkeypatch):
    first = random_sequence(0, 60)
    remote = "".join("P" if at % 4 == 1 else letter for at, letter in enumerate(first))
    decoys = [first[at : at + 6] + random_sequence(at, 54) for at in range(10, 50, 10)]
    sequences = [encode(one, "protein") for one in (*decoys, first, remote, mutated(decoys[0], 30))]
    monkeypatch.setattr(homology, "LEAST_CANDIDATES", 2)
    assert homology.related_pairs(sequences) == [(0, 6), (4, 5)]
    monkeypatch.setattr(homology, "MOST_IN_FULL", 2)
    assert homology.related_pairs(sequences) == [(0, 6)]


def test_a_complex_is_not_trained_on_if_one_chain_is_listed_in_a_held_out_cluster():
    save(Path("data/pair.pdb"), helix(random_sequence(0)), moved(helix(random_sequence(1), "B"), 12))
    for seed, name in enumerate(("held", "free"), 2):
        save(Path(f"data/{name}.pdb"), helix(random_sequence(seed)))
    rows = "name cluster split\npair_A 1 train\npair_B 2 train\nheld 2 valid\nfree 3 train\n"
    Path("data/chains.tsv").write_text(rows.replace(" ", "\t"))
    assert splits_of(corpus()) == {"pair": "unused", "held": "val", "free": "train"}


@pytest.mark.parametrize(("files", "expected"), [(1, {"train": 1}), (2, {"train": 1, "val": 1})])
def test_a_folder_of_few_files_trains(files, expected):
    for seed in range(files):
        save(Path(f"data/{seed}.pdb"), helix(random_sequence(seed)))
    assert Counter(splits_of(corpus()).values()) == expected


def test_a_listing_is_followed_and_nothing_related_to_its_held_out_chains_is_trained_on():
    sequences = {name: random_sequence(seed) for seed, name in enumerate(("a", "b", "held", "mate", "flagged", "free"))}
    for name, sequence in (sequences | {"relative": mutated(sequences["held"])}).items():
        save(Path(f"data/{name}.pdb"), helix(sequence))
    save(Path("data/pair.pdb"), helix(sequences["a"]), moved(helix(sequences["held"], "B"), 12))
    rows = "Split\tname\tcluster\ntrain\ta\t1\nTrain\tB.pdb\t1\nvalid\theld\t2\ntrain\tmate\t2\n\n\t\t\n"
    Path("data/chains.tsv").write_text(rows)
    Path("data/distillation.tsv").write_text("name\trelated_to_heldout\nflagged\t1\nfree\t0\n")
    found = corpus()
    unused = dict.fromkeys(("mate", "flagged", "relative", "pair"), "unused")
    assert splits_of(found) == {"a": "train", "b": "train", "free": "train", "held": "val"} | unused
    assert found.datasets["proteins"].chances.tolist() == [0.25, 0.25, 0.5]
    assert found.held_out("test") == {}

    Path("data/chains.tsv").write_text(rows.replace("valid", "vlid"))
    with pytest.raises(UserError, match=r"chains\.tsv.*4.*Did you mean 'valid'"):
        corpus()


def test_chains_whose_names_differ_only_in_case_have_their_own_rows_and_alignments():
    for seed, (name, folder, other) in enumerate([("x_A", "one", "two"), ("x_a", "two", "one")]):
        save(Path(f"data/{folder}/{name}.pdb"), helix(random_sequence(seed)))
        Path(f"data/{other}").mkdir(exist_ok=True)
        Path(f"data/{other}/{name}.a3m").write_text(f">q\n{random_sequence(seed)}\n")
    Path("data/chains.tsv").write_text("name\tcluster\tsplit\nx_A\t1\ttrain\nx_a\t2\tvalid\n")
    found = corpus("data.strict=true")
    assert splits_of(found) == {"x_A": "train", "x_a": "val"} and all(one.is_aligned for one in found.library.entries)


def test_datasets_are_mixed_by_fraction_and_negatives_are_paired():
    for seed in range(3):
        save(Path(f"data/{'mine/' * (seed == 2)}{seed}.pdb"), helix(random_sequence(seed, 14)))
    shares = "{proteins: {fraction: 2}, negatives: {fraction: 1}, mine: {fraction: 1, folder: mine}}"
    found, rng = corpus("data.held_out=0", f"data.datasets={shares}"), np.random.default_rng(0)
    drawn = [found.draw(rng) for _ in range(300)]
    counts = Counter(name for name, _ in drawn)
    assert [counts[name] / 300 for name in ("proteins", "negatives", "mine")] == pytest.approx(
        [0.5, 0.25, 0.25], abs=0.07
    )
    for name, structure in drawn:
        assert (structure.name == "2") == (name == "mine")
        assert [chain.body for chain in structure.chains] == ([0, 1] if name == "negatives" else [0])
    with pytest.raises(UserError, match=r"data\.datasets\.other\.folder"):
        corpus("data.datasets.other.folder=absent")


@pytest.fixture(scope="module")
def assembly():
    first = helix("A" * 40)
    drug = moved(ligand("CCCCCO"), first.coords[30, CENTRE] + 4)
    return Structure("test", [first, moved(first, [0, 9, 0]), drug])


@given(st.integers(8, 90), st.booleans(), st.integers(0, 1000))
def test_a_crop_fills_its_size_and_takes_a_ligand_whole(assembly, size, is_spatial, seed):
    tokens = crop(assembly, size, is_spatial, np.random.default_rng(seed))
    assert min(size, 80) <= len(tokens) <= size and (np.diff(tokens) > 0).all()
    assert (tokens >= 80).sum() in ((6,) if is_spatial else (0, 6))
    if not is_spatial:
        assert all((np.diff(tokens[assembly.chain_of[tokens] == chain]) == 1).all() for chain in range(2))


def test_the_alignment_is_masked_and_drawn_afresh_for_each_cycle():
    chain = helix(random_sequence(0))
    rows = np.vstack([chain.tokens, np.random.default_rng(0).integers(20, size=(99, 30))]).astype(np.uint8)
    one = example(recipe("data.msa_rows=40").config, replace(chain, alignment=Alignment(rows, 0 * rows)))
    msa, (truth, where) = one.inputs.msa.tokens, one.masked
    assert msa.shape == (2, 40, 30) and one.inputs.extra.tokens.shape == (2, 8, 30)
    assert where.float().mean() == pytest.approx(0.15, abs=0.03) and (msa[1] == truth)[~where].all()
    assert (msa[1][where] == MASK).float().mean() == pytest.approx(0.8, abs=0.1) and (
        msa[0] != msa[1]
    ).float().mean() > 0.5
    seen = {row.tobytes() for row in np.vstack([truth, one.inputs.extra.tokens[1]]).astype(np.uint8)}
    assert len(seen) == 47 and seen <= {row.tobytes() for row in rows}


@needs_shared
def test_every_shared_structure_loads_and_a_run_mixes_all_kinds(tmp_path):
    # Of the single chains, which are all alike, a sample.
    files = [
        path
        for folder in ("awkward", "ligand_complexes", "nucleic", "oligomers")
        for path in (SHARED / folder).iterdir()
    ]
    for path in [*files, *sorted((SHARED / "distillation").iterdir())[:6]]:
        (tmp_path / "data" / path.parent.name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / path.parent.name / path.name).symlink_to(path)
    fold = recipe("data.strict=true", "data.datasets.negatives.fraction=0.2", data="data")
    assert len(fold.corpus.library.entries) == 8 + 28 + 5 + 10 + 3
    model, examples = fold.build_model(), [fold.example(at, Draw(0, "load", at, at)) for at in range(30)]
    assert {one.dataset for one in examples} == {"proteins", "complexes", "nucleic", "ligands", "negatives"}
    assert all(fold._terms(model, one, model(one.inputs), True)[0].isfinite() for one in examples)
    assert list(fold.corpus.held_out("val")) == ["proteins", "complexes", "nucleic", "ligands"]
    chains = [one for entry in fold.corpus.library.entries for one in fold.corpus.library.load(entry).chains]
    ligands = [(one.coords[:, CENTRE], one.component) for one in chains if one.component]
    with np.errstate(invalid="ignore"):  # of atoms that were not seen
        hands = np.concatenate([volumes(seen, one.stereocentres) * one.handedness for seen, one in ligands])
    assert (hands > 0).sum() > 100 and not (hands < 0).any()
    assert all(read_structure(path).kind == "protein" for path in SHARED.glob("[cd][hi]*/*.pdb.gz"))
