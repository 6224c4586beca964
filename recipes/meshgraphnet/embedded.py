"""The default data: flows past cylinders of varied size, place and inflow, solved once into the user's cache.

The ranges are those of DeepMind's `cylinder_flow`. Units are metres and seconds, and the density is 1.
"""

import multiprocessing
import os
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from launcher import cached, log, progress

from .config import EmbeddedConfig
from .mesher import Channel, mesh_channel
from .solver import Solver, parabolic_inflow
from .trajectory import Trajectory, open_stored, store

VERSION = 1  # raise it when the flows change, so that no cache holds stale ones
VISCOSITY = 1e-3
DT = 0.01
RADII = (0.025, 0.08)
PEAK_INFLOWS = (0.5, 2.25)
SPLITS = ("train", "val", "test")
FRAMES_WORTH_A_POOL = 2000


def embedded_split(config: EmbeddedConfig, split: str) -> list[Trajectory]:
    count = getattr(config, split)
    key = {name: value for name, value in asdict(config).items() if name not in SPLITS}

    def build(folder: Path) -> None:
        log.info(f"Solving {count} flows for the {split} split, once, into {folder.parent.parent.parent}")
        store(progress(_solve_all(config, split, count), "Solving flows", count), folder)

    return open_stored(cached(f"flow-{split}", {**key, "count": count, "version": VERSION}, build)) if count else []


def solve_flow(config: EmbeddedConfig, split: str, index: int) -> Trajectory:
    """Every trajectory has a geometry of its own, which its split and index decide."""
    rng = np.random.default_rng([config.seed, SPLITS.index(split), index])
    radius = rng.uniform(*RADII)
    channel = Channel(
        centre=(rng.uniform(0.2, 0.5), rng.uniform(0.06 + radius, 0.35 - radius)),
        radius=radius,
        spacing=config.spacing * rng.uniform(0.87, 1.13),
        cylinder_nodes=max(12, round(np.interp(radius, RADII, (0.67, 1.2)) / config.spacing)),
        wall_layers=int(rng.integers(3)),
    )
    mesh = mesh_channel(channel, rng)
    solver = Solver(mesh)
    inflow = parabolic_inflow(mesh, rng.uniform(*PEAK_INFLOWS))
    is_impulsive = config.start == "impulsive" or (config.start == "both" and index % 2)
    start = solver.potential_flow(inflow) if is_impulsive else solver.stokes_flow(inflow)
    velocity, pressure, _ = zip(*islice(solver.frames(start, VISCOSITY, DT), config.frames), strict=True)
    fields = (np.array(velocity, np.float32), np.array(pressure, np.float32))
    name = f"embedded {split} flow {index}"
    return Trajectory(name, mesh.points.astype(np.float32), mesh.cells, mesh.node_type, *fields, DT).checked()


def _solve_all(config: EmbeddedConfig, split: str, count: int) -> Iterator[Trajectory]:
    solve = partial(solve_flow, config, split)
    if count * config.frames < FRAMES_WORTH_A_POOL:
        yield from map(solve, range(count))
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with multiprocessing.get_context("spawn").Pool(min(cores, count, 8)) as pool:
        yield from pool.imap(solve, range(count))
