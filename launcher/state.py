"""All that a step changes."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from accelerate import Accelerator
from torch import nn

from . import processes, sharding, weights
from .acceleration import compile_blocks
from .checkpoints import STATE, Files
from .contract import call
from .ema import Average
from .errors import UserError
from .initial_weights import freeze, load_initial
from .objective import Objective
from .optimizers import Optimizers
from .randomness import seed_globals
from .recipe import Recipe
from .schedules import Plateau
from .sums import Sums
from .weights import EMA, MODEL, OPTIMIZER, RECIPE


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
    model = call(recipe.build_model)
    if lazy := [name for name, parameter in model.named_parameters() if nn.parameter.is_lazy(parameter)]:
        raise UserError(f"{lazy[0]} has no shape yet. Pass one input through the model in `build_model`.")
    return model.to(device)


def stored_values(files: Files) -> dict[str, Any]:
    return json.loads(files[STATE])


class State:
    def __init__(self, recipe: Recipe, accelerator: Accelerator, files: Files | None, changed_keys: list[str]) -> None:
        """Starts from a checkpoint's `files`, or afresh."""
        config, device = recipe.config, accelerator.device
        self.recipe, self.device, self.scaler = recipe, device, accelerator.scaler
        seed_globals(device, config.seed, "measure")
        # Through JSON, so that a new run sees the same values as a resumed one.
        recipe.facts = stored_values(files)["facts"] if files else json.loads(json.dumps(call(recipe.measure)))
        # The twin is built and not copied, because not every model can be copied.
        twin = build_model(recipe, device) if config.ema.enabled else None
        self.model = build_model(recipe, device).train()
        if files:
            weights.load_stored(self.model, weights.from_files(files, MODEL), changed_keys)
        else:
            recipe.initialize(self.model)
            load_initial(self.model, config.init)
            call(recipe.state_dict)  # a mistake in it should not wait for the first save
        if twin is not None:
            twin.load_state_dict(weights.from_files(files, EMA) if files and EMA in files else self.model.state_dict())
        freeze(self.model, config.init.freeze)
        if config.train.compile:
            compile_blocks(self.model)
        self.objective, self.is_sharded = Objective(self.model, recipe), sharding.is_requested()
        if self.is_sharded:
            sharding.shard(accelerator, self.objective)
        self.average = None if twin is None else Average(self.model, twin, config.ema)
        self.optimizers = Optimizers(self.model, config.optimizer)
        self.progress = Progress()
        self.is_whole = True  # false while a step is being applied
        if files:
            self._restore(files)

    def evaluated_model(self) -> nn.Module:
        """Every process must call it, and all get the same model."""
        processes.copy_buffers_from_main(self.model)
        model = self.average.model() if self.average else self.model
        if not self.is_sharded:
            return model
        # Processes evaluate different numbers of examples, so they cannot gather the weights as they go.
        gathered = build_model(self.recipe, self.device)
        gathered.load_state_dict(sharding.whole_weights(model))
        return gathered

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
            **weights.to_files(MODEL, self.model.state_dict()),
            **(weights.to_files(EMA, self.average.model().state_dict()) if self.average else {}),
            **weights.to_files(OPTIMIZER, self.optimizers.state_dict()),
            **weights.to_files(RECIPE, call(self.recipe.state_dict)),
            STATE: json.dumps(values, indent=2).encode(),
        }

    def _restore(self, files: Files) -> None:
        values = stored_values(files)
        progress = values["progress"]
        self.progress = Progress(
            **progress | {"plateau": Plateau(**progress["plateau"]), "best": Best(**progress["best"])}
        )
        self.optimizers.load_state_dict(weights.from_files(files, OPTIMIZER))
        self.recipe.load_state_dict(weights.from_files(files, RECIPE))
        if self.average:
            self.average.updates = values["ema_updates"]
        if self.scaler and values["loss_scaler"]:
            self.scaler.load_state_dict(values["loss_scaler"])
