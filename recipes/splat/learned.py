"""The learned optimizer: point transformer blocks carry a state for each Gaussian from step to step."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from launcher import tensor_like

from .config import ModelConfig, SceneOptimizerConfig
from .evidence import Evidence
from .fitting import Fit, Memory, Start
from .gaussians import MEAN, SCALE, bounded, nearest
from .updates import Gains, Reference

LARGEST_GRID = 2**16 - 1  # the longest batch that CUDA's fused attention kernels take


class Block(nn.Module):
    def __init__(self, config: SceneOptimizerConfig) -> None:
        super().__init__()
        width, self.heads, self.is_fused = config.width, config.heads, config.fused_attention
        self.norm = nn.RMSNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width, bias=False)
        self.falloff = nn.Parameter(torch.linspace(0, 2, self.heads))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.RMSNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))

    def forward(self, x: Tensor, neighbours: Tensor, distances: Tensor) -> Tensor:
        """`x` is (count, width), and the others are (count, neighbours)."""
        normed = self.norm(x)
        query = self.query(normed).view(len(x), 1, self.heads, -1)
        gathered = self.key_value(normed).index_select(0, neighbours.flatten())
        key, value = gathered.view(*neighbours.shape, 2, self.heads, -1).unbind(2)
        bias = (-distances[:, :, None] * self.falloff).to(query.dtype)  # (count, neighbours, heads)
        if self.is_fused:
            parts = [part.transpose(1, 2) for part in (query, key, value)]
            pieces = zip(
                *(part.split(LARGEST_GRID) for part in (*parts, bias.mT[:, :, None].contiguous())), strict=True
            )
            attended = torch.cat([functional.scaled_dot_product_attention(*piece) for piece in pieces])
        else:
            weights = ((query * key).sum(3) * query.shape[3] ** -0.5 + bias).softmax(1)
            attended = (weights[..., None] * value).sum(1)
        x = x + self.merge(attended.flatten(1))
        return x + self.mlp(x)


class LearnedOptimizer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = own = config.optimizer
        self.rule = Gains() if own.update == "gains" else Reference(config.sh_degree)
        self.uses_maps = self.rule.uses_maps
        self.adapt = nn.Linear(config.initializer.width, own.width) if own.state == "features" else None
        self.read, self.recall = nn.Linear(self.rule.inputs, own.width), nn.Linear(own.width, own.width, bias=False)
        self.mix, self.survey = nn.Linear(own.width, own.width), nn.Linear(own.width, own.width, bias=False)
        self.blocks = nn.ModuleList(Block(own) for _ in range(own.blocks))
        self.norm, self.head = nn.RMSNorm(own.width), nn.Linear(own.width, self.rule.outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def begin(self, start: Start, seed: int) -> Memory:
        shape = (len(start.gaussians), self.config.width)
        if self.adapt is not None:
            state = self.adapt(start.features).float()
        elif self.config.state == "random":
            state = tensor_like(start.gaussians, np.random.default_rng(seed).standard_normal(shape, np.float32))
        else:
            state = start.gaussians.new_ones(shape)
        return {"state": self.config.state_scale * state, "visits": start.gaussians.new_zeros(shape[0], 1)}

    def advance(self, fit: Fit, evidence: Evidence) -> tuple[Tensor, Memory]:
        # A Gaussian that is not finite stays so, but must not spread to its neighbours.
        config, gaussians = self.config, fit.gaussians.detach().nan_to_num(0, 0, 0)
        is_due = fit.step % config.refresh_every == 0
        neighbours = nearest(gaussians[:, MEAN], config.neighbours) if is_due else fit.memory["neighbours"]
        visits = fit.memory["visits"] + 1
        reading = self.rule.read(
            gaussians, evidence, fit.memory | {"neighbours": neighbours, "visits": visits}, fit.step
        )
        gaps = (gaussians[neighbours, MEAN] - gaussians[:, None, MEAN]).norm(dim=2)
        distances = (gaps / gaussians[:, SCALE].amax(1, keepdim=True).exp()).log1p()
        is_seen = evidence.gradient.any(1, keepdim=True)

        x = self.read(reading.inputs) + self.recall(fit.memory["state"])
        active = functional.silu(x)
        whole_scene = (active * is_seen).sum(0, dtype=torch.float32) / is_seen.sum().clamp(min=1)
        x = x.float() + self.mix(active) + self.survey(whole_scene)
        for block in self.blocks:
            x = block(x, neighbours, distances)
        state = self.norm(x)
        change = reading.change(self.head(state).float())

        memory = reading.memory | {"state": state, "visits": visits}
        if config.skip_unseen:
            change = change * is_seen
            memory = {name: new.where(is_seen, fit.memory.get(name, new)) for name, new in memory.items()}
        return bounded(fit.gaussians + change), memory | {"neighbours": neighbours}
