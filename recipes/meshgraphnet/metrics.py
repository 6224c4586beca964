"""Rollout errors beside persistence, which repeats the first frame, and the wake's shedding beside the truth's."""

import math
from typing import NamedTuple

import numpy as np

from launcher import Mean

from .graph import Geometry
from .mesh import Floats
from .model import MeshGraphNet
from .rollout import Rollout, advance, roll_out
from .trajectory import Trajectory

SHORT = 50  # steps
DEVELOPED = 200  # a frame by which a wake has formed
ONE_STEP_STARTS = 50
# A wake sheds if it swings across the stream by this share of the flow's speed, and at least twice.
SHEDDING_AMPLITUDE, SHEDDING_CYCLES = 0.02, 2


class Wake(NamedTuple):
    frequency: float  # cycles per frame
    energy: float  # kinetic energy of the fluctuation, averaged over time and area
    sheds: bool


def short_rollout(model: MeshGraphNet, geometry: Geometry, trajectory: Trajectory) -> Rollout:
    """50 steps from frame 200, or as late and as many as a shorter trajectory allows."""
    start = max(0, min(DEVELOPED, trajectory.frames - 1 - SHORT))
    truth = trajectory.velocity[start : start + SHORT + 1]
    velocity = np.concatenate([truth[:1], roll_out(model, geometry, truth[0], range(len(truth) - 1))[0]])
    return Rollout(geometry.mesh, (start + np.arange(len(truth))) * (trajectory.dt or 1.0), velocity, None, truth)


def score(model: MeshGraphNet, geometry: Geometry, trajectory: Trajectory, quick: bool) -> dict[str, Mean]:
    short = short_rollout(model, geometry, trajectory)
    means = _errors("50", short.velocity[1:], short.truth[1:], short.truth[0])
    if quick:
        return means
    truth = trajectory.velocity[:]
    starts = np.unique(np.linspace(0, len(truth) - 2, ONE_STEP_STARTS).astype(int))
    one_step = np.stack([advance(model, geometry, truth[start].astype(np.float32))[0] for start in starts])
    whole = roll_out(model, geometry, truth[0], range(len(truth) - 1))[0]
    return {
        **_errors("1", one_step, truth[starts + 1], truth[starts]),
        **means,
        **_errors("first_50", whole[:SHORT], truth[1 : SHORT + 1], truth[0]),
        **_errors("all", whole, truth[1:], truth[0]),
        **_wake_means(whole[len(whole) // 2 :], truth[1 + len(whole) // 2 :], geometry, trajectory.dt or 1),
    }


def summarize(means: dict[str, float]) -> dict[str, float]:
    """Errors are pooled over trajectories, frames, nodes and components before the root is taken."""
    metrics: dict[str, float] = {}
    for name, mean in means.items():
        if name.startswith("mse_"):
            horizon = name.removeprefix("mse_")
            error, baseline = math.sqrt(mean), math.sqrt(means[f"still_{horizon}"])
            metrics |= {f"rmse_{horizon}": error, f"persistence_rmse_{horizon}": baseline}
            metrics[f"ratio_{horizon}"] = error / baseline if baseline else math.nan
        elif not name.startswith("still_"):
            metrics[name] = mean
    return metrics


def measure_wake(velocity: Floats, area: Floats) -> Wake:
    """From (frames, nodes, 2) and each node's area. A drift is no shedding, so the linear trend is taken out."""
    if not np.isfinite(velocity).all():
        return Wake(math.nan, math.nan, False)
    velocity, weights = velocity.astype(float), area / area.sum()
    trends = np.linalg.qr(np.vander(np.arange(len(velocity)), 2))[0]
    swing = velocity - np.tensordot(trends, np.tensordot(trends.T, velocity, 1), 1)
    length = 16 * len(swing)  # padded, to place the peak between the window's own frequencies
    across = swing[..., 1] * np.hanning(len(swing))[:, None]
    # The summed spectrum of all nodes is that of their summed autocorrelation, which takes far less memory.
    products = (across * weights) @ across.T
    autocorrelation = [np.trace(products, lag) * (2 if lag else 1) for lag in range(len(swing))]
    frequency = float(np.fft.rfft(autocorrelation, length).real.argmax() / length)
    amplitude = math.sqrt(np.mean(swing[..., 1] ** 2 @ weights))
    speed = math.sqrt(np.mean((velocity**2).sum(2) @ weights))
    sheds = amplitude > SHEDDING_AMPLITUDE * speed and frequency * len(swing) >= SHEDDING_CYCLES
    return Wake(frequency, float(np.mean((swing**2).sum(2) @ weights)) / 2, sheds)


def _errors(horizon: str, predicted: Floats, truth: Floats, first: Floats) -> dict[str, Mean]:
    truth = truth.astype(float)
    return {
        f"mse_{horizon}": Mean(float(((predicted - truth) ** 2).sum()), truth.size),
        f"still_{horizon}": Mean(float(((first - truth) ** 2).sum()), truth.size),
    }


def _wake_means(predicted: Floats, truth: Floats, geometry: Geometry, dt: float) -> dict[str, Mean]:
    """Frequencies are compared only where the true wake sheds."""
    ours, true = (measure_wake(velocity, geometry.mesh.node_areas()) for velocity in (predicted, truth))
    values = {"wake_energy": ours.energy, "true_wake_energy": true.energy}
    values |= {"shedding_share": ours.sheds, "true_shedding_share": true.sheds}
    if true.sheds:
        values |= {"shedding_frequency": ours.frequency / dt, "true_shedding_frequency": true.frequency / dt}
        values |= {"shedding_frequency_error": abs(ours.frequency / true.frequency - 1), "shedding_kept": ours.sheds}
    return {name: Mean(value, 1) for name, value in values.items()}
