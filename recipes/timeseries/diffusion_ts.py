"""Diffusion-TS (Yuan and Qiao, 2024): a transformer that gives the clean window as trend, season and residual."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from launcher import Loss, Mean

from .config import ModelConfig, SampleConfig
from .series import Floats, Series, interpolate

DATA_SCALE = 3  # z-scores are divided by this, to lie in about [−1, 1], which the noise schedule is made for


class Example(NamedTuple):
    clean: Tensor  # (rows, columns), with straight lines through any gaps
    is_target: Tensor
    level: Tensor  # in [0, 1)
    noise: Tensor


def make_example(values: Floats, rng: Generator) -> Example:
    clean, noise = (torch.from_numpy(a).float() for a in (interpolate(values), rng.standard_normal(values.shape)))
    return Example(clean / DATA_SCALE, torch.from_numpy(np.isfinite(values)), torch.tensor(rng.random()), noise)


class AdaptiveNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 2 * width)

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        scale, shift = self.linear(functional.silu(level))[:, None].chunk(2, dim=-1)
        return functional.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift


class Attention(nn.Module):
    """Normalised by the noise level, and residual."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.norm = AdaptiveNorm(config.width)
        self.attention = nn.MultiheadAttention(config.width, config.heads, batch_first=True)

    def forward(self, x: Tensor, level: Tensor, memory: Tensor | None = None) -> Tensor:
        query = self.norm(x, level)
        source = query if memory is None else memory
        return x + self.attention(query, source, source, need_weights=False)[0]


def _mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class EncoderBlock(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention, self.mlp = Attention(config), _mlp(config.width)

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        x = self.attention(x, level)
        return x + self.mlp(x)


class DecoderBlock(nn.Module):
    def __init__(self, config: ModelConfig, rows: int, columns: int) -> None:
        super().__init__()
        self.attention, self.cross_attention, self.mlp = Attention(config), Attention(config), _mlp(config.width)
        self.split = nn.Conv1d(rows, 2 * rows, 1)
        self.to_powers, self.to_columns = (
            nn.Conv1d(rows, 3, 3, padding=1),
            nn.Conv1d(config.width, columns, 3, padding=1),
        )
        self.to_mean = nn.Linear(config.width, columns)

    def forward(self, x: Tensor, level: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """What is left for the next block, and this block's mean, cubic trend and season."""
        x = self.cross_attention(self.attention(x, level), level, memory)
        for_trend, for_season = self.split(x).chunk(2, dim=1)
        time = torch.arange(1, x.shape[1] + 1, device=x.device) / (x.shape[1] + 1)
        coefficients = self.to_columns(functional.gelu(self.to_powers(for_trend)).mT)
        trend = (coefficients @ torch.stack([time, time**2, time**3])).mT
        x = x + self.mlp(x)
        mean = x.mean(1, keepdim=True)
        return x - mean, self.to_mean(mean), trend, strongest_waves(for_season)


def strongest_waves(x: Tensor) -> Tensor:
    """Keeps the log(count) largest Fourier bins over the rows of each channel, but for the mean and the last."""
    spectrum = torch.fft.rfft(x.float(), dim=1)
    candidates = spectrum[:, 1 : (x.shape[1] + 1) // 2].abs()
    chosen = 1 + candidates.topk(max(1, int(math.log(candidates.shape[1]))), dim=1).indices
    return torch.fft.irfft(spectrum * torch.zeros_like(spectrum.real).scatter(1, chosen, 1), x.shape[1], dim=1)


class DiffusionTS(nn.Module):
    signal: Tensor  # ᾱ of each noise level

    def __init__(self, config: ModelConfig, rows: int, columns: int) -> None:
        super().__init__()
        self.width = width = config.width
        self.embed, self.to_residual = nn.Conv1d(columns, width, 3, padding=1), nn.Conv1d(width, columns, 3, padding=1)
        self.encoder_places, self.decoder_places = (nn.Parameter(0.04 * torch.rand(rows, width) - 0.02) for _ in "ed")
        self.encoder = nn.ModuleList(EncoderBlock(config) for _ in range(config.encoder_blocks))
        self.decoder = nn.ModuleList(DecoderBlock(config, rows, columns) for _ in range(config.decoder_blocks))
        self.to_season = nn.Linear(width, columns, bias=False)
        self.mix_means = nn.Conv1d(config.decoder_blocks, 1, 1, bias=False)
        # The cosine schedule of Nichol and Dhariwal (2021).
        curve = (
            torch.cos((torch.linspace(0, 1, config.diffusion_steps + 1).double() + 0.008) / 1.008 * math.pi / 2) ** 2
        )
        self.register_buffer("signal", (curve[1:] / curve[:-1]).clamp(min=0.001).cumprod(0).float())

    def forward(self, noisy: Tensor, levels: Tensor) -> Tensor:
        """The clean windows (batch, rows, columns), from noisy ones and their noise levels (batch,)."""
        frequencies = 10_000 ** -torch.linspace(0, 1, self.width // 2, device=noisy.device)
        level = torch.cat([(levels[:, None] * frequencies).sin(), (levels[:, None] * frequencies).cos()], dim=1)
        embedded = self.embed(noisy.mT).mT
        memory, x = embedded + self.encoder_places, embedded + self.decoder_places
        for block in self.encoder:
            memory = block(memory, level)
        parts = []
        for block in self.decoder:
            x, *part = block(x, level, memory)
            parts.append(part)
        means, trends, seasons = zip(*parts, strict=True)
        whole = self.mix_means(torch.cat(means, dim=1)) + sum(trends) + self.to_season(sum(seasons))
        return (whole + self.to_residual(x.mT).mT).float()

    def loss(self, batch: Example) -> Loss:
        levels = (batch.level * len(self.signal)).long().clamp(max=len(self.signal) - 1)
        signal = self.signal[levels, None, None]
        alpha = signal / functional.pad(self.signal, (1, 0), value=1)[levels, None, None]
        noisy = signal.sqrt() * batch.clean + (1 - signal).sqrt() * batch.noise
        error = (self(noisy, levels) - batch.clean) * batch.is_target
        spectrum = torch.view_as_real(torch.fft.fft(error, dim=1, norm="forward")).abs().sum(-1)
        weight = alpha.sqrt() * (1 - signal).sqrt() / (100 * (1 - alpha))
        losses = weight * (error.abs() + math.sqrt(error.shape[1]) / 5 * spectrum)
        return Loss(losses.sum(), batch.is_target.sum(), {"l1": Mean(error.abs().sum(), batch.is_target.sum())})


class GuidedSampler:
    """Samples the unconditional model, steering every step towards the known cells."""

    def __init__(self, model: DiffusionTS, config: SampleConfig) -> None:
        self.model, self.config, self.window = model, config, len(model.encoder_places)

    def estimate(self, windows: Series, rng: Generator) -> tuple[Floats, Floats]:
        draws = np.stack([self.draw(windows, rng) for _ in range(self.config.draws)])
        # A few draws give a rough spread, which is steadied by that of the column's other gaps.
        spread, gaps = draws.std(0), np.isnan(windows.values)
        usual = (spread * gaps).sum(1, keepdims=True) / gaps.sum(1, keepdims=True).clip(min=1)
        return np.median(draws, axis=0), (spread + usual) / 2

    def draw(self, windows: Series, rng: Generator) -> Floats:
        signals, last = self.model.signal, len(self.model.signal) - 1

        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, dtype=torch.float32, device=signals.device)

        known, target = tensor(np.isfinite(windows.values)) > 0, tensor(np.nan_to_num(windows.values) / DATA_SCALE)
        count = last + 1 if self.config.sampler == "ancestral" else min(self.config.steps, last + 1)
        levels = np.linspace(last, -1, count + 1).round().astype(int).tolist()
        x = tensor(rng.standard_normal(known.shape))
        for level, following in pairwise(levels[:-1]):
            now, then = signals[level], signals[following]
            clean = self._clean(x, level)
            noise = (x - now.sqrt() * clean) / (1 - now).sqrt()
            # DDIM with η = 1, which on every level is ancestral sampling.
            variance = (1 - now / then) * (1 - then) / (1 - now)
            mean = then.sqrt() * clean + (1 - then - variance).clamp(min=0).sqrt() * noise
            x = mean + variance.sqrt() * tensor(rng.standard_normal(known.shape))
            if known.any() and self.config.step_size:
                x = self._guide(x, mean, target, known, following)
            x = torch.where(
                known, then.sqrt() * target + (1 - then).sqrt() * tensor(rng.standard_normal(known.shape)), x
            )
        return DATA_SCALE * self._clean(x, levels[-2]).cpu().numpy().astype(float)

    def _clean(self, x: Tensor, level: int) -> Tensor:
        return self.model(x, torch.full((len(x),), level, device=x.device))

    def _guide(self, x: Tensor, mean: Tensor, target: Tensor, known: Tensor, level: int) -> Tensor:
        """Adagrad steps on each window's misfit: more and longer ones early, when the window takes its shape."""
        share = level / len(self.model.signal)
        steps, rate = (3, 1) if share > 0.9 else (2, 0.5) if share > 0.75 else (1, 0.25) if share > 0.05 else (0, 0)
        squares = torch.zeros_like(x)
        for _ in range(steps):
            with torch.enable_grad():
                x = x.detach().requires_grad_()
                misfit = ((self._clean(x, level) - target) * known).square().sum()
                (gradient,) = torch.autograd.grad(misfit + self.config.coef * (x - mean).square().sum(), x)
            squares += gradient**2
            x = x.detach() - rate * self.config.step_size * gradient / (squares.sqrt() + 1e-10)
        return x
