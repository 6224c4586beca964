"""A mesh and a velocity as the network's input."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from .mesh import Floats, Mesh, NodeType, edges_of
from .operators import Operators

GATED_TERMS = 4


class Graph(NamedTuple):
    nodes: Tensor  # (nodes, features)
    edges: Tensor  # (edges, features)
    senders: Tensor  # (edges,)
    receivers: Tensor  # (edges,)


def join(graphs: Sequence[Graph]) -> Graph:
    """One graph, of which these are the disconnected parts."""
    offsets = np.cumsum([0, *(len(graph.nodes) for graph in graphs)])[:-1]
    shifted = [
        graph._replace(senders=graph.senders + offset, receivers=graph.receivers + offset)
        for graph, offset in zip(graphs, offsets.tolist(), strict=True)
    ]
    return Graph(*map(torch.cat, zip(*shifted, strict=True)))


class Geometry:
    """All that a trajectory's graphs have in common."""

    def __init__(self, mesh: Mesh, features: Literal["reference", "physics"], node_types: Sequence[int]) -> None:
        self.mesh, self.free, self.with_physics = mesh, mesh.free, features == "physics"
        edges = edges_of(mesh.cells)[0]
        edges = np.concatenate([edges, edges[:, ::-1]])
        # Sorted by receiver, so that summing the messages walks memory in order.
        self.senders, self.receivers = edges[np.argsort(edges[:, 1], kind="stable")].T.copy()
        self.spans = mesh.points[self.senders] - mesh.points[self.receivers]
        self.types = mesh.node_type[:, None] == node_types
        if self.with_physics:
            self.operators = Operators(mesh)
            self.wall_nearness, self.from_wall = _wall_features(mesh)

    @classmethod
    def widths(cls, features: Literal["reference", "physics"], node_types: Sequence[int]) -> tuple[int, int]:
        """How many features a node and an edge have, as found on a single triangle."""
        triangle = Mesh(np.eye(3, 2), np.arange(3)[None], np.zeros(3, int))
        graph = cls(triangle, features, node_types).graph(np.zeros((3, 2)))
        return graph.nodes.shape[1], graph.edges.shape[1]

    def transformed(self, matrix: Floats) -> "Geometry":
        """The geometry of `points @ matrix`, which turns and scales it, for far less than it takes to build."""
        other = copy(self)
        other.mesh, other.spans = replace(self.mesh, points=self.mesh.points @ matrix), self.spans @ matrix
        if self.with_physics:
            other.operators = self.operators.transformed(matrix)
            other.from_wall = self.from_wall @ matrix / np.linalg.norm(matrix[0])
        return other

    def graph(self, velocity: Floats) -> Graph:
        nodes, edges = [velocity, self.types], [self.spans, np.hypot(*self.spans.T)[:, None]]
        if self.with_physics:
            nodes += [self.wall_nearness, self.from_wall, np.log(self.operators.area)]
            nodes += self._momentum_terms(velocity.astype(float))
            edges += [velocity.take(self.senders, 0) - velocity.take(self.receivers, 0)]
        features = (np.concatenate(columns, axis=1, dtype=np.float32) for columns in (nodes, edges))
        return Graph(*map(torch.from_numpy, (*features, self.senders, self.receivers)))

    def _momentum_terms(self, velocity: Floats) -> list[Floats]:
        """The terms of the Navier-Stokes equations at this instant, with no viscosity or time step assumed.

        Pressure acts across the whole domain at once, where messages travel one edge a block. Poisson solves give
        that reach. The last `GATED_TERMS` are vectors of which a step's change is nearly a linear combination.
        """
        operators, area, free = self.operators, self.operators.area, self.free[:, None]

        def derivatives(field: Floats) -> Floats:
            return (operators.gradient @ field).reshape(2, -1, 2) / area

        def along(direction: Floats, slopes: Floats) -> Floats:
            return direction[:, :1] * slopes[0] + direction[:, 1:] * slopes[1]

        def project(field: Floats) -> tuple[Floats, Floats]:
            """The field without its divergence, and the pressure that takes it out."""
            pressure = operators.potential_of(field * free)
            return (field - operators.grad(pressure) / area) * free, pressure

        slopes = derivatives(velocity)
        convection, diffusion = along(velocity, slopes), -(operators.stiffness @ velocity) / area
        acceleration, pressure = project(-convection)
        jerk, _ = project(-along(velocity, derivatives(acceleration)) - along(acceleration, slopes))
        divergent_part = operators.grad(operators.potential_of(velocity)) / area
        gated = [acceleration, jerk, project(diffusion)[0], divergent_part]
        return [*slopes, convection, diffusion * np.sqrt(area), pressure[:, None], *gated]


def _wall_features(mesh: Mesh) -> tuple[Floats, Floats]:
    """How near the nearest wall is and in which direction, both fading away from it."""
    walls = mesh.points[np.intersect1d(np.flatnonzero(mesh.node_type == NodeType.WALL), mesh.cells)]
    if not len(walls):
        return np.zeros((len(mesh.points), 1)), np.zeros_like(mesh.points)
    distance, nearest = KDTree(walls).query(mesh.points)
    distance, reach = distance[:, None], mesh.size / 8
    nearness = np.exp(-distance / reach)
    return nearness, nearness * (mesh.points - walls[nearest]) / (distance + reach / 5)
