"""Links each city to its nearest, and gives the encoder its inputs."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .config import ModelConfig

MOST_EDGES = 250_000  # of one instance; a denser graph is thinned to its shortest edges
ROWS_AT_ONCE = 512
LEAST_SPACING = 1e-6
INPUT_WIDTHS = {"coordinates": (2, 1), "local": (4, 6)}  # of a city and of an edge


class Graph(NamedTuple):
    points: Tensor  # (batch, cities, 2)
    neighbours: Tensor  # (batch, cities, links), the nearest first
    lengths: Tensor  # (batch, cities, links)

    def at_neighbours(self, values: Tensor) -> Tensor:
        """From (batch, cities, width) to (batch, cities, links, width)."""
        return pick(values, self.neighbours)

    def spacing(self) -> Tensor:
        """The mean distance to a city's nearest few, (batch, cities, 1)."""
        return self.lengths[..., :8].mean(-1, keepdim=True).clamp(min=LEAST_SPACING)


def pick(values: Tensor, cities: Tensor) -> Tensor:
    """Rows of (batch, cities, width) by (batch, ...). On a CPU, far faster than `gather` or indexing."""
    batch, count, width = values.shape
    offsets = torch.arange(0, batch * count, count, device=cities.device).view(-1, *[1] * (cities.ndim - 1))
    return values.reshape(-1, width).index_select(0, (cities + offsets).flatten()).view(*cities.shape, width)


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Between (batch, m, 2) and (batch, n, 2). `cdist` would lose the digits of close cities."""
    return torch.hypot(a[:, :, None, 0] - b[:, None, :, 0], a[:, :, None, 1] - b[:, None, :, 1])


def link_count(config: ModelConfig, cities: int) -> int:
    wanted = {"full": cities, "nearest": config.neighbours, "share": math.ceil(config.neighbour_share * cities - 1e-9)}
    return min(wanted[config.graph], cities - 1, max(MOST_EDGES // cities, 1))


def build_graph(points: Tensor, config: ModelConfig) -> Graph:
    count, parts = points.shape[1], []
    for start in range(0, count, ROWS_AT_ONCE):
        table = distances(points[:, start : start + ROWS_AT_ONCE], points)
        table.diagonal(start, 1, 2).fill_(math.inf)
        parts.append(table.topk(link_count(config, count), largest=False))
    return Graph(points, torch.cat([part.indices for part in parts], 1), torch.cat([part.values for part in parts], 1))


def inputs(graph: Graph, kind: str) -> tuple[Tensor, Tensor]:
    """Of the cities, (batch, cities, width), and of the edges, (batch, cities, links, width)."""
    lengths = graph.lengths[..., None]
    if kind == "coordinates":
        return graph.points, lengths
    spacing = graph.spacing()
    offsets = (graph.at_neighbours(graph.points) - graph.points[:, :, None]) / spacing[..., None]
    far_spacing = graph.at_neighbours(spacing)
    is_mutual = lengths <= graph.at_neighbours(graph.lengths[..., -1:])
    ratios = [lengths / spacing[..., None], lengths / far_spacing, spacing[..., None] / far_spacing]
    edges = torch.cat([offsets.clamp(-4, 4), *(2 * ratio.clamp(max=4) - 2 for ratio in ratios), is_mutual], -1)
    return torch.cat([2 * graph.points - 1, edges[..., :2].mean(2)], -1), edges
