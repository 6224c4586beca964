"""The named datasets, and what an example draws from them."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from launcher import UserError, digest, log

from . import embedded, splits
from .alignments import as_template
from .config import DatasetConfig, FoldDataConfig
from .library import Entry, Library, walk
from .structure import Chain, Structure

MOST_FAULTS_SHOWN = 20
TEMPLATE_NOISE = 0.3  # Å, when a chain stands in as its own template


class Dataset(NamedTuple):
    config: DatasetConfig
    entries: list[Entry]
    chances: np.ndarray  # equal for every cluster, and within one for every entry, but for `aligned_weight`


class Corpus:
    def __init__(self, config: FoldDataConfig) -> None:
        self.config = config
        self.library, self.places = _open(config)
        members = {name: self._members(name, "train") for name, one in config.datasets.items() if one.fraction != 0}
        self.datasets = {name: self._dataset(name, entries) for name, entries in members.items() if entries}
        if not self.datasets:
            kinds = Counter(entry.kind for entry in self.library.entries if self.places[entry.number].split == "train")
            raise UserError(
                f"No dataset in data.datasets with a fraction above 0 has anything to train on, of {dict(kinds)}."
            )
        self.fractions = self._fractions()
        self.relatives: dict[int, list[tuple[Entry, int]]] = defaultdict(list)
        for entry in {entry.number: entry for dataset in self.datasets.values() for entry in dataset.entries}.values():
            for sequence, chain in {sequence: chain for chain, sequence in enumerate(entry.sequences)}.items():
                self.relatives[sequence].append((entry, chain))
        self.related = defaultdict(list)
        for first, second in self.library.related:
            self.related[first].append(second)
            self.related[second].append(first)

    def _members(self, name: str, split: str) -> list[Entry]:
        def takes(dataset: DatasetConfig, entry: Entry) -> bool:
            is_inside = dataset.folder is None or Path(entry.file).is_relative_to(dataset.folder)
            return is_inside and entry.kind in (dataset.kinds or [entry.kind])

        dataset = self.config.datasets[name]
        entries = [entry for entry in self.library.entries if takes(dataset, entry)]
        if dataset.folder is None:
            rivals = [other for other in self.config.datasets.values() if other.folder is not None]
            entries = [entry for entry in entries if not any(takes(rival, entry) for rival in rivals)]
        elif not entries:
            raise UserError(
                f"data.datasets.{name}.folder: data.path has no subfolder '{dataset.folder}' with structures."
            )
        return [entry for entry in entries if self.places[entry.number].split == split]

    def _dataset(self, name: str, entries: list[Entry]) -> Dataset:
        chances = self.shares(entries) * [self.config.aligned_weight if entry.is_aligned else 1 for entry in entries]
        return Dataset(self.config.datasets[name], entries, chances / chances.sum())

    def _fractions(self) -> np.ndarray:
        """Where none is given, the root of the number of clusters decides, so that a rare kind is still seen."""
        sizes = np.sqrt([self.shares(dataset.entries).sum() for dataset in self.datasets.values()])
        given = np.array([dataset.config.fraction or 0 for dataset in self.datasets.values()])
        fractions = np.where(given > 0, given, sizes / sizes.sum())
        return fractions / fractions.sum()

    def shares(self, entries: list[Entry]) -> np.ndarray:
        """Each entry's share of its cluster."""
        sizes = Counter(self.places[entry.number].cluster for entry in entries)
        return np.array([1 / sizes[self.places[entry.number].cluster] for entry in entries])

    def held_out(self, split: str) -> dict[str, list[Entry]]:
        """By dataset, with the first of every cluster before the second of any."""
        sets = {}
        for name in (name for name, dataset in self.config.datasets.items() if not dataset.negative):
            seen: Counter[str] = Counter()
            ranks = {}
            for entry in self._members(name, split):
                seen[cluster := self.places[entry.number].cluster] += 1
                ranks[seen[cluster], entry.number] = entry
            if ranks:
                sets[name] = [ranks[key] for key in sorted(ranks)]
        return sets

    def digest(self, split: str) -> str:
        places = zip(self.library.entries, self.places, strict=True)
        parts = [(entry.file, entry.digest, place.cluster) for entry, place in places if place.split == split]
        return digest([parts])

    def summary(self) -> str:
        lines = [
            f"{name}, {fraction:.0%}: {len(entries):,} structures in {self.shares(entries).sum():,.0f} clusters, "
            f"{sum(entry.is_aligned for entry in entries):,} with an alignment"
            for (name, (_, entries, _)), fraction in zip(self.datasets.items(), self.fractions, strict=True)
        ]
        counts = Counter(place.split for place in self.places)
        held = f"{counts['val']:,} for validation, {counts['test']:,} for testing"
        return "\n  ".join(["Datasets", *lines, f"held out: {held}, and {counts[splits.UNUSED]:,} as their relatives"])

    def draw(self, rng: np.random.Generator) -> tuple[str, Structure]:
        """A dataset by its fraction, and from it a structure by its cluster."""
        name = list(self.datasets)[rng.choice(len(self.datasets), p=self.fractions)]
        config, entries, chances = self.datasets[name]
        entry = entries[rng.choice(len(entries), p=chances)]
        chains = self._chains(entry, rng)
        if config.negative and sum(not chain.component for chain in chains) > 1:
            chains = [replace(one, body=index) for index, one in enumerate(chains) if not one.component]
        elif config.negative:
            others = chances * [self.places[e.number].cluster != self.places[entry.number].cluster for e in entries]
            if others.any():
                partner = entries[rng.choice(len(entries), p=others / others.sum())]
                chains += [replace(chain, body=1) for chain in self._chains(partner, rng)]
        return name, Structure(entry.name, chains)

    def _chains(self, entry: Entry, rng: np.random.Generator) -> list[Chain]:
        structure = self.library.load(entry)
        if not self.config.templates or rng.random() >= self.config.templated:
            return structure.chains
        found = {e: self._templates(entry, structure.chains[e], e, rng) for e in sorted(set(structure.entities))}
        return [replace(one, templates=found[e]) for one, e in zip(structure.chains, structure.entities, strict=True)]

    def _templates(self, entry: Entry, chain: Chain, index: int, rng: np.random.Generator) -> tuple[Chain, ...]:
        """Related chains of other training structures, or failing those a blurred part of the chain itself."""
        if entry.sequences[index] < 0:
            return ()
        sequences = [entry.sequences[index], *self.related.get(entry.sequences[index], ())]
        sources = [source for one in sequences for source in self.relatives.get(one, ()) if source[0] is not entry]
        if sources:
            chosen = [sources[at] for at in rng.permutation(len(sources))[: rng.integers(self.config.templates) + 1]]
            return tuple(as_template(chain, self.library.load(other, False).chains[at]) for other, at in chosen)
        coords = chain.coords + rng.normal(0, TEMPLATE_NOISE, (len(chain), 1, 3)).astype(np.float32)
        start = rng.integers(len(chain))
        coords[start : start + len(chain) // 2] = np.nan
        return (replace(chain, coords=coords),)


def _open(config: FoldDataConfig) -> tuple[Library, list[splits.Place]]:
    if config.path is None:
        library, files = embedded.library(config.embedded), []
    else:
        if not (folder := Path(config.path)).exists():
            raise UserError(f"data.path: {folder} does not exist.")
        library, files = Library.of_folder(folder, config.ignore), walk(folder)
    if faults := library.faults:
        named = "".join(f"\n  {fault}" for fault in faults[:MOST_FAULTS_SHOWN])
        rest = f"\n  {library.cache / 'index.json'} lists the rest." if len(faults) > MOST_FAULTS_SHOWN else ""
        files_are = "1 file" if len(faults) == 1 else f"{len(faults):,} files"
        if config.strict or not library.entries:
            raise UserError(f"{files_are} cannot be used. Mend or remove what is named here:{named}{rest}")
        log.warning(f"Left out {files_are} that cannot be used (data.strict=true makes this an error):{named}{rest}")
    listings = [path for path in files if path.name.lower() == "chains.tsv"]
    if len(listings) > 1:
        raise UserError(f"Both {listings[0]} and {listings[1]} give clusters and splits. Join them into one.")
    flagged = set().union(*(splits.read_flagged(path) for path in files if path.name.lower() == "distillation.tsv"))
    listing = splits.read_listing(listings[0]) if listings else {}
    return library, splits.assign(library, listing, flagged, config.held_out)
