"""What an alignment says of each column and, by direct coupling analysis, of each pair of columns."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .residues import FIRST_TOKEN, GAP

STATES = 21  # the last stands for a gap or an unknown letter
SAME_SEQUENCE = 0.8  # rows this alike share one vote
SHRINKAGE = 4.5  # as in trRosetta (Yang et al., 2020)
COLUMNS_AT_ONCE = 64
CHANNELS = 9  # the first is the usual contact score
# Charge, hydropathy (Kyte and Doolittle, 1982) and volume (Zamyatnin, 1972), in the order of the tokens.
PROPERTIES = np.loadtxt(
    [
        "  0    1    0   -1   0    0   -1    0    0   0   0    1   0   0    0    0    0    0    0   0",
        "1.8 -4.5 -3.5 -3.5 2.5 -3.5 -3.5 -0.4 -3.2 4.5 3.8 -3.9 1.9 2.8 -1.6 -0.8 -0.7 -0.9 -1.3 4.2",
        " 89  173  114  111 109  144  138   60  153 167 167  169 163 190  113   89  116  228  194 140",
    ]
)


class Statistics(NamedTuple):
    profile: Tensor  # (columns, GAP + 1): weighted frequencies
    couplings: Tensor | None  # (columns, columns, CHANNELS)


def analyse(rows: np.ndarray, columns: np.ndarray, with_couplings: bool) -> Statistics:
    """For some columns of (rows, length). Every column counts in telling direct couplings from indirect ones."""
    tokens = torch.from_numpy(rows).long()
    first = max(start for start in FIRST_TOKEN.values() if start <= rows[0, 0])
    states = torch.where(tokens - first < (4 if first else 20), tokens - first, STATES - 1)
    hot = torch.zeros(*states.shape, STATES).scatter_(2, states[..., None], 1)
    matches = hot.flatten(1) @ hot.flatten(1).T
    weights = 1 / (matches >= SAME_SEQUENCE * rows.shape[1]).sum(1)
    depth = float(weights.sum())
    weights /= depth
    profile = torch.einsum("r,rca->ca", weights, one_hot(tokens[:, columns], GAP + 1).float())
    if not with_couplings or len(columns) < 2:
        return Statistics(profile, None)

    # The alignment has fewer rows than its covariance matrix, so invert in their space (Woodbury's identity).
    root, means = weights.sqrt(), matches @ weights
    kernel = (matches - means - means[:, None] + means @ weights) * root * root[:, None]
    kernel.diagonal().add_(SHRINKAGE / math.sqrt(depth))
    chosen = hot[:, columns].flatten(1)
    centred = (chosen - weights @ chosen) * root[:, None]
    whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(kernel), centred, upper=False)
    return Statistics(profile, _channels(whitened.unflatten(1, (-1, STATES)), states[0, columns], depth))


def _channels(whitened: Tensor, query: Tensor, depth: float) -> Tensor:
    """The couplings of columns i and j are whitened[:, i].T @ whitened[:, j], up to a factor."""
    size = len(query)
    letters = whitened[..., :-1].flatten(1)
    norms = torch.zeros(size, size)
    for start in range(0, size, COLUMNS_AT_ONCE):
        part = letters[:, start * (STATES - 1) : (start + COLUMNS_AT_ONCE) * (STATES - 1)].T @ letters
        blocks = part.square_().view(-1, STATES - 1, size * (STATES - 1)).sum(1).view(-1, size, STATES - 1)
        norms[start : start + COLUMNS_AT_ONCE] = blocks.sum(-1).sqrt()
    norms.fill_diagonal_(0)
    # The average product correction (Dunn et al., 2008) removes what conservation alone explains.
    corrected = norms - norms.sum(0) * norms.sum(1, keepdim=True) / norms.sum().clamp(min=1e-9)
    properties = torch.tensor(PROPERTIES - PROPERTIES.mean(1, keepdims=True), dtype=torch.float32)
    own = whitened[:, torch.arange(size), query]
    projections = torch.cat([whitened[..., :-1] @ properties.T, whitened[..., -1:], own[..., None]], -1)
    maps = torch.cat([corrected[None], norms[None], projections.permute(2, 1, 0) @ projections.permute(2, 0, 1)])
    maps.diagonal(dim1=1, dim2=2).zero_()
    scaled = (maps / maps.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-9)).asinh()
    strong, deep = scaled[:1].clamp(min=0).square(), torch.full_like(scaled[:1], math.log(depth) / 4)
    return torch.cat([scaled, strong, deep]).permute(1, 2, 0)
