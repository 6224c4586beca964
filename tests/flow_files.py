"""Small flows, written by other people's libraries."""

import json
from contextlib import chdir
from dataclasses import replace
from functools import cache
from pathlib import Path

import meshio
import numpy as np
import pytest
from support import ROOT
from tfrecord import TFRecordWriter

from launcher_recipes.meshgraphnet.config import EmbeddedConfig
from launcher_recipes.meshgraphnet.embedded import solve_flow

TINY = ("train", "--recipe", "meshgraphnet", "--config", "tiny")
SHARED = ROOT.parent / "shared" / "data" / "flow"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the public files are not beside the checkout")


@cache
def flow(index=0, frames=12):
    return solve_flow(EmbeddedConfig(frames=frames, spacing=0.08), "train", index)


def without_pressure(trajectory):
    return replace(trajectory, pressure=None)


def write_meta(folder, frames=600):
    def feature(kind, shape, dtype):
        return {"type": kind, "shape": shape, "dtype": dtype}

    features = {
        "cells": feature("static", [1, -1, 3], "int32"),
        "mesh_pos": feature("static", [1, -1, 2], "float32"),
        "node_type": feature("static", [1, -1, 1], "int32"),
        "velocity": feature("dynamic", [frames, -1, 2], "float32"),
        "pressure": feature("dynamic", [frames, -1, 1], "float32"),
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "meta.json").write_text(json.dumps({"dt": 0.01, "features": features, "trajectory_length": frames}))


def write_records(path, trajectories):
    writer = TFRecordWriter(str(path))
    for one in trajectories:
        arrays = {"cells": one.cells, "mesh_pos": one.points, "node_type": one.node_type}
        arrays |= {"velocity": one.velocity, "pressure": one.pressure}
        writer.write({name: (array[:].tobytes(), "byte") for name, array in arrays.items()})
    writer.close()


def write_dataset(folder):
    write_meta(folder)
    for name, flows in {"train": [flow(0), flow(1, 5)], "valid": [flow(2, 2)], "test": [flow(3)]}.items():
        write_records(Path(folder, f"{name}.tfrecord"), flows)
    return Path(folder)


def in_space(vectors):
    return np.pad(vectors, ((0, 0), (0, 1)))


def point_data(trajectory, frame):
    pressure = {} if trajectory.pressure is None else {"p": trajectory.pressure[frame]}
    return {"U": in_space(trajectory.velocity[frame]), **pressure}


def write_frame(path, trajectory, fields):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    meshio.Mesh(in_space(trajectory.points), [("triangle", trajectory.cells)], fields).write(path)


def write_frames(folder, trajectory):
    for frame in range(trajectory.frames):
        write_frame(Path(folder, f"run7_{frame}.vtu"), trajectory, point_data(trajectory, frame))


def write_series(path, trajectory, data_format="HDF", times=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with chdir(Path(path).parent), meshio.xdmf.TimeSeriesWriter(Path(path).name, data_format) as writer:
        writer.write_points_cells(trajectory.points, [("triangle", trajectory.cells)])
        for frame in range(trajectory.frames):
            writer.write_data(times[frame] if times else 0.01 * frame, point_data(trajectory, frame))
