"""The losses of one batch of equal size, summed over its instances."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from launcher import Draws, Loss, Mean

from .baselines import Baseline
from .decoders import Heatmap
from .model import Solver
from .search import draw, lengths, log_likelihood, spread_starts


def reinforce(model: Solver, points: Tensor, draws: Draws, baseline: Baseline) -> Loss:
    """Its value is the mean length, and its gradient that of mean((length − baseline) × log p)."""
    policy, cities, settings = model(points), points.shape[1], baseline.settings
    count = min(settings.starts or cities, cities) if settings.name == "shared" else 1
    starts = spread_starts(policy, count) if settings.name == "shared" else None
    tours, likelihoods = draw(policy, starts, draws.uniform(count, cities))
    found = lengths(points, tours)
    expected, critic_error = baseline.expect(model, points, found, draws.step)
    surrogate = ((found - expected) * likelihoods).mean(1).sum()
    metrics = {"length": Mean.of(found.mean(1)), "baseline": Mean.of(expected.mean(1))}
    if critic_error is not None:
        surrogate, metrics["critic_error"] = surrogate + critic_error.total, critic_error
    return Loss(found.mean(1).sum() + (surrogate - surrogate.detach()), len(points), metrics)


def supervised(model: Solver, points: Tensor, tours: Tensor) -> Loss:
    policy = model(points)
    terms = {}
    if heatmap := policy.heatmap():
        terms["edge_loss"] = balanced_cross_entropy(heatmap.logits(), tours)
    if not isinstance(policy, Heatmap):
        both_ways = torch.stack([tours, tours.flip(1)], 1)
        terms["step_loss"] = -log_likelihood(policy, both_ways, has_given_start=True).mean(1) / tours.shape[1]
    return Loss.of(torch.stack([*terms.values()]).sum(0), metrics={name: Mean.of(term) for name, term in terms.items()})


def balanced_cross_entropy(logits: Tensor, tours: Tensor) -> Tensor:
    """Per instance, with the edges in the tour weighing as much as all the others."""
    cities, places = tours.shape[1], tours.argsort(1)
    apart = (places[:, :, None] - places[:, None]) % cities
    is_used, odds = (apart == 1) | (apart == cities - 1), (cities - 3) / 2
    weights = torch.where(is_used, odds, 1.0) * (apart > 0) / (2 * cities * (cities - 3))
    # The weights raise the best logit by log(odds). With that added here, the heatmap stays a probability at any size.
    errors = functional.binary_cross_entropy_with_logits(
        logits + math.log(odds), is_used.float(), weights, reduction="none"
    )
    return errors.sum((1, 2))
