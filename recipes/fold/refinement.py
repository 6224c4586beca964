"""Fits rigid tokens to the predicted maps, from several starts and in both hands, and then mends every atom."""

import math

import numpy as np
import torch
from scipy.sparse.csgraph import shortest_path
from torch import Tensor
from torch.nn.functional import pad

from launcher import to_device

from . import maps
from .atoms import AtomBuilder
from .features import Inputs
from .geometry import Frames, nearest_rotations, rotations_from, superposition
from .mending import mend
from .model import Prediction
from .residues import CENTRE
from .structure import Structure
from .symmetry import Symmetry
from .topology import Topology

GRID_STEP, GRID_POINTS = 0.5, 65
TOLERANCES = (3.0, 1.0)  # Å, in the search and then in the fit: a larger error pulls less, not more
ORIENTATION_WEIGHT, LINK_WEIGHT, FAR_WEIGHT = 0.3, 3.0, 0.3
POSITIVE_PHI_WEIGHT = 1.0  # beside a link's error
STRIDE, TURN = 0.5, 0.05  # Adam's first step, in Å and in units of a quaternion
ROOM, ATOM_ROOM = 2.1, 1.4  # Å around a residue's Cβ and around a ligand's atom
# No protein has more heavy atoms than this within that many Å of a residue, whatever an untrained network says.
DENSEST, DENSITY_RADIUS, DENSITY_WEIGHT = 290, 10.0, 0.03


class Energy:
    """How badly rigid tokens fit the maps and the bonds between them."""

    def __init__(self, inputs: Inputs, prediction: Prediction, builder: AtomBuilder, topology: Topology) -> None:
        self.inputs, self.builder = inputs, builder
        self.chances = prediction.maps["distance"].softmax(-1)
        is_other = ~torch.eye(len(inputs.tokens), dtype=torch.bool, device=inputs.tokens.device)
        self.chances *= is_other[..., None]
        is_oriented = is_other & ~inputs.is_atom & ~inputs.is_atom[:, None]
        self.angles = {name: _pull(prediction.maps[name]) * is_oriented for name in ("omega", "theta", "phi")}
        room = torch.where(inputs.is_atom, ATOM_ROOM, ROOM)
        self.room = (room + room[:, None]) * (is_other & ((inputs.hops == 0) | (inputs.hops > 4)))
        placed = prediction.poses[-1].frames
        self.local = (prediction.atoms - placed.origins[:, None]) @ placed.rotations
        self.sizes = torch.bincount(topology.tokens).float()
        self.links = topology.between_tokens()

    def tabulate(self, tolerance: float) -> None:
        """For each pair and each distance on a grid, the expected robust error under the predicted distribution."""
        grid = GRID_STEP * torch.arange(GRID_POINTS, device=self.chances.device)
        errors = torch.cat([grid - maps.distance_centres(grid)[:, None], (maps.FAR + 2 - grid).relu()[None]])
        costs = (errors / tolerance).square().log1p()
        costs[-1] *= FAR_WEIGHT
        self.table = self.chances @ costs

    def __call__(self, frames: Frames) -> Tensor:
        """(starts,) from frames of (starts, tokens)."""
        found = maps.measure(self.builder.landmarks(self.inputs.tokens, frames))
        # Past the grid's end its last slope goes on, so that a part that has strayed is drawn back.
        steps = found.distance / GRID_STEP
        index = steps.detach().nan_to_num().clamp(0, GRID_POINTS - 2).long().permute(1, 2, 0)
        low, high = (self.table.gather(2, index + offset).permute(2, 0, 1) for offset in (0, 1))
        pairs = low + (high - low) * (steps - index.permute(2, 0, 1)) + (self.room - found.distance).relu().square()
        sin_phi = (1.001 - found.cos_phi.square()).clamp(min=1e-3).sqrt()
        agreement = self.angles["phi"][0] * found.cos_phi + self.angles["phi"][1] * sin_phi
        for name, (cos, sin) in (("omega", found.omega), ("theta", found.theta)):
            pull = self.angles[name]
            agreement = agreement + (pull[0] * cos + pull[1] * sin) * (cos.square() + sin.square() + 0.01).rsqrt()
        atoms = frames.place(self.local).flatten(1, 2)[:, self.links.places]
        errors = torch.cat([self.links.length_errors(atoms), self.links.volume_errors(atoms) / 3], -1)
        strain = ((errors / 0.3).square() + 1).sqrt().sum(-1)
        strain = strain + POSITIVE_PHI_WEIGHT * self.links.positive_phi(atoms).sum(-1)
        crowding = ((DENSITY_RADIUS - found.distance).sigmoid() @ self.sizes - DENSEST).relu().square().sum(-1)
        return (pairs - ORIENTATION_WEIGHT * agreement).sum((1, 2)) + LINK_WEIGHT * strain + DENSITY_WEIGHT * crowding


def _pull(logits: Tensor) -> Tensor:
    """A von Mises fit to an angle's bins: (2, tokens, tokens), the direction scaled by how sure and how near."""
    chances = logits.softmax(-1)[..., :-1]
    angles = (torch.arange(chances.shape[-1], device=logits.device) + 0.5) * maps.ANGLE_STEP
    mean = chances @ torch.stack([angles.cos(), angles.sin()], -1)
    resultant = mean.square().sum(-1, keepdim=True) / chances.sum(-1, keepdim=True).square().clamp(min=1e-9)
    return (mean * (2 - resultant) / (1.1 - resultant)).permute(2, 0, 1).contiguous()


def refine(
    structure: Structure,
    crop: np.ndarray,
    inputs: Inputs,
    prediction: Prediction,
    builder: AtomBuilder,
    steps: int,
    symmetry: Symmetry | None = None,
) -> Tensor:
    """Atoms of (tokens, SLOTS, 3). Of the structure, only the chemistry is read."""
    device = inputs.tokens.device
    symmetry, topology = symmetry or Symmetry.none(len(crop), device), to_device(Topology.of(structure, crop), device)
    energy = Energy(inputs, prediction, builder, topology)
    frames = _starts(inputs, prediction, energy.chances, symmetry)
    for tolerance, share in zip(TOLERANCES, (1.0, 0.5), strict=True):
        energy.tabulate(tolerance)
        frames = _descend(energy, frames, symmetry, math.ceil(steps / 2), share)
        best = energy(frames).nan_to_num(math.inf).argmin()
        frames = Frames(frames.rotations[best][None], frames.origins[best][None])
    frames = Frames(frames.rotations[0], frames.origins[0])

    torsions = prediction.poses[-1].torsions[symmetry.sources]
    # Predicted torsions may leave a proline's or a sugar's ring open. Those tokens start from their ideal shape.
    errors = topology.length_errors(builder(inputs.tokens, frames, torsions).flatten(0, 1)[topology.places])
    first, second = topology.tokens[topology.pairs].T
    torsions[first[(first == second) & (errors.abs() > 0.5)]] = torsions.new_tensor([1, 0])
    goal = builder(inputs.tokens, frames, torsions)
    return mend(_with_sound_ligands(goal, structure, crop), goal, topology, symmetry, steps)


def _starts(inputs: Inputs, prediction: Prediction, chances: Tensor, symmetry: Symmetry) -> Frames:
    """The network's own structure, and classical scaling of the distances in either hand."""
    near = chances[..., :-1].sum(-1)
    expected = chances[..., :-1] @ maps.distance_centres(chances) / near.clamp(min=1e-9)
    edges = (expected + (1 - near) * 2 * maps.FAR).fill_diagonal_(0)
    squares = torch.from_numpy(shortest_path(edges.cpu().double().numpy(), directed=False)).square()
    centred = squares - squares.mean(0) - squares.mean(1, keepdim=True) + squares.mean()
    values, vectors = torch.linalg.eigh(-centred / 2)
    scaled = pad((vectors * values.relu().sqrt())[:, -3:], (0, max(3 - len(values), 0))).to(chances)
    scaled += 0.1 * inputs.start.origins  # atoms that the maps cannot tell apart must not coincide

    pose = prediction.poses[-1]
    pulls, starts = pose.springs.sharpness[0].square()[..., None] * pose.springs.offsets, [pose.frames]
    for points in (scaled, -scaled):
        moments = (points - points[:, None]).mT @ pulls
        starts.append(Frames(nearest_rotations(moments + 1e-3 * pose.frames.rotations), points))
    starts = [symmetry.oriented(start) for start in starts]
    if symmetry.is_bound.any():
        starts += [symmetry.spread(start) for start in starts]
    return Frames(*(torch.stack(parts) for parts in zip(*starts, strict=True)))


def _descend(energy: Energy, start: Frames, symmetry: Symmetry, steps: int, share: float) -> Frames:
    shifts, turns = (torch.zeros_like(start.origins, requires_grad=True) for _ in range(2))
    optimizer = torch.optim.Adam([{"params": [shifts]}, {"params": [turns]}], betas=(0.85, 0.95))

    def moved() -> Frames:
        rotations = start.rotations @ rotations_from(pad(turns, (1, 0), value=1))
        return symmetry.impose(Frames(rotations, start.origins + shifts))

    for step in range(steps):
        for group, rate in zip(optimizer.param_groups, (STRIDE, TURN), strict=True):
            group["lr"] = share * rate * (1 - step / steps)
        optimizer.zero_grad()
        with torch.enable_grad():
            energy(moved()).sum().backward()
        optimizer.step()
    return moved().detach()


def _with_sound_ligands(atoms: Tensor, structure: Structure, crop: np.ndarray) -> Tensor:
    """Lays each ligand's reference conformer on it, since a wrong hand or a folded ring is hard to mend later."""
    atoms, chains = atoms.clone(), structure.chain_of[crop]
    for chain in np.unique(chains):
        if component := structure.chains[chain].component:
            where = np.flatnonzero(chains == chain)
            own = atoms.new_tensor(component.coords[crop[where] - structure.starts[chain]])
            atoms[where, CENTRE] = superposition(own, atoms[where, CENTRE]).place(own)
    return atoms
