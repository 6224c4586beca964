"""Differential operators on a mesh, by linear finite elements. The solver and the model's features share them."""

from collections.abc import Callable
from copy import copy

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu
from skfem import Basis, BilinearForm, ElementTriP1, MeshTri
from skfem.models import laplace, mass

from .mesh import Floats, Ints, Mesh, NodeType


def linear_basis(mesh: Mesh) -> Basis:
    elements = MeshTri(np.ascontiguousarray(mesh.points.T, float), np.ascontiguousarray(mesh.cells.T))
    return Basis(elements, ElementTriP1(), intorder=2)


class Operators:
    """Each matrix gives integrals against the nodes' test functions; divided by `area`, they are nodal values."""

    def __init__(self, mesh: Mesh) -> None:
        basis, nodes = linear_basis(mesh), len(mesh.points)

        def assemble(form: BilinearForm) -> sparse.csr_array:
            matrix = sparse.csr_array(form.assemble(basis))
            matrix.resize(nodes, nodes)  # the last nodes may be in no triangle
            return matrix

        self.mass, self.stiffness = assemble(mass), assemble(laplace)
        derivatives = [assemble(BilinearForm(lambda u, v, _, axis=axis: u.grad[axis] * v)) for axis in range(2)]
        self.gradient, self.divergence = sparse.vstack(derivatives, "csr"), sparse.hstack(derivatives, "csr")
        area = self.mass.sum(1)[:, None]
        self.area = np.where(area > 0, area, area.mean())  # (nodes, 1)
        self.has_pressure = _pressure_unknowns(mesh, self.mass)
        self.solve_poisson = factorise(self.stiffness, self.has_pressure)

    def transformed(self, matrix: Floats) -> "Operators":
        """Those of the mesh with `points @ matrix`, which turns and scales it. The Poisson problem stays the same."""
        other, nodes, growth = copy(self), len(self.area), abs(np.linalg.det(matrix))
        mixing = sparse.kron(matrix.T, sparse.eye_array(nodes), "csr")
        other.gradient, other.divergence = mixing @ self.gradient, self.divergence @ mixing.T
        other.mass, other.area = growth * self.mass, growth * self.area
        return other

    def grad(self, scalar: Floats) -> Floats:
        """(nodes,) to (nodes, 2)."""
        return (self.gradient @ scalar).reshape(2, -1).T

    def div(self, vector: Floats) -> Floats:
        """(nodes, 2) to (nodes,)."""
        return self.divergence @ vector.ravel("F")

    def potential_of(self, vector: Floats) -> Floats:
        """The scalar whose gradient has the vector's divergence, and which is zero at the outflow."""
        return self.solve_poisson(-self.div(vector))


def factorise(matrix: sparse.csr_array, unknown: Ints) -> Callable[[Floats], Floats]:
    """Solves a symmetric system for the `unknown` nodes, with zero at the others."""
    factors = splu(matrix[unknown][:, unknown].tocsc(), "MMD_AT_PLUS_A", options={"SymmetricMode": True})

    def solve(load: Floats) -> Floats:
        solution = np.zeros_like(load)
        solution[unknown] = factors.solve(load[unknown])
        return solution

    return solve


def _pressure_unknowns(mesh: Mesh, adjacency: sparse.csr_array) -> Ints:
    """All nodes but the outflow. A part of the mesh without one gives up its rightmost node, to fix the constant."""
    is_fixed = mesh.node_type == NodeType.OUTFLOW
    _, part = connected_components(adjacency, directed=False)
    from_right = np.argsort(-mesh.points[:, 0], kind="stable")
    parts, first = np.unique(part[from_right], return_index=True)
    is_fixed[from_right[first[~np.isin(parts, part[is_fixed])]]] = True
    return np.flatnonzero(~is_fixed)
