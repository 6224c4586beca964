"""Makes more of few trajectories: by the symmetries of the Navier-Stokes equations, and by noise."""

from typing import NamedTuple

import numpy as np

from .config import FlowDataConfig
from .mesh import Floats, Mesh
from .trajectory import Array

BURST_RADII = (0.025, 0.1)  # as shares of the mesh's size
LARGEST_BURST = 0.27  # σ at its centre, as a share of the top speed


class Symmetry(NamedTuple):
    """A flow that is turned, runs `pace` times as fast and is √pace times smaller has the same viscosity."""

    turn: Floats  # (2, 2), orthogonal, applied from the right
    pace: float

    @classmethod
    def draw(cls, config: FlowDataConfig, frames_left: int, rng: np.random.Generator) -> "Symmetry":
        angle = np.radians(rng.uniform(-config.rotation, config.rotation))
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        flip = [1, rng.choice([1, -1]) if config.mirror else 1]
        return cls(turn * flip, min(config.pace ** rng.uniform(-1, 1), frames_left))

    @property
    def on_points(self) -> Floats:
        return self.turn / np.sqrt(self.pace)

    @property
    def on_velocity(self) -> Floats:
        return self.turn * np.sqrt(self.pace)


def between_frames(field: Array, time: float) -> Floats:
    """The field at a time in frames, by the cubic through the four nearest."""
    if time == int(time):
        return field[int(time)]
    first = max(0, min(int(time) - 1, len(field) - 4))
    frames = field[first : first + 4]
    powers = np.vander(np.arange(len(frames)) + first - time, increasing=True)
    return np.tensordot(np.linalg.inv(powers)[0], frames, 1)


def perturb(velocity: Floats, mesh: Mesh, config: FlowDataConfig, rng: np.random.Generator) -> Floats:
    """The target undoes this noise, which teaches the model to correct its own errors in a rollout."""
    top_speed = np.linalg.norm(velocity, axis=1).max()
    sigma = np.full(len(velocity), config.noise * (top_speed if config.relative_noise else 1))
    # Noise of one size teaches the model to damp all that is smaller, the first swing of a wake included.
    sigma /= config.noise_spread ** rng.random()
    if rng.random() < config.bursts:
        # A rollout blows up from one spot, in a state that weak noise never shows.
        radius = rng.uniform(*BURST_RADII) * mesh.size
        distance = np.linalg.norm(mesh.points - rng.choice(mesh.points), axis=1)
        sigma += rng.uniform(0, LARGEST_BURST) * top_speed * np.exp(-((distance / radius) ** 2))
    return (velocity + (sigma * mesh.free)[:, None] * rng.standard_normal(velocity.shape)).astype(np.float32)
