"""Lengths, gaps and times of the network and of two heuristics."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from launcher import Mean

from .data import Set
from .distances import PLANE, Metric, Tour
from .exact import optimal_tour
from .heuristics import farthest_insertion
from .instance import Instance
from .polish import polish

MOST_PROVED_CITIES = 60  # a larger set without tours is compared with the local search


@dataclass
class Case:
    instance: Instance
    reference: str  # what its gap is to: optimum, labels or local_search
    is_quick: bool

    @cached_property
    def reference_length(self) -> float:
        instance = self.instance
        if self.reference == "local_search":
            return instance.length(polish(instance, farthest_insertion(instance.metric), 2 * len(instance), seed=0))
        return instance.length(optimal_tour(instance) if instance.tour is None else instance.tour)


def cases(one: Set, is_quick: bool) -> list[Case]:
    instances = one.instances
    if all(instance.tour is not None for instance in instances):
        return [Case(instance, "optimum" if one.is_optimal else "labels", is_quick) for instance in instances]
    unlabelled = [Instance(instance.name, instance.metric) for instance in instances]
    reference = "optimum" if max(map(len, instances)) <= MOST_PROVED_CITIES else "local_search"
    return [Case(instance, reference, is_quick) for instance in unlabelled]


def gap_percent(lengths: Sequence[float], references: Sequence[float]) -> np.ndarray:
    found, best = np.array(lengths), np.array(references)
    return 100 * np.divide(found - best, np.abs(best), out=np.zeros_like(best), where=best != 0)


def measure(batch: list[Case], prefix: str, solver: Callable[[list[Instance]], list[Tour]]) -> dict[str, Mean]:
    started = time.perf_counter()
    tours = solver([case.instance for case in batch])
    seconds = time.perf_counter() - started
    lengths = [case.instance.length(tour) for case, tour in zip(batch, tours, strict=True)]
    gaps = gap_percent(lengths, [case.reference_length for case in batch])
    totals = {f"gap_to_{batch[0].reference}_percent": gaps.sum(), "length": sum(lengths)}
    # A time in the run's record would differ between equal runs.
    totals |= {} if batch[0].is_quick else {"seconds": seconds}
    return {prefix + name: Mean(total, len(batch)) for name, total in totals.items()}


def measure_heuristic(batch: list[Case], build: Callable[[Metric], Tour]) -> dict[str, Mean]:
    build(Metric(PLANE, np.zeros((1, 2))))  # loading compiled code is no part of solving
    return measure(batch, f"{build.__name__}_", lambda instances: [build(one.metric) for one in instances])
