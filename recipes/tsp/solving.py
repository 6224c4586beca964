"""Chooses the searches for an instance, runs them on batches of one size, and keeps the shortest tour."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from launcher import UserError

from .config import SampleConfig
from .decoders import Policy
from .distances import PLANE, Metric, Tour, canonical, shortest
from .graph import MOST_EDGES, link_count
from .instance import Instance
from .model import Solver
from .search import beam, construct, likeliest_edges, spread_starts, symmetry

# A search scores tours × cities at each of its steps, and its work is that × cities × symmetries.
SCORES_AT_ONCE, MOST_SCORES = 200_000, 20_000_000
AUTO_WORK, MOST_WORK = 64_000_000, 20_000_000_000


class Plan(NamedTuple):
    searches: dict[str, int]  # how many tours each builds
    symmetries: int

    def __str__(self) -> str:
        names = [name if count == 1 else f"{name} of {count}" for name, count in self.searches.items()]
        return " + ".join(names) + (f", each on {self.symmetries} symmetries" if self.symmetries > 1 else "")


def plan(settings: SampleConfig, cities: int, decoder: str) -> Plan:
    if settings.search == "auto":
        affordable = AUTO_WORK // cities**2
        symmetries = max(1, min(settings.symmetries, affordable))
        count = max(1, affordable // symmetries)
        searches = {"starts": min(cities, count)} | ({"edges": 1} if decoder != "attention" else {})
        return Plan(searches | ({"beam": min(settings.width, count)} if count >= cities else {}), symmetries)
    count = {"greedy": 1, "edges": 1, "starts": cities}.get(settings.search, settings.width)
    symmetries = settings.symmetries if settings.search in ("starts", "edges") else 1
    if count * cities > MOST_SCORES or count * cities**2 * symmetries > MOST_WORK:
        raise UserError(
            f"sample.search={settings.search} with {count:,} tours of {cities:,} cities is past the limit of work. "
            "Set sample.search=auto, or lower sample.width."
        )
    return Plan({settings.search: count}, symmetries)


def solve(
    model: Solver, instances: Sequence[Instance], settings: SampleConfig, rngs: Sequence[np.random.Generator]
) -> list[Tour]:
    tours, by_size = [np.arange(len(instance)) for instance in instances], defaultdict(list)
    for index, instance in enumerate(instances):
        if len(instance) > 3:  # fewer cities have one tour
            by_size[len(instance)].append(index)
    device = next(model.parameters()).device
    for cities, indices in by_size.items():
        chosen = plan(settings, cities, model.config.decoder)
        most = min(SCORES_AT_ONCE // max(chosen.searches.values()), MOST_EDGES // link_count(model.config, cities))
        size = max(1, most // cities)
        for batch in (indices[start : start + size] for start in range(0, len(indices), size)):
            points = torch.from_numpy(np.stack([instances[index].points for index in batch])).float().to(device)
            for number, found in enumerate(_candidates(model, points, chosen, settings, [rngs[i] for i in batch])):
                for index, candidates in zip(batch, found.cpu().numpy(), strict=True):
                    rivals = np.concatenate([tours[index][None], candidates]) if number else candidates
                    tours[index] = canonical(shortest(_judge(instances[index]), np.ascontiguousarray(rivals)))
    return tours


def _judge(instance: Instance) -> Metric:
    """TSPLIB's rounding would make the choice among planar tours depend on the scale."""
    return Metric(PLANE, instance.points) if instance.is_planar else instance.metric


def _candidates(
    model: Solver, points: Tensor, chosen: Plan, settings: SampleConfig, rngs: list[np.random.Generator]
) -> Iterator[Tensor]:
    for number in range(chosen.symmetries):
        policy: Policy = model(symmetry(points, number))
        for name, count in chosen.searches.items():
            if name == "sampling":
                uniforms = np.stack([rng.random((count, policy.cities), dtype=np.float32) for rng in rngs])
                yield construct(policy, None, torch.from_numpy(uniforms).to(points.device), settings.temperature)
            elif name == "beam":
                yield beam(policy, count)
            elif name == "edges" and (heatmap := policy.heatmap()):
                yield likeliest_edges(heatmap)
            else:
                yield construct(policy, spread_starts(policy, count) if name == "starts" else None)
