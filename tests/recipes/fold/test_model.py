"""What the network, its losses and the refinement must not depend on, and what they must."""

from dataclasses import asdict, replace

import biotite.structure as bio
import numpy as np
import pytest
import torch
from fold_files import example, helix, ligand, moved, recipe, strand
from torch.nn.functional import one_hot

from launcher.acceleration import compile_blocks
from launcher.randomness import Draw, Draws
from launcher_recipes.fold import maps
from launcher_recipes.fold.alignments import as_template
from launcher_recipes.fold.geometry import Frames, distances, frames, rotations_from, superposition
from launcher_recipes.fold.losses import frame_places, losses, true_maps
from launcher_recipes.fold.matching import match
from launcher_recipes.fold.mending import faults
from launcher_recipes.fold.model import Pose
from launcher_recipes.fold.refinement import refine
from launcher_recipes.fold.residues import CENTRE, NAMES, SLOTS, tables
from launcher_recipes.fold.springs import Springs, chirality_error, chirality_gradient, relax
from launcher_recipes.fold.structure import Alignment

TURN, SHIFT = rotations_from(torch.tensor([0.3, -1.0, 0.5, 0.8])), torch.tensor([7.0, -3.0, 11.0])


def stirred(fold):
    """A new network's layers add nothing, which would pass any test of invariance."""
    torch.manual_seed(0)
    model = fold.build_model()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model


@pytest.fixture(scope="module")
def fold():
    return recipe()


@pytest.fixture(scope="module")
def model(fold):
    return stirred(fold)


@pytest.fixture(scope="module")
def chains():
    """Two copies of a peptide with an alignment and a template, an RNA, a chiral ligand with a phenyl, and an ion."""
    first = helix("DFEAYRKH")
    rows = np.vstack([first.tokens, np.random.default_rng(0).integers(20, size=(15, 8))]).astype(np.uint8)
    first = replace(first, alignment=Alignment(rows, rows % 2), templates=(as_template(first, helix("DFEAYRK")),))
    others = (
        moved(strand("GC"), [0, 14, 0]),
        moved(ligand("C[C@H](O)c1ccccc1"), [-6, -5, 0]),
        moved(ligand("[Zn+2]"), 9),
    )
    return [first, moved(first, [12, 0, 0], seed=1), *others]


def terms(fold, model, one, prediction=None):
    prediction = prediction or model(one.inputs)
    truth = match(one.structure, one.crop, prediction.atoms)
    sums = losses(one, prediction, truth, model.builder, fold.config.loss, clamped=True)
    return {name: (mean.total / mean.count).item() for name, mean in sums.items() if mean.count}


def with_chains(one, chains):
    return one._replace(structure=type(one.structure)("test", list(chains)))


def perfect(model, one, mirror=1):
    """A prediction that is the truth, or its mirror image."""
    prediction = model(one.inputs)
    atoms = torch.from_numpy(one.structure.coords).nan_to_num() * torch.tensor([1, 1, mirror])
    is_known = torch.from_numpy(one.structure.coords[..., 0]).isfinite()
    rotations = torch.where(one.inputs.is_atom[:, None, None], torch.eye(3), frames(atoms[:, :3]).rotations)
    placed = Frames(rotations, atoms[:, CENTRE])
    springs = Springs(placed.view(placed.origins), distances(placed.origins), torch.ones(2, len(atoms), len(atoms)))
    pose = Pose(placed, model.builder.measure(one.inputs.tokens, atoms, is_known)[0], springs)
    atoms = torch.where(is_known[..., None], atoms, model.builder(one.inputs.tokens, placed, pose.torsions))
    return prediction._replace(atoms=atoms, poses=(pose,))


@torch.no_grad()
def test_outputs_follow_a_rigid_motion_of_the_start_and_ignore_one_of_a_template(fold, model, chains):
    inputs = example(fold.config, *chains).inputs
    start = Frames(TURN @ inputs.start.rotations, inputs.start.origins @ TURN.T + SHIFT)
    before, after = model(inputs), model(replace(inputs, start=start, template_atoms=inputs.template_atoms @ TURN - 5))
    torch.testing.assert_close(after.atoms, before.atoms @ TURN.T + SHIFT, atol=0.02, rtol=0)
    torch.testing.assert_close(after[2:], before[2:], atol=5e-3, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize(
    "field", ["couplings", "template_atoms", "handedness", "profile", "extra", "msa", "bonds", "hops"]
)
def test_every_input_is_used(fold, model, chains, field):
    inputs = example(fold.config, *chains).inputs
    value = getattr(inputs, field)
    other = value._replace(tokens=value.tokens.flip(-1)) if isinstance(value, tuple) else value * 0
    assert (model(replace(inputs, **{field: other})).atoms - model(inputs).atoms).abs().max() > 1e-3


@torch.no_grad()
def test_outputs_follow_a_reordering_of_a_ligands_atoms(fold, model):
    one, other = (example(fold.config, ligand(smiles)).inputs for smiles in ("C[C@H](O)CN", "NC[C@H](C)O"))
    order = torch.tensor([4, 3, 1, 0, 2])
    other = replace(other, start=Frames(*(values[order] for values in one.start)))
    before, after = model(one), model(other)
    torch.testing.assert_close(after.atoms[:, CENTRE], before.atoms[order, CENTRE], atol=0.01, rtol=0)
    torch.testing.assert_close(after.pae, before.pae[order][:, order], atol=1e-3, rtol=0)


def test_losses_ignore_a_rigid_motion_of_the_truth(fold, model, chains):
    one = example(fold.config, *chains)
    expected = terms(fold, model, one)
    assert expected.keys() == asdict(fold.config.loss.weights).keys()
    turned = with_chains(one, (moved(chain, [30, -8, 5], seed=3) for chain in chains))
    assert terms(fold, model, turned) == pytest.approx(expected, rel=2e-3)


def test_losses_ignore_the_labels_of_equivalent_chains_and_atoms(fold, model, chains):
    first, second, rna, drug, ion = chains
    one = example(fold.config, *chains)
    flipped = np.take_along_axis(second.coords, tables().swapped[second.tokens][..., None], 1)
    ring = drug.coords[[0, 1, 2, 3, 8, 7, 6, 5, 4]]
    relabelled = (
        replace(first, coords=flipped),
        replace(second, coords=first.coords),
        rna,
        replace(drug, coords=ring),
        ion,
    )
    assert terms(fold, model, with_chains(one, relabelled)) == pytest.approx(terms(fold, model, one), rel=1e-4)

    best = perfect(model, one)
    assert terms(fold, model, with_chains(one, relabelled), best)["atom_fape"] < 2e-3
    wrong = with_chains(one, (first, second, rna, replace(drug, coords=drug.coords[[2, 1, 0, *range(3, 9)]]), ion))
    assert terms(fold, model, wrong, best)["atom_fape"] > 0.01


@pytest.mark.parametrize("make", [lambda: helix("AKLVEAIQRA"), lambda: ligand("C[C@H](O)[C@@H](N)C(=O)O")])
def test_a_mirror_image_is_penalised(fold, model, make):
    one = example(fold.config, make())
    right, wrong = (terms(fold, model, one, perfect(model, one, mirror)) for mirror in (1, -1))
    for name in ("backbone_fape", "atom_fape", "ligand_geometry" if one.inputs.is_atom.any() else "torsion"):
        assert right[name] < 2e-3 and wrong[name] > 0.04, name


def test_chemistry_losses_see_their_faults(fold, model):
    one = example(fold.config, helix("AAAAAAAA"))
    best = perfect(model, one)
    sound = terms(fold, model, one, best)
    shrunk = terms(fold, model, one, best._replace(atoms=0.7 * best.atoms))
    for name in ("bond", "clash", "hydrogen_bond"):
        assert sound[name] < 0.02 and shrunk[name] > 0.1, name


def test_a_negative_pair_has_no_loss_on_its_relative_place(fold, model):
    first, second = helix("AKLVEA"), moved(helix("GSDTWY"), [9, 0, 0])
    for body, is_same in ((1, True), (0, False)):
        one = example(fold.config, first, replace(second, body=body))
        apart = with_chains(one, (first, replace(moved(second, [0, 25, 0], seed=2), body=body)))
        assert (terms(fold, model, apart) == pytest.approx(terms(fold, model, one), rel=1e-3)) == is_same


def test_atoms_that_were_not_seen_cost_nothing(fold, model):
    chain = helix("AKLVEAIQ")
    one = example(fold.config, chain)
    coords = chain.coords.copy()
    coords[2], coords[5, 5:] = np.nan, np.nan
    found = terms(fold, model, with_chains(one, [replace(chain, coords=coords)]), perfect(model, one))
    assert np.isfinite(list(found.values())).all() and max(found["atom_fape"], found["torsion"]) < 2e-3


def test_a_ligand_atoms_frame_is_a_bonded_path_and_an_ion_has_none(fold):
    places, has_frame = frame_places(example(fold.config, ligand("CCO"), ligand("[Na+]")).inputs)
    assert (places[:3] // SLOTS).tolist() == [[1, 0, 2], [2, 1, 0], [1, 2, 0]]
    assert has_frame.tolist() == [True, True, True, False]


def test_following_the_chirality_gradient_turns_a_mirror_image_back(fold):
    chain = ligand("C[C@H](N)O")
    inputs, points = example(fold.config, chain).inputs, torch.from_numpy(chain.coords[:, CENTRE])
    turned = -points
    for _ in range(30):
        turned = turned - 0.1 * chirality_gradient(turned, inputs)
    assert chirality_error(points, inputs) < 0.05 * chirality_error(-points, inputs)
    assert bio.dihedral(*turned[[1, 0, 2, 3]].numpy()) == pytest.approx(
        bio.dihedral(*points[[1, 0, 2, 3]].numpy()), abs=0.2
    )


def test_true_springs_relax_to_the_truth_from_a_random_start(fold, model, chains):
    one = example(fold.config, *chains)
    pose = perfect(model, one).poses[0]
    found = relax(one.inputs.start, pose.springs, one.inputs, rounds=8).origins
    assert (superposition(found, pose.frames.origins).place(found) - pose.frames.origins).norm(dim=-1).max() < 0.1


def test_only_the_last_cycle_has_gradients_and_reaches_every_weight(fold, chains):
    model, modes = stirred(fold), []
    model.blocks[0].register_forward_hook(lambda *_: modes.append(torch.is_grad_enabled()))
    one = example(fold.config, *chains, cycles=3)
    fold._terms(model, one, model(one.inputs), True)[0].backward()
    assert modes == [False, False, True]
    assert [name for name, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()] == []


def test_every_kind_of_input_follows_its_device(fold, model, chains):
    one = example(fold.config, *chains)
    expected = terms(fold, model, one)
    with torch.device("meta"):
        assert terms(fold, model, one) == expected


def test_checkpointing_and_bf16_give_the_same_gradient(chains):
    def gradient(fold, autocast=False):
        model, one = stirred(fold), example(fold.config, *chains)
        with torch.autocast("cpu", enabled=autocast):
            total = fold._terms(model, one, model(one.inputs), True)[0]
        total.backward()
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    plain = gradient(recipe())
    torch.testing.assert_close(gradient(recipe("model.checkpoint=true")), plain)
    assert torch.cosine_similarity(gradient(recipe(), autocast=True), plain, 0) > 0.8


def test_the_cycle_count_is_the_steps_and_no_global_generator_is_touched():
    # Drawn from first, so that no seed gives their states back.
    torch.rand(1), np.random.rand(1000)
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    fold = recipe("model.cycles=4")
    counts = [
        {len(fold.example(at, Draw(0, "load", step, at)).inputs.msa.tokens) for at in range(3)} for step in range(24)
    ]
    assert all(len(count) == 1 for count in counts) and set().union(*counts) == {1, 2, 3, 4}
    assert torch.equal(states[0], torch.get_rng_state()) and (states[1] == np.random.get_state()[1]).all()
    assert len(fold.evaluation_sets("val", quick=True)["proteins"][0].example.inputs.msa.tokens) == 4


def test_a_step_of_the_paper_preset(chains):
    fold = recipe("data.embedded=12", "model.checkpoint=false", preset="paper")
    model, one = fold.build_model(), example(fold.config, chains[0], chains[3], cycles=1)
    loss = fold.loss(model, [one], Draws(0, "model", 1, range(1), torch.device("cpu")))
    loss.total.backward()
    assert len(model.blocks) == 40 and loss.total.isfinite()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)


@torch.no_grad()
def test_refinement_recovers_a_structure_and_its_hand_from_its_maps(fold, model):
    one = example(fold.config, helix("AKLAEAIQRALSG"), moved(ligand("C[C@H](O)/C=C/C"), [-4, -5, 0]))
    best, mirrored = perfect(model, one), perfect(model, one, mirror=-1)
    measured, _ = true_maps(one.inputs, match(one.structure, one.crop, best.atoms), model.builder)
    logits = {name: 9.0 * one_hot(bins, maps.BINS[name]) for name, bins in maps.binned(measured).items()}
    pose = mirrored.poses[0]._replace(torsions=best.poses[0].torsions)
    misled = best._replace(
        maps=logits, poses=(pose,), atoms=model.builder(one.inputs.tokens, pose.frames, pose.torsions)
    )
    atoms = refine(one.structure, one.crop, one.inputs, misled, model.builder, steps=200)
    found, truth = atoms[:, CENTRE], best.atoms[:, CENTRE]
    assert (superposition(found, truth).place(found) - truth).square().sum(-1).mean().sqrt() < 0.6
    assert np.degrees(bio.dihedral(*found[4:8].numpy())) == pytest.approx(50, abs=15)
    assert not any(map(len, faults(atoms.flatten(0, 1)[one.topology.places], one.topology)))


def test_faults_are_found(fold):
    one = example(fold.config, helix("AAAAAA"))
    atoms = perfect(recipe().build_model(), one).atoms

    def counts(changed):
        return [len(found) for found in faults(changed.flatten(0, 1)[one.topology.places], one.topology)]

    assert counts(atoms) == [0, 0, 0] and counts(-atoms) == [0, 0, 6]
    beta = tables().slots[NAMES.index("ALA")]["CB"]
    atoms[0, beta] = atoms[5, beta] + 0.5
    assert all(counts(atoms)[:2])


@pytest.mark.slow
def test_compiling_changes_no_loss_and_a_new_crop_size_compiles_nothing(compiler):
    layers = "[msa_row, msa_column, outer_product, triangle_outgoing, pair_transition, structure]"
    fold = recipe(f"model.blocks=[{{layers: {layers}}}]")
    plain, compiled, counts = stirred(fold), stirred(fold), []
    compile_blocks(compiled)
    for sequence in ("DFEAYRKHL", "DFEAYRKHLMN", "DFEAYRKHLMNPQ"):
        one = example(fold.config, helix(sequence), cycles=1)
        assert terms(fold, compiled, one) == pytest.approx(terms(fold, plain, one), rel=1e-3, abs=1e-5)
        counts.append(compiler.frame_count)
    assert counts[0] == counts[-1] > 0
