"""The layer that moves the frames. It is equivariant: turn and shift its input, and its output follows.

Invariant messages between all tokens give every pair two springs, one with a rest length and one that says where a
residue expects the other token in its own frame. The frames then relax under them.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from launcher import tensor_like

from .config import ModelConfig
from .features import Inputs
from .geometry import Frames, length
from .layers import RADIAL_BASIS, Transition, radial_basis, silent
from .residues import TORSIONS
from .springs import Springs, chirality_gradient, relax

UNIT = 10.0  # Å for an output of 1
SHARPEST = 5.0  # per Å
HEADS = 4


class StructureLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        state, edge, self.relaxations = config.state_width, config.edge_width, config.relaxations
        self.from_msa = nn.Sequential(nn.LayerNorm(config.msa_width), nn.Linear(config.msa_width, state))
        self.from_pair = nn.Sequential(nn.LayerNorm(config.pair_width), nn.Linear(config.pair_width, edge))
        self.from_state = nn.Sequential(nn.LayerNorm(state), nn.Linear(state, 2 * edge))
        self.from_geometry = silent(RADIAL_BASIS + 3, edge)
        self.from_chirality = nn.Linear(1, state, bias=False)
        self.mix = nn.Sequential(nn.ReLU(), nn.Linear(edge, edge), nn.ReLU())
        self.attention, self.gather = nn.Linear(edge, HEADS, bias=False), silent(HEADS * edge, state)
        self.transition, self.norm = Transition(state, config.expansion), nn.LayerNorm(state)
        self.to_springs, self.to_chirality = silent(edge, 6), silent(state, 1)
        self.to_torsions = nn.Sequential(nn.Linear(state, state), nn.ReLU(), silent(state, 2 * TORSIONS))

    @torch.compiler.disable  # its factorisations would be compiled anew for each number of tokens
    def forward(
        self, inputs: Inputs, query: Tensor, pair: Tensor, state: Tensor, frames: Frames
    ) -> tuple[Tensor, Frames, Tensor, Springs]:
        """The new state and frames, the torsions and the springs. No gradient passes back through `frames`."""
        frames, has_frame = frames.detach(), ~inputs.is_atom[:, None]
        with in_full_precision(pair):
            seen, pull = frames.view(frames.origins), chirality_gradient(frames.origins, inputs)
            geometry = torch.cat(
                [radial_basis(length(seen)), normalize(seen, dim=-1, eps=1) * has_frame[..., None]], -1
            )
        state = state + self.from_msa(query) + self.from_chirality(pull.norm(dim=-1, keepdim=True))
        sender, receiver = self.from_state(state).chunk(2, -1)
        edges = self.mix(self.from_pair(pair) + self.from_geometry(geometry) + sender + receiver[:, None])
        state = state + self.gather((self.attention(edges).mT.softmax(-1) @ edges).flatten(1))
        state = state + self.transition(state)
        normed = self.norm(state)
        turns = self.to_torsions(normed).float().view(-1, TORSIONS, 2)
        raw, step = self.to_springs(edges).float(), self.to_chirality(normed).float()
        with in_full_precision(pair):
            scalars = raw[..., 3:].permute(2, 0, 1).contiguous()
            springs = Springs(UNIT * raw[..., :3], UNIT * softplus(scalars[0]), SHARPEST * (scalars[1:] - 3).sigmoid())
            frames = relax(frames, springs, inputs, self.relaxations)
            moved = frames.origins - step * chirality_gradient(frames.origins, inputs)
        return state, Frames(frames.rotations, moved), turns + tensor_like(turns, [1, 0]), springs


def in_full_precision(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, enabled=False)
