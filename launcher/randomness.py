"""Random numbers addressed by the seed and a place in the run, so that there is no generator state to save."""

import hashlib
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .devices import to_device


def derive_seed(*address: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(address).encode(), digest_size=8).digest()) >> 1


def seed_globals(device: torch.device, *address: object) -> None:
    """Seeds the generators that dropout, initialisers and other people's datasets draw from."""
    seed = derive_seed(*address)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    # torch.manual_seed visits every backend, which costs as much as a small step.
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@dataclass
class Draw:
    """The randomness of one example, whichever process, worker or micro-batch it falls to."""

    seed: int
    stream: str  # keeps loading apart from the model, and training apart from each evaluation set
    step: int  # 0 in evaluation, whose draws never change
    position: int  # of the example in the run, or in its evaluation set

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, self.stream, self.position))

    @cached_property
    def generator(self) -> torch.Generator:
        """On the CPU, so that every device gets the same numbers."""
        return torch.Generator().manual_seed(derive_seed(self.seed, self.stream, self.position, "torch"))

    def shared(self, purpose: str) -> np.random.Generator:
        """A generator that starts alike for every example of the step, in loading and in the model."""
        return np.random.default_rng(derive_seed(self.seed, "shared", self.step, purpose))


class Draws(Sequence[Draw]):
    """The draws of a batch's examples, in order."""

    def __init__(self, seed: int, stream: str, step: int, positions: range, device: torch.device) -> None:
        self.seed, self.stream, self.step, self.positions, self.device = seed, stream, step, positions, device

    @cached_property
    def _draws(self) -> list[Draw]:
        return [Draw(self.seed, self.stream, self.step, position) for position in self.positions]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        return self._draws[index]

    def shared(self, purpose: str) -> np.random.Generator:
        return self[0].shared(purpose)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal numbers, (examples, *shape)."""
        return self._stack(torch.randn, shape)

    def uniform(self, *shape: int) -> Tensor:
        """Numbers in [0, 1), (examples, *shape)."""
        return self._stack(torch.rand, shape)

    def _stack(self, sampler: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        drawn = torch.stack([sampler(shape, generator=draw.generator, device="cpu") for draw in self])
        return to_device(drawn, self.device)
