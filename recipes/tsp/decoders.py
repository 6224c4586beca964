"""Turns embeddings into a policy: the chance of each next city, given a partial tour."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from .config import ModelConfig
from .encoders import FEW_CITIES, Embedding, split_heads
from .graph import distances, pick

MOST_TABULATED = 1000  # cities whose whole heatmap is kept; a larger one is worked out a row at a time
PAIR_WIDTH = 8


class Policy(ABC):
    def __init__(self, points: Tensor) -> None:
        self.points, self.batch, self.cities = points, points.shape[0], points.shape[1]

    def heatmap(self) -> "Heatmap | None":
        return None

    @abstractmethod
    def scores(self, first: Tensor, last: Tensor, visited: Tensor) -> Tensor:
        """Log-probabilities (batch, tours, cities), which are −∞ where visited and may then sum to less than 1.

        `first` and `last` are (batch, tours), and equal to the number of cities while a tour is empty.
        """


class AttentionDecoder(nn.Module):
    """A glimpse at the unvisited cities from the graph, the first city and the last (Kool et al., 2019)."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads, self.clip, width = config.heads, config.clip, config.width
        self.graph, self.first, self.last, self.key, self.value, self.pointer, self.output = (
            nn.Linear(width, width, bias=False) for _ in range(7)
        )
        self.no_city = nn.Parameter(torch.empty(2 * width).uniform_(-1, 1))

    def forward(self, embedding: Embedding) -> "Attention":
        return Attention(self, embedding)


class Attention(Policy):
    def __init__(self, decoder: AttentionDecoder, embedding: Embedding) -> None:
        super().__init__(embedding.graph.points)
        cities, self.heads, self.clip = embedding.cities, decoder.heads, decoder.clip
        as_first, as_last = (
            torch.cat([cities, none.expand(self.batch, 1, -1)], 1) for none in decoder.no_city.chunk(2)
        )
        self.by_first = decoder.first(as_first) + decoder.graph(embedding.pooled)[:, None]
        self.by_last = decoder.last(as_last)
        self.keys, self.values = (split_heads(part(cities), self.heads) for part in (decoder.key, decoder.value))
        # The glimpse's output layer is applied here to the keys, once, and not to each step's glimpse.
        self.pointers = decoder.output(decoder.pointer(cities)).mT / math.sqrt(cities.shape[-1])
        self.tables = self._tabulate() if self.cities <= FEW_CITIES else ()

    def _tabulate(self) -> tuple[Tensor, ...]:
        """Scores are linear in the query, and logits in the weights, so no step needs the model's width."""
        keys = self.keys.mT / math.sqrt(self.keys.shape[-1])
        scores = (split_heads(queries, self.heads) @ keys for queries in (self.by_first, self.by_last))
        by_weight = self.values @ self.pointers.unflatten(1, (self.heads, -1))
        return *(table.transpose(1, 2).flatten(2) for table in scores), by_weight.flatten(1, 2)

    def scores(self, first: Tensor, last: Tensor, visited: Tensor) -> Tensor:
        closed = torch.where(visited, -math.inf, 0.0)
        return (self.logits(first, last, closed) + closed).log_softmax(-1)

    def logits(self, first: Tensor, last: Tensor, closed: Tensor) -> Tensor:
        logits = (self._from_tables if self.tables else self._from_glimpse)(first, last, closed).float()
        return self.clip * logits.tanh() if self.clip else logits

    def _from_glimpse(self, first: Tensor, last: Tensor, closed: Tensor) -> Tensor:
        query = split_heads(pick(self.by_first, first) + pick(self.by_last, last), self.heads)
        mask = closed[:, None].to(query.dtype)
        glimpse = functional.scaled_dot_product_attention(query, self.keys, self.values, mask)
        return glimpse.transpose(1, 2).flatten(2) @ self.pointers

    def _from_tables(self, first: Tensor, last: Tensor, closed: Tensor) -> Tensor:
        by_first, by_last, by_weight = self.tables
        scores = (pick(by_first, first) + pick(by_last, last)).unflatten(2, (self.heads, -1)) + closed[:, :, None]
        return scores.softmax(3).flatten(2) @ by_weight


class HeatmapDecoder(nn.Module):
    """The odds that each edge is in the tour, from its cities and its length, and its embedding if it has one."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.graph, self.source, self.target = (nn.Linear(config.width, config.width) for _ in range(3))
        self.linked = nn.Sequential(nn.Linear(config.width, config.width), nn.ReLU(), nn.Linear(config.width, 1))
        self.pair = nn.Linear(config.width, 2 * PAIR_WIDTH)
        self.falloff = nn.Parameter(torch.tensor([4.0]))

    def forward(self, embedding: Embedding) -> "Heatmap":
        graph, cities, edges, pooled = embedding
        sources = self.source(cities) + self.graph(pooled)[:, None]
        linked = self.linked((edges + sources[:, :, None] + graph.at_neighbours(self.target(cities))).relu())
        return Heatmap(embedding, linked[..., 0].float(), self.pair(cities).float().tanh() / 2, self.falloff.float())


class Heatmap(Policy):
    def __init__(self, embedding: Embedding, linked: Tensor, pairs: Tensor, falloff: Tensor) -> None:
        super().__init__(embedding.graph.points)
        self.graph, self.falloff, self.spacing = embedding.graph, falloff, embedding.graph.spacing()
        self.queries, self.keys = pairs.chunk(2, -1)
        # An edge that both of its cities link gets the mean of their opinions.
        itself = torch.arange(self.cities, device=linked.device)[:, None]
        codes, order = (itself * self.cities + self.graph.neighbours).flatten(1).sort()
        reverse = (self.graph.neighbours * self.cities + itself).flatten(1)
        found = torch.searchsorted(codes, reverse).clamp(max=codes.shape[1] - 1)
        back = linked.flatten(1).gather(1, order.gather(1, found)).view_as(linked)
        self.linked = torch.where((codes.gather(1, found) == reverse).view_as(linked), (linked + back) / 2, linked)
        self.table = functional.pad(self.logits(), (0, 0, 0, 1)) if self.cities <= MOST_TABULATED else None

    def heatmap(self) -> "Heatmap":
        return self

    def logits(self, cities: Tensor | None = None) -> Tensor:
        """Of the edges from some cities, (batch, rows), or from all, to every city: (batch, rows, cities)."""
        rows = (self.points, self.spacing, self.queries, self.graph.neighbours, self.linked)
        points, spacing, queries, neighbours, linked = rows if cities is None else (pick(x, cities) for x in rows)
        remoteness = torch.log1p(distances(points, self.points) / spacing)
        return (queries @ self.keys.mT - 2 - self.falloff * remoteness).scatter(2, neighbours, linked)

    def rows(self, last: Tensor) -> Tensor:
        """The logits of the edges from each tour's last city, and zeros for an empty tour."""
        if self.table is None:
            return self.logits(last % self.cities) * (last < self.cities)[..., None]
        return pick(self.table, last)

    def scores(self, first: Tensor, last: Tensor, visited: Tensor) -> Tensor:
        """With independent edges: that a step's edge is in the tour, and that those which it passes over are not."""
        logits = self.rows(last).masked_fill(visited, -math.inf)
        return logits - functional.softplus(logits).sum(-1, keepdim=True)


class Guided(Attention):
    """The attention decoder, with a heatmap's logits added to its own."""

    def __init__(self, decoder: AttentionDecoder, embedding: Embedding, heatmap: Heatmap) -> None:
        super().__init__(decoder, embedding)
        self.guide = heatmap

    def heatmap(self) -> Heatmap:
        return self.guide

    def logits(self, first: Tensor, last: Tensor, closed: Tensor) -> Tensor:
        return super().logits(first, last, closed) + self.guide.rows(last)


class GuidedDecoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention, self.heatmap = AttentionDecoder(config), HeatmapDecoder(config)

    def forward(self, embedding: Embedding) -> Guided:
        return Guided(self.attention, embedding, self.heatmap(embedding))
