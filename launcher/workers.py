"""Sets up a process that prepares batches, so that it hands them over quickly."""

from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import reduce_tensor

from .stopping import ignore_signals

LARGEST_COPIED = 2**18  # bytes


def start_worker(number: int) -> None:
    ignore_signals(number)
    ForkingPickler.register(torch.Tensor, _copy_if_small)


def _copy_if_small(tensor: torch.Tensor) -> Any:
    """To share a tensor's memory, the loop has to connect to the worker, which takes longer than a small copy."""
    is_plain = tensor.is_cpu and tensor.layout == torch.strided and not tensor.requires_grad
    is_plain = is_plain and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    if not is_plain or tensor.untyped_storage().nbytes() > LARGEST_COPIED:
        return reduce_tensor(tensor)
    content = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
    return _from_copy, (content, tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())


def _from_copy(content: np.ndarray, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    """With the strides that it had, and aligned as torch aligns, since both can change how a sum rounds."""
    return torch.empty(0, dtype=dtype).set_(torch.from_numpy(content).clone().untyped_storage(), *layout)
