"""Graded meshes of a channel with a cylinder, relaxed by springs (Persson and Strang, 2004)."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import Delaunay, KDTree

from .mesh import Floats, Ints, Mesh, edges_of, infer_node_types

GRADING = 0.25  # growth of the edge length per unit of distance from the cylinder
ROW_HEIGHT = 3**0.5 / 2  # of a row of equilateral triangles with unit sides


@dataclass(frozen=True, kw_only=True)
class Channel:
    centre: tuple[float, float]
    radius: float
    spacing: float  # the edge length far from the cylinder
    cylinder_nodes: int
    wall_layers: int = 1  # rows of flat triangles along each wall, each half as thick as the next
    length: float = 1.6
    height: float = 0.41

    @property
    def finest(self) -> float:
        return min(self.spacing, 2 * np.pi * self.radius / self.cylinder_nodes)

    @property
    def cylinder_layer(self) -> float:
        """The thickness of the ring of flat triangles that resolves the cylinder's boundary layer."""
        return 0.45 * self.finest

    def clearance(self, points: Floats) -> Floats:
        return np.linalg.norm(points - self.centre, axis=-1) - self.radius

    def edge_length(self, points: Floats) -> Floats:
        return np.minimum(self.spacing, self.finest + GRADING * np.maximum(self.clearance(points) - self.finest, 0))


def mesh_channel(channel: Channel, rng: np.random.Generator) -> Mesh:
    fixed, margin = _fixed_points(channel)
    points = np.concatenate([fixed, _scatter(channel, fixed, margin, rng)])
    for iteration in range(60):
        if iteration % 5 == 0:
            edges = edges_of(_triangulate(channel, points))[0]
        moved = (points + 0.2 * _spring_forces(channel, points, edges))[len(fixed) :]
        points[len(fixed) :] = _keep_inside(channel, moved, margin)
    cells = _triangulate(channel, points)
    return Mesh(points, cells, infer_node_types(points, cells))


def _fixed_points(channel: Channel) -> tuple[Floats, float]:
    """The boundary and the wall layers, and how thick those layers are together."""
    offsets = [0.0, *(0.55 * channel.spacing / 2**layer for layer in reversed(range(channel.wall_layers)))]
    margin = offsets[-1]
    along = np.linspace(0, channel.length, round(channel.length / channel.spacing) + 1)
    # Staggered rows keep four points off one circle, where the triangulation would be ambiguous.
    staggered = np.concatenate([[0], (along[1:] + along[:-1]) / 2, [channel.length]])
    points = [
        (x, y)
        for row, offset in enumerate(offsets)
        for y in (offset, channel.height - offset)
        for x in (staggered if row % 2 else along)
    ]
    across = np.linspace(margin, channel.height - margin, round((channel.height - 2 * margin) / channel.spacing) + 1)
    points += [(x, y) for x in (0, channel.length) for y in across[1:-1]]
    angle = 2 * np.pi / channel.cylinder_nodes * (np.arange(channel.cylinder_nodes) + np.array([[0], [0.5]]))
    radius = channel.radius + np.array([[0], [channel.cylinder_layer]])
    rings = channel.centre + np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1).reshape(-1, 2)
    return np.concatenate([points, rings]), margin


def _scatter(channel: Channel, fixed: Floats, margin: float, rng: np.random.Generator) -> Floats:
    """Random points, thinned until they stand about an edge length apart."""
    count = round(8 * channel.length * channel.height / channel.finest**2)
    points = rng.uniform((0, margin), (channel.length, channel.height - margin), (count, 2))
    points = points[rng.random(count) < (channel.finest / channel.edge_length(points)) ** 2]
    points = points[channel.clearance(points) > channel.cylinder_layer]
    points = np.concatenate([fixed, points])
    too_close = KDTree(points).query_ball_point(points, 0.72 * channel.edge_length(points))
    kept = np.ones(len(points), bool)
    for index, neighbours in enumerate(too_close):
        if kept[index] or index < len(fixed):
            kept[[other for other in neighbours if other > index]] = False
    return points[len(fixed) :][kept[len(fixed) :]]


def _triangulate(channel: Channel, points: Floats) -> Ints:
    cells = Delaunay(points).simplices
    return cells[~(channel.clearance(points)[cells] < 1e-9).all(1)].astype(np.int32)


def _spring_forces(channel: Channel, points: Floats, edges: Ints) -> Floats:
    """Each edge pushes its ends apart while it is shorter than it should be."""
    span = points[edges[:, 0]] - points[edges[:, 1]]
    length = np.linalg.norm(span, axis=1)
    wanted = channel.edge_length(points[edges].mean(1))
    push = span * np.maximum(1.2 * wanted / length - 1, 0)[:, None]
    forces = np.zeros_like(points)
    np.add.at(forces, edges[:, 0], push)
    np.add.at(forces, edges[:, 1], -push)
    return forces


def _keep_inside(channel: Channel, points: Floats, margin: float) -> Floats:
    gap = 0.7 * ROW_HEIGHT * channel.edge_length(points)[:, None]
    outward = points - channel.centre
    nearest = channel.radius + channel.cylinder_layer + gap
    points = channel.centre + outward * np.maximum(1, nearest / np.linalg.norm(outward, axis=1, keepdims=True))
    return np.clip(points, np.array([0, margin]) + gap, np.array([channel.length, channel.height - margin]) - gap)
