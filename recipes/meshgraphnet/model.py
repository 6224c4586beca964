"""MeshGraphNet: encode, process, decode (Pfaff et al., 2021, section 3)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .config import ModelConfig
from .graph import GATED_TERMS, Graph
from .products import Linear, linear

ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU, "gelu": nn.GELU, "tanh": nn.Tanh}
# Derivatives have long tails. Cut at this many standard deviations, no step can be wild, whatever the mesh.
LIMIT = 8


class Normalizer(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def fit(self, moments: Tensor) -> None:
        """From the summed powers 0, 1 and 2 of the values, (3, width) in float64."""
        mean = moments[1] / moments[0]
        std = (moments[2] / moments[0] - mean**2).clamp(min=0).sqrt()
        self.mean.copy_(mean)
        # A constant feature is only centred: any other value that it takes later would be blown up.
        self.std.copy_(torch.where(std > 1e-6 * mean.abs(), std, 1))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std

    def inverse(self, values: Tensor) -> Tensor:
        return values * self.std + self.mean


class MLP(nn.Module):
    def __init__(self, inputs: int, outputs: int, config: ModelConfig, *, norm: bool = True) -> None:
        super().__init__()
        widths = [inputs, *[config.hidden_width or config.width] * config.hidden_layers, outputs]
        self.layers = nn.ModuleList(Linear(*pair) for pair in pairwise(widths))
        self.norm = nn.LayerNorm(outputs) if norm else nn.Identity()
        self.activation, self.recompute = ACTIVATIONS[config.activation](), config.recompute_activations
        if isinstance(self.activation, nn.ReLU):
            self.activation.inplace = not self.recompute  # which needs its input as it was

    def forward(self, inputs: Tensor) -> Tensor:
        return self.after_first_layer(self.layers[0](inputs))

    def after_first_layer(self, hidden: Tensor) -> Tensor:
        for layer in list(self.layers)[1:]:
            if self.recompute and hidden.requires_grad:
                hidden = checkpoint(self._activate_into, layer, hidden, use_reentrant=False, preserve_rng_state=False)
            else:
                hidden = self._activate_into(layer, hidden)
        return self.norm(hidden)

    def _activate_into(self, layer: nn.Module, hidden: Tensor) -> Tensor:
        return layer(self.activation(hidden))


class EdgeMLP(MLP):
    """An MLP of each edge beside its sender and its receiver."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(3 * config.width, config.width, config)
        self.concat_trick = config.concat_trick

    def forward(self, edges: Tensor, nodes: Tensor, graph: Graph) -> Tensor:  # type: ignore[override]
        if not self.concat_trick:
            ends = (nodes.index_select(0, graph.senders), nodes.index_select(0, graph.receivers))
            return super().forward(torch.cat([edges, *ends], dim=1))
        # The first layer is linear, so it can act on the nodes before they are gathered to six times as many edges.
        first = self.layers[0]
        assert isinstance(first, nn.Linear)
        of_edge, of_sender, of_receiver = first.weight.chunk(3, dim=1)
        hidden = linear(nodes, of_sender, first.bias).index_select(0, graph.senders)
        hidden += linear(nodes, of_receiver).index_select(0, graph.receivers)
        hidden += linear(edges, of_edge)
        return self.after_first_layer(hidden)


class Block(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.edge_mlp, self.node_mlp = EdgeMLP(config), MLP(2 * config.width, config.width, config)

    def forward(self, nodes: Tensor, edges: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
        edges = edges + self.edge_mlp(edges, nodes, graph)
        messages = edges.new_zeros(nodes.shape).index_add_(0, graph.receivers, edges)
        return nodes + self.node_mlp(torch.cat([nodes, messages], dim=1)), edges


class MeshGraphNet(nn.Module):
    def __init__(self, config: ModelConfig, node_inputs: int, edge_inputs: int, outputs: int) -> None:
        super().__init__()
        self.node_normalizer, self.edge_normalizer = Normalizer(node_inputs), Normalizer(edge_inputs)
        self.target_normalizer = Normalizer(outputs)
        self.node_encoder = MLP(node_inputs, config.width, config)
        self.edge_encoder = MLP(edge_inputs, config.width, config)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.blocks))
        self.gates = GATED_TERMS if config.features == "physics" else 0
        self.decoder = MLP(config.width, outputs + self.gates, config, norm=False)
        self.segments = min(config.checkpoint_segments, config.blocks)

    def forward(self, graph: Graph) -> Tensor:
        """The normalised change of velocity, and the pressure if the data has one: (nodes, 2 or 3)."""
        nodes = self.node_normalizer(graph.nodes)
        nodes = self.node_encoder(nodes.clamp(-LIMIT, LIMIT) if self.gates else nodes)
        edges = self.edge_encoder(self.edge_normalizer(graph.edges))
        blocks = list(self.blocks)
        if self.segments and nodes.requires_grad:
            for start, end in pairwise(n * len(blocks) // self.segments for n in range(self.segments + 1)):
                nodes, edges = checkpoint(_process, blocks[start:end], nodes, edges, graph, use_reentrant=False)
        else:
            nodes, edges = _process(blocks, nodes, edges, graph)
        outputs = self.decoder(nodes).float()
        return self._add_gated_terms(outputs, graph) if self.gates else outputs

    def _add_gated_terms(self, outputs: Tensor, graph: Graph) -> Tensor:
        """An MLP is poor at products, so it gives each term's weight and the product is made here."""
        last = slice(-2 * self.gates, None)
        scale = self.node_normalizer.std[last].view(-1, 2).mean(1, keepdim=True)
        terms = (graph.nodes[:, last].view(-1, self.gates, 2) / scale).clamp(-LIMIT, LIMIT)
        change = outputs[:, :2] + (outputs[:, -self.gates :, None] * terms).sum(1)
        return torch.cat([change, outputs[:, 2 : -self.gates]], dim=1)


def _process(blocks: Sequence[nn.Module], nodes: Tensor, edges: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
    for block in blocks:
        nodes, edges = block(nodes, edges, graph)
    return nodes, edges
