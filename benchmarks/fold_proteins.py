"""Scores the files that `sample` writes: python benchmarks/fold_proteins.py RUN FOLDER [test|valid] [PICTURE]

FOLDER has chains.tsv, chains/NAME.pdb.gz and msas/NAME.a3m.gz. Every chain of the split that has an alignment is
predicted from it, and read back and scored by biotite. Means are over clusters.
"""

import csv
import gzip
import json
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import biotite.structure as bio
import numpy as np
import torch
from biotite.structure.io import load_structure
from biotite.structure.io.pdb import PDBFile

import launcher
from launcher.console import quiet
from launcher_recipes.fold.plots import draw_structure, widest_view
from launcher_recipes.fold.similarity import tm_score
from launcher_recipes.fold.structure import Chain, Structure
from launcher_recipes.fold.writing import Result


def alphas(atoms):
    return atoms[atoms.atom_name == "CA"]


def helix(length):
    steps = np.arange(length)
    return np.column_stack([2.3 * np.cos(np.radians(100) * steps), 2.3 * np.sin(np.radians(100) * steps), 1.5 * steps])


def scores(truth, model, confidences):
    index = {key: at for at, key in enumerate(zip(model.res_id, model.atom_name, strict=True))}
    numbers = bio.spread_residue_wise(truth, np.arange(bio.get_residue_count(truth)) + 1)
    places = np.array([index.get(key, -1) for key in zip(numbers, truth.atom_name, strict=True)])
    trace, true_trace = alphas(model), alphas(truth)
    in_helix = bio.annotate_sse(truth)[1:-2] == "a"
    twists = bio.dihedral(*(trace.coord[start : len(trace) - 3 + start] for start in range(4)))
    bonds = bio.index_distance(model, bio.connect_via_residue_names(model).as_array()[:, :2])
    return {
        "lDDT-CA": bio.lddt(true_trace, trace.coord),
        "lDDT": bio.lddt(truth[places >= 0], model.coord[places[places >= 0]]),
        "TM-score": tm_score(torch.from_numpy(trace.coord), torch.from_numpy(true_trace.coord)),
        "helix lDDT-CA": bio.lddt(true_trace, helix(len(trace))),
        "helix TM-score": tm_score(torch.from_numpy(helix(len(trace))).float(), torch.from_numpy(true_trace.coord)),
        "right-handed in helices": (twists[in_helix] > 0).mean() if in_helix.any() else np.nan,
        "bonds outside 1.15 to 1.9 Å": ((bonds < 1.15) | (bonds > 1.9)).sum(),
        **{name: confidences[name] for name in ("bad_bonds", "clashes", "inverted_centres")},
    }


def predict(run, folder, chains, overrides):
    """The scores by cluster, and each chain's true and predicted trace."""
    trained, by_cluster, traces = launcher.load(run, overrides=overrides), defaultdict(list), []
    for row in chains:
        with tempfile.TemporaryDirectory() as scratch, quiet():
            started = time.process_time()
            trained.sample(folder / "msas" / f"{row['name']}.a3m.gz", Path(scratch, "model.cif"))
            seconds = time.process_time() - started
            model = load_structure(Path(scratch, "model.cif"))
            confidences = json.loads(Path(scratch, "model.confidences.json").read_text())
        with gzip.open(folder / "chains" / f"{row['name']}.pdb.gz", "rt") as file:
            truth = PDBFile.read(file).get_structure(model=1)
        found = scores(truth, model, confidences) | {"CPU seconds": seconds}
        by_cluster[row["cluster"]].append(found)
        if len(by_cluster[row["cluster"]]) == 1:
            traces.append((found["lDDT-CA"], row["name"], alphas(truth), alphas(model)))
    return by_cluster, traces


def picture(traces, path):
    """Of the clusters' first chains, the best, the median and the worst, coloured from one end to the other."""
    ranked, figure = sorted(traces, key=lambda trace: -trace[0]), launcher.new_figure(9, 5.6)
    chosen = {"Best": ranked[0], "Median": ranked[len(ranked) // 2], "Worst": ranked[-1]}
    for column, (rank, (lddt, name, truth, model)) in zip(figure.subplots(2, 3).T, chosen.items(), strict=True):
        size, titles = len(truth), (f"{name}, experiment", f"{rank} prediction: lDDT-Cα {lddt:.2f}")
        structure = Structure(name, [Chain.polymer("A", "protein", "A" * size)])
        for axes, trace, title in zip(column, (truth, bio.superimpose(truth, model)[0]), titles, strict=True):
            atoms = np.repeat(trace.coord[:, None], 2, 1)
            result = Result(structure, np.arange(size), atoms, np.linspace(10, 100, size), np.eye(size), np.eye(size))
            draw_structure(axes, result, widest_view(truth.coord))
            launcher.set_title(axes, title)
    figure.savefig(path)


def main(run, folder, split="test", picture_path=None):
    with Path(folder, "chains.tsv").open() as file:
        chains = [row for row in csv.DictReader(file, delimiter="\t") if row["split"] == split and int(row["msa_rows"])]
    for label, overrides in (("as shipped", {}), ("sample.refine=false", {"sample.refine": False})):
        by_cluster, traces = predict(run, Path(folder), chains, overrides)
        print(f"{label}: {len(chains)} chains in {len(by_cluster)} clusters")
        for name in next(iter(by_cluster.values()))[0]:
            means = [np.mean([one[name] for one in cluster]) for cluster in by_cluster.values()]
            print(f"  {name:<28} {np.nanmean(means):8.3f}  ({np.nanmin(means):.3f} to {np.nanmax(means):.3f})")
        if picture_path and not overrides:
            picture(traces, picture_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
