"""Triangle meshes: their edges, their boundary and the type of each node."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]


class NodeType(IntEnum):
    """The codes of DeepMind's `cylinder_flow`."""

    NORMAL = 0
    INFLOW = 4
    OUTFLOW = 5
    WALL = 6


@dataclass(frozen=True, eq=False)
class Mesh:
    points: Floats  # (nodes, 2)
    cells: Ints  # (triangles, 3)
    node_type: Ints  # (nodes,)

    @cached_property
    def free(self) -> NDArray[np.bool_]:
        """The nodes whose velocity no boundary condition gives."""
        return np.isin(self.node_type, (NodeType.NORMAL, NodeType.OUTFLOW))

    @cached_property
    def size(self) -> float:
        """The side of a square of the same area."""
        return float(np.sqrt(self.cell_areas().sum()))

    def cell_areas(self) -> Floats:
        sides = np.diff(self.points[self.cells].astype(float), axis=1)
        return np.abs(sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0]) / 2

    def node_areas(self) -> Floats:
        return np.bincount(self.cells.ravel(), np.repeat(self.cell_areas() / 3, 3), len(self.points)).astype(float)

    def edge_length(self) -> float:
        """The median length of an edge."""
        ends = self.points[edges_of(self.cells)[0]]
        return float(np.median(np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1)))


def edges_of(cells: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """Each edge once, as (edges, 2), and whether it lies on the boundary."""
    start, end = cells.ravel().astype(np.int64), np.roll(cells, 1, axis=1).ravel()
    nodes = int(cells.max()) + 1
    codes, triangles = np.unique(np.minimum(start, end) * nodes + np.maximum(start, end), return_counts=True)
    return np.stack(np.divmod(codes, nodes), axis=1), triangles == 1


def check_mesh(mesh: Mesh) -> str | None:
    """What is wrong with a mesh, if anything."""
    nodes = len(mesh.points)
    if not np.isfinite(mesh.points).all():
        return f"the position of node {np.argwhere(~np.isfinite(mesh.points))[0, 0]} is not finite."
    if not len(mesh.cells) or mesh.cells.min() < 0 or mesh.cells.max() >= nodes:
        return f"the cells must be triangles of nodes numbered from 0 to {nodes - 1}."
    if (flat := np.flatnonzero(mesh.cell_areas() == 0)).size:
        return f"triangle {flat[0]} has no area."
    if not mesh.free.any():
        return "no node has the type 0 (normal) or 5 (outflow), so there is nothing to predict."
    return None


def infer_node_types(points: Floats, cells: Ints, inlet: Ints | None = None, outlet: Ints | None = None) -> Ints:
    """The flow enters at the `inlet` nodes, or the left end, and leaves at the `outlet` nodes, or the right end.

    The rest of the boundary is wall, corners included. So is a node that no triangle uses, which holds it still.
    """
    edges, on_boundary = edges_of(cells)
    rim = edges[on_boundary]
    x = points[:, 0]
    tolerance = 1e-5 * np.ptp(x[rim])
    left = (x[rim] < x[rim].min() + tolerance if inlet is None else np.isin(rim, inlet)).all(1)
    right = (x[rim] > x[rim].max() - tolerance if outlet is None else np.isin(rim, outlet)).all(1)
    node_type = np.full(len(points), NodeType.WALL, np.int32)
    node_type[cells] = NodeType.NORMAL
    node_type[rim[left]] = NodeType.INFLOW
    node_type[rim[right]] = NodeType.OUTFLOW
    node_type[rim[~left & ~right]] = NodeType.WALL
    return node_type
