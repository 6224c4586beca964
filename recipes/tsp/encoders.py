"""Embeds the cities and their edges, after Joshi et al. (2022) and Kool et al. (2019)."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from .config import ModelConfig
from .graph import INPUT_WIDTHS, Graph, inputs

FEW_CITIES = 32  # up to which attention is quicker from the scores of all pairs than from torch's fused kernel


class Embedding(NamedTuple):
    graph: Graph
    cities: Tensor  # (batch, cities, width)
    edges: Tensor | None  # (batch, cities, links, width), where something reads them
    pooled: Tensor  # (batch, width)


def reduce(values: Tensor, how: str, dim: int) -> Tensor:
    return values.sum(dim) if how == "sum" else values.mean(dim) if how == "mean" else values.max(dim).values


def split_heads(values: Tensor, heads: int) -> Tensor:
    """From (batch, rows, width) to (batch, heads, rows, width ÷ heads)."""
    return values.unflatten(-1, (heads, -1)).transpose(1, 2)


class LastAxisBatchNorm(nn.BatchNorm1d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view_as(input)


def norm(config: ModelConfig) -> nn.Module:
    if config.norm == "batch":
        return LastAxisBatchNorm(config.width, affine=config.affine, track_running_stats=config.running_statistics)
    return nn.LayerNorm(config.width, elementwise_affine=config.affine) if config.norm == "layer" else nn.Identity()


class GnnLayer(nn.Module):
    """Residual updates of the cities and of the edges, whose sigmoids gate the messages."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.is_gated, self.aggregation, width = config.gated, config.aggregation, config.width
        self.own, self.message, self.source, self.target, self.edge = (nn.Linear(width, width) for _ in range(5))
        self.city_norm, self.edge_norm = norm(config), norm(config)

    def forward(self, graph: Graph, cities: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        change = graph.at_neighbours(self.target(cities)) + self.source(cities)[:, :, None] + self.edge(edges)
        messages = graph.at_neighbours(self.message(cities))
        received = reduce(change.sigmoid() * messages if self.is_gated else messages, self.aggregation, 2)
        return cities + self.city_norm(self.own(cities) + received).relu(), edges + self.edge_norm(change).relu()


class GatLayer(nn.Module):
    """A transformer layer in which a city attends to itself and its neighbours."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads, width = config.heads, config.width
        self.query, self.key, self.value, self.output = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width))
        self.first_norm, self.second_norm = norm(config), norm(config)

    def forward(self, graph: Graph, cities: Tensor, edges: Tensor | None) -> tuple[Tensor, Tensor | None]:
        projected = functional.linear(cities, torch.cat([self.query.weight, self.key.weight, self.value.weight]))
        attended = self._attend(graph, projected).transpose(1, 2).reshape_as(cities)
        cities = self.first_norm(cities + self.output(attended))
        return self.second_norm(cities + self.feed_forward(cities)), edges

    def _attend(self, graph: Graph, projected: Tensor) -> Tensor:
        """From each city's query, key and value, side by side."""
        count = projected.shape[1]
        is_full = graph.neighbours.shape[2] >= count - 1
        if is_full and projected.is_cpu and count <= FEW_CITIES:
            query, key, value = projected.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).contiguous()
            return (query @ key.mT * key.shape[-1] ** -0.5).softmax(-1) @ value
        query, key, value = projected.chunk(3, -1)
        if not is_full:
            # Each city is then a sequence of its own, so that memory grows with the edges.
            key, value = (torch.cat([x[:, :, None], graph.at_neighbours(x)], 2).flatten(0, 1) for x in (key, value))
            query = query.flatten(0, 1)[:, None]
        query, key, value = (split_heads(x, self.heads) for x in (query, key, value))
        return functional.scaled_dot_product_attention(query, key, value)


class MlpLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(config.width, config.width), norm(config)

    def forward(self, graph: Graph, cities: Tensor, edges: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return cities + self.norm(self.linear(cities)).relu(), edges


class Encoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, (city_inputs, edge_inputs) = config, INPUT_WIDTHS[config.inputs]
        has_edges = config.encoder == "gnn" or config.decoder != "attention"
        self.embed_city = nn.Linear(city_inputs, config.width)
        self.embed_edge = nn.Linear(edge_inputs, config.width) if has_edges else None
        layer = {"gnn": GnnLayer, "gat": GatLayer, "mlp": MlpLayer}[config.encoder]
        self.layers = nn.ModuleList(layer(config) for _ in range(config.layers))

    def forward(self, graph: Graph) -> Embedding:
        city_inputs, edge_inputs = inputs(graph, self.config.inputs)
        cities, edges = self.embed_city(city_inputs), self.embed_edge(edge_inputs) if self.embed_edge else None
        for layer in self.layers:
            if self.config.checkpoint_encoder and torch.is_grad_enabled():
                contexts = partial(_contexts, layer)
                cities, edges = checkpoint(layer, graph, cities, edges, use_reentrant=False, context_fn=contexts)
            else:
                cities, edges = layer(graph, cities, edges)
        return Embedding(graph, cities, edges, reduce(cities, self.config.pooling, 1))


def _contexts(layer: nn.Module) -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """For the first computation, and for the second."""
    return nullcontext(), _buffers_kept(layer)


@contextmanager
def _buffers_kept(layer: nn.Module) -> Iterator[None]:
    """Computing a layer again must not count its batch twice in the running statistics."""
    before = [buffer.clone() for buffer in layer.buffers()]
    try:
        yield
    finally:
        for buffer, value in zip(layer.buffers(), before, strict=True):
            buffer.data.copy_(value)
