"""Lets the model run on from a frame, feeding it its own predictions."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from launcher import to_device

from .graph import Geometry
from .mesh import Floats, Mesh
from .model import MeshGraphNet


class Rollout(NamedTuple):
    """Every array starts with the given frame."""

    mesh: Mesh
    times: Floats  # (frames,)
    velocity: Floats  # (frames, nodes, 2)
    pressure: Floats | None  # (frames, nodes)
    truth: Floats  # (frames or fewer, nodes, 2)


def advance(model: MeshGraphNet, geometry: Geometry, velocity: Floats) -> tuple[Floats, Floats]:
    """The next velocity (nodes, 2), with inflow and wall nodes held, and the next pressure (nodes, 0 or 1)."""
    graph = to_device(geometry.graph(velocity), model.target_normalizer.mean.device)
    with torch.no_grad():
        output = model.target_normalizer.inverse(model(graph)).cpu().numpy()
    return np.where(geometry.free[:, None], velocity + output[:, :2], velocity), output[:, 2:]


def roll_out(model: MeshGraphNet, geometry: Geometry, start: Floats, steps: Iterable[int]) -> tuple[Floats, Floats]:
    """The predicted velocity (steps, nodes, 2) and pressure (steps, nodes, 0 or 1)."""
    velocity, frames = start.astype(np.float32), []
    # A model that has learnt too little runs off to infinity, which the caller sees in the result.
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in steps:
            velocity, pressure = advance(model, geometry, velocity)
            frames.append((velocity, pressure))
    velocities, pressures = zip(*frames, strict=True)
    return np.stack(velocities), np.stack(pressures)
