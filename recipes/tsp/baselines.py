"""What REINFORCE subtracts from a tour's length. Until a baseline has a value, the advantage is zero."""

from collections.abc import Callable

import torch
from scipy import stats
from torch import Tensor

from launcher import Mean, log, share, whole_weights

from .config import TourConfig
from .model import Solver
from .search import construct, lengths

CHALLENGE_BATCH = 100
FROZEN = "frozen/"


class Baseline:
    def __init__(self, config: TourConfig) -> None:
        self.config, self.settings = config, config.baseline
        self.mean_length: float | None = None
        self.frozen: Solver | None = None
        self.replacements = 0

    def expect(self, model: Solver, points: Tensor, found: Tensor, step: int) -> tuple[Tensor, Mean | None]:
        """Values like the `found` lengths, (batch, tours), and the critic's squared error if there is a critic."""
        moving = found if self.mean_length is None else torch.full_like(found, self.mean_length)
        error, name = None, self.settings.name
        if name == "shared":
            values = found.mean(1, keepdim=True)
        elif model.critic is not None:
            values = model.critic(points)[:, None]
            values, error = values.detach(), Mean.of((values - found) ** 2)
        elif name == "rollout" and self.frozen is not None:
            values = greedy_lengths(self.frozen.to(points.device), points)[:, None]
        else:
            values = torch.zeros_like(found) if name == "none" else moving
        return torch.lerp(moving, values.expand_as(found), self.weight(step)), error

    def weight(self, step: int) -> float:
        """Of the chosen baseline, against the exponential one."""
        return min(1.0, (step - 1) / self.settings.warmup) if self.settings.warmup else 1.0

    def observe(self, mean_length: float) -> None:
        decay, before = self.settings.decay, self.mean_length
        self.mean_length = mean_length if before is None else decay * before + (1 - decay) * mean_length

    def challenge(self, model: Solver, step: int, make_points: Callable[[str, range], Tensor]) -> None:
        """Freezes the model if it beats the frozen copy, on instances that are redrawn after each replacement."""
        settings = self.settings
        if settings.name != "rollout" or (self.frozen is not None and step % settings.every):
            return
        device = next(model.parameters()).device
        candidate = self._copy(whole_weights(model)).to(device)
        if self.frozen is not None:
            rivals = (candidate, self.frozen.to(device))

            def compare(start: int) -> Tensor:
                positions = range(start, min(start + CHALLENGE_BATCH, settings.instances))
                points = make_points(f"challenge {self.replacements}", positions).to(device)
                return torch.stack([greedy_lengths(rival, points) for rival in rivals]).cpu()

            new, old = torch.cat(
                share(compare, range(0, settings.instances, CHALLENGE_BATCH), "Challenging"), 1
            ).double()
            p = float(stats.ttest_rel(new, old, alternative="less").pvalue)
            verdict = "replaces" if p < settings.significance else "does not replace"
            log.info(f"Step {step} {verdict} the frozen copy: {new.mean():.4f} against {old.mean():.4f}, p = {p:.2g}")
            if not p < settings.significance:
                return
            self.replacements += 1
        self.frozen = candidate

    def state_dict(self) -> dict[str, Tensor]:
        state = {} if self.mean_length is None else {"mean_length": torch.tensor(self.mean_length, dtype=torch.float64)}
        if self.frozen is not None:
            state["replacements"] = torch.tensor(self.replacements)
            state |= {FROZEN + name: tensor for name, tensor in self.frozen.state_dict().items()}
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.mean_length = float(state["mean_length"]) if "mean_length" in state else None
        self.replacements = int(state.get("replacements", 0))
        weights = {name.removeprefix(FROZEN): tensor for name, tensor in state.items() if name.startswith(FROZEN)}
        self.frozen = self._copy(weights) if weights else None

    def _copy(self, weights: dict[str, Tensor]) -> Solver:
        copy = Solver(self.config.model).eval().requires_grad_(False)
        copy.load_state_dict(weights)
        return copy


@torch.no_grad()
def greedy_lengths(model: Solver, points: Tensor) -> Tensor:
    return lengths(points, construct(model(points)))[:, 0]
