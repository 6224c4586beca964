"""Which cells of a window to hide: TSI-Bench's four patterns for evaluation, and a wider mix for training."""

import numpy as np
from numpy.random import Generator

from .series import Mask

PATTERNS = ("point10", "point50", "subsequence", "block")


def pattern_mask(pattern: str, rows: int, columns: int, rng: Generator) -> Mask:
    """The sizes are the benchmark's for 48 rows and 7 columns, and keep their shares for others."""
    if pattern.startswith("point"):
        return rng.random((rows, columns)) < int(pattern.removeprefix("point")) / 100
    if pattern == "subsequence":
        return _runs(rows, np.where(rng.random(columns) < 2 / 3, rows * 3 // 4, 0), rng)
    height, width = max(1, rows // 8), min(6, columns)
    return _blocks(rows, columns, int(0.72 * rows * columns / (height * width) + rng.random()), height, width, rng)


def training_mask(rows: int, columns: int, rng: Generator) -> Mask:
    mask = np.zeros((rows, columns), bool)
    match rng.choice(["point", "runs", "blocks", "tail", "all"], p=[0.3, 0.28, 0.27, 0.12, 0.03]):
        case "point":
            mask = rng.random((rows, columns)) < rng.uniform(0.03, 0.7)
        case "runs":
            lengths = rng.integers(1, rows + 1, columns) * (rng.random(columns) < rng.uniform(0.2, 0.9))
            mask = _runs(rows, lengths, rng)
            # A shifted window cuts a gap in two.
            mask = np.roll(mask, rng.integers(rows), axis=0) if rng.random() < 0.5 else mask
        case "blocks":
            height, width = rng.integers(1, rows // 4 + 2), rng.integers((columns + 1) // 2, columns + 1)
            count = 1 + int(rng.uniform(0, 0.9) * rows * columns / (height * width))
            mask = _blocks(rows, columns, count, int(height), int(width), rng)
        case "tail":
            mask[-rng.integers(1, rows * 3 // 4 + 1) :] = True
            mask = mask[::-1] if rng.random() < 0.2 else mask
        case "all":
            mask[:] = True
    return mask


def _runs(rows: int, lengths: np.ndarray, rng: Generator) -> Mask:
    starts, row = rng.integers(rows - lengths + 1), np.arange(rows)[:, None]
    return (row >= starts) & (row < starts + lengths)


def _blocks(rows: int, columns: int, count: int, height: int, width: int, rng: Generator) -> Mask:
    mask = np.zeros((rows, columns), bool)
    for row, column in rng.integers([rows - height + 1, columns - width + 1], size=(count, 2)):
        mask[row : row + height, column : column + width] = True
    return mask
