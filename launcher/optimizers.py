"""Sorts the parameters into groups, and steps and stores the optimizers that own them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from . import sharding
from .config import GroupConfig, OptimizerConfig
from .errors import UserError, nearest
from .muon import Muon

# Thinner matrices are a model's inlets and outlets, where equal singular values make no sense.
MUON_MIN_WIDTH = 16


def matching(names: Iterable[str], pattern: str, key: str | None = None) -> list[str]:
    """The names that are, or lie under, a name or glob. One that the config gives at `key` must match some."""
    names = list(names)
    matched = [name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
    if key and not matched:
        parts = dict.fromkeys(name.partition(".")[0] for name in names)
        raise UserError(f"{key}: the model has no part '{pattern}'. {nearest(pattern, parts)}")
    return matched


class Optimizers:
    """Settings always come from the config, so that a changed one takes effect on resume."""

    def __init__(self, model: nn.Module, config: OptimizerConfig) -> None:
        self.names: dict[Tensor, str] = {
            parameter: name for name, parameter in model.named_parameters() if parameter.requires_grad
        }
        if not self.names:
            raise UserError("The model has no parameter to train: all are frozen, or it has none.")
        groups: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for (kind, rate, decay), parameters in _sorted_parameters(model, config).items():
            groups[kind].append({"params": parameters, "lr": rate, "peak_lr": rate, "weight_decay": decay})
        self.by_kind: dict[str, torch.optim.Optimizer] = {}
        if "adam" in groups:
            self.by_kind["adam"] = torch.optim.Adam(
                groups["adam"],
                betas=(config.betas[0], config.betas[1]),
                eps=config.eps,
                decoupled_weight_decay=config.name != "adam",
                fused=all(parameter.is_floating_point() for parameter in self.names),
            )
        if "muon" in groups:
            self.by_kind["muon"] = Muon(groups["muon"], config.momentum)

    def __iter__(self) -> Iterator[torch.optim.Optimizer]:
        return iter(self.by_kind.values())

    def gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.names if parameter.grad is not None]

    def step(self, share_of_peak: float) -> None:
        for optimizer in self:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * share_of_peak
            optimizer.step()

    def zero_grad(self) -> None:
        for parameter in self.names:
            parameter.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{kind}/{self.names[parameter]}/{slot}": value
            for kind, optimizer in self.by_kind.items()
            for parameter, slots in optimizer.state.items()
            for slot, value in slots.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """A parameter that has moved to another kind of optimizer starts afresh there."""
        slots: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            owner, _, slot = key.rpartition("/")
            slots[owner][slot] = value
        for kind, optimizer in self.by_kind.items():
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            state = {
                index: {slot: sharding.like(value, parameter) for slot, value in stored.items()}
                for index, parameter in enumerate(parameters)
                if (stored := slots.get(f"{kind}/{self.names[parameter]}"))
            }
            optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})


def _sorted_parameters(model: nn.Module, config: OptimizerConfig) -> dict[tuple[str, float, float], list[Any]]:
    """The trainable parameters by their optimizer, rate and decay."""
    parameters = dict(model.named_parameters())
    group_of: dict[str, GroupConfig] = {}
    for label, group in config.groups.items():
        for pattern in group.match or [label]:
            group_of = dict.fromkeys(matching(parameters, pattern, f"optimizer.groups.{label}"), group) | group_of
    sorted_parameters = defaultdict(list)
    for name, parameter in parameters.items():
        if not parameter.requires_grad:
            continue
        group = group_of.get(name, GroupConfig())
        owner = model.get_submodule(name.rpartition(".")[0])
        is_weight = (
            parameter.ndim > 1 and not name.endswith("bias") and not isinstance(owner, nn.LayerNorm | nn.RMSNorm)
        )
        is_hidden = is_weight and not isinstance(owner, nn.Embedding) and parameter.is_floating_point()
        is_hidden = is_hidden and min(len(parameter), parameter.shape[1:].numel()) >= MUON_MIN_WIDTH
        kind = "muon" if config.name == "muon" and group.muon and is_hidden else "adam"
        rate = config.lr if group.lr is None else group.lr
        decay = config.weight_decay if group.weight_decay is None else group.weight_decay
        sorted_parameters[kind, rate, decay if is_weight else 0.0].append(parameter)
    return sorted_parameters
