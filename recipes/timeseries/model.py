"""Our model: a network corrects the Gaussian's mean and spread, and diffusion shapes what is left around them.

The diffusion runs on the residual as the Gaussian whitens it, so an untrained network already draws from the Gaussian.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import default_collate

from launcher import Loss, Mean, to_device

from .config import ModelConfig, SampleConfig
from .gaussian import Gaussian, Posterior
from .masks import training_mask
from .series import CALENDAR_WIDTH, Floats, Mask, Series, interpolate

CELL_FEATURES = 9
DENOISING_WEIGHT = 0.5
CALM_CELLS = 4  # a column's volatility is estimated as if it had this many more cells, of the usual volatility


class View(NamedTuple):
    """What the network is shown of a window. Tensors are (rows, columns), or batches of those."""

    features: Tensor  # (rows, columns, CELL_FEATURES + CALENDAR_WIDTH)
    unit: Tensor  # the size of a hidden cell's error, as the Gaussian and the volatility foretell it


class Example(NamedTuple):
    view: View
    is_target: Tensor
    residual: Tensor  # the truth less the Gaussian mean
    noisy: Tensor  # (rows, columns, 4); see `_noisy_input`
    velocity: Tensor  # what the denoiser should give (Salimans and Ho, 2022)


class Conditioned(NamedTuple):
    posterior: Posterior
    volatility: Floats  # (columns,)
    view: View


def condition(gaussian: Gaussian, values: Floats, calendar: Floats, first: Mask | None = None) -> Conditioned:
    """Nearly every feature is free of the level and the scale, so that a series may leave its training range."""
    posterior, hidden = gaussian.condition(values, first), np.isnan(values)
    volatility = np.sqrt(((posterior.surprise**2).sum(0) + CALM_CELLS) / ((~hidden).sum(0) + CALM_CELLS))
    unit, mean = posterior.std * volatility, posterior.mean
    safe_unit, is_guessable = np.where(hidden, unit, 1), hidden & ~hidden.all(0)
    change = np.diff(mean, axis=0, prepend=mean[:1])
    features = [
        hidden,
        mean.clip(-4, 4),
        (mean - mean.mean(0)) / (mean.std(0) + 0.01),
        np.arcsinh(change / (np.abs(change).mean(0) + 1e-4)),
        np.arcsinh(posterior.surprise / volatility),
        np.arcsinh((interpolate(values) - mean) / safe_unit) * is_guessable,
        0.5 * np.log(np.where(hidden, posterior.std, 1)),
        np.broadcast_to(np.log(volatility).clip(max=1.5), values.shape),
        np.diff(values, axis=0, prepend=np.nan) == 0,  # a sensor that is stuck, or at rest
        *np.broadcast_to(calendar.T[..., None], (CALENDAR_WIDTH, *values.shape)),
    ]
    view = View(_tensor(np.stack(features, axis=-1)), _tensor(safe_unit))
    return Conditioned(posterior, volatility, view)


def make_example(gaussian: Gaussian, values: Floats, calendar: Floats, rng: Generator) -> Example:
    gaps, mask = np.isnan(values), training_mask(len(values), values.shape[1], rng)
    calendar = calendar * (rng.random() > 0.15)  # an input may come without dates, and a generated series has none
    given = condition(gaussian, np.where(mask, np.nan, values), calendar, first=gaps)
    residual = np.nan_to_num(values - given.posterior.mean)
    # A real gap has no truth. It gets what the Gaussian would draw, and no loss.
    white = np.where(gaps, rng.standard_normal(values.shape), given.posterior.whiten(residual / given.volatility))
    angle, noise = rng.uniform(0, np.pi / 2), rng.standard_normal(values.shape) * (mask | gaps)
    noisy = _noisy_input(given, np.cos(angle) * white + np.sin(angle) * noise, angle)
    velocity = np.cos(angle) * noise - np.sin(angle) * white
    return Example(given.view, torch.from_numpy(mask & ~gaps), _tensor(residual), noisy, _tensor(velocity))


class Block(nn.Module):
    """Filters each channel over the rows and over the columns, and then mixes the channels of each cell.

    Cells are laid out as (width, columns, batch, rows), in which all three are matrix products without a copy.
    """

    def __init__(self, rows: int, columns: int, width: int) -> None:
        super().__init__()
        lags, reaches = torch.arange(1 - rows, rows).abs(), torch.logspace(-0.3, math.log10(rows / 2), width)[:, None]
        fading = torch.exp(-lags / reaches) * (torch.randn(width, len(lags)) * (reaches < 3) + (reaches >= 3))
        # Flat, so that the optimizer does not take them for matrices between channels.
        self.over_rows = nn.Parameter((fading / fading.abs().sum(1, keepdim=True)).flatten())
        self.over_columns = nn.Parameter(0.3 * torch.randn(width * columns**2) / columns**0.5)
        self.widen, self.narrow = nn.Linear(width, 2 * width), nn.Linear(2 * width, width, bias=False)

    def forward(self, cells: Tensor) -> Tensor:
        width, columns, _, rows = cells.shape
        filters = self.over_rows.view(width, -1).unfold(1, rows, 1).flip(1)
        mixed = (cells.view(width, -1, rows) @ filters).view(width, columns, -1)
        mixed = torch.baddbmm(mixed, self.over_columns.view(width, columns, columns), cells.view(width, columns, -1))
        flat = cells.view(width, -1)
        hidden = nn.functional.silu(
            torch.addmm(self.widen.bias[:, None], self.widen.weight, flat + mixed.view_as(flat))
        )
        return torch.addmm(flat, self.narrow.weight, hidden).view_as(cells)


class ResidualModel(nn.Module):
    def __init__(self, config: ModelConfig, rows: int, columns: int) -> None:
        super().__init__()
        width = config.width
        self.read_cells, self.read_noisy = nn.Linear(CELL_FEATURES + CALENDAR_WIDTH, width), nn.Linear(4, width)
        self.column_vectors = nn.Parameter(0.3 * torch.randn(width * columns))
        self.encoder = nn.Sequential(*(Block(rows, columns, width) for _ in range(config.encoder_blocks)))
        self.decoder = nn.Sequential(*(Block(rows, columns, width) for _ in range(config.decoder_blocks)))
        self.estimate_head, self.velocity_head = nn.Linear(width, 2), nn.Linear(width, 2)
        for parameter in (*self.estimate_head.parameters(), *self.velocity_head.parameters()):
            nn.init.zeros_(parameter)

    def encode(self, view: View) -> Tensor:
        cells = _read(self.read_cells, view.features)
        return self.encoder(cells + self.column_vectors.view(*cells.shape[:2], 1, 1))

    def correct(self, context: Tensor, view: View) -> tuple[Tensor, Tensor]:
        """The median's distance from the Gaussian mean, and the expected size of its error."""
        shift, log_spread = _write(self.estimate_head, context)
        return view.unit * shift, view.unit * log_spread.clamp(-6, 3).exp()

    def denoise(self, context: Tensor, noisy: Tensor) -> Tensor:
        offset, gain = _write(self.velocity_head, self.decoder(context + _read(self.read_noisy, noisy)))
        return offset + gain.tanh() * noisy[..., 0]

    def loss(self, batch: Example) -> Loss:
        context = self.encode(batch.view)
        shift, spread = self.correct(context, batch.view)
        error = (shift - batch.residual).abs()
        denoising = nn.functional.huber_loss(
            self.denoise(context, batch.noisy), batch.velocity, reduction="none", delta=3
        )
        # Errors are weighed by the root of their expected size: else a few long gaps would be all that counts.
        terms = {"mae": error, "gaussian_mae": batch.residual.abs(), "denoising": 2 * denoising}
        terms["objective"] = error / batch.view.unit.sqrt() + 0.2 * (
            error.detach() / spread + (spread / batch.view.unit).log()
        )
        cells = batch.is_target.sum((1, 2))
        means = {name: ((term * batch.is_target).sum((1, 2)) / (cells + 8)).sum() for name, term in terms.items()}
        total = means.pop("objective") + DENOISING_WEIGHT * means["denoising"]
        return Loss(total, len(cells), {name: Mean(mean, len(cells)) for name, mean in means.items()})


class ResidualSampler:
    """Works on windows of (count, rows, columns) with NaN in their gaps."""

    def __init__(self, model: ResidualModel, gaussian: Gaussian, config: SampleConfig) -> None:
        self.model, self.gaussian, self.config = model, gaussian, config
        self.window, self.device = len(gaussian.mean), model.read_cells.weight.device

    def estimate(self, windows: Series, rng: Generator) -> tuple[Floats, Floats]:
        given, view = self._condition(windows)
        shift, spread = (tensor.cpu().numpy() for tensor in self.model.correct(self.model.encode(view), view))
        return np.stack([one.posterior.mean for one in given]) + shift, spread.astype(float)

    def draw(self, windows: Series, rng: Generator) -> Floats:
        """Follows the probability flow in the angle of the noise, which leaves a standard normal as it is."""
        given, view = self._condition(windows)
        context, hidden = self.model.encode(view), np.isnan(windows.values)
        white, turn = rng.standard_normal(hidden.shape) * hidden, np.pi / 2 / self.config.steps
        for step in range(self.config.steps, 0, -1):
            noisy = torch.stack(
                [_noisy_input(one, z, (step - 0.5) * turn) for one, z in zip(given, white, strict=True)]
            )
            white -= turn * self.model.denoise(context, noisy.to(self.device)).cpu().numpy() * hidden
        return np.stack(
            [one.posterior.mean + one.volatility * one.posterior.colour(z) for one, z in zip(given, white, strict=True)]
        )

    def _condition(self, windows: Series) -> tuple[list[Conditioned], View]:
        given = [condition(self.gaussian, *window) for window in zip(windows.values, windows.calendar, strict=True)]
        return given, to_device(default_collate([one.view for one in given]), self.device)


def _noisy_input(given: Conditioned, white: Floats, angle: float) -> Tensor:
    """The noisy residual whitened and as the series would show it, and how noisy it is."""
    coloured = given.posterior.colour(white) / np.where(given.posterior.std > 0, given.posterior.std, 1)
    angles = [np.full(white.shape, np.cos(2 * angle)), np.full(white.shape, np.sin(2 * angle))]
    return _tensor(np.stack([white.clip(-10, 10), np.arcsinh(coloured), *angles], axis=-1))


def _read(layer: nn.Linear, features: Tensor) -> Tensor:
    """From (batch, rows, columns, features) to the layout of the blocks."""
    features = features.permute(3, 2, 0, 1)
    return torch.addmm(layer.bias[:, None], layer.weight, features.flatten(1)).view(-1, *features.shape[1:])


def _write(layer: nn.Linear, cells: Tensor) -> Tensor:
    """From the layout of the blocks to (outputs, batch, rows, columns)."""
    outputs = torch.addmm(layer.bias[:, None], layer.weight, cells.flatten(1))
    return outputs.view(-1, *cells.shape[1:]).permute(0, 2, 3, 1).float()


def _tensor(array: Floats) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, np.float32))
