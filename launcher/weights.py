"""Tensors to and from safetensors, and whether they fit a model."""

from collections.abc import Mapping

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from .errors import UserError


def to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    # Copies, because safetensors refuses tied weights and views.
    return save(
        {
            name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in tensors.items()
        }
    )


def from_bytes(content: bytes) -> dict[str, Tensor]:
    # Copies, because a tensor left inside the file's bytes may be unaligned, and kernels then round differently.
    return {name: tensor.clone() for name, tensor in sorted(load(content).items())}


def misfits(wanted: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> list[str]:
    return [
        *(
            f"{name} has shape {list(given[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in given and given[name].shape != tensor.shape
        ),
        *(f"{name} is missing" for name in wanted if name not in given),
        *(f"{name} is unexpected" for name in given if name not in wanted),
    ]


def load_stored(model: nn.Module, content: bytes, changed_keys: list[str]) -> None:
    """Loads a run's own weights, which fit unless one of the `changed_keys`, or the code, reshaped the model."""
    tensors = from_bytes(content)
    if problems := misfits(model.state_dict(), tensors):
        suspects = [key for key in changed_keys if key.startswith("model.")] or changed_keys
        cause = f"Changing {', '.join(suspects)}" if suspects else "A change to the recipe or to config.yaml"
        raise UserError(
            f"{cause} alters the model's shape: in the checkpoint, {problems[0]}. Undo that, or train a new run."
        )
    model.load_state_dict(tensors)
