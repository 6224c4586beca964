"""A RoseTTAFold All-Atom style network predicts proteins, nucleic acids, ligands and ions together."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property, partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from launcher import Draw, Draws, Lazy, Loss, Mean, Recipe, UserError, log, summed, tell_once

from . import jobs, metrics, sampling
from .config import FoldConfig
from .crops import crop
from .data import Corpus
from .features import featurize
from .library import Entry
from .losses import Example, losses
from .matching import match
from .model import FoldNetwork, Prediction
from .residues import tables
from .structure import Structure
from .structure_track import in_full_precision
from .topology import Topology

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Case(NamedTuple):
    """A structure to evaluate on."""

    example: Example
    share: float  # of its cluster
    aligned_share: float  # of those in its cluster that have an alignment, or 0
    quick: bool


class FoldRecipe(Recipe[FoldConfig]):
    presets = Path(str(files("launcher_configs"))) / "fold"
    outputs = (".cif", ".pdb", ".mmcif")

    @cached_property
    def corpus(self) -> Corpus:
        tables()  # before any worker starts, so that none opens the dictionary
        return Corpus(self.config.data)

    def training_set(self) -> None:
        log.info(self.corpus.summary())

    def fingerprint(self) -> dict[str, str]:
        return {f"the {split} split": self.corpus.digest(split) for split in ("train", "val")}

    def describe(self, index: int) -> str:
        name, structure = self.corpus.draw(self._chooser(index))
        return f"{structure.name} of {name}"

    def _chooser(self, position: int) -> np.random.Generator:
        """Depends on nothing else, so that `describe` can repeat an example's choice."""
        return np.random.default_rng([self.config.seed, position])

    def example(self, item: int, draw: Draw) -> Example:
        name, structure = self.corpus.draw(self._chooser(item))
        is_spatial = draw.rng.random() < self.config.data.datasets[name].spatial
        tokens = crop(structure, self.config.data.crop, is_spatial, draw.rng)
        cycles = int(draw.shared("cycles").integers(self.config.model.cycles)) + 1
        inputs, masked = featurize(structure, tokens, self.config, cycles, draw.rng, training=True)
        return Example(name, structure, tokens, inputs, masked, Topology.of(structure, tokens))

    def collate(self, examples: list[Any]) -> list[Any]:
        """Examples pass through the network one by one, so there is no padding to mask."""
        return examples

    def build_model(self) -> FoldNetwork:
        return FoldNetwork(self.config.model)

    def loss(self, model: FoldNetwork, batch: list[Example], draws: Draws) -> Loss:
        total: Any = 0
        logged = []
        for example, draw in zip(batch, draws, strict=True):
            is_clamped = draw.rng.random() >= self.config.loss.unclamped
            weighted, terms = self._terms(model, example, model(example.inputs), is_clamped)
            terms |= {f"{name}_share": Mean(name == example.dataset, 1) for name in self.corpus.datasets}
            terms["cycles"] = Mean(len(example.inputs.msa.tokens), 1)
            total = total + weighted
            logged.append(terms)
        return Loss(total, len(batch), summed(logged))

    def _terms(
        self, model: FoldNetwork, example: Example, prediction: Prediction, is_clamped: bool
    ) -> tuple[Any, dict[str, Mean]]:
        """The example's loss, and its terms. One that does not apply to it has a count of 0."""
        with in_full_precision(prediction.atoms):
            truth = match(example.structure, example.crop, prediction.atoms)
            sums = losses(example, prediction, truth, model.builder, self.config.loss, is_clamped)
        weights = asdict(self.config.loss.weights)
        counts = {name: prediction.atoms.new_zeros(()) + one.count for name, one in sums.items()}
        means = {name: one.total / counts[name].clamp(min=1) for name, one in sums.items()}
        total = sum(weights[name] * mean for name, mean in means.items() if weights[name])
        return total, {f"{name}_loss": Mean(means[name].detach(), counts[name].clamp(max=1)) for name in weights}

    def evaluation_sets(self, split: str, quick: bool) -> dict[str, Lazy[Case]]:
        held_out, limit = self.corpus.held_out(split), self.config.data.quick_examples if quick else None
        if quick and not held_out:
            tell_once("The data has no validation structure, so nothing is evaluated during training.", is_warning=True)
        return {
            name: Lazy(partial(self._case, name, quick), self._with_shares(entries[:limit]))
            for name, entries in held_out.items()
        }

    def _with_shares(self, entries: list[Entry]) -> list[tuple[Entry, float, float]]:
        """Each with its share of its cluster, and of the part of that which has alignments."""
        aligned = [entry for entry in entries if entry.is_aligned]
        aligned_shares = dict(zip((entry.number for entry in aligned), self.corpus.shares(aligned), strict=True))
        shares = zip(entries, self.corpus.shares(entries), strict=True)
        return [(entry, share, aligned_shares.get(entry.number, 0)) for entry, share in shares]

    def _case(self, dataset: str, quick: bool, item: tuple[Entry, float, float]) -> Case:
        entry, share, aligned_share = item
        structure, rng = self.corpus.library.load(entry), np.random.default_rng(self.config.seed)
        tokens = crop(structure, self.config.data.eval_crop, True, rng)
        inputs, masked = featurize(structure, tokens, self.config, self.config.model.cycles, rng, training=False)
        example = Example(dataset, structure, tokens, inputs, masked, Topology.of(structure, tokens))
        return Case(example, share, aligned_share, quick)

    def evaluate(self, model: FoldNetwork, batch: list[Case], draws: Draws) -> Mapping[str, Mean]:
        return summed(self._scores(model, case) for case in batch)

    def _scores(self, model: FoldNetwork, case: Case) -> dict[str, Mean]:
        prediction = model(case.example.inputs)
        total, terms = self._terms(model, case.example, prediction, is_clamped=True)
        scores = metrics.score(case.example, prediction, model.builder, None if case.quick else self.config.sample)
        watched = [name for name in ("distance_loss", "torsion_loss") if terms[name].count]
        scores |= {"loss": float(total)} | {name: float(terms[name].total) for name in watched}
        shares = {name: case.aligned_share if name.startswith("aligned_") else case.share for name in scores}
        return {name: Mean(shares[name] * scores[name], shares[name]) for name in scores if shares[name]}

    def summarize(self, means: dict[str, float]) -> dict[str, float]:
        return metrics.summarize(means)

    def pictures(self, model: FoldNetwork) -> dict[str, "Figure"]:
        from .plots import draw

        example = next(iter(self.evaluation_sets("val", quick=True).values()))[0].example
        result = sampling.predict(model, example.structure, example.crop, example.inputs, None)
        return {"structure": draw(result)}

    def sample(self, model: FoldNetwork, source: Path | None, output: Path) -> None:
        job = jobs.read_job(source, self.config.sample.max_tokens) if source else jobs.Job(self._held_out_structure())
        sampling.run(model, job, self.config, output)

    def _held_out_structure(self) -> Structure:
        for entries in (*self.corpus.held_out("test").values(), *self.corpus.held_out("val").values()):
            for structure in map(self.corpus.library.load, entries):
                if len(structure) <= self.config.sample.max_tokens:
                    log.info(f"Predicting the held-out structure {structure.name}")
                    chains = zip(structure.chains, jobs.chain_names(), strict=False)
                    return Structure(structure.name, [replace(chain, name=name) for chain, name in chains])
        raise UserError("The data has no held-out structure to predict. Give a FASTA, an A3M or a job with --input.")
