"""The trainable initializer: matches learned features across views, and puts one Gaussian on each ray."""

import numpy as np
import torch
from torch import Tensor, nn

from launcher import tensor_like

from . import sweep
from .capture import Capture
from .config import ModelConfig
from .fitting import Start
from .gaussians import MEAN, bounded, columns, from_points


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, width = config, config.initializer.width
        self.encoder = nn.Sequential(
            *(nn.Conv2d(4, width, 3, padding=1), nn.SiLU()),
            *(nn.Conv2d(width, width, 3, stride=2, padding=1), nn.SiLU()),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.judge = nn.Sequential(nn.Conv1d(3, width, 3, padding=1), nn.SiLU(), nn.Conv1d(width, 1, 3, padding=1))
        self.describe = nn.Sequential(nn.Linear(width + 6, width), nn.SiLU(), nn.Linear(width, width))
        self.norm, self.head = nn.RMSNorm(width), nn.Linear(width, columns(0) - MEAN.stop)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, capture: Capture, context: list[int], count: int, rng: np.random.Generator) -> Start:
        config, device = self.config.initializer, self.head.weight.device
        bundles = list(sweep.bundles(capture, context, count, config.depths, rng))
        needed = sorted({view for bundle in bundles for view in (bundle.view, *bundle.witnesses)})
        maps = {view: self._encode(capture.view(view, device).photo) for view in needed}
        points, colours, clues = map(torch.cat, zip(*(self._place(capture, one, maps) for one in bundles), strict=True))
        features = self.norm(self.describe(clues).float())
        gaussians = from_points(points, colours, self.config.sh_degree, config.opacity)
        change = nn.functional.pad(self.head(features).float(), (MEAN.stop, gaussians.shape[1] - columns(0)))
        return Start(bounded(gaussians + change), features)

    def _encode(self, photo: Tensor) -> Tensor:
        """(height ÷ 2, width ÷ 2, features)."""
        return self.encoder(4 * photo.permute(2, 0, 1)[None] - 2)[0].permute(1, 2, 0).float()

    def _place(self, capture: Capture, bundle: sweep.Bundle, maps: dict[int, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Of each ray: a point, a colour, and what the match was like."""

        def features(view: int, pixels: np.ndarray) -> Tensor:
            camera, (height, width, _) = capture.cameras[view], maps[view].shape
            return sweep.look_up(maps[view], pixels * (width / camera.width, height / camera.height))

        own = features(bundle.view, bundle.pixels[:, None])
        cost, colours = sweep.mismatch(capture, bundle, own.device)
        likeness = torch.zeros_like(cost)
        for witness in bundle.witnesses:
            pixels, _, is_seen = capture.cameras[witness].project(bundle.candidates)
            similarity = nn.functional.cosine_similarity(own, features(witness, pixels), dim=2)
            likeness = likeness + similarity * tensor_like(own, is_seen) / len(bundle.witnesses)
        cost, offsets = cost / sweep.LARGEST_MISMATCH, tensor_like(own, bundle.offsets)
        # Before any training, it prefers the depths at which the colours agree.
        odds = (10 * (self.judge(torch.stack([cost, likeness, offsets], 1))[:, 0].float() - cost)).softmax(1)
        points = (odds[..., None] * tensor_like(own, bundle.candidates)).sum(1)
        match = torch.stack([odds.amax(1), (odds * cost).sum(1), (odds * likeness).sum(1)], 1)
        return points, colours, torch.cat([own[:, 0], colours, match], 1)
