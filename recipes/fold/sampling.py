"""Predicts one job, and writes its structure, its confidences and its picture."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from launcher import UserError, log, some, to_device

from . import maps
from .config import FoldConfig, SampleConfig
from .features import Inputs, featurize
from .jobs import Job
from .mending import faults
from .model import FoldNetwork
from .refinement import refine
from .structure import Chain, Structure
from .symmetry import Symmetry
from .topology import Topology
from .writing import Result, require_fit_for_pdb, write_structure


def run(model: FoldNetwork, job: Job, config: FoldConfig, output: Path) -> None:
    from .plots import draw

    structure, everything = job.structure, np.arange(len(job.structure))
    if output.suffix.lower() == ".pdb":
        require_fit_for_pdb(structure)
    log.info(f"Predicting {len(structure):,} tokens: {some([_described(one) for one in structure.chains], 12)}")
    rng = np.random.default_rng(config.seed)
    inputs, _ = featurize(structure, everything, config, config.model.cycles, rng, training=False)
    device = next(model.parameters()).device
    symmetry = to_device(job.symmetry, device)
    result = predict(model, structure, everything, inputs, config.sample, symmetry)

    topology = Topology.of(structure, everything)
    found = faults(torch.from_numpy(result.atoms).flatten(0, 1)[topology.places], topology)
    counts = {name: len(atoms) for name, atoms in found._asdict().items()}
    if any(counts.values()):
        remedy = "Try another seed, or more sample.steps." if config.sample.refine else "sample.refine=true mends them."
        log.warning(f"The structure has faults: {', '.join(f'{k} {n}' for k, n in counts.items() if n)}. {remedy}")
    write_structure(output, result)
    output.with_name(f"{output.stem}.confidences.json").write_text(json.dumps(_confidences(result) | counts) + "\n")
    draw(result).savefig(output.with_suffix(".png"))
    log.info(f"Mean pLDDT {result.plddt.mean():.1f}, beside {output.stem}.confidences.json and {output.stem}.png")


def predict(
    model: FoldNetwork,
    structure: Structure,
    crop: np.ndarray,
    inputs: Inputs,
    config: SampleConfig | None,
    symmetry: Symmetry | None = None,
) -> Result:
    """Without a config, unrefined."""
    inputs = to_device(inputs, next(model.parameters()).device)
    prediction = model(inputs)
    if not prediction.atoms.isfinite().all():
        raise UserError("The network's coordinates are not finite. Its training diverged: try an earlier --checkpoint.")
    atoms, pose = prediction.atoms, prediction.poses[-1]
    if config and config.refine:
        atoms = refine(structure, crop, inputs, prediction, model.builder, config.steps, symmetry)
    elif symmetry:
        symmetric = symmetry.impose(symmetry.oriented(pose.frames))
        atoms = model.builder(inputs.tokens, symmetric, pose.torsions[symmetry.sources])
    plddt = maps.expectation(prediction.plddt, 100 / maps.PLDDT_BINS)
    # No loss teaches the diagonals.
    pae = maps.expectation(prediction.pae, maps.PAE_STEP).fill_diagonal_(0)
    contacts = maps.contact_probability(prediction.maps["distance"]).fill_diagonal_(1)
    return Result(structure, crop, *(values.cpu().numpy() for values in (atoms, plddt, pae, contacts)))


def _described(chain: Chain) -> str:
    return f"{chain.name} ({chain.kind}, {len(chain)})"


def _confidences(result: Result) -> dict[str, Any]:
    """By token, in the order of the structure's file."""
    structure = result.structure
    by_chain = zip(structure.chains, np.split(result.plddt, structure.starts[1:-1]), strict=True)
    return {
        "mean_plddt": round(float(result.plddt.mean()), 2),
        "chain_plddt": {chain.name: round(float(plddt.mean()), 2) for chain, plddt in by_chain},
        "token_chains": [structure.chains[chain].name for chain in structure.chain_of],
        "token_residues": [1 if one.component else index + 1 for one in structure.chains for index in range(len(one))],
        "plddt": result.plddt.astype(float).round(2).tolist(),
        "pae": result.pae.astype(float).round(2).tolist(),
        "contact_probability": result.contacts.astype(float).round(3).tolist(),
    }
