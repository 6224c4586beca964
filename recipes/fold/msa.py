"""What one example takes from its chains' alignments. Different molecules' rows lie side by side, unpaired."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from . import covariance
from .config import FoldConfig
from .residues import GAP, MASK
from .structure import Alignment

REPLACED, KEPT = 0.1, 0.1  # of the masked letters, the shares that become a random letter and that stay


class Aligned(NamedTuple):
    """A molecule's alignment, which all its copies share."""

    alignment: Alignment
    where: np.ndarray  # its tokens in the example
    columns: np.ndarray  # and the column of each


class Rows(NamedTuple):
    """An alignment drawn afresh for each cycle, the query first. Both are (cycles, rows, tokens)."""

    tokens: Tensor
    deletions: Tensor


def draw_rows(
    query: np.ndarray, aligned: list[Aligned], cycles: int, most: int, most_extra: int, rng: np.random.Generator
) -> tuple[Rows, Rows]:
    """The main rows and the extra ones, which share none but the query."""
    depth = max((len(one.alignment.tokens) for one in aligned), default=1)
    shape = (cycles, min(depth, most + most_extra - 1), len(query))
    tokens, deletions = np.full(shape, GAP), np.zeros(shape, np.float32)
    tokens[:, 0] = query
    for alignment, where, columns in aligned:
        for cycle in range(cycles):
            drawn = 1 + rng.permutation(len(alignment.tokens) - 1)[: shape[1] - 1, None]
            rows = 1 + np.arange(len(drawn))[:, None]
            tokens[cycle, rows, where] = alignment.tokens[drawn, columns]
            deletions[cycle, rows, where] = np.log1p(alignment.deletions[drawn, columns], dtype=np.float32)

    def chosen(rows: slice | list[int]) -> Rows:
        return Rows(torch.from_numpy(tokens[:, rows]), torch.from_numpy(deletions[:, rows]))

    return chosen(slice(most)), chosen([0, *range(most, shape[1])])


def mask(rows: np.ndarray, share: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The masked rows, and where they were masked. A ligand's atoms never are."""
    is_masked, fate = (rng.random(rows.shape) < share) & (rows[:, :1] < GAP), rng.random(rows.shape)
    stand_ins = np.where(fate < REPLACED, rng.integers(GAP, size=rows.shape), MASK)
    return np.where(is_masked & (fate < 1 - KEPT), stand_ins, rows), is_masked


def statistics(
    query: np.ndarray, aligned: list[Aligned], config: FoldConfig, thinning: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The profile and the couplings. Copies of a chain share couplings, which may be those of their interface."""
    profile = one_hot(torch.from_numpy(query.clip(max=GAP)), GAP + 1).float()
    couplings = torch.zeros(len(query), len(query), covariance.CHANNELS)
    for (rows, _), where, columns in aligned:
        count = round(min(len(rows), config.data.covariance_rows) * rng.uniform(thinning, 1))
        others = 1 + np.sort(rng.permutation(len(rows) - 1)[: max(count - 1, 0)])
        distinct, back = np.unique(columns, return_inverse=True)
        found = covariance.analyse(rows[[0, *others]], distinct, config.model.covariance)
        profile[where] = found.profile[back]
        if found.couplings is not None:
            couplings[where[:, None], where] = found.couplings[back[:, None], back]
    return profile, couplings
