"""The moving average of the weights."""

from functools import cache

from ema_pytorch import EMA
from torch import nn

from . import sharding
from .config import EmaConfig


class Average:
    """ema-pytorch, set to follow from the first step and to leave buffers unaveraged."""

    def __init__(self, live: nn.Module, twin: nn.Module, config: EmaConfig) -> None:
        sharding.cut_like(twin, live)
        self.live, self.twin, self.every = live, twin.eval(), config.every
        self.ema = EMA(
            live,
            ema_model=twin,
            beta=config.decay,
            update_after_step=0,
            update_every=1,
            inv_gamma=10,
            power=1,
            include_online_model=False,
            use_foreach=True,
        )
        # Walking both models' modules at every update would cost more than the averaging.
        walk = self.ema.get_params_iter
        self.ema.get_params_iter, self.ema.get_buffers_iter = cache(lambda model: list(walk(model))), lambda _: []

    @property
    def updates(self) -> int:
        return int(self.ema.step)

    @updates.setter
    def updates(self, count: int) -> None:
        self.ema.step.fill_(count)
        self.ema.initted.fill_(count > 0)

    def update(self, step: int) -> None:
        # Before the first interval is over, a short run would otherwise be left with its initial weights.
        if step % self.every == 0 or step < self.every:
            self.ema.update()

    def model(self) -> nn.Module:
        """The averaged weights with the live model's buffers."""
        for mine, theirs in zip(self.twin.buffers(), self.live.buffers(), strict=True):
            mine.copy_(theirs)
        return self.twin
