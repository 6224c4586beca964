"""Builds tours from a policy. All are (batch, tours, cities)."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .decoders import Heatmap, Policy
from .distances import Floats, Tour, compiled
from .graph import pick


def lengths(points: Tensor, tours: Tensor) -> Tensor:
    """In the plane, (batch, tours)."""
    path = pick(points, tours)
    return (path - path.roll(1, 2)).norm(dim=-1).sum(-1)


def symmetry(points: Tensor, number: int) -> Tensor:
    """One of the unit square's eight. Number 0 changes nothing."""
    x, y = points.unbind(-1)
    x, y = 1 - x if number & 1 else x, 1 - y if number & 2 else y
    return torch.stack([y, x] if number & 4 else [x, y], -1)


def spread_starts(policy: Policy, count: int) -> Tensor:
    """(batch, count) first cities, evenly spread over the numbering."""
    return (torch.arange(count, device=policy.points.device) * policy.cities // count).expand(policy.batch, count)


@torch.no_grad()
def construct(
    policy: Policy, starts: Tensor | None = None, uniforms: Tensor | None = None, temperature: float = 1
) -> Tensor:
    """Takes the likeliest city at each step, or draws it by `uniforms`, (batch, tours, cities).

    Without `starts`, (batch, tours), the policy also chooses the first city.
    """
    return torch.stack([city for city, _ in _choices(policy, starts, uniforms, temperature)], -1)


def draw(policy: Policy, starts: Tensor | None, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """Tours as `construct` draws them, and their log-likelihoods, (batch, tours), with a gradient."""
    # To score them again in one piece pays only where a step's calls cost more than its arithmetic.
    if not uniforms.is_cpu or uniforms.shape[1] == 1:
        tours = construct(policy, starts, uniforms)
        return tours, log_likelihood(policy, tours, starts is not None)
    choices = list(_choices(policy, starts, uniforms, 1))
    chosen = [scores.log_softmax(-1).gather(2, city[..., None]) for city, scores in choices if scores is not None]
    return torch.stack([city for city, _ in choices], -1), torch.cat(chosen, -1).sum(-1)


def _choices(
    policy: Policy, starts: Tensor | None, uniforms: Tensor | None, temperature: float
) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Each step's cities, (batch, tours), and the scores that they were chosen by, if there was a choice."""
    count = starts.shape[1] if starts is not None else uniforms.shape[1] if uniforms is not None else 1
    visited = policy.points.new_zeros((policy.batch, count, policy.cities), dtype=torch.bool)
    first = last = torch.full_like(visited[..., 0], policy.cities, dtype=torch.int64)
    for step in range(policy.cities):
        scores = None
        if step == 0 and starts is not None:
            last = starts
        elif step == policy.cities - 1:
            last = visited.byte().argmin(-1)
        else:
            scores = policy.scores(first, last, visited)
            last = scores.argmax(-1) if uniforms is None else _drawn(scores.detach() / temperature, uniforms[..., step])
        first, visited = first if step else last, visited.scatter(2, last[..., None], True)
        yield last, scores


def _drawn(scores: Tensor, uniforms: Tensor) -> Tensor:
    # In whole numbers, because torch has no deterministic running sum of floats on a GPU.
    cumulative = (scores.softmax(-1) * 2**30).int().cumsum(-1, dtype=torch.int32)
    # The last factor keeps rounding from passing the last open city.
    threshold = (uniforms[..., None] * cumulative[..., -1:] * (1 - 1e-6)).int()
    return torch.searchsorted(cumulative, threshold, right=True)[..., 0].clamp(max=scores.shape[-1] - 1)


@torch.no_grad()
def beam(policy: Policy, width: int) -> Tensor:
    """The likeliest tours of a search that keeps `width` partial ones, or all if there are fewer."""
    cities = policy.cities
    visited = policy.points.new_zeros((policy.batch, 1, cities), dtype=torch.bool)
    first = last = torch.full_like(visited[..., 0], cities, dtype=torch.int64)
    totals, history = torch.zeros_like(first, dtype=torch.float32), []
    for step in range(cities):
        scores = (policy.scores(first, last, visited) + totals[..., None]).flatten(1)
        kept = min(width, totals.shape[1] * (cities - step))
        # Of equal scores `max` takes the first, as greedy does, and `topk` any.
        totals, chosen = scores.max(1, keepdim=True) if kept == 1 else scores.topk(kept)
        totals = totals - totals[:, :1]  # so that a long tour's sum does not swamp a step's differences
        parents, last = chosen // cities, chosen % cities
        first = first.gather(1, parents) if step else last
        visited = pick(visited, parents).scatter_(2, last[..., None], True)
        history.append((parents, last))
    place, tours = torch.arange(last.shape[1], device=last.device).expand_as(last), []
    for parents, last in reversed(history):
        tours.append(last.gather(1, place))
        place = parents.gather(1, place)
    return torch.stack(tours[::-1], -1)


def log_likelihood(policy: Policy, tours: Tensor, has_given_start: bool) -> Tensor:
    """Of each tour, (batch, tours). All steps are scored at once, so the backward pass has no loop."""
    count, cities = tours.shape[1:]
    steps = torch.arange(int(has_given_start), cities - 1, device=tours.device)  # the last city is no choice
    visited = tours.argsort(-1)[:, :, None] < steps[:, None]
    first, last = (torch.where(steps > 0, x, cities) for x in (tours[..., :1], tours[..., steps - 1]))
    scores = policy.scores(first.flatten(1), last.flatten(1), visited.flatten(1, 2)).log_softmax(-1)
    return scores.gather(2, tours[..., steps].flatten(1)[..., None]).view(-1, count, len(steps)).sum(-1)


def likeliest_edges(heatmap: Heatmap) -> Tensor:
    """Takes the likeliest of the linked edges wherever they still fit, and joins the paths that are left."""
    neighbours, points = heatmap.graph.neighbours, heatmap.points.double().cpu().numpy()
    order = heatmap.linked.flatten(1).argsort(descending=True, stable=True)
    pairs = torch.stack([order // neighbours.shape[2], neighbours.flatten(1).gather(1, order)], -1).cpu().numpy()
    tours = np.stack([_join(edges, cities) for edges, cities in zip(pairs, points, strict=True)])
    return torch.from_numpy(tours).to(neighbours.device)[:, None]


@compiled
def _join(edges: Tour, points: Floats) -> Tour:
    count = len(points)
    links, far_end = np.full((count, 2), -1), np.arange(count)  # of the path that a city ends
    for a, b in edges:
        _link(links, far_end, a, b)
    while True:
        ends = np.flatnonzero(links[:, 1] < 0)
        if len(ends) == 2 and far_end[ends[0]] == ends[1]:
            break
        # Ends that are each other's nearest are the next edges that a greedy matching would take.
        nearest, gaps = np.full(count, -1), np.full(count, np.inf)
        for a in ends:
            for b in ends:
                gap = (points[a, 0] - points[b, 0]) ** 2 + (points[a, 1] - points[b, 1]) ** 2
                if gap < gaps[a] and b != a and b != far_end[a]:
                    nearest[a], gaps[a] = b, gap
        for a in ends:
            if gaps[nearest[a]] == gaps[a]:
                _link(links, far_end, int(a), nearest[a])
    tour, before = np.full(count, ends[0]), -1
    for place in range(1, count):
        city = tour[place - 1]
        tour[place], before = links[city, 0] + links[city, 1] - before, city
    return tour


@compiled
def _link(links: Tour, far_end: Tour, a: int, b: int) -> None:
    if links[a, 1] < 0 and links[b, 1] < 0 and far_end[a] != b:
        links[a, int(links[a, 0] >= 0)], links[b, int(links[b, 0] >= 0)] = b, a
        end_a, end_b = far_end[a], far_end[b]
        far_end[end_a], far_end[end_b] = end_b, end_a
