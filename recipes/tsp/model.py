"""The network: an encoder, a decoder and, for one baseline, a critic."""

from torch import Tensor, nn

from .config import ModelConfig
from .decoders import AttentionDecoder, GuidedDecoder, HeatmapDecoder, Policy
from .encoders import Encoder
from .graph import build_graph

DECODERS = {"attention": AttentionDecoder, "heatmap": HeatmapDecoder, "guided": GuidedDecoder}


class Critic(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.encoder, width = Encoder(config), config.width
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, points: Tensor) -> Tensor:
        """The expected length of each instance, (batch,)."""
        embedding = self.encoder(build_graph(points, self.encoder.config))
        # Tours grow as the root of the size, which a mean over the cities cannot see.
        return (1 + self.head(embedding.pooled)[:, 0].float()) * points.shape[1] ** 0.5


class Solver(nn.Module):
    def __init__(self, config: ModelConfig, has_critic: bool = False) -> None:
        super().__init__()
        self.config, self.encoder = config, Encoder(config)
        self.decoder = DECODERS[config.decoder](config)
        self.critic = Critic(config) if has_critic else None

    def forward(self, points: Tensor) -> Policy:
        """For cities in the unit square, (batch, cities, 2)."""
        return self.decoder(self.encoder(build_graph(points, self.config)))
