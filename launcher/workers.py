"""The processes that prepare batches: how they start, hand a batch over, and end."""

from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import DataLoader, Dataset

from .devices import PINNING
from .stopping import ignore_signals

LARGEST_COPIED = 2**18  # bytes


@contextmanager
def loading(items: Dataset, indices: range, workers: int, device: torch.device) -> Iterator[Iterator[Any]]:
    """Those items in order, made ahead if there are workers."""
    if not workers:
        yield map(items.__getitem__, indices)
        return
    loader = DataLoader(
        items,
        batch_size=None,
        sampler=indices,
        num_workers=workers,
        collate_fn=_unchanged,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),
        pin_memory=device.type in PINNING,
    )
    loaded: Any = iter(loader)
    try:
        yield loaded
    finally:
        # Torch and Python end a worker that is left over with SIGTERM, which ours ignore, and then wait for it.
        loaded._shutdown_workers()
        for worker in loaded._workers:
            worker.kill()


def _unchanged(item: Any) -> Any:
    return item


def _start_worker(number: int) -> None:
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
