"""Noise on a training input. The target undoes it, which teaches the model to correct its own errors in a rollout."""

import numpy as np

from .config import FlowDataConfig
from .mesh import Floats, Mesh

BURST_RADII = (0.05, 0.2)  # as shares of the mesh's shorter side
LARGEST_BURST = 0.27  # σ at its centre, as a share of the top speed


def perturb(velocity: Floats, mesh: Mesh, config: FlowDataConfig, rng: np.random.Generator) -> Floats:
    top_speed = np.linalg.norm(velocity, axis=1).max()
    sigma = np.full(len(velocity), config.noise * (top_speed if config.relative_noise else 1))
    # Noise of one size teaches the model to damp all that is smaller, the first swing of a wake included.
    sigma /= config.noise_spread ** rng.random()
    if rng.random() < config.bursts:
        # A rollout blows up from one spot, in a state that weak noise never shows.
        radius = rng.uniform(*BURST_RADII) * np.ptp(mesh.points, axis=0).min()
        distance = np.linalg.norm(mesh.points - rng.choice(mesh.points), axis=1)
        sigma += rng.uniform(0, LARGEST_BURST) * top_speed * np.exp(-((distance / radius) ** 2))
    return (velocity + (sigma * mesh.free)[:, None] * rng.standard_normal(velocity.shape)).astype(np.float32)
