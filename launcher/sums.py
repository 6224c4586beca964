"""Losses and metrics as sums and counts, which add up rightly however a batch is cut."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from .devices import to_floats
from .errors import UserError

Sums = dict[str, tuple[float, float]]  # a total and a count for each name


@dataclass
class Mean:
    total: Tensor | float
    count: Tensor | float

    def __add__(self, other: "Mean") -> "Mean":
        """The mean over the elements of both."""
        return Mean(self.total + other.total, self.count + other.count)

    @classmethod
    def of(cls, values: Tensor, **more: Any) -> Self:
        """The mean of all elements."""
        if values.ndim == 0:
            raise UserError(
                "Mean.of was given one number, and a mean of means depends on how the batch is cut. "
                'Give it the errors themselves, as with reduction="none", or write Mean(total, count).'
            )
        # Half precision would overflow or round a long sum.
        return cls(values.sum() if values.element_size() >= 4 else values.float().sum(), values.numel(), **more)


@dataclass
class Loss(Mean):
    """The mean to minimise. Terms with different counts are added per example, and then `count` is of examples."""

    metrics: Mapping[str, Mean] = field(default_factory=dict)  # logged as train/NAME
    results: Sequence[Any] = ()  # for `Recipe.update`; tensors among them belong on the CPU


def summed(parts: Iterable[Mapping[str, Mean]]) -> dict[str, Mean]:
    """Joins the metrics of single examples, which need not all have the same."""
    means: dict[str, Mean] = {}
    for part in parts:
        means |= {name: means[name] + mean if name in means else mean for name, mean in part.items()}
    return means


def to_sums(means: Mapping[str, Mean]) -> Sums:
    numbers = iter(to_floats([number for mean in means.values() for number in (mean.total, mean.count)]))
    return {name: (next(numbers), next(numbers)) for name in means}


def add(parts: Iterable[Sums]) -> Sums:
    sums: Sums = {}
    for part in parts:
        for name, (total, count) in part.items():
            so_far = sums.get(name, (0.0, 0.0))
            sums[name] = (so_far[0] + total, so_far[1] + count)
    return sums


def averages(sums: Sums) -> dict[str, float]:
    return {name: total / count if count else math.nan for name, (total, count) in sums.items()}
