"""A linear layer's matrix product, by whichever of torch's CPU libraries is faster."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# torch gives products to MKL, which takes a slow path on AMD's processors, and convolutions to oneDNN, which does not.
IS_MKL_SLOW = torch.backends.mkl.is_available() and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
LEAST_WIDTH = 128  # a narrower layer gains less than the convolution's set-up costs


def prefers_convolution(rows: Tensor, weight: Tensor) -> bool:
    is_plain = rows.is_cpu and not torch.is_autocast_enabled("cpu") and not torch.compiler.is_compiling()
    return IS_MKL_SLOW and min(weight.shape) >= LEAST_WIDTH and is_plain


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Of (rows, inputs). As a 1 × 1 convolution, the rows are the pixels of one image, and nothing is copied."""
    if not prefers_convolution(rows, weight):
        return functional.linear(rows, weight, bias)
    # The dilation changes no result. Without it, one thread would hand the convolution back to MKL.
    image = functional.conv2d(rows[None, None].permute(0, 3, 1, 2), weight[:, :, None, None], bias, dilation=2)
    return image.permute(0, 2, 3, 1).reshape(len(rows), -1)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
