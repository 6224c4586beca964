"""`launcher sample`: from the user's file to a rollout, and from that to the output."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from launcher import UserError, log, progress

from .config import FlowConfig, SampleConfig
from .formats import read_trajectory
from .graph import Geometry
from .mesh import Floats, Mesh, NodeType
from .model import MeshGraphNet
from .records import locate_records, read_records
from .rollout import Rollout, roll_out
from .solver import Solver, parabolic_inflow
from .trajectory import Trajectory
from .xdmf import write_xdmf

STEPS_WITHOUT_TRUTH = 200
MOST_NODE_FRAMES = 200_000_000  # a rollout is kept in memory, at about 40 bytes for each
FAR = 2  # times beyond the range of the training data


def read_input(source: Path, config: FlowConfig) -> Trajectory:
    if source.suffix.lower() == ".tfrecord":
        require_trajectory(config.sample, len(locate_records(source)), str(source))
        return next(read_records(source, skip=config.sample.trajectory))
    require_trajectory(config.sample, 1, str(source))
    return read_trajectory(source, config.data.velocity_field)


def require_trajectory(config: SampleConfig, count: int, holder: str) -> None:
    if config.trajectory >= count:
        raise UserError(f"sample.trajectory is {config.trajectory}, and {holder} has only 0 to {count - 1}.")


def scales(mesh: Mesh, velocity: Floats) -> dict[str, float]:
    """What tells whether a flow is like those of the training data."""
    width, height = np.ptp(mesh.points, axis=0).tolist()
    speed = float(np.linalg.norm(velocity, axis=1).max())
    return {"length": width, "height": height, "median edge": mesh.edge_length(), "top speed": speed}


def predict(model: MeshGraphNet, trajectory: Trajectory, config: FlowConfig, facts: dict[str, Any]) -> Rollout:
    mesh, start = trajectory.mesh(), config.sample.start
    if start >= max(trajectory.frames, 1):
        raise UserError(
            f"sample.start is {start}, and {trajectory.name} ends at frame {max(trajectory.frames - 1, 0)}."
        )
    steps = config.sample.steps or max(trajectory.frames - 1 - start, 0) or STEPS_WITHOUT_TRUTH
    if steps * len(mesh.points) > MOST_NODE_FRAMES:
        raise UserError(f"On this mesh, sample.steps can be {MOST_NODE_FRAMES // len(mesh.points)} at most.")
    truth = _known_frames(trajectory, config.sample, steps)
    _warn_if_unlike_training(trajectory, truth[0], facts)

    geometry = Geometry(mesh, config.model.features, facts["node_types"])
    velocity, pressure = roll_out(model, geometry, truth[0], progress(range(steps), "Rolling out"))
    if not (is_finite := np.isfinite(velocity).all((1, 2))).all():
        log.warning(f"The rollout diverged at step {is_finite.argmin() + 1}. Train for longer, or on data like this.")
    if known := len(truth) - 1:
        error, still = (np.sqrt(np.mean((guess - truth[1:]) ** 2)) for guess in (velocity[:known], truth[0]))
        log.info(f"RMSE over {known} steps: {error:.4g}, beside {still:.4g} for repeating the first frame")
    times = (start + np.arange(steps + 1)) * (facts["dt"] or 1.0)
    return Rollout(mesh, times, np.concatenate([truth[:1], velocity]), _whole_pressure(pressure, mesh), truth)


def write(path: Path, rollout: Rollout) -> None:
    mesh, suffix = rollout.mesh, path.suffix.lower()
    fields = {"velocity": rollout.velocity, **({} if rollout.pressure is None else {"pressure": rollout.pressure})}
    if suffix == ".npz":
        arrays: Any = {**fields, "mesh_pos": mesh.points, "cells": mesh.cells, "node_type": mesh.node_type}
        with path.open("wb") as file:
            np.savez(file, time=rollout.times, **arrays)
    elif suffix == ".xdmf":
        write_xdmf(path, mesh, fields, rollout.times)
    else:
        from . import plots  # matplotlib takes a second to import

        if suffix == ".gif":
            plots.write_gif(path, rollout)
        else:
            plots.draw(rollout).savefig(path)


def _known_frames(trajectory: Trajectory, config: SampleConfig, steps: int) -> Floats:
    """The starting frame, and as much of the truth after it as the input holds."""
    if trajectory.frames and config.inflow is None:
        return trajectory.velocity[config.start : config.start + steps + 1].astype(np.float32)
    if config.inflow is None:
        raise UserError(f"{trajectory.name} has no velocity. Give the peak inflow speed, such as sample.inflow=1.5.")
    mesh = trajectory.mesh()
    inlet, outlet = (mesh.points[mesh.node_type == kind] for kind in (NodeType.INFLOW, NodeType.OUTFLOW))
    if not len(inlet) or not len(outlet) or inlet[:, 0].mean() >= outlet[:, 0].mean():
        raise UserError(
            f"{trajectory.name} needs an inlet on the left and an outlet on the right: "
            "straight ends, or Gmsh physical curves named inlet and outlet."
        )
    log.info(f"Starting from potential flow, with a parabolic inflow of peak {config.inflow:g}")
    return Solver(mesh).potential_flow(parabolic_inflow(mesh, config.inflow))[None].astype(np.float32)


def _warn_if_unlike_training(trajectory: Trajectory, velocity: Floats, facts: dict[str, Any]) -> None:
    unlike = [
        f"its {name} is {value:.3g} ({low:.3g} to {high:.3g} in training)"
        for name, value in scales(trajectory.mesh(), velocity).items()
        for low, high in [facts["scales"][name]]
        if not low / FAR <= value <= high * FAR
    ]
    if unseen := sorted(set(trajectory.types) - set(facts["node_types"])):
        unlike.append(f"it has the node types {unseen} ({facts['node_types']} in training)")
    # Writers that know no time number their frames 0, 1, 2.
    if trajectory.dt not in (None, 1) and facts["dt"] and not np.isclose(trajectory.dt, facts["dt"], rtol=0.01):
        unlike.append(f"its frames are {trajectory.dt:g} apart ({facts['dt']:g} in training)")
    if unlike:
        log.warning(
            f"{trajectory.name} is far from the training data in size or units, so do not trust this rollout: "
            f"{'; '.join(unlike)}."
        )


def _whole_pressure(predicted: Floats, mesh: Mesh) -> Floats | None:
    """No loss trains the held nodes, which take their nearest free node's value. The given frame takes the next's."""
    if not predicted.shape[2]:
        return None
    free = np.flatnonzero(mesh.free)
    nearest = free[KDTree(mesh.points[free]).query(mesh.points)[1]]
    return np.concatenate([predicted[:1], predicted])[:, nearest, 0]
