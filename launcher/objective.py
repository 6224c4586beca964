"""A recipe's loss as the module that Accelerate wraps."""

from typing import Any

from torch import Tensor, nn

from .contract import call, place_of
from .errors import UserError
from .randomness import Draws
from .recipe import Recipe
from .sums import Loss


class Objective(nn.Module):
    """Runs the loss inside `forward`, where Accelerate's autocast and gradient synchronisation see it."""

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.recipe = model, recipe

    def forward(self, batch: Any, draws: Draws) -> Tensor:
        loss = call(self.recipe.loss, self.model, batch, draws)
        if not isinstance(loss.total, Tensor) or not loss.total.requires_grad:
            raise UserError(
                f"The total from {place_of(self.recipe.loss)} has no gradient. "
                "Compute it from the model's output, with no `detach`, `item` or `no_grad` on the way."
            )
        # Kept aside, because the wrappers around `forward` would copy or convert what it returns.
        self.loss = loss if isinstance(loss, Loss) else Loss(loss.total, loss.count)
        return loss.total
