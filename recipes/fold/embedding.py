"""Turns the inputs, the templates and the last cycle's results into the three tracks."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from . import covariance
from .atoms import AtomBuilder
from .config import ModelConfig
from .features import LINK, MOST_HOPS, Inputs
from .geometry import Frames, distances, frames, length
from .layers import RADIAL_BASIS, TiedAttention, Transition, radial_basis, silent
from .msa import Rows
from .residues import GAP, TORSIONS, VOCABULARY
from .structure_track import in_full_precision

LARGEST_OFFSET, LARGEST_COPY_OFFSET = 32, 2
COUPLING_WINDOW = 2  # a contact's neighbours along a helix or a strand are often coupled too


class RowEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.letters, self.deletions = nn.Embedding(VOCABULARY, width), nn.Linear(1, width, bias=False)

    def forward(self, rows: Rows, cycle: int) -> Tensor:
        return self.letters(rows.tokens[cycle]) + self.deletions(rows.deletions[cycle, ..., None])


class InputEmbedding(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, width = config, config.msa_width
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.profile = nn.Linear((2 * config.window + 1) * (GAP + 2), width)
        self.to_state = nn.Linear(width, config.state_width)
        self.to_pair = nn.Linear(width, 2 * config.pair_width)
        self.offsets = nn.Embedding(2 * LARGEST_OFFSET + 1 + 2 * LARGEST_COPY_OFFSET + 2, config.pair_width)
        self.bonding = nn.Embedding((LINK + 1) * (MOST_HOPS + 2), config.pair_width)
        if config.covariance:
            self.couplings = nn.Linear(covariance.CHANNELS + (2 * COUPLING_WINDOW + 1) ** 2, config.pair_width)
        for table in (self.tokens, self.offsets, self.bonding):
            nn.init.normal_(table.weight, std=0.3)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """What every row of the alignment is given, the pairs, and the state."""
        entropy = torch.special.entr(inputs.profile).sum(-1, keepdim=True)
        profile = pad(torch.cat([2 * inputs.profile.sqrt(), entropy], -1), (0, 0, 0, 1))
        single = self.tokens(inputs.tokens) + self.profile(profile[neighbours(inputs, self.config.window)].flatten(1))
        left, right = self.to_pair(single).chunk(2, -1)
        pair = self.offsets(relations(inputs)) + self.bonding(inputs.bonds * (MOST_HOPS + 2) + inputs.hops)
        pair = pair + left[:, None] + right
        if self.config.covariance:
            near, scores = neighbours(inputs, COUPLING_WINDOW), pad(inputs.couplings[..., 0], (0, 1, 0, 1))
            around = scores[near[:, None, :, None], near[None, :, None, :]].flatten(2)
            pair = pair + self.couplings(torch.cat([inputs.couplings, around], -1))
        return single, pair, self.to_state(single)


def relations(inputs: Inputs) -> Tensor:
    """A class for each pair: the offset within a chain, or between copies of a molecule, or none."""
    offsets = (inputs.positions - inputs.positions[:, None]).clamp(-LARGEST_OFFSET, LARGEST_OFFSET) + LARGEST_OFFSET
    copies = (inputs.copies - inputs.copies[:, None]).clamp(
        -LARGEST_COPY_OFFSET, LARGEST_COPY_OFFSET
    ) + LARGEST_COPY_OFFSET
    between = torch.where(inputs.entities == inputs.entities[:, None], copies + 1, 0)
    return torch.where(inputs.chains == inputs.chains[:, None], offsets, 2 * LARGEST_OFFSET + 1 + between)


def neighbours(inputs: Inputs, reach: int) -> Tensor:
    """The tokens up to `reach` before and after each in its chain, or the number of tokens where there is none."""
    size = len(inputs.tokens)
    steps = torch.arange(-reach, reach + 1, device=inputs.tokens.device)
    near = (torch.arange(size, device=steps.device)[:, None] + steps).clamp(0, size - 1)
    is_next = inputs.positions[near] == inputs.positions[:, None] + steps
    return torch.where(is_next & (inputs.chains[near] == inputs.chains[:, None]), near, size)


class TemplateEmbedding(nn.Module):
    """Each template's distances, directions and torsions, within a chain. The templates are averaged."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, self.builder = config.template_width, AtomBuilder()
        self.geometry = nn.Linear(RADIAL_BASIS + 8, width)
        self.attention = nn.ModuleList(
            TiedAttention(width, width, 4, config.head_width) for _ in range(2 * config.template_blocks)
        )
        self.transition = Transition(width, config.expansion)
        self.to_pair = nn.Linear(width, config.pair_width, bias=False)
        self.to_state = nn.Linear(2 * TORSIONS, config.state_width, bias=False)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        is_known, atoms = inputs.template_atoms[..., 0].isfinite(), inputs.template_atoms.nan_to_num()
        has_frame, is_same = is_known[..., :3].all(-1), (inputs.template_tokens == inputs.tokens).float()
        is_pair = (has_frame[:, :, None] & has_frame[:, None] & (inputs.chains == inputs.chains[:, None]))[..., None]
        with in_full_precision(atoms):
            own = frames(atoms[:, :, :3])
            seen = own.view(own.origins)
            measured = map(self.builder.measure, inputs.template_tokens, atoms, is_known)
            torsions = torch.stack([turns * is_measured[..., None] for turns, is_measured in measured])
        identity = (is_same.sum(1) / has_frame.sum(1).clamp(min=1))[:, None, None].expand(seen.shape[:-1])
        likeness = torch.stack([is_same[:, :, None] * is_same[:, None], identity], -1)
        directions = normalize(seen, dim=-1)
        features = torch.cat([radial_basis(length(seen)), directions, directions.transpose(1, 2), likeness], -1)
        pair = self.geometry(features * is_pair)
        for attention in self.attention:
            pair = (pair + attention(pair, pair)).transpose(1, 2)
        pair = ((pair + self.transition(pair)) * is_pair).sum(0) / is_pair.sum(0).clamp(min=1)
        return self.to_pair(pair), self.to_state(torsions.mean(0).flatten(1))


class Recycling(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(config.msa_width), silent(config.msa_width, config.msa_width))
        self.pair = nn.Sequential(nn.LayerNorm(config.pair_width), silent(config.pair_width, config.pair_width))
        self.distances = silent(RADIAL_BASIS, config.pair_width)
        self.torsions = silent(2 * TORSIONS, config.state_width)

    def forward(self, query: Tensor, pair: Tensor, torsions: Tensor, placed: Frames) -> tuple[Tensor, Tensor, Tensor]:
        """What to add to the first row, to the pairs and to the state."""
        pair = self.pair(pair) + self.distances(radial_basis(distances(placed.origins)))
        return self.query(query), pair, self.torsions(normalize(torsions, dim=-1).flatten(1))
