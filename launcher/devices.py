"""Moves data to a device and numbers back, waiting for the device as seldom as possible."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import fields, is_dataclass
from operator import is_
from typing import Any

import torch
from torch import Tensor

PINNING = ("cuda", "xpu")


def to_device(data: Any, device: torch.device | str) -> Any:
    """Moves all that has a `to` from the CPU, inside any mappings, sequences and dataclasses."""
    device = torch.device(device)
    if device.type == "cpu":
        return data
    if isinstance(data, Tensor):
        # From pinned memory, a copy joins the GPU's queue and does not wait for it to empty.
        is_pinned = device.type in PINNING and data.is_cpu and data.layout == torch.strided
        return (data.contiguous().pin_memory() if is_pinned else data).to(device, non_blocking=is_pinned)
    if hasattr(data, "to"):
        return data.to(device)
    if isinstance(data, Mapping):
        return {key: to_device(value, device) for key, value in data.items()}
    if isinstance(data, list | tuple):
        moved = [to_device(item, device) for item in data]
        if all(map(is_, moved, data)):
            return data
        return data._make(moved) if hasattr(data, "_make") else type(data)(moved)
    if is_dataclass(data):
        changed = {field.name: to_device(getattr(data, field.name), device) for field in fields(data)}
        if any(value is not getattr(data, name) for name, value in changed.items()):  # a copy would lose what it caches
            data = copy(data)
            for name, value in changed.items():
                object.__setattr__(data, name, value)
    return data


def tensor_like(like: Tensor, values: Any) -> Tensor:
    """`like.new_tensor(values)`, which would wait for a GPU to finish all that it was given."""
    return to_device(torch.tensor(values, dtype=like.dtype, device="cpu"), like.device)


def to_floats(numbers: Sequence[Tensor | float]) -> list[float]:
    """With one wait for the device, however many of them are on it."""
    remote = {i: one.detach() for i, one in enumerate(numbers) if isinstance(one, Tensor) and not one.is_cpu}
    fetched = {}
    if remote:
        widest = torch.float32 if next(iter(remote.values())).is_mps else torch.float64
        fetched = dict(
            zip(remote, torch.stack([one.reshape(()).to(widest) for one in remote.values()]).tolist(), strict=True)
        )
    return [
        fetched[i] if i in fetched else float(one.item() if isinstance(one, Tensor) else one)
        for i, one in enumerate(numbers)
    ]
