"""How like real windows generated ones are, by the scores of Yoon et al. (2019) and Yuan and Qiao (2024).

Lower is better. The originals train TensorFlow models for longer, so these figures do not compare with published ones.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from .series import Floats

WIDTH, STEPS, BATCH = 16, 200, 64


def scores(real: Floats, generated: Floats) -> dict[str, float]:
    """From windows of (count, rows, columns), with the real ones in the order of time."""
    low, span = real.min((0, 1)), np.ptp(real, axis=(0, 1)) + 1e-9
    ours, theirs = (torch.from_numpy((windows - low) / span).float() for windows in (generated, real))
    with torch.enable_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return {
            "discriminative": _discriminative(theirs, ours),
            "predictive": _predictive(theirs, ours),
            "correlation": float(np.abs(np.tril(_correlations(real) - _correlations(generated))).sum() / 10),
        }


class _Reader(nn.Module):
    def __init__(self, columns: int) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(columns, WIDTH, batch_first=True), nn.Linear(WIDTH, 1)

    def forward(self, windows: Tensor) -> Tensor:
        return self.head(self.gru(4 * windows - 2)[0])[..., 0]


def _trained(inputs: Tensor, targets: Tensor, loss: Callable[[Tensor, Tensor], Tensor]) -> _Reader:
    reader = _Reader(inputs.shape[2])
    optimizer = torch.optim.Adam(reader.parameters(), 0.01)
    for _ in range(STEPS):
        batch = torch.randint(len(inputs), (BATCH,))
        optimizer.zero_grad()
        loss(reader(inputs[batch]), targets[batch]).backward()
        optimizer.step()
    return reader.requires_grad_(False)


def _discriminative(real: Tensor, generated: Tensor) -> float:
    """How far from chance a classifier is, on a fifth of the windows that it was not trained on."""
    windows, is_real = torch.cat([real, generated]), (torch.arange(len(real) + len(generated)) < len(real)).float()
    # Held out in runs, because neighbouring real windows share their rows.
    is_held = torch.cat([torch.arange(len(part)) * 25 // len(part) % 5 == 2 for part in (real, generated)])
    cross_entropy = nn.functional.binary_cross_entropy_with_logits
    reader = _trained(
        windows[~is_held], is_real[~is_held], lambda logits, labels: cross_entropy(logits.mean(1), labels)
    )
    return abs(float(((reader(windows[is_held]).mean(1) > 0) == is_real[is_held]).float().mean()) - 0.5)


def _predictive(real: Tensor, generated: Tensor) -> float:
    """The MAE on real windows of a model trained on generated ones to give the last column's next value."""
    inputs = slice(0, max(1, real.shape[2] - 1))
    reader = _trained(generated[:, :-1, inputs], generated[:, 1:, -1], nn.functional.l1_loss)
    return float((reader(real[:, :-1, inputs]) - real[:, 1:, -1]).abs().mean())


def _correlations(windows: Floats) -> Floats:
    rows = windows.reshape(-1, windows.shape[2])
    standard = (rows - rows.mean(0)) / (rows.std(0) + 1e-9)
    return standard.T @ standard / len(rows)
