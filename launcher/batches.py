"""Which examples make up each step, and how processes and micro-batches divide them."""

import math
import sys
from collections.abc import Generator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset, TensorDataset

from .config import EvalConfig, TrainConfig
from .errors import UserError
from .randomness import Draw, derive_seed, seed_globals
from .recipe import Examples, Recipe, defines
from .workers import loading

CPU = torch.device("cpu")


class MicroBatch(NamedTuple):
    data: Any
    positions: range
    is_padding: bool  # repeats an example without weight, because every process must join every backward pass


def chosen(size: int, settings: TrainConfig | EvalConfig, name: str) -> range:
    """The indices that `first_example` and `examples` leave of a set."""
    if not (indices := range(size)[settings.first_example :][: settings.examples]):
        key = "train" if isinstance(settings, TrainConfig) else "eval"
        raise UserError(
            f"{key}.first_example is past the {size:,} examples of {name}."
            if size
            else f"{name.capitalize()} is empty."
        )
    return indices


def divide(items: range, parts: int) -> list[range]:
    """Consecutive parts whose lengths differ by one at most, the longer first."""
    size, longer = divmod(len(items), parts)
    return [items[start:end] for start, end in pairwise(n * size + min(n, longer) for n in range(parts + 1))]


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng(derive_seed(seed, "epoch", epoch)).permutation(size)


def training_indices(items: Examples | None, settings: TrainConfig) -> range:
    return chosen(sys.maxsize if items is None else len(items), settings, "the training set")


class Batches(Dataset):
    """This process's micro-batches of every step after `step`, by which `position` examples were used."""

    def __init__(self, recipe: Recipe, items: Examples | None, step: int, position: int, rank: int, world: int) -> None:
        self.recipe, self.items, self.rank, self.world = recipe, items, rank, world
        self.seed, self.settings = recipe.config.seed, recipe.config.train
        self.first_step, self.first_position = step + 1, position
        self.indices = training_indices(items, self.settings)
        # Plain tensors are indexed once for a batch, which gives the same as collating their rows.
        is_plain = not defines(recipe, "example", "collate")
        self.tensors = items.tensors if is_plain and type(items) is TensorDataset else ()

    def positions(self, step: int) -> range:
        """The places in the run of the whole batch's examples."""
        start = self.first_position + (step - self.first_step) * self.settings.batch_size
        return range(start, start + self.settings.batch_size)

    def indices_at(self, positions: range) -> list[int]:
        """Of the examples in the training set."""
        size = len(self.indices)
        found: list[int] = []
        for epoch in range(positions.start // size, (positions.stop - 1) // size + 1):
            places = slice(max(positions.start - epoch * size, 0), positions.stop - epoch * size)
            if self.items is None:
                found += self.indices[places]
            else:
                found += (_epoch_order(self.seed, epoch, size)[places] + self.indices.start).tolist()
        return found

    def __getitem__(self, step: int) -> list[MicroBatch] | UserError:
        whole = self.positions(step)
        count = min(self.settings.accumulate, math.ceil(len(whole) / self.world))
        try:
            parts = divide(divide(whole, self.world)[self.rank], count)
            return [MicroBatch(self._load(step, part or whole[:1]), part or whole[:1], not part) for part in parts]
        except UserError as error:
            return error  # raised in a worker, its message would arrive inside a traceback

    def _load(self, step: int, positions: range) -> Any:
        indices = self.indices_at(positions)
        if self.tensors:
            rows = torch.from_numpy(np.array(indices))
            return [tensor.index_select(0, rows.to(tensor.device)) for tensor in self.tensors]
        seed_globals(CPU, self.seed, "load", positions.start)
        examples = []
        for position, index in zip(positions, indices, strict=True):
            # An example that is made from its draw must have the same draw whenever it comes round.
            item, place = (index, index) if self.items is None else (self.items[index], position)
            examples.append(self.recipe.example(item, Draw(self.seed, "load", step, place)))
        return self.recipe.collate(examples)

    def stream(self, device: torch.device) -> Generator[list[MicroBatch], None, None]:
        steps = range(self.first_step, self.settings.steps + 1)
        with loading(self, steps, self.settings.workers, device) as loaded:
            for micro_batches in loaded:
                if isinstance(micro_batches, UserError):
                    raise micro_batches
                yield micro_batches
