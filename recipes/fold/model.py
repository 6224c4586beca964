"""A three-track network after RoseTTAFold All-Atom (Krishna et al., 2024), composed from the config's blocks."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm
from torch.utils.checkpoint import checkpoint

from . import maps
from .atoms import AtomBuilder
from .config import BlockConfig, Layer, ModelConfig
from .embedding import InputEmbedding, Recycling, RowEmbedding, TemplateEmbedding
from .features import Inputs
from .geometry import Frames, distances
from .layers import (
    RADIAL_BASIS,
    ColumnAttention,
    OuterProduct,
    TiedAttention,
    Transition,
    TriangleMultiplication,
    radial_basis,
    silent,
)
from .residues import GAP
from .springs import Springs
from .structure_track import StructureLayer, in_full_precision


class Pose(NamedTuple):
    """What one structure layer made."""

    frames: Frames
    torsions: Tensor  # (tokens, TORSIONS, 2)
    springs: Springs


@dataclass(frozen=True)
class Tracks:
    msa: Tensor  # (rows, tokens, msa_width)
    extra: Tensor | None  # (rows, tokens, extra_width)
    pair: Tensor  # (tokens, tokens, pair_width)
    state: Tensor  # (tokens, state_width)
    frames: Frames
    poses: tuple[Pose, ...] = ()


class Prediction(NamedTuple):
    atoms: Tensor  # (tokens, SLOTS, 3)
    poses: tuple[Pose, ...]
    maps: dict[str, Tensor]  # logits of (tokens, tokens, bins), by the names in maps.BINS
    msa: Tensor  # logits of (rows, tokens, GAP + 1)
    plddt: Tensor  # logits of (tokens, bins)
    pae: Tensor  # logits of (tokens, tokens, bins): the error of j, with the structures laid together at i


def build_layer(name: Layer, config: ModelConfig, extra: bool) -> nn.Module:
    msa, pair = config.extra_width if extra else config.msa_width, config.pair_width
    head_width = max(msa // config.msa_heads, 1) if extra else config.head_width
    match name:
        case "msa_row":
            return TiedAttention(msa, pair, config.msa_heads, head_width)
        case "msa_column":
            return ColumnAttention(msa, config.msa_heads, head_width, pooled=extra)
        case "msa_transition":
            return Transition(msa, 2 * config.expansion)
        case "outer_product":
            return OuterProduct(msa, pair, config.outer_width)
        case "triangle_outgoing" | "triangle_incoming":
            return TriangleMultiplication(pair, config.triangle_width, outgoing=name == "triangle_outgoing")
        case "pair_row" | "pair_column":
            return TiedAttention(pair, RADIAL_BASIS, config.pair_heads, config.head_width)
        case "pair_transition":
            return Transition(pair, config.expansion)
        case "structure":
            return StructureLayer(config)


class Block(nn.Module):
    def __init__(self, block: BlockConfig, config: ModelConfig) -> None:
        super().__init__()
        self.names, self.is_extra = block.layers, block.extra
        self.layers = nn.ModuleList(build_layer(name, config, block.extra) for name in block.layers)
        if "msa_row" in block.layers:
            self.from_state = silent(config.state_width, config.extra_width if block.extra else config.msa_width)

    def forward(self, tracks: Tracks, inputs: Inputs) -> Tracks:
        rows, pair = tracks.extra if self.is_extra else tracks.msa, tracks.pair
        assert rows is not None
        for name, layer in zip(self.names, self.layers, strict=True):
            match name:
                case "msa_row":
                    rows = _add_to_query(rows, self.from_state(_normed(tracks.state)))
                    rows = rows + layer(rows, _normed(pair))
                case "msa_column" | "msa_transition":
                    rows = rows + layer(rows)
                case "outer_product":
                    pair = pair + layer(rows)
                case "pair_row":
                    pair = pair + layer(pair, _nearness(tracks.frames))
                case "pair_column":
                    pair = pair + layer(pair.transpose(0, 1), _nearness(tracks.frames)).transpose(0, 1)
                case "structure":
                    query = (tracks.msa if self.is_extra else rows)[0]
                    state, frames, torsions, springs = layer(inputs, query, pair, tracks.state, tracks.frames)
                    poses = (*tracks.poses, Pose(frames, torsions, springs))
                    tracks = replace(tracks, state=state, frames=frames, poses=poses)
                case _:
                    pair = pair + layer(pair)
        return replace(tracks, pair=pair, extra=rows) if self.is_extra else replace(tracks, pair=pair, msa=rows)


class FoldNetwork(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.builder = config, AtomBuilder()
        self.embedding, self.msa_rows = InputEmbedding(config), RowEmbedding(config.msa_width)
        self.extra_rows = RowEmbedding(config.extra_width) if any(block.extra for block in config.blocks) else None
        self.templates, self.recycling = TemplateEmbedding(config), Recycling(config)
        self.blocks = nn.ModuleList(Block(block, config) for block in config.blocks for _ in range(block.repeat))
        self.map_heads = nn.ModuleDict({name: silent(config.pair_width, bins) for name, bins in maps.BINS.items()})
        self.msa_head, self.plddt_head = silent(config.msa_width, GAP + 1), silent(config.state_width, maps.PLDDT_BINS)
        self.pae_head = silent(config.pair_width, maps.PAE_BINS)

    def forward(self, inputs: Inputs) -> Prediction:
        """Runs as many cycles as `inputs` has alignments for. Only the last has gradients."""
        single, pair, state = self.embedding(inputs)
        if len(inputs.template_tokens):
            to_pair, to_state = self.templates(inputs)
            pair, state = pair + to_pair, state + to_state
        cycles, tracks = len(inputs.msa.tokens), None
        for cycle in range(cycles):
            with torch.set_grad_enabled(torch.is_grad_enabled() and cycle == cycles - 1):
                tracks = self._cycle(inputs, cycle, single, pair, state, tracks)
            # Autocast would reuse the weights that it cast without gradients.
            torch.clear_autocast_cache()
        assert tracks is not None
        return self._read_out(inputs, tracks)

    def _cycle(
        self, inputs: Inputs, cycle: int, single: Tensor, pair: Tensor, state: Tensor, last: Tracks | None
    ) -> Tracks:
        msa = self.msa_rows(inputs.msa, cycle) + single
        if last:
            to_query, to_pair, to_state = self.recycling(last.msa[0], last.pair, last.poses[-1].torsions, last.frames)
            msa, pair, state = _add_to_query(msa, to_query), pair + to_pair, state + to_state
        extra = self.extra_rows(inputs.extra, cycle) if self.extra_rows else None
        tracks = Tracks(msa, extra, pair, state, last.frames if last else inputs.start)
        for block in self.blocks:
            is_recomputed = self.config.checkpoint and torch.is_grad_enabled()
            tracks = checkpoint(block, tracks, inputs, use_reentrant=False) if is_recomputed else block(tracks, inputs)
        return tracks

    def _read_out(self, inputs: Inputs, tracks: Tracks) -> Prediction:
        pair = _normed(tracks.pair)
        both_ways = pair + pair.transpose(0, 1)
        logits = {
            name: head(both_ways if name in ("distance", "omega") else pair).float()
            for name, head in self.map_heads.items()
        }
        with in_full_precision(pair):
            atoms = self.builder(inputs.tokens, tracks.frames, tracks.poses[-1].torsions)
        msa, plddt = self.msa_head(_normed(tracks.msa)), self.plddt_head(_normed(tracks.state))
        return Prediction(atoms, tracks.poses, logits, msa.float(), plddt.float(), self.pae_head(pair).float())


def _normed(values: Tensor) -> Tensor:
    return layer_norm(values, values.shape[-1:])


def _nearness(frames: Frames) -> Tensor:
    return radial_basis(distances(frames.origins.detach()))


def _add_to_query(rows: Tensor, update: Tensor) -> Tensor:
    return torch.cat([rows[:1] + update, rows[1:]])
