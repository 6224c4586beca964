"""What `eval` reports of one structure, beside what simple guesses would score."""

import math

import torch
from torch import Tensor

from . import maps, similarity
from .atoms import AtomBuilder
from .config import SampleConfig
from .geometry import Frames, frames
from .losses import Example, true_maps
from .matching import Truth, match
from .model import Prediction
from .refinement import refine
from .residues import CENTRE, SLOTS, TORSIONS

# The Cα trace of an α-helix: its radius, and the turn and the rise for each residue.
HELIX = (2.3, math.radians(100), 1.5)
ALSO_IF_ALIGNED = ("lddt_ca", "contact_precision")
ORDER = ("lddt_ca", "aligned_lddt_ca", "lddt", "tm_score", "contact_precision", "ligand_rmsd", "plddt")


def score(
    example: Example, prediction: Prediction, builder: AtomBuilder, refinement: SampleConfig | None
) -> dict[str, float]:
    """Holds only the metrics that apply, so that no placeholder enters a mean."""
    atoms, values = prediction.atoms, {}
    if refinement and refinement.refine:
        values = {f"unrefined_{name}": value for name, value in _structure_scores(example, atoms)[0].items()}
        atoms = refine(example.structure, example.crop, example.inputs, prediction, builder, refinement.steps)
    scores, truth, local = _structure_scores(example, atoms)
    if refinement:
        values |= {f"baseline_{name}": value for name, value in _baselines(example, builder).items()}
    plddt, is_scored = maps.expectation(prediction.plddt, 1 / maps.PLDDT_BINS), local.isfinite()
    if is_scored.any():
        x, y = plddt[is_scored], local[is_scored]
        moments = {"plddt": x, "_y": y, "_xx": x * x, "_yy": y * y, "_xy": x * y, "plddt_error": (x - y).abs()}
        values |= {name: float(value.mean()) for name, value in moments.items()}
    scores |= _contact_scores(example, prediction, truth, builder)
    return scores | values | {f"aligned_{name}": scores[name] for name in ALSO_IF_ALIGNED if name in scores}


def summarize(means: dict[str, float]) -> dict[str, float]:
    """Adds the correlation of pLDDT with lDDT over all tokens of the set."""
    report = {name: means[name] for name in (*ORDER, *sorted(means)) if name in means and not name.startswith("_")}
    if "plddt" in means:
        x, y = means["plddt"], means["_y"]
        spread = max(means["_xx"] - x * x, 0) * max(means["_yy"] - y * y, 0)
        report["plddt_correlation"] = (means["_xy"] - x * y) / math.sqrt(spread) if spread > 1e-12 else 0.0
    return report


def _structure_scores(example: Example, atoms: Tensor) -> tuple[dict[str, float], Truth, Tensor]:
    """With the matched truth, and each token's lDDT."""
    inputs, truth = example.inputs, match(example.structure, example.crop, atoms)
    known = truth.is_known.flatten().nonzero()[:, 0]
    kept, counted = similarity.lddt_counts(
        atoms.flatten(0, 1)[known], truth.atoms.flatten(0, 1)[known], known // SLOTS, truth.is_related
    )
    values = {"lddt": float(kept.sum() / counted.sum())} if counted.any() else {}
    points, true_points, is_known = atoms[:, CENTRE], truth.atoms[:, CENTRE], truth.is_known[:, CENTRE]
    is_polymer = is_known & ~inputs.is_atom
    if is_polymer.sum() > 2:
        trace, true_trace = points[is_polymer], true_points[is_polymer]
        near, pairs = similarity.lddt_counts(trace, true_trace, is_polymer.nonzero()[:, 0], truth.is_related)
        values["lddt_ca"] = float(near.sum() / pairs.sum().clamp(min=1))
        values["tm_score"] = similarity.tm_score(trace, true_trace)
    ligands = [is_known & (inputs.chains == chain) for chain in inputs.chains[inputs.is_atom].unique()]
    errors = [similarity.ligand_rmsd(points, true_points, one, is_polymer) for one in ligands if one.sum() > 1]
    if errors:
        values["ligand_rmsd"] = sum(errors) / len(errors)
    return values, truth, kept / counted


def _contact_scores(example: Example, prediction: Prediction, truth: Truth, builder: AtomBuilder) -> dict[str, float]:
    """Of the best L/5 pairs of residues that are far apart in their chain, or in different chains."""
    inputs = example.inputs
    measured, is_pair = true_maps(inputs, truth, builder)
    offsets = (inputs.positions - inputs.positions[:, None]).abs()
    apart = torch.where(inputs.chains == inputs.chains[:, None], offsets, offsets.max() + similarity.LONG_RANGE)
    is_candidate = (is_pair & ~inputs.is_atom & ~inputs.is_atom[:, None] & (apart >= similarity.LONG_RANGE)).triu()
    is_contact = measured.distance < maps.CONTACT
    if not (is_contact & is_candidate).any():
        return {}
    rankings = {
        "contact_precision": maps.contact_probability(prediction.maps["distance"]),
        "baseline_contact_precision": -apart.float(),
    }
    if inputs.couplings.any():
        rankings["aligned_dca_contact_precision"] = inputs.couplings[..., 0]
    count = max(int((~inputs.is_atom).sum()) // 5, 1)
    return {name: similarity.contact_precision(one, is_contact, is_candidate, count) for name, one in rankings.items()}


def _baselines(example: Example, builder: AtomBuilder) -> dict[str, float]:
    guess, is_atom = _naive_structure(example, builder), example.inputs.is_atom
    values, truth, _ = _structure_scores(example, guess)
    is_polymer = truth.is_known[:, CENTRE] & ~is_atom
    if "ligand_rmsd" in values and is_polymer.any():
        # A helix has no pocket, so the ligands are put at the middle of the true polymers.
        docked = torch.where(is_atom[:, None, None], guess + truth.atoms[is_polymer, CENTRE].mean(0), truth.atoms)
        values["ligand_rmsd"] = _structure_scores(example, docked)[0]["ligand_rmsd"]
    return values


def _naive_structure(example: Example, builder: AtomBuilder) -> Tensor:
    """All residues in one straight helix, and each ligand's reference conformer at its middle."""
    inputs, (radius, turn, rise) = example.inputs, HELIX
    steps = (~inputs.is_atom).cumsum(0)[:, None] + torch.arange(-1, 2, device=inputs.tokens.device)
    trace = torch.stack([radius * (turn * steps).cos(), radius * (turn * steps).sin(), rise * steps], -1)
    rotations, origins = frames(trace - trace[:, 1].mean(0))
    for chain in inputs.chains[inputs.is_atom].unique().tolist():
        component, where = example.structure.chains[chain].component, inputs.chains == chain
        assert component is not None
        own = component.coords[example.crop[where.cpu().numpy()] - example.structure.starts[chain]]
        origins[where] = origins.new_tensor(own - own.mean(0))
    unbent = origins.new_tensor([1, 0]).expand(len(origins), TORSIONS, 2)
    return builder(inputs.tokens, Frames(rotations, origins), unbent)
