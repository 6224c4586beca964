"""Training instances, generated or from the user's file, and the named evaluation sets."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from launcher import Draw, UserError, digest

from .config import MOST_TRAINING_CITIES, Distribution, SetConfig, TourDataConfig
from .distances import Floats, Tour
from .exact import MOST_EXACT_CITIES, optimal_tour
from .formats import Lines, read_instances
from .heuristics import farthest_insertion
from .instance import Instance
from .polish import polish

GENERATED, MOST_HELD_OUT = 256, 1280  # instances in a set


class Set(NamedTuple):
    instances: list[Instance]
    is_optimal: bool  # of their tours, if they have any


def generate(rng: np.random.Generator, cities: int, distribution: str) -> Floats:
    if distribution == "uniform" or (distribution == "mixed" and rng.random() < 0.5):
        return rng.random((cities, 2))
    centres = rng.uniform(0.15, 0.85, (rng.integers(2, 8), 2))
    spreads, cluster = rng.uniform(0.03, 0.12, (len(centres), 1)), rng.integers(len(centres), size=cities)
    points = centres[cluster] + spreads[cluster] * rng.standard_normal((cities, 2))
    return np.abs(1 - np.abs(1 - points))  # reflected at the square's sides


def label(instance: Instance, solver: str) -> Tour:
    if instance.tour is not None:
        return instance.tour
    if solver == "search":
        return polish(instance, farthest_insertion(instance.metric), len(instance) // 4, seed=0)
    if len(instance) > MOST_EXACT_CITIES:
        raise UserError(
            f"{instance.name} has no tour, and exact labels end at {MOST_EXACT_CITIES} cities. Set data.labels=search."
        )
    return optimal_tour(instance)


class Source:
    """`data.path`, whose last instances are held out, or the generator."""

    def __init__(self, config: TourDataConfig) -> None:
        self.config = config

    @cached_property
    def instances(self) -> Sequence[Instance]:
        return read_instances(Path(self.config.path)) if self.config.path else []

    @cached_property
    def digest(self) -> str:
        if isinstance(self.instances, Lines):
            return digest(line for _, line in self.instances.lines)
        return digest(part for instance in self.instances for part in (instance.metric.values, instance.tour))

    @cached_property
    def splits(self) -> dict[str, range]:
        count = len(self.instances)
        held_out = min(int(count * self.config.held_out), MOST_HELD_OUT)
        trained = count - 2 * held_out
        return {
            "train": range(trained),
            "val": range(trained, count - held_out),
            "test": range(count - held_out, count),
        }

    @cached_property
    def by_size(self) -> dict[int, list[int]]:
        sizes = self.instances.sizes if isinstance(self.instances, Lines) else list(map(len, self.instances))
        indices = defaultdict(list)
        for index in self.splits["train"]:
            if not 4 <= sizes[index] <= MOST_TRAINING_CITIES:
                name = self.instances[index].name
                raise UserError(f"{name} has {sizes[index]} cities, and training takes 4 to {MOST_TRAINING_CITIES}.")
            indices[sizes[index]].append(index)
        return dict(indices)

    def draw(self, item: int, draw: Draw) -> Instance:
        """Of the size that the whole step shares. A file of one size is so read in epochs."""
        if not self.config.path:
            cities = draw.shared("cities").integers(self.config.cities[0], self.config.cities[-1] + 1)
            return Instance.planar("a generated instance", generate(draw.rng, int(cities), self.config.distribution))
        pools = list(self.by_size.values())
        pool = pools[
            draw.shared("cities").choice(len(pools), p=[len(one) / len(self.splits["train"]) for one in pools])
        ]
        return self.instances[pool[item % len(pool)]]

    def sets(self, split: str, trained_on: str | None) -> dict[str, Set]:
        """`trained_on` is the digest of the run's own data. All of any other file is held out."""
        sets, config = {}, self.config
        indices = self.splits[split] if trained_on in (None, self.digest) else range(len(self.instances))
        if indices:
            sets["data"] = Set([self.instances[index] for index in indices], config.optimal)
        sets |= {name: _named_set(name, one, split) for name, one in config.sets.items() if one.count != 0}
        if not sets:
            cities = max(self.by_size, default=config.cities[-1])
            distribution: Distribution = "clustered" if config.distribution == "clustered" else "uniform"
            name = f"{distribution}{cities}"
            sets[name] = _named_set(name, SetConfig(cities=cities, distribution=distribution), split)
        return sets


def _named_set(name: str, config: SetConfig, split: str) -> Set:
    if config.path:
        instances = read_instances(config.path)
        return Set([instances[index] for index in range(len(instances))[: config.count]], config.optimal)
    # Not from the run's seed, so that runs can be compared.
    rng = np.random.default_rng([config.cities, *split.encode()])
    points = (generate(rng, config.cities, config.distribution) for _ in range(config.count or GENERATED))
    return Set([Instance.planar(f"{name} {number}", one) for number, one in enumerate(points, 1)], False)
