"""Incompressible Navier-Stokes flow on linear triangles, with density 1.

BDF2 in time with extrapolated convection and an incremental pressure correction, so that every matrix is
factorised once. Velocity and pressure share their nodes, so the pressure is stabilised by its projected gradient.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from skfem import Basis

from .mesh import Floats, Mesh, NodeType, edges_of
from .operators import Operators, factorise, linear_basis

COURANT_NUMBER = 0.4


class Frame(NamedTuple):
    velocity: Floats  # (nodes, 2)
    pressure: Floats  # (nodes,)
    force: Floats  # (nodes, 2): of the fluid on each held node; summed over a body, its drag and lift


def parabolic_inflow(mesh: Mesh, peak: float) -> Floats:
    """A velocity (nodes, 2) that is zero but for a parabola across the inlet."""
    inlet = mesh.node_type == NodeType.INFLOW
    edges, on_boundary = edges_of(mesh.cells)
    ends = mesh.points[edges[on_boundary & inlet[edges].any(1)], 1]
    across = (mesh.points[inlet, 1] - ends.min()) / np.ptp(ends)
    velocity = np.zeros((len(mesh.points), 2))
    velocity[inlet, 0] = 4 * peak * across * (1 - across)
    return velocity


class Solver(Operators):
    """Velocity is held at inflow and wall nodes, and pressure is zero at outflow nodes."""

    def __init__(self, mesh: Mesh) -> None:
        super().__init__(mesh)
        self.mesh, self.free = mesh, np.flatnonzero(mesh.free)
        self.to_free_nodes = mesh.free[:, None] / self.area

    def potential_flow(self, boundary: Floats) -> Floats:
        """The velocity just after the inflow is switched on in fluid at rest."""
        # Only what crosses the boundary drives the potential: ∫ q div u + ∫ ∇q · u = ∮ q u·n.
        flux = self.div(boundary) + self.gradient.T @ boundary.ravel("F")
        return self._without_divergence(boundary + self.to_free_nodes * self.grad(self.solve_poisson(flux)))

    def stokes_flow(self, boundary: Floats) -> Floats:
        """The steady flow without inertia."""
        nodes = len(boundary)
        system = sparse.block_array(
            [
                [sparse.block_diag([self.stiffness] * 2), self.gradient],
                [self.divergence, 0.1 * np.median(self.area) * self.stiffness],
            ],
            format="csr",
        )
        unknown = np.concatenate([self.free, nodes + self.free, 2 * nodes + self.has_pressure])
        solution = np.concatenate([boundary.ravel("F"), np.zeros(nodes)])
        solution[unknown] = spsolve(system[unknown][:, unknown].tocsc(), -(system @ solution)[unknown])
        return self._without_divergence(solution[: 2 * nodes].reshape(2, nodes).T)

    def frames(self, velocity: Floats, viscosity: float, interval: float) -> Iterator[Frame]:
        """The flow at the start and after each further `interval`, without end."""
        substeps = math.ceil(interval / self._stable_step(velocity))
        dt = interval / substeps
        tau = 2 * dt / 3
        momentum = self.mass / tau + viscosity * self.stiffness
        solve_momentum, convect = factorise(momentum, self.free), _Convection(linear_basis(self.mesh))
        held = np.where(self.mesh.free[:, None], 0, velocity)
        from_held, transposed_gradient = momentum @ held, self.gradient.T.tocsr()

        previous = velocity
        previous_convection = convection = convect(velocity)
        pressure = self.potential_of(-self.to_free_nodes * (convection + viscosity * self.stiffness @ velocity))
        force = np.zeros_like(velocity)
        while True:
            yield Frame(velocity, pressure, force)
            for _ in range(substeps):
                pressure_gradient = self.grad(pressure)
                load = self.mass @ (4 * velocity - previous) / (2 * dt) - 2 * convection + previous_convection
                tentative = held + solve_momentum(load - pressure_gradient - from_held)
                # What the nodal gradient cannot see of the pressure is a spurious mode, and is damped.
                unseen = self.stiffness @ pressure - transposed_gradient @ (pressure_gradient / self.area).ravel("F")
                increment = self.solve_poisson(-self.div(tentative) / tau - unseen)
                previous, velocity = velocity, tentative - tau * self.to_free_nodes * self.grad(increment)
                pressure = pressure + increment
                previous_convection, convection = convection, convect(velocity)
            force = load - momentum @ tentative + (self.divergence.T @ pressure).reshape(2, -1).T

    def _without_divergence(self, velocity: Floats) -> Floats:
        """Spares the first frames a pressure spike. One projection is only approximate on these elements."""
        for _ in range(20):
            velocity = velocity - self.to_free_nodes * self.grad(self.potential_of(velocity))
        return velocity

    def _stable_step(self, velocity: Floats) -> float:
        speed = np.linalg.norm(velocity, axis=1).max()
        return float(COURANT_NUMBER * np.sqrt(self.area[self.mesh.node_type == NodeType.NORMAL].min()) / speed)


class _Convection:
    """∫ v (u·∇u + ½ u div u), whose skew-symmetric form adds no energy. Matrices spare an assembly at every step."""

    def __init__(self, basis: Basis) -> None:
        values, *derivatives = (self._at_quadrature_points(basis, axis) for axis in (None, 0, 1))
        self.sample = sparse.vstack([values, *derivatives], "csr")
        self.integrate = (values.T * basis.dx.ravel()).tocsr()

    def __call__(self, velocity: Floats) -> Floats:
        u, du_dx, du_dy = (self.sample @ velocity).reshape(3, -1, 2)
        return self.integrate @ (u[:, :1] * du_dx + u[:, 1:] * du_dy + 0.5 * (du_dx[:, :1] + du_dy[:, 1:]) * u)

    @staticmethod
    def _at_quadrature_points(basis: Basis, axis: int | None) -> sparse.csr_array:
        """Takes nodal values there: the values themselves, or their derivative along an axis."""
        values = np.array([shape if axis is None else shape.grad[axis] for (shape,) in basis.basis])
        rows = np.broadcast_to(np.arange(basis.dx.size).reshape(basis.dx.shape), values.shape)
        columns = np.broadcast_to(basis.element_dofs[..., None], values.shape)
        return sparse.csr_array((values.ravel(), (rows.ravel(), columns.ravel())), shape=(basis.dx.size, basis.N))
