"""The layers of the alignment and pair tracks. Each returns what to add to its track, and starts by adding nothing."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import glu, scaled_dot_product_attention

RADIAL_BASIS, RADIAL_REACH = 16, 24.0


def silent(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def radial_basis(distances: Tensor) -> Tensor:
    """(...) to (..., RADIAL_BASIS) bumps, which are closer together at short range."""
    centres = torch.arange(RADIAL_BASIS, device=distances.device)
    steps = (distances / RADIAL_REACH).clamp(max=1).sqrt() * (RADIAL_BASIS - 1)
    return (1 - (steps[..., None] - centres).abs()).relu()


class Transition(nn.Sequential):
    def __init__(self, width: int, expansion: int) -> None:
        hidden = expansion * width
        super().__init__(nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), silent(hidden, width))


class TiedAttention(nn.Module):
    """Attention along each row of (..., rows, tokens, width), with one map for all rows and a bias for each pair."""

    def __init__(self, width: int, bias_width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.project = nn.Linear(width, 4 * heads * head_width)
        self.bias = nn.Linear(bias_width, heads, bias=False)
        self.out = silent(heads * head_width, width)

    def forward(self, rows: Tensor, bias: Tensor) -> Tensor:
        query, key, value, gate = self.project(self.norm(rows)).unflatten(-1, (4, self.heads, -1)).unbind(-3)
        logits = torch.einsum("...rihc,...rjhc->...hij", query, key) / (rows.shape[-3] * math.sqrt(query.shape[-1]))
        weights = (logits + self.bias(bias).movedim(-1, -3)).softmax(-1)
        return self.out((torch.einsum("...hij,...rjhc->...rihc", weights, value) * gate.sigmoid()).flatten(-2))


class ColumnAttention(nn.Module):
    """Among the rows at each token. If `pooled`, one mean query serves them all, so the cost is linear in rows."""

    def __init__(self, width: int, heads: int, head_width: int, pooled: bool) -> None:
        super().__init__()
        self.heads, self.pooled, self.norm = heads, pooled, nn.LayerNorm(width)
        self.project = nn.Linear(width, 4 * heads * head_width)
        self.out = silent(heads * head_width, width)

    def forward(self, msa: Tensor) -> Tensor:
        query, key, value, gate = self.project(self.norm(msa)).unflatten(-1, (4, self.heads, -1)).permute(2, 1, 3, 0, 4)
        mixed = scaled_dot_product_attention(query.mean(-2, keepdim=True) if self.pooled else query, key, value)
        return self.out((mixed * gate.sigmoid()).permute(2, 0, 1, 3).flatten(-2))


class OuterProduct(nn.Module):
    def __init__(self, msa_width: int, pair_width: int, hidden: int) -> None:
        super().__init__()
        self.norm, self.project = nn.LayerNorm(msa_width), nn.Linear(msa_width, 2 * hidden)
        self.out = silent(hidden**2, pair_width)

    def forward(self, msa: Tensor) -> Tensor:
        left, right = self.project(self.norm(msa)).chunk(2, -1)
        return self.out(torch.einsum("ria,rjb->ijab", left, right / len(msa)).flatten(-2))


class TriangleMultiplication(nn.Module):
    """Updates the edge ij from ik and jk, or from ki and kj (Jumper et al., 2021, algorithms 11 and 12)."""

    def __init__(self, width: int, hidden: int, outgoing: bool) -> None:
        super().__init__()
        self.outgoing, self.norm, self.product_norm = outgoing, nn.LayerNorm(width), nn.LayerNorm(hidden)
        self.project, self.gate = nn.Linear(width, 4 * hidden), nn.Linear(width, width)
        self.out = silent(hidden, width)

    def forward(self, pair: Tensor) -> Tensor:
        size, pair = len(pair), self.norm(pair)
        # Projected straight into (channels, tokens, tokens), which the product needs, to spare a slow transposition.
        edges = torch.addmm(self.project.bias[:, None], self.project.weight, pair.flatten(0, 1).T)
        left, right = glu(edges, 0).view(2, -1, size, size)
        product = left @ right.mT if self.outgoing else left.mT @ right
        product = product.flatten(1).T.contiguous().view(size, size, -1)
        return self.out(self.product_norm(product / size)) * self.gate(pair).sigmoid()
