"""A Gaussian over a window's cells: the baseline to beat, and the prior that our model corrects."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.linalg import lapack

from .masks import training_mask
from .series import Floats, Mask, Series, interpolate

MOST_CELLS = 768  # a solve costs the cube of this, so a wider table is cut into groups of related columns
MOST_WINDOWS = 20_000
SHRINKAGES = (0.0, 0.003, 0.02, 0.1, 0.3, 0.7)
REFILLS = 3
STILL_RIDGE = 1e-8  # all the ridge that a constant column has


class Factor(NamedTuple):
    cells: np.ndarray  # the hidden cells of one group, as indices into the flattened window
    root: Floats  # lower triangular; their covariance is rootᵀ root


@dataclass
class Posterior:
    mean: Floats  # (rows, columns); a seen cell keeps its value
    std: Floats  # 0 at a seen cell
    surprise: Floats  # how far each seen cell is from what the others foretell, in standard deviations
    factors: list[Factor]

    def colour(self, white: Floats) -> Floats:
        """Turns independent normal numbers (rows, columns) into a deviation with this covariance."""
        result = np.zeros(self.mean.size)
        for cells, root in self.factors:
            result[cells] = white.ravel()[cells] @ root
        return result.reshape(self.mean.shape)

    def whiten(self, deviation: Floats) -> Floats:
        """Undoes `colour`. A cell's result depends only on the cells that follow it in its factor."""
        result = np.zeros(self.mean.size)
        for cells, root in self.factors:
            result[cells] = lapack.dtrtrs(root, deviation.ravel()[cells], lower=True, trans=1)[0]
        return result.reshape(self.mean.shape)


@dataclass
class Gaussian:
    mean: Floats  # (rows, columns)
    groups: list[np.ndarray]  # the cells of each group of columns
    precisions: list[Floats]

    @classmethod
    def fit(
        cls, complete: Floats, window: int, columns: list[np.ndarray], ridge: Floats, shrinkage: float
    ) -> "Gaussian":
        """To all windows of a series without gaps, and shrunk towards a covariance with few parameters."""
        windows = np.lib.stride_tricks.sliding_window_view(complete, window, axis=0).transpose(0, 2, 1)
        windows = windows[:: 1 + len(windows) // MOST_WINDOWS]
        groups, precisions = [], []
        for group in columns:
            covariance = np.cov(windows[:, :, group].reshape(len(windows), -1).T)
            if shrinkage:
                covariance += shrinkage * (_smooth_covariance(complete[:, group], window) - covariance)
            # Nothing is known of a column that never moved. Should it start to, it is taken for a random walk.
            walk = 1e6 + np.minimum.outer(np.arange(window), np.arange(window))
            covariance += np.kron(walk, np.diag(ridge[group] == STILL_RIDGE))
            precisions.append(np.linalg.inv(covariance + np.diag(np.tile(ridge[group], window))))
            groups.append((np.arange(window)[:, None] * complete.shape[1] + group).ravel())
        return cls(windows.mean(0), groups, precisions)

    def condition(self, values: Floats, first: Mask | None = None) -> Posterior:
        """On the cells of a window that are not NaN. Whitening the other hidden cells needs none of the `first`."""
        is_hidden = np.isnan(values).ravel()
        centred = np.where(is_hidden, 0, (values - self.mean).ravel())
        std, surprise, factors = np.zeros(values.size), np.zeros(values.size), []
        for cells, precision in zip(self.groups, self.precisions, strict=True):
            hidden, pull = np.flatnonzero(is_hidden[cells]), precision @ centred[cells]
            if first is not None:
                hidden = hidden[np.argsort(~first.ravel()[cells[hidden]], kind="stable")]
            if len(hidden):
                rows = precision[hidden]
                lower = lapack.dpotrf(rows[:, hidden].T, lower=True, overwrite_a=True)[0]
                root = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
                centred[cells[hidden]] = -(root @ pull[hidden]) @ root
                pull += centred[cells[hidden]] @ rows
                std[cells[hidden]] = np.sqrt(np.einsum("ij,ij->j", root, root))
                factors.append(Factor(cells[hidden], root))
            surprise[cells] = pull / np.sqrt(precision.diagonal())
        mean = np.where(np.isnan(values), self.mean + centred.reshape(values.shape), values)
        return Posterior(mean, std.reshape(values.shape), surprise.reshape(values.shape), factors)


def column_groups(complete: Floats, window: int) -> list[np.ndarray]:
    columns = complete.shape[1]
    count = -(-columns // max(1, MOST_CELLS // window))
    if count == 1:
        return [np.arange(columns)]
    changes = np.diff(complete, axis=0).T
    changes /= np.linalg.norm(changes, axis=1, keepdims=True) + 1e-12
    return np.array_split(leaves_list(linkage(np.abs(changes @ changes.T), "average")), count)


def fit_baseline(train: Series, window: int) -> Gaussian:
    """The benchmark's: the covariance of the training windows, with a ridge of 0.001."""
    complete = interpolate(train.values)
    return Gaussian.fit(complete, window, column_groups(complete, window), np.full(complete.shape[1], 1e-3), 0)


def fit_prior(train: Series, val: Series, window: int) -> tuple[Gaussian, Floats]:
    """The Gaussian whose shrinkage best fills the validation part, and the training part as it would fill it."""
    rng, gaps = np.random.default_rng(0), np.isnan(train.values)
    complete = interpolate(train.values)
    groups = column_groups(complete, window)
    ridge = 3e-3 * np.diff(complete, axis=0).var(0) + STILL_RIDGE
    # Straight lines through long gaps are too smooth, so the gaps are drawn again from each better fit.
    for _ in range(REFILLS if gaps.any() else 0):
        gaussian = Gaussian.fit(complete, window, groups, ridge, 0.02)
        for start in range(-int(rng.integers(window)), len(train), window):
            rows = slice(start := int(np.clip(start, 0, len(train) - window)), start + window)
            if gaps[rows].any():
                posterior = gaussian.condition(train.values[rows])
                complete[rows] = posterior.mean + posterior.colour(rng.standard_normal(posterior.mean.shape))
    windows = val.windows(rng.integers(min(0, len(val) - window), max(0, len(val) - window) + 1, 96), window).values
    masks = [training_mask(window, train.values.shape[1], rng) for _ in windows]

    def error(gaussian: Gaussian) -> float:
        guesses = [
            gaussian.condition(np.where(mask, np.nan, one)).mean for one, mask in zip(windows, masks, strict=True)
        ]
        return float(np.sqrt(np.nansum(np.abs(guesses - windows), axis=(1, 2))).sum())

    candidates = (Gaussian.fit(complete, window, groups, ridge, shrinkage) for shrinkage in SHRINKAGES)
    return min(candidates, key=error), complete


def _smooth_covariance(complete: Floats, window: int) -> Floats:
    """Each column an autoregression of order 1, with correlated steps. It needs few rows to be well estimated."""
    centred = complete - complete.mean(0)
    memory = ((centred[1:] * centred[:-1]).sum(0) / ((centred**2).sum(0) + 1e-12)).clip(0, 0.9995)
    steps = np.atleast_2d(np.cov((centred[1:] - memory * centred[:-1]).T))
    at_once = (0.95 * steps + 0.05 * np.diag(steps.diagonal())) / (1 - np.outer(memory, memory))
    lag = (np.arange(window)[:, None] - np.arange(window))[:, None, :, None]
    decay = np.where(lag >= 0, memory[:, None, None], memory) ** np.abs(lag)
    return (decay * at_once[:, None]).reshape(window * len(memory), -1)
