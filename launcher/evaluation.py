"""Evaluates named sets, counting each example once on any number of processes."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import nn

from . import processes
from .acceleration import uncompiled
from .batches import chosen
from .config import EvalConfig
from .console import log
from .contract import call
from .devices import to_device
from .errors import UserError, nearest
from .randomness import Draws, seed_globals
from .recipe import Examples, Recipe
from .state import Best
from .sums import Sums, add, averages, to_sums

HIGHER_IS_BETTER = r"(\w+_)?(acc|accuracy|precision|recall|f1|auc|auroc|iou|dice|r2|psnr|ssim|lddt|reward)(_\d+)?"


@contextmanager
def watching(model: nn.Module) -> Iterator[None]:
    """No dropout and no gradients, and afterwards each module back in the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad(), uncompiled(model):
            model.eval()
            yield
    finally:
        for module, mode in modes:
            module.training = mode


def evaluation_sets(recipe: Recipe, split: str, quick: bool, device: torch.device) -> Mapping[str, Examples]:
    seed_globals(device, recipe.config.seed, "data")  # as for the training set, so that a `random_split` is the same
    sets = call(recipe.evaluation_sets, split, quick)
    for name, examples in sets.items():
        chosen(len(examples), recipe.config.eval, f"the evaluation set {split}/{name}")
    return sets


def evaluate(
    recipe: Recipe,
    model: nn.Module,
    split: str,
    sets: Mapping[str, Examples],
    device: torch.device,
    most: int | None = None,
) -> dict[str, float]:
    """Metrics by `SPLIT/SET/METRIC`, in fp32. Every process must call it, and all get the same."""
    metrics = {}
    with watching(model):
        for name, examples in sets.items():
            for metric, value in _evaluate_set(recipe, model, f"{split}/{name}", examples, device, most).items():
                metrics[f"{split}/{name}/{metric}"] = float(value)
    return metrics


def _evaluate_set(
    recipe: Recipe, model: nn.Module, name: str, examples: Examples, device: torch.device, most: int | None
) -> dict[str, float]:
    config = recipe.config
    indices = chosen(len(examples), config.eval, f"the evaluation set {name}")[:most]
    micro_batches = config.train.accumulate * processes.world_size()
    size = config.eval.batch_size or math.ceil(config.train.batch_size / micro_batches)

    def evaluate_batch(start: int) -> Sums:
        positions = range(start, min(start + size, indices.stop))
        seed_globals(device, config.seed, name, start)
        batch = to_device(recipe.collate([examples[position] for position in positions]), device)
        return to_sums(call(recipe.evaluate, model, batch, Draws(config.seed, name, 0, positions, device)))

    parts = processes.share(evaluate_batch, indices[::size], f"Evaluating {name}")
    return call(recipe.summarize, averages(add(parts)))


def watched_key(config: EvalConfig, metrics: Mapping[str, float]) -> str:
    """The key that `eval.metric` means: a whole one, `SET/METRIC`, or a metric of the first set that has it."""
    for key in metrics:
        if config.metric is None or f"/{key}".endswith(f"/{config.metric}"):
            return key
    hint = nearest(config.metric or "", (key.partition("/")[2] for key in metrics))
    raise UserError(f"eval.metric is '{config.metric}', which the recipe does not report. {hint}")


def doubt_goal(config: EvalConfig, key: str) -> None:
    if config.mode == "min" and re.fullmatch(HIGHER_IS_BETTER, key.rpartition("/")[2].lower()):
        log.warning(f"The best checkpoint will be that of the lowest {key}. If higher is better, set eval.mode=max.")


def judge(best: Best, config: EvalConfig, step: int, metrics: dict[str, float]) -> Best:
    """The best so far, after one more evaluation."""
    key = watched_key(config, metrics)
    goal, value, sign = f"{config.mode} {key}", metrics[key], 1 if config.mode == "min" else -1
    if best.goal != goal:
        best = Best(goal)
    if math.isfinite(value) and (best.value is None or sign * value < sign * best.value):
        return Best(goal, value, step, metrics)
    return Best(goal, best.value, best.step, best.metrics, best.evaluations_since + 1)
