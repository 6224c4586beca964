"""All that a step changes."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from accelerate import Accelerator
from torch import nn

from . import processes, weights
from .checkpoints import Files
from .ema import Average
from .optimizers import Optimizers
from .randomness import seed_globals
from .recipe import Recipe
from .schedules import Plateau
from .sums import Sums

MODEL, EMA, STATE = "model.safetensors", "ema.safetensors", "state.json"
OPTIMIZER, RECIPE = "optimizer.safetensors", "recipe.safetensors"


@dataclass
class Best:
    goal: str = ""  # such as "min val/main/loss"; under another goal the search starts again
    value: float | None = None
    step: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    evaluations_since: int = 0


@dataclass
class Progress:
    step: int = 0
    position: int = 0  # examples used
    is_reported: bool = True  # whether `step` has had its evaluation and its row
    skips_in_a_row: int = 0
    skips_since_row: int = 0
    share_of_peak: float = 0.0  # the schedule's value at `step`
    since_row: Sums = field(default_factory=dict)
    plateau: Plateau = field(default_factory=Plateau)
    best: Best = field(default_factory=Best)


def build_model(recipe: Recipe, device: torch.device) -> nn.Module:
    seed_globals(device, recipe.config.seed, "model")
    return recipe.build_model().to(device)


def stored_values(files: Files) -> dict[str, Any]:
    return json.loads(files[STATE])


class State:
    def __init__(self, recipe: Recipe, accelerator: Accelerator, files: Files | None, changed_keys: list[str]) -> None:
        """Starts from a checkpoint's `files`, or afresh."""
        config, device = recipe.config, accelerator.device
        self.recipe, self.scaler = recipe, accelerator.scaler
        seed_globals(device, config.seed, "measure")
        # Through JSON, so that a new run sees the same values as a resumed one.
        recipe.facts = stored_values(files)["facts"] if files else json.loads(json.dumps(recipe.measure()))
        # The twin is built and not copied, because not every model can be copied.
        twin = build_model(recipe, device) if config.ema.enabled else None
        self.model = build_model(recipe, device).train()
        if files:
            weights.load_stored(self.model, files[MODEL], changed_keys)
        else:
            recipe.initialize(self.model)
        self.average = None if twin is None else Average(self.model, twin, config.ema)
        self.optimizers = Optimizers(self.model, config.optimizer)
        self.progress = Progress()
        self.is_whole = True  # false while a step is being applied
        if files:
            self._restore(files)

    def evaluated_model(self) -> nn.Module:
        return self.average.model() if self.average else self.model

    def to_files(self) -> Files:
        values = {
            "progress": asdict(self.progress),
            "facts": self.recipe.facts,
            "ema_updates": self.average.updates if self.average else 0,
            "loss_scaler": self.scaler.state_dict() if self.scaler else None,
            "threads": torch.get_num_threads(),
            "processes": processes.world_size(),
        }
        return {
            MODEL: weights.to_bytes(self.model.state_dict()),
            **({EMA: weights.to_bytes(self.average.model().state_dict())} if self.average else {}),
            OPTIMIZER: weights.to_bytes(self.optimizers.state_dict()),
            RECIPE: weights.to_bytes(self.recipe.state_dict()),
            STATE: json.dumps(values, indent=2).encode(),
        }

    def _restore(self, files: Files) -> None:
        values = stored_values(files)
        progress = values["progress"]
        self.progress = Progress(
            **progress | {"plateau": Plateau(**progress["plateau"]), "best": Best(**progress["best"])}
        )
        self.optimizers.load_state_dict(weights.from_bytes(files[OPTIMIZER]))
        self.recipe.load_state_dict(weights.from_bytes(files[RECIPE]))
        if self.average and EMA in files:
            self.average.twin.load_state_dict(weights.from_bytes(files[EMA]))
            self.average.updates = values["ema_updates"]
        if self.scaler and values["loss_scaler"]:
            self.scaler.load_state_dict(values["loss_scaler"])
