"""A recipe's loss as the module that Accelerate wraps."""

from typing import Any

from torch import Tensor, nn

from .errors import UserError
from .randomness import Draws
from .recipe import Recipe
from .sums import Loss, Mean


class Objective(nn.Module):
    """Runs the loss inside `forward`, where Accelerate's autocast and gradient synchronisation see it."""

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.recipe = model, recipe

    def forward(self, batch: Any, draws: Draws) -> Tensor:
        loss = self.recipe.loss(self.model, batch, draws)
        if not isinstance(loss, Mean) or not isinstance(loss.total, Tensor) or loss.total.numel() != 1:
            raise UserError(
                f"{type(self.recipe).__name__}.loss must return a launcher.Mean of one summed tensor and its count, "
                f"such as Mean.of(errors), and returned {type(loss).__name__}."
            )
        # Kept aside, because the wrappers around `forward` would copy or convert what it returns.
        self.loss = loss if isinstance(loss, Loss) else Loss(loss.total, loss.count)
        return loss.total
