"""Every term of the loss for one example, each as a sum and a count of what the truth knows."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from launcher import Mean

from . import maps
from .atoms import AtomBuilder
from .config import LossConfig
from .features import Inputs, Masked
from .geometry import Frames, distances, frames, length
from .matching import Truth
from .model import Prediction
from .residues import CENTRE, SLOTS
from .similarity import lddt_counts
from .structure import Structure
from .topology import Topology, gaps

FAPE_UNIT = 10.0  # Å
HYDROGEN_BOND = 3.5  # Å between two nitrogens or oxygens
SLACK = 0.02  # Å of a length's error that cost nothing


class Example(NamedTuple):
    dataset: str
    structure: Structure
    crop: np.ndarray
    inputs: Inputs
    masked: Masked
    topology: Topology


def losses(
    example: Example, prediction: Prediction, truth: Truth, builder: AtomBuilder, config: LossConfig, clamped: bool
) -> dict[str, Mean]:
    inputs = example.inputs
    same_chain = inputs.chains == inputs.chains[:, None]
    ceilings = torch.where(same_chain, config.clamp_within, config.clamp_between) * (1 if clamped else torch.inf)
    return {
        **_map_losses(inputs, prediction, truth, builder),
        "masked_msa": _classified(prediction.msa, example.masked.tokens, example.masked.where),
        **_backbone_losses(inputs, prediction, truth, ceilings),
        **_atom_losses(example, prediction, truth, builder, ceilings),
        **_chemistry_losses(example, prediction, truth),
    }


def _over(values: Tensor, mask: Tensor) -> Mean:
    mask = mask.expand_as(values)
    return Mean((values * mask).sum(), mask.sum())


def _classified(logits: Tensor, targets: Tensor, mask: Tensor) -> Mean:
    targets = torch.where(mask, targets.clamp(0, logits.shape[-1] - 1), -1).flatten()
    return Mean(cross_entropy(logits.flatten(0, -2), targets, ignore_index=-1, reduction="sum"), mask.sum())


def true_maps(inputs: Inputs, truth: Truth, builder: AtomBuilder) -> tuple[maps.Maps, Tensor]:
    """And the pairs for which they are known."""
    is_placed = torch.where(inputs.is_atom, truth.is_known[:, CENTRE], truth.is_known[:, :3].all(1))
    measured = maps.measure(builder.landmarks(inputs.tokens, frames(truth.atoms[:, :3])))
    return measured, (is_placed & is_placed[:, None] & truth.is_related).fill_diagonal_(False)


def _map_losses(inputs: Inputs, prediction: Prediction, truth: Truth, builder: AtomBuilder) -> dict[str, Mean]:
    measured, is_pair = true_maps(inputs, truth, builder)
    is_oriented = is_pair & ~inputs.is_atom & ~inputs.is_atom[:, None]
    return {
        name: _classified(prediction.maps[name], bins, is_pair if name == "distance" else is_oriented)
        for name, bins in maps.binned(measured).items()
    }


def frame_places(inputs: Inputs) -> tuple[Tensor, Tensor]:
    """The places of the three atoms that make each token's frame, and whether it has one.

    A ligand atom takes two neighbours, or at a chain's end its neighbour and the next. An ion has none.
    """
    size = len(inputs.tokens)
    index = torch.arange(size, device=inputs.tokens.device)
    # By the number of bonds, and then heavier atoms first.
    ranks = torch.where((inputs.hops == 2) | (inputs.hops == 3), 1000 * inputs.hops - inputs.tokens, 10_000)
    ranks, nearest = torch.nn.functional.pad(ranks, (0, 2), value=10_000).sort(dim=1, stable=True)
    path = torch.stack([nearest[:, 0], index, nearest[:, 1]], 1).clamp(max=size - 1) * SLOTS + CENTRE
    backbone = index[:, None] * SLOTS + torch.arange(3, device=index.device)
    return torch.where(inputs.is_atom[:, None], path, backbone), ~inputs.is_atom | (ranks[:, 1] < 10_000)


def _frames_at(places: Tensor, prediction: Prediction, truth: Truth) -> tuple[Frames, Frames, Tensor]:
    """The predicted and the true, and whether the truth has three atoms there that are not in a line."""
    triples = truth.atoms.flatten(0, 1)[places]
    arms = normalize(triples[:, ::2] - triples[:, 1:2], dim=-1)
    is_sound = truth.is_known.flatten()[places].all(1) & (arms.prod(1).sum(-1).abs() < 0.95)
    return frames(prediction.atoms.flatten(0, 1)[places]), frames(triples), is_sound


def _backbone_losses(inputs: Inputs, prediction: Prediction, truth: Truth, ceilings: Tensor) -> dict[str, Mean]:
    places, has_frame = frame_places(inputs)
    _, true_frames, is_sound = _frames_at(places, prediction, truth)
    centres, is_known = truth.atoms[:, CENTRE], truth.is_known[:, CENTRE]
    is_pair = (is_known & is_known[:, None] & truth.is_related).fill_diagonal_(False)
    is_seen, true_view = is_pair & (has_frame & is_sound)[:, None], true_frames.view(centres)

    poses = prediction.poses
    rotations, origins = (torch.stack(parts) for parts in zip(*(pose.frames for pose in poses), strict=True))
    rotations = torch.where(inputs.is_atom[:, None, None], frames(origins[:, places // SLOTS]).rotations, rotations)
    errors = length(Frames(rotations, origins).view(origins) - true_view)

    # The likelihood of Laplace distributions in three dimensions and in one, whose widths the layers predict.
    offsets, lengths, sharpness = (torch.stack(parts) for parts in zip(*(pose.springs for pose in poses), strict=True))
    directed, plain = sharpness.clamp(min=1e-6).unbind(1)
    springs = (length(offsets - true_view) * directed / 3 - directed.log()) * (is_seen & ~inputs.is_atom[:, None])
    springs = springs + (lengths - distances(centres)).abs() * plain - plain.log()
    return {
        "backbone_fape": _over(torch.minimum(errors, ceilings) / FAPE_UNIT, is_seen),
        "springs": _over(springs, is_pair),
        "pae": _classified(prediction.pae, (errors[-1].detach() / maps.PAE_STEP).long(), is_seen),
    }


def _atom_losses(
    example: Example, prediction: Prediction, truth: Truth, builder: AtomBuilder, ceilings: Tensor
) -> dict[str, Mean]:
    inputs, size = example.inputs, len(example.crop)
    known = truth.is_known.flatten().nonzero()[:, 0]
    owner, atoms, true_atoms = known // SLOTS, prediction.atoms.flatten(0, 1)[known], truth.atoms.flatten(0, 1)[known]
    true_torsions, is_measured = builder.measure(inputs.tokens, truth.atoms, truth.is_known)
    torsions = torch.stack([pose.torsions for pose in prediction.poses])
    sizes = length(torsions)
    misfit = (torsions / sizes[..., None] - true_torsions).square().sum(-1) + 0.02 * (sizes - 1).abs()

    backbone, has_frame = frame_places(inputs)
    groups = builder.quads(inputs.tokens, torch.arange(size * SLOTS, device=known.device).view(size, SLOTS))
    places = torch.cat([backbone[has_frame], groups[is_measured][:, 1:]])
    predicted_frames, true_frames, is_sound = _frames_at(places, prediction, truth)
    errors, framed = aligned_errors(predicted_frames, atoms, true_frames, true_atoms), places[:, 1] // SLOTS
    errors = torch.minimum(errors, ceilings[framed][:, owner]) / FAPE_UNIT

    kept, counted = lddt_counts(atoms.detach(), true_atoms, owner, truth.is_related)
    return {
        "atom_fape": _over(errors, is_sound[:, None] & truth.is_related[framed][:, owner]),
        "torsion": _over(misfit, is_measured),
        "plddt": _classified(prediction.plddt, (maps.PLDDT_BINS * kept / counted.clamp(min=1)).long(), counted > 0),
    }


def aligned_errors(predicted: Frames, points: Tensor, true: Frames, true_points: Tensor) -> Tensor:
    """How far each point is from the truth once the two are laid together at each frame, (frames, points)."""
    rotations = torch.cat([predicted.rotations, -true.rotations], 1).mT
    shifts = rotations @ torch.cat([predicted.origins, true.origins], 1)[..., None]
    return ((rotations @ torch.cat([points, true_points], 1).T - shifts).square().sum(1) + 1e-4).sqrt()


def _chemistry_losses(example: Example, prediction: Prediction, truth: Truth) -> dict[str, Mean]:
    topology, owner = example.topology, example.topology.tokens
    atoms, true_atoms = prediction.atoms.flatten(0, 1)[topology.places], truth.atoms.flatten(0, 1)[topology.places]
    is_known, in_ligand = truth.is_known.flatten()[topology.places], example.inputs.is_atom[owner]
    stretch = (topology.length_errors(atoms).abs() - SLACK).relu()

    pairs, limits = topology.neighbours(atoms)
    # The truth may be nearer than the rule, as where a ligand is bonded to its protein.
    limits = torch.where(is_known[pairs].all(1), torch.minimum(limits, gaps(true_atoms, pairs)), limits)
    overlaps = (limits - gaps(atoms, pairs)).relu() * truth.is_related[*owner[pairs].T]

    polar = (is_known & ((topology.elements == 7) | (topology.elements == 8))).nonzero()[:, 0]
    apart = distances(true_atoms[polar])
    is_close = (apart > 2.45) & (apart < HYDROGEN_BOND) & (owner[polar, None] < owner[polar])
    bridges = polar[(is_close & truth.is_related[owner[polar]][:, owner[polar]]).nonzero()]
    twist = _over(topology.volume_errors(atoms).abs() / 3, in_ligand[topology.quads[:, 0]])
    return {
        "bond": _over(stretch, ~in_ligand[topology.pairs[:, 0]]),
        "clash": Mean(overlaps.sum(), len(atoms)),
        "hydrogen_bond": Mean.of((gaps(atoms, bridges) - gaps(true_atoms, bridges)).abs().clamp(max=2)),
        "ligand_geometry": _over(stretch, in_ligand[topology.pairs[:, 0]]) + twist,
    }
