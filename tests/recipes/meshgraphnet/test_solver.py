from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from flow_files import flow
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import LinearNDInterpolator

from launcher_recipes.meshgraphnet.augmentation import Symmetry, between_frames
from launcher_recipes.meshgraphnet.config import EmbeddedConfig
from launcher_recipes.meshgraphnet.embedded import DT, VISCOSITY, embedded_split
from launcher_recipes.meshgraphnet.mesh import NodeType, check_mesh, edges_of
from launcher_recipes.meshgraphnet.mesher import Channel, mesh_channel
from launcher_recipes.meshgraphnet.solver import Solver, parabolic_inflow


def test_the_steady_benchmark_of_schafer_and_turek():
    channel = Channel(centre=(0.2, 0.2), radius=0.05, spacing=0.02, cylinder_nodes=48, length=2.2)
    mesh = mesh_channel(channel, np.random.default_rng(0))
    solver = Solver(mesh)
    *_, steady = islice(solver.frames(solver.stokes_flow(parabolic_inflow(mesh, 0.3)), 1e-3, 1.0), 9)
    drag = steady.force[channel.clearance(mesh.points) < 1e-9, 0].sum() * 2 / (0.2**2 * 0.1)
    front, back = LinearNDInterpolator(mesh.points, steady.pressure)([(0.15, 0.2), (0.25, 0.2)])
    assert drag == pytest.approx(5.5795, rel=0.02)
    assert front - back == pytest.approx(0.11752, rel=0.03)


@settings(max_examples=12)
@given(st.floats(0.025, 0.08), st.floats(0, 1), st.floats(0.03, 0.09), st.integers(0, 2), st.integers(0, 99))
def test_a_mesh_fills_the_channel_and_has_one_hole(radius, place, spacing, layers, seed):
    centre = (0.3, 0.06 + radius + place * (0.29 - 2 * radius))
    channel = Channel(centre=centre, radius=radius, spacing=spacing, cylinder_nodes=16, wall_layers=layers)
    mesh = mesh_channel(channel, np.random.default_rng(seed))
    assert check_mesh(mesh) is None
    assert mesh.cell_areas().sum() == pytest.approx(1.6 * 0.41 - 8 * radius**2 * np.sin(np.pi / 8))
    assert len(mesh.points) - len(edges_of(mesh.cells)[0]) + len(mesh.cells) == 0  # Euler's formula


@pytest.mark.parametrize("index", [0, 1], ids=["stokes", "impulsive"])
def test_what_flows_in_flows_out(index):
    trajectory = flow(index)

    def flux(x):
        nodes = np.flatnonzero(np.isclose(trajectory.points[:, 0], x))
        nodes = nodes[np.argsort(trajectory.points[nodes, 1])]
        return np.trapezoid(trajectory.velocity[:, nodes, 0], trajectory.points[nodes, 1])

    assert flux(1.6) == pytest.approx(flux(0), rel=0.03)
    assert not trajectory.velocity[:, trajectory.node_type == NodeType.WALL].any()


def test_no_geometry_is_in_two_splits():
    config = EmbeddedConfig(train=3, val=2, test=2, frames=2, spacing=0.08)
    meshes = [one.mesh_digest for split in ("train", "val", "test") for one in embedded_split(config, split)]
    assert len(set(meshes)) == 7


def test_an_augmented_flow_is_what_the_solver_gives_on_the_augmented_mesh():
    trajectory, symmetry = flow(), Symmetry(np.array([[0.8, 0.6], [0.6, -0.8]]), pace=1.5)
    solver = Solver(replace(trajectory.mesh(), points=trajectory.points @ symmetry.on_points))
    start, solved = islice(solver.frames(trajectory.velocity[6] @ symmetry.on_velocity, VISCOSITY, DT), 2)
    velocity = between_frames(trajectory.velocity, 7.5) @ symmetry.on_velocity
    pressure = symmetry.pace * between_frames(trajectory.pressure, 7.5)
    assert np.linalg.norm(solved.velocity - velocity) < 0.15 * np.linalg.norm(start.velocity - velocity)
    assert np.linalg.norm(solved.pressure - pressure) < 0.1 * np.linalg.norm(pressure)
